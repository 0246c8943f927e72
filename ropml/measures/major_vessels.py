"""Width and tortuosity of the major vessels of the posterior pole.

The major vessels are a fixed length of the centrelines with the highest contrast, so thin vessels
do not dilute the measures. Every selection is a ramp, so that the measures change continuously.
"""

from itertools import product

import cv2
import numpy as np

from ropml.measures.errors import Unmeasurable
from ropml.measures.features import DEFAULT_DISC_FRACTION, Segments
from ropml.measures.profile_fit import BLUR_SIGMAS, fit_blur_sigmas, fit_widths
from ropml.measures.vessel_samples import VesselSamples, sample_image, sample_vessels

NO_MAJOR_VESSELS = "no major vessel long enough to measure"

# Lengths are in disc diameters.
POSTERIOR_POLE_RADII = (0.6, 1.0, 5.0, 7.0)  # weight rises between the first two, and then falls
WIDTH_LENGTH, TORTUOSITY_LENGTH, BLUR_LENGTH = 5.0, 18.0, 30.0  # of vessel, for each estimate
SUBSET_LENGTH_FACTOR = 0.5  # for a quadrant, or for arteries or veins alone
MIN_LENGTH = 0.5  # with less vessel, a measure is undefined
RANK_RAMP = (0.4, 1.6)  # weight falls from 1 to 0 between these multiples of a length
CONTRAST_RAMP = (0.2, 0.5)  # and rises between these fractions of the major vessels' contrast
# Neighbouring vessels and texture broaden a profile, so the blur estimate favours low quantiles.
BLUR_QUANTILES = (0.15, 0.7)
RESOLUTION_LIMIT = 2.0  # the width, in blur sigmas, at which profile and mask count equally
WIDTH_QUANTILES = (0.4, 0.9)  # favours wide vessels; the top tenth includes vessel pairs
TORTUOSITY_EXPONENT = 1.5  # of the power mean; above 1 it favours tortuous vessels

# The signs of x and y relative to the disc, in image coordinates: y points down.
QUADRANTS = {
    "upper_left": (-1, -1),
    "upper_right": (1, -1),
    "lower_left": (-1, 1),
    "lower_right": (1, 1),
}
MAJOR_MEASURES = ("major_width", "major_tortuosity")
ARTERY_VEIN_MEASURES = ("venous_width", "arterial_tortuosity")


def list_measure_names(has_masks: bool) -> list[str]:
    """Return the keys of `measure_major_vessels`, with or without artery and vein masks."""
    regions = ["", *(f"_{quadrant}" for quadrant in QUADRANTS)]
    pairs = [MAJOR_MEASURES, ARTERY_VEIN_MEASURES] if has_masks else [MAJOR_MEASURES]
    return [
        measure + region + unit
        for pair in pairs
        for region, unit, measure in product(regions, ("", "_dd"), pair)
    ]


def measure_major_vessels(
    photo: np.ndarray,
    retina_mask: np.ndarray,
    segments: Segments,
    disc: tuple[float, float] | None = None,
    disc_diameter: float | None = None,
    artery_vein_masks: tuple[np.ndarray, np.ndarray] | None = None,
    motion: complex = 0j,
    convergence: tuple[float, float] | None = None,
) -> dict[str, float]:
    """Measure the major vessels of a photograph whose field of view is about 640 px across.

    Args:
        photo: 8-bit RGB, of shape (height, width, 3).
        retina_mask: Boolean, of shape (height, width).
        segments: Those of its entire vessel map, which has the same shape.
        disc: The optic disc's centre (x, y) in pixels, or None.
        disc_diameter: In pixels; None if `disc` is None.
        artery_vein_masks: Two boolean masks that label those vessels, or None.
        motion: The photograph's motion blur, as x + iy in pixels.
        convergence: The point (x, y) from which the vessels radiate, which centres the posterior
            pole if `disc` is None. With neither, the entire retina is measured.

    Returns:
        The measures of `list_measure_names` by name. Width is in px and tortuosity in rad/px, or
        with the suffix `_dd` in disc diameters and rad per disc diameter. Those and the quadrants
        are NaN without a disc, as is a subset with less than `MIN_LENGTH` of vessel.

    Raises:
        Unmeasurable: If the posterior pole has less than `MIN_LENGTH` of vessel.
    """
    samples = sample_vessels(cv2.extractChannel(photo, 1), retina_mask, segments)
    unit_length = disc_diameter or DEFAULT_DISC_FRACTION * max(retina_mask.shape)
    lengths = samples.lengths / unit_length * (samples.contrasts > 0)
    regions = {"": np.ones(len(lengths), bool)}
    if centre := disc or convergence:
        positions = (samples.points - complex(*centre)) / unit_length
        lengths *= np.interp(np.abs(positions), POSTERIOR_POLE_RADII, (0, 1, 1, 0))
    if disc is not None:
        for name, (x_sign, y_sign) in QUADRANTS.items():
            regions[f"_{name}"] = (x_sign * positions.real > 0) & (y_sign * positions.imag > 0)
    major_lengths = _suppress_faint_vessels(samples, lengths)
    if major_lengths.sum() < MIN_LENGTH:
        raise Unmeasurable(NO_MAJOR_VESSELS)
    widths = _fit_vessel_widths(samples, major_lengths, motion)
    subsets = {MAJOR_MEASURES: (major_lengths, major_lengths)}
    if artery_vein_masks is not None:
        artery_lengths, vein_lengths = (
            _suppress_faint_vessels(samples, lengths * _is_in_mask(samples.points, mask))
            for mask in artery_vein_masks
        )
        subsets[ARTERY_VEIN_MEASURES] = (vein_lengths, artery_lengths)
    values = dict.fromkeys(list_measure_names(artery_vein_masks is not None), np.nan)
    for (names, subset), (suffix, region) in product(subsets.items(), regions.items()):
        factor = SUBSET_LENGTH_FACTOR if suffix or names == ARTERY_VEIN_MEASURES else 1.0
        width_name, tortuosity_name = (name + suffix for name in names)
        width = _summarize_width(samples, widths, subset[0] * region, factor)
        tortuosity = _summarize_tortuosity(samples, subset[1] * region, factor)
        values |= {width_name: width, tortuosity_name: tortuosity}
        if disc_diameter is not None:
            values[f"{width_name}_dd"] = width / disc_diameter
            values[f"{tortuosity_name}_dd"] = tortuosity * disc_diameter
    return values


