"""Curvature, contrast and the photograph's cross-section, sampled along traced vessels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ropml.measures.features import Segments
from ropml.measures.lines import Polylines
from ropml.measures.profile_fit import OFFSETS
from ropml.measures.smoothing import compute_local_mean

# Lengths are in the canvas's steps, which are pixels unless the vessels are very wide.
SAMPLE_STRIDE = 4
# Half-widths of moving averages along a vessel.
NOISE_RADIUS = 3  # of signed curvature: shorter waves are tracing noise
PROFILE_RADIUS = 20
TREND_RADIUS = 35  # of contrast, the mask's width and absolute curvature
WINDOW_MARGIN = 4.0  # from a vessel's edge to its background
CONTRAST_SIGMA = 2.0  # of the smoothing that makes contrast grow with width
FILL_SIGMA = 6.0  # of the extrapolation beyond the retina
# Weights rise from 0 to 1 over these ranges.
SEGMENT_LENGTH_RAMP = (10, 50)
END_DISTANCE_RAMP = (0, 25)  # for curvature, which is extrapolated at a segment's ends
RIM_DISTANCE_RAMP = (4, 12)
LOG_LEVELS = np.log1p(np.arange(256, dtype=np.float32))


@dataclass(frozen=True)
class VesselSamples:
    """Evenly spaced samples of the centrelines. Each array has one row per sample.

    Attributes:
        points: x + iy in the photograph's pixels.
        normals: Unit vectors across the vessel, as x + iy.
        lengths: The vessel length that a sample stands for in px, reduced for short segments and
            near the retina's rim.
        contrasts: The 8-bit levels by which the vessel is darker than its background.
        curvatures: The local mean of absolute curvature, in 1/px.
        curvature_weights: In 0..1; low at junctions and at the ends of segments.
        profiles: Optical density at `OFFSETS`, of shape (sample_count, offset_count).
        profile_weights: In 0..1; low at junctions.
        mask_widths: The vessel's width in the mask, in steps.
        step: Pixels per step.
    """

    points: np.ndarray
    normals: np.ndarray
    lengths: np.ndarray
    contrasts: np.ndarray
    curvatures: np.ndarray
    curvature_weights: np.ndarray
    profiles: np.ndarray
    profile_weights: np.ndarray
    mask_widths: np.ndarray
    step: float

    @cached_property
    def contrast_order(self) -> np.ndarray:
        """The samples' indices, by descending contrast."""
        return np.argsort(-self.contrasts, kind="stable")

    @property
    def window_radii(self) -> np.ndarray:
        """The distance from each centreline to the background, in steps."""
        return _compute_window_radii(self.mask_widths)


