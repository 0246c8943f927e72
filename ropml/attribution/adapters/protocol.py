"""The interface between a deep learning framework and the NumPy code that computes the scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

Site = tuple[str, str]  # layer name, pooling


class BatchResult(NamedTuple):
    """The float32 arrays of one batch, with the channels on the last axis.

    Attributes:
        logits: Shape (image_count, logit_count): one column per entry of `output_indices`, then
            the log-sum-exp of the other classes' logits, if there are any.
        activations: For each site, shape (image_count, ...), after pooling. A token layer, of
            shape (image_count, token_count, channel_count), stays unpooled for `TokenPooler`.
        gradients: For each site, shape (image_count, logit_count, perturbation_count, ...); empty
            unless requested. A pooled site has two perturbations: the first raises a channel
            uniformly at every position, the last in proportion to its activation. An unpooled
            site has one: the plain gradient.
    """

    logits: np.ndarray
    activations: list[np.ndarray]
    gradients: list[np.ndarray]


class ModelAdapter(Protocol):
    """Runs a classifier without modifying it.

    Attributes:
        model: The framework's model object.
        sites: The layers and poolings to read.
        class_count: The model's number of classes; 2 for a single logit. Like the attributes
            below, it is valid after the first `run_batch`.
        output_indices: The sorted indices of the explained classes.
        is_exclusive: Whether the classes share one softmax.
    """

    model: Any
    sites: Sequence[Site]
    class_count: int
    output_indices: list[int]
    is_exclusive: bool

    def run_batch(self, images: np.ndarray, with_gradients: bool) -> BatchResult:
        """Run a forward pass on float32 `images` and, optionally, a backward pass per logit.

        Raises:
            InputError: The model rejects `images`, or its logits or a site cannot be read.
        """

    def validate_output_range(self) -> None:
        """After the last batch, raise InputError if the logits appear to be probabilities."""
