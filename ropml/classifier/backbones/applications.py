"""The networks of `keras.applications` as backbones."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from ropml.classifier.architecture import INPUT_SIZE
from ropml.classifier.backbones.classification_head import add_classification_head
from ropml.classifier.backbones.keras_state import reset_keras_state
from ropml.classifier.backbones.protocol import PretrainedWeights
from ropml.classifier.freezing import select_spaced_cut_layers
from ropml.errors import InputError
from ropml.files import compute_checksum

APPLICATION_NAMES = [name for name in dir(keras.applications) if name[0].isupper()]
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class ApplicationBackbone:
    """The `Backbone` for one of APPLICATION_NAMES. Its weights file omits the top layers."""

    name: str

    def load_weights(self, path: Path | None) -> PretrainedWeights:
        try:
            extractor = self._build_feature_extractor(str(path or "imagenet"), INPUT_SIZE)
        except Exception as error:  # Keras reports a failed download as a bare Exception
            raise InputError(
                f"The weights of {self.name} could not be read from {path or 'the internet'} "
                f"({type(error).__name__}). Put Keras's weights file for include_top=False in the "
                "study's weights directory, and set classifier.weights to its path."
            ) from error
        # EfficientNet's files store the standard deviation as the variance. Keras corrects that
        # with a layer that it adds only for `weights="imagenet"`.
        for layer in _find_normalization_layers(extractor):
            if np.allclose(layer.adapt_variance.numpy(), IMAGENET_DEVIATION):
                layer.adapt_variance.assign(IMAGENET_DEVIATION**2)
        arrays = {str(index): weight for index, weight in enumerate(extractor.get_weights())}
        if path is None:
            return PretrainedWeights(arrays, None, "imagenet")
        return PretrainedWeights(arrays, compute_checksum(path), "file")

    def build_model(
        self, weights: Mapping[str, np.ndarray], class_count: int, seed: int, input_size: int
    ) -> keras.Model:
        reset_keras_state(seed)
        try:
            extractor = self._build_feature_extractor(None, input_size)
        except ValueError as error:
            raise InputError(
                f"params.yaml: classifier.input_size is {input_size}, which {self.name} rejects: "
                f"{error}"
            ) from error
        if weights:
            extractor.set_weights([weights[str(index)] for index in range(len(weights))])
            for layer in _find_normalization_layers(extractor):
                layer.finalize_state()  # otherwise it ignores its weights until it is reloaded
        logits = add_classification_head(extractor.output, class_count, seed)
        return keras.Model(extractor.inputs[0], logits, name=self.name)

    def select_probe_layers(self, model: keras.Model) -> list[str]:
        return select_spaced_cut_layers(model)

    def _build_feature_extractor(self, weights: str | None, input_size: int) -> keras.Model:
        """Build the network without its top layers, and with its preprocessing in the graph."""
        constructor, shape = getattr(keras.applications, self.name), (input_size, input_size, 3)
        # Each `preprocess_input` is an affine map per channel, in some after reordering RGB to BGR.
        preprocess = sys.modules[constructor.__module__].preprocess_input
        black, white, red = preprocess(np.array([[[0.0, 0, 0], [255, 255, 255], [255, 0, 0]]]))[0]
        image = keras.Input(shape, name="image")
        if np.argmax(red - black) == 2:  # the network expects BGR
            image = keras.ops.flip(image, axis=-1)
        scale, offset = ((white - black) / 255).tolist(), black.tolist()
        image = keras.layers.Rescaling(scale, offset, name="centre")(image)
        return constructor(
            include_top=False, weights=weights, input_tensor=image, input_shape=shape
        )


def _find_normalization_layers(model: keras.Model) -> list[keras.layers.Normalization]:
    """Return the layers whose weights include the pixels' mean and variance."""
    return [
        layer
        for layer in model.layers
        if isinstance(layer, keras.layers.Normalization) and layer.weights
    ]
