"""Log the study as one MLflow run, whichever stages DVC ran or skipped."""

import shutil
from base64 import b64encode
from io import BytesIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from ropml.classifier.saved import read_model_card
from ropml.classifier.settings import Hyperparameters
from ropml.images import quantize_to_uint8
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.study import paths
from ropml.study.evaluation import BASELINE_SCOPE
from ropml.study.paths import get_study_root
from ropml.study.protocol import read_protocol
from ropml.study.results import read_results
from ropml.study.settings import read_params
from ropml.study.tables import read_json
from ropml.synthetic import draw_retina
from ropml.tracking.provenance import EXPERIMENT, get_provenance_tags
from ropml.tracking.records import ModelRecord, RunRecord, TrialRecord
from ropml.tracking.screening_metrics import SCREENING_TABLES, select_screening_metrics
from ropml.tracking.study_runs import RESULTS_TAG, log_record, sanitize_metric_name
from ropml.views.terminal import format_study_summary

LOGGED_TABLES = (
    "evaluation",
    "breakdown",
    *SCREENING_TABLES,
    "r2",
    "scores",
    "opinion_scores",
    "opinion_evaluation",
    "intervention_effects",
    "intervention_nuisances",
    "intervention_separation",
)
TRIAL_PARAMS = (*Hyperparameters.model_fields, "network", "input")
MAX_METRICS_PER_SCORE = 8  # the tables have the rest


def run() -> None:
    name = log_results()
    print(f"{format_study_summary()}\nMLflow run: {name}")
    if Path.cwd() != get_study_root():
        print("DVC deletes this copy of the study. The report stays among the run's artifacts.")


def hash_results() -> str:
    """Return a hash of the settings and results, which is the same in every clone."""
    return compute_fingerprint(read_params(), paths.CLASSIFIER, *paths.RESULTS)


def log_results() -> str:
    """Log the finished study in the working directory, and return the run's name."""
    card, results = read_model_card(paths.CLASSIFIER), read_results()
    tags = get_provenance_tags(card.trained_on) | {
        "weights": card.start.kind,
        "device": card.device,
        "precision": card.precision,
        "protocol": read_protocol(),
        RESULTS_TAG: hash_results(),
    }
    if card.start.sha256:
        tags["weights_sha256"] = card.start.sha256
    with TemporaryDirectory() as staging_directory:
        record = RunRecord(
            params=read_params() | {"tuned": read_json(paths.TUNING / "best.json")},
            metrics=_select_metrics(results, card.classes[-1]),
            artifacts=sorted(paths.REPORT.iterdir()),
            tags=tags,
            trials=_build_trial_records(results),
            tables={name: results[name] for name in LOGGED_TABLES if name in results},
            model=_build_model_record(Path(staging_directory)),
        )
        return log_record(EXPERIMENT, record)


def _select_metrics(results: dict[str, pd.DataFrame], last_class: str) -> dict[str, float]:
    """Return the headline metrics. `last_class` is the most severe, if classes have an order."""
    checks, tuning = results["checks"], read_json(paths.TUNING / "metrics.json")
    metrics = {
        "checks/failed": (~checks["passed"]).sum(),
        "images/test": len(results["predictions"]),
        "images/ungradable": len(results["ungradable"]),
        "images/uneditable": (results["intervention_photos"]["problem"] != "").sum(),
        "tune/loss": tuning["cv_loss"],
        **{f"tune/auc/{sanitize_metric_name(name)}": auc for name, auc in tuning["cv_auc"].items()},
    }
    evaluation, keys = results["evaluation"], ["metric", "label"]
    is_headline = evaluation["label"].isin(["", last_class]) | (evaluation["metric"] == "auc")
    metrics |= _extract_metrics("test", evaluation[is_headline], keys)
    forest = results["breakdown"][results["breakdown"]["scope"] == BASELINE_SCOPE]
    for group, table, column in (
        ("test_low", evaluation, "low"),
        ("test_high", evaluation, "high"),
        ("test_forest", forest, "value"),
    ):
        rows = table[(table["metric"] == "auc") & (table["label"] == last_class)]
        metrics |= _extract_metrics(group, rows, keys, column)
    for group, rows in select_screening_metrics(results).items():
        metrics |= _extract_metrics(group, rows, keys)
    for directory in (paths.INTERVENTION, paths.ATTRIBUTION):
        for score, values in read_json(directory / "metrics.json").items():
            for name, value in islice(values.items(), MAX_METRICS_PER_SCORE):
                metrics[_join_name(score, name.split("/"))] = value
    metrics |= _extract_metrics("concepts", results["remainder"], ["score"])
    rule_scores = results["opinion_scores"].query("kind == 'rule'")
    return metrics | _extract_metrics("opinion", rule_scores, ["kind", "score"])


def _extract_metrics(
    group: str, table: pd.DataFrame, keys: list[str], column: str = "value"
) -> dict[str, float]:
    rows = table[[*keys, column]].itertuples(index=False)
    return {_join_name(group, parts): value for *parts, value in rows}


def _join_name(group: str, parts: list[str]) -> str:
    return "/".join([group, *(sanitize_metric_name(part) for part in parts if part)])


def _build_trial_records(results: dict[str, pd.DataFrame]) -> list[TrialRecord]:
    records = []
    for trial in results["trials"].to_dict("records"):
        curves = results["curves"][results["curves"]["trial"] == trial["trial"]]
        metrics = {
            f"fold_{index}/loss": fold["loss"].tolist() for index, fold in curves.groupby("fold")
        }
        records.append(
            TrialRecord(
                number=trial["trial"],
                is_best=trial["state"] == "best",
                params={name: trial[name] for name in TRIAL_PARAMS if name in trial},
                metrics=metrics | {"tune/loss": trial["loss"]},
                tags={"state": trial["state"]},
            )
        )
    return records


def _build_model_record(staging_directory: Path) -> ModelRecord:
    """Copy the model's files, and no other part of the study, into `staging_directory`."""
    card, model_directory = read_model_card(paths.CLASSIFIER), paths.CLASSIFIER.parent
    data_directory = staging_directory / "study"
    ignored = shutil.ignore_patterns(".*")
    shutil.copytree(model_directory, data_directory / model_directory, ignore=ignored)
    retina = draw_retina(tortuosity=0.5, dilation=0.5, seed=0)  # no patient's photograph
    example = {"image": _encode_image(retina.photo, "JPEG")}
    if card.uses_masks:
        example["mask"] = _encode_image(quantize_to_uint8(retina.vessels), "PNG")
    output_types = (
        dict.fromkeys(["problem", "predicted"], "string")
        | {f"p_{name}": "double" for name in card.classes}
        | dict.fromkeys(["trained_on", "notice"], "string")
    )
    return ModelRecord(
        "ropml.stages.pyfunc",
        data_directory,
        pd.DataFrame([example]),
        output_types,
        ("allow_out_of_distribution",),
    )


def _encode_image(pixels: np.ndarray, image_format: str) -> str:
    Image.fromarray(pixels).save(buffer := BytesIO(), image_format)
    return b64encode(buffer.getvalue()).decode()
