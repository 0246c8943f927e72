"""The figures' shared style, which leaves Matplotlib's global settings as it found them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from threading import RLock
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib import font_manager
from matplotlib.figure import Figure
from noto_cjk_sans_jp_regular import FONT_PATH

# Based on Okabe and Ito's colour-blind-safe palette. The first three run from cool to warm.
PALETTE = ("#0072B2", "#E69F00", "#B2182B", "#009E73", "#CC79A7", "#56B4E9", "#000000")
TEXT_COLOUR = "#22303c"
MUTED_COLOUR = "#8a949e"
MUTED_TEXT_COLOUR = "#5b6670"
CJK_FAMILY = "Noto Sans CJK JP"  # covers simplified and traditional Chinese, and Korean, too
# One file serves both weights: otherwise Matplotlib logs a warning for any bold text.
CJK_FONTS = [
    font_manager.FontEntry(str(FONT_PATH), name=CJK_FAMILY, weight=weight, size="scalable")
    for weight in (400, 700)
]
RC_PARAMS: dict[Any, Any] = {
    "axes.edgecolor": MUTED_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    # The second family supplies the glyphs that the first lacks. It is a generic alias, so it still
    # resolves when a caller measures text without the style, and the CJK font is unregistered.
    "font.family": ["sans-serif", "serif"],
    "font.serif": [CJK_FAMILY],
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 120,
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": "ropml",  # otherwise element ids are random
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,  # users' class names may contain dollar signs
    "xtick.color": TEXT_COLOUR,
    "ytick.color": TEXT_COLOUR,
}
# Without it, one thread could save another's temporary settings and restore them for good.
STYLE_LOCK = RLock()


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply `RC_PARAMS` and register the CJK font, for one block or decorated function."""
    with STYLE_LOCK, matplotlib.rc_context(RC_PARAMS):
        fonts = font_manager.fontManager.ttflist
        fonts.extend(CJK_FONTS)
        try:
            yield
        finally:
            for font in CJK_FONTS:
                fonts.remove(font)


class StyledFigure(Figure):
    """Applies the style while rendering, when Matplotlib creates ticks and resolves fonts."""

    @apply_style()
    def draw(self, *args: Any, **kwargs: Any) -> None:
        super().draw(*args, **kwargs)

    @apply_style()
    def get_tightbbox(self, *args: Any, **kwargs: Any) -> Any:
        return super().get_tightbbox(*args, **kwargs)

    @apply_style()
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        super().savefig(*args, **kwargs)


def create_figure(
    row_count: int = 1, column_count: int = 1, width: float = 8.0, height: float = 3.0
) -> tuple[Figure, np.ndarray]:
    """Return a figure with `width` and `height` in inches, and its axes as a 2-D array.

    Call it, and add the figure's artists, under `apply_style`.
    """
    figure = StyledFigure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def assign_colours(names: Sequence[str]) -> dict[str, str]:
    """Map each of `names` to a colour of `PALETTE`, which repeats if necessary."""
    return dict(zip(names, cycle(PALETTE), strict=False))
