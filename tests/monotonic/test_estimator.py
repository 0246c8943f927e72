import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import ropml
from ropml import InputError, MonotonicClassifier
from ropml.monotonic import fit_together

FEATURE_VALUES = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-3, 5000)


@pytest.fixture(scope="module")
def unordered_network(table):
    X, y, _ = table
    return MonotonicClassifier({"bend": 1, "age": -1}).fit(X, y)


@given(
    row=st.lists(FEATURE_VALUES, min_size=5, max_size=5),
    values=st.lists(FEATURE_VALUES, min_size=2, max_size=9),
)
def test_rising_scores_are_monotonic_for_any_input(networks, unordered_network, table, row, values):
    for estimator in (*networks, unordered_network):
        for column, sign in estimator.monotonic_cst.items():
            for base in (row, table[0].iloc[0].tolist()):
                X = pd.DataFrame([base] * len(values), columns=table[0].columns)
                X[column] = sorted(values)[::sign]
                assert (np.diff(estimator.rising_scores(X), axis=0) >= -1e-12).all()
                probabilities = estimator.predict_proba(X)
                assert (
                    probabilities >= 0
                ).all()  # crossing cumulative curves would make one negative
                assert probabilities.sum(axis=1) == pytest.approx(1)


def test_constraint_holds_when_the_data_contradict_it(network, table):
    X, y, _ = table
    estimator = clone(network).set_params(monotonic_cst=pd.Series({"bend": -1})).fit(X, y)
    scores = estimator.rising_scores(X.assign(bend=1.1)) - estimator.rising_scores(
        X.assign(bend=1.0)
    )
    assert scores.max() <= 1e-12


def test_classifier_outperforms_a_linear_model_on_nonlinear_data(
    network, unordered_network, table, test_table
):
    X, y, _ = test_table
    linear = make_pipeline(StandardScaler(), LogisticRegression()).fit(*table[:2])
    assert network.classes_.tolist() == ["normal", "plus", "pre-plus"]
    assert network.score(X, y) > linear.score(X, y) + 0.1
    assert log_loss(y, network.predict_proba(X)) < 0.7 * log_loss(y, linear.predict_proba(X))
    assert unordered_network.coding_.signs[:2].tolist() == [-1, 1]
    assert unordered_network.score(X, y) > linear.score(X, y) - 0.05


def test_fit_together_matches_separate_fits(networks, table, test_table):
    for estimator, row_count in zip(networks, (150, 100), strict=True):
        separate = clone(estimator).fit(table[0][:row_count], table[1][:row_count])
        expected = estimator.predict_proba(test_table[0])
        assert separate.predict_proba(test_table[0]) == pytest.approx(expected, abs=5e-3)


def test_ensemble_averages_the_log_odds_of_single_networks(networks, table, test_table, tmp_path):
    ensemble, X = networks[1], test_table[0]
    rng = np.random.RandomState(0)  # shared, so each member continues the sequence
    members = [clone(ensemble).set_params(ensemble_size=1, random_state=rng) for _ in range(3)]
    fit_together(members, [(table[0][:100], table[1][:100], None)] * 3)
    scores = np.array([member.rising_scores(X) for member in members])
    assert scores.std(axis=0).mean() > 0.05
    assert ensemble.rising_scores(X) == pytest.approx(scores.mean(axis=0), abs=0.02)

    ensemble.save(tmp_path / "ensemble.json")
    restored = MonotonicClassifier.load(tmp_path / "ensemble.json")
    assert (restored.predict_proba(X) == ensemble.predict_proba(X)).all()
    explanations = restored.explain(X[:20])
    assert explanations == ensemble.explain(X[:20])
    for explanation, predicted in zip(explanations, ensemble.predict(X[:20]), strict=True):
        assert explanation.similar.prediction == predicted != explanation.opponent.prediction


def test_fit_is_invariant_to_feature_units(network, table, test_table):
    def rescale_features(X):
        return X.assign(bend=X.bend * 1e-9, width=X.width * 1e6 - 7)

    other = clone(network).fit(rescale_features(table[0]), table[1])
    expected = network.predict_proba(test_table[0])
    assert other.predict_proba(rescale_features(test_table[0])) == pytest.approx(expected, abs=5e-3)


def test_predict_proba_ignores_a_constant_feature(network, table, test_table):
    estimator = clone(network).fit(table[0].assign(age=30), table[1])
    X = test_table[0]
    assert (estimator.predict_proba(X) == estimator.predict_proba(X.assign(age=90))).all()


def test_save_is_deterministic_and_load_restores_the_estimator(
    network, table, test_table, tmp_path
):
    first, second = (clone(network).fit(*table) for _ in range(2))
    first.save(tmp_path / "a.json")
    second.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    X, _, groups = test_table
    for restored in (
        MonotonicClassifier.load(tmp_path / "a.json"),
        pickle.loads(pickle.dumps(first)),
    ):
        assert restored.get_params() == first.get_params()
        assert (restored.predict_proba(X) == first.predict_proba(X)).all()
        assert restored.explain(X[:20], groups[:20]) == first.explain(X[:20], groups[:20])
    script = "import ropml, sys; ropml.MonotonicClassifier.load('a.json'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "keras" not in modules.split()
    content = json.loads((tmp_path / "a.json").read_text())
    for invalid_text in (
        "{",
        json.dumps(content | {"format": 2}),
        json.dumps(content | {"weights": {}}),
    ):
        (tmp_path / "a.json").write_text(invalid_text)
        with pytest.raises(InputError, match="damaged, or needs a newer"):
            MonotonicClassifier.load(tmp_path / "a.json")


