import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, ndtr

from ropml.classifier.decision_rules import (
    DecisionRules,
    OperatingPoint,
    compute_min_patient_count,
    find_conformal_threshold,
    find_sensitivity_threshold,
)
from ropml.classifier.endpoints import list_endpoints
from ropml.classifier.referral import compute_referral_metrics

CLASSES = ["normal", "pre-plus", "plus"]


def compute_mean_rate(find_threshold, level, patient_count, correlation):
    """Return how often a new patient's standard normal log-odds reach the fitted threshold."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(600):
        patients = np.repeat(range(patient_count), rng.geometric(1 / 6, patient_count))
        log_odds = np.sqrt(correlation) * rng.standard_normal(patient_count)[patients]
        log_odds += np.sqrt(1 - correlation) * rng.standard_normal(len(patients))
        thresholds.append(find_threshold(expit(log_odds), patients, level))
    return ndtr(-logit(thresholds)).mean()


@pytest.mark.parametrize(("patient_count", "correlation"), [(12, 0.9), (12, 0.3), (60, 0.7)])
def test_find_sensitivity_threshold_holds_for_new_patients(patient_count, correlation):
    rate = compute_mean_rate(find_sensitivity_threshold, 0.95, patient_count, correlation)
    assert rate == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("score", [0.0, 0.3, 1.0])
def test_find_sensitivity_threshold_flags_tied_scores(score):
    assert score - 1e-9 < find_sensitivity_threshold(np.full(9, score), np.arange(9), 0.95) <= score


@pytest.mark.parametrize(("patient_count", "correlation"), [(9, 1), (19, 0.9), (60, 0.5)])
def test_find_conformal_threshold_covers_new_patients(patient_count, correlation):
    assert (
        0.89 < compute_mean_rate(find_conformal_threshold, 0.9, patient_count, correlation) < 0.94
    )


@pytest.mark.parametrize(("count", "expected"), [(8, 0), (9, 1), (18, 1), (19, 2), (99, 10)])
def test_find_conformal_threshold_is_the_split_conformal_order_statistic(count, expected):
    scores, patients = np.arange(1.0, count + 1), np.arange(count)
    assert find_conformal_threshold(scores, patients, 0.9) == expected
    repeats = 1 + patients % 7  # a patient's copies add no information
    assert (
        find_conformal_threshold(scores.repeat(repeats), patients.repeat(repeats), 0.9) == expected
    )


def test_compute_min_patient_count_is_exact_despite_rounding():
    assert list(map(compute_min_patient_count, (0.8, 0.9, 0.92, 0.95, 0.99))) == [4, 9, 12, 19, 99]


@pytest.mark.parametrize(
    ("classes", "ordered", "expected"),
    [
        (CLASSES, True, {"pre-plus or worse": [1, 2], "plus": [2]}),
        (["normal", "plus"], True, {"plus": [1]}),
        (["a", "b"], False, {"a": [0], "b": [1]}),
    ],
)
def test_list_endpoints_follows_the_class_order(classes, ordered, expected):
    assert list_endpoints(classes, ordered) == expected


def test_build_table_refers_unless_one_class_remains():
    point = OperatingPoint(class_indices=[1, 2], threshold=0.3, patient_count=9)
    rules = DecisionRules(
        classes=CLASSES,
        sensitivity=0.95,
        operating_points={"pre-plus or worse": point},
        coverage=0.9,
        conformal_thresholds=[0.25, 0.25, 0.1],
    )
    table = rules.build_table(np.array([[0.8, 0.15, 0.05], [0.65, 0.2, 0.15], [0, 0.1, 0.9]]))
    assert table.to_dict("list") == {
        "positive_pre-plus or worse": [False, True, True],
        "possible_classes": ["normal", "normal, plus", "plus"],
        "outcome": ["normal", "uncertain, refer", "plus"],
    }


def test_fit_refers_a_borderline_image_even_for_a_perfect_model():
    labels = np.arange(60) % 3
    rows = pd.DataFrame({"patient": range(60)})
    rows["label"] = pd.Categorical.from_codes(labels, CLASSES, ordered=True)
    rules = DecisionRules.fit(np.eye(3)[labels], rows, sensitivity=0.95, coverage=0.9)
    outcomes = rules.build_table(np.array([[0.55, 0.45, 0], [0.9, 0.1, 0]])).outcome
    assert outcomes.tolist() == ["uncertain, refer", "normal"]


def test_compute_referral_metrics_weights_coverage_by_patient():
    sets = np.array([[1, 0], [1, 0], [1, 1], [0, 1]], bool)
    table = compute_referral_metrics(sets, np.zeros(4, int), np.array(list("aaab")), ["x", "y"])
    values = table.set_index(["metric", "label"]).value
    assert values["coverage", "x"] == 0.5
    assert np.isnan(values["coverage", "y"])
    assert values["referred", ""] == 0.25
    assert values["accuracy_not_referred", ""] == pytest.approx(2 / 3)
