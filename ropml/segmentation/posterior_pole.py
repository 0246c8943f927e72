"""Whether a photograph shows the posterior pole, on which plus disease is graded.

The pole is located by the optic disc or, if that was missed, by the point from which the vessels
radiate. Its distance is taken from the round rim and not from a truncating edge, so rotating an
image does not change it.
"""

from functools import cache

import cv2
import numpy as np

from ropml.segmentation.contrast import DOWNSAMPLE_FACTOR, downsample_to_coarse
from ropml.segmentation.frame import WORKING_SIZE

NO_POSTERIOR_POLE = "too little posterior pole"

MIN_RIM_DISTANCE = 35  # working pixels from the disc's centre; an infant's disc is about 50 across
MIN_CONVERGENCE = 0.17
DENSITY_WEIGHT = 2  # of vessel coverage, which severe disease raises as it hides the directions
SMOOTHING_SIGMA = 3  # coarse pixels; a tortuous vessel keeps its overall direction
ANNULUS_RADII = (5, 45)  # coarse pixels around a candidate point
MAGNITUDE_EXPONENT = 0.5  # 1 would weight thin and wide vessels equally


def detect_posterior_pole(
    vessels: np.ndarray, retina_mask: np.ndarray, disc: tuple[float, float] | None
) -> bool:
    """Return whether the optic disc is at least `MIN_RIM_DISTANCE` inside the field's rim.

    Args:
        vessels: Coverage in 0..1, of shape (WORKING_SIZE, WORKING_SIZE).
        retina_mask: Boolean, of the same shape.
        disc: The detected disc's centre (x, y) in working pixels, or None.
    """
    if disc is not None:
        return bool(_compute_rim_distances(*disc) >= MIN_RIM_DISTANCE)
    return locate_convergence(vessels, retina_mask) is not None


def locate_convergence(vessels: np.ndarray, retina_mask: np.ndarray) -> tuple[float, float] | None:
    """Return the point (x, y) inside the rim from which the vessels radiate, or None."""
    convergence = compute_convergence(vessels, retina_mask)
    centres = (np.arange(len(convergence)) + 0.5) * DOWNSAMPLE_FACTOR - 0.5
    convergence[_compute_rim_distances(centres, centres[:, None]) < MIN_RIM_DISTANCE] = -np.inf
    row, column = np.unravel_index(convergence.argmax(), convergence.shape)
    if convergence[row, column] < MIN_CONVERGENCE:
        return None
    return float(centres[column]), float(centres[row])


def compute_convergence(vessels: np.ndarray, retina_mask: np.ndarray) -> np.ndarray:
    """Return, for each coarse pixel, how dense and how radial the vessels around it are.

    The value is about 0.3 at an optic disc, and about 0 among sparse, parallel vessels.
    """
    coverage = downsample_to_coarse(np.asarray(vessels, np.float32))
    smoothed = cv2.GaussianBlur(coverage, (0, 0), SMOOTHING_SIGMA)
    dx, dy = cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1)
    # The structure tensor, as the cosine and sine of twice the vessel's direction.
    parts = dy * dy - dx * dx, -2 * dx * dy
    tensor = np.array([cv2.GaussianBlur(part, (0, 0), SMOOTHING_SIGMA) for part in parts])
    tensor = tensor / (np.linalg.norm(tensor, axis=0) + 1e-4) ** MAGNITUDE_EXPONENT
    magnitudes = np.linalg.norm(tensor, axis=0)
    weights, cosine_weights, sine_weights = _build_annulus_kernels()

    def sum_annulus(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        return cv2.filter2D(values, -1, kernel, borderType=cv2.BORDER_CONSTANT)

    radial = sum_annulus(tensor[0], cosine_weights) + sum_annulus(tensor[1], sine_weights)
    parallel = np.linalg.norm([sum_annulus(part, weights) for part in tensor], axis=0)
    # Adding the retina's mean density keeps a few isolated vessels from scoring highly.
    mean_magnitude = magnitudes.sum() * DOWNSAMPLE_FACTOR**2 / max(np.count_nonzero(retina_mask), 1)
    radiality = (radial - parallel) / (sum_annulus(magnitudes, weights) + mean_magnitude + 1e-6)
    return radiality + DENSITY_WEIGHT * sum_annulus(coverage, weights)


def _compute_rim_distances(x: float | np.ndarray, y: float | np.ndarray) -> np.ndarray:
    centre = (WORKING_SIZE - 1) / 2
    return WORKING_SIZE / 2 - np.hypot(x - centre, y - centre)


@cache
def _build_annulus_kernels() -> np.ndarray:
    """Return weights that sum to 1, and their products with cos 2θ and sin 2θ."""
    inner_radius, outer_radius = ANNULUS_RADII
    y, x = np.mgrid[-outer_radius : outer_radius + 1, -outer_radius : outer_radius + 1]
    radii, angles = np.hypot(x, y), np.arctan2(y, x)
    weights = ((radii > inner_radius) & (radii < outer_radius)) / np.maximum(radii, 1)
    weights /= weights.sum()
    return np.array(
        [weights, weights * np.cos(2 * angles), weights * np.sin(2 * angles)], np.float32
    )
