"""Join exported steps into one ONNX graph.

A metric's graph depends on its options and on the layout and dtypes of its input, too many forms to ship.
The package ships the steps instead, and this links them in about a millisecond. The only nodes that it adds
of its own move data, as Cast, Reshape, Transpose and Concat do; `shaped_as` also compares sizes,
`loop` repeats a step, and `branch` skips some.
"""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.graphs import proto
from graphmetrics.graphs.proto import DTYPES as DTYPES
from graphmetrics.graphs.proto import ELEMENT_TYPES as ELEMENT_TYPES
from graphmetrics.graphs.proto import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

OPSET = 18
IR_VERSION = 8  # onnxruntime 1.17 refuses anything past 9
CONTROL_FLOW = ("If", "Loop", "Scan")

# From ONNX's type constraints, by `graphmetrics.export.schema`.
_RESULT_TYPES = json.loads(Path(__file__).with_name("result_types.json").read_bytes())

DType = np.dtype[Any]
Shape = Sequence[int | str | None]
Shapes = Sequence[Shape | None]  # None, or no entry, declares no shape


class Value(NamedTuple):
    """A tensor in a graph under construction."""

    name: str
    dtype: DType


Operand = Value | np.ndarray[Any, Any] | np.generic
Scope = Mapping[str, Operand]

_ABSENT = Value("", np.dtype(bool))  # an optional input that is left out


class Fragment:
    """One exported step, or a subgraph of one, read once into plain values."""

    def __init__(self, source: bytes | GraphProto) -> None:
        self.graph = graph = proto.parse(source).graph if isinstance(source, bytes) else source
        self.constants = {name: proto.to_array(each) for name, each in proto.constants_of(graph).items()}
        self.inputs, self.outputs = ([each.name for each in ports] for ports in (graph.input, graph.output))
        self.nodes = [
            (node, node.op_type, node.input[:], node.output[:], tuple(map(proto.to_bytes, node.attribute)))
            for node in graph.node
            if node.op_type != "Constant"
        ]


@cache
def shipped(step: str) -> Fragment:
    return Fragment((Path(__file__).parent / f"{step}.onnx").read_bytes())


