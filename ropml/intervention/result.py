"""The result of attribution by intervention."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import pandas as pd

TABLE_PREFIX = "intervention_"


@dataclass(eq=False)
class Intervention:
    """The result of `attribute_by_intervention`. docs/methods/intervention.md defines the columns.

    Attributes:
        effects: The change in log-odds for one standard deviation of the cohort's measure, one row
            per `concept` and `label`, with a 95% confidence interval and a p-value.
        dose_response: The mean change in log-odds, one row per sign or nuisance, class and dose.
        photo_effects: Each edited photograph's own effects, of signs and of nuisances.
        interaction: The change in one sign's effect per standard deviation of the other, by class.
        nuisances: As `effects`, for exposure, colour, blur, compression and the surround.
        separation: For each class, the `fraction` of the model's separation of it from the rest
            that survives erasing the vessels or replacing the surround, or that the signs explain.
        ranges: The cohort's minimum, maximum and standard deviation of each measure.
        photos: One row per photograph, with its measures, and the `problem` if it is uneditable.
        edits: One row per edit, with its dose, its log-odds and whether it is `in_range`.
    """

    effects: pd.DataFrame
    dose_response: pd.DataFrame
    photo_effects: pd.DataFrame
    interaction: pd.DataFrame
    nuisances: pd.DataFrame
    separation: pd.DataFrame
    ranges: pd.DataFrame
    photos: pd.DataFrame
    edits: pd.DataFrame

    def to_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables by name, as in `intervention_effects`."""
        return {TABLE_PREFIX + field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_tables(cls, tables: Mapping[str, pd.DataFrame]) -> Self:
        """Invert `to_tables`. Other tables are ignored."""
        return cls(*(tables[TABLE_PREFIX + field.name] for field in fields(cls)))
