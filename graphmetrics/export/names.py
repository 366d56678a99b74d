"""Tensor names across a graph and the branches and loops inside it."""

from collections.abc import Mapping

import onnx

from graphmetrics.graphs.proto import nested


def graphs_in(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """The graph and its subgraphs, each before those inside it."""
    return [graph, *(each.g for node in nested(graph.node) for each in node.attribute if each.HasField("g"))]


def tensor_names(graph: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for inner in graphs_in(graph):
        names.update(holder.name for holder in _named(inner))
        names.update(name for node in inner.node for name in node.output if name)
    return names


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for inner in graphs_in(graph):
        for holder in _named(inner):
            holder.name = names.get(holder.name, holder.name)
        for node in inner.node:
            for ends in (node.input, node.output):
                ends[:] = [names.get(name, name) for name in ends]


def _named(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto | onnx.TensorProto]:
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]
