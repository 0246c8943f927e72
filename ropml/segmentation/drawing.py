"""An overlay for visual inspection of a segmentation."""

import cv2
import numpy as np

VESSEL_COLOUR = np.array([0, 255, 255], np.float32)
DISC_COLOUR = (40, 60, 255)


def draw_overlay(
    photo: np.ndarray,
    vessels: np.ndarray,
    disc: tuple[float, float] | None,
    disc_diameter: float | None,
) -> np.ndarray:
    """Tint the vessels cyan at their segmented width, and outline the optic disc.

    Args:
        photo: An 8-bit RGB array of shape (height, width, 3).
        vessels: Coverage in 0..1, of shape (height, width). Values above 0.5 are tinted.
        disc: The disc's centre (x, y) in pixels, or None to omit the outline.
        disc_diameter: In pixels, or None to omit the outline.

    Returns:
        A new array with the shape and type of `photo`.
    """
    overlay = photo.copy()
    # Flat indices are several times faster than a two-dimensional mask.
    colours, vessel_indices = overlay.reshape(-1, 3), np.flatnonzero(vessels > 0.5)
    colours[vessel_indices] = 0.45 * colours.take(vessel_indices, axis=0) + 0.55 * VESSEL_COLOUR
    if disc is not None and disc_diameter is not None:
        centre, thickness = (round(disc[0]), round(disc[1])), max(1, max(photo.shape) // 320)
        cv2.circle(overlay, centre, round(disc_diameter / 2), DISC_COLOUR, thickness, cv2.LINE_AA)
    return overlay
