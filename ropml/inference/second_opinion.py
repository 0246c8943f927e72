"""A second opinion from a study's monotonic network."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ropml.cohort.store import get_image_path
from ropml.measures import STUDY_CATALOGUE
from ropml.study import paths
from ropml.study.tables import read_sidecar

if TYPE_CHECKING:
    from ropml.monotonic import Explanation, MonotonicClassifier

NETWORK_FILE_NAME, SIDECAR_FILE_NAME = "network.json", "opinion.json"


@dataclass(frozen=True)
class SecondOpinion:
    """The monotonic network's prediction for one photograph.

    Attributes:
        explanation: The predicted class, with its rule, similar case and opponent.
        neighbour_paths: The photographs of those two training cases, by image id. One that the
            study lacks is omitted, since a model can be shared without its cohort.
    """

    explanation: "Explanation"
    neighbour_paths: Mapping[str, Path]


class SecondOpinionModel:
    """The monotonic network of the study in the directory `study`.

    `directory`, relative to `study`, selects an outer fold's network in place of the final one.

    Attributes:
        training_patients: The patient's pseudonym for each training image's id.
    """

    def __init__(self, study: Path, directory: Path = paths.OPINION_MODEL) -> None:
        self._source_directory = study / paths.SOURCE
        sidecar = read_sidecar(study / directory / SIDECAR_FILE_NAME)
        self._depth = sidecar["depth"]
        self._network_path = study / directory / NETWORK_FILE_NAME
        cases = read_sidecar(self._network_path)
        self.training_patients = dict(zip(cases["index"], cases["groups"], strict=True))
        # The classifier also trained on the images that lack one of this network's measures.
        self.training_patients |= sidecar.get("omitted_patients", {})

    @cached_property
    def network(self) -> "MonotonicClassifier":
        """Loaded on first use, since importing scikit-learn takes longer than a grade."""
        from ropml.monotonic import MonotonicClassifier

        return MonotonicClassifier.load(self._network_path)

    def predict_opinion(
        self, features: Mapping[str, float], patient: str | None
    ) -> SecondOpinion | None:
        """Predict and explain the class of one photograph.

        Args:
            features: Its vessel features by name.
            patient: A pseudonym whose photographs are excluded from the neighbours, or None.

        Returns:
            The opinion, or None if a feature that the network needs is missing or NaN.
        """
        table = pd.DataFrame([features], columns=self.network.cases_.columns, dtype=float)
        if table.isna().any(axis=None):
            return None
        patients = [patient] if patient else None
        (explanation,) = explain_predictions(self.network, table, patients, self._depth)
        photo_paths = {
            neighbour.index: get_image_path(self._source_directory, "photos", neighbour.index)
            for neighbour in (explanation.similar, explanation.opponent)
            if neighbour
        }
        existing_paths = {image_id: path for image_id, path in photo_paths.items() if path.exists()}
        return SecondOpinion(explanation, existing_paths)


def explain_predictions(
    network: "MonotonicClassifier", features: pd.DataFrame, patients: Any, depth: float
) -> list["Explanation"]:
    """Call `network.explain` with the catalogue's label and unit for each column of `features`."""
    names = {name: STUDY_CATALOGUE[name].label.lower() for name in features}
    units = {name: STUDY_CATALOGUE[name].unit for name in features}
    return network.explain(features, patients, depth, names=names, units=units)
