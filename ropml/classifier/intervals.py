"""Metrics with 95% confidence intervals for images that are clustered by patient.

The Clopper-Pearson lower bound is a quantile of the Bayesian bootstrap with one extra, failing
observation. Here that observation is a pseudo-patient, and the distribution is approximated by the
beta distribution with the same mean and variance. The pseudo-patient represents errors that a
small sample can miss, so a perfect result needs no special case.

`patient_indices` are non-negative integers, one per image.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

TAIL_PROBABILITY = 0.025
# 1 gives Clopper-Pearson. At 0.7, exact binomial coverage falls below 93% for some sample sizes.
PSEUDO_PATIENT_WEIGHT = 0.8
# The prior on kappa's variance, chosen by simulation: its weight in patients, and its size as a
# fraction of the binomial variance.
KAPPA_PRIOR_WEIGHT = 5
KAPPA_PRIOR_DISPERSION = 1 / 3
MIN_PATIENT_COUNT = 2
MIN_VARIANCE = 1e-20  # anything smaller is rounding error


class Estimate(NamedTuple):
    """A point estimate and its confidence bounds; NaN where undefined."""

    value: float
    low: float = np.nan
    high: float = np.nan

    def rescale(self, minimum: float, maximum: float) -> "Estimate":
        """Map the range [0, 1] to [`minimum`, `maximum`]."""
        return Estimate(*(minimum + (maximum - minimum) * number for number in self))


def estimate_proportion(values: np.ndarray, patient_indices: np.ndarray) -> Estimate:
    """Estimate the mean over images of `values`, which are booleans or lie in [0, 1]."""
    if not len(values):
        return Estimate(np.nan)
    mean, image_counts = values.mean(), np.bincount(patient_indices)
    if np.count_nonzero(image_counts) < MIN_PATIENT_COUNT:
        return Estimate(mean)
    influence = _compute_influence(values - mean, patient_indices, image_counts)
    return add_interval(mean, influence @ influence, compute_effective_count(image_counts))


def estimate_auc(
    scores: np.ndarray, is_positive: np.ndarray, patient_indices: np.ndarray
) -> Estimate:
    """Estimate the probability that a positive image outscores a negative one; ties count half.

    A patient may have both positive and negative images.
    """
    if is_positive.all() or not is_positive.any():
        return Estimate(np.nan)
    auc, residuals = linearize_auc(scores, is_positive)
    masks = (is_positive, ~is_positive)
    influence, effective_counts = sum_by_patient(residuals, masks, patient_indices)
    if np.isnan(influence).any():
        return Estimate(auc)
    # Unequal image counts cost precision at AUC 0.5, but perfect separation holds for every patient
    # whatever its weight. So each count moves from Kish's to the number of patients.
    patient_counts = np.array([len(np.unique(patient_indices[mask])) for mask in masks])
    efficiencies = effective_counts / patient_counts
    inverse_count = (1 / (patient_counts * efficiencies ** (1 - (2 * auc - 1) ** 2))).sum()
    return add_interval(auc, float(influence @ influence), 1 / inverse_count, _compute_pseudo_auc)


def linearize_auc(scores: np.ndarray, is_positive: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC, and each image's residual: its placement minus the AUC."""
    positives, negatives = scores[is_positive], scores[~is_positive]
    placements = np.empty(len(scores))
    placements[is_positive] = _compute_placements(positives, negatives)
    placements[~is_positive] = 1 - _compute_placements(negatives, positives)
    auc = placements[is_positive].mean()
    return auc, placements - auc


def estimate_kappa(
    labels: np.ndarray, predictions: np.ndarray, patient_indices: np.ndarray
) -> Estimate:
    """Estimate quadratically weighted kappa between two arrays of class indices."""
    present_labels = np.unique(labels)
    if len(present_labels) < 2:  # agreement beyond chance is undefined
        return Estimate(np.nan)
    # The computation uses (1 + kappa) / 2, which lies in [0, 1].
    value, residuals = linearize_kappa(labels, predictions, np.ones(len(labels)))
    patient_weights = compute_kappa_weights(labels, patient_indices)
    if np.count_nonzero(patient_weights) < MIN_PATIENT_COUNT:
        return Estimate(value).rescale(-1, 1)
    effective_count = compute_effective_count(patient_weights)
    # With few patients the sample variance is unstable: it is 0 if a class is never predicted, and
    # one corrected patient would lower the bound. So it is shrunk towards a prior.
    influence = np.bincount(patient_indices, residuals) / len(labels)
    prior_variance = KAPPA_PRIOR_DISPERSION * value * (1 - value) / effective_count
    variance = np.average(
        [influence @ influence, prior_variance], weights=[effective_count, KAPPA_PRIOR_WEIGHT]
    )
    low = add_interval(value, variance, effective_count).low
    high = max(
        _compute_kappa_upper_bound(labels, predictions, patient_indices, label)
        for label in present_labels
    )
    return Estimate(value, low, high).rescale(-1, 1)


def compute_kappa_weights(labels: np.ndarray, patient_indices: np.ndarray) -> np.ndarray:
    """Return each patient's weight in kappa, up to a factor."""
    # Patients of a rare, extreme class dominate the expected cost, and therefore kappa. The weights
    # use only `labels`, so that better predictions cannot reduce the effective count.
    return np.bincount(patient_indices, (labels - labels.mean()) ** 2 + labels.var())


