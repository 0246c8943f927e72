"""Classification metrics and curves, with patient-level confidence intervals.

`probabilities` have the shape (image_count, class_count), and `labels` are indices into `classes`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ropml.classifier.average_precision import estimate_average_precision
from ropml.classifier.intervals import Estimate, estimate_auc, estimate_kappa, estimate_proportion

MAX_BRIER_SCORE = 2
PLUS_SEVERITY_SCALE = {"normal": 1.0, "pre-plus": 5.0, "plus": 9.0}


def compute_severity(probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Return each image's expected grade from 1 to 9, for `classes` in ascending order."""
    if list(classes) == [name for name in PLUS_SEVERITY_SCALE if name in classes]:
        return probabilities @ [PLUS_SEVERITY_SCALE[name] for name in classes]
    return probabilities @ np.linspace(1, 9, len(classes))


def build_prediction_table(
    probabilities: np.ndarray,
    classes: Sequence[str],
    ordered: bool,
    thresholds: Sequence[float] | np.ndarray,
) -> pd.DataFrame:
    """Return a row per image: predicted, p_CLASS, flagged_CLASS and, if `ordered`, severity.

    `predicted` is the most probable class. `flagged_CLASS` is true where the class's probability
    reaches its threshold, which can hold for a rare class that is not the most probable.
    """
    table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
    table.insert(0, "predicted", np.asarray(classes)[probabilities.argmax(1)])
    table[[f"flagged_{name}" for name in classes]] = probabilities >= thresholds
    return table.assign(severity=compute_severity(probabilities, classes)) if ordered else table


def compute_roc_curves(
    probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Return the one-vs-rest ROC curve of each class that has positive and negative images."""
    from sklearn.metrics import roc_curve

    points = [
        (name, *point)
        for index, name in enumerate(classes)
        if len(set(labels == index)) == 2
        for point in zip(*roc_curve(labels == index, probabilities[:, index])[:2], strict=True)
    ]
    return pd.DataFrame(points, columns=["label", "false_positive_rate", "true_positive_rate"])


def compute_reliability_curves(
    probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Return each class's mean probability and observed frequency, in five equal-width bins."""
    curves = []
    for index, name in enumerate(classes):
        points = pd.DataFrame({"predicted": probabilities[:, index], "observed": labels == index})
        bins = points.groupby(np.minimum(5 * points["predicted"], 4).astype(int).rename("bin"))
        curves.append(bins.mean().assign(images=bins.size(), label=name))
    return pd.concat(curves, ignore_index=True)


def compute_metrics(
    probabilities: np.ndarray,
    labels: np.ndarray,
    patient_ids: np.ndarray,
    classes: Sequence[str],
    ordered: bool,
    thresholds: Sequence[float] | np.ndarray = (),
) -> pd.DataFrame:
    """Compute AUC, accuracy, Brier score, kappa and, given `thresholds`, the screening metrics.

    Args:
        probabilities: Shape (image_count, class_count). Accuracy and kappa use their argmax.
        labels: Class indices of shape (image_count,).
        patient_ids: Each image's patient, the sampling unit of the confidence intervals.
        classes: The class names.
        ordered: Whether `classes` are ordinal. Kappa is computed only if so.
        thresholds: Shape (class_count,), or (image_count, class_count) if several models scored the
            images. They add average precision, sensitivity, specificity, PPV and NPV.

    Returns:
        A row per metric: metric, label, value, and the 95% confidence bounds low and high. A metric
        of a class without images is NaN, as are bounds that depend on a single patient.
    """
    patient_indices, predictions = pd.factorize(patient_ids)[0], probabilities.argmax(1)
    estimates = {
        ("auc", name): estimate_auc(probabilities[:, index], labels == index, patient_indices)
        for index, name in enumerate(classes)
    }
    estimates["accuracy", ""] = estimate_proportion(predictions == labels, patient_indices)
    squared_errors = compute_squared_errors(probabilities, labels)
    brier = estimate_proportion(squared_errors / MAX_BRIER_SCORE, patient_indices)
    estimates["brier", ""] = brier.rescale(0, MAX_BRIER_SCORE)
    if ordered:
        estimates["kappa", ""] = estimate_kappa(labels, predictions, patient_indices)
    for index, threshold in enumerate(np.transpose(thresholds)):
        name, scores, is_positive = classes[index], probabilities[:, index], labels == index
        decision_metrics = estimate_decisions(scores >= threshold, is_positive, patient_indices)
        estimates |= {(metric, name): estimate for metric, estimate in decision_metrics.items()}
        estimates["average_precision", name] = estimate_average_precision(
            scores, is_positive, patient_indices
        )
    return tabulate_estimates(estimates)


def estimate_decisions(
    is_flagged: np.ndarray, is_positive: np.ndarray, patient_indices: np.ndarray
) -> dict[str, Estimate]:
    """Estimate the sensitivity, specificity, ppv and npv of the decisions `is_flagged`."""
    is_correct = is_flagged == is_positive
    return {
        metric: estimate_proportion(is_correct[mask], patient_indices[mask])
        for metric, mask in get_decision_masks(is_flagged, is_positive).items()
    }


def get_decision_masks(is_flagged: np.ndarray, is_positive: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each metric, the images among which it is the fraction of correct decisions."""
    return {
        "sensitivity": is_positive,
        "specificity": ~is_positive,
        "ppv": is_flagged,
        "npv": ~is_flagged,
    }


def compute_squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's Brier score, from 0 to `MAX_BRIER_SCORE`."""
    return np.square(probabilities - np.eye(probabilities.shape[1])[labels]).sum(1)


def tabulate_estimates(estimates: Mapping[tuple[str, str], Estimate]) -> pd.DataFrame:
    """Return a row per (metric, label) key, with the columns value, low and high."""
    rows = [(*key, *estimate) for key, estimate in estimates.items()]
    return pd.DataFrame(rows, columns=["metric", "label", "value", "low", "high"])


def estimate_mean(values: np.ndarray, patient_ids: np.ndarray) -> Estimate:
    """Return the mean of non-negative `values` over images, and its 95% confidence bounds.

    The values' upper limit is taken to be 1, or their maximum if that is greater.
    """
    maximum = float(values.max(initial=1))
    return estimate_proportion(values / maximum, pd.factorize(patient_ids)[0]).rescale(0, maximum)
