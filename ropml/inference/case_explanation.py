"""Why one photograph has its grade, found by editing its vessels and classifying it again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ropml.editing import CURVATURE_FACTOR_RANGE, WIDTH_FACTOR_RANGE, UneditablePhotoError
from ropml.inference.cases import CaseResult
from ropml.inference.edit_search import SHAM, EditSpace, Factors, find_smallest_edit
from ropml.inference.local_measures import compute_local_measures
from ropml.inference.measurement import measure_major_features
from ropml.inference.vessel_editing import create_editor_from_map, create_map_editor
from ropml.inference.vessel_maps import VesselMap
from ropml.intervention import compute_log_odds
from ropml.measures.major_vessels import QUADRANTS
from ropml.segmentation import WORKING_SIZE, Frame
from ropml.study.sign_reference import MeasureReference, SignReference, read_sign_reference

if TYPE_CHECKING:
    from ropml.inference.predictor import Predictor

EDIT_SEED = 0
# In the order of `Factors`.
FACTOR_RANGES = {"major_width": WIDTH_FACTOR_RANGE, "major_tortuosity": CURVATURE_FACTOR_RANGE}


@dataclass(frozen=True)
class SmallestEdit:
    """The smallest edit found that changes the predicted class, to `predicted_class`."""

    factors: Factors
    predicted_class: str
    probability: float
    vessel_map: VesselMap  # with the edited photograph


@dataclass(frozen=True)
class EditResults:
    """The classifier's responses to edits. Each is compared with the sham edit's.

    Attributes:
        score_classes: The score is the log-odds of the first against the second, or if that is
            None, against all others.
        score: The unedited photograph's.
        sham_score: After the sham edit.
        joint_score: After editing both measures to the reference medians.
        contributions: By measure, the score that is lost by editing it to the reference median.
            Each is the mean with and without the other's edit, so they add up to the joint loss.
        edited_values: The major measures after the joint edit, which can miss the medians.
        quadrant_contributions: The score that is lost by the joint edit in one quadrant alone.
        centre: Where the quadrants meet, in working pixels: the disc, or else the field's centre.
        min_factors: The lowest factors that the search could use.
        max_factors: The highest.
        smallest_edit: None if no edit that was tried changes the class.
        edits_mask: Whether the user's mask was edited, and not the photograph segmented again.
    """

    score_classes: tuple[str, str | None]
    score: float
    sham_score: float
    joint_score: float
    contributions: Mapping[str, float]
    edited_values: Mapping[str, float]
    quadrant_contributions: Mapping[str, float]
    centre: tuple[float, float]
    min_factors: Factors
    max_factors: Factors
    smallest_edit: SmallestEdit | None
    edits_mask: bool


@dataclass(frozen=True, eq=False)
class CaseExplanation:
    """The signs of one gradable photograph, and their part in its grade.

    Attributes:
        local_measures: The result of `compute_local_measures`.
        reference: The training set's measures, or None if the study's model predates them.
        edits: None if the photograph was not edited.
        problem: Why it could not be edited, or "".
    """

    local_measures: Mapping[str, np.ndarray]
    reference: SignReference | None
    edits: EditResults | None = None
    problem: str = ""


def explain_case(
    predictor: "Predictor", result: CaseResult, with_edits: bool = True
) -> CaseExplanation | None:
    """Explain the `result` of `predictor`, or return None if it has no classification."""
    if not (result.classification and result.frame):
        return None
    reference = read_sign_reference(predictor.concept_metadata)
    local_measures = compute_local_measures(result.vessel_map, result.measurement.segments)
    explanation = CaseExplanation(local_measures, reference)
    if not (reference and with_edits):
        return explanation
    if not FACTOR_RANGES.keys() <= result.measurement.features.keys() & reference.measures.keys():
        return replace(explanation, problem="no major vessel was measured")
    try:
        apply_edit = cache(create_edit_function(predictor, result, result.frame))
        return replace(
            explanation, edits=_compute_edit_results(predictor, result, reference, apply_edit)
        )
    except UneditablePhotoError as error:
        return replace(explanation, problem=error.problem)


def create_edit_function(
    predictor: "Predictor", result: CaseResult, frame: Frame
) -> Callable[[Factors], VesselMap]:
    """Return a function from factors to the edited map, with its photograph, of `result`."""
    if predictor.card.uses_masks:
        map_editor = create_map_editor(result.photo, frame, result.vessel_map)
        vessel_map = result.vessel_map.attach_photo(result.photo, frame)
        return lambda factors: replace(
            vessel_map,
            pixels=map_editor.edit_map(*factors, EDIT_SEED),
            photo=map_editor.edit(*factors, EDIT_SEED),
        )
    editor = create_editor_from_map(result.photo, frame, result.vessel_map)

    def edit_photo(factors: Factors) -> VesselMap:
        vessel_map = predictor.segment_edit(editor.edit(*factors, EDIT_SEED))
        if not vessel_map.pixels.any():
            raise UneditablePhotoError("no vessel was found in an edited copy")
        return vessel_map

    return edit_photo


def _compute_edit_results(
    predictor: "Predictor",
    result: CaseResult,
    reference: SignReference,
    apply_edit: Callable[[Factors], VesselMap],
) -> EditResults:
    assert result.classification
    classes, ordered = predictor.card.classes, predictor.card.ordered
    class_index = classes.index(result.classification.predicted_class)

    def predict_logits(vessel_map: VesselMap) -> np.ndarray:
        return np.log(predictor.classify_map(vessel_map))

    @cache
    def get_logits(factors: Factors) -> np.ndarray:
        return predict_logits(apply_edit(factors))

    def compute_score(logits: np.ndarray) -> float:
        return float(logits[-1] - logits[0] if ordered else compute_log_odds(logits)[class_index])

    def compute_margin(factors: Factors) -> float:
        logits = get_logits(factors)
        return float(logits[class_index] - np.delete(logits, class_index).max())

    measures = [reference.measures[name] for name in FACTOR_RANGES]
    values = np.array([result.measurement.features[name] for name in FACTOR_RANGES])
    space = _define_edit_space(measures, values)
    median_factors = space.clip_factors([measure.median for measure in measures] / values)
    single_factors = (median_factors[0], 1.0), (1.0, median_factors[1])
    sham, width_only, curvature_only, joint = (
        compute_score(get_logits(factors)) for factors in (SHAM, *single_factors, median_factors)
    )
    width_contribution = (sham - width_only + curvature_only - joint) / 2

    centre = result.vessel_map.disc or ((WORKING_SIZE - 1) / 2,) * 2
    sham_map, joint_map = (apply_edit(factors) for factors in (SHAM, median_factors))
    quadrant_contributions = {
        name: sham - compute_score(predict_logits(_merge_maps(mask, joint_map, sham_map)))
        for name, mask in _build_quadrant_masks(centre).items()
    }

    doses = (np.array(median_factors) - 1) / space.factor_steps
    changes = [compute_margin(factors) - compute_margin(SHAM) for factors in single_factors]
    slopes = np.divide(changes, doses, out=np.zeros(2), where=doses != 0)
    smallest_edit = None
    if factors := find_smallest_edit(compute_margin, space, slopes):
        logits = get_logits(factors)
        smallest_edit = SmallestEdit(
            factors, classes[logits.argmax()], float(np.exp(logits.max())), apply_edit(factors)
        )
    contributions = width_contribution, sham - joint - width_contribution
    return EditResults(
        score_classes=(classes[-1], classes[0]) if ordered else (classes[class_index], None),
        score=compute_score(np.log(list(result.classification.probabilities.values()))),
        sham_score=sham,
        joint_score=joint,
        contributions=dict(zip(FACTOR_RANGES, contributions, strict=True)),
        edited_values=measure_major_features(apply_edit(median_factors)),
        quadrant_contributions=quadrant_contributions,
        centre=centre,
        min_factors=space.clip_factors(space.min_factors),
        max_factors=space.clip_factors(space.max_factors),
        smallest_edit=smallest_edit,
        edits_mask=predictor.card.uses_masks,
    )


def _define_edit_space(measures: Sequence[MeasureReference], values: np.ndarray) -> EditSpace:
    ranges = [measure.training_range for measure in measures]
    min_factors, max_factors = np.transpose(
        [
            training_range.get_factor_limits(value, limits)
            for training_range, value, limits in zip(
                ranges, values, FACTOR_RANGES.values(), strict=True
            )
        ]
    )
    return EditSpace(min_factors, max_factors, [item.sd for item in ranges] / values)


def _merge_maps(mask: np.ndarray, inside: VesselMap, outside: VesselMap) -> VesselMap:
    """Return `outside` with the map and the photograph of `inside` where `mask` is true."""
    assert inside.photo is not None and outside.photo is not None  # every edit has one
    return replace(
        outside,
        pixels=np.where(mask, inside.pixels, outside.pixels),
        photo=np.where(mask[..., None], inside.photo, outside.photo),
    )


def _build_quadrant_masks(centre: tuple[float, float]) -> dict[str, np.ndarray]:
    rows, columns = np.indices((WORKING_SIZE, WORKING_SIZE), sparse=True)
    return {
        name: ((columns > centre[0]) == (x_sign > 0)) & ((rows > centre[1]) == (y_sign > 0))
        for name, (x_sign, y_sign) in QUADRANTS.items()
    }
