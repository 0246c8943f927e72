"""Resampling graded cohorts from the pool of edited photographs, and scoring predictions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ropml.editing.severities import CURVATURE_FACTOR_RANGES

CLASSES = list(CURVATURE_FACTOR_RANGES)
GRADER_BIASES, GRADER_DEVIATION = (-0.2, 0.0, 0.2), 0.4  # in grades
SMALL_CLASS_SIZES = (36, 19, 15)  # 15 with plus, as in FARFUM-RoP
LARGE_SIZE, TEST_FOLD_COUNT, INNER_FOLD_COUNT = 300, 4, 3
RESAMPLE_COUNT = 2000


class Cohort(NamedTuple):
    """`folds` holds each pool row's inner fold, or -1 if it is not trained on."""

    scenario: str
    folds: np.ndarray
    test_rows: np.ndarray


def add_grades(pool):
    """Move the planted class to `truth`, and add three graders' votes and their median."""
    normal, _, plus = (np.log(limits).mean() for limits in CURVATURE_FACTOR_RANGES.values())
    severities = 2 * (np.log(pool["curvature_factor"].to_numpy()) - normal) / (plus - normal)
    noise = np.random.default_rng(0).normal(GRADER_BIASES, GRADER_DEVIATION, (len(pool), 3))
    votes = np.rint(severities[:, None] + noise).clip(0, 2).astype(int)
    return pool.assign(
        truth=pool["label"].map(CLASSES.index),
        label=pd.Categorical.from_codes(
            np.median(votes, axis=1).astype(int), CLASSES, ordered=True
        ),
        **{f"grader_{index + 1}": np.array(CLASSES)[votes[:, index]] for index in range(3)},
    )


def draw_cohorts(pool, repeat_count):
    """Yield cohorts of 70 and of up to 300 infants, and of 70 from one camera tested on the other.

    Within a scenario and a repeat, every eye is tested once.
    """
    rng = np.random.default_rng(0)

    def assign_folds(rows, fold_count):
        folds, eyes = np.full(len(pool), -1), pool["patient"].iloc[rows]
        indices, unique_eyes = pd.factorize(eyes)
        folds[rows] = rng.permutation(len(unique_eyes))[indices] % fold_count
        return folds

    def draw_cohort(scenario, is_tested, is_large=False):
        rows = rng.permutation(np.flatnonzero(~is_tested))
        labels = pool["label"].cat.codes.to_numpy()[rows]
        small = [rows[labels == index][:size] for index, size in enumerate(SMALL_CLASS_SIZES)]
        rows = rows[:LARGE_SIZE] if is_large else np.concatenate(small)
        return Cohort(scenario, assign_folds(rows, INNER_FOLD_COUNT), np.flatnonzero(is_tested))

    for repeat in range(repeat_count):
        test_folds = assign_folds(np.arange(len(pool)), TEST_FOLD_COUNT)
        for fold in range(TEST_FOLD_COUNT):
            yield draw_cohort("small", test_folds == fold)
            if repeat == 0:  # a repeat would hold nearly the same infants
                yield draw_cohort("large", test_folds == fold, is_large=True)
        for camera in sorted(set(pool["camera"])):
            yield draw_cohort("other camera", (pool["camera"] == camera).to_numpy())


def compute_errors(pool, cohorts, probabilities):
    """Return 1 - AUC, averaged over the cohorts and the endpoints plus and pre-plus or worse.

    Item 0 is the estimate. The others are from a bootstrap over eyes, equal for every recipe.
    """
    eyes, unique_eyes = pd.factorize(pool["patient"])
    eye_count = len(unique_eyes)
    draws = np.random.default_rng(0).dirichlet(np.ones(eye_count), RESAMPLE_COUNT)
    weights, errors = np.vstack([np.ones(eye_count), draws])[:, eyes], []
    for cohort, values in zip(cohorts, probabilities, strict=True):
        for threshold in (1, 2):
            is_positive = pool["truth"].to_numpy()[cohort.test_rows] >= threshold
            scores, test_weights = values[:, threshold:].sum(axis=1), weights[:, cohort.test_rows]
            inversions = (1 + np.sign(scores[~is_positive] - scores[is_positive, None])) / 2
            positive, negative = test_weights[:, is_positive], test_weights[:, ~is_positive]
            pair_weights = positive.sum(axis=1) * negative.sum(axis=1)
            errors.append((positive @ inversions * negative).sum(axis=1) / pair_weights)
    return np.mean(errors, axis=0)
