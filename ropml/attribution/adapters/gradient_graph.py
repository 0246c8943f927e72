"""An ONNX graph of a Keras classifier's logits and of their gradients at one layer.

TensorFlow derives the backward pass. Its fused gradient kernels have no ONNX operators, so those
of ReLU and max pooling are expressed in operations that tf2onnx converts.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import onnx
import tensorflow as tf

from ropml.attribution.adapters.keras_tensorflow import KerasTensorFlowAdapter
from ropml.onnx_conversion import convert_function

GRADIENT_OVERRIDES = {name: f"RopmlPortable{name}" for name in ("Conv2D", "MaxPool", "Relu")}
# Rounding can move an activation across zero, or change which of a window's values is the largest.
MAX_RELATIVE_ERROR = 1e-2


class _PortableAdapter(KerasTensorFlowAdapter):
    def trace_gradients(self, images: tf.Tensor, weights: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        overrides = list(zip(self.model.weights, weights, strict=True))
        _, logits, _, (gradients,) = self._trace_model(images, overrides, with_gradients=True)
        return [logits, gradients[:, :, 0]]

    def _call_model(
        self, images: Any, weights: Sequence[tuple[Any, Any]], hook: Callable[[str, Any], Any]
    ) -> tuple[Any, dict[str, Any]]:
        with images.graph.gradient_override_map(GRADIENT_OVERRIDES):
            return super()._call_model(images, weights, hook)


def convert_gradients(model: keras.Model, layer: str) -> onnx.ModelProto:
    """Return a graph from a batch of one image to its logits, and to their gradients at `layer`.

    The gradients have shape (1, class_count, *layer_shape).

    Raises:
        ConversionError: If a layer after `layer` has a gradient that ONNX lacks.
    """
    adapter = _PortableAdapter(model, [(layer, "none")], range(model.outputs[0].shape[-1]))
    input_shape = (1, *model.inputs[0].shape[1:])
    graph = convert_function(
        adapter.trace_gradients, input_shape, model.get_weights(), MAX_RELATIVE_ERROR
    )
    # On columns the two operators are equal, but ScatterND adds from several threads at once.
    for node in graph.graph.node:
        if node.op_type == "ScatterND":
            node.op_type = "ScatterElements"
    return graph


@tf.RegisterGradient(GRADIENT_OVERRIDES["Conv2D"])
def _compute_convolution_gradient(
    operation: tf.Operation, gradient: tf.Tensor
) -> tuple[tf.Tensor, None]:
    images, kernel = operation.inputs
    strides, padding, dilations = map(operation.get_attr, ("strides", "padding", "dilations"))
    is_centred = padding == b"SAME" and all(size % 2 for size in kernel.shape[:2])
    if is_centred and {*strides, *dilations} == {1}:  # ONNX Runtime's transposed one is slower
        adjoint_kernel = tf.transpose(kernel[::-1, ::-1], (0, 1, 3, 2))
        return tf.nn.conv2d(gradient, adjoint_kernel, 1, "SAME"), None
    return tf.nn.conv2d_transpose(
        gradient, kernel, images.shape, strides, padding.decode(), dilations=dilations
    ), None


@tf.RegisterGradient(GRADIENT_OVERRIDES["Relu"])
def _compute_relu_gradient(operation: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    return gradient * tf.cast(operation.outputs[0] > 0, gradient.dtype)


@tf.RegisterGradient(GRADIENT_OVERRIDES["MaxPool"])
def _compute_max_pool_gradient(operation: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    (images,) = operation.inputs
    window = {name: operation.get_attr(name) for name in ("ksize", "strides", "padding")}
    _, argmax = tf.raw_ops.MaxPoolWithArgmax(input=images, include_batch_in_index=True, **window)
    zeros = tf.zeros((images.shape.num_elements(), 1), gradient.dtype)
    columns = (tf.reshape(tensor, (-1, 1)) for tensor in (argmax, gradient))
    return tf.reshape(tf.tensor_scatter_nd_add(zeros, *columns), images.shape)
