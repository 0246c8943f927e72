import jax
import numpy as np
import pytest

from ropml.attribution.adapters.jax_operations import JaxprGraph
from ropml.attribution.adapters.logits import OperationKind


def add_custom_derivative(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return wrapped


@pytest.mark.parametrize(
    ("function", "expected_kind"),
    [
        (jax.nn.softmax, OperationKind.SOFTMAX),
        (add_custom_derivative(lambda x: jax.nn.softmax(x)), OperationKind.SOFTMAX),
        (add_custom_derivative(lambda x: jax.nn.softmax(2 * x)), OperationKind.AMBIGUOUS),
    ],
)
def test_graph_recognises_a_softmax_only_of_the_argument_itself(function, expected_kind):
    with jax.disable_jit():
        jaxpr = jax.make_jaxpr(function)(np.zeros((2, 3), np.float32)).jaxpr
    assert JaxprGraph(jaxpr).describe_node(jaxpr.outvars[0]) == (expected_kind, jaxpr.invars)