def _is_in_mask(points: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Whether each point is on `mask` or next to it, since a drawn mask may be off centre."""
    return sample_image(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)), points) > 0.5


def _select_major(samples: VesselSamples, lengths: np.ndarray, total_length: float) -> np.ndarray:
    """Reduce `lengths` to about `total_length`, keeping the samples with the highest contrast."""
    ranks = _compute_weighted_ranks(samples.contrast_order, lengths)
    return lengths * np.interp(ranks / total_length, RANK_RAMP, (1, 0))


def _suppress_faint_vessels(samples: VesselSamples, lengths: np.ndarray) -> np.ndarray:
    """Without this, thin vessels would fill the selection where few major vessels are in view."""
    if not lengths.any():
        return lengths
    weights = _select_major(samples, lengths, WIDTH_LENGTH)
    relative_contrasts = samples.contrasts / np.average(samples.contrasts, weights=weights)
    return lengths * np.interp(relative_contrasts, CONTRAST_RAMP, (0, 1))


def _fit_vessel_widths(samples: VesselSamples, lengths: np.ndarray, motion: complex) -> np.ndarray:
    """Estimate one defocus for the photograph, then return each sample's width under it, in px.

    The defocus is the broadening of the profiles that neither the mask's widths nor the component
    of `motion` across each vessel explains.
    """
    motion_variances = (motion / samples.step * samples.normals.conj()).real ** 2 / 12
    weights = _select_major(samples, lengths, BLUR_LENGTH) * samples.profile_weights
    is_used = weights > 0
    fitted_sigmas = fit_blur_sigmas(
        samples.profiles[is_used], samples.window_radii[is_used], samples.mask_widths[is_used]
    )
    defocus_variances = np.maximum(
        fitted_sigmas**2 - motion_variances[is_used], BLUR_SIGMAS[0] ** 2
    )
    defocus = _compute_trimmed_mean(np.sqrt(defocus_variances), weights[is_used], BLUR_QUANTILES)
    blur_sigmas = np.sqrt(defocus**2 + motion_variances)
    widths = fit_widths(samples.profiles, samples.window_radii, blur_sigmas)
    # The fit is ill-conditioned for a vessel much narrower than the blur, so the mask takes over.
    blur_ratios = RESOLUTION_LIMIT * blur_sigmas / np.maximum(widths, samples.mask_widths)
    fit_weights = 1 / (1 + blur_ratios**4)
    return samples.step * (fit_weights * widths + (1 - fit_weights) * samples.mask_widths)


def _summarize_width(
    samples: VesselSamples, widths: np.ndarray, lengths: np.ndarray, length_factor: float
) -> float:
    if lengths.sum() < MIN_LENGTH:
        return np.nan
    weights = _select_major(samples, lengths, length_factor * WIDTH_LENGTH)
    return _compute_trimmed_mean(widths, weights * samples.profile_weights, WIDTH_QUANTILES)


def _summarize_tortuosity(
    samples: VesselSamples, lengths: np.ndarray, length_factor: float
) -> float:
    if lengths.sum() < MIN_LENGTH:
        return np.nan
    weights = _select_major(samples, lengths, length_factor * TORTUOSITY_LENGTH)
    powers = samples.curvatures**TORTUOSITY_EXPONENT
    mean_power = np.average(powers, weights=weights * samples.curvature_weights)
    return float(mean_power ** (1 / TORTUOSITY_EXPONENT))


def _compute_weighted_ranks(order: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the total weight before each sample in `order`, plus half of its own weight."""
    ranks = np.empty(len(order))
    ranks[order] = np.cumsum(weights[order])
    return ranks - weights / 2


def _compute_trimmed_mean(
    values: np.ndarray, weights: np.ndarray, quantiles: tuple[float, float]
) -> float:
    """Return the weighted mean of the values that lie between two weighted `quantiles`."""
    ranks = _compute_weighted_ranks(np.argsort(values, kind="stable"), weights)
    limits = np.multiply(quantiles, weights.sum())
    overlaps = np.clip(ranks + weights / 2, *limits) - np.clip(ranks - weights / 2, *limits)
    return float(np.average(values, weights=overlaps))
