"""An ONNX model as nodes and arrays, to be searched and changed. Arrays have no limit of 2 GB."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, external_data_helper, helper, numpy_helper

from graphmetrics.data.columns import Array
from graphmetrics.export.opsets import convert_model
from graphmetrics.graphs.proto import constants_of, nested
from graphmetrics.runtime.session import CPU, Device, open_session

OURS = "graphmetrics/"
_MOST_BYTES = 1 << 30  # of constants in one message
_FLOATS = TensorProto.UNDEFINED, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
_LARGE = 1024  # entries; shapes and axes have fewer


class Network:
    def __init__(self, model: onnx.ModelProto, folder: Path = Path()) -> None:
        """Takes the model apart. Its external data is in `folder`."""
        graph = model.graph
        held = {name: each for name, each in constants_of(graph).items() if each.data_type}
        self.constants = {name: numpy_helper.to_array(each, str(folder)) for name, each in held.items()}
        inputs = [each for each in graph.input if each.name not in held]
        nodes = [node for node in graph.node if node.op_type != "Constant" or node.output[0] not in held]
        bare = helper.make_graph(_in_order(nodes), graph.name or "model", inputs, graph.output)
        bare.sparse_initializer.extend(graph.sparse_initializer)
        self._shapes = [
            v.SerializeToString()
            for v in graph.value_info
            if v.type.tensor_type.elem_type == TensorProto.FLOAT
        ]
        model.graph.CopyFrom(bare)
        model.ir_version = max(model.ir_version, 4)  # before it, every constant is an input
        external_data_helper.load_external_data_for_model(model, str(folder))
        self.shell = onnx.load_from_string(model.SerializeToString())  # which lets the file's bytes go
        self.nodes = [copy.copy(node) for node in self.shell.graph.node]
        self.shell.graph.ClearField("node")

    @classmethod
    def read(cls, path: Path) -> "Network":
        return cls(onnx.load(path, "protobuf", load_external_data=False), path.parent)

    def copy(self) -> "Network":
        """It shares the arrays."""
        other = copy.copy(self)
        other.shell, other.nodes = copy.deepcopy((self.shell, self.nodes))
        other.constants = dict(self.constants)
        return other

    @property
    def opset(self) -> int:
        return next((each.version for each in self.shell.opset_import if each.domain in ("", "ai.onnx")), 0)

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.shell.graph.output]

    def at_least(self, opset: int) -> "Network":
        """A copy of that opset or a later one."""
        if not 0 < self.opset < opset:
            return self.copy()
        model, large = self.model(self._large())
        convert_model(model, opset)
        del model.graph.input[len(self.shell.graph.input) :]
        other = Network(model)
        other.constants, other._shapes = other.constants | large, self._shapes
        return other

    def import_domain(self, domain: str) -> None:
        if all(each.domain != domain for each in self.shell.opset_import):
            self.shell.opset_import.add(domain=domain, version=1)

    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}

    def readers(self) -> Mapping[str, list[NodeProto]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in _read_by(node):
                found[name].append(node)
        return found

    def constant(self, name: str, values: Any) -> str:
        self.constants[name] = np.asarray(values)
        return name

    def replace(self, changes: Mapping[str, Sequence[NodeProto]]) -> None:
        """Puts nodes in the place of others, which go by their first output, and drops what nothing needs."""
        nodes = [each for node in self.nodes for each in changes.get(node.output[0], [node])]
        needed, self.nodes = set(self.outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                needed.update(_read_by(node))
                self.nodes.append(node)
        self.nodes.reverse()
        self.constants = {name: each for name, each in self.constants.items() if name in needed}

    def _large(self) -> list[str]:
        return [name for name, each in self.constants.items() if each.size > _LARGE]

    @property
    def is_huge(self) -> bool:
        return sum(each.nbytes for each in self.constants.values()) > _MOST_BYTES

    def model(self, fed: Iterable[str] = ()) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """With the values of the constants that are to be `fed` as inputs."""
        model, feed = copy.deepcopy(self.shell), {name: self.constants[name] for name in fed}
        model.graph.node.extend(self.nodes)
        model.graph.input.extend(_declared(*each) for each in feed.items())
        for name, each in self.constants.items():
            if name not in feed:
                model.graph.initializer.append(numpy_helper.from_array(each, name))
        return model, feed

    def types(self) -> dict[str, int]:
        """The element type of each tensor, as far as onnx can infer it."""
        graph = onnx.shape_inference.infer_shapes(self.model(self._large())[0]).graph
        return {
            v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.output, *graph.value_info)
        }

    def floats(self) -> list[str]:
        """The nodes' results, but for those that are known to hold no floats."""
        types = self.types()
        return [name for name in self.producers() if types.get(name, 0) in _FLOATS]

    def save(self, path: Path, *, external: bool) -> list[Path]:
        """The files written, the model last."""
        model, large = self.model(self._large() if external else ())
        needed = helper.find_min_ir_version_for([helper.make_opsetid("", self.opset)], ignore_unknown=True)
        model.ir_version = max(model.ir_version, needed)
        made, shapes = self.producers(), map(onnx.ValueInfoProto.FromString, self._shapes)
        model.graph.value_info.extend(each for each in shapes if each.name in made)
        if not large:
            path.write_bytes(model.SerializeToString())
            return [path]
        del model.graph.input[len(self.shell.graph.input) :]
        with data_file(path).open("wb") as file:
            for name, values in large.items():
                tensor = numpy_helper.from_array(values, name)
                external_data_helper.set_external_data(
                    tensor, data_file(path).name, file.tell(), len(tensor.raw_data)
                )
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
                model.graph.initializer.append(tensor)
        path.write_bytes(model.SerializeToString())
        return [data_file(path), path]


