"""Export torch modules to ONNX. `python export/build_graphs.py` rebuilds the package's graphs with this."""

import contextlib
import inspect
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, get_type_hints

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import opset18 as op

from graphmetrics import modules
from graphmetrics.export.names import graphs_in
from graphmetrics.graphs.link import IR_VERSION, OPSET
from graphmetrics.modules.npu import NPU_STEPS, NpuPrimitives
from graphmetrics.modules.step import Step

_DTYPES = {
    "b": torch.bool,
    "i32": torch.int32,
    "i64": torch.int64,
    "f32": torch.float32,
    "f64": torch.float64,
}


def _translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    ours = torch.ops.graphmetrics
    last_axis: Callable[[], Any] = partial(op.Constant, value_int=-1)
    flat: Callable[[], Any] = partial(op.Constant, value_ints=[-1])
    first: Callable[[], Any] = partial(op.Constant, value_ints=[0])
    return {
        ours.clip.default: lambda values, low, high: op.Clip(values, low, high),
        ours.cast_like.default: lambda values, like: op.CastLike(values, like),
        ours.reshape_like.default: lambda values, like: op.Reshape(values, op.Shape(like), allowzero=1),
        ours.expand_like.default: lambda values, like: op.Expand(values, op.Shape(like)),
        ours.suppress.default: lambda corners, scores, most, iou, floor: op.NonMaxSuppression(
            corners, scores, most, iou, floor
        ),
        ours.largest.default: lambda values, places: op.TopK(values, op.Shape(places))[1],
        ours.leading.default: lambda values, like: op.Slice(values, first(), op.Shape(like), flat()),
        ours.look_up.default: lambda table, index: op.GatherElements(table, index),
        ours.segment_sum.default: lambda totals, at, values: op.ScatterElements(
            totals, at, values, reduction="add"
        ),
        ours.reverse_cumsum.default: lambda values: op.CumSum(values, last_axis(), reverse=1),
        ours.quotient.default: lambda values, divisor: op.Div(values, divisor),
        ours.abs_sum.default: lambda values: op.ReduceL1(values, keepdims=0),
        ours.take_rows.default: lambda table, index: op.Gather(table, index),
        ours.max_at.default: lambda table, at, values: op.ScatterElements(table, at, values, reduction="max"),
        ours.put_at.default: lambda table, at, values: op.ScatterElements(table, at, values),
        ours.order.default: lambda keys, descending: op.TopK(
            keys, op.Shape(keys, start=-1), largest=int(descending)
        )[1],
        ours.where_true.default: lambda mask: op.Reshape(
            op.NonZero(mask if len(mask.shape) == 1 else op.Reshape(mask, flat())), flat()
        ),
        ours.size.default: lambda values, axis: op.Shape(values, start=axis, end=axis + 1),
        ours.distinct.default: lambda values: op.Unique(values)[::2],
        ours.zeros.default: lambda count, like: op.Expand(like, count),
        ours.unflatten.default: lambda values, like: op.Reshape(values, op.Shape(like), allowzero=1),
    }


def export_module(
    module: torch.nn.Module,
    examples: Sequence[torch.Tensor],
    *,
    dynamic_axes: Sequence[Sequence[int]],
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """The module's graph, with the same bytes on every machine under one toolchain."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic_axes)
    for chatty in ("torch.onnx", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            tuple(examples),
            dynamic_shapes=(shapes,) if inspect.getfullargspec(module.forward).varargs else shapes,
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSET,
            custom_translation_table=_translations(),
            optimize=False,
        )
    assert program is not None
    # The optimizer would fix each CastLike to the example's dtype, so they sit it out in another domain.
    model = program.model
    common.InlinePass()(model)  # branches and loop bodies are exported as functions
    for node in model.graph.all_nodes():
        if _is_ours(node) and node.op_type == "CastLike":
            node.domain = "graphmetrics"
    model.opset_imports["graphmetrics"] = 1
    program.optimize()
    model = program.model
    for node in model.graph.all_nodes():
        if node.domain == "graphmetrics":
            node.domain = ""
    ir.passes.Sequential(
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.RemoveUnusedOpsetsPass(),
        common.ClearMetadataAndDocStringPass(),
    )(model)
    model.ir_version = IR_VERSION
    proto: onnx.ModelProto = ir.to_proto(model)
    proto.ClearField("producer_version")
    for graph in graphs_in(proto.graph):
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output):
            value.ClearField("metadata_props")
        for node_proto in graph.node:
            node_proto.ClearField("name")
    return proto


def _is_ours(node: ir.Node) -> bool:
    return "torch.ops.graphmetrics." in node.metadata_props.get("pkg.torch.onnx.fx_node", "")


def export_step(step: Step) -> onnx.ModelProto:
    sizes: dict[str, int] = {}
    # The npu profile sums 2,048 rows at a time, and torch would take an example of one block for the rule.
    largest = 5003 if isinstance(step.ops, NpuPrimitives) and "," not in step.example else 12
    examples, dynamic_axes = [], []
    for dtype, listed in re.findall(r"(\w+)\[(.*?)]", step.example):
        dims = listed.split(",") if listed else []
        shape = [int(d) if d.isdigit() else sizes.setdefault(d, largest - len(sizes)) for d in dims]
        examples.append(torch.zeros(shape, dtype=_DTYPES[dtype]))
        dynamic_axes.append([axis for axis, d in enumerate(dims) if not d.isdigit()])
    results = getattr(get_type_hints(step.forward)["return"], "_fields", ("result",))
    return export_module(
        step,
        examples,
        dynamic_axes=dynamic_axes,
        inputs=list(inspect.signature(step.forward).parameters),
        outputs=[f"out.{name}" for name in results],
    )


def package_graphs(names: Sequence[str] = ()) -> Iterator[tuple[str, bytes]]:
    """The file name and bytes of each graph that the package ships, or of the steps named."""
    for name, step in modules.STEPS.items():
        if not names or name in names:
            yield f"{name}.onnx", export_step(step()).SerializeToString()
            if name in NPU_STEPS:
                yield f"npu/{name}.onnx", export_step(step(NpuPrimitives())).SerializeToString()
