"""Sub-pixel centrelines and widths, fitted to the edges of the vessels."""

import numpy as np

from ropml.jit import compile_kernel
from ropml.measures.canvas import Canvas
from ropml.measures.lines import Polylines
from ropml.measures.smoothing import compute_local_mean, solve_displacement

# Stiffnesses of the smoother, with cutoff wavelengths of 8, 12, 22 and 63 steps.
MIN_STIFFNESS = 3.0
PRESMOOTHING_STIFFNESS = 60.0
INITIAL_STIFFNESS = 2e3
MAX_STIFFNESS = 1e6
QUANTIZATION_NOISE = 0.2  # px: the error of a cross-section's midpoint due to pixelation
HIGH_JERK = 0.025  # px: above this third difference, noise is ruled out and stiffness falls faster
# Over this many points, stiffness falls to this fraction at each end of a line.
END_TAPER_LENGTH, END_STIFFNESS_FACTOR = 20, 0.1
# Half-widths, in points, of the windows for the local stiffness and the local mean width.
STIFFNESS_WINDOW_RADIUS, WIDTH_WINDOW_RADIUS = 40, 16
OCCLUDED_WEIGHT = 0.02  # of a point at which the vessel's edges are not visible
JUNCTION_WEIGHT = 0.05  # of a point in a junction, where edges belong to several vessels
STRIDES = (1.0, 0.5)  # px between the samples of a cross-section, in each pass


def fit_centrelines(
    lines: Polylines, radii: np.ndarray, clearance: np.ndarray, canvas: Canvas
) -> tuple[Polylines, np.ndarray, np.ndarray, np.ndarray]:
    """Fit `lines` to the vessel edges, given each point's inscribed radius and junction clearance.

    Returns:
        The centrelines and, per point, the width in px, the edge visibility in 0..1 and the weight.
    """
    junction_weights = JUNCTION_WEIGHT + (1 - JUNCTION_WEIGHT) * clearance
    for stride in STRIDES:
        lines, (radii, junction_weights) = lines.resample_evenly(
            canvas.step, radii, junction_weights
        )
        lines = _smooth_polylines(lines, junction_weights)
        offsets, widths, visibility = _measure_cross_sections(
            lines, radii, junction_weights, canvas, stride
        )
        point_weights = visibility * junction_weights + OCCLUDED_WEIGHT
        lines = _centre_polylines(lines, offsets, point_weights)
    return lines, widths, visibility, point_weights


def _smooth_polylines(lines: Polylines, weights: np.ndarray) -> Polylines:
    """Smooth x and y lightly, so that normals are stable at pixel steps and corners."""
    jerk, stiffness = np.diff(lines.points, 3), PRESMOOTHING_STIFFNESS * lines.stencil_mask
    parts = np.array([jerk.real, jerk.imag])  # a strided view would need another compilation
    x, y = (solve_displacement(0, weights, part, stiffness) for part in parts)
    return Polylines(lines.points + x + 1j * y, lines.counts)


def _centre_polylines(lines: Polylines, offsets: np.ndarray, weights: np.ndarray) -> Polylines:
    """Displace points along their normals towards `offsets`, penalizing changes of curvature.

    A circle has no penalty, so bends do not shrink. No constant stiffness both preserves high
    curvature and recovers low curvature from a pixelated line, so each iteration sets it from the
    previous fit. A high initial stiffness prevents noise from being fitted as curvature.
    """
    stencil_mask = lines.stencil_mask
    spacing = lines.repeat_per_point(lines.lengths / (lines.counts - 1))
    jerk = np.diff(lines.curvature * spacing**2)[1:-1]
    # Full stiffness at the ends would extrapolate a bend into a straight part of the vessel.
    index = np.arange(len(offsets))
    end_distance = np.minimum(
        index - lines.repeat_per_point(lines.first), lines.repeat_per_point(lines.last) - index
    )[1:-2]
    taper = stencil_mask * np.interp(end_distance, [0, END_TAPER_LENGTH], [END_STIFFNESS_FACTOR, 1])
    bounds = np.clip(lines.bounds - 1, 0, len(stencil_mask))
    displacement = solve_displacement(offsets, weights, jerk, INITIAL_STIFFNESS * stencil_mask)
    for _ in range(2):
        jerk_power = compute_local_mean(
            (jerk + np.diff(displacement, 3)) ** 2,
            stencil_mask * weights[1:-2],
            bounds,
            STIFFNESS_WINDOW_RADIUS,
        )
        stiffness = MIN_STIFFNESS + 1 / (
            (jerk_power / QUANTIZATION_NOISE**2 + 1 / MAX_STIFFNESS)
            * (1 + jerk_power / HIGH_JERK**2)
        )
        displacement = solve_displacement(offsets, weights, jerk, stiffness * taper)
    return Polylines(lines.points + displacement * lines.normals, lines.counts)


def _measure_cross_sections(
    lines: Polylines, radii: np.ndarray, junction_weights: np.ndarray, canvas: Canvas, stride: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cross-section's midpoint offset in px, width in px, and visibility in 0..1."""
    limits = 2 * radii + 3 * canvas.step
    ray_sums = np.empty((2, len(radii)))
    for side_sums, sign in zip(ray_sums, (1, -1), strict=True):
        _cast_rays(
            canvas.coverage, lines.points, sign * stride * lines.normals, limits / stride, side_sums
        )
    left, right = ray_sums * stride
    widths = left + right
    # A cross-section is invalid if it lies in a gap, or if it extends along another vessel, which
    # makes it wider than its neighbours.
    visibility = is_bounded = (
        (np.minimum(left, right) > 0.1) & (np.maximum(left, right) < limits)
    ) * 1.0
    for _ in range(2):
        local_width = compute_local_mean(
            widths, visibility * junction_weights + 1e-6, lines.bounds, WIDTH_WINDOW_RADIUS
        )
        visibility = is_bounded * np.clip(
            2 - (widths - local_width) / (0.15 * local_width + 0.5), 0, 1
        )
    return (
        visibility * (left - right) / 2,
        local_width + visibility * junction_weights * (widths - local_width),
        visibility,
    )


@compile_kernel(fastmath={"contract"})
def _cast_rays(
    coverage: np.ndarray,
    points: np.ndarray,
    strides: np.ndarray,
    limits: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill `sums` with the coverage along each ray, up to the background or a local minimum."""
    height, width = coverage.shape
    one = np.uint64(1)  # unsigned indices skip Numba's check for negative indices
    for i in range(len(points)):
        point, total, previous_value = points[i], 0.0, 1.0
        for k in range(int(limits[i]) + 4):
            x, y = point.real, point.imag
            if not (0 <= x < width - 1 and 0 <= y < height - 1):
                break
            u, v = x - int(x), y - int(y)
            column, row = np.uint64(int(x)), np.uint64(int(y))
            upper = coverage[row, column] * (1 - u) + coverage[row, column + one] * u
            lower = coverage[row + one, column] * (1 - u) + coverage[row + one, column + one] * u
            value = (upper * (1 - v) + lower * v) * (1 / 255)
            if value < 0.01 or (k > 2 and previous_value < 0.5 and value > previous_value):
                break
            total += value if k else value / 2
            point, previous_value = point + strides[i], value
        sums[i] = total
