"""Building ONNX graphs from expressions. Only inputs and outputs have meaningful names."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from ropml.onnx_conversion import OPSET

Shape = Sequence[int | None]


def _define_operator(
    operator: str, dtype: DTypeLike | None = None, is_reflected: bool = False
) -> Callable[["Tensor", Any], "Tensor"]:
    def apply_operator(tensor: "Tensor", other: Any) -> "Tensor":
        operands = [tensor, tensor.graph.to_tensor(other, tensor.dtype)]
        first, second = reversed(operands) if is_reflected else operands
        return first.apply(operator, second, dtype=dtype)

    return apply_operator


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in `graph`. An operator's other operand may be a constant, which gets `dtype`."""

    graph: "GraphBuilder"
    name: str
    dtype: np.dtype

    __add__ = __radd__ = _define_operator("Add")
    __mul__ = __rmul__ = _define_operator("Mul")
    __sub__, __rsub__ = _define_operator("Sub"), _define_operator("Sub", is_reflected=True)
    __truediv__ = _define_operator("Div")
    __rtruediv__ = _define_operator("Div", is_reflected=True)
    __matmul__ = _define_operator("MatMul")
    __and__, __or__ = _define_operator("And"), _define_operator("Or")
    __lt__, __gt__ = _define_operator("Less", bool), _define_operator("Greater", bool)
    __ge__ = _define_operator("GreaterOrEqual", bool)
    maximum, minimum = _define_operator("Max"), _define_operator("Min")

    def apply(
        self, operator: str, *operands: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """Add a node whose first input is this tensor. Its output has `dtype`, or this one's."""
        names = [self.graph.to_tensor(operand).name for operand in (self, *operands)]
        output = self.graph.create_tensor(dtype or self.dtype)
        self.graph.nodes.append(helper.make_node(operator, names, [output.name], **attributes))
        return output

    def cast(self, dtype: DTypeLike) -> "Tensor":
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", shape)

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        return self.apply("Gather", indices, axis=axis)

    def sum(self, axis: int) -> "Tensor":
        return self.apply("ReduceSum", [axis], keepdims=0)

    def sqrt(self) -> "Tensor":
        return self.apply("Sqrt")

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.maximum(low).minimum(high)

    def select(self, if_true: "Tensor", if_false: Any) -> "Tensor":
        """Return `if_true` where this boolean tensor is true, and `if_false` elsewhere."""
        dtype = if_true.dtype
        return self.apply("Where", if_true, self.graph.to_tensor(if_false, dtype), dtype=dtype)

    def describe(self, shape: Shape, description: str | None = None) -> onnx.ValueInfoProto:
        element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, element_type, shape, description or "")


class GraphBuilder:
    """Collects the nodes of one model."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._names = (f"t{index}" for index in count())

    def create_tensor(self, dtype: DTypeLike) -> Tensor:
        return Tensor(self, next(self._names), np.dtype(dtype))

    def to_tensor(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """Return a tensor unchanged, and any other `value` as a constant."""
        if isinstance(value, Tensor):
            return value
        tensor = self.create_tensor((array := np.asarray(value, dtype)).dtype)
        self._initializers.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape, description: str) -> Tensor:
        tensor = Tensor(self, name, np.dtype(dtype))
        self._inputs.append(tensor.describe(shape, description))
        return tensor

    def add_output(self, name: str, tensor: Tensor, shape: Shape, description: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(Tensor(self, name, tensor.dtype).describe(shape, description))

    def apply_network(self, network: onnx.ModelProto, images: Tensor) -> Tensor:
        """Copy a `network` from `convert_model`, with one output, into this graph.

        None of its names or metadata is copied, since a converter may put paths in them.
        """
        graph = onnx.GraphProto()
        graph.CopyFrom(network.graph)
        names = defaultdict(lambda: next(self._names), {"": "", graph.input[0].name: images.name})
        _rename_graph(graph, names)
        self.nodes += graph.node
        self._initializers += graph.initializer
        return Tensor(self, graph.output[0].name, np.dtype(np.float32))

    def iterate_to_fixed_point(self, update: Callable[[Tensor], Tensor], vector: Tensor) -> Tensor:
        """Apply `update` to an integer `vector` until it no longer changes."""
        outer_nodes, self.nodes = self.nodes, []
        index, condition = self.create_tensor(np.int64), self.create_tensor(bool)
        state = self.create_tensor(vector.dtype)
        updated = update(state)
        has_changed = (updated - state).apply("Abs").sum(0) > 0
        body = helper.make_graph(
            self.nodes,
            "loop",
            [index.describe([]), condition.describe([]), state.describe([None])],
            [has_changed.describe([]), updated.describe([None])],
        )
        self.nodes = outer_nodes
        max_iteration_count = self.to_tensor(np.iinfo(np.int64).max)
        return max_iteration_count.apply("Loop", True, vector, dtype=vector.dtype, body=body)

    def build_model(self, name: str, description: str) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, name, self._inputs, self._outputs, self._initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="ropml", doc_string=description
        )


def concatenate_tensors(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def _rename_graph(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    graph.ClearField("value_info")
    for item in (graph, *graph.input, *graph.output, *graph.initializer):
        _rename_item(item, names[item.name])
    for node in graph.node:
        _rename_item(node, "")
        for references in (node.input, node.output):
            references[:] = [names[name] for name in references]
        for attribute in node.attribute:
            if attribute.HasField("t"):
                _rename_item(attribute.t, "")
            if attribute.HasField("g"):
                _rename_graph(attribute.g, names)


def _rename_item(item: Any, name: str) -> None:
    item.name = name
    item.ClearField("doc_string")
    item.ClearField("metadata_props")
