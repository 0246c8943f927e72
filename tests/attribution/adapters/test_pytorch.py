"""The cases that only PyTorch has. test_contract.py holds the rest."""

from collections import OrderedDict, namedtuple

import numpy as np
import pandas as pd
import pytest

from ropml import InputError
from ropml.attribution import attribute
from ropml.attribution.adapters import create_adapter, hash_weights

IMAGES = np.random.default_rng(0).normal(size=(24, 3, 6, 6)).astype(np.float32)
CONCEPTS = pd.DataFrame({"red": IMAGES[:, 0].mean(axis=(1, 2))})
LABELS, IS_TEST = np.arange(24) % 2, np.arange(24) >= 12


@pytest.fixture
def nn(torch):
    torch.manual_seed(0)
    return torch.nn


@pytest.fixture
def create_module(nn):
    """Return a module that calls `function(x, *submodules)`."""

    class FunctionModule(nn.ModuleList):
        def forward(self, x):
            return self.function(x, *self)

    def create_module(function, *submodules):
        module = FunctionModule(submodules)
        module.function = function
        return module

    return create_module


@pytest.fixture
def model(nn):
    layers = OrderedDict(conv=nn.Conv2d(3, 6, 3, padding=1), norm=nn.BatchNorm2d(6), relu=nn.ReLU())
    layers |= {"dropout": nn.Dropout(), "pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
    return nn.Sequential(layers | {"head": nn.Linear(6, 2)})


def run_batch(model, layer, pooling="none", images=IMAGES):
    return create_adapter(model, [(layer, pooling)], [0]).run_batch(images, with_gradients=True)


def assert_results_equal(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual.logits, expected.logits, atol=tolerance)
    np.testing.assert_allclose(actual.activations, expected.activations, atol=tolerance)
    np.testing.assert_allclose(actual.gradients, expected.gradients, atol=tolerance)


def test_adapter_evaluates_a_training_model_and_restores_it(torch, model):
    model.dropout.eval()
    model.conv.requires_grad_(False)
    fingerprint = hash_weights(model)
    logits = run_batch(model, "conv").logits
    with pytest.raises(InputError, match="rejects batches"):
        run_batch(model, "conv", images=IMAGES[:, :2])
    assert [module.training for module in model] == [module != model.dropout for module in model]
    assert [value.requires_grad for value in model.parameters()] == [False] * 2 + [True] * 4
    assert all(value.grad is None for value in model.parameters())
    assert not any(module._forward_hooks for module in model.modules())
    assert hash_weights(model) == fingerprint  # includes the batch statistics
    np.testing.assert_allclose(logits, model.eval()(torch.tensor(IMAGES)).detach(), atol=1e-6)


@pytest.mark.parametrize("layer", ["norm", "relu"])
def test_in_place_operations_change_no_result(model, create_module, layer):
    expected, images = run_batch(model, layer), IMAGES * 2
    model.relu.inplace = True
    wrapped = create_module(lambda x, model: model(x.div_(2)).sigmoid_(), model)
    assert_results_equal(run_batch(wrapped, layer, images=images), expected)
    np.testing.assert_array_equal(images, IMAGES * 2)


def test_frozen_parameters_and_inference_mode_change_no_result(torch, model, create_module):
    def run_frozen_backbone(x, model):
        with torch.no_grad():
            x = model[:3](x)
        return model[3:](x)

    expected = run_batch(model, "relu")
    with torch.inference_mode():
        assert_results_equal(run_batch(model.requires_grad_(False), "relu"), expected)
    frozen = create_module(run_frozen_backbone, model)
    assert_results_equal(run_batch(frozen, "relu"), expected)
    with pytest.raises(InputError, match="no_grad"):
        run_batch(frozen, "conv")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("bfloat16", 0.03)])
def test_adapter_uses_the_dtype_of_the_model(torch, model, dtype, tolerance):
    expected, fingerprint = run_batch(model, "conv"), hash_weights(model)
    assert_results_equal(run_batch(model.to(getattr(torch, dtype)), "conv"), expected, tolerance)
    assert hash_weights(model) != fingerprint


