from pathlib import Path

import pandas as pd
import pytest

from ropml import InputError
from ropml.cohort.visit_sheet import read_visit_sheet

HEADER = "image,patient,eye,visit"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_text_sheet(text, names=("a.jpg", "b.jpg"), **options):
    photo_paths = [Path("photos", name) for name in names]
    Path("visits.csv").write_text(text, encoding="utf-8")
    return read_visit_sheet(Path("visits.csv"), photo_paths, **options)


def test_read_visit_sheet_reads_a_clinic_export():
    sheet = read_text_sheet(
        "\ufeffScreening list;;;;;\n\nFile Name;Patient ID;Eye;Exam date;PMA (weeks);Note\n"
        "B;007;L;13.02.2024;34,5;=1+1\nphotos\\A.JPG;007;OD;06.02.2024;33+3;012\n"
        "c.jpg;008;OD;06.02.2024;;\n",
        keep=["Note"],
    )
    assert sheet.assignments.drop(columns="sheet").reset_index().to_numpy().tolist() == [
        ["photos/b.jpg", "007", "left", "", pd.Timestamp("2024-02-13"), 34.5, ""],
        ["photos/a.jpg", "007", "right", "", pd.Timestamp("2024-02-06"), 33.43, ""],
    ]
    assert sheet.keep_cells["Note"].tolist() == ["=1+1", "012"]
    assert sheet.unmatched_rows == ["row 6, 'c.jpg': missing file"]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("PMA", "34+2"),
        ("Postmenstrual age", "34w2d"),
        ("PMA (days)", "240"),
        ("pca", "240"),
        ("PMA weeks,PMA days", "34,2"),
        ("PMA weeks,PMA days", "34.29,240"),
    ],
)
def test_read_visit_sheet_converts_ages_to_weeks(header, cells):
    sheet = read_text_sheet(f"{HEADER},{header}\na.jpg,p,OD,1,{cells}\n")
    assert sheet.assignments["postmenstrual_age"].tolist() == [34.29]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,eye,visit\na.jpg,OD,1", "no patient column"),
        ("image,patient,visit\na.jpg,p,1", "no eye column"),
        ("image,patient,eye,timepoint\na.jpg,p,OD,1", "no visit column"),
        (f"{HEADER}\na.jpg,p,1,1", "row 2.*'1' is not an eye"),
        (f"{HEADER},PMA\na.jpg,p,OD,1,3.4", "row 2.*not a postmenstrual age"),
        (f"{HEADER}\na.jpg,p,OD,03/04/2024", "--date-order"),
        (f"{HEADER}\na.jpg,007,OD,1\nb.jpg,7,OD,2", "--similar-ids"),
        (f"{HEADER}\nother/a.jpg,p,OD,1", "No row .* matches a photograph"),
    ],
)
def test_read_visit_sheet_rejects_what_it_would_have_to_guess(text, message):
    with pytest.raises(InputError, match=message):
        read_text_sheet(text)


def test_read_visit_sheet_takes_the_date_order_from_unmatched_rows_too():
    sheet = read_text_sheet(f"{HEADER}\na.jpg,p,OD,03/04/2024\nz.jpg,q,OD,03/25/2024")
    assert sheet.assignments["date"].tolist() == [pd.Timestamp("2024-03-04")]


@pytest.mark.parametrize(
    "template", ["{}/1.jpg", "1.jpg", "C:\\old\\{}\\1.jpg", "../elsewhere/{}/1.jpg"]
)
def test_read_visit_sheet_matches_one_patients_directory(template):
    rows = [f"{template.format(patient)},{patient},OD,1" for patient in ("p1", "p2", "p3")]
    sheet = read_text_sheet("\n".join([HEADER, *rows]), ["p2/1.jpg"])
    assert sheet.assignments[["patient", "sheet_problem"]].to_numpy().tolist() == [["p2", ""]]


def test_read_visit_sheet_reports_contradictory_and_incomplete_rows():
    rows = ["a.jpg,p,OD,1", "a.jpg,p,OS,1", "b.jpg,p,OD,", "c.jpg,,OD,1", *["d.jpg,p,OU,1"] * 2]
    sheet = read_text_sheet("\n".join([HEADER, *rows]), ["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    problems = [text.split(" (")[0] for text in sheet.assignments["sheet_problem"]]
    assert problems == [
        "listed under several patients, eyes or visits",
        "no visit, date or postmenstrual age",
        "no patient id",
        "",
    ]


def test_read_visit_sheet_adopts_the_spelling_of_earlier_results():
    text = f"{HEADER}\na.jpg,ab-7,OD,2\nb.jpg,CD,OD,2"
    with pytest.raises(InputError, match=r"'AB-07' \(earlier results\)"):
        read_text_sheet(text, existing_patients=["AB-07"])
    sheet = read_text_sheet(text, existing_patients=["AB-07", "", "cd"], similar_ids="same")
    assert sheet.assignments["patient"].tolist() == ["AB-07", "cd"]


def test_read_visit_sheet_reports_no_row_of_an_earlier_run_as_unmatched():
    text = f"{HEADER}\nv1/a.jpg,p,OD,1\nb.jpg,p,OD,2\nv3/a.jpg,p,OD,3"
    sheet = read_text_sheet(text, ["b.jpg"], existing_paths=[Path("/clinic/v1/a.jpg")])
    assert sheet.unmatched_rows == ["row 4, 'v3/a.jpg': missing file"]


def test_read_visit_sheet_reads_a_data_frame():
    table = pd.DataFrame(
        {"image": ["a", "b"], "patient": [7.0, 8.0], "eye": ["R", None], "visit": [1, 2]}
    ).assign(date=pd.to_datetime(["2024-03-04", "2024-04-03"]))
    assignments = read_visit_sheet(table, [Path("a.jpg"), Path("b.jpg")]).assignments
    assert assignments[["patient", "eye", "visit"]].to_numpy().tolist() == [
        ["7", "right", "1"],
        ["8", "", "2"],
    ]
    assert assignments["date"].tolist() == table["date"].tolist()
