"""Make the scatters of an exported graph safe.

`index_add` and `index_put(accumulate=True)` export to ScatterND with a reduction, which onnxruntime runs on
several threads without a lock, losing counts. And ONNX wraps a negative index where torch would raise.
"""

import numpy as np
import onnx
import onnx.parser

from graphmetrics.export.names import graphs_in

_CONSTANTS = {"safe_zero": 0, "safe_one": 1, "safe_flat": [-1], "safe_far": 2**40}
# The flat position of each update is gathered from a tensor of positions, whatever the ranks are.
_FLAT_SCATTER = """
    {0}shape = Shape({0}data)
    {0}size = Size({0}data)
    {0}range = Range(safe_zero, {0}size, safe_one)
    {0}positions = Reshape({0}range, {0}shape)
    {0}found = GatherND({0}positions, {0}indices)
    {0}where = Reshape({0}found, safe_flat)
    {0}totals = Reshape({0}data, safe_flat)
    {0}amounts = Reshape({0}updates, safe_flat)
    {0}sums = ScatterElements<reduction = "{1}">({0}totals, {0}where, {0}amounts)
    {0}result = Reshape({0}sums, {0}shape)
"""
# A negative index is sent far out of range, where it fails the run.
_NO_WRAPPING = """
    {0}wide = Cast<to = 7>({0}given)
    {0}negative = Less({0}wide, safe_zero)
    {0}indices = Where({0}negative, safe_far, {0}wide)
"""


def make_scatters_safe(model: onnx.ModelProto) -> None:
    # Inner graphs come first, because a graph's nodes are replaced by copies.
    for index, graph in enumerate(reversed(graphs_in(model.graph))):
        _rewrite(graph, f"safe{index}_")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(value, np.int64), name) for name, value in _CONSTANTS.items()
    )


def _rewrite(graph: onnx.GraphProto, scope: str) -> None:
    nodes: list[onnx.NodeProto] = []
    for index, node in enumerate(graph.node):
        prefix = f"{scope}{index}_"
        if node.op_type in ("ScatterND", "ScatterElements", "GatherElements"):
            nodes += _nodes(_NO_WRAPPING.format(prefix), {f"{prefix}given": node.input[1]})
            node.input[1] = f"{prefix}indices"
        reduction = next((each.s.decode() for each in node.attribute if each.name == "reduction"), "none")
        if node.op_type == "ScatterND" and reduction != "none":
            ends = {"data": node.input[0], "updates": node.input[2], "result": node.output[0]}
            nodes += _nodes(_FLAT_SCATTER.format(prefix, reduction), {prefix + n: v for n, v in ends.items()})
        else:
            nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)


def _nodes(text: str, names: dict[str, str]) -> list[onnx.NodeProto]:
    nodes = [onnx.parser.parse_node(line) for line in text.strip().splitlines()]
    for node in nodes:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
    return nodes
