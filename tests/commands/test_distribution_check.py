"""Out-of-distribution photographs, given to a study that was trained on drawn retinas."""

import shutil
import sys

import mlflow
import pandas as pd
import pytest

pytestmark = pytest.mark.xdist_group("study")


@pytest.fixture
def real_paths(shared):
    return [shared / "data/irop-examples/photos/plus.bmp", shared / "data/chase-db1/Image_14L.jpg"]


def test_study_tabulates_every_photograph_and_flags_no_test_photograph(read_report_table):
    table = read_report_table("screening").set_index("id")
    assert len(table) == len(read_report_table("cohort")) + len(read_report_table("ungradable"))
    test_rows = table.loc[read_report_table("predictions").id]
    assert test_rows.distribution_distance.between(0, 1).all()
    assert test_rows.shows_posterior_pole.all()
    is_gradable = table.problem.isna()
    assert (
        table.quality_score[~is_gradable].max() <= 0.5 < table.quality_score[is_gradable].median()
    )


def test_predict_grades_real_eyes_only_by_override(study, user, real_paths, tmp_path):
    arguments = ["predict", *real_paths, "--study", study, "--out", "out", "--no-edits"]
    assert "--allow-out-of-distribution" in user.run("ropml", *arguments, cwd=tmp_path)
    assert "override" in user.run("ropml", *arguments, "--allow-out-of-distribution", cwd=tmp_path)
    rows = pd.read_csv(tmp_path / "out/predictions.csv")
    assert rows.problem.fillna("").tolist() == ["out of distribution"] * 2 + [""] * 2
    assert rows.out_of_distribution.all()
    for column in ("predicted", "p_plus", "warning"):
        assert rows[column].notna().tolist() == [False, False, True, True]
    assert "check was overridden" in (tmp_path / "out" / rows.page[2]).read_text()


def test_logged_model_grades_real_eyes_only_by_override(study, real_paths, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())  # loading adds the model's code
    (metadata_path,) = study.glob("mlruns/**/MLmodel")
    model = mlflow.pyfunc.load_model(str(metadata_path.parent))
    refused = model.predict(real_paths[0]).iloc[0]
    assert refused.problem == "out of distribution" and pd.isna(refused.predicted)
    graded = model.predict(real_paths[0], params={"allow_out_of_distribution": True}).iloc[0]
    assert pd.notna(graded.predicted) and "override" in graded.warning


def test_evaluate_scores_flagged_photographs_and_reports_them_apart(
    study, user, clinic, real_paths, tmp_path
):
    options = clinic(tmp_path, infants=3, seed=2)
    sheet = pd.read_csv(tmp_path / "SECRET.csv")
    sheet.loc[0, "image"] = real_paths[0].name
    shutil.copy(real_paths[0], tmp_path / "SECRET photos")
    sheet.to_csv(tmp_path / "SECRET.csv", index=False)
    output = user.run("ropml", "evaluate", "--study", study, *options, "--out", "out", cwd=tmp_path)
    assert "1 of 6 photographs are out of distribution" in output
    predictions = pd.read_csv(tmp_path / "out/tables/predictions.csv").set_index("image")
    assert predictions.index[predictions.out_of_distribution].tolist() == [real_paths[0].name]
    assert predictions[["predicted", "quality_score"]].notna().all(axis=None)
    counts = pd.read_csv(tmp_path / "out/tables/breakdown.csv").groupby("scope")["count"].first()
    assert counts.filter(like="training distribution").tolist() == [5, 1]


def test_predict_says_that_a_released_model_has_no_check(study, user, real_paths, tmp_path):
    ignored = shutil.ignore_patterns("distribution.json")
    shutil.copytree(study / "model", tmp_path / "model", ignore=ignored)
    output = user.run("ropml", "predict", real_paths[0], "--out", "out", "--no-edits", cwd=tmp_path)
    assert "predates the out-of-distribution check" in output
    assert pd.read_csv(tmp_path / "out/predictions.csv").predicted.notna().all()
