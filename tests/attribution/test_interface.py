"""Argument validation in `attribute`, and the use of its vectors and tables."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from ropml import InputError
from ropml.attribution import ConceptVectors, attribute
from ropml.views import attribution as views


def test_attribute_gives_identical_results_for_all_image_containers(arguments, tmp_path):
    np.save(tmp_path / "images.npy", arguments.images)
    containers = [
        np.load(tmp_path / "images.npy", mmap_mode="r"),
        (arguments.images[start : start + 25] for start in range(0, 60, 25)),
        tf.data.Dataset.from_tensor_slices((arguments.images, arguments.labels)).batch(7),
    ]
    results = [attribute(**vars(arguments) | {"images": images}) for images in containers]
    for index, result in enumerate(results):
        result.vectors.save(tmp_path / f"{index}.vectors")
        pd.testing.assert_frame_equal(result.scores, results[0].scores)
    assert len({path.read_bytes() for path in tmp_path.glob("*.vectors")}) == 1


def test_attribute_accepts_class_names_categories_and_unused_rows(arguments):
    rows, names = np.arange(60), ["plain", "warm", "cool"]
    arguments.images = np.where(
        rows[:, None, None, None] < 4, np.nan, arguments.images
    )  # never read
    arguments.labels = np.where(arguments.test, np.take(names, arguments.labels), None)
    arguments.concepts = pd.DataFrame(
        {
            "camera": np.where(arguments.concepts.red > 20, "new", "early"),
            "site": pd.Series(np.take(["a", "b", "c", None], rows % 4)),
            "marked": (arguments.concepts.green > 20).where(rows != 9),
        }
    ).set_axis(rows[::-1])
    result = attribute(**vars(arguments), classes=names, fit=~arguments.test & (rows >= 4))
    assert result.vectors.concepts == ["camera=new", "site=a", "site=b", "site=c", "marked"]
    assert result.r2.encoded.tolist() == [True, False, False, False, True]
    warm_scores = result.scores[result.scores.label == "warm"].set_index("concept")
    assert warm_scores.effect_low["camera=new"] > 0 > warm_scores.effect["marked"]
    assert warm_scores.effect.notna().all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"test": np.arange(60) % 2}, "boolean mask"),
        ({"test": np.arange(60) >= 41}, "1 groups are in both"),
        ({"fit": np.arange(60) < 6}, "at least 4 patients"),
        ({"groups": [None] * 60}, "missing value in row 0"),
        ({"labels": np.eye(60)}, "one value for each"),
        ({"labels": ["plus"] * 60}, "output indices or names.*received 'plus'"),
        ({"labels": np.arange(60) % 3 + 1}, "indices from 0 to 2; received 3"),
        ({"classes": ["a", "b"]}, "2 names"),
        ({"pooling": "mean"}, "`pooling` at least one of.*pooling='mean'"),
        ({"layers": [0]}, "must contain layer names"),
        ({"images": np.array(["eye.png"] * 60)}, "Read the files"),
        ({"ridge": -1}, "non-negative, or None; received -1"),
        ({"families": {"rde": "x"}}, "rde"),
        ({"images": np.zeros((61, 2, 2, 3))}, "received 61"),
        ({"images": [np.zeros((59, 2, 2, 3))]}, "received 59"),
        ({"images": np.zeros((60, 2, 2))}, "rejects batches"),
        ({"images": np.full((60, 2, 2, 3), np.nan)}, "NaN"),
        ({"concepts": pd.DataFrame({"c": [np.inf] * 60})}, "infinity"),
        ({"concepts": pd.DataFrame({"c": np.arange(60).astype(str)})}, "text with 60"),
    ],
)
def test_attribute_rejects_invalid_arguments(arguments, overrides, message):
    with pytest.raises(InputError, match=message):
        attribute(**vars(arguments) | overrides)


def test_concept_vectors_round_trip_and_reject_other_weights(arguments, tmp_path):
    arguments.pooling = ("avg", "none")
    attribute(**vars(arguments), classes=np.array(list("abc"))).vectors.save(tmp_path / "v.npz")
    vectors = ConceptVectors.load(tmp_path / "v.npz")
    table = vectors.sensitivities(arguments.model, arguments.images[:2])
    assert table.label[:3].tolist() == ["a", "b", "c"]
    for pooling, rows in table.groupby("pooling"):
        maps = vectors.maps(arguments.model, arguments.images[:2], "pixels", pooling)
        assert maps.shape == (2, 3, 3, 2, 2)
        np.testing.assert_allclose(maps.sum(axis=(3, 4)).ravel(), rows.sensitivity, atol=1e-5)

    other_model = keras.models.clone_model(arguments.model)
    with pytest.raises(InputError, match="other weights"):
        vectors.sensitivities(other_model, arguments.images)
    other_model.set_weights(arguments.model.get_weights())
    pd.testing.assert_frame_equal(vectors.sensitivities(other_model, arguments.images[:2]), table)
    other_model.set_weights([np.ones((3, 3))])  # updated after its adapter was cached
    with pytest.raises(InputError, match="other weights"):
        vectors.sensitivities(other_model, arguments.images)
    with pytest.raises(InputError, match="no images"):
        vectors.sensitivities(arguments.model, arguments.images[:0])
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "v.npz").read_bytes()[:200])
    np.savez(tmp_path / "newer.npz", header='{"format": 3}')
    for name, message in {
        "truncated.npz": "not a valid concept vector archive",
        "newer.npz": "found 3",
    }.items():
        with pytest.raises(InputError, match=message):
            ConceptVectors.load(tmp_path / name)


def test_maps_are_nonzero_only_where_the_model_reads(arguments):
    body = [keras.layers.Identity(name="pixels"), keras.layers.Cropping2D(((0, 1), (1, 0)))]
    head = [keras.layers.Flatten(), keras.layers.Dense(3)]
    arguments.model = keras.Sequential([keras.Input((2, 2, 3)), *body, *head])
    maps = attribute(**vars(arguments)).vectors.maps(
        arguments.model, arguments.images[:1], "pixels", "avg"
    )
    assert maps.any(axis=(0, 1, 2)).tolist() == [[False, True], [False, False]]


def test_attribute_adds_randomised_columns_without_changing_scores(arguments):
    weights, baseline = arguments.model.get_weights(), attribute(**vars(arguments))
    randomised = attribute(
        **vars(arguments) | {"images": iter([arguments.images])}, randomised=True
    )
    pd.testing.assert_frame_equal(randomised.scores[baseline.scores.columns], baseline.scores)
    np.testing.assert_array_equal(arguments.model.get_weights(), weights)
    np.testing.assert_allclose(randomised.r2.r2_randomised, randomised.r2.r2)  # no kernel precedes
    assert (randomised.scores.effect_randomised - randomised.scores.effect).abs().max() > 1


def test_figures_plot_the_table_values(arguments):
    arguments.concepts["noise"] = np.random.default_rng(0).normal(size=60)
    result = attribute(**vars(arguments), ridge=0)
    cells = [text.get_text() for text in views.r2_figure(result.r2).axes[0].texts]
    assert cells[:3] == ["1.00"] * 3
    assert cells[3].startswith("(")
    bars = views.scores_figure(result.scores, "pixels", "avg", "effect").axes[1].patches
    effects = result.scores.effect[result.scores.label == 1]
    np.testing.assert_allclose([bar.get_width() for bar in bars], effects)
    assert [bool(bar.get_hatch()) for bar in bars] == [False, False, False, True]
    undefined_axes = views.scores_figure(result.scores, "pixels", "avg", "br").axes[0]
    assert [text.get_text() for text in undefined_axes.texts] == ["undefined"] * 4
    curve = views.sweep_figure(result.sweep, "pixels").axes[0].lines[0]
    assert curve.get_xydata()[0] == pytest.approx([0, 1])
    assert len(views.cosine_figure(result.cosines, "pixels", "avg").axes[0].texts) == 16
    with pytest.raises(InputError, match="only"):
        views.sweep_figure(result.sweep, "pixel")


def test_figures_render_a_constant_layer(arguments):
    result = attribute(**vars(arguments) | {"images": np.zeros((60, 2, 2, 3))})
    for figure in (
        views.r2_figure(result.r2),
        views.scores_figure(result.scores, "pixels", "avg", "tcav"),
        views.sweep_figure(result.sweep, "pixels"),
        views.cosine_figure(result.cosines, "pixels", "avg"),
    ):
        figure.draw_without_rendering()
        assert {text.get_text() for text in figure.axes[0].texts} <= {"–", "(–)", "undefined"}
