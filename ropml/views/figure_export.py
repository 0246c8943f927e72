"""Saving a figure as PNG, SVG and PDF, reproducibly."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from ropml.files import write_atomically
from ropml.views.style import MUTED_TEXT_COLOUR, apply_style
from ropml.views.tooltips import Tooltip, locate_tooltips

# By format: the metadata that removes its timestamp.
FORMAT_METADATA: dict[str, dict[str, Any]] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
CJK_PATTERN = re.compile("[\u1100-\u11ff\u2e80-\U0010ffff]")
PADDING = 0.1  # inches


class ExportedFigure(NamedTuple):
    """A figure's files by format, its width and height in inches, and its tooltips."""

    paths: dict[str, Path]
    width: float
    height: float
    tooltips: list[Tooltip]


@apply_style()
def export_figure(
    name: str, figure: Figure, output_directory: Path, trained_on: str
) -> ExportedFigure:
    """Save `figure` as figures/NAME in each format, and freeze its layout.

    Unless `trained_on` is "real", the figure gets a notice: it may be copied out of its page.
    """
    # The layout costs more than drawing, so all formats share one.
    if layout_engine := figure.get_layout_engine():
        layout_engine.execute(figure)
    figure.set_layout_engine(None)
    if trained_on != "real":
        notice = f"{trained_on.capitalize()} training data"
        figure.text(0, 0, notice, va="top", size=7, color=MUTED_TEXT_COLOUR)
    bounds = figure.get_tightbbox().padded(PADDING)
    tooltips = locate_tooltips(figure, bounds)
    paths = {key: output_directory / "figures" / f"{name}.{key}" for key in FORMAT_METADATA}
    # Journals ask for Type 42 fonts, but Matplotlib cannot embed the CJK font as a valid one.
    has_cjk = any(CJK_PATTERN.search(text.get_text()) for text in figure.findobj(Text))
    font_type = 3 if has_cjk else 42
    for key, path in paths.items():
        with write_atomically(path) as temporary_path, rc_context({"pdf.fonttype": font_type}):
            figure.savefig(temporary_path, bbox_inches=bounds, metadata=FORMAT_METADATA[key])
    return ExportedFigure(paths, bounds.width, bounds.height, tooltips)
