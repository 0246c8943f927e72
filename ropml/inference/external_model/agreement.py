"""How well a model's logits agree with the labels, under a bootstrap over patients."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ropml.intervention.log_odds import compute_log_odds

RESAMPLE_COUNT = 1000
CONFIDENCE = 0.99  # the fraction of resamples in which a comparison must hold
NULL_AUC_CONFIDENCE = 0.95  # lower, since this test selects nothing
MIN_ADVANTAGE = 0.05  # in AUC or accuracy; two models that differ by less are equally good
MIN_SKILL, MAX_NULL_SKILL = 0.5, 0.1


@dataclass(frozen=True, eq=False)
class Agreement:
    """The agreement of one preprocessing's logits. In each array, index 0 is the sample itself.

    Attributes:
        outputs: For each labelled class, the index of its output.
        auc: The mean one-vs-rest AUC, in each resample.
        accuracy: The mean of the classes' recalls, in each resample.
        is_order_certain: Whether `outputs` is the best assignment with CONFIDENCE.
    """

    outputs: tuple[int, ...]
    auc: np.ndarray
    accuracy: np.ndarray
    is_order_certain: bool

    @classmethod
    def measure(
        cls,
        logits: np.ndarray,
        labels: np.ndarray,
        patients: np.ndarray,
        outputs: tuple[int, ...] | None,
    ) -> Self:
        """Score `logits` (image_count, output_count) against `labels`, which count from 0.

        If `outputs` is None, the assignment with the highest AUC is used.
        """
        patient_indices = pd.factorize(patients)[0]
        # Exponential weights never leave a class empty, unlike counts.
        weights = np.random.default_rng(0).exponential(size=(RESAMPLE_COUNT, len(set(patients))))
        weights = np.vstack([np.ones(len(labels)), weights[:, patient_indices]])
        is_member = np.equal.outer(range(labels.max() + 1), labels)
        positives, negatives = (
            (weights * mask[:, None]) / (mask @ weights.T)[..., None]
            for mask in (is_member, ~is_member)
        )
        is_finite = np.isfinite(logits).all(axis=1, keepdims=True)
        log_odds = compute_log_odds(np.where(is_finite, logits, 0)).T
        outranks = np.heaviside(log_odds[:, :, None] - log_odds[:, None], 0.5)
        # Of shape (resample_count, class_count, output_count).
        aucs = np.stack([((positives @ wins) * negatives).sum(2).T for wins in outranks], 2)
        assignments = [tuple(linear_sum_assignment(auc, maximize=True)[1].tolist()) for auc in aucs]
        outputs = outputs or assignments[0]
        is_correct = is_finite[:, 0] & (logits.argmax(1) == np.take(outputs, labels))
        return cls(
            outputs,
            aucs[:, range(len(outputs)), outputs].mean(1),
            (positives @ is_correct).mean(0),
            assignments.count(outputs) >= CONFIDENCE * len(assignments),
        )

    @property
    def score(self) -> float:
        return self.auc[0] + self.accuracy[0]

    @property
    def exceeds_null_auc(self) -> bool:
        return bool((self.auc > 0.5).mean() >= NULL_AUC_CONFIDENCE)

    @property
    def skill(self) -> float:
        """The accuracy on a scale from 0, for chance, to 1."""
        null_accuracy = 1 / len(self.outputs)
        return (self.accuracy[0] - null_accuracy) / (1 - null_accuracy)

    @property
    def is_accurate(self) -> bool:
        return self.skill >= MIN_SKILL

    def is_better_than(self, other: Self) -> bool:
        """Whether one metric is evidently higher, and neither is materially lower.

        The log loss is no guide: a wrong scaling that multiplies the logits can lower it.
        """
        gains = self.auc - other.auc, self.accuracy - other.accuracy
        return any(map(_is_evident, gains)) and all(gain[0] > -MIN_ADVANTAGE for gain in gains)

    def rules_out(self, other: Self) -> bool:
        """Whether `other` is worse by more than a shift of the logits would explain.

        A new camera can shift a model's logits, and a wrong scaling can shift them back. So a lower
        accuracy at the same AUC counts only if it is no better than chance.
        """
        is_useless = other.skill <= MAX_NULL_SKILL
        return self.is_better_than(other) and (is_useless or _is_evident(self.auc - other.auc))


def _is_evident(gains: np.ndarray) -> bool:
    return bool(gains[0] >= MIN_ADVANTAGE and (gains > 0).mean() >= CONFIDENCE)
