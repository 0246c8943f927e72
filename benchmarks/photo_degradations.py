"""Simulated motion blur, shadow and glare, confined to a photograph's field of view.

Lengths are in working pixels, so a strength means the same for every camera. Angles are in degrees.
"""

import cv2
import numpy as np
from scipy.special import expit

from ropml.segmentation import WORKING_SIZE, find_frame
from ropml.segmentation.degradations import build_motion_kernel

EDGE_WIDTH = 12  # the logistic scale of the edge of a shadow or of glare
GLARE_COLOUR = np.array([255, 250, 240], np.float32)


class PhotoDegrader:
    """Degraded copies of one 8-bit RGB photograph. The rim stays sharp, as a field stop does."""

    def __init__(self, photo: np.ndarray) -> None:
        frame = find_frame(photo)
        assert frame is not None
        self._photo = photo.astype(np.float32)
        retina_mask = frame.to_photo(frame.retina_mask.astype(np.float32)) > 0.5
        rows, columns = np.nonzero(retina_mask)
        self._scale = WORKING_SIZE / np.ptp(columns)
        self._field_mask = cv2.dilate(retina_mask.view(np.uint8), np.ones((7, 7))) > 0
        self._retina_weights = retina_mask.astype(np.float32)[..., None]
        y, x = np.indices(retina_mask.shape, np.float32)
        offsets = (x - columns.mean() + 1j * (y - rows.mean())) * self._scale
        self._offsets = offsets.astype(np.complex64)

    def add_motion_blur(
        self, length: float, angle: float, noise_std: float = 0, is_curved: bool = False
    ) -> np.ndarray:
        """Blur along a path of `length`, then add sensor noise of `noise_std` grey levels."""
        kernel = build_motion_kernel(length / self._scale, np.radians(angle), is_curved)
        weighted_sum = cv2.filter2D(self._photo * self._retina_weights, -1, kernel)
        weights = cv2.filter2D(self._retina_weights, -1, kernel)[..., None]
        return self._compose_photo(weighted_sum / np.maximum(weights, 1e-6), noise_std)

    def add_shadow(self, opacity: float, area_fraction: float, angle: float) -> np.ndarray:
        """Block `opacity` of the light over `area_fraction` of the field, from one side."""
        distances = -(self._offsets * complex(np.exp(-1j * np.radians(angle)))).real
        alpha = opacity * self._select_nearest(distances, area_fraction)
        return self._compose_photo(self._photo * (1 - alpha), noise_std=alpha)

    def add_glare(self, opacity: float, area_fraction: float, angle: float) -> np.ndarray:
        """Blend white at `opacity` into an off-centre circle of `area_fraction` of the field."""
        centre = complex(WORKING_SIZE / 5 * np.exp(1j * np.radians(angle)))
        alpha = opacity * self._select_nearest(np.abs(self._offsets - centre), area_fraction)
        return self._compose_photo(self._photo + alpha * (GLARE_COLOUR - self._photo), alpha)

    def _select_nearest(self, distances: np.ndarray, area_fraction: float) -> np.ndarray:
        """Return a soft mask of the `area_fraction` of the field with the smallest `distances`."""
        limit = np.quantile(distances[self._field_mask][::7], area_fraction)
        return expit((limit - distances) / EDGE_WIDTH)[..., None]

    def _compose_photo(self, pixels: np.ndarray, noise_std: float | np.ndarray) -> np.ndarray:
        noise = np.random.default_rng(0).standard_normal((*pixels.shape[:2], 1), np.float32)
        pixels = np.where(self._field_mask[..., None], pixels + noise_std * noise, self._photo)
        return np.rint(pixels).clip(0, 255).astype(np.uint8)


def rotate_photo(photo: np.ndarray, angle: float) -> np.ndarray:
    """Rotate about the centre, keeping the photograph's size."""
    height, width = photo.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
    return cv2.warpAffine(photo, matrix, (width, height), flags=cv2.INTER_CUBIC)
