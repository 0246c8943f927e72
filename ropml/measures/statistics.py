"""The 13 statistics of one family's values."""

import math

import numpy as np

from ropml.jit import compile_kernel

MAX_BINS = 100  # a larger sample is binned before the mixture is fitted
# The median is the mean between these quantiles. It is exact for up to ten equally weighted values.
# With more, it does not jump between thin and thick vessels when one segment is added or removed.
MEDIAN_QUANTILES = (0.45, 0.55)
VARIANCE_FLOOR = 1e-4  # relative to the sample variance: prevents degenerate components


def compute_statistics(values: np.ndarray, weights: np.ndarray) -> list[float]:
    """Return the weighted statistics of `values`, in the order of `catalogue.STATISTICS`.

    The four extremes ignore `weights`. With a single value, `min2` and `max2` equal that value.
    """
    order = values.argsort()
    values, weights = values[order], weights[order] / weights.sum()
    minimum, maximum, size = values[0], values[-1], len(values)
    mean = min(max((weights * values).sum(), minimum), maximum)  # rounding can exceed the range
    centred = values - mean
    weighted_squares = weights * centred * centred
    cumulative_weights = weights.cumsum()
    median_weights = (
        np.minimum(cumulative_weights, MEDIAN_QUANTILES[1])
        - np.maximum(cumulative_weights - weights, MEDIAN_QUANTILES[0])
    ).clip(0)
    std = math.sqrt(weighted_squares.sum())
    mixture = [mean, mean, 0.0, 0.0, 0.5]
    if std > 1e-9 * mean:
        component_weights, means, variances = _fit_gaussian_mixture(
            centred / std, weights, cumulative_weights
        )
        means = (mean + std * means).clip(minimum, maximum)
        mixture = [*means, *(variances * std**2), component_weights[0] / component_weights.sum()]
    return [
        minimum,
        values[min(1, size - 1)],
        maximum,
        values[max(size - 2, 0)],
        mean,
        min(max(median_weights @ values / median_weights.sum(), minimum), maximum),
        std**2,
        (weighted_squares * centred).sum(),
        *mixture,
    ]


def _fit_gaussian_mixture(
    z_scores: np.ndarray, weights: np.ndarray, cumulative_weights: np.ndarray
) -> np.ndarray:
    """Return the weights, means and variances of two Gaussians fitted to sorted `z_scores`.

    EM is initialized with the optimal binary split, so it is deterministic.
    """
    sums = np.array([weights, weights * z_scores, weights * z_scores * z_scores])
    split_index = (
        sums[1].cumsum()[:-1] ** 2 / (cumulative_weights * (1 - cumulative_weights))[:-1]
    ).argmax()
    bin_starts = np.arange(len(z_scores))
    if len(z_scores) > MAX_BINS:  # each bin is small in both weight and range
        bin_coordinate = cumulative_weights + (z_scores - z_scores[0]) / (
            z_scores[-1] - z_scores[0]
        )
        bin_starts = np.union1d(
            bin_coordinate.searchsorted(np.arange(MAX_BINS) * 2 / MAX_BINS), split_index + 1
        )
    components = np.zeros((2, 3))
    _run_em(
        np.add.reduceat(sums, bin_starts, axis=1), (bin_starts <= split_index) * 1.0, components
    )
    return components[components[:, 1].argsort()].T


@compile_kernel(error_model="numpy")
def _run_em(sums: np.ndarray, responsibilities: np.ndarray, components: np.ndarray) -> None:
    """Fill `components` by expectation-maximization.

    `sums` has each bin's weight, Σx and Σx². `responsibilities` are those of component 0.
    """
    for _ in range(200):
        for c in range(2):
            weight, first_moment, second_moment = 1e-12, 0.0, 0.0
            for i in range(len(responsibilities)):
                responsibility = 1 - responsibilities[i] if c else responsibilities[i]
                weight += responsibility * sums[0, i]
                first_moment += responsibility * sums[1, i]
                second_moment += responsibility * sums[2, i]
            components[c, 0] = weight
            components[c, 1] = first_moment / weight
            components[c, 2] = (
                second_moment / weight - (first_moment / weight) ** 2 + VARIANCE_FLOOR
            )
        n0, m0, v0 = components[0, 0], components[0, 1], components[0, 2]
        n1, m1, v1 = components[1, 0], components[1, 1], components[1, 2]
        log_prior_ratio, change = math.log(n1 / n0) + math.log(v0 / v1) / 2, 0.0
        for i in range(len(responsibilities)):
            x = sums[1, i] / sums[0, i]
            responsibility = 1 / (
                1 + math.exp(log_prior_ratio + ((x - m0) ** 2 / v0 - (x - m1) ** 2 / v1) / 2)
            )
            change += abs(responsibility - responsibilities[i]) * sums[0, i]
            responsibilities[i] = responsibility
        if change < 1e-5:
            break
