"""`ropml synthesize`, and a study on its output."""

import json
import shutil
import sys

import cv2
import mlflow
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import ropml
from ropml.cohort import CohortSource, import_cohort
from ropml.commands import cli
from ropml.deidentification import deidentify_photo, find_text_mask
from ropml.images import compute_image_id, read_photo, write_png
from ropml.stages.graph import STAGES
from ropml.synthetic import draw_retina
from ropml.tracking.study_runs import open_store

CLASSES = ["normal", "pre-plus", "plus"]
STUDY_PARAMS = {
    "cohort.folds": 2,
    "cohort.test_share": 0.3,
    "rank.forests": 2,
    "classifier.input_size": 64,
    "classifier.fine_tune": False,
    "tune.trials": 1,
    "tune.reference": False,
    "attribute.layers": ["mixed_4f", "mixed_5c"],
    "attribute.randomised": False,
    "attribute.edited_photographs": 3,
    "attribute.detailed_photographs": 0,
}


def run_synthesize(images, output_directory, *options):
    arguments = ["synthesize", "--images", images, "--out", output_directory, *options]
    return CliRunner().invoke(cli, list(map(str, arguments)))


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_clean_photo(path):
    return deidentify_photo(read_photo(path)).pixels


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Eye a with two copies and another view, eye b with a caption, and two unusable files."""
    directory = tmp_path_factory.mktemp("SECRET")
    first, second = (draw_retina(0.2, 0.2, seed).photo.copy() for seed in (1, 2))
    cv2.putText(second, "SECRET 0417", (200, 120), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2)
    view = np.uint8(np.roll(first, 90, axis=1) * np.linspace(1, 0.5, 640)[:, None])
    photos = {
        "a": first,
        "a2": first,
        "a-mirrored": first[:, ::-1],
        "a-view": view * (first[..., :1] > 30),
        "b": second,
        "blank": np.zeros_like(first),
    }
    for name, photo in photos.items():
        write_png(directory / f"SECRET_{name}.png", photo)
    (directory / "SECRET_damaged.png").write_text("not an image")
    return directory


@pytest.fixture(scope="module")
def cohort(images, tmp_path_factory):
    """The output directory, the command's result and the rows of grades.csv."""
    directory = tmp_path_factory.mktemp("cohort") / "out"
    result = run_synthesize(images, directory)
    return directory, result, pd.read_csv(directory / "grades.csv", dtype={"source_id": str})


def select_rows(grades, source_path):
    return grades[grades.source_id == compute_image_id(read_clean_photo(source_path))]


def test_synthesize_gives_one_patient_id_to_copies_and_views_of_an_eye(images, cohort):
    grades = cohort[2]
    assert grades.label.tolist() == CLASSES * 4
    patients = {
        name: select_rows(grades, images / f"SECRET_{name}.png").patient.unique().item()
        for name in ("a", "a-mirrored", "a-view", "b")
    }
    assert patients["a"] == patients["a-mirrored"] == patients["a-view"] != patients["b"]


def test_synthesize_records_factors_that_reproduce_every_class(images, cohort):
    directory, _, grades = cohort
    source = read_clean_photo(images / "SECRET_b.png")
    rows = select_rows(grades, images / "SECRET_b.png")
    assert rows.label.tolist() == CLASSES
    for row in rows.itertuples():
        expected = ropml.edit_vessels(source, row.width_factor, row.curvature_factor, row.edit_seed)
        assert np.array_equal(read_photo(directory / "photos" / row.image), expected)
        assert not np.array_equal(expected, source)


def test_synthesize_reports_each_excluded_photograph_with_its_reason(cohort):
    directory, result, _ = cohort
    assert "duplicate: SECRET_a2.png (same pixels as SECRET_a.png)" in result.output
    assert "Left out, no retina: SECRET_blank.png" in result.output
    assert isinstance(result.exception, ropml.InputError)
    assert "SECRET_damaged.png can't be read" in str(result.exception)
    record = json.loads((directory / "synthesis.json").read_bytes())
    assert record["left_out"] == {"duplicate": 1, "no retina": 1, "unreadable": 1}


def test_synthesize_writes_no_source_name_or_caption(images, cohort):
    directory, _, grades = cohort
    for name, content in read_tree(directory).items():
        assert b"SECRET" not in name.encode() + content
    assert find_text_mask(read_photo(images / "SECRET_b.png")).any()
    for name in select_rows(grades, images / "SECRET_b.png").image:
        assert read_photo(directory / "photos" / name)[95:125, 200:380].min(axis=2).max() < 200


