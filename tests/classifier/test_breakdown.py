import numpy as np
import pandas as pd
import pytest

from ropml.classifier.breakdown import (
    aggregate_examinations,
    aggregate_infants,
    compute_grader_agreement,
    iterate_subgroups,
)

CLASSES = ["normal", "pre-plus", "plus"]


def test_aggregate_examinations_uses_mean_probability_and_most_severe_grade():
    table = pd.DataFrame(
        {
            "patient": "a",
            "eye": ["right", "right", "left", ""],
            "visit": "1",
            "label": pd.Categorical(["normal", "plus", "normal", "plus"], CLASSES, ordered=True),
        }
    )
    rows, probabilities = aggregate_examinations(table, np.eye(3)[[2, 0, 1, 1]])
    assert rows.label.tolist() == ["normal", "plus"]
    assert probabilities.tolist() == [[0, 1, 0], [0.5, 0, 0.5]]


def test_aggregate_infants_uses_worst_examination_and_most_severe_grade():
    labels = ["normal", "plus", "plus", "normal", "pre-plus"]
    table = pd.DataFrame({"patient": list("aaabb"), "visit": [1, 2, 2, None, None]})
    table["label"] = pd.Categorical(labels, CLASSES, ordered=True)
    probabilities = np.eye(3)[[0, 2, 1, 0, 1]]
    rows, means = aggregate_infants(table, probabilities)
    assert rows.label.tolist() == ["plus", "pre-plus"]
    assert means.tolist() == [[0, 0.5, 0.5], [0.5, 0.5, 0]]
    table["label"] = pd.Categorical(["plus"] * 4 + ["normal"], CLASSES)
    rows, means = aggregate_infants(table, probabilities)
    assert rows.patient.tolist() == ["a"]
    assert means == pytest.approx(np.full((1, 3), 1 / 3))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            pd.cut([30, np.nan, 25, 31], [0, 28, 99], labels=["under 28", "28 or more"]),
            [("under 28", [2]), ("28 or more", [0, 3]), ("unknown", [1])],
        ),
        ([10, 2, np.nan, 2], [("2", [1, 3]), ("10", [0]), ("unknown", [2])]),
        (["unknown", "", "Neo", None], [("Neo", [2]), ("unknown", [0, 1, 3])]),
    ],
)
def test_iterate_subgroups_lists_groups_in_order_with_unknown_last(values, expected):
    table = pd.DataFrame({"x": values, "position": range(4)}, index=[9, 8, 7, 6])
    groups = list(iterate_subgroups(table, np.arange(4), ["x"]))
    assert [(name[3:], rows.position.tolist()) for name, rows, _ in groups] == expected
    assert [values.tolist() for _, _, values in groups] == [indices for _, indices in expected]


def test_compute_grader_agreement_skips_abstentions():
    table = pd.DataFrame({"grader_1": ["normal", "plus", ""], "grader_2": ["normal"] * 3})
    actual = compute_grader_agreement(table, np.array(["normal", "plus", "plus"]), CLASSES, True)
    assert actual.images.tolist() == [2, 3, 2]
    assert actual.agreement.tolist() == pytest.approx([1, 1 / 3, 1 / 2])
    assert actual.kappa.tolist() == pytest.approx([1, 0, 0])
