"""The reference's predictions for an external cohort, from models with constant outputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ropml.classifier.inputs import DEFAULT_INPUT_SPEC
from ropml.classifier.saved import ModelCard, save_classifier
from ropml.inference.reference import ReferenceModels
from ropml.runtime.process import import_keras
from ropml.study import paths
from ropml.study.evaluation import (
    REFERENCE_SCOPE,
    ClassifierEvaluateSettings,
    summarize_predictions,
)
from ropml.study.protocol import REFERENCE, list_evaluation_splits

CLASSES = ["normal", "plus"]
CARD = ModelCard(
    network="inception_v1",
    classes=CLASSES,
    ordered=True,
    synthetic=True,
    start={"kind": "random"},
    training_set="",
    segmenter_sha256=None,
    device="CPU",
    precision="float32",
    thresholds=[0.9, 0.1],
)
ROWS = pd.DataFrame({"id": list("abcdefgh"), "patient": list("abcdefgh")}).assign(
    label=pd.Categorical(CLASSES * 4, CLASSES, ordered=True)
)


def save_constant_model(path, probability):
    import_keras()
    import keras

    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((None, None, 3)), *layers])
    model.set_weights([np.zeros((3, 2)), np.log([1 - probability, probability])])
    path.parent.mkdir(parents=True)
    save_classifier(model, CARD, path)


@pytest.mark.parametrize(
    ("folds", "expected_scope", "expected_probability"),
    [
        ([0, 0, 0, 1, 1, 1, -1, -1], REFERENCE_SCOPE, 0.2),
        ([0, 0, 0, 0, 1, 1, 1, 1], f"{REFERENCE_SCOPE}, mean of 2 folds' models", 0.4),
    ],
)
def test_predict_rows_averages_the_splits_models(
    tmp_path, folds, expected_scope, expected_probability
):
    usable = ROWS.assign(fold=folds, split=np.where(np.less(folds, 0), "test", "train"))
    (tmp_path / paths.USABLE).parent.mkdir()
    usable.to_parquet(tmp_path / paths.USABLE)
    inputs = {DEFAULT_INPUT_SPEC: np.zeros((len(ROWS), 8, 8), np.uint8)}
    assert ReferenceModels(tmp_path).predict_rows(ROWS, inputs) == {}

    (tmp_path / paths.PARAMS).write_text("evaluate: {sensitivity: 0.8}")
    (directory := tmp_path / paths.TUNING / REFERENCE).mkdir(parents=True)
    np.save(directory / "out-of-fold.npy", np.tile(np.eye(2), (3, 1)))
    for split, probability in zip(list_evaluation_splits(usable), [0.2, 0.6], strict=False):
        save_constant_model(tmp_path / split.reference_path, probability)
    scopes = ReferenceModels(tmp_path).predict_rows(ROWS, inputs)
    part = scopes[expected_scope]
    assert part.probabilities[:, 1] == pytest.approx(expected_probability)
    classifier_part = replace(part, thresholds=CARD.thresholds)
    tables = summarize_predictions([classifier_part], [scopes], [], ClassifierEvaluateSettings())
    values = tables["breakdown"].set_index(["scope", "metric", "label"])["value"]
    assert values[expected_scope, "auc", "plus"] == 0.5
    if expected_scope == REFERENCE_SCOPE:
        assert values[expected_scope, "sensitivity", "plus"] == 1 and part.rules.sensitivity == 0.8
    else:
        assert (expected_scope, "sensitivity", "plus") not in values.index
