"""`ropml serve`, over real HTTP."""

import base64
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import jsonschema
import numpy as np
import psutil
import pytest
import requests

import ropml
from ropml.api.notices import RESEARCH_NOTICE
from ropml.attribution import ConceptVectors
from ropml.images import compute_image_id, read_photo
from ropml.images.png import encode_png
from ropml.study import paths
from ropml.synthetic import draw_retina
from ropml.web import api_routes
from ropml.web.api_routes import create_api_app
from ropml.web.grading import GradingService

pytestmark = pytest.mark.xdist_group("study")
MAX_BYTES = 3_000_000
OVERRIDE = {"allow_out_of_distribution": True}


@pytest.fixture(scope="module")
def retina():
    return draw_retina(tortuosity=0.7, dilation=0.6, seed=1234)


@pytest.fixture(scope="module")
def service(finished):
    return GradingService(finished[0], allow_stale=True)


@pytest.fixture
def model_copy(study, tmp_path):
    """A directory with only the study's model, marked as trained on synthetic retinas."""
    directory = shutil.copytree(study / "model", tmp_path / "copy" / "model").parent
    card_path = directory / paths.MODEL_CARD
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | {"synthetic": True}))
    return directory


@pytest.fixture
def start_api(run_app):
    def start_api(service, **options):
        defaults = {"max_bytes": MAX_BYTES, "max_queue_length": 2, "includes_training_cases": True}
        return run_app(create_api_app(service, **defaults | options))

    return start_api


@pytest.fixture
def address(start_api, service):
    return start_api(service)


def post_photo(address, photo, **parameters):
    content = photo if isinstance(photo, bytes) else encode_png(photo)
    return requests.post(f"{address}/v1/grade", content, params=parameters)


def send_headers(address, byte_count):
    """Start a request whose body is never sent, and return its connection."""
    connection = HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.putrequest("POST", "/v1/grade")
    connection.putheader("Content-Length", byte_count)
    connection.endheaders()
    return connection


