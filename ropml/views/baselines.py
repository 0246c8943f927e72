"""The other models that are evaluated beside the classifier."""

from collections.abc import Mapping

import pandas as pd

from ropml.study.evaluation import (
    BASELINE_SCOPE,
    BIRTH_SCOPE_PREFIX,
    BIRTH_SUBSET_SCOPE,
    REFERENCE_SCOPE,
)
from ropml.views.formatting import join_phrases

CLASSIFIER_NAME = "the classifier"
MONOTONIC_NAME = "the monotonic network"
# The start of each `breakdown` scope that is listed with the models, and not with the subgroups.
MODEL_SCOPE_PREFIXES = (BASELINE_SCOPE, REFERENCE_SCOPE, BIRTH_SCOPE_PREFIX, BIRTH_SUBSET_SCOPE)
MODEL_NAMES = {BASELINE_SCOPE: "a random forest on vessel measures"}


def is_model_scope(scopes: pd.Series) -> pd.Series:
    return scopes.str.startswith(MODEL_SCOPE_PREFIXES)


def collect_model_metrics(results: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of `evaluation` for each `model`, the classifier's first."""
    breakdown = results["breakdown"]
    baselines = breakdown[is_model_scope(breakdown["scope"])]
    tables = [
        results["evaluation"].assign(model=CLASSIFIER_NAME),
        baselines.assign(model=baselines["scope"].replace(MODEL_NAMES)),
    ]
    if "opinion_evaluation" in results:
        opinion_count = len(results["opinions"])
        tables += [results["opinion_evaluation"].assign(model=MONOTONIC_NAME, count=opinion_count)]
    columns = ["model", "metric", "label", "value", "low", "high", "count"]
    return pd.concat(tables, ignore_index=True)[columns]


def describe_baselines(results: Mapping[str, pd.DataFrame]) -> list[str]:
    """Say which models' accuracies are above, equal to and below the classifier's.

    A model that scored fewer photographs is compared with the classifier on those.
    """
    rows = collect_model_metrics(results).query("metric == 'accuracy'").dropna(subset="value")
    classifier, others = rows.iloc[0], rows.iloc[1:].query("model != @BIRTH_SUBSET_SCOPE")
    accuracies = [
        classifier["value"]
        if count == classifier["count"]
        else _compute_subset_accuracy(results, model)
        for model, count in zip(others["model"], others["count"], strict=True)
    ]
    others = others.assign(classifier_value=accuracies)
    differences = (100 * others["value"]).round() - (100 * others["classifier_value"]).round()
    sentences: list[str] = []
    for predicate, mask in {
        "was beaten by": differences > 0,
        "was level with": differences == 0,
        "was ahead of": differences < 0,
    }.items():
        phrases = [
            f"{row['model']} ({row['value']:.0%}"
            + (
                ")"
                if row["count"] == classifier["count"]
                else f" of {row['count']} photographs, against the classifier's "
                f"{row['classifier_value']:.0%})"
            )
            for row in others[mask].to_dict("records")
        ]
        if phrases:
            subject = "It" if sentences else "In accuracy, it"
            sentences.append(f"{subject} {predicate} {join_phrases(phrases)}.")
    return sentences


def _compute_subset_accuracy(results: Mapping[str, pd.DataFrame], model: str) -> float:
    """Return the classifier's accuracy on the photographs that `model` scored."""
    if model != MONOTONIC_NAME:
        rows = results["breakdown"].query("scope == @BIRTH_SUBSET_SCOPE and metric == 'accuracy'")
        return float(rows["value"].mean())
    rows = results["predictions"][results["predictions"]["id"].isin(results["opinions"]["id"])]
    return float((rows["predicted"] == rows["label"].astype(str)).mean())
