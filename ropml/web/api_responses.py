"""The HTTP API's response for one photograph, from the results that `ropml predict` also has."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from ropml.api.notices import list_model_notices
from ropml.errors import InputError
from ropml.images import read_mask, read_photo
from ropml.inference.case_explanation import EditResults, explain_case
from ropml.inference.cases import CaseResult, Classification, ConceptResult
from ropml.inference.distribution import NO_CHECK_NOTICE, OUT_OF_DISTRIBUTION, OVERRIDE_WARNING
from ropml.study.sign_reference import read_sign_reference
from ropml.web import api_schemas as schemas
from ropml.web.grading import GradingService
from ropml.web.rendering import draw_vessel_overlay, encode_data_uri
from ropml.web.request_bodies import Upload
from ropml.web.uploads import describe_problem

if TYPE_CHECKING:
    from ropml.monotonic import Explanation


@dataclass(frozen=True)
class ResponseBuilder:
    """Grades uploads with `service`.

    Attributes:
        includes_training_cases: Whether a response may describe single training photographs. With
            enough requests, a client could collect their ids, labels and measures.
    """

    service: GradingService
    includes_training_cases: bool

    def get_model_status(self) -> schemas.ModelStatus:
        return schemas.ModelStatus(
            id=self.service.grader.model_id,
            trained_on=self.service.card.trained_on,
            stale_reason=self.service.find_stale_reason(),
        )

    def list_notices(self, status: schemas.ModelStatus) -> list[str]:
        """Return the caveats that hold for every photograph."""
        notices = list_model_notices(status.trained_on, status.stale_reason)
        has_check = self.service.grader.predictor.distribution_check is not None
        return notices if has_check else [*notices, NO_CHECK_NOTICE]

    def grade_upload(self, upload: Upload, options: schemas.GradeOptions) -> schemas.GradeResponse:
        """Decode, grade and explain `upload`.

        Raises:
            InputError: A file is unreadable, a mask is missing or unexpected, or the model is
                out of date.
        """
        # A training image's id as the name would reveal whether the study has that image.
        file_name = upload.file_name if self.includes_training_cases else ""
        graded = self.service.grade_new_photo(
            read_photo(upload.photo),
            file_name,
            options.allow_out_of_distribution,
            _read_uploaded_mask(upload, self.service.uses_masks),
        )
        result, row, model_status = graded.result, graded.row, self.get_model_status()
        assert result
        classification, problem = result.classification, result.problem
        is_overridden = bool(classification) and result.is_out_of_distribution
        vessel_map = result.compute_photo_vessel_map() if options.maps else None
        disc = {name: row[f"disc_{name}"] for name in schemas.Disc.model_fields}
        return schemas.GradeResponse(
            status="out_of_distribution"
            if problem == OUT_OF_DISTRIBUTION
            else ("ungradable" if problem else "graded"),
            problem=problem or None,
            detail=describe_problem(problem) if problem else None,
            notices=self.list_notices(model_status) + [OVERRIDE_WARNING] * is_overridden,
            model=model_status,
            id=row["id"],
            grade=self._build_grade(classification) if classification else None,
            quality=schemas.Quality.model_validate(
                {name: row.get(name) for name in schemas.Quality.model_fields}
            ),
            disc=schemas.Disc(**disc) if row["has_disc"] else None,
            measures={
                name: value
                for name, value in result.measurement.features.items()
                if math.isfinite(value)
            },
            explanation=self._build_explanation(result, options) if classification else None,
            in_training_set=row.get("in_training_set") if self.includes_training_cases else None,
            vessel_map=None
            if vessel_map is None
            else encode_data_uri(draw_vessel_overlay(vessel_map)),
        )

    def _build_grade(self, classification: Classification) -> schemas.Grade:
        grade = schemas.Grade(
            predicted=classification.predicted_class,
            probabilities=dict(classification.probabilities),
            flagged=dict(classification.flags),
            severity=classification.severity,
        )
        if rules := self.service.grader.predictor.rules:
            probabilities = np.array([list(grade.probabilities.values())])
            flags = rules.flag_endpoints(probabilities)[0].tolist()
            grade.positive = dict(zip(rules.operating_points, flags, strict=True))
            grade.possible_classes = [*compress(rules.classes, *rules.predict_sets(probabilities))]
            grade.outcome = classification.decisions["outcome"]
        return grade

    def _build_explanation(
        self, result: CaseResult, options: schemas.GradeOptions
    ) -> schemas.Explanation:
        predictor, features = self.service.grader.predictor, result.measurement.features
        reference = read_sign_reference(predictor.concept_metadata)
        edits = edit_problem = None
        if options.edits and (explanation := explain_case(predictor, result)):
            edits = explanation.edits
            edit_problem = None if edits else explanation.problem or "the model predates edits"
        opinion = result.second_opinion
        return schemas.Explanation(
            concepts=[_build_concept(concept, options.maps) for concept in result.concepts],
            percentiles={
                name: measure.compute_percentile(features[name])
                for name, measure in (reference.measures if reference else {}).items()
                if name in features
            },
            reference_class=reference.class_name if reference else None,
            second_opinion=self._build_opinion(opinion.explanation) if opinion else None,
            edits=_build_edits(edits) if edits else None,
            edit_problem=edit_problem,
        )

    def _build_opinion(self, explanation: "Explanation") -> schemas.Opinion:
        conditions = list(map(str, explanation.rule.conditions))
        opinion = schemas.Opinion(predicted=explanation.predicted, conditions=conditions)
        if self.includes_training_cases:
            opinion.rule = str(explanation.rule)
            opinion.similar, opinion.opponent = (
                schemas.TrainingCase(id=item.index, label=item.label, sentence=str(item))
                if item
                else None
                for item in (explanation.similar, explanation.opponent)
            )
        return opinion


def _read_uploaded_mask(upload: Upload, is_required: bool) -> np.ndarray | None:
    if (upload.mask is not None) != is_required:
        raise InputError(
            "mask is required, since the study was trained on masks. Send a form with the files "
            "`photo` and `mask`."
            if is_required
            else "Omit mask: the study was trained on the segmenter's maps."
        )
    try:
        return None if upload.mask is None else read_mask(upload.mask)
    except InputError as error:
        raise InputError(f"mask: {error}") from error


def _build_concept(concept: ConceptResult, with_maps: bool) -> schemas.Concept:
    has_vector = all(map(math.isfinite, concept.sensitivities.values()))
    maps = concept.sensitivity_maps if with_maps and has_vector else None
    return schemas.Concept(
        name=concept.name,
        value=concept.value if math.isfinite(concept.value) else None,
        is_encoded=concept.is_encoded,
        is_out_of_range=bool(concept.is_out_of_range),
        sensitivities=dict(concept.sensitivities) if has_vector else None,
        sensitivity_maps={name: maps[name].tolist() for name in maps} if maps else None,
    )


def _build_edits(edits: EditResults) -> schemas.Edits:
    edit = edits.smallest_edit
    change = edit and schemas.ClassChange(
        width_factor=edit.factors[0],
        curvature_factor=edit.factors[1],
        predicted=edit.predicted_class,
        probability=edit.probability,
    )
    return schemas.Edits.model_validate(vars(edits) | {"smallest_edit": change})
