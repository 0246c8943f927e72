"""What is known about a model before the labels are consulted."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ropml.classifier import saved
from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.inference.external_model.preprocessing import VESSEL_MAP
from ropml.inference.vessel_maps import SEGMENTER_FILE_NAME
from ropml.segmentation import BUNDLED_WEIGHTS
from ropml.study import paths


@dataclass(frozen=True)
class ModelSettings:
    """The options of `ropml explain` that describe the model. None means unknown."""

    input: str | None = None
    scaling: str | None = None
    channel_order: str | None = None
    resize: str | None = None
    interpolation: str | None = None
    outputs: tuple[str, ...] = ()
    output_type: str | None = None
    input_shape: str | None = None
    weights: Path | None = None
    layer: str | None = None
    skip_label_check: bool = False


def find_model_card(model_path: Path) -> saved.ModelCard | None:
    """Return the model card beside a study's classifier, or None for any other model."""
    if model_path.suffix != ".keras" or not model_path.with_suffix(".json").is_file():
        return None
    try:
        return saved.read_model_card(model_path)
    except InputError:  # another program's JSON file
        return None


def apply_model_card(
    settings: ModelSettings, card: saved.ModelCard, model_path: Path
) -> ModelSettings:
    """Return `settings` with the preprocessing, classes and segmenter of a study's classifier."""
    if card.input != "vessels":
        raise InputError(
            f"{model_path} takes the input {card.input!r} in its study's working frame, which "
            "`ropml explain` does not reproduce. That study's report explains it, and "
            "`ropml evaluate` tests it on another cohort."
        )
    if card.uses_masks:
        raise InputError(
            f"{model_path} was trained on its study's own masks, and is not valid for a "
            "segmenter's maps. That study's report explains it."
        )
    study_weights = model_path.parent / paths.SEGMENTER.name / SEGMENTER_FILE_NAME
    weights = settings.weights or (study_weights if study_weights.is_file() else None)
    if compute_checksum(weights or BUNDLED_WEIGHTS) != card.segmenter_sha256:
        raise InputError(
            f"{model_path} was trained on another segmenter's maps. Give that segmenter with "
            f"--weights: it is {paths.SEGMENTER / SEGMENTER_FILE_NAME} in the model's study."
        )
    settings = replace(settings, outputs=settings.outputs or tuple(card.classes), weights=weights)
    return apply_declared_values(
        settings, input=VESSEL_MAP, scaling="0-255", resize="stretch", interpolation="area"
    )


def apply_declared_values(settings: ModelSettings, **values: Any) -> ModelSettings:
    """Return `settings` with `values` from the model's files, which no option may contradict."""
    for name, value in values.items():
        if (option_value := getattr(settings, name)) not in (None, value):
            raise InputError(
                f"{format_option(name)} {option_value} contradicts the model's own files, which "
                f"show that it is {value}. Omit the option."
            )
    return replace(settings, **values)


def format_option(field: str) -> str:
    """Return the command-line option of a field of `ModelSettings`."""
    return "--" + field.replace("_", "-")
