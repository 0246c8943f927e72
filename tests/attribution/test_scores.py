"""Scores against closed-form values and scikit-learn."""

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, metrics

from ropml.attribution import attribute, space
from ropml.attribution.resampling import draw_permutations
from ropml.attribution.ridge import Ridge

KERNEL = np.array([[0, 2, -1], [0, -1, 0], [0, 0, 0]])


def get_score_matrix(table, column):
    return table[column].to_numpy().reshape(-1, 3)


def test_scores_match_closed_forms_for_a_linear_model(arguments):
    arguments.pooling = ("avg", "max")
    result = attribute(**vars(arguments), ridge=0)
    np.testing.assert_allclose(result.r2.r2, 1)
    sensitivities = result.sensitivities.sensitivity.to_numpy().reshape(18, 2, 3, 3)
    np.testing.assert_allclose(sensitivities, np.broadcast_to(KERNEL, (18, 2, 3, 3)), atol=1e-6)
    np.testing.assert_allclose(get_score_matrix(result.cosines, "cosine")[:3], np.eye(3), atol=1e-6)
    scores = result.scores[result.scores.pooling == "max"]
    assert get_score_matrix(scores, "tcav")[0].tolist() == [0, 1, 0]
    np.testing.assert_allclose(
        get_score_matrix(scores, "ubs")[0], np.sqrt(3) * np.array([0, 2 / 5**0.5, -1])
    )
    assert scores[["br", "br_low", "br_scaled"]].isna().all(axis=None)
    assert scores.note.str.contains("same sensitivity").all()

    # Class 1's log-odds are 2·red − green − log(1 + exp(−red)).
    colours = arguments.images[:, 0, 0].astype(float)
    red, green, _ = colours[arguments.test].T
    reference = linear_model.LinearRegression()
    reference.fit(colours[arguments.test], 2 * red - green - np.log1p(np.exp(-red)))
    expected = reference.coef_ * colours[~arguments.test].std(axis=0, ddof=1)
    np.testing.assert_allclose(get_score_matrix(scores, "effect")[:, 1], expected, atol=1e-5)
    np.testing.assert_allclose(scores.fidelity, 1, atol=1e-6)


def test_effect_is_exact_for_a_max_pooled_sigmoid_head(arguments):
    body = [keras.layers.Identity(name="pixels"), keras.layers.GlobalMaxPooling2D()]
    model = keras.Sequential([keras.Input((2, 2, 3)), *body, keras.layers.Dense(1, "sigmoid")])
    model.set_weights([np.array([[3], [0], [0]]), np.zeros(1)])
    images = arguments.images - np.array([[0, 1], [2, 9]])[:, :, None]
    overrides = {"model": model, "images": images, "labels": arguments.labels > 0, "pooling": "max"}
    scores = attribute(**vars(arguments) | overrides).scores
    deviation = arguments.images[~arguments.test, 0, 0, 0].std(ddof=1)
    np.testing.assert_allclose(scores.effect[:2], [-3 * deviation, 3 * deviation], rtol=1e-5)


