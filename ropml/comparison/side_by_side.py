"""The models' settings, explanation scores and disagreements, with a column for each model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ropml.comparison.model_results import ModelResults
from ropml.comparison.pairing import PairedPredictions

ABSENT_SETTING = "(not set)"
# By table: the columns that identify a row, and those of its estimate and confidence bounds.
EXPLANATION_COLUMNS = {
    "intervention_effects": (["concept", "label"], ["effect", "effect_low", "effect_high"]),
    "headline": (["concept", "label"], ["effect", "effect_low", "effect_high"]),
    "opinion_scores": (["kind", "score"], ["value", "low", "high"]),
}


def list_changed_settings(models: Mapping[str, ModelResults]) -> pd.DataFrame:
    """Return the column setting, and its value for each model that has settings."""
    table = pd.DataFrame({name: model.settings for name, model in models.items() if model.settings})
    table = table.fillna(ABSENT_SETTING).sort_index()
    return table[table.nunique(axis=1) > 1].reset_index(names="setting")


def join_explanations(models: Mapping[str, ModelResults]) -> dict[str, pd.DataFrame]:
    """Return each table that any model has, with the columns NAME, NAME low and NAME high."""
    tables = {}
    for table_name, (keys, columns) in EXPLANATION_COLUMNS.items():
        estimates = [
            model.explanations[table_name]
            .set_index(keys)
            .reindex(columns=columns)
            .apply(pd.to_numeric)
            .set_axis([name, f"{name} low", f"{name} high"], axis=1)
            for name, model in models.items()
            if len(model.explanations.get(table_name, ()))
        ]
        if estimates:
            tables[table_name] = pd.concat(estimates, axis=1).reset_index()
    return tables


def list_disagreements(paired: PairedPredictions, target: str) -> pd.DataFrame:
    """Return the images on which the models disagree, the largest `rank_gap` first.

    `rank_gap` is the range of the image's percentile ranks by the models' scores for `target`.
    Models with probabilities disagree if their most probable classes differ. If a model has none,
    each flags its highest scores, as many as there are positive images.

    Returns:
        The columns id, patient, label, rank_gap, and for each model NAME and NAME score.
    """
    test_set, table = paired.test_set, paired.images.copy()
    scores = pd.DataFrame(
        {name: test_set.select_scores(rows, target) for name, rows in paired.predictions.items()}
    )
    probabilities = {
        name: values
        for name, rows in paired.predictions.items()
        if (values := test_set.select_probabilities(rows)) is not None
    }
    negative_count = np.count_nonzero(~test_set.find_positives(target))
    ranks = scores.rank()
    table["rank_gap"] = (ranks.max(axis=1) - ranks.min(axis=1)) / len(table)
    for name in paired.predictions:
        if len(probabilities) == len(paired.predictions):
            table[name] = np.asarray(test_set.classes)[probabilities[name].argmax(axis=1)]
        else:
            table[name] = np.where(ranks[name] > negative_count, "high", "low")
        table[f"{name} score"] = scores[name]
    is_disputed = table[list(paired.predictions)].nunique(axis=1) > 1
    return table[is_disputed].sort_values("rank_gap", ascending=False, kind="stable")
