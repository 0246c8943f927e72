"""What every adapter must do, against NumPy versions of the same models."""

import os
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, logsumexp

from ropml import InputError
from ropml.attribution import ConceptVectors, attribute, tokens
from ropml.attribution.adapters import create_adapter, hash_weights

from .models import (
    KerasBuilder,
    NumpyBuilder,
    TorchBuilder,
    build_convolutional_model,
    build_transformer,
)

RNG = np.random.default_rng(0)
COLOURS = RNG.multivariate_normal(np.zeros(3), 0.1 + 0.1 * np.eye(3), 64)
IMAGES = (COLOURS[:, None, None] + RNG.normal(0, 0.1, (64, 4, 4, 3))).astype(np.float32)
CONCEPTS = pd.DataFrame(COLOURS[:, :2], columns=["red", "green"])
LABELS, IS_TEST = np.arange(64) % 2, np.arange(64) >= 32
BATCH = IMAGES[:5, :, :3]


def run_attribution(model, layers, **options):
    return attribute(model, IMAGES, CONCEPTS, layers, LABELS, IS_TEST, **options)


def compute_reference_logits(offsets=None, **options):
    return build_convolutional_model(NumpyBuilder(offsets), **options)(BATCH)


def test_adapter_returns_reference_activations_and_finite_difference_gradients(builder):
    reference = NumpyBuilder()
    build_convolutional_model(reference)(BATCH)
    activations = reference.outputs["inner"]
    sites = [("inner", pooling) for pooling in ("avg", "max", "none")]
    adapter = create_adapter(build_convolutional_model(builder), sites, [0])
    result = adapter.run_batch(BATCH, with_gradients=True)
    assert (adapter.class_count, adapter.output_indices, adapter.is_exclusive) == (3, [0, 1, 2], 1)
    assert {array.dtype.name for array in (*result.activations, *result.gradients)} == {"float32"}

    def compute_derivatives(direction):
        upper, lower = (compute_reference_logits({"inner": s * direction}) for s in (1e-6, -1e-6))
        return (upper - lower) / 2e-6

    baseline = np.minimum(activations.min((1, 2), keepdims=True), 0)
    weights = np.random.default_rng(0).normal(size=6)
    for index, reduce in enumerate([np.mean, np.max]):
        pooled = reduce(activations, (1, 2), keepdims=True)
        np.testing.assert_allclose(result.activations[index], pooled[:, 0, 0], atol=1e-5)
        uniform, proportional = np.moveaxis(result.gradients[index] @ weights, 2, 0)
        np.testing.assert_allclose(uniform, compute_derivatives(weights), atol=1e-4)
        direction = weights * (activations - baseline) / (pooled - baseline)
        np.testing.assert_allclose(proportional, compute_derivatives(direction), atol=1e-4)
    np.testing.assert_allclose(result.activations[2], activations, atol=1e-5)
    direction = np.random.default_rng(0).normal(size=activations.shape[1:])
    derivatives = np.tensordot(result.gradients[2][:, :, 0], direction, 3)
    np.testing.assert_allclose(derivatives, compute_derivatives(direction), atol=1e-4)

    for with_gradients in (True, False):
        single = adapter.run_batch(BATCH[3:4], with_gradients)
        np.testing.assert_allclose(single.logits, compute_reference_logits()[3:4], atol=1e-5)
        assert len(single.gradients) == 3 * with_gradients


@pytest.mark.parametrize(
    ("activate", "convert_logits", "is_exclusive"),
    [
        (lambda ops, x: ops.softmax(50 * x, -1), lambda z: 50 * z, True),  # saturated
        (lambda ops, x: ops.log_softmax(x, -1), lambda z: z, True),
        (lambda ops, x: ops.sigmoid(x), lambda z: z, False),
        (lambda ops, x: ops.sigmoid(x[:, 0]), lambda z: z[:, :1] * [-1, 1], False),
        (
            lambda ops, x: ops.mean(ops.sigmoid(x), 1),
            lambda z: logit(expit(z).mean(1))[:, None] * [-1, 1],
            False,
        ),
    ],
    ids=["softmax", "log_softmax", "sigmoids", "single_sigmoid", "averaged_sigmoids"],
)
def test_adapter_recovers_logits_and_their_gradients(
    builder, activate, convert_logits, is_exclusive
):
    adapter = create_adapter(build_convolutional_model(builder, activate), [("inner", "avg")], [0])
    result = adapter.run_batch(BATCH, with_gradients=True)
    adapter.validate_output_range()
    assert adapter.is_exclusive == is_exclusive
    expected, shifted = (convert_logits(compute_reference_logits({"inner": s})) for s in (0, 1e-7))
    np.testing.assert_allclose(result.logits, expected, atol=1e-4)
    derivatives = result.gradients[0][:, :, 0].sum(-1)
    np.testing.assert_allclose(derivatives, (shifted - expected) / 1e-7, rtol=1e-3, atol=1e-4)


def test_adapter_merges_the_unlabelled_classes_of_a_large_head(builder):
    model = build_convolutional_model(builder, class_count=30)
    adapter = create_adapter(model, [("inner", "avg")], [7, 0])
    logits = compute_reference_logits(class_count=30)
    expected = np.column_stack([logits[:, [0, 7]], logsumexp(np.delete(logits, [0, 7], 1), 1)])
    np.testing.assert_allclose(adapter.run_batch(BATCH, False).logits, expected, atol=1e-5)
    assert (adapter.class_count, adapter.output_indices) == (30, [0, 7])


