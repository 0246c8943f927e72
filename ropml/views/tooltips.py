"""Text that a page shows for the point of a figure that has the pointer or the keyboard focus."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike


class Tooltip(NamedTuple):
    """`left` and `top` are percentages of the saved figure's width and height."""

    left: float
    top: float
    text: str


class _TooltipPoints(Line2D):
    """An invisible artist that carries a text for each of its points."""

    texts: Sequence[str]


def add_tooltips(ax: Axes, x: ArrayLike, y: ArrayLike, texts: Sequence[str]) -> None:
    """Attach one of `texts` to each point (`x`, `y`), in data coordinates. Nothing is drawn."""
    points = _TooltipPoints(np.asarray(x, float), np.asarray(y, float), visible=False)
    points.texts = list(texts)
    ax.add_artist(points)


def locate_tooltips(figure: Figure, bounds: Bbox) -> list[Tooltip]:
    """Return the tooltips of a laid-out `figure` that lie within `bounds`, which is in inches."""
    tooltips = []
    for points in figure.findobj(_TooltipPoints):
        inches = points.get_transform().transform(points.get_xydata()) / figure.dpi
        percentages = 100 * (inches - bounds.p0) / bounds.size
        tooltips += [
            Tooltip(round(x, 2), round(100 - y, 2), text)
            for (x, y), text in zip(percentages.tolist(), points.texts, strict=True)
            if 0 <= x <= 100 and 0 <= y <= 100
        ]
    return tooltips
