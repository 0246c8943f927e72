"""Grading, explaining and editing photographs with a study's models, independent of HTTP."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ropml.classifier.evaluation import build_prediction_table
from ropml.classifier.saved import read_model_card
from ropml.cohort.store import get_image_path
from ropml.errors import InputError
from ropml.images import read_mask, read_photo
from ropml.inference.edit_search import SHAM, Factors
from ropml.parallel import run_tasks_concurrently
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.study import paths
from ropml.study.protocol import EvaluationSplit
from ropml.study.staleness import find_stale_reason

if TYPE_CHECKING:
    from ropml.api.grading import GradedPhoto, PhotoGrader
    from ropml.inference.cases import CaseResult
    from ropml.inference.predictor import Predictor
    from ropml.inference.second_opinion import SecondOpinion, SecondOpinionModel
    from ropml.inference.vessel_maps import VesselMap

CACHED_CASE_COUNT = 4
CACHED_FOLD_COUNT = 6
MASKS_REQUIRED = (
    "The model was trained on your own vessel masks, so a photograph outside the study needs one. "
    "Use `ropml predict --masks`."
)
# The files that `find_stale_reason` reads.
STALENESS_PATTERNS = ("*.dvc", "dvc.lock", "params.yaml", "data/*.dvc", "weights/*.dvc", "model/*")


class StaleModelError(InputError):
    """The study changed after its model was trained or loaded."""


@dataclass(frozen=True, eq=False)
class EditedPhoto:
    """A photograph with edited vessels, and its grade.

    Attributes:
        pixels: uint8 RGB, of the original's size.
        prediction: Its row of `build_prediction_table`.
        sham_prediction: The same after an edit with factors of 1, which is the baseline.
        is_in_training_range: Whether the edited measures stay within the training set's.
    """

    pixels: np.ndarray
    prediction: Mapping[Any, Any]
    sham_prediction: Mapping[Any, Any]
    is_in_training_range: bool


class GradingService:
    """A study's models, loaded on first use. Calls from several threads run one at a time.

    Args:
        study_directory: A directory that contains the study's `model` directory.
        rectangular_field: Whether to accept images without a rim, even if the study does not.
        allow_stale: Whether to grade new photographs with a model that is out of date.

    Attributes:
        uses_masks: Whether the study was trained on the user's vessel masks.
    """

    def __init__(
        self, study_directory: Path, rectangular_field: bool = False, allow_stale: bool = False
    ) -> None:
        self.study_directory = study_directory
        self.card = read_model_card(study_directory / paths.CLASSIFIER)
        self._rectangular_field, self._allow_stale = rectangular_field, allow_stale
        self.uses_masks = self.card.uses_masks
        self._lock = RLock()
        self._grader: PhotoGrader | None = None
        self._model_fingerprint: str | None = None  # of the loaded files
        self._load_stale_reason = lru_cache(1)(self._compute_stale_reason)
        self._load_case = lru_cache(CACHED_CASE_COUNT)(self._compute_case)
        self._load_predictor = lru_cache(CACHED_FOLD_COUNT)(self._create_predictor)
        self._load_opinion_model = lru_cache(CACHED_FOLD_COUNT)(self._create_opinion_model)
        self._load_editor = lru_cache(CACHED_CASE_COUNT)(self._create_editor)

    @property
    def grader(self) -> "PhotoGrader":
        """The object that `ropml predict` also calls. Once loaded, it needs no lock."""
        if self._grader is None:
            with self._lock:
                self._grader = self._grader or self._load_grader()
        return self._grader

    def find_stale_reason(self) -> str | None:
        """Return why the model is out of date, or None. It is cached until a file changes."""
        files = (path for item in STALENESS_PATTERNS for path in self.study_directory.glob(item))
        return self._load_stale_reason(tuple(map(_read_modification_time, files)))

    def grade_new_photo(
        self,
        photo: np.ndarray,
        file_name: str,
        allow_out_of_distribution: bool = False,
        mask: np.ndarray | None = None,
    ) -> "GradedPhoto":
        """Grade `photo` as `ropml predict` does.

        Raises:
            InputError: The model is out of date, or needs a vessel mask.
        """
        if self.uses_masks and mask is None:
            raise InputError(MASKS_REQUIRED)
        if not self._allow_stale and (reason := self.find_stale_reason()):
            raise StaleModelError(
                f"The model is out of date: {reason}. Finish the study with `ropml run` and "
                "restart the server, or start it with --allow-stale."
            )
        with self._lock, run_tasks_concurrently():
            return self.grader.grade_pixels(photo, file_name, mask, None, allow_out_of_distribution)

    def explain_photo(self, path: Path, fold: int | None = None) -> "CaseResult":
        """Return the results for a photograph that was graded earlier.

        Args:
            path: The photograph.
            fold: The outer fold whose classifier is used, or None for the final model.

        Raises:
            InputError: The photograph is unreadable or ungradable, or needs a vessel mask.
        """
        with self._lock:
            return self._load_case(path, path.stat().st_mtime_ns, fold)

    def has_substitute_classifier(self, fold: int) -> bool:
        """Whether `fold` is explained by another network than the one that its search selected."""
        return self._build_split(fold).has_substitute_classifier(self.study_directory)

    def predict_opinion(
        self, features: Mapping[str, float], pseudonym: str | None, fold: int | None = None
    ) -> "SecondOpinion | None":
        """Return the opinion of the final monotonic network, or of `fold`'s. It needs no Keras."""
        return self._load_opinion_model(fold).predict_opinion(features, pseudonym)

    def edit_photo(
        self, path: Path, width_factor: float, curvature_factor: float, fold: int | None = None
    ) -> EditedPhoto:
        """Scale the vessels' width and curvature, then segment and classify the result.

        Args:
            path: As for `explain_photo`.
            width_factor: Within `WIDTH_FACTOR_RANGE`.
            curvature_factor: Within `CURVATURE_FACTOR_RANGE`.
            fold: As for `explain_photo`.

        Raises:
            InputError: The photograph, or its edited copy, cannot be edited or segmented.
        """
        factors = width_factor, curvature_factor
        with self._lock:
            result, predictor = self.explain_photo(path, fold), self._load_predictor(fold)
            apply_edit = self._load_editor(result, fold)
            edited_map, sham_map = apply_edit(factors), apply_edit(SHAM)
            assert result.frame and edited_map.photo is not None
            card = predictor.card
            probabilities = np.stack(list(map(predictor.classify_map, (edited_map, sham_map))))
        table = build_prediction_table(probabilities, card.classes, card.ordered, card.thresholds)
        prediction, sham_prediction = table.to_dict("records")
        return EditedPhoto(
            result.frame.to_photo(edited_map.photo),
            prediction,
            sham_prediction,
            _is_in_training_range(predictor, result, factors),
        )

    def _load_grader(self) -> "PhotoGrader":
        from ropml.api.grading import PhotoGrader

        if read_model_card(self.study_directory / paths.CLASSIFIER) != self.card:
            raise InputError("The study was trained again after this server started. Restart it.")
        self._model_fingerprint = self._compute_model_fingerprint()
        return PhotoGrader(self.study_directory, self.uses_masks, self._rectangular_field)

    def _compute_model_fingerprint(self) -> str:
        return compute_fingerprint(*(self.study_directory / path for path in paths.MODEL))

    def _compute_stale_reason(self, modification_times: tuple[int, ...]) -> str | None:
        """`modification_times` is only the cache key."""
        if self._grader and self._model_fingerprint != self._compute_model_fingerprint():
            return "its files changed after the server loaded them"
        return find_stale_reason(self.study_directory)

    def _build_split(self, fold: int | None) -> EvaluationSplit:
        """Only its paths are used, and those do not depend on the table."""
        return EvaluationSplit(pd.DataFrame(), fold)

    def _create_predictor(self, fold: int | None) -> "Predictor":
        from ropml.inference.predictor import Predictor

        final_predictor, split = self.grader.predictor, self._build_split(fold)
        if fold is None:
            return final_predictor
        return Predictor(
            self.study_directory,
            self.uses_masks,
            self._rectangular_field,
            split.find_explained_path(self.study_directory),
            split.concepts_directory,
        )

    def _create_opinion_model(self, fold: int | None) -> "SecondOpinionModel":
        from ropml.inference.second_opinion import SecondOpinionModel

        return SecondOpinionModel(self.study_directory, self._build_split(fold).opinion_directory)

    def _compute_case(self, path: Path, modification_time: int, fold: int | None) -> "CaseResult":
        """`modification_time` is only a part of the cache key."""
        source_directory, mask = self.study_directory / paths.SOURCE, None
        if self.uses_masks:
            if not path.is_relative_to(source_directory):
                raise InputError(MASKS_REQUIRED)
            mask = read_mask(get_image_path(source_directory, "masks", path.stem))
        result = self._load_predictor(fold).predict_case(
            read_photo(path), mask, file_name=path.name, allow_out_of_distribution=True
        )
        if result.problem:
            raise InputError(f"The photograph is not gradable: {result.problem}.")
        return result

    def _create_editor(
        self, result: "CaseResult", fold: int | None
    ) -> Callable[[Factors], "VesselMap"]:
        from ropml.inference.case_explanation import create_edit_function

        assert result.frame
        edit_function = create_edit_function(self._load_predictor(fold), result, result.frame)
        return lru_cache(CACHED_CASE_COUNT)(edit_function)


def _read_modification_time(path: Path) -> int:
    """Return 0 for a file that a running pipeline has just removed."""
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _is_in_training_range(predictor: "Predictor", result: "CaseResult", factors: Factors) -> bool:
    from ropml.inference.case_explanation import FACTOR_RANGES
    from ropml.study.sign_reference import read_sign_reference

    reference = read_sign_reference(predictor.concept_metadata)
    references = reference.measures if reference else {}
    features = result.measurement.features
    return all(
        references[name].training_range.contains(features[name] * factor)
        for name, factor in zip(FACTOR_RANGES, factors, strict=True)
        if name in references and name in features
    )
