"""Decide from a model's last operations how to recover its logits, in any framework."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

from ropml.errors import InputError

LOGITS_HINT = "Pass a model that ends in logits, a softmax or a sigmoid."


class OperationKind(Enum):
    RESHAPE = auto()  # also a cast or a copy
    MERGE = auto()  # ensembles select and combine their members' probabilities with these
    CONSTANT = auto()
    SOFTMAX = auto()
    LOG_SOFTMAX = auto()
    SIGMOID = auto()
    AMBIGUOUS = auto()  # a custom activation or an opaque call, which may return probabilities
    OTHER = auto()


PROBABILITY_KINDS = {OperationKind.SOFTMAX, OperationKind.SIGMOID}
ACTIVATION_KINDS = PROBABILITY_KINDS | {OperationKind.LOG_SOFTMAX}


class Operation(NamedTuple):
    kind: OperationKind
    inputs: Sequence[Any]  # the graph nodes of its floating-point arguments


class OutputType(NamedTuple):
    """What a model's output is."""

    column_count: int
    activation: Any  # the node of a final softmax or sigmoid, whose input is the logits; or None
    is_exclusive: bool  # the outputs share one softmax
    is_inverted: bool = False  # merged probabilities, from which log-odds must be computed
    is_ambiguous: bool = False  # the output is used unchanged, but may be a probability


def index_operation_names(names: Mapping[OperationKind, str]) -> dict[str, OperationKind]:
    """Invert a table of each kind's space-separated operation names."""
    return {name: kind for kind, text in names.items() for name in text.split()}


def classify_output(
    node: Hashable, shape: Sequence[int | None], describe_node: Callable[[Any], Operation]
) -> OutputType:
    """Classify a model's output.

    Args:
        node: The output's node in the framework's graph.
        shape: The output's shape, starting with the batch axis.
        describe_node: Returns the operation that computes a node.

    Raises:
        InputError: `shape` is not that of one score per class.
    """
    sizes = [size or 0 for size in shape[1:]]
    column_count = prod(sizes)
    if not column_count or (column_count > 1 and column_count not in sizes):
        raise InputError(f"`model` must return one score per class; received shape {tuple(shape)}.")
    while (operation := describe_node(node)).kind is OperationKind.RESHAPE and operation.inputs:
        node = operation.inputs[0]
    if operation.kind in ACTIVATION_KINDS:
        is_exclusive = column_count > 1 and operation.kind is not OperationKind.SIGMOID
        return OutputType(column_count, node, is_exclusive)
    source_kinds = _find_source_kinds(node, describe_node)
    invertible_kinds = PROBABILITY_KINDS if column_count == 1 else {OperationKind.SIGMOID}
    if source_kinds and source_kinds <= invertible_kinds:
        return OutputType(column_count, None, is_exclusive=False, is_inverted=True)
    is_ambiguous = source_kinds <= PROBABILITY_KINDS | {OperationKind.AMBIGUOUS}
    return OutputType(column_count, None, column_count > 1, is_ambiguous=is_ambiguous)


def _find_source_kinds(
    node: Hashable, describe_node: Callable[[Any], Operation]
) -> set[OperationKind]:
    """Return the first kind other than RESHAPE and MERGE on each path back from `node`."""
    source_kinds: set[OperationKind] = set()
    visited, stack = set(), [node]
    while stack:
        if (node := stack.pop()) in visited:
            continue
        visited.add(node)
        kind, inputs = describe_node(node)
        if kind in (OperationKind.RESHAPE, OperationKind.MERGE):
            stack += inputs
        elif kind is not OperationKind.CONSTANT:
            source_kinds.add(kind)
    return source_kinds
