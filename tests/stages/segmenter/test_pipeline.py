import json
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from ruamel.yaml import YAML

from ropml import InputError
from ropml.commands import init
from ropml.images import quantize_to_uint8, write_png
from ropml.segmentation import BUNDLED_WEIGHTS, patches
from ropml.segmentation.bundled_weights import LATEST_NAME
from ropml.stages.segmenter import EVALUATION, INDEX, VESSELS, WEIGHTS, evaluate, prepare, train
from ropml.stages.segmenter import disc as disc_stage
from ropml.stages.segmenter import vessels as vessel_stage
from ropml.stages.segmenter.graph import render_dvc_yaml
from ropml.stages.segmenter.presets import PUBLIC_SOURCES, RANDOM_START_PRESET, SECTIONS
from ropml.study.settings import read_section
from ropml.synthetic import draw_retina

PIPELINE_DIRECTORY = Path(__file__).parents[3] / "pipelines/segmenter"


def test_committed_pipeline_matches_the_generated_one():
    assert (PIPELINE_DIRECTORY / "dvc.yaml").read_text() == render_dvc_yaml(in_checkout=True), (
        "run make pipeline"
    )
    for name, settings in SECTIONS.items():
        committed = read_section(name, settings, PIPELINE_DIRECTORY / "params.yaml")
        assert committed == settings(**RANDOM_START_PRESET.get(name, {}))


def test_prepare_reads_the_public_dataset_layouts(tmp_path, monkeypatch):
    fives_prefix = "fives/FIVES A Fundus Image Dataset for AI-based Vessel Segmentation"
    hvdropdb_prefix = "hvdropdb/HVDROPDB_RetCam_Neo_Segmentation/HVDROPDB"
    pairs = {
        "chase-db1/Image_01L.jpg": "chase-db1/Image_01L_1stHO.png",
        "hrf/images/01_dr.JPG": "hrf/manual1/01_dr.tif",
    }
    for part in ("test", "train"):  # both use the same file names
        pairs[f"{fives_prefix}/{part}/Original/1_A.png"] = (
            f"{fives_prefix}/{part}/Ground truth/1_A.png"
        )
    for part in ("BV/RetCam_Vessels", "BV/Neo_Vessels", "OD/Retcam_OpticDisc", "OD/Neo_OpticDisc"):
        pairs[f"{hvdropdb_prefix}-{part}_images/1.png"] = f"{hvdropdb_prefix}-{part}_masks/1.png"
    retina = draw_retina(0.5, 0.5, 1)
    soft_mask = cv2.cvtColor(quantize_to_uint8(retina.vessels), cv2.COLOR_GRAY2RGB)
    files = dict.fromkeys(pairs, retina.photo) | dict.fromkeys(pairs.values(), soft_mask)
    files |= dict.fromkeys(
        ["chase-db1/Image_01L_2ndHO.png", "hrf/mask/01_dr_mask.tif"], soft_mask * 0
    )
    monkeypatch.chdir(tmp_path)
    for name, pixels in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path("data", name), compress_level=1)
    Path("data", fives_prefix, "train/Original/Thumbs.db").touch()
    YAML().dump({"prepare": {"sources": PUBLIC_SOURCES, "synthetic": 0}}, Path("params.yaml"))
    prepare.run()
    table = pd.read_csv(prepare.ORIGINALS)
    assert dict(table[["photo", "mask"]].values) == {f"data/{p}": f"data/{pairs[p]}" for p in pairs}
    for example_index in range(4):  # area over length is the width, in every format
        _, coverage, line, _ = prepare.load_example(example_index)
        assert coverage.sum() / line.sum() == pytest.approx(retina.width, rel=0.15)


@pytest.fixture
def training_project(tmp_path, monkeypatch):
    """Five photographs with masks: patient a has two, and d is a shifted JPEG copy of c."""
    monkeypatch.chdir(tmp_path)
    for name, seed in (("a_1", 1), ("a_1.1", 2), ("b_1", 3), ("c_1", 4), ("d_1", 4)):
        retina = draw_retina(0.5, 0.5, seed)
        photo, mask = retina.photo, retina.vessels
        if name == "d_1":
            photo = cv2.imdecode(cv2.imencode(".jpg", np.roll(photo, 9, axis=0))[1], 1)
            mask = np.roll(mask, 9, axis=0)
        write_png(f"data/photos/{name}.png", photo)
        write_png(f"data/masks/{name}.png", mask)
    source = {
        "photos": "photos/*",
        "masks": "../masks/{name}.*",
        "kind": "vessels",
        "child": "[a-d]_",
    }
    params = {
        "prepare": {"sources": {"clinic": source}, "synthetic": 0, "validation": 0.34, "test": 0},
        "vessels": {"start": LATEST_NAME, "steps": 4, "batch_size": 1, "learning_rate": 1e-4},
        "disc": {"start": LATEST_NAME, "steps": 0},
    }
    YAML().dump(params, Path("params.yaml"))


