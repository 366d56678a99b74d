import shlex
import subprocess
import sys

import bare
import numpy as np
import pytest
import zoo
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import graphmetrics as gm
from graphmetrics.cli import main
from graphmetrics.cli.options import parse_spec
from graphmetrics.model import read_model


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(line, code=0):
        result = CliRunner().invoke(main, shlex.split(line))
        assert result.exit_code == code, result.output
        return result.stderr if code else result.stdout

    return invoke


def interface(path):
    model = read_model(path)
    return {p.name: (p.type, p.shape) for p in (*model.inputs, *model.outputs) if "state." not in p.name}


@pytest.mark.parametrize(
    ("spec", "entry"),
    [
        ("AUROC", ("", "AUROC", {})),
        ("top5=Accuracy:top_k=5", ("top5", "Accuracy", {"top_k": 5})),
        ("F1Score: average=none, ignore-index=-1", ("", "F1Score", {"average": "none", "ignore_index": -1})),
        (
            "AUC:thresholds=[.1,1e-3],from_logits=True",
            ("", "AUC", {"thresholds": [0.1, 1e-3], "from_logits": True}),
        ),
        ("Recall:classes=[a, b],threshold=.25", ("", "Recall", {"classes": ["a", "b"], "threshold": 0.25})),
    ],
)
def test_a_metric_on_the_command_line(spec, entry):
    assert parse_spec(spec) == dict(zip(("alias", "name", "params"), entry, strict=True))


def test_export_writes_what_python_does(run, tmp_path):
    run(
        "export cli.onnx --classes ant,bee,cat -m top2=accuracy:top_k=2 -m F1Score --weighted --dtype float16"
    )
    classes = ["ant", "bee", "cat"]
    suite = gm.MetricCollection(
        {"top2": gm.Accuracy(classes=classes, top_k=2), "F1Score": gm.F1Score(classes=classes)}
    )
    suite.export("python.onnx", weighted=True, dtype="float16")
    assert (tmp_path / "cli.onnx").read_bytes() == (tmp_path / "python.onnx").read_bytes()


@pytest.mark.parametrize(
    ("options", "preds", "target"),
    [
        ("--task binary", ("batch",), ("batch",)),
        ("--shape N,21,H,W", ("N", 21, "H", "W"), ("N", "H", "W")),
        ("--shape '[1, 8, 8, 5]' --class-axis -1", (1, 8, 8, 5), (1, 8, 8)),
        ("--num-classes 3 --batch-size 16", (16, 3), (16,)),
        ("--num-classes 3 --scores labels --dtype int64", ("batch",), ("batch",)),
        ("--num-classes 3 --task multilabel", ("batch", 3), ("batch", 3)),
        ("--num-classes 3 -m AUC", ("batch", 3), ("batch", 3)),
    ],
)
def test_export_shapes(run, options, preds, target):
    run(f"export m.onnx {options}")
    assert (interface("m.onnx")["preds"][1], interface("m.onnx")["target"][1]) == (preds, target)


def test_attach_needs_only_the_model(run, tmp_path):
    zoo.save(zoo.linear(), tmp_path)
    assert "Wrote model.eval.onnx" in run("attach model.onnx")
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    target = (bare.run("model.onnx", {"x": x})[0]["y"].argmax(1) + np.array([0, 0, 0, 1])) % 5
    assert bare.run("model.eval.onnx", {"x": x, "target": target})[0]["accuracy"] == 0.75
    assert list(interface("model.eval.onnx")) == ["x", "target", "y", "accuracy", "f1_macro", "iou_macro"]


def test_attach_reads_the_configuration_of_eval(run, tmp_path):
    zoo.save(zoo.two_heads(), tmp_path)
    (tmp_path / "colours.txt").write_text("red\ngreen\nblue\n")
    (tmp_path / "c.yaml").write_text(
        "ignore_index: 255\nscale: 0.5\noutputs:\n  kind: {}\n"
        "  colour:\n    classes: colours.txt\n    metrics: [{name: Recall, params: {average: none}}]\n"
    )
    assert "--output" in run("attach model.onnx --config c.yaml", 2)
    run("attach model.onnx out.onnx --config c.yaml --output colour")
    recall = gm.load("out.onnx")["Recall"]
    assert (recall.classes, recall.ignore_index, recall.average) == (["red", "green", "blue"], 255, "none")


