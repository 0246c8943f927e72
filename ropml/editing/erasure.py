"""Erasing a photograph's vessels. Lengths in the constants are in units of `spacing`."""

from collections.abc import Sequence

import cv2
import numpy as np

from ropml.editing.background import interpolate_background
from ropml.editing.centrelines import TracedVessel

MIN_COVERAGE = 25  # of 255
MAP_MARGIN = 2.5  # around the map's vessels, for their blur
# A solid mark is wider than this multiple of this quantile of the vessels' widths, plus a margin.
MARK_WIDTH_FACTOR, MARK_WIDTH_QUANTILE, MARK_WIDTH_MARGIN = 3.5, 0.9, 4.0
FEATHER_SIGMA = 0.7
TEXTURE_SIGMA = 1.5  # finer detail is copied into the inpainted pixels
TEXTURE_SHIFTS = ((9, 13), (-14, 8), (5, -21))  # (rows, columns) to its source, in order of use


def find_erasable_pixels(
    vessel_map: np.ndarray, is_traced: np.ndarray, vessels: Sequence[TracedVessel], spacing: float
) -> np.ndarray:
    """Return the pixels on or beside a vessel, except those of solid marks in the 8-bit map."""
    vessel_width = np.quantile([vessel.width for vessel in vessels], MARK_WIDTH_QUANTILE)
    mark_radius = (MARK_WIDTH_FACTOR * vessel_width + MARK_WIDTH_MARGIN * spacing) / 2
    is_mark_centre = _compute_distances(vessel_map < 128) > mark_radius
    is_mark = _compute_distances(is_mark_centre) <= mark_radius + 2 * MAP_MARGIN * spacing
    is_mapped = _compute_distances(vessel_map >= MIN_COVERAGE) <= MAP_MARGIN * spacing
    return (is_traced | is_mapped) & ~is_mark


def inpaint_vessels(
    photo: np.ndarray, is_vessel: np.ndarray, retina_mask: np.ndarray, spacing: float
) -> np.ndarray:
    """Replace `is_vessel` in an 8-bit RGB photograph by the background and its nearby texture.

    Without texture, smooth bands would still show each vessel's course.
    """
    levels, is_background = photo.astype(np.float32), retina_mask & ~is_vessel
    filled = interpolate_background(levels, is_background, spacing)
    smooth = cv2.copyTo(levels, is_background.view(np.uint8), filled.copy())
    texture = smooth - cv2.GaussianBlur(smooth, (0, 0), TEXTURE_SIGMA * spacing)
    rows, columns = np.nonzero(is_vessel)
    for row_shift, column_shift in np.rint(np.multiply(TEXTURE_SHIFTS, spacing)).astype(int):
        source = (rows + row_shift) % len(photo), (columns + column_shift) % photo.shape[1]
        has_source = is_background[source]
        filled[rows[has_source], columns[has_source]] += texture[source][has_source]
        rows, columns = rows[~has_source], columns[~has_source]
    opacity = cv2.GaussianBlur(is_vessel.astype(np.float32), (0, 0), FEATHER_SIGMA * spacing)
    opacity *= is_vessel & retina_mask
    return (
        np.rint(cv2.blendLinear(filled, levels, opacity, 1 - opacity)).clip(0, 255).astype(np.uint8)
    )


def _compute_distances(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest true pixel of `mask`."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)
