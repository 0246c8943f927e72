"""Converted graphs against closed forms and against Keras, and their storage."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

from ropml.attribution.adapters import create_adapter
from ropml.attribution.adapters.gradient_graph import convert_gradients
from ropml.onnx_conversion import ConversionError, convert_function, convert_model
from ropml.onnx_networks import OnnxNetwork, embed_graphs, read_embedded_graph
from ropml.segmentation.bundled_weights import WEIGHTS_BY_NAME
from ropml.segmentation.graphs import read_graphs
from ropml.segmentation.network import load_networks

IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 12, 12, 3)).astype(np.float32)


def build_model(seed):
    """It has strided, unpadded and even kernels, and overlapping pooling windows."""
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(IMAGES.shape[1:]),
            layers.Conv2D(4, 3, padding="same", activation="relu", name="probed"),
            layers.MaxPooling2D(3, 1, "same"),
            layers.Conv2D(5, (3, 5), padding="same", activation="relu"),
            layers.Conv2D(6, 2, padding="same"),
            layers.Conv2D(7, 4, strides=2, activation="relu"),
            layers.MaxPooling2D(3, 2, "same"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3),
        ]
    )


def convert_to_network(model):
    return OnnxNetwork(convert_model(model).SerializeToString())


def test_convert_function_stores_the_weights():
    scales = np.float32([2, 3, 5])
    graph = convert_function(
        lambda x, weights: [x * weights[0], tf.reduce_sum(x, 1)], (None, 3), [scales]
    )
    network = pickle.loads(pickle.dumps(OnnxNetwork(graph.SerializeToString())))
    products, sums = network.compute_outputs(np.array([[1, 2, 3], [0, 1, 0]]))
    assert (products.tolist(), sums.tolist()) == ([[2, 6, 15], [0, 3, 0]], [6, 1])


def test_convert_model_converts_the_exact_gelu_of_transformers():
    values = keras.Input((3,))
    network = convert_to_network(keras.Model(values, keras.activations.gelu(values)))
    # x times the standard normal distribution function
    assert network(np.array([[-1, 0, 2]]))[0] == pytest.approx([-0.158655, 0, 1.9545], abs=1e-5)


def test_convert_model_gives_each_model_of_an_architecture_its_own_weights():
    model = build_model(0)
    for seed in (1, 2):
        model.set_weights(build_model(seed).get_weights())
        assert convert_to_network(model)(IMAGES) == pytest.approx(model(IMAGES).numpy(), abs=1e-3)


def test_convert_model_gives_equal_bytes_whatever_the_layer_names():
    first, second = build_model(0), build_model(0)
    assert first.layers[-1].name != second.layers[-1].name
    assert convert_to_network(first).graph == convert_to_network(second).graph


@pytest.mark.parametrize(
    ("operation", "message"),
    [(tf.math.lgamma, "cannot"), (lambda x: x * tf.random.uniform(tf.shape(x)), "differs")],
)
def test_convert_function_rejects_a_graph_that_is_not_equivalent(operation, message):
    with pytest.raises(ConversionError, match=message):
        convert_function(lambda x, _: [operation(x)], (None, 3), [])


def test_convert_gradients_matches_tensorflow():
    model = build_model(3)
    network = OnnxNetwork(convert_gradients(model, "probed").SerializeToString())
    expected = create_adapter(model, [("probed", "none")], range(3)).run_batch(IMAGES, True)
    for index, image in enumerate(IMAGES):
        (logits,), (gradients,) = network.compute_outputs(image[None])
        assert logits == pytest.approx(expected.logits[index], abs=1e-3)
        assert gradients.any()
        assert gradients == pytest.approx(expected.gradients[0][index, :, 0], abs=1e-6)


def test_embedded_graph_is_ignored_by_keras_and_dropped_on_saving(tmp_path):
    model, path = build_model(0), tmp_path / "model.keras"
    model.save(path)
    embed_graphs(path, {"classifier": b"graph"})
    assert read_embedded_graph(path, "classifier") == b"graph"
    loaded = keras.saving.load_model(path)
    assert np.array_equal(loaded(IMAGES), model(IMAGES))
    loaded.save(path)
    assert read_embedded_graph(path, "classifier") is None


@pytest.mark.parametrize("path", WEIGHTS_BY_NAME.values(), ids=WEIGHTS_BY_NAME)
def test_bundled_graphs_match_their_keras_networks(path):
    graphs = read_graphs(path)
    for network in load_networks(path):
        shape = (1, 48, 80, network.input_shape[-1])
        batch = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        actual = OnnxNetwork(graphs[network.name])(batch)
        assert actual == pytest.approx(network(batch).numpy(), abs=1e-3)
