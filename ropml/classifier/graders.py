"""Judging each grader, and the model beside them, against the other graders' consensus."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from ropml.classifier.breakdown import select_votes
from ropml.classifier.endpoints import list_endpoints
from ropml.classifier.evaluation import estimate_decisions, tabulate_estimates
from ropml.classifier.intervals import TAIL_PROBABILITY, Estimate, estimate_auc
from ropml.classifier.non_inferiority import KappaComparison, compare_kappas, count_confusions
from ropml.cohort.grades import select_consensus

ALL_GRADERS = "all graders"
MODEL = "model"


def list_readings(table: pd.DataFrame, classes: Sequence[str], ordered: bool) -> pd.DataFrame:
    """Pair each vote with the other graders' consensus on its image.

    With ordered classes, each vote has two rows, which break a tie upwards and downwards: either
    alone would favour raters with that bias. With unordered classes, a tie has no row.

    The columns are grader, row_index (into `table`), and the class indices vote and reference.
    """
    class_orders = (classes, classes[::-1]) if ordered else (None,)

    @cache
    def find_references(votes: tuple[str, ...]) -> list[int]:
        winners = [select_consensus(votes, order) for order in class_orders]
        return [classes.index(names[0]) for names in winners if len(names) == 1]

    readings = []
    for row_index, row in enumerate(select_votes(table).to_dict("records")):
        votes = {grader: vote for grader, vote in row.items() if vote in classes}
        for grader, vote in votes.items():
            references = find_references(tuple(votes[other] for other in votes if other != grader))
            readings += [(grader, row_index, classes.index(vote), index) for index in references]
    return pd.DataFrame(readings, columns=["grader", "row_index", "vote", "reference"])


def compare_with_graders(
    table: pd.DataFrame,
    probabilities: np.ndarray,
    classes: Sequence[str],
    ordered: bool,
    margin: float,
) -> dict[str, pd.DataFrame]:
    """Compare the model with each grader and with all of them, on the same references.

    Args:
        table: A row per image, with patient and the columns `grader_1`, `grader_2`, ...
        probabilities: Shape (image_count, class_count). The model's grade is their argmax.
        classes: The class names. Any other vote is an abstention.
        ordered: Whether `classes` are ordinal.
        margin: The non-inferiority margin, in units of kappa.

    Returns:
        The tables non_inferiority, graders and grader_readings, or none if no image has two votes.
    """
    readings = list_readings(table, classes, ordered)
    if readings.empty:
        return {}
    probabilities = probabilities[readings["row_index"]]
    readings["patient"] = table["patient"].to_numpy()[readings["row_index"]]
    readings["prediction"] = probabilities.argmax(1)
    by_grader = {name: readings[readings["grader"] == name] for name in select_votes(table)}
    groups = {ALL_GRADERS: readings} | {name: rows for name, rows in by_grader.items() if len(rows)}
    comparisons = pd.DataFrame(
        {
            "grader": name,
            "images": rows["row_index"].nunique(),
            "patients": rows["patient"].nunique(),
            **_compare_readings(rows, len(classes), ordered, margin)._asdict(),
        }
        for name, rows in groups.items()
    )
    endpoints = list_endpoints(classes, ordered)
    metrics = {name: _score_votes(rows, endpoints) for name, rows in groups.items()}
    metrics[MODEL], scores = _score_model(readings, probabilities, endpoints)
    return {
        "non_inferiority": comparisons.assign(
            margin=margin, is_non_inferior=comparisons["p_value"] < TAIL_PROBABILITY
        ),
        "graders": pd.concat(metrics, names=["grader"]).reset_index("grader"),
        "grader_readings": scores,
    }


def _compare_readings(
    readings: pd.DataFrame, class_count: int, ordered: bool, margin: float
) -> KappaComparison:
    references = readings["reference"].to_numpy()
    patient_indices = pd.factorize(readings["patient"])[0]
    model_confusions, grader_confusions = (
        count_confusions(references, readings[column].to_numpy(), patient_indices, class_count)
        for column in ("prediction", "vote")
    )
    return compare_kappas(model_confusions, grader_confusions, ordered, margin)


def _score_votes(readings: pd.DataFrame, endpoints: dict[str, list[int]]) -> pd.DataFrame:
    patient_indices = pd.factorize(readings["patient"])[0]
    estimates: dict[tuple[str, str], Estimate] = {}
    for name, class_indices in endpoints.items():
        is_flagged, is_positive = np.isin(readings[["vote", "reference"]], class_indices).T
        metrics = estimate_decisions(is_flagged, is_positive, patient_indices)
        estimates |= {(metric, name): estimate for metric, estimate in metrics.items()}
    return tabulate_estimates(estimates)


def _score_model(
    readings: pd.DataFrame, probabilities: np.ndarray, endpoints: dict[str, list[int]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the model's AUCs, and its score beside the reference for each endpoint and reading."""
    patient_indices, estimates, tables = pd.factorize(readings["patient"])[0], {}, []
    for name, class_indices in endpoints.items():
        scores = probabilities[:, class_indices].sum(1)
        is_positive = np.isin(readings["reference"], class_indices)
        estimates["auc", name] = estimate_auc(scores, is_positive, patient_indices)
        tables.append(pd.DataFrame({"label": name, "is_positive": is_positive, "score": scores}))
    return tabulate_estimates(estimates), pd.concat(tables, ignore_index=True)
