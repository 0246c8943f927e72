"""Measurement noise from repeated photographs, and a test for a rise between an eye's visits.

The inputs have an item per visit with gradable photographs. An eye's visits are in time order.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

FALSE_ALARM_RATE = 0.05  # per unchanged eye, over all of its visits
MIN_RISE = 0.5  # on the severity scale, from 1 to 9, whose noise vanishes at either end
MIN_DEGREES_OF_FREEDOM = 5  # an eye with fewer repeats takes the remainder from the other eyes
MAX_NOISE_PEAK = 2.0  # severity points: a higher peak is taken for a real change
MEDIAN_PEAK_HEIGHT = 0.69  # among independent standard normal values
# The between-visit variance starts from this many peaks, at this ratio to the within-visit one.
PRIOR_PEAK_COUNT, PRIOR_VARIANCE_RATIO = 2, 0.25


class VisitStatistics(NamedTuple):
    """Each visit's eye, and the number, mean and sample variance (NaN for one) of its values."""

    eye_indices: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray


class Noise(NamedTuple):
    """For each visit, an estimate of its eye's variance between photographs of one visit.

    It uses that visit and the eye's earlier ones. It is NaN if no visit has two photographs.
    """

    variances: np.ndarray
    degrees_of_freedom: np.ndarray


def estimate_noise(visits: VisitStatistics) -> Noise:
    """Pool each eye's within-visit variances.

    Other eyes can only raise an estimate, so a noisy eye is never held to a quieter one's noise.
    Their variances are weighted by their own size, since an eye with few repeats may be among the
    noisiest. With equal noise, that is the pooled variance.
    """
    degrees = visits.counts - 1
    squares = np.nan_to_num(visits.variances) * degrees
    eye_degrees, eye_squares = np.zeros((2, len(degrees)))
    for indices in _list_eye_visits(visits):
        eye_degrees[indices] = degrees[indices].cumsum()
        eye_squares[indices] = squares[indices].cumsum()
    all_degrees, all_squares = (np.bincount(visits.eye_indices, x) for x in (degrees, squares))
    # An unbiased estimate of each eye's squared variance, times its degrees of freedom.
    all_fourth_powers = all_squares**2 / (all_degrees + 2)
    other_degrees, other_squares, other_fourth_powers = (
        (values.sum() - values)[visits.eye_indices]
        for values in (all_degrees, all_squares, all_fourth_powers)
    )
    other_variances = np.maximum(
        other_squares / np.maximum(other_degrees, 1),
        other_fourth_powers / np.where(other_squares > 0, other_squares, np.inf),
    )
    borrowed_degrees = np.clip(MIN_DEGREES_OF_FREEDOM - eye_degrees, 0, other_degrees)
    borrowed_squares = borrowed_degrees * other_variances
    total_degrees = eye_degrees + borrowed_degrees
    with np.errstate(invalid="ignore"):
        pooled_variances = (eye_squares + borrowed_squares) / total_degrees
        return Noise(np.fmax(pooled_variances, eye_squares / eye_degrees), total_degrees)


def compute_deviations(visits: VisitStatistics) -> np.ndarray:
    """Return each visit's noise as a standard deviation: its eye's, or its own if that is more."""
    return np.sqrt(np.fmax(estimate_noise(visits).variances, visits.variances))


def estimate_visit_variances(visits: VisitStatistics, noise: Noise) -> np.ndarray:
    """Return the variance between an unchanged eye's visits that their photographs do not show.

    It comes from all eyes' peaks: the heights of visits above both adjacent ones. A trend or a
    lasting rise makes no high peak, and a median ignores the few real ones. The variance may be
    common to all eyes or proportional to each eye's noise, so a visit gets the larger estimate.
    """
    eyes = _list_eye_visits(visits)
    eye_variances = np.empty(len(visits.means))
    for indices in eyes:
        eye_variances[indices] = noise.variances[indices[-1:]]
    if not (eye_variances > 0).any():
        return np.zeros(len(eye_variances))
    triples = np.concatenate([np.c_[eye[:-2], eye[1:-1], eye[2:]] for eye in eyes])
    previous_means, means, next_means = visits.means[triples].T
    heights = means - np.maximum(previous_means, next_means)
    variances = eye_variances[triples[:, 1]]
    sampling_variances = variances * np.average(1 / visits.counts[triples], 1, [1, 2, 1])
    is_peak = (heights > 0) & (heights < MAX_NOISE_PEAK) & (variances > 0)
    estimates = ((heights / MEDIAN_PEAK_HEIGHT) ** 2 - sampling_variances)[is_peak]
    common_variance = _compute_upper_median(
        estimates, PRIOR_VARIANCE_RATIO * float(np.nanmedian(eye_variances))
    )
    ratio = _compute_upper_median(estimates / variances[is_peak], PRIOR_VARIANCE_RATIO)
    return np.maximum(common_variance, ratio * noise.variances)


def _compute_upper_median(estimates: np.ndarray, prior: float) -> float:
    """Return a non-negative value about one rank above the median, for a small sample's error."""
    values = np.r_[estimates, [prior] * PRIOR_PEAK_COUNT]
    return max(float(np.quantile(values, 0.5 + 1 / len(values))), 0)


def compute_rise_limits(visits: VisitStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean above which each visit is a rise, and the earlier visit that sets it.

    An eye's k-th visit has a one-sided t-test against each earlier one. Those tests share
    `FALSE_ALARM_RATE` / (k (k - 1)), which sums to `FALSE_ALARM_RATE` over any number of visits.

    Returns:
        The limits, and indices into `visits`. They are NaN and -1 for an eye's first visit, and
        where the noise is unknown.
    """
    noise = estimate_noise(visits)
    visit_variances = estimate_visit_variances(visits, noise)
    limits, baseline_indices = np.full(len(visits.means), np.nan), np.full(len(visits.means), -1)
    for indices in _list_eye_visits(visits):
        for earlier_count, index in enumerate(indices):
            if not (earlier_count and noise.degrees_of_freedom[index]):
                continue
            compared = indices[: earlier_count + 1]
            variances = np.fmax(noise.variances[index], visits.variances[compared])
            squared_errors = variances / visits.counts[compared] + visit_variances[index]
            level = FALSE_ALARM_RATE / (earlier_count**2 * (earlier_count + 1))
            critical_value = -stdtrit(noise.degrees_of_freedom[index], level)
            margins = critical_value * np.sqrt(squared_errors[:-1] + squared_errors[-1])
            candidates = visits.means[compared[:-1]] + np.maximum(margins, MIN_RISE)
            limits[index], baseline_indices[index] = candidates.min(), compared[candidates.argmin()]
    return limits, baseline_indices


def _list_eye_visits(visits: VisitStatistics) -> list[np.ndarray]:
    order = visits.eye_indices.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(visits.eye_indices[order])) + 1)
