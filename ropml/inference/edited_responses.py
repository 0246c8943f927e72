"""Rendering planned edits of photographs, measuring them, and collecting a model's outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from ropml.batching import split_into_batches
from ropml.classifier.inputs import InputSpec
from ropml.deidentification.surround import find_retina_mask
from ropml.editing import CURVATURE_FACTOR_RANGE, WIDTH_FACTOR_RANGE, UneditablePhotoError
from ropml.inference.measurement import measure_major_features
from ropml.inference.network_inputs import prepare_input
from ropml.inference.vessel_editing import create_editor_from_map, create_map_editor
from ropml.inference.vessel_maps import VesselMap
from ropml.intervention import MeasureRange
from ropml.intervention.design import (
    ERASED,
    ORIGINAL,
    SIGN_MEASURES,
    SIGNS,
    Edit,
    order_photos,
    plan_edits,
)
from ropml.intervention.nuisances import NUISANCES, RetinaPhoto
from ropml.measures.major_vessels import NO_MAJOR_VESSELS
from ropml.parallel import map_in_threads
from ropml.runtime.workers import Workers
from ropml.segmentation import Frame

BATCH_SIZE = 8
CONCURRENT_PHOTO_COUNT = 2  # one photograph's serial steps overlap with another's edits
FACTOR_LIMITS = {"tortuosity": CURVATURE_FACTOR_RANGE, "dilation": WIDTH_FACTOR_RANGE}
MEASURES = [*SIGNS, *NUISANCES]


@dataclass(eq=False)
class SegmentedPhoto:
    """A gradable photograph, with its vessels.

    Attributes:
        pixels: 8-bit RGB, as the model receives it.
        frame: Its field of view.
        vessel_map: Its vessels, in the working frame.
        deidentified_pixels: If `pixels` may show text, the copy that `vessel_map` comes from.
    """

    pixels: np.ndarray
    frame: Frame
    vessel_map: VesselMap
    deidentified_pixels: np.ndarray | None = None

    @cached_property
    def retina_photo(self) -> RetinaPhoto:
        return RetinaPhoto(self.pixels, find_retina_mask(self.pixels), 1 / self.frame.scale)

    def hide_text(self, edited: np.ndarray) -> np.ndarray:
        """Repeat the de-identification on an edit of `pixels`, without searching for text again."""
        if self.deidentified_pixels is None:
            return edited
        return np.where(self.deidentified_pixels == self.pixels, edited, self.deidentified_pixels)


PhotoLoader = Callable[[int], SegmentedPhoto]


@dataclass(frozen=True)
class ModelPipeline:
    """How a model is applied to edits.

    Attributes:
        segment: Returns an edited photograph's map. With None, the map itself is edited.
        predict: Returns the model's outputs for a batch. See `collect_responses` for threads.
        input_spec: What a batch holds. With None, it holds whole photographs.
    """

    segment: Callable[[np.ndarray], VesselMap] | None
    predict: Callable[[np.ndarray], np.ndarray]
    input_spec: InputSpec | None = None

    @property
    def sees_photo(self) -> bool:
        """Whether the photograph can affect the output, directly or through the segmenter."""
        return bool(self.segment) or not self.input_spec or self.input_spec.reads_photo


def select_photos(photos: pd.DataFrame, seed: int) -> list[int]:
    """Return the positions of the rows without a `problem`, in the order in which to sample."""
    positions = np.flatnonzero(photos["problem"] == "")
    candidates = photos.iloc[positions]
    return positions[order_photos(candidates["patient"], candidates.get("label"), seed)].tolist()


def measure_signs(vessel_map: VesselMap) -> dict[str, Any]:
    """Return each sign's measure and an empty `problem`, or only the `problem`."""
    features = {} if vessel_map.problem else measure_major_features(vessel_map)
    if not all(name in features for name in SIGN_MEASURES.values()):
        return {"problem": vessel_map.problem or NO_MAJOR_VESSELS}
    return {"problem": "", **{sign: features[name] for sign, name in SIGN_MEASURES.items()}}


