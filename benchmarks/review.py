"""The review app's response times in Chromium, on a generated study of 50,000 photographs.

python benchmarks/review.py [PHOTO_COUNT] [--no-thumbnails]

The tables are random, with every vessel measure, and a tenth of the photographs has a decision.
The photographs are hard links to 1600 × 1200 PNGs, with the thumbnails that an import stores.
--no-thumbnails omits those, as in a new clone, and does not wait for the server to store them. CPU
time is the sum over the server's and the browser's processes, and depends little on other load.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import Page, sync_playwright

from ropml.classifier.evaluation import build_prediction_table
from ropml.cohort import write_imported
from ropml.cohort.decisions import DecisionStore
from ropml.cohort.thumbnails import ThumbnailCache
from ropml.files import write_csv
from ropml.images import write_png
from ropml.measures import STUDY_CATALOGUE
from ropml.study import paths
from ropml.study.tables import write_tables
from ropml.synthetic import CLASSES, draw_retina

HAS_THUMBNAILS = "--no-thumbnails" not in sys.argv
LINKS_PER_FILE = 10_000  # file systems limit them
# Sets a control if one is given, and resolves with the milliseconds until new cards are painted.
WAIT_FOR_CARDS = """([selector, value]) => new Promise((resolve) => {
    const start = selector ? performance.now() : 0;
    const finish = () => requestAnimationFrame(() => resolve(performance.now() - start));
    const cards = document.getElementById("cards");
    new MutationObserver(finish).observe(cards, { childList: true });
    if (!selector) return cards.firstChild && finish();
    const control = Object.assign(document.querySelector(selector), { value });
    control.dispatchEvent(new Event(control.oninput ? "input" : "change"));
})"""
HAS_VISIBLE_IMAGES = """() => [...document.querySelectorAll(".card img")]
    .every((image) => image.naturalWidth || image.getBoundingClientRect().top > innerHeight)"""
ACTIONS = {
    "filter by grade": ('[aria-label="Grade in the sheet"]', ["plus", "normal", ""]),
    "filter by severity": ('[aria-label="Severity, maximum"]', ["4", "6", "8"]),
    "search by name": ("#search", ["12", "34", "photo"]),
    "sort": ("#sort", ["major_width", "name", "grade"]),
}


def write_study(study: Path, photo_count: int) -> None:
    generator = np.random.default_rng(0)
    ids = [generator.bytes(8).hex() for _ in range(photo_count)]
    grades = pd.DataFrame(
        {
            "id": ids,
            "patient": [f"p{index // 10}" for index in range(photo_count)],
            "label": generator.choice(CLASSES, photo_count),
            "camera": generator.choice(["old", "new"], photo_count),
        }
    )
    write_imported(study / paths.SOURCE, grades, CLASSES, ordered=True)
    names = [f"photo-{index}.jpg" for index in range(photo_count)]
    originals = pd.DataFrame(
        {"image": names, "patient": grades["patient"], "status": "used", "id": ids}
    )
    write_csv(originals, study / paths.PRIVATE / "originals.csv")
    (study / paths.PARAMS).touch()
    photo = cv2.resize(draw_retina(0.5, 0.5, 0).photo, (1600, 1200))
    noisy_photo = cv2.add(photo, generator.integers(0, 4, photo.shape, np.uint8))
    thumbnails = ThumbnailCache(study / paths.PRIVATE)
    for index, image_id in enumerate(ids):
        path = study / paths.SOURCE / "photos" / f"{image_id}.png"
        if index % LINKS_PER_FILE:
            os.link(previous_path := path.with_stem(ids[index - 1]), path)
            os.link(thumbnails.get_path(previous_path), thumbnails.get_path(path))
        else:
            write_png(path, noisy_photo)
            thumbnails.add_thumbnail(path, noisy_photo)
    if not HAS_THUMBNAILS:
        shutil.rmtree(thumbnails.get_path(path).parent)
    rows, probabilities = grades[["id"]], generator.dirichlet([1] * 3, photo_count)
    predictions = rows.join(build_prediction_table(probabilities, CLASSES, True, [0.5] * 3))
    values = generator.random((photo_count, len(STUDY_CATALOGUE)))
    write_tables(
        study / "data",
        cohort=rows.assign(split="train", fold=0),
        segmentation=rows.assign(quality_score=values[:, 0]),
        features=rows.join(pd.DataFrame(values, columns=list(STUDY_CATALOGUE))),
    )
    write_tables(study / paths.EVALUATION, predictions=predictions)
    with closing(sqlite3.connect(DecisionStore(study).path)) as connection, connection:
        connection.executemany(
            "INSERT INTO decisions VALUES (NULL, ?, 'normal', 'plus', '', 'A', '', 0, 1, NULL)",
            [(image_id,) for image_id in ids[::10]],
        )


def read_cpu_seconds() -> float:
    """Sum over the server and the browser. Playwright's driver is left out."""
    children = psutil.Process().children(recursive=True)
    return sum(
        sum(child.cpu_times()[:4]) for child in children if "playwright/driver" not in child.exe()
    )


def wait_until_idle() -> None:
    """Wait for the previous action's thumbnails, or those that the server preloads at its start."""
    previous_seconds = 0.0
    while HAS_THUMBNAILS and (seconds := read_cpu_seconds()) - previous_seconds > 0.02:
        previous_seconds = seconds
        time.sleep(1)


def time_action(page: Page, show_cards: Callable[[], float]) -> list[float]:
    """Return wall and CPU milliseconds until the cards, then until their visible thumbnails."""
    wait_until_idle()
    cpu_start = read_cpu_seconds()
    cards_time = show_cards()
    start, cards_cpu = time.perf_counter(), read_cpu_seconds() - cpu_start
    page.wait_for_function(HAS_VISIBLE_IMAGES, polling=20, timeout=120_000)
    images_time = cards_time + 1000 * (time.perf_counter() - start)
    return [cards_time, 1000 * cards_cpu, images_time, 1000 * (read_cpu_seconds() - cpu_start)]


def measure_page(address: str) -> pd.DataFrame:
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(f"{address}/static/style.css")  # starts the browser's processes

        def load_page() -> float:
            page.goto(address, wait_until="domcontentloaded", timeout=120_000)
            return page.evaluate(WAIT_FOR_CARDS, [None, None])

        timings = {"first screen": time_action(page, load_page)}
        for name, (selector, values) in ACTIONS.items():
            repeats = [
                time_action(
                    page, lambda pair=(selector, value): page.evaluate(WAIT_FOR_CARDS, list(pair))
                )
                for value in values
            ]
            timings[name] = np.median(repeats, axis=0)
    columns = ["cards", "cards, CPU", "thumbnails", "thumbnails, CPU"]
    return pd.DataFrame.from_dict(timings, "index", columns=columns)


def main() -> None:
    photo_count = int(next(filter(str.isdecimal, sys.argv), 50_000))
    with tempfile.TemporaryDirectory() as directory:
        write_study(Path(directory), photo_count)
        command = [sys.executable, "-m", "ropml", "review", directory, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.findall(r"http://[\d.:]+", server.stdout.readline())[0]
                print(f"Server start: {read_cpu_seconds():.1f} CPU s")
                print(measure_page(address).round().astype(int).to_string())
                memory = psutil.Process(server.pid).memory_info().rss
                print(
                    f"Milliseconds. Server: {memory / 1e6:.0f} MB. Load: {os.getloadavg()[0]:.1f}"
                )
            finally:
                server.kill()


if __name__ == "__main__":
    main()
