"""Detection of a photograph's field of view, and of images that are not exactly one field."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ropml.deidentification.surround import mask_coloured_surrounds
from ropml.images.geometry import Ellipse
from ropml.segmentation.field_outlines import MIN_REGION_FRACTION, Outline, find_outlines, is_convex
from ropml.segmentation.field_rims import fit_rim, has_second_field, has_several_rims, is_single_rim

MULTIPLE_FIELDS = "multiple fields"
SMALL_FIELD = "small field"
CROPPED_FIELD = "cropped field"
IRREGULAR_FIELD = "irregular field"

MIN_FIELD_FRACTION = 0.4  # of the image's shorter side
LARGE_FIELD_FRACTION = 0.8  # of that side: a larger field is not an object in a scene
MIN_VISIBLE_FRACTION = 0.5  # of the ellipse's area, which the image must have room for
MIN_CROP_FILL = 0.7  # a crop's area over that of its bounding box
MIN_RECTANGLE_FILL = 0.98  # a rotated rectangle's area over that of its smallest enclosing one
NOISY_SURROUND_LEVEL = 0.25  # of the 90th percentile of brightness
MAX_SURROUND_RATIO = 0.6  # brightness just outside a lit circle over that just inside


@dataclass(frozen=True, eq=False)
class Field:
    """A field of view, in (x, y) pixels of the searched image.

    Attributes:
        ellipse: The field's rim, or else the circle across the lit region's longer side.
        lit_bounds: Left, top, right and bottom of the illuminated region; the last two exclusive.
        is_round: Whether a round or elliptical rim was found.
        problem: Why the image is not exactly one field, or None if it is.
        oblique_edges: The straight edges of a rotated field, as from `find_oblique_edges`.
    """

    ellipse: Ellipse
    lit_bounds: np.ndarray
    is_round: bool
    problem: str | None
    oblique_edges: Iterable[np.ndarray] = ()


def detect_field(image: np.ndarray) -> Field | None:
    """Fit the field of view of an image, or name the reason why it is not exactly one field.

    Args:
        image: 8-bit RGB pixels, with a longer side of at most about 640. A coloured surround is
            set to black in place.

    Returns:
        None if the image has no illuminated region.
    """
    mask_coloured_surrounds(image)
    red, green, blue = cv2.split(image)
    brightness = cv2.medianBlur(cv2.max(cv2.max(red, green), blue), 3)
    black_level, bright_level = np.percentile(brightness[::4, ::4], [2, 90])
    if black_level > 0.4 * bright_level:  # the photograph is cropped, and has no black surround
        black_level = 0
    threshold = black_level + max(3, 0.04 * (bright_level - black_level))
    if not (outlines := find_outlines(brightness, threshold)):
        return None
    if field := _fit_field(outlines, brightness.shape):
        return field
    outline = outlines[0]
    # A noisy or hazy surround passes the first threshold, but leaves a large field above this one.
    if outline.fills_image and not outline.has_shadow:
        outlines = find_outlines(brightness, NOISY_SURROUND_LEVEL * bright_level)
        if outlines and np.count_nonzero(outlines[0].is_sharp) > min(brightness.shape):
            field = _fit_field(outlines, brightness.shape)
            if field and field.ellipse.diameters.max() > LARGE_FIELD_FRACTION * min(
                brightness.shape
            ):
                return field
    if circle := _find_lit_circle(brightness):
        corners = circle.centre + 0.5 + np.outer([-0.5, 0.5], circle.diameters)
        return Field(circle, corners.ravel(), True, SMALL_FIELD)
    return _build_rimless_field(outline)


def _build_rimless_field(outline: Outline) -> Field:
    """Return the circle across the longer side of a region that shows no rim."""
    area, circle = cv2.contourArea(outline.contour), _enclose_bounds(outline.bounds)
    is_crop = area > MIN_CROP_FILL * np.prod(outline.bounds[2:] - outline.bounds[:2])
    sides = cv2.minAreaRect(outline.contour)[1]
    if len(outline.oblique_edges) and area > MIN_RECTANGLE_FILL * np.prod(sides):
        is_crop, circle = True, Ellipse(circle.centre, np.full(2, max(sides)))
    is_crop &= is_convex(outline)
    is_crop &= np.count_nonzero(~outline.is_sharp) < 0.15 * len(outline.contour)
    problem = CROPPED_FIELD if is_crop else IRREGULAR_FIELD
    return Field(circle, outline.bounds, False, problem, outline.oblique_edges)


def _fit_field(outlines: list[Outline], shape: tuple[int, ...]) -> Field | None:
    """Return the field or fields that `outlines` bound, or None if they show no rim."""
    rim = fit_rim(outlines[0])
    is_single = len(outlines) == 1 and rim and is_single_rim(rim, outlines[0])
    if not is_single and (
        (rim and has_second_field(rim.ellipse, outlines[1:]))
        or has_several_rims(outlines, rim.support_count if rim else 0)
    ):
        corners = np.array([outline.bounds for outline in outlines])
        bounds = np.r_[corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)]
        return Field(_enclose_bounds(bounds), bounds, True, MULTIPLE_FIELDS)
    if rim is None:
        return None
    problem = _check_field_size(rim.ellipse, shape)
    return Field(rim.ellipse, outlines[0].bounds, True, problem, outlines[0].oblique_edges)


def _enclose_bounds(bounds: np.ndarray) -> Ellipse:
    return Ellipse((bounds[:2] + bounds[2:] - 1) / 2, np.full(2, (bounds[2:] - bounds[:2]).max()))


def _check_field_size(ellipse: Ellipse, shape: tuple[int, ...]) -> str | None:
    """Return the problem of a field that is too small or too large for an image of `shape`."""
    size, radii = np.array(shape[::-1]), ellipse.diameters / 2
    if (ellipse.diameters / size).max() < MIN_FIELD_FRACTION:
        return SMALL_FIELD
    overlap = np.minimum(ellipse.centre + radii, size) - np.maximum(ellipse.centre - radii, 0)
    return CROPPED_FIELD if overlap.prod() < MIN_VISIBLE_FRACTION * np.pi * radii.prod() else None


def _find_lit_circle(brightness: np.ndarray) -> Ellipse | None:
    """Return a circle that is much brighter than the scene just outside it (Hough transform)."""
    side = min(brightness.shape)
    circles = cv2.HoughCircles(
        cv2.GaussianBlur(brightness, (0, 0), 1.5),
        cv2.HOUGH_GRADIENT_ALT,
        dp=1.5,
        minDist=4,
        param1=100,
        param2=0.7,
        minRadius=round(MIN_REGION_FRACTION * side / 2),
        maxRadius=round(LARGE_FIELD_FRACTION * side / 2),
    )
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False, dtype=np.float32)
    for x, y, radius in [] if circles is None else circles[0]:
        radii = radius + np.arange(-6, 7, dtype=np.float32)[:, None]
        columns, rows = x + radii * np.cos(angles), y + radii * np.sin(angles)
        profiles = cv2.remap(
            brightness, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        has_step = profiles[4:].min(axis=0) < MAX_SURROUND_RATIO * profiles[0]
        if has_step.mean() > 0.75:
            return Ellipse(np.array([x, y], float), np.full(2, 2.0 * radius))
    return None
