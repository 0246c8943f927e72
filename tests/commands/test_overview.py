"""The overview and the eye visits of a prediction directory, from scores that the tests choose."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from ropml import InputError
from ropml.api.prediction_table import LEADING_COLUMNS, TABLE_NAME, read_predictions
from ropml.api.visits import complete_predictions, join_visits, list_sheet_columns
from ropml.classifier.evaluation import build_prediction_table
from ropml.cohort.visit_sheet import read_visit_sheet
from ropml.commands.outputs.accumulating import ResultDirectory
from ropml.commands.outputs.overview import publish_overview
from ropml.commands.predict import FILE_TEMPLATES
from ropml.files import read_csv
from ropml.inference.eye_visits import select_visit_photos, summarize_visits
from ropml.runtime.fingerprints import compute_fingerprint

CARD = SimpleNamespace(
    classes=["normal", "plus"],
    ordered=True,
    thresholds=[0.5, 0.5],
    synthetic=False,
    trained_on="real",
)
OUT = Path("out")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_row(score, card=CARD):
    probabilities = np.array([[9 - score, score - 1]]) / 8
    table = build_prediction_table(probabilities, card.classes, card.ordered, card.thresholds)
    return table.to_dict("records")[0] | {"problem": "", "major_width": 2 + score / 4}


def predict_scores(scores, sheet_rows=(), model="a", columns=("visit",), card=CARD):
    """Publish a result per file. Its score, or its problem, also stands for its pixels."""
    photo_paths, sheet = list(map(Path, scores)), None
    if sheet_rows:
        table = pd.DataFrame(sheet_rows, columns=["image", "patient", "eye", *columns])
        sheet = read_visit_sheet(table, photo_paths)

    def process_photo(path, output_paths):
        if (score := scores[str(path)]) == "unreadable":
            return {"problem": score, "detail": "It is <i>truncated</i>.", "id": ""}
        output_paths["page"].write_text(f"Severity {score}")
        row = {"problem": score} if isinstance(score, str) else build_row(score, card)
        return row | {"id": compute_fingerprint(score)}

    def make_table(rows):
        table = pd.DataFrame(rows).assign(model=model)
        table.insert(1, "trained_on", "real")
        return join_visits(table, sheet) if sheet else table

    annotation_columns = list_sheet_columns(sheet) if sheet else ()
    results = ResultDirectory(
        OUT, TABLE_NAME, LEADING_COLUMNS, FILE_TEMPLATES, ["index.html"], annotation_columns
    )
    results.add_results(photo_paths, process_photo, make_table, "")
    return publish_overview(OUT, card, model, sheet.unmatched_rows if sheet else [])


def predict_visit(visit, scores, patient="007", **options):
    """The camera reuses its file names at each visit."""
    scores = {f"{index}.jpg": score for index, score in enumerate(scores)}
    return predict_scores(scores, [(name, patient, "OD", visit) for name in scores], **options)[1]


def test_eye_visits_accumulate_over_runs_in_date_order():
    predict_visit("2024-03-15", [7.0, 7.2, 7.4, "blurred"])
    predict_visit("2024-03-22", ["glare", "unreadable"])
    predict_visit("2024-03-01", [2.0, 2.2, 2.4])
    visits = read_csv(OUT / "eye_visits.csv")
    assert visits[["patient", "date", "graded_count", "predicted", "is_rise"]].values.tolist() == [
        ["007", "2024-03-01", "3", "normal", ""],
        ["007", "2024-03-15", "3", "plus", "True"],
        ["007", "2024-03-22", "0", "", ""],
    ]
    numbers = visits.loc[1, ["severity", "severity_noise", "severity_change", "major_width_noise"]]
    assert numbers.astype(float).tolist() == pytest.approx([7.2, 0.2, 5, 0.05])
    assert sorted(path.name for path in OUT.glob("[ie]*")) == ["eye_visits.csv", "index.html"]


def test_a_corrected_sheet_replaces_a_visit_and_no_sheet_keeps_it():
    for patient in ("A", "B", "A"):
        overview = predict_visit("1", [2.0], patient)
        assert overview.eye_visits["patient"].tolist() == [patient]
    assert len(read_csv(OUT / TABLE_NAME)) == 2
    _, overview = predict_scores({"0.jpg": 2.0}, model="b")
    assert overview.eye_visits[["patient", "graded_count"]].values.tolist() == [["A", 1]]


def test_another_models_scores_are_in_no_course():
    predict_visit("1", [2.0, 2.1])
    overview = predict_visit("2", [7.0, 7.1], model="b")
    assert overview.eye_visits["visit"].tolist() == ["2"] and len(overview.other_predictions) == 2
    assert "2 photograph(s) were graded by another model" in (OUT / "index.html").read_text()


def test_predicting_again_with_a_new_model_replaces_a_row_whose_page_is_identical():
    predict_visit("1", [2.0, 2.1])
    overview = predict_visit("1", [2.0, 2.1], model="b")
    assert overview.eye_visits["graded_count"].tolist() == [2] and overview.other_predictions.empty


def test_identical_photographs_count_once_and_never_in_two_visits():
    scores = {"a": 2.0, "a copy": 2.0, "b": 3.0, "b copy": 3.0}
    visits = {"a": 1, "a copy": 1, "b": 1, "b copy": 2}
    _, overview = predict_scores(scores, [(name, "p", "OD", visits[name]) for name in scores])
    assert overview.eye_visits["graded_count"].tolist() == [1]
    assert overview.eye_visits["severity_noise"].isna().all()
    assert overview.unassigned["image"].tolist() == ["b", "b copy"]


def summarize_rows(rows):
    records = [
        {"patient": "p", "eye": "OD", "id": str(index)} | build_row(row.pop("score", 2.0)) | row
        for index, row in enumerate(rows)
    ]
    return summarize_visits(select_visit_photos(complete_predictions(pd.DataFrame(records))), CARD)


@settings(max_examples=4)
@given(st.permutations(range(3)))
@pytest.mark.parametrize(
    "rows",
    [
        [{"visit": "V1"}, {"visit": "V2"}, {"visit": "V10"}],
        [{"visit": name, "postmenstrual_age": 33 + index} for index, name in enumerate("zbk")],
        [{"visit": name, "date": f"2024-0{index + 1}-01"} for index, name in enumerate("321")],
    ],
)
def test_visits_are_in_time_order_for_any_row_order(rows, order):
    visits = summarize_rows([dict(rows[index]) for index in order])
    assert visits["visit"].tolist() == [row["visit"] for row in rows]


def test_visits_take_an_age_from_the_dates_and_a_date_from_their_name():
    visits = summarize_rows(
        [
            {"visit": "1", "date": "2024-01-01", "postmenstrual_age": 33.0},
            {"visit": "01"},
            {"visit": "2", "date": "2024-01-15"},
        ]
    )
    assert visits[["postmenstrual_age", "graded_count"]].values.tolist() == [[33, 2], [35, 1]]


def test_an_unknown_eye_gets_a_grade_and_no_flag():
    scores = [("1", 2.0), ("1", 2.1), ("2", 8.0), ("2", 8.1)]
    visits = summarize_rows([{"eye": "", "visit": name, "score": score} for name, score in scores])
    assert visits["predicted"].tolist() == ["normal", "plus"] and visits["is_rise"].isna().all()


@pytest.mark.parametrize("name", ["index.jpg", "INDEX.JPG"])
def test_a_photograph_cannot_replace_the_overview(name):
    for _ in range(2):
        page_path, overview = predict_scores({name: 2.0})
    assert page_path.name == "index.html" and "Overview" in page_path.read_text()
    assert overview.predictions["page"].tolist() == [f"{name[:5]}-2.html"]


def test_overview_keeps_a_released_directorys_index_page_and_user_columns():
    OUT.mkdir()
    (OUT / "index.html").write_text("the page of index.jpg")
    (OUT / TABLE_NAME).write_text(
        "\ufeffimage,trained_on,predicted,page,patient,date,id,p_value\n"
        "index.jpg,real,plus,index.html,mine,soon,12,small\n\n"
    )
    for _ in range(2):
        page_path, overview = predict_scores({"a.jpg": 2.0})
    assert page_path.name == "index-2.html"
    assert (OUT / "index.html").read_text() == "the page of index.jpg"
    assert overview.other_predictions["image"].tolist() == ["index.jpg"]
    assert overview.eye_visits.empty and "mine,soon,12,small" in (OUT / TABLE_NAME).read_text()


def test_an_edited_visit_table_is_not_overwritten():
    predict_visit("1", [2.0])
    with (OUT / "eye_visits.csv").open("a") as file:
        file.write("my note")
    predict_visit("2", [3.0])
    predict_visit("3", [4.0])
    assert (OUT / "eye_visits.csv").read_text().endswith("my note")
    assert len(read_csv(OUT / "eye_visits-2.csv")) == 3


def test_read_predictions_rejects_dates_that_a_spreadsheet_made_ambiguous():
    predict_visit("2024-03-04", [2.0])
    path = OUT / TABLE_NAME
    path.write_text(path.read_text().replace("2024-03-04", "3/4/2024"))
    with pytest.raises(InputError, match="`date` is invalid or ambiguous"):
        read_predictions(OUT)


@pytest.mark.parametrize("scores", [["unreadable"], ["blurred"], [2.0, 8.0]])
@pytest.mark.parametrize("ordered", [True, False])
def test_overview_needs_neither_grades_nor_ordered_classes(scores, ordered):
    overview = predict_visit("1", scores, card=SimpleNamespace(**vars(CARD) | {"ordered": ordered}))
    assert overview.eye_visits["photograph_count"].tolist() == [len(scores)]
    assert "nan" not in (OUT / "index.html").read_text().split()


def test_overview_in_a_browser(skip_unless_ci):
    if not (chromium := shutil.which("chromium")):
        skip_unless_ci("needs chromium on PATH")
    hostile_name, hostile_patient = "javascript:a#b %41<img src=x>.jpg", "=<b>1</b>" + "x" * 60
    rows = {
        "a.jpg": (2.0, "007", "OD", "33+0"),
        "b.jpg": (2.2, "007", "OD", "33+0"),
        "c.jpg": (7.0, "007", "OD", "35+0"),
        "d.jpg": (7.2, "007", "OD", "35+0"),
        "e.jpg": ("blurred", "007", "OS", "35+0"),
        "f" * 90: ("unreadable", "007", "OS", "35+0"),
        hostile_name: (8.5, hostile_patient, "OS", "34+0"),
    }
    page_path, _ = predict_scores(
        {name: row[0] for name, row in rows.items()},
        [(name, *row[1:]) for name, row in rows.items()],
        columns=["PMA"],
    )
    assert f"'{hostile_patient}" in (OUT / "eye_visits.csv").read_text()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(page_path.resolve().as_uri())
        page.locator("summary").first.press("Enter")
        assert page.locator("details[open]").count() == 1
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("img, b, i").count() == 0
        patients = page.locator(".eyes td:first-child").all_inner_texts()
        assert patients == [hostile_patient, "007", "007"]
        names = page.locator(".photos a").all_inner_texts()
        assert names == [hostile_name, "d.jpg", "c.jpg", "b.jpg", "a.jpg"]
        reasons = page.locator("#not-graded + table").inner_text()
        assert "blurred" in reasons and "It is <i>truncated</i>." in reasons
        chart = page.get_by_label("Severity, from 1 to 9, for patient 007")
        assert "Postmenstrual age" in chart.text_content()
        first, second = (marker.bounding_box() for marker in chart.locator("rect").all())
        assert second["x"] > first["x"] and second["y"] < first["y"]
        assert chart.locator(".noise").count() == 2 and chart.locator(".ring").count() == 1
        page.locator(".photos a").first.press("Enter")
        page.get_by_text("Severity 8.5").wait_for()
