"""Sentences and figures for the result of `ropml.attribute_by_intervention`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ropml.checks.agreement import Disagreement
from ropml.checks.intervention import assess_intervention
from ropml.intervention import Intervention
from ropml.intervention.design import SIGNS
from ropml.intervention.separation import SURVIVES_ERASURE
from ropml.views.formatting import format_estimate, join_phrases
from ropml.views.style import MUTED_COLOUR, TEXT_COLOUR, apply_style, assign_colours, create_figure
from ropml.views.tooltips import add_tooltips

SCORE_LABELS = {"effect": "the regression's effect", "br": "Br", "tcav": "TCAV", "ubs": "UBS"}
DOSE_LABELS = {  # any other dose is in standard deviations
    "blur": "Gaussian σ (px)",
    "compression": "100 − JPEG quality",
    "surround": "Grey level (0: unchanged)",
}
MIN_CURVE_PHOTOS = 3  # a dose that fewer photographs received is not plotted


def describe_intervention(result: Intervention, labels: Sequence[Any]) -> list[str]:
    """Return sentences on what the edits show about the classes in `labels`."""
    sentences = describe_sign_effects(result, labels) + describe_shortcuts(result, labels)
    problems = result.photos["problem"]
    if counts := problems[problems != ""].value_counts().to_dict():
        details = "; ".join(f"{problem}: {count}" for problem, count in counts.items())
        sentences.append(f"{sum(counts.values())} photograph(s) could not be edited ({details}).")
    return sentences


def describe_sign_effects(result: Intervention, labels: Sequence[Any]) -> list[str]:
    """Return sentences on the effects of tortuosity and dilation on the classes in `labels`."""
    findings, photos = assess_intervention(result, labels), result.photos
    edited_count = photos["is_edited"].sum()
    sentences = [
        f"{edited_count} of {len(photos)} photographs were edited, one sign at a time."
        if edited_count
        else "No photograph could be edited."
    ]
    for row in findings.signs.itertuples():
        sentences.append(
            f"One standard deviation more {row.concept} changes the log-odds of {row.label} by "
            f"{_format_effect(row)}."
        )
    for row in findings.other_signs.itertuples():
        if pd.notna(row.p_value):
            sentences.append(
                f"An effect of {row.concept} on {row.label} is not shown: {_format_effect(row)}, "
                f"with a corrected p-value of {row.p_value:.2f}."
            )
    for sign, rows in findings.other_signs.groupby("concept", sort=False):
        if edited_count and rows["p_value"].isna().all():
            sentences.append(
                f"The effect of {sign} could not be tested: it needs 3 patients in whom the edits "
                "change its measure."
            )
    for row in findings.interactions.itertuples():
        sentences.append(
            f"The two signs interact for {row.label}: one standard deviation of either changes the "
            f"other's effect by {_format_effect(row)}."
        )
    return sentences


def describe_shortcuts(result: Intervention, labels: Sequence[Any]) -> list[str]:
    """Return sentences on what moves the classes in `labels` besides the two signs."""
    findings = assess_intervention(result, labels)
    return [
        *(
            f"It also responds to {row.concept}: the log-odds of {row.label} change by "
            f"{_format_effect(row)} for {row.unit}."
            for row in findings.nuisances.itertuples()
        ),
        *_describe_separation(result.separation, findings.shortcuts, labels),
    ]


def describe_disagreements(disagreements: Iterable[Disagreement]) -> list[str]:
    """Return a sentence for each disagreement between the edits and the concept vectors."""
    templates = {
        "missed": "The edits' effect of {sign} on {label} is missed by {scores}.",
        "reversed": "The edits' effect of {sign} on {label} is contradicted by {scores}.",
        "added": "Unlike the edits, {scores} would name {sign} for {label}.",
    }
    return [
        templates[item.kind].format(
            sign=item.sign,
            label=item.label,
            scores=join_phrases([SCORE_LABELS[score] for score in item.scores]),
        )
        for item in disagreements
    ]


def _describe_separation(
    separation: pd.DataFrame, shortcuts: pd.DataFrame, labels: Sequence[Any]
) -> Iterator[str]:
    is_erasure = (separation["quantity"] == SURVIVES_ERASURE) & separation["label"].isin(labels)
    is_listed = is_erasure & separation["fraction"].notna() | separation.index.isin(shortcuts.index)
    for row in separation[is_listed].itertuples():
        fraction = format_estimate(row.fraction, row.fraction_low, row.fraction_high, "z.0%")
        subject = f"its separation of {row.label} from the rest"
        if row.quantity != SURVIVES_ERASURE:
            yield f"It may use a shortcut: the two signs explain only {fraction} of {subject}."
        elif row.Index in shortcuts.index:
            yield f"It may use a shortcut: with the vessels erased, {fraction} of {subject} stays."
        elif row.fraction_low > 0:
            yield f"With the vessels erased, {fraction} of {subject} stays."
        else:
            yield f"With the vessels erased, {subject} is not shown to survive: {fraction}."


def _format_effect(row: Any) -> str:
    return format_estimate(row.effect, row.effect_low, row.effect_high, "+z.2f")


def plot_intervention(result: Intervention) -> Iterator[tuple[str, Figure]]:
    """Plot the dose-response curves and each photograph's effects.

    Args:
        result: The result of `ropml.attribute_by_intervention`.

    Yields:
        A name and a Matplotlib figure: `dose_response`, `photo_effects` and `nuisance_response`.
        One that would be empty is omitted.
    """
    yield from plot_sign_responses(result)
    yield from plot_nuisance_responses(result)


def plot_sign_responses(result: Intervention) -> Iterator[tuple[str, Figure]]:
    """Yield `dose_response` and `photo_effects`, unless they would be empty."""
    if len(curves := _select_curves(result, is_sign=True)):
        yield "dose_response", _plot_curves(curves, panel_width=3.1)
    if result.effects["effect"].notna().any():
        yield "photo_effects", _plot_photo_effects(result)


def plot_nuisance_responses(result: Intervention) -> Iterator[tuple[str, Figure]]:
    """Yield `nuisance_response`, unless it would be empty."""
    if len(curves := _select_curves(result, is_sign=False)):
        yield "nuisance_response", _plot_curves(curves, panel_width=1.7)


def _select_curves(result: Intervention, is_sign: bool) -> pd.DataFrame:
    curves = result.dose_response[result.dose_response["photo_count"] >= MIN_CURVE_PHOTOS]
    curves = curves[curves["concept"].isin(curves.loc[curves["dose"] != 0, "concept"])]
    return curves[curves["concept"].isin(SIGNS) == is_sign]


@apply_style()
def _plot_curves(curves: pd.DataFrame, panel_width: float) -> Figure:
    panels = curves.groupby("concept", sort=False)
    colours = assign_colours(list(curves["label"].unique()))
    figure, axes = create_figure(1, len(panels), 1.4 + panel_width * len(panels), 2.9)
    for ax, (concept, panel) in zip(axes[0], panels, strict=True):
        ax.sharey(axes[0, 0])
        for label, colour in colours.items():
            curve = panel[panel["label"] == label]
            doses = curve["delivered_dose"]
            ax.plot(doses, curve["change"], "o-", color=colour, markersize=4)
            bounds = curve["change_low"], curve["change_high"]
            ax.fill_between(doses, *bounds, color=colour, alpha=0.15, linewidth=0)
            texts = [
                f"{label}, {concept} {row.delivered_dose:+z.2f}: "
                + format_estimate(row.change, row.change_low, row.change_high, "+z.2f")
                for row in curve.itertuples()
            ]
            add_tooltips(ax, doses, curve["change"], texts)
        ax.axhline(0, color=MUTED_COLOUR, lw=0.8)
        ax.set(title=str(concept).capitalize(), ylabel="Change in log-odds")
        ax.set_xlabel(DOSE_LABELS.get(str(concept), "Change (SD)"))
        ax.label_outer()
    handles = [axes[0, 0].plot([], color=colour)[0] for colour in colours.values()]
    figure.legend(handles, list(map(str, colours)), loc="outside right center")
    return figure


@apply_style()
def _plot_photo_effects(result: Intervention) -> Figure:
    colours = assign_colours(list(result.effects["label"].unique()))
    figure, axes = create_figure(1, len(SIGNS), 8.6, 1.1 + 0.45 * len(colours))
    for ax, sign in zip(axes[0], SIGNS, strict=True):
        ax.sharex(axes[0, 0])
        estimates, values = (
            table[table["concept"] == sign] for table in (result.effects, result.photo_effects)
        )
        for index, row in enumerate(estimates.itertuples()):
            effects = values.loc[values["label"] == row.label, "effect"].dropna()
            _draw_strip(ax, index, effects.to_numpy(), colours[row.label])
            ax.plot([row.effect_low, row.effect_high], [index, index], "|-", color=TEXT_COLOUR)
            ax.plot(row.effect, index, "D", color=TEXT_COLOUR, markersize=4)
            add_tooltips(ax, [row.effect], [index], [f"{row.label}, {sign}: {_format_effect(row)}"])
        ax.axvline(0, color=MUTED_COLOUR, lw=0.8)
        ax.set_yticks(range(len(colours)), list(map(str, colours)))
        ax.set(
            title=sign.capitalize(),
            xlabel="Change in log-odds per SD",
            ylim=(len(colours) - 0.5, -0.5),
        )
        ax.label_outer()
    return figure


def _draw_strip(ax: Axes, row_index: int, values: np.ndarray, colour: str) -> None:
    offsets = np.linspace(-0.3, 0.3, len(values))
    ax.scatter(values, row_index + offsets, 12, colour, alpha=0.6, linewidths=0)
