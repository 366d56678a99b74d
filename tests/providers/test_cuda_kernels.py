"""Without a GPU: CUDA has a kernel for every node of every update graph, so no tensor visits the host.

The table holds facts from docs/OperatorKernels.md of microsoft/onnxruntime, at commit 008eeb96a1e2: the
types of each operator's data at opset 18. That list is older than the releases that graphmetrics accepts.
"""

import itertools

import numpy as np
import onnx
import pytest

import graphmetrics as gm
from graphmetrics.graphs.link import DTYPES
from graphmetrics.metrics.checkup import CASES
from graphmetrics.offload.device_graphs import exact_graph
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.programs import Form, Held
from graphmetrics.statistics.reading import layout_of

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


def statistics():
    """Every statistic that a metric has under some of the options above, once."""
    found = {}
    for kind, task, variant in itertools.product(gm.METRICS.values(), [{}, *TASKS], VARIANTS):
        try:
            found[kind(**task, **variant).statistic] = None
        except (TypeError, ValueError):
            continue  # not options of this metric
    return list(found)


def forms(reading):
    count = reading.count or 3
    for positions, weight in itertools.product([(), (6, 7)], [None, "sample"]):
        preds = (4, *positions) if reading.task == "binary" else (4, count, *positions)
        target = (4, *positions) if reading.task == "multiclass" else preds
        labels = np.dtype("float32" if reading.target == "real" else "int64")
        yield Form(((reading, layout_of(reading, preds, target)),), np.dtype("float32"), labels, Feed(weight))


def needed(model):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(model)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {(node.op_type, DTYPES[types[node.input[node.op_type == "Where"]]].name) for node in graph.node}


@pytest.mark.parametrize("kind", sorted({type(each).__name__ for each in statistics()}))
def test_cuda_has_a_kernel_for_every_node(kind):
    used = set()
    for statistic in (each for each in statistics() if type(each).__name__ == kind):
        for form in forms(statistic.reading):
            if kind != "ImageScores" or form.layouts[0][1].spatial:
                used |= needed(exact_graph(Held(statistic, weighted=bool(form.feed.weight)), form))
    assert used
    assert used - KERNELS == set()


def test_the_doctor_has_a_case_for_every_statistic():
    examined = {type(gm.METRICS[case.metric](**case.options).statistic) for case in CASES.values()}
    assert examined == {type(statistic) for statistic in statistics()}
