"""The outputs and MLflow runs of a finished study."""

import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image
from sklearn.metrics import roc_auc_score

from ropml.measures import MAJOR_CONCEPTS, STUDY_CATALOGUE

pytestmark = pytest.mark.xdist_group("study")
CLASSES = ["normal", "pre-plus", "plus"]


def list_runs(study):
    """Return the study's MLflow runs, newest first, and the nested runs of its trials."""
    client = MlflowClient(f"sqlite:///{study / 'mlflow.db'}")
    all_runs = client.search_runs([client.get_experiment_by_name("ropml").experiment_id])
    trial_runs = [run for run in all_runs if "mlflow.parentRunId" in run.data.tags]
    return [run for run in all_runs if run not in trial_runs], trial_runs


def test_repro_skips_every_stage_of_a_finished_study(study, user):
    output = user.run("dvc", "repro", cwd=study)
    assert "Running stage" not in output
    assert "up to date" in output


def test_track_logs_the_study_and_its_trials(study, read_report_table):
    (run,), trials = list_runs(study)
    predictions = read_report_table("predictions")
    for name in CLASSES:
        expected = roc_auc_score(predictions.label == name, predictions[f"p_{name}"])
        assert run.data.metrics[f"test/auc/{name}"] == pytest.approx(expected)
    assert run.data.params["tune.trials"] == "3"
    assert (run.data.tags["weights"], run.data.tags["device"]) == ("random", "cpu")
    assert run.info.status == "FINISHED"
    artifacts = study / "mlruns" / run.info.run_id / "artifacts"
    assert all(
        (artifacts / name).exists() for name in ("index.html", "tables/r2.csv", "figures/r2.png")
    )
    logged_r2 = pd.read_json(artifacts / "r2.json", orient="split").r2
    assert logged_r2.tolist() == pytest.approx(read_report_table("r2").r2.tolist())
    (best,) = read_report_table("trials").query("state == 'best'").trial
    expected_names = [f"trial {n} (best)" if n == best else f"trial {n}" for n in range(3)]
    assert sorted(trial.info.run_name for trial in trials) == expected_names
    assert all("fold_0/loss" in trial.data.metrics for trial in trials)


def test_report_leads_with_the_intervention_that_track_logs(study, read_report_table):
    (run,), _ = list_runs(study)
    effects = read_report_table("intervention_effects").query("label == 'plus'")
    assert effects.concept.tolist() == ["tortuosity", "dilation"]
    logged = [run.data.metrics[f"intervention/plus/{sign}"] for sign in effects.concept]
    assert logged == pytest.approx(effects.effect.tolist(), abs=1e-4)
    assert read_report_table("intervention_photos").is_edited.sum() == 4
    page = (study / "report" / "index.html").read_text()
    assert page.index('id="edits"') < page.index("Beside the concept") < page.index('id="concepts"')


def test_report_lists_an_ungradable_photograph_without_a_class(study, read_report_table, originals):
    (blurred_id,) = read_report_table("ungradable").id
    assert originals.image[blurred_id] == "SECRET-1-0.png"
    assert blurred_id not in {*read_report_table("cohort").id, *read_report_table("predictions").id}
    assert "Not gradable" in (study / "report" / "index.html").read_text()


def test_report_has_subgroups_and_escapes_user_text(study, read_report_table):
    scopes = set(read_report_table("breakdown").scope)
    assert {"each eye and visit", "camera: =new", "random forest on the 143 features"} <= scopes
    assert len(read_report_table("agreement")) == 6  # the model and three graders, in pairs
    assert set(read_report_table("cohort").camera) == {"<b>old</b>", "'=new"}
    page = (study / "report" / "index.html").read_text()
    assert "&lt;b&gt;old" in page
    assert "<b>old" not in page
    assert not re.search(r"""src=["'](?!data:)|href=["'](\w+:|/)|<script""", page)


def test_study_has_identifiers_only_in_the_private_directory(study, user):
    public_paths = [
        path for path in study.rglob("*") if path.is_file() and ".ropml" not in path.parts
    ]
    history = user.run_git(study, "log", "--all", "--patch").encode()
    for content in (history, *(path.read_bytes() for path in public_paths)):
        assert b"SECRET" not in content
        assert b"2031-04-17" not in content
    assert not any("SECRET" in str(path.relative_to(study)) for path in public_paths)
    for photo in (study / "data" / "source" / "photos").iterdir():
        assert not np.asarray(Image.open(photo))[:16, :60].any()  # where the name was burned in


def test_opinion_rules_and_neighbours_match_the_training_set(study, read_report_table):
    cohort = read_report_table("cohort").merge(read_report_table("features")).set_index("id")
    train, opinions = cohort.query("split == 'train'"), read_report_table("opinions")
    columns = {STUDY_CATALOGUE[name].label.lower(): name for name in MAJOR_CONCEPTS}
    for row in opinions.itertuples():
        satisfies_rule = pd.Series(True, cohort.index)
        pattern = (
            rf"({'|'.join(columns)}) (at least|at most|between) ([\d.]+\d)(?: and ([\d.]+\d))?"
        )
        for label, relation, first, second in re.findall(pattern, row.rule):
            bounds = {"at least": (first, "inf"), "at most": ("-inf", first)}
            satisfies_rule &= cohort[columns[label]].between(
                *map(float, bounds.get(relation, (first, second)))
            )
        covered = train[satisfies_rule[train.index]]
        assert satisfies_rule[row.id]
        assert row.rule_completeness == pytest.approx(len(covered) / len(train))
        assert row.rule_correctness * len(covered) == pytest.approx(
            (covered.label == row.predicted).sum()
        )
        assert row.patient not in set(train.patient[[row.similar, row.opponent]])
    (run,), _ = list_runs(study)
    logged_correctness = run.data.metrics["opinion/rule/correctness"]
    assert logged_correctness == pytest.approx(opinions.rule_correctness.mean())
    page = (study / "report" / "index.html").read_text()
    assert page.count("Which quadrants carry the decision") == page.count('class="case"')
    agreement_notice_count = page.count("The two models disagree") + page.count(
        "second opinion below agrees"
    )
    assert agreement_notice_count == page.count('alt="Opponent"') == page.count('class="case"') > 0


def test_track_logs_a_complete_run_for_an_experiment_in_a_moved_study(copy, user):
    override = "concepts.names=[cti_mean,camera]"
    output = user.run("dvc", "exp", "run", "--temp", "--name", "trial", "-S", override, cwd=copy)
    assert "Running stage 'tune'" not in output
    (experiment_run, original_run), _ = list_runs(copy)
    assert experiment_run.info.run_name == "trial"
    assert (
        experiment_run.data.metrics["test/auc/plus"] == original_run.data.metrics["test/auc/plus"]
    )
    assert any(name.startswith("r2/camera") for name in experiment_run.data.metrics)
    for run in (experiment_run, original_run):
        artifacts = Path(unquote(urlparse(run.info.artifact_uri).path))
        assert artifacts.is_relative_to(copy)
        assert (artifacts / "index.html").exists()


def test_validate_stops_the_study_on_a_failed_check(copy, user):
    features = pd.read_parquet(copy / "data" / "features.parquet")
    features.loc[3, "cti_min"] = 0.5
    features.to_parquet(copy / "data" / "features.parquet")
    user.run("dvc", "commit", "--force", "measure", cwd=copy)
    output = user.run("ropml", "run", cwd=copy, status=1)
    assert features.id[3] in output
    assert "cti_min" in output
    assert "Tuning" not in output
    assert list_runs(copy)[0][0].info.status == "FAILED"
