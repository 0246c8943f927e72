"""Attribution by intervention, for any model that maps photographs to logits."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ropml.deidentification import deidentify_photo
from ropml.editing import UneditablePhotoError
from ropml.errors import InputError
from ropml.images import ImageSource, read_photo
from ropml.inference.edited_responses import (
    MEASURES,
    ModelPipeline,
    SegmentedPhoto,
    collect_responses,
    measure_signs,
    select_photos,
)
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.view_policy import ViewPolicy, detect_view_policy
from ropml.intervention import Intervention, MeasureRange, analyze_responses
from ropml.intervention.log_odds import check_not_probabilities, read_logits
from ropml.intervention.nuisances import measure_nuisances
from ropml.parallel import map_in_threads
from ropml.segmentation import load_segmenter
from ropml.segmentation.quality import NO_RETINA

LOGGER = logging.getLogger(__name__)

PredictLogits = Callable[[np.ndarray], ArrayLike]


def attribute_by_intervention(
    predict_logits: PredictLogits,
    photos: Sequence[ImageSource] | np.ndarray,
    *,
    classes: Sequence[Any],
    groups: ArrayLike | None = None,
    seed: int = 0,
) -> Intervention:
    """Measure how a model responds when each photograph's vessels are bent, widened or erased.

    Args:
        predict_logits: Maps 8-bit RGB photographs of shape (photo_count, height, width, 3) to
            logits of shape (photo_count, class_count), or for two classes to the second one's
            logit. A batch holds up to 8 versions of one photograph, at its own size.
        photos: Paths or RGB arrays, of any sizes. Their range of each measure sets the doses. The
            model should not have been trained on them.
        classes: The class of each logit.
        groups: Each photograph's patient. With None, each photograph is its own patient.
        seed: Seeds the small shift that every vessel edit includes.

    Returns:
        The effects of tortuosity and dilation, in log-odds per standard deviation, and the other
        tables. Photographs that cannot be edited are logged, and listed in its `photos`.

    Raises:
        InputError: If an argument or the model's output is invalid, a photograph cannot be read,
            or fewer than two can be edited.

    Examples:
        >>> from ropml.synthetic import draw_retina
        >>> photos = [draw_retina(0.4, index / 2, seed=index).photo for index in range(3)]
        >>> def score_darkness(batch):  # one logit, for the second class
        ...     return -batch[..., 1].mean(axis=(1, 2))
        >>> result = attribute_by_intervention(score_darkness, photos, classes=["normal", "plus"])
        >>> effects = result.effects.set_index(["concept", "label"])["effect"]
        >>> bool(effects["dilation", "plus"] > 0)
        True
    """
    return run_intervention(predict_logits, photos, classes=classes, groups=groups, seed=seed)


def run_intervention(
    predict_logits: PredictLogits,
    photos: Sequence[ImageSource] | np.ndarray,
    *,
    classes: Sequence[Any],
    groups: ArrayLike | None = None,
    seed: int = 0,
    labels: ArrayLike | None = None,
    max_photos: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    views: ViewPolicy | None = None,
) -> Intervention:
    """As `attribute_by_intervention`, with more arguments.

    Args:
        predict_logits: See `attribute_by_intervention`.
        photos: See `attribute_by_intervention`.
        classes: See `attribute_by_intervention`.
        groups: See `attribute_by_intervention`.
        seed: Also seeds the sample.
        labels: Each photograph's class, for the separation. With None, the predicted one is used.
        max_photos: The size of the sample to edit, or None for all. All photographs set the doses.
        weights: A .keras file from the segmenter pipeline, or None for the bundled weights.
        views: The editable views. None accepts peripheral ones, and rimless ones if most are.
    """
    sources, class_names = _read_sources(photos), _read_classes(classes)
    if not callable(predict_logits):
        raise InputError(f"predict_logits must be callable, but is {predict_logits!r}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a non-negative integer, but is {seed!r}.")
    table = pd.DataFrame({"photo": range(len(sources))})
    table["patient"] = table["photo"] if groups is None else _read_column("groups", groups, table)
    if labels is not None:
        table["label"] = _read_column("labels", labels, table)
    mapper = VesselMapper(load_segmenter(weights), views or detect_view_policy(sources))
    is_single_logit = False

    def load_photo(index: int) -> SegmentedPhoto:
        pixels = read_photo(sources[index])
        # Text is hidden from the segmenter, which would trace it, but the model still sees it.
        deidentified = deidentify_photo(pixels, mirror_equivariant=mapper.policy.mirror_equivariant)
        (vessel_map,) = mapper.map_photos([(deidentified.pixels, None)])
        frame = vessel_map.find_frame(deidentified.pixels)
        if (problem := deidentified.problem or vessel_map.problem) or not frame:
            raise UneditablePhotoError(problem or NO_RETINA)
        return SegmentedPhoto(pixels, frame, vessel_map, deidentified.pixels)

    def measure_source(index: int) -> dict[str, Any]:
        try:
            photo = load_photo(index)
        except UneditablePhotoError as error:
            return {"problem": error.problem}
        return measure_signs(photo.vessel_map) | measure_nuisances(photo.retina_photo)

    def predict(batch: np.ndarray) -> np.ndarray:
        nonlocal is_single_logit
        output = predict_logits(batch)
        logits = read_logits(output, len(batch), len(class_names))
        is_single_logit = np.asarray(output).size == len(batch)
        if len(batch) > 1:
            check_not_probabilities(logits)
        return logits

    measurements = map_in_threads(measure_source, range(len(sources)), "Measuring")
    table = table.join(pd.DataFrame(measurements, columns=["problem", *MEASURES]))
    _check_editable_count(table)
    ranges = {name: MeasureRange.from_values(table[name]) for name in MEASURES}
    indices = select_photos(table, seed)[:max_photos]
    pipeline = ModelPipeline(mapper.map_edit, predict)
    table, edits, outputs = collect_responses(
        pipeline, load_photo, table, indices, ranges, len(indices), seed
    )
    _check_editable_count(table)
    if problems := _describe_problems(table):
        LOGGER.warning("%s. The result's `photos` lists them.", problems)
    logits = np.reshape(outputs, (-1, len(class_names)))
    if np.array_equal(logits, logits.clip(0, 1)) and (logits % 1).any():
        if is_single_logit:
            raise InputError(
                "predict_logits must return logits, but its one output is always from 0 to 1, as "
                "probabilities are. Return the value before the sigmoid. If it is a logit, return "
                "two columns, the first of zeros."
            )
        LOGGER.warning(
            "Every output of predict_logits is from 0 to 1. If those are probabilities, the "
            "effects are not in log-odds: return the values before the sigmoid."
        )
    result = analyze_responses(table, edits, logits, ranges, class_names)
    if problems := _describe_problems(result.edits, "edits were left out"):
        LOGGER.warning("%s. The result's `edits` lists them.", problems)
    return result


def _describe_problems(table: pd.DataFrame, outcome: str = "photographs cannot be edited") -> str:
    counts = table.loc[table["problem"] != "", "problem"].value_counts()
    details = "; ".join(f"{problem}: {count}" for problem, count in counts.items())
    return details and f"{counts.sum()} of {len(table)} {outcome} ({details})"


def _check_editable_count(photos: pd.DataFrame) -> None:
    if (photos["problem"] == "").sum() < 2:
        details = _describe_problems(photos) or f"received {len(photos)}"
        raise InputError(f"photos must include at least 2 editable photographs: {details}.")


def _read_sources(photos: Any) -> Any:
    """Return `photos` as something that is indexed by position, without reading a lazy sequence."""
    is_one_photo = isinstance(photos, np.ndarray) and photos.ndim == 3 and photos.shape[2] <= 4
    if is_one_photo or isinstance(photos, str | os.PathLike):
        raise InputError("photos must be a sequence of paths or arrays, but is a single one.")
    return photos if isinstance(photos, Sequence | np.ndarray) else list(photos)


def _read_classes(classes: Any) -> list[Any]:
    names = [] if isinstance(classes, str) else list(classes)
    if len(names) < 2 or len(set(map(str, names))) < len(names):
        raise InputError(f"classes must list at least 2 distinct classes, but is {classes!r}.")
    return names


def _read_column(name: str, values: Any, photos: pd.DataFrame) -> pd.Series:
    column = pd.Series(list(values))
    if len(column) != len(photos) or column.isna().any():
        raise InputError(
            f"{name} must have a value for each of the {len(photos)} photographs, but has "
            f"{len(column)} entries, of which {column.isna().sum()} are missing."
        )
    return column
