"""Building a stack of convolutions in Keras, and converting it to and from ONNX."""

from pathlib import Path

import keras
import numpy as np
import onnx
from onnx import helper, numpy_helper


def build_model(
    input_channel_count: int,
    convolutions: list[tuple[int, int, int]],
    output_biases: list[float],
    use_batch_norm: bool,
) -> keras.Sequential:
    """Stack `convolutions`, each (filter count, kernel size, stride), and a linear 1×1 output."""
    layers = [keras.Input((None, None, input_channel_count))]
    for filter_count, kernel_size, stride in convolutions:
        layers.append(
            keras.layers.Conv2D(
                filter_count, kernel_size, stride, "same", use_bias=not use_batch_norm
            )
        )
        if use_batch_norm:
            layers.append(keras.layers.BatchNormalization(momentum=0.95))
        layers.append(keras.layers.ReLU())
    model = keras.Sequential([*layers, keras.layers.Conv2D(len(output_biases), 1)])
    model.layers[-1].bias.assign(output_biases)
    return model


def fold_batch_norm(model: keras.Sequential) -> list[np.ndarray]:
    """Return the weights of the equivalent model without batch normalisation."""
    weights = []
    for convolution, normalisation in zip(model.layers[:-1:3], model.layers[1::3], strict=True):
        gamma, beta, mean, variance = normalisation.get_weights()
        gain = gamma / np.sqrt(variance + normalisation.epsilon)
        weights += [convolution.get_weights()[0] * gain, beta - mean * gain]
    return weights + model.layers[-1].get_weights()


def read_onnx_weights(path: Path) -> list[np.ndarray]:
    """Return the kernels and biases that `export_onnx` wrote, in Keras's layout."""
    arrays = map(numpy_helper.to_array, onnx.load(path).graph.initializer)
    return [array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for array in arrays]


def export_onnx(model: keras.Sequential, path: Path) -> None:
    """Write a model without batch normalisation to `path`."""
    nodes, tensors, previous = [], [], "input"
    for index, layer in enumerate(model.layers[::2]):
        kernel, bias = layer.get_weights()
        names = [f"kernel{index}", f"bias{index}"]
        tensors += map(numpy_helper.from_array, (kernel.transpose(3, 2, 0, 1), bias), names)
        attributes = {"kernel_shape": layer.kernel_size, "strides": layer.strides}
        attributes["pads"] = [(len(kernel) - layer.strides[0]) // 2] * 4
        nodes.append(helper.make_node("Conv", [previous, *names], [f"conv{index}"], **attributes))
        previous = f"relu{index}"
        nodes.append(helper.make_node("Relu", [f"conv{index}"], [previous]))
    nodes.pop()  # the outputs are logits
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (
            ("input", [1, model.input_shape[-1], "height", "width"]),
            (nodes[-1].output[0], [1, model.output_shape[-1], "rows", "columns"]),
        )
    ]
    graph = helper.make_graph(nodes, path.stem, *ports, tensors)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=7), path)