@pytest.mark.parametrize("pooling", ["avg", "none"])
def test_scores_match_their_formulas_in_a_wide_layer(arguments, pooling, monkeypatch):
    monkeypatch.setattr(space, "MAX_MEMORY_BYTES", 1000)  # spool to disk
    monkeypatch.setattr(space, "MAX_BLOCK_COLUMNS", 50)  # read several blocks
    keras.utils.set_random_seed(0)
    wide_layer = keras.layers.Conv2D(64, 1, activation="tanh", name="pixels")
    head = [keras.layers.Flatten(), keras.layers.Dense(5, "tanh"), keras.layers.Dense(3)]
    arguments.model, arguments.pooling = (
        keras.Sequential([keras.Input((2, 2, 3)), wide_layer, *head]),
        pooling,
    )
    arguments.concepts["green"] = np.random.default_rng(0).normal(size=60)
    arguments.concepts.loc[[0, 1, 7, 50], "red"] = np.nan
    result = attribute(**vars(arguments), ridge=0.5)

    activations = np.asarray(wide_layer(arguments.images.astype(float)), float)
    x = activations.mean(axis=(1, 2)) if pooling == "avg" else activations.reshape(60, -1)
    for index, (name, y) in enumerate(arguments.concepts.items()):
        fit, test = ~arguments.test & y.notna(), arguments.test & y.notna()
        reference = linear_model.Ridge(alpha=0.5).fit(x[fit], y[fit])
        r2 = metrics.r2_score(y[test], reference.predict(x[test]))
        vector = result.vectors.directions["pixels", pooling][index]
        np.testing.assert_allclose(
            vector, reference.coef_ / np.linalg.norm(reference.coef_), atol=1e-5
        )
        assert result.r2.r2[index] == pytest.approx(r2, abs=1e-5)
        assert result.sweep[result.sweep.chosen].r2.iloc[index] == pytest.approx(r2, abs=1e-5)
        rows = result.sensitivities[result.sensitivities.concept == name]
        class_sensitivities = (
            rows[rows.label == arguments.labels[rows.row]].groupby("label").sensitivity
        )
        scores = result.scores[result.scores.concept == name]
        np.testing.assert_allclose(
            scores.br,
            max(r2, 0) * class_sensitivities.mean() / class_sensitivities.std(ddof=0),
            rtol=1e-4,
        )
        np.testing.assert_allclose(
            scores.tcav, class_sensitivities.agg(lambda values: (values > 0).mean())
        )
    assert result.r2.encoded.tolist() == [True, False, True]
    assert result.scores.br_scaled.abs().max() == 1


@given(st.integers(0, 99), st.integers(1, 30), st.sampled_from([0.01, 1, 100]))
def test_ridge_jackknife_matches_explicit_refits(seed, column_count, penalty):
    rng = np.random.default_rng(seed)
    x, y, folds = rng.normal(3, 1, (14, column_count)), rng.normal(size=(14, 2)), np.arange(14) % 4
    model = Ridge(x, folds)
    (errors,) = model.compute_held_out_errors(y, np.array([penalty]))
    slopes, intercepts = model.fit_jackknife(y, penalty, errors, 4)
    for fold in range(4):
        is_held_out = folds == fold
        reference = linear_model.Ridge(alpha=penalty).fit(x[~is_held_out], y[~is_held_out])
        np.testing.assert_allclose(
            errors[is_held_out], y[is_held_out] - reference.predict(x[is_held_out]), atol=1e-7
        )
        np.testing.assert_allclose(slopes[1 + fold], reference.coef_.T, atol=1e-7)
        np.testing.assert_allclose(intercepts[1 + fold], reference.intercept_, atol=1e-7)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=15))
def test_draw_permutations_permutes_patients_as_clusters(patients):
    patients = np.array(patients)
    permutations = draw_permutations(patients, seed=0)
    assert permutations[0].tolist() == list(range(len(patients)))
    for row in permutations[1:20]:
        assert len(set(zip(patients, patients[row], strict=True))) == len(set(patients))
        assert set(patients[row]) == set(patients)
    # The identity would pass the above; every patient must be a source for every image.
    assert all(set(column) == set(patients) for column in patients[permutations].T)


def test_undefined_scores_are_nan_with_a_note(arguments):
    arguments.labels = np.where(arguments.groups == 29, 1, 2)
    arguments.concepts["constant"], arguments.concepts["unknown"] = 1.0, np.nan
    scores = attribute(**vars(arguments)).scores.set_index(["concept", "label"])
    uncertainty = scores.filter(regex="_low|_high|^p_")
    assert uncertainty.xs(1, level="label").isna().all(axis=None)
    assert uncertainty.loc["red", 2].drop(uncertainty.filter(like="br").columns).notna().all()
    assert scores.effect["red", 1] > 0
    assert "One test patient" in scores.note["red", 1]
    assert "No test image" in scores.note["red", 0]
    assert "No vector" in scores.note["unknown", 2]
    numeric_scores = scores.select_dtypes(float).drop(columns="fidelity")
    assert numeric_scores.loc[["constant", "unknown"]].isna().all(axis=None)
    assert numeric_scores.xs(0, level="label").isna().all(axis=None)


