"""What a model's separation of the classes rests on.

The separation of a class is its photographs' mean log-odds for it, minus the other photographs'.
"""

from collections.abc import Iterator

import numpy as np

from ropml.intervention.design import ERASED, ORIGINAL
from ropml.intervention.jackknife import Estimate, compute_jackknife_sums
from ropml.intervention.responses import Responses

SURVIVES_ERASURE, SURVIVES_SURROUND = "survives_erasure", "survives_surround"
EXPLAINED = "explained_by_signs"
MIN_GROUP_PATIENTS = 2  # in a class, and outside it


def assign_classes(responses: Responses) -> np.ndarray:
    """Return a mask (photo_count, class_count) of the predicted classes, where labels are unknown.

    If a class is predicted for too few patients or too many, it gets the photographs above the
    median of its log-odds.
    """
    log_odds = responses.get_log_odds(ORIGINAL)
    is_member = log_odds == log_odds.max(axis=1, keepdims=True)
    for index, column in enumerate(log_odds.T):
        groups = (is_member[:, index], ~is_member[:, index])
        patient_count = min(len(set(responses.patients[group])) for group in groups)
        if patient_count < MIN_GROUP_PATIENTS and np.isfinite(column).any():
            is_member[:, index] = column > np.nanmedian(column)
    return is_member


def estimate_separation(
    responses: Responses, is_member: np.ndarray, measures: np.ndarray, effects: np.ndarray
) -> Iterator[tuple[str, Estimate]]:
    """Yield the name and the estimate of each fraction of the separation.

    Args:
        responses: The model's responses.
        is_member: Each photograph's class, as a mask of shape (photo_count, class_count).
        measures: Each photograph's two signs in standard deviations, of shape (photo_count, 2).
        effects: `SignEffects.replicates`.
    """
    original, patients = responses.get_log_odds(ORIGINAL), responses.patients

    def compute_gap(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        means = []
        for group in (is_member & is_valid[:, None], ~is_member & is_valid[:, None]):
            counts = compute_jackknife_sums(group.astype(float), patients)
            sums = compute_jackknife_sums(values * group, patients)
            means.append(np.where(counts > 0, sums / counts, np.nan))
        return means[0] - means[1]

    def estimate_fraction(gap: np.ndarray, is_valid: np.ndarray) -> Estimate:
        original_gap = compute_gap(original, is_valid)
        # A ratio means nothing unless its denominator is shown to be positive.
        columns = Estimate.from_replicates(original_gap, patients[is_valid]).build_columns("gap")
        fractions = np.where(np.greater(columns["gap_low"], 0), gap / original_gap, np.nan)
        return Estimate.from_replicates(fractions, patients[is_valid])

    for name, kind in ((SURVIVES_ERASURE, ERASED), (SURVIVES_SURROUND, "surround")):
        edited = responses.get_log_odds(kind)
        is_valid = np.isfinite(edited + original)[:, 0]
        yield name, estimate_fraction(compute_gap(edited, is_valid), is_valid)
    is_valid = np.isfinite(original[:, 0])
    sign_gaps = np.stack([compute_gap(column[:, None], is_valid) for column in measures.T], axis=1)
    yield EXPLAINED, estimate_fraction((sign_gaps * effects).sum(axis=1), is_valid)
