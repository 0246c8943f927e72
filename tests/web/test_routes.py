import base64
import io
import json
import re
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

import ropml
from ropml.cohort.decisions import DecisionStore
from ropml.files import write_csv
from ropml.images import compute_image_id, read_photo, write_png
from ropml.study import paths
from ropml.web.catalogue import read_prediction_catalogue, read_study_catalogue


def send_request(url, body=None, **headers):
    """Return the status and the content, which is parsed if it is JSON."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=120)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    arguments = ("GET", None) if body is None else ("POST", json.dumps(body))
    target = url.removeprefix(f"http://{parts.netloc}")
    connection.request(
        arguments[0], target, arguments[1], headers | {"Content-Type": "application/json"}
    )
    response = connection.getresponse()
    content = response.read()
    connection.close()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(content) if is_json else content


def build_decision(key, label="plus", note=""):
    return {"key": key, "label": label, "note": note, "previous_id": None}


def test_other_hosts_and_origins_are_refused(start_server, directory, ids):
    address = start_server()
    for headers in (
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert send_request(f"{address}/api/photos/{ids[0]}/image", **headers)[0] == 403
        assert send_request(f"{address}/api/decisions", build_decision(ids[0]), **headers)[0] == 403
    assert DecisionStore(directory).read_decisions().empty
    assert send_request(f"{address}/", Host="localhost:9", Origin="http://localhost:9")[0] == 200


def test_invalid_requests_get_a_reason(start_server, ids):
    address = start_server()
    for path, body, reason in (
        ("decisions", build_decision(ids[0], "severe"), "received 'severe'"),
        ("decisions", build_decision("absent"), "no photograph 'absent'"),
        ("keys", {"sort": "absent"}, "no column 'absent'"),
        (f"photos/{ids[0]}/edit", None, "needs the model"),
    ):
        status, content = send_request(f"{address}/api/{path}", body)
        assert status == 400
        assert reason in content["detail"]


def test_overlays_are_in_photograph_coordinates(start_server, ids):
    photo_url = f"{start_server()}/api/photos/{ids[0]}"
    landmarks = send_request(f"{photo_url}/landmarks")[1]
    assert landmarks["centre"] == pytest.approx([220, 120], abs=1.5)
    assert landmarks["disc_radii"] == pytest.approx([12, 12], abs=0.5)
    content = base64.b64decode(send_request(f"{photo_url}/vessels")[1]["image"].split(",")[1])
    opacities = np.asarray(Image.open(io.BytesIO(content)))[120, :, 3]
    assert np.average(np.arange(320), weights=opacities) == pytest.approx(99.5, abs=1.5)


def test_blind_responses_do_not_depend_on_the_model(start_server, directory, ids):
    def collect_responses(address):
        requests = [
            ("review", None),
            ("keys", {}),
            ("keys", {"sort": "grade"}),
            ("cards", {"keys": ids, "sort": "severity"}),
            ("decisions.csv", None),
            *((f"photos/{key}{suffix}", None) for key in ids for suffix in ("", "/thumbnail")),
        ]
        return [send_request(f"{address}/api/{path}", body) for path, body in requests]

    address = start_server()
    send_request(f"{address}/api/decisions", build_decision(ids[4], note="as predicted"))
    responses = collect_responses(f"{address}/blind")
    assert {status for status, _ in responses} == {200}
    for column in ("severity", "predicted", "is_error", "quality_score", "major_width", "problem"):
        for query in ({"sort": column}, {"filters": [{"column": column}]}):
            assert send_request(f"{address}/blind/api/keys", query)[0] == 400

    # The same study without any result or decision
    for path in ("results", paths.MAPS, "review"):
        shutil.rmtree(directory / path)
    untrained_address = start_server(read_study_catalogue(directory).remove_results())
    assert collect_responses(untrained_address) == responses
    for resource in ("vessels", "landmarks", "sensitivity", "opinion", "edit"):
        assert send_request(f"{untrained_address}/api/photos/{ids[0]}/{resource}")[0] == 404


def test_gallery_card_counts_as_seeing_the_model(start_server, directory, ids):
    address = start_server()
    send_request(f"{address}/api/cards", {"keys": ids[:1]})
    for key in ids[:2]:
        send_request(f"{address}/blind/api/decisions", build_decision(key, note="=cmd()"))
    table = pd.read_csv(io.BytesIO(send_request(f"{address}/api/decisions.csv")[1]))
    assert table.saw_model.tolist() == [True, False]
    assert (
        "saw_model" not in send_request(f"{address}/blind/api/photos/{ids[0]}")[1]["decisions"][0]
    )
    assert table.loc[1, ["image", "note", "reviewer"]].tolist() == ["007.png", "'=cmd()", "Ana"]


@pytest.mark.parametrize("has_ids", [True, False], ids=["current", "released"])
def test_prediction_directory_finds_and_verifies_photographs(
    start_server, directory, ids, tmp_path, has_ids
):
    photo = read_photo(directory / paths.SOURCE / "photos" / f"{ids[0]}.png")
    write_png(path := tmp_path / "new" / "007.png", photo)
    table = pd.DataFrame(
        {
            "image": ["new/007.png", "new/broken.png"],
            "trained_on": "real",
            "problem": ["", "unreadable"],
            "predicted": ["plus", ""],
            **{"p_normal": [0.2, None], "p_plus": [0.8, None]},
            **{"flagged_normal": [False, None], "flagged_plus": [True, None]},
            "name": "added by the user",
        }
    )
    if has_ids:
        table = table.assign(id=[compute_image_id(photo), ""], path=[str(path), ""])
    write_csv(table, tmp_path / "out" / "predictions.csv")
    address = start_server(read_prediction_catalogue(tmp_path / "out"))
    assert send_request(f"{address}/api/review")[1]["classes"] == ["normal", "plus"]
    query = {"filters": [{"column": "predicted", "equals": "plus"}]}
    (key,) = send_request(f"{address}/api/keys", query)[1]
    image_url = f"{address}/api/photos/{key}/image"
    assert np.array_equal(Image.open(io.BytesIO(send_request(image_url)[1])), photo)
    assert send_request(f"{address}/blind/api/photos/{key}")[1]["row"] == {
        "key": key,
        "name": "new/007.png",
        "source": "predictions",
        "review": "not reviewed",
    }
    assert send_request(f"{address}/api/decisions", build_decision(key))[0] == 200
    if has_ids:
        write_png(path, photo // 2)
        assert "no longer the photograph" in send_request(image_url)[1]["detail"]
    path.unlink()
    assert "no longer at" in send_request(image_url)[1]["detail"]


def test_command_binds_loopback_without_tensorflow_and_decision_survives_kill(directory, ids):
    options = ["--port", "0", "--reviewer", "Ana"]
    command = [sys.executable, "-m", "ropml", "review", directory, *options]
    checkout = Path(ropml.__file__).parents[1]
    with subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            assert send_request(f"{address}/api/decisions", build_decision(ids[0]))[0] == 200
            process = psutil.Process(server.pid)
            assert {item.laddr.ip for item in process.net_connections()} == {"127.0.0.1"}
            assert not any("tensorflow" in item.path for item in process.memory_maps())
        finally:
            server.kill()
    (decision,) = DecisionStore(directory).read_decisions().itertuples()
    assert (decision.id, decision.label, decision.reviewer) == (ids[0], "plus", "Ana")
    age = pd.Timestamp.now("UTC") - pd.Timestamp(decision.decided_at)
    assert pd.Timedelta(0) <= age < pd.Timedelta(minutes=10)
