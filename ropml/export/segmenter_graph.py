"""The steps from a working-frame photograph to its vessel map, as ONNX nodes.

ropml's own versions are OpenCV calls and Numba kernels, which no converter reads. These share their
constants, precision and order of operations, and every export compares the two. Images have the
shape (side, side, channel_count).
"""

import numpy as np
import onnx

from ropml.export.graph_builder import Tensor
from ropml.export.numpy_tanh import compute_tanh
from ropml.export.opencv_operations import (
    blur_image,
    resize_by_area,
    resize_levels_by_area,
    resize_linearly,
)
from ropml.segmentation import WORKING_SIZE, centrelines, contrast
from ropml.segmentation.maps import STRIDE

MARGIN = 2  # pixels of padding: the radius of a dash's window
PADDED_SIZE = WORKING_SIZE + 2 * MARGIN
COARSE_SIZE = WORKING_SIZE // contrast.DOWNSAMPLE_FACTOR


def segment_vessels(
    network: onnx.ModelProto, photo: Tensor, retina_mask: Tensor, is_mirrored: Tensor | None
) -> Tensor:
    """Return the `pixels` of the `VesselMap` that has this `photo`, `retina_mask` and flag."""
    columns = photo.graph.to_tensor(np.arange(WORKING_SIZE))
    if is_mirrored:
        columns = is_mirrored.select(WORKING_SIZE - 1 - columns, columns)
    mask = retina_mask.take(columns, 1).cast(np.float32).apply("Unsqueeze", [2])
    maps = _compute_vessel_maps(network, _build_vessel_input(photo.take(columns, 1), mask), mask)
    vessels = _render_vessels(maps.take([0], 2), maps.take([1], 2)).take(columns, 1)
    return (vessels.clip(0, 1) * 255).apply("Round").cast(np.uint8)


def _build_vessel_input(photo: Tensor, mask: Tensor) -> Tensor:
    """As `contrast.build_vessel_input`."""
    retina_fraction = resize_by_area(mask, COARSE_SIZE)

    def compute_masked_mean(coarse: Tensor, sigma: float) -> Tensor:
        weight = blur_image(retina_fraction, sigma) + contrast.WEIGHT_OFFSET
        return blur_image(coarse, sigma) / weight

    means = compute_masked_mean(
        resize_levels_by_area(photo, COARSE_SIZE), contrast.BACKGROUND_SIGMA
    )
    levels, background = photo.cast(np.float32), resize_linearly(means, COARSE_SIZE)
    relative_contrast = (levels - background) / (background + contrast.DARK_OFFSET) * mask
    green = relative_contrast.take([1], 2)
    power = compute_masked_mean(resize_by_area(green * green, COARSE_SIZE), contrast.RMS_SIGMA)
    gain = resize_linearly(1 / (power.sqrt() + contrast.RMS_OFFSET), COARSE_SIZE)
    return (relative_contrast * gain).clip(-contrast.MAX_CONTRAST, contrast.MAX_CONTRAST)


