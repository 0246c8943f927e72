"""The registry of backbones, keyed by the value of `classifier.network`."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np

from ropml.classifier.architecture import INCEPTION
from ropml.classifier.backbones.inception_backbone import InceptionBackbone
from ropml.classifier.backbones.protocol import ARCHITECTURE_KEY, Backbone
from ropml.classifier.inputs import DEFAULT_INPUT_SPEC, InputSpec
from ropml.classifier.saved import InitialWeights
from ropml.errors import InputError
from ropml.runtime.process import import_keras

if TYPE_CHECKING:
    import keras

BACKBONES: dict[str, Backbone] = {INCEPTION: InceptionBackbone()}


def get_backbone(name: str) -> Backbone:
    """Look `name` up in BACKBONES. Hugging Face's and `keras.applications`' names import Keras.

    Raises:
        InputError: If `name` is none of those.
    """
    if name in BACKBONES:
        return BACKBONES[name]
    import_keras()
    if is_hugging_face_name(name):
        from ropml.classifier.backbones.hugging_face import HuggingFaceBackbone

        return HuggingFaceBackbone(name)
    from ropml.classifier.backbones.applications import APPLICATION_NAMES, ApplicationBackbone

    if name in APPLICATION_NAMES:
        return ApplicationBackbone(name)
    suggestions = get_close_matches(name, [*BACKBONES, *APPLICATION_NAMES], cutoff=0)
    raise InputError(
        f"params.yaml: classifier.network must be {', '.join(BACKBONES)}, a name in "
        "keras.applications, a Hugging Face model such as facebook/dinov2-small or a directory "
        f"such as weights/NAME, received {name!r}. Try {', '.join(suggestions)}."
    )


def is_hugging_face_name(name: str) -> bool:
    """Return whether `name` is a repository, or the path of a directory in that layout."""
    return "/" in name or "\\" in name


def load_initial_weights(
    name: str, source: str | Path = "auto", is_synthetic: bool = False
) -> tuple[dict[str, np.ndarray], InitialWeights]:
    """Return the arrays for `build_network`, and their provenance.

    Args:
        name: A value of `classifier.network`.
        source: `auto`, `imagenet`, `random`, or the path of a weights file.
        is_synthetic: Whether the retinas are drawn. `auto` is then `random`, except for a model
            from Hugging Face, so that the demo needs no download.

    Raises:
        InputError: If the weights are unavailable, corrupt, or those of another network.
    """
    backbone, path = get_backbone(name), source if isinstance(source, Path) else None
    if is_hugging_face_name(name):
        if path:
            raise InputError(
                f"params.yaml: classifier.weights must be auto or random for {name}, received "
                f"{str(path)!r}. For your own weights, set classifier.network to their directory."
            )
        path = Path(name).expanduser() if _is_local_path(name) else None
    elif source == "random" or (source == "auto" and is_synthetic):
        return {}, InitialWeights(kind="random")
    arrays, sha256, kind = backbone.load_weights(path)
    if source == "random":
        return {ARCHITECTURE_KEY: arrays[ARCHITECTURE_KEY]}, InitialWeights(kind="random")
    return arrays, InitialWeights(kind=kind, sha256=sha256)


def build_network(
    name: str,
    weights: Mapping[str, np.ndarray],
    class_count: int,
    seed: int,
    precision: str = "float32",
    spec: InputSpec = DEFAULT_INPUT_SPEC,
) -> "keras.Model":
    """Build the backbone `name`'s classifier of `spec`, under the dtype policy `precision`.

    Raises:
        InputError: If there is no such backbone, or it cannot take `spec.size`.
    """
    import keras

    from ropml.classifier.backbones.stages import build_fused_model

    backbone, previous_policy = get_backbone(name), keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        model = backbone.build_model(weights, class_count, seed, spec.size)
        if spec.kind == "fused":
            return build_fused_model(model, backbone.select_probe_layers(model), spec, seed)
        return model
    finally:
        keras.config.set_dtype_policy(previous_policy)


def select_probe_layers(name: str, model: "keras.Model") -> list[str]:
    """Return the default layers for concept vectors in a `model` of the backbone `name`."""
    return get_backbone(name).select_probe_layers(model)


def _is_local_path(name: str) -> bool:
    """A misspelt directory, such as weights/NAME, must not be requested from Hugging Face."""
    parts = PureWindowsPath(name).parts  # splits at both kinds of slash
    is_repository = len(parts) == 2 and name[0].isalnum() and "\\" not in name and ":" not in name
    return not is_repository or parts[0] == "weights" or Path(name).is_dir()
