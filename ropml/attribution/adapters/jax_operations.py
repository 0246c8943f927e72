"""Describe the equations of a jaxpr for `classify_output`."""

from typing import Any

import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal

from ropml.attribution.adapters.logits import (
    ACTIVATION_KINDS,
    Operation,
    OperationKind,
    index_operation_names,
)

KINDS = index_operation_names(
    {
        OperationKind.RESHAPE: """
            broadcast_in_dim convert_element_type copy reshape squeeze stop_gradient
        """,
        OperationKind.MERGE: """
            add sub neg mul div sqrt pow integer_pow max min reduce_sum reduce_prod reduce_max
            reduce_min reduce_window_sum reduce_window_max select_n clamp concatenate stack unstack
            split slice dynamic_slice gather transpose
        """,
        OperationKind.SIGMOID: "logistic",
        OperationKind.AMBIGUOUS: "exp erf erfc tanh custom_jvp_call custom_vjp_call jit cond",
    }
)


class JaxprGraph:
    """The graph of a jaxpr whose first argument is the images. Its nodes are variables."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.images = jaxpr.invars[0]
        self.equations = {node: equation for equation in jaxpr.eqns for node in equation.outvars}

    def describe_node(self, node: Any) -> Operation:
        if node not in self.equations:
            is_images = node is self.images
            return Operation(OperationKind.OTHER if is_images else OperationKind.CONSTANT, [])
        kind = KINDS.get(self._get_primitive(node), OperationKind.OTHER)
        activation = self._match_softmax(node) or self._match_wrapped_activation(node)
        return activation or Operation(kind, self._get_inputs(node))

    def find_ancestors(self, node: Any) -> set[Any]:
        """Return `node` and the nodes that its gradient reaches."""
        ancestors = {node}
        for candidate in reversed(self.equations):
            if candidate in ancestors and self._get_primitive(candidate) != "stop_gradient":
                ancestors.update(self._get_inputs(candidate))
        return ancestors

    def _match_softmax(self, node: Any) -> Operation | None:
        """JAX has no softmax primitive: match exp(s) / Σ exp(s) and s − log Σ exp(s)."""
        if len(inputs := self._get_inputs(node)) != 2:
            return None
        left, right = inputs
        if self._get_primitive(node) == "div":
            kind, shifted = OperationKind.SOFTMAX, self._follow_primitives(left, "exp")
            summed = self._follow_primitives(right, "reduce_sum", "exp")
        elif self._get_primitive(node) == "sub":
            kind, shifted = OperationKind.LOG_SOFTMAX, left
            summed = self._follow_primitives(right, "log", "reduce_sum", "exp")
        else:
            return None
        if shifted is None or shifted is not summed:
            return None
        # s is the logits minus their maximum.
        if self._get_primitive(shifted) == "sub" and len(terms := self._get_inputs(shifted)) == 2:
            logits, maximum = terms
            if self._follow_primitives(maximum, "max", "reduce_max") is logits:
                return Operation(kind, [logits])
        return Operation(kind, [shifted])

    def _match_wrapped_activation(self, node: Any) -> Operation | None:
        """Match an activation that has a custom derivative, as the softmax of JAX 0.12 has."""
        inputs = self._get_inputs(node)
        if self._get_primitive(node) != "custom_jvp_call" or len(inputs) != 1:
            return None
        body = self.equations[node].params["call_jaxpr"].jaxpr
        kind, body_inputs = JaxprGraph(body).describe_node(body.outvars[0])
        is_activation = kind in ACTIVATION_KINDS and body_inputs == list(body.invars)
        return Operation(kind, inputs) if is_activation else None

    def _follow_primitives(self, node: Any, *primitives: str) -> Any:
        """Return x if `node` is primitives[0](primitives[1](… x)) up to reshaping; else None."""
        for primitive in primitives:
            while KINDS.get(self._get_primitive(node)) is OperationKind.RESHAPE:
                node = next(iter(self._get_inputs(node)), None)
            if self._get_primitive(node) != primitive:
                return None
            node = next(reversed(self._get_inputs(node)), None)
        return node

    def _get_primitive(self, node: Any) -> str:
        return self.equations[node].primitive.name if node in self.equations else ""

    def _get_inputs(self, node: Any) -> list[Any]:
        return [
            variable
            for variable in self.equations[node].invars
            if not isinstance(variable, Literal)
            and jnp.issubdtype(variable.aval.dtype, jnp.floating)
        ]
