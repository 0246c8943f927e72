"""Applying a finished study to new photographs, with the preprocessing used in training."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ropml.classifier import saved
from ropml.classifier.evaluation import build_prediction_table
from ropml.classifier.inputs import to_network_batch
from ropml.deidentification import deidentify_photo
from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.images import compute_image_id
from ropml.inference.cases import CaseResult, Classification, build_concept_results
from ropml.inference.distribution import OUT_OF_DISTRIBUTION, DistributionCheck, exceeds_limit
from ropml.inference.measurement import Measurement, measure_features
from ropml.inference.network_inputs import prepare_input
from ropml.inference.second_opinion import SecondOpinionModel
from ropml.inference.sensitivity_maps import SensitivityMapper
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.vessel_maps import SEGMENTER_FILE_NAME, VesselMap
from ropml.inference.view_policy import read_view_policy
from ropml.parallel import submit_task
from ropml.segmentation import Segmenter
from ropml.segmentation.camera_descriptor import describe_camera
from ropml.segmentation.segmenter import override_problem
from ropml.study import paths
from ropml.study.decision_rules import read_decision_rules
from ropml.study.tables import read_sidecar


class Predictor:
    """The models of a finished study. Its methods may be called from several threads.

    Args:
        study: A directory that contains `paths.MODEL`.
        uses_masks: Whether the caller supplies vessel masks, in place of the study's U-Net.
        rectangular_field: Whether to accept images without a rim, even if the study does not.
        classifier_path: Relative to `study`. It selects an outer fold's model.
        concepts_directory: The concept vectors that were fitted to that classifier.
        is_lazy: Whether to defer the sensitivity maps and the second opinion, and loading their
            networks, to `complete_case`, for a faster first grade. Use it with one thread, since
            concurrent first imports can deadlock.

    Attributes:
        card: The classifier's classes, thresholds and provenance.
        rules: Its screening and referral rules. None for an outer fold's model, and for an earlier
            study until `ropml run`.
        concept_metadata: The content of the study's concepts.json.
        view_policy: The views that it accepts, and whether it is mirror-equivariant.
        distribution_check: None for a study from 0.1.0, until `ropml run` fits one.

    Raises:
        InputError: If a model file is missing, the classifier was trained with another
            segmenter, or `uses_masks` differs from how the study was trained.
    """

    def __init__(
        self,
        study: Path,
        uses_masks: bool,
        rectangular_field: bool = False,
        classifier_path: Path = paths.CLASSIFIER,
        concepts_directory: Path = paths.CONCEPTS,
        is_lazy: bool = False,
    ) -> None:
        for model_path in paths.MODEL:
            if model_path not in paths.OPTIONAL_MODEL and not (study / model_path).exists():
                raise InputError(
                    f"{study} is not a finished study: {model_path} is missing. Set --study to "
                    "the directory in which `ropml run` or `dvc pull` finished."
                )
        self.card = saved.read_model_card(study / classifier_path)
        # The stored rules were fitted to the final model, on the outer folds' images too.
        self.rules = read_decision_rules(study) if classifier_path == paths.CLASSIFIER else None
        self.concept_metadata = read_sidecar(study / concepts_directory / "concepts.json")
        self._opinion_model = SecondOpinionModel(study)
        segmenter_path = study / paths.SEGMENTER / SEGMENTER_FILE_NAME
        _check_segmenter(study, segmenter_path, self.card, uses_masks)
        distribution_path = study / paths.DISTRIBUTION
        self.distribution_check = (
            DistributionCheck.load(distribution_path) if distribution_path.exists() else None
        )
        self.view_policy = policy = read_view_policy(study, rectangular_field)
        self._mapper = VesselMapper(None if uses_masks else Segmenter(segmenter_path), policy)
        self._classifier = saved.load_classifier(study / classifier_path, allow_gpu=False)
        self._sensitivity_mapper = SensitivityMapper(
            study / classifier_path,
            study / concepts_directory,
            self.concept_metadata["layer"],
            self.concept_metadata["pooling"],
        )
        self._is_lazy = is_lazy
        if not is_lazy:
            self._sensitivity_mapper.load_network()
            _ = self._opinion_model.network

    def segment_photo(self, photo: np.ndarray, mask: np.ndarray | None = None) -> VesselMap:
        """Return the vessel map of `photo`, from the U-Net or else from `mask`.

        Args:
            photo: A de-identified uint8 array of shape (height, width, 3).
            mask: Vessel coverage of shape (height, width). Used only with `uses_masks`.
        """
        return self._mapper.map_photos([(photo, mask)])[0]

    def segment_edit(self, photo: np.ndarray) -> VesselMap:
        """Return the U-Net's map of an edit of a gradable photograph, without quality checks."""
        return self._mapper.map_edit(photo)

    def compute_distribution_distance(self, vessel_map: VesselMap) -> float | None:
        """Return the distance from the training set, which exceeds 1 out of distribution.

        It is None if the study has no check, or if `vessel_map` has a `problem`.
        """
        photo, mask, check = vessel_map.photo, vessel_map.retina_mask, self.distribution_check
        if check is None or vessel_map.problem or photo is None or mask is None:
            return None
        return check.compute_distance(describe_camera(photo, mask), vessel_map.disc_diameter)

    def predict_probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities of shape (image_count, class_count).

        Args:
            inputs: The outputs of `prepare_input`, stacked along the first axis.
        """
        return self._classifier.predict_probabilities(inputs)

    def classify_map(self, vessel_map: VesselMap) -> np.ndarray:
        """Return the calibrated probabilities for one map, with its `photo`, such as an edit's."""
        return self.predict_probabilities(prepare_input(self.card.input_spec, vessel_map)[None])[0]

    def predict_case(
        self, photo: np.ndarray, mask: np.ndarray | None = None, **options: Any
    ) -> CaseResult:
        """Return all results for one photograph. The arguments are those of `grade_case`."""
        return self.complete_case(self.grade_case(photo, mask, **options))

    def grade_case(
        self,
        photo: np.ndarray,
        mask: np.ndarray | None = None,
        *,
        file_name: str = "",
        patient: str | None = None,
        allow_out_of_distribution: bool = False,
    ) -> CaseResult:
        """De-identify, segment, measure and classify one photograph.

        Args:
            photo: A uint8 array of shape (height, width, 3).
            mask: Vessel coverage of shape (height, width). Used only with `uses_masks`.
            file_name: Identifies a study's own copy of a training photograph, which has other
                pixels than the original but is named by its id.
            patient: A pseudonym whose photographs are excluded from the second opinion's
                neighbours. For a training photograph, its own patient is used instead.
            allow_out_of_distribution: Whether to grade a photograph unlike the training set.

        Returns:
            The input of `complete_case`. An ungradable photograph has a `problem` and no
            classification.
        """
        patients = self._opinion_model.training_patients
        training_patient = patients.get(compute_image_id(photo), patients.get(Path(file_name).stem))
        # As on import, so that a photograph gets the same result in a study and here.
        deidentified = deidentify_photo(
            photo, mirror_equivariant=self.view_policy.mirror_equivariant
        )
        if mask is not None and mask.shape == photo.shape[:2]:
            mask = deidentified.clean_mask(mask)
        photo = deidentified.pixels
        vessel_map = override_problem(self.segment_photo(photo, mask), deidentified.problem)
        patient = training_patient or patient
        get_measurement = submit_task(lambda: measure_features(vessel_map))
        distance = self.compute_distribution_distance(vessel_map)
        frame = vessel_map.find_frame(photo)
        if exceeds_limit(distance) and not allow_out_of_distribution:
            refusal = Measurement(OUT_OF_DISTRIBUTION)
            return CaseResult(photo, frame, vessel_map, refusal, distribution_distance=distance)

        card, opinion_model = self.card, self._opinion_model
        get_opinion = submit_task(
            lambda: opinion_model.predict_opinion(get_measurement().features, patient)
        )
        # A classifier that reads no measures runs concurrently with those tasks.
        needs_measurement = vessel_map.problem or card.input_spec.reads_measures
        outputs = None if needs_measurement else self._run_classifier(vessel_map)
        measurement = get_measurement()
        if measurement.problem:
            return CaseResult(photo, frame, vessel_map, measurement, distribution_distance=distance)

        features = measurement.features
        probabilities, maps = outputs or self._run_classifier(vessel_map, features)
        table = build_prediction_table(probabilities, card.classes, card.ordered, card.thresholds)
        if self.rules:
            table = table.join(self.rules.build_table(probabilities))
        return CaseResult(
            photo,
            frame,
            vessel_map,
            measurement,
            Classification.from_row(table.iloc[0].to_dict(), card.classes),
            () if maps is None else build_concept_results(features, maps, self.concept_metadata),
            None if self._is_lazy else get_opinion(),
            is_in_training_set=training_patient is not None,
            distribution_distance=distance,
            patient=patient,
        )

    def complete_case(self, result: CaseResult) -> CaseResult:
        """Add what `grade_case` omits because its libraries are slow to import."""
        if result.problem:
            return result
        features, concepts = result.measurement.features, result.concepts
        if not concepts:
            inputs = prepare_input(self.card.input_spec, result.vessel_map, features)[None]
            maps = self._sensitivity_mapper.compute_maps(to_network_batch(inputs))
            concepts = build_concept_results(features, maps, self.concept_metadata)
        if self._is_lazy:
            opinion = self._opinion_model.predict_opinion(features, result.patient)
            result = replace(result, second_opinion=opinion)
        return replace(result, concepts=concepts)

    def _run_classifier(
        self, vessel_map: VesselMap, features: Mapping[str, float] | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return one row of probabilities, and the sensitivity maps if their graph is loaded."""
        inputs = prepare_input(self.card.input_spec, vessel_map, features)[None]
        logits, maps, mapper = None, None, self._sensitivity_mapper
        if not self._is_lazy and mapper.network:  # its forward pass also serves the classification
            logits, maps = mapper.compute_with_graph(to_network_batch(inputs))
        return saved.compute_softmax(self._classifier.average_logits(inputs, logits)), maps


def _check_segmenter(
    study: Path, segmenter_path: Path, card: saved.ModelCard, uses_masks: bool
) -> None:
    """A classifier is valid only for the kind of vessel map that it was trained on."""
    has_segmenter = segmenter_path.exists()
    if (compute_checksum(segmenter_path) if has_segmenter else None) != card.segmenter_sha256:
        raise InputError(
            f"The classifier in {study} was trained on another segmenter's maps. "
            "Finish the study with `ropml run`."
        )
    if uses_masks and has_segmenter:
        raise InputError(
            f"Omit --masks: the classifier in {study} was trained on the segmenter's maps, "
            "and is not valid for your own masks."
        )
    if not (uses_masks or has_segmenter):
        raise InputError(
            f"--masks is required: the classifier in {study} was trained on your own masks, "
            "and is not valid for a segmenter's maps."
        )
