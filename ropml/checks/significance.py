"""Selecting statistically significant concept effects."""

import pandas as pd

from ropml.classifier.saved import ModelCard

SIGNIFICANCE_LEVEL = 0.05


def select_significant_effects(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the encoded, faithful and significant rows of `scores`, by descending |effect|."""
    is_significant = (
        scores["encoded"] & scores["faithful"] & (scores["p_value"] < SIGNIFICANCE_LEVEL)
    )
    return scores[is_significant].sort_values("effect", key=abs, ascending=False)


def get_headline_classes(card: ModelCard) -> list[str]:
    """Return the most severe class, or all classes if they are unordered."""
    return card.classes[-1:] if card.ordered else card.classes


def select_headline_effects(card: ModelCard, scores: pd.DataFrame) -> pd.DataFrame:
    """Return significant effects on the classes of `get_headline_classes`."""
    return select_significant_effects(scores[scores["label"].isin(get_headline_classes(card))])
