"""Bring a metric graph and a model to one opset. Where it can, the metric moves and the model stays."""

import onnx
from onnx import helper, numpy_helper, version_converter

from graphmetrics.export.names import graphs_in
from graphmetrics.graphs.link import OPSET

# Segment sums need ScatterElements(reduction="add").
OLDEST = 16
_STANDARD = ("", "ai.onnx")
# The opsets past 18 that changed an operator's arguments. All other changes only added types and options.
_CHANGED_IN = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21}


class OpsetError(ValueError):
    """The graph cannot be written at that opset."""


def metric_at(metric: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy of an opset 18 metric graph whose nodes mean the same at `opset`."""
    if opset < OLDEST:
        raise OpsetError(f"metrics need opset {OLDEST}")
    moved = onnx.ModelProto()
    moved.CopyFrom(metric)
    graphs = list(graphs_in(moved.graph))
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for node in (node for graph in graphs for node in graph.node):
        if opset >= _CHANGED_IN.get(node.op_type, opset + 1):
            raise OpsetError(f"the metric's {node.op_type} differs at opset {opset}")
        if opset < OPSET:
            _lower(node, opset, constants)
    _drop_unread(graphs)
    _stamp(moved, opset)
    return moved


def convert_model(model: onnx.ModelProto, opset: int) -> None:
    """In place. Takes only nodes and weights from the converter, which loses parts of the rest."""
    try:
        converted = version_converter.convert_version(model, opset).graph
    except Exception as error:  # it raises whatever its C++ does
        raise OpsetError(f"onnx cannot convert it to opset {opset}: {error}") from None
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(getattr(converted, field))
    _stamp(model, opset)


def _stamp(model: onnx.ModelProto, opset: int) -> None:
    for entry in model.opset_import:
        if entry.domain in _STANDARD:
            entry.version = opset


def _lower(node: onnx.NodeProto, opset: int, constants: dict[str, onnx.TensorProto]) -> None:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
        name = node.input[1] if len(node.input) > 1 else ""
        if name and name not in constants:
            raise OpsetError(f"the metric's {node.op_type} computes its axes, which needs opset {OPSET}")
        axes = numpy_helper.to_array(constants[name]).reshape(-1).tolist() if name else []
        if "noop_with_empty_axes" in attributes and (axes or not attributes["noop_with_empty_axes"].i):
            node.attribute.remove(attributes["noop_with_empty_axes"])
        del node.input[1:]
        if axes:
            node.attribute.append(helper.make_attribute("axes", axes))
    known = onnx.defs.has(node.op_type, opset) and onnx.defs.get_schema(node.op_type, opset)
    # An option that came later may go, where it asks for what was the only way before.
    for name in attributes.keys() - {"noop_with_empty_axes", *known.attributes} if known else ():
        default = onnx.defs.get_schema(node.op_type, OPSET).attributes[name].default_value
        if helper.get_attribute_value(attributes[name]) == helper.get_attribute_value(default):
            node.attribute.remove(attributes[name])
    if (
        not known
        or len(node.input) > known.max_input
        or any(attribute.name not in known.attributes for attribute in node.attribute)
        or ("reduction" in attributes and attributes["reduction"].s in (b"max", b"min"))
    ):
        raise OpsetError(f"the metric's {node.op_type} needs opset {OPSET}")


def _drop_unread(graphs: list[onnx.GraphProto]) -> None:
    """onnxruntime warns of each constant that nothing reads."""
    read = {name for graph in graphs for node in graph.node for name in node.input}
    read |= {value.name for graph in graphs for value in graph.output}
    for graph in graphs:
        for at in reversed(range(len(graph.initializer))):
            if graph.initializer[at].name not in read:
                del graph.initializer[at]
