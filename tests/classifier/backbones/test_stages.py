import keras
import numpy as np

from ropml.classifier import saved
from ropml.classifier.backbones.stages import build_fused_model, chain_layers
from ropml.classifier.freezing import freeze_batch_normalisation, select_last_frozen_layer
from ropml.classifier.inputs import InputSpec


def test_fused_model_can_be_saved_and_resumed_from_a_cut_layer(tmp_path):
    keras.utils.set_random_seed(0)
    normalization = keras.layers.BatchNormalization()
    layers = [
        keras.layers.Conv2D(4, 2, 2, name="first"),
        normalization,
        keras.layers.Conv2D(16, 2, 2, name="second"),
    ]
    spec = InputSpec("fused", 8)
    rgb_model = chain_layers(layers, (8, 8, 3), class_count=2, seed=0, name="small")
    model = build_fused_model(rgb_model, ["first", "second"], spec, seed=0)
    inputs = np.random.default_rng(0).uniform(0, 255, (3, *spec.shape)).astype(np.float32)
    freeze_batch_normalisation(model, inputs, has_random_weights=True)
    assert not normalization.trainable and normalization.moving_mean.numpy().any()

    expected = model(inputs)
    cut_tensor = select_last_frozen_layer(model, "first").output
    activations = keras.Model(model.input, cut_tensor)(inputs)
    np.testing.assert_array_equal(keras.Model(cut_tensor, model.output)(activations), expected)
    model.save(tmp_path / "classifier.keras")
    np.testing.assert_array_equal(saved.load(tmp_path / "classifier.keras")(inputs), expected)