def wait_for_queue_length(address, expected):
    deadline = time.monotonic() + 60
    while requests.get(f"{address}/v1/model").json()["queue_length"] != expected:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_grade_equals_predict_and_matches_the_openapi_schema(address, service, retina):
    content = post_photo(address, retina.photo, maps=True, edits=True, **OVERRIDE).json()
    study = ropml.load_study(service.study_directory)
    row = study.predict(retina.photo, allow_stale=True, **OVERRIDE).iloc[0]
    grade, explanation = content["grade"], content["explanation"]
    opinion = explanation["second_opinion"]
    actual = {
        **{name: grade[name] for name in ("predicted", "severity", "outcome")},
        **{f"p_{name}": value for name, value in grade["probabilities"].items()},
        **{f"flagged_{name}": value for name, value in grade["flagged"].items()},
        **{f"positive_{name}": value for name, value in grade["positive"].items()},
        **{f"disc_{name}": value for name, value in content["disc"].items()},
        **{name: value for name, value in content["measures"].items() if name in row},
        **{name: opinion[name]["id"] for name in ("similar", "opponent")},
        **{name: content[name] for name in ("id", "in_training_set")},
        **{
            f"sensitivity_{concept['name']}_{name}": value
            for concept in explanation["concepts"]
            for name, value in concept["sensitivities"].items()
        },
        **content["quality"],
        "possible_classes": ", ".join(grade["possible_classes"]),
        "second_opinion": opinion["predicted"],
        "rule": opinion["rule"],
        "model": content["model"]["id"],
        "trained_on": content["model"]["trained_on"],
    }
    omitted = ["image", "path", "problem", "detail", "warning", "has_disc", "not_encoded"]
    assert actual == pytest.approx(row.drop(omitted).dropna().to_dict())
    assert content["status"] == "graded" and content["notices"][0] == RESEARCH_NOTICE
    edits = explanation["edits"]
    assert sum(edits["contributions"].values()) == pytest.approx(
        edits["sham_score"] - edits["joint_score"]
    )
    concept = explanation["concepts"][0]
    assert np.sum(concept["sensitivity_maps"]["plus"]) == pytest.approx(
        concept["sensitivities"]["plus"], abs=1e-5
    )
    overlay = read_photo(base64.b64decode(content["vessel_map"].split(",")[1]))
    assert overlay[retina.vessels > 0.5].mean() > 5 * overlay[retina.vessels == 0].mean()

    description = requests.get(f"{address}/openapi.json").json()
    responses = description["paths"]["/v1/grade"]["post"]["responses"]
    schema = responses["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(content, schema | {"components": description["components"]})
    assert {"413", "503"} <= responses.keys()
    assert {requests.get(f"{address}/{page}").status_code for page in ("docs", "redoc")} == {404}


def test_refusals_are_results_and_invalid_requests_are_errors(address, retina):
    blurred = post_photo(address, cv2.GaussianBlur(retina.photo, (0, 0), 12)).json()
    assert (blurred["status"], blurred["grade"]) == ("ungradable", None)
    assert blurred["detail"].lower().startswith(blurred["problem"])
    assert post_photo(address, np.zeros((1, 1, 3), np.uint8)).json()["status"] == "ungradable"

    content, url = encode_png(retina.photo), f"{address}/v1/grade"
    oversized = cv2.imencode(".png", np.zeros((7100, 7100), np.uint8))[1].tobytes()
    for response, status, reason in (
        (post_photo(address, b""), 400, "can't be read"),
        (post_photo(address, content[:5000]), 400, "truncated"),
        (post_photo(address, oversized), 400, "50 megapixels"),
        (post_photo(address, content, edit=True), 422, "extra_forbidden"),
        (requests.post(url, files={"image": content}), 400, "['image']"),
        (requests.post(url, files=[("photo", content)] * 2), 400, "['photo', 'photo']"),
        (requests.post(url, files={"photo": (None, "eye.png")}), 400, "photo=@"),
        (requests.post(url, files={"photo": content, "mask": content}), 400, "Omit mask"),
        (requests.post(url, content, headers={"Origin": "http://other.example"}), 403, "Origin"),
        (requests.post(url, content, headers={"Host": "other.example"}), 403, "Host"),
    ):
        assert response.status_code == status and reason in response.text


def test_out_of_distribution_needs_the_override_and_changes_are_detected(
    start_api, model_copy, retina
):
    check_path = model_copy / paths.DISTRIBUTION
    check_path.write_text(json.dumps(json.loads(check_path.read_text()) | {"limit": 0.001}))
    address = start_api(GradingService(model_copy))
    refused = post_photo(address, retina.photo).json()
    assert (refused["status"], refused["grade"]) == ("out_of_distribution", None)
    graded = post_photo(address, retina.photo, **OVERRIDE).json()
    assert graded["status"] == "graded" and "by override" in graded["notices"][-1]

    check_path.write_text(check_path.read_text() + "\n")
    response = post_photo(address, retina.photo)
    assert response.status_code == 409 and "files changed" in response.text
    assert "out of date" in requests.get(f"{address}/v1/model").json()["notices"][-1]


def test_concept_without_a_vector_has_null_sensitivities(start_api, model_copy, retina):
    vectors = ConceptVectors.load(path := model_copy / paths.CONCEPTS / "vectors.npz")
    for directions in vectors.directions.values():
        directions[0] = np.nan
    vectors.save(path)
    address = start_api(GradingService(model_copy))
    response = post_photo(address, retina.photo, maps=True, **OVERRIDE)
    first, second, *_ = response.json()["explanation"]["concepts"]
    assert first["sensitivities"] is first["sensitivity_maps"] is None
    assert second["sensitivities"].keys() == second["sensitivity_maps"].keys()


def test_size_limit_applies_before_the_body_and_to_chunks(address):
    connection = send_headers(address, MAX_BYTES + 1)
    assert connection.getresponse().status == 413
    connection.close()
    chunks = (bytes(MAX_BYTES // 2) for _ in range(3))
    assert requests.post(f"{address}/v1/grade", chunks).status_code == 413
    # This client reads nothing until it has sent everything.
    headers = {"Connection": "close"}
    assert requests.post(f"{address}/v1/grade", bytes(10**7), headers=headers).status_code == 413


def test_full_queue_refuses_and_recovers(address, retina, monkeypatch):
    connections = [send_headers(address, 100) for _ in range(2)]
    wait_for_queue_length(address, 2)
    response = post_photo(address, retina.photo)
    assert response.status_code == 503 and int(response.headers["Retry-After"]) >= 1
    for connection in connections:
        connection.close()
    wait_for_queue_length(address, 0)

    with ThreadPoolExecutor() as pool:
        photos = [retina.photo, retina.photo[::-1].copy()]
        ids = pool.map(lambda photo: post_photo(address, photo).json()["id"], photos)
        assert list(ids) == list(map(compute_image_id, photos))

    monkeypatch.setattr(api_routes, "RECEIVE_TIMEOUT", 0.05)
    connection = send_headers(address, 100)
    assert connection.getresponse().status == 408
    connection.close()


def test_mask_study_needs_a_mask_and_forms_stay_in_memory(
    start_api, model_copy, retina, monkeypatch, tmp_path
):
    card_path = model_copy / paths.MODEL_CARD
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | {"segmenter_sha256": None}))
    (model_copy / paths.SEGMENTER / "segmenter.keras").unlink()
    service = GradingService(model_copy)
    address = start_api(service)
    assert "mask is required" in post_photo(address, retina.photo).json()["detail"]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # any temporary file fails
    mask = retina.vessels > 0.5
    files = {
        "photo": encode_png(retina.photo) + bytes(2_000_000),
        "mask": cv2.imencode(".png", mask * np.uint8(255))[1].tobytes(),
    }
    content = requests.post(f"{address}/v1/grade", params=OVERRIDE, files=files).json()
    expected = service.grader.grade_pixels(retina.photo, "", mask.astype(np.float32), None, True)
    assert content["grade"]["severity"] == pytest.approx(expected.row["severity"])
    files["mask"] = cv2.imencode(".png", mask[::2] * np.uint8(255))[1].tobytes()
    content = requests.post(f"{address}/v1/grade", files=files).json()
    assert content["problem"] == "mask of another size"


def test_command_withholds_training_cases_behind_a_proxy_and_logs_nothing(study, model_copy):
    options = ["--study", model_copy, "--port", "0", "--allow-host", "Grader.example"]
    photo_paths = sorted((study / paths.SOURCE / "photos").iterdir())
    photo_path = ropml.load_study(study).get_photo_path(ropml.load_study(study).features["id"][0])
    file_paths = sorted(model_copy.rglob("*"))
    with subprocess.Popen(
        [sys.executable, "-m", "ropml", "serve", *options],
        cwd=Path(ropml.__file__).parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            url = re.search(r"http://[\d.:]+/v1/grade", server.stdout.readline())[0]
            response = requests.post(
                url,
                params=OVERRIDE,
                files={"photo": (photo_path.name, photo_path.read_bytes())},
                headers={"Host": "grader.example"},
            )
            assert requests.post(url, b"II*\0SECRET").status_code == 400
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
                connection.sendall(b"POST /v1/grade HTTP/1.1\r\nHost: localhost\r\n")
                connection.sendall(b"Content-Length: 99\r\n\r\nSECRET")
            wait_for_queue_length(url.removesuffix("/v1/grade"), 0)
            connections = psutil.Process(server.pid).net_connections()
            assert {item.laddr.ip for item in connections} == {"127.0.0.1"}
        finally:
            server.terminate()
        _, withheld_line, synthetic_line = server.stdout.read().splitlines()
    assert "withheld" in withheld_line and "synthetic" in synthetic_line
    content = response.json()
    assert content["explanation"]["second_opinion"]["conditions"]
    assert "synthetic retinas" in content["notices"][1]
    assert content["in_training_set"] is None and "training case" not in response.text
    assert {path for path in photo_paths if path.stem in response.text} <= {photo_path}
    assert sorted(model_copy.rglob("*")) == file_paths
