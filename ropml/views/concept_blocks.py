"""Concept scores as tables and figures, with each concept under its clinical name."""

from collections.abc import Sequence

import pandas as pd

from ropml.views.attribution import SCORE_AXES, scores_figure
from ropml.views.blocks import Block, FigureBlock, Note, TableBlock, select_estimate
from ropml.views.formatting import get_concept_label
from ropml.views.style import apply_style

SCORE_HEADINGS = {"effect": "Effect", "br": "Br", "tcav": "TCAV", "ubs": "UBS"}
SCORE_CAPTIONS = {
    "effect": "Effect: how far one standard deviation of a concept moves a class's log-odds, with "
    "the concepts of other signs held.",
    "br": "Br: R² times the mean of the directional derivative, over its standard deviation. It "
    "rewards consistency, however small the influence.",
    "tcav": "TCAV: the fraction of a class's photographs for which more of the concept favours "
    "that class.",
    "ubs": "UBS: how closely gradient and concept vector align, in units of what chance gives in a "
    "layer of this size.",
}


def label_concepts(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the names in `concept` and `other` by their labels, if those are distinct."""
    labels = {name: get_concept_label(name) for name in table["concept"].unique()}
    if len(set(labels.values())) < len(labels):
        return table
    return table.assign(
        **{column: table[column].map(labels) for column in ("concept", "other") if column in table}
    )


@apply_style()
def build_score_figure(scores: pd.DataFrame, score: str) -> FigureBlock:
    """Plot `score` from `scores`, whose rows have one layer and one pooling."""
    layer, pooling = scores[["layer", "pooling"]].iloc[0]
    figure = scores_figure(label_concepts(scores), layer, pooling, score)
    if score == "effect":  # its table names the layer
        figure.suptitle(SCORE_AXES[score][0])
    return FigureBlock(score, SCORE_CAPTIONS[score], figure)


def build_score_table(name: str, scores: pd.DataFrame, score_names: Sequence[str]) -> TableBlock:
    """Tabulate `score_names` from `scores`, whose rows have one layer and one pooling."""
    scores = label_concepts(scores).reset_index(drop=True)
    table = scores[["concept", "label", "r2"]].set_axis(["Concept", "Class", "R²"], axis=1)
    for score in score_names:
        columns = [score, f"{score}_low", f"{score}_high"]
        table = table.join(select_estimate(scores, SCORE_HEADINGS[score], columns))
        if score == "effect":
            table["p"] = scores["p_value"]
            if "effect_randomised" in scores:
                table["Effect with shuffled weights"] = scores["effect_randomised"]
    is_unfaithful = ~scores["faithful"] & ("effect" in score_names)
    cautions = pd.Series("", scores.index).mask(is_unfaithful, "not faithful to the output")
    if (cautions := cautions.mask(~scores["encoded"], "not encoded")).any():
        table["Caution"] = cautions
    layer, pooling = scores[["layer", "pooling"]].iloc[0]
    caption = (
        f"{', '.join(SCORE_HEADINGS[score] for score in score_names)} at layer {layer} with "
        f"{pooling} pooling. Parentheses give 95% confidence intervals."
    )
    return TableBlock(name, caption, table, {"p": "p", "Effect with shuffled weights": "z.2g"})


def build_score_notes(scores: pd.DataFrame) -> list[Block]:
    """Return why scores are undefined. On a page, "sensitivity" is the true positive rate only."""
    notes = scores["note"].str.replace("sensitivity", "directional derivative")
    return [Note(note.replace("test images", "photographs")) for note in notes.unique() if note]
