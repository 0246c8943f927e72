"""Loading the arguments of `ropml compare`: studies, DVC revisions, MLflow runs and tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import pandas as pd

from ropml.cohort.source import CohortSource
from ropml.comparison.model_results import (
    EXPLANATION_TABLES,
    SEVERITY_COLUMN,
    ModelResults,
    list_scored_classes,
)
from ropml.comparison.score_sheets import read_score_sheet
from ropml.errors import InputError
from ropml.study import paths
from ropml.study.settings import read_params
from ropml.study.staleness import find_stale_reason
from ropml.study.tables import read_json

RUN_ID = "[0-9a-f]{32}"
WORKSPACE = "workspace"  # DVC's name for the working directory
PREDICTIONS_PATH = paths.EVALUATION / "predictions.parquet"
TUNED_PATH = paths.TUNING / "best.json"
TABLE_PATHS = {
    name: directory / f"{name}.parquet" for name, directory in EXPLANATION_TABLES.items()
}
# What `read_study` reads, and so what is exported from a revision.
STUDY_PATHS = (
    paths.PARAMS,
    Path("dvc.lock"),
    paths.MODEL_CARD,
    PREDICTIONS_PATH,
    TUNED_PATH,
    *TABLE_PATHS.values(),
)


def load_models(
    arguments: Sequence[str],
    study: Path,
    sheet_fields: Mapping[str, Any],
    score_column: str | None,
    allow_stale: bool,
) -> list[ModelResults]:
    """Return each argument's results. An existing path takes precedence over a revision's name.

    Args:
        arguments: Study directories, files of scores, MLflow run ids and DVC revisions.
        study: The study that holds the revisions and runs.
        sheet_fields: The `CohortSource` fields that apply to files of scores.
        score_column: As in `read_score_sheet`.
        allow_stale: Whether to accept results that are not from their study's current settings.
    """
    models = {}
    for argument in arguments:
        if Path(argument).is_dir():
            source_name = (
                argument if Path(argument).name.strip(".") else Path(argument).resolve().name
            )
            models[argument] = read_study(Path(argument), source_name, allow_stale)
        elif Path(argument).exists():
            continue
        elif argument == WORKSPACE:
            models[argument] = read_study(study, argument, allow_stale)
        elif re.fullmatch(RUN_ID, argument):
            models[argument] = _read_run(study, argument)
        else:
            models[argument] = _read_revision(study, argument, allow_stale)
    reference_classes = next((model.classes for model in models.values()), [])
    for argument in arguments:
        if argument not in models:
            source = CohortSource(images=Path(), **sheet_fields)
            models[argument] = read_score_sheet(
                Path(argument), source, reference_classes, score_column
            )
            reference_classes = reference_classes or models[argument].classes
    if score_column and not any(SEVERITY_COLUMN in model.predictions for model in models.values()):
        raise InputError(f"No file of scores has the column {score_column!r} (--score-column).")
    return [models[argument] for argument in arguments]


def read_study(directory: Path, source: str, allow_stale: bool) -> ModelResults:
    """Read the study in `directory`. `source` names it in messages."""
    from ropml.classifier.saved import read_model_card

    for path in (PREDICTIONS_PATH, paths.MODEL_CARD, paths.PARAMS):
        if not (directory / path).is_file():
            raise InputError(
                f"{source} has no {path}. Expected a study that `ropml run` has evaluated, with "
                "its results present or in DVC's cache (`dvc pull` downloads them)."
            )
    if reason := find_stale_reason(directory, [paths.EVALUATION]):
        message = f"The results of {source} are out of date: {reason}."
        if not allow_stale:
            raise InputError(f"{message} Finish it with `ropml run`, or pass --allow-stale.")
        click.echo(message, err=True)
    settings = read_params(directory / paths.PARAMS)
    if (directory / TUNED_PATH).exists():
        settings["tuned"] = read_json(directory / TUNED_PATH)
    card = read_model_card(directory / paths.CLASSIFIER)
    return ModelResults(
        source,
        pd.read_parquet(directory / PREDICTIONS_PATH).set_index("id"),
        list(card.classes),
        card.ordered,
        card.trained_on,
        # The same names and text as a run's parameters in MLflow.
        {
            name: str(value)
            for name, value in pd.json_normalize(settings).to_dict("records")[0].items()
        },
        {
            name: pd.read_parquet(directory / path)
            for name, path in TABLE_PATHS.items()
            if (directory / path).exists()
            and (allow_stale or not find_stale_reason(directory, [path.parent]))
        },
        directory,
    )


def _read_revision(study: Path, revision: str, allow_stale: bool) -> ModelResults:
    """Read a DVC experiment or git revision from DVC's cache, without changing the workspace."""
    from dvc.scm import RevError

    from ropml.commands.dvc_repository import open_repository

    problem = f"{revision!r} is not a file, a directory or an MLflow run id"
    if not (study / ".dvc").is_dir():
        raise InputError(f"{problem}. For a DVC experiment, name its study with --study.")
    with open_repository(study) as repository, TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        try:
            with repository.switch(revision):
                file_system = repository.dvcfs
                for path in STUDY_PATHS:
                    if file_system.exists(remote_path := f"/{path.as_posix()}"):
                        (directory / path).parent.mkdir(parents=True, exist_ok=True)
                        (directory / path).write_bytes(file_system.read_bytes(remote_path))
        except RevError:
            raise InputError(
                f"{problem}, nor an experiment or revision of {study}. `dvc exp list --all` lists "
                "its experiments."
            ) from None
        except FileNotFoundError:
            raise InputError(
                f"{path} of {revision} is not in DVC's cache. Download it with `dvc exp pull` or "
                "`dvc fetch`."
            ) from None
        return replace(read_study(directory, revision, allow_stale), study_directory=study)


def _read_run(study: Path, run_id: str) -> ModelResults:
    from ropml.tracking.run_results import read_run

    params, tags, tables = read_run(study, run_id, ["predictions", *EXPLANATION_TABLES])
    if "predictions" not in tables:
        parent_id = tags.get("mlflow.parentRunId")
        raise InputError(
            f"The MLflow run {run_id} has no tables/predictions.csv among its artifacts. "
            + (
                f"It is a trial; its study's run is {parent_id}."
                if parent_id
                else "Expected a finished study's run, whose artifacts this machine can reach."
            )
        )
    predictions = tables.pop("predictions").set_index("id")
    for name in predictions:
        if name.startswith("p_"):
            predictions[name] = predictions[name].astype(float)
        elif name.startswith(("flagged_", "positive_")):
            predictions[name] = predictions[name] == "True"
    classes, ordered = list_scored_classes(predictions), "severity" in predictions
    trained_on = tags.get("data", "real")
    return ModelResults(run_id, predictions, classes, ordered, trained_on, params, tables, study)
