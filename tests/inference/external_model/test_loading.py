"""Model files give their logits, whatever they end in, and run no code."""

import os

import keras
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ropml import InputError
from ropml.inference.external_model.loading import convert_to_logits, load_model_file

IMAGES = np.random.default_rng(0).uniform(0, 1, (5, 3, 4, 4)).astype(np.float32)
KERNEL = np.array([[40, -1], [0, 2], [1, -20]], np.float32)  # a softmax of these saturates
LOGITS = IMAGES.mean((2, 3)) @ KERNEL


def write_onnx(path, *operators, batch_size="N", kernel=KERNEL, first_operator=("Mul", 1)):
    """Write a linear model of the mean colour. Each of `operators` takes the previous result."""
    constants = {"kernel": kernel, "operand": np.float32(first_operator[1])}
    nodes = [
        helper.make_node(first_operator[0], ["images", "operand"], ["scaled"]),
        helper.make_node("ReduceMean", ["scaled"], ["colours"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["colours", "kernel"], ["0"]),
    ]
    for index, name in enumerate(operators):
        arguments = [str(index)] * (2 if name == "Mean" else 1)
        nodes.append(helper.make_node(name, arguments, [str(index + 1)]))
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [batch_size, 3, "H", 4])],
        [helper.make_tensor_value_info(str(len(operators)), onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def compute_logits(path, declared_type=None):
    return convert_to_logits(load_model_file(path).compute_scores(IMAGES), declared_type)


@pytest.mark.parametrize("batch_size", ["N", 1, 4])
@pytest.mark.parametrize(
    "operators", [(), ("Softmax", "Identity"), ("LogSoftmax",), ("Softmax", "Mean")]
)
def test_onnx_file_gives_log_odds_at_any_batch_size(tmp_path, operators, batch_size):
    path = write_onnx(tmp_path / "model.onnx", *operators, batch_size=batch_size)
    np.testing.assert_allclose(np.diff(compute_logits(path)), np.diff(LOGITS), rtol=1e-5)
    assert load_model_file(path).input_shape == (3, None, 4)


@pytest.mark.parametrize(
    ("operators", "factor"), [((), 1), (("Sigmoid",), 1), (("Sigmoid", "Mean"), 0.1)]
)
def test_single_output_is_the_log_odds_of_the_second_class(tmp_path, operators, factor):
    path = write_onnx(tmp_path / "model.onnx", *operators, kernel=factor * KERNEL[:, :1])
    np.testing.assert_allclose(np.diff(compute_logits(path)), factor * LOGITS[:, :1], rtol=1e-4)


def test_ambiguous_outputs_need_the_output_type(tmp_path):
    path = write_onnx(tmp_path / "model.onnx", "HardSigmoid", kernel=KERNEL[:, :1] / 20)
    with pytest.raises(InputError, match="Give --output-type"):
        compute_logits(path)
    odds = np.exp(np.diff(compute_logits(path, "probabilities")))
    np.testing.assert_allclose(odds / (1 + odds), 0.5 + LOGITS[:, :1] / 100, rtol=1e-5)

    path = write_onnx(tmp_path / "model.onnx", "Sigmoid")
    with pytest.raises(InputError, match="independent sigmoids"):
        compute_logits(path)
    np.testing.assert_allclose(compute_logits(path, "logits"), LOGITS, rtol=1e-5)
    with pytest.raises(InputError, match="not probabilities"):
        compute_logits(write_onnx(tmp_path / "model.onnx"), "probabilities")


@pytest.mark.parametrize(
    ("first_operator", "expected"),
    [(("Div", 255), True), (("Sub", 120), True), (("Mul", 2), False), (("Sub", 0.5), False)],
)
def test_onnx_file_detects_its_own_rescaling(tmp_path, first_operator, expected):
    path = write_onnx(tmp_path / "model.onnx", first_operator=first_operator)
    assert load_model_file(path).takes_raw_pixels == expected


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize(("scale", "takes_raw_pixels"), [(1 / 255, True), (2, False)])
def test_keras_file_gives_logits_and_detects_its_own_rescaling(
    tmp_path, suffix, scale, takes_raw_pixels
):
    layers = [keras.layers.Permute((2, 3, 1)), keras.layers.Rescaling(scale, name="rescaling")]
    layers += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax", False)]
    model = keras.Sequential([keras.Input((3, 4, 4)), *layers])
    model.set_weights([KERNEL / scale])
    model.save(path := tmp_path / f"model{suffix}")
    np.testing.assert_allclose(compute_logits(path), LOGITS, rtol=1e-5)
    model_file = load_model_file(path)
    assert (model_file.input_shape, model_file.takes_raw_pixels) == ((3, 4, 4), takes_raw_pixels)
    assert model_file.find_last_spatial_layer() == "rescaling"


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_load_model_file_runs_no_code_from_the_file(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    layer = keras.layers.Lambda(lambda x: (open("marker", "w").close(), x)[1])  # noqa: PTH123
    keras.Sequential([keras.Input((4, 4, 3)), layer]).save(path := tmp_path / f"model{suffix}")
    (tmp_path / "marker").unlink()
    with pytest.raises(InputError, match="Lambda layers are code"):
        load_model_file(path)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("model.pt", "torch.onnx.export"), ("model.onnx", "usable ONNX"), ("model.keras", "Keras")],
)
def test_load_model_file_rejects_other_files(tmp_path, name, message):
    (tmp_path / name).write_text("not a model")
    with pytest.raises(InputError, match=message):
        load_model_file(tmp_path / name)


def test_onnx_runtime_telemetry_is_disabled():
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
