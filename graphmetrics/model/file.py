"""A model file's interface and nodes, read in place: the weights are never copied or parsed.

Numbers in square brackets are field numbers of `onnx.proto`.
"""

import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs import wire
from graphmetrics.graphs.link import DTYPES
from graphmetrics.runtime.digests import file_sha256
from graphmetrics.runtime.stored import FORMAT_KEY

# A size, the name of a free size, or None for a free size with no name.
Shape = tuple[int | str | None, ...]

_DTYPES = {code: dtype.name for code, dtype in DTYPES.items()} | {8: "string", 16: "bfloat16"}
_CONTAINERS = {4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}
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
        shape = "" if self.type in _CONTAINERS.values() else f" {format_shape(self.shape)}"
        return f"{self.name!r} ({self.type}{shape})"


class Node:
    def __init__(self, fields: wire.Fields) -> None:
        self.inputs = wire.texts(fields, 1)
        self.outputs = wire.texts(fields, 2)
        self.op = _text(fields, 4)
        self._attributes = fields[5]

    def attribute(self, name: str) -> wire.Fields:
        """Its fields; empty if the node does not set it."""
        attributes = map(wire.decode, self._attributes)
        return next((fields for fields in attributes if _text(fields, 1) == name), wire.decode(b""))

    def integer(self, name: str, default: int) -> int:
        return next(iter(_integers(self.attribute(name)[3])), default)

    def integers(self, name: str) -> list[int]:
        return _integers(self.attribute(name)[8])

    def text(self, name: str) -> str:
        return _text(self.attribute(name), 4)

    def texts(self, name: str) -> list[str]:
        return wire.texts(self.attribute(name), 9)


class Model:
    """`inputs` leaves out the initializers that old exporters list among them."""

    def __init__(self, path: Path, data: memoryview) -> None:
        self.path = path
        self.data = data
        model = wire.decode(data)
        if not (model[1] and model[7]):
            raise ValueError("it holds no graph")
        self.ir_version = int(model[1][-1])
        self.producer = f"{_text(model, 2)} {_text(model, 3)}".strip()
        opsets = {_text(entry, 1): int(entry[2][-1]) for entry in map(wire.decode, model[8]) if entry[2]}
        # A graph of ai.onnx.ml operators alone may import no standard opset.
        self.opset: int | None = opsets.get("", opsets.get("ai.onnx"))
        self.metadata = _entries(model[14])
        self.has_metrics = FORMAT_KEY in self.metadata
        self._graph = wire.decode(model[7][0] if len(model[7]) == 1 else b"".join(model[7]))
        self._functions = model[25]
        self._initializers = {_text(tensor, 8): tensor for tensor in map(wire.decode, self._graph[5])}
        self.inputs = tuple(p for p in map(_port, self._graph[11]) if p.name not in self._initializers)
        self.outputs = tuple(map(_port, self._graph[12]))
        if not self.outputs:
            raise ValueError("its graph has no outputs")
        self._unread = list(self._graph[1])
        self._sources: dict[str, Node] = {}

    def source(self, tensor: str) -> Node | None:
        """The node that writes a tensor. Nodes are decoded from the last one back, only as far as needed."""
        while tensor not in self._sources and self._unread:
            node = Node(wire.decode(self._unread.pop()))
            self._sources.update(dict.fromkeys(node.outputs, node))
        return self._sources.get(tensor)

    def declared(self, tensor: str) -> Port | None:
        """The type and shape that the file gives for a tensor, inner ones included."""
        ports = (port for port in (*self.outputs, *self.inputs) if port.name == tensor)
        return next(ports, None) or self._inner.get(tensor)

    def constant(self, tensor: str) -> NDArray[Any] | None:
        """The value of a float32, float16 or integer constant; None if it is computed."""
        fields = self._initializers.get(tensor)
        if fields is None:
            node = self.source(tensor)
            if node is None or node.op != "Constant" or not (value := node.attribute("value")[5]):
                return None
            fields = wire.decode(value[0])
        dtype = Port(tensor, _DTYPES.get(fields[2][0], ""), None).dtype
        if dtype is None:
            return None
        if where := _entries(fields[13]):
            count = int(np.prod(_integers(fields[1])))
            file = self.path.parent / where["location"]
            if not file.resolve().is_relative_to(self.path.parent.resolve()) and not file.is_symlink():
                raise ValueError(f"its external data, {where['location']}, lies outside the model's folder")
            values = np.fromfile(file, dtype, count, offset=int(where.get("offset", 0)))
        elif raw := fields[9] or fields[4]:
            values = np.frombuffer(b"".join(raw), dtype)
        else:
            numbers = np.array(_integers(fields[5] + fields[7]))
            values = numbers.astype(np.uint16).view(dtype) if dtype == np.float16 else numbers.astype(dtype)
        return values.reshape(_integers(fields[1]))

    def sizes(self, weight: str) -> list[int]:
        """The shape of an initializer; empty for any other tensor."""
        return _integers(self._initializers[weight][1]) if weight in self._initializers else []

    @cached_property
    def sha256(self) -> str:
        """Of the file, followed by its external weights where it has any."""
        return file_sha256(self.path, *self.external_files)

    @property
    def operators(self) -> set[str]:
        """The type of every node, in branches, loops and functions too."""
        return self._contents[0]

    @property
    def external_files(self) -> list[Path]:
        """The files beside the model that hold its weights."""
        return [self.path.parent / location for location in sorted(self._contents[1])]

    @cached_property
    def _contents(self) -> tuple[set[str], set[str]]:
        operators, tensors = set(), list(self._initializers.values())
        nodes = self._graph[1] + [node for function in self._functions for node in wire.decode(function)[7]]
        while nodes:
            node = wire.decode(nodes.pop())
            operators.add(_text(node, 4))
            for attribute in map(wire.decode, node[5]):
                tensors += map(wire.decode, attribute[5])
                for graph in map(wire.decode, attribute[6]):
                    nodes += graph[1]
                    tensors += map(wire.decode, graph[5])
        return operators, {_entries(tensor[13]).get("location", "") for tensor in tensors} - {""}

    @cached_property
    def _inner(self) -> dict[str, Port]:
        return {port.name: port for port in map(_port, self._graph[13])}


