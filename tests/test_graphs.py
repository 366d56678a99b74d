"""The graphs in the package are the exports of the torch modules, and use only operators known to be safe."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch import Tensor

import graphmetrics as gm
from graphmetrics import eager, graphs, modules
from graphmetrics.export.author import export_step
from graphmetrics.export.opsets import metric_at
from graphmetrics.graphs import link, proto
from graphmetrics.graphs.static import NpuGraph
from graphmetrics.model import read_model
from graphmetrics.modules.primitives import cast_like, constant
from graphmetrics.runtime.session import CPU, open_session


def built_in(folder):
    paths = [path for path in folder.rglob("*") if path.suffix in (".onnx", ".desc", ".json")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def operators(model):
    return [node.op_type for node in proto.nested(model.graph.node)]


SHIPPED = built_in(Path(graphs.__file__).parent)

# ScatterND is absent on purpose: with a reduction, onnxruntime loses counts on several threads.
ALLOWED = """
    BitwiseNot BitwiseXor
    NonMaxSuppression TopK
    BitwiseAnd BitwiseOr Floor Identity Relu Unique
    Abs Add And ArgMax ArgMin Cast CastLike Ceil Clip Concat ConstantOfShape CumSum Div Equal Exp Expand
    Gather GatherElements Greater GreaterOrEqual Less LessOrEqual Log MatMul Max Min Mul Neg NonZero Not Or
    Pow Range Reciprocal ReduceL1 ReduceMax ReduceMean ReduceMin ReduceSum Reshape Resize ScatterElements
    Shape Sigmoid Sign Slice Softmax Sqrt Squeeze Sub Transpose Unsqueeze Where
"""


@pytest.mark.slow
def test_the_graphs_are_fresh(root, tmp_path):
    subprocess.run([sys.executable, root / "export" / "build_graphs.py", "--out", tmp_path], check=True)
    built = built_in(tmp_path)
    stale = [name for name in built.keys() | SHIPPED.keys() if built.get(name) != SHIPPED.get(name)]
    assert not stale, "run `make graphs`"


@pytest.mark.parametrize("name", sorted(name for name in SHIPPED if name.endswith(".onnx")))
def test_a_graph_is_valid_and_uses_allowed_operators(name):
    model = onnx.load_from_string(SHIPPED[name])
    onnx.checker.check_model(model, full_check=True)
    assert set(operators(model)) <= set(ALLOWED.split())
    assert (model.producer_name, model.ir_version) == ("pytorch", link.IR_VERSION)
    assert b".py" not in SHIPPED[name]


@pytest.mark.parametrize("order", ["onnx, graphmetrics.graphs.proto", "graphmetrics.graphs.proto, onnx"])
def test_the_message_classes_live_beside_those_of_onnx(order):
    script = f"""
import {order}
tensor = graphmetrics.graphs.proto.TensorProto(dims=[3, -1], name="naïve")
assert onnx.TensorProto.FromString(tensor.SerializeToString()) == onnx.TensorProto(dims=[3, -1], name="naïve")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("code", proto.DTYPES)
@pytest.mark.parametrize("raw", [True, False])
def test_a_tensor_is_read_as_onnx_reads_it(code, raw):
    array = np.array([[0, 1.5, -3]]).astype(np.int8 if "int" in proto.DTYPES[code].name else float)
    array = array.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    tensor = onnx.helper.make_tensor("t", code, array.shape, array.tobytes() if raw else array, raw)
    np.testing.assert_array_equal(proto.to_array(tensor), array, strict=True)


