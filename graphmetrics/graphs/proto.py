"""ONNX's protobuf messages, without the half second that importing `onnx` takes.

protobuf generates the classes from `onnx.desc`, the descriptor of ONNX's schema (Apache-2.0), in a pool of
their own. So they are not `onnx`'s classes and cannot clash with them: messages cross as bytes.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages
from numpy.typing import NDArray

if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    _schema = FileDescriptorProto.FromString(Path(__file__).with_name("onnx.desc").read_bytes())
    globals().update({name.removeprefix("onnx."): kind for name, kind in GetMessages([_schema]).items()})

__all__ = ["AttributeProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]

DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.DataType.Value({"f": "FLOAT", "d": "DOUBLE"}.get(dtype.char, dtype.name.upper())): dtype
    for dtype in map(np.dtype, ("?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
}
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}
NUMBER_FIELDS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def parse(data: bytes | memoryview) -> ModelProto:
    """Raises `ValueError` for what is not a protobuf message."""
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError as error:
        raise ValueError("it is cut short or damaged") from error
    return model


def to_bytes(message: AttributeProto | ModelProto) -> bytes:
    data: bytes = message.SerializeToString()
    return data


def to_array(tensor: TensorProto) -> NDArray[Any]:
    dtype, shape = DTYPES[tensor.data_type], tuple(tensor.dims)
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
    numbers = [number for field in NUMBER_FIELDS for number in getattr(tensor, field)]
    # float16 is listed by its bits.
    return np.array(numbers, np.uint16 if dtype == np.float16 else dtype).view(dtype).reshape(shape)


def constants_of(graph: GraphProto) -> dict[str, TensorProto]:
    """Its initializers, and the tensors of its Constant nodes."""
    nodes = [node for node in graph.node if node.op_type == "Constant"]
    held = {node.output[0]: _tensor(attribute) for node in nodes for attribute in node.attribute}
    return held | {tensor.name: tensor for tensor in graph.initializer}


def _tensor(value: AttributeProto) -> TensorProto:
    listed = value.name.endswith("s")
    dims = [len(value.ints) + len(value.floats)] if listed else []
    ints, floats = (value.ints, value.floats) if listed else ([value.i], [value.f])
    if value.name.startswith("value_int"):
        return TensorProto(data_type=TensorProto.INT64, dims=dims, int64_data=ints)
    if value.name.startswith("value_float"):
        return TensorProto(data_type=TensorProto.FLOAT, dims=dims, float_data=floats)
    return value.t


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and all those in their branches and loops."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nested(attribute.g.node)


def text(field: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
