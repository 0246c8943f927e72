"""A faster gradient of max pooling, for several backward passes after one forward pass.

Without oneDNN, TensorFlow's CPU kernel searches every window again in each backward pass, which
takes longer than the convolutions' gradients. Here the passes share one search.
"""

import os

import tensorflow as tf

SHARED_MAX_POOL_GRADIENT = "RopmlSharedMaxPool"


def get_gradient_overrides() -> dict[str, str]:
    """Return the argument of `tf.Graph.gradient_override_map` for this machine."""
    uses_onednn = os.getenv("TF_ENABLE_ONEDNN_OPTS") != "0"
    if uses_onednn or tf.config.get_visible_devices("GPU"):
        return {}
    return {"MaxPool": SHARED_MAX_POOL_GRADIENT}


@tf.RegisterGradient(SHARED_MAX_POOL_GRADIENT)
def _compute_max_pool_gradient(operation: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    (images,) = operation.inputs
    window = {name: operation.get_attr(name) for name in ("ksize", "strides", "padding")}
    data_format = operation.get_attr("data_format")
    if data_format != b"NHWC" or window["padding"] == b"EXPLICIT":
        return tf.raw_ops.MaxPoolGrad(
            orig_input=images,
            orig_output=operation.outputs[0],
            grad=gradient,
            explicit_paddings=operation.get_attr("explicit_paddings"),
            data_format=data_format,
            **window,
        )
    # The graph optimiser merges the passes' identical searches.
    _, argmax = tf.raw_ops.MaxPoolWithArgmax(input=images, include_batch_in_index=True, **window)
    return tf.raw_ops.MaxPoolGradWithArgmax(
        input=images, grad=gradient, argmax=argmax, include_batch_in_index=True, **window
    )
