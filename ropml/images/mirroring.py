"""A canonical handedness, which makes any processing of a photograph mirror-equivariant.

Finding the surround and the field, the U-Net and skeletonisation each treat left and right slightly
differently. Of a photograph and its mirror image, only the canonical one is processed, and the
result is mirrored back. Unlike averaging over both, that costs no second pass.
"""

import cv2
import numpy as np


def needs_mirroring(photo: np.ndarray) -> bool:
    """Return whether the centroid of an 8-bit RGB `photo`'s intensity is left of its centre."""
    column_sums = cv2.reduce(photo, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0].sum(1, np.int64)
    return bool((column_sums - column_sums[::-1]) @ np.arange(len(column_sums)) < 0)


def mirror_image(image: np.ndarray) -> np.ndarray:
    """Swap left and right in an array of shape (height, width, ...)."""
    # OpenCV is 15 times faster than NumPy on RGB. With bytes as channels, it accepts any dtype.
    pixel_bytes = np.ascontiguousarray(image).view(np.uint8).reshape(*image.shape[:2], -1)
    return cv2.flip(pixel_bytes, 1).view(image.dtype).reshape(image.shape)
