"""A study that the release finished gives the release's outputs, and upgrades with `ropml run`.

Convolutions round differently on AVX2 and AVX-512, which can move a pixel across a threshold and
change a vessel's skeleton. Outputs downstream of the segmenter have tolerances for that.
"""

import filecmp
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pandas as pd
import pytest

import ropml
from ropml.attribution import ConceptVectors
from ropml.classifier.saved import load
from ropml.runtime.fingerprints import compute_fingerprint

from . import probes
from .regenerate_fixtures import (
    RELEASE_COMMIT,
    TESTS_DIRECTORY,
    extract_release,
    run_release_script,
)

pytestmark = pytest.mark.xdist_group("release")
PROBABILITY_TOLERANCE = {"rtol": 0, "atol": 0.01}
FEATURE_TOLERANCE = {"rtol": 0.01, "atol": 1e-4}
SENSITIVITY_TOLERANCE = {"rtol": 0.02, "atol": 2e-3}
TOLERANCES_BY_PREFIX = {
    "p_": PROBABILITY_TOLERANCE,
    "severity": {"rtol": 0, "atol": 0.08},
    "sensitivity_": SENSITIVITY_TOLERANCE,
}
# Paths and sentences. They must be present, but their wording is not part of the format.
UNCOMPARED_COLUMNS = ("image", "rule", "notice")
BUILD_INPUT_PATHS = [
    TESTS_DIRECTORY / name
    for name in ("build_study.py", "regenerate_fixtures.py", "../../constraints.txt")
]


@pytest.fixture(scope="module")
def release_directory(pytestconfig, module_directory):
    """A study and its outputs, built by the released commit. Tests must not write to it.

    It does not depend on the code under test, so pytest's cache keeps it for the next session.
    """
    cache_directory = pytestconfig.cache.mkdir("release")
    directory = cache_directory / compute_fingerprint(*BUILD_INPUT_PATHS)
    if not directory.exists():
        if not (source_directory := extract_release(module_directory)):
            pytest.skip(f"needs the commit {RELEASE_COMMIT} in this clone's history")
        (build_directory := module_directory / "build").mkdir()
        run_release_script("build_study.py", source_directory, build_directory)
        shutil.rmtree(cache_directory)  # evicts the build of other inputs
        cache_directory.mkdir()
        # Moving makes the study's stored paths stale. Only the final rename is atomic.
        shutil.move(build_directory, cache_directory / "incomplete").rename(directory)
    return directory


@pytest.fixture(scope="module")
def expected_directory(release_directory):
    return release_directory / "expected"


@pytest.fixture(scope="module")
def image_paths(release_directory):
    return sorted((release_directory / "external/images").iterdir())


