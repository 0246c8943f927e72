"""Every metric's paired difference from the first model, corrected for multiple comparisons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ropml.classifier.average_precision import linearize_average_precision
from ropml.classifier.endpoints import list_endpoints
from ropml.classifier.evaluation import MAX_BRIER_SCORE, compute_squared_errors, get_decision_masks
from ropml.classifier.intervals import (
    compute_effective_count,
    compute_kappa_weights,
    linearize_auc,
    linearize_kappa,
    sum_by_patient,
)
from ropml.classifier.paired import LinearizedMetric, adjust_p_values, estimate_difference
from ropml.comparison.model_results import SEVERITY_COLUMN
from ropml.errors import InputError

SIGNIFICANCE_LEVEL = 0.05
PROBABILITY_SUM_TOLERANCE = 0.02  # allows for probabilities that were rounded to two decimals
OPERATING_POINT_SUFFIX = ", at the operating point"

MetricKey = tuple[str, str]  # metric and label, as in `compute_metrics`


@dataclass(frozen=True, eq=False)
class SharedTestSet:
    """The images that every model scored.

    Attributes:
        labels: Class indices of shape (image_count,).
        patient_indices: Non-negative integers of shape (image_count,).
        classes: The class names.
        ordered: Whether `classes` are ordinal.
    """

    labels: np.ndarray
    patient_indices: np.ndarray
    classes: Sequence[str]
    ordered: bool

    @property
    def endpoints(self) -> dict[str, list[int]]:
        return list_endpoints(self.classes, self.ordered)

    @property
    def targets(self) -> dict[str, list[int]]:
        """The indices of the positive classes of each class and each endpoint, by name."""
        return {name: [index] for index, name in enumerate(self.classes)} | self.endpoints

    def find_positives(self, target: str) -> np.ndarray:
        """Return a mask of the images whose class is positive for `target`."""
        return np.isin(self.labels, self.targets[target])

    def select_scores(self, predictions: pd.DataFrame, target: str) -> np.ndarray | None:
        """Return the score that ranks the images for `target`, or None if there is none."""
        columns = [f"p_{self.classes[index]}" for index in self.targets[target]]
        if len(columns) == 1 and columns[0] in predictions:
            return predictions[columns[0]].to_numpy(float)
        if (probabilities := self.select_probabilities(predictions)) is not None:
            return probabilities[:, self.targets[target]].sum(axis=1)
        if SEVERITY_COLUMN in predictions and self.ordered and target in self.endpoints:
            return predictions[SEVERITY_COLUMN].to_numpy(float)
        return None

    def select_probabilities(self, predictions: pd.DataFrame) -> np.ndarray | None:
        """Return shape (image_count, class_count), or None unless the scores are a distribution."""
        values = predictions.reindex(columns=[f"p_{name}" for name in self.classes]).to_numpy(float)
        is_normalized = abs(values.sum(axis=1) - 1) <= PROBABILITY_SUM_TOLERANCE
        return values if is_normalized.all() and (values >= 0).all() else None


def compare_metrics(
    predictions: Mapping[str, pd.DataFrame], test_set: SharedTestSet
) -> pd.DataFrame:
    """Compare each model with the first, on the metrics that the scores of both support.

    The primary metric is the AUC of the most severe endpoint that every model scores, or for
    unordered classes each AUC. Its p-values are adjusted among themselves, and all others over the
    whole table.

    Args:
        predictions: By model name, a table in the row order of `test_set`.
        test_set: The images' labels and patients.

    Returns:
        A row per model but the first, and metric: model, metric, label, baseline_value, value,
        difference, low, high, p_value, is_primary, p_adjusted and is_significant.

    Raises:
        InputError: No class has an AUC for every model.
    """
    metrics = {name: linearize_metrics(table, test_set) for name, table in predictions.items()}
    auc_labels = [
        name
        for name in test_set.endpoints
        if all(("auc", name) in model_metrics for model_metrics in metrics.values())
    ]
    if not auc_labels:
        raise InputError(
            f"No class of {', '.join(test_set.classes)} has positive and negative images and a "
            "score from every model. Name each score column p_CLASS. A single score needs ordered "
            "classes: list them, mildest first, with --classes."
        )
    primary_labels = auc_labels[-1:] if test_set.ordered else auc_labels
    baseline = metrics.pop(next(iter(metrics)))
    table = pd.DataFrame(
        {"model": name, "metric": key[0], "label": key[1]}
        | {"baseline_value": baseline[key].value, "value": metric.value}
        | estimate_difference(baseline[key], metric)._asdict()
        | {"is_primary": key[0] == "auc" and key[1] in primary_labels}
        for name, model_metrics in metrics.items()
        for key, metric in model_metrics.items()
        if key in baseline
    )
    p_values, is_primary = table["p_value"].to_numpy(float), table["is_primary"].to_numpy()
    adjusted = adjust_p_values(p_values)
    adjusted[is_primary] = adjust_p_values(p_values[is_primary])
    return table.assign(p_adjusted=adjusted, is_significant=adjusted < SIGNIFICANCE_LEVEL)


def linearize_metrics(
    predictions: pd.DataFrame, test_set: SharedTestSet
) -> dict[MetricKey, LinearizedMetric]:
    """Return each metric that the columns of `predictions` and the labels support."""
    metrics, patient_indices = {}, test_set.patient_indices
    for name in test_set.targets:
        is_positive = test_set.find_positives(name)
        masks = (is_positive, ~is_positive)
        if not all(mask.any() for mask in masks):
            continue
        if (scores := test_set.select_scores(predictions, name)) is not None:
            for metric, linearize in (
                ("auc", linearize_auc),
                ("average_precision", linearize_average_precision),
            ):
                value, residuals = linearize(scores, is_positive)
                terms = sum_by_patient(residuals, masks, patient_indices)
                metrics[metric, name] = LinearizedMetric(value, *terms)
        flag_columns = {name: f"flagged_{name}", name + OPERATING_POINT_SUFFIX: f"positive_{name}"}
        for label, column in flag_columns.items():
            if column not in predictions:
                continue
            is_flagged = predictions[column].to_numpy(bool)
            for metric, mask in get_decision_masks(is_flagged, is_positive).items():
                mean = _linearize_mean(is_flagged == is_positive, mask, patient_indices)
                metrics[metric, label] = mean._replace(is_discrete=True)
    if (probabilities := test_set.select_probabilities(predictions)) is not None:
        metrics |= _linearize_overall_metrics(probabilities, test_set)
    return metrics


def _linearize_overall_metrics(
    probabilities: np.ndarray, test_set: SharedTestSet
) -> dict[MetricKey, LinearizedMetric]:
    labels, patient_indices = test_set.labels, test_set.patient_indices
    predicted, all_rows = probabilities.argmax(axis=1), np.ones(len(labels), bool)
    accuracy = _linearize_mean(predicted == labels, all_rows, patient_indices)
    brier = _linearize_mean(
        compute_squared_errors(probabilities, labels), all_rows, patient_indices
    )
    metrics = {
        ("accuracy", ""): accuracy._replace(is_discrete=True),
        ("brier", ""): brier._replace(value_range=MAX_BRIER_SCORE),
    }
    if test_set.ordered and np.ptp(labels):
        # `linearize_kappa` describes (1 + kappa) / 2.
        value, residuals = linearize_kappa(labels, predicted, np.ones(len(labels)))
        influence = sum_by_patient(2 * residuals, [all_rows], patient_indices)[0]
        counts = np.array([compute_effective_count(compute_kappa_weights(labels, patient_indices))])
        metrics["kappa", ""] = LinearizedMetric(2 * value - 1, influence, counts, 2, True)
    return metrics


def _linearize_mean(
    values: np.ndarray, mask: np.ndarray, patient_indices: np.ndarray
) -> LinearizedMetric:
    mean = values[mask].mean() if mask.any() else np.nan
    return LinearizedMetric(mean, *sum_by_patient(values - mean, [mask], patient_indices))
