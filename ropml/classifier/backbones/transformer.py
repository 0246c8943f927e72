"""A KerasHub vision transformer as stages that exchange feature maps.

A stage's output has the patch tokens on their grid, followed by the class token as constant
channels. Global average pooling then gives the features of DINOv2's published linear probe.
"""

from typing import Any

import keras
from keras import layers, ops


def build_transformer_stages(backbone: Any) -> dict[str, keras.Model]:
    """Return the embedding and each block of a `DINOV2Backbone`, keyed by name."""
    grid_size = backbone.image_shape[0] // backbone.patch_size
    image = keras.Input(backbone.image_shape)
    stages = {"embedding": keras.Model(image, _to_grid(backbone.embeddings(image), grid_size))}
    for number, block in enumerate(backbone.encoder.layers, 1):
        grid = keras.Input(
            (grid_size, grid_size, 2 * backbone.hidden_dim), dtype=block.compute_dtype
        )
        tokens = block(_to_tokens(grid))
        if number == backbone.num_layers:
            tokens = backbone.layernorm(tokens)
        stages[f"block{number}"] = keras.Model(grid, _to_grid(tokens, grid_size))
    return stages


def _to_grid(tokens: Any, grid_size: int) -> Any:
    class_tokens = ops.tile(tokens[:, :1], (1, grid_size**2, 1))
    channels = ops.concatenate([tokens[:, 1:], class_tokens], axis=-1)
    return layers.Reshape((grid_size, grid_size, channels.shape[-1]))(channels)


def _to_tokens(grid: Any) -> Any:
    _, height, width, channel_count = grid.shape
    channels = layers.Reshape((height * width, channel_count))(grid)
    patch_tokens, class_tokens = ops.split(channels, 2, axis=-1)
    # The mean of equal values, so that the class token's gradient is spread over all positions.
    return ops.concatenate([ops.mean(class_tokens, axis=1, keepdims=True), patch_tokens], axis=1)