def test_adapter_reads_wrapped_models_and_structured_outputs(nn, model, create_module):
    expected = run_batch(model, "conv")
    named_output = namedtuple("Output", ["auxiliary", "logits"])
    for wrapped in (
        nn.DataParallel(model),
        create_module(lambda x, model: (model(x), None), model),
        create_module(lambda x, model: {"hidden": x, "logits": model(x)}, model),
        create_module(lambda x, model: named_output(x, model(x)), model),
        create_module(lambda x, model: model(x).squeeze().softmax(-1).float(), model),
    ):
        assert_results_equal(run_batch(wrapped, "conv"), expected)
        assert run_batch(wrapped, "conv", images=IMAGES[:1]).logits.shape == (1, 2)


def test_final_activation_is_rejected_as_a_layer(nn, model):
    with pytest.raises(InputError, match="no gradient"):
        run_batch(model.append(nn.Sigmoid()), "7")


def test_adapter_finds_the_channel_axis_of_each_layer(torch, nn, create_module):
    def concatenate_channels(x, conv):
        return torch.cat([x, conv(x)], 1)

    model = nn.Sequential(
        nn.Identity(),
        create_module(concatenate_channels, nn.Conv2d(3, 6, 1)),  # as many channels as columns
        create_module(lambda x, conv: conv(x).permute(0, 2, 3, 1), nn.Conv2d(9, 4, 1)),
        nn.Linear(4, 5),
        create_module(lambda x, norm: norm(x).permute(0, 3, 1, 2), nn.LayerNorm(5)),
        create_module(lambda x, conv: conv(x).flatten(2), nn.Conv2d(5, 7, 1)),
        create_module(lambda x: x.transpose(1, 2)),
        nn.Flatten(),
        nn.Linear(36 * 7, 2),
    )
    adapter = create_adapter(model, [(str(index), "none") for index in range(7)], [0])
    shapes = [array.shape[1:] for array in adapter.run_batch(IMAGES, False).activations]
    assert shapes == [(6, 6, 3), (6, 6, 9), (6, 6, 4), (6, 6, 5), (6, 6, 5), (36, 7), (36, 7)]


def test_one_dimensional_convolutions_are_pooled_over_positions(torch, nn):
    model = nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 34, 2))
    expected = model[:2](torch.tensor(IMAGES)).mean(2).detach()
    np.testing.assert_allclose(run_batch(model, "1", "avg").activations[0], expected, atol=1e-6)


@pytest.mark.parametrize("batch_first", [True, False])
def test_attribute_reads_attention_tuples_in_either_axis_order(
    torch, nn, create_module, batch_first
):
    def forward(x, embed, block, head):
        patches = embed(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([patches, torch.ones_like(patches[:, :1])], 1)  # the class token is last
        tokens = block(tokens) if batch_first else block(tokens.transpose(0, 1)).transpose(0, 1)
        return head(tokens[:, -1])

    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    model = create_module(forward, nn.Conv2d(3, 8, 2, 2), block, nn.Linear(8, 1))
    result = attribute(model, IMAGES, CONCEPTS, ["self_attn", "1"], LABELS, IS_TEST)
    assert result.vectors.token_layouts == dict.fromkeys(["self_attn", "1"], ((-1,), False))
    np.testing.assert_allclose(result.scores.query("layer == '1'").fidelity, 1, atol=1e-5)


def test_attribute_accepts_tensors_data_loaders_and_channels_last_images(torch, model):
    def compute_scores(images):
        return attribute(model, images, CONCEPTS, "conv", LABELS, IS_TEST).scores

    dataset = torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
    expected = compute_scores(IMAGES)
    for images in (
        torch.tensor(IMAGES, requires_grad=True),
        torch.utils.data.DataLoader(dataset, batch_size=12),
        IMAGES.transpose(0, 2, 3, 1),
    ):
        pd.testing.assert_frame_equal(compute_scores(images), expected)
    with pytest.raises(InputError, match="shuffled"):
        compute_scores(torch.utils.data.DataLoader(dataset, batch_size=12, shuffle=True))
