import numpy as np
import pandas as pd
import pytest

from ropml.monotonic import MonotonicClassifier, fit_together

GRADES = ["normal", "pre-plus", "plus"]
DIRECTIONS = {"bend": 1, "width": 1, "age": -1, "haze": 1}


def draw_table(row_count, seed):
    """Severity rises with bend, width and haze, falls with age, and rises with |tilt|."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "bend": rng.normal(1.05, 0.02, row_count),
            "width": rng.normal(4000, 500, row_count),
            "age": rng.integers(24, 36, row_count),
            "haze": rng.integers(0, 2, row_count),
            "tilt": rng.normal(0, 1, row_count),
        },
        index=[f"eye {seed}-{row}" for row in range(row_count)],
    )
    severity = (X.bend - 1.05) / 0.02 + (X.width - 4000) / 500 - (X.age - 30) / 4 + X.haze
    severity += X.tilt**2 + rng.normal(0, 0.3, row_count)
    return X, np.array(GRADES)[np.digitize(severity, [0.7, 2.6])], np.arange(row_count) // 3


@pytest.fixture(scope="session")
def table():
    return draw_table(150, 0)


@pytest.fixture(scope="session")
def test_table():
    return draw_table(300, 1)


@pytest.fixture(scope="session")
def networks(table):
    """Ordinal networks with different topologies, trained in one stack. One is an ensemble."""
    deep_topology = {"monotonic_layers": 2, "free_layers": 3, "merged_layers": 2, "width": 5}
    topologies = [{}, deep_topology | {"ensemble_size": 3}]
    estimators = [
        MonotonicClassifier(DIRECTIONS, ordered=GRADES, **topology) for topology in topologies
    ]
    X, y, groups = table
    fit_together(estimators, [table, (X[:100], y[:100], groups[:100])])
    return estimators


@pytest.fixture
def network(networks):
    return networks[0]
