"""Text detection with a small fully convolutional network, run by ONNX Runtime.

`benchmarks/train_text_detector.py` trains the network. For each cell of 8×8 pixels it returns two
logits: text of any size, and large text.
"""

import math
from pathlib import Path

import cv2
import numpy as np

from ropml.onnx_networks import run_network

WEIGHTS_PATH = Path(__file__).with_name("text_detector.onnx")
CELL_SIZE = 8
ANY_TEXT, LARGE_TEXT = 0, 1  # output channels
DETECTION_SIZE = 1024  # a photograph is downscaled by an integer factor to at most this size,
MAX_DOWNSCALE = 4  # but no further than this, or small text would vanish
LARGE_TEXT_DOWNSCALE = 3  # between the two passes
MIN_IMAGE_SIZE = 32
# Hysteresis on the probabilities: a region above the low threshold counts if enough of its cells
# are above the high one.
LOW_THRESHOLD, HIGH_THRESHOLD = 0.2, 0.95
LARGE_TEXT_THRESHOLD = 0.5  # outlines large text, whose cells are coarse enough to need no margin
MIN_CONFIDENT_CELLS = 3
# Any other region is verified on magnified crops. No clean development photograph exceeds 2.2.
MIN_CANDIDATE_LOGIT, MIN_VERIFIED_LOGIT = 0.0, 2.3
CROP_ZOOM = 1.4
CROP_CELL_COUNT = 11  # along each side
MARGIN = 2  # pixels added around text at the scale of detection, for JPEG ringing

# Square-root companding of differences from -127 to 128, so that faint text has a usable signal.
_DIFFERENCES = np.arange(256, dtype=np.float32) - 127
_COMPANDING_TABLE = np.sign(_DIFFERENCES) * (np.sqrt(np.abs(_DIFFERENCES) + 4) - 2) / 4


def compute_network_input(photo: np.ndarray) -> np.ndarray:
    """High-pass filter an 8-bit RGB image, and return it as float32 of the same shape."""
    return cv2.LUT(_apply_high_pass(photo), _COMPANDING_TABLE)


def find_text_mask(photo: np.ndarray) -> np.ndarray:
    """Find burned-in text.

    Args:
        photo: 8-bit RGB pixels of shape (height, width, 3).

    Returns:
        A boolean mask of shape (height, width) that covers whole lines of text.
    """
    height, width = photo.shape[:2]
    text_mask = np.zeros((height, width), bool)
    first_factor = min(math.ceil(max(height, width) / DETECTION_SIZE), MAX_DOWNSCALE)
    image, pixel_size = photo, 1
    for factor, channel in ((first_factor, ANY_TEXT), (LARGE_TEXT_DOWNSCALE, LARGE_TEXT)):
        if min(image.shape[:2]) < MIN_IMAGE_SIZE * factor:
            break
        image = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
        pixel_size *= factor
        is_fine = channel == ANY_TEXT
        cells = _select_text_cells(image, channel)
        if cells.any():
            cells = cv2.morphologyEx(cells, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
            mask = _upscale(cells, CELL_SIZE) > (LOW_THRESHOLD if is_fine else LARGE_TEXT_THRESHOLD)
            kernel = np.ones((2 * (MARGIN if is_fine else 0) + 1,) * 2, np.uint8)
            dilated = cv2.dilate(mask.view(np.uint8) * 255, kernel)
            mask = _upscale(dilated, pixel_size)[:height, :width]
            text_mask[: mask.shape[0], : mask.shape[1]] |= mask > 127
    return text_mask


def _apply_high_pass(image: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(image, 1, cv2.blur(image, (15, 15)), -1, 127)


def _predict_logits(image: np.ndarray) -> np.ndarray:
    """Return logits of shape (2, rows, columns). The cells cover the whole image."""
    bottom, right = (CELL_SIZE - side % CELL_SIZE for side in image.shape[:2])
    padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    # Equal to `compute_network_input`, but transposing bytes is faster than transposing floats.
    planes = np.empty((3, *padded.shape[:2]), np.float32)
    for channel, plane in zip(cv2.split(_apply_high_pass(padded)), planes, strict=True):
        cv2.LUT(channel, _COMPANDING_TABLE, dst=plane)
    return run_network(WEIGHTS_PATH, planes)


def _select_text_cells(image: np.ndarray, channel: int) -> np.ndarray:
    """Return the probabilities of an output `channel`, with zero outside the regions of text."""
    logits = _predict_logits(image)[channel]
    probabilities = (1 + np.tanh(logits / 2)) / 2
    candidates = (probabilities > LOW_THRESHOLD).view(np.uint8)
    # Dilation joins the words of a line, so that a faint word is removed with a clear one.
    _, labels = cv2.connectedComponents(cv2.dilate(candidates, np.ones((3, 3), np.uint8)))
    selected = np.zeros_like(probabilities)
    for label in np.unique(labels[logits > MIN_CANDIDATE_LOGIT]):
        region = probabilities * (labels == label)
        is_text = bool(np.count_nonzero(region > HIGH_THRESHOLD) >= MIN_CONFIDENT_CELLS)
        if channel == ANY_TEXT:
            row, column = divmod(int(region.argmax()), region.shape[1])
            is_text = is_text or _verify_cell(image, row, column, logits[row, column])
            # Extend the line by one cell, since its last character has the least context.
            *_, width, height = cv2.boundingRect((region > LOW_THRESHOLD).view(np.uint8))
            region = cv2.dilate(region, np.ones((1, 3) if width >= height else (3, 1), np.uint8))
        if is_text:
            selected = np.maximum(selected, region)
    return selected


def _verify_cell(image: np.ndarray, row: int, column: int, logit: float) -> bool:
    """Whether a cell with this `logit` is also text in two magnified crops around it.

    Short or faint text has too few confident cells. Its response survives this test-time
    augmentation, whereas that of a vessel or a reflection depends on scale and position.
    """
    logits, centre_index = [logit], CROP_CELL_COUNT // 2
    crop_shape = (CROP_CELL_COUNT * CELL_SIZE - 1,) * 2
    for shift, row_step in ((0, 1), (CELL_SIZE / 2, -1)):
        offset = (centre_index + 0.5 - CROP_ZOOM * (np.array([column, row]) + 0.5)) * CELL_SIZE
        matrix = np.c_[CROP_ZOOM * np.eye(2), offset + shift]
        crop = cv2.warpAffine(image, matrix, crop_shape, borderMode=cv2.BORDER_REPLICATE)
        window = slice(centre_index - 1, centre_index + 2)
        logits.append(_predict_logits(crop[::row_step])[ANY_TEXT, window, window].max())
    return bool(np.mean(logits) > MIN_VERIFIED_LOGIT)


def _upscale(image: np.ndarray, factor: int) -> np.ndarray:
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)
