"""The learning curves of a fit, which can be stored and read without importing Keras."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class FitHistory:
    """The results of one fit on one held-out fold, with an item per epoch."""

    losses: list[float]  # on the held-out fold, or on the training rows if there is none
    logits: list[np.ndarray]  # of the held-out fold


def flatten_histories(histories: Mapping[int | None, FitHistory]) -> dict[str, Any]:
    """Return the keyword arguments with which `np.savez` stores the history of each fold."""
    return {
        f"{name}-{fold}": values
        for fold, history in histories.items()
        for name, values in vars(history).items()
    }


def extract_history(arrays: Mapping[str, np.ndarray], fold: int | None) -> FitHistory:
    """Return the history of `fold` from the stored result of `flatten_histories`."""
    return FitHistory(arrays[f"losses-{fold}"].tolist(), list(arrays[f"logits-{fold}"]))
