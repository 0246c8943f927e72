import json
import subprocess

import cv2
import numpy as np
import pytest

from ropml.cohort import read_imported, upgrade_imported
from ropml.cohort.store import FORMAT_1_DEFAULTS
from ropml.cohort.thumbnails import ThumbnailCache
from ropml.commands.dvc_repository import add_to_dvc
from ropml.commands.projects.study import refresh_inputs
from ropml.images import read_mask, read_photo, write_png
from ropml.study.paths import PRIVATE, SOURCE
from ropml.synthetic import draw_retina

TEXT_WINDOW = np.s_[80:104, 200:440]  # the caption covers rows 81 to 100; real vessels lie below


def add_text(image, rows=(100,)):
    image = image.copy()
    for row in rows:
        cv2.putText(image, "DOE Jane 4471902 " * 2, (20, row), 0, 0.9, (255, 255, 255), 2)
    return image


def assert_no_text(imported, image_id):
    assert read_photo(imported.get_photo_path(image_id))[TEXT_WINDOW].min(axis=2).max() < 180
    mask = read_mask(imported.get_mask_path(image_id))
    assert not mask[TEXT_WINDOW].any()
    assert not mask[add_text(np.zeros(mask.shape, np.uint8)) > 0].any()


@pytest.fixture
def mask_directory(clinic, tmp_path):
    """Write a clean photograph, a captioned one and one full of text, and masks that show it."""
    for seed, (name, rows) in enumerate(
        {"clean": (), "caption": (100,), "covered": range(30, 480, 35)}.items()
    ):
        retina = draw_retina(0.5, 0.5, seed)
        write_png(clinic.images / f"{name}.png", add_text(retina.photo, rows))
        mask = add_text(np.uint8(retina.vessels > 0.5) * 255, rows)
        write_png(tmp_path / "masks" / f"{name}.png", mask)
    clinic.write_sheet("image,patient,label", "clean,1,no", "caption,2,plus", "covered,3,plus")
    return tmp_path / "masks"


def test_import_cohort_removes_text_or_excludes_the_photograph(clinic, mask_directory):
    imported = clinic.run_import(masks=mask_directory)
    assert (imported.left_out["text not removed"], imported.inpainted_count) == (1, 1)
    ids = imported.grades.set_index("label").id
    assert {path.stem for path in clinic.source_directory.rglob("*.png")} == set(ids)
    assert_no_text(imported, ids["plus"])
    assert (
        read_photo(imported.get_photo_path(ids["normal"])) == draw_retina(0.5, 0.5, 0).photo
    ).mean() > 0.99


def write_format_1(clinic, mask_directory, image_id, name):
    """Give the copy the text and the cohort.json that version 0.1.0 left."""
    imported = read_imported(clinic.source_directory)
    write_png(imported.get_photo_path(image_id), read_photo(clinic.images / name))
    write_png(imported.get_mask_path(image_id), read_mask(mask_directory / name))
    metadata = json.loads((clinic.source_directory / "cohort.json").read_text()) | {"format": 1}
    metadata = {key: value for key, value in metadata.items() if key not in FORMAT_1_DEFAULTS}
    (clinic.source_directory / "cohort.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("has_originals", [True, False])
def test_upgrade_removes_text_from_format_1_copies(clinic, mask_directory, has_originals):
    before = clinic.run_import(masks=mask_directory)
    image_id = before.grades.set_index("label").id["plus"]
    write_format_1(clinic, mask_directory, image_id, "caption.png")
    assert (
        clinic.run_import(masks=mask_directory)
        if has_originals
        else upgrade_imported(clinic.source_directory)
    )
    after = read_imported(clinic.source_directory)
    assert_no_text(after, image_id)
    assert after.grades.equals(before.grades) and after.ledger.equals(before.ledger)
    assert not upgrade_imported(clinic.source_directory)


def test_upgrade_imported_drops_a_photograph_whose_text_stays(clinic, mask_directory):
    image_id = clinic.run_import(masks=mask_directory).grades.id[0]
    write_format_1(clinic, mask_directory, image_id, "covered.png")
    upgrade_imported(clinic.source_directory)
    assert read_imported(clinic.source_directory).left_out["text not removed"] == 2
    assert not list(clinic.source_directory.rglob(f"{image_id}.png"))


def test_run_removes_thumbnail_with_text_after_upgrade(clinic, mask_directory, monkeypatch):
    imported = clinic.run_import(masks=mask_directory)
    image_id = imported.grades.set_index("label").id["plus"]
    write_format_1(clinic, mask_directory, image_id, "caption.png")
    study = clinic.source_directory.parents[1]
    thumbnails, path = ThumbnailCache(study / PRIVATE), imported.get_photo_path(image_id)
    thumbnails.add_thumbnail(path, read_photo(path))
    thumbnail_path = thumbnails.get_path(path)
    subprocess.run("git init -q && dvc init -q", shell=True, cwd=study, check=True)
    add_to_dvc(study, SOURCE)
    monkeypatch.chdir(study)
    refresh_inputs()
    assert_no_text(read_imported(clinic.source_directory), image_id)
    assert not thumbnail_path.exists()


def test_upgrade_imported_keeps_visits_of_linked_patients_distinct(clinic, mask_directory):
    clinic.write_sheet("image,patient,label,visit", "clean,1,no,1", "caption,2,plus,1")
    ids = clinic.run_import(masks=mask_directory).grades.set_index("label").id
    write_format_1(clinic, mask_directory, ids["plus"], "clean.png")
    upgrade_imported(clinic.source_directory)
    grades = read_imported(clinic.source_directory).grades
    assert (grades.patient.nunique(), sorted(grades.visit)) == (1, ["1", "2"])