def test_prepare_groups_patients_and_duplicates_and_pairs_masks_by_name(training_project):
    prepare.run()
    table = pd.read_csv(INDEX)
    assert table.group.tolist() == [0, 0, 1, 2, 2]
    originals = pd.read_csv(prepare.ORIGINALS)
    assert originals["mask"].tolist() == originals.photo.str.replace("photos", "masks").tolist()


def test_prepare_rejects_missing_and_mismatched_masks(training_project):
    write_png("data/masks/a_1.1.png", np.zeros((9, 9)))
    with pytest.raises(InputError, match=r"a_1\.1\.png: expected"):
        prepare.run()
    shutil.rmtree("data/masks")
    with pytest.raises(InputError, match="none with a mask"):
        prepare.run()


def test_init_copies_pairs_without_tracking_them_in_git(training_project):
    options = ["--pipeline", "segmenter", "--images", "data/photos", "--masks"]
    result = CliRunner().invoke(
        init.command, ["tuned", *options, "data/masks", "--kind", "strokes"]
    )
    assert "Copied 5 photographs" in result.output
    settings = {n: read_section(n, s, Path("tuned/params.yaml")) for n, s in SECTIONS.items()}
    assert settings["prepare"].sources["own"].kind == "strokes"
    assert settings["vessels"].steps and not settings["disc"].steps
    tracked = subprocess.check_output(["git", "ls-files"], cwd="tuned", text=True)
    assert "dvc.yaml" in tracked and ".png" not in tracked
    result = CliRunner().invoke(init.command, ["unpaired", *options, "data"])
    assert "none with a mask" in str(result.exception) and not Path("unpaired").exists()


def test_fine_tuning_resumes_exactly_and_is_evaluated_and_logged(training_project, monkeypatch):
    import keras

    from ropml.segmentation.network import load_networks

    prepare.run()
    monkeypatch.setattr(train, "CHECKPOINT_INTERVAL", 2)
    vessel_stage.run()
    uninterrupted_weights = keras.saving.load_model(VESSELS).get_weights()
    shutil.rmtree(".ropml")

    sample_calls, sample_vessel_patch = [], patches.sample_vessel_patch

    def sample_and_interrupt_once(*arguments):
        sample_calls.append(arguments)
        if len(sample_calls) == 4:
            raise KeyboardInterrupt
        return sample_vessel_patch(*arguments)

    monkeypatch.setattr(patches, "sample_vessel_patch", sample_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        vessel_stage.run()
    vessel_stage.run()
    assert len(sample_calls) == 6  # the first two steps were not repeated
    disc_stage.run()

    (vessels, disc), (old_vessels, old_disc) = (
        load_networks(WEIGHTS),
        load_networks(BUNDLED_WEIGHTS),
    )
    assert all(map(np.array_equal, vessels.get_weights(), uninterrupted_weights))
    assert not np.array_equal(vessels.get_weights()[0], old_vessels.get_weights()[0])
    assert all(map(np.array_equal, disc.get_weights(), old_disc.get_weights()))

    evaluate.run()
    scores = json.loads((EVALUATION / "metrics.json").read_text())
    assert scores["validation"]["clinic"]["dice"] > 0.8
    assert list(Path("mlruns").rglob("segmenter.keras"))


def test_train_network_keys_its_checkpoint_by_the_stage_imports(training_project, monkeypatch):
    def capture_key_parts(name, *key_parts):
        source_names.update(part.name for part in key_parts if isinstance(part, Path))
        raise KeyboardInterrupt

    source_names = set()
    prepare.run()
    monkeypatch.setattr(train, "get_cache_directory", capture_key_parts)
    with pytest.raises(KeyboardInterrupt):
        vessel_stage.run()
    assert {"vessels.py", "train.py", "prepare.py", "patches.py", "frame.py"} <= source_names
    assert "disc.py" not in source_names
