"""Rendering of thin vessels along their centrelines, so that they stay connected at any scale.

The network outputs two maps: each pixel's vessel coverage, and a ridge along each centreline.
Thresholding the coverage disconnects a vessel narrower than a pixel, whatever the confidence. So
short line segments (dashes) are drawn along the ridges, with the local area over length as width.
"""

import cv2
import numpy as np

from ropml.jit import compile_kernel

RIDGE_AREA = (2 * np.pi) ** 0.5  # of a ridge's cross-section: a Gaussian with peak 1 and σ = 1
RIDGE_KERNEL_SIZE, RIDGE_SIGMA = 5, 0.9  # of the Gaussian that smooths the ridges
LOW_RIDGE_THRESHOLD, HIGH_RIDGE_THRESHOLD = 0.4, 0.5  # hysteresis thresholds
# Dice loss overestimates coverage. This factor calibrates synthetic vessels to their known width.
COVERAGE_ODDS_FACTOR = 0.85
MIN_LINK_COVERAGE = 0.2  # coverage above this connects two components
MIN_CONFIDENT_PIXELS = 20  # per component: fewer indicate noise or choroid
EDGE_KERNEL_SIZE = 5  # of the dilation around retained components
MAX_VERTEX_OFFSET = 0.7  # working pixels between a dash's pixel and the ridge's vertex
MIN_RIDGE_CURVATURE = 0.15  # relative to the ridge's height: its flanks curve less
MAX_DASH_WIDTH = 1.2  # working pixels: for wider vessels the coverage map is more accurate
DASH_HALF_LENGTH = 0.8  # working pixels: long enough to overlap the next dash
MIN_DASH_RADIUS = 0.55  # output pixels: a thinner line would be disconnected


def trace_vessels(coverage: np.ndarray, ridges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `coverage` calibrated and denoised, and dashes as rows of (x, y, dx, dy, width)."""
    coverage = coverage / (1 / COVERAGE_ODDS_FACTOR - (1 / COVERAGE_ODDS_FACTOR - 1) * coverage)
    smoothed_ridges = cv2.GaussianBlur(ridges, (RIDGE_KERNEL_SIZE,) * 2, RIDGE_SIGMA)
    candidate_mask = (smoothed_ridges > LOW_RIDGE_THRESHOLD) | (coverage > MIN_LINK_COVERAGE)
    component_count, component_labels = cv2.connectedComponents(candidate_mask.view(np.uint8))
    pixel_indices = np.flatnonzero(candidate_mask)
    labels = component_labels.take(pixel_indices)
    is_confident = (
        np.bincount(
            labels, smoothed_ridges.take(pixel_indices) > HIGH_RIDGE_THRESHOLD, component_count
        )
        >= MIN_CONFIDENT_PIXELS
    )
    candidate_mask.put(pixel_indices, is_confident[labels])
    pixel_indices = pixel_indices[
        is_confident[labels] & (smoothed_ridges.take(pixel_indices) > LOW_RIDGE_THRESHOLD)
    ]
    dashes = np.empty((len(pixel_indices), 5))
    dashes = dashes[: _fit_dashes(coverage, ridges, smoothed_ridges, pixel_indices, dashes)]
    dashes[:, 4] = dashes[:, 4].clip(max=MAX_DASH_WIDTH)
    # Dilation preserves the soft edges of retained components, which give sub-pixel positions.
    coverage *= cv2.dilate(
        candidate_mask.view(np.uint8), np.ones((EDGE_KERNEL_SIZE,) * 2, np.uint8)
    )
    return coverage.clip(max=1, out=coverage), dashes


@compile_kernel(error_model="numpy")
def _fit_dashes(
    coverage: np.ndarray,
    ridges: np.ndarray,
    smoothed_ridges: np.ndarray,
    pixel_indices: np.ndarray,
    dashes: np.ndarray,
) -> int:
    """Fill `dashes` for the pixels near a parabola's vertex across the ridge; return the count.

    It uses only scalar operations, since array operations take Numba seconds to compile.
    """
    dash_count, side = 0, len(coverage)
    for pixel_index in pixel_indices:
        y, x = divmod(pixel_index, side)
        if min(x, y) < 2 or max(x, y) >= side - 2:
            continue
        z = smoothed_ridges[y - 1 : y + 2, x - 1 : x + 2]
        xx, yy = z[1, 0] + z[1, 2] - 2 * z[1, 1], z[0, 1] + z[2, 1] - 2 * z[1, 1]
        xy = (z[0, 0] + z[2, 2] - z[0, 2] - z[2, 0]) / 4
        if xx + yy >= -MIN_RIDGE_CURVATURE * z[1, 1]:
            continue
        angle = np.arctan2(2 * xy, xx - yy) / 2
        dx, dy = np.cos(angle), np.sin(angle)
        principal_curvature = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
        offset = ((z[1, 2] - z[1, 0]) * dy - (z[2, 1] - z[0, 1]) * dx) / 2 / principal_curvature
        if abs(offset) < MAX_VERTEX_OFFSET:
            area = ridge_sum = np.float32(0)
            for row in range(y - 2, y + 3):
                for column in range(x - 2, x + 3):
                    area += coverage[row, column]
                    ridge_sum += ridges[row, column]
            dash = dashes[dash_count]
            dash[0], dash[1], dash[2], dash[3] = x - offset * dy, y + offset * dx, dx, dy
            dash[4] = area / (ridge_sum / RIDGE_AREA)
            dash_count += 1
    return dash_count


@compile_kernel()
def draw_dashes(canvas: np.ndarray, dashes: np.ndarray, zoom: float, left: int, top: int) -> None:
    """Draw antialiased `dashes` in place, scaled by `zoom` and offset by (`left`, `top`)."""
    half_length = DASH_HALF_LENGTH * zoom
    for x, y, dx, dy, width in dashes:
        x, y = (x + 0.5) * zoom - 0.5 + left, (y + 0.5) * zoom - 0.5 + top
        radius = max(width * zoom / 2, MIN_DASH_RADIUS)
        extent = half_length + radius + 0.5
        for row in range(max(int(y - extent), 0), min(int(y + extent) + 1, canvas.shape[0])):
            for column in range(max(int(x - extent), 0), min(int(x + extent) + 1, canvas.shape[1])):
                along = max(abs((column - x) * dx + (row - y) * dy) - half_length, 0)
                across = (row - y) * dx - (column - x) * dy
                coverage = min(radius + 0.5 - np.sqrt(along**2 + across**2), 1)
                canvas[row, column] = max(canvas[row, column], coverage)
