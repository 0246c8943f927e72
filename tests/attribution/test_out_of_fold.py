"""Pooled attribution, with linear fold models whose scores have closed forms."""

import keras
import numpy as np
import pandas as pd
import pytest

from ropml.attribution.out_of_fold import attribute_out_of_fold
from ropml.classifier.lazy_array import LazyArray

ROWS = np.arange(72)
PATIENTS, FOLDS = ROWS // 2, ROWS // 2 % 3
RED_WEIGHTS = {0: 1.0, 1: 2.0, 2: 6.0}


def build_model(red_weight):
    """Return a model whose log-odds are `red_weight` times an image's red value."""
    layers = [keras.layers.GlobalAveragePooling2D(name="colour"), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((1, 1, 3)), *layers])
    model.set_weights([np.array([[0, red_weight], [0, 0], [0, 0]]), np.zeros(2)])
    return model


@pytest.fixture(scope="module")
def models():
    return {fold: build_model(weight) for fold, weight in RED_WEIGHTS.items()}, build_model(-50)


@pytest.fixture
def colours():
    """Every fold has the same colours, so the pooled slope is the mean of the folds' slopes."""
    patient_colours = np.random.default_rng(0).normal(size=(12, 2, 3))
    return patient_colours[PATIENTS // 3, ROWS % 2]


def run_attribution(models, colours, concepts=None, images=None, **options):
    if images is None:
        images = colours[:, None, None]
    if concepts is None:
        concepts = pd.DataFrame(colours[:, :2], columns=["red", "green"])
    arguments = (concepts, ["colour"], PATIENTS // 3 % 2, FOLDS, PATIENTS, ["avg"])
    return attribute_out_of_fold(*models, images, *arguments, fit=ROWS >= 0, ridge=0, **options)


def test_every_image_is_scored_by_its_own_folds_model(models, colours):
    result, fold_vectors = run_attribution(models, colours)
    sensitivities = result.sensitivities.query("concept == 'red' and label == 1")
    assert sensitivities["row"].tolist() == ROWS.tolist()
    expected = [RED_WEIGHTS[fold] for fold in FOLDS]
    assert sensitivities["sensitivity"].tolist() == pytest.approx(expected, abs=1e-4)
    scores = result.scores.query("label == 1").set_index("concept")
    assert scores["effect"]["red"] == pytest.approx(3 * colours[:, 0].std(ddof=1), rel=1e-4)
    assert scores["effect"]["green"] == pytest.approx(0, abs=1e-4)
    assert scores["br"]["red"] == pytest.approx(np.mean(expected) / np.std(expected), rel=1e-3)
    assert scores["p_value"]["red"] < 0.05 < scores["p_value"]["green"]
    # Each set of vectors checks the weights of the model that it is applied to.
    image = colours[:1, None, None]
    for vectors, model, weight in (
        (result.vectors, models[1], -50),
        (fold_vectors[2], models[0][2], 6),
    ):
        table = vectors.sensitivities(model, image).query("concept == 'red' and label == 1")
        assert table["sensitivity"].item() == pytest.approx(weight, rel=1e-4)


def test_a_folds_vectors_do_not_depend_on_its_own_concept_values(models, colours):
    concepts = pd.DataFrame({"red": np.where(FOLDS == 0, colours[:, 1], colours[:, 0])})
    _, fold_vectors = run_attribution(models, colours, concepts)
    directions = [fold_vectors[fold].directions["colour", "avg"][0] for fold in (0, 1)]
    assert directions[0] == pytest.approx([1, 0, 0], abs=1e-4)
    assert directions[1][1] > 0.3


def test_shared_activations_give_equal_results_and_read_each_image_twice(models, colours):
    read_rows = []

    def read_images(key):
        read_rows.extend(np.ravel(ROWS[key]))
        return colours[:, None, None][key]

    images = LazyArray(read_images, len(ROWS))
    expected, expected_vectors = run_attribution(models, colours, randomised=True)
    actual, actual_vectors = run_attribution(
        models, colours, images=images, randomised=True, reuses_activations=True
    )
    assert set(np.bincount(read_rows)[1:]) == {2}  # as a fit image, and as a test image
    for name in ("r2", "scores", "sensitivities"):
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name))
    for fold, vectors in expected_vectors.items():
        np.testing.assert_equal(actual_vectors[fold].directions, vectors.directions)


def test_every_fold_is_shuffled_from_its_own_weights(models, colours):
    scores = run_attribution(models, colours, randomised=True)[0].scores
    mean_model = build_model(np.mean(list(RED_WEIGHTS.values())))
    equal_models = dict.fromkeys(RED_WEIGHTS, mean_model), models[1]
    expected = run_attribution(equal_models, colours, randomised=True)[0].scores
    assert 0.01 < expected["effect_randomised"].abs().max() < 5  # the final model's weight is -50
    assert scores["effect_randomised"].tolist() == pytest.approx(
        expected["effect_randomised"].tolist(), abs=1e-3
    )


def test_is_scored_limits_an_effect_to_the_folds_that_selected_the_concept(models, colours):
    is_scored = pd.DataFrame({"red": FOLDS == 2, "green": True})
    result, _ = run_attribution(models, colours, is_scored=is_scored)
    effects = result.scores.query("label == 1").set_index("concept")["effect"]
    assert effects["red"] == pytest.approx(6 * colours[:, 0].std(ddof=1), rel=1e-4)
    assert effects["green"] == pytest.approx(0, abs=1e-4)