def test_constant_layer_has_no_scores(arguments):
    arguments.images = np.zeros((60, 2, 2, 3))
    arguments.pooling, fit = ("avg", "none"), np.arange(60) < 10
    result = attribute(**vars(arguments), fit=fit)
    assert result.scores.note.str.contains("No vector").all()
    assert not result.scores.encoded.any()
    assert not (result.scores.p_value < 1).any()


def test_effect_is_not_adjusted_for_the_same_family(arguments):
    arguments.concepts["red_again"] = arguments.concepts.red
    ungrouped = attribute(**vars(arguments)).scores.set_index(["concept", "label"])
    assert "family" in ungrouped.note["red", 1]
    assert np.isnan(ungrouped.effect["red", 1])
    grouped = attribute(**vars(arguments), families={"red": "r", "red_again": "r"}).scores
    effect = grouped.set_index(["concept", "label"]).effect
    assert effect["red", 1] == pytest.approx(effect["red_again", 1])
    assert effect["red", 1] > 3
    assert effect["green", 1] == pytest.approx(ungrouped.effect["green", 1])


def test_too_many_covariates_leave_only_effect_undefined(arguments):
    arguments.concepts = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 20)))
    scores = attribute(**vars(arguments)).scores
    assert scores.effect.isna().all()
    assert scores.note.str.contains("too few to hold 19").all()
    assert scores.ubs.notna().all()


def test_missing_values_do_not_shift_an_effect_to_a_correlated_concept(arguments):
    rng = np.random.default_rng(0)
    colours = rng.multivariate_normal(np.zeros(3), 0.6 + 0.4 * np.eye(3), 900)
    concepts = pd.DataFrame(colours, columns=["red", "green", "blue"])
    concepts.loc[rng.random(900) < 0.4, "red"] = np.nan
    images, rows = np.tile(colours[:, None, None], (1, 2, 2, 1)), np.arange(900)
    scores = attribute(arguments.model, images, concepts, "colour", rows % 3, rows >= 30).scores
    effect = get_score_matrix(scores, "effect")[:, 1]
    assert abs(effect[2]) < 0.1 * effect[0]


def test_effect_ignores_memorised_training_labels():
    rows = np.arange(120)
    noise, labels, test = np.random.default_rng(0).normal(size=(120, 80)), rows % 2, rows >= 60
    body = [keras.layers.Identity(name="noise"), keras.layers.Dense(1, use_bias=False)]
    model = keras.Sequential([keras.Input((80,)), *body])
    # The logits of the training rows are exactly ±3, which would make an effect of 3.
    model.set_weights([np.linalg.lstsq(noise[~test], 6.0 * labels[~test, None] - 3)[0]])
    scores = attribute(model, noise, pd.DataFrame({"ill": labels}), "noise", labels, test).scores
    plus = scores[scores.label == 1]
    assert ((plus.effect_low < 0) & (plus.effect_high > 0) & (plus.effect_high < 3)).all()
    assert (scores.p_value > 0.05).all()


def test_effect_uses_all_channels_of_a_layer_that_is_wider_than_the_fit_set():
    rng, rows = np.random.default_rng(0), np.arange(40)
    pixels, kernel, test = rng.normal(size=(40, 50)), rng.normal(size=(50, 1)), rows >= 10
    body = [keras.layers.Identity(name="pixels"), keras.layers.Dense(1, use_bias=False)]
    model = keras.Sequential([keras.Input((50,)), *body])
    model.set_weights([kernel])
    concepts = pd.DataFrame(pixels[:, :2])
    scores = attribute(model, pixels, concepts, "pixels", rows % 2, test, pooling="avg").scores
    reference = linear_model.LinearRegression().fit(concepts[test], pixels[test] @ kernel)
    np.testing.assert_allclose(
        scores.effect[1::2], reference.coef_[0] * concepts[~test].std(), 1e-4
    )
    np.testing.assert_allclose(scores.fidelity, 1, atol=1e-6)


def test_effect_adjusts_for_a_concept_that_varies_only_in_the_test_set(arguments):
    arguments.concepts.loc[~arguments.test, "red"] = 0
    scores = attribute(**vars(arguments)).scores.set_index(["concept", "label"])
    assert not scores.encoded["red"].any()
    assert abs(scores.effect["blue", 1]) < 0.05 * abs(scores.effect["green", 1])