def sample_vessels(green: np.ndarray, retina_mask: np.ndarray, segments: Segments) -> VesselSamples:
    """Sample a photograph's 8-bit green channel along the `segments` of its vessel map."""
    step = segments.canvas.step
    # The canvas may be flipped or transposed, so the lines return to image coordinates.
    lines = Polylines(segments.mask_points @ [1, 1j], segments.lines.counts)
    indices = np.arange(len(lines.points))
    start_distances = indices - lines.repeat_per_point(lines.first)
    end_distances = np.minimum(start_distances, lines.repeat_per_point(lines.last) - indices)
    uniform_weights, fit_weights = np.ones(len(indices)), segments.point_weights
    curvature_weights = fit_weights * np.interp(end_distances, END_DISTANCE_RAMP, (1e-3, 1))

    def smooth_values(values: np.ndarray, weights: np.ndarray, radius: int) -> np.ndarray:
        return compute_local_mean(values.astype(float), weights, lines.bounds, radius)

    def sample_normals(image: np.ndarray, offsets: np.ndarray, interpolation: int) -> np.ndarray:
        """Return a row for each row of `offsets`, with a column for each point."""
        x = lines.points.real + step * lines.normals.real * offsets
        y = lines.points.imag + step * lines.normals.imag * offsets
        return _interpolate_image(image, x, y, interpolation)

    levels = _extrapolate_retina(green, retina_mask, FILL_SIGMA * step)
    mask_widths = smooth_values(segments.widths / step, fit_weights, TREND_RADIUS)
    left, centre, right = sample_normals(
        cv2.GaussianBlur(levels, (0, 0), CONTRAST_SIGMA * step),
        np.outer([-1, 0, 1], _compute_window_radii(mask_widths)),
        cv2.INTER_LINEAR,
    )
    log_levels = cv2.LUT(green, LOG_LEVELS)  # a lookup is several times faster than log1p
    np.log1p(levels, out=log_levels, where=~retina_mask)
    # Linear interpolation would blur the profiles.
    densities = -sample_normals(log_levels, OFFSETS[:, None], cv2.INTER_CUBIC)
    profiles = [smooth_values(row, fit_weights, PROFILE_RADIUS) for row in densities]
    curvatures = np.abs(smooth_values(lines.curvature, uniform_weights, NOISE_RADIUS))
    rim_distances = cv2.distanceTransform(np.pad(retina_mask, 1).view(np.uint8), cv2.DIST_L2, 5)
    lengths = (
        SAMPLE_STRIDE
        * lines.spacing
        * lines.repeat_per_point(np.interp(lines.counts, SEGMENT_LENGTH_RAMP, (0, 1)))
        * np.interp(sample_image(rim_distances, lines.points + 1 + 1j), RIM_DISTANCE_RAMP, (0, 1))
    )
    is_sampled = start_distances % SAMPLE_STRIDE == SAMPLE_STRIDE // 2
    arrays = {
        "points": lines.points,
        "normals": lines.normals,
        "lengths": lengths,
        # Against the darker side, so that an edge, such as a JPEG block's, has no contrast.
        "contrasts": smooth_values(np.minimum(left, right) - centre, fit_weights, TREND_RADIUS),
        "curvatures": smooth_values(curvatures, curvature_weights, TREND_RADIUS),
        "curvature_weights": curvature_weights,
        "profiles": np.transpose(profiles),
        "profile_weights": smooth_values(fit_weights, uniform_weights, PROFILE_RADIUS),
        "mask_widths": mask_widths,
    }
    return VesselSamples(**{name: array[is_sampled] for name, array in arrays.items()}, step=step)


def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate a 2D `image` linearly at complex `points` of any shape."""
    return _interpolate_image(image, points.real, points.imag, cv2.INTER_LINEAR)


def _interpolate_image(
    image: np.ndarray, x: np.ndarray, y: np.ndarray, interpolation: int
) -> np.ndarray:
    # OpenCV limits a map's sides to 32,767, so the points are laid out in rows.
    grids = np.zeros((2, x.size // 1024 + 1, 1024), np.float32)
    for grid, coordinates in zip(grids, (x, y), strict=True):
        grid.ravel()[: x.size] = coordinates.ravel()
    values = cv2.remap(
        np.asarray(image, np.float32),
        grids[0],
        grids[1],
        interpolation,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return values.ravel()[: x.size].reshape(x.shape)


def _compute_window_radii(mask_widths: np.ndarray) -> np.ndarray:
    return mask_widths / 2 + WINDOW_MARGIN


def _extrapolate_retina(green: np.ndarray, retina_mask: np.ndarray, sigma: float) -> np.ndarray:
    """Replace the black surround, which would otherwise dominate the profiles near the rim."""
    weights = retina_mask.astype(np.float32)
    coarse = cv2.pyrDown(cv2.pyrDown(cv2.merge([green * weights, weights])))
    sums, totals = cv2.split(cv2.GaussianBlur(coarse, (0, 0), sigma / 4))
    fill = cv2.resize(sums / np.maximum(totals, 1e-9), green.shape[::-1])
    return np.where(retina_mask, green, fill)
