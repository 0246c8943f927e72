"""Stages that resume from their caches, or run on a Dask cluster."""

import json
import re
import shutil
import socket
import subprocess
import time

import pandas as pd
import pytest

from ropml.study import paths

pytestmark = pytest.mark.xdist_group("study")


def test_repro_segments_and_measures_only_added_photographs(copy, user, clinic, tmp_path):
    before = pd.read_parquet(copy / "data" / "cohort.parquet")
    options = clinic(tmp_path, infants=5, seed=3)
    source_record = json.loads((copy / ".ropml" / "source.json").read_text())
    shutil.copytree(source_record["images"], tmp_path / "SECRET photos", dirs_exist_ok=True)
    sheets = [pd.read_csv(path) for path in (source_record["labels"], tmp_path / "SECRET.csv")]
    pd.concat(sheets).to_csv(tmp_path / "SECRET.csv", index=False)
    user.run("ropml", "import", *options, cwd=copy)
    output = user.run("dvc", "repro", "cohort", "measure", cwd=copy)
    assert re.findall(r"100%.*\| (\d+)/", output)[-2:] == ["10", "10"]
    after = pd.read_parquet(copy / "data" / "cohort.parquet").set_index("id")
    assert len(after) == len(before) + 10
    assert after.split[before.id].tolist() == before.split.tolist()


def delete_training_outputs(study):
    for name in ("training", "activations"):
        shutil.rmtree(study / ".ropml" / "cache" / name)
    shutil.rmtree(study / "results" / "tuning")
    (study / "model" / "classifier.keras").unlink()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def count_finished_folds(study):
    return len(list((study / ".ropml" / "cache" / "training").glob("*/fold-*.npz")))


def test_train_is_unaffected_by_a_kill_and_by_the_test_set(study, copy, user):
    delete_training_outputs(copy)
    usable = pd.read_parquet(copy / "data" / "usable.parquet")
    is_test = usable.split == "test"
    usable["label"] = usable.label.mask(is_test, "plus")
    usable.to_parquet(copy / "data" / "usable.parquet")
    for image_id in usable.id[is_test]:
        (copy / "data" / "maps" / f"{image_id}.png").write_bytes(b"must never be read")

    tuning = user.start("ropml.stages", "tune", cwd=copy, stderr=subprocess.DEVNULL)
    wait_until(lambda: count_finished_folds(copy) >= 3)  # in the middle of the second trial
    tuning.kill()
    assert tuning.wait() == -9
    for stage in ("tune", "train"):
        user.run("ropml.stages", stage, cwd=copy)
    for name in (
        "results/tuning/trials.parquet",
        "model/classifier.keras",
        "model/classifier.json",
    ):
        assert (copy / name).read_bytes() == (study / name).read_bytes()


def test_stages_run_on_dask_workers_of_which_one_is_killed(study, copy, user, tmp_path):
    """test_model_search.py has the test of `tune`, with a worker killed during a fit."""
    from distributed import Client

    edits_path = paths.INTERVENTION / "intervention_edits.parquet"
    (copy / edits_path).unlink()
    for stage in ("segment", "measure", "screen", "activations"):
        shutil.rmtree(copy / ".ropml" / "cache" / stage)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    loopback_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    process_options = {
        "cwd": tmp_path,
        "stderr": subprocess.DEVNULL,
    }  # workers have no access to the study
    port = address.rpartition(":")[2]
    scheduler = user.start(
        "dask", "scheduler", "--port", port, *loopback_options, **process_options
    )
    worker_arguments = ["worker", address, "--nthreads", "1", "--no-nanny", *loopback_options]
    workers = {
        name: user.start("dask", *worker_arguments, "--name", name, **process_options)
        for name in "ab"
    }
    cluster_variables = {"ROPML_DASK_SCHEDULER": address}
    try:
        with Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            user.run("ropml.stages", "measure", cwd=copy, env=cluster_variables)
            editing = user.start("ropml.stages", "intervene", cwd=copy, env=cluster_variables)

            def list_editing_workers(dask_scheduler):
                return [
                    state.name
                    for state in dask_scheduler.workers.values()
                    if any("run_edit_task" in str(task.key) for task in state.processing)
                ]

            workers[wait_until(lambda: client.run_on_scheduler(list_editing_workers))[0]].kill()
            assert editing.wait(timeout=600) == 0
            (copy / paths.CLASSIFIER).unlink()
            for stage in ("screen", "train", "segment"):
                user.run("ropml.stages", stage, cwd=copy, env=cluster_variables)
    finally:
        for process in (*workers.values(), scheduler):
            process.kill()
            process.wait()
    for path in (paths.FEATURES, paths.DISTRIBUTION, edits_path):
        assert (copy / path).read_bytes() == (study / path).read_bytes()
    segmentations = [
        pd.read_parquet(directory / "data" / "segmentation.parquet") for directory in (study, copy)
    ]
    pd.testing.assert_frame_equal(*segmentations, atol=0.5)
    assert (copy / "model" / "classifier.keras").exists()
    assert not (copy / ".ropml" / "cache" / "activations").exists()  # a worker trained it
