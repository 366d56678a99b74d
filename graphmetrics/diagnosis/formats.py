"""Brings every format to one: float operators, with a pair of nodes wherever a tensor is rounded."""

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node

from graphmetrics.diagnosis.network import OURS, Network, Probe, attributes
from graphmetrics.export.names import graphs_in
from graphmetrics.export.opsets import OLDEST

QDQ, FLOAT16 = "QDQ", "float16"
ROUNDS = f"{OURS}rounds"  # marks the casts that stand for QuantizeLinear and DequantizeLinear

# For each QLinear operator, where its operands start, each with a scale and a zero point after it, and where
# the result's scale is.
_OPERANDS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MatMul", "Add", "Mul"), ((0, 3), 6)),
    **dict.fromkeys(("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"), ((0,), 3)),
    "Gemm": ((0, 3), 7),
    "Concat": (range(2, 1000, 3), 0),
}


def in_pairs(candidate: Network) -> tuple[Network, str]:
    """A copy in that form, and the name of the candidate's own format."""
    network, formats = candidate.at_least(OLDEST), []
    halves = [name for name, kind in network.types().items() if kind == TensorProto.FLOAT16]
    halves += [name for name, each in network.constants.items() if each.dtype == np.float16]
    for name, rewrite in (("QOperator", _operators), ("dynamic", _integers), ("weight-only", _packed)):
        if changes := dict(rewrite(network)):
            network.replace(changes)
            formats.append(name)
    operators = {node.op_type for node in network.nodes}
    if halves:
        _widen(network, set() if formats or "DequantizeLinear" in operators else set(halves))
        formats.append(FLOAT16)
    return network, " and ".join(formats) or (QDQ if "DequantizeLinear" in operators else "float")


def _dequantize(node: NodeProto, at: int, inputs: Sequence[str], axis: int) -> NodeProto:
    return make_node("DequantizeLinear", inputs, [f"{OURS}{node.output[0]}/{at}"], axis=axis)


def channel_axis(operator: str, node: NodeProto) -> int | None:
    """That of the output's channels in the node's weights."""
    axes = {"Conv": 0, "ConvTranspose": 1, "MatMul": -1, "Gemm": 0 if attributes(node).get("transB") else 1}
    return axes.get(operator)


def _operators(network: Network) -> Iterator[tuple[str, list[NodeProto]]]:
    for node in network.nodes:
        operator, options = node.op_type.removeprefix("QLinear").removeprefix("Q"), attributes(node)
        if operator == node.op_type or operator not in _OPERANDS or options.pop("channels_last", 0):
            continue
        (starts, last), inputs, result = _OPERANDS[operator], node.input[:], node.output[0]
        axis = channel_axis(operator, node) or 0
        nodes = [_dequantize(node, at, inputs[at : at + 3], axis) for at in starts if at < len(inputs)]
        if operator in ("Conv", "ConvTranspose", "Gemm") and any(bias := inputs[6 if last == 7 else 8 :][:1]):
            scale = network.constants[inputs[1]] * network.constants[inputs[4]] * options.get("alpha", 1)
            nodes.append(_dequantize(node, 8, [*bias, network.constant(f"{OURS}{result}/scale", scale)], 0))
        options.pop("opset", None)
        grid = [name for name in inputs[last : last + 2] if name]
        exact = f"{OURS}{result}/exact" if grid else result
        nodes.append(make_node(operator, [each.output[0] for each in nodes], [exact], node.name, **options))
        yield result, nodes + [make_node("QuantizeLinear", [exact, *grid], [result])] * bool(grid)


def _integers(network: Network) -> Iterator[tuple[str, list[NodeProto]]]:
    """Dynamic quantization ends a product of integers with a cast, and a product with the two scales."""
    readers, producers = network.readers(), network.producers()
    for node in network.nodes:
        if node.op_type not in ("MatMulInteger", "ConvInteger") or len(node.input) < 4:
            continue
        chain = [node]
        while len(chain) < 3 and len(following := readers[chain[-1].output[0]]) == 1:
            chain += following
        scales = producers.get(chain[-1].input[-1], node)
        if [each.op_type for each in (*chain[1:], scales)] == ["Cast", "Mul", "Mul"]:
            operator = node.op_type.removesuffix("Integer")
            axis = channel_axis(operator, node) or 0
            nodes = [
                _dequantize(node, at, [node.input[at], scales.input[at], node.input[at + 2]], axis)
                for at in (0, 1)
            ]
            operands, result = [each.output[0] for each in nodes], chain[-1].output[0]
            yield result, [*nodes, make_node(operator, operands, [result], node.name, **attributes(node))]


def _packed(network: Network) -> Iterator[tuple[str, list[NodeProto]]]:
    """However its weights are packed, a product with the identity matrix gives them."""
    for node in network.nodes:
        if node.op_type in ("MatMulNBits", "MatMulBnb4") and not any(node.input[5:]):
            options, result = attributes(node) | {"accuracy_level": None}, node.output[0]
            alone, dtype = network.copy(), network.constants[node.input[2]].dtype
            alone.nodes = [
                make_node(node.op_type, ["eye", *node.input[1:]], ["w"], None, None, node.domain, **options)
            ]
            alone.constant("eye", np.eye(attributes(node)["K"], dtype=dtype))
            alone.shell.graph.CopyFrom(
                helper.make_graph([], "w", [], [helper.make_empty_tensor_value_info("w")])
            )
            alone.replace({})
            values = network.constant(f"{OURS}{node.input[1]}", Probe(alone, ["w"]).tensors({})["w"])
            cast = _cast(values, f"{OURS}{result}/weights", TensorProto.FLOAT)
            yield result, [cast, make_node("MatMul", [node.input[0], cast.output[0]], [result], node.name)]


def _cast(source: str, result: str, to: int) -> NodeProto:
    return make_node("Cast", [source], [result], doc_string=ROUNDS, to=to)


def _widen(network: Network, rounded: set[str]) -> None:
    """Computes in float32, and passes the `rounded` tensors through float16, as a device does."""
    half, single, first = TensorProto.FLOAT16, TensorProto.FLOAT, []
    given = [each.name for each in network.shell.graph.input if each.type.tensor_type.elem_type == half]
    holder = helper.make_graph(network.nodes, "nodes", [], [])
    graphs = graphs_in(holder)
    fields = [each for graph in graphs for node in graph.node for each in node.attribute]
    for field in fields:
        if field.name in ("to", "dtype") and field.i == half:
            field.i = single
    for tensor in [each.t for each in fields] + [each for graph in graphs for each in graph.initializer]:
        if tensor.data_type == half:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f4"), tensor.name))
    ports = [each for graph in graphs for each in (*graph.input, *graph.output, *graph.value_info)]
    for port in (*ports, *network.shell.graph.output):
        if port.type.tensor_type.elem_type == half:
            port.type.tensor_type.elem_type = single
    for name, values in list(network.constants.items()):
        if values.dtype == np.float16:
            network.constants[name] = values.astype(np.float32)
            if name in rounded:
                first.append(_cast(network.constant(OURS + name, network.constants.pop(name)), name, single))
    network.nodes = first + [make_node("Cast", [name], [f"{OURS}{name}/wide"], to=single) for name in given]
    for node in holder.node:
        node.input[:] = [f"{OURS}{name}/wide" if name in given else name for name in node.input]
        network.nodes.append(node)
        for at, name in enumerate(node.output):
            if name in rounded:
                node.output[at], codes = f"{OURS}{name}/exact", f"{OURS}{name}/half"
                network.nodes += [_cast(node.output[at], codes, half), _cast(codes, name, single)]
