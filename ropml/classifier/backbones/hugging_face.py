"""Models from Hugging Face or from a directory as backbones, converted by KerasHub."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import keras_hub
import numpy as np
from safetensors.numpy import save_file

from ropml.classifier.backbones.checkpoints import SAFETENSORS_NAME, Checkpoint, download_model
from ropml.classifier.backbones.classification_head import add_classification_head
from ropml.classifier.backbones.keras_state import reset_keras_state
from ropml.classifier.backbones.protocol import (
    ARCHITECTURE_KEY,
    PretrainedWeights,
    has_random_weights,
)
from ropml.classifier.backbones.stages import Stage, chain_layers, select_stage_ends, split_network
from ropml.classifier.backbones.transformer import build_transformer_stages
from ropml.classifier.backbones.transformer_weights import (
    POSITIONS_KEY,
    convert_transformer,
    resize_positions,
)
from ropml.classifier.freezing import select_spaced_cut_layers
from ropml.errors import InputError
from ropml.files import compute_checksum

# KerasHub's argument for the input's shape, by the start of timm's name for the architecture.
SHAPE_ARGUMENTS = {"resnet": "image_shape", "efficientnet": "input_shape"}


@dataclass(frozen=True)
class HuggingFaceBackbone:
    """The `Backbone` for a repository's name. Its weights are a directory in that layout.

    The arrays include the configuration, so building needs neither the network nor the directory.
    """

    name: str

    def load_weights(self, path: Path | None) -> PretrainedWeights:
        checkpoint = Checkpoint.from_directory(path or download_model(self.name))
        tensors, config = checkpoint.read_tensors(), checkpoint.config
        if not _find_shape_argument(config):
            tensors, config = convert_transformer(tensors, config, self.name)
        architecture = json.dumps({"config": config, **checkpoint.get_normalization()})
        return PretrainedWeights(
            tensors | {ARCHITECTURE_KEY: np.array(architecture.encode())},
            compute_checksum(checkpoint.path),
            "file" if path else "published",
        )

    def build_model(
        self, weights: Mapping[str, np.ndarray], class_count: int, seed: int, input_size: int
    ) -> keras.Model:
        reset_keras_state(seed)
        architecture = json.loads(weights[ARCHITECTURE_KEY].item())
        config, shape = architecture["config"], (input_size, input_size, 3)
        tensors = {name: weights[name] for name in weights if name != ARCHITECTURE_KEY}
        if shape_argument := _find_shape_argument(config):
            backbone = self._load_backbone(config, tensors, **{shape_argument: shape})
            logits = add_classification_head(backbone.output, class_count, seed)
            model = keras.Model(backbone.inputs, logits)
            stage_ends = select_stage_ends(model, select_spaced_cut_layers(model))
            networks = split_network(model, stage_ends)
        else:
            grid_size, remainder = divmod(input_size, patch_size := config["patch_size"])
            if remainder:
                raise InputError(
                    f"params.yaml: classifier.input_size must be a multiple of {patch_size} for "
                    f"{self.name}, received {input_size}. Try {input_size - remainder}."
                )
            if not has_random_weights(weights):
                tensors[POSITIONS_KEY] = resize_positions(tensors[POSITIONS_KEY], grid_size)
            backbone = self._load_backbone(config | {"image_size": input_size}, tensors)
            networks = build_transformer_stages(backbone)
        mean, deviation = np.array(architecture["mean"]), np.array(architecture["deviation"])
        scale, offset = (1 / 255 / deviation).tolist(), (-mean / deviation).tolist()
        layers = [
            keras.layers.Rescaling(scale, offset, name="centre"),
            *(Stage(network, name=name) for name, network in networks.items()),
        ]
        # Keras rejects a slash in a name, and a directory's path is no part of the model.
        return chain_layers(layers, shape, class_count, seed, "hugging_face")

    def select_probe_layers(self, model: keras.Model) -> list[str]:
        return select_spaced_cut_layers(model)

    def _load_backbone(
        self, config: Mapping[str, Any], tensors: dict[str, np.ndarray], **arguments: Any
    ) -> Any:
        """Build a KerasHub backbone, with random weights if `tensors` is empty."""
        with TemporaryDirectory() as directory:  # KerasHub converts only from files
            Path(directory, "config.json").write_text(json.dumps(config), encoding="utf-8")
            contiguous = {name: np.ascontiguousarray(value) for name, value in tensors.items()}
            save_file(contiguous, Path(directory, SAFETENSORS_NAME))
            try:
                return keras_hub.models.Backbone.from_preset(
                    directory, load_weights=bool(tensors), **arguments
                )
            except Exception as error:  # KerasHub and safetensors raise unrelated types
                raise InputError(f"KerasHub cannot load {self.name}: {error}") from error


def _find_shape_argument(config: Mapping[str, Any]) -> str | None:
    """Return the entry of SHAPE_ARGUMENTS for a convolutional network, or else None."""
    architecture = str(config.get("architecture"))
    names = (name for prefix, name in SHAPE_ARGUMENTS.items() if architecture.startswith(prefix))
    return next(names, None)
