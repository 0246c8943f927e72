"""The section that compares the model with the graders."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure

from ropml.classifier.graders import ALL_GRADERS, MODEL
from ropml.classifier.intervals import TAIL_PROBABILITY
from ropml.classifier.saved import ModelCard
from ropml.views.blocks import Block, FigureBlock, Note, Section, TableBlock, select_estimate
from ropml.views.formatting import format_estimate, format_number
from ropml.views.roc import draw_roc_curve
from ropml.views.roc_panels import create_roc_panels, draw_operating_point
from ropml.views.style import PALETTE, apply_style

MARKERS = "osD^vP*X"
MAX_LEGEND_ENTRIES = 8


def build_graders_section(card: ModelCard, tables: Mapping[str, pd.DataFrame]) -> Section | None:
    """Return the section, or None if no photograph has two votes."""
    if "non_inferiority" not in tables:
        return None
    comparisons = tables["non_inferiority"]
    headings = {
        "grader": "Grader",
        "images": "Photographs",
        "grader_kappa": "Grader's kappa",
        "model_kappa": "Model's kappa",
    }
    table = comparisons[list(headings)].rename(columns=headings)
    table = table.join(select_estimate(comparisons, "Difference")).assign(p=comparisons["p_value"])
    kappa_name = "Quadratic kappa" if card.ordered else "Kappa"
    blocks: list[Block] = [
        describe_non_inferiority(comparisons),
        FigureBlock(
            "grader_roc_curves",
            "Each grader against the other graders' consensus, with 95% confidence intervals. "
            "The model's curve uses the same references.",
            _plot_graders(tables["graders"], tables["grader_readings"]),
        ),
        TableBlock(
            "grader_comparison",
            f"{kappa_name} against the other graders' consensus, "
            "and the one-sided p-value for non-inferiority.",
            table,
            {"p": "p"},
        ),
        Note(
            f"The test is that of “{ALL_GRADERS}”, at a one-sided level of {TAIL_PROBABILITY:.1%}; "
            "the other rows are not adjusted for multiple comparisons. It treats infants as the "
            "sampling unit, and applies to these graders, not to graders in general. The model's "
            "grade is its most probable class."
        ),
    ]
    return Section("graders", "Graders", blocks)


def describe_non_inferiority(comparisons: pd.DataFrame) -> str:
    """Return the result of the test against all graders, which is the first row."""
    row = comparisons.iloc[0]
    if row["is_non_inferior"]:
        verdict = "is non-inferior"
    else:
        verdict = (
            "is inferior" if row["high"] < -row["margin"] else "is not shown to be non-inferior"
        )
    return (
        f"The model {verdict} to the graders, at a kappa margin of {row['margin']:g}: its kappa is "
        f"{format_number(row['model_kappa'])} and theirs {format_number(row['grader_kappa'])}, a "
        f"difference of {format_estimate(row['value'], row['low'], row['high'])}."
    )


@apply_style()
def _plot_graders(metrics: pd.DataFrame, readings: pd.DataFrame) -> Figure:
    figure, axes = create_roc_panels(metrics["label"].unique().tolist())
    for ax, (name, rows) in zip(axes, metrics.groupby("label", sort=False), strict=True):
        estimates = {
            str(grader): items.set_index("metric")
            for grader, items in rows.groupby("grader", sort=False)
        }
        auc = estimates.pop(MODEL)[["value", "low", "high"]].loc["auc"]
        del estimates[ALL_GRADERS]
        points, label = readings[readings["label"] == name], f"Model: AUC {format_estimate(*auc)}"
        draw_roc_curve(ax, points["is_positive"], points["score"], label, PALETTE[0])
        for grader, colour, marker in zip(estimates, cycle(PALETTE[1:]), cycle(MARKERS)):
            legend_label = grader if len(estimates) <= MAX_LEGEND_ENTRIES else None
            draw_operating_point(
                ax, estimates[grader], grader, color=colour, marker=marker, label=legend_label
            )
        ax.legend(loc="lower right", fontsize=7)
    return figure
