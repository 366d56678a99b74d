"""The graphs in the package are the exports of the torch modules, and use only operators known to be safe."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphmetrics import graphs
from graphmetrics.graphs import link, wire


def graphs_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.onnx")}


SHIPPED = graphs_in(Path(graphs.__file__).parent)

# ScatterND is absent on purpose: with a reduction, onnxruntime loses counts on several threads.
ALLOWED = """
    Abs Add And ArgMax ArgMin Cast CastLike Ceil Clip Concat ConstantOfShape CumSum Div Equal Exp Expand
    Gather GatherElements Greater GreaterOrEqual Less LessOrEqual Log MatMul Max Min Mul Neg NonZero Not Or
    Pow Range Reciprocal ReduceL1 ReduceMax ReduceMean ReduceMin ReduceSum Reshape Resize ScatterElements
    Shape Sigmoid Sign Slice Softmax Sqrt Squeeze Sub Transpose Unsqueeze Where
"""


def test_the_graphs_are_fresh(root, tmp_path):
    subprocess.run([sys.executable, root / "export" / "build_graphs.py", "--out", tmp_path], check=True)
    built = graphs_in(tmp_path)
    stale = [name for name in built.keys() | SHIPPED.keys() if built.get(name) != SHIPPED.get(name)]
    assert not stale, "run `make graphs`"


@pytest.mark.parametrize("name", sorted(SHIPPED))
def test_a_graph_is_valid_and_uses_allowed_operators(name):
    model = onnx.load_from_string(SHIPPED[name])
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in model.graph.node} <= set(ALLOWED.split())
    assert (model.producer_name, model.ir_version) == ("pytorch", link.IR_VERSION)
    assert b".py" not in SHIPPED[name]


def test_the_wire_codec_agrees_with_onnx():
    tensor = onnx.TensorProto(dims=[3, -1, 2**40], name="naïve", raw_data=bytes(range(200)))
    fields = (1, 3), (1, -1), (1, 2**40), (8, "naïve"), (9, bytes(range(200)))
    assert wire.encode(*fields) == tensor.SerializeToString()
    assert wire.texts(wire.decode(tensor.SerializeToString()), 8) == ["naïve"]


def test_the_linker_adds_equal_work_once_and_drops_what_is_unused():
    graph = link.Graph()
    scores = graph.input("scores", np.float64, ["batch", 3])
    graph.step("Softmax", scores)
    model = onnx.load_from_string(graph.serialize({name: graph.step("Top1", scores) for name in "ab"}))
    assert [node.op_type for node in model.graph.node] == ["ArgMax", "Cast", "Identity"]
