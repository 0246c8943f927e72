"""`ropml export` on a trained study."""

import getpass
import json
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ropml import load_study
from ropml.classifier import saved
from ropml.classifier.inputs import iterate_augmentations, to_network_batch
from ropml.commands import cli
from ropml.errors import CheckFailed, InputError
from ropml.export import verification
from ropml.export.graphs import collect_inputs
from ropml.study import paths
from ropml.synthetic import draw_retina

pytestmark = pytest.mark.xdist_group("study")
GRADE_PHOTO = """
import json, sys
sys.modules["ropml"] = sys.modules["keras"] = sys.modules["cv2"] = None  # any import fails
import numpy as np, onnxruntime

inputs, results = np.load(sys.argv[1]), {}
for name in ("classifier.onnx", "combined.onnx"):
    session = onnxruntime.InferenceSession(name)
    names = ["probabilities", "predicted", "outcome"]
    values = session.run(names, {item.name: inputs[item.name] for item in session.get_inputs()})
    results[name] = [value.tolist() for value in values]
print(json.dumps(results))
"""


def run_export(study, output_directory):
    arguments = ["export", "--study", study, "--out", output_directory, "--allow-stale"]
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).output


def run_python(directory, source, *arguments):
    command = [sys.executable, "-c", source, *arguments]
    return subprocess.check_output(command, cwd=directory, text=True)


@pytest.fixture(scope="module")
def export_directory(finished, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "my model"
    assert "not a medical device" in run_export(finished[0], directory)
    return directory


@pytest.fixture
def mask_study(study, tmp_path):
    """Only the study's model, as if trained on synthetic masks from local weights."""
    directory = shutil.copytree(study / "model", tmp_path / "copy" / "model").parent
    card_path = directory / paths.MODEL_CARD
    changes = {
        "segmenter_sha256": None,
        "network": "C:\\Users\\SECRET\\my-network",
        "synthetic": True,
    }
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | changes))
    (directory / paths.SEGMENTER / "segmenter.keras").unlink()
    (directory / paths.DECISION_RULES).unlink()
    return directory


def test_onnx_runtime_alone_reproduces_keras(study, export_directory, tmp_path, is_avx2):
    grader = load_study(study).load_grader(allow_stale=True)
    photo = draw_retina(tortuosity=0.45, dilation=0.4, seed=77).photo
    graded = grader.grade_pixels(photo, "", allow_out_of_distribution=True)
    vessel_map, card = graded.result.vessel_map, grader.predictor.card
    np.savez(tmp_path / "inputs.npz", **collect_inputs(vessel_map, {}))
    results = json.loads(run_python(export_directory, GRADE_PHOTO, tmp_path / "inputs.npz"))

    images = [card.input_spec.prepare(vessel_map.pixels)]
    batch = np.concatenate(list(iterate_augmentations(images, card.test_time_augmentations)))
    logits = saved.load(study / paths.CLASSIFIER)(to_network_batch(batch).astype(np.float32))
    odds = np.exp(np.mean(logits, axis=0))
    tolerances = {"classifier.onnx": 1e-4, "combined.onnx": 1e-4 if is_avx2 else 2e-3}
    for name, tolerance in tolerances.items():
        probabilities, *decisions = results[name]
        assert probabilities == pytest.approx(odds / odds.sum(), abs=tolerance)
        assert decisions == [graded.row["predicted"], graded.row["outcome"]]


def test_examples_of_the_model_card_and_the_manual_run(study, export_directory, tmp_path, capsys):
    def read_example(path):
        return "\n".join(re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))

    card_path = export_directory / "model_card.md"
    assert "## Performance" in card_path.read_text("utf-8")
    assert run_python(export_directory, read_example(card_path) + "print(predicted)").strip()
    (tmp_path / "my-study").symlink_to(study)
    (tmp_path / "export").symlink_to(export_directory)
    loaded_study = load_study(study)
    shutil.copy(loaded_study.get_photo_path(loaded_study.features["id"][0]), tmp_path / "eye.png")
    with chdir(tmp_path):
        exec(read_example(Path(__file__).parents[2] / "docs/how-to/export.md"), {})
    assert capsys.readouterr().out.split()[0] in loaded_study.card.classes


def test_export_holds_no_patient_data(study, export_directory):
    grades = pd.read_csv(study / paths.SOURCE / "grades.csv", dtype=str)
    identifiers = {*grades["id"], *grades["patient"], "SECRET", study.name, str(study.parent)}
    identifiers |= {f"/{getpass.getuser()}/", sys.prefix, "site-packages"}
    pattern = re.compile(b"|".join(re.escape(text.encode()) for text in identifiers))
    file_paths = sorted(export_directory.iterdir())
    assert [path.name for path in file_paths] == [
        *("classifier.onnx", "combined.onnx", "example.npz", "export.json", "model_card.md")
    ]
    assert not [path for path in file_paths if pattern.search(path.read_bytes())]
    # The example is drawn, so it is the same without the study's photographs.
    predictor = load_study(study).load_grader(allow_stale=True).predictor
    expected = predictor.segment_photo(draw_retina(0.5, 0.5, seed=0).photo).photo
    np.testing.assert_array_equal(np.load(export_directory / "example.npz")["photo"], expected)
    manifest = json.loads((export_directory / "export.json").read_text("utf-8"))
    assert manifest["format"] == 1
    assert manifest["thresholds"] == predictor.card.thresholds


def test_export_archives_an_earlier_one_and_keeps_other_files(
    mask_study, export_directory, tmp_path, monkeypatch
):
    directory = shutil.copytree(export_directory, tmp_path / "out")
    (directory / "notes.txt").write_text("mine")
    (directory / "segmenter.onnx").write_text("mine")
    with pytest.raises(InputError, match=r"segmenter\.onnx exists"):
        run_export(mask_study, directory)
    (directory / "segmenter.onnx").unlink()
    earlier_names = sorted(path.name for path in directory.iterdir())
    with monkeypatch.context() as patch, pytest.raises(CheckFailed):
        patch.setattr(verification, "PROBABILITY_TOLERANCE", -1)
        run_export(mask_study, directory)
    assert sorted(path.name for path in directory.iterdir()) == earlier_names

    assert "synthetic retinas" in run_export(mask_study, directory)
    assert (directory / "notes.txt").read_text() == "mine"
    assert (directory / "previous-1/combined.onnx").exists()
    assert not (directory / "combined.onnx").exists()
    text = "".join(
        (directory / name).read_text("utf-8") for name in ("export.json", "model_card.md")
    )
    assert "vessel mask" in text and "my-network" in text and "SECRET" not in text
