"""A logistic regression on gestational age and birth weight, the criteria that select infants."""

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def predict_birth_logits(
    training_values: np.ndarray, training_set: pd.DataFrame, test_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return out-of-fold logits for `training_values`, and logits for `test_values`.

    Args:
        training_values: Positive or NaN, of shape (train_count, column_count).
        training_set: The patient, categorical label and fold of each. Patients have equal weight.
        test_values: Shape (test_count, column_count).
    """
    labels, log_values = training_set["label"].cat.codes.to_numpy(int), np.log(training_values)
    image_counts = training_set.groupby("patient")["patient"].transform("size").to_numpy()
    params = {"logisticregression__sample_weight": 1 / image_counts}
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    model = make_pipeline(imputer, StandardScaler(), LogisticRegression())
    folds = PredefinedSplit(training_set["fold"])
    logits = cross_val_predict(
        model, log_values, labels, cv=folds, method="predict_log_proba", params=params
    )
    return logits, model.fit(log_values, labels, **params).predict_log_proba(np.log(test_values))
