"""Change the input size of an ONNX model, in memory.

ONNX Runtime enforces the shapes that a file declares, although a fully convolutional network works
at other sizes. The `onnx` package could edit them, but it adds 15 MB of memory and much of the
launch time. Protobuf preserves unknown fields, so it is enough to declare those that change.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

# Takes the target shape of a Reshape node, and returns the one for the new input size.
ShapeConverter = Callable[[list[int]], list[int]]

# A subset of onnx.proto. For each message, each field's name, number and type. A list is repeated.
_MESSAGE_FIELDS: dict[str, list[tuple[str, int, str | list[str]]]] = {
    "Model": [("graph", 7, "Graph")],
    "Graph": [
        ("node", 1, ["Node"]),
        ("initializer", 5, ["Tensor"]),
        ("input", 11, ["ValueInfo"]),
        ("output", 12, ["ValueInfo"]),
        ("value_info", 13, ["ValueInfo"]),
    ],
    "Node": [("input", 1, ["string"]), ("op_type", 4, "string")],
    "Tensor": [("name", 8, "string"), ("raw_data", 9, "bytes")],
    "ValueInfo": [("type", 2, "Type")],
    "Type": [("tensor_type", 1, "TensorType")],
    "TensorType": [("shape", 2, "Shape")],
    "Shape": [("dim", 1, ["Dimension"])],
    "Dimension": [("dim_value", 1, "int64")],
}
_SHAPE_DTYPE = np.dtype("<i8")


def resize_model_input(
    model_bytes: bytes, size_px: tuple[int, int], convert_shape: ShapeConverter | None = None
) -> bytes:
    """Return the model with an NCHW input of `size_px`, which is width and height.

    `convert_shape` is needed if the model's Reshape nodes depend on the input size.
    """
    model = _make_model_class().FromString(model_bytes)
    graph = model.graph
    _, _, height, width = graph.input[0].type.tensor_type.shape.dim
    width.dim_value, height.dim_value = size_px
    # ONNX Runtime infers the other shapes again.
    graph.ClearField("value_info")
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    if convert_shape:
        shape_names = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
        for tensor in graph.initializer:
            if tensor.name in shape_names:
                shape = np.frombuffer(tensor.raw_data, _SHAPE_DTYPE).tolist()
                tensor.raw_data = np.array(convert_shape(shape), _SHAPE_DTYPE).tobytes()
    return bytes(model.SerializeToString())


@cache
def _make_model_class() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for message_name, fields in _MESSAGE_FIELDS.items():
        message = schema.message_type.add(name=message_name)
        for name, number, field_type in fields:
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL
            if isinstance(field_type, list):
                field.label = field.LABEL_REPEATED
                (field_type,) = field_type
            if field_type in _MESSAGE_FIELDS:
                field.type = field.TYPE_MESSAGE
                field.type_name = field_type
            else:
                field.type = field.Type.Value(f"TYPE_{field_type.upper()}")
    return message_factory.GetMessages([schema])["Model"]
