"""Evaluating conformal prediction sets and the referrals that they cause, by patient."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ropml.classifier.evaluation import tabulate_estimates
from ropml.classifier.intervals import Estimate, estimate_proportion


def compute_referral_metrics(
    sets: np.ndarray, labels: np.ndarray, patient_ids: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Compute coverage, the fraction of images referred, and the accuracy on the others.

    Args:
        sets: A mask of each image's possible classes, of shape (image_count, class_count).
        labels: Class indices of shape (image_count,).
        patient_ids: Each image's patient.
        classes: The class names.

    Returns:
        The columns of `compute_metrics`. Coverage, overall and for each class, gives each patient
        equal weight, as the conformal guarantee does.
    """
    patient_indices = pd.factorize(patient_ids)[0]
    is_covered, is_referred = sets[np.arange(len(labels)), labels], sets.sum(1) > 1
    masks = {"": np.ones(len(labels), bool)} | {name: labels == i for i, name in enumerate(classes)}
    estimates = {
        ("coverage", name): _estimate_patient_mean(is_covered[mask], patient_indices[mask])
        for name, mask in masks.items()
    }
    for name, mask in masks.items():
        estimates["referred", name] = estimate_proportion(is_referred[mask], patient_indices[mask])
    estimates["accuracy_not_referred", ""] = estimate_proportion(
        is_covered[~is_referred], patient_indices[~is_referred]
    )
    return tabulate_estimates(estimates)


def _estimate_patient_mean(values: np.ndarray, patient_indices: np.ndarray) -> Estimate:
    means = pd.Series(values).groupby(patient_indices).mean().to_numpy(float)
    return estimate_proportion(means, np.arange(len(means)))
