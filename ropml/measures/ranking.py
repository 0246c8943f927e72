"""Feature ranking by random forests, with which Graziani et al. select concepts."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier

from ropml.errors import InputError
from ropml.parallel import collect_results

TREES_PER_FOREST = 50


def rank_features(
    features: pd.DataFrame,
    labels: ArrayLike,
    patients: ArrayLike,
    forest_count: int = 100,
    seed: int = 0,
    starmap: Callable[..., Iterable[np.ndarray]] = itertools.starmap,
) -> pd.DataFrame:
    """Rank features by Gini importance, over forests fitted to patient-level bootstrap samples.

    Args:
        features: Of shape (image_count, feature_count), for the training images. May contain NaN.
        labels: Each image's class, of shape (image_count,).
        patients: Each image's patient, of shape (image_count,).
        forest_count: The number of forests, and of bootstrap samples.
        seed: Seeds the samples, the imputation and the forests.
        starmap: Like `itertools.starmap`. A parallel one fits several forests at once.

    Returns:
        A row per `feature`, by descending `importance`, which is the mean over forests and sums to
        1. `top5` and `top10` are the fractions of forests that rank the feature that high.

    Raises:
        InputError: If a label or patient is missing, or there are fewer than two classes.
    """
    values = features.to_numpy(np.float32)
    class_indices, _ = pd.factorize(np.asarray(labels))
    patient_indices, _ = pd.factorize(np.asarray(patients))
    if (
        not len(values) == len(class_indices) == len(patient_indices)
        or (np.minimum(class_indices, patient_indices) < 0).any()
    ):
        raise InputError(
            f"labels, patients: expected {len(values)} values each, one per row of features, "
            f"received {(class_indices >= 0).sum()} and {(patient_indices >= 0).sum()} non-missing."
        )
    if len(set(class_indices)) < 2:
        raise InputError(
            "labels: ranking requires training images of at least two classes, "
            f"received {len(set(class_indices))}."
        )

    def compute_importances(rng: np.random.Generator) -> np.ndarray:
        draw_counts = _draw_bootstrap_counts(patient_indices, class_indices, rng)
        in_bag = draw_counts > 0
        forest = RandomForestClassifier(TREES_PER_FOREST, random_state=rng.integers(2**31))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            forest.fit(
                _impute_missing(values, rng)[in_bag],
                class_indices[in_bag],
                sample_weight=draw_counts[in_bag],
            )
        return forest.feature_importances_

    generators = np.random.default_rng(seed).spawn(forest_count)
    results = starmap(compute_importances, zip(generators))
    importances = np.array(collect_results(results, forest_count, "Ranking"))
    ranks = pd.DataFrame(importances).rank(axis=1, ascending=False, method="first")
    ranks = ranks.where(importances > 0)  # a feature that no tree uses has no rank
    ranking = pd.DataFrame(
        {
            "feature": features.columns,
            "importance": importances.mean(axis=0),
            "top5": (ranks <= 5).mean(),
            "top10": (ranks <= 10).mean(),
        }
    )
    return ranking.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _draw_bootstrap_counts(
    patient_indices: np.ndarray, class_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each image's multiplicity in a bootstrap sample of patients with 2 or more classes."""
    patient_count = patient_indices.max() + 1
    while True:
        draw_counts = np.bincount(
            rng.integers(patient_count, size=patient_count), minlength=patient_count
        )[patient_indices]
        if len(set(class_indices[draw_counts > 0])) > 1:
            return draw_counts


def _impute_missing(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace each non-finite value with a random finite value of its column.

    A forest can split on NaN or on an imputed median, and would then rank `ddc` high only because
    disc detection fails more often in one class.
    """
    imputed = values.copy()
    for column in imputed.T:
        is_missing = ~np.isfinite(column)
        if is_missing.any():
            column[is_missing] = (
                0 if is_missing.all() else rng.choice(column[~is_missing], is_missing.sum())
            )
    return imputed
