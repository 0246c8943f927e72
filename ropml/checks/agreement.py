"""Where the scores of concept vectors agree with the intervention, and where they do not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ropml.checks.significance import SIGNIFICANCE_LEVEL, select_significant_effects

SCORES = ("effect", "br", "tcav", "ubs")
TCAV_NULL_VALUE = 0.5


class Disagreement(NamedTuple):
    """Scores that, for one sign and class, miss the edits' effect, reverse it, or add one."""

    sign: str
    label: str
    kind: Literal["missed", "reversed", "added"]
    scores: list[str]


def compare_scores(results: Mapping[str, pd.DataFrame], labels: Sequence[str]) -> pd.DataFrame:
    """Set each concept's scores beside the intervention on the sign that it measures.

    Args:
        results: A study's tables. `headline` supplies `effect`, and `inner` Br, TCAV and UBS.
        labels: The classes to compare.

    Returns:
        `sign`, `label`, `concept`, and for `intervention` and each of `SCORES` the value and its
        `_direction`: 1 or -1 if it is significant, 0 if not, and NaN if it is undefined.
    """
    keys, headline, inner = ["concept", "label"], results["headline"], results["inner"]
    effects = results["intervention_effects"]
    effects = effects[effects["label"].isin(labels)]
    table = headline[["sign", *keys, "effect"]].astype({"sign": object})
    table["effect_direction"] = _get_directions(
        table["effect"], table.index.isin(select_significant_effects(headline).index)
    )
    is_sensitive = inner["encoded"] & (inner["p_sensitivity"] < SIGNIFICANCE_LEVEL)
    inner_table = inner[keys].copy()
    for score in SCORES[1:]:
        null_value = TCAV_NULL_VALUE if score == "tcav" else 0
        excludes_null = (inner[f"{score}_low"] > null_value) | (inner[f"{score}_high"] < null_value)
        inner_table[score] = inner[score]
        inner_table[f"{score}_direction"] = _get_directions(
            inner[score] - null_value, is_sensitive & excludes_null
        )
    interventions = effects[["label"]].assign(
        sign=effects["concept"].astype(object),
        intervention=effects["effect"],
        intervention_direction=_get_directions(
            effects["effect"], effects["p_value"] < SIGNIFICANCE_LEVEL
        ).where(effects["p_value"].notna()),
    )
    return interventions.merge(table).merge(inner_table)


def find_disagreements(comparison: pd.DataFrame) -> Iterator[Disagreement]:
    """Yield the disagreements in a table from `compare_scores`. Undefined scores have none."""
    for _, rows in comparison.groupby(["sign", "label"], sort=False):
        sign, label, expected = rows[["sign", "label", "intervention_direction"]].iloc[0]
        if np.isnan(expected):
            continue
        directions = {score: set(rows[f"{score}_direction"].dropna()) for score in SCORES}
        unexpected = [score for score in SCORES if directions[score] - {0, expected}]
        if unexpected:
            yield Disagreement(sign, label, "reversed" if expected else "added", unexpected)
        if expected and (null_scores := [score for score in SCORES if directions[score] == {0}]):
            yield Disagreement(sign, label, "missed", null_scores)


def _get_directions(values: pd.Series, is_significant: pd.Series | np.ndarray) -> pd.Series:
    return values.astype(float).map(np.sign) * is_significant
