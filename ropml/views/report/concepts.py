"""The section on the concepts that the network encodes, and on those that move its decisions."""

from collections.abc import Mapping

import pandas as pd

from ropml.views.attribution import cosine_figure, r2_figure, sweep_figure
from ropml.views.blocks import Block, Details, FigureBlock, Note, Section, TableBlock
from ropml.views.concept_blocks import (
    build_score_figure,
    build_score_notes,
    build_score_table,
    label_concepts,
)
from ropml.views.formatting import format_estimate, get_concept_label, join_phrases
from ropml.views.report.inputs import ReportInputs
from ropml.views.summary import describe_reliance


def build_concepts_section(inputs: ReportInputs) -> Section:
    headline, inner = inputs.tables["headline"], inputs.tables["inner"]
    effect_blocks: list[Block] = [
        build_score_table("concept_effects", headline, ["effect"]),
        Note(
            "p-values are corrected for all the layers, poolings, concepts and classes tested; "
            "intervals are not, so one can exclude zero beside a large p."
        ),
    ]
    gradient_blocks: list[Block] = [
        f"These scores come from the gradients at {inputs.concept_metadata['layer']}."
        + " At the last layer Br is undefined, since every photograph has the same gradient."
        * bool(headline["br"].isna().all()),
        build_score_figure(inner, "br"),
        build_score_table("br", inner, ["br"]),
        build_score_figure(inner, "tcav"),
        build_score_figure(inner, "ubs"),
        build_score_table("tcav_and_ubs", inner, ["tcav", "ubs"]),
        *build_score_notes(inner),
    ]
    findings = [_describe_encoding(headline), *describe_reliance(inputs.card, headline)]
    if inputs.card.input_spec.reads_measures:
        findings.append(
            "Vessel measures are among its inputs, so that it encodes them says nothing about what "
            "it learned: go by the edits."
        )
    return Section(
        "concepts",
        "Concepts",
        [
            " ".join(findings),
            describe_remainder(inputs.tables["remainder"]),
            build_score_figure(headline, "effect"),
            Details("Each concept's effect", effect_blocks),
            Details("What each layer encodes", _build_encoding_blocks(inputs)),
            Details("Scores from the network's inner layer", gradient_blocks),
        ],
    )


def describe_remainder(remainder: pd.DataFrame) -> str:
    """State how much of the output the concepts explain, and whether the grade explains more."""
    # Out of sample, an explained variance can be negative, which means none.
    estimates = remainder.set_index("score")[["value", "low", "high"]].clip(lower=0)
    explained, residual = estimates.loc["accounted"], estimates.loc["shortcut"]
    if pd.isna(explained["value"]):
        return "How much of the classifier's output the concepts explain could not be estimated."
    explained_text, residual_text = (
        format_estimate(value, low, high, "z.0%") for value, low, high in (explained, residual)
    )
    sentence = f"Together the concepts account for {explained_text} of the variation in its output."
    if pd.isna(residual["low"]):
        return sentence
    if residual["low"] > 0:
        return (
            f"{sentence} The grade accounts for {residual_text} of the rest, so the classifier "
            "also tells grades apart by something that these concepts do not measure."
        )
    return (
        f"{sentence} There is no evidence that it tells grades apart by anything else: the grade "
        f"accounts for {residual_text} of the rest."
    )


def add_inner_br(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return `headline` with the Br of `inner`, and that layer's name as `br_layer`."""
    headline, inner = (
        tables[name].set_index(["concept", "label"]) for name in ("headline", "inner")
    )
    columns = inner.filter(regex=r"^br(_|$)|^note$").columns
    replacements = inner.reindex(headline.index).set_axis(tables["headline"].index)
    return tables["headline"].assign(**replacements[columns], br_layer=replacements["layer"])


def _describe_encoding(headline: pd.DataFrame) -> str:
    is_encoded = headline.groupby("concept", sort=False)["encoded"].all()
    sentence = (
        "A concept is a measure of the photograph that the network may have learned. The network "
        f"encodes {is_encoded.sum()} of the {len(is_encoded)} that were tested"
    )
    missing = [get_concept_label(name, lowercase=True) for name in is_encoded.index[~is_encoded]]
    if not missing or not is_encoded.any():
        return f"{sentence}."
    return f"{sentence}: all but {join_phrases(missing)}."


def _build_encoding_blocks(inputs: ReportInputs) -> list[Block]:
    card, metadata = inputs.card, inputs.concept_metadata
    r2, sweep, cosines = (
        label_concepts(inputs.tables[name]) for name in ("r2", "sweep", "cosines")
    )
    rows = r2.rename(columns={"concept": "Concept", "pooling": "Pooling"})
    keys = rows[["Concept", "Pooling"]].drop_duplicates()
    grid = rows.pivot(index=list(keys), columns="layer", values="r2")[r2["layer"].unique()]
    classes = f"{card.classes[0]} and {card.classes[-1]}" if card.ordered else "every class"
    return [
        "A concept's vector is the direction in a layer along which the concept rises. Vectors are "
        f"fitted on the training photographs of {classes}, and R² says how well they predict the "
        f"concept on the {inputs.evaluation_term} photographs.",
        FigureBlock("r2", "R² for each layer, pooling and concept.", r2_figure(r2)),
        TableBlock(
            "r2_grid",
            f"R² of each concept at each layer, on the {inputs.evaluation_term} photographs.",
            keys.join(grid, on=list(keys)),
        ),
        FigureBlock(
            "sweep",
            "R² against the ridge penalty λ, which is chosen within the training photographs.",
            sweep_figure(sweep, metadata["layer"]),
        ),
        FigureBlock(
            "cosines",
            "Concepts whose vectors have a cosine near ±1 are hard to tell apart in this layer.",
            cosine_figure(cosines, metadata["layer"], metadata["pooling"]),
        ),
    ]
