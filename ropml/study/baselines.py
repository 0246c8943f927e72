"""The simple models that a classifier is scored beside, fitted on its training set."""

import numpy as np
import pandas as pd

from ropml.classifier.baseline import predict_feature_baseline
from ropml.classifier.birth_baseline import predict_birth_logits
from ropml.classifier.calibration import Calibration
from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.held_out import HeldOutPredictions
from ropml.study.feature_table import select_features

MIN_FOLD_COUNT = 2  # with a class, so that the training part of every fold has it


def predict_forest(
    training_set: pd.DataFrame,
    training_features: pd.DataFrame,
    rows: pd.DataFrame,
    features: pd.DataFrame,
) -> HeldOutPredictions:
    """Apply a random forest to `rows`. Each feature table covers the ids of the table before it."""
    probabilities, thresholds = predict_feature_baseline(
        select_features(training_set["id"], training_features).to_numpy(float),
        training_set["label"].cat.codes.to_numpy(int),
        training_set["fold"].to_numpy(int),
        select_features(rows["id"], features).to_numpy(float),
    )
    return HeldOutPredictions(rows, probabilities, thresholds)


def predict_from_birth_data(
    training_set: pd.DataFrame,
    training_data: pd.DataFrame,
    rows: pd.DataFrame,
    data: pd.DataFrame,
    rules: DecisionRules | None,
) -> HeldOutPredictions | None:
    """Apply a logistic regression to those of `rows` that have any value in `data`.

    Args:
        training_set: The classifier's training images.
        training_data: Their result of `read_birth_data`.
        rows: The evaluated images.
        data: Their result of `read_birth_data`, with the same columns.
        rules: The classifier's rules, whose sensitivity the baseline is also held to.

    Returns:
        None if no row has a value, or a class has too few training patients with one.
    """
    training_data, data = training_data.dropna(how="all"), data.dropna(how="all")
    training_set = training_set.loc[training_data.index]
    fold_counts = training_set.groupby("label", observed=False)["fold"].nunique()
    if data.empty or fold_counts.min() < MIN_FOLD_COUNT:
        return None
    training_logits, logits = predict_birth_logits(
        training_data.to_numpy(float), training_set, data.to_numpy(float)
    )
    calibration = Calibration.fit(training_logits, np.asarray(training_set["label"].cat.codes, int))
    if rules:
        probabilities = calibration.compute_probabilities(training_logits)
        rules = DecisionRules.fit(probabilities, training_set, rules.sensitivity, rules.coverage)
    return HeldOutPredictions(
        rows.loc[data.index],
        calibration.compute_probabilities(logits),
        calibration.thresholds,
        rules,
    )
