import json
import subprocess
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score

from ropml import MonotonicClassifier
from ropml.commands import cli
from ropml.commands.checkout import render_generated_files
from ropml.commands.projects.tabular import format_summary
from ropml.monotonic import search
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.stages.tabular import public_tables
from ropml.stages.tabular.graph import STAGES
from ropml.stages.tabular.settings import TableSettings
from ropml.stages.tabular.table import build_problem, read_table

CHECKOUT = Path(__file__).parents[3]


@pytest.mark.parametrize("header", ["Hosp No", "UHID", "MR#", "Name", "xq"])
def test_init_rejects_an_identifier_before_copying_it(tmp_path, header):
    numbers = np.random.default_rng(0).integers(100_000, 999_999, 12).repeat(2)
    pd.DataFrame({"y": [0, 1] * 12, "a": 1.5, header: numbers}).to_csv(tmp_path / "t", index=False)
    options = ["--pipeline", "tabular", "--table", str(tmp_path / "t"), "--target", "y"]
    result = CliRunner().invoke(cli, ["init", str(tmp_path / "s"), *options])
    assert f"{header!r} looks like an id" in f"{result.exception}{result.output}"
    assert not (tmp_path / "s").exists()


def test_checkout_pipeline_is_current_and_reads_the_default_table():
    name = "pipelines/tabular/dvc.yaml"
    assert (CHECKOUT / name).read_text() == render_generated_files()[name], "run make pipeline"
    settings = TableSettings(**public_tables.BREAST_CANCER_SETTINGS)
    _, rows = build_problem(read_table(settings), settings)
    assert rows.X.shape == (569, 30)
    assert (rows.y == "malignant").sum() == 212


def draw_dataset(row_count):
    """Return features, whether each row is ill, and patient indices with three rows each."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "bend": rng.normal(1.05, 0.02, row_count),
            "width": rng.normal(4000, 500, row_count),
            "age": rng.integers(24, 36, row_count),
            "haze": rng.integers(0, 2, row_count),
            "tilt": rng.normal(0, 1, row_count),
        }
    )
    severity = (X.bend - 1.05) / 0.02 + (X.width - 4000) / 500 - (X.age - 30) / 4 + X.haze
    severity += X.tilt**2 + rng.normal(0, 0.3, row_count)
    return X, severity.to_numpy() >= 0.7, np.arange(row_count) // 3


def test_pipeline_runs_from_init_to_mlflow(tmp_path, monkeypatch):
    """Run the stages in this process to avoid four start-ups, and check their declared files."""
    X, is_ill, groups = draw_dataset(150)
    sheet = X.assign(grade=np.where(is_ill, "<b>ill</b>", "well"))
    sheet = sheet.assign(infant=[f"SECRET-{group}" for group in groups], mother="SECRET")
    sheet.loc[sheet.index[5], "age"] = np.nan
    options = "--pipeline tabular --target grade --patient-column infant --rising bend"
    options += " --ignore mother --falling age --classes well,<b>ill</b>"
    arguments = ["init", str(tmp_path / "s"), "--table", str(tmp_path / "t.xlsx"), *options.split()]
    sheet.rename(columns={"tilt": "<i>tilt"}).to_excel(tmp_path / "t.xlsx", index=False)
    CliRunner().invoke(cli, arguments, catch_exceptions=False)
    fitted_groups, fit_together = [], search.fit_together

    def record_groups(models, data):
        fitted_groups.append([set(groups) for _, _, groups in data])
        fit_together(models, data)

    monkeypatch.setattr(search, "fit_together", record_groups)
    for name in ("DVC_ROOT", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DVC_EXP_NAME", "first-try")
    with chdir(tmp_path / "s"):
        params = Path("params.yaml").read_text().replace("folds: 10", "folds: 2")
        Path("params.yaml").write_text(
            params.replace("folds: 4", "folds: 2").replace("ls: 12", "ls: 2")
        )
        for name, stage in STAGES.items():
            assert all(path.exists() for path in stage.inputs)
            import_module(f"ropml.stages.tabular.{name}").run()
            assert all(path.exists() for path in stage.outputs)
        metrics = json.loads(Path("results/comparison/metrics.json").read_text())
        cases = pd.read_parquet("results/comparison/cases.parquet").set_index("row").sort_index()
        page, network = (
            Path("report/index.html").read_text(),
            MonotonicClassifier.load("model/monotonic.json"),
        )
        assert "tuned network" in format_summary()
        assert "tabular pipeline" in str(CliRunner().invoke(cli, ["gate"]).exception)
        from mlflow import MlflowClient

        client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("tabular").experiment_id])
    assert [run.data.metrics for run in runs if len(run.data.metrics) > 1] == [metrics]
    assert len(runs) == 3
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=tmp_path / "s", text=True)
    tags = runs[0].data.tags
    assert (tags["mlflow.source.git.commit"], tags["dvc_experiment"]) == (head[:-1], "first-try")
    assert tags["data_hash"] == compute_fingerprint(tmp_path / "s/data/table.parquet")
    files = [path for path in (tmp_path / "s").rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix == ".xlsx" or b"SECRET" in path.read_bytes()]
    assert set(network.cases_.groups) == set((groups + 1).astype(str))
    assert "&lt;b&gt;ill" in page and "<b>ill" not in page and "<i>tilt" not in page
    assert cases.imputed[cases.imputed != ""].to_dict() == {7: "age"}
    assert "1 of the cases have missing values" in page
    assert network.monotonic_cst == {"bend": 1, "age": -1}
    assert len(network.weights_["output_kernel"]) == network.ensemble_size == 5

    # Each patient is tested once, and is in none of the fits that tune or train that fold.
    groups = network.cases_.groups
    tested = [set(groups[cases.fold == fold]) for fold in (0, 1)]
    assert len(cases) == 150 and not tested[0] & tested[1]
    assert len(fitted_groups) >= 4 and all(fitted_groups)
    for batch in fitted_groups[:4]:
        for index, trained in enumerate(batch):
            assert not trained & tested[2 * index // len(batch)]
    by_name = {name.split("/", 1)[1]: value for name, value in metrics.items()}
    folds = StratifiedGroupKFold(2, shuffle=True, random_state=0).split(X, sheet.grade, groups)
    scaled = (X - X.mean()) / (2 * X.std())
    expected = cross_val_score(
        LogisticRegression(), scaled, is_ill, cv=folds, scoring="average_precision"
    )
    assert by_name["logistic regression/pr"] == pytest.approx(expected.mean(), abs=0.005)
    assert by_name["tuned network/roc"] > 0.85
