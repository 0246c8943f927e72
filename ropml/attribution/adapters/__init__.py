"""All framework-specific code of attribution. A framework is imported only to read a model."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ropml.attribution.adapters.protocol import BatchResult, ModelAdapter, Site
from ropml.errors import InputError

if TYPE_CHECKING:
    import keras
    import torch

__all__ = ["BatchResult", "Model", "ModelAdapter", "Site", "create_adapter", "hash_weights"]

Model: TypeAlias = "keras.Model | torch.nn.Module"


def create_adapter(
    model: Model, sites: Sequence[Site], labels: Iterable[int], shuffle_seed: int | None = None
) -> ModelAdapter:
    """Create the adapter for the framework of `model`.

    Args:
        model: A built, single-input classifier.
        sites: The layers and poolings to read.
        labels: Output indices. If `model` has many classes, only these get a backward pass.
        shuffle_seed: If not None, the adapter runs `model` with every kernel's entries permuted.

    Returns:
        An adapter that returns logits, activations and gradients as arrays.

    Raises:
        InputError: `model` is not supported, or a layer name is unknown or ambiguous.
    """
    return import_adapter_class(model)(model, sites, labels, shuffle_seed)


def hash_weights(model: Model) -> str:
    """Hash the weights' values only: saving or freezing a model may rename and reorder them.

    Args:
        model: A built, single-input classifier.

    Returns:
        A hexadecimal SHA-256 digest. It is stored with concept vectors, so it must stay stable.

    Raises:
        InputError: `model` is not supported.
    """
    weights = import_adapter_class(model).iterate_weights(model)
    digests = sorted(hashlib.sha256(array.tobytes()).digest() for array in weights)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def import_adapter_class(model: Model) -> Any:
    """Return the `BaseAdapter` subclass for `model`, without importing another framework."""
    if "keras" in sys.modules and isinstance(model, sys.modules["keras"].Layer):
        backend = sys.modules["keras"].backend.backend()
        if backend == "tensorflow":
            from ropml.attribution.adapters.keras_tensorflow import KerasTensorFlowAdapter

            return KerasTensorFlowAdapter
        if backend == "jax":
            from ropml.attribution.adapters.keras_jax import KerasJaxAdapter

            return KerasJaxAdapter
        raise InputError(
            f"A Keras model needs the TensorFlow or the JAX backend; Keras uses {backend!r}. Set "
            "KERAS_BACKEND=tensorflow."
        )
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from ropml.attribution.adapters.pytorch import PyTorchAdapter

        return PyTorchAdapter
    raise InputError(
        "`model` must be a Keras 3 model or a torch.nn.Module; received "
        f"{type(model).__module__}.{type(model).__qualname__}. Load a saved one first, as with "
        "keras.saving.load_model(path)."
    )
