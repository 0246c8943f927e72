"""Converting Keras networks to ONNX with tf2onnx, so that Keras remains their only definition.

A network is traced with its weights as inputs, which become the graph's initializers afterwards.
That takes a third of the time of freezing it, and networks of one architecture share a conversion.
"""

import logging
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ropml.onnx_networks import OnnxNetwork

if TYPE_CHECKING:
    import keras
    import onnx

OPSET = 18
INPUT_NAME = "image"
MAX_WEIGHT_BYTES = 2_000_000_000  # a serialized ONNX model holds less than 2 GiB
MAX_RELATIVE_ERROR = 1e-4
PROBE_SIDE = 64  # pixels, along an input axis of free size

Result = TypeVar("Result")


class ConversionError(ValueError):
    """A network has no equivalent ONNX graph."""


def convert_model(model: "keras.Model") -> "onnx.ModelProto":
    """Return the inference graph of a single-input `model`, with a free batch size.

    Keras must use its TensorFlow backend; see `call_with_tensorflow`.

    Raises:
        ConversionError: As for `convert_function`.
    """
    import keras

    def call_model(images: Any, weights: Sequence[Any]) -> list[Any]:
        with keras.StatelessScope(list(zip(model.weights, weights, strict=True))):
            return keras.tree.flatten(model(images, training=False))

    return convert_function(call_model, model.inputs[0].shape, model.get_weights())


def convert_function(
    function: Callable[[Any, Sequence[Any]], Sequence[Any]],
    input_shape: Sequence[int | None],
    weights: Sequence[np.ndarray],
    max_relative_error: float = MAX_RELATIVE_ERROR,
) -> "onnx.ModelProto":
    """Convert a TensorFlow `function`, and verify the graph against it on a random image.

    Args:
        function: Maps a float32 batch and the weights' tensors to the output tensors.
        input_shape: The batch's shape, with None for each free size.
        weights: The values that the graph stores.
        max_relative_error: The tolerated norm of an output's error, relative to its own norm.

    Returns:
        A graph with the input `INPUT_NAME`, and the outputs `output_0`, `output_1` and so on.

    Raises:
        ConversionError: If an operation is unsupported, the weights exceed `MAX_WEIGHT_BYTES`, or
            an output differs.
    """
    import onnx
    import tensorflow as tf

    if (byte_count := sum(array.nbytes for array in weights)) > MAX_WEIGHT_BYTES:
        raise ConversionError(
            f"The network has {byte_count:,} bytes of weights; ONNX holds {MAX_WEIGHT_BYTES:,}."
        )
    weight_specs = [
        tf.TensorSpec(array.shape, array.dtype, f"weight_{index}")
        for index, array in enumerate(weights)
    ]
    traced = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec(input_shape, tf.float32, INPUT_NAME), weight_specs
    )
    graph = onnx.load_from_string(
        _convert_graph(
            traced.graph.as_graph_def(add_shapes=True).SerializeToString(deterministic=True),
            tuple(tensor.name for tensor in traced.inputs),
            tuple(tensor.name for tensor in traced.outputs),
        )
    )
    weights_by_name = {spec.name: array for spec, array in zip(weight_specs, weights, strict=True)}
    graph.graph.initializer.extend(
        onnx.numpy_helper.from_array(weights_by_name[value.name], value.name)
        for value in graph.graph.input[1:]
    )
    del graph.graph.input[1:]

    probe_shape = [1, *(size or PROBE_SIDE for size in input_shape[1:])]
    probe = np.random.default_rng(0).uniform(0, 255, probe_shape).astype(np.float32)
    with tf.device("CPU"):  # a GPU's convolutions round to 10 bits
        expected = traced(tf.constant(probe), [tf.constant(array) for array in weights])
    _verify_graph(graph, probe, [tensor.numpy() for tensor in expected], max_relative_error)
    return graph


