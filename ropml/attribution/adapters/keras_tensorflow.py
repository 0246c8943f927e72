"""The adapter for Keras models on the TensorFlow backend."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ropml.attribution.adapters.base import ModelArrays, raise_if_disconnected
from ropml.attribution.adapters.keras_model import (
    BRANCHING_MESSAGE,
    KerasAdapter,
    make_inaccessible_error,
)
from ropml.attribution.adapters.logits import classify_output
from ropml.attribution.adapters.tensorflow_gradients import get_gradient_overrides
from ropml.attribution.adapters.tensorflow_operations import describe_operation
from ropml.errors import InputError


class KerasTensorFlowAdapter(KerasAdapter):
    """Implements `ModelAdapter` with one traced graph per image shape."""

    @cached_property
    def graphs(self) -> dict[tuple[tuple[int, ...], bool], Callable[..., Any]]:
        return {}

    @cached_property
    def override_variables(self) -> list[tuple[Any, tf.Variable]]:
        """`weight_overrides` as variables. Every graph would hold several copies of a constant."""
        return [(weight, tf.Variable(value)) for weight, value in self.weight_overrides]

    def refresh_weights(self) -> None:
        super().refresh_weights()
        pairs = zip(self.override_variables, self.weight_overrides, strict=True)
        for (_, variable), (_, value) in pairs:
            variable.assign(value)

    def run_model(self, images: np.ndarray, with_gradients: bool) -> ModelArrays:
        key = images.shape[1:], with_gradients
        if key not in self.graphs:
            self.graphs[key] = self._build_graph(*key)
        return tf.nest.map_structure(np.asarray, self.graphs[key](tf.constant(images)))

    def _build_graph(
        self, image_shape: tuple[int, ...], with_gradients: bool
    ) -> Callable[..., Any]:
        overrides = self.override_variables  # created outside the trace

        def trace_graph(inline: bool) -> Callable[..., Any]:
            function = tf.function(
                lambda batch: self._trace_model(batch, overrides, with_gradients), autograph=False
            )
            # While functions run eagerly, a nested tf.function is traced into the outer graph,
            # where its layers' outputs and its final activation are accessible.
            was_eager = tf.config.functions_run_eagerly()
            tf.config.run_functions_eagerly(inline)
            try:
                return function.get_concrete_function(tf.TensorSpec((None, *image_shape)))
            finally:
                tf.config.run_functions_eagerly(was_eager)

        try:
            return trace_graph(inline=True)
        except tf.errors.OperatorNotAllowedInGraphError:  # a nested function needs AutoGraph
            try:
                return trace_graph(inline=False)
            except (tf.errors.OperatorNotAllowedInGraphError, InputError) as error:
                raise InputError(f"{BRANCHING_MESSAGE} Cause: {error}") from error

    def _trace_model(
        self, images: tf.Tensor, overrides: list[tuple[Any, tf.Variable]], with_gradients: bool
    ) -> ModelArrays:
        with images.graph.gradient_override_map(get_gradient_overrides()):
            # Without a copy, the gradient of a layer that returns its input would include the skip
            # connections around it.
            output, layer_outputs = self._call_model(
                images, overrides, lambda name, tensor: tf.identity(tensor)
            )
        output_type = classify_output(
            output.op, output.shape, partial(describe_operation, images=images)
        )
        scores = output if output_type.activation is None else output_type.activation.inputs[0]
        logits = self._compute_logits(tf.cast(scores, tf.float32), output_type)
        for name, tensor in layer_outputs.items():
            if tensor.graph is not images.graph:
                raise make_inaccessible_error(name)

        def compute_gradients(logit_index: int) -> dict[str, tf.Tensor]:
            output_gradients = tf.one_hot(logit_index, logits.shape[1]) * tf.ones_like(logits)
            tensors = tf.gradients(logits, list(layer_outputs.values()), output_gradients)
            gradients = dict(zip(layer_outputs, tensors, strict=True))
            raise_if_disconnected(gradients)
            return self._to_channels_last(
                {
                    name: tf.ensure_shape(gradient, layer_outputs[name].shape)
                    for name, gradient in gradients.items()
                }
            )

        # Unrolled: inside a graph loop, the backward passes take twice as long.
        logit_gradients = [
            compute_gradients(index) for index in range(logits.shape[1] if with_gradients else 0)
        ]
        activations = self._to_channels_last(layer_outputs)
        return tf.cast(output, tf.float32), logits, *self._pool_sites(activations, logit_gradients)
