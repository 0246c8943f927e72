"""Predictions on patients that a model never saw, and their pooling over several models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.endpoints import compute_endpoint_metrics, list_endpoints
from ropml.classifier.evaluation import build_prediction_table, compute_metrics
from ropml.classifier.referral import compute_referral_metrics


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """One model's predictions, with the thresholds that were fitted on its training set.

    Attributes:
        rows: A row per image, with id, patient and a categorical label.
        probabilities: Shape (image_count, class_count).
        thresholds: For each class against the rest.
        rules: None for a model that has none.
    """

    rows: pd.DataFrame
    probabilities: np.ndarray
    thresholds: Sequence[float] | np.ndarray
    rules: DecisionRules | None = None


@dataclass(frozen=True, eq=False)
class PooledPredictions:
    """Several models' predictions. Each row is decided by the thresholds of its own model.

    Attributes:
        rows: A row per image, examination or infant.
        probabilities: Shape (row_count, class_count).
        parts: One for each model.
        part_indices: For each label in the index of `rows`, an index into `parts`.
    """

    rows: pd.DataFrame
    probabilities: np.ndarray
    parts: Sequence[HeldOutPredictions]
    part_indices: np.ndarray

    @classmethod
    def from_parts(cls, parts: Sequence[HeldOutPredictions]) -> Self:
        """Concatenate `parts`, in the order of their rows' index."""
        rows = pd.concat([part.rows for part in parts])
        order = rows.index.argsort(kind="stable")
        probabilities = np.concatenate([part.probabilities for part in parts])
        part_indices = np.repeat(range(len(parts)), [len(part.rows) for part in parts])
        rows = rows.iloc[order].reset_index(drop=True)
        return cls(rows, probabilities[order], parts, part_indices[order])

    @property
    def classes(self) -> list[str]:
        return list(self.rows["label"].cat.categories)

    @property
    def ordered(self) -> bool:
        return bool(self.rows["label"].cat.ordered)

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].cat.codes.to_numpy(int)

    def select_rows(self, rows: pd.DataFrame, probabilities: np.ndarray) -> Self:
        """Return a subset of the rows, whose `probabilities` may be aggregates."""
        return replace(self, rows=rows, probabilities=probabilities)

    def build_table(self) -> pd.DataFrame:
        """Return the columns of `build_prediction_table` and of `DecisionRules.build_table`."""
        classes, thresholds = self.classes, self._get_thresholds()
        table = build_prediction_table(self.probabilities, classes, self.ordered, thresholds)
        if rules := self.parts[0].rules:
            flags = self._apply_rules(DecisionRules.flag_endpoints)
            table = table.join(
                rules.format_decisions(flags, self._apply_rules(DecisionRules.predict_sets))
            )
        return table.set_axis(self.rows.index)

    def score_classes(self) -> pd.DataFrame:
        """Return the result of `compute_metrics`, with the row count."""
        patient_ids, thresholds = self.rows["patient"].to_numpy(), self._get_thresholds()
        return compute_metrics(
            self.probabilities, self.labels, patient_ids, self.classes, self.ordered, thresholds
        ).assign(count=len(self.rows))

    def score_endpoints(self) -> pd.DataFrame:
        """Return the result of `compute_endpoint_metrics`, with the row count."""
        flags = self._apply_rules(DecisionRules.flag_endpoints) if self.parts[0].rules else None
        endpoints = list_endpoints(self.classes, self.ordered)
        return compute_endpoint_metrics(
            self.probabilities, self.labels, self.rows["patient"].to_numpy(), endpoints, flags
        ).assign(count=len(self.rows))

    def score_referrals(self) -> pd.DataFrame:
        """Return the result of `compute_referral_metrics`. The models must have rules."""
        sets, patient_ids = self._apply_rules(DecisionRules.predict_sets), self.rows["patient"]
        return compute_referral_metrics(sets, self.labels, patient_ids.to_numpy(), self.classes)

    def _get_thresholds(self) -> np.ndarray:
        return np.array([part.thresholds for part in self.parts])[
            self.part_indices[self.rows.index]
        ]

    def _apply_rules(self, decide: Callable[[DecisionRules, np.ndarray], np.ndarray]) -> np.ndarray:
        decisions = np.stack(
            [decide(part.rules, self.probabilities) for part in self.parts if part.rules]
        )
        return decisions[self.part_indices[self.rows.index], np.arange(len(self.rows))]
