"""Exported graphs under a bare host, against the same metric in Python, which other tests hold to oracles."""

import json

import bare
import numpy as np
import onnx
import pytest
from sklearn import metrics as oracle

import graphmetrics as gm
from graphmetrics.export.opsets import OpsetError, metric_at

SAMPLES, CLASSES = 21, 4
NEEDED = {
    "PrecisionAtFixedRecall": {"min_recall": 0.5},
    "RecallAtFixedPrecision": {"min_precision": 0.5},
    "SensitivityAtSpecificity": {"min_specificity": 0.5},
    "SpecificityAtSensitivity": {"min_sensitivity": 0.5},
    "R2Score": {"num_outputs": 1},
}
COUNTS = {"binary": {}, "multiclass": {"num_classes": CLASSES}, "multilabel": {"num_labels": CLASSES}}
# The sizes after the batch, and the class axis.
LAYOUTS = {
    "flat": (("C",), 1),
    "sequence": ((5, "C"), -1),
    "channels first": (("C", 3, 5), 1),
    "channels last": ((3, 5, "C"), 3),
    "volume": ((2, "C", 3, 5), 2),
}
CLASSIFIERS = [(name, task) for name, kind in gm.METRICS.items() for task in getattr(kind, "tasks", ())]
# Detection takes other inputs; see tests/metrics/test_detection_export.py.
OTHERS = [n for n, kind in gm.METRICS.items() if not hasattr(kind, "tasks") and n != "MeanAveragePrecision"]


def classified(task, layout="flat"):
    """Logits, labels that they partly predict, the shape to export with, and the class axis."""
    sizes, axis = LAYOUTS[layout]
    sizes = [size for size in sizes if (size, task) != ("C", "binary")]
    random = np.random.default_rng(0)
    preds = 2 * random.normal(size=[SAMPLES, *(CLASSES if size == "C" else size for size in sizes)])
    noisy = preds + 2 * random.normal(size=preds.shape)
    target = noisy.argmax(axis) if task == "multiclass" else (noisy > 0).astype(np.int64)
    shape = [None, *(CLASSES if size == "C" else None for size in sizes)]
    return preds.astype(np.float32), target, shape, None if task == "binary" else axis


def classifiers(task, axis=None, *, masks=False, **options):
    shared = {"task": task, "class_axis": axis, **COUNTS[task], **options}
    names = [name for name, its_task in CLASSIFIERS if its_task == task]
    members = {name: gm.METRICS[name](**shared, **NEEDED.get(name, {})) for name in names}
    members["per class"] = gm.F1Score(average="none", **shared)
    members["even grid"] = gm.AUROC(thresholds=50, **shared)
    if masks:
        members["per image"] = gm.DiceScore(aggregation_level="samplewise", **shared)
    if task == "multiclass":
        members["top 2"] = gm.Accuracy(top_k=2, **shared)
    return gm.MetricCollection(members)


def expected_values(measure, arrays):
    measure.update(arrays["preds"], arrays["target"], sample_weight=arrays.get("weight"))
    return {key: metric._results("value")["value"] for key, metric in measure.members.items()}


def assert_same(values, expected, tolerance=1e-9):
    for key, value in expected.items():
        np.testing.assert_allclose(
            values[key], value, rtol=tolerance, atol=tolerance, err_msg=key, strict=True
        )


def check(measure, arrays, path, **options):
    measure.export(path, dtype=arrays["preds"].dtype, weighted="weight" in arrays, **options)
    onnx.checker.check_model(path, full_check=True)
    values, expected = bare.run(path, arrays)[-1], expected_values(measure, arrays)
    assert_same(values, expected)
    assert not any(value for name, value in values.items() if name.endswith(".invalid"))
    return values


def weights():
    return np.random.default_rng(1).random(SAMPLES, np.float32)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("task", COUNTS)