def test_classifier_works_in_a_pipeline_grid_search(network, table, test_table):
    X, y = pd.concat([table[0], test_table[0]]), np.r_[table[1], test_table[1]]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), clone(network))
    grid = {"monotonicclassifier__penalty": [1e6, 1]}
    splits = [(np.arange(146), np.arange(150, 450))]
    search = GridSearchCV(pipeline, grid, cv=splits, scoring="roc_auc_ovr").fit(X, y)
    assert search.best_params_ == {"monotonicclassifier__penalty": 1}
    assert search.best_score_ > 0.9


def test_fit_uses_the_order_of_an_ordered_categorical(network, table, tmp_path):
    X, y, _ = table
    grades = pd.Series(pd.Categorical(y, [*network.ordered, "unseen"], ordered=True))
    expected = pytest.approx(network.predict_proba(X), abs=5e-3)
    for ordered in (None, True):
        estimator = clone(network).set_params(ordered=ordered).fit(X, grades)
        estimator.save(tmp_path / "a.json")
        assert estimator.predict_proba(X) == expected
        assert MonotonicClassifier.load(tmp_path / "a.json").predict_proba(X) == expected
    reversed_grades = grades.cat.reorder_categories(grades.cat.categories[::-1])
    assert (
        clone(network).fit(X, reversed_grades).predict_proba(X) == expected
    )  # `ordered` takes precedence


def test_fit_warns_if_string_labels_sort_against_the_constraints(network, table):
    X, y, _ = table
    estimator, is_well = MonotonicClassifier(network.monotonic_cst), y == "normal"
    with pytest.warns(UserWarning, match=r"ordered=\['well', 'ill'\]") as records:
        estimator.fit(X, np.where(is_well, "well", "ill"))
    assert __file__ in [record.filename for record in records]
    with warnings.catch_warnings(action="error", category=UserWarning):
        labels = np.where(is_well, "normal", "plus")
        assert estimator.fit(X, labels).score(X, labels) > 0.85


def test_classifier_passes_scikit_learn_checks():
    """Run the checks that need no new compilation. benchmarks/monotonic.py runs them all."""
    for name in (
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "set_params",
        "estimators_unfitted",
        "estimators_empty_data_messages",
        "complex_data",
        "requires_y_none",
        "classifiers_regression_target",
        "classifiers_one_label",
        "estimator_sparse_matrix",
    ):
        getattr(estimator_checks, f"check_{name}")("network", ropml.MonotonicClassifier())


def test_classifier_rejects_invalid_input(network, table):
    X, y, groups = table
    with_text, with_nan = X.astype({"age": object}), X.copy()
    with_text.loc["eye 0-7", "age"], with_nan.loc["eye 0-9", "tilt"] = "thirty", np.nan
    for params, data, message in (
        ({}, (with_text, y), "'age', row 'eye 0-7' must be a number; received 'thirty'"),
        ({}, (with_nan, y), "'tilt', row 'eye 0-9' is missing"),
        ({}, (X, ["plus"] * 150), "one class, plus"),
        ({}, (X, [None, *y[1:]]), "label of row 0 is missing"),
        ({}, (X, y[1:]), "150 rows and 149 labels"),
        ({}, (X, y, groups[1:]), "`groups` must have one value"),
        ({"monotonic_cst": {"bent": 1}}, (X, y), "names 'bent', but the columns are 'bend'"),
        ({"monotonic_cst": {"bend": 1}}, (X.to_numpy(), y), 'set_output.transform="pandas"'),
        ({"monotonic_cst": {"bend": 2}}, (X, y), r"1 \(increasing\)"),
        ({"ordered": ["normal", "plus"]}, (X, y), "must name each of the classes"),
        ({"merged_layers": 4}, (X, y), "`merged_layers` must be an integer from 1 to 3"),
        ({"ensemble_size": 0}, (X, y), "`ensemble_size` must be an integer from 1"),
        ({"penalty": -1}, (X, y), "`penalty` must be"),
    ):
        with pytest.raises(InputError, match=message):
            MonotonicClassifier(**params).fit(*data)
    for invalid_X, message in (
        (X.drop(columns="age"), "missing:\n- age"),
        (X.assign(sex=1), "unseen at fit time:\n- sex"),
        (X[X.columns[::-1]], "same order"),
        (with_nan, "is missing"),
    ):
        with pytest.raises(InputError, match=message):
            network.predict(invalid_X)
    with pytest.raises(InputError, match="`depth` must be a fraction"):
        network.explain(X, depth=95)
