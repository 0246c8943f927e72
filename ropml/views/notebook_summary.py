"""A study's summary as an HTML fragment, which takes its style from the notebook."""

from collections.abc import Mapping

import pandas as pd
from markupsafe import Markup

from ropml.classifier.saved import ModelCard
from ropml.views.summary import describe_cautions, format_metrics

# The classes keep a notebook from typesetting dollar signs in names as mathematics.
SUMMARY = Markup('<div class="tex2jax_ignore mathjax_ignore"><h3>Study {}</h3>{}</div>')
PARAGRAPH, LIST, ITEM = Markup("<p>{}</p>"), Markup("<ul>{}</ul>"), Markup("<li>{}</li>")


def format_notebook_summary(
    name: str, card: ModelCard, results: Mapping[str, pd.DataFrame], stale_reason: str | None
) -> str:
    """Return the model, its main metrics and their cautions. `results` may be empty."""
    blocks = [
        PARAGRAPH.format(
            f"{card.network}, trained on {card.trained_on} photographs to tell apart "
            f"{', '.join(card.classes)}."
        )
    ]
    cautions = [f"The model is out of date: {stale_reason}."] if stale_reason else []
    if results:
        introduction, *metric_lines = format_metrics(card, results, "held-out")
        blocks += [
            PARAGRAPH.format(introduction),
            LIST.format(Markup().join(map(ITEM.format, metric_lines))),
        ]
        cautions += describe_cautions(card, results)
    return str(SUMMARY.format(name, Markup().join([*blocks, *map(PARAGRAPH.format, cautions)])))