@pytest.mark.parametrize("plain", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_classifier_in_every_layout(tmp_path, task, layout, plain):
    preds, target, shape, axis = classified(task, layout)
    arrays = {"preds": preds, "target": target} | ({} if plain else {"weight": weights()})
    if not plain:
        target.flat[::6] = 255
    suite = classifiers(task, axis, masks=layout != "flat", ignore_index=None if plain else 255)
    check(suite, arrays, tmp_path / "suite.onnx", shape=shape)


def other(name):
    random = np.random.default_rng(0)
    if name.endswith("ErrorRate"):
        preds, target = (random.integers(-1, 4, (SAMPLES, width)) for width in (30, 9))
        return gm.METRICS[name](), {"preds": preds, "target": target}, None
    vectors = "CosineSimilarity", "SignalNoiseRatio", "KLDivergence", "Perplexity"
    shape = (SAMPLES, 6) if name in vectors else (SAMPLES,)
    preds, target = random.random(shape, np.float32), random.random(shape, np.float32)
    target = (target < preds).astype(np.int64) if name in ("AUC", "ThresholdCounts") else target + preds
    target = target.argmax(1) if name == "Perplexity" else target
    return gm.METRICS[name](**NEEDED.get(name, {})), {"preds": preds, "target": target}, [None, *shape[1:]]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", OTHERS)
def test_every_other_metric(tmp_path, name, weighted):
    metric, arrays, shape = other(name)
    check(metric, arrays | ({"weight": weights()} if weighted else {}), tmp_path / "m.onnx", shape=shape)


def few(task, **options):
    kinds = gm.Accuracy, gm.ConfusionMatrix, gm.AUROC, gm.LogLoss
    return gm.MetricCollection([kind(task=task, **COUNTS[task], **options) for kind in kinds])


DTYPES = [
    "float16",
    "float64",
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


def typed(task, dtype):
    preds, target, _, _ = classified(task)
    preds = preds > 0 if dtype == "bool" else abs(preds) if dtype[0] == "u" else preds
    target = target % 2 if dtype == "bool" else target
    return {"preds": preds.astype(dtype), "target": target.astype(dtype)}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_every_dtype(tmp_path, task, dtype):
    # Binary scores that pass 1 and are never negative may as well be quantized codes.
    scores = "logits" if task == "binary" and dtype[0] == "u" else "auto"
    check(few(task, scores=scores), typed(task, dtype), tmp_path / "m.onnx", target_dtype=dtype)


@pytest.mark.parametrize("shape", [(SAMPLES,), (SAMPLES, 3, 5), (SAMPLES, CLASSES, 5)])
def test_class_indices_as_preds(tmp_path, shape):
    preds, target = np.random.default_rng(0).integers(0, CLASSES, (2, *shape))
    metric = gm.F1Score(num_classes=CLASSES, scores="labels", average="macro")
    values = check(metric, {"preds": preds, "target": target}, tmp_path / "m.onnx", shape=[None, *shape[1:]])
    assert values[metric.name] == pytest.approx(
        oracle.f1_score(target.ravel(), preds.ravel(), average="macro")
    )


@pytest.mark.parametrize("task", COUNTS)
def test_a_large_static_shape(tmp_path, task):
    random = np.random.default_rng(0)
    preds = random.normal(size=(2, *[CLASSES] * (task != "binary"), 192, 192)).astype(np.float32)
    target = random.integers(0, *((CLASSES, (2, 192, 192)) if task == "multiclass" else (2, preds.shape)))
    check(few(task), {"preds": preds, "target": target}, tmp_path / "m.onnx", shape=[1, *preds.shape[1:]])


@pytest.mark.parametrize("task", COUNTS)
def test_bad_samples_are_masked_and_counted(tmp_path, task):
    preds, target, _, _ = classified(task)
    weight = weights()
    preds[0], target[1], target[2], target[3] = np.nan, -1, CLASSES, 2**32
    weight[4:7] = -1, np.inf, np.nan
    preds[7].flat[:1] = np.inf if task != "binary" else 0
    suite, arrays = classifiers(task), {"preds": preds, "target": target, "weight": weight}
    suite.export(tmp_path / "m.onnx", weighted=True)
    values = bare.run(tmp_path / "m.onnx", arrays)[-1]
    assert_same(values, expected_values(suite, {name: array[7:] for name, array in arrays.items()}))
    dropped = {int(value[0]) for name, value in values.items() if name.endswith(".invalid")}
    assert dropped == {7 * CLASSES if task == "multilabel" else 7}


@pytest.mark.parametrize("name", OTHERS)
def test_bad_samples_are_masked_in_other_metrics(tmp_path, name):
    metric, arrays, shape = other(name)
    arrays["preds"] = arrays["preds"].astype(np.float32)
    arrays["preds"][:2] = np.nan
    arrays["preds"][2] = np.nan if name == "Perplexity" else np.inf  # an infinite logit is valid
    metric.export(tmp_path / "m.onnx", shape=shape, dtype="float32")
    values = bare.run(tmp_path / "m.onnx", arrays)[-1]
    assert_same(values, expected_values(metric, {key: array[3:] for key, array in arrays.items()}))
    assert values["next_state.0.invalid"] >= 3


@pytest.mark.parametrize("layout", ["flat", "channels first"])
@pytest.mark.parametrize("task", COUNTS)
def test_a_batch_of_bad_samples_changes_only_their_count(tmp_path, task, layout):
    preds, target, shape, axis = classified(task, layout)
    classifiers(task, axis, masks=layout != "flat").export(tmp_path / "m.onnx", shape=shape, values=False)
    preds[7:14] = np.nan
    before, after, _ = bare.run(tmp_path / "m.onnx", {"preds": preds, "target": target})
    for name, tensor in before.items():
        added = target[7:14].size if name.endswith(".invalid") else 0
        np.testing.assert_array_equal(after[name], tensor + added, err_msg=name)


@pytest.mark.parametrize(
    ("task", "preds", "target"),
    [
        ("binary", (4,), (1,)),
        ("binary", (1,), (4,)),
        ("binary", (2, 3, 5), (2, 5, 3)),
        ("multiclass", (4, CLASSES), (1,)),
        ("multiclass", (1, CLASSES), (4,)),
        ("multiclass", (2, CLASSES, 3, 5), (2, 5, 3)),
        ("multilabel", (4, CLASSES), (1, CLASSES)),
    ],
)
@pytest.mark.parametrize("kind", [gm.Accuracy, gm.ConfusionMatrix, gm.AUROC, gm.LogLoss])
def test_shapes_that_do_not_match_fail(tmp_path, kind, task, preds, target):
    kind(task=task, **COUNTS[task]).export(tmp_path / "m.onnx", shape=[None] * len(preds))
    session = bare.open_graph(tmp_path / "m.onnx")
    feed = {"preds": np.ones(preds, np.float32), "target": np.ones(target, np.int64)}
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, feed | bare.zero_state(session))


def everything():
    """(measure, arrays, export options) that between them use every step."""
    for task in COUNTS:
        for layout, extra in (("flat", {}), ("channels first", {"weight": weights()})):
            preds, target, shape, axis = classified(task, layout)
            suite = classifiers(task, axis, masks=bool(extra), ignore_index=255 if extra else None)
            yield suite, {"preds": preds, "target": target} | extra, {"shape": shape, "weighted": bool(extra)}
    for name in OTHERS:
        metric, arrays, shape = other(name)
        yield metric, arrays, {"shape": shape}
    for dtype in DTYPES:
        yield few("multiclass"), typed("multiclass", dtype), {"dtype": dtype, "target_dtype": dtype}


@pytest.mark.slow
def test_everything_runs_on_the_oldest_onnxruntime(tmp_path, oldest):
    graphs, expected = [], []
    for at, (measure, arrays, options) in enumerate(everything()):
        graphs.append(tmp_path / f"{at}.onnx")
        measure.export(graphs[-1], **options)
        np.savez(tmp_path / f"{at}.npz", **arrays)
        expected.append(expected_values(measure, arrays))
    for values, wanted in zip(oldest(graphs), expected, strict=True):
        assert_same(values, wanted, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("opset", [16, 17, 21, 26])
def test_everything_means_the_same_at_other_opsets(tmp_path, opset):
    for measure, arrays, options in everything():
        measure.export(tmp_path / "18.onnx", **options)
        if opset < 18 and isinstance(measure, gm.CharErrorRate | gm.WordErrorRate):
            # ONNX has no bitwise operators before that. `attach` converts the model instead.
            with pytest.raises(OpsetError, match=r"Bitwise\w+ needs opset 18"):
                metric_at(onnx.load(tmp_path / "18.onnx"), opset)
            continue
        onnx.save(metric_at(onnx.load(tmp_path / "18.onnx"), opset), tmp_path / "moved.onnx")
        onnx.checker.check_model(tmp_path / "moved.onnx", full_check=True)
        assert_same(bare.run(tmp_path / "moved.onnx", arrays)[-1], expected_values(measure, arrays))


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("BitwiseAnd(x, x)", 17),
        ('ScatterElements<reduction = "max">(x, x, x)', 16),
        ("ReduceMax(x, x)", 17),
        ("ReduceMax<noop_with_empty_axes = 1>(x)", 17),
        ("Split<num_outputs = 1>(x)", 17),
        ("DFT(x)", 20),
        ("Neg(x)", 15),
    ],
)
def test_a_node_that_another_opset_cannot_say_is_refused(node, opset):
    text = f'<ir_version: 8, opset_import: ["" : 18]> g (int64[1] x) => (int64[1] y) {{ y = {node} }}'
    with pytest.raises(OpsetError):
        metric_at(onnx.parser.parse_model(text), opset)


def test_the_interface_is_the_contracts(tmp_path):
    gm.Accuracy(classes=["a", "b", "c"]).export(tmp_path / "m.onnx")
    session = bare.open_graph(tmp_path / "m.onnx")
    preds, target, *state = session.get_inputs()
    assert (preds.name, preds.type, preds.shape) == ("preds", "tensor(float)", ["batch", 3])
    assert (target.name, target.type, target.shape) == ("target", "tensor(int64)", ["batch"])
    *next_state, value = session.get_outputs()
    assert [(f"next_{x.name}", x.type, x.shape) for x in state] == [
        (x.name, x.type, x.shape) for x in next_state
    ]
    assert (value.name, value.type, value.shape) == ("MulticlassAccuracy", "tensor(double)", [])
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["graphmetrics.format"], json.loads(metadata["graphmetrics.classes"])) == (
        "1",
        ["a", "b", "c"],
    )


@pytest.mark.parametrize("task", COUNTS)
def test_a_graph_loads_as_the_metrics_that_made_it(tmp_path, task):
    suite = classifiers(task)
    suite.export(tmp_path / "m.onnx")
    gm.load(tmp_path / "m.onnx").export(tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()
    assert gm.load(tmp_path / "m.onnx").config() == suite.config()
