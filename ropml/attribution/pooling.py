"""Global pooling of activations and gradients, for NumPy arrays and every framework's tensors.

`ops` is a module with NumPy's function names: `numpy`, `keras.ops` or `torch`. Tensors have shape
(image_count, ..., channel_count).
"""

from collections.abc import Sequence
from typing import Any


def pool_layer(
    ops: Any, activation: Any, gradients: Sequence[Any], poolings: Sequence[str]
) -> dict[str, tuple[Any, Any]]:
    """Pool one layer.

    Args:
        ops: The module of array functions.
        activation: The layer's output.
        gradients: Each logit's gradient with respect to `activation`. May be empty.
        poolings: Any of "avg", "max" and "none".

    Returns:
        For each pooling, the activations and the gradients (or None) of `BatchResult`.
    """
    results = {}
    if "none" in poolings:
        results["none"] = activation, ops.stack(gradients, 1)[:, :, None] if gradients else None
    if set(poolings) == {"none"}:
        return results
    if len(activation.shape) == 2:
        activation, gradients = activation[:, None], [gradient[:, None] for gradient in gradients]
    axes = tuple(range(1, len(activation.shape) - 1))
    if gradients:
        uniform = ops.stack([ops.sum(gradient, axes) for gradient in gradients], 1)
        weighted = ops.stack([ops.sum(gradient * activation, axes) for gradient in gradients], 1)
        minimum = ops.amin(activation, axes)[:, None]
        baseline = ops.where(minimum < 0, minimum, 0.0)  # the inactive level
    for pooling, reduce in (("avg", ops.mean), ("max", ops.amax)):
        if pooling not in poolings:
            continue
        pooled, channel_gradients = reduce(activation, axes), None
        if gradients:
            # `effect` uses the proportional perturbation, because wider vessels change a vessel
            # detector's activations at the vessels and not in the background. A channel that is
            # at its baseline everywhere is perturbed uniformly.
            amplitude = pooled[:, None] - baseline
            is_active = amplitude > 1e-20 - 1e-3 * baseline
            proportional = (weighted - baseline * uniform) / ops.where(is_active, amplitude, 1.0)
            channel_gradients = ops.stack([uniform, ops.where(is_active, proportional, uniform)], 2)
        results[pooling] = pooled, channel_gradients
    return results
