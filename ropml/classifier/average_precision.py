"""Average precision, with a 95% confidence interval for images that are clustered by patient."""

import numpy as np

from ropml.classifier.intervals import Estimate, add_interval, sum_by_patient


def estimate_average_precision(
    scores: np.ndarray, is_positive: np.ndarray, patient_indices: np.ndarray
) -> Estimate:
    """Estimate the mean, over positive images, of the precision at each one's score."""
    if is_positive.all() or not is_positive.any():
        return Estimate(np.nan)
    value, residuals = linearize_average_precision(scores, is_positive)
    influence, counts = sum_by_patient(residuals, (is_positive, ~is_positive), patient_indices)
    if np.isnan(influence).any():
        return Estimate(value)
    return add_interval(value, float(influence @ influence), 1 / (1 / counts).sum())


def linearize_average_precision(
    scores: np.ndarray, is_positive: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return average precision, and each image's residual in the mean over its own class."""
    ranks = np.unique(-scores, return_inverse=True)[1]  # 0 for the highest; ties share a rank
    positive_counts, flagged_counts = np.bincount(ranks, is_positive), np.bincount(ranks).cumsum()
    precisions = positive_counts.cumsum() / flagged_counts
    value = np.average(precisions, weights=positive_counts)

    def sum_from_rank(terms: np.ndarray) -> np.ndarray:
        """Sum over the positive images whose precision each image affects."""
        return (terms * positive_counts / flagged_counts)[::-1].cumsum()[::-1][ranks]

    # The derivative of `value` with respect to each image's weight.
    positive_terms = precisions[ranks] - value + sum_from_rank(1 - precisions)
    gradients = np.where(is_positive, positive_terms, -sum_from_rank(precisions))
    gradients /= is_positive.sum()
    return value, gradients * np.where(is_positive, is_positive.sum(), (~is_positive).sum())
