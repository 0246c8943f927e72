"""Inception-V1 in BVLC's GoogLeNet variant, which the ImageNet weights were trained for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ropml.classifier.architecture import (
    INCEPTION,
    INCEPTION_BLOCKS,
    INPUT_SIZE,
    POOLING_BEFORE_BLOCK,
)
from ropml.classifier.backbones.classification_head import add_classification_head
from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.errors import InputError

MEAN_RGB = (123.68, 116.779, 103.939)


@keras.saving.register_keras_serializable(package="ropml")
class LocalResponseNorm(layers.Layer):
    """Divides each channel by (1 + 1e-4 × the mean square over a window of 5 channels) ^ 0.75."""

    def call(self, x: Any) -> Any:
        channels = np.arange(x.shape[-1])
        window = (abs(channels[:, None] - channels) <= 2) * (1e-4 / 5)
        # A banded matrix product and two roots run far faster than a sliding sum and a power.
        inverse_root = ops.rsqrt(1 + ops.matmul(ops.square(x), ops.cast(window, x.dtype)))
        return x * inverse_root * ops.sqrt(inverse_root)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def inception_v1(
    weights: str | os.PathLike[str] | None = None, classes: int = 1000, seed: int = 0
) -> keras.Model:
    """Build Inception-V1 (GoogLeNet).

    Args:
        weights: The path of the ONNX Model Zoo's `inception-v1-9.onnx`, or None for random weights.
        classes: The number of logits. Unless it is 1000, the last layer's weights are random.
        seed: Seeds the random weights.

    Returns:
        A model that maps RGB images of shape (image_count, 224, 224, 3), with values from 0 to
        255, to logits of shape (image_count, classes).

    Raises:
        InputError: If the file `weights` is missing, corrupt, or holds another network.

    Examples:
        >>> inception_v1(classes=3).output_shape
        (None, 3)
    """
    return build_inception(read_onnx(Path(weights)) if weights else {}, classes, seed)


def build_inception(
    weights: Mapping[str, np.ndarray], class_count: int, seed: int, input_size: int = INPUT_SIZE
) -> keras.Model:
    """Build the model from the `weights` that `read_onnx` returns, or randomly if it is empty."""
    image = keras.Input((input_size, input_size, 3), name="image")
    x = layers.Rescaling(1, offset=[-mean for mean in MEAN_RGB], name="centre")(image)
    x = layers.ZeroPadding2D(3, name="pad")(x)
    x = _create_conv("conv1", 64, 7, strides=2, padding="valid")(x)
    # norm1 and norm2 square their inputs, which would overflow float16.
    x = LocalResponseNorm(name="norm1", dtype="float32")(_create_max_pool("pool1")(x))
    x = _create_conv("conv2", 192, 3)(_create_conv("conv2_reduce", 64, 1)(x))
    x = LocalResponseNorm(name="norm2", dtype="float32")(x)
    for name, filter_counts in INCEPTION_BLOCKS.items():
        if name in POOLING_BEFORE_BLOCK:
            x = _create_max_pool(POOLING_BEFORE_BLOCK[name])(x)
        x = _add_inception_block(x, name, *filter_counts)
    model = keras.Model(image, add_classification_head(x, class_count, seed), name=INCEPTION)
    _initialize_weights(model, weights, np.random.default_rng(seed))
    return model


def _create_conv(
    name: str, filters: int, size: int, strides: int = 1, padding: str = "same"
) -> Any:
    return layers.Conv2D(
        filters, size, strides, padding, activation="relu", kernel_initializer="zeros", name=name
    )


def _create_max_pool(name: str) -> Any:
    # On even sizes, "same" padding equals Caffe's ceiling mode.
    return layers.MaxPooling2D(3, strides=2, padding="same", name=name)


def _add_inception_block(
    x: Any,
    name: str,
    filters_1x1: int,
    reduce_3x3: int,
    filters_3x3: int,
    reduce_5x5: int,
    filters_5x5: int,
    filters_pool: int,
) -> Any:
    pooled = layers.MaxPooling2D(3, strides=1, padding="same", name=f"{name}_pool")(x)
    branches = [
        _create_conv(f"{name}_1x1", filters_1x1, 1)(x),
        _create_conv(f"{name}_3x3", filters_3x3, 3)(
            _create_conv(f"{name}_3x3_reduce", reduce_3x3, 1)(x)
        ),
        _create_conv(f"{name}_5x5", filters_5x5, 5)(
            _create_conv(f"{name}_5x5_reduce", reduce_5x5, 1)(x)
        ),
        _create_conv(f"{name}_pool_proj", filters_pool, 1)(pooled),
    ]
    return layers.Concatenate(name=name)(branches)


def _initialize_weights(
    model: keras.Model, weights: Mapping[str, np.ndarray], rng: np.random.Generator
) -> None:
    """Assign `weights`, or He-normal kernels if it is empty."""
    for layer in (layer for layer in model.layers if layer.weights):
        shape = tuple(layer.kernel.shape)
        kernel = weights.get(f"{layer.name}/kernel")
        if kernel is not None and kernel.shape == shape:
            layer.set_weights([kernel, weights[f"{layer.name}/bias"]])
        elif layer.name == "logits":
            continue
        elif not weights:
            deviation = np.sqrt(2 / np.prod(shape[:-1]), dtype=np.float32)
            layer.kernel.assign(deviation * rng.standard_normal(shape, np.float32))
        else:
            actual_shape = "none" if kernel is None else kernel.shape
            raise InputError(
                f"Kernel of layer {layer.name}: expected shape {shape}, received {actual_shape}."
            )
