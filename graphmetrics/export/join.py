"""Graph surgery: feed a model's output to a metric graph."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from graphmetrics.export.names import rename, tensor_names
from graphmetrics.graphs.link import IR_VERSION, Graph
from graphmetrics.tasks import Head


class NameClashError(ValueError):
    """One name is on the interface of both the model and the metrics."""


def taking_raw_output(metric: onnx.ModelProto, head: Head) -> onnx.ModelProto:
    """Its `preds` takes the output as the model gives it: the graph's form of `Head.preds`."""
    (declared,) = (each.type.tensor_type for each in metric.graph.input if each.name == "preds")
    shape = [size.dim_param or size.dim_value for size in declared.shape.dim][head.unbatched :]
    for axis in head.squeezed:
        shape.insert(axis, 1)
    graph = Graph()
    raw = preds = graph.input("preds", head.raw_dtype, shape)
    if head.scale is not None and head.zero_point is not None:
        # DequantizeLinear would do, but runtimes fuse it with its neighbours, the model's among them.
        preds = graph.step("Dequantize", graph.cast(preds, np.float32), head.scale, head.zero_point)
    if head.squeezed:
        preds = graph.squeeze(preds, *head.squeezed)
    if head.unbatched:
        preds = graph.unsqueeze(preds, 0)
    return metric if preds == raw else preceded(metric, graph.serialize({"graphmetrics/raw": preds}), "preds")


def taking_labels(metric: onnx.ModelProto, labels: list[int], ignored: set[int | None]) -> onnx.ModelProto:
    """Its `target` holds those labels, where it held their indices. Any other makes a sample invalid."""
    (target,) = (each.type.tensor_type for each in metric.graph.input if each.name == "target")
    void, indices = [each for each in ignored if each is not None], range(len(labels))
    if (
        target.elem_type != onnx.TensorProto.INT64
        or len(target.shape.dim) > 1
        or ignored & {*labels, *indices}
    ):
        raise ValueError(
            "label_kind='names' needs one int64 label a sample, and an ignore_index that is neither a label "
            "nor an index; give `target` indices, with label_kind='indices'"
        )
    graph, (size,) = Graph(), target.shape.dim
    tables = (np.array([*each, *void], np.int64) for each in (labels, indices))
    given = graph.input("target", np.int64, [size.dim_param or size.dim_value])
    index = graph.step("Translate", given, *tables, np.int64(max([len(labels), *void]) + 1))
    return preceded(metric, graph.serialize({"graphmetrics/index": index}), "target")


def modernise(model: onnx.ModelProto) -> None:
    """Raises the IR version to the metrics' own.

    IR 3 lists every weight as an input. From IR 4 on that means the caller may replace it, which stops
    constant folding: the model would run slower, with other bits.
    """
    if model.ir_version < 4:
        weights = {tensor.name for tensor in model.graph.initializer}
        for at in reversed(range(len(model.graph.input))):
            if model.graph.input[at].name in weights:
                del model.graph.input[at]
    model.ir_version = max(model.ir_version, IR_VERSION)


def drop_wrong_sizes(model: onnx.ModelProto, head: Head) -> None:
    """Frees sizes that the output declares but does not have: onnxruntime would hold the metric to them."""
    for value in model.graph.output:
        if value.name == head.tensor:
            for declared, size in zip(value.type.tensor_type.shape.dim, head.raw_shape, strict=False):
                if declared.dim_value != size:
                    declared.ClearField("dim_value")


def fix_batch(model: onnx.ModelProto, size: int) -> None:
    """Gives a free batch axis one size, wherever its name appears."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    shapes = [value.type.tensor_type.shape.dim for value in graph.input if value.name not in weights]
    batches = [shape[0] for shape in shapes if shape and shape[0].dim_value < 1]
    names = {axis.dim_param for axis in batches} - {""}
    for value in (*graph.input, *graph.output, *graph.value_info):
        batches += [axis for axis in value.type.tensor_type.shape.dim if axis.dim_param in names]
    for axis in batches:
        axis.dim_value = size


def fix_sizes(model: onnx.ModelProto, name: str, sizes: Mapping[int, int]) -> None:
    """Of some axes of an input."""
    (value,) = (each for each in model.graph.input if each.name == name)
    for axis, size in sizes.items():
        value.type.tensor_type.shape.dim[axis].dim_value = size


def _insulate(graph: onnx.GraphProto, output: str) -> None:
    """Puts an Identity between the model's last node and its output, so that the node keeps one reader.

    With the metric's nodes as further readers, onnxruntime copies a final DequantizeLinear and then fuses the
    model differently, with other bits. It also hands the metric a float16 model's scores before rounding.
    """
    inner = f"graphmetrics/model_output/{output}"
    rename(graph, {output: inner})
    for value in graph.output:
        value.name = output if value.name == inner else value.name
    graph.node.append(helper.make_node("Identity", [inner], [output]))


def preceded(metric: onnx.ModelProto, graph: bytes, *ports: str) -> onnx.ModelProto:
    """The metric graph behind another, whose outputs are those of its inputs, in order."""
    first = onnx.load_from_string(graph)
    links = dict(zip(ports, (value.name for value in first.graph.output), strict=True))
    first.graph.ClearField("output")
    join(first, metric, links)
    return first


def join(model: onnx.ModelProto, metric: onnx.ModelProto, links: Mapping[str, str]) -> None:
    """Adds the metric graph, at the model's opset. `links` has tensors for its inputs. Both change."""
    weights = {weight.name for weight in model.graph.initializer}
    public = {value.name for value in (*model.graph.input, *model.graph.output)} - weights
    ours, theirs = tensor_names(metric.graph) - links.keys(), tensor_names(model.graph)
    if clashes := sorted(ours & public):
        raise NameClashError(f"the metrics and the model both have an input or output named {clashes[0]!r}")
    moved = {}
    for name in sorted(ours & theirs):
        moved[name] = f"model/{name}"
        while moved[name] in ours or moved[name] in theirs:
            moved[name] += "_"
    rename(model.graph, moved)
    for tensor in links.values():
        if tensor in public and any(tensor in node.output for node in model.graph.node):
            _insulate(model.graph, tensor)

    model.graph.input.extend(value for value in metric.graph.input if value.name not in links)
    rename(metric.graph, {port: moved.get(tensor, tensor) for port, tensor in links.items()})
    for node in metric.graph.node:
        node.ClearField("name")
    for field in ("node", "initializer", "output"):
        getattr(model.graph, field).extend(getattr(metric.graph, field))
    model.metadata_props.extend(metric.metadata_props)
    if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
        model.opset_import.extend(metric.opset_import)
