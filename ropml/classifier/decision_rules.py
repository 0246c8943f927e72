"""A model's screening thresholds and conformal thresholds, fitted on out-of-fold probabilities."""

import math
from itertools import compress
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import expit, logit, ndtri, stdtrit

from ropml.classifier.endpoints import list_endpoints
from ropml.classifier.intervals import MIN_PATIENT_COUNT

UNCERTAIN_OUTCOME = "uncertain, refer"
DECISION_COLUMNS = "positive_.+|possible_classes|outcome"  # matches those of `format_decisions`
# An accurate model meets the coverage while excluding even a class of probability 0.45. This limit
# refers such images too, which can only raise the coverage.
MAX_CONFORMAL_THRESHOLD = 0.25
MIN_PROBABILITY = 1e-12  # keeps log-odds finite
WEIGHT_TOLERANCE = 1e-9  # for rounding errors in sums of weights


class OperatingPoint(BaseModel):
    """An image is positive if its probabilities of `class_indices` sum to `threshold` or more."""

    class_indices: list[int]
    threshold: float
    patient_count: int  # of positive training patients


class DecisionRules(BaseModel):
    """What turns a model's calibrated probabilities into screening and referral decisions.

    Attributes:
        sensitivity: The stated sensitivity of `operating_points`.
        operating_points: By endpoint name.
        coverage: The stated coverage of the conformal prediction sets.
        conformal_thresholds: For each class, the lowest probability that keeps it in the set.
            It is 0 if the class has too few training patients for `coverage`.
    """

    format: Literal[1] = 1
    classes: list[str]
    sensitivity: float
    operating_points: dict[str, OperatingPoint]
    coverage: float
    conformal_thresholds: list[float]

    @classmethod
    def fit(
        cls, probabilities: np.ndarray, rows: pd.DataFrame, sensitivity: float, coverage: float
    ) -> Self:
        """Fit on the out-of-fold `probabilities` of `rows`: patient and a categorical label."""
        classes, patient_ids = list(rows["label"].cat.categories), rows["patient"].to_numpy()
        labels, operating_points = rows["label"].cat.codes.to_numpy(int), {}
        for name, class_indices in list_endpoints(classes, rows["label"].cat.ordered).items():
            is_positive = np.isin(labels, class_indices)
            scores, patients = probabilities[:, class_indices].sum(1), patient_ids[is_positive]
            operating_points[name] = OperatingPoint(
                class_indices=class_indices,
                threshold=find_sensitivity_threshold(scores[is_positive], patients, sensitivity),
                patient_count=len(set(patients)),
            )
        conformal_thresholds = [
            find_conformal_threshold(scores[labels == i], patient_ids[labels == i], coverage)
            for i, scores in enumerate(probabilities.T)
        ]
        return cls(
            classes=classes,
            sensitivity=sensitivity,
            operating_points=operating_points,
            coverage=coverage,
            conformal_thresholds=np.minimum(conformal_thresholds, MAX_CONFORMAL_THRESHOLD).tolist(),
        )

    def flag_endpoints(self, probabilities: np.ndarray) -> np.ndarray:
        """Return whether each image is positive, with shape (image_count, endpoint_count)."""
        return np.column_stack(
            [
                probabilities[:, point.class_indices].sum(1) >= point.threshold
                for point in self.operating_points.values()
            ]
        )

    def predict_sets(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a mask of the classes that cannot be excluded, in the shape of `probabilities`.

        The most probable class is always included, so a set is never empty.
        """
        is_most_probable = np.arange(len(self.classes)) == probabilities.argmax(1)[:, None]
        return (probabilities >= self.conformal_thresholds) | is_most_probable

    def format_decisions(self, flags: np.ndarray, sets: np.ndarray) -> pd.DataFrame:
        """Return `flags` and `sets` as the columns positive_ENDPOINT, possible_classes, outcome."""
        columns = [f"positive_{name}" for name in self.operating_points]
        class_names = [list(compress(self.classes, mask)) for mask in sets]
        return pd.DataFrame(flags, columns=columns).assign(
            possible_classes=[", ".join(names) for names in class_names],
            outcome=[UNCERTAIN_OUTCOME if names[1:] else names[0] for names in class_names],
        )

    def build_table(self, probabilities: np.ndarray) -> pd.DataFrame:
        """Return the result of `format_decisions` for each row of `probabilities`."""
        flags, sets = self.flag_endpoints(probabilities), self.predict_sets(probabilities)
        return self.format_decisions(flags, sets)


def find_sensitivity_threshold(
    scores: np.ndarray, patient_ids: np.ndarray, sensitivity: float
) -> float:
    """Return a threshold that a new patient's positive image reaches at the rate `sensitivity`.

    A sample quantile of few patients is too high for new ones. So it is lowered, in log-odds, by
    the distance between Student's prediction bound and the normal quantile.

    Args:
        scores: The out-of-fold probabilities of the positive images.
        patient_ids: Each image's patient. Patients have equal weight.
        sensitivity: Between 0.5 and 1.
    """
    sorted_scores, weights, patient_count = _sort_with_weights(scores, patient_ids)
    if patient_count < MIN_PATIENT_COUNT:
        return 0.0
    log_odds = logit(sorted_scores.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    levels = weights.cumsum() / (patient_count + weights.mean())
    quantile = np.interp(1 - sensitivity, levels, log_odds)
    deviation = np.sqrt(np.cov(log_odds, aweights=weights))
    student_bound = stdtrit(patient_count - 1, sensitivity) * np.sqrt(1 + 1 / patient_count)
    threshold = expit(quantile - deviation * (student_bound - ndtri(sensitivity)))
    # The subtraction keeps tied and clipped scores positive despite rounding.
    return max(float(threshold) - 2 * MIN_PROBABILITY, 0.0)


def find_conformal_threshold(scores: np.ndarray, patient_ids: np.ndarray, coverage: float) -> float:
    """Return the hierarchical conformal threshold for the probabilities `scores` of one class.

    Each patient has weight 1, and the new patient's weight is put below every score. If patients
    are exchangeable, an image of a new patient reaches the threshold with probability `coverage`
    or more, however correlated a patient's images are.
    """
    sorted_scores, weights, patient_count = _sort_with_weights(scores, patient_ids)
    if patient_count < compute_min_patient_count(coverage):
        return 0.0
    allowed_weight = (1 - coverage) * (patient_count + 1) - 1 + WEIGHT_TOLERANCE
    return float(sorted_scores[weights.cumsum().searchsorted(allowed_weight, "right")])


def compute_min_patient_count(coverage: float) -> int:
    """Return how many training patients a class needs, for a conformal set to exclude it."""
    return math.ceil(coverage / (1 - coverage) - WEIGHT_TOLERANCE)


def _sort_with_weights(
    scores: np.ndarray, patient_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return ascending `scores`, weights that sum to 1 for each patient, and the patient count."""
    patient_indices = pd.factorize(patient_ids)[0]
    image_counts, order = np.bincount(patient_indices), scores.argsort(kind="stable")
    return scores[order], 1 / image_counts[patient_indices[order]], len(image_counts)
