"""`ropml farfum`, on drawn retinas in FARFUM-RoP's layout."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from ropml.commands import cli
from ropml.comparison import farfum
from ropml.synthetic import SyntheticSettings, draw_cohort, draw_retina


def write_download(directory, infant_count, photograph_count=1):
    cohort = draw_cohort(SyntheticSettings(infants=infant_count, photographs=photograph_count))
    rows = [
        [None, None, *(cell for grader in "ABCDE" for cell in (grader, None, None)), "Label"],
        ["id", "image_name", *["Grade", "Stage", "Diagnostic"] * 5, None],
    ]
    for index, row in enumerate(cohort.itertuples()):
        patient, grade = f"patient{row.patient[-2:]}", farfum.CLASSES.index(row.label) + 1
        (directory / patient).mkdir(parents=True, exist_ok=True)
        photo = draw_retina(row.tortuosity, row.dilation, row.seed).photo
        Image.fromarray(photo).save(directory / patient / f"ab-cd.{index}.jpg", quality=95)
        votes = [grade, grade, grade if index % 4 else 2, grade * (index % 2), 0]
        cells = [cell for vote in votes for cell in (vote, 0, 0)]
        rows.append([patient, f"ab-cd.{index}", *cells, grade])
    path = directory / "Dataset_Labels.xlsx"
    pd.DataFrame(rows).to_excel(path, sheet_name="Labels", header=False, index=False)


def test_metrics_follow_the_published_definitions():
    rng, labels = np.random.default_rng(0), np.arange(90) // 3 % 3
    probabilities = (rng.dirichlet([2] * 3, 90) + np.eye(3)[labels] / 4) / 1.25
    votes = [
        np.where(rng.random(90) < 0.7, np.where(rng.random(90) < noise, 2, labels), -1)
        for noise in (0, 0.1, 0.3)
    ]
    names = np.array([*farfum.CLASSES, ""])
    table = pd.DataFrame(probabilities, columns=farfum.CLASSES).add_prefix("p_")
    table = table.assign(patient=np.arange(90) // 3, label=names[labels], grader_4="")
    table = table.assign(**{f"grader_{i}": names[column] for i, column in enumerate(votes, 1)})
    table["flagged_plus"] = table["p_plus"] > 0.4

    result = farfum.compare_with_published(table)
    aucs = [roc_auc_score(v[v >= 0] == 2, table["p_plus"][v >= 0]) for v in votes]
    model_kappas = [cohen_kappa_score(v[v >= 0] == 2, table["flagged_plus"][v >= 0]) for v in votes]
    grader_kappas = [
        cohen_kappa_score(*(v[(pair[0] >= 0) & (pair[1] >= 0)] == 2 for v in pair))
        for pair in combinations(votes, 2)
    ]
    assert result.set_index("metric")["value"].to_dict() == pytest.approx(
        {
            farfum.THREE_CLASS_AUC: roc_auc_score(labels, probabilities, multi_class="ovr"),
            farfum.PLUS_AUC: roc_auc_score(labels == 2, table["p_plus"]),
            farfum.LOWEST_GRADER_AUC: min(aucs),
            farfum.HIGHEST_GRADER_AUC: max(aucs),
            farfum.MODEL_KAPPA: np.mean(model_kappas),
            farfum.GRADER_KAPPA: np.mean(grader_kappas),
        }
    )
    assert ((result["low"] < result["value"]) & (result["value"] < result["high"])).all()


def test_command_creates_a_cross_validated_study_and_tabulates_it(tmp_path, monkeypatch, user):
    """Training is replaced: each image's score is computed from its grade."""

    def write_predictions(pull):
        from ropml.cohort import read_imported

        grades = read_imported(Path("data/source")).grades
        grades.assign(fold=grades.index % 3).to_parquet("data/usable.parquet")
        scores = {f"p_{name}": (grades["label"] == name) * 1.0 for name in farfum.CLASSES}
        predictions = grades[["id", "patient", "label"]].assign(**scores)
        Path("results/evaluation").mkdir(parents=True, exist_ok=True)
        predictions = predictions.assign(flagged_plus=predictions["p_plus"] > 0)[1:]
        predictions.to_parquet("results/evaluation/predictions.parquet")

    monkeypatch.setattr("ropml.commands.run.command.callback", write_predictions)
    write_download(tmp_path / "download", infant_count=9)
    study = tmp_path / "study"
    arguments = ["farfum", str(tmp_path / "download"), "--out", str(study)]
    output = CliRunner().invoke(cli, arguments, catch_exceptions=False).output
    assert "from the standard profile" in (study / "params.yaml").read_text()
    assert "not the complete FARFUM-RoP" in output and "excluded 1 more" in output
    table = pd.read_csv(study / "outside/farfum-rop/tables/farfum.csv")
    assert table.query("Metric == 'Plus AUC'")[["ropml", "Published"]].to_numpy().tolist() == [
        [1, 0.959],
        [1, 0.962],
    ]
    assert table["How its protocol differs"].notna().all()

    user.set_params(study, {"evaluate.protocol": "holdout"})
    assert "must be cross_validation" in str(CliRunner().invoke(cli, arguments).exception)
    arguments[1] = str(tmp_path)
    assert "is not a study of" in str(CliRunner().invoke(cli, arguments).exception)
