"""The behaviour that every `Backbone` must have."""

import hashlib

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file

from ropml import InputError
from ropml.classifier import saved
from ropml.classifier.backbones import inception_weights
from ropml.classifier.backbones.protocol import has_random_weights
from ropml.classifier.freezing import freeze_batch_normalisation, select_last_frozen_layer
from ropml.classifier.inputs import InputSpec
from ropml.classifier.registry import (
    BACKBONES,
    build_network,
    get_backbone,
    load_initial_weights,
    select_probe_layers,
)

SPEC = InputSpec("colour", 84)
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, *SPEC.shape)).astype(np.float32)
FIRST_KERNEL_NAMES = {
    "timm/resnet18.a1_in1k": "conv1.weight",
    "timm/efficientnet_b0.ra_in1k": "conv_stem.weight",
    "facebook/dinov2-small": "embeddings.patch_embeddings.projection.weight",
}


# VGG16 takes BGR.
@pytest.fixture(scope="module", params=[*BACKBONES, "MobileNet", "VGG16", *FIRST_KERNEL_NAMES])
def name(request, download):
    if request.param in FIRST_KERNEL_NAMES:
        download(request.param)
    return request.param


@pytest.fixture(scope="module")
def build_random(name):
    weights, provenance = load_initial_weights(name, "random")
    assert has_random_weights(weights) and provenance.kind == "random"
    return lambda seed=0, spec=SPEC, **options: build_network(
        name, weights, 3, seed, spec=spec, **options
    )


@pytest.fixture(scope="module")
def model(build_random):
    return build_random()


@pytest.fixture
def weights_path(name, request, download, tmp_path):
    """A path in the backbone's format, its file, and its first kernel from another reader."""
    if name == "inception_v1":
        import onnx

        path = request.getfixturevalue("shared") / "weights" / "inception-v1-9.onnx"
        tensors = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
        bgr_kernel = onnx.numpy_helper.to_array(tensors["conv1/7x7_s2_w_0"])
        return path, path, bgr_kernel[:, ::-1].transpose(2, 3, 1, 0)
    if name in FIRST_KERNEL_NAMES:
        path = download(name) / "model.safetensors"
        return path.parent, path, load_file(path)[FIRST_KERNEL_NAMES[name]].transpose(2, 3, 1, 0)
    path = tmp_path / "reference.weights.h5"
    keras.utils.set_random_seed(1)
    constructor = getattr(keras.applications, name)
    reference = constructor(include_top=False, weights=None, input_shape=(224, 224, 3))
    reference.save_weights(path)
    return path, path, reference.get_weights()[0]


def get_first_kernel(model):
    return next(weight for weight in model.get_weights() if weight.ndim == 4)


def test_build_model_ends_in_the_classification_head(model):
    assert (model.input_shape, model.output_shape) == ((None, 84, 84, 3), (None, 3))
    assert [layer.name for layer in model.layers[-2:]] == ["pooled", "logits"]
    assert model.layers[-1].activation is keras.activations.linear
    assert [weight.shape[-1] for weight in model.get_weights()[-2:]] == [3, 3]


def test_build_model_random_weights_depend_on_the_seed(build_random, model):
    other = build_random(seed=1)
    assert not np.array_equal(get_first_kernel(model), get_first_kernel(other))
    assert not np.array_equal(model.get_weights()[-2], other.get_weights()[-2])


def test_build_model_in_mixed_precision_keeps_the_weights_names_and_float32_logits(
    name, build_random, model
):
    mixed_model = build_random(precision="mixed_float16")
    probe_layer = mixed_model.get_layer(select_probe_layers(name, model)[-1])
    assert (probe_layer.output.dtype, mixed_model.output.dtype) == ("float16", "float32")
    assert [layer.name for layer in mixed_model.layers] == [layer.name for layer in model.layers]
    assert all(map(np.array_equal, mixed_model.get_weights(), model.get_weights()))
    assert keras.config.dtype_policy().name == "float32"


def test_load_weights_gives_the_model_the_files_values(name, weights_path):
    path, file_path, expected_kernel = weights_path
    weights = get_backbone(name).load_weights(path)
    assert weights.sha256 == hashlib.sha256(file_path.read_bytes()).hexdigest()
    assert weights.kind == ("imagenet" if weights.sha256 == inception_weights.SHA256 else "file")
    first_kernel = get_first_kernel(build_network(name, weights.arrays, 3, 0))
    np.testing.assert_array_equal(first_kernel, expected_kernel)


@pytest.mark.parametrize("content", [None, b"corrupt"])
def test_load_weights_names_an_unreadable_file(name, content, tmp_path):
    path = file_path = tmp_path / "invalid.weights.h5"
    if name in FIRST_KERNEL_NAMES:
        path.mkdir()
        file_path = path / "model.safetensors"
    if content:
        file_path.write_bytes(content)
    with pytest.raises(InputError, match=r"invalid\.weights\.h5"):
        get_backbone(name).load_weights(path)


def test_select_probe_layers_returns_five_spatial_layers_in_graph_order(name, model):
    layers = list(map(model.get_layer, select_probe_layers(name, model)))
    indices = list(map(model.layers.index, layers))
    assert len(layers) == 5 and indices == sorted(set(indices))
    assert all(len(layer.output.shape) == 4 and layer.output.shape[-1] > 3 for layer in layers)


def test_model_has_a_cut_layer_that_leaves_a_third_trainable(model):
    cut_layer = select_last_frozen_layer(model, "auto")
    trainable_model = keras.Model(cut_layer.output, model.output)
    assert 1 / 3 <= trainable_model.count_params() / model.count_params() < 1


def test_fused_model_pools_the_photo_the_map_and_the_measures(name, build_random, model):
    spec = InputSpec("fused", SPEC.size)
    fused_model = build_random(spec=spec)
    levels = np.broadcast_to([96, 128, 160, 192, 224], (*spec.shape[:2], 5))
    inputs = np.dstack([IMAGES[0], IMAGES[1, ..., 0], levels])[None]
    features, expected = (
        np.asarray(keras.Model(network.input, network.layers[-2].output)(batch)).ravel()
        for network, batch in (
            (fused_model, inputs),
            (model, np.stack([IMAGES[0], IMAGES[1][..., [0, 0, 0]]])),
        )
    )
    tolerance = 1e-4 * abs(expected).max()
    np.testing.assert_allclose(features[: len(expected)], expected, atol=tolerance)
    np.testing.assert_allclose(features[len(expected) :].reshape(-1, 5), [[-1, 0, 1, 2, 3]] * 32)
    assert len(select_probe_layers(name, fused_model)) == 5
    frozen_names = [select_last_frozen_layer(item, "auto").name for item in (fused_model, model)]
    assert frozen_names[0] == frozen_names[1]


# Last, because estimating the batch statistics changes `model`.
def test_model_gives_the_same_logits_after_saving_and_loading(model, tmp_path):
    freeze_batch_normalisation(model, IMAGES, has_random_weights=True)
    expected = np.asarray(model(IMAGES))
    assert abs(expected[0] - expected[1]).max() > 1e-4
    model.save(tmp_path / "classifier.keras")
    np.testing.assert_array_equal(saved.load(tmp_path / "classifier.keras")(IMAGES), expected)
