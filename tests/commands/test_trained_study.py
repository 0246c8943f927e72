"""The commands that use a trained study's model."""

import json

import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from ropml.measures import DEFAULT_CONCEPTS, MAJOR_CONCEPTS

pytestmark = pytest.mark.xdist_group("study")
CLASSES = ["normal", "pre-plus", "plus"]
CONCEPTS = [*MAJOR_CONCEPTS, *DEFAULT_CONCEPTS]


def test_predict_reproduces_the_test_set_predictions(
    study, user, tmp_path, read_report_table, originals
):
    expected = read_report_table("predictions").iloc[0]
    photo_directory = study.parent / "SECRET photos"
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    patients, opinion = (
        read_report_table("cohort").set_index("id").patient,
        read_report_table("opinions").iloc[0],
    )
    file_names = originals.image[[expected.id, opinion.opponent]]
    input_paths = [
        photo_directory / file_names.iloc[0],
        photo_directory / "SECRET-1-0.png",
        "broken.png",
        photo_directory / file_names.iloc[1],
    ]
    arguments = ["predict", *input_paths, "--study", study, "--out", "out", "--patient"]
    assert "no patient 'x'" in user.run("ropml", *arguments, "x", cwd=tmp_path, status=2)
    arguments.append(originals.patient[opinion.similar])
    assert "broken.png" in user.run("ropml", *arguments, cwd=tmp_path, status=2)
    rows = pd.read_csv(tmp_path / "out" / "predictions.csv")
    prediction = rows.iloc[0]
    for name in ("p_normal", "p_plus", "severity"):
        assert prediction[name] == pytest.approx(expected[name], abs=1e-3)
    assert prediction.flagged_plus == expected.flagged_plus
    features = read_report_table("features").set_index("id").loc[expected.id]
    sensitivities = read_report_table("sensitivities").query(
        "layer == 'mixed_4f' and pooling == 'avg'"
    )
    assert (sensitivities.id == expected.id).sum() == len(CONCEPTS) * len(CLASSES)
    for row in sensitivities[sensitivities.id == expected.id].itertuples():
        assert prediction[row.concept] == pytest.approx(features[row.concept])
        name = f"sensitivity_{row.concept}_{row.label}"
        assert prediction[name] == pytest.approx(row.sensitivity, rel=1e-2, abs=1e-5)
    assert Image.open(tmp_path / "out" / prediction.vessel_map).size == (640, 480)
    assert rows.problem.notna().tolist() == [False, True, True, False]
    assert rows[["predicted", "p_plus", "rule", *CONCEPTS]][1:3].isna().all(axis=None)
    assert prediction.second_opinion == opinion.predicted
    assert patients[prediction.similar] != patients[opinion.similar]
    training_row = rows.iloc[3]
    assert (prediction.in_training_set, training_row.in_training_set) == (False, True)
    assert patients[opinion.opponent] not in set(
        patients[[training_row.similar, training_row.opponent]]
    )
    page = (tmp_path / "out" / prediction.page).read_text()
    assert 'alt="Similar case"' in page
    assert "Percentile among normal eyes" in page
    assert ('alt="Edited photograph"' in page) != ("No edit in range" in page)


def test_evaluate_scores_an_external_cohort_and_rejects_data_leakage(
    study, user, clinic, tmp_path, read_report_table, originals
):
    options = ["evaluate", "--study", study, *clinic(tmp_path, infants=4, seed=2), "--out", "out"]
    sheet = pd.read_csv(tmp_path / "SECRET.csv")
    sheet[sheet["grader 1"] != "pre-plus"].to_csv(tmp_path / "SECRET.csv", index=False)
    output = user.run("ropml", *options, cwd=tmp_path)
    predictions = pd.read_csv(tmp_path / "out" / "tables" / "predictions.csv")
    assert f"plus: {roc_auc_score(predictions.label == 'plus', predictions.p_plus):.3f}" in output
    assert "AUC for pre-plus: undefined" in output

    training_file_name = originals.image[
        read_report_table("cohort").query("split == 'train'").id.iloc[0]
    ]
    duplicate_path = tmp_path / "SECRET photos" / predictions.image[0]
    photo = Image.open(study.parent / "SECRET photos" / training_file_name)
    photo.resize((800, 600)).save(duplicate_path, "JPEG", quality=85)
    output = user.run("ropml", *options, cwd=tmp_path, status=2)
    assert f"are in the study's training set: {duplicate_path.name}." in output


def test_gate_fails_on_a_changed_score_and_rejects_a_stale_study(copy, user):
    assert "--accept" in user.run("ropml", "gate", cwd=copy, status=2)
    user.run("ropml", "gate", "--accept", cwd=copy)
    assert "fits no" in user.run("ropml", "gate", "--tolerance", "bt/*", 1, cwd=copy, status=2)

    baseline = json.loads((copy / "baseline.json").read_text())
    assert {"correctness/rule", "compactness/opponent"} <= set(baseline["scores"])
    auc = baseline["scores"]["auc/plus"]
    auc["value"] += 1.1 * auc["tolerance"]
    (copy / "baseline.json").write_text(json.dumps(baseline))
    assert "auc/plus" in user.run("ropml", "gate", "--junit", "gate.xml", cwd=copy, status=1)
    assert 'failures="1"' in (copy / "gate.xml").read_text()
    user.set_params(copy, {"classifier.seed": 1})
    assert "out of date" in user.run("ropml", "gate", cwd=copy, status=2)
    (copy / "ropml.version").write_text("ropml 0.0.1")
    assert "have changed" in user.run("ropml", "gate", cwd=copy, status=2)