def collect_responses(
    pipeline: ModelPipeline,
    load_photo: PhotoLoader,
    photos: pd.DataFrame,
    indices: Sequence[int],
    ranges: Mapping[str, MeasureRange],
    detailed_count: int,
    seed: int,
    workers: Workers | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, list[np.ndarray]]:
    """Edit photographs, and apply the model to every version.

    Args:
        pipeline: The model.
        load_photo: Returns the photograph at a position in `photos`. It runs in this process.
        photos: One row per photograph, with `problem` and the columns `MEASURES`.
        indices: The positions in `photos` to edit.
        ranges: The cohort's range of each of `MEASURES`.
        detailed_count: How many of the first `indices` get every edit. See `plan_edits`.
        seed: Seeds the editor's jitter and the joint edits.
        workers: Runs one task per photograph, for which `pipeline.segment` and `pipeline.predict`
            must be picklable and thread-safe. With None, `predict` runs on the caller's thread.

    Returns:
        `photos` with `is_edited` and the editor's problems, a table of the versions, and the
        model's output for each of its rows.
    """
    thread_count, workers = CONCURRENT_PHOTO_COUNT if workers else 1, workers or Workers()
    pipeline_handle = workers.broadcast(pipeline)
    problems: dict[int, str] = {}

    def iterate_tasks() -> Iterator[tuple[ModelPipeline, _EditTask]]:
        for rank, index in enumerate(indices):
            rng = np.random.default_rng([seed, index])
            values = {name: float(photos[name].iloc[index]) for name in MEASURES}
            edits = plan_edits(values, ranges, FACTOR_LIMITS, rank < detailed_count, rng)
            try:
                photo = load_photo(index)
            except UneditablePhotoError as error:
                problems[index] = error.problem
                continue
            yield pipeline_handle, _EditTask(index, photo, values, edits, int(rng.integers(2**31)))

    rows: list[dict[str, Any]] = []
    outputs: list[np.ndarray] = []
    results = workers.starmap(
        _run_edit_task, iterate_tasks(), n_jobs=thread_count, prefer="threads"
    )
    for result in tqdm(results, "Editing", len(indices), unit="photograph", disable=None):
        if result.problem:
            problems[result.photo_index] = result.problem
        outputs += result.outputs
        for edit, measured in result.measurements:
            # An edit that is not measured was planned within the range.
            in_range = edit.kind not in measured or ranges[edit.kind].contains(measured[edit.kind])
            row = {"photo": result.photo_index, **asdict(edit), "in_range": in_range, "problem": ""}
            rows.append(row | measured)
    photos = photos.assign(is_edited=np.isin(range(len(photos)), [row["photo"] for row in rows]))
    for index, problem in problems.items():
        photos.loc[photos.index[index], "problem"] = problem
    types = {"photo": int, **{field.name: field.type for field in fields(Edit)}}
    types |= {"in_range": bool, "problem": str, **dict.fromkeys(MEASURES, float)}
    return photos, pd.DataFrame(rows, columns=list(types)).astype(types), outputs


class _EditTask(NamedTuple):
    """One photograph, its value of each of `MEASURES`, and its planned edits."""

    photo_index: int
    photo: SegmentedPhoto
    values: dict[str, float]
    edits: list[Edit]
    seed: int


class _EditResult(NamedTuple):
    """Each edit's measurements and model output, or the `problem` that prevented all edits."""

    photo_index: int
    measurements: list[tuple[Edit, dict[str, Any]]]
    outputs: list[np.ndarray]
    problem: str = ""


def _run_edit_task(pipeline: ModelPipeline, task: _EditTask) -> _EditResult:
    try:
        renderer = _EditRenderer(pipeline, task.photo, task.seed)
    except UneditablePhotoError as error:
        return _EditResult(task.photo_index, [], [], error.problem)
    images, values = zip(*map_in_threads(renderer.render, task.edits, "Edits"), strict=True)
    measurements = [
        (edit, task.values if edit.kind == ORIGINAL else measured)
        for edit, measured in zip(task.edits, values, strict=True)
    ]
    batches = split_into_batches(images, BATCH_SIZE)
    outputs = [output for batch in batches for output in pipeline.predict(np.stack(batch))]
    return _EditResult(task.photo_index, measurements, outputs)


class _EditRenderer:
    """Renders one photograph's edits. They share `seed`, so its jitter cancels in a contrast."""

    def __init__(self, pipeline: ModelPipeline, photo: SegmentedPhoto, seed: int) -> None:
        self._pipeline, self._photo, self._seed = pipeline, photo, seed
        create_editor = create_editor_from_map if pipeline.segment else create_map_editor
        self._editor = create_editor(photo.pixels, photo.frame, photo.vessel_map)

    def render(self, edit: Edit) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the model's input, and what was measured on it."""
        photo, spec = self._photo, self._pipeline.input_spec
        if edit.kind == ORIGINAL and not spec:
            return photo.pixels, {}
        measured: dict[str, Any] = {}
        if edit.kind == ORIGINAL:
            vessel_map = photo.vessel_map.attach_photo(photo.pixels, photo.frame)
        elif self._pipeline.segment or edit.kind in NUISANCES:
            pixels, measured = self._edit_photo(edit)
            if not (spec or edit.is_measured):
                return pixels, measured
            segment = self._pipeline.segment  # without it, a nuisance keeps the user's mask
            vessel_map = segment(photo.hide_text(pixels)) if segment else photo.vessel_map
            if not segment or (spec and vessel_map.photo is None):  # or the edit hid the field
                vessel_map = vessel_map.attach_photo(pixels, photo.frame)
        else:
            vessel_map = self._edit_map(edit)
        if edit.is_measured and edit.kind != ORIGINAL:
            measured = measure_signs(vessel_map)
        return prepare_input(spec, vessel_map) if spec else pixels, measured

    def _edit_photo(self, edit: Edit) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the edited photograph, and for a nuisance its measured value."""
        if nuisance := NUISANCES.get(edit.kind):
            photo = self._photo.retina_photo
            pixels = nuisance.apply(photo, edit.amount)
            return pixels, {edit.kind: nuisance.measure(replace(photo, pixels=pixels))}
        if edit.kind == ERASED:
            return self._editor.erase(), {}
        return self._editor.edit(edit.width_factor, edit.curvature_factor, self._seed), {}

    def _edit_map(self, edit: Edit) -> VesselMap:
        """Edit the user's mask, and the photograph too if it is measured or classified."""
        if edit.kind == ERASED:
            pixels = self._editor.erase_map()
        else:
            pixels = self._editor.edit_map(edit.width_factor, edit.curvature_factor, self._seed)
        vessel_map = replace(self._photo.vessel_map, pixels=pixels)
        if not (edit.is_measured or self._pipeline.sees_photo):
            return vessel_map
        photo, retina_mask = self._edit_photo(edit)[0], self._photo.frame.retina_mask
        return replace(vessel_map, photo=photo, retina_mask=retina_mask)