def test_attach_says_when_it_writes_a_second_file(tmp_path):
    path = zoo.save(zoo.build("(float[N, 5] target) => (float[N, 5] y) { y = Softmax(target) }"), tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "graphmetrics.cli", "attach", path], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "model.eval.metrics.onnx" in done.stdout
    assert "untouched model" in done.stderr
    assert "inferred the task" not in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect notes.txt", "notes.txt is not an ONNX model"),
        ("attach notes.txt", "notes.txt is not an ONNX model"),
        ("attach absent.onnx", "cannot read the model absent.onnx"),
        ("attach words.onnx", "cannot be scored: expected a tensor of scores or class indices, got string"),
        ("attach model.onnx --num-classes 4", "class count of 4, but the model's output has 5"),
        ("attach model.onnx --classes a,b,c", "class count of 3, but the model's output has 5"),
        ("attach model.onnx --output z", "no output 'z'"),
        ("attach model.onnx -m Acuracy", "Did you mean 'Accuracy'"),
        ("attach model.onnx -m Accuracy:5", "expected OPTION=VALUE"),
        ("attach model.onnx model.onnx", "would destroy the input"),
        ("attach model.onnx absent/out.onnx", "a folder that exists"),
        ("attach fixed.onnx --batch-size 4", "batch is fixed at 1"),
        ("export model.onnx --num-classes 5", "model.onnx is a model"),
        ("export m.onnx", "--num-classes"),
        ("export m.onnx --num-classes 3 --shape batch,4", "class count is 3"),
        ("export m.onnx --shape 2*3", "batch,21,H,W"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(run, tmp_path, line, cause):
    zoo.save(zoo.linear(), tmp_path)
    zoo.save(zoo.fixed_batch(), tmp_path, "fixed.onnx")
    zoo.save(zoo.build("(float[N] x) => (string[N] y) { y = Cast<to = 8>(x) }"), tmp_path, "words.onnx")
    (tmp_path / "notes.txt").write_text("a model\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run(line, 2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_inspect_gives_reasons_and_a_command_that_works(run, tmp_path):
    zoo.save(zoo.scikit_learn(LogisticRegression())[0], tmp_path, "my iris.onnx")
    text = run("inspect 'my iris.onnx'")
    for part in (
        "X  float32  [?, 2]",
        "cannot be scored",
        "setosa, versicolor, virginica",
        "labels of ZipMap",
    ):
        assert part in text
    run(text.splitlines()[-1].strip().removeprefix("graphmetrics "))
    text = run("inspect 'my iris.eval.onnx'")
    assert "Metrics of output 'output_probability'" in text
    assert "F1Score" in text


def test_inspect_shows_quantization_and_the_outputs_own_axis(run, tmp_path):
    zoo.save(zoo.quantized_output(scale=0.25, zero_point=3), tmp_path)
    assert "(q - 3) * 0.25" in run("inspect model.onnx")
    zoo.save(zoo.build("(float[1, 9] x) => (float[1, 1, 1, 7] y) { y = Exp(x) }"), tmp_path)
    assert ["class", "axis", "3"] in [line.split()[:3] for line in run("inspect model.onnx").splitlines()]


def test_a_models_text_cannot_command_the_terminal(run, tmp_path):
    model = zoo.linear(classes=2, metadata={"names": '["\\u001b]0;title\\u0007", "b"]'})
    model.producer_name = "\x1b]0;title\x07"
    zoo.save(model, tmp_path)
    assert not set("\x1b\x07") & set(run("inspect model.onnx") + run("attach model.onnx"))


def test_the_commands_need_no_torch(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnxscript", "onnx_ir"]))
from graphmetrics.cli import main
for line in ("export m.onnx --num-classes 3", "inspect model.onnx", "attach model.onnx"):
    main(line.split(), standalone_mode=False)
"""
    zoo.save(zoo.convnet(opset=9), tmp_path)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "model.eval.onnx", "model.onnx"]


def test_inspect_takes_the_options_that_messages_advise(run, tmp_path):
    text = "(float[N, 3] x) => (uint8[N, 3] y) { y = Cast<to = 2>(x) }"
    zoo.save(zoo.build(text), tmp_path)
    shown = run("inspect model.onnx --task multilabel --classes ant,bee,cat --dequantize 0.25 3")
    for part in ("ant, bee, cat", "(q - 3) * 0.25"):
        assert part in shown
    assert ["task", "multilabel"] in [line.split()[:2] for line in shown.splitlines()]
    run(shown.splitlines()[-1].strip().removeprefix("graphmetrics "))
    accuracy = gm.load("model.eval.onnx")["accuracy"]
    assert (accuracy.task, accuracy.classes) == ("multilabel", ["ant", "bee", "cat"])
    assert "scores 3 classes and --classes names 2" in run("inspect model.onnx --classes a,b --dequantize 1")


@pytest.mark.parametrize("line", ["attach model.onnx -o out.onnx", "export out.onnx"])
def test_the_task_chooses_the_default_metrics(run, tmp_path, line):
    zoo.save(zoo.linear(), tmp_path)
    run(f"{line} --task regression")
    assert list(gm.load("out.onnx").members) == ["mse", "mae"]
    assert "task cannot be 'regression'" in run(f"{line} --task regression -m Accuracy", 2)
