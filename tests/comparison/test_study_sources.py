"""`ropml compare` on a finished study, its MLflow run and a DVC experiment."""

import mlflow
import pandas as pd
import pytest

from ropml.commands.comparison_sources import load_models
from ropml.errors import InputError

pytestmark = pytest.mark.xdist_group("study")


def test_compare_pairs_a_study_with_an_experiment_a_run_and_a_file(copy, user, originals, tmp_path):
    client = mlflow.MlflowClient(f"sqlite:///{copy / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("ropml").experiment_id])
    (run_id,) = (run.info.run_id for run in runs if "mlflow.parentRunId" not in run.data.tags)
    trial_id = next(run.info.run_id for run in runs if run.info.run_id != run_id)
    user.run_git(copy, "add", "--all")
    user.run_git(copy, "commit", "-qm", "Record the results")
    options = ["--name", "lenient", "-S", "evaluate.sensitivity=0.5", "evaluate"]
    identity = {
        f"GIT_{role}_{field}": "test"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    user.run("dvc", "exp", "run", *options, cwd=copy, env=identity)
    lenient = pd.read_parquet(copy / "results/evaluation/predictions.parquet")
    user.run_git(copy, "checkout", "--", ".")
    user.run("dvc", "checkout", cwd=copy)
    predictions = pd.read_parquet(copy / "results/evaluation/predictions.parquet")
    file_names = originals.loc[predictions["id"], "image"].str.rpartition(".")[0]
    scores = pd.DataFrame({"file": file_names.to_numpy(), "score": -predictions["p_plus"]})
    scores.to_csv(tmp_path / "inverted.csv", index=False)

    arguments = [".", "lenient", run_id, tmp_path / "inverted.csv", "--out", tmp_path / "out"]
    user.run("ropml", "compare", *arguments, cwd=copy)

    def read_table(name):
        return pd.read_csv(tmp_path / "out" / "tables" / f"{name}.csv")

    table = read_table("comparison").set_index(["model", "metric", "label"]).sort_index()
    stored = pd.read_parquet(copy / "results/evaluation/evaluation.parquet")
    auc = stored.set_index(["metric", "label"]).loc[("auc", "plus"), "value"]
    assert table.query("is_primary")["value"].tolist() == pytest.approx([auc, auc, 1 - auc])
    assert (table.loc["C", "difference"].dropna() == 0).all()
    assert table.loc["C"].index.equals(table.loc["B"].index)
    column = "positive_pre-plus or worse"
    assert not lenient[column].equals(predictions[column])
    sensitivity = table.loc[("B", "sensitivity", "pre-plus or worse, at the operating point")]
    assert [sensitivity["baseline_value"], sensitivity["value"]] == pytest.approx(
        [rows.query("label != 'normal'")[column].mean() for rows in (predictions, lenient)]
    )
    assert read_table("settings").to_numpy().tolist() == [["evaluate.sensitivity", 0.95, 0.5, 0.95]]
    for name in ("headline", "intervention_effects", "opinion_scores"):
        explanations = read_table(name)
        # Three test infants are too few for the headline's concept effects.
        assert explanations["A"].notna().any() or name == "headline"
        assert explanations["C"].tolist() == pytest.approx(explanations["A"].tolist(), nan_ok=True)
    assert "SECRET" not in (tmp_path / "out" / "index.html").read_text()
    assert not user.run_git(copy, "status", "--porcelain")

    user.set_params(copy, {"classifier.epochs": 9})
    for argument, message in (
        ("workspace", "out of date: `classifier`"),
        ("strict", "'strict' is not a file.* nor an experiment"),
        (trial_id, f"It is a trial; its study's run is {run_id}"),
        ("0" * 32, "cannot be read"),
        (str(tmp_path), "has no results/evaluation"),
    ):
        with pytest.raises(InputError, match=message):
            load_models([argument], copy, {}, None, allow_stale=False)
