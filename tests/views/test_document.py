"""Exports, tooltips, narrow screens and printing, on a small document with known values."""

import json
import os
import shutil
import subprocess
import sys
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_curve

from ropml.files import read_csv
from ropml.views.blocks import Details, FigureBlock, Section, TableBlock
from ropml.views.document import write_document
from ropml.views.roc import draw_roc_curve
from ropml.views.style import apply_style, create_figure

USER_TEXT = r"[<b>$x_1$ & 5% \input{a} #1 ~^]"
ROW_COUNT = 120


def write_example(output_directory):
    with apply_style():
        figure, ((ax,),) = create_figure(1, 1, 4, 4)
        draw_roc_curve(ax, [0, 1, 0, 1, 1], [0.1, 0.4, 0.5, 0.8, 0.9], USER_TEXT, "#ff0000")
        ax.legend(loc="lower right")
    short_table = pd.DataFrame(
        {"Name": [USER_TEXT, "=1+1"], "AUC": [2 / 3, np.nan], "AUC low": 0.5, "AUC high": 0.75}
    ).assign(p=[1e-5, 0.5])
    long_table = pd.DataFrame({f"Heading {name}": range(ROW_COUNT) for name in "ABCDEFGHI"})
    sections = [
        Section("curve", "Curve", [FigureBlock("roc", "A curve.", figure)]),
        Section("short", "Short", [TableBlock("short", "λ ≥ R²", short_table, {"p": "p"})]),
        Section("long", "Long", [Details("Rows", [TableBlock("long", "Rows.", long_table)])]),
    ]
    write_document(output_directory, "Example", sections, trained_on="synthetic")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    write_example(path := tmp_path_factory.mktemp("document"))
    return path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_write_document_is_reproducible_in_another_process(directory, tmp_path):
    environment = os.environ | {"PYTHONHASHSEED": "7", "SOURCE_DATE_EPOCH": "86400"}
    subprocess.run([sys.executable, __file__, tmp_path], env=environment, check=True)
    assert read_files(tmp_path) == read_files(directory)


def test_write_document_rejects_a_name_that_would_replace_a_file(tmp_path):
    table = pd.DataFrame({"a": [1]})
    sections = [Section("a", "A", [TableBlock("roc", "Caption.", table)])]
    with pytest.raises(ValueError, match="'roc' is used twice"):
        write_document(tmp_path, "Title", sections, data_tables={"roc": table})


def test_exports_keep_user_text_and_precision(directory, read_pdf_pages):
    manifest = json.loads((directory / "manifest.json").read_bytes())
    files = manifest["figures"]["roc"]["files"]
    svg_texts = list(ElementTree.parse(directory / files["svg"]).getroot().itertext())
    assert {USER_TEXT, "Synthetic training data"} <= set(svg_texts)
    assert USER_TEXT in read_pdf_pages((directory / files["pdf"]).read_bytes())[0]
    csv_path = directory / manifest["tables"]["short"]["files"]["csv"]
    assert "'=1+1" in csv_path.read_text()
    assert read_csv(csv_path).iloc[0].tolist()[:2] == [USER_TEXT, str(2 / 3)]


def test_latex_tables_compile_within_the_page(directory, tmp_path, read_pdf_pages, skip_unless_ci):
    if not shutil.which("pdflatex"):
        skip_unless_ci("needs pdflatex on PATH")
    tables = "".join(path.read_text() for path in sorted(directory.glob("tables/*.tex")))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{array,booktabs,longtable}\begin{document}"
        + f"\n{tables}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log
    pages = read_pdf_pages((tmp_path / "paper.pdf").read_bytes())
    text = " ".join("".join(pages).split())
    for expected in ("[<b>$x", r"& 5% \input{a} #1", "0.67 (0.50 to 0.75)", "<0.001", "Synthetic"):
        assert expected in text
    assert sum("Heading" in page for page in pages) > 1


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_draw_roc_curve_matches_scikit_learn_with_ties(cases):
    labels, scores = zip((True, 3), (False, 2), *cases, strict=True)
    line = draw_roc_curve(create_figure()[1][0, 0], labels, scores, "a", "red")
    expected = roc_curve(labels, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(line.get_data(), expected)


@pytest.mark.parametrize("width", [1280, 390])
def test_tooltip_lies_on_the_drawn_curve(directory, open_file, width):
    page = open_file(directory / "index.html", width)
    points = page.locator(".plot input")
    pixels = np.asarray(Image.open(BytesIO(page.screenshot())).convert("RGB")).astype(int)
    for point in points.all():
        box = point.bounding_box()
        x, y = (round(box[axis] + box["width"] / 2) for axis in "xy")
        assert (pixels[y - 1 : y + 2, x - 1 : x + 2] @ [1, -1, 0]).max() > 150
    points.nth(2).hover()
    tooltip = page.locator(".plot span:visible")
    assert tooltip.inner_text() == (
        f"{USER_TEXT}\nFrom a score of 0.5: sensitivity 67% (2 of 3), specificity 50% (1 of 2)"
    )
    box = tooltip.bounding_box()
    assert 0 <= box["x"] <= width - box["width"]


def test_keyboard_reaches_tooltips_navigation_and_disclosures(directory, open_file):
    page = open_file(directory / "index.html")
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert "From a score of 0.8" in page.locator(".plot span:visible").inner_text()
    focused_texts = []
    for _ in range(6):
        page.keyboard.press("Tab")
        focused_texts.append(page.evaluate("document.activeElement.textContent"))
    assert focused_texts == ["SVG", "PDF", "PNG", "Curve", "Short", "Long"]
    assert page.locator("#table-long").is_hidden()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#table-long").is_visible()


def test_tables_fit_a_phone(directory, open_file, list_overflowing_elements):
    assert list_overflowing_elements(open_file(directory / "index.html", 390)) == []


def test_printed_table_repeats_its_header(directory, open_file, read_pdf_pages):
    pages = read_pdf_pages(open_file(directory / "index.html").pdf())
    assert len(pages) > 2 and f"{ROW_COUNT - 1}" in pages[-1]
    assert all("Heading" in page for page in pages)


if __name__ == "__main__":
    write_example(Path(sys.argv[1]))
