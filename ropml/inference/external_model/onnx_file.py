"""An ONNX model file. Its graph holds only standard operators, so it contains no code."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ropml.attribution.adapters.base import get_single_output, make_shape_error
from ropml.attribution.adapters.logits import (
    ACTIVATION_KINDS,
    Operation,
    OperationKind,
    classify_output,
    index_operation_names,
)
from ropml.batching import split_into_batches
from ropml.classifier.inputs import pad_batch
from ropml.errors import InputError
from ropml.inference.external_model.protocol import ModelScores, is_raw_pixel_transform
from ropml.onnx_networks import create_session

KINDS = index_operation_names(
    {
        OperationKind.RESHAPE: "Cast Flatten Identity Reshape Squeeze",
        OperationKind.MERGE: """
            Add Sum Sub Neg Mul Div Sqrt Pow Max Min Mean ReduceMean ReduceSum ReduceProd ReduceMax
            ReduceMin AveragePool MaxPool GlobalAveragePool GlobalMaxPool Where Clip Concat Split
            Slice Gather Unsqueeze Transpose
        """,
        OperationKind.CONSTANT: "Constant ConstantOfShape Shape",
        OperationKind.SOFTMAX: "Softmax",
        OperationKind.LOG_SOFTMAX: "LogSoftmax",
        OperationKind.SIGMOID: "Sigmoid",
        OperationKind.AMBIGUOUS: "DequantizeLinear Erf Exp HardSigmoid If Reciprocal Tanh",
    }
)
GEOMETRIC_OPERATORS = {"Cast", "Identity", "Pad", "Resize", "Transpose"}


class OnnxFile:
    """Implements `ModelFile` with ONNX Runtime on the CPU."""

    def __init__(self, path: Path) -> None:
        try:
            model = onnx.load(path)  # rejects external data outside the model's directory
            self.graph = model.graph
            self.producers = {name: node for node in self.graph.node for name in node.output}
            self.constants = {tensor.name: tensor for tensor in self.graph.initializer} | {
                node.output[0]: node.attribute[0].t
                for node in self.graph.node
                if node.op_type == "Constant" and node.attribute[0].name == "value"
            }
            inputs = [value for value in self.graph.input if value.name not in self.constants]
            if len(inputs) != 1:
                raise ValueError(f"expected 1 input, the images; it has {len(inputs)}")
            self.input_name = inputs[0].name
            self.output_name = self.score_name = get_single_output(self.graph.output).name
            self._expose_scores()
            self.session = create_session(model.SerializeToString())
            tensor_type = inputs[0].type.tensor_type
            self.dtype = helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        except Exception as error:  # protobuf's and ONNX Runtime's errors share no other base class
            raise InputError(f"--model: {path} is not a usable ONNX model: {error}") from error
        sizes = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim]
        self.batch_size, self.input_shape = next(iter(sizes), None), tuple(sizes[1:])
        self.takes_raw_pixels = self.dtype == np.uint8 or self._rescales_raw_pixels()

    def compute_scores(self, images: np.ndarray) -> ModelScores:
        batch_size = self.batch_size or len(images)  # exporters fix it by default
        try:
            results = [
                self.session.run([self.score_name], {self.input_name: batch.astype(self.dtype)})[0]
                for batch in split_into_batches(pad_batch(images, batch_size), batch_size)
            ]
        except Exception as error:
            raise make_shape_error(images.shape, error) from error
        if batch_size == 1:  # the model may have squeezed the batch axis
            results = [np.atleast_2d(result) for result in results]
        scores = np.concatenate(results)[: len(images)]
        output_type = classify_output(self.output_name, scores.shape, self._describe_node)
        return ModelScores(scores.reshape(len(images), -1), output_type)

    def _expose_scores(self) -> None:
        """Add the input of a final softmax or sigmoid to the graph's outputs."""
        name = self.output_name
        while (operation := self._describe_node(name)).kind is OperationKind.RESHAPE:
            name = operation.inputs[0]
        if operation.kind in ACTIVATION_KINDS:
            self.score_name = operation.inputs[0]
            self.graph.output.append(onnx.ValueInfoProto(name=self.score_name))

    def _describe_node(self, name: str) -> Operation:
        if name not in self.producers:
            is_input = name == self.input_name
            return Operation(OperationKind.OTHER if is_input else OperationKind.CONSTANT, [])
        node = self.producers[name]
        # An operator of another domain is a function, which may end in any activation.
        kind = OperationKind.AMBIGUOUS if node.domain else KINDS.get(node.op_type)
        return Operation(kind or OperationKind.OTHER, list(node.input))

    def _rescales_raw_pixels(self) -> bool:
        """Whether the first operator that changes pixel values is meant for a range of 0 to 255."""
        name = self.input_name
        for node in self.graph.node:  # in topological order
            if name not in node.input or node.op_type == "Shape":
                continue
            if node.op_type in GEOMETRIC_OPERATORS:
                name = node.output[0]
                continue
            constants = [self.constants[name] for name in node.input if name in self.constants]
            if len(constants) != 1:
                return False
            value: Any = numpy_helper.to_array(constants[0])
            if node.op_type in ("Add", "Sub"):
                return is_raw_pixel_transform(offset=value)
            if node.op_type in ("Mul", "Div"):
                return is_raw_pixel_transform(value if node.op_type == "Mul" else 1 / value)
            return False
        return False
