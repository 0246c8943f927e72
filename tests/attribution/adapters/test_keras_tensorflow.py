"""Sensitivities against finite differences, for each Keras model architecture."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from scipy.special import logit

from ropml import InputError
from ropml.attribution import ConceptVectors, attribute
from ropml.attribution.adapters import create_adapter

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(16, 4, 4, 2)).astype(np.float32)
CONCEPTS = pd.DataFrame({"bright": IMAGES.mean(axis=(1, 2, 3))})
IS_TEST = np.arange(16) >= 12


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second, self.head = build_conv("inner"), build_conv(), layers.Dense(3)

    def build(self, shape):
        self.call(keras.ops.zeros((1, *shape[1:])))

    def call(self, x):
        x = self.first(x)
        return keras.ops.softmax(self.head(keras.ops.mean(x + self.second(x), axis=(1, 2))))


@keras.saving.register_keras_serializable("tests")
class Compiled(Subclassed):
    @tf.function
    def call(self, x):
        return super().call(x)


class Branching(keras.Layer):
    @tf.function
    def call(self, x):
        if tf.reduce_max(x) > 100:
            x = x / 255
        return x


class TwoInputs(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = build_conv("inner")

    def call(self, inputs):
        images, ages = inputs
        return keras.ops.mean(self.inner(images), axis=(1, 2)) + ages


def merge_heads(merge, units=1, activation="sigmoid"):
    image = keras.Input((4, 4, 2))
    features = layers.Flatten()(build_conv("inner")(image))
    return keras.Model(image, merge([layers.Dense(units, activation)(features) for _ in range(2)]))


def build_conv(name=None):
    return layers.Conv2D(3, 3, padding="same", activation="tanh", name=name)


def build_sequential(*model_layers):
    return keras.Sequential([keras.Input((4, 4, 2)), *model_layers])


def build_top_layers(*head):
    return [build_conv(), layers.GlobalAveragePooling2D(), *head]


def build_skip_model():
    image = keras.Input((4, 4, 2))
    skip_input = build_conv()(image)
    merged = skip_input + build_conv()(build_conv("inner")(skip_input))
    return keras.Model(image, layers.Dense(3, "softmax")(layers.Flatten()(merged)))


def build_frozen_backbone_model():
    image = keras.Input((4, 4, 2))
    features = layers.Dropout(0.5)(layers.BatchNormalization()(build_conv("inner")(image)))
    backbone = keras.Model(image, features, name="backbone", trainable=False)
    return build_sequential(backbone, *build_top_layers(layers.Dense(3), layers.Softmax()))


def build_dense_model():
    hidden = [layers.Dense(4, "tanh", name="inner"), layers.Dense(4, "tanh")]
    return build_sequential(layers.Flatten(), *hidden, layers.Dense(3))


MODELS = {  # builder and output type
    "skip": (build_skip_model, "softmax"),
    "frozen_backbone": (build_frozen_backbone_model, "softmax"),
    "subclassed": (Subclassed, "softmax"),
    "sigmoid": (
        lambda: build_sequential(
            build_conv("inner"), *build_top_layers(layers.Dense(1, "sigmoid"))
        ),
        "sigmoid",
    ),
    "compiled": (Compiled, "softmax"),
    "averaged_sigmoids": (lambda: merge_heads(layers.Average()), "sigmoid"),
    "dense": (build_dense_model, "logits"),
}


def compute_perturbed_logits(model, output_type, perturbation):
    """Add `perturbation` to the layer's output and return the logits (softmax: up to a shift)."""
    (layer,) = (layer for layer in model._flatten_layers() if layer.name == "inner")
    activation = layer.activation
    layer.activation = lambda x: activation(x) + perturbation
    tf.config.run_functions_eagerly(True)  # a cached trace would ignore `perturbation`
    output = np.asarray(model(IMAGES[IS_TEST]), float)
    tf.config.run_functions_eagerly(False)
    layer.activation = activation
    if output_type == "sigmoid":
        return np.log(output / (1 - output)) * [-1, 1]
    return np.log(output) if output_type == "softmax" else output


