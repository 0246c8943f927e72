"""Inception-V1 as a backbone. Loading its weights does not import Keras."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ropml.classifier.architecture import INCEPTION_PROBE_LAYERS
from ropml.classifier.backbones.inception_weights import (
    SHA256,
    download_imagenet_weights,
    read_onnx,
)
from ropml.classifier.backbones.protocol import PretrainedWeights
from ropml.files import compute_checksum

if TYPE_CHECKING:
    import keras


class InceptionBackbone:
    """The `Backbone` for Inception-V1. Its weights file is in ONNX format."""

    def load_weights(self, path: Path | None) -> PretrainedWeights:
        path = path or download_imagenet_weights()
        arrays, sha256 = read_onnx(path), compute_checksum(path)
        return PretrainedWeights(arrays, sha256, "imagenet" if sha256 == SHA256 else "file")

    def build_model(
        self, weights: Mapping[str, np.ndarray], class_count: int, seed: int, input_size: int
    ) -> "keras.Model":
        from ropml.classifier.backbones.inception import build_inception

        return build_inception(weights, class_count, seed, input_size)

    def select_probe_layers(self, model: "keras.Model") -> list[str]:
        return list(INCEPTION_PROBE_LAYERS)
