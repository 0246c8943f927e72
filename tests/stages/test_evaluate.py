"""A finished study's decision rules, against the files that the other stages wrote."""

import numpy as np
import pandas as pd
import pytest

from ropml.classifier.calibration import Calibration
from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.saved import read_model_card
from ropml.study import paths
from ropml.study.datasets import read_training_set
from ropml.study.decision_rules import read_decision_rules

pytestmark = pytest.mark.xdist_group("study")


def test_stored_rules_use_the_training_set_and_the_models_calibration(study):
    training_set = read_training_set(study)
    logits = np.load(study / paths.TUNING / "out-of-fold.npy")
    calibration = Calibration.fit(logits, training_set.label.cat.codes.to_numpy(int))
    thresholds = read_model_card(study / paths.CLASSIFIER).thresholds
    assert calibration.thresholds == pytest.approx(thresholds)
    expected = DecisionRules.fit(calibration.compute_probabilities(logits), training_set, 0.95, 0.9)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(len(thresholds)), 200)
    actual = read_decision_rules(study)
    assert actual.build_table(probabilities).equals(expected.build_table(probabilities))


def test_label_errors_rank_every_usable_image_by_its_held_out_prediction(study):
    errors, predictions = (
        pd.read_parquet(study / paths.EVALUATION / f"{name}.parquet").set_index("id")
        for name in ("label_errors", "predictions")
    )
    assert sorted(errors.index) == sorted(pd.read_parquet(study / paths.USABLE).id)
    assert errors.p_plus[predictions.index].equals(predictions.p_plus)