def test_import_keeps_every_severity_and_the_factors(cohort, tmp_path):
    directory, _, grades = cohort
    source = CohortSource(
        images=directory / "photos",
        labels=directory / "grades.csv",
        keep=("width_factor", "curvature_factor"),
    )
    imported = import_cohort(source, tmp_path / "copy", tmp_path / "private")
    assert (imported.origin, imported.classes, imported.left_out) == ("semi-synthetic", CLASSES, {})
    assert sorted(imported.grades.patient.value_counts()) == [3, 9]
    assert sorted(imported.grades.width_factor) == sorted(grades.width_factor)


def test_synthesize_links_fellow_eyes_by_pattern_and_edits_by_pixels(images, cohort, tmp_path):
    directory, _, grades = cohort
    (new_images := tmp_path / "images").mkdir()
    for name, new_name in (("a", "7_left"), ("b", "007_right"), ("a-view", "other")):
        shutil.copy(images / f"SECRET_{name}.png", new_images / f"{new_name}.png")
    shutil.copy(directory / "photos" / grades.image[0], new_images / "8_left.png")
    result = run_synthesize(new_images, tmp_path / "out", "--patient-pattern", r"(\d+)_")
    assert result.exit_code == 0
    assert "no patient id: other.png" in result.output
    assert "already edited: 8_left.png" in result.output
    assert pd.read_csv(tmp_path / "out/grades.csv").patient.value_counts().tolist() == [6]
    assert read_tree(tmp_path / "out/photos").items() <= read_tree(directory / "photos").items()


def test_synthesize_replaces_nothing(images, cohort, tmp_path):
    (tmp_path / "grades.csv").write_text("the user's sheet")
    for directory in (tmp_path, cohort[0]):
        expected = read_tree(directory)
        assert "exists and is not replaced" in str(run_synthesize(images, directory).exception)
        assert read_tree(directory) == expected
    assert "is in --images" in str(run_synthesize(images, images / "out").exception)


def test_synthesize_writes_nothing_without_an_editable_photograph(tmp_path):
    (images := tmp_path / "images").mkdir()
    assert "contains no images" in str(run_synthesize(images, tmp_path / "out").exception)
    Image.new("RGB", (640, 480), (200, 90, 40)).save(images / "uniform.jpg")
    assert "could be edited" in str(run_synthesize(images, tmp_path / "out").exception)
    assert list(tmp_path.iterdir()) == [images]


def test_study_labels_every_output_as_semi_synthetic(
    user, run_stages, tmp_path, monkeypatch, capsys
):
    for seed in range(6):
        write_png(tmp_path / "images" / f"{seed}.png", draw_retina(0.2, 0.2, seed).photo)
    assert run_synthesize(tmp_path / "images", tmp_path / "cohort").exit_code == 0
    command = "init study --images cohort/photos --labels cohort/grades.csv --profile quick"
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(
        cli, f"{command} --protocol holdout --weights random", catch_exceptions=False
    )
    monkeypatch.chdir(study := tmp_path / "study")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{study / 'mlflow.db'}")
    user.set_params(study, STUDY_PARAMS)
    run_stages(*(name for name in STAGES if name != "draw"))
    assert "tested on 6 semi-synthetic" in " ".join(capsys.readouterr().out.split())
    card = json.loads((study / "model/classifier.json").read_bytes())
    assert (card["format"], card["synthetic"], card["semi_synthetic"]) == (3, True, True)

    photo = tmp_path / "images/0.png"
    result = CliRunner().invoke(cli, ["predict", str(photo), "--out", "out", "--no-edits"])
    assert result.exit_code == 0 and "semi-synthetic" in result.output
    assert pd.read_csv(study / "out/predictions.csv").trained_on.tolist() == ["semi-synthetic"]
    for page in (study / "report/index.html", study / "out/0.html"):
        assert "Semi-synthetic data." in page.read_text()

    monkeypatch.setattr("sys.path", sys.path.copy())  # loading adds the model's code
    with open_store(study) as store:
        experiment_id = store.client.get_experiment_by_name("ropml").experiment_id
        (model,) = store.client.search_logged_models([experiment_id])
        assert store.client.get_run(model.source_run_id).data.tags["data"] == "semi-synthetic"
    logged_model = mlflow.pyfunc.load_model(f"runs:/{model.source_run_id}/model")
    prediction = logged_model.predict(pd.DataFrame({"image": [str(photo)]})).iloc[0]
    assert prediction.trained_on == "semi-synthetic" and "semi-synthetic" in prediction.notice
