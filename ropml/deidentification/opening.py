"""Morphological opening with a large disc.

It equals thresholding two exact Euclidean distance transforms, which take several times as long.
"""

import math

import cv2
import numpy as np

from ropml.jit import compile_kernel


def open_with_disc(mask: np.ndarray) -> np.ndarray:
    """Erode boolean `mask` with a disc half its size, and dilate it with one a pixel larger.

    The size is that of the largest disc in `mask`, and at most the image's shorter side. `mask`
    must have both values, and sides under 10,000. Pixels beyond its border are ignored.
    """
    distances = _compute_column_distances(~mask)
    widest_rows_first = np.argsort(~mask.sum(axis=1, dtype=np.uint16))
    limit = min(mask.shape) / 2
    max_depth = np.sqrt(np.float32(_find_max_square(distances, widest_rows_first, limit)))
    radius = min(max_depth, limit) / 2
    eroded = ~_dilate_and_transpose(distances, radius)
    return _dilate_and_transpose(_compute_column_distances(eroded), radius + 1)


def _compute_column_distances(targets: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest true pixel in its column, or a larger value."""
    distances = np.multiply(~targets, sum(targets.shape), dtype=np.int16, order="C")
    _propagate_minima(distances)
    return distances


def _dilate_and_transpose(column_distances: np.ndarray, radius: float) -> np.ndarray:
    """Return the transposed mask of the pixels within `radius` of a target.

    After the transposition, the sweep along the image's rows is vectorised across them.
    """
    squares = np.arange(int(radius) ** 2, (int(radius) + 1) ** 2, dtype=np.float32)
    offsets = cv2.transpose(column_distances)
    _convert_to_edge_offsets(offsets, squares[np.sqrt(squares) <= radius][-1])
    _propagate_minima(offsets)
    return offsets <= 0


@compile_kernel()
def _convert_to_edge_offsets(distances: np.ndarray, squared_radius: np.float32) -> None:
    """Replace each distance with minus a disc's half chord at that distance, or 1 outside it."""
    for row in range(distances.shape[0]):
        values = distances[row]
        for column in range(len(values)):
            distance = np.float32(values[column])
            square = squared_radius - distance * distance
            half_chord = np.int32(math.sqrt(abs(square)))
            values[column] = np.int16(-half_chord) if square >= 0 else np.int16(1)


@compile_kernel()
def _propagate_minima(values: np.ndarray) -> None:
    """Replace each int16 value with the minimum, over its column, of value plus row distance."""
    height, width = values.shape
    for row in range(1, height):
        current, above = values[row], values[row - 1]
        for column in range(width):
            current[column] = min(current[column], np.int16(above[column] + 1))
    for row in range(height - 2, -1, -1):
        current, below = values[row], values[row + 1]
        for column in range(width):
            current[column] = min(current[column], np.int16(below[column] + 1))


@compile_kernel()
def _find_max_square(column_distances: np.ndarray, row_order: np.ndarray, limit: float) -> int:
    """Return the largest squared distance to a target, or one whose root is above `limit`.

    This is branch and bound, which is fastest if `row_order` starts near the maximum.
    """
    width, max_square = column_distances.shape[1], 0
    for row in row_order:
        distances, column = column_distances[row], 0
        while column < width:
            square, offset = np.int64(distances[column]) ** 2, 1
            while offset**2 < square and offset < width:
                left, right = max(column - offset, 0), min(column + offset, width - 1)
                square = min(square, offset**2 + min(distances[left], distances[right]) ** 2)
                offset += 1
            max_square = max(max_square, int(square))
            # The distance grows by at most 1 for each pixel.
            column += 1 + int(np.sqrt(max_square) - np.sqrt(square))
        if max_square > limit**2:
            break
    return max_square
