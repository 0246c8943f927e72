"""Detection of the oblique straight edges that rotation gives to a truncated field of view."""

import cv2
import numpy as np

EDGE_TOLERANCE = 2.0  # pixels between an edge and the contour points that follow it
MIN_EDGE_FRACTION = 0.12  # of the region's longer side
MIN_RADIUS_RATIO = 4.0  # an edge's radius of curvature over that side; a rim has about 0.5


def find_oblique_edges(contour: np.ndarray) -> np.ndarray:
    """Return the straight edges that bound a region, except those along its bounding box.

    Args:
        contour: Every point of the region's edge, as `cv2.findContours` returns it.

    Returns:
        A row (a, b, c) for each edge, where (a, b) is its outward unit normal. The region lies
        where a·x + b·y + c is at most 0.
    """
    points = contour[:, 0].astype(np.float64)
    minima, maxima = points.min(axis=0), points.max(axis=0)
    extent = (maxima - minima).max()
    vertices = cv2.approxPolyDP(contour, EDGE_TOLERANCE, closed=True)[:, 0].astype(np.float64)
    edges = []
    for start, stop in zip(vertices, np.roll(vertices, -1, axis=0), strict=True):
        length = np.hypot(*(stop - start))
        box_distances = np.abs(np.array([start, stop])[:, None] - [minima, maxima]).max(axis=0)
        if length < MIN_EDGE_FRACTION * extent or box_distances.min() <= 2 * EDGE_TOLERANCE:
            continue
        tangent = (stop - start) / length
        normal = np.array([-tangent[1], tangent[0]])
        positions, offsets = (points - start) @ tangent, (points - start) @ normal
        # A segment's ends may already follow the rim.
        is_on_edge = np.abs(positions / length - 0.5) < 0.4
        is_on_edge &= np.abs(offsets) < 2 * EDGE_TOLERANCE
        if np.count_nonzero(is_on_edge) < 8:
            continue
        curvature = 2 * np.polyfit(positions[is_on_edge], offsets[is_on_edge], 2)[0]
        slope, intercept = np.polyfit(positions[is_on_edge], offsets[is_on_edge], 1)
        normal = normal - slope * tangent
        edge = np.r_[normal, -normal @ start - intercept] / np.hypot(*normal)
        is_bounding = compute_edge_distances(edge[None], points).max() < 2 * EDGE_TOLERANCE
        if is_bounding and abs(curvature) * MIN_RADIUS_RATIO * extent < 1:
            edges.append(edge)
    return np.reshape(edges, (-1, 3))


def compute_edge_distances(edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return signed distances of shape (point_count, edge_count), positive outside the region."""
    return points @ edges[:, :2].T + edges[:, 2]
