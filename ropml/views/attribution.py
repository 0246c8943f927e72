"""Figures of the tables that `ropml.attribute` returns."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ropml.errors import InputError
from ropml.views.formatting import format_estimate
from ropml.views.style import (
    MUTED_COLOUR,
    PALETTE,
    TEXT_COLOUR,
    apply_style,
    assign_colours,
    create_figure,
)
from ropml.views.tooltips import add_tooltips

SCORE_AXES = {  # each score's title, and its value under the null hypothesis
    "tcav": ("TCAV", 0.5),
    "br": ("Br", 0),
    "br_scaled": ("Br, over the layer's largest", 0),
    "ubs": ("UBS", 0),
    "effect": ("Change in log-odds per standard deviation", 0),
}


@apply_style()
def r2_figure(r2: pd.DataFrame) -> Figure:
    """Plot each concept's held-out R² at each layer, with a panel for each pooling.

    Args:
        r2: The `r2` table from `ropml.attribute`.

    Returns:
        A Matplotlib figure, which pyplot does not manage.
    """
    panels = r2.groupby("pooling", sort=False)
    width = _compute_label_width(r2) + 1.2 + len(panels) * (0.3 + 0.65 * r2.layer.nunique())
    figure, axes = create_figure(1, len(panels), max(width, 5), _compute_height(r2))
    for ax, (pooling, rows) in zip(axes[0], panels, strict=True):
        values = _pivot_table(rows, "concept", "layer", "r2")
        is_encoded = _pivot_table(rows, "concept", "layer", "encoded")
        image = _draw_heatmap(ax, values, "Blues", 0, ~is_encoded)
        ax.set_title(f"Pooling: {pooling}")
        ax.label_outer()
    figure.colorbar(image, ax=axes, label="R² on held-out images")
    figure.supxlabel("In brackets: not encoded", fontsize="medium")
    return figure


@apply_style()
def scores_figure(scores: pd.DataFrame, layer: str, pooling: str, score: str = "effect") -> Figure:
    """Plot one score with its 95% confidence interval, with a panel for each class.

    Args:
        scores: The `scores` table from `ropml.attribute`.
        layer: A layer name in that table.
        pooling: A pooling in that table, such as "avg".
        score: "effect" (log-odds per standard deviation), "br", "br_scaled", "tcav" or "ubs".

    Returns:
        A Matplotlib figure, which pyplot does not manage.

    Raises:
        InputError: If `score` is unknown, or the table lacks `layer` or `pooling`.
    """
    if score not in SCORE_AXES:
        raise InputError(f"score must be one of {', '.join(SCORE_AXES)}; received {score!r}.")
    title, null_value = SCORE_AXES[score]
    panels = _select_rows(scores, layer=layer, pooling=pooling).groupby("label", sort=False)
    colours = assign_colours(list(scores.label.unique()))
    figure, axes = create_figure(
        1,
        len(panels),
        max(_compute_label_width(scores) + 0.6 + 2.1 * len(panels), 6),
        _compute_height(scores),
    )
    for ax, (label, rows) in zip(axes[0], panels, strict=True):
        ax.sharex(axes[0, 0])
        rows = rows.assign(is_reliable=rows.encoded & (rows.faithful | (score != "effect")))
        estimates = rows[[score, f"{score}_low", f"{score}_high", "is_reliable"]].to_numpy(float)
        for row_index, (value, low, high, is_reliable) in enumerate(estimates):
            note_style = {
                "transform": ax.get_yaxis_transform(),
                "va": "center",
                "color": MUTED_COLOUR,
            }
            if np.isnan(value):
                ax.text(0.02, row_index, "undefined", **note_style)
                continue
            hatched_style = {"fill": False, "hatch": "////", "edgecolor": MUTED_COLOUR}
            bar_style = {"color": colours[label]} if is_reliable else hatched_style
            ax.barh(row_index, value - null_value, 0.6, null_value, **bar_style)
            line_colour = TEXT_COLOUR if is_reliable else MUTED_COLOUR
            ax.plot([low, high], [row_index, row_index], "|-", color=line_colour, lw=1)
            if np.isnan(low):
                ax.text(0.02, row_index - 0.4, "no interval", fontsize="x-small", **note_style)
        texts = [
            f"{concept}, for {label}\n{title}: {format_estimate(*estimate[:3])}"
            for concept, estimate in zip(rows.concept, estimates, strict=True)
        ]
        add_tooltips(ax, estimates[:, 0], range(len(rows)), texts)
        ax.axvline(null_value, color=MUTED_COLOUR, lw=0.8)
        ax.set_yticks(range(len(rows)), rows.concept)
        ax.set(title=str(label), ylim=(len(rows) - 0.4, -0.6))
        ax.use_sticky_edges = False
        ax.label_outer()
    figure.suptitle(f"{title} ({layer}, pooling: {pooling})")
    hatch_label = "not encoded" + ", or the layer's account is unfaithful" * (score == "effect")
    figure.supxlabel(f"Lines: 95% intervals. Hatched: {hatch_label}.", fontsize="medium")
    return figure


@apply_style()
def sweep_figure(sweep: pd.DataFrame, layer: str) -> Figure:
    """Plot held-out R² against the ridge penalty, with a panel for each pooling.

    Args:
        sweep: The `sweep` table from `ropml.attribute`.
        layer: A layer name in that table.

    Returns:
        A Matplotlib figure, which pyplot does not manage.

    Raises:
        InputError: If the table lacks `layer`.
    """
    rows = _select_rows(sweep, layer=layer)
    panels = rows.groupby("pooling", sort=False)
    colours = assign_colours(list(rows.concept.unique()))
    line_styles = {name: "-" if i < len(PALETTE) else "--" for i, name in enumerate(colours)}
    figure, axes = create_figure(
        1, len(panels), _compute_label_width(sweep) + 0.8 + 3.2 * len(panels), 3.2
    )
    for ax, (pooling, panel) in zip(axes[0], panels, strict=True):
        for concept, curve in panel.sort_values("ridge").groupby("concept", sort=False):
            ax.plot(curve.ridge, curve.r2, color=colours[concept], ls=line_styles[concept])
            ax.plot(*curve.loc[curve.chosen, ["ridge", "r2"]].to_numpy().T, "o", c=colours[concept])
        ax.axhline(0, color=MUTED_COLOUR, lw=0.8)
        ax.set(title=f"{layer}, pooling: {pooling}", xlabel="λ (dot: the one used)")
        ax.set(ylabel="R² on held-out images", ylim=(-0.5, 1.05))
        if len(penalties := panel.ridge[panel.ridge > 0]):
            # The axis is linear below the smallest penalty, so that it includes λ = 0.
            ax.set_xscale("symlog", linthresh=penalties.min())
            ticks = 10 ** np.arange(
                np.ceil(np.log10(penalties.min())), np.log10(penalties.max()), 2
            )
            ax.set_xticks(ticks, [f"{tick:.0e}" for tick in ticks])
            ax.set_xlim(panel.ridge.min(), 1.5 * penalties.max())
        ax.label_outer()
    handles = [
        axes[0, 0].plot([], color=colours[name], ls=line_styles[name])[0] for name in colours
    ]
    figure.legend(handles, list(colours), loc="outside right center")
    return figure


@apply_style()
def cosine_figure(cosines: pd.DataFrame, layer: str, pooling: str) -> Figure:
    """Plot the cosine similarities of concept vectors. At ±1, two concepts are indistinguishable.

    Args:
        cosines: The `cosines` table from `ropml.attribute`.
        layer: A layer name in that table.
        pooling: A pooling in that table, such as "avg".

    Returns:
        A Matplotlib figure, which pyplot does not manage.

    Raises:
        InputError: If the table lacks `layer` or `pooling`.
    """
    values = _pivot_table(
        _select_rows(cosines, layer=layer, pooling=pooling), "concept", "other", "cosine"
    )
    label_width = _compute_label_width(cosines)
    figure, axes = create_figure(
        1, 1, label_width + 1.8 + 0.55 * len(values), label_width / 2 + _compute_height(cosines)
    )
    image = _draw_heatmap(axes[0, 0], values, "RdBu_r", -1, np.zeros(values.shape, bool))
    figure.suptitle(f"Concept vectors ({layer}, pooling: {pooling})")
    figure.colorbar(image, label="Cosine")
    return figure


def _compute_label_width(table: pd.DataFrame) -> float:
    """Return a width in inches that fits the longest concept name."""
    return max(1.2, 0.07 * table.concept.astype(str).str.len().max())


def _compute_height(table: pd.DataFrame) -> float:
    """Return a figure height in inches that fits a row for each concept."""
    return 1.4 + 0.33 * table.concept.nunique()


def _select_rows(table: pd.DataFrame, **filters: str) -> pd.DataFrame:
    for column, value in filters.items():
        if value not in (available_values := list(table[column].unique())):
            raise InputError(f"{column} is {value!r}, but the table has only {available_values}.")
        table = table[table[column] == value]
    return table


def _pivot_table(table: pd.DataFrame, rows: str, columns: str, values: str) -> pd.DataFrame:
    """Pivot `table`, keeping rows and columns in order of first appearance."""
    pivoted = table.pivot(index=rows, columns=columns, values=values)
    return pivoted.loc[table[rows].unique(), table[columns].unique()]


def _draw_heatmap(
    ax: Axes, values: pd.DataFrame, colormap: str, minimum: float, is_bracketed: np.ndarray
) -> AxesImage:
    image = ax.imshow(values, cmap=colormap, vmin=minimum, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        text = "–" if np.isnan(value) else "< −1" if value < -1.005 else f"{value:z.2f}"
        text = f"({text})" if np.asarray(is_bracketed)[row, column] else text
        text_colour = "white" if abs(np.clip(value, minimum, 1)) > 0.6 else TEXT_COLOUR
        ax.text(column, row, text.replace("-", "−"), ha="center", va="center", color=text_colour)
    ax.set_xticks(range(values.shape[1]), values.columns, rotation=30, ha="right")
    ax.set_yticks(range(len(values)), values.index)
    ax.spines[:].set_visible(False)
    return image
