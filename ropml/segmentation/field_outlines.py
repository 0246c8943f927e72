"""The outlines of an image's illuminated regions, without their truncated parts."""

from dataclasses import dataclass

import cv2
import numpy as np

from ropml.segmentation.straight_edges import (
    EDGE_TOLERANCE,
    compute_edge_distances,
    find_oblique_edges,
)

MIN_REGION_FRACTION = 0.1  # of the image's shorter side: smaller illuminated regions are ignored
MIN_REGION_RATIO = 0.2  # a second region's area over the largest one's
TANGENT_STEP = 8  # contour points on each side of the chord that estimates a tangent
SHARPNESS_DEPTHS = 5, 20  # pixels inside the outline, where brightness is compared
MIN_SHARP_RATIO = 0.5  # brightness at the first depth over that at the second
MIN_BORDER_CONTACT = 0.1  # of the image's shorter side
MIN_CONVEX_SOLIDITY = 0.98  # a region's area over that of its convex hull


@dataclass(frozen=True, eq=False)
class Outline:
    """An illuminated region's edge, without the straight parts where the field is truncated.

    Attributes:
        contour: The whole edge, as OpenCV returns it.
        bounds: Left, top, right and bottom of the region.
        points: The (x, y) points of the remaining edge.
        normals: Their outward unit normals.
        is_sharp: Whether brightness rises abruptly at each point, as at a rim but not a shadow.
        fills_image: Whether `bounds` reach nearly all four sides of the image.
        spans_image: Whether the region runs off two opposite sides of the image.
        oblique_edges: The sharp straight parts that are not along the bounding box.
    """

    contour: np.ndarray
    bounds: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    is_sharp: np.ndarray
    fills_image: bool
    spans_image: bool
    oblique_edges: np.ndarray

    @property
    def has_shadow(self) -> bool:
        """Whether part of the edge is soft. If nearly all of it is, the image is blurred."""
        return bool(self.is_sharp.size and 0.2 < self.is_sharp.mean() < 0.9)


def find_outlines(brightness: np.ndarray, threshold: float) -> list[Outline]:
    """Return the outlines of the large regions brighter than `threshold`, largest first."""
    is_lit = brightness > int(threshold)
    # Morphological opening detaches burned-in text that touches the field.
    lit_mask = cv2.morphologyEx(is_lit.view(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    contours, _ = cv2.findContours(lit_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    min_area = max(
        MIN_REGION_RATIO * areas.max(initial=0), (MIN_REGION_FRACTION * min(lit_mask.shape)) ** 2
    )
    indices = [int(i) for i in np.argsort(-areas, kind="stable") if areas[i] >= min_area]
    return [_trace_outline(contours[index], brightness) for index in indices]


def _trace_outline(contour: np.ndarray, brightness: np.ndarray) -> Outline:
    points = contour[:, 0].astype(np.float64)
    left, top, width, height = cv2.boundingRect(contour)
    bounds = np.array([left, top, left + width, top + height])
    # Truncated edges lie on the bounding box, and are excluded from the fit.
    indices = np.flatnonzero(((points > bounds[:2] + 2) & (points < bounds[2:] - 3)).all(axis=1))
    dx, dy = (points[(indices + TANGENT_STEP) % len(points)] - points[indices - TANGENT_STEP]).T
    points, normals = points[indices], np.c_[-dy, dx] / np.hypot(dx, dy).clip(min=1)[:, None]
    columns, rows = np.rint(points - np.multiply.outer(SHARPNESS_DEPTHS, normals)).astype(int).T
    near, far = brightness.take(rows * brightness.shape[1] + columns, mode="clip").T
    fills_image = height > 0.95 * brightness.shape[0] and width > 0.95 * brightness.shape[1]
    is_sharp = near > MIN_SHARP_RATIO * far
    edges = find_oblique_edges(contour)
    is_on_edge = compute_edge_distances(edges, points) > -EDGE_TOLERANCE
    # A shadow's edge can be straight too, but is soft.
    is_truncation = is_on_edge[is_sharp].sum(axis=0) > is_on_edge.sum(axis=0) / 2
    is_curved = ~is_on_edge[:, is_truncation].any(axis=1)
    points, normals, is_sharp = (array[is_curved] for array in (points, normals, is_sharp))
    spans_image = _spans_image(contour, brightness.shape)
    return Outline(
        contour, bounds, points, normals, is_sharp, fills_image, spans_image, edges[is_truncation]
    )


def _spans_image(contour: np.ndarray, shape: tuple[int, ...]) -> bool:
    points, limits = contour[:, 0], np.array(shape[::-1]) - 1
    contact_lengths = np.minimum((points <= 1).sum(axis=0), (points >= limits - 1).sum(axis=0))
    return bool(contact_lengths.max() > MIN_BORDER_CONTACT * min(shape))


def is_convex(outline: Outline) -> bool:
    hull_area = cv2.contourArea(cv2.convexHull(outline.contour))
    return cv2.contourArea(outline.contour) > MIN_CONVEX_SOLIDITY * hull_area
