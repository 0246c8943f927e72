"""Describe the operations of a TensorFlow graph for `classify_output`."""

import tensorflow as tf

from ropml.attribution.adapters.logits import Operation, OperationKind, index_operation_names

KINDS = index_operation_names(
    {
        OperationKind.RESHAPE: "Cast Identity Reshape Squeeze",
        OperationKind.MERGE: """
            AddN AddV2 Sub Neg Mul RealDiv Sqrt Pow Maximum Minimum Mean Sum Prod Max Min AvgPool
            MaxPool SelectV2 ClipByValue ConcatV2 Pack Unpack Split SplitV StridedSlice Slice
            GatherV2 ExpandDims Transpose
        """,
        OperationKind.CONSTANT: "Const ReadVariableOp Placeholder",
        OperationKind.SOFTMAX: "Softmax",
        OperationKind.LOG_SOFTMAX: "LogSoftmax",
        OperationKind.SIGMOID: "Sigmoid",
        OperationKind.AMBIGUOUS: "Exp Erf Relu6 Tanh PartitionedCall StatefulPartitionedCall",
    }
)


def describe_operation(node: tf.Operation, images: tf.Tensor) -> Operation:
    kind = OperationKind.OTHER if node is images.op else KINDS.get(node.type, OperationKind.OTHER)
    return Operation(kind, [tensor.op for tensor in node.inputs if tensor.dtype.is_floating])
