"""The scores that the gate compares. The gate is not a DVC stage, which would be cached."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ropml.checks.intervention import assess_intervention
from ropml.checks.significance import get_headline_classes, select_headline_effects
from ropml.classifier.saved import ModelCard
from ropml.intervention import Intervention
from ropml.intervention.separation import SURVIVES_ERASURE

MAX_AUC_TOLERANCE = 0.05
MIN_STABLE_BR = 1  # below this magnitude, the sign of Br depends on the seed


def collect_gate_scores(card: ModelCard, results: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Collect the gated scores from a study's result tables.

    Returns:
        The columns value, low, high and significant, indexed by `KIND` or `KIND/KEY/...`.
    """
    keys = ["concept", "label"]
    effects = select_headline_effects(card, results["headline"])
    stable_br = results["inner"].merge(effects[keys]).query(f"abs(br) >= {MIN_STABLE_BR}")
    aucs = results["evaluation"].query("metric == 'auc'")
    # A perfect AUC can have a wide confidence interval, which must not loosen its tolerance.
    aucs = aucs.assign(low=aucs["low"].clip(lower=aucs["high"] - 2 * MAX_AUC_TOLERANCE))
    intervention = Intervention.from_tables(results)
    named_signs = assess_intervention(intervention, get_headline_classes(card)).signs
    erasure = intervention.separation[intervention.separation["quantity"] == SURVIVES_ERASURE]
    # The allowance for side effects is a bias that every run shares, not noise.
    sign_effects = intervention.effects.assign(
        effect_low=lambda table: table["effect_low"] + table["bias_bound"],
        effect_high=lambda table: table["effect_high"] - table["bias_bound"],
    )
    scores = pd.concat(
        [
            _set_score_index(aucs, ["metric", "label"]),
            _extract_score("r2", results["r2"], ["layer", "pooling", "concept"]),
            _extract_score("br", results["inner"], keys),
            _extract_score("effect", results["headline"], keys),
            _extract_score("intervention", sign_effects, keys, "effect"),
            _extract_score(SURVIVES_ERASURE, erasure, ["label"], "fraction"),
            _set_score_index(results["remainder"], ["score"]),
            _set_score_index(results["leakage"].assign(low=np.nan, high=np.nan), ["score"]),
            _set_score_index(results["opinion_scores"], ["score", "kind"]),
        ]
    )
    significant_names = [
        *_extract_score("effect", effects, keys).index,
        *_extract_score("br", stable_br, keys).index,
        *_extract_score("intervention", named_signs, keys, "effect").index,
    ]
    return scores.assign(significant=scores.index.isin(significant_names))


def _extract_score(
    kind: str, table: pd.DataFrame, keys: list[str], column: str | None = None
) -> pd.DataFrame:
    """Select `column`, which defaults to `kind`, and its interval as value, low and high."""
    name = column or kind
    column_names = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return _set_score_index(table.rename(columns=column_names).assign(score=kind), ["score", *keys])


def _set_score_index(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Index value, low and high by the `keys` columns, joined with slashes."""
    names = ["/".join(parts) for parts in table[keys].itertuples(index=False)]
    return table[["value", "low", "high"]].astype(float).set_axis(names)
