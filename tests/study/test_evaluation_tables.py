"""The evaluation of simulated predictions, from several outer folds to the report's sections."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import recall_score, roc_auc_score

from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.held_out import HeldOutPredictions
from ropml.classifier.label_errors import rank_label_errors
from ropml.errors import InputError
from ropml.study import baselines, paths
from ropml.study.baselines import predict_from_birth_data
from ropml.study.birth_data import read_birth_data
from ropml.study.decision_rules import read_decision_rules, write_decision_rules
from ropml.study.evaluate_settings import ClassifierEvaluateSettings
from ropml.study.evaluation import (
    BIRTH_SCOPE_PREFIX,
    BIRTH_SUBSET_SCOPE,
    predict_baselines,
    summarize_predictions,
)
from ropml.tracking.screening_metrics import select_screening_metrics
from ropml.views.baselines import describe_baselines
from ropml.views.blocks import FigureBlock, TableBlock, iterate_blocks
from ropml.views.report.graders import build_graders_section
from ropml.views.report.label_errors import build_label_errors_section
from ropml.views.report.screening import build_screening_section, list_screening_alerts
from ropml.views.table_formatting import format_columns

CLASSES = ["normal", "pre-plus", "plus"]
BIRTH_SCOPE = f"{BIRTH_SCOPE_PREFIX}gestational age and birth weight"


def draw_cohort(ordered=True):
    """Return 90 infants with three images and three graders each, and a model's probabilities."""
    rng, patients = np.random.default_rng(0), np.arange(90).repeat(3)
    labels = patients % 3
    rows = pd.DataFrame({"id": [f"{index:016x}" for index in range(270)], "patient": patients})
    rows["label"] = pd.Categorical.from_codes(labels, CLASSES, ordered)
    rows["fold"] = patients // 3 % 3
    rows["GA"] = 31 - 1.5 * labels + rng.normal(0, 2, 90)[patients]
    rows["BW (kg)"] = (1.5 - 0.2 * labels + rng.normal(0, 0.2, 90)[patients]).round(2)
    for number, bias in enumerate((-0.2, 0, 0.2), 1):
        votes = (labels + rng.normal(bias, 0.35, 270)).round().clip(0, 2).astype(int)
        rows[f"grader_{number}"] = np.take(CLASSES, votes)
    severities = labels + rng.normal(0, 0.3, 90)[patients] + rng.normal(0, 0.2, 270)
    return rows, softmax(-4 * np.subtract.outer(severities, range(3)) ** 2, axis=1)


def predict_folds(rows, probabilities):
    parts, comparators = [], []
    for fold in range(3):
        is_evaluated = (rows.fold == fold).to_numpy()
        training_set, evaluated_set = rows[~is_evaluated], rows[is_evaluated]
        rules = DecisionRules.fit(probabilities[~is_evaluated], training_set, 0.95, 0.9)
        thresholds = [0.2 + 0.2 * fold] * 3
        parts.append(
            HeldOutPredictions(evaluated_set, probabilities[is_evaluated], thresholds, rules)
        )
        baseline = predict_from_birth_data(
            training_set,
            read_birth_data(training_set),
            evaluated_set,
            read_birth_data(evaluated_set),
            rules,
        )
        comparators.append({BIRTH_SCOPE: baseline})
    return parts, comparators


def evaluate_parts(parts, comparators):
    tables = summarize_predictions(parts, comparators, [], ClassifierEvaluateSettings())
    return tables | {"label_errors": rank_label_errors(parts[0].rows, parts[0].probabilities)}


@pytest.fixture(scope="module")
def folds():
    return predict_folds(*draw_cohort())


@pytest.fixture(scope="module")
def tables(folds):
    return evaluate_parts(*folds)


def test_summarize_predictions_applies_per_fold_thresholds(tables):
    rows, probabilities = draw_cohort()
    predictions, name = tables["predictions"], "pre-plus or worse"
    assert predictions.id.tolist() == rows.id.tolist()
    assert predictions.flagged_plus.equals(probabilities[:, 2] >= 0.2 + 0.2 * rows.fold)
    thresholds = tables["operating_points"].query("label == @name").set_index("fold").threshold
    assert thresholds.is_unique
    scores, is_positive = 1 - probabilities[:, 0], rows.label != "normal"
    is_flagged = scores >= rows.fold.map(thresholds)
    assert predictions[f"positive_{name}"].equals(is_flagged)
    values = tables["endpoints"].query("label == @name").set_index(["scope", "metric"]).value
    infant_scores = scores.reshape(90, 3).mean(1)
    expected = {
        ("each image", "auc"): roc_auc_score(is_positive, scores),
        ("each image", "sensitivity"): recall_score(is_positive, is_flagged),
        ("each infant", "auc"): roc_auc_score(is_positive[::3], infant_scores),
        ("fold: 1", "specificity"): (~is_flagged[~is_positive & (rows.fold == 1)]).mean(),
    }
    assert values[list(expected)].to_dict() == pytest.approx(expected)
    assert tables["infants"].images.tolist() == [3] * 90


def test_birth_baseline_is_near_the_generating_model(tables):
    rows, _ = draw_cohort()
    expected = roc_auc_score(rows.label == "plus", -1.5 / 4 * rows.GA - 5 * rows["BW (kg)"])
    logged = select_screening_metrics(tables)["test_birth"].set_index("label").value
    assert logged["plus"] == pytest.approx(expected, abs=0.04)


