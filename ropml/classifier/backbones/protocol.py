"""The interface of a backbone."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    import keras

# The key of an array that describes the network, for a backbone whose name does not define it.
ARCHITECTURE_KEY = "architecture"


class PretrainedWeights(NamedTuple):
    """A backbone's weights, and their provenance for the model card."""

    arrays: dict[str, np.ndarray]  # the keys are specific to the backbone
    sha256: str | None  # of the file; None if Keras downloaded and verified it
    kind: Literal["imagenet", "published", "file"]


class Backbone(Protocol):
    """A network architecture, with its weight format and its default probe layers."""

    def load_weights(self, path: Path | None) -> PretrainedWeights:
        """Read `path`, or download the published weights if it is None.

        Raises:
            InputError: If the weights are unavailable, corrupt, or those of another network.
        """

    def build_model(
        self, weights: Mapping[str, np.ndarray], class_count: int, seed: int, input_size: int
    ) -> "keras.Model":
        """Build the classifier under Keras's current dtype policy.

        Args:
            weights: The `arrays` from `load_weights`, or for random weights at most the one
                at ARCHITECTURE_KEY.
            class_count: The number of logits.
            seed: Seeds the random weights.
            input_size: The height and width of the images.

        Returns:
            A functional model that maps RGB images with values from 0 to 255 to float32 logits.
            It includes its preprocessing, and ends with `add_classification_head`.

        Raises:
            InputError: If the network cannot take `input_size`.
        """

    def select_probe_layers(self, model: "keras.Model") -> list[str]:
        """Return the names of up to five spatial layers for concept vectors, in graph order."""


def has_random_weights(weights: Mapping[str, np.ndarray]) -> bool:
    """Return whether `Backbone.build_model` initialises a network with `weights` randomly."""
    return weights.keys() <= {ARCHITECTURE_KEY}
