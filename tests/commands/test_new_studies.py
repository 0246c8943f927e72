import http.server
import subprocess
import sys
import threading

import pandas as pd
import pytest
from ruamel.yaml import YAML

from ropml.measures import DEFAULT_CONCEPTS

pytestmark = pytest.mark.xdist_group("new studies")
STAGES_SCRIPT = """
import sys
from importlib import import_module

for name in sys.argv[1:]:
    import_module(f"ropml.stages.{name}").run()
"""


def run_study(user, study):
    """Compute the stages in one process, to import each library once, and then `ropml run`.

    The `finished` fixture has DVC start each stage. Here DVC only records their outputs.
    """
    *names, _ = YAML().load(study / "dvc.yaml")["stages"]  # `ropml run` runs the last one
    command = [sys.executable, "-c", STAGES_SCRIPT, *names]
    subprocess.run(command, cwd=study, env=user.environment, check=True)
    user.run("dvc", "commit", "--force", *names, cwd=study)
    return user.run("ropml", "run", cwd=study)


def test_run_reports_on_real_photographs_with_unordered_classes(user, shared, tmp_path):
    hrf, weights = shared / "data" / "hrf", shared / "weights" / "inception-v1-9.onnx"
    sheet = pd.read_csv(hrf / "labels.csv").groupby("label").head(5)
    sheet.to_csv(tmp_path / "labels.csv", index=False)
    options = ["--images", hrf / "images", "--labels", "labels.csv", "--weights", weights]
    options += ["--profile", "quick", "--protocol", "holdout"]
    user.run("ropml", "init", "S", *options, cwd=tmp_path)
    study = tmp_path / "S"
    overrides = {"cohort.folds": 2, "rank.forests": 2, "tune.trials": 1, "tune.reference": False}
    overrides |= {"classifier.input_size": 96, "classifier.epochs": 1}
    overrides |= {"attribute.edited_photographs": 3, "attribute.detailed_photographs": 1}
    user.set_params(study, overrides)
    output = run_study(user, study)
    assert "AUC for glaucoma" in output
    assert "kappa" not in output
    table_directory = study / "report" / "tables"
    assert len(pd.read_csv(table_directory / "features.csv")) == len(sheet) == 15
    assert len(pd.read_csv(table_directory / "r2.csv")) == 5 * 2 * 8
    assert "severity" not in pd.read_csv(table_directory / "predictions.csv")
    assert str(shared) not in (study / "dvc.lock").read_text()

    photos = shared / "data" / "irop-examples" / "photos"
    options = ["--study", study, "--out", "out", "--allow-out-of-distribution", "--no-edits"]
    user.run("ropml", "predict", photos, *options, cwd=tmp_path)
    rows = pd.read_csv(tmp_path / "out" / "predictions.csv").set_index("page")
    assert rows.out_of_distribution.all()  # infants, under a model of adults
    assert rows.filter(regex="^p_").sum(axis=1).tolist() == pytest.approx([1, 1, 1])
    assert rows.filter(like="sensitivity_").notna().sum(axis=1).tolist() == [8 * 3] * 3
    assert (rows[["major_tortuosity", *DEFAULT_CONCEPTS[:4]]].idxmax() == "plus.html").all()
    assert all((tmp_path / "out" / name).exists() for name in [*rows.index, *rows.vessel_map])


def test_run_with_another_backbone_labels_every_output_as_synthetic(user, tmp_path):
    user.run("ropml", "init", "demo", cwd=tmp_path)
    study = tmp_path / "demo"
    overrides = {
        "draw.infants": 12,
        "draw.photographs": 1,
        "cohort.test_share": 0.25,
        "cohort.folds": 2,
        "rank.forests": 2,
        "classifier.network": "MobileNetV3Small",
        "classifier.input_size": 96,
        "classifier.epochs": 1,
        "classifier.views": 2,
        "classifier.test_time_augmentations": 2,
        "tune.trials": 1,
        "tune.reference_learning_rates": 2,
        "attribute.edited_photographs": 3,
        "attribute.detailed_photographs": 0,
    }
    user.set_params(study, overrides | {"concepts.names": "ranking", "attribute.randomised": False})
    assert "synthetic" in run_study(user, study)
    table_directory = study / "report" / "tables"
    concept_names = pd.read_csv(table_directory / "r2.csv").concept.unique().tolist()
    assert concept_names == pd.read_csv(table_directory / "ranking.csv").feature[:6].tolist()
    assert pd.read_csv(
        table_directory / "predictions.csv"
    ).p_plus.is_unique  # the output depends on the vessel map

    photo = next((study / "data" / "source" / "photos").iterdir())
    assert "synthetic" in user.run("ropml", "predict", photo, "--out", "out", cwd=study)
    assert pd.read_csv(study / "out" / "predictions.csv").trained_on.tolist() == ["synthetic"]
    assert "out/" not in user.run_git(study, "status", "--porcelain")
    for page in (study / "report" / "index.html", study / "out" / f"{photo.stem}.html"):
        assert "Synthetic data." in page.read_text()


def test_run_fails_early_without_imagenet_weights(user, clinic, tmp_path):
    options = clinic(tmp_path, infants=12, seed=4)
    user.run("ropml", "init", "study", *options, cwd=tmp_path)
    (tmp_path / "empty").mkdir()

    class EmptyHubHandler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "empty")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyHubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        output = user.run("ropml", "run", cwd=tmp_path / "study", status=2, env=endpoint)
        hub.shutdown()
    assert "ropml init --weights" in output
    assert "Traceback" not in output
    assert "Finding the vessels" not in output


def test_init_changes_no_file_on_failure(user, tmp_path):
    (tmp_path / "notes.onnx").write_text("my notes")
    output = user.run("ropml", "init", "new", "--weights", "notes.onnx", cwd=tmp_path, status=2)
    assert "not Inception-V1" in output
    assert "not empty" in user.run("ropml", "init", ".", cwd=tmp_path, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.onnx"]
