"""The difference between two models' metrics on the same images, which are clustered by patient.

A metric is linearised into one term per patient. The difference of two models' terms gives a
cluster-robust variance, which for AUC is Obuchowski's extension of DeLong's. `patient_indices` are
non-negative integers, one per image.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ropml.classifier.intervals import MIN_VARIANCE, TAIL_PROBABILITY

# The weight of a pseudo-patient on whom two models' decisions differ. Chosen by simulation.
DISCORDANT_PATIENT_WEIGHT = 0.5


class LinearizedMetric(NamedTuple):
    """One model's metric, as a sum over patients.

    Attributes:
        value: The point estimate, or NaN.
        influence: Shape (patient_count,); its sum of squares is the variance. NaN if a class has
            fewer than `MIN_PATIENT_COUNT` patients.
        effective_counts: The effective number of patients in each mean that it is a sum of.
        value_range: The metric's maximum minus its minimum.
        is_discrete: Whether it counts decisions, so that a small sample can show no variance.
    """

    value: float
    influence: np.ndarray
    effective_counts: np.ndarray
    value_range: float = 1
    is_discrete: bool = False


class PairedDifference(NamedTuple):
    """A difference, its 95% confidence bounds and its two-sided p-value; NaN where undefined."""

    difference: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan


def estimate_difference(baseline: LinearizedMetric, other: LinearizedMetric) -> PairedDifference:
    """Estimate `other` minus `baseline`, with a t-test whose unit is the patient."""
    difference = other.value - baseline.value
    variance = np.square(other.influence - baseline.influence).sum()
    if np.isnan(difference + variance):
        return PairedDifference(difference)
    counts = np.minimum(baseline.effective_counts, other.effective_counts)
    # Satterthwaite's formula, with equal variances: the sample's own are unstable for few patients.
    degrees_of_freedom = (1 / counts).sum() ** 2 / (1 / counts**2 / (counts - 1).clip(1)).sum()
    if baseline.is_discrete:
        variance += DISCORDANT_PATIENT_WEIGHT / (counts.min() + 1) ** 2
    if variance < MIN_VARIANCE:  # as for two perfect rankings, which need not stay equal
        return PairedDifference(difference, p_value=1 if difference**2 < MIN_VARIANCE else np.nan)
    standard_error = np.sqrt(variance)
    margin = -stdtrit(degrees_of_freedom, TAIL_PROBABILITY) * standard_error
    return PairedDifference(
        difference,
        max(difference - margin, -baseline.value_range),
        min(difference + margin, baseline.value_range),
        2 * stdtr(degrees_of_freedom, -abs(difference) / standard_error),
    )


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's correction for the family-wise error rate. A NaN is not counted as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
