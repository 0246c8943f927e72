import numpy as np
import pandas as pd
import pytest

from ropml.study.soft_labels import compute_soft_labels

CLASSES = ["normal", "pre-plus", "plus"]


@pytest.mark.parametrize(
    ("label", "votes", "expected"),
    [
        ("plus", ["plus", "plus", "pre-plus"], [0, 1 / 3, 2 / 3]),
        ("plus", ["plus", "", "pre-plus"], [0, 0.5, 0.5]),
        ("pre-plus", ["normal", "pre-plus", "plus"], [1 / 3, 1 / 3, 1 / 3]),
        ("normal", [None, np.nan, ""], [1, 0, 0]),
        ("normal", [], [1, 0, 0]),
        ("normal", ["plus", "plus", "normal"], [1, 0, 0]),  # a regrade overrules the votes
    ],
)
def test_compute_soft_labels(label, votes, expected):
    table = pd.DataFrame(
        {"label": pd.Categorical([label], CLASSES, ordered=True)}
        | {f"grader_{number}": [vote] for number, vote in enumerate(votes, 1)}
    )
    assert compute_soft_labels(table)[0] == pytest.approx(expected)
