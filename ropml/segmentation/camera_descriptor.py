"""Statistics of a photograph's background and field, which differ between cameras and age groups.

The vessels are removed first, so that disease does not move the statistics. They are invariant to
mirroring and rotation. Stored checks depend on these definitions: a change needs a new format of
distribution.json.
"""

from pathlib import Path

import cv2
import numpy as np

from ropml.segmentation.contrast import DARK_OFFSET
from ropml.segmentation.frame import WORKING_SIZE

# From benchmarks/train_camera_projection.py: discriminant axes of the background statistics.
PROJECTION_PATH = Path(__file__).with_name("camera_projection.json")

CLOSING_SIZE = 9  # pixels at half the working size; wider than a dilated vein
# Lengths below are in pixels at a quarter of the working size.
BAND_SIGMAS = (1, 2, 4, 8, 16)
RING_RADII = ((0, 25), (25, 50), (50, 80))
# From log RGB to log green, and the log ratios of red and of blue to green.
CHANNEL_MIXING = np.array([[0, 1, 0], [1, -1, 0], [0, -1, 1]], np.float32)


def describe_camera(photo: np.ndarray, retina_mask: np.ndarray) -> np.ndarray:
    """Return the background statistics, followed by `compute_field_width`.

    Args:
        photo: An 8-bit RGB array of shape (WORKING_SIZE, WORKING_SIZE, 3).
        retina_mask: A boolean array of shape (WORKING_SIZE, WORKING_SIZE), of a gradable field.
    """
    background, weights = _extract_background(photo, retina_mask)
    retina_indices = np.flatnonzero(weights > 0.99)
    values = background.reshape(-1, 3).take(retina_indices, axis=0)
    deviations = values.std(axis=0) + 0.01
    radii = np.hypot(*np.indices(weights.shape) - (len(weights) - 1) / 2).take(retina_indices)
    standardized = (values - values.mean(axis=0)) / deviations
    statistics = [np.log(deviations)]
    for inner_radius, outer_radius in RING_RADII:
        ring = standardized[(radii > inner_radius) & (radii <= outer_radius)]
        statistics.append(ring.sum(axis=0) / max(len(ring), 1))
    for sigma in BAND_SIGMAS:
        smoothed = _smooth_masked(background, weights, sigma)
        smoothed = smoothed.reshape(-1, 3).take(retina_indices, axis=0)
        statistics += _describe_band(np.subtract(values.T, smoothed.T, order="C"))
        values = smoothed
    return np.r_[
        *statistics, _correlate_channels(values.T.copy()), compute_field_width(retina_mask)
    ]


def compute_field_width(retina_mask: np.ndarray) -> float:
    """Return the field's narrowest width over its diameter: 1 unless the camera truncates it."""
    contours, _ = cv2.findContours(
        retina_mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    angles = np.radians(np.arange(180))
    positions = np.concatenate(contours)[:, 0] @ [np.cos(angles), np.sin(angles)]
    return float(np.ptp(positions, axis=0).min() / WORKING_SIZE)


def _extract_background(
    photo: np.ndarray, retina_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixed log channels without vessels, and the retina's coverage of each pixel."""

    def halve_size(array: np.ndarray) -> np.ndarray:
        return cv2.resize(array, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (CLOSING_SIZE, CLOSING_SIZE))
    closed = cv2.morphologyEx(cv2.medianBlur(halve_size(photo), 3), cv2.MORPH_CLOSE, kernel)
    channels = cv2.transform(np.log(closed + np.float32(DARK_OFFSET)), CHANNEL_MIXING)
    weights = cv2.erode(retina_mask[::2, ::2].astype(np.float32), kernel, borderValue=0)
    return halve_size(_smooth_masked(channels, weights, 1)), halve_size(weights)


def _smooth_masked(channels: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    sums = cv2.GaussianBlur(channels * cv2.merge([weights] * 3), (0, 0), sigma)
    return sums / cv2.merge([cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6] * 3)


def _describe_band(details: np.ndarray) -> list[np.ndarray]:
    """Return the amplitude, tail weight and skew of each channel's row, and their correlations."""
    median, tail = _compute_percentiles(np.abs(details), (50, 90)) + 3e-4
    low, high = np.abs(_compute_percentiles(details, (0.3, 99.7))) + 1e-3
    correlations = _correlate_channels(details.clip(-tail[:, None], tail[:, None]))
    return [np.log(median), np.log(tail / median), np.log(high / low), correlations]


def _compute_percentiles(rows: np.ndarray, percentages: tuple[float, ...]) -> np.ndarray:
    """Return `np.percentile(rows, percentages, axis=1)`. NumPy sorts faster than it partitions."""
    ordered, last_index = np.sort(rows), rows.shape[1] - 1
    fractions, indices = np.modf(np.multiply(percentages, last_index / 100))
    lower, upper = (ordered.take(indices.astype(int) + step, 1, mode="clip") for step in (0, 1))
    return (lower + (upper - lower) * fractions).T


def _correlate_channels(rows: np.ndarray) -> np.ndarray:
    """Return Fisher's z for each pair of the three channels, or 0 if one is constant."""
    covariances = np.cov(rows)
    deviations = np.sqrt(np.diag(covariances)) + 1e-5
    correlations = covariances / np.outer(deviations, deviations)
    return np.arctanh(correlations[np.triu_indices(3, 1)].clip(-0.98, 0.98))
