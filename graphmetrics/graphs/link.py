"""Join exported steps into one ONNX graph.

A metric's graph depends on its options and on the layout and dtypes of its input, too many forms to ship.
The package ships the steps instead, and this links them in about a millisecond. The only nodes that it adds
of its own move data: Cast, Reshape, Transpose, Concat and Identity; `shaped_as` also compares sizes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.graphs.wire import decode, encode, texts

OPSET = 18
IR_VERSION = 8  # onnxruntime 1.17 refuses anything past 9

ELEMENT_TYPES: dict[np.dtype[Any], int] = {
    np.dtype(name): code
    for name, code in {
        **{"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7},
        **{"bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13},
    }.items()
}
DTYPES = {code: dtype for dtype, code in ELEMENT_TYPES.items()}

# An operator's result has the dtype of its first input, but for these.
_RESULT_DTYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"), "bool"),
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "Shape", "Size"), "int64"),
}

Shape = Sequence[int | str]


class Value(NamedTuple):
    """A tensor in a graph under construction."""

    name: str
    dtype: np.dtype[Any]


Operand = Value | np.ndarray[Any, Any] | np.generic


@dataclass(frozen=True)
class _Node:
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[bytes, ...]


class Fragment:
    """One exported step, taken apart for linking."""

    def __init__(self, model: bytes) -> None:
        graph = decode(decode(model)[7][0])
        self.inputs, self.outputs = ([texts(decode(x), 1)[0] for x in graph[field]] for field in (11, 12))
        self.nodes = [
            _Node(texts(node, 4)[0], tuple(texts(node, 1)), tuple(texts(node, 2)), tuple(node[5]))
            for node in map(decode, graph[1])
        ]
        self.constants = {
            texts(tensor, 8)[0]: np.frombuffer(tensor[9][0], DTYPES[tensor[2][0]]).reshape(tensor[1])
            for tensor in map(decode, graph[5])
        }


@cache
def shipped(step: str) -> Fragment:
    return Fragment((Path(__file__).parent / f"{step}.onnx").read_bytes())


class Graph:
    """Equal work is added once, however often it is asked for, and work that no output needs is left out."""

    # Whether the step CeilBucket is right for uneven edges too.
    buckets_any_edges = False

    def __init__(self) -> None:
        self._inputs: dict[str, bytes] = {}
        # Zeros and ones by the mask that they were cast from, where a further cast can start.
        self._masks: dict[Value, Value] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Value] = {}
        self._nodes: dict[tuple[str, tuple[str, ...], tuple[bytes, ...]], tuple[Value, ...]] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        value = Value(name, np.dtype(dtype))
        self._inputs[name] = _declare(value, shape)
        return value

    def step(self, step: str | Fragment, *arguments: Operand) -> Value:
        """The result of the torch module of that name in `graphmetrics.modules`."""
        (result,) = self.steps(step, *arguments).values()
        return result

    def steps(self, step: str | Fragment, *arguments: Operand) -> dict[str, Value]:
        """The same for a module with several named results."""
        fragment = shipped(step) if isinstance(step, str) else step
        scope = {**fragment.constants, **dict(zip(fragment.inputs, arguments, strict=True))}
        for node in fragment.nodes:
            inputs = [self.value(scope[name]) if name else Value("", np.dtype(bool)) for name in node.inputs]
            if node.operator == "CastLike":
                results: Sequence[Value] = [self.cast(inputs[0], inputs[1].dtype)]
            elif node.operator == "Cast":
                results = [self.cast(inputs[0], DTYPES[decode(node.attributes[0])[3][0]])]
            else:
                results = self._add(node.operator, inputs, node.attributes, len(node.outputs))
            scope.update(zip(node.outputs, results, strict=True))
        return {name.removeprefix("out."): self.value(scope[name]) for name in fragment.outputs}

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        key = operand.dtype.name, operand.shape, operand.tobytes()
        return self._constants.setdefault(key, Value(f"graphmetrics/c{len(self._constants)}", operand.dtype))

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if value.dtype == dtype:
            return value
        value = self._masks.get(value, value)
        to = _attribute("to", ELEMENT_TYPES[np.dtype(dtype)])
        result = (
            value if value.dtype == dtype else self._add("Cast", [value], (to,), dtype=np.dtype(dtype))[0]
        )
        if value.dtype == bool:
            self._masks[result] = value
        return result

    def reshape(self, value: Value, *shape: int) -> Value:
        """As ONNX has it: 0 keeps that axis's size, and -1 takes what is left."""
        return self._add("Reshape", [value, self.value(np.array(shape, np.int64))], ())[0]

    def shaped_as(self, value: Value, like: Value, axes: Sequence[int]) -> Value:
        """`value` as it is, but the run fails unless its shape is that of those axes of `like`."""
        own, other = (self._add("Shape", [each], ())[0] for each in (value, like))
        wanted = self._add("Gather", [other, self.value(np.array(axes, np.int64))], ())[0]
        equal = self._add("Equal", [own, wanted], ())[0]
        sizes = self._add("Where", [equal, own, self.value(np.int64(-2))], ())[0]
        return self._add("Reshape", [value, sizes], ())[0]

    def transpose(self, value: Value, *order: int) -> Value:
        return self._add("Transpose", [value], (_attribute("perm", order),))[0]

    def concatenate(self, *values: Value) -> Value:
        return self._add("Concat", values, (_attribute("axis", 0),))[0]

    def serialize(
        self,
        outputs: Mapping[str, Value],
        shapes: Mapping[str, Shape] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> bytes:
        """The ONNX model. Every declared input stays, needed or not."""
        computed = {value.name for results in self._nodes.values() for value in results}
        names: dict[str, str] = {}
        nodes = []
        for name, value in outputs.items():
            if value.name in computed and value.name not in names:
                names[value.name] = name
            else:
                nodes.append(encode((1, names.get(value.name, value.name)), (2, name), (4, "Identity")))
        needed = {value.name for value in outputs.values()}
        for (operator, inputs, attributes), results in reversed(self._nodes.items()):
            if any(value.name in needed for value in results):
                needed.update(inputs)
                ends = [(1, name) for name in inputs] + [(2, value.name) for value in results]
                renamed = [(field, names.get(name, name)) for field, name in ends]
                nodes.append(encode(*renamed, (4, operator), *((5, each) for each in attributes)))
        tensors = [
            encode(
                *((1, size) for size in shape), (2, ELEMENT_TYPES[value.dtype]), (8, value.name), (9, data)
            )
            for (_, shape, data), value in self._constants.items()
            if value.name in needed
        ]
        declared = [_declare(Value(name, v.dtype), (shapes or {}).get(name)) for name, v in outputs.items()]
        graph = encode(
            *((1, node) for node in reversed(nodes)),
            (2, "graphmetrics"),
            *((5, tensor) for tensor in tensors),
            *((11, value) for value in self._inputs.values()),
            *((12, value) for value in declared),
        )
        properties = [(14, encode((1, key), (2, text))) for key, text in (metadata or {}).items()]
        opset = encode((1, ""), (2, OPSET))
        return encode((1, IR_VERSION), (2, "graphmetrics"), (7, graph), (8, opset), *properties)

    def _add(
        self,
        operator: str,
        inputs: Sequence[Value],
        attributes: tuple[bytes, ...],
        count: int = 1,
        dtype: np.dtype[Any] | None = None,
    ) -> tuple[Value, ...]:
        key = operator, tuple(value.name for value in inputs), attributes
        if key not in self._nodes:
            first = _result_dtype(operator, inputs, attributes) if dtype is None else dtype
            dtypes = [first, np.dtype("int64")] if operator == "TopK" else [first] * count
            prefix = f"graphmetrics/{operator}{len(self._nodes)}"
            self._nodes[key] = tuple(Value(f"{prefix}_{i}", each) for i, each in enumerate(dtypes))
        return self._nodes[key]


def _result_dtype(operator: str, inputs: Sequence[Value], attributes: tuple[bytes, ...]) -> np.dtype[Any]:
    if operator == "ConstantOfShape":
        return DTYPES[decode(decode(attributes[0])[5][0])[2][0]] if attributes else np.dtype("float32")
    return np.dtype(_RESULT_DTYPES.get(operator) or inputs[operator == "Where"].dtype)


def _attribute(name: str, value: int | Sequence[int]) -> bytes:
    if isinstance(value, int):
        return encode((1, name), (3, value), (20, 2))
    return encode((1, name), *((8, each) for each in value), (20, 7))


def _declare(value: Value, shape: Shape | None) -> bytes:
    tensor = encode((1, ELEMENT_TYPES[value.dtype]))
    if shape is not None:
        tensor += encode((2, encode(*((1, encode((1 if isinstance(d, int) else 2, d))) for d in shape))))
    return encode((1, value.name), (2, encode((1, tensor))))
