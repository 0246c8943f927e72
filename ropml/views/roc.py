"""A ROC curve whose points can be read by hover."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ropml.views.tooltips import add_tooltips

TOOLTIP_SPACING = 0.01  # along the curve, whose length is at most 2


def draw_roc_curve(
    ax: Axes, is_positive: ArrayLike, scores: ArrayLike, legend_label: str, colour: str
) -> Line2D:
    """Draw the curve of `scores`, with tooltips and axis labels. It is empty without both classes.

    Pass the returned line to `ax.legend` with its label: an automatic legend omits a label that
    starts with an underscore.
    """
    outcomes = pd.DataFrame({"positive": np.asarray(is_positive, bool)})
    outcomes["negative"] = ~outcomes["positive"]
    # For each distinct score, the numbers of cases that reach it.
    counts = outcomes.groupby(np.asarray(scores, float)).sum().iloc[::-1].cumsum()
    totals = outcomes.sum()
    if not totals.all():
        counts = counts[:0]
    y, x = (counts / totals).to_numpy(float).T
    (line,) = ax.plot(np.r_[0, x], np.r_[0, y], color=colour, label=legend_label)
    indices = np.unique((x + y) // TOOLTIP_SPACING, return_index=True)[1]
    texts = [
        f"{legend_label}\nFrom a score of {row.Index:.3g}: "
        f"sensitivity {row.positive / totals.positive:.0%} ({row.positive} of {totals.positive}), "
        f"specificity {1 - row.negative / totals.negative:.0%} "
        f"({totals.negative - row.negative} of {totals.negative})"
        for row in counts.iloc[indices].itertuples()
    ]
    add_tooltips(ax, x[indices], y[indices], texts)
    ax.set(xlabel="1 − specificity (false positive rate)", xlim=(-0.02, 1.02), aspect="equal")
    ax.set(ylabel="Sensitivity (true positive rate)", ylim=(-0.02, 1.02))
    return line
