"""The length and direction of a photograph's motion blur, estimated by two small networks.

The first describes each cell of 8×8 pixels, and scores how informative it is. The second maps the
cells' weighted mean to a motion vector, whose angle is twice the motion's because opposite
directions blur alike. The camera's motion is common to all cells, whereas the directions of vessels
and texture vary. `benchmarks/train_motion_estimator.py` trains both.
"""

from pathlib import Path

import cv2
import numpy as np

from ropml.onnx_networks import run_network
from ropml.segmentation.contrast import compute_local_contrast

ENCODER_PATH = Path(__file__).with_name("motion_encoder.onnx")
HEAD_PATH = Path(__file__).with_name("motion_head.onnx")
CELL_SIZE = 8
CONTEXT_CELL_COUNT = 2  # that the encoder sees on each side of a cell; within `RIM_MARGIN`
MAX_BLACK_LEVEL = 10  # darker pixels are padding, such as the corners of a rotated photograph
RIM_MARGIN = 28  # working pixels; the field stop stays sharp under motion
MIN_RMS_CONTRAST, MAX_INPUT = 0.002, 6
HALF_MAGNITUDE_LENGTH = 6.0  # working pixels of motion at which a vector's magnitude is 0.5
MAX_MAGNITUDE = 0.96  # about 30 pixels; longer motion is not resolved


def estimate_motion(photo: np.ndarray, retina_mask: np.ndarray) -> complex:
    """Return the motion as x + iy in working pixels, up to its sign, or 0 if nothing is lit.

    Args:
        photo: An 8-bit RGB array of shape (WORKING_SIZE, WORKING_SIZE, 3).
        retina_mask: A boolean array of shape (WORKING_SIZE, WORKING_SIZE).
    """
    red, green, _ = cv2.split(photo)
    lit_mask = retina_mask & (cv2.max(red, green) > MAX_BLACK_LEVEL)
    interior_mask = _find_interior(lit_mask)
    cell_mask = interior_mask[CELL_SIZE // 2 :: CELL_SIZE, CELL_SIZE // 2 :: CELL_SIZE]
    if not cell_mask.any():
        return 0j
    contrast = normalize_contrast(compute_local_contrast(green, lit_mask), interior_mask)
    # Many cameras truncate the field, and the encoder need not see the rows beyond it.
    first, last = np.flatnonzero(cell_mask.any(axis=1))[[0, -1]]
    start, stop = first - CONTEXT_CELL_COUNT, last + 1 + CONTEXT_CELL_COUNT
    planes = contrast[None, start * CELL_SIZE : stop * CELL_SIZE]
    cells = run_network(ENCODER_PATH, planes)[:, cell_mask[start:stop]]
    pooled = np.average(cells[1:], axis=1, weights=np.exp(cells[0] - cells[0].max()))
    x, y, _ = run_network(HEAD_PATH, pooled[:, None, None]).ravel()
    magnitude = min(np.hypot(x, y), MAX_MAGNITUDE)
    length = HALF_MAGNITUDE_LENGTH * np.sqrt(magnitude / (1 - magnitude))
    return complex(length * np.exp(0.5j * np.arctan2(y, x)))


def _find_interior(lit_mask: np.ndarray) -> np.ndarray:
    """Return the pixels that are further than `RIM_MARGIN` from every unlit one."""
    left, top, width, height = cv2.boundingRect(lit_mask.view(np.uint8))
    box, interior_mask = np.s_[top : top + height, left : left + width], np.zeros_like(lit_mask)
    distances = cv2.distanceTransform(np.pad(lit_mask[box], 1).view(np.uint8), cv2.DIST_L2, 3)
    interior_mask[box] = distances[1:-1, 1:-1] > RIM_MARGIN
    return interior_mask


def encode_motion(length: float, angle: float) -> complex:
    """Return the motion vector for a motion of `length` working pixels at `angle` radians."""
    return complex(length**2 / (length**2 + HALF_MAGNITUDE_LENGTH**2) * np.exp(2j * angle))


def normalize_contrast(contrast: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the encoder's input: local `contrast` over its RMS within `mask`."""
    rms = max(float(np.sqrt(np.mean(contrast[mask] ** 2))), MIN_RMS_CONTRAST)
    return (contrast / rms).clip(-MAX_INPUT, MAX_INPUT)
