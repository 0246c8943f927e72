"""A study with imported photographs and written result tables, so that no model is needed."""

import shutil
from contextlib import ExitStack, contextmanager
from threading import Thread

import cv2
import numpy as np
import pandas as pd
import pytest

from ropml.classifier.evaluation import build_prediction_table
from ropml.cohort import store_photo, write_imported
from ropml.files import write_csv
from ropml.images import write_png
from ropml.study import paths
from ropml.study.tables import write_tables
from ropml.web.catalogue import read_study_catalogue
from ropml.web.routes import create_review_app
from ropml.web.server import create_server, open_listener

CLASSES = ["normal", "pre-plus", "plus"]
# Photograph i has the grade CLASSES[i % 3]. The last is ungradable, and 0 to 5 are the test set.
NAMES = ["<img src=x onerror=alert(1)>.png", "007.png", "=1+1 眼.png"] + [
    f"photo-{index}.png" for index in range(3, 9)
]
PROBABILITIES = np.array(
    [
        [0.9, 0.1, 0.0],  # severity 1.4
        [0.1, 0.8, 0.1],  # 5.0
        [0.7, 0.2, 0.1],  # 2.6, an error
        [0.8, 0.2, 0.0],  # 1.8
        [0.0, 0.3, 0.7],  # 7.8, an error
        [0.0, 0.1, 0.9],  # 8.6
        [0.1, 0.1, 0.8],  # 7.8, an error
        [0.3, 0.6, 0.1],  # 4.2
    ]
)


def draw_photo(index):
    """Return a round field of 240 pixels, at the centre of a 320 × 240 image."""
    photo = np.zeros((240, 320, 3), np.uint8)
    return cv2.circle(photo, (160, 120), 120, (170, 80 + index, 40), cv2.FILLED)


@pytest.fixture(scope="session")
def study_template(tmp_path_factory):
    study = tmp_path_factory.mktemp("review")
    ids = [store_photo(study / paths.SOURCE, draw_photo(index)) for index in range(9)]
    grades = pd.DataFrame(
        {
            "id": ids,
            "patient": [f"p{index}" for index in range(9)],
            "label": CLASSES * 3,
            "camera": ["<b>old</b>"] * 4 + ["new"] * 5,
            "severity": range(90, 99),  # a kept column with the name of a result
        }
    )
    write_imported(study / paths.SOURCE, grades, CLASSES, ordered=True)
    originals = pd.DataFrame(
        {"image": NAMES, "patient": ["0042"] + [""] * 8, "status": "used", "id": ids}
    )
    write_csv(originals, study / paths.PRIVATE / "originals.csv")
    (study / paths.PARAMS).touch()
    rows = grades[["id"]]
    predictions = build_prediction_table(PROBABILITIES, CLASSES, True, [0.5] * 3).assign(id=ids[:8])
    write_tables(
        study / "data",
        cohort=rows.assign(split=["test"] * 6 + ["train"] * 3, fold=[-1] * 6 + [0, 1, 0]),
        segmentation=rows.assign(
            quality_score=np.linspace(0.9, 0.1, 9), disc_x=479.5, disc_y=319.5, disc_diameter=64.0
        ),
        features=rows.assign(problem="", major_width=[3, 4, 5, 6, 7, 8, 9, np.inf, np.nan]),
    )
    write_tables(
        study / paths.EVALUATION,
        predictions=predictions[:6],
        label_errors=predictions.drop(columns="severity").assign(
            score=np.arange(8) / 10, is_likely_error=np.arange(8) == 6
        ),
    )
    opinions = rows[:6].assign(
        predicted=[*CLASSES, "plus", "plus", "plus"],
        rule="Predicted so, given width < 4 & <i>more</i>.",
        similar=ids[6],
        opponent=ids[7],
    )
    write_tables(study / paths.OPINION, opinions=opinions)
    write_tables(study / paths.CHECKS, ungradable=rows[8:].assign(problem="glare"))
    vessel_map = np.zeros((640, 640), np.uint8)
    vessel_map[:, 152:168] = 255
    for image_id in ids:
        write_png(study / paths.MAPS / f"{image_id}.png", vessel_map)
    return study, ids


@pytest.fixture
def directory(study_template, tmp_path):
    """A copy of the study."""
    return shutil.copytree(study_template[0], tmp_path / "my study")


@pytest.fixture
def ids(study_template):
    return study_template[1]


@pytest.fixture
def run_app():
    """A function that serves an app until the test ends, and returns the address."""

    @contextmanager
    def serve_app(app):
        with open_listener(0) as listener:
            server = create_server(app)
            thread = Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()

    with ExitStack() as stack:
        yield lambda app: stack.enter_context(serve_app(app))


@pytest.fixture
def start_server(directory, run_app):
    """A function that serves a catalogue, by default the study's, and returns the address."""
    return lambda catalogue=None, service=None: run_app(
        create_review_app(catalogue or read_study_catalogue(directory), "Ana", service)
    )


@pytest.fixture
def open_page(browser):
    """A function that opens a tab. A script error, an alert or an outside request is a failure."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(120_000)

    def open_page(address, width=1280):
        origin = "/".join(address.split("/")[:3])
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        allowed_prefixes = (f"{origin}/", f"blob:{origin}/", "data:")
        page.on(
            "request", lambda item: item.url.startswith(allowed_prefixes) or faults.append(item)
        )
        page.goto(address)
        page.locator(".card").first.wait_for()
        return page

    yield open_page
    context.close()
    assert not faults
