"""The result tables of an evaluation. Nothing here is fitted."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from ropml.classifier.breakdown import (
    IMAGE_SCOPE,
    aggregate_infants,
    compute_grader_agreement,
    iterate_scopes,
)
from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.evaluation import compute_reliability_curves, compute_roc_curves
from ropml.classifier.graders import compare_with_graders
from ropml.classifier.held_out import PooledPredictions

IDENTIFYING_COLUMNS = ["id", "patient", "label"]


def build_evaluation_tables(
    predictions: PooledPredictions,
    comparators: Mapping[str, PooledPredictions],
    groups: Mapping[str, pd.Series],
    kappa_margin: float,
) -> dict[str, pd.DataFrame]:
    """Score `predictions` by image, examination, infant and subgroup, and against the graders.

    Args:
        predictions: The classifier's.
        comparators: Other models' predictions, by the name of their scope.
        groups: By column name, the subgroup of each of `predictions.rows`.
        kappa_margin: The margin of the non-inferiority test.

    Returns:
        The tables evaluation, breakdown, endpoints, predictions, infants, roc, reliability and
        agreement; referral and operating_points if the classifier has rules; and those of
        `compare_with_graders`.
    """
    rows, probabilities, labels = predictions.rows, predictions.probabilities, predictions.labels
    classes, ordered = predictions.classes, predictions.ordered
    subsets = iterate_scopes(rows.assign(**groups), probabilities, list(groups))
    scopes = dict(comparators)
    for name, subset, subset_probabilities in subsets:
        scopes[name] = predictions.select_rows(subset, subset_probabilities)
    table = rows[IDENTIFYING_COLUMNS].join(predictions.build_table())
    tables = {
        "evaluation": predictions.score_classes(),
        "breakdown": _score_scopes(scopes, PooledPredictions.score_classes),
        "endpoints": _score_scopes(
            {IMAGE_SCOPE: predictions} | scopes, PooledPredictions.score_endpoints
        ),
        "predictions": table,
        "infants": _build_infant_table(predictions),
        "roc": compute_roc_curves(probabilities, labels, classes),
        "reliability": compute_reliability_curves(probabilities, labels, classes),
        "agreement": compute_grader_agreement(
            rows, table["predicted"].to_numpy(), classes, ordered
        ),
    }
    if rules := [part.rules for part in predictions.parts if part.rules]:
        tables["referral"] = _test_coverage(predictions.score_referrals(), rules)
        tables["operating_points"] = _list_operating_points(predictions)
    return tables | compare_with_graders(rows, probabilities, classes, ordered, kappa_margin)


def _score_scopes(
    scopes: Mapping[str, PooledPredictions], score: Callable[[PooledPredictions], pd.DataFrame]
) -> pd.DataFrame:
    metrics = {name: score(predictions) for name, predictions in scopes.items()}
    return pd.concat(metrics, names=["scope"]).reset_index("scope").reset_index(drop=True)


def _test_coverage(referral: pd.DataFrame, rules: Sequence[DecisionRules]) -> pd.DataFrame:
    """Add the coverage rows' target, and whether it is above their confidence interval."""
    is_coverage = referral["metric"] == "coverage"
    target = pd.Series(rules[0].coverage, referral.index).where(is_coverage)
    min_thresholds = np.min([item.conformal_thresholds for item in rules], axis=0)
    retained_classes = np.compress(min_thresholds == 0, rules[0].classes)
    return referral.assign(
        target=target,
        is_below_target=referral["high"] < target,
        is_never_excluded=is_coverage & referral["label"].isin(retained_classes),
    )


def _build_infant_table(predictions: PooledPredictions) -> pd.DataFrame:
    """`id` is an image with the infant's most severe grade."""
    rows, probabilities = aggregate_infants(predictions.rows, predictions.probabilities)
    image_counts = rows["patient"].map(predictions.rows["patient"].value_counts())
    table = predictions.select_rows(rows, probabilities).build_table()
    return rows[IDENTIFYING_COLUMNS].assign(images=image_counts).join(table).reset_index(drop=True)


def _list_operating_points(predictions: PooledPredictions) -> pd.DataFrame:
    """`fold` is -1 unless the rows are an outer fold."""
    return pd.DataFrame(
        {
            "fold": part.rows["fold"].iloc[0] if len(predictions.parts) > 1 else -1,
            "label": name,
            "sensitivity": part.rules.sensitivity,
            "threshold": point.threshold,
            "training_patients": point.patient_count,
        }
        for part in predictions.parts
        if part.rules
        for name, point in part.rules.operating_points.items()
    )
