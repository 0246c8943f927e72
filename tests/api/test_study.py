"""`ropml.load_study` on a finished study, and its agreement with the command line."""

import doctest
import json
import shutil
from contextlib import chdir
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from click.testing import CliRunner
from nbclient import NotebookClient
from sklearn.metrics import roc_auc_score

import ropml
from ropml.api.prediction_table import read_predictions
from ropml.cohort import read_imported
from ropml.commands import cli
from ropml.images import read_photo

pytestmark = pytest.mark.xdist_group("study")
CHECKOUT = Path(__file__).parents[2]


def test_study_joins_predictions_to_the_cohort(study):
    loaded = ropml.load_study(study)
    predictions, metrics = loaded.predictions, loaded.metrics.set_index(["metric", "label"])
    expected_auc = roc_auc_score(predictions["label"] == "plus", predictions["p_plus"])
    assert metrics.loc[("auc", "plus"), "value"] == pytest.approx(expected_auc)
    columns = ["patient", "eye", "visit", "camera"]
    grades = read_imported(study / "data/source").grades.set_index("id")
    expected = grades.loc[predictions["id"], columns]
    assert predictions[columns].to_numpy().tolist() == expected.to_numpy().tolist()
    assert len(loaded.cohort) == len(grades) == len(loaded.features) + 1
    assert (loaded.cohort["problem"] != "").sum() == 1
    assert f"{expected_auc:.3f}" in loaded._repr_html_()
    assert any(
        len(table.select_dtypes("number").columns) for table in loaded.report_tables.values()
    )


def test_study_saves_a_figure_in_the_format_of_its_suffix(study, tmp_path):
    figure = ropml.load_study(study).figures["roc"]
    figure.save(tmp_path / "roc.pdf")
    assert (tmp_path / "roc.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(ropml.InputError, match="must end in"):
        figure.save(tmp_path / "roc.bmp")


def test_load_study_names_what_is_missing(study, tmp_path):
    with pytest.raises(ropml.InputError, match="not a finished study"):
        ropml.load_study(tmp_path)
    (directory := tmp_path / "<b>" / "model").mkdir(parents=True)
    shutil.copy(study / "model/classifier.json", directory)
    loaded = ropml.load_study(directory.parent)
    assert "&lt;b&gt;" in loaded._repr_html_()
    with pytest.raises(ropml.InputError, match=r"evaluation\.parquet is missing"):
        _ = loaded.metrics


def test_load_study_docstring_example_passes(study, tmp_path):
    (tmp_path / "my-study").symlink_to(study)
    namespace = {"load_study": ropml.load_study}
    example = doctest.DocTestParser().get_doctest(ropml.load_study.__doc__, namespace, "", None, 0)
    with chdir(tmp_path):
        assert doctest.DocTestRunner().run(example) == (0, 2)


def test_predict_gives_the_commands_table_and_the_studys_scores(study, tmp_path):
    loaded = ropml.load_study(study)
    expected = loaded.predictions.iloc[0]
    (photo_directory := tmp_path / "photos").mkdir()
    shutil.copy(loaded.get_photo_path(expected["id"]), photo_directory / "index.png")
    (photo_directory / "z.png").write_text("not a picture")
    (sheet := tmp_path / "visits.csv").write_text(
        "image,patient,eye,visit,PMA,severity\nindex,007,OD,1,34+2,=2\nz,007,OS,1,34+2,\n"
    )
    options = {"allow_out_of_distribution": True}
    table = loaded.predict(photo_directory, sheet, keep=["severity"], **options)
    assert table["severity"][0] == pytest.approx(expected["severity"], abs=0.02)
    assert table[["patient", "eye", "kept_severity", "problem"]].to_numpy().tolist() == [
        ["007", "right", "=2", ""],
        ["007", "left", "", "unreadable"],
    ]
    pixels = read_photo(photo_directory / "index.png")
    assert loaded.predict(pixels, **options)["severity"][0] == pytest.approx(table["severity"][0])

    arguments = [photo_directory, "--study", study, "--visits", sheet, "--keep", "severity"]
    arguments += ["--out", tmp_path / "out", "--no-edits", "--allow-out-of-distribution"]
    result = CliRunner().invoke(cli, ["predict", *map(str, arguments)])
    assert "z.png can't be read" in str(result.exception)
    stored = read_predictions(tmp_path / "out")
    assert set(stored) - set(table) == {"page", "vessel_map"}
    assert stored["page"].tolist() == ["index-2.html", ""]
    visits = loaded.summarize_visits(table)
    pd.testing.assert_frame_equal(loaded.summarize_visits(stored), visits, check_dtype=False)
    stored_visits = pd.read_csv(tmp_path / "out/eye_visits.csv")
    assert stored_visits["severity"].tolist() == pytest.approx(
        list(visits["severity"]), nan_ok=True
    )


def test_example_notebook_runs(study, user):
    notebook = nbformat.read(CHECKOUT / "examples/study.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600).execute(cwd=str(study), env=user.environment)
    results = [
        output["data"]
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if output["output_type"] == "execute_result"
    ]
    assert "AUC for plus" in results[0]["text/html"]
    assert any("image/png" in result for result in results)
    assert "33.29" in json.dumps(results[-1]) and "is_rise" in json.dumps(results[-1])
