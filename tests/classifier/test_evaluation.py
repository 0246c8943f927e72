import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from ropml.classifier.evaluation import (
    compute_metrics,
    compute_severity,
)

CLASSES = ["normal", "pre-plus", "plus"]
THRESHOLDS = np.array([0.5, 0.3, 0.2])


def compute_metric_table(probabilities, labels, patients, ordered=True):
    table = compute_metrics(
        probabilities, np.array(labels), np.array(patients), CLASSES, ordered, THRESHOLDS
    )
    return table.set_index(["metric", "label"])


def draw_predictions(seed, image_count):
    rng = np.random.default_rng(seed)
    labels = np.arange(image_count) % 3
    # Integer logits produce ties.
    return softmax(np.eye(3)[labels] + rng.integers(0, 3, (image_count, 3)), axis=1), labels


@given(st.integers(0, 1000), st.integers(6, 40))
def test_compute_metrics_matches_scikit_learn(seed, image_count):
    probabilities, labels = draw_predictions(seed, image_count)
    actual, predictions = (
        compute_metric_table(probabilities, labels, range(image_count)).value,
        probabilities.argmax(1),
    )
    expected = {
        ("accuracy", ""): metrics.accuracy_score(labels, predictions),
        ("kappa", ""): metrics.cohen_kappa_score(labels, predictions, weights="quadratic"),
        ("brier", ""): metrics.brier_score_loss(labels, probabilities),
    }
    for index, name in enumerate(CLASSES):
        is_positive, is_flagged = labels == index, probabilities[:, index] >= THRESHOLDS[index]
        expected["auc", name] = metrics.roc_auc_score(is_positive, probabilities[:, index])
        expected["sensitivity", name] = metrics.recall_score(is_positive, is_flagged)
        expected["specificity", name] = metrics.recall_score(~is_positive, ~is_flagged)
        for metric, value in (("ppv", True), ("npv", False)):
            expected[metric, name] = metrics.precision_score(
                is_positive, is_flagged, pos_label=value, zero_division=np.nan
            )
        expected["average_precision", name] = metrics.average_precision_score(
            is_positive, probabilities[:, index]
        )
    assert actual.to_dict() == pytest.approx(expected, nan_ok=True)


def test_compute_metrics_intervals_count_patients_not_images():
    probabilities, labels = draw_predictions(0, 300)
    original = compute_metric_table(probabilities, labels, range(300))
    repeated = compute_metric_table(
        probabilities.repeat(10, 0), labels.repeat(10), np.arange(300).repeat(10)
    )
    pd.testing.assert_frame_equal(original, repeated)
    accuracy, low, high = original.loc[("accuracy", "")]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 300), rel=0.1)


def test_compute_metrics_perfect_scores_have_nonzero_interval_width():
    labels = np.arange(30) % 3
    table = compute_metric_table(np.eye(3)[labels], labels, range(30))
    brier, others = table.loc[("brier", "")], table.drop("brier", level="metric")
    assert brier.value == brier.low == 0 < brier.high
    assert (others[["value", "high"]] == 1).all(axis=None)
    assert others.low.drop("average_precision", level="metric").between(0.7, 0.9).all()
    assert others.low["average_precision"].between(0.6, 0.7).all()


def test_compute_metrics_returns_nan_for_undefined_values():
    probabilities, _ = draw_predictions(0, 6)
    table = compute_metric_table(probabilities, [0, 0, 0, 0, 2, 2], [1, 2, 3, 4, 5, 5])
    assert table.loc[("auc", "pre-plus")].isna().all()
    assert table.loc[("auc", "plus")].notna().tolist() == [True, False, False]  # one infant
    one_class = compute_metric_table(probabilities, [0] * 6, range(6)).value
    assert one_class[["auc", "kappa"]].isna().all()
    assert (
        "kappa"
        not in compute_metric_table(probabilities, [0, 1, 2] * 2, range(6), ordered=False).value
    )


def test_compute_severity_keeps_the_scale_when_a_grade_is_absent():
    assert compute_severity(np.array([[0.2, 0.5, 0.3]]), CLASSES) == pytest.approx([5.4])
    assert compute_severity(np.array([[0.0, 1.0]]), ["normal", "pre-plus"]) == pytest.approx([5])
    assert compute_severity(np.eye(5), list("abcde")) == pytest.approx([1, 3, 5, 7, 9])
