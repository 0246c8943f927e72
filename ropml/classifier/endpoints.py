"""Screening endpoints, such as "pre-plus or worse": a set of classes against the rest."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ropml.classifier.average_precision import estimate_average_precision
from ropml.classifier.evaluation import estimate_decisions, tabulate_estimates
from ropml.classifier.intervals import Estimate, estimate_auc


def list_endpoints(classes: Sequence[str], ordered: bool) -> dict[str, list[int]]:
    """Return each endpoint's name and the indices of its positive classes.

    Ordered classes give "CLASS or worse" for each inner class, then the most severe class.
    Unordered classes give each class.
    """
    if not ordered:
        return {name: [index] for index, name in enumerate(classes)}
    indices = list(range(len(classes)))
    inner_endpoints = {f"{classes[index]} or worse": indices[index:] for index in indices[1:-1]}
    return inner_endpoints | {classes[-1]: indices[-1:]}


def compute_endpoint_metrics(
    probabilities: np.ndarray,
    labels: np.ndarray,
    patient_ids: np.ndarray,
    endpoints: dict[str, list[int]],
    is_flagged: np.ndarray | None = None,
) -> pd.DataFrame:
    """Compute each endpoint's AUC and average precision, and the metrics of its decisions.

    Args:
        probabilities: Shape (image_count, class_count). An endpoint's score is its classes' sum.
        labels: Class indices of shape (image_count,).
        patient_ids: Each image's patient, the sampling unit of the confidence intervals.
        endpoints: The result of `list_endpoints`.
        is_flagged: Shape (image_count, endpoint_count). Adds sensitivity, specificity, PPV and NPV.

    Returns:
        A row per metric and endpoint, with the columns of `compute_metrics`.
    """
    patient_indices = pd.factorize(patient_ids)[0]
    estimates: dict[tuple[str, str], Estimate] = {}
    for index, (name, class_indices) in enumerate(endpoints.items()):
        scores, is_positive = probabilities[:, class_indices].sum(1), np.isin(labels, class_indices)
        metrics = {
            "auc": estimate_auc(scores, is_positive, patient_indices),
            "average_precision": estimate_average_precision(scores, is_positive, patient_indices),
        }
        if is_flagged is not None:
            metrics |= estimate_decisions(is_flagged[:, index], is_positive, patient_indices)
        estimates |= {(metric, name): estimate for metric, estimate in metrics.items()}
    return tabulate_estimates(estimates)
