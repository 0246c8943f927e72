"""What the sections of a study's report are built from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ropml.classifier.inputs import InputSpec
from ropml.classifier.saved import ModelCard
from ropml.classifier.settings import (
    ClassifierSettings,
    Hyperparameters,
    TuneSettings,
    list_candidates,
)
from ropml.cohort import ImportedCohort
from ropml.cohort.audit import UNPAIRED_MASK
from ropml.study.protocol import is_cross_validated
from ropml.study.subgroups import assign_groups, resolve_group_columns
from ropml.views.case_page import CaseView


@dataclass(frozen=True, eq=False)
class ReportInputs:
    """A finished study.

    Attributes:
        card: The classifier's metadata.
        cohort: The imported cohort.
        usable: A row per gradable photograph, with its split and fold.
        features: The vessel measures of `usable`, in its order and indexed by id.
        tables: The result tables by name.
        concept_metadata: The content of concepts.json.
        params: The sections of params.yaml that the report describes, with their defaults.
        recipe: The final model's epochs and hyperparameters, from best.json.
        has_partial_reference_validation: Whether a reference was validated on only some folds.
        cases: The photographs that are explained in full.
        read_map: Returns the vessel map of an image id.
        draw_images: Returns `draw_segmentation`'s result for an image id.
    """

    card: ModelCard
    cohort: ImportedCohort
    usable: pd.DataFrame
    features: pd.DataFrame
    tables: Mapping[str, pd.DataFrame]
    concept_metadata: Mapping[str, Any]
    params: Mapping[str, Any]
    recipe: Mapping[str, Any]
    has_partial_reference_validation: bool
    cases: Sequence[CaseView]
    read_map: Callable[[str], np.ndarray]
    draw_images: Callable[[str], list[np.ndarray]]

    @property
    def is_cross_validated(self) -> bool:
        return is_cross_validated(self.usable)

    @property
    def evaluation_term(self) -> str:
        """The adjective for the photographs that the metrics describe."""
        return "out-of-fold" if self.is_cross_validated else "test"

    @property
    def fold_count(self) -> int:
        return self.usable.loc[self.usable["split"] == "train", "fold"].nunique()

    @property
    def import_exclusions(self) -> dict[str, int]:
        """The numbers of photographs that the import excluded, by reason. Masks are not counted."""
        counts = self.cohort.left_out
        return {reason: count for reason, count in counts.items() if reason != UNPAIRED_MASK}

    @property
    def classifier_settings(self) -> ClassifierSettings:
        """The final model's settings, which differ from `classifier` if a search chose it."""
        classifier = ClassifierSettings(**self.params["classifier"])
        candidates = list_candidates(classifier, TuneSettings(**self.params["tune"]))
        key = self.card.network, self.card.input
        return next(item for item in candidates if (item.network, item.input) == key)

    @property
    def substituted_fold_count(self) -> int:
        """The number of outer folds that selected another network or input than the final model."""
        if (selections := self.tables.get("fold_selection")) is None:
            return 0
        card = self.card
        is_same = (selections["network"] == card.network) & (selections["input"] == card.input)
        return int((~is_same).sum())

    @property
    def reads_photo(self) -> bool:
        """Whether the final model, or any outer fold's, takes the colour photograph."""
        fold_inputs = self.tables.get("fold_selection", pd.DataFrame()).get("input", ())
        return any(InputSpec(kind).reads_photo for kind in (self.card.input, *fold_inputs))

    @property
    def hyperparameter_names(self) -> list[str]:
        """The hyperparameters that affect training. A trial records the others too."""
        settings = self.classifier_settings
        if not settings.fine_tune:
            return ["head_penalty"]
        names = Hyperparameters.model_fields
        return [name for name in names if name != "head_penalty" or settings.fit_head_first]

    @property
    def has_fold_specific_measures(self) -> bool:
        """Whether each outer fold's monotonic network takes its measures from its own ranking."""
        is_ranked = self.params["concepts"]["names"] == "ranking"
        return self.is_cross_validated and is_ranked and not self.params["opinion"]["directions"]

    @property
    def subgroup_columns(self) -> list[str]:
        """The columns by which the metrics are broken down, other than the fold."""
        by = resolve_group_columns(self.usable, self.params["evaluate"]["by"], "evaluate.by")
        return [name for name in assign_groups(self.usable, by) if name != "fold"]
