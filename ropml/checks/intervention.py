"""What the result of an intervention may be said to show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ropml.checks.significance import SIGNIFICANCE_LEVEL
from ropml.intervention import Intervention
from ropml.intervention.separation import EXPLAINED, SURVIVES_ERASURE

# Fractions of the separation of the classes, which a whole confidence interval must lie beyond.
MAX_SURVIVING_FRACTION, MIN_EXPLAINED_FRACTION = 0.25, 0.5


@dataclass(frozen=True)
class InterventionFindings:
    """Rows of an `Intervention`'s tables.

    Attributes:
        signs: The significant `effects`, strongest first.
        other_signs: The rows of `effects` for signs that are significant for no class.
        nuisances: The significant `nuisances`, strongest first.
        interactions: The significant rows of `interaction`.
        shortcuts: The rows of `separation` that show reliance on something besides the signs.
    """

    signs: pd.DataFrame
    other_signs: pd.DataFrame
    nuisances: pd.DataFrame
    interactions: pd.DataFrame
    shortcuts: pd.DataFrame


def assess_intervention(result: Intervention, labels: Sequence[Any]) -> InterventionFindings:
    """Select the findings about the classes in `labels`."""
    effects, nuisances, interaction, separation = (
        table[table["label"].isin(labels)]
        for table in (result.effects, result.nuisances, result.interaction, result.separation)
    )
    signs, quantities = _select_significant(effects), separation["quantity"]
    survives = (quantities == SURVIVES_ERASURE) & (
        separation["fraction_low"] > MAX_SURVIVING_FRACTION
    )
    is_unexplained = (quantities == EXPLAINED) & (
        separation["fraction_high"] < MIN_EXPLAINED_FRACTION
    )
    # A middle class responds to a sign in both directions, so the signs' mean effects explain only
    # the extreme classes. They must fail for every class.
    upper_bounds = result.separation.loc[
        result.separation["quantity"] == EXPLAINED, "fraction_high"
    ]
    is_unexplained &= upper_bounds.max() < MIN_EXPLAINED_FRACTION
    return InterventionFindings(
        signs,
        effects[~effects["concept"].isin(signs["concept"])],
        _select_significant(nuisances),
        _select_significant(interaction),
        separation[survives | is_unexplained],
    )


def _select_significant(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["p_value"] < SIGNIFICANCE_LEVEL].sort_values(
        "effect", key=abs, ascending=False
    )
