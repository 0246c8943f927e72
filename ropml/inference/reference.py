"""Applying a study's reference, Inception-V1 on vessel maps, to an external cohort."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ropml.classifier.held_out import HeldOutPredictions
from ropml.classifier.inputs import InputSpec
from ropml.classifier.saved import load_classifier, read_model_card
from ropml.errors import InputError
from ropml.study import paths
from ropml.study.evaluation import REFERENCE_SCOPE, fit_rules, read_evaluate_settings
from ropml.study.protocol import REFERENCE, list_evaluation_splits


class ReferenceModels:
    """A study's reference: one model, one for each outer fold, or none.

    Attributes:
        input_specs: The inputs that `predict_rows` needs.
    """

    def __init__(self, study: Path) -> None:
        splits = list_evaluation_splits(pd.read_parquet(study / paths.USABLE))
        self._study = study
        self._splits = [split for split in splits if (study / split.reference_path).exists()]
        self._cards = [read_model_card(study / split.reference_path) for split in self._splits]
        self.input_specs = {card.input_spec for card in self._cards}
        if self._splits and not (study / paths.TUNING).exists():
            raise InputError(f"{study / paths.TUNING} is missing. Run `dvc pull` or `ropml run`.")

    def predict_rows(
        self, rows: pd.DataFrame, inputs: Mapping[InputSpec, np.ndarray]
    ) -> dict[str, HeldOutPredictions]:
        """Return the predictions by scope. Each array in `inputs` is in the order of `rows`.

        A cross-validated study has no reference that was trained on every fold, so the folds'
        probabilities are averaged. No threshold was fitted to that mean, so it has none.
        """
        if not self._splits:
            return {}
        classifiers = (load_classifier(self._study / item.reference_path) for item in self._splits)
        probabilities = np.mean(
            [item.predict_probabilities(inputs[item.card.input_spec]) for item in classifiers], 0
        )
        split = self._splits[0]
        if split.outer_fold is not None:
            scope = f"{REFERENCE_SCOPE}, mean of {len(self._splits)} folds' models"
            return {scope: HeldOutPredictions(rows, probabilities, ())}
        tuning_directory = self._study / split.tuning_directory / REFERENCE
        settings, thresholds = read_evaluate_settings(self._study), self._cards[0].thresholds
        rules, _ = fit_rules(split.training_set, tuning_directory, settings)
        return {REFERENCE_SCOPE: HeldOutPredictions(rows, probabilities, thresholds, rules)}
