import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from ropml.classifier.evaluation import compute_metrics
from ropml.classifier.paired import adjust_p_values
from ropml.comparison.differences import SharedTestSet, compare_metrics

CLASSES = ["normal", "pre-plus", "plus"]


def draw_models(rng, patient_counts, separations, image_counts=None):
    """Return a test set, and for each separation a model whose errors are correlated by patient."""
    grades = np.repeat(range(3), patient_counts)
    sizes = rng.geometric(1 / 5, len(grades)) if image_counts is None else image_counts
    patients = np.repeat(np.arange(len(grades)), sizes)

    def draw_noise():
        return rng.normal(0, 0.6, len(grades))[patients] + rng.normal(0, 0.4, len(patients))

    shared_noise, models = draw_noise(), {}
    for name, separation in zip("ABCDE", separations, strict=False):
        scores = separation * grades[patients] + shared_noise + draw_noise()
        probabilities = softmax(-np.square(scores[:, None] - separation * np.arange(3)) / 2, axis=1)
        models[name] = pd.DataFrame(probabilities, columns=CLASSES).add_prefix("p_")
        models[name]["flagged_plus"] = probabilities[:, 2] >= 0.3
    return models, SharedTestSet(grades[patients], patients, CLASSES, True)


def compare_by_key(models, test_set):
    return compare_metrics(models, test_set).set_index(["metric", "label"])


def test_compare_metrics_gives_the_values_of_the_evaluation():
    models, test_set = draw_models(np.random.default_rng(0), (8, 6, 5), (1, 2))
    table = compare_by_key(models, test_set)
    for name, column in (("A", "baseline_value"), ("B", "value")):
        arguments = (test_set.labels, test_set.patient_indices, CLASSES, True, [0.3] * 3)
        expected = compute_metrics(models[name].iloc[:, :3].to_numpy(), *arguments)
        expected = expected.set_index(["metric", "label"])["value"]
        keys = table.index.intersection(expected.index)
        assert len(keys) == 13
        assert table.loc[keys, column].tolist() == pytest.approx(expected[keys].tolist())


def test_independent_images_give_delongs_variance_and_the_paired_t_test():
    models, test_set = draw_models(np.random.default_rng(1), (200, 200, 200), (1, 1.15), 1)
    table, is_plus = compare_by_key(models, test_set), test_set.labels == 2
    a_wins, b_wins = (
        np.greater.outer(scores[is_plus], scores[~is_plus]).astype(float)
        for scores in (model["p_plus"].to_numpy() for model in models.values())
    )
    gains = b_wins - a_wins
    variance = gains.mean(axis=1).var(ddof=1) / 200 + gains.mean(axis=0).var(ddof=1) / 400
    auc = table.loc["auc", "plus"]
    assert auc["difference"] == pytest.approx(gains.mean())
    assert auc["high"] - auc["low"] == pytest.approx(2 * 1.96 * np.sqrt(variance), rel=0.01)

    a_errors, b_errors = (
        np.square(model.iloc[:, :3] - np.eye(3)[test_set.labels]).sum(axis=1)
        for model in models.values()
    )
    expected = stats.ttest_rel(b_errors, a_errors)
    brier = table.loc["brier", ""]
    assert brier["p_value"] == pytest.approx(expected.pvalue, rel=0.02)
    assert [brier["low"], brier["high"]] == pytest.approx(expected.confidence_interval(), rel=0.02)


@given(seed=st.integers(0, 999))
def test_repeating_images_or_swapping_the_models_keeps_the_p_values(seed):
    models, test_set = draw_models(np.random.default_rng(seed), (5, 4, 4), (1, 2))
    expected = compare_metrics(models, test_set)
    swapped = compare_metrics(dict(reversed(models.items())), test_set)
    np.testing.assert_allclose(swapped["low"], -expected["high"], atol=1e-12)
    rows = np.tile(np.arange(len(test_set.labels)), 3)
    repeated = compare_metrics(
        {name: model.iloc[rows] for name, model in models.items()},
        SharedTestSet(test_set.labels[rows], test_set.patient_indices[rows], CLASSES, True),
    )
    for table in (swapped, repeated):
        np.testing.assert_allclose(table["p_value"], expected["p_value"], atol=1e-9)
    excludes_zero = (expected["low"] > 0) | (expected["high"] < 0)
    assert excludes_zero.equals(expected["p_value"] < 0.05)


@pytest.mark.parametrize(("patient_counts", "model_count"), [((8, 3, 3), 2), ((40, 13, 15), 4)])
def test_equal_models_are_rarely_significant(patient_counts, model_count):
    rng = np.random.default_rng(2)
    tables = [
        compare_metrics(*draw_models(rng, patient_counts, [1.2] * model_count)) for _ in range(100)
    ]
    assert np.mean([table["is_significant"].any() for table in tables]) <= 0.06
    assert 0.005 < (pd.concat(tables)["p_value"] < 0.05).mean() <= 0.06


def test_a_better_model_is_usually_significant():
    rng = np.random.default_rng(3)
    tables = [compare_metrics(*draw_models(rng, (40, 13, 15), (0.5, 2))) for _ in range(30)]
    primary = pd.concat(tables).query("is_primary")
    assert set(primary["label"]) == {"plus"}
    assert (primary["is_significant"] & (primary["difference"] > 0)).mean() > 0.8


def test_degenerate_samples_claim_no_precision():
    models, test_set = draw_models(np.random.default_rng(4), (9, 9, 3), (20, 21), 2)
    table = compare_by_key(models, test_set)
    auc, sensitivity = table.loc["auc", "plus"], table.loc["sensitivity", "plus"]
    assert (auc["value"], auc["p_value"]) == (1, 1) and np.isnan(auc["low"])
    assert sensitivity["difference"] == 0 and sensitivity["high"] > 0.5
    models["A"]["flagged_plus"] = False
    sensitivity = compare_by_key(models, test_set).loc["sensitivity", "plus"]
    assert sensitivity["difference"] == 1 and sensitivity["low"] < 0.3

    one_patient = compare_by_key(*draw_models(np.random.default_rng(5), (9, 9, 1), (1, 2), 4))
    assert one_patient.loc[("auc", "plus"), ["low", "p_value", "p_adjusted"]].isna().all()


def test_adjust_p_values_applies_holms_steps():
    adjusted = adjust_p_values(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)
