"""A small cross-validated study on drawn masks, with its stages run in this process."""

import json
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from ruamel.yaml import YAML

from ropml.classifier.saved import load_classifier, read_model_card
from ropml.commands import cli
from ropml.inference.example_cases import load_example_cases
from ropml.stages.attribute import _select_example_ids
from ropml.stages.report import read_report_inputs
from ropml.study import paths
from ropml.study.datasets import compute_training_hash, read_inputs
from ropml.study.model_search import ModelSearch
from ropml.study.protocol import list_evaluation_splits, read_predictions
from ropml.study.settings import read_params
from ropml.study.tables import read_tables
from ropml.synthetic import draw_retina
from ropml.views.report.cases import build_cases_section
from ropml.views.report.methods import write_methods
from ropml.views.report.page import write_study_report

pytestmark = pytest.mark.xdist_group("cross_validation")

INFANT_COUNT = 18
PARAMS = {
    "rank": {"forests": 2},
    "concepts": {"names": "ranking", "count": 2},
    "classifier": {"input_size": 64, "views": 2, "epochs": 3, "patience": 1},
    "tune": {"trials": 3, "reference": False},
    "attribute": {
        "layers": ["mixed_4f", "mixed_5c"],
        "randomised": False,
        "detailed_photographs": 1,
    },
}
FITTING_STAGES = ("rank", "opinion", "tune", "train", "evaluate")


def update_params(sections):
    params = read_params()
    YAML().dump({name: params[name] | sections.get(name, {}) for name in params}, paths.PARAMS)


