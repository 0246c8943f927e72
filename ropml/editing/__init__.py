"""Changing the width and curvature of traced vessels in a photograph, and erasing them."""

from ropml.editing.centrelines import TracedVessel
from ropml.editing.editor import (
    CURVATURE_FACTOR_RANGE,
    WIDTH_FACTOR_RANGE,
    UneditablePhotoError,
    VesselEditor,
)

__all__ = [
    "CURVATURE_FACTOR_RANGE",
    "WIDTH_FACTOR_RANGE",
    "TracedVessel",
    "UneditablePhotoError",
    "VesselEditor",
]
