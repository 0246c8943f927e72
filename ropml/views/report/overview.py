"""The report's first screen."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ropml.checks.significance import get_headline_classes
from ropml.classifier.breakdown import IMAGE_SCOPE
from ropml.views.baselines import describe_baselines
from ropml.views.blocks import Fragment, Section
from ropml.views.formatting import format_interval, format_number
from ropml.views.report.inputs import ReportInputs
from ropml.views.summary import describe_limitations, describe_performance, summarize_reliance


class KeyFigure(NamedTuple):
    value: str
    label: str
    detail: str


def build_summary_section(inputs: ReportInputs, sections: Sequence[Section]) -> Section:
    """Summarise the study, with the alerts of `sections`."""
    card, tables = inputs.card, inputs.tables
    columns = [
        (
            "How well it does",
            "performance",
            [
                *describe_performance(card, tables),
                " ".join(describe_baselines(tables)),
                *_describe_screening(tables),
            ],
        ),
        ("What it relies on", "edits", summarize_reliance(card, tables)),
        ("How far to trust that", "model-card", describe_limitations(card, tables)),
    ]
    context = {
        "key_figures": _list_key_figures(inputs),
        "alerts": [(section.anchor, text) for section in sections for text in section.alerts],
        "columns": columns,
    }
    return Section("summary", "Summary", [Fragment("summary.html", context)])


def _describe_screening(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Describe the first endpoint's operating point, which is the broadest endpoint's."""
    if "operating_points" not in tables:
        return []
    name, target = tables["operating_points"][["label", "sensitivity"]].iloc[0]
    rows = tables["endpoints"]
    rates = rows[(rows["scope"] == IMAGE_SCOPE) & (rows["label"] == name)].set_index("metric")
    sensitivity, specificity = (
        format_number(rates.loc[metric, "value"], ".0%")
        for metric in ("sensitivity", "specificity")
    )
    return [
        f"A second threshold, set to find {100 * target:g}% of {name}, found {sensitivity} and "
        f"cleared {specificity} of the rest."
    ]


def _list_key_figures(inputs: ReportInputs) -> list[KeyFigure]:
    card, predictions = inputs.card, inputs.tables["predictions"]
    metrics = inputs.tables["evaluation"].set_index(["metric", "label"]).sort_index()

    def format_metric(metric: str, class_name: str, label: str, format_spec: str) -> KeyFigure:
        value, low, high = metrics.loc[(metric, class_name), ["value", "low", "high"]]
        interval = format_interval(low, high, format_spec)
        return KeyFigure(format_number(value, format_spec), label, interval)

    name = get_headline_classes(card)[-1]
    protocol = ", out of fold" if inputs.is_cross_validated else " in the test set"
    return [
        KeyFigure(
            str(predictions["patient"].nunique()),
            f"infants{protocol}",
            f"{len(predictions)} photographs",
        ),
        format_metric("accuracy", "", "graded correctly", ".0%"),
        format_metric("auc", name, f"AUC for {name}", ".2f"),
        format_metric("sensitivity", name, f"sensitivity for {name}", ".0%"),
        format_metric("specificity", name, f"specificity for {name}", ".0%"),
    ]
