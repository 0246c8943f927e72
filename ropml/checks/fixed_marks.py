"""Detecting label leakage by a mark at a fixed position, such as a caption or a field's edge."""

from collections.abc import Iterable
from itertools import chain

import numpy as np


def compute_fixed_mark_score(batches: Iterable[np.ndarray], labels: np.ndarray) -> float:
    """Return the largest fraction of one pixel's variance that the class explains (η²).

    Vessel positions differ between eyes, so no single vessel pixel predicts the class. A mark
    that depends on the class scores near 1, however small it is.

    Args:
        batches: 8-bit network inputs of shape (image_count, height, width), or with a channel axis.
        labels: Each image's class index.
    """
    class_sums: dict[int, np.ndarray] = {}
    sum_of_squares = np.zeros(())
    for image, label in zip(chain.from_iterable(batches), labels.tolist(), strict=True):
        levels = image.astype(float)
        class_sums[label] = class_sums.get(label, 0) + levels
        sum_of_squares = sum_of_squares + levels**2
    mean, counts = sum(class_sums.values()) / len(labels), np.bincount(labels)
    total_sum_of_squares = sum_of_squares - len(labels) * mean**2
    between_sum_of_squares = sum(
        counts[label] * (class_sums[label] / counts[label] - mean) ** 2
        for label in sorted(class_sums)
    )
    return float(np.max(between_sum_of_squares / np.maximum(total_sum_of_squares, 1)))
