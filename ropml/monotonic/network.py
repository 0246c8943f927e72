"""The two-stream network, as a function of its weights.

Keras training and NumPy inference share `run_network`, so a saved model needs no Keras backend.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Weights = dict[str, np.ndarray]
BLOCK_NAMES = ("monotonic", "free", "merged")


def run_network(weights: Mapping[str, Any], x: Any, ops: Any = np) -> tuple[Any, Any]:
    """Return the last hidden layer and the logits. `ops` is NumPy or `keras.ops`.

    With an extra leading axis on `x` and on every weight, this runs a stack of networks.
    """

    def run_block(name: str, values: Any) -> Any:
        depth = 0
        while f"{name}{depth}_kernel" in weights:
            layer = f"{name}{depth}"
            preactivation = (
                ops.matmul(values, weights[f"{layer}_kernel"]) + weights[f"{layer}_bias"]
            )
            # In a stack with deeper networks, a shallow one skips their extra layers.
            is_used = weights.get(f"{layer}_used")
            activation = ops.tanh(preactivation)
            values = (
                activation if is_used is None else is_used * activation + (1 - is_used) * values
            )
            depth += 1
        return values

    streams = [run_block(name, x * weights[f"{name}_columns"]) for name in BLOCK_NAMES[:2]]
    hidden = run_block("merged", ops.concatenate(streams, axis=-1))
    return hidden, ops.matmul(hidden, weights["output_kernel"]) + weights["output_bias"]


def stack_members(members: Sequence[Weights]) -> Weights:
    """Return an ensemble's weights, with a leading member axis unless there is only one member."""
    if len(members) == 1:
        return members[0]
    return {name: np.stack([weights[name] for weights in members]) for name in members[0]}


def run_ensemble(weights: Weights, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the members' concatenated last hidden layers, and their mean logits.

    This equals one wider network with block-diagonal kernels, so it is monotonic too. The hidden
    values are scaled so that a distance is the root mean square of the members' distances.
    """
    hidden, logits = run_network(weights, x)
    if hidden.ndim == x.ndim:
        return hidden, logits
    return np.hstack(list(hidden)) / np.sqrt(len(hidden)), logits.mean(axis=0)


def is_trainable(name: str) -> bool:
    return name.endswith(("_kernel", "_bias"))


def is_non_negative(name: str) -> bool:
    """Whether `name` is a kernel on a path from a monotonic feature to the output.

    Tanh is increasing, so non-negative kernels make that path non-decreasing.
    """
    return name.endswith("_kernel") and not name.startswith("free")


def initialise_weights(
    is_monotonic: np.ndarray,
    depths: tuple[int, int, int],
    width: int,
    score_count: int,
    base_rates: np.ndarray,
    rng: np.random.RandomState,
) -> Weights:
    """Return the initial weights, which are also the centre of the L2 penalty on the kernels.

    With a penalty centred on zero, all units of a layer would converge to the same function. The
    last hidden layer would encode only the score, and similar cases could differ in every feature.
    Here each unit weights a few inputs most, and all monotonic features start with equal effects.

    There is one logit per base rate. If `score_count` is 1, they differ only in their biases.
    """
    input_masks = {"monotonic": is_monotonic, "free": ~is_monotonic}
    weights = {
        f"{name}_columns": input_mask[None].astype(float)
        for name, input_mask in input_masks.items()
    }
    for name, depth in zip(BLOCK_NAMES, depths, strict=True):
        input_mask = input_masks.get(name, np.ones(2 * width, bool))
        gamma_draws = rng.gamma(0.3, size=(len(input_mask), width)) + 0.001
        input_fractions = (
            gamma_draws
            / gamma_draws.mean(axis=1, keepdims=True)
            * input_mask[:, None]
            / max(input_mask.sum(), 1)
        )
        first_kernel = (
            rng.normal(0, np.sqrt(input_fractions) / 2) if name == "free" else 2 * input_fractions
        )
        weights |= {
            f"{name}0_kernel": first_kernel,
            f"{name}0_bias": rng.normal(0, 0.3, (1, width)),
        }
        for layer in range(1, depth):  # identity kernels approximate a shallow network
            weights[f"{name}{layer}_kernel"] = np.eye(width)
            weights[f"{name}{layer}_bias"] = np.zeros((1, width))
    weights["output_kernel"] = rng.uniform(0, 4 / width, (width, score_count))
    weights["output_bias"] = np.log(base_rates / (1 - base_rates))[None]
    return weights
