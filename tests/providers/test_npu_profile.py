"""Exported graphs in the npu profile: their form, and their counts in a bare host."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper

import graphmetrics as gm
from graphmetrics.metrics import contract
from graphmetrics.modules.npu import NpuPrimitives
from graphmetrics.runtime.session import CPU, open_session

FIVE = {"task": "multiclass", "num_classes": 5}
# The metric, the shape of preds, and that of target.
COVERED = {
    "class counts": (lambda: gm.F1Score(**FIVE), (16, 5), (16,)),
    "top-k": (lambda: gm.Accuracy(**FIVE, top_k=2), (16, 5), (16,)),
    "masks": (lambda: gm.ConfusionMatrix(**FIVE, ignore_index=3), (3, 5, 41, 37), (3, 41, 37)),
    "channels last": (lambda: gm.MeanIoU(**FIVE, class_axis=-1), (2, 4, 6, 5), (2, 4, 6)),
    "binary": (lambda: gm.F1Score(task="binary", threshold=0.3), (4099, 1), (4099, 1)),
    "multilabel": (lambda: gm.Recall(task="multilabel", num_labels=5), (1, 5), (1, 5)),
    "thresholds": (lambda: gm.ThresholdCounts(), (3000,), (3000,)),
    "uneven": (lambda: gm.ROC(**FIVE, thresholds=[0, 0.1, 0.3, 1], scores="probabilities"), (16, 5), (16,)),
    "logits": (lambda: gm.AUC(from_logits=True), (16, 2), (16, 2)),
}


def exported(name, **options):
    make, shape, _ = COVERED[name]
    return contract.graph(make(), profile="npu", shape=shape, **options)


def step(session, state, preds, target):
    state = state or {p.name: np.zeros(p.shape, "i4") for p in session.get_inputs()[2:]}
    results = session.run(None, state | {"preds": preds, "target": target})
    return {
        port.name.removeprefix("next_"): x for port, x in zip(session.get_outputs(), results, strict=True)
    }


@pytest.mark.parametrize("name", COVERED)
def test_the_graph_is_static_and_32_bit(name):
    model = onnx.load_from_string(exported(name))
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    tensors = {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}
    shapes = {key: [size.dim_value for size in tensor.shape.dim] for key, tensor in tensors.items()}
    assert {port.name.split(".")[0] for port in graph.output} == {"next_state"}
    assert {tensors[p.name].elem_type for p in (*graph.input[1:], *graph.output)} == {TensorProto.INT32}
    for node in graph.node:
        (result,) = node.output
        assert node.op_type not in ("Shape", "Range", "CumSum", "ScatterElements", "TopK", "Or")
        assert shapes[result]
        assert all(shapes[result])
        narrow = TensorProto.BOOL, TensorProto.INT32, TensorProto.FLOAT
        assert tensors[result].elem_type in narrow or node.op_type == "ArgMax"
        if node.op_type == "MatMul":
            assert shapes[node.input[0]][-1] <= 2048
        if node.op_type == "ReduceSum":
            assert tensors[result].elem_type == TensorProto.INT32
    for constant in map(numpy_helper.to_array, graph.initializer):
        assert constant.dtype.kind != "f" or (
            constant.dtype == np.float32 and np.abs(constant).max() <= 65504
        )


@pytest.mark.parametrize("name", COVERED)
def test_on_float32_hardware_any_score_is_counted_as_in_python(name, random):
    make, preds_shape, target_shape = COVERED[name]
    metric, session, state = make(), open_session(exported(name), CPU), None
    edges = np.float32([0.1, 0.3, *(np.arange(200) / 199)])
    scores = np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, 0), edges.astype("f2")])
    for _ in range(3):
        preds = random.choice(scores, preds_shape).astype("f4")
        target = random.integers(0, 2 if preds_shape == target_shape else 5, target_shape, "i4")
        metric.update(preds, target)
        state = step(session, state, preds, target)
    for key, wanted in metric.state().items():
        np.testing.assert_array_equal(state[f"state.{key}"], wanted)


@pytest.mark.parametrize("name", COVERED)
def test_padding_counts_for_nothing_and_bad_scores_as_invalid(name):
    _, preds_shape, target_shape = COVERED[name]
    session, preds = open_session(exported(name), CPU), np.zeros(preds_shape, "f4")
    assert not any(x.any() for x in step(session, None, preds, np.full(target_shape, -1, "i4")).values())
    for bad in (np.nan, np.inf, -60000):
        state = step(session, None, preds + np.float32(bad), np.ones(target_shape, "i4"))
        assert state.pop("state.0.invalid") == np.prod(target_shape)
        assert not any(array.any() for array in state.values())


def test_the_metadata_tells_when_to_drain():
    properties = {entry.key: entry.value for entry in onnx.load_from_string(exported("masks")).metadata_props}
    assert properties["graphmetrics.profile"] == "npu"
    assert int(properties["graphmetrics.drain_after"]) == 2**24 // (3 * 41 * 37)


def test_class_indices_past_2048_are_counted():
    metric = gm.F1Score(task="multiclass", num_classes=5000, scores="labels")
    session = open_session(contract.graph(metric, profile="npu", batch_size=2, dtype="int32"), CPU)
    state = step(session, None, np.int32([4097, 4098]), np.int32([4097, 4097]))
    assert np.argwhere(state["state.0.labelled"]).tolist() == [[0, 4097], [1, 4097]]
    with pytest.raises(ValueError, match="past 2,048"):
        contract.graph(metric, profile="npu", batch_size=2)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (gm.F1Score(**FIVE), {}, "Set batch_size"),
        (gm.F1Score(**FIVE), {"shape": (1, 5, None)}, "every size fixed"),
        (gm.F1Score(**FIVE), {"batch_size": 4, "weighted": True}, "no weights"),
        (gm.F1Score(**FIVE), {"batch_size": 4, "target_dtype": "int64"}, "int32 labels"),
        (gm.F1Score(**FIVE), {"batch_size": 4, "dtype": "float64"}, "not float64"),
        (gm.F1Score(**FIVE), {"shape": (2, 5, 4096, 4096)}, "Lower batch_size"),
        (gm.F1Score(**FIVE, ignore_index=2**31), {"batch_size": 4}, "ignore_index"),
        (gm.ROC(**FIVE, thresholds=9), {"batch_size": 4}, 'scores="probabilities"'),
        (
            gm.MetricCollection({"f1": gm.F1Score(**FIVE), "auc": gm.AUROC(**FIVE)}),
            {"batch_size": 4},
            "^auc: ",
        ),
    ],
)
def test_what_the_profile_cannot_do_is_refused(metric, options, message):
    with pytest.raises(ValueError, match=message):
        contract.graph(metric, profile="npu", **options)


@pytest.mark.parametrize("size", [1, 2048, 2049, 7001])
def test_the_eager_segment_sum_counts_directly(size, random):
    segment, kept = random.integers(60, 70, size, "i4"), random.integers(0, 2, size, "i4")
    totals = NpuPrimitives().segment_sum(*map(torch.as_tensor, (np.ones(130, "i4"), segment, kept)))
    assert totals.tolist() == (1 + np.bincount(segment, kept, 130)).tolist()
