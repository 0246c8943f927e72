"""Jackknife confidence intervals and permutation tests, with the patient as the sampling unit."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

PERMUTATION_COUNT = 999
SIGNIFICANCE_LEVELS = range(1, 1001)  # in thousandths

StandardError = tuple[np.ndarray, ArrayLike]  # the error, and the number of folds it is based on


@cache
def _compute_t_quantiles(fold_count: int, levels: Sequence[int]) -> np.ndarray:
    return stdtrit(fold_count - 1, 1 - np.array(levels) / 2000)


def _compute_margins(errors: tuple[StandardError, ...], levels: Sequence[int]) -> np.ndarray:
    squares = (
        (error[..., None] * np.array([_compute_t_quantiles(n, levels) for n in np.ravel(counts)]))
        ** 2
        for error, counts in errors
    )
    return np.sqrt(sum(squares))


def compute_margin(*errors: StandardError) -> np.ndarray:
    """Return the half-width of a 95% interval from independent `errors`; NaN for a single fold."""
    return _compute_margins(errors, (50,))[..., 0]


def compute_p_value_floor(score: np.ndarray, *errors: StandardError) -> np.ndarray:
    """Return the significance level at which the confidence interval of `score` reaches zero.

    It bounds the permutation p-value from below, because the permutation test ignores the
    variance among test patients and the selection of the penalty.
    """
    margins = _compute_margins(errors, SIGNIFICANCE_LEVELS)
    return (margins >= np.abs(score)[..., None]).mean(axis=-1)


def compute_jackknife_error(replicates: np.ndarray) -> np.ndarray:
    """Return the standard error from leave-one-fold-out `replicates` (fold_count, ...)."""
    return np.sqrt((len(replicates) - 1) * replicates.var(axis=0))


def build_jackknife_weights(folds: np.ndarray, fold_count: int) -> np.ndarray:
    """Return 0/1 weights (1 + fold_count, image_count): all images, then each fold omitted."""
    return (np.arange(-1, fold_count)[:, None] != folds).astype(float)


def compute_weighted_mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Average `values` (..., image_count, column_count) over images, for each row of `weights`."""
    return weights @ values / weights.sum(axis=1, keepdims=True)


def draw_permutations(patients: np.ndarray, seed: int) -> np.ndarray:
    """Return image indices (1 + PERMUTATION_COUNT, image_count) that permute the patients.

    Row 0 is the identity. All images of a patient take their values from one source patient,
    whose images are cycled if there are too few.
    """
    _, patients, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    order, starts = np.argsort(patients, kind="stable"), np.cumsum(sizes) - sizes
    offsets = np.argsort(order) - starts[patients]
    sources = np.tile(np.arange(len(sizes), dtype=np.int32), (1 + PERMUTATION_COUNT, 1))
    sources[1:] = np.random.default_rng(seed).permuted(sources[1:], axis=1)
    sources = sources[:, patients]
    return order[starts[sources] + offsets % sizes[sources]]


class MaxStatisticTest:
    """A max-statistic permutation test, which controls the family-wise error rate."""

    def __init__(self) -> None:
        self.max_statistics = np.zeros(1 + PERMUTATION_COUNT)

    def add_tests(self, statistics: np.ndarray) -> np.ndarray:
        """Add `statistics` (1 + PERMUTATION_COUNT, test_count), whose row 0 is the observed one.

        Returns:
            The observed absolute statistics, divided by their root mean square over all rows.
        """
        scaled = np.abs(statistics) / np.sqrt(np.square(statistics).mean(axis=0))
        self.max_statistics = np.fmax(self.max_statistics, np.fmax.reduce(scaled, axis=1))
        return scaled[0]

    def compute_p_values(self, statistics: np.ndarray) -> np.ndarray:
        """Return adjusted p-values for results of `add_tests`. Add all tests first."""
        smaller_counts = np.searchsorted(np.sort(self.max_statistics), statistics * (1 - 1e-6))
        count = len(self.max_statistics)
        return np.where(np.isnan(statistics), np.nan, (count - smaller_counts) / count)
