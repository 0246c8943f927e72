import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from ropml.classifier.graders import compare_with_graders, list_readings
from ropml.classifier.label_errors import rank_label_errors
from ropml.classifier.non_inferiority import compare_kappas, count_confusions

CLASSES = ["normal", "pre-plus", "plus"]


def create_votes(*rows):
    return pd.DataFrame(rows, columns=["grader_1", "grader_2", "grader_3"])


def corrupt_labels(labels, rate, rng):
    return np.where(rng.random(len(labels)) < rate, rng.integers(0, 3, len(labels)), labels)


def test_list_readings_excludes_the_judged_vote_abstentions_and_unordered_ties():
    table = create_votes(("plus", "normal", "normal"), ("", "pre-plus", "plus"), ("plus", "", ""))
    readings = list_readings(table, CLASSES, ordered=True)
    assert readings.row_index.tolist() == [0] * 6 + [1] * 4
    assert readings.reference.tolist() == [0, 0, 2, 0, 2, 0, 2, 2, 1, 1]  # a tie goes both ways
    assert list_readings(table, CLASSES, ordered=False).reference.tolist() == [0, 2, 1]


@pytest.mark.parametrize("ordered", [True, False])
def test_compare_kappas_matches_scikit_learn_and_inverts_its_test(ordered):
    rng = np.random.default_rng(0)
    references, patients = rng.integers(0, 3, 200), np.arange(200) // 4
    ratings = [corrupt_labels(references, rate, rng) for rate in (0.3, 0.2)]
    confusions = [count_confusions(references, values, patients, 3) for values in ratings]
    actual = compare_kappas(*confusions, ordered, 0.1)
    weights = "quadratic" if ordered else None
    expected = [cohen_kappa_score(references, values, weights=weights) for values in ratings]
    assert actual[:3] == pytest.approx([*expected, expected[0] - expected[1]])
    assert compare_kappas(*confusions, ordered, -actual.low).p_value == pytest.approx(0.025)


def test_compare_kappas_controls_type_1_error_with_repeated_images():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(400):
        references, repeats = rng.integers(0, 3, 100), rng.geometric(1 / 5, 100)
        patients = np.arange(100).repeat(repeats)
        # Replacing a fraction of uniform labels at random lowers kappa by that fraction.
        confusions = [
            count_confusions(
                references[patients], corrupt_labels(references, rate, rng)[patients], patients, 3
            )
            for rate in (0.2, 0.1)
        ]
        p_values.append(compare_kappas(*confusions, True, 0.1).p_value)
    assert np.mean(np.less(p_values, 0.025)) <= 0.025


@pytest.mark.parametrize(
    ("patient_count", "model_error_rate", "expected"),
    [(300, 0, True), (300, 0.5, False), (6, 0, False)],
)
def test_compare_with_graders_needs_a_good_model_and_enough_patients(
    patient_count, model_error_rate, expected
):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    table = create_votes(*np.take(CLASSES, [corrupt_labels(labels, 0.1, rng) for _ in range(3)]).T)
    table["patient"] = np.arange(300) % patient_count
    probabilities = np.eye(3)[corrupt_labels(labels, model_error_rate, rng)]
    comparisons = compare_with_graders(table, probabilities, CLASSES, True, 0.1)["non_inferiority"]
    assert comparisons.grader.tolist() == ["all graders", *table.columns[:3]]
    assert comparisons.is_non_inferior[0] == expected


def test_rank_label_errors_combines_the_model_with_the_votes():
    table = create_votes(["normal"] * 3, ["normal", "normal", "plus"], ["plus"] * 3, [""] * 3)
    table = table.assign(id=list("abcd"), label=pd.Categorical(["normal"] * 4, CLASSES))
    errors = rank_label_errors(table, np.tile([0.2, 0.1, 0.7], (4, 1)))
    assert errors.id.tolist() == list("cdba")
    assert errors.is_likely_error.tolist() == [True, False, False, False]
    assert errors.votes.tolist() == ["3 plus", "", "2 normal, 1 plus", "3 normal"]
    assert set(errors.suggested) == {"plus"}
    assert errors.score[1] == pytest.approx(0.8 * 0.1 / (0.8 * 0.1 + 0.2 * 0.8), abs=0.005)
