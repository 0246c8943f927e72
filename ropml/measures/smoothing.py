"""The Whittaker smoother with a third-difference penalty, for concatenated lines."""

import numpy as np

from ropml.jit import compile_kernel


@compile_kernel(error_model="numpy", fastmath={"contract"})
def _solve_banded(
    weights: np.ndarray, stiffness: np.ndarray, jerk: np.ndarray, x: np.ndarray, lower: np.ndarray
) -> None:
    """Overwrite x with (W + DᵀSD)⁻¹(x − DᵀS·jerk), D being Δ³, by a banded LDLᵀ factorisation."""
    size = len(x)
    # The stiffness and force of the four differences that include the current point, newest first.
    a = b = c = fa = fb = fc = 0.0
    # Pending elimination updates from the previous three rows to this row and the next two.
    p00 = p10 = p20 = p11 = p21 = p22 = y0 = y1 = y2 = 0.0
    for i in range(size):
        b, c, d, fb, fc, fd = a, b, c, fa, fb, fc
        a, fa = (stiffness[i], stiffness[i] * jerk[i]) if i < size - 3 else (0.0, 0.0)
        pivot = weights[i] + a + 9 * (b + c) + d - p00
        m1, m2, m3 = -3 * (a + c) - 9 * b - p10, 3 * (a + b) - p20, -a
        l1, l2, l3 = m1 / pivot, m2 / pivot, m3 / pivot
        p00, p10, p20 = p11 + l1 * m1, p21 + l2 * m1, l3 * m1
        p11, p21, p22 = p22 + l2 * m2, l3 * m2, l3 * m3
        y = x[i] + fa - 3 * (fb - fc) - fd - y0
        y0, y1, y2 = y1 + l1 * y, y2 + l2 * y, l3 * y
        x[i], lower[i, 0], lower[i, 1], lower[i, 2] = y / pivot, l1, l2, l3
    x1 = x2 = x3 = 0.0
    for i in range(size - 1, -1, -1):
        x[i] -= lower[i, 0] * x1 + lower[i, 1] * x2 + lower[i, 2] * x3
        x1, x2, x3 = x[i], x1, x2


def solve_displacement(
    target: np.ndarray | float, weights: np.ndarray, jerk: np.ndarray, stiffness: np.ndarray
) -> np.ndarray:
    """Return the d that minimises Σ weights·(d − target)² + Σ stiffness·(jerk + Δ³d)².

    It attenuates wavelengths below 2π·stiffness^(1/6) points. A stiffness of 0 decouples two lines.
    """
    displacement = weights * target
    _solve_banded(weights, stiffness, jerk, displacement, np.empty((len(displacement), 3)))
    return displacement


@compile_kernel(error_model="numpy")
def _compute_window_means(
    values: np.ndarray, weights: np.ndarray, bounds: np.ndarray, radius: int, means: np.ndarray
) -> None:
    for line_index in range(len(bounds) - 1):
        start, stop = bounds[line_index], bounds[line_index + 1]
        weighted_sum = weight_sum = 0.0
        for i in range(start - radius, stop):
            if i + radius < stop:
                weighted_sum += values[i + radius] * weights[i + radius]
                weight_sum += weights[i + radius]
            if i - radius > start:
                weighted_sum -= values[i - radius - 1] * weights[i - radius - 1]
                weight_sum -= weights[i - radius - 1]
            if i >= start:
                means[i] = weighted_sum / weight_sum


def compute_local_mean(
    values: np.ndarray, weights: np.ndarray, bounds: np.ndarray, radius: int
) -> np.ndarray:
    """Return the weighted mean within `radius` points. Line k is `bounds[k]:bounds[k + 1]`."""
    means = np.empty(len(values))
    _compute_window_means(values, weights, bounds, radius, means)
    return means
