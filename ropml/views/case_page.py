"""The images and the page that show one photograph's results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ropml.classifier.inputs import InputSpec
from ropml.classifier.saved import ModelCard
from ropml.errors import InputError
from ropml.images import read_photo
from ropml.inference.case_explanation import CaseExplanation
from ropml.inference.cases import CaseResult, ConceptResult
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import STUDY_CATALOGUE
from ropml.segmentation import Frame, draw_overlay, find_frame
from ropml.views.case_explanation import ExplanationView, crop_to_retina, draw_signed_values
from ropml.views.pages import encode_image, render_page

HEATMAP_SIZE = 240  # pixels
MAX_CACHED_NEIGHBOURS = 1024  # about 60 kB each


@dataclass(frozen=True, eq=False)
class CaseView:
    """What case.html needs in order to show `result`. Images are uint8 arrays.

    Attributes:
        result: The photograph's results.
        title: The photograph's name on the page.
        label: Its reference grade, or None if it has none.
        explanation: The result of `explain_case`.
    """

    result: CaseResult
    title: str
    label: str | None = None
    explanation: CaseExplanation | None = None

    @property
    def explanation_view(self) -> ExplanationView | None:
        if not (self.explanation and self.result.frame):
            return None
        return ExplanationView(self.result, self.explanation, self.result.frame)

    def draw_images(self) -> list[np.ndarray]:
        """Return the photograph, its overlay and its vessel map, or nothing without a retina."""
        result = self.result
        if not result.frame:
            return []
        return _draw_working_images(result.working_photo, result.frame, result.vessel_map)

    def draw_heatmaps(self, spec: InputSpec) -> dict[str, np.ndarray]:
        """Return the predicted class's sensitivity map for each concept, on a common scale."""
        if not (classification := self.result.classification):
            return {}
        sensitivity_maps = {
            concept.name: concept.compute_display_map(classification.predicted_class, spec)
            for concept in self.result.concepts
        }
        magnitudes = np.abs(list(sensitivity_maps.values()))
        scale = np.fmax.reduce(magnitudes, axis=None, initial=0) or 1
        size = (HEATMAP_SIZE, HEATMAP_SIZE)
        vessels = cv2.resize(self.result.vessel_map.pixels, size, interpolation=cv2.INTER_AREA)
        return {
            name: draw_signed_values(cv2.resize(np.nan_to_num(values / scale), size), vessels)
            for name, values in sensitivity_maps.items()
        }

    def encode_neighbour(self, image_id: str | None) -> str | None:
        """Return a data URI of a neighbour's working photograph, or None if it is unavailable."""
        opinion = self.result.second_opinion
        if not (opinion and image_id and image_id in opinion.neighbour_paths):
            return None
        try:
            return _encode_working_photo(opinion.neighbour_paths[image_id].absolute())
        except InputError:  # a corrupt illustration must not discard a batch's grades
            return None

    @cached_property
    def sensitivity_scale(self) -> float:
        """The largest absolute sensitivity, which sets the scale of the bars."""
        concepts = self.result.concepts
        magnitudes = [abs(value) for item in concepts for value in item.sensitivities.values()]
        return float(np.fmax.reduce(magnitudes, initial=0)) or 1.0

    @staticmethod
    def get_unit(concept: ConceptResult) -> str | None:
        """Return a vessel feature's unit, or None for a column of the grading sheet."""
        return STUDY_CATALOGUE[concept.name].unit if concept.name in STUDY_CATALOGUE else None

    @staticmethod
    def compute_position(concept: ConceptResult, value: float) -> float:
        """Locate `value`, in percent, on an axis that spans the training set and this case."""
        minimum, maximum = concept.training_bounds
        low, high = np.fmin(minimum, concept.value), np.fmax(maximum, concept.value)
        return round(float(2 + 96 * (value - low) / (high - low or 1)), 1)


def write_case_page(
    path: Path, case: CaseView, card: ModelCard, concept_metadata: Mapping[str, Any]
) -> None:
    """Write the page for one photograph. `concept_metadata` is the study's concepts.json."""
    render_page("prediction.html", path, case=case, card=card, concept_metadata=concept_metadata)


def draw_segmentation(
    photo: np.ndarray, frame: Frame | None, vessel_map: VesselMap
) -> list[np.ndarray]:
    """Return `photo`, its overlay and the vessel map in the working frame, if there is one."""
    return _draw_working_images(frame.to_working(photo), frame, vessel_map) if frame else []


def _draw_working_images(
    photo: np.ndarray, frame: Frame, vessel_map: VesselMap
) -> list[np.ndarray]:
    pixels = vessel_map.pixels
    overlay = draw_overlay(photo, pixels > 127, vessel_map.disc, vessel_map.disc_diameter)
    return [crop_to_retina(image, frame) for image in (photo, overlay, pixels)]


@lru_cache(MAX_CACHED_NEIGHBOURS)
def _encode_working_photo(path: Path) -> str | None:
    """A study's photograph is named by a hash of its pixels, so an entry cannot become stale."""
    photo = read_photo(path)
    frame = find_frame(photo)
    return encode_image(crop_to_retina(frame.to_working(photo), frame)) if frame else None
