"""Interpolating the retina's background under its vessels, by normalised convolution."""

import cv2
import numpy as np

# In units of `spacing`. The wider kernel only fills regions that the narrower one does not reach.
NARROW_SIGMA, WIDE_SIGMA = 3.0, 16.0
WIDE_WEIGHT = 0.01
WIDE_STRIDE = 4  # the wider kernel is applied at this fraction of the resolution


def interpolate_background(
    image: np.ndarray, is_background: np.ndarray, spacing: float
) -> np.ndarray:
    """Return the local mean of a float32 `image` (height, width, 3) over `is_background`."""
    weighted = cv2.copyTo(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), is_background.view(np.uint8))
    coarse = cv2.resize(weighted, None, None, 1 / spacing, 1 / spacing, cv2.INTER_AREA)
    height, width = coarse.shape[:2]
    size = (max(width // WIDE_STRIDE, 1), max(height // WIDE_STRIDE, 1))
    wide = cv2.resize(coarse, size, interpolation=cv2.INTER_AREA)
    wide = cv2.resize(cv2.GaussianBlur(wide, (0, 0), WIDE_SIGMA / WIDE_STRIDE), (width, height))
    blend = cv2.scaleAdd(wide, WIDE_WEIGHT, cv2.GaussianBlur(coarse, (0, 0), NARROW_SIGMA))
    return cv2.resize(blend[..., :3] / np.maximum(blend[..., 3:], 1e-9), is_background.shape[::-1])
