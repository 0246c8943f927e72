import json

import keras
import numpy as np
import pytest

from ropml.classifier import saved
from ropml.classifier.inputs import InputSpec

FORMAT_1_CARD = {
    "format": 1,
    "network": "inception_v1",
    "classes": ["normal", "plus"],
    "ordered": True,
    "synthetic": False,
    "start": {"kind": "random", "sha256": None},
    "training_set": "0123",
    "segmenter_sha256": None,
    "device": "cpu",
    "precision": "float32",
    "thresholds": [0.5, 0.5],
    "preprocessing": "8-bit vessel map of the field of view, shrunk by area to 224×224, as RGB",
}


@pytest.fixture(scope="module")
def model():
    """Its logits are the red and green levels of the top left pixel."""
    image = keras.Input((2, 2, 3))
    return keras.Model(image, image[:, 0, 0, :2])


def test_save_classifier_writes_an_earlier_card_unchanged(model, tmp_path):
    card = saved.ModelCard.model_validate(FORMAT_1_CARD)
    assert (card.input_spec, card.test_time_augmentations) == (InputSpec("vessels", 224), 1)
    saved.save_classifier(model, card, tmp_path / "classifier.keras")
    assert json.loads((tmp_path / "classifier.json").read_bytes()) == FORMAT_1_CARD


@pytest.mark.parametrize(
    ("changes", "expected_format"),
    [
        ({"semi_synthetic": True}, 2),
        ({"input": "colour"}, 3),
        ({"input_size": 448}, 3),
        ({"test_time_augmentations": 2, "semi_synthetic": True}, 3),
        ({"start": {"kind": "published", "sha256": "ab"}}, 3),
    ],
)
def test_save_classifier_selects_the_lowest_format(changes, expected_format, model, tmp_path):
    path = tmp_path / "classifier.keras"
    saved.save_classifier(model, saved.ModelCard.model_validate(FORMAT_1_CARD | changes), path)
    card = saved.read_model_card(path).model_dump()
    assert card["format"] == expected_format
    assert changes.items() <= card.items()


@pytest.mark.parametrize(("count", "expected"), [(1, 0), (2, 5), (4, 20), (8, 20)])
def test_predict_logits_averages_the_test_time_augmentations(count, expected, model):
    card = saved.ModelCard.model_validate(FORMAT_1_CARD | {"test_time_augmentations": count})
    vessel_map = np.array([[0, 10], [30, 40]], np.uint8)
    logits = saved.TrainedClassifier(model.predict_on_batch, card).predict_logits(
        np.stack([vessel_map, vessel_map[:, ::-1]])
    )
    assert logits[:, 0].tolist() == [expected, expected if count > 1 else 10]