def test_birth_baseline_skips_infants_without_values():
    rows, _ = draw_cohort()
    data = read_birth_data(rows)
    partial_data = data.mask(rows.patient < 10, axis=0)
    assert len(predict_from_birth_data(rows, partial_data, rows, partial_data, None).rows) == 240
    assert predict_from_birth_data(rows, data[rows.label != "plus"], rows, data, None) is None
    assert predict_from_birth_data(rows, data[[]], rows, data[[]], None) is None


@pytest.fixture
def evaluate_birth_baseline(folds, monkeypatch):
    """A function that evaluates `folds` with the birth data of `rows`, and no random forest."""
    monkeypatch.setattr(baselines, "predict_forest", lambda *arguments: None)

    def evaluate_birth_baseline(rows):
        parts = [replace(part, rows=rows.loc[part.rows.index]) for part in folds[0]]
        settings = ClassifierEvaluateSettings()
        comparators = [
            predict_baselines(rows.drop(part.rows.index), None, part, None, settings)
            for part in parts
        ]
        return evaluate_parts(parts, comparators)

    return evaluate_birth_baseline


def get_birth_counts(tables):
    counts = tables["breakdown"].groupby("scope")["count"].first()
    return counts.filter(regex="birth|gestational").to_dict()


def test_birth_baseline_has_the_same_inputs_in_every_fold(evaluate_birth_baseline):
    rows, _ = draw_cohort()
    rows.loc[rows.fold == 0, "BW (kg)"] = np.nan
    assert get_birth_counts(evaluate_birth_baseline(rows)) == {BIRTH_SCOPE: 270}


def test_birth_baseline_is_omitted_if_one_fold_cannot_fit_it(evaluate_birth_baseline):
    rows, _ = draw_cohort()
    rows.loc[(rows.fold == 0) & (rows.label == "plus"), ["GA", "BW (kg)"]] = np.nan
    assert get_birth_counts(evaluate_birth_baseline(rows)) == {}


def test_birth_baseline_is_compared_with_the_classifier_on_its_rows(evaluate_birth_baseline):
    rows, probabilities = draw_cohort()
    rows.loc[rows.patient < 45, ["GA", "BW (kg)"]] = np.nan
    tables = evaluate_birth_baseline(rows)
    assert get_birth_counts(tables) == {BIRTH_SCOPE: 135, BIRTH_SUBSET_SCOPE: 135}
    expected = (probabilities.argmax(1) == rows.label.cat.codes)[135:].mean()
    assert (
        f"135 photographs, against the classifier's {expected:.0%}" in describe_baselines(tables)[0]
    )


def test_list_screening_alerts_reports_a_shifted_cohort(folds, tables):
    assert not list_screening_alerts(tables)
    part = folds[0][0]
    shifted = replace(
        part, probabilities=softmax(np.log(part.probabilities) + np.array([9, 0, -9]), axis=1)
    )
    alerts = " ".join(list_screening_alerts(evaluate_parts([shifted], [])))
    assert "The sensitivity for plus is" in alerts
    assert "of plus photographs, significantly below the stated 90%" in alerts


@pytest.mark.parametrize("case", ["ordered", "unordered", "no rules", "one infant"])
def test_sections_render_for_all_evaluation_types(case, folds):
    ordered = case != "unordered"
    part = (folds if ordered else predict_folds(*draw_cohort(ordered)))[0][0]
    if case == "no rules":
        part = replace(part, rules=None)
    elif case == "one infant":
        part = replace(part, rows=part.rows[:3], probabilities=part.probabilities[:3])
    tables, card = evaluate_parts([part], []), SimpleNamespace(classes=CLASSES, ordered=ordered)
    sections = [
        build_screening_section(card, tables),
        build_graders_section(card, tables),
        build_label_errors_section(tables),
    ]
    blocks = list(iterate_blocks(block for section in sections for block in section.blocks))
    cells = {
        block.name: {column.heading: column.cells for column in format_columns(block)}
        for block in blocks
        if isinstance(block, TableBlock)
    }
    assert not set(cells) & set(tables)  # they are exported to one directory
    assert ("referral_coverage" in cells) == ("screening_decisions" in cells) == bool(part.rules)
    assert cells["screening_ranking"]["Scored"][:2] == ["each image", "each infant"]
    assert "nan" not in str(cells)
    figures = [block.figure for block in blocks if isinstance(block, FigureBlock)]
    assert [len(figure.axes) for figure in figures] == [2 if ordered else 3] * 2


def test_read_decision_rules_accepts_only_a_matching_classifier_checksum(
    folds, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    paths.CLASSIFIER.parent.mkdir()
    paths.CLASSIFIER.write_bytes(b"first")
    assert read_decision_rules(tmp_path) is None
    write_decision_rules(rules := folds[0][0].rules)
    assert read_decision_rules(tmp_path) == rules
    paths.CLASSIFIER.write_bytes(b"second")
    assert read_decision_rules(tmp_path) is None
    paths.DECISION_RULES.write_text('{"format": 2}')
    with pytest.raises(InputError, match="needs a newer ropml"):
        read_decision_rules(tmp_path)
