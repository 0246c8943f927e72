"""The model that a run logs, through MLflow's own loaders, registry and scoring server."""

import json
import os
import shutil
import sys
from base64 import b64encode, encodebytes
from importlib.metadata import version
from pathlib import Path
from urllib.request import Request, urlopen

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import infer_and_parse_data
from PIL import Image

from ropml import InputError
from ropml.stages.pyfunc import HTTP_SERVER_VARIABLE, build_input_table, resolve_source
from ropml.tracking.study_runs import open_store

pytestmark = pytest.mark.xdist_group("study")
PIXELS = np.zeros((8, 8, 3), np.uint8)


@pytest.fixture
def model_uri(copy, monkeypatch):
    """The model of a study that has moved, and has lost its own model files."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy / 'mlflow.db'}")
    monkeypatch.setattr("sys.path", sys.path.copy())  # loading adds the model's code
    with open_store(copy) as store:
        experiment_id = store.client.get_experiment_by_name("ropml").experiment_id
        (model,) = store.client.search_logged_models([experiment_id])
    assert model.artifact_location.startswith(copy.as_uri())
    assert "test/auc/plus" in {metric.key for metric in model.metrics}
    shutil.rmtree(copy / "model")
    return f"runs:/{model.source_run_id}/model"


@pytest.fixture
def photo_and_prediction(study):
    """A test photograph's path, and the study's own prediction for it."""
    expected = pd.read_parquet(study / "results" / "evaluation" / "predictions.parquet").iloc[0]
    return study / "data" / "source" / "photos" / f"{expected.id}.png", expected


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_registered_model_reproduces_the_studys_predictions(study, model_uri, photo_and_prediction):
    mlflow.register_model(model_uri, "classifier")
    model, (photo, expected) = (
        mlflow.pyfunc.load_model("models:/classifier/1"),
        photo_and_prediction,
    )
    blurred = study.parent / "SECRET photos" / "SECRET-1-0.png"
    pixels = np.asarray(Image.open(photo))
    rows = model.predict([photo, pixels, photo.read_bytes(), str(blurred), "missing.png"])
    for name in ("p_normal", "p_plus", "severity"):
        assert rows[name][:3].tolist() == pytest.approx([expected[name]] * 3, abs=1e-3)
    for name in ("positive_plus", "possible_classes", "outcome"):
        assert rows[name][:3].tolist() == [expected[name]] * 3
    assert rows.problem.astype(bool).tolist() == [False, False, False, True, True]
    assert rows[["predicted", "p_plus"]][3:].isna().all(axis=None)
    assert rows.notice.str.contains("not a medical device").all()
    assert set(model.metadata.get_output_schema().input_names()) <= set(rows)
    assert model.predict(pixels).p_plus[0] == pytest.approx(rows.p_plus[0])
    assert pd.notna(model.predict(model.input_example).predicted[0])
    missing = model.predict(pd.DataFrame({"path": ["missing.png"]}, index=["left eye"]))
    assert pd.isna(missing.predicted["left eye"])
    with pytest.raises(InputError, match="own masks"):
        model.predict(pd.DataFrame({"image": [photo], "mask": [photo]}))

    requirements = Path(mlflow.pyfunc.get_model_dependencies(model_uri)).read_text().split()
    assert f"keras=={version('keras')}" in requirements
    assert not any("ropml" in requirement for requirement in requirements)


def test_model_in_the_first_releases_layout_predicts(study, photo_and_prediction, tmp_path):
    shutil.copytree(study / "model", tmp_path / "study" / "model")
    flavor = {"loader_module": "ropml.stages.pyfunc", "data": "study"}
    (tmp_path / "MLmodel").write_text(json.dumps({"flavors": {"python_function": flavor}}))
    photo, expected = photo_and_prediction
    rows = mlflow.pyfunc.load_model(str(tmp_path)).predict(str(photo))
    assert rows.p_plus.tolist() == pytest.approx([expected.p_plus], abs=1e-3)


def test_models_predict_reads_paths_and_writes_valid_json(model_uri, tmp_path):
    output_path = tmp_path / "output.json"
    mlflow.models.predict(model_uri, ["missing.png"], output_path=output_path, env_manager="local")
    (row,) = parse_strict_json(output_path.read_text())["predictions"]
    assert "no such file" in row["problem"]
    assert row["p_plus"] is None


def test_served_model_takes_uploads_and_reads_no_paths(
    model_uri, photo_and_prediction, run_server, find_free_port, tmp_path
):
    photo, expected = photo_and_prediction
    upload = b64encode(photo.read_bytes()).decode()
    images = [upload, upload[:1000], upload[:-1], str(photo), "missing.png"]
    port = find_free_port()
    arguments = ["mlflow", "models", "serve", "-m", model_uri, "--env-manager", "local"]
    env = {"MLFLOW_TRACKING_URI": os.environ["MLFLOW_TRACKING_URI"]}
    with run_server(*arguments, port=port, cwd=tmp_path, env=env) as address:
        body = json.dumps({"dataframe_records": [{"image": image} for image in images]})
        headers = {"Content-Type": "application/json"}
        text = urlopen(Request(f"{address}/invocations", body.encode(), headers)).read().decode()
    uploaded, truncated, *rejected = parse_strict_json(text)["predictions"]
    assert uploaded["p_plus"] == pytest.approx(expected.p_plus, abs=1e-3)
    assert truncated["problem"].startswith("unreadable: The file")
    assert all("reads no paths" in row["problem"] and row["p_plus"] is None for row in rejected)
    assert upload[:100] not in text


@pytest.mark.parametrize(
    ("photos", "row_count"),
    [
        ("a.png", 1),
        (b"content", 1),
        (np.array(["a.png", "b.png"]), 2),
        (pd.Series(["a.png", "b.png"], name="path"), 2),
        ({"image": ["a.png"], "eye": ["OD"]}, 1),
        ({"image": PIXELS}, 1),
        (PIXELS, 1),
        (np.stack([PIXELS] * 3), 3),
        ([PIXELS, PIXELS[:, :4]], 2),
        ([], 0),
    ],
)
def test_build_input_table_counts_photographs(photos, row_count):
    assert len(build_input_table(photos)["image"]) == row_count


@pytest.mark.parametrize(
    "request_body",
    [
        {"inputs": "text"},
        {"inputs": ["text"]},
        {"inputs": {"image": "text"}},
        {"inputs": {"image": ["text"]}},
        {"inputs": [{"image": "text"}]},
        {"instances": [{"image": "text"}]},
        {"dataframe_split": {"columns": ["image"], "data": [["text"]]}},
    ],
)
def test_build_input_table_accepts_each_request_format(request_body):
    (image,) = build_input_table(infer_and_parse_data(request_body))["image"]
    assert isinstance(image, str)
    assert image == "text"


@pytest.mark.parametrize("photos", [[1, 2], pd.DataFrame({"a": ["x"], "b": ["y"]}), [None], None])
def test_build_input_table_rejects_other_values(photos):
    with pytest.raises(InputError, match="paths or RGB arrays"):
        build_input_table(photos)


def test_resolve_source_distinguishes_base64_from_paths(tmp_path, monkeypatch):
    content = b"\xff\xd8\xff" + bytes(6000)  # as base64, a JPEG starts like an absolute path
    encoded = b64encode(content).decode()
    for text in (encoded, encodebytes(content).decode(), f"data:image/jpeg;base64,{encoded}"):
        assert resolve_source(text) == content
    monkeypatch.chdir(tmp_path)
    Path(name := "A" * 64).touch()
    assert resolve_source(name) == Path(name)
    monkeypatch.setenv(HTTP_SERVER_VARIABLE, "model")
    assert resolve_source(name) == bytes(48)