@pytest.fixture(scope="module")
def expected_arrays(expected_directory):
    with np.load(expected_directory / "arrays.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def expected_runs(expected_directory):
    return pd.read_csv(expected_directory / "runs.csv", dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def released_run_id(expected_runs):
    return expected_runs.loc[expected_runs["tags.mlflow.parentRunId"] == "", "run_id"].item()


@pytest.fixture(scope="module")
def released_study(release_directory, module_directory):
    return shutil.copytree(release_directory / "study", module_directory / "stored" / "study")


@pytest.fixture(scope="module")
def run_ropml(cli_environment):
    def run_ropml(*arguments, **options):
        return probes.run_module("ropml", *arguments, env=cli_environment, **options)

    return run_ropml


@pytest.fixture(scope="module")
def upgraded_study(release_directory, run_ropml, module_directory):
    study = module_directory / "upgraded" / "study"
    shutil.copytree(release_directory / "study", study)
    run_ropml("run", cwd=study)
    return study


def assert_predictions_match(actual, expected):
    assert not set(expected) - set(actual)
    assert len(actual) == len(expected)
    for name, column in expected.items():
        if name in UNCOMPARED_COLUMNS:
            assert actual[name].notna().all(), name
        elif column.dtype.kind == "f" and column.notna().any():
            tolerances = (
                v for prefix, v in TOLERANCES_BY_PREFIX.items() if name.startswith(prefix)
            )
            tolerance = next(tolerances, FEATURE_TOLERANCE)
            np.testing.assert_allclose(actual[name], column, err_msg=name, **tolerance)
        else:
            actual_values, expected_values = (
                values.astype(object).fillna("").tolist() for values in (actual[name], column)
            )
            assert actual_values == expected_values, name


def test_fine_tuned_segmenter_gives_released_map(released_study, image_paths, expected_arrays):
    def compute_mean_error(segmentation):
        return np.abs(segmentation.vessels - expected_arrays["vessels"]).mean()

    tolerance = 1e-4
    actual = ropml.segment(image_paths[0], weights=released_study / "weights/segmenter.keras")
    assert compute_mean_error(actual) < tolerance
    assert [*actual.disc, actual.disc_diameter] == pytest.approx(expected_arrays["disc"], abs=0.5)
    # The tolerance is tight enough to detect a fallback to the bundled weights.
    assert compute_mean_error(ropml.segment(image_paths[0])) > 5 * tolerance


def test_classifier_and_vectors_give_released_outputs(
    released_study, expected_directory, expected_arrays
):
    classifier = load(released_study / "model/classifier.keras")
    logits = classifier.predict_on_batch(expected_arrays["inputs"])
    np.testing.assert_allclose(logits, expected_arrays["logits"], atol=2e-3)
    vectors = ConceptVectors.load(released_study / "model/concepts/vectors.npz")
    expected = pd.read_csv(expected_directory / "sensitivities.csv")
    actual = vectors.sensitivities(classifier, expected_arrays["inputs"])[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, **SENSITIVITY_TOLERANCE)


def test_predict_gives_released_outputs(
    released_study, image_paths, expected_directory, run_ropml, tmp_path
):
    output_directory = tmp_path / "predictions"
    run_ropml("predict", *image_paths, "--study", released_study, "--out", output_directory)
    expected = pd.read_csv(expected_directory / "predict/predictions.csv")
    assert_predictions_match(pd.read_csv(output_directory / "predictions.csv"), expected)
    for row in expected.itertuples():
        page = (output_directory / row.page).read_text(encoding="utf-8")
        assert row.predicted in page
        assert "stored by an earlier ropml" in page
        actual_map, expected_map = (
            cv2.imread(directory / row.vessel_map, cv2.IMREAD_GRAYSCALE)
            for directory in (output_directory, expected_directory / "predict")
        )
        assert cv2.absdiff(actual_map, expected_map).mean() < 0.05


def test_evaluate_gives_released_metrics(
    released_study, release_directory, expected_directory, run_ropml, tmp_path
):
    cohort, output_directory = release_directory / "external", tmp_path / "evaluation"
    options = ["--images", cohort / "images", "--labels", cohort / "labels.csv"]
    run_ropml("evaluate", *options, "--study", released_study, "--out", output_directory)
    assert (output_directory / "index.html").is_file()
    expected, actual = {}, {}
    for path in (expected_directory / "evaluate/tables").iterdir():
        expected[path.stem] = pd.read_csv(path)
        actual[path.stem] = pd.read_csv(output_directory / "tables" / path.name)
        assert not set(expected[path.stem]) - set(actual[path.stem]), path.name
    assert_predictions_match(
        *(t["predictions"].sort_values("image", ignore_index=True) for t in (actual, expected))
    )
    # Only point estimates: the changelog announces wider confidence intervals.
    actual_values, expected_values = (
        tables["evaluation"].fillna({"label": ""}).set_index(["metric", "label"])["value"]
        for tables in (actual, expected)
    )
    pd.testing.assert_series_equal(
        actual_values.loc[expected_values.index], expected_values, **PROBABILITY_TOLERANCE
    )


def test_logged_model_gives_released_predictions(
    released_study, released_run_id, image_paths, expected_directory
):
    import mlflow

    model = mlflow.pyfunc.load_model(
        released_study / "mlruns" / released_run_id / "artifacts/model"
    )
    expected = pd.read_csv(expected_directory / "logged_model.csv")
    assert_predictions_match(model.predict(image_paths), expected)


def test_gate_requires_upgrade_first(released_study, run_ropml):
    assert "ropml run" in run_ropml("gate", cwd=released_study, exit_codes=(2,))


def test_run_keeps_settings_stages_and_metric_names(upgraded_study, released_study):
    actual, expected = map(probes.describe_project, (upgraded_study, released_study))
    assert not set(expected["stages"]) - set(actual["stages"])
    for name in ("params.yaml", "baseline.json", "model/segmenter/segmenter.keras"):
        assert filecmp.cmp(upgraded_study / name, released_study / name, shallow=False), name
    metrics_paths = [
        p.relative_to(released_study) for p in released_study.glob("re*/**/metrics.json")
    ]
    assert metrics_paths
    for path in metrics_paths:
        actual_metrics, expected_metrics = (
            pd.json_normalize(json.loads((study / path).read_bytes()))
            for study in (upgraded_study, released_study)
        )
        assert not set(expected_metrics) - set(actual_metrics), path
    assert (upgraded_study / "report/index.html").is_file()


def test_run_keeps_concepts_and_adds_major_measures(upgraded_study, released_study):
    for table, column in (
        ("attribution/headline", "concept"),
        ("opinion/opinion_directions", "feature"),
    ):
        actual, expected = (
            pd.read_parquet(study / f"results/{table}.parquet")[column].tolist()
            for study in (upgraded_study, released_study)
        )
        assert actual == expected
    features = pd.read_parquet(upgraded_study / "data/features.parquet").query("problem == ''")
    assert features[["major_width", "major_tortuosity"]].notna().all(axis=None)


def test_run_keeps_patients_labels_and_split(upgraded_study, released_study):
    actual, expected = (
        pd.read_parquet(study / "data/cohort.parquet", columns=["patient", "label", "split"])
        .astype(str)
        .sort_values("patient", ignore_index=True)
        for study in (upgraded_study, released_study)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_run_keeps_released_mlflow_runs(
    upgraded_study, released_study, released_run_id, expected_runs, tmp_path
):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{upgraded_study / 'mlflow.db'}")
    for row in expected_runs.to_dict("records"):
        run = client.get_run(row["run_id"])
        assert (run.info.status, run.info.lifecycle_stage) == ("FINISHED", "active")
        for name, value in row.items():
            kind, _, key = name.partition(".")
            if value and kind == "metrics":
                assert run.data.metrics[key] == pytest.approx(float(value))
            elif value and kind == "params":
                assert run.data.params[key] == value
    model = Path(client.download_artifacts(released_run_id, "model", str(tmp_path)))
    classifier = "model/classifier.keras"
    assert filecmp.cmp(model / "study" / classifier, released_study / classifier, shallow=False)
    experiment_id = client.get_experiment_by_name("ropml").experiment_id
    test_runs = client.search_runs([experiment_id], "metrics.`test/accuracy` >= 0")
    assert [run.info.run_id == released_run_id for run in test_runs] == [False, True]


def test_gate_compares_with_released_baseline(
    upgraded_study, expected_directory, run_ropml, tmp_path
):
    # Training has changed since the release, so the classifier's checks may fail with exit code 1.
    report_path = tmp_path / "gate.xml"
    run_ropml("gate", "--junit", report_path, cwd=upgraded_study, exit_codes=(0, 1))
    cases = {case.get("name"): case for case in ElementTree.parse(report_path).getroot()}
    released_cases = ElementTree.parse(expected_directory / "gate.xml").getroot()
    assert not {case.get("name") for case in released_cases} - set(cases)
    for name, case in cases.items():
        for failure in case:
            assert "missing" not in failure.get("message"), name
            assert not name.startswith(("starting weights", *probes.SCORE_NAMES)), name


def test_compare_pairs_the_released_study_with_its_run(
    released_study, released_run_id, run_ropml, tmp_path
):
    run_ropml("compare", ".", released_run_id, "--out", tmp_path / "out", cwd=released_study)
    table = pd.read_csv(tmp_path / "out/tables/comparison.csv")
    assert {"auc", "sensitivity", "brier"} <= set(table["metric"])
    assert (table["difference"].dropna() == 0).all()
    assert not (tmp_path / "out/tables/settings.csv").exists()