def call_with_tensorflow(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` where Keras uses TensorFlow: in this process, or else in a new one."""
    import keras
    from joblib.externals.loky import ProcessPoolExecutor

    if keras.backend.backend() == "tensorflow":
        return function(*arguments)
    environment = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
    with ProcessPoolExecutor(1, env=environment) as executor:
        return executor.submit(function, *arguments).result()


@lru_cache(maxsize=4)
def _convert_graph(
    tensorflow_graph: bytes, input_names: tuple[str, ...], output_names: tuple[str, ...]
) -> bytes:
    import tensorflow as tf
    import tf2onnx

    os.environ["TF2ONNX_CATCH_ERRORS"] = "FALSE"  # or each optimizer pass copies the graph
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    new_names = {name: name.partition(":")[0] for name in input_names}
    new_names |= {name: f"output_{index}" for index, name in enumerate(output_names)}
    try:
        model, _ = tf2onnx.convert.from_graph_def(
            tf.compat.v1.GraphDef.FromString(tensorflow_graph),
            name="network",
            input_names=list(input_names),
            output_names=list(output_names),
            opset=OPSET,
            custom_op_handlers={"Erfc": (_convert_erfc, [])},
            tensors_to_rename=new_names,
        )
    except Exception as error:  # tf2onnx has no base class for its errors
        raise ConversionError(f"tf2onnx cannot convert the network: {error}") from error
    _normalize_graph(model.graph)
    return model.SerializeToString()


def _convert_erfc(graph: Any, node: Any, name: str, _arguments: Any) -> None:
    """Replace the complementary error function, which GELU uses and ONNX lacks, by 1 - erf."""
    one = graph.make_const(f"{name}_one", np.ones((), np.float32))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _normalize_graph(graph: "onnx.GraphProto") -> None:
    """Order and name the nodes by the graph's structure, so that equal networks give equal bytes.

    tf2onnx's names come from counters that depend on the process's earlier conversions.
    """
    producers = {name: node for node in graph.node for name in node.output}
    names = {"": ""} | {value.name: value.name for value in (*graph.input, *graph.output)}
    ordered_nodes, visited_ids, counter = [], set(), count()
    stack = [(producers[value.name], False) for value in graph.output]
    while stack:
        node, has_ordered_inputs = stack.pop()
        if has_ordered_inputs:
            ordered_nodes.append(node)
        elif id(node) not in visited_ids:
            visited_ids.add(id(node))
            stack.append((node, True))
            stack += [(producers[name], False) for name in node.input if name in producers]
    for node in ordered_nodes:
        node.ClearField("name")
        for field in (node.input, node.output):
            field[:] = [names.setdefault(name, f"tensor_{next(counter)}") for name in field]
    constants = [constant for constant in graph.initializer if constant.name in names]
    for constant in constants:
        constant.name = names[constant.name]
    for value in (*graph.input, *graph.output):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if dimension.dim_param:
                dimension.dim_param = f"{value.name}_size_{axis}"
    for field_name in ("node", "initializer", "value_info", "doc_string"):
        graph.ClearField(field_name)
    graph.node.extend(ordered_nodes)
    graph.initializer.extend(sorted(constants, key=lambda constant: constant.name))


def _verify_graph(
    graph: "onnx.ModelProto",
    probe: np.ndarray,
    expected_outputs: Sequence[np.ndarray],
    max_relative_error: float,
) -> None:
    try:
        outputs = OnnxNetwork(graph.SerializeToString()).compute_outputs(probe)
    except Exception as error:  # ONNX Runtime has no base class for its errors
        raise ConversionError(f"ONNX Runtime cannot run the network: {error}") from error
    for index, (actual, expected) in enumerate(zip(outputs, expected_outputs, strict=True)):
        tolerance = max_relative_error * np.linalg.norm(expected)
        if actual.shape != expected.shape or not np.linalg.norm(actual - expected) <= tolerance:
            raise ConversionError(
                f"ONNX output {index} differs from Keras's by more than {max_relative_error:g} of "
                "its norm."
            )
