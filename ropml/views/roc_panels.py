"""Panels of ROC curves, one for each endpoint, and the operating points drawn on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ropml.views.formatting import format_estimate
from ropml.views.style import MUTED_COLOUR, create_figure
from ropml.views.tooltips import add_tooltips

MAX_COLUMN_COUNT = 2
PANEL_INCHES = 3.5


def create_roc_panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure and a titled panel with the chance line for each of `titles`."""
    column_count = min(len(titles), MAX_COLUMN_COUNT)
    row_count = -(-len(titles) // column_count)
    figure, axes = create_figure(
        row_count, column_count, PANEL_INCHES * column_count, PANEL_INCHES * row_count
    )
    for ax in axes.flat[len(titles) :]:
        ax.remove()
    for ax, title in zip(axes.flat, titles, strict=False):
        ax.plot([0, 1], [0, 1], ":", color=MUTED_COLOUR)
        ax.set_title(title)
    return figure, list(axes.flat[: len(titles)])


def draw_operating_point(ax: Axes, estimates: pd.DataFrame, name: str, **style: Any) -> None:
    """Draw a point with its confidence intervals, and a tooltip that starts with `name`.

    Args:
        ax: A ROC panel.
        estimates: The rows sensitivity and specificity, with the columns value, low and high.
        name: Whose point it is.
        **style: For `Axes.plot`. It must include `color`.
    """
    rows = estimates[["value", "low", "high"]].loc[["sensitivity", "specificity"]]
    sensitivity, specificity = rows.to_numpy(float)
    x, y = 1 - specificity, sensitivity
    for line in ((x[1:], np.full(2, y[0])), (np.full(2, x[0]), y[1:])):
        ax.plot(*line, color=style["color"], linewidth=0.8, alpha=0.5)
    ax.plot(x[:1], y[:1], linestyle="", zorder=3, **style)
    text = (
        f"{name}\nSensitivity {format_estimate(*sensitivity)}, "
        f"specificity {format_estimate(*specificity)}"
    )
    add_tooltips(ax, x[:1], y[:1], [text])
