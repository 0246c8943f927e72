"""Selecting cut layers and the frozen layers, and freezing batch normalisation."""

import keras
import numpy as np

from ropml.errors import InputError

MIN_TRAINABLE_FRACTION = 1 / 3  # of the parameters, when classifier.frozen_through is `auto`
PROBE_LAYER_COUNT = 5


def freeze_batch_normalisation(
    model: keras.Model, images: np.ndarray, has_random_weights: bool
) -> bool:
    """Freeze batch normalisation, whose statistics are unstable on small batches of vessel maps.

    With `has_random_weights`, the statistics are first estimated from `images`, of shape
    (image_count, height, width, ...). The default statistics would make the activations vanish.

    Returns:
        Whether any statistics were estimated.
    """
    layers = [
        layer
        for layer in model._flatten_layers()
        if isinstance(layer, keras.layers.BatchNormalization)
    ]
    if is_estimated := bool(layers) and has_random_weights:
        for layer in layers:
            layer.momentum = 0.0
        model(images.astype(np.float32), training=True)
    for layer in layers:
        layer.trainable = False
    return is_estimated


def select_last_frozen_layer(model: keras.Model, frozen_through: str) -> keras.Layer:
    """Return the layer that divides `model` into a frozen and a trainable part.

    Raises:
        InputError: If `frozen_through` is neither `auto` nor the name of a cut layer.
    """
    cut_layers, cumulative_counts = (
        find_cut_layers(model),
        np.cumsum([layer.count_params() for layer in model.layers]),
    )
    if frozen_through == "auto":
        frozen_fraction = dict(
            zip(model.layers, cumulative_counts / cumulative_counts[-1], strict=True)
        )
        return [
            layer for layer in cut_layers if frozen_fraction[layer] <= 1 - MIN_TRAINABLE_FRACTION
        ][-1]
    if frozen_through not in (names := [layer.name for layer in cut_layers]):
        raise InputError(
            f"params.yaml: classifier.frozen_through must be a layer of {model.name} that no "
            f"connection bypasses, received {frozen_through!r}. Valid layers: {', '.join(names)}."
        )
    return model.get_layer(frozen_through)


def select_spaced_cut_layers(model: keras.Model) -> list[str]:
    """Return the names of up to PROBE_LAYER_COUNT evenly spaced spatial cut layers."""
    spatial_layers = [layer for layer in find_cut_layers(model) if len(layer.output.shape) == 4]
    # Layers with three channels only preprocess the image.
    names = [layer.name for layer in spatial_layers if layer.output.shape[-1] > 3]
    indices = np.linspace(0, len(names) - 1, PROBE_LAYER_COUNT, dtype=int)
    return list(dict.fromkeys(names[index] for index in indices))


def find_cut_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the graph's cut vertices: layers that no skip connection or branch bypasses."""
    operations = model.operations
    last_consumer_index = {
        id(tensor): index
        for index, operation in enumerate(operations)
        for tensor in keras.tree.flatten(operation.input)
    }
    cut_layers, max_consumer_index = [], 0
    for index, operation in enumerate(operations[:-1]):
        if index and max_consumer_index <= index and isinstance(operation, keras.Layer):
            cut_layers.append(operation)
        max_consumer_index = max(
            max_consumer_index, last_consumer_index.get(id(operation.output), index)
        )
    return cut_layers