class Graph:
    """Equal work is added once, however often it is asked for, and work that no output needs is left out."""

    # Whether the step CeilBucket is right for uneven edges too.
    buckets_any_edges = False

    def __init__(self) -> None:
        self._prefix = "graphmetrics/"
        self._inputs: dict[str, ValueInfoProto] = {}
        # Zeros and ones by the mask that they were cast from, where a further cast can start.
        self._masks: dict[Value, Value] = {}
        self._constants: dict[tuple[int, tuple[int, ...], bytes], Value] = {}
        self._nodes: dict[tuple[str, tuple[str, ...], tuple[bytes, ...]], tuple[Value, ...]] = {}
        self._outer: Mapping[Any, tuple[Value, ...]] = {}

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
        results = zip(fragment.outputs, self._inline(fragment, arguments, {}), strict=True)
        return {name.removeprefix("out."): value for name, value in results}

    def fold(self, step: str, values: Iterable[Value]) -> Value:
        """One value or more, joined from the left by a step of two arguments, such as "Both"."""
        return reduce(partial(self.step, step), values)

    def loop(self, step: str | Fragment, carried: Sequence[Operand], *fixed: Operand) -> dict[str, Value]:
        """Runs `step(*carried, *fixed)` once, and then again for as long as its first result is true.

        Its other results are the next `carried`, which may change size. The last of those are returned.
        """
        start = [self.value(each) for each in (np.bool_(True), *carried)]
        body, inputs = self._inner([np.dtype("int64"), *(each.dtype for each in start)], [(), ()])
        results = body.steps(step, *inputs[2:], *fixed)
        given, taken = ([each.dtype.name for each in values] for values in (results.values(), start))
        if given != taken:
            raise ValueError(f"a loop's step must give a condition and what it carries, {taken}, not {given}")
        attribute = body._as_attribute("body", results.values(), [()])
        last = self._add("Loop", [_ABSENT, *start], (attribute,), len(carried))
        return dict(zip(list(results)[1:], last, strict=True))

    def branch(
        self, condition: Value, then: Callable[["Graph"], Mapping[str, Value]], otherwise: Operand
    ) -> dict[str, Value]:
        """The results of `then`, whose nodes run only if the condition holds. Else each is `otherwise`."""
        yes, no = self._inner([], [])[0], self._inner([], [])[0]
        results = then(yes)
        attributes = (
            yes._as_attribute("then_branch", results.values(), []),
            no._as_attribute("else_branch", [self.value(otherwise)] * len(results), []),
        )
        return dict(zip(results, self._add("If", [condition], attributes, len(results)), strict=True))

    def reuse(self, outer: "Graph") -> None:
        """Makes a branch read the work that `outer` already has, which then runs whatever the condition."""
        self._outer, self._masks = outer._nodes, dict(outer._masks)

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        key = ELEMENT_TYPES[operand.dtype], operand.shape, operand.tobytes()
        return self._constants.setdefault(key, Value(f"graphmetrics/c{len(self._constants)}", operand.dtype))

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if value.dtype == dtype:
            return value
        value = self._masks.get(value, value)
        to = _attribute("to", ELEMENT_TYPES[np.dtype(dtype)])
        result = value if value.dtype == dtype else self._add("Cast", [value], (to,))[0]
        if value.dtype == bool:
            self._masks[result] = value
        return result

    def reshape(self, value: Value, *shape: int) -> Value:
        """As ONNX has it: 0 keeps that axis's size, and -1 takes what is left."""
        return self._add("Reshape", [value, self.value(np.array(shape, np.int64))], ())[0]

    def shaped_as(self, value: Value, like: Value, axes: Sequence[int]) -> Value:
        """`value` as it is, but the run fails unless its shape is that of those axes of `like`."""
        own, other = self.shape(value), self.shape(like)
        wanted = self._add("Gather", [other, self.value(np.array(axes, np.int64))], ())[0]
        equal = self._add("Equal", [own, wanted], ())[0]
        sizes = self._add("Where", [equal, own, self.value(np.int64(-2))], ())[0]
        return self._add("Reshape", [value, sizes], ())[0]

    def squeeze(self, value: Value, *axes: int) -> Value:
        return self._add("Squeeze", [value, self.value(np.array(axes, np.int64))], ())[0]

    def unsqueeze(self, value: Value, *axes: int) -> Value:
        return self._add("Unsqueeze", [value, self.value(np.array(axes, np.int64))], ())[0]

    def transpose(self, value: Value, *order: int) -> Value:
        return self._add("Transpose", [value], (_attribute("perm", order),))[0]

    def concatenate(self, *values: Value, axis: int = 0) -> Value:
        return self._add("Concat", values, (_attribute("axis", axis),))[0]

    def shape(self, value: Value) -> Value:
        return self._add("Shape", [value], ())[0]

    def serialize(
        self,
        outputs: Mapping[str, Value],
        shapes: Mapping[str, Shape] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> bytes:
        """The ONNX model. Every declared input stays, needed or not."""
        model = ModelProto(ir_version=IR_VERSION, producer_name="graphmetrics")
        model.opset_import.add(domain="", version=OPSET)
        for key, text in (metadata or {}).items():
            model.metadata_props.add(key=key, value=text)
        needed = self._write(model.graph, outputs, [(shapes or {}).get(name) for name in outputs])
        for (code, shape, data), (name, _) in self._constants.items():
            if name in needed:
                model.graph.initializer.add(name=name, dims=shape, data_type=code, raw_data=data)
        return proto.to_bytes(model)

    def _write(self, graph: GraphProto, outputs: Mapping[str, Value], shapes: Shapes) -> set[str]:
        """Fills in all of `graph` but its constants, and gives the names that it and its subgraphs read."""
        computed = {value.name for results in self._nodes.values() for value in results}
        names: dict[str, str] = {}
        nodes = []
        for name, (source, _) in outputs.items():
            if source in computed and source not in names:
                names[source] = name
            else:
                nodes.append(NodeProto(op_type="Identity", input=[names.get(source, source)], output=[name]))
        needed = {value.name for value in outputs.values()}
        for (operator, inputs, attributes), results in reversed(self._nodes.items()):
            if not needed.isdisjoint(made := [name for name, _ in results]):
                needed.update(inputs)
                node = NodeProto(
                    op_type=operator,
                    input=map(names.get, inputs, inputs),
                    output=map(names.get, made, made),
                    attribute=map(_parsed, attributes),
                )
                for reader in [*proto.nested([node])][1:] if operator in CONTROL_FLOW else ():
                    needed.update(reader.input)
                    reader.input[:] = [names.get(name, name) for name in reader.input]
                nodes.append(node)
        graph.name = "graphmetrics"
        graph.node.extend(reversed(nodes))
        graph.input.extend(self._inputs.values())
        declared = [Value(name, value.dtype) for name, value in outputs.items()]
        graph.output.extend(_declare(value, shape) for value, shape in zip_longest(declared, shapes))
        return needed

    def _inline(self, fragment: Fragment, arguments: Sequence[Operand], outer: Scope) -> list[Value]:
        """Adds the nodes of an exported graph. A subgraph may read the names of `outer` too."""
        scope: dict[str, Operand] = {"": _ABSENT, **outer, **fragment.constants}
        scope.update(zip(fragment.inputs, arguments, strict=True))
        for node, operator, read, made, attributes in fragment.nodes:
            inputs = [self.value(scope[name]) for name in read]
            if operator == "CastLike":
                results: Sequence[Value] = [self.cast(inputs[0], inputs[1].dtype)]
            elif operator == "Cast":
                results = [self.cast(inputs[0], DTYPES[node.attribute[0].i])]
            else:
                linked = self._attributes(node, inputs, scope) if operator in CONTROL_FLOW else attributes
                results = self._add(operator, inputs, tuple(linked), len(made))
            scope.update(zip(made, results, strict=True))
        return [self.value(scope[name]) for name in fragment.outputs]

    def _attributes(self, node: NodeProto, inputs: Sequence[Value], scope: Scope) -> Iterator[bytes]:
        """A subgraph is linked anew, for the dtypes that its node is given. It keeps its ranks."""
        dtypes = [] if node.op_type == "If" else [value.dtype for value in inputs]
        if node.op_type == "Loop":
            dtypes[:2] = np.dtype("int64"), np.dtype(bool)
        for each in node.attribute:
            if each.HasField("g"):
                inner, arguments = self._inner(dtypes, _ranks(each.g.input))
                results = inner._inline(Fragment(each.g), arguments, scope)
                yield inner._as_attribute(each.name, results, _ranks(each.g.output))
            else:
                yield proto.to_bytes(each)

    def _inner(self, dtypes: Sequence[DType], shapes: Shapes) -> tuple["Graph", list[Value]]:
        """An empty subgraph and its inputs. It shares this graph's constants, and can read its values."""
        inner = copy.copy(self)
        # Names depend on the depth alone, so equal subgraphs have equal bytes, and hide no outer name.
        inner._prefix, inner._nodes, inner._masks = f"{self._prefix}inner/", {}, {}
        inputs = [Value(f"{inner._prefix}in{at}", dtype) for at, dtype in enumerate(dtypes)]
        inner._inputs = {value.name: _declare(value, shape) for value, shape in zip_longest(inputs, shapes)}
        return inner, inputs

    def _as_attribute(self, name: str, results: Iterable[Value], shapes: Shapes) -> bytes:
        attribute = AttributeProto(name=name, type=AttributeProto.GRAPH)
        self._write(attribute.g, {f"{self._prefix}out{at}": each for at, each in enumerate(results)}, shapes)
        return proto.to_bytes(attribute)

    def _add(
        self, operator: str, inputs: Sequence[Value], attributes: tuple[bytes, ...], count: int = 1
    ) -> tuple[Value, ...]:
        key = operator, tuple(value.name for value in inputs), attributes
        if key in self._outer:
            return self._outer[key]
        if key not in self._nodes:
            prefix = f"{self._prefix}{operator}{len(self._nodes)}"
            dtypes = (_result_dtype(operator, at, inputs, attributes) for at in range(count))
            self._nodes[key] = tuple(Value(f"{prefix}_{at}", each) for at, each in enumerate(dtypes))
        return self._nodes[key]


def _result_dtype(operator: str, at: int, inputs: Sequence[Value], attributes: Sequence[bytes]) -> DType:
    if operator in CONTROL_FLOW:
        outputs = next(each.g.output for each in map(_parsed, attributes) if each.HasField("g"))
        # A loop's body gives its condition first.
        return DTYPES[outputs[at + (operator == "Loop")].type.tensor_type.elem_type]
    rule = _RESULT_TYPES[operator][: at + 1][-1]  # the last output may repeat
    for attribute in map(_parsed, attributes if "attribute" in rule else ()):
        if attribute.name == rule["attribute"]:
            return DTYPES[attribute.i or attribute.t.data_type]
    like = dict(enumerate(inputs)).get(rule.get("input"), _ABSENT)
    return like.dtype if like.name else DTYPES[rule["type"]]


_parsed = AttributeProto.FromString


def _attribute(name: str, value: int | Sequence[int]) -> bytes:
    if isinstance(value, int):
        return proto.to_bytes(AttributeProto(name=name, i=value, type=AttributeProto.INT))
    return proto.to_bytes(AttributeProto(name=name, ints=value, type=AttributeProto.INTS))


def _declare(value: Value, shape: Shape | None) -> ValueInfoProto:
    tensor: dict[str, Any] = {"elem_type": ELEMENT_TYPES[value.dtype]}
    if shape is not None:
        tensor["shape"] = {"dim": [{"dim_value" if isinstance(d, int) else "dim_param": d} for d in shape]}
    return ValueInfoProto(name=value.name, type={"tensor_type": tensor})


def _ranks(declared: Iterable[ValueInfoProto]) -> Shapes:
    tensors = [each.type.tensor_type for each in declared]
    return [[None] * len(each.shape.dim) if each.HasField("shape") else None for each in tensors]