def _compute_kappa_upper_bound(
    labels: np.ndarray, predictions: np.ndarray, patient_indices: np.ndarray, pseudo_label: int
) -> float:
    """Bound (1 + kappa) / 2 after adding one correctly graded patient of class `pseudo_label`.

    Kappa is recomputed, because its linearisation fails where a rare class was never predicted.
    """
    image_counts = np.bincount(patient_indices[labels == pseudo_label])
    pseudo_weight = image_counts.sum() / compute_effective_count(image_counts)
    weights = np.append(np.ones(len(labels)), pseudo_weight)
    value, residuals = linearize_kappa(
        np.append(labels, pseudo_label), np.append(predictions, pseudo_label), weights
    )
    terms = weights * residuals / weights.sum()
    variance = np.square(np.bincount(patient_indices, terms[:-1])).sum() + terms[-1] ** 2
    return 1 - _compute_beta_bound(1 - value, variance)


def linearize_kappa(
    labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return (1 + kappa) / 2, and each image's residual in its linearisation."""
    fractions = weights / weights.sum()

    def compute_chance_costs(classes: np.ndarray, other_classes: np.ndarray) -> np.ndarray:
        mean = fractions @ other_classes
        return (classes - mean) ** 2 + fractions @ (other_classes - mean) ** 2

    costs = (labels - predictions) ** 2
    expected_costs = compute_chance_costs(labels, predictions)
    expected_costs += compute_chance_costs(predictions, labels)
    mean_expected = fractions @ expected_costs / 2
    ratio = fractions @ costs / mean_expected
    residuals = (ratio * (expected_costs - mean_expected) - costs) / (2 * mean_expected)
    return 1 - ratio / 2, residuals


def _compute_placements(scores: np.ndarray, reference_scores: np.ndarray) -> np.ndarray:
    """Return the fraction of `reference_scores` below each score; ties count half."""
    sorted_scores = np.sort(reference_scores)
    ranks = sorted_scores.searchsorted(scores, "left") + sorted_scores.searchsorted(scores, "right")
    return ranks / (2 * len(sorted_scores))


def _compute_pseudo_auc(auc: float) -> float:
    """Return the AUC of the pseudo-patient that lowers the bound on `auc`.

    Beside a perfect ranking it scores like the other class (0.5). The more the classes overlap,
    the nearer it is to inverted (0). The exponent was chosen by simulation.
    """
    return auc**4 / 2


def compute_effective_count(patient_weights: np.ndarray) -> float:
    """Return Kish's effective sample size, which is the patient count for equal weights."""
    return patient_weights.sum() ** 2 / (patient_weights @ patient_weights)


def sum_by_patient(
    residuals: np.ndarray, masks: Sequence[np.ndarray], patient_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the influence and effective counts of a sum of means, one over each of `masks`.

    The influence is NaN if a mask has fewer than `MIN_PATIENT_COUNT` patients.
    """
    influence, effective_counts = np.zeros(patient_indices.max() + 1), np.ones(len(masks))
    for index, mask in enumerate(masks):
        image_counts = np.bincount(patient_indices[mask], minlength=len(influence))
        if np.count_nonzero(image_counts) < MIN_PATIENT_COUNT:
            return influence + np.nan, effective_counts
        influence += _compute_influence(residuals[mask], patient_indices[mask], image_counts)
        effective_counts[index] = compute_effective_count(image_counts)
    return influence, effective_counts


def _compute_influence(
    residuals: np.ndarray, patient_indices: np.ndarray, patient_weights: np.ndarray
) -> np.ndarray:
    """Return each patient's term of the cluster-robust variance, which is their sum of squares.

    A patient with a large weight shrinks its own residuals; the jackknife factor corrects that.
    """
    sums = np.bincount(patient_indices, residuals, len(patient_weights)) / len(residuals)
    leverage = patient_weights / patient_weights.sum()
    return sums * (1 - 1 / np.count_nonzero(patient_weights)) / (1 - leverage)


def add_interval(
    value: float,
    variance: float,
    effective_count: float,
    compute_pseudo_value: Callable[[float], float] = lambda _: 0.0,
) -> Estimate:
    """Bound an estimate `value` in [0, 1]. The upper bound mirrors the complement's lower bound."""
    variance = variance * effective_count / (effective_count + 1)
    variance = min(variance, value * (1 - value))
    # The pseudo-patient's fraction of the weight is Beta(PSEUDO_PATIENT_WEIGHT, effective_count).
    total_weight = effective_count + PSEUDO_PATIENT_WEIGHT
    fraction = PSEUDO_PATIENT_WEIGHT / total_weight
    fraction_variance = fraction * (1 - fraction) / (total_weight + 1)
    sample_variance = variance * ((1 - fraction) ** 2 + fraction_variance)

    def compute_lower_bound(center: float) -> float:
        deviation = center - compute_pseudo_value(center)
        mean = center - fraction * deviation
        return _compute_beta_bound(mean, sample_variance + deviation**2 * fraction_variance)

    return Estimate(value, compute_lower_bound(value), 1 - compute_lower_bound(1 - value))


def _compute_beta_bound(mean: float, variance: float) -> float:
    """Return the lower TAIL_PROBABILITY quantile of the beta distribution with these moments."""
    if variance < MIN_VARIANCE:
        return mean
    concentration = mean * (1 - mean) / variance - 1
    if concentration <= 0:  # no distribution on [0, 1] has a greater variance
        return 0.0
    return betaincinv(mean * concentration, (1 - mean) * concentration, TAIL_PROBABILITY)
