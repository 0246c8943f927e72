"""What a study's models return for one photograph, as plain data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from ropml.classifier.decision_rules import DECISION_COLUMNS
from ropml.classifier.inputs import InputSpec
from ropml.inference.distribution import exceeds_limit
from ropml.inference.measurement import Measurement
from ropml.inference.second_opinion import SecondOpinion
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import STUDY_CATALOGUE
from ropml.segmentation import Frame


@dataclass(frozen=True)
class Classification:
    """The classifier's output for one photograph.

    Attributes:
        predicted_class: The class with the highest probability.
        probabilities: The calibrated probability of each class, in the model's class order.
        flags: For each class, whether its probability reaches the study's threshold.
        severity: From 1 to 9, or None if the classes are unordered.
        decisions: positive_ENDPOINT at each screening threshold, the conformal possible_classes,
            and the outcome: a class, or "uncertain, refer". Empty for a model without rules.
    """

    predicted_class: str
    probabilities: Mapping[str, float]
    flags: Mapping[str, bool]
    severity: float | None
    decisions: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_row(cls, row: Mapping[Any, Any], classes: Sequence[str]) -> Self:
        """Parse a row of `build_prediction_table`, with any of `DecisionRules.build_table`."""
        probabilities = {name: row[f"p_{name}"] for name in classes}
        flags = {name: row[f"flagged_{name}"] for name in classes}
        decisions = {
            key: value for key, value in row.items() if re.fullmatch(DECISION_COLUMNS, key)
        }
        return cls(row["predicted"], probabilities, flags, row.get("severity"), decisions)

    def to_row(self) -> dict[str, Any]:
        """Return the row that `from_row` parses."""
        return {
            "predicted": self.predicted_class,
            **{f"p_{name}": probability for name, probability in self.probabilities.items()},
            **{f"flagged_{name}": is_flagged for name, is_flagged in self.flags.items()},
            **({} if self.severity is None else {"severity": self.severity}),
            **self.decisions,
        }


@dataclass(frozen=True, eq=False)
class ConceptResult:
    """One concept's value in a photograph, and the classifier's sensitivity to it.

    Attributes:
        name: A vessel feature, or a column of the grading sheet.
        value: In the feature's unit. NaN if it is undefined, or is a column of the sheet.
        training_ranges: For each class, the minimum, lower quartile, upper quartile and maximum
            in the training set. Empty for a column of the sheet.
        is_encoded: Whether the layer encodes the concept. If not, sensitivities are unreliable.
        sensitivities: For each class, the change in its logit per unit step along the concept.
        sensitivity_maps: For each class, a (height, width) array that sums to its sensitivity.
    """

    name: str
    value: float
    training_ranges: Mapping[str, Sequence[float]]
    is_encoded: bool
    sensitivities: Mapping[str, float]
    sensitivity_maps: Mapping[str, np.ndarray]

    @cached_property
    def training_bounds(self) -> tuple[float, float]:
        """The minimum and maximum over all classes, or NaN without `training_ranges`."""
        values = [value for quantiles in self.training_ranges.values() for value in quantiles]
        return min(values, default=np.nan), max(values, default=np.nan)

    @property
    def is_out_of_range(self) -> bool:
        """Whether `value` is beyond `training_bounds`."""
        minimum, maximum = self.training_bounds
        return self.value < minimum or self.value > maximum

    def compute_display_map(self, class_name: str, spec: InputSpec) -> np.ndarray:
        """Return the sensitivity map of `class_name`, minus its mean if `spec.reads_measures`.

        The measures' channels add one constant to all positions, which can be ten times the
        images' part and would hide it.
        """
        values = self.sensitivity_maps[class_name]
        return values - values.mean() if spec.reads_measures else values


@dataclass(frozen=True, eq=False)
class CaseResult:
    """All results for one photograph. One with a `problem` has none after `measurement`.

    Attributes:
        photo: The de-identified photograph as uint8, of shape (height, width, 3).
        frame: Maps between `photo` and the working frame. None if no retina was found.
        vessel_map: The vessels and the optic disc, in the working frame.
        measurement: The vessel features, or why the photograph is ungradable.
        classification: The classifier's output.
        concepts: A result for each of the study's concepts.
        second_opinion: Also None if a feature that the monotonic network needs is undefined.
        is_in_training_set: Whether the models were trained on this photograph.
        distribution_distance: From the training set, relative to the study's limit, so above 1 is
            out of distribution. None if it was not checked.
        patient: The pseudonym whose photographs `second_opinion` excludes from its neighbours.
    """

    photo: np.ndarray
    frame: Frame | None
    vessel_map: VesselMap
    measurement: Measurement
    classification: Classification | None = None
    concepts: Sequence[ConceptResult] = ()
    second_opinion: SecondOpinion | None = None
    is_in_training_set: bool = False
    distribution_distance: float | None = None
    patient: str | None = None

    @property
    def problem(self) -> str:
        """Why the photograph is ungradable, or "" if it is gradable."""
        return self.measurement.problem

    @property
    def is_out_of_distribution(self) -> bool:
        """Whether the photograph is unlike the training set. It has a class only by override."""
        return exceeds_limit(self.distribution_distance)

    @property
    def has_disagreement(self) -> bool:
        """Whether the classifier and the monotonic network predict different classes."""
        if not (self.classification and self.second_opinion):
            return False
        return self.second_opinion.explanation.predicted != self.classification.predicted_class

    @cached_property
    def working_photo(self) -> np.ndarray:
        """`photo` in the working frame. `frame` must not be None."""
        assert self.frame
        photo = self.vessel_map.photo
        return self.frame.to_working(self.photo) if photo is None else photo

    def compute_photo_vessel_map(self) -> np.ndarray | None:
        """Return the uint8 vessel map at the size of `photo`, or None if it is ungradable."""
        if self.problem or not self.frame:
            return None
        return self.frame.to_photo(self.vessel_map.pixels)

    def to_row(self) -> dict[str, Any]:
        """Return the photograph's row of predictions.csv, without the columns that it lacks."""
        row: dict[str, Any] = {"problem": self.problem}
        if self.classification:
            row |= self.classification.to_row() | {"in_training_set": self.is_in_training_set}
        if self.second_opinion:
            explanation = self.second_opinion.explanation
            row |= {
                "second_opinion": explanation.predicted,
                "rule": str(explanation.rule),
                "similar": explanation.similar.index,
                "opponent": explanation.opponent.index,
            }
        if self.distribution_distance is not None:
            row["distribution_distance"] = self.distribution_distance
            row["out_of_distribution"] = self.is_out_of_distribution
        unencoded_names = [concept.name for concept in self.concepts if not concept.is_encoded]
        return row | {
            "has_disc": self.vessel_map.disc is not None,
            **self.vessel_map.get_quality(),
            **{item.name: item.value for item in self.concepts if item.name in STUDY_CATALOGUE},
            **{
                f"sensitivity_{concept.name}_{class_name}": sensitivity
                for concept in self.concepts
                for class_name, sensitivity in concept.sensitivities.items()
            },
            "not_encoded": ", ".join(unencoded_names),
        }


def build_concept_results(
    features: Mapping[str, float], sensitivity_maps: np.ndarray, concept_metadata: Mapping[str, Any]
) -> list[ConceptResult]:
    """Return a result for each of the study's concepts.

    Args:
        features: The photograph's vessel features by name.
        sensitivity_maps: Of shape (concept_count, class_count, height, width).
        concept_metadata: The content of the study's concepts.json.
    """
    classes = concept_metadata["classes"]
    return [
        ConceptResult(
            name=name,
            value=features.get(name, np.nan),
            training_ranges=concept_metadata["ranges"].get(name, {}),
            is_encoded=is_encoded,
            sensitivities=dict(zip(classes, class_maps.sum(axis=(1, 2)).tolist(), strict=True)),
            sensitivity_maps=dict(zip(classes, class_maps, strict=True)),
        )
        for (name, is_encoded), class_maps in zip(
            concept_metadata["encoded"].items(), sensitivity_maps, strict=True
        )
    ]
