"""The geometry of a chart of one patient's eyes over visits, which overview.html draws as SVG.

A directory may hold thousands of patients, and Matplotlib would take a second for each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ropml.views.formatting import format_number
from ropml.views.style import MUTED_COLOUR, PALETTE, TEXT_COLOUR

Record = Mapping[Any, Any]
WIDTH, HEIGHT = 320, 200
LEFT, RIGHT, TOP, BOTTOM = 44, 312, 10, 164  # the edges of the axes
INSET = 14  # keeps the first and last visit off the edges
SEVERITY_TICKS = (1, 3, 5, 7, 9)


class EyeStyle(NamedTuple):
    label: str
    colour: str
    corner_radius: int  # of a marker: a circle or a square
    offset: int  # separates the eyes' error bars


# The first colours of the palette are the classes'.
EYE_STYLES = {
    "right": EyeStyle("Right", TEXT_COLOUR, 4, -3),
    "left": EyeStyle("Left", PALETTE[4], 0, 3),
    "": EyeStyle("Unknown", MUTED_COLOUR, 2, 0),
}


@dataclass(frozen=True)
class ChartPoint:
    """One visit of one eye, in SVG coordinates. `y` is None if the visit has no value."""

    x: float
    y: float | None
    noise_ys: Sequence[float]
    photo_ys: Sequence[float]
    is_rise: bool
    description: str


@dataclass(frozen=True)
class CourseChart:
    """A chart's labels, its ticks as (coordinate, label), and each eye's points."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: dict[EyeStyle, list[ChartPoint]]


def build_course_chart(visits: Sequence[Record], column: str, title: str) -> CourseChart | None:
    """Lay out `column` of one patient's `visits`, or return None if it has no value.

    Args:
        visits: Rows of eye_visits.csv, with a `label` and the rows of their `photos`.
        column: `severity` or a vessel measure.
        title: Its name and unit.
    """
    means, noises = (
        np.array([visit.get(name, np.nan) for visit in visits], float)
        for name in (column, f"{column}_noise")
    )
    if np.isnan(means).all():
        return None
    photo_values = [
        [photo[column] for photo in visit["photos"] if pd.notna(photo[column])] for visit in visits
    ]
    is_severity = column == "severity"
    extent = np.concatenate([means, means - noises, means + noises, *photo_values])
    y_ticks = np.array(SEVERITY_TICKS) if is_severity else _select_ticks(extent)
    x_label, times = _select_time_axis(visits)
    time_range = np.floor(times.min()), np.ceil(times.max())
    if time_range[0] == time_range[1]:
        time_range = time_range[0] - 1, time_range[1] + 1
    locator = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10])
    x_ticks = np.asarray(locator.tick_values(*time_range))
    x_ticks = x_ticks[(x_ticks >= time_range[0]) & (x_ticks <= time_range[1])]
    if (times == times[0]).all() and not times[0] % 1:
        x_ticks = times[:1]

    def to_x(values: Any) -> Any:
        return np.interp(values, time_range, (LEFT + INSET, RIGHT - INSET)).round(1).tolist()

    def to_y(values: Any) -> Any:
        return np.interp(values, y_ticks[[0, -1]], (BOTTOM, TOP)).round(1).tolist()

    series: dict[EyeStyle, list[ChartPoint]] = {}
    number_format = ".1f" if is_severity else ".3g"
    for visit, time, mean, noise, values in zip(
        visits, times, means, noises, photo_values, strict=True
    ):
        style = EYE_STYLES[visit["eye"]]
        value_text = "not measured" if np.isnan(mean) else format_number(mean, number_format)
        noise_text = "" if np.isnan(noise) else f" ± {noise:{number_format}}"
        point = ChartPoint(
            to_x(time) + style.offset,
            None if np.isnan(mean) else to_y(mean),
            [] if np.isnan(noise) else to_y([mean - noise, mean + noise]),
            to_y(values),
            is_severity and visit.get("is_rise") is True,
            f"{style.label} eye, {visit['label']}: {value_text}{noise_text}",
        )
        series.setdefault(style, []).append(point)
    return CourseChart(
        title,
        x_label,
        [(to_x(tick), f"{tick:.4g}") for tick in x_ticks],
        [(to_y(tick), f"{tick:z.6g}") for tick in y_ticks],
        series,
    )


def _select_time_axis(visits: Sequence[Record]) -> tuple[str, np.ndarray]:
    ages = np.array([visit["postmenstrual_age"] for visit in visits], float)
    if not np.isnan(ages).any():
        return "Postmenstrual age (weeks)", ages
    dates = [visit["date"] for visit in visits]
    if all(map(pd.notna, dates)):
        return "Days since the first visit", np.array([(date - min(dates)).days for date in dates])
    return "Visit, in order", np.array([visit["visit_number"] for visit in visits])


def _select_ticks(values: np.ndarray) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.05 * (high - low or abs(high) or 1)
    return np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low - margin, high + margin))
