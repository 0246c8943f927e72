"""Skeletonization of a mask, and decomposition of the skeleton into branches."""

from dataclasses import dataclass

import numpy as np

from ropml.jit import compile_kernel

# The eight neighbours, anticlockwise from the east.
NEIGHBOUR_ROWS = np.array([0, -1, -1, -1, 0, 1, 1, 1])
NEIGHBOUR_COLUMNS = np.array([1, 1, 0, -1, -1, -1, 0, 1])


@dataclass(frozen=True)
class Branches:
    """Concatenated paths of skeleton pixels, each between two endpoints or junctions.

    Branch b has the ends 2b and 2b + 1, so `end ^ 1` is the other end and `end // 2` the branch.
    """

    pixels: np.ndarray  # flat indices into the canvas
    ends: np.ndarray  # each end's index in `pixels`


def _build_removal_tables() -> np.ndarray:
    """Build (3, 256) lookup tables of removable pixels, indexed by neighbourhood code.

    Rows 0 and 1 are the subiterations of Guo and Hall (1989). Row 2 removes staircase corners.
    """
    neighbours = (np.arange(256) >> np.arange(8)[:, None]) & 1
    side, corner, next_side = (
        neighbours[0::2],
        neighbours[1::2],
        np.roll(neighbours[0::2], -1, axis=0),
    )
    is_simple = ((1 - side) & (corner | next_side)).sum(axis=0) == 1
    neighbour_count = np.minimum((side | corner).sum(axis=0), (corner | next_side).sum(axis=0))
    is_border = is_simple & (neighbour_count >= 2) & (neighbour_count <= 3)
    first_pass, second_pass = (
        ((x[1] | x[2] | (1 - x[7])) & x[0]) == 0
        for x in (neighbours, np.roll(neighbours, 4, axis=0))
    )
    return np.array(
        [is_border & first_pass, is_border & second_pass, is_simple & (neighbours.sum(axis=0) > 1)]
    )


REMOVAL_TABLES = _build_removal_tables()


def compute_skeleton(mask: np.ndarray) -> np.ndarray:
    """Return the flat indices of the skeleton of `mask`, whose border must be background."""
    offsets = NEIGHBOUR_ROWS * mask.shape[1] + NEIGHBOUR_COLUMNS
    image = mask.ravel().copy()
    skeleton = _thin_image(image, offsets)
    # A vessel 1 px wide is often disconnected. Dilating its endpoints closes the gaps.
    endpoints = skeleton[image[skeleton[:, None] + offsets].sum(axis=1) <= 1]
    endpoints = endpoints[mask.ravel()[endpoints[:, None] + offsets].sum(axis=1) <= 4]
    image[endpoints[:, None] + offsets] = 1
    return _thin_image(image, offsets)


def _thin_image(image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Thin the flat `image` in place, and return the indices of the remaining pixels."""
    pixels = np.flatnonzero(image.view(bool))
    _run_thinning_passes(image, pixels.copy(), offsets, REMOVAL_TABLES)
    return pixels[image[pixels] > 0]


def split_skeleton(skeleton: np.ndarray, shape: tuple[int, ...]) -> Branches:
    """Split a skeleton at its junctions. A branch includes the junction pixels at its ends."""
    offsets = NEIGHBOUR_ROWS * shape[1] + NEIGHBOUR_COLUMNS
    degree = np.zeros(shape[0] * shape[1], np.uint8)
    degree[skeleton] = 1
    degree[skeleton] = degree[skeleton[:, None] + offsets].sum(axis=1)
    pixels, ends = np.empty((2, 8 * len(skeleton)), np.int64)
    # Endpoints and junctions come first: any pixel not reached from them is on a closed loop.
    starts = skeleton[np.argsort(degree[skeleton] == 2, kind="stable")]
    end_count = _traverse_branches(degree, np.zeros_like(degree), starts, offsets, pixels, ends)
    return Branches(pixels[: ends[end_count - 1] + 1 if end_count else 0], ends[:end_count])


def compute_inscribed_radii(mask: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the distance in px from each (row, column) to the background, at least 1."""
    squared_distances = np.empty(len(rows), np.int64)
    _find_nearest_background(mask, rows, columns, squared_distances)
    return np.sqrt(squared_distances)


@compile_kernel()
def _find_nearest_background(
    mask: np.ndarray, rows: np.ndarray, columns: np.ndarray, squared_distances: np.ndarray
) -> None:
    """Fill `squared_distances` by searching concentric squares. The padding bounds the search."""
    for i in range(len(rows)):
        y, x, minimum, r = rows[i], columns[i], mask.size, 1
        while r * r < minimum:
            for k in range(-r, r + 1):
                if not (
                    mask[y - r, x + k] & mask[y + r, x + k]
                    & mask[y + k, x - r] & mask[y + k, x + r]
                ):  # fmt: skip
                    minimum = min(minimum, r * r + k * k)
            r += 1
        squared_distances[i] = minimum


@compile_kernel()
def _run_thinning_passes(
    image: np.ndarray, active_pixels: np.ndarray, offsets: np.ndarray, removal_tables: np.ndarray
) -> None:
    """Thin `image` in place until convergence. Each pass visits only the remaining pixels."""
    active_count, pass_index, unchanged_passes = len(active_pixels), 0, 0
    while unchanged_passes < 3:
        table_index = 2 if unchanged_passes == 2 else pass_index % 2
        for pixel in active_pixels[:active_count]:
            code = 0
            for k in range(8):
                code |= (image[pixel + offsets[k]] > 0) << k
            if removal_tables[table_index, code]:
                image[pixel] = 0 if table_index == 2 else 2  # 2 defers removal to the pass's end
        remaining_count = 0
        for pixel in active_pixels[:active_count]:
            if image[pixel] == 1:
                active_pixels[remaining_count] = pixel
                remaining_count += 1
            else:
                image[pixel] = 0
        unchanged_passes = (
            unchanged_passes + 1 if remaining_count == active_count or table_index == 2 else 0
        )
        active_count, pass_index = remaining_count, pass_index + 1


@compile_kernel()
def _traverse_branches(
    degree: np.ndarray,
    visited: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    pixels: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Fill `pixels` and `ends`, and return the number of ends."""
    pixel_count = end_count = 0
    for start in starts:
        if visited[start]:
            continue
        visited[start] = 1
        for offset in offsets:
            previous, current = start, start + offset
            if degree[current] == 0 or visited[current]:
                continue
            ends[end_count] = pixel_count
            pixels[pixel_count] = start
            pixel_count += 1
            while degree[current] == 2 and current != start:
                visited[current] = 1
                pixels[pixel_count] = current
                pixel_count += 1
                for next_offset in offsets:
                    if degree[current + next_offset] and current + next_offset != previous:
                        previous, current = current, current + next_offset
                        break
            pixels[pixel_count] = current
            ends[end_count + 1] = pixel_count
            pixel_count += 1
            end_count += 2
    return end_count
