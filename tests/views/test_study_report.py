"""A finished study's report in a browser."""

import json
import re
from urllib.parse import unquote

import pandas as pd
import pytest

from ropml.measures import STUDY_CATALOGUE
from ropml.study.settings import read_params

pytestmark = pytest.mark.xdist_group("study")
TRIPOD_SUBITEMS = {3: 3, 5: 2, 6: 3, 8: 3, 9: 3, 12: 7, 18: 6, 20: 3, 23: 2, 27: 3}


@pytest.fixture
def page(study, open_file):
    return open_file(study / "report" / "index.html", 1366, 768)


def test_every_figure_and_table_links_to_its_exports(study, page):
    manifest = json.loads((study / "report" / "manifest.json").read_bytes())
    for kind, suffixes in (("figure", {"svg", "pdf", "png"}), ("table", {"csv", "tex"})):
        for name, entry in manifest[f"{kind}s"].items():
            links = page.locator(f"[id='{kind}-{name}'] .downloads a")
            paths = links.evaluate_all("links => links.map(link => link.getAttribute('href'))")
            assert set(entry["files"]) == suffixes and paths == list(entry["files"].values())
    assert page.locator("table:not(.case table)").count() == len(manifest["tables"])
    assert all(entry["caption"] for entry in manifest["data"].values())
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    assert len(ids) == len(set(ids))
    for target in page.evaluate("[...document.links].map(link => link.getAttribute('href'))"):
        assert target[1:] in ids or (study / "report" / unquote(target)).is_file()


def test_summary_fits_one_screen_and_jargon_is_hidden(page):
    box = page.locator("#summary").bounding_box()
    assert box["y"] + box["height"] <= 768
    summary = page.inner_text("#summary")
    assert "random forest" in summary and "monotonic network" in summary
    jargon = {
        "Br",
        "UBS",
        "TCAV",
        "gradient",
        "gradients",
        "mixed_4c",
        "mixed_5c",
        *STUDY_CATALOGUE,
    }
    assert not jargon & set(re.findall(r"\w+", page.inner_text("body")))


def test_report_fits_a_phone(page, list_overflowing_elements):
    page.set_viewport_size({"width": 390, "height": 800})
    assert list_overflowing_elements(page) == []


def test_report_shows_each_misgraded_photograph(page, read_report_table):
    predictions = read_report_table("predictions")
    error_ids = predictions.query("label != predicted")["id"]
    captions = "".join(page.locator("#errors figcaption").all_inner_texts())
    assert all(image_id in captions for image_id in error_ids)


def test_each_printed_sheet_of_a_case_has_its_name(page, read_pdf_pages):
    page.evaluate("document.body.replaceChildren(document.querySelector('details:has(> .case)'))")
    name = page.locator(".running-header").text_content().split()[1]
    sheets = read_pdf_pages(page.pdf())
    assert len(sheets) > 1 and all(name in sheet for sheet in sheets)
    assert re.search("Graded .*, predicted", sheets[0])


def test_paper_tables_match_the_results(read_report_table):
    r2, grid = read_report_table("r2"), read_report_table("r2_grid")
    assert list(grid)[2:] == r2["layer"].unique().tolist()
    for layer, rows in r2.groupby("layer"):
        assert grid[layer].tolist() == pytest.approx(rows["r2"].tolist(), nan_ok=True)
    expected_br = pytest.approx(read_report_table("inner")["br"].tolist(), nan_ok=True)
    assert read_report_table("br")["Br"].tolist() == expected_br
    assert read_report_table("headline")["br"].tolist() == expected_br


def test_methods_state_the_settings_and_cite_each_reference(study):
    text, references = (study / "report" / "methods.txt").read_text().split("References")
    params, usable = (
        read_params(study / "params.yaml"),
        pd.read_parquet(study / "data/usable.parquet"),
    )
    assert f"in {params['tune']['trials']} trials" in text
    assert f"leaving {len(usable)} of {usable['patient'].nunique()} infants" in text
    assert ("test set" in text) != ("nested" in text)
    assert ("test set" in text) == (usable["split"] == "test").any()
    citations = list(dict.fromkeys(re.findall(r"\[\d+\]", text)))
    assert citations == re.findall(r"\[\d+\]", references)


def test_checklist_has_every_tripod_ai_item(read_report_table):
    expected = [
        f"{number}{letter}"
        for number in range(1, 28)
        for letter in "abcdefg"[: TRIPOD_SUBITEMS.get(number, 0)] or [""]
    ]
    checklist = read_report_table("tripod_ai_checklist").set_index("Item")
    assert checklist.index.tolist() == expected
    assert checklist.loc["17", "Answered by"] == "Authors only"
    assert "camera" in checklist.loc["23a", "In this report"]
