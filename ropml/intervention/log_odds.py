"""Validating a model's output, and converting it to one-vs-rest log-odds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ropml.errors import InputError


def read_logits(output: ArrayLike, photo_count: int, class_count: int) -> np.ndarray:
    """Return `output` as floats of shape (photo_count, class_count).

    With two classes, a single logit per photograph is that of the second class.

    Raises:
        InputError: If `output` has another shape or is not numeric.
    """
    try:
        logits = np.asarray(output, float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"predict_logits must return an array of numbers, but returned a "
            f"{type(output).__name__} that NumPy cannot convert: {error}"
        ) from error
    if class_count == 2 and logits.shape in ((photo_count,), (photo_count, 1)):
        return np.c_[np.zeros(photo_count), logits]
    if logits.shape != (photo_count, class_count):
        raise InputError(
            f"predict_logits must return shape {(photo_count, class_count)} for {photo_count} "
            f"photographs and {class_count} classes, but returned shape {logits.shape}."
        )
    return logits


def check_not_probabilities(logits: np.ndarray) -> None:
    """Raise `InputError` if every finite row of `logits` is non-negative and sums to 1.

    Rows of only 0 and 1 are accepted, since they can be logits.
    """
    rows = logits[np.isfinite(logits).all(axis=1)]
    if (rows % 1).any() and (rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=2e-3):
        raise InputError(
            "predict_logits must return logits, but its rows are probabilities that sum to 1. "
            "Return the values before the softmax, or their logarithms."
        )


def compute_log_odds(logits: np.ndarray) -> np.ndarray:
    """Convert softmax `logits` (..., class_count) to each class's log-odds against the rest."""
    with np.errstate(invalid="ignore"):
        rest_logits = [
            logsumexp(np.delete(logits, index, axis=-1), axis=-1)
            for index in range(logits.shape[-1])
        ]
        return logits - np.stack(rest_logits, axis=-1)
