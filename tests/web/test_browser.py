import re

import pytest
from playwright.sync_api import expect

from ropml.classifier.saved import InitialWeights, ModelCard
from ropml.cohort.decisions import DecisionStore, select_current_decisions
from ropml.images import read_photo, write_png
from ropml.study import paths
from ropml.study.tables import write_json
from ropml.web.grading import GradingService

expect.set_options(timeout=60_000)
HAS_NO_OVERFLOW = """() => [...document.querySelectorAll("html, dialog, #panel")]
    .every((element) => element.scrollWidth <= element.clientWidth)"""


def wait_for_photo(page, name):
    expect(page.locator("#photo-name")).to_have_text(name)
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")


def read_current_decisions(directory):
    decisions = select_current_decisions(DecisionStore(directory).read_decisions())
    return decisions[["id", "label", "note", "saw_model"]].to_numpy().tolist()


@pytest.mark.parametrize("width", [1280, 390])
def test_filter_zoom_overlays_and_text(start_server, open_page, width):
    page = open_page(start_server(), width)
    expect(page.locator(".card").first).to_contain_text("photo-5.png")  # the most severe
    if width == 390:
        page.get_by_text("Filter and sort").click()
    page.get_by_label("camera", exact=True).select_option("<b>old</b>")
    page.get_by_label("Severity, maximum").fill("1.5")
    expect(page.locator("#match-count")).to_have_text("1 of 9 photographs")
    assert page.evaluate(HAS_NO_OVERFLOW)

    page.locator(".card").click()
    wait_for_photo(page, "<img src=x onerror=alert(1)>.png")
    expect(page.locator("#opinion")).to_contain_text("width < 4 & <i>more</i>")
    for name in ("Vessels", "Disc", "Quadrants"):
        page.get_by_label(name, exact=True).check()
    expect(page.locator("#vessel-overlay")).to_be_visible()
    expect(page.locator("#landmarks > *")).to_have_count(3)
    assert page.evaluate(HAS_NO_OVERFLOW)

    box = page.locator("#photo").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.dblclick(x, y)
    page.mouse.down()
    page.mouse.move(x + 50, y)
    page.mouse.up()
    zoomed_box = page.locator("#photo").bounding_box()
    assert zoomed_box["width"] == pytest.approx(2 * box["width"])
    assert zoomed_box["x"] == pytest.approx(x - box["width"] + 50, abs=1)
    assert page.locator("#vessel-overlay").bounding_box() == zoomed_box

    page.get_by_role("button", name="Opponent").click()
    wait_for_photo(page, "photo-7.png")
    page.get_by_role("button", name="plus", exact=True).click()
    expect(page.locator("#history")).to_contain_text("plus by Ana")


def test_keyboard_regrading_and_undo(start_server, open_page, directory, ids):
    page = open_page(start_server())
    for key in ("Tab", "Tab", "Tab", "Enter", "Enter"):  # two links, then the skip link
        page.keyboard.press(key)
    wait_for_photo(page, "photo-5.png")
    page.keyboard.press("n")
    page.keyboard.type("<b>1 u</b>\n2")
    expect(page.locator("#position")).to_have_text("2 of 9")
    page.keyboard.press("1")
    expect(page.locator("#position")).to_have_text("3 of 9")
    assert len(read_current_decisions(directory)) == 2

    page.reload()
    expect(page.locator("#position")).to_have_text("3 of 9")
    page.keyboard.press("u")
    expect(page.locator("#decision-status")).to_contain_text("Undid")
    assert read_current_decisions(directory) == [[ids[5], "pre-plus", "<b>1 u</b>", True]]
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#history")).to_contain_text("<b>1 u</b>")
    page.keyboard.press("Escape")
    expect(page.locator(".card:focus")).to_contain_text("Review pre-plus")


def test_second_tab_cannot_overwrite_unseen_decision(start_server, open_page, directory, ids):
    address = f"{start_server()}/#{ids[1]}"
    first_tab, second_tab = open_page(address), open_page(address)
    for tab, key, status in ((first_tab, "3", "Saved"), (second_tab, "1", "another tab")):
        wait_for_photo(tab, "007.png")
        tab.keyboard.press(key)
        expect(tab.locator("#decision-status")).to_contain_text(status)
    expect(second_tab.locator("#history")).to_contain_text("plus by Ana")
    assert read_current_decisions(directory) == [[ids[1], "plus", "", True]]


def test_blind_page_has_no_model_controls(start_server, open_page, directory, ids):
    page = open_page(f"{start_server()}/blind/#{ids[1]}")
    wait_for_photo(page, "007.png")
    assert page.locator(".card").evaluate_all("(cards) => cards.map((c) => c.dataset.key)") == (
        sorted(ids)
    )
    text = page.locator("body").text_content()
    assert not [word for word in ("Predict", "Severity", "Quality", "Overlays") if word in text]
    page.keyboard.type("vs3")
    expect(page.locator("#decision-status")).to_contain_text("Saved plus")
    assert read_current_decisions(directory) == [[ids[1], "plus", "", False]]


def test_pinch_zooms(start_server, open_page, ids):
    page = open_page(f"{start_server()}/#{ids[1]}", 390)
    wait_for_photo(page, "007.png")
    session = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 50), ("touchMove", 150)):
        points = [{"x": 100 + index * gap, "y": 200, "id": index} for index in (0, 1)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(page.locator("#layers")).to_have_attribute("style", re.compile(r"scale\(3\)"))


def test_dropped_directory_is_checked_before_loading_the_model(
    start_server, open_page, directory, ids, tmp_path
):
    card = ModelCard(
        network="inception_v1",
        classes=["normal", "pre-plus", "plus"],
        ordered=True,
        synthetic=False,
        start=InitialWeights(kind="random"),
        training_set="",
        segmenter_sha256=None,
        device="cpu",
        precision="float32",
        thresholds=[0.5] * 3,
    )
    write_json(directory / paths.MODEL_CARD, card.model_dump())
    photo = read_photo(directory / paths.SOURCE / "photos" / f"{ids[2]}.png")
    write_png(tmp_path / "drop" / "visit" / "known.png", photo)
    write_png(tmp_path / "drop" / "new.png", photo // 2)
    for name in ("<b>empty.jpg", "Thumbs.db"):
        (tmp_path / "drop" / name).touch()
    page = open_page(start_server(service=GradingService(directory)), 390)
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "drop")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 400, "data": data})
    expect(page.locator("#upload-status")).to_have_text("3 of 3 done: 1 graded, 2 refused.")
    for name, text in (
        ("known.png", "Already in the gallery, as =1+1 眼.png. normal (2.6)"),
        ("new.png", "trained on your own vessel masks"),
        ("<b>empty.jpg", "The file can't be read"),
    ):
        expect(page.locator("#upload-results li", has_text=name)).to_contain_text(text)
    assert page.evaluate(HAS_NO_OVERFLOW)