def _compute_vessel_maps(network: onnx.ModelProto, image: Tensor, mask: Tensor) -> Tensor:
    """As `maps.compute_vessel_maps`, which passes only the rows with retina to the network."""
    is_lit = mask.reshape(WORKING_SIZE // STRIDE, -1).apply("ReduceMax", [1], keepdims=0)
    start = is_lit.apply("ArgMax", dtype=np.int64) * STRIDE
    stop = (is_lit.apply("ArgMax", dtype=np.int64, select_last_index=1) + 1) * STRIDE
    batch = image.apply("Slice", start, stop, [0]).apply("Unsqueeze", [0])
    logits = image.graph.apply_network(network, batch).take(0)
    pads = start * np.eye(6)[0] + (WORKING_SIZE - stop) * np.eye(6)[3]  # above and below
    return (compute_tanh(logits.apply("Pad", pads) * 0.5) + 1) / 2 * mask


def _render_vessels(coverage: Tensor, ridges: Tensor) -> Tensor:
    """As `trace_vessels` followed by `draw_dashes`. The result has the shape (side, side)."""
    smoothed = blur_image(ridges, centrelines.RIDGE_SIGMA, centrelines.RIDGE_KERNEL_SIZE)
    coverage, ridges, smoothed = (
        image.apply("Pad", [MARGIN, MARGIN, 0] * 2).reshape(-1)
        for image in (coverage, ridges, smoothed)
    )
    inverse_factor = 1 / centrelines.COVERAGE_ODDS_FACTOR
    coverage = coverage / (inverse_factor - (inverse_factor - 1) * coverage)
    is_ridge = smoothed > centrelines.LOW_RIDGE_THRESHOLD
    is_retained = _select_components(
        is_ridge | (coverage > centrelines.MIN_LINK_COVERAGE),
        smoothed > centrelines.HIGH_RIDGE_THRESHOLD,
    )
    size = centrelines.EDGE_KERNEL_SIZE
    retained_image = is_retained.cast(np.float32).reshape(1, 1, PADDED_SIZE, PADDED_SIZE)
    dilated = retained_image.apply("MaxPool", kernel_shape=[size] * 2, pads=[size // 2] * 4)
    pixel_indices = _find_indices(is_retained & is_ridge)
    vessels = (coverage * dilated.reshape(-1)).apply(
        "ScatterElements",
        _list_window_indices(pixel_indices, MARGIN).reshape(-1),
        _draw_dashes(coverage, ridges, smoothed, pixel_indices).reshape(-1),
        reduction="max",
    )
    return vessels.reshape(PADDED_SIZE, PADDED_SIZE).apply("Slice", [MARGIN] * 2, [-MARGIN] * 2)


def _select_components(is_candidate: Tensor, is_confident: Tensor) -> Tensor:
    """Return the 8-connected components of `is_candidate` that have enough confident pixels."""
    pixel_indices = _find_indices(is_candidate)
    rank_image = is_candidate.cast(np.int64).apply("CumSum", 0) - 1  # indexes `pixel_indices`
    ranks, window_indices = rank_image.take(pixel_indices), _list_window_indices(pixel_indices, 1)
    neighbour_ranks = is_candidate.take(window_indices).select(
        rank_image.take(window_indices), ranks.apply("Unsqueeze", [1])
    )

    def merge_labels(labels: Tensor) -> Tensor:
        """One round of union-find: link each root to its lowest neighbour, and halve the paths."""
        lowest = labels.take(neighbour_ranks).apply("ReduceMin", [1], keepdims=0)
        parents = lowest.apply("ScatterElements", labels, lowest, reduction="min")
        return parents.take(parents)

    labels = ranks.graph.iterate_to_fixed_point(merge_labels, ranks)
    votes = is_confident.take(pixel_indices).cast(np.int64)
    counts = (0 * labels).apply("ScatterElements", labels, votes, reduction="add")
    is_retained = counts.take(labels) >= centrelines.MIN_CONFIDENT_PIXELS
    return is_candidate.apply("ScatterElements", pixel_indices, is_retained)


def _draw_dashes(
    coverage: Tensor, ridges: Tensor, smoothed: Tensor, pixel_indices: Tensor
) -> Tensor:
    """Return each pixel's dash as a row: the coverage of its window, or 0 if it has no dash."""
    window = smoothed.take(_list_window_indices(pixel_indices, 1))
    z = {(y, x): window.take([3 * y + x], axis=1) for y, x in np.ndindex(3, 3)}
    # Numba adds pixels in float32, and continues in float64.
    height, x_sum, y_sum, diagonal_sum, x_slope, y_slope = (
        value.cast(np.float64)
        for value in (
            z[1, 1],
            z[1, 0] + z[1, 2],
            z[0, 1] + z[2, 1],
            z[0, 0] + z[2, 2] - z[0, 2] - z[2, 0],
            z[1, 2] - z[1, 0],
            z[2, 1] - z[0, 1],
        )
    )
    xx, yy, xy = x_sum - 2 * height, y_sum - 2 * height, diagonal_sum / 4
    anisotropy = ((xx - yy) * (xx - yy) / 4 + xy * xy).sqrt()
    # Half-angle formulas, since ONNX has no arctan2.
    cosine = ((xx - yy) / 2 / anisotropy).clip(-1, 1)
    dx, dy = ((1 + cosine) / 2).sqrt(), ((1 - cosine) / 2).sqrt()
    dy = (xy >= 0).select(dy, 0 - dy)
    curvature = (xx + yy) / 2 - anisotropy
    offset = (x_slope * dy - y_slope * dx) / 2 / curvature
    has_dash = (xx + yy < -centrelines.MIN_RIDGE_CURVATURE * height) & (
        offset.apply("Abs") < centrelines.MAX_VERTEX_OFFSET
    )
    window_indices = _list_window_indices(pixel_indices, MARGIN)
    area, ridge_area = (  # unlike ReduceSum, CumSum adds in order
        image.take(window_indices).apply("CumSum", 1).take([-1], 1).cast(np.float64)
        for image in (coverage, ridges)
    )
    width = (area / (ridge_area / centrelines.RIDGE_AREA)).minimum(centrelines.MAX_DASH_WIDTH)
    radius = (width / 2).maximum(centrelines.MIN_DASH_RADIUS)
    rows, columns = _list_window_offsets(MARGIN)
    along = ((dx * columns + dy * rows).apply("Abs") - centrelines.DASH_HALF_LENGTH).maximum(0)
    across = dx * rows - dy * columns - offset
    dashes = radius + 0.5 - (along * along + across * across).sqrt()
    return has_dash.select(dashes.cast(np.float32), 0)


def _find_indices(mask: Tensor) -> Tensor:
    return mask.apply("NonZero", dtype=np.int64).take(0)


def _list_window_offsets(radius: int) -> np.ndarray:
    """Return the row offsets and the column offsets of a square window's pixels."""
    return np.indices([2 * radius + 1] * 2).reshape(2, -1) - radius


def _list_window_indices(pixel_indices: Tensor, radius: int) -> Tensor:
    """Return a row for each of `pixel_indices`, with the flat indices of its window."""
    rows, columns = _list_window_offsets(radius)
    return pixel_indices.apply("Unsqueeze", [1]) + (rows * PADDED_SIZE + columns)
