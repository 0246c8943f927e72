"""OpenCV's resizing and blurring as ONNX nodes, for float32 images of shape (side, side, channels).

Each adds its terms in the order of OpenCV's AVX2 code, and so gives the same bits. ONNX's Conv and
Resize differ in the last bit, which changes about ten pixels of an 8-bit vessel map.
"""

import cv2
import numpy as np

from ropml.export.graph_builder import Tensor
from ropml.segmentation import WORKING_SIZE

MAX_SMALL_KERNEL_SIZE = 5  # up to this size, OpenCV filters rows in another order


def resize_by_area(image: Tensor, size: int) -> Tensor:
    """As `cv2.resize` with `INTER_AREA`, from the working frame to `size`."""
    identity = np.eye(WORKING_SIZE, dtype=np.float32)
    matrix = cv2.resize(identity, (WORKING_SIZE, size), interpolation=cv2.INTER_AREA)
    term_count = np.count_nonzero(matrix, axis=1).max()
    indices = np.argsort(matrix == 0, axis=1, kind="stable")[:, :term_count]
    weights, scale = np.take_along_axis(matrix, indices, axis=1), 1.0
    if WORKING_SIZE % size == 0:  # OpenCV then adds the pixels, and scales their sum
        weights, scale = np.ones_like(weights), 1 / term_count**2
    for axis, shape in ((1, (size, 1)), (0, (size, 1, 1))):
        first, *others = (
            image.take(term_indices, axis) * term_weights.reshape(shape)
            for term_indices, term_weights in zip(indices.T, weights.T, strict=True)
        )
        image = sum(others, first)
    return image * scale


def resize_levels_by_area(image: Tensor, size: int) -> Tensor:
    """As `resize_by_area`, for an 8-bit `image`. The rounded levels are returned as float32."""
    means = resize_by_area(image.cast(np.float32), size)
    # OpenCV rounds ties to even, except when it halves the size.
    return (means + 0.5).apply("Floor") if 2 * size == WORKING_SIZE else means.apply("Round")


def resize_linearly(image: Tensor, size: int) -> Tensor:
    """As `cv2.resize` with `INTER_LINEAR`, from `size` up to the working frame."""
    positions = ((np.arange(WORKING_SIZE) + 0.5) * size / WORKING_SIZE - 0.5).clip(0, size - 1)
    indices = positions.astype(np.int64)
    for axis, shape in ((1, (-1, 1)), (0, (-1, 1, 1))):
        lower, upper = (image.take((indices + step).clip(max=size - 1), axis) for step in (0, 1))
        image = _multiply_add(upper - lower, (positions - indices).reshape(shape), lower)
    return image


def blur_image(image: Tensor, sigma: float, size: int | None = None) -> Tensor:
    """As `cv2.GaussianBlur`. With None, the kernel's `size` is OpenCV's choice for `sigma`."""
    size = size or round(8 * sigma + 1) | 1
    # ONNX Runtime multiplies a one-channel image slowly by a scalar of a lower rank.
    kernel, radius = cv2.getGaussianKernel(size, sigma, cv2.CV_32F).reshape(-1, 1, 1, 1), size // 2
    for axis in (1, 0):
        padded = image.apply(
            "Pad", np.tile(np.eye(3, dtype=np.int64)[axis], 2) * radius, mode="reflect"
        )
        shifts = [
            padded.apply("Slice", [start], [start + 1 - size or np.iinfo(np.int64).max], [axis])
            for start in range(size)
        ]
        terms = list(zip(shifts, kernel, strict=True))
        if axis == 0 or size <= MAX_SMALL_KERNEL_SIZE:  # symmetric pixels are added first
            terms = [terms[radius]] + [
                (shifts[index] + shifts[-1 - index], kernel[index])
                for index in range(radius + 1, size)
            ]
            if axis == 1:
                terms[:2] = terms[1], terms[0]
        image = terms[0][0] * terms[0][1]
        for pixels, weight in terms[1:]:
            image = _multiply_add(pixels, weight, image)
    return image


def _multiply_add(tensor: Tensor, weight: np.ndarray, addend: Tensor) -> Tensor:
    """Emulate a fused multiply-add: the product of two float32 values is exact in float64."""
    return (tensor.cast(np.float64) * weight + addend.cast(np.float64)).cast(np.float32)
