import keras
import pytest

from ropml.stages.attribute import _can_reuse_activations


def build_model():
    layers = [keras.layers.BatchNormalization(name="hidden"), keras.layers.Dense(2, name="logits")]
    return keras.Sequential([keras.Input((3,)), *layers])


@pytest.mark.parametrize(
    ("changed_layer", "probe_layer", "expected"),
    [("logits", "hidden", True), ("hidden", "hidden", False), ("logits", "logits", False)],
)
def test_sharing_requires_equal_weights_up_to_the_probe_layer(changed_layer, probe_layer, expected):
    models = [build_model() for _ in range(3)]
    weight = models[-1].get_layer(changed_layer).weights[-1]  # in `hidden`, the moving variance
    weight.assign(weight + 1e-3)
    assert _can_reuse_activations(models, [probe_layer]) == expected
