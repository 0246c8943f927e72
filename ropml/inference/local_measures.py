"""Width and curvature at each pixel of a map's vessels, for colouring them."""

import cv2
import numpy as np

from ropml.inference.vessel_maps import VesselMap
from ropml.measures.features import Segments, find_segments
from ropml.measures.smoothing import compute_local_mean
from ropml.measures.vessel_samples import NOISE_RADIUS

TREND_RADIUS = 25  # centreline points: the half-width of the mean absolute curvature and width
EDGE_MARGIN = 2.0  # working pixels beyond a vessel's edge that still belong to it


def compute_local_measures(
    vessel_map: VesselMap, segments: Segments | None = None
) -> dict[str, np.ndarray]:
    """Return images of the map's shape, keyed by the major measure whose unit they have.

    They are NaN away from the traced vessels. Width is the map's own, not the photograph's.
    `segments` are those of the map's `Measurement`; without them, it is traced again.
    """
    is_mirrored = vessel_map.is_mirrored and segments is not None
    segments = segments or find_segments(vessel_map.pixels / np.float32(255))
    points = segments.mask_points
    if is_mirrored:
        points = np.c_[vessel_map.pixels.shape[1] - 1 - points[:, 0], points[:, 1]]
    bounds, weights = segments.lines.bounds, segments.point_weights
    curvatures = compute_local_mean(
        segments.lines.curvature, np.ones(len(weights)), bounds, NOISE_RADIUS
    )
    is_vessel = vessel_map.pixels > 0
    distances, indices = _find_nearest_points(points, is_vessel)
    is_traced = distances <= segments.widths[indices] / 2 + EDGE_MARGIN
    images = {}
    for name, values in (("major_tortuosity", abs(curvatures)), ("major_width", segments.widths)):
        means = compute_local_mean(values.astype(float), weights, bounds, TREND_RADIUS)
        images[name] = np.full(vessel_map.pixels.shape, np.nan, np.float32)
        images[name][is_vessel] = np.where(is_traced, means[indices], np.nan)
    return images


def _find_nearest_points(points: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel of `mask`, the distance to and index of the nearest (x, y) point.

    Points are rounded to pixels, which is several times faster than a k-d tree.
    """
    columns, rows = np.rint(points).astype(int).T
    pixel_indices = np.ravel_multi_index((rows, columns), mask.shape, mode="clip")
    background = np.ones(mask.shape, np.uint8)
    background.put(pixel_indices, 0)
    left, top, width, height = cv2.boundingRect((mask | (background == 0)).view(np.uint8))
    box, labels = np.s_[top : top + height, left : left + width], np.zeros(mask.shape, np.int32)
    distances, labels[box] = cv2.distanceTransformWithLabels(
        background[box], cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    indices_by_label = np.zeros(len(points) + 1, int)
    indices_by_label[labels.take(pixel_indices)] = np.arange(len(points))
    return distances[mask[box]], indices_by_label[labels[mask]]
