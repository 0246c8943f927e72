"""The parts of the app that run a trained study's model."""

import cv2
import pytest
from playwright.sync_api import expect

from ropml import load_study
from ropml.images import read_photo, write_png
from ropml.web.catalogue import read_study_catalogue
from ropml.web.grading import GradingService
from ropml.web.review import Review

pytestmark = pytest.mark.xdist_group("study")
TIMEOUT = 300_000  # milliseconds; the first request loads the model
DROP_TEXT_FILE = """() => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["text"], "<b>notes.jpg"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


def test_sliders_sensitivity_and_uploads(copy, start_server, open_page, tmp_path):
    study, service = load_study(copy), GradingService(copy, allow_stale=True)
    mildest = study.predictions.sort_values("severity").iloc[0]
    photo_path = study.get_photo_path(mildest["id"])
    address = start_server(read_study_catalogue(copy), service)
    page = open_page(f"{address}/#{mildest['id']}")
    expect(page.locator("#summary")).to_contain_text(
        f"severity {mildest['severity']:.1f}", timeout=TIMEOUT
    )
    expect(page.locator("#opinion")).to_contain_text("Opponent", timeout=TIMEOUT)
    page.keyboard.press("s")
    expect(page.locator("#sensitivity-overlay")).to_be_visible(timeout=TIMEOUT)

    with page.expect_response(lambda item: "/edit?" in item.url, timeout=TIMEOUT) as response:
        page.get_by_label("Dilation").press("End")
    edit = response.value.json()
    assert edit["prediction"]["severity"] != edit["sham_prediction"]["severity"]
    expect(page.locator("#edit-badge")).to_contain_text(f"{edit['prediction']['severity']:.1f}")
    page.keyboard.press("1")
    expect(page.locator("#decision-status")).to_contain_text("show the original")

    photo = read_photo(photo_path)
    write_png(new_path := tmp_path / "new.png", photo[::-1].copy())
    write_png(blurred_path := tmp_path / "blurred.png", cv2.GaussianBlur(photo, (0, 0), 12))
    page.evaluate(DROP_TEXT_FILE)
    page.get_by_label("unlike the training set").check()
    page.locator("#files").set_input_files([new_path, blurred_path, photo_path])
    expect(page.locator("#upload-status")).to_contain_text("2 graded, 2 refused", timeout=TIMEOUT)
    expected = service.grader.grade_photo(new_path, allow_out_of_distribution=True).row
    expect(page.locator("#upload-results li")).to_contain_text(
        [
            "<b>notes.jpgRefused: The file can't be read",
            f"{expected['predicted']} ({expected['severity']:.1f})",
            "Refused: ",
            f"{mildest['predicted']} ({mildest['severity']:.1f})",
        ]
    )
    photo_count = len(study.cohort) + 1
    expect(page.locator("#match-count")).to_contain_text(f"{photo_count} of {photo_count}")
    row = Review(read_study_catalogue(copy), "Ana").get_row(expected["id"])  # as after a restart
    assert (row["name"], row["source"]) == ("new.png", "added")
    assert row["severity"] == pytest.approx(expected["severity"])
