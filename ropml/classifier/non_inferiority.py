"""Testing whether a model's kappa is non-inferior to the graders', with patients as the unit."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ropml.classifier.intervals import (
    PSEUDO_PATIENT_WEIGHT,
    TAIL_PROBABILITY,
    compute_effective_count,
)

# Both chosen by simulation. Each bound adds a pseudo-patient, as in `intervals`, whose kappa
# difference is this far from the sample's.
PSEUDO_PATIENT_DIFFERENCE = 2
# A few patients with gross errors skew the difference, and a sample understates that skewness.
SKEWNESS_FACTOR = 2


class KappaComparison(NamedTuple):
    """`value` is `model_kappa` minus `grader_kappa`, with 95% bounds. `p_value` is one-sided."""

    model_kappa: float
    grader_kappa: float
    value: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan


def count_confusions(
    references: np.ndarray, ratings: np.ndarray, patient_indices: np.ndarray, class_count: int
) -> np.ndarray:
    """Return counts by patient, reference class and rated class."""
    counts = np.zeros((patient_indices.max() + 1, class_count, class_count))
    np.add.at(counts, (patient_indices, references, ratings), 1)
    return counts


def compare_kappas(
    model_confusions: np.ndarray, grader_confusions: np.ndarray, ordered: bool, margin: float
) -> KappaComparison:
    """Test the null hypothesis that the model's kappa is at least `margin` below the graders'.

    Args:
        model_confusions: The result of `count_confusions`, without empty patients.
        grader_confusions: The same for the graders, against the same references.
        ordered: Whether kappa is quadratically weighted.
        margin: The non-inferiority margin.

    Returns:
        The comparison. It has no bounds or p-value if it depends on a single patient.
    """
    confusions = np.stack([model_confusions, grader_confusions], axis=1)
    patient_count, class_indices = len(confusions), np.arange(confusions.shape[-1])
    distances = np.subtract.outer(class_indices, class_indices)
    costs = distances**2 if ordered else distances != 0
    total = confusions.sum(0)
    model_kappa, grader_kappa = _compute_kappas(total, costs)
    difference = model_kappa - grader_kappa
    jackknife_differences = _compute_kappas(total - confusions, costs) @ [1, -1]
    if np.isnan(jackknife_differences).any():
        return KappaComparison(model_kappa, grader_kappa, difference)

    # Patients of a rare class dominate the expected cost, and therefore kappa.
    reference_counts = model_confusions.sum(2)
    effective_count = compute_effective_count(reference_counts @ costs @ reference_counts.sum(0))
    fraction = PSEUDO_PATIENT_WEIGHT / (effective_count + PSEUDO_PATIENT_WEIGHT)
    shift = fraction * PSEUDO_PATIENT_DIFFERENCE
    deviations = jackknife_differences.mean() - jackknife_differences
    variance = (patient_count - 1) * deviations.var() * (1 - fraction) ** 2
    standard_error = np.sqrt(variance + shift**2 / PSEUDO_PATIENT_WEIGHT)
    skewness = SKEWNESS_FACTOR * (deviations**3).sum() / standard_error**3
    # The correction only ever widens the interval.
    lower_skewness, upper_skewness = min(skewness, 0), min(-skewness, 0)
    degrees_of_freedom = max(effective_count - 1, 1)
    quantile = -stdtrit(degrees_of_freedom, TAIL_PROBABILITY)
    low = difference - shift - standard_error * _restore_skewness(quantile, lower_skewness)
    high = difference + shift + standard_error * _restore_skewness(quantile, upper_skewness)
    statistic = _remove_skewness((difference - shift + margin) / standard_error, lower_skewness)
    p_value = stdtr(degrees_of_freedom, -statistic)
    low, high = np.clip([low, high], -2, 2)  # each kappa lies between -1 and 1
    return KappaComparison(model_kappa, grader_kappa, difference, low, high, p_value)


def _remove_skewness(statistic: float, skewness: float) -> float:
    """Apply Hall's monotone cubic transformation to a studentised mean with this `skewness`."""
    term = skewness * statistic / 3
    return statistic * (1 + term + term**2 / 3) + skewness / 6


def _restore_skewness(transformed: float, skewness: float) -> float:
    """Invert `_remove_skewness`."""
    centred = transformed - skewness / 6
    root = np.cbrt(1 + skewness * centred)
    return 3 * centred / (root**2 + root + 1)


def _compute_kappas(confusions: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Reduce the last two axes. Kappa is NaN where the references have under two classes."""
    reference_counts, rating_counts = confusions.sum(-1), confusions.sum(-2)
    expected_costs = (reference_counts @ costs * rating_counts).sum(-1)
    is_defined = np.count_nonzero(reference_counts, axis=-1) > 1
    observed_costs = (confusions * costs).sum((-1, -2)) * reference_counts.sum(-1)
    return 1 - observed_costs / np.where(is_defined, expected_costs, np.nan)
