"""The variance of the logits that the concepts explain, and the residual that the label explains.

A shortcut, such as a watermark on one class's images, barely changes a concept's effect, because
the concept correlates with the label and hence with the watermark. It appears in the residuals.
"""

import numpy as np
import pandas as pd

from ropml.attribution.cohort import MIN_PATIENTS
from ropml.attribution.resampling import (
    build_jackknife_weights,
    compute_jackknife_error,
    compute_margin,
)
from ropml.attribution.ridge import RELATIVE_PENALTIES, Ridge


def compute_remainder(
    logits: np.ndarray, concepts: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> pd.DataFrame:
    """Return the variance fractions `accounted` and `shortcut`, with 95% confidence intervals.

    Every argument has one row per test image.
    """
    one_hot_labels = np.equal.outer(labels, np.unique(labels))
    concept_errors, joint_errors = (
        _compute_squared_errors(predictors, logits, folds)
        for predictors in (concepts, np.hstack([concepts, 2 * one_hot_labels]))
    )
    total = np.square(logits - logits.mean(axis=0)).sum(axis=1)
    weights, rows = build_jackknife_weights(folds, folds.max() + 1), []
    for score, residual, baseline in (
        ("accounted", concept_errors, total),
        ("shortcut", joint_errors, concept_errors),
    ):
        fractions = 1 - (weights @ residual) / (weights @ baseline)
        if folds.max() + 1 < MIN_PATIENTS or baseline.sum() < 1e-6 * total.sum():
            fractions[:] = np.nan
        standard_error = compute_jackknife_error(fractions[1:, None]), len(fractions) - 1
        (margin,) = compute_margin(standard_error)
        rows.append(
            (score, fractions[0], fractions[0] - margin, np.minimum(fractions[0] + margin, 1))
        )
    return pd.DataFrame(rows, columns=["score", "value", "low", "high"])


def _compute_squared_errors(
    predictors: np.ndarray, logits: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return each image's out-of-fold squared error, at the best ridge penalty."""
    model = Ridge(predictors, folds)
    if not (model.sum_of_squares and folds.any()):
        return np.full(len(logits), np.nan)
    penalties = RELATIVE_PENALTIES * model.sum_of_squares
    errors = np.square(model.compute_held_out_errors(logits, penalties)).sum(axis=2)
    return errors[errors.sum(axis=1).argmin()]
