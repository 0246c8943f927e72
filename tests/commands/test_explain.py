"""`ropml explain`, on a model that reads only the vessels' area."""

from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ropml import InputError
from ropml.classifier.saved import ModelCard
from ropml.commands import cli
from ropml.files import compute_checksum
from ropml.images import write_png
from ropml.inference.external_model.explanation import _list_photos
from ropml.inference.external_model.preprocessing import InputShape
from ropml.inference.external_model.protocol import ModelScores
from ropml.inference.external_model.runner import ModelRunner
from ropml.inference.external_model.settings import ModelSettings, apply_model_card
from ropml.inference.view_policy import ViewPolicy
from ropml.segmentation import BUNDLED_WEIGHTS
from ropml.synthetic import draw_retina


def test_explain_reports_the_effect_of_dilation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dilations = np.r_[np.linspace(0, 0.2, 5), np.linspace(0.8, 1, 5)]
    for index, dilation in enumerate(dilations):
        photo = draw_retina(0.2 + index % 3 / 5, dilation, seed=index).photo
        write_png(tmp_path / "photos" / f"{index}.png", photo)
    sheet = {"image": [f"{index}.png" for index in range(10)], "patient": list("abcdefghij")}
    sheet["grade"] = np.where(dilations > 0.5, "Plus", "Normal")
    pd.DataFrame(sheet).to_csv("grades.csv", index=False)
    layers = [keras.layers.Rescaling(1 / 255, name="map"), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((32, 32, 1)), *layers, keras.layers.Dense(2, "softmax")])
    model.set_weights([np.array([[100, 0]]), np.zeros(2)])
    model.save("model.keras")

    arguments = "explain --model model.keras --images photos --labels grades.csv --out report"
    options = "--input vessel-map --outputs plus,normal --max-photos 3"
    result = CliRunner().invoke(cli, f"{arguments} {options}", catch_exceptions=False)
    assert "--scaling 0-255 (read from the model)" in result.output

    def read_table(name):
        return pd.read_csv(tmp_path / "report" / "tables" / f"{name}.csv")

    effects = read_table("intervention_effects").set_index(["concept", "label"])["effect"]
    assert effects["dilation", "plus"] > abs(effects["tortuosity", "plus"])
    assert read_table("metrics").query("metric == 'auc'")["value"].min() > 0.9
    assert set(read_table("intervention_photos")["image"]) == set(sheet["image"])
    assert set(read_table("scores")["layer"]) == {"map"}
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    assert page.index("Shortcuts") < page.index("Concept attribution")


def test_runner_averages_a_study_classifiers_augmentations():
    def read_corner(images):
        return ModelScores(images[:, 0, 0], "logits")

    model_file, shape = SimpleNamespace(compute_scores=read_corner), InputShape(2, 2, 1, False)
    preprocessing = SimpleNamespace(scale_images=lambda images, _: images.astype(np.float32))
    images = np.uint8([[10, 20], [30, 100]]).reshape(1, 2, 2, 1)
    for count, expected in {1: 10, 2: 15, 8: 40}.items():
        runner = ModelRunner(
            model_file, shape, ModelSettings(), False, ViewPolicy(False, False), count
        )
        assert runner.compute_scores(images, preprocessing).values.tolist() == [[expected]]


def test_patients_of_training_photographs_are_left_out():
    ids = ["a1", "a2", "b1"]
    audit = SimpleNamespace(
        grades=pd.DataFrame({"id": ids, "patient": list("aab"), "label": "plus"}),
        files=pd.DataFrame({"id": ids, "image": ids, "status": "used"}),
        photos={image_id: image_id for image_id in ids},
        left_out={},
    )
    photos, exclusion_counts = _list_photos(audit, {"a1"})
    assert photos["image"].tolist() == ["b1"] and list(exclusion_counts.values()) == [2]
    with pytest.raises(InputError, match="Data leakage"):
        _list_photos(audit, {"a1", "b1"})


def test_model_card_supplies_the_settings_and_requires_its_segmenter(tmp_path):
    card = ModelCard.model_construct(
        classes=["normal", "plus"], segmenter_sha256=compute_checksum(BUNDLED_WEIGHTS)
    )
    model_path = tmp_path / "classifier.keras"
    expected = ModelSettings(
        "vessel-map", "0-255", None, "stretch", "area", outputs=("normal", "plus")
    )
    assert apply_model_card(ModelSettings(), card, model_path) == expected
    with pytest.raises(InputError, match="--scaling 0-1 contradicts"):
        apply_model_card(ModelSettings(scaling="0-1"), card, model_path)

    weights = tmp_path / "segmenter" / "segmenter.keras"
    weights.parent.mkdir()
    weights.write_text("fine-tuned")
    with pytest.raises(InputError, match="--weights"):
        apply_model_card(ModelSettings(), card, model_path)
    card.segmenter_sha256 = compute_checksum(weights)
    assert apply_model_card(ModelSettings(), card, model_path).weights == weights
