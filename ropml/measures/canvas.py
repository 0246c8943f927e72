"""Preprocessing of a mask for tracing: cropping, canonical orientation and hole filling."""

from dataclasses import dataclass

import cv2
import numpy as np

from ropml.jit import compile_kernel
from ropml.measures.errors import EMPTY_MASK, MOSTLY_FOREGROUND, Unmeasurable

MARGIN = 3  # px of background padding, so that kernels need no bounds checks
VESSEL_THRESHOLD = 128  # the minimum 8-bit level of a vessel pixel
MAX_UNIT_STEP_WIDTH = 7.0  # px: for wider vessels, `Canvas.step` grows with the width


@dataclass(frozen=True)
class Canvas:
    """A preprocessed mask. Canvas coordinates are complex numbers, x + iy."""

    mask: np.ndarray  # uint8, 1 on vessels
    coverage: np.ndarray  # uint8, the vessel fraction of each pixel, scaled to 0..255
    step: float  # px between centreline points, and the unit of every tolerance
    axes: np.ndarray  # (2, 2) signed permutation from input axes to canvas axes
    origin: np.ndarray  # the canvas origin, as (x, y) in the input mask

    def to_canvas_point(self, point: tuple[float, float]) -> complex:
        """Convert an (x, y) point of the input mask to canvas coordinates."""
        return complex(*self.axes @ np.subtract(point, self.origin))

    def to_mask_points(self, points: np.ndarray) -> np.ndarray:
        """Convert complex canvas `points` to the input mask's (x, y), of shape (point_count, 2)."""
        return np.c_[points.real, points.imag] @ self.axes + self.origin


def prepare_canvas(probability: np.ndarray) -> Canvas:
    """Threshold, crop and orient a probability map, and fill its small holes."""
    # 8-bit levels locate an edge to 0.002 px, and are much faster than float32.
    levels = cv2.convertScaleAbs(probability, alpha=255)
    mask = (levels >= VESSEL_THRESHOLD).view(np.uint8)
    area = np.count_nonzero(mask)
    if area == 0:
        raise Unmeasurable(EMPTY_MASK)
    if area > mask.size / 2:
        raise Unmeasurable(MOSTLY_FOREGROUND)
    x, y, width, height = cv2.boundingRect(mask)
    cropped = np.pad(levels, MARGIN)[y : y + height + 2 * MARGIN, x : x + width + 2 * MARGIN]
    oriented, axes, corner = _normalize_orientation(cropped, mask[y : y + height, x : x + width])
    mask = (oriented >= VESSEL_THRESHOLD).view(np.uint8)
    coverage = _estimate_coverage(oriented, mask)
    # Crofton's formula: a contour's length is π/4 of its crossings with the pixel grid. A stride of
    # 3 pixels makes the count robust to boundary noise.
    crossing_count = sum(np.count_nonzero(view[3:] != view[:-3]) for view in (mask, mask.T)) / 3
    typical_width = 2 * area / (crossing_count * np.pi / 4)
    _fill_holes(mask, coverage, max_area=typical_width**2)
    step = max(1.0, typical_width / MAX_UNIT_STEP_WIDTH)
    return Canvas(mask, coverage, step, axes, np.add(corner, (x, y)) - MARGIN)


def _normalize_orientation(
    image: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply the one of 8 flips and 90° rotations that the moments of `mask` select.

    Thinning breaks ties by direction, so this makes the features invariant to mirroring.

    Returns:
        The oriented image, its axes, and its origin as (x, y) in `image`.
    """
    moments = cv2.moments(mask)
    signs = np.where([moments["mu30"] < 0, moments["mu03"] < 0], -1, 1)
    corner = np.where(signs < 0, np.subtract(image.shape[::-1], 1), 0)
    axes = np.diag(signs)
    for axis in np.flatnonzero(signs < 0):
        image = cv2.flip(image, 1 - int(axis))
    if moments["mu20"] < moments["mu02"]:
        image, axes = cv2.transpose(image), axes[::-1]
    return np.ascontiguousarray(image), axes, corner


def _estimate_coverage(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Sharpen soft edges around the threshold, preserving their sub-pixel positions."""
    midtone_count = cv2.countNonZero(cv2.inRange(levels, np.array(77), np.array(178)))
    if midtone_count < 0.02 * cv2.countNonZero(mask):  # binary, possibly with JPEG ringing
        return mask * np.uint8(255)
    contrast = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    _stretch_contrast(levels.ravel(), contrast.ravel())
    return contrast


@compile_kernel(error_model="numpy")
def _stretch_contrast(levels: np.ndarray, contrast: np.ndarray) -> None:
    """Overwrite `contrast` with `levels`, scaled so that the local contrast is 255."""
    for i in range(len(levels)):
        gain = np.float32(255) / (np.float32(contrast[i]) + np.float32(1e-3))
        stretched = (
            np.float32(VESSEL_THRESHOLD) + (np.float32(levels[i]) - np.float32(127.5)) * gain
        )
        contrast[i] = np.int32(min(max(stretched, np.float32(0)), np.float32(255)))


def _fill_holes(mask: np.ndarray, coverage: np.ndarray, max_area: float) -> None:
    """Fill holes in place. A pinhole or a light reflex would split one vessel into two."""
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    for contour in contours:
        # A hole's contour has the opposite orientation, and passes through vessel pixels.
        if 0 < cv2.contourArea(contour, oriented=True) <= max_area + len(contour) / 2:
            cv2.fillPoly(mask, [contour], 1)
            cv2.fillPoly(coverage, [contour], 255)
