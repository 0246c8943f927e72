"""The editor's inner loops, compiled by numba. Densities are float32 with channels last."""

import math

import numpy as np

from ropml.jit import compile_kernel

CUBIC_PARAMETER = -0.75  # of Keys's kernel, as in OpenCV
BAND_MARGIN = 1.5  # pixels beyond a profile's radius, which cubic interpolation can reach


@compile_kernel(inline="always")
def _compute_cubic_weights(fraction: float) -> tuple[float, float, float, float]:
    """Return the weights of the samples at -1, 0, 1 and 2 for a position from 0 to 1."""
    a, rest = CUBIC_PARAMETER, 1 - fraction
    return (
        a * fraction * rest * rest,
        ((a + 2) * fraction - (a + 3)) * fraction * fraction + 1,
        ((a + 2) * rest - (a + 3)) * rest * rest + 1,
        a * rest * fraction * fraction,
    )


@compile_kernel(fastmath=True)
def compute_running_median(samples: np.ndarray, window_length: int) -> np.ndarray:
    """Median-filter a 2-D array along its first axis, repeating the first and last rows."""
    row_count, column_count = samples.shape
    medians = np.empty_like(samples)
    window = np.empty((window_length, column_count), samples.dtype)
    for row in range(row_count):
        for index in range(window_length):
            source = samples[min(max(row + index - window_length // 2, 0), row_count - 1)]
            for column in range(column_count):
                window[index, column] = source[column]
        for done in range(window_length // 2 + 1):  # bubble sort, of all columns at once
            for index in range(window_length - 1 - done):
                lower, upper = window[index], window[index + 1]
                for column in range(column_count):
                    first, second = lower[column], upper[column]
                    lower[column], upper[column] = min(first, second), max(first, second)
        medians[row] = window[window_length // 2]
    return medians


@compile_kernel(fastmath=True)
def stretch_sections(
    density: np.ndarray, factors: np.ndarray, margin: int, blur_sigma: float, max_gain: float
) -> np.ndarray:
    """Stretch each cross-section by its factor, and filter out the stretching of the blur.

    Args:
        density: Of shape (point_count, offset_count, 3), with an odd `offset_count`.
        factors: Of shape (point_count,).
        margin: The number of offsets to add on each side.
        blur_sigma: The optical blur, in offsets.
        max_gain: The largest gain of any spatial frequency.
    """
    point_count, input_count, _ = density.shape
    count = input_count + 2 * margin
    result = np.empty((point_count, count, 3), np.float32)
    cosines = np.cos(2 * np.pi / count * np.arange(count))
    impulse_response = np.empty(2 * count, np.float32)  # two periods, so that a shift is a slice
    operator = np.empty((input_count, count), np.float32)
    section = np.empty(count, np.float32)
    for point in range(point_count):
        factor = factors[point]
        if point == 0 or factor != factors[point - 1]:
            impulse_response[:] = 1 / count
            for harmonic in range(1, count // 2 + 1):
                exponent = (factor**2 - 1) * (blur_sigma * 2 * np.pi * harmonic / count) ** 2 / 2
                amplitude = 2 / count * math.exp(min(exponent, math.log(max_gain)))
                phase = 0
                for offset in range(count):
                    impulse_response[offset] += amplitude * cosines[phase]
                    phase += harmonic - count * (phase + harmonic >= count)
            impulse_response[count:] = impulse_response[:count]
            operator[:] = 0
            for offset in range(count):
                position = (offset - count // 2) / factor + input_count // 2
                start, shifted = math.floor(position), impulse_response[count - offset :]
                for tap, weight in enumerate(_compute_cubic_weights(position - start)):
                    if 0 <= start + tap - 1 < input_count:
                        response = operator[start + tap - 1]
                        for index in range(count):
                            response[index] += np.float32(weight) * shifted[index]
        for channel in range(3):
            section[:] = 0
            minimum = density[point, 0, channel]
            for offset in range(input_count):
                value, response = density[point, offset, channel], operator[offset]
                minimum = min(minimum, value)
                for index in range(count):
                    section[index] += value * response[index]
            # Stretching would widen a halo, and the filter's ringing would brighten it.
            floor = minimum / max(factor, 1)
            for index in range(count):
                result[point, index, channel] = max(section[index], floor)
    return result


@compile_kernel(fastmath=True)
def add_sections(
    image: np.ndarray, density: np.ndarray, step: float, points: np.ndarray, sign: int
) -> None:
    """Add `sign` times `density`, whose offsets are `step` pixels apart, along complex `points`."""
    point_count, offset_count, _ = density.shape
    reach = step * (offset_count // 2) + BAND_MARGIN
    left, top = max(int(points.real.min() - reach), 0), max(int(points.imag.min() - reach), 0)
    right = min(int(points.real.max() + reach) + 1, image.shape[1])
    bottom = min(int(points.imag.max() + reach) + 1, image.shape[0])
    if right <= left or bottom <= top:
        return
    squared_distances = np.full((bottom - top, right - left), reach**2, np.float32)
    nearest = np.full(squared_distances.shape, -1, np.int32)
    for index, point in enumerate(points):
        x, y = point.real - left, point.imag - top
        # Unsigned indices need no wraparound check, and selects no branch, so this vectorises.
        first_column = np.uint64(max(int(x - reach), 0))
        stop_column = np.uint64(max(min(int(x + reach) + 1, right - left), 0))
        for row in range(max(int(y - reach), 0), min(int(y + reach) + 1, bottom - top)):
            row_distances, row_nearest = squared_distances[row], nearest[row]
            for column in range(first_column, stop_column):
                squared_distance = (np.int32(column) - x) ** 2 + (row - y) ** 2
                is_nearer = squared_distance < row_distances[column]
                row_distances[column] = squared_distance if is_nearer else row_distances[column]
                row_nearest[column] = index if is_nearer else row_nearest[column]
    tangents, lengths = np.empty_like(points), np.empty(point_count)
    for index in range(point_count):
        before, after = max(index - 1, 0), min(index + 1, point_count - 1)
        tangents[index] = tangent = (points[after] - points[before]) / (after - before)
        lengths[index] = max(math.sqrt(tangent.real**2 + tangent.imag**2), 1e-9)
    for row in range(top, bottom):
        for column, index in enumerate(nearest[row - top], left):
            if index < 0:
                continue
            tangent, length = tangents[index], lengths[index]
            relative = (complex(column, row) - points[index]) * tangent.conjugate()
            along = index + relative.real / length**2
            across = relative.imag / (length * step) + offset_count // 2
            first_point, first_offset = math.floor(along), math.floor(across)
            along_weights = _compute_cubic_weights(along - first_point)
            across_weights = _compute_cubic_weights(across - first_offset)
            red = green = blue = 0.0
            for i in range(4):  # fixed bounds let the compiler unroll both loops
                if not 0 <= first_point + i - 1 < point_count:
                    continue
                for j in range(4):
                    if 0 <= first_offset + j - 1 < offset_count:
                        tap = np.uint64(first_point + i - 1), np.uint64(first_offset + j - 1)
                        weight = along_weights[i] * across_weights[j]
                        red += weight * density[tap[0], tap[1], 0]
                        green += weight * density[tap[0], tap[1], 1]
                        blue += weight * density[tap[0], tap[1], 2]
            image[row, column, 0] += sign * red
            image[row, column, 1] += sign * green
            image[row, column, 2] += sign * blue


@compile_kernel(fastmath=True)
def apply_density(
    photo: np.ndarray, change: np.ndarray, weights: np.ndarray, level_offset: float
) -> np.ndarray:
    """Return the 8-bit `photo` darkened by the density `change`, times each pixel's weight."""
    result = photo.copy()
    for row in range(photo.shape[0]):
        for column in range(photo.shape[1]):
            for channel in range(3):
                exponent = change[row, column, channel] * weights[row, column]
                if exponent != 0:
                    level = (photo[row, column, channel] + level_offset) * math.exp(-exponent)
                    result[row, column, channel] = min(max(np.rint(level - level_offset), 0), 255)
    return result
