"""Fitting a round or elliptical rim to an outline, and detecting the rims of several fields."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ropml.images.geometry import Ellipse, find_circle_inliers, fit_ellipse, solve_circles
from ropml.segmentation.field_outlines import Outline, is_convex

MAX_EXTERIOR_FRACTION = 0.1  # of the outline's points, which may lie outside the ellipse
EXTERIOR_DISTANCE = 0.06  # of the ellipse's diameter
MIN_NORMAL_COSINE = np.cos(np.radians(6))  # between the normals of the outline and of a fitted rim
CLEAN_RIM_SUPPORT = 0.8  # fraction of the untruncated outline that follows a clean rim
MIN_RIM_POINTS = 24
MAX_RIM_GAP = np.radians(160)  # a rim with a wider gap is visible on one side only
# The total arc that must follow a circle or an ellipse.
MIN_TWO_SIDED_ANGLE, MIN_ONE_SIDED_ANGLE, MIN_ELLIPSE_ANGLE = np.radians([45, 60, 75])
MIN_ELLIPSE_SUPPORT = 0.6  # fraction of inliers: an ellipse has more freedom than a circle
ENCLOSING_DISTANCE = 0.018  # of the enclosing circle's diameter, within which a point is an inlier
MIN_ENCLOSING_SUPPORT = 0.5  # fraction of inliers; short straight edges remain as outliers
MIN_ENCLOSING_COSINE = np.cos(np.radians(10))
MIN_QUARTER_TURN_FILL = 0.95  # the region's area over that of its bounding box
MIN_ARC_ANGLE = np.radians(45)  # of rim, for a field to count as one of several
MAX_FIELD_COUNT = 8


@dataclass(frozen=True, eq=False)
class Rim:
    """A fitted ellipse, how many outline points follow it, and whether nearly all of them do."""

    ellipse: Ellipse
    support_count: int
    is_clean: bool


def is_single_rim(rim: Rim, outline: Outline) -> bool:
    """Return whether `rim` rules out overlapping fields, two of which resemble an ellipse."""
    return rim.is_clean if rim.ellipse.is_circle else rim.support_count > 0.95 * len(outline.points)


def fit_rim(outline: Outline) -> Rim | None:
    """Fit the rim. A shadow's edge must not make a round field elliptical, or the reverse."""
    rim = _fit_rim_to_points(outline, slice(None))
    # Rotation can leave one short arc, which determines a circle less well than the extent does.
    if len(outline.oblique_edges) and (enclosing := _fit_enclosing_rim(outline)):
        diameters = enclosing.ellipse.diameters
        if rim and np.allclose(rim.ellipse.diameters, diameters, rtol=ENCLOSING_DISTANCE):
            return replace(enclosing, ellipse=rim.ellipse)
        return enclosing
    if not outline.has_shadow:
        return rim or _fit_enclosing_rim(outline)
    sharp_rim = _fit_rim_to_points(outline, outline.is_sharp)
    if rim and rim.ellipse.is_circle and (not sharp_rim or sharp_rim.ellipse.is_circle):
        return rim
    return sharp_rim


def _fit_rim_to_points(outline: Outline, selection: slice | np.ndarray) -> Rim | None:
    """Return the ellipse that the selected points follow, if it is well determined."""
    points, normals = outline.points[selection], outline.normals[selection]
    ellipse = fit_ellipse(points, outline.bounds[2:] - outline.bounds[:2])
    if ellipse is None or _has_exterior_points(ellipse, outline.contour[::4, 0]):
        return None
    is_inlier = ellipse.find_inliers(points)
    cosines = (ellipse.compute_normals(points) * normals).sum(axis=1)
    support = points[is_inlier & (cosines > MIN_NORMAL_COSINE)]
    is_clean = bool(is_inlier.mean() > CLEAN_RIM_SUPPORT)
    if len(support) < MIN_RIM_POINTS:
        return None
    is_two_sided = _compute_largest_gap(ellipse, support) < MAX_RIM_GAP
    if ellipse.is_circle:
        min_angle = MIN_TWO_SIDED_ANGLE if is_two_sided else MIN_ONE_SIDED_ANGLE
    elif is_two_sided and is_inlier.mean() > MIN_ELLIPSE_SUPPORT:
        min_angle = MIN_ELLIPSE_ANGLE
    else:
        return None
    # Short arcs suffice in the image's corners. Elsewhere they are a padded crop's rounded corners.
    is_in_corners = is_two_sided and is_clean and outline.fills_image
    if not is_in_corners and len(support) < min_angle * ellipse.diameters.mean() / 2:
        return None
    return Rim(ellipse, len(support), is_clean)