@pytest.mark.parametrize("model_name", MODELS)
def test_sensitivities_match_finite_differences_before_and_after_reloading(model_name, tmp_path):
    keras.utils.set_random_seed(0)
    build, output_type = MODELS[model_name]
    model = build()
    original_output = np.asarray(model(IMAGES))
    result = attribute(
        model, IMAGES, CONCEPTS, "inner", np.arange(16) % 2, IS_TEST, pooling=("avg", "max", None)
    )
    np.testing.assert_array_equal(model(IMAGES), original_output)
    assert not tf.config.functions_run_eagerly()
    assert not any("call" in vars(layer) for layer in model._flatten_layers())

    for (_, pooling), (vector,) in result.vectors.directions.items():
        step = 0.01 * (vector.reshape(4, 4, 3) if vector.size > 4 else vector)
        expected_gradients = (
            compute_perturbed_logits(model, output_type, step)
            - compute_perturbed_logits(model, output_type, -step)
        ) / 0.02
        rows = result.sensitivities[result.sensitivities.pooling == pooling]
        error = rows.sensitivity.to_numpy().reshape(4, -1) - expected_gradients
        shift = error.mean(axis=1, keepdims=True) if output_type == "softmax" else 0
        assert np.abs(error - shift).max() < 1e-3 < 0.05 * np.abs(expected_gradients).max()

    model.save(tmp_path / "model.keras")
    reloaded = result.vectors.sensitivities(
        keras.saving.load_model(tmp_path / "model.keras"), IMAGES[IS_TEST]
    )
    np.testing.assert_allclose(reloaded.sensitivity, result.sensitivities.sensitivity, atol=1e-5)


def run_attribution(model, layer, labels=(0, 1), **options):
    return attribute(model, IMAGES, CONCEPTS, layer, np.tile(labels, 8), IS_TEST, **options)


def test_attribute_explains_only_labelled_classes_of_a_large_head():
    model = build_sequential(
        layers.Identity(name="inner"), layers.GlobalAveragePooling2D(), layers.Dense(1000)
    )
    result = run_attribution(model, "inner", labels=(7, 900), pooling="avg")
    (vector,) = result.vectors.directions["inner", "avg"]
    assert result.scores.label.tolist() == [7, 900]
    expected = vector @ model.get_weights()[0][:, [7, 900]]
    np.testing.assert_allclose(result.sensitivities.sensitivity[:2], expected, rtol=1e-4)
    np.testing.assert_allclose(
        result.scores.fidelity, 1, atol=0.01
    )  # the merged logit is nonlinear


def test_attribute_pools_spatial_axes_of_channels_first_layers():
    pool = layers.GlobalAveragePooling2D("channels_first")
    result = run_attribution(
        build_sequential(layers.Identity(name="inner"), pool, layers.Dense(2)), "inner"
    )
    assert result.vectors.directions["inner", "avg"].shape == (1, 4)


def test_attribute_rejects_unreadable_layers():
    shared = build_conv("twice")
    left, right = (keras.Sequential([build_conv("block")], name=name) for name in ("left", "right"))
    image = keras.Input((4, 4, 2))
    features = layers.Flatten()(shared(shared(right(left(image)))))
    model = keras.Model(image, layers.Dense(2, "softmax", name="head")(features))
    for layer, message in {
        "blok": "nearest names are block",
        "block": "left/block, right/block",
        "twice": "returns 2 tensors",
        "head": "no gradient",
    }.items():
        with pytest.raises(InputError, match=message):
            run_attribution(model, layer)
    assert run_attribution(model, "left/block").scores.tcav.notna().all()


def test_attribute_rejects_averaged_softmax_outputs():
    image = keras.Input((4, 4, 2))
    features = layers.Flatten(name="inner")(image)
    heads = [layers.Dense(2, "softmax")(features) for _ in range(2)]
    with pytest.raises(InputError, match="logits cannot be recovered"):
        run_attribution(keras.Model(image, layers.Average()(heads)), "inner")


def read_logits(model):
    adapter = create_adapter(model, [("inner", "avg")], [0])
    logits = adapter.run_batch(IMAGES, with_gradients=False).logits
    adapter.validate_output_range()
    return logits


