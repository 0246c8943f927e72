"""Selection of the concepts that explain a study's classifier."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from ropml.errors import InputError
from ropml.measures.catalogue import DEFAULT_CONCEPTS, STUDY_CATALOGUE, FeatureDefinition
from ropml.settings import Settings
from ropml.study import paths
from ropml.study.feature_table import select_measures
from ropml.study.protocol import EvaluationSplit
from ropml.study.settings import read_section
from ropml.study.tables import read_tables

# `ropml measure` gives these from artery and vein masks. A study imports them as sheet columns.
MAJOR_EQUIVALENTS = {"arterial_tortuosity": "major_tortuosity", "venous_width": "major_width"}


class ConceptSettings(Settings):
    names: Literal["ranking"] | tuple[str, ...] = Field(
        tuple(DEFAULT_CONCEPTS),
        description="Features or imported sheet columns, or `ranking` for the top features.",
    )
    count: int = Field(6, ge=1, description="Number of features that `ranking` selects.")

    def get_explicit_names(self, columns: Iterable[str]) -> list[str]:
        """Return the unique `names`, each a feature or in `columns`, or [] for `ranking`."""
        if self.names == "ranking":
            return []
        valid_names = [*STUDY_CATALOGUE, *columns]
        if not self.names:
            raise InputError("params.yaml: concepts.names is empty. List at least one concept.")
        for name in self.names:
            if name not in valid_names:
                suggestions = ", ".join(get_close_matches(name, valid_names, cutoff=0.3)) or "none"
                raise InputError(
                    f"params.yaml: concepts.names has {name!r}, which is neither a feature nor a "
                    f"column imported from the sheet. Closest matches: {suggestions}."
                )
        return list(dict.fromkeys(self.names))


def select_concept_names(split: EvaluationSplit) -> list[str]:
    """Return the listed concepts, or the top-ranked features in the split's training set."""
    settings = read_section("concepts", ConceptSettings)
    if names := settings.get_explicit_names(split.usable.columns):
        return names
    ranking = read_tables(split.select_directory(paths.RANKING))["ranking"]
    return ranking["feature"].head(settings.count).tolist()


def build_concept_table(usable_images: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return a table with a column for each of `names` and a row per row of `usable_images`."""
    features = select_measures(usable_images["id"], pd.read_parquet(paths.FEATURES)).reset_index()
    # An empty cell is a missing value, not a category.
    sheet_values = usable_images.replace("", np.nan)
    return pd.DataFrame(
        {name: (features if name in STUDY_CATALOGUE else sheet_values)[name] for name in names}
    )


def get_clinical_signs(concepts: Iterable[str]) -> dict[str, str]:
    """Map each feature in `concepts` to its clinical sign.

    Features of one sign vary together, so attribution must not adjust one for another.
    """
    return {name: item.clinical_sign for name in concepts if (item := _find_definition(name))}


def get_magnitude_signs(concepts: Iterable[str]) -> dict[str, str]:
    """Map only the features that measure their sign's magnitude, not its dispersion."""
    return {
        name: item.clinical_sign
        for name in concepts
        if (item := _find_definition(name)) and item.is_magnitude
    }


def _find_definition(name: str) -> FeatureDefinition | None:
    for prefix, equivalent in MAJOR_EQUIVALENTS.items():
        if name.startswith(prefix):
            return STUDY_CATALOGUE.get(name.replace(prefix, equivalent))
    return STUDY_CATALOGUE.get(name)