@pytest.fixture(scope="module")
def cross_validated(module_directory, run_stages):
    directory, rows = module_directory, []
    for index in range(INFANT_COUNT):
        severity = 0.1 + 0.7 * (index % 2) + 0.01 * index
        retina = draw_retina(severity, severity, index)
        for name, pixels in (("photos", retina.photo), ("masks", retina.vessels > 0.5)):
            (directory / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(directory / name / f"{index}.png")
        rows.append((f"{index}.png", f"infant{index}", ["normal", "plus"][index % 2]))
    pd.DataFrame(rows, columns=["image", "patient", "label"]).to_csv(
        directory / "a.csv", index=False
    )
    command = (
        "init study --images photos --masks masks --labels a.csv --weights random --profile quick"
    )
    with chdir(directory):
        result = CliRunner().invoke(cli, command.split(), catch_exceptions=False)
    assert "evaluated by cross-validation" in result.output
    with chdir(directory / "study"):
        update_params(PARAMS)
        run_stages("start", "cohort", "segment", "measure", "validate", "screen")
        run_stages(*FITTING_STAGES, "attribute", "intervene")
    return directory / "study"


@pytest.fixture
def splits(cross_validated, monkeypatch):
    monkeypatch.chdir(cross_validated)
    return list_evaluation_splits(pd.read_parquet(paths.USABLE))


def test_every_infant_is_evaluated_explained_and_edited(splits):
    image_ids, tables = set(splits[0].usable["id"]), read_tables(*paths.RESULTS)
    assert len(image_ids) == len(read_predictions()) == INFANT_COUNT
    for name in ("predictions", "opinions", "sensitivities"):
        assert set(tables[name]["id"]) == image_ids
    assert tables["screening"]["distribution_distance"].notna().all()
    assert tables["intervention_photos"]["is_edited"].all()
    assert tables["fold_selection"]["fold"].tolist() == [0, 1, 2]
    assert (
        tables["breakdown"]["scope"].loc[lambda scopes: scopes.str.startswith("fold")].nunique()
        == 3
    )
    assert read_model_card(paths.CLASSIFIER).training_set == compute_training_hash(splits[0].usable)


def test_predictions_edits_and_cases_come_from_the_model_of_the_infants_own_fold(splits):
    predictions, tables = read_predictions().set_index("id"), read_tables(paths.INTERVENTION)
    originals = tables["intervention_edits"].query("kind == 'original'")
    log_odds = originals.merge(tables["intervention_photos"], on="photo").set_index("id")
    for split in splits:
        classifier, image_ids = load_classifier(split.classifier_path), split.evaluated_set["id"]
        assert classifier.card.training_set == compute_training_hash(split.training_set)
        logits = classifier.predict_logits(read_inputs(classifier.card.input_spec, image_ids))
        expected = logits[:, 1] - logits[:, 0]
        assert log_odds["log_odds_plus"][image_ids].tolist() == pytest.approx(expected, abs=1e-3)
        assert predictions["p_plus"][image_ids].tolist() == pytest.approx(
            1 / (1 + np.exp(-expected))
        )
    case = load_example_cases()[0]
    explanation = case.result.second_opinion.explanation
    opinion = read_tables(paths.OPINION)["opinions"].set_index("id").loc[case.image_id]
    assert (str(explanation.rule), explanation.similar.index) == (
        opinion["rule"],
        opinion["similar"],
    )
    assert predictions["fold"][opinion["similar"]] != predictions["fold"][case.image_id]


def test_a_folds_labels_change_only_the_other_folds_predictions(
    splits, run_stages, tmp_path, monkeypatch
):
    def read_outputs():
        opinions = read_tables(paths.OPINION)["opinions"][["id", "p_plus", "rule"]]
        return read_predictions().drop(columns="label").merge(opinions, on="id").set_index("id")

    usable, before = splits[0].usable.copy(), read_outputs()
    original_directory = Path.cwd()
    monkeypatch.chdir(shutil.copytree(original_directory, tmp_path / "study"))
    is_changed = splits[0].is_evaluated
    usable.loc[is_changed, "label"] = np.where(
        usable["label"][is_changed] == "plus", "normal", "plus"
    )
    usable.to_parquet(paths.USABLE)
    run_stages(*FITTING_STAGES)

    after, in_fold = read_outputs(), before["fold"] == 0
    pd.testing.assert_frame_equal(after[in_fold], before[in_fold], check_exact=True)
    assert (after["p_plus_x"] != before["p_plus_x"])[~in_fold].all()
    for path in (
        splits[0].classifier_path.with_suffix(".json"),
        splits[0].tuning_directory / "best.json",
    ):
        assert json.loads(path.read_bytes()) == json.loads((original_directory / path).read_bytes())
    operating_points = [
        read_tables(directory / paths.EVALUATION)["operating_points"].query("fold == 0")
        for directory in (original_directory, Path())
    ]
    pd.testing.assert_frame_equal(*operating_points)


def test_a_fold_that_selects_another_input_is_explained_by_a_substitute(
    splits, run_stages, tmp_path, monkeypatch
):
    select = ModelSearch.select

    def select_fixed_candidate(search, held_out=(), candidate=None, **options):
        fixed_candidate = search.candidates[1 if held_out == (0,) else 0]
        return select(search, held_out, candidate=candidate or fixed_candidate, **options)

    monkeypatch.setattr(ModelSearch, "select", select_fixed_candidate)
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "study"))
    update_params(
        {
            "classifier": {"fine_tune": False},
            "tune": {"inputs": ["vessels", "fused"]},
            "attribute": {"edited_photographs": 3, "detailed_photographs": 0},
        }
    )
    run_stages("tune", "train", "evaluate", "attribute", "intervene")

    predictions = read_predictions().set_index("id")
    for split in splits:
        classifier, image_ids = load_classifier(split.classifier_path), split.evaluated_set["id"]
        assert classifier.card.input == ("fused" if split.outer_fold == 0 else "vessels")
        inputs = read_inputs(classifier.card.input_spec, image_ids)
        expected = classifier.predict_probabilities(inputs)[:, 1]
        assert predictions["p_plus"][image_ids].tolist() == pytest.approx(expected)
        card = read_model_card(split.find_explained_path())
        assert (card.input, card.training_set) == ("vessels", classifier.card.training_set)
    report_inputs = read_report_inputs()
    write_study_report(report_inputs, paths.REPORT)
    assert report_inputs.reads_photo
    assert "In 1 of the 3 outer folds" in (paths.REPORT / "index.html").read_text("utf-8")
    sentence = f"held {report_inputs.params['tune']['reference_patients']} infants of each class"
    assert sentence not in (paths.REPORT / "methods.txt").read_text("utf-8")
    paragraphs, _ = write_methods(replace(report_inputs, has_partial_reference_validation=True))
    assert sentence in " ".join(paragraphs)
    # If every fold is like fold 0, there is no example case.
    assert _select_example_ids(card.classes, splits[:1]) == []
    assert build_cases_section(replace(report_inputs, cases=[])) is None


def test_gate_rejects_a_baseline_of_the_other_protocol(splits, tmp_path, monkeypatch):
    monkeypatch.setattr("ropml.commands.studies.check_study_is_current", lambda study: None)
    path = tmp_path / "baseline.json"
    arguments = ["gate", "--baseline", str(path)]
    assert CliRunner().invoke(cli, [*arguments, "--accept"]).exit_code == 0
    assert CliRunner().invoke(cli, arguments).exit_code == 0
    path.write_text(path.read_text().replace("cross_validation", "holdout"))
    assert "evaluate.protocol: holdout" in str(CliRunner().invoke(cli, arguments).exception)
