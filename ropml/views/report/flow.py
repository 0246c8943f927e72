"""The participant flow diagram."""

import textwrap
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ropml.study.protocol import is_cross_validated
from ropml.views.formatting import format_count
from ropml.views.style import TEXT_COLOUR, apply_style, create_figure

# Lengths are in inches.
FIGURE_WIDTH, BOX_WIDTH, LINE_HEIGHT, GAP = 6.4, 3.0, 0.18, 0.25
LINE_CHARACTERS = 42


class FlowBox(NamedTuple):
    """`infant_count` is None where infants are unknown. `breakdown` sums to `photo_count`."""

    title: str
    photo_count: int
    infant_count: int | None
    breakdown: Mapping[str, int]


class ParticipantFlow(NamedTuple):
    """Each of `stages` is the previous one less that one's `exclusions`; `sets` divide the last."""

    stages: list[FlowBox]
    exclusions: list[FlowBox]
    sets: list[FlowBox]


def count_participant_flow(
    grades: pd.DataFrame,
    import_exclusions: Mapping[str, int],
    ungradable: pd.DataFrame,
    usable: pd.DataFrame,
) -> ParticipantFlow:
    """Count each step from the imported `grades` to the `usable` photographs' sets."""

    def count_rows(title: str, rows: pd.DataFrame) -> FlowBox:
        labels = rows["label"].value_counts().reindex(usable["label"].cat.categories, fill_value=0)
        return FlowBox(title, len(rows), rows["patient"].nunique(), labels.to_dict())

    stages, exclusions = [count_rows("Imported", grades)], []
    if excluded_count := sum(import_exclusions.values()):
        stages.insert(0, FlowBox("Listed or found", len(grades) + excluded_count, None, {}))
        exclusions.append(FlowBox("Excluded on import", excluded_count, None, import_exclusions))
    problems = ungradable.drop_duplicates("id")["problem"].value_counts().to_dict()
    lost_infant_count = grades["patient"].nunique() - usable["patient"].nunique()
    exclusions.append(FlowBox("Not gradable", sum(problems.values()), lost_infant_count, problems))
    stages.append(count_rows("Analysed", usable))
    if is_cross_validated(usable):
        sets = [count_rows(f"Evaluated out of fold, in {usable['fold'].nunique()} folds", usable)]
    else:
        titles = {"train": "Training set", "test": "Test set"}
        sets = [count_rows(titles[name], usable[usable["split"] == name]) for name in titles]
    return ParticipantFlow(stages, exclusions, sets)


@apply_style()
def plot_participant_flow(flow: ParticipantFlow) -> Figure:
    """Draw the stages from top to bottom, with the exclusions on the right."""
    figure, ((ax,),) = create_figure()
    right, centre, top = FIGURE_WIDTH - BOX_WIDTH, BOX_WIDTH / 2, 0.0
    for stage, exclusion in zip(flow.stages, flow.exclusions, strict=False):
        bottom = _draw_box(ax, stage, 0, top)
        top = _draw_box(ax, exclusion, right, bottom, is_exclusion=True)
        top = max(top, bottom + 2 * GAP)
        _draw_arrow(ax, (centre, bottom), (centre, top))
        _draw_arrow(ax, (centre, bottom + GAP), (right, bottom + GAP))
    bottom = _draw_box(ax, flow.stages[-1], 0, top)
    ax.plot([centre, centre], [bottom, bottom + GAP], color=TEXT_COLOUR, lw=1)
    height = 0.0
    for box, left in zip(flow.sets, (0, right), strict=False):
        ax.plot([centre, left + centre], [bottom + GAP] * 2, color=TEXT_COLOUR, lw=1)
        _draw_arrow(ax, (left + centre, bottom + GAP), (left + centre, bottom + 2 * GAP))
        height = max(height, _draw_box(ax, box, left, bottom + 2 * GAP))
    height += GAP / 2
    # One data unit is one inch, so that text fits its box.
    figure.set_layout_engine(None)
    figure.set_size_inches(FIGURE_WIDTH, height)
    ax.set(position=(0, 0, 1, 1), xlim=(0, FIGURE_WIDTH), ylim=(height, 0))
    ax.set_axis_off()
    return figure


def _draw_box(ax: Axes, box: FlowBox, left: float, top: float, is_exclusion: bool = False) -> float:
    """Draw `box`, and return the position of its lower edge."""
    counts = format_count(box.photo_count, "photograph")
    if box.infant_count is not None and not is_exclusion:
        counts += f" of {format_count(box.infant_count, 'infant')}"
    lines = [counts]
    for name, count in box.breakdown.items():
        lines += textwrap.wrap(f"• {name}: {count}", LINE_CHARACTERS, subsequent_indent="   ")
    if box.infant_count and is_exclusion:
        lines.append(f"{format_count(box.infant_count, 'infant')} had no gradable photograph")
    for index, line in enumerate([box.title, *lines]):
        weight = "normal" if index else "bold"
        ax.text(left + 0.1, top + (index + 1) * LINE_HEIGHT, line, va="center", weight=weight)
    height = (len(lines) + 2) * LINE_HEIGHT
    colour = "white" if is_exclusion else "#eef2f5"
    ax.add_patch(
        Rectangle((left, top), BOX_WIDTH, height, fc=colour, ec=TEXT_COLOUR, lw=0.8, clip_on=False)
    )
    return top + height


def _draw_arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    style = {"arrowstyle": "-|>", "color": TEXT_COLOUR, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=style)
