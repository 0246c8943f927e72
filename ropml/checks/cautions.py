"""Conditions that limit what an evaluation's metrics can show."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ropml.cohort.splits import MIN_TEST_PATIENTS

CHANCE_AUC = 0.5
# By `ModelCard.trained_on`.
SYNTHETIC_NOTICES = {
    "synthetic": "The model learned from synthetic retinas: it says nothing about real infants.",
    "semi-synthetic": "The model learned from semi-synthetic photographs, whose grades describe "
    "edits to their vessels: it says nothing about real disease.",
}


@dataclass(frozen=True)
class Cautions:
    """The limitations of one evaluation.

    Attributes:
        smallest_class: The class with the fewest test patients, of those that have any.
        smallest_patient_count: The number of test patients in that class.
        chance_level_classes: The classes whose AUC is defined but is not shown to exceed
            `CHANCE_AUC`: the confidence interval's lower bound is no higher, or is undefined.
        ungradable_count: The number of photographs that no metric includes.
    """

    smallest_class: str
    smallest_patient_count: int
    chance_level_classes: list[str]
    ungradable_count: int

    @property
    def has_few_patients(self) -> bool:
        """Whether a class has fewer than `MIN_TEST_PATIENTS`."""
        return self.smallest_patient_count < MIN_TEST_PATIENTS


def find_cautions(results: Mapping[str, pd.DataFrame]) -> Cautions:
    """Inspect the tables `predictions`, `evaluation` and `ungradable` of `results`."""
    patient_counts = results["predictions"].groupby("label", observed=True)["patient"].nunique()
    aucs = results["evaluation"].query("metric == 'auc'").dropna(subset="value")
    return Cautions(
        smallest_class=str(patient_counts.idxmin()),
        smallest_patient_count=int(patient_counts.min()),
        chance_level_classes=aucs.loc[~(aucs["low"] > CHANCE_AUC), "label"].tolist(),
        ungradable_count=len(results["ungradable"]),
    )
