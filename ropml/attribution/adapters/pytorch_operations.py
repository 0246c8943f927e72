"""Describe the nodes of PyTorch's autograd graph for `classify_output`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ropml.attribution.adapters.logits import (
    ACTIVATION_KINDS,
    Operation,
    OperationKind,
    index_operation_names,
)

KINDS = index_operation_names(
    {
        OperationKind.RESHAPE: "Alias Clone ReshapeAlias Squeeze ToCopy UnsafeView View",
        OperationKind.MERGE: """
            Add Sub Rsub Neg Mul Div Sqrt Pow Maximum Minimum Mean Sum Prod Max Min Amax Amin
            AvgPool2D AdaptiveAvgPool2D MaxPool2DWithIndices AdaptiveMaxPool2D Where Clamp Cat
            Stack Unbind Split SplitWithSizes Select Slice Index IndexSelect Gather Unsqueeze
            Expand Permute Transpose T
        """,
        OperationKind.SOFTMAX: "Softmax",
        OperationKind.LOG_SOFTMAX: "LogSoftmax",
        OperationKind.SIGMOID: "Sigmoid",
        OperationKind.AMBIGUOUS: "Exp Erf Hardsigmoid Hardtanh Reciprocal Tanh",
    }
)
IN_PLACE_SIGMOIDS = (torch.sigmoid_, torch.Tensor.sigmoid_)


def describe_node(node: Any) -> Operation:
    """Describe a `grad_fn`. Constants are not part of the graph."""
    name = type(node).__name__.rpartition("Backward")[0]
    inputs = [input_node for input_node, _ in node.next_functions if input_node is not None]
    return Operation(KINDS.get(name, OperationKind.OTHER), inputs)


class ActivationRecorder(TorchFunctionMode):
    """A context that records the input of each softmax and sigmoid, which autograd discards.

    Attributes:
        inputs: The input tensors, by the `grad_fn` of the result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Any, torch.Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        argument = args[0] if args else kwargs.get("input")
        if function in IN_PLACE_SIGMOIDS:
            argument = args[0].clone()
        result = function(*args, **kwargs)
        node = result.grad_fn if isinstance(result, torch.Tensor) else None
        if node is not None and describe_node(node).kind in ACTIVATION_KINDS:
            self.inputs.setdefault(node, argument)  # a later no-op returns the same node
        return result
