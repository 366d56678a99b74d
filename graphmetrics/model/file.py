"""A model file's interface and nodes. Its weights are passed over, unread."""

import math
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs import proto
from graphmetrics.graphs.proto import (
    DTYPES,
    AttributeProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from graphmetrics.runtime.digests import file_sha256
from graphmetrics.runtime.stored import FORMAT_KEY

# A size, the name of a free size, or None for a free size with no name.
Shape = tuple[int | str | None, ...]

_DTYPES = {code: dtype.name for code, dtype in DTYPES.items()}
_DTYPES |= {TensorProto.STRING: "string", TensorProto.BFLOAT16: "bfloat16"}
_CONTAINERS = ("sequence", "map", "sparse tensor", "optional")
# A tensor with more entries than this is taken for a weight.
_LARGEST_KEPT = 4096
_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint or an .npz; export the model to ONNX",
    b"\x80": "it is a pickle; export the model to ONNX",
    b"\x89HDF": "it is an HDF5 file, such as a Keras model; export the model to ONNX",
    b"<": "it is a web page; download the raw file",
}


def format_shape(shape: Shape | None) -> str:
    if shape is None:
        return "[shape not declared]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


@dataclass(frozen=True)
class Port:
    """An input or output. `type` is a numpy dtype's name, or a word such as "string" or "sequence"."""

    name: str
    type: str
    shape: Shape | None

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None unless it is a tensor of numbers that numpy holds."""
        numeric = self.type in _DTYPES.values() and self.type not in ("string", "bfloat16")
        return np.dtype(self.type) if numeric else None

    def __str__(self) -> str:
        shape = "" if self.type in _CONTAINERS else f" {format_shape(self.shape)}"
        return f"{self.name!r} ({self.type}{shape})"


class Node:
    def __init__(self, node: NodeProto) -> None:
        self.inputs: list[str] = list(node.input)
        self.outputs: list[str] = list(node.output)
        self.op: str = node.op_type
        self._attributes = node.attribute

    def attribute(self, name: str) -> AttributeProto | None:
        return next((each for each in self._attributes if each.name == name), None)

    def integer(self, name: str, default: int) -> int:
        return found.i if (found := self.attribute(name)) else default

    def integers(self, name: str) -> list[int]:
        return list(found.ints) if (found := self.attribute(name)) else []

    def text(self, name: str) -> str:
        return proto.text(found.s) if (found := self.attribute(name)) else ""

    def texts(self, name: str) -> list[str]:
        return list(map(proto.text, found.strings)) if (found := self.attribute(name)) else []


class Model:
    """`inputs` leaves out the initializers that old exporters list among them."""

    def __init__(self, path: Path, data: memoryview) -> None:
        self.path = path
        self._model = model = proto.parse(_without_weights(data))
        if not (model.HasField("ir_version") and model.graph.output):
            raise ValueError("it holds no graph")
        self.ir_version = model.ir_version
        self.producer = f"{proto.text(model.producer_name)} {proto.text(model.producer_version)}".strip()
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        # A graph of ai.onnx.ml operators alone may import no standard opset.
        self.opset: int | None = opsets.get("", opsets.get("ai.onnx"))
        self.metadata = {proto.text(entry.key): proto.text(entry.value) for entry in model.metadata_props}
        self.has_metrics = FORMAT_KEY in self.metadata
        self._constants = proto.constants_of(model.graph)
        self.inputs = tuple(_port(each) for each in model.graph.input if each.name not in self._constants)
        self.outputs = tuple(map(_port, model.graph.output))
        self._sources = {name: node for node in map(Node, model.graph.node) for name in node.outputs}

    def with_weights(self) -> ModelProto:
        """The whole file, read again."""
        return proto.parse(_map(self.path))

    def source(self, tensor: str) -> Node | None:
        """The node that writes a tensor."""
        return self._sources.get(tensor)

    def nodes(self, operator: str | None = None) -> list[Node]:
        """Those of the main graph, in its order."""
        return [node for node in dict.fromkeys(self._sources.values()) if operator in (None, node.op)]

    def declared(self, tensor: str) -> Port | None:
        """The type and shape that the file gives for a tensor, inner ones included."""
        graph = self._model.graph
        return next(
            (_port(v) for v in (*graph.output, *graph.input, *graph.value_info) if v.name == tensor), None
        )

    def constant(self, tensor: str) -> NDArray[Any] | None:
        """The value of a constant of numbers; None if it is computed."""
        found = self._constants.get(tensor)
        if found is None or found.data_type not in DTYPES:
            return None
        count = math.prod(found.dims)
        if where := {entry.key: entry.value for entry in found.external_data}:
            file = self.path.parent / where["location"]
            if not file.resolve().is_relative_to(self.path.parent.resolve()) and not file.is_symlink():
                raise ValueError(f"its external data, {where['location']}, lies outside the model's folder")
            values = np.fromfile(file, DTYPES[found.data_type], count, offset=int(where.get("offset", 0)))
            return values.reshape(tuple(found.dims))
        if count > _LARGEST_KEPT:
            found = proto.constants_of(self.with_weights().graph)[tensor]
        return proto.to_array(found)

    def sizes(self, weight: str) -> list[int]:
        """The shape of a constant; empty for any other tensor."""
        return list(self._constants[weight].dims) if weight in self._constants else []

    @cached_property
    def sha256(self) -> str:
        """Of the file, followed by its external weights where it has any."""
        return file_sha256(self.path, *self.external_files)

    @cached_property
    def operators(self) -> set[str]:
        """The type of every node, in branches, loops and functions too."""
        return {node.op_type for node in _nodes(self._model)}

    @property
    def external_files(self) -> list[Path]:
        """The files beside the model that hold its weights."""
        entries = [entry for tensor in _tensors(self._model) for entry in tensor.external_data]
        return sorted({self.path.parent / each.value for each in entries if each.key == "location"}, key=str)


def read_model(path: str | os.PathLike[str]) -> Model:
    """Raises ValueError, with the cause, for a file that cannot be read or is not an ONNX model."""
    path = Path(path)
    view = _map(path)
    try:
        return Model(path, view)
    except ValueError as error:
        raise ValueError(f"{path} is not an ONNX model: {_what_else(bytes(view[:32]), error)}") from None


def _map(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            empty = os.fstat(file.fileno()).st_size == 0
            return memoryview(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise ValueError(f"cannot read the model {path}: {error.strerror}; give an .onnx file") from None


def _what_else(start: bytes, error: Exception) -> str:
    if not start:
        return "the file is empty"
    if start[4:8] in (b"TFL3", b"ORTM"):
        return "it is a TensorFlow Lite or .ort file; give the model as an .onnx file"
    if start[8:10] == b'{"':
        return "it is a safetensors file, which holds tensors but no graph; give an .onnx file"
    # Every ONNX file opens with its IR version.
    if start.startswith(b"\x08") and "cut short" in str(error):
        return "the file is cut short or damaged; copy or download it again"
    causes = (cause for magic, cause in _LOOKALIKES.items() if start.startswith(magic))
    return next(causes, "it holds no ONNX graph; give an .onnx file")


def _without_weights(data: memoryview, message: Any = ModelProto.DESCRIPTOR) -> bytes:
    """A message's bytes, less its large tensors' values: parsing would copy them, a gigabyte or more."""
    kept, at = list[bytes | memoryview](), 0
    while at < len(data):
        start, (tag, body) = at, _varint(data, at)
        number, at = _varint(data, body) if tag & 7 in (0, 2) else (0, body + (8 if tag & 7 == 1 else 4))
        size, field = number if tag & 7 == 2 else 0, message.fields_by_number.get(tag >> 3)
        if (at := at + size) > len(data):
            raise ValueError("it is cut short or damaged")
        if size <= _LARGEST_KEPT * 16 or field is None:
            kept.append(data[start:at])
        elif field.message_type:
            inner = _without_weights(data[at - size : at], field.message_type)
            length = (len(inner) >> shift & 127 | 128 * (shift < 28) for shift in range(0, 35, 7))
            kept += [data[start:body], bytes(length), inner]
        elif field.name not in ("raw_data", *proto.NUMBER_FIELDS):
            kept.append(data[start:at])
    return b"".join(kept)


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise ValueError("it is cut short or damaged")


def _nodes(model: ModelProto) -> Iterator[NodeProto]:
    return proto.nested(node for holder in (model.graph, *model.functions) for node in holder.node)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for attribute in (attribute for node in _nodes(model) for attribute in node.attribute):
        yield from (attribute.t, *attribute.g.initializer)


def _port(declared: ValueInfoProto) -> Port:
    name, tensor = proto.text(declared.name), declared.type.tensor_type
    kind = (declared.type.WhichOneof("value") or "untyped").removesuffix("_type").replace("_", " ")
    if kind != "tensor":
        return Port(name, kind, None)
    # Some converters write a free size as -1 or 0.
    shape = tuple(
        d.dim_value if d.dim_value > 0 else proto.text(d.dim_param) or None for d in tensor.shape.dim
    )
    element = _DTYPES.get(tensor.elem_type, f"ONNX type {tensor.elem_type}")
    return Port(name, element, shape if tensor.HasField("shape") else None)
