"""The part of `ModelAdapter` that is the same in every framework."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ropml.attribution.adapters.logits import LOGITS_HINT, OutputType
from ropml.attribution.adapters.protocol import BatchResult, Site
from ropml.attribution.pooling import pool_layer
from ropml.errors import InputError

MAX_EXPLAINED_CLASSES = 20  # with more outputs, only the classes in `labels` are explained
MIN_COMPLEMENT = 1e-6  # of a probability; below it, float32 no longer resolves the log-odds

# The model's output, then the fields of `BatchResult`, in which a single logit is one column.
ModelArrays = tuple[Any, Any, list[Any], list[Any]]


class BaseAdapter(ABC):
    """Selects the logits, pools the layers and validates the results. Subclasses run the model.

    Args:
        model: The framework's model object.
        sites: The layers and poolings to read.
        labels: Output indices.
        layers: All layers of `model`.
        ops: The framework's module of array functions, as in `pool_layer`.
    """

    def __init__(
        self,
        model: Any,
        sites: Sequence[Site],
        labels: Iterable[int],
        layers: Iterable[Any],
        ops: Any,
    ) -> None:
        self.model, self.sites, self.ops = model, sites, ops
        self.output_indices = sorted({int(label) for label in labels})
        type_names = " ".join({type(layer).__name__.lower() for layer in layers})
        # Otherwise, an output with three axes is a sequence of tokens.
        self.is_1d_convolutional = "conv1d" in type_names and "attention" not in type_names
        # `_compute_logits` sets these three.
        self.class_count, self.is_exclusive = 0, True
        self.output_type = OutputType(0, None, True)
        self.has_unit_range = True  # every output so far is in [0, 1]

    @staticmethod
    @abstractmethod
    def iterate_weights(model: Any) -> Iterator[np.ndarray]:
        """Yield the values of the weights of `model`, or raise InputError if it is unsupported."""

    @abstractmethod
    def run_model(self, images: np.ndarray, with_gradients: bool) -> ModelArrays:
        """Return unvalidated NumPy arrays, computed with `_compute_logits` and `_pool_sites`."""

    def run_batch(self, images: np.ndarray, with_gradients: bool) -> BatchResult:
        outputs, logits, activations, gradients = self.run_model(images, with_gradients)
        if logits.shape[1] == 1:
            logits = np.hstack([-logits, logits])
            gradients = [np.concatenate([-site, site], axis=1) for site in gradients]
        self.has_unit_range &= bool(outputs.min() >= 0 and outputs.max() <= 1)
        is_inverted = self.output_type.is_inverted
        if is_inverted and np.isfinite(outputs).all() and not np.isfinite(logits).all():
            raise InputError(
                f"`model` merges probabilities into outputs from {outputs.min():.7g} to "
                f"{outputs.max():.7g}, but log-odds need values above 0 and at most "
                f"1 - {MIN_COMPLEMENT:g}. {LOGITS_HINT}"
            )
        if not all(np.isfinite(array).all() for array in (logits, *activations, *gradients)):
            raise InputError("`model` returned NaN or infinity. Check `images` and the weights.")
        if logits.min() >= 0 and np.allclose(logits.sum(axis=1), 1, atol=1e-5):
            raise InputError(
                "`model` returns probabilities that do not come directly from a softmax, so its "
                f"logits cannot be recovered. {LOGITS_HINT}"
            )
        return BatchResult(logits, activations, gradients)

    def validate_output_range(self) -> None:
        if self.output_type.is_ambiguous and self.has_unit_range:
            raise InputError(
                "Every output of `model` lies in [0, 1], but none comes directly from a softmax "
                f"or a sigmoid, so its logits cannot be recovered. {LOGITS_HINT}"
            )

    def _compute_logits(self, scores: Any, output_type: OutputType) -> Any:
        """Return the logits to differentiate, and set the attributes that describe them.

        Args:
            scores: A float32 tensor: the input of `output_type.activation`, or else the output.
            output_type: The result of `classify_output`.
        """
        ops, self.output_type = self.ops, output_type
        self.is_exclusive = output_type.is_exclusive
        self.class_count = max(output_type.column_count, 2)
        if self.output_indices[-1] >= self.class_count:
            raise InputError(
                f"`labels` must be output indices from 0 to {self.class_count - 1}; received "
                f"{self.output_indices[-1]}. Pass `classes` if the labels are names."
            )
        logits = ops.reshape(scores, (-1, output_type.column_count))
        if output_type.is_inverted:
            log_odds = ops.log(logits) - ops.log1p(-logits)
            logits = ops.where(1 - logits >= MIN_COMPLEMENT, log_odds, float("nan"))
        if self.class_count <= max(MAX_EXPLAINED_CLASSES, len(self.output_indices)):
            self.output_indices = list(range(self.class_count))
            return logits
        # Merging the other classes by log-sum-exp keeps the log-odds exact.
        bounds = pairwise([-1, *self.output_indices, self.class_count])
        others = ops.concatenate([logits[:, start + 1 : stop] for start, stop in bounds], 1)
        columns = [logits[:, index] for index in self.output_indices]
        return ops.stack([*columns, ops.logsumexp(others, 1)], 1)

    def _pool_sites(
        self, activations: Mapping[str, Any], logit_gradients: Sequence[Mapping[str, Any]]
    ) -> tuple[list[Any], list[Any]]:
        """Return the activations and the gradients of `BatchResult`, as tensors.

        Args:
            activations: By layer name, as float32 with the channels on the last axis.
            logit_gradients: Each logit's gradients, in the same form. May be empty.
        """
        results: dict[Site, tuple[Any, Any]] = {}
        for layer, activation in activations.items():
            is_token_layer = len(activation.shape) == 3 and not self.is_1d_convolutional
            poolings = {
                pooling: "none" if is_token_layer else pooling
                for name, pooling in self.sites
                if name == layer
            }
            gradients = [gradients[layer] for gradients in logit_gradients]
            pooled = pool_layer(self.ops, activation, gradients, list(poolings.values()))
            results |= {(layer, pooling): pooled[applied] for pooling, applied in poolings.items()}
        return (
            [results[site][0] for site in self.sites],
            [results[site][1] for site in self.sites if logit_gradients],
        )


def get_single_output(outputs: Sequence[Any]) -> Any:
    """Return the only tensor in a model's flattened `outputs`, or raise InputError."""
    if len(outputs) != 1:
        raise InputError(
            f"`model` must have one output, the class scores; it has {len(outputs)} outputs."
        )
    return outputs[0]


