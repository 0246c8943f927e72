"""The adapter for Keras models on the JAX backend."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ropml.attribution.adapters.base import ModelArrays, make_shape_error, raise_if_disconnected
from ropml.attribution.adapters.jax_operations import JaxprGraph
from ropml.attribution.adapters.keras_model import (
    BRANCHING_MESSAGE,
    KerasAdapter,
    make_inaccessible_error,
)
from ropml.attribution.adapters.logits import classify_output
from ropml.errors import InputError

Arrays = dict[str, Any]  # by layer name


class KerasJaxAdapter(KerasAdapter):
    """Implements `ModelAdapter` with one compiled function per batch shape.

    JAX differentiates only with respect to arguments, so a zero offset is added to each layer's
    output, and the gradient with respect to this offset is the layer's.
    """

    @cached_property
    def compiled_function(self) -> Callable[..., ModelArrays]:
        return jax.jit(self._trace_model, static_argnames="with_gradients")

    @cached_property
    def batch_sizes(self) -> dict[tuple[tuple[int, ...], bool], int]:
        """The largest compiled batch size, by image shape and `with_gradients`."""
        return {}

    def run_model(self, images: np.ndarray, with_gradients: bool) -> ModelArrays:
        # Compiling for another batch size takes longer than running the padding.
        key, image_count = (images.shape[1:], with_gradients), len(images)
        self.batch_sizes[key] = max(image_count, self.batch_sizes.get(key, 0))
        images = images[np.arange(self.batch_sizes[key]) % image_count]
        overrides = {id(variable): value for variable, value in self.weight_overrides}
        weights = [overrides.get(id(weight), weight.value) for weight in self.model.weights]
        try:
            arrays = self.compiled_function(images, weights, with_gradients=with_gradients)
        except jax.errors.ConcretizationTypeError as error:
            raise InputError(f"{BRANCHING_MESSAGE} Cause: {error}") from error
        return jax.tree.map(lambda array: np.asarray(array)[:image_count], arrays)

    def _trace_model(
        self, images: Any, weights: Sequence[Any], with_gradients: bool
    ) -> ModelArrays:
        offsets: Arrays = {}

        def call_model(images: Any, offsets: Arrays) -> tuple[Any, Arrays]:
            def add_offset(name: str, tensor: Any) -> Any:
                return tensor + offsets[name] if name in offsets else tensor

            variables = list(zip(self.model.weights, weights, strict=True))
            return self._call_model(images, variables, add_offset)

        try:
            if with_gradients:
                _, layer_shapes = jax.eval_shape(call_model, images, {})
                offsets = jax.tree.map(jnp.zeros_like, layer_shapes)
            with jax.disable_jit():  # inlines nested functions, such as the final activation
                traced, shapes = jax.make_jaxpr(call_model, return_shape=True)(images, offsets)
        except jax.errors.UnexpectedTracerError as error:
            raise make_inaccessible_error(" or ".join(self.layers)) from error
        except jax.errors.ConcretizationTypeError:
            raise
        except TypeError as error:  # JAX's error for incompatible shapes
            raise make_shape_error(images.shape, error) from error

        graph, (output_node, *layer_nodes) = JaxprGraph(traced.jaxpr), traced.jaxpr.outvars
        output_type = classify_output(output_node, shapes[0].shape, graph.describe_node)
        score_node = output_node
        if output_type.activation is not None:
            (score_node,) = graph.describe_node(output_type.activation).inputs
        layer_nodes_by_name = dict(zip(shapes[1], layer_nodes, strict=True))
        if with_gradients:
            ancestors = graph.find_ancestors(score_node)
            raise_if_disconnected(
                {name: node in ancestors or None for name, node in layer_nodes_by_name.items()}
            )
        evaluate = jaxpr_as_fun(
            traced.replace(
                jaxpr=traced.jaxpr.replace(outvars=[score_node, output_node, *layer_nodes])
            )
        )

        def compute_logits(offsets: Arrays) -> tuple[Any, tuple[Any, Arrays]]:
            scores, output, *layer_outputs = evaluate(images, *jax.tree.leaves(offsets))
            logits = self._compute_logits(scores.astype(jnp.float32), output_type)
            return logits, (output, dict(zip(layer_nodes_by_name, layer_outputs, strict=True)))

        logits, pull_back, (output, layer_outputs) = jax.vjp(compute_logits, offsets, has_aux=True)
        logit_gradients = [
            self._to_channels_last(*pull_back(jnp.zeros_like(logits).at[:, index].set(1)))
            for index in range(logits.shape[1] if with_gradients else 0)
        ]
        activations = self._to_channels_last(layer_outputs)
        return output.astype(jnp.float32), logits, *self._pool_sites(activations, logit_gradients)
