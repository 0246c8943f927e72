"""One model's scores, settings and explanations, in the form that every source is read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from ropml.study import paths

# The column of a single score that rises with severity, and is not a class's probability.
SEVERITY_COLUMN = "score"
# The result tables that are shown side by side, and the stage directory of each.
EXPLANATION_TABLES = {
    "intervention_effects": paths.INTERVENTION,
    "headline": paths.ATTRIBUTION,
    "opinion_scores": paths.OPINION,
}


@dataclass(frozen=True, eq=False)
class ModelResults:
    """The results of one model.

    Attributes:
        source: Where they came from, as the user named it.
        predictions: A row per image, indexed by its id or file name. It has a column p_CLASS for
            some classes or `SEVERITY_COLUMN`, and may have patient, label, flagged_CLASS and
            positive_ENDPOINT.
        classes: The class names, mildest first if `ordered`. Empty without labels.
        ordered: Whether the classes are ordinal.
        trained_on: "real", "synthetic" or "semi-synthetic".
        settings: Values as text, by dotted name. Empty for a table of scores.
        explanations: Those of `EXPLANATION_TABLES` that the source has.
        study_directory: The study that holds the photographs and their file names, if known.
    """

    source: str
    predictions: pd.DataFrame
    classes: list[str]
    ordered: bool
    trained_on: str = "real"
    settings: Mapping[str, str] = field(default_factory=dict)
    explanations: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    study_directory: Path | None = None


def list_scored_classes(predictions: pd.DataFrame) -> list[str]:
    """Return the classes that have a column p_CLASS, in the columns' order."""
    return [name.removeprefix("p_") for name in predictions if name.startswith("p_")]
