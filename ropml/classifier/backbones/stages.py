"""Networks as chains of stages, each of which maps one feature map to another.

A chain can be frozen, cached and probed after any stage, whatever the stages contain.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from ropml.classifier.backbones.classification_head import add_classification_head
from ropml.classifier.freezing import find_cut_layers, select_last_frozen_layer
from ropml.classifier.inputs import FUSED_MEASURES, InputSpec

MEASURE_COUNT = len(FUSED_MEASURES)
MEASURE_MIDPOINT, MEASURE_SCALE = 128, 32  # levels; a cohort's standard deviation is then near 1
# The last layer's L2 penalty is equal for all channels, so 5 measures among 1,000 channels would
# get almost no weight. Repeating a channel n times divides its penalty by n.
MEASURE_REPEAT_COUNT = 32


@keras.saving.register_keras_serializable(package="ropml")
class Stage(keras.layers.Layer):
    """Wraps `network` as one layer. A nested model's `output` would refer to its own graph."""

    def __init__(self, network: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.autocast = False  # the network's own layers cast their inputs
        self.built = True

    def call(self, features: Any, training: bool | None = None) -> Any:
        return self.network(features, training=training)

    def compute_output_spec(self, features: Any, training: bool | None = None) -> Any:
        return keras.KerasTensor(self.network.output.shape, self.network.output.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"network": keras.saving.deserialize_keras_object(config["network"])})


@keras.saving.register_keras_serializable(package="ropml")
class FusedStage(Stage):
    """Applies `network` to the photograph's and the map's features, and passes the measures on.

    The output's channels are the photograph's, the map's, and then the measures.

    Args:
        network: Shared by both images.
        is_first: Whether the input is a fused `InputSpec`'s, and not another stage's output.
        repeat_count: The number of copies of the measures in the output.
    """

    def __init__(
        self, network: keras.Model, is_first: bool, repeat_count: int, **kwargs: Any
    ) -> None:
        super().__init__(network, **kwargs)
        self.is_first, self.repeat_count = is_first, repeat_count

    def call(self, features: Any, training: bool | None = None) -> Any:
        # A split, since the gradient of a slice has no ONNX operator.
        photo_end = self.network.inputs[0].shape[-1]
        ends = [photo_end, features.shape[-1] - MEASURE_COUNT]
        photo, vessel_map, measures = ops.split(features, ends, axis=-1)
        # The mean of a constant channel, so that its gradient is spread over all positions.
        measures = ops.mean(measures, axis=(1, 2), keepdims=True)
        if self.is_first:
            vessel_map = ops.concatenate([vessel_map] * 3, axis=-1)
            measures = _scale_measures(measures)
        # One call, so that batch normalisation estimates its statistics from both images.
        outputs = self.network(ops.concatenate([photo, vessel_map], axis=0), training=training)
        height, width = self.network.output.shape[1:3]
        channels = ops.tile(
            ops.cast(measures, outputs.dtype), (1, height, width, self.repeat_count)
        )
        return ops.concatenate([*ops.split(outputs, 2, axis=0), channels], axis=-1)

    def compute_output_spec(self, features: Any, training: bool | None = None) -> Any:
        *shape, channel_count = self.network.output.shape
        channel_count = 2 * channel_count + self.repeat_count * MEASURE_COUNT
        return keras.KerasTensor((*shape, channel_count), self.network.output.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"is_first": self.is_first, "repeat_count": self.repeat_count}


def split_network(model: keras.Model, layers: Sequence[keras.Layer]) -> dict[str, keras.Model]:
    """Return the parts of `model` that end in each of the cut `layers`, keyed by their names."""
    tensors = [model.inputs[0], *(layer.output for layer in layers)]
    return {
        layer.name: keras.Model(start, stop, name=f"to_{layer.name}")
        for layer, (start, stop) in zip(layers, pairwise(tensors), strict=True)
    }


def select_stage_ends(model: keras.Model, probe_names: Sequence[str]) -> list[keras.Layer]:
    """Return a classifier's probe layers, last frozen layer and last spatial layer, in order."""
    spatial_layers = [layer for layer in find_cut_layers(model) if len(layer.output.shape) == 4]
    names = {*probe_names, select_last_frozen_layer(model, "auto").name, spatial_layers[-1].name}
    return [layer for layer in spatial_layers if layer.name in names]


def chain_layers(
    layers: Sequence[keras.Layer], shape: tuple[int, ...], class_count: int, seed: int, name: str
) -> keras.Model:
    """Build a classifier that applies `layers` in order to inputs of `shape`."""
    features = image = keras.Input(shape, name="image")
    for layer in layers:
        features = layer(features)
    return keras.Model(image, add_classification_head(features, class_count, seed), name=name)


def build_fused_model(
    model: keras.Model, probe_names: Sequence[str], spec: InputSpec, seed: int
) -> keras.Model:
    """Turn a classifier of RGB images into one of fused inputs, with a new last layer."""
    networks = split_network(model, select_stage_ends(model, probe_names))
    stages = [
        FusedStage(
            network,
            is_first=index == 0,
            repeat_count=MEASURE_REPEAT_COUNT if index == len(networks) - 1 else 1,
            name=name,
        )
        for index, (name, network) in enumerate(networks.items())
    ]
    return chain_layers(stages, spec.shape, model.output.shape[-1], seed, model.name)


def fuse_pooled_features(branches: Sequence[np.ndarray], levels: np.ndarray) -> np.ndarray:
    """Return the input of a fused model's last layer, without running that model.

    Args:
        branches: The RGB model's pooled features of the photographs and of the maps, each of shape
            (..., augmentation_count, channel_count).
        levels: The encoded measures, of shape (..., measure_count).
    """
    measures = np.tile(_scale_measures(levels.astype(np.float32)), MEASURE_REPEAT_COUNT)
    augmented = measures[..., None, :].repeat(branches[0].shape[-2], axis=-2)
    return np.concatenate([*branches, augmented], axis=-1)


def _scale_measures(levels: Any) -> Any:
    return (levels - MEASURE_MIDPOINT) / MEASURE_SCALE
