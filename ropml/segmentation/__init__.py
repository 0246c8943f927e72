"""Segmentation of the vessels and the optic disc. With the bundled weights it needs no Keras."""

from ropml.segmentation.bundled_weights import BUNDLED_WEIGHTS
from ropml.segmentation.drawing import draw_overlay
from ropml.segmentation.frame import WORKING_SIZE, Frame, find_frame
from ropml.segmentation.segmenter import (
    Segmentation,
    Segmenter,
    WorkingSegmentation,
    load_segmenter,
    segment,
)

__all__ = [
    "BUNDLED_WEIGHTS",
    "WORKING_SIZE",
    "Frame",
    "Segmentation",
    "Segmenter",
    "WorkingSegmentation",
    "draw_overlay",
    "find_frame",
    "load_segmenter",
    "segment",
]