def get_layer_outputs(outputs_by_layer: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Return the only tensor that each layer's hook recorded, or raise InputError."""
    for name, outputs in outputs_by_layer.items():
        if len(outputs) != 1:
            raise InputError(
                f"Layer {name!r} returns {len(outputs)} tensors in a forward pass; expected 1. "
                "Choose a layer that runs once and has one output."
            )
    return {name: outputs[0] for name, outputs in outputs_by_layer.items()}


def raise_if_disconnected(gradients: Mapping[str, Any]) -> None:
    """Raise InputError if a layer's entry in `gradients` is None."""
    for name, gradient in gradients.items():
        if gradient is None:
            raise InputError(
                f"The logits have no gradient with respect to layer {name!r}. Choose a layer "
                "that precedes them, and that follows any stop_gradient, detach or no_grad."
            )


def make_shape_error(shape: Sequence[int | None], error: Exception) -> InputError:
    """Return the error for a model that raised `error` on a batch of this `shape`."""
    return InputError(
        f"`model` rejects batches of shape {tuple(shape)}. Stack single `images` into one array, "
        f"with the size and channels of the model's input. Cause: {error}"
    )


def shuffle_kernels(kernels: Iterable[np.ndarray], seed: int) -> list[np.ndarray]:
    """Return a permuted copy of each kernel.

    A permutation removes the learned structure but keeps each layer's scale, for any initialiser.
    """
    rng = np.random.default_rng(seed)
    return [rng.permutation(kernel.ravel()).reshape(kernel.shape) for kernel in kernels]
