"""A finished study's run in MLflow, and its pages in a real browser."""

import json
import re
import shutil
import socket
from urllib.request import urlopen

import mlflow
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.xdist_group("study")
# The text of each row that is fully visible in the Compare page's grids, by its position on screen.
READ_VISIBLE_ROWS = """grids => {
  const rows = {};
  for (const grid of grids) {
    const box = grid.getBoundingClientRect();
    for (const cell of grid.firstChild.children) {
      const {top, bottom} = cell.getBoundingClientRect();
      if (top >= box.top && bottom <= box.bottom)
        (rows[Math.round(top)] ??= []).push(cell.textContent);
    }
  }
  return Object.values(rows);
}"""


def list_runs(uri):
    """Return the active runs of every experiment, newest first and without trials."""
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([e.experiment_id for e in client.search_experiments()])
    return [run for run in runs if "mlflow.parentRunId" not in run.data.tags]


def get_store_uri(study):
    return f"sqlite:///{study / 'mlflow.db'}"


def test_run_has_headline_metrics_full_tables_and_the_pipelines_duration(study):
    (run,) = list_runs(get_store_uri(study))
    assert 24 <= len(run.data.metrics) <= 85
    assert min(name for name in run.data.metrics if "auc" in name).startswith("test/auc/")
    concept_scores = json.loads((study / "results" / "attribution" / "metrics.json").read_text())
    assert run.data.metrics["r2/cti_mean"] == concept_scores["r2"]["cti_mean"]
    for name in ("r2", "scores"):
        path = study / "mlruns" / run.info.run_id / "artifacts" / f"{name}.json"
        expected = pd.read_parquet(study / "results" / "attribution" / f"{name}.parquet")
        actual = pd.read_json(path, orient="split")
        assert actual.shape == expected.shape
        column = "r2" if name == "r2" else "br"
        assert actual[column].tolist() == pytest.approx(expected[column].tolist(), nan_ok=True)
        assert f'"{name}.json"' in run.data.tags["mlflow.loggedArtifacts"]
    first_output, last_output = study / "data" / "start", study / "report" / "index.html"
    assert run.info.start_time / 1000 < first_output.stat().st_mtime
    assert run.info.end_time / 1000 > last_output.stat().st_mtime


def test_run_command_logs_results_that_the_store_lacks_once(study, copy, user):
    (copy / "mlflow.db").unlink()
    shutil.rmtree(copy / "mlruns")
    assert "MLflow lacked" in user.run("ropml", "run", cwd=copy)
    (run,), (original,) = list_runs(get_store_uri(copy)), list_runs(get_store_uri(study))
    assert (run.data.metrics, run.data.params) == (original.data.metrics, original.data.params)
    assert run.info.end_time is None
    mlflow.MlflowClient(get_store_uri(copy)).delete_run(run.info.run_id)
    assert run.info.run_id in user.run("ropml", "gc", cwd=copy)
    assert not list(copy.glob("mlruns/**/classifier.keras"))
    user.run("ropml", "run", cwd=copy)
    assert not list_runs(get_store_uri(copy))


def test_failed_stage_logs_a_failed_run(copy, user):
    user.set_params(copy, {"segment.weights": "lost.keras"})
    assert "no such file" in user.run("ropml", "run", cwd=copy, status=2)
    run = list_runs(get_store_uri(copy))[0]
    assert (run.info.status, run.data.tags["failed_stage"]) == ("FAILED", "segment")
    assert run.data.params["segment.weights"] == "lost.keras"


@pytest.fixture
def page(skip_unless_ci):
    if not (chromium := shutil.which("chromium")):
        skip_unless_ci("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 5600, "height": 1000})
        page.set_default_timeout(120_000)
        yield page


def test_ui_receives_a_run_as_a_server_and_compares_it_correctly(
    study, copy, user, run_server, page
):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        assert "--port" in user.run("ropml", "ui", "--port", port, cwd=copy, status=2)
    (copy / "mlflow.db").unlink()  # so `ropml ui` has to log the results
    with run_server("ropml", "ui", port=port, cwd=copy) as address:
        policy = urlopen(address).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'self'")
        assert set(re.findall(r"(\S+):\*", policy)) == {"127.0.0.1", "localhost"}
        user.run("ropml.stages", "track", cwd=study, env={"MLFLOW_TRACKING_URI": address})
        served, local = runs = list_runs(address)
        assert (served.data.metrics, served.data.params) == (local.data.metrics, local.data.params)
        (model,) = copy.glob("mlartifacts/*/models/**/classifier.keras")
        assert model.read_bytes() == (study / "model" / "classifier.keras").read_bytes()

        query = "workflowType=machine_learning&viewStateShareKey=main"
        page.goto(f"{address}/#/experiments/{local.info.experiment_id}/runs?{query}")
        for name in ("tune/loss", "test/auc/plus", "opinion/rule/correctness", "tune.trials"):
            page.get_by_role("columnheader", name=name).first.wait_for()
        page.get_by_role("link", name="Models", exact=True).click()
        page.get_by_text("Ready").wait_for()

        run_ids = json.dumps([run.info.run_id for run in runs])
        experiment_ids = json.dumps([run.info.experiment_id for run in runs])
        page.goto(f"{address}/#/compare-runs?runs={run_ids}&experiments={experiment_ids}")
        grids, seen_names = page.locator(".ReactVirtualized__Grid"), set()
        grids.last.hover()
        for distance in (0, 100, 700, 2000, -500):
            page.mouse.wheel(0, distance)
            page.wait_for_timeout(500)
            for name, *values in grids.evaluate_all(READ_VISIBLE_ROWS):
                expected = pytest.approx([local.data.metrics[name]] * 2, rel=1e-2, abs=1e-3)
                assert list(map(float, values)) == expected, name
                seen_names.add(name)
        assert "tune/loss" in seen_names


def test_dvc_plots_show_each_revision_and_fetch_nothing(copy, user):
    user.run("dvc", "plots", "show", cwd=copy)
    page = (copy / "dvc_plots" / "index.html").read_text()
    image_paths = re.findall(r'src="(.*?)"', page)
    assert len(image_paths) == 4
    assert all((copy / "dvc_plots" / name).is_file() for name in image_paths)
    assert "dvc_plots" not in user.run_git(copy, "status", "--porcelain")
