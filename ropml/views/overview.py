"""The page that lists a directory's predictions, most severe first, and each patient's course."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from ropml.classifier.saved import ModelCard
from ropml.inference.eye_visits import EYE_VISIT_KEY
from ropml.inference.rise_detection import FALSE_ALARM_RATE, MIN_RISE
from ropml.measures import STUDY_CATALOGUE
from ropml.views import course_chart
from ropml.views.course_chart import EYE_STYLES, CourseChart, Record, build_course_chart
from ropml.views.pages import render_page

PAGE_SIGNATURE = rb'<!doctype html>.*?<body class="overview">'
CHARTED_SIGNS = ("tortuosity", "dilation")


@dataclass(frozen=True, eq=False)
class Overview:
    """The content of a prediction directory.

    Attributes:
        predictions: The newest row of each photograph, except those in `other_predictions`.
        other_predictions: Those that another model graded, whose scores are not comparable.
        visit_photos: The result of `select_visit_photos`.
        eye_visits: The result of `summarize_visits`.
        unmatched_rows: The rows of the latest run's sheet that match no photograph.
    """

    predictions: pd.DataFrame
    other_predictions: pd.DataFrame
    visit_photos: pd.DataFrame
    eye_visits: pd.DataFrame
    unmatched_rows: Sequence[str]

    @property
    def unassigned(self) -> pd.DataFrame:
        """The photographs in no visit, with a `sheet_problem`. It is empty if no sheet was used."""
        table = self.predictions
        is_listed = table["sheet"] != ""
        problems = table["sheet_problem"].where(is_listed, "not in the sheet")
        return table.assign(sheet_problem=problems)[(problems != "") & is_listed.any()]


@dataclass(frozen=True, eq=False)
class EyeSummary:
    """One eye's visits in time order, and the anchor of its patient's section."""

    anchor: str
    visits: list[Record]

    @property
    def latest_graded(self) -> Record:
        """The latest visit that has a grade, or else the latest one."""
        return next((item for item in reversed(self.visits) if item["predicted"]), self.visits[-1])

    @property
    def rises(self) -> list[Record]:
        return [visit for visit in self.visits if visit.get("is_rise") is True]


@dataclass(frozen=True, eq=False)
class PatientCourse:
    patient: str
    anchor: str
    visits: list[Record]
    charts: list[CourseChart]


def write_overview(
    path: Path, overview: Overview, card: ModelCard, visit_table: tuple[str, str] | None
) -> None:
    """Write the page. `visit_table` is the file name and the checksum of eye_visits.csv."""
    predictions = overview.predictions
    graded = predictions[predictions["predicted"] != ""]
    if "severity" in graded:
        graded = graded.sort_values("severity", ascending=False, kind="stable")
    visits = _list_visits(overview)
    anchors = {patient: f"patient-{index}" for index, patient in enumerate(visits, 1)}
    eyes = [
        EyeSummary(anchors[patient], eye_visits)
        for patient, patient_visits in visits.items()
        for eye in EYE_STYLES
        if (eye_visits := [visit for visit in patient_visits if visit["eye"] == eye])
    ]
    eyes.sort(key=_rank_eye)
    chart_titles = _select_chart_titles(overview.eye_visits)
    courses = [
        PatientCourse(
            patient,
            anchors[patient],
            visits[patient],
            [
                chart
                for column, title in chart_titles.items()
                if (chart := build_course_chart(visits[patient], column, title))
            ],
        )
        for patient in dict.fromkeys(eye.visits[0]["patient"] for eye in eyes)
    ]
    render_page(
        "overview.html",
        path,
        card=card,
        class_counts=graded["predicted"].value_counts().to_dict(),
        graded=_list_photos(graded),
        not_graded=_list_photos(predictions[predictions["predicted"] == ""]),
        other_predictions=_list_photos(overview.other_predictions),
        unassigned=_list_photos(overview.unassigned),
        unmatched_rows=overview.unmatched_rows,
        eyes=eyes,
        courses=courses,
        visit_table=visit_table,
        eye_styles=EYE_STYLES,
        geometry=course_chart,
        false_alarm_rate=FALSE_ALARM_RATE,
        min_rise=MIN_RISE,
    )


def format_visit_label(visit: Record) -> str:
    """Return a visit's name, date and age, as far as they are known."""
    name, date, age = visit["visit"], visit["date"], visit["postmenstrual_age"]
    parts = [
        f"visit {name}" if name.isdecimal() else name,
        f"{date:%Y-%m-%d}" if pd.notna(date) else "",
        "{}+{} weeks".format(*divmod(round(7 * age), 7)) if pd.notna(age) else "",
    ]
    return ", ".join(filter(None, parts)) or "unnamed visit"


def _list_photos(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows as records, with `link`, which is "" for a photograph without a page."""
    # Quoting keeps a name such as javascript:x.html or a#b.html a relative path.
    return [
        row | {"link": quote(os.fsencode(row["page"]), safe=""), "label": format_visit_label(row)}
        for row in table.to_dict("records")
    ]


def _list_visits(overview: Overview) -> dict[str, list[Record]]:
    """Return each patient's rows of `eye_visits` in time order, with their photographs."""
    photos = defaultdict(list)
    for photo in _list_photos(overview.visit_photos):
        photos[tuple(photo[key] for key in EYE_VISIT_KEY)].append(photo)
    visits: dict[str, list[Record]] = defaultdict(list)
    labels = {}
    table = overview.eye_visits.sort_values(["visit_number", "eye"], ascending=[True, False])
    for visit in table.to_dict("records"):
        patient = visit["patient"]
        visit["label"] = labels[patient, visit["visit_number"]] = format_visit_label(visit)
        visit["baseline_label"] = labels.get((patient, visit.get("rise_since")), "")
        visit["positive_counts"] = [
            (match[1], count)
            for column, count in visit.items()
            if (match := re.fullmatch("positive_(.*)_count", column)) and count
        ]
        visit["photos"] = photos[tuple(visit[key] for key in EYE_VISIT_KEY)]
        visits[patient].append(visit)
    return dict(sorted(visits.items()))


def _rank_eye(eye: EyeSummary) -> float:
    severity = eye.latest_graded.get("severity")
    return -severity if severity is not None and pd.notna(severity) else 0


def _select_chart_titles(eye_visits: pd.DataFrame) -> dict[str, str]:
    """Return the title of the severity's chart, and of the first measure of each sign."""
    titles = {"severity": "Severity, from 1 to 9"}
    measures = [STUDY_CATALOGUE[name] for name in eye_visits if name in STUDY_CATALOGUE]
    for sign in CHARTED_SIGNS:
        if measure := next((item for item in measures if item.clinical_sign == sign), None):
            unit = f" ({measure.unit})" if measure.unit else ""
            titles[measure.name] = f"{measure.label.capitalize()}{unit}"
    return titles