@pytest.mark.parametrize(
    ("layer", "activate", "message"),
    [
        ("iner", lambda ops, x: x, "nearest names are inner"),
        ("twice", lambda ops, x: x, "returns 2 tensors"),
        ("unused", lambda ops, x: x, "no gradient"),
        ("inner", lambda ops, x: (x, x), "has 2 outputs"),
        ("inner", lambda ops, x: ops.stack([x, x], 1), "one score per class"),
        ("inner", lambda ops, x: (ops.softmax(x, -1) + ops.softmax(-x, -1)) / 2, "be recovered"),
        ("inner", lambda ops, x: 1 / (1 + ops.exp(-x)), "be recovered"),
        ("inner", lambda ops, x: x * float("nan"), "NaN"),
    ],
)
def test_attribute_rejects_unreadable_layers_and_outputs(builder, layer, activate, message):
    model = build_convolutional_model(builder, activate)
    with pytest.raises(InputError, match=message):
        adapter = create_adapter(model, [(layer, "avg")], [0])
        adapter.run_batch(BATCH, with_gradients=layer == "unused")
        adapter.validate_output_range()


def test_adapter_rejects_images_of_the_wrong_shape(builder):
    adapter = create_adapter(build_convolutional_model(builder), [("inner", "avg")], [0])
    with pytest.raises(InputError, match="rejects batches"):
        adapter.run_batch(IMAGES[..., :2], with_gradients=False)


def test_shuffled_adapter_changes_the_logits_but_not_the_model(builder):
    model = build_convolutional_model(builder)
    fingerprint = hash_weights(model)
    logits = create_adapter(model, [("inner", "avg")], [0], 0).run_batch(BATCH, False).logits
    assert np.abs(logits - compute_reference_logits()).max() > 0.1
    assert hash_weights(model) == fingerprint
    assert fingerprint != hash_weights(build_convolutional_model(builder, class_count=2))


def compute_true_effects(readout):
    logits = build_transformer(NumpyBuilder(), readout)(IMAGES)[IS_TEST, 0]
    predictors = np.column_stack([CONCEPTS[IS_TEST], np.ones(IS_TEST.sum())])
    return np.linalg.lstsq(predictors, logits)[0][:2] * CONCEPTS[~IS_TEST].std().to_numpy()


@pytest.mark.parametrize(
    ("readout", "expected_layouts"),
    [
        ("class_token", {"block2": ((0,), False)}),
        ("class_token_and_patches", {"block2": ((0,), True)}),
        ("mean", {}),
    ],
)
def test_default_pooling_is_exact_at_the_last_token_layer(
    builder, readout, expected_layouts, tmp_path
):
    model = build_transformer(builder, readout)
    result = run_attribution(model, "block2")
    assert result.vectors.token_layouts == expected_layouts
    scores = result.scores.query("pooling == 'avg' and label == 1")
    true_effects = compute_true_effects(readout)
    np.testing.assert_allclose(scores.effect, true_effects, atol=1e-4)
    assert scores.faithful.all()

    result.vectors.save(tmp_path / "vectors.npz")
    vectors = ConceptVectors.load(tmp_path / "vectors.npz")
    sensitivities = vectors.sensitivities(model, IMAGES[IS_TEST][:2]).query("pooling == 'avg'")
    expected = result.sensitivities.query("pooling == 'avg'").sensitivity[:8]
    np.testing.assert_allclose(sensitivities.sensitivity, expected, atol=1e-5)
    maps = vectors.maps(model, IMAGES[IS_TEST][:2], "block2", "avg")
    assert maps.shape == (2, 2, 2, 17)
    np.testing.assert_allclose(maps.sum(-1).ravel(), expected, atol=1e-5)


def test_faithful_is_false_if_averaging_the_class_token_reverses_the_ranking(builder, monkeypatch):
    def forward(layers, images):
        pixels = builder.ops.reshape(images, (-1, 16, 3))
        class_token = layers.summary(builder.ops.mean(pixels, 1))[:, None]
        tokens = builder.ops.concatenate([class_token, layers.embed(pixels)], 1)
        return layers.block(tokens + 10)[:, 0]

    layers = {
        "summary": builder.create_dense(np.array([[0.7], [1.0], [0]])),
        "embed": builder.create_dense(np.array([[1.0], [0.8], [0]])),
        "block": builder.create_identity(),
    }
    model = builder.build_model(forward, layers)
    scores = run_attribution(model, "block").scores.query("label == 1")
    expected = np.tile([0.7, 1] * CONCEPTS[~IS_TEST].std(), 2)
    np.testing.assert_allclose(scores.effect, expected, atol=0.02)
    assert scores.faithful.all()

    monkeypatch.setattr(tokens, "detect_token_layout", lambda gradients: tokens.TokenLayout())
    scores = run_attribution(model, "block", pooling="avg").scores.query("label == 1")
    assert np.diff(scores.effect) < 0 < np.diff(expected[:2])
    assert (scores.fidelity > 0.9).all()
    assert not scores.faithful.any()


@pytest.mark.parametrize(
    ("build_model", "layers"),
    [(build_convolutional_model, ["inner", "features"]), (build_transformer, ["block1", "block2"])],
)
def test_keras_and_pytorch_give_equal_scores_in_one_process(torch, build_model, layers):
    actual, expected = (
        run_attribution(
            build_model(builder), layers, pooling=("avg", "max", "none"), ridge=1, randomised=True
        )
        for builder in (TorchBuilder(torch), KerasBuilder())
    )
    for table in ("r2", "scores", "sensitivities", "cosines", "remainder"):
        pd.testing.assert_frame_equal(
            getattr(actual, table), getattr(expected, table), rtol=1e-3, atol=2e-3
        )


if keras.backend.backend() != "jax":

    def test_contract_holds_on_the_jax_backend():
        """Keras selects its backend on import, so this takes another process."""
        result = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", __file__, "-k", "keras"],
            # Optimising these small graphs takes longer than running them.
            env=os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