def test_a_model_keeps_no_weights_and_still_gives_a_large_constant(tmp_path):
    table = np.arange(100_000)
    model = parsed("(int64[N] x) => (int64[N] y) { y = Gather(table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "m.onnx")
    read = read_model(tmp_path / "m.onnx")
    assert read._model.ByteSize() < 1000
    np.testing.assert_array_equal(read.constant("table"), table)


def test_the_linker_adds_equal_work_once_and_drops_what_is_unused():
    graph = link.Graph()
    scores = graph.input("scores", np.float64, ["batch", 3])
    graph.step("Softmax", scores)
    model = onnx.load_from_string(graph.serialize({name: graph.step("Top1", scores) for name in "ab"}))
    assert [node.op_type for node in model.graph.node] == ["ArgMax", "Cast", "Identity"]


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> step {text}')


def fragment(text):
    return link.Fragment(parsed(text).SerializeToString())


def run(graph, outputs, **feed):
    """The model, and its results. onnxruntime refuses a model that declares a wrong dtype."""
    data = graph.serialize(outputs, dict.fromkeys(outputs, ("n",)))
    onnx.checker.check_model(data, full_check=True)
    return onnx.load_from_string(data), [each.tolist() for each in open_session(data, CPU).run(None, feed)]


@pytest.mark.parametrize(
    "nodes",
    [
        "a, y = TopK(x, k)",
        "a, b, c, y = Unique(x)",
        "a, b, y = Split<num_outputs = 3>(x)",
        "a, y = Dropout(x)",
        "a, y = MaxPool<kernel_shape = [1]>(x)",
        "y, a, b = DynamicQuantizeLinear(x)",
        "y = OneHot(k, k, x)",
        "y = Pow(x, k)",
        "y = EyeLike(x)",
        "y = EyeLike<dtype = 6>(x)",
        "y = ConstantOfShape(k)",
        "y = ConstantOfShape<value = int32[1] {1}>(k)",
        "y = HannWindow(k)",
        "y = QuantizeLinear(x, x)",
        "a = Cast<to = 3>(x) y = QuantizeLinear(x, x, a)",
        "a = Cast<to = 3>(x) y = MatMulInteger(a, a)",
        "a = SplitToSequence(x) y = SequenceAt(a, k)",
        "a = Constant<value_floats = [1.0]>() y = Neg(a)",
    ],
)
def test_a_result_has_the_dtype_that_onnx_infers(nodes):
    model = parsed(f"(float[] x, int64[] k) => (y) {{ {nodes} }}")
    graph = link.Graph()
    given = graph.input("x", np.float32, []), graph.input("k", np.int64, [])
    (inferred,) = onnx.shape_inference.infer_shapes(model).graph.output
    result = graph.step(link.Fragment(model.SerializeToString()), *given)
    assert result.dtype == link.DTYPES[inferred.type.tensor_type.elem_type]


class Round(NamedTuple):
    again: Tensor
    left: Tensor
    total: Tensor
    rounds: Tensor


class Decay(modules.Step):
    """Shrinks values by a tenth, and sums and drops those below a floor."""

    example = "f32[N] f32[] i64[] f32[]"

    def forward(self, left: Tensor, total: Tensor, rounds: Tensor, floor: Tensor) -> Round:
        left = left * constant(0.9, left)
        stays = left >= floor
        return Round(stays.any(), left[stays], total + left[~stays].sum(), rounds + 1)


@pytest.fixture(scope="module")
def decay():
    return link.Fragment(export_step(Decay()).SerializeToString())


def decayed(graph, step, values, floor):
    """The loop reads `floor`, which is computed outside it, and by nothing else."""
    start = [values, values.dtype.type(0), np.int64(0)]
    return graph.loop(step, start, graph.step("Add", graph.cast(floor, values.dtype), values.dtype.type(1)))


FEED = {"narrow": np.float32([9, 2, 40, 0.5]), "wide": np.float64([100, 3.3]), "floor": np.array(0.5)}


@pytest.fixture(scope="module")
def looping(decay):
    graph, outputs = link.Graph(), {}
    floor = graph.input("floor", np.float64, [])
    for name in ("narrow", "wide", "wide"):
        results = decayed(graph, decay, graph.input(name, FEED[name].dtype, [name]), floor)
        outputs |= {f"{name}.{key}": value for key, value in results.items()}
    shapes = {name: ["left"] if name.endswith("left") else [] for name in outputs}
    return onnx.load_from_string(graph.serialize(outputs, shapes))


@pytest.fixture
def assert_as_eager(monkeypatch):
    monkeypatch.setitem(modules.STEPS, "Decay", Decay)
    graph, expected = eager._Run(torch.device("cpu")), {}
    for name in ("narrow", "wide"):
        results = decayed(graph, "Decay", graph.value(FEED[name]), graph.value(FEED["floor"]))
        expected |= {f"{name}.{key}": graph.tensor(value).numpy() for key, value in results.items()}
    assert (expected["narrow.rounds"], expected["wide.rounds"], expected["wide.left"].size) == (32, 40, 0)

    def check(got):
        assert list(got) == list(expected)
        for name, value in expected.items():
            rtol = 1e-6 if value.dtype == np.float32 else 1e-14
            np.testing.assert_allclose(got[name], value, rtol=rtol, strict=True)

    return check


@pytest.mark.parametrize("opset", [16, 17, 18])
def test_a_loop_of_shrinking_tensors_equals_eager_torch(looping, assert_as_eager, opset):
    assert operators(looping).count("Loop") == 2
    model = metric_at(looping, opset)
    onnx.checker.check_model(model, full_check=True)
    results = open_session(model.SerializeToString(), CPU).run(None, FEED)
    assert_as_eager({each.name: result for each, result in zip(model.graph.output, results, strict=True)})


def test_a_loop_runs_on_the_oldest_onnxruntime(looping, assert_as_eager, root, tmp_path):
    python = root / ".cache" / "oldest-onnxruntime" / "bin" / "python"
    if not python.exists():
        pytest.skip("needs onnxruntime 1.17: run .ci/setup.d/oldest-onnxruntime.sh")
    onnx.save(looping, tmp_path / "loop.onnx")
    np.savez(tmp_path / "feed.npz", **FEED)
    script = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("loop.onnx")
results = session.run(None, dict(np.load("feed.npz")))
np.savez("got.npz", **{each.name: result for each, result in zip(session.get_outputs(), results)})
"""
    subprocess.run([python, "-E", "-c", script], cwd=tmp_path, check=True)
    assert_as_eager(dict(np.load(tmp_path / "got.npz")))


def test_a_loop_may_not_change_what_it_carries():
    step = fragment("(float[N] x) => (bool again, int64[N] y) { again = IsNaN(x) y = Cast<to = 7>(x) }")
    with pytest.raises(ValueError, match=r"what it carries.*float32.*not.*int64"):
        link.Graph().loop(step, [np.float32([1])])


# The inner branch reads `twice` from two graphs out, and one branch gives an outer value as it is.
BRANCHES = """(bool a, bool b, float[N] x) => (float[N] y, float[N] twice) {
    twice = Add(x, x)
    y = If(a) <
        then_branch = outer () => (float[N] r) <float ten = {10}> {
            r = If(b) <
                then_branch = inner () => (float[N] s) { like = CastLike(ten, x) s = Mul(twice, like) },
                else_branch = inner () => (float[N] s) {
                    one = Constant<value_int = 1>() like = CastLike(one, x) unused = Abs(x) s = Sub(x, like)
                }
            >
        },
        else_branch = outer () => (float[N] r) { r = CastLike(x, x) }
    >
}"""


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize("wanted", [["y"], ["y", "twice"]])
def test_branches_read_outer_values_in_any_dtype(dtype, wanted):
    graph, step = link.Graph(), fragment(BRANCHES)
    given = graph.input("a", bool, []), graph.input("b", bool, []), graph.input("x", dtype, ["n"])
    results = graph.steps(step, *given)
    assert results == graph.steps(step, *given)
    assert results["y"].dtype == dtype
    for a, b, expected in ((True, True, [20, 40]), (True, False, [0, 1]), (False, True, [1, 2])):
        outputs = {name: results[name] for name in wanted}
        model, got = run(graph, outputs, a=np.array(a), b=np.array(b), x=np.array([1, 2], dtype))
        assert got[0] == expected
    assert "Abs" not in operators(model)


SCAN = """(float[1] start, float[N, 1] rows, float[1] limit) => (float[1] last, bool[N] over) {
    last, over = Scan(start, rows) <num_scan_inputs = 1, body = row (float[1] sum, float[1] x) => (
        float[1] next, bool passed
    ) { next = Add(sum, x) each = Greater(next, limit) passed = Squeeze(each) }>
}"""
LOOP = """(float[1] start, float[N, 1] rows, float[1] limit) => (float[1] last, bool[N] over) {
    count = Size(rows)
    last, over = Loop(count, "", start) <body = row (int64 at, bool go, float[1] sum) => (
        bool again, float[1] next, bool passed
    ) {
        again = Identity(go) x = Gather(rows, at)
        next = Add(sum, x) each = Greater(next, limit) passed = Squeeze(each)
    }>
}"""


@pytest.mark.parametrize("text", [SCAN, LOOP], ids=["Scan", "Loop"])
def test_an_exported_loop_gives_results_of_their_own_dtypes(text):
    graph = link.Graph()
    results = graph.steps(
        fragment(text), np.int64([0]), graph.input("rows", np.int64, ["n", 1]), np.int64([2])
    )
    assert [value.dtype for value in results.values()] == [np.int64, bool]
    assert run(graph, results, rows=np.int64([[1], [1], [5]]))[1] == [[7], [False, False, True]]


def test_the_npu_profile_refuses_a_loop(decay):
    graph = NpuGraph()
    results = decayed(graph, decay, graph.input("x", np.float32, [4]), graph.input("floor", np.float32, []))
    with pytest.raises(ValueError, match="branch or a loop"):
        graph.frozen(results, lambda *_: [])


class Halvings(modules.Statistic):
    """For each class, how often its samples must be halved to fall below 1."""

    num_classes = 3

    def empty(self):
        return {"steps": torch.zeros(3, dtype=torch.int64)}

    def update(self, state, preds, target):
        def halve(left, steps):
            return left / 2, steps.index_add(0, target, (left >= 1).long())

        return {
            "steps": torch.while_loop(lambda left, _: (left >= 1).any(), halve, (preds, state["steps"]))[1]
        }

    def summary(self, state):
        steps = state["steps"]
        return torch.cond(steps.sum() > 0, lambda: steps.double() / steps.sum(), lambda: steps.double() - 1)


def test_a_custom_statistic_may_loop_and_branch(tmp_path):
    preds, target = np.float32([8, 0.5, 3, 2]), np.array([0, 1, 2, 2])
    gm.export_statistic(Halvings(), tmp_path / "halvings.onnx", preds=preds, target=target)
    model = onnx.load(tmp_path / "halvings.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {"Loop", "If", "ScatterElements"} <= set(operators(model))
    assert "ScatterND" not in operators(model)
    metric = gm.load(tmp_path / "halvings.onnx")
    metric.update(preds[1:2], target[1:2])
    assert metric.compute().tolist() == [-1, -1, -1]
    metric.update(preds, target)
    assert metric.compute().tolist() == [0.5, 0, 0.5]


class AddOrSubtract(modules.Step):
    example = "b[] f32[N] i64[N]"

    def forward(self, adds: Tensor, values: Tensor, counts: Tensor) -> Tensor:
        like = cast_like
        return torch.cond(adds, lambda: values + like(counts, values), lambda: values - like(counts, values))


def test_a_step_that_branches_holds_for_other_dtypes():
    graph, step = link.Graph(), link.Fragment(export_step(AddOrSubtract()).SerializeToString())
    result = graph.step(step, graph.input("adds", bool, []), np.float64([0.5]), np.int64([2**30 + 1]))
    assert run(graph, {"y": result}, adds=np.array(True))[1] == [[2**30 + 1.5]]
