"""The interface of a loaded model file."""

from typing import NamedTuple, Protocol

import numpy as np

from ropml.attribution.adapters.logits import OutputType

MAX_RESCALING_FACTOR = 0.05  # a smaller factor is meant for pixels up to 255
MIN_RESCALING_OFFSET = 20  # and so is a larger offset


class ModelScores(NamedTuple):
    """A batch's scores before a final softmax or sigmoid, of shape (image_count, column_count)."""

    values: np.ndarray
    output_type: OutputType


class ModelFile(Protocol):
    """A classifier with one input and one output.

    Attributes:
        input_shape: One image's shape, with None for a free size. Empty if the file lacks it.
        takes_raw_pixels: Whether the model itself evidently rescales pixels from 0 to 255.
    """

    input_shape: tuple[int | None, ...]
    takes_raw_pixels: bool

    def compute_scores(self, images: np.ndarray) -> ModelScores:
        """Run the model on float32 `images`, or raise InputError if it rejects them."""


def is_raw_pixel_transform(factor: np.ndarray | float = 1, offset: np.ndarray | float = 0) -> bool:
    """Whether a first layer that computes `factor` × pixel + `offset` needs pixels up to 255."""
    return bool(
        np.abs(factor).max() < MAX_RESCALING_FACTOR or np.abs(offset).min() > MIN_RESCALING_OFFSET
    )