class Probe:
    """A session of a network, which also gives the `exposed` tensors and takes values for the `variable`."""

    def __init__(
        self,
        network: Network,
        exposed: Iterable[str] = (),
        variable: Iterable[str] = (),
        device: Device = CPU,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        large = [name for name in network._large() if network.constants[name].dtype.isbuiltin == 1]
        variable = set(variable) & network.constants.keys()
        model, self._feed = network.model(name for name in large if network.is_huge or name in variable)
        model.graph.input.extend(_declared(name, network.constants[name]) for name in variable - {*large})
        self.exposed = list(dict.fromkeys(exposed))
        outputs = set(network.outputs)
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in self.exposed if name not in outputs
        )
        plain = bool(self.exposed) and device.is_cpu
        self._session = open_session(
            model.SerializeToString(), device, sizes=sizes, seldom=plain, optimized=not plain
        )

    def run(self, outputs: Sequence[str], feed: Mapping[str, Array]) -> list[Any]:
        results: list[Any] = self._session.run(outputs, {**self._feed, **feed})
        return results

    def tensors(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """Those of the exposed that hold floats."""
        found = zip(self.exposed, self.run(self.exposed, feed), strict=False)  # none asks for all
        return {name: x for name, x in found if isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.size}


def data_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _declared(name: str, values: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)


def _read_by(node: NodeProto) -> list[str]:
    return list(dict.fromkeys(name for each in nested([node]) for name in each.input if name))


def _in_order(nodes: list[NodeProto]) -> list[NodeProto]:
    """Converters to float16 leave their casts at the end of the list."""
    pending, ordered = {name for node in nodes for name in node.output}, []
    while nodes:
        waiting = []
        for node in nodes:
            if pending.isdisjoint(_read_by(node)):
                pending.difference_update(node.output)
                ordered.append(node)
            else:
                waiting.append(node)
        if len(waiting) == len(nodes):
            raise ValueError("the model's nodes form a cycle")
        nodes = waiting
    return ordered