def read_model(path: str | os.PathLike[str]) -> Model:
    """Raises ValueError, with the cause, for a file that cannot be read or is not an ONNX model."""
    path = Path(path)
    view = _map(path)
    try:
        return Model(path, view)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not an ONNX model: {_what_else(bytes(view[:32]), error)}") from None


def is_replaceable(path: Path, is_ours: Callable[[Model], bool]) -> bool:
    """Whether a graph may be written there: it holds nothing, or a graph that an earlier run wrote."""
    try:
        return not path.is_file() or not path.stat().st_size or is_ours(read_model(path))
    except ValueError:
        return False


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
    # Every ONNX file opens with its IR version, field 1.
    if start.startswith(b"\x08") and "cut short" in str(error):
        return "the file is cut short; copy or download it again"
    causes = (cause for magic, cause in _LOOKALIKES.items() if start.startswith(magic))
    return next(causes, "it holds no ONNX graph; give an .onnx file")


def _port(value_info: memoryview) -> Port:
    fields = wire.decode(value_info)
    name, kinds = _text(fields, 1), wire.decode(b"".join(fields[2]))
    if not kinds[1]:
        return Port(name, next((word for at, word in _CONTAINERS.items() if kinds[at]), "untyped"), None)
    tensor = wire.decode(kinds[1][0])
    element = tensor[1][0] if tensor[1] else 0
    shape = tuple(map(_size, wire.decode(tensor[2][0])[1])) if tensor[2] else None
    return Port(name, _DTYPES.get(element, f"ONNX type {element}"), shape)


def _size(dimension: memoryview) -> int | str | None:
    fields = wire.decode(dimension)
    # Some converters write a free size as -1 or 0.
    return next((size for size in _integers(fields[1]) if size > 0), None) or _text(fields, 2) or None


def _text(fields: wire.Fields, number: int) -> str:
    return str(fields[number][-1], "utf-8", "replace") if fields[number] else ""


def _entries(pairs: list[memoryview]) -> dict[str, str]:
    return {_text(pair, 1): _text(pair, 2) for pair in map(wire.decode, pairs)}


def _integers(values: list[Any]) -> list[int]:
    """A repeated int64 field, which writers may pack or not."""
    numbers = []
    for value in values:
        if isinstance(value, int):
            numbers.append(value)
            continue
        number = shift = 0
        for byte in value:
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                numbers.append(number)
                number = shift = 0
    return [number - (1 << 64) if number >> 63 else number for number in numbers]
