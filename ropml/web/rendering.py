"""Encoding photographs and overlays for a browser. Overlays have the photograph's size."""

import base64
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from ropml.images.png import encode_png
from ropml.inference.vessel_maps import DISC_COLUMNS
from ropml.measures.catalogue import MAJOR_REGIONS
from ropml.segmentation import WORKING_SIZE, Frame
from ropml.segmentation.drawing import VESSEL_COLOUR

MAX_OPACITY = 0.7
POSITIVE_COLOUR, NEGATIVE_COLOUR = (255, 235, 0), (0, 110, 255)  # visible on a red fundus


def encode_data_uri(pixels: np.ndarray) -> str:
    """Return `encode_png(pixels)` as a data URI."""
    return f"data:image/png;base64,{base64.b64encode(encode_png(pixels)).decode()}"


def draw_vessel_overlay(vessel_map: np.ndarray) -> np.ndarray:
    """Return RGBA pixels whose opacity follows the uint8 `vessel_map`."""
    colours = np.broadcast_to(VESSEL_COLOUR.astype(np.uint8), (*vessel_map.shape, 3))
    return np.dstack([colours, cv2.convertScaleAbs(vessel_map, alpha=MAX_OPACITY)])


def draw_sensitivity_overlay(values: np.ndarray, frame: Frame) -> np.ndarray:
    """Return RGBA pixels for `values`, a grid over the working frame, scaled to its extreme."""
    values = np.nan_to_num(values).astype(np.float32)
    resized = cv2.resize(values / (np.abs(values).max() or 1), (WORKING_SIZE, WORKING_SIZE))
    levels = frame.to_photo(resized * frame.retina_mask)
    colours = np.array([NEGATIVE_COLOUR, POSITIVE_COLOUR], np.uint8)[(levels > 0).astype(int)]
    return np.dstack([colours, cv2.convertScaleAbs(levels, alpha=255 * MAX_OPACITY)])


def locate_landmarks(frame: Frame, row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the disc and the quadrants, in SVG coordinates of the photograph.

    Args:
        frame: The photograph's.
        row: Its results, with the disc in the working frame if one was found.

    Returns:
        `centre`, where the quadrants meet; `disc_radii` along x and y, or None; and for each
        quadrant, its major vessels' width and tortuosity, or None.
    """
    x, y, diameter = (row.get(column) for column in DISC_COLUMNS)
    centre = ((WORKING_SIZE - 1) / 2,) * 2 if x is None or y is None else (x, y)
    return {
        "centre": [coordinate + 0.5 for coordinate in frame.point_to_photo(centre)],
        "disc_radii": (diameter / 2 / frame.axis_scales).tolist() if diameter else None,
        "quadrants": {
            name: [row.get(f"major_width_{name}"), row.get(f"major_tortuosity_{name}")]
            for name in filter(None, MAJOR_REGIONS)
        },
    }
