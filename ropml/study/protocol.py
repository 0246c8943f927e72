"""The evaluation protocol: which images are evaluated, and by which of a study's models.

Under `holdout`, one model is trained on the training set and evaluated on the test set. Under
`cross_validation`, every image is in the training set, and each fold is evaluated by a model that
was selected, trained and calibrated on the other folds. Stages that iterate over
`list_evaluation_splits` serve both.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ropml.cohort.splits import EvaluationProtocol, is_cross_validated
from ropml.study import paths

# The roles of a split's further models. Each names a subdirectory of the split's tuning results.
REFERENCE, EXPLAINED = "reference", "explained"


@dataclass(frozen=True, eq=False)
class EvaluationSplit:
    """A partition of the usable images into one model's training set and the images it scores.

    Attributes:
        usable: The table of usable images.
        outer_fold: The evaluated fold, or None for the final model. That one scores the test set,
            which is empty under cross-validation.
    """

    usable: pd.DataFrame
    outer_fold: int | None

    @property
    def is_evaluated(self) -> np.ndarray:
        """A mask over `usable`. The other rows are the training set."""
        if self.outer_fold is None:
            return (self.usable["split"] == "test").to_numpy()
        return (self.usable["fold"] == self.outer_fold).to_numpy()

    @property
    def held_out(self) -> tuple[int, ...]:
        """The folds that the model is not trained on."""
        return () if self.outer_fold is None else (self.outer_fold,)

    @property
    def training_set(self) -> pd.DataFrame:
        return self.usable[~self.is_evaluated]

    @property
    def evaluated_set(self) -> pd.DataFrame:
        return self.usable[self.is_evaluated]

    @property
    def tuning_directory(self) -> Path:
        """Holds best.json, and the file that `read_out_of_fold_logits` reads."""
        return self.select_directory(paths.TUNING)

    @property
    def classifier_path(self) -> Path:
        return paths.CLASSIFIER if self.outer_fold is None else self.get_model_path("classifier")

    @property
    def concepts_directory(self) -> Path:
        is_final = self.outer_fold is None
        return self.select_directory(paths.CONCEPTS if is_final else paths.ATTRIBUTION)

    @property
    def opinion_directory(self) -> Path:
        is_final = self.outer_fold is None
        return self.select_directory(paths.OPINION_MODEL if is_final else paths.OPINION)

    @property
    def reference_path(self) -> Path:
        """The path of Inception-V1 on vessel maps. It exists only if there is such a reference."""
        return self.get_model_path(REFERENCE)

    def has_substitute_classifier(self, study_directory: Path = Path()) -> bool:
        """Return whether this split selected another network or input than the final model.

        Concept scores are pooled over the folds, whose models therefore need the same layers. Such
        a split is explained by a substitute: its best model with the final network and input.
        """
        return (study_directory / self.get_model_path(EXPLAINED)).exists()

    def find_explained_path(self, study_directory: Path = Path()) -> Path:
        """Return the explained classifier's path, relative to `study_directory`."""
        has_substitute = self.has_substitute_classifier(study_directory)
        return self.get_model_path(EXPLAINED) if has_substitute else self.classifier_path

    def get_model_path(self, role: str) -> Path:
        return self.select_directory(paths.EVALUATED_MODELS) / f"{role}.keras"

    def select_directory(self, directory: Path) -> Path:
        """Return `directory` for the final model, and the fold's subdirectory otherwise."""
        return directory if self.outer_fold is None else directory / f"fold-{self.outer_fold}"


def get_final_split(usable: pd.DataFrame) -> EvaluationSplit:
    """Return the split of the model that `ropml predict` uses."""
    return EvaluationSplit(usable, None)


def list_evaluation_splits(usable: pd.DataFrame) -> list[EvaluationSplit]:
    """Return the splits whose evaluated sets partition `select_evaluated_rows(usable)`."""
    if is_cross_validated(usable):
        return [EvaluationSplit(usable, fold) for fold in np.unique(usable["fold"]).tolist()]
    return [get_final_split(usable)]


def list_model_splits(usable: pd.DataFrame) -> list[EvaluationSplit]:
    """Return a split for each model to train: the outer folds', if any, and then the final one."""
    splits = list_evaluation_splits(usable)
    return [*splits, get_final_split(usable)] if is_cross_validated(usable) else splits


def select_evaluated_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the test set of `table`, or all of it under cross-validation."""
    return table if is_cross_validated(table) else table[table["split"] == "test"]


def read_protocol(study_directory: Path = Path()) -> EvaluationProtocol:
    """Return the protocol that the study's results were computed with."""
    usable = pd.read_parquet(study_directory / paths.USABLE, columns=["split"])
    return "cross_validation" if is_cross_validated(usable) else "holdout"


def read_predictions(study_directory: Path = Path()) -> pd.DataFrame:
    """Return a row per evaluated image: its prediction, and its columns of the cohort's table.

    Each prediction is from a model that was not trained on the image's patient. `fold` is -1 in a
    holdout study.
    """
    predictions = pd.read_parquet(study_directory / paths.EVALUATION / "predictions.parquet")
    usable = pd.read_parquet(study_directory / paths.USABLE).set_index("id")
    return predictions.join(usable.drop(columns=predictions.columns, errors="ignore"), on="id")


def read_out_of_fold_logits(
    training_set: pd.DataFrame, tuning_directory: Path
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the rows of `training_set` that were validated, and their uncalibrated logits.

    Those are all rows, except for a reference under `tune.reference_patients`.
    """
    logits = np.load(tuning_directory / "out-of-fold.npy")
    is_validated = ~np.isnan(logits).all(axis=1)
    return training_set[is_validated], logits[is_validated]
