"""Without a GPU: CUDA has a kernel for every node of every update graph, so no tensor visits the host.

The table holds facts from docs/OperatorKernels.md of microsoft/onnxruntime, at commit 008eeb96a1e2: the
types of each operator's data at opset 18. That list is older than the releases that graphmetrics accepts.
"""

import itertools
from functools import cache, partial

import numpy as np
import onnx
import pytest

import graphmetrics as gm
from graphmetrics.graphs.link import DTYPES
from graphmetrics.metrics.checkup import CASES

FLOATS, WIDE = "float16 float32 float64", "int32 int64"
BY_TYPES = {
    f"{FLOATS} {WIDE} bool int8 int16 uint8 uint16 uint32 uint64": (
        "Cast Concat Expand Gather GatherElements Identity Reshape ScatterElements Shape Slice Squeeze "
        "Transpose Unsqueeze"
    ),
    f"{FLOATS} {WIDE} int8 int16 uint8 uint16 uint32 uint64": "Abs Sign",
    f"{FLOATS} {WIDE} uint32 uint64": (
        "Add CumSum Div Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub"
    ),
    f"{FLOATS} {WIDE} uint32 uint64 bool": "Equal",
    f"{FLOATS} {WIDE} int8 int16": "Neg",
    f"{FLOATS} {WIDE} int8 uint8": "ReduceMin",
    f"{FLOATS} {WIDE} uint8": "Where",
    f"{FLOATS} {WIDE}": "Pow ReduceMax ReduceSum TopK",
    f"{FLOATS} int32": "ReduceL1 ReduceMean",
    f"{FLOATS} int8 int64 uint8 uint64": "Clip",
    FLOATS: "ArgMax ArgMin Ceil Exp Floor Log MatMul Reciprocal Sigmoid Softmax Sqrt",
    f"float16 float32 {WIDE} bool uint8": "NonZero",
    f"float32 float64 int16 {WIDE}": "Range",
    "int64": "ConstantOfShape",
    "bool": "And Not Or",
}
KERNELS = {(op, dtype) for types, ops in BY_TYPES.items() for op in ops.split() for dtype in types.split()}

TASKS = [
    {"task": "binary"},
    {"task": "multiclass", "num_classes": 3},
    {"task": "multilabel", "num_labels": 3},
]
VARIANTS = [
    {},
    {"ignore_index": 255},
    {"top_k": 2},
    {"thresholds": 5},
    {"thresholds": [0.1, 0.2, 0.9]},
    {"aggregation_level": "samplewise"},
]


@cache
def metrics():
    """A maker of one metric for every statistic that some of the options above give."""
    found = {}
    for kind, task, variant in itertools.product(gm.METRICS.values(), [{}, *TASKS], VARIANTS):
        make = partial(kind, **task, **variant)
        try:
            # Records and transcripts stay on the CPU.
            if not (statistic := make().statistic).keeps_records and not hasattr(kind, "of_transcripts"):
                found.setdefault(statistic, make)
        except (TypeError, ValueError):
            continue  # not options of this metric
    return found


def batches(statistic):
    reading = statistic.reading
    shapes = [(6, 7)] if type(statistic).__name__ == "ImageScores" else [(), (6, 7)]
    for positions, weight in itertools.product(shapes, [None, np.ones(4)]):
        preds = (4, *positions) if reading.task == "binary" else (4, reading.count or 3, *positions)
        target = (4, *positions) if reading.task == "multiclass" else preds
        preds = (*target, 3) if reading.task == "multiclass" and reading.class_axis == -1 else preds
        yield np.ones(preds, "f4"), np.ones(target, "f4" if reading.target == "real" else "i8"), weight


def needed(model):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(model)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {(node.op_type, DTYPES[types[node.input[node.op_type == "Where"]]].name) for node in graph.node}


@pytest.mark.parametrize("kind", sorted({type(each).__name__ for each in metrics()}))
def test_cuda_has_a_kernel_for_every_node(kind, recorder):
    provider, models = recorder
    for statistic, make in metrics().items():
        for batch in batches(statistic) if type(statistic).__name__ == kind else ():
            metric = make(provider=provider)
            metric.update(*batch)
            assert metric.placement()[metric.name].batches == 1
    used = set().union(*map(needed, models))
    assert used
    assert used - KERNELS == set()


def test_the_doctor_has_a_case_for_every_statistic():
    examined = {type(gm.METRICS[case.metric](**case.options).statistic) for case in CASES.values()}
    assert examined == {type(statistic) for statistic in metrics()}
