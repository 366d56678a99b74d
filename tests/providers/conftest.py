"""Stand-ins: providers that open their graphs on the CPU, so that both profiles run on any machine."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphmetrics.accumulator import device_graphs
from graphmetrics.runtime import providers, session


def in_fp16(graph):
    """Rounds the scores and the constants, as an NPU does."""
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            rounded = numpy_helper.to_array(tensor).astype("f2").astype("f4")
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    if graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
        for node in graph.node:
            node.input[:] = ["rounded" if name == "preds" else name for name in node.input]
        graph.node.insert(0, helper.make_node("Cast", ["half"], ["rounded"], to=onnx.TensorProto.FLOAT))
        graph.node.insert(0, helper.make_node("Cast", ["preds"], ["half"], to=onnx.TensorProto.FLOAT16))


def last_of_ties(graph):
    for node in graph.node:
        if node.op_type == "ArgMax":
            kept = [attribute for attribute in node.attribute if attribute.name != "select_last_index"]
            del node.attribute[:]
            node.attribute.extend([*kept, helper.make_attribute("select_last_index", 1)])


def nan_passes(graph):
    for node in graph.node:
        if node.op_type == "Abs":
            node.op_type = "IsNaN"
            at, result, node.output[0] = list(graph.node).index(node), node.output[0], f"nan {node.output[0]}"
            graph.node.insert(
                at + 1, helper.make_node("Cast", node.output, [result], to=onnx.TensorProto.FLOAT)
            )


def wrong_side_of_edges(graph):
    for node in graph.node:
        if node.op_type == "Greater" and node.input[0].startswith(("preds", "graphmetrics/Reshape")):
            node.op_type = "GreaterOrEqual"


def through(narrow):
    def fault(graph):
        for output in graph.output:
            (node,) = (node for node in graph.node if output.name in node.output)
            node.output[0], wide = f"wide {output.name}", output.type.tensor_type.elem_type
            graph.node.append(helper.make_node("Cast", node.output, [f"narrow {output.name}"], to=narrow))
            graph.node.append(helper.make_node("Cast", [f"narrow {output.name}"], [output.name], to=wide))

    return fault


def rewriting(operator, rewrite):
    """`rewrite(add, node, dtype)` gives the node's new result; `add` makes a node of names and constants."""

    def fault(graph):
        old, types = list(graph.node), element_types(graph)
        del graph.node[:]

        def add(kind, *operands, **attributes):
            name = f"fault in {operator} {len(graph.node)}"
            inputs = [each if isinstance(each, str) else f"{name}.{n}" for n, each in enumerate(operands)]
            for each, given in zip(operands, inputs, strict=True):
                if not isinstance(each, str):
                    graph.initializer.append(numpy_helper.from_array(np.asarray(each), given))
            graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
            return name

        for node in old:
            if node.op_type == operator:
                result, node.output[0] = node.output[0], f"right {node.output[0]}"
                graph.node.append(node)
                changed = rewrite(add, node, helper.tensor_dtype_to_np_dtype(types[node.input[0]]))
                graph.node.append(helper.make_node("Identity", [changed], [result]))
            else:
                graph.node.append(node)

    return fault


def element_types(graph):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def sums_as_float_bits(add, node, dtype):
    """CUDA before 1.30. The bits of a small negative integer are a NaN, which then stays in its cell."""
    if dtype.kind != "i":
        return node.output[0]
    totals, cells, amounts = node.input
    zero, wide = np.zeros((), dtype), helper.np_dtype_to_tensor_dtype(dtype)
    negative = add("Cast", add("Less", amounts, zero), to=wide)
    spoilt = add("ScatterElements", add("Mul", totals, zero), cells, negative, reduction="add")
    return add("Where", add("Greater", spoilt, zero), np.array(-1, dtype), node.output[0])


def sums_in_48_bits(add, node, dtype):
    return add("Mod", node.output[0], np.int64(2**48)) if dtype == np.int64 else node.output[0]


def rows_of(infinity, index):
    """An ArgMax that gives `index` where the top score is that infinity."""

    def rewrite(add, node, dtype):
        given = {attribute.name: attribute.i for attribute in node.attribute}
        top = add("ReduceMax", node.input[0], np.int64([given["axis"]]), keepdims=given.get("keepdims", 1))
        return add("Where", add("Equal", top, np.array(infinity, dtype)), np.int64(index), node.output[0])

    return rewriting("ArgMax", rewrite)


def like_cuda(graph):
    """Its ArgMax and ReduceMax on rows that are all -inf: onnxruntime's issues 31161 and 32256."""

    def finite(add, node, dtype):
        return add("Max", node.output[0], np.finfo(dtype).min) if dtype.kind == "f" else node.output[0]

    rewriting("ReduceMax", finite)(graph)
    rows_of(-np.inf, 2**31 - 1)(graph)


def refuses(graph):
    raise session.Refused("the stand-in refuses some of the graph's operators")


STAND_INS = {
    "exact stand-in": ("exact", None),
    "npu stand-in": ("npu", None),
    "fp16 stand-in": ("npu", in_fp16),
    "last of ties": ("npu", last_of_ties),
    "NaN passes": ("npu", nan_passes),
    "wrong side of edges": ("npu", wrong_side_of_edges),
    "fp16 counts": ("npu", through(onnx.TensorProto.FLOAT16)),
    "32-bit counts": ("exact", through(onnx.TensorProto.INT32)),
    "48-bit counts": ("exact", rewriting("ScatterElements", sums_in_48_bits)),
    "sums as float bits": ("exact", rewriting("ScatterElements", sums_as_float_bits)),
    "lost in -inf": ("exact", rows_of(-np.inf, 1)),
    "lost in +inf": ("exact", rows_of(np.inf, 0)),
    "like CUDA": ("exact", like_cuda),
    "refuses": ("npu", refuses),
}


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    installed = providers.find

    def find(name):
        return providers.Provider(name, profile=STAND_INS[name][0]) if name in STAND_INS else installed(name)

    def open_session(model, device, **options):
        if device.provider not in STAND_INS:
            return session.open_session(model, device, **options)
        proto, fault = onnx.load_from_string(model), STAND_INS[device.provider][1]
        if fault:
            fault(proto.graph)
        return session.open_session(proto.SerializeToString(), session.CPU)

    monkeypatch.setattr(providers, "find", find)
    monkeypatch.setattr(device_graphs, "open_session", open_session)


@pytest.fixture
def recorder(stand_ins, monkeypatch, request):
    """The name of an exact provider that is new to every cache, and the models that get opened on it."""
    name, models = f"recorder of {request.node.name}", []
    monkeypatch.setitem(STAND_INS, name, ("exact", None))
    opens = device_graphs.open_session

    def open_session(model, device, **options):
        if device.provider == name:
            models.append(model)
        return opens(model, device, **options)

    monkeypatch.setattr(device_graphs, "open_session", open_session)
    return name, models


@pytest.fixture
def random():
    return np.random.default_rng(5)