@pytest.mark.parametrize(
    ("merge", "units", "activation"),
    [
        (layers.Average(), 3, "sigmoid"),
        (layers.Maximum(), 1, "sigmoid"),
        (layers.Concatenate(), 1, "sigmoid"),
        (lambda heads: 0.3 * heads[0] + 0.7 * (1 - heads[1]), 1, "sigmoid"),
        (lambda heads: keras.ops.mean(keras.ops.stack(heads, 1), 1), 1, "sigmoid"),
        (lambda heads: heads[0][:, 1:], 2, "softmax"),
    ],
)
def test_adapter_converts_merged_probabilities_to_log_odds(merge, units, activation):
    keras.utils.set_random_seed(0)
    model = merge_heads(merge, units, activation)
    expected = logit(np.asarray(model(IMAGES)))
    np.testing.assert_allclose(read_logits(model)[:, -expected.shape[1] :], expected, atol=1e-4)


@pytest.mark.parametrize("activation", [None, "swish", "tanh"])
def test_adapter_keeps_averaged_logits(activation):
    keras.utils.set_random_seed(0)
    model = merge_heads(layers.Average(), 2, activation)
    np.testing.assert_allclose(read_logits(model), model(IMAGES), atol=1e-5)


@pytest.mark.parametrize(
    ("merge", "activation", "message"),
    [
        (layers.Add(), "sigmoid", "log-odds need"),
        (layers.Average(), lambda x: keras.ops.sigmoid(x + 30), "log-odds need"),
        (layers.Average(), "hard_sigmoid", "logits cannot be recovered"),
        (layers.Average(), lambda x: 1 / (1 + keras.ops.exp(-x)), "logits cannot be recovered"),
    ],
)
def test_attribute_rejects_probabilities_without_log_odds(merge, activation, message):
    keras.utils.set_random_seed(0)
    with pytest.raises(InputError, match=message):
        run_attribution(merge_heads(merge, 1, activation), "inner")


def test_adapter_traces_autograph_branches_outside_the_layer():
    model = build_sequential(Branching(), build_conv("inner"), *build_top_layers(layers.Dense(2)))
    np.testing.assert_allclose(read_logits(model), model(IMAGES), atol=1e-5)


def test_adapter_rejects_autograph_branches_around_the_layer():
    class BranchingModel(Subclassed):
        @tf.function
        def call(self, x):
            if tf.reduce_max(x) > 100:
                x = x / 255
            return Subclassed.call(self, x)

    model = BranchingModel()
    model(IMAGES)
    with pytest.raises(InputError, match="branches or loops"):
        read_logits(model)


def test_attribute_rejects_models_with_two_inputs():
    ages, subclassed = np.ones((16, 1), np.float32), TwoInputs()
    subclassed([IMAGES, ages])
    inputs = [keras.Input((4, 4, 2)), keras.Input((1,))]
    for model in (subclassed, keras.Model(inputs, subclassed(inputs))):
        for images in (IMAGES, [IMAGES, ages], {"image": IMAGES, "age": ages}):
            with pytest.raises(InputError, match="has 2 inputs"):
                attribute(model, images, CONCEPTS, "inner", np.arange(16) % 2, IS_TEST)


@pytest.mark.parametrize("model", ["model.keras", None, np.mean, tf.Module()])
def test_attribution_rejects_other_objects_as_models(model):
    with pytest.raises(InputError, match="must be a Keras 3 model"):
        run_attribution(model, "inner")
    with pytest.raises(InputError, match="must be a Keras 3 model"):
        ConceptVectors([], [], [], {}, {}, "").sensitivities(model, IMAGES)


@pytest.mark.parametrize(("strides", "padding"), [(1, "same"), (2, "same"), (1, "valid")])
def test_shared_max_pool_gradient_equals_tensorflows_with_ties(strides, padding, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    pool = layers.MaxPooling2D(3, strides, padding)
    model = build_sequential(layers.Identity(name="inner"), pool, layers.Flatten(), layers.Dense(2))
    images = tf.constant(IMAGES.round())
    with tf.GradientTape() as tape:
        tape.watch(images)
        logits = model(images)[:, 1]
    adapter = create_adapter(model, [("inner", "none")], [0])
    (gradients,) = adapter.run_batch(images.numpy(), with_gradients=True).gradients
    np.testing.assert_allclose(gradients[:, 1, 0], tape.gradient(logits, images), atol=1e-6)
