"""A Keras model file, loaded without running code that it contains."""

from pathlib import Path

import keras
import numpy as np

from ropml.attribution.adapters import import_adapter_class
from ropml.attribution.adapters.keras_model import iterate_layers
from ropml.classifier import saved
from ropml.errors import InputError
from ropml.inference.external_model.protocol import ModelScores, is_raw_pixel_transform

# At inference, these keep the scale of the pixels.
GEOMETRIC_LAYERS = (
    keras.layers.InputLayer,
    keras.layers.CenterCrop,
    keras.layers.Cropping2D,
    keras.layers.Permute,
    keras.layers.Resizing,
    keras.layers.ZeroPadding2D,
)
MAX_CAUSE_LENGTH = 300  # Keras's errors quote the model's whole configuration


class KerasFile:
    """Implements `ModelFile` for a `.keras` or `.h5` file."""

    def __init__(self, path: Path) -> None:
        try:
            self.model = saved.load(path)  # in Keras's safe mode
        except Exception as error:  # the type depends on which part of the file is invalid
            cause = str(error).rpartition("Exception encountered: ")[2][:MAX_CAUSE_LENGTH]
            raise InputError(
                f"--model: {path} is not a Keras model that loads safely. Custom and Lambda layers "
                "are code, which ropml does not run from a file: ask for an ONNX export, or load "
                f"the model yourself and call ropml.attribute_by_intervention. Cause: {cause}"
            ) from error
        self.adapter = import_adapter_class(self.model)(self.model, [], [0])
        self.input_shape: tuple[int | None, ...] = ()
        self.takes_raw_pixels = False
        if inputs := getattr(self.model, "inputs", None):  # a subclassed model has none
            self.input_shape = tuple(inputs[0].shape[1:])
            self.takes_raw_pixels = inputs[0].dtype == "uint8" or _rescales_raw_pixels(self.model)

    def compute_scores(self, images: np.ndarray) -> ModelScores:
        outputs, logits, _, _ = self.adapter.run_model(images, with_gradients=False)
        output_type = self.adapter.output_type
        scores = outputs if output_type.activation is None else logits
        return ModelScores(scores.reshape(len(images), -1), output_type)

    def find_last_spatial_layer(self) -> str | None:
        """Return the path of the last layer whose output is a feature map or tokens, if any."""
        paths = [
            path
            for path, layer in iterate_layers(self.model)
            if len(getattr(getattr(layer, "output", None), "shape", ())) > 2
            and np.prod([size or 2 for size in layer.output.shape[1:-1]]) > 1
        ]
        return paths[-1] if paths else None


def _rescales_raw_pixels(model: keras.Model) -> bool:
    """Whether the first operation that changes pixel values is meant for a range of 0 to 255."""
    for layer in getattr(model, "operations", None) or model.layers:
        if isinstance(layer, keras.layers.Rescaling):
            return is_raw_pixel_transform(np.array(layer.scale), np.array(layer.offset))
        if isinstance(layer, keras.layers.Normalization):
            return is_raw_pixel_transform(offset=np.asarray(layer.mean))
        if not _keeps_pixel_scale(layer):
            return isinstance(layer, keras.Model) and _rescales_raw_pixels(layer)
    return False


def _keeps_pixel_scale(layer: keras.Operation) -> bool:
    if isinstance(layer, keras.Sequential):
        return all(map(_keeps_pixel_scale, layer.layers))
    return isinstance(layer, GEOMETRIC_LAYERS) or type(layer).__name__.startswith("Random")
