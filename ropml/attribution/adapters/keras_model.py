"""What the adapters for Keras share between backends.

The model's forward pass is traced with forward hooks on the requested layers. The model is neither
modified nor rebuilt, so skip connections, nested backbones and subclasses need no special handling.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from ropml.attribution.adapters.base import (
    BaseAdapter,
    get_layer_outputs,
    get_single_output,
    make_shape_error,
    shuffle_kernels,
)
from ropml.attribution.adapters.layer_paths import find_layer
from ropml.attribution.adapters.protocol import Site
from ropml.errors import InputError

BRANCHING_MESSAGE = (
    "`model` branches or loops in Python on a tensor's value, so its layers can't be traced. Use "
    "keras.ops.cond or keras.ops.where in `call`."
)


class KerasAdapter(BaseAdapter):
    """The base class of the adapters for Keras's backends. `create_adapter` lists the arguments."""

    def __init__(
        self,
        model: keras.Model,
        sites: Sequence[Site],
        labels: Iterable[int],
        shuffle_seed: int | None = None,
    ) -> None:
        validate_model(model)
        layers_by_path = dict(iterate_layers(model))
        super().__init__(model, sites, labels, layers_by_path.values(), keras.ops)
        self.layers = {name: find_layer(layers_by_path, name, "/") for name, _ in sites}
        self.is_channels_first = any(
            getattr(layer, "data_format", None) == "channels_first"
            for layer in layers_by_path.values()
        )
        self.shuffle_seed = shuffle_seed
        self.weight_overrides = self._shuffle_weights()

    def refresh_weights(self) -> None:
        """Recompute `weight_overrides` after `model.set_weights`, without retracing."""
        self.weight_overrides = self._shuffle_weights()

    def _shuffle_weights(self) -> list[tuple[Any, np.ndarray]]:
        if self.shuffle_seed is None:
            return []
        kernels = [weight for weight in self.model.weights if len(weight.shape) > 1]
        values = shuffle_kernels((kernel.numpy() for kernel in kernels), self.shuffle_seed)
        return list(zip(kernels, values, strict=True))

    @staticmethod
    def iterate_weights(model: keras.Model) -> Iterator[np.ndarray]:
        validate_model(model)
        return (weight.numpy() for weight in model.weights)

    def _call_model(
        self, images: Any, weights: Sequence[tuple[Any, Any]], hook: Callable[[str, Any], Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Return the model's output and each layer's.

        Args:
            images: A batch, as a tensor.
            weights: (variable, value) pairs that replace the variables' own values.
            hook: Maps a layer's name and output to the tensor that replaces this output.
        """
        layer_outputs: dict[str, list[Any]] = {name: [] for name in self.layers}

        def wrap_call(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
            def record_output(tensor: Any) -> Any:
                layer_outputs[name].append(hook(name, tensor))
                return layer_outputs[name][-1]

            return lambda *args, **kwargs: keras.tree.map_structure(
                record_output, call(*args, **kwargs)
            )

        original_calls = [(vars(layer), vars(layer).get("call")) for layer in self.layers.values()]
        try:
            for name, layer in self.layers.items():
                vars(layer)["call"] = wrap_call(name, layer.call)
            with keras.StatelessScope(weights):
                outputs = keras.tree.flatten(self.model(images, training=False))
        except ValueError as error:
            raise make_shape_error(images.shape, error) from error
        finally:
            for attributes, call in original_calls:
                attributes.pop("call", None)
                if call is not None:
                    attributes["call"] = call
        return get_single_output(outputs), get_layer_outputs(layer_outputs)

    def _to_channels_last(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Return `tensors` as float32, with the channels on the last axis."""
        tensors = {name: keras.ops.cast(tensor, "float32") for name, tensor in tensors.items()}
        if not self.is_channels_first:
            return tensors
        return {name: keras.ops.moveaxis(tensor, 1, -1) for name, tensor in tensors.items()}


def make_inaccessible_error(name: str) -> InputError:
    return InputError(
        f"Layer {name!r} runs inside a conditional, a loop or a separately compiled function, "
        "where its output is inaccessible. Choose a layer outside it."
    )


def validate_model(model: keras.Model) -> None:
    """Raise InputError unless `model` is built and has a single input."""
    if not model.built:
        raise InputError("`model` is not built. Train it or load its weights first.")
    input_count = len(getattr(model, "inputs", ())) or _count_shapes(model.get_build_config())
    if input_count > 1:
        raise InputError(
            f"`model` has {input_count} inputs, but attribution supports one: the images. Wrap it "
            "in a keras.Model that takes the images and holds the other inputs constant."
        )


def _count_shapes(structure: Any) -> int:
    """Count the tensor shapes in a subclassed model's nested build configuration."""
    if isinstance(structure, dict):
        return sum(map(_count_shapes, structure.values()))
    if not isinstance(structure, list | tuple):
        return 0
    return sum(map(_count_shapes, structure)) or 1


def iterate_layers(parent: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Yield every nested layer with its path, such as `outer/inner`."""
    for layer in parent._flatten_layers(include_self=False, recursive=False):
        yield prefix + layer.name, layer
        yield from iterate_layers(layer, f"{prefix}{layer.name}/")