def _fit_enclosing_rim(outline: Outline) -> Rim | None:
    """Fit the short arcs that remain of a field that was rotated within its image.

    The result is the region's smallest enclosing circle, if most curved parts follow it.
    """
    # De-identification rounds the corners of a crop, unless they are on the image's border.
    if not outline.spans_image:
        return None
    centre, radius = cv2.minEnclosingCircle(outline.contour)
    circle, points = Ellipse(np.array(centre), np.full(2, 2 * radius + 1)), outline.points
    distances = circle.compute_distances(points)
    is_inlier = distances > -ENCLOSING_DISTANCE * 2 * radius
    cosines = (circle.compute_normals(points) * outline.normals).sum(axis=1)
    support = points[is_inlier & (cosines > MIN_ENCLOSING_COSINE)]
    if len(support) < MIN_RIM_POINTS:
        return None
    # After a quarter turn, only the corners show the rim, and de-identification bends the sides.
    box_area = np.prod(outline.bounds[2:] - outline.bounds[:2])
    fills_box = cv2.contourArea(outline.contour) > MIN_QUARTER_TURN_FILL * box_area
    if is_inlier.mean() < MIN_ENCLOSING_SUPPORT and not (fills_box and is_convex(outline)):
        return None
    # A crop with the rim in one corner also has such an arc.
    is_in_one_corner = _compute_largest_gap(circle, support) > 2 * np.pi - MIN_ONE_SIDED_ANGLE
    if is_in_one_corner and not len(outline.oblique_edges):
        return None
    # The circle touches the outermost points, so it is larger than the rim's mean.
    diameters = circle.diameters + distances[is_inlier].mean()
    return Rim(Ellipse(circle.centre, diameters), len(support), is_clean=True)


def _compute_largest_gap(ellipse: Ellipse, points: np.ndarray) -> float:
    """Return the largest angle, in radians, between consecutive `points` around `ellipse`."""
    angles = np.sort(np.arctan2(*ellipse.normalize_points(points).T))
    return float(np.diff(angles, append=angles[0] + 2 * np.pi).max())


def _has_exterior_points(ellipse: Ellipse, points: np.ndarray) -> bool:
    is_exterior = ellipse.compute_distances(points) > EXTERIOR_DISTANCE * ellipse.diameters.max()
    return bool(is_exterior.mean() > MAX_EXTERIOR_FRACTION)


def has_second_field(ellipse: Ellipse, outlines: list[Outline]) -> bool:
    """Return whether one of `outlines` is another field, with its centre outside `ellipse`."""
    rims = filter(None, map(fit_rim, outlines))
    return any(ellipse.compute_distances(rim.ellipse.centre[None])[0] > 0 for rim in rims)


def has_several_rims(outlines: list[Outline], single_support_count: int) -> bool:
    """Return whether `outlines` bound a union of circles, found by sequential RANSAC.

    Args:
        outlines: The illuminated regions, in which fields may touch or overlap.
        single_support_count: How many points follow one ellipse. The circles must explain more.
    """
    points = np.concatenate([outline.points[outline.is_sharp] for outline in outlines])[::2]
    normals = np.concatenate([outline.normals[outline.is_sharp] for outline in outlines])[::2]
    if len(points) < 3:
        return False
    extent = np.ptp([outline.bounds.reshape(2, 2) for outline in outlines], axis=(0, 1)).max()
    # Three points lie on the same rim more often if they are near each other on the contour.
    rng = np.random.default_rng(0)
    starts, steps = rng.integers(len(points), size=(300, 1)), rng.integers(8, 80, size=(300, 1))
    centres, radii = solve_circles(points, (starts + steps * np.arange(3)) % len(points))
    projections = (points * normals).sum(axis=1) - centres @ normals.T
    is_support = find_circle_inliers(points, centres, radii)
    is_support &= projections > MIN_NORMAL_COSINE * radii[:, None] - 1
    # Small arcs on a convex outline are the rounded corners of one region.
    is_one_region = len(outlines) == 1 and is_convex(outlines[0])
    is_candidate = (radii > (0.29 if is_one_region else 0.08) * extent) & (radii < extent / 2)
    circles: list[Ellipse] = []
    support_count = 0
    while len(circles) < MAX_FIELD_COUNT and is_candidate.any():
        counts = 2 * is_support.sum(axis=1)
        counts *= is_candidate & (counts > MIN_ARC_ANGLE * radii)
        if not counts[index := counts.argmax()]:
            break
        circles.append(Ellipse(centres[index], np.full(2, 2 * radii[index] + 1)))
        support_count += counts[index]
        is_support &= ~is_support[index]
        is_candidate &= np.hypot(*(centres - centres[index]).T) > radii[index] / 4
        is_candidate &= np.abs(np.log(radii / radii[index])) < np.log(1.5)
    if len(circles) < 2 or support_count < max(single_support_count, 0.8 * len(points)):
        return False
    # The pupil's shadow also adds an arc, but leaves the intersection of two circles.
    return _has_exterior_points(circles[0], points)
