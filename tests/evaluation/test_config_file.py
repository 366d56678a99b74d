from pathlib import Path

import numpy as np
import pytest
import toys
from sklearn import metrics as sk
from toys import cli, cli_json, refusal

THREE_HEADS = """(float[N, 3, 8, 8] image)
    => (float[N, 3] kind, float[N, 3, 8, 8] parts, float[N, 1, 8, 8] flaws) {
    kind = ReduceMean<axes=[2, 3], keepdims=0>(image)
    parts = Identity(image)
    mean = ReduceMean<axes=[1]>(image)
    flaws = Sigmoid(mean) }"""

CONFIG = """
preprocessing: {mean: 0.5}
outputs:
  kind:
    classes: kinds.txt
    metrics:
      - name: F1Score
        params: {average: none}
      - {name: CohenKappa, alias: kappa, is_main_metric: true}
  parts:
    labels: ids
    metrics: [{name: JaccardIndex, params: {ignore_index: 255}}]
  flaws:
    metrics: [AUROC]
"""


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    arrays = {
        "x": random.random((40, 3, 8, 8), "f"),
        "y_kind": random.integers(3, size=40),
        "ids": random.choice([0, 1, 2, 255], size=(40, 8, 8)).astype("u1"),
        "flaws": random.integers(2, size=(40, 1, 8, 8)),
    }
    np.savez("data.npz", **arrays)
    toys.model(THREE_HEADS)
    return arrays


def test_each_head_gets_its_metrics_against_its_own_labels(arrays):
    Path("conf").mkdir()
    Path("conf/eval.yaml").write_text(CONFIG)
    Path("conf/kinds.txt").write_text("ant\nbee\ncat\n")
    arguments = "eval", "model.onnx", "data.npz", "--config", "conf/eval.yaml"
    report = cli_json(*arguments, "--state", "state")
    kind, parts, flaws = report["outputs"].values()
    x, kept = arrays["x"], arrays["ids"] != 255
    each = sk.f1_score(arrays["y_kind"], x.mean((2, 3)).argmax(1), average=None)
    assert kind["details"]["F1Score"] == pytest.approx(
        {f"MulticlassF1Score_{n}": v for n, v in zip(toys.NAMES, each, strict=True)}
    )
    assert report["metrics"] == kind["metrics"]
    assert parts["metrics"]["JaccardIndex"] == pytest.approx(
        sk.jaccard_score(arrays["ids"][kept], x.argmax(1)[kept], average="macro")
    )
    assert flaws["metrics"]["AUROC"] == pytest.approx(
        sk.roc_auc_score(arrays["flaws"].ravel(), x.mean(1).ravel()), abs=1e-3
    )
    assert flaws["metrics"]["accuracy"] == np.mean((x.mean(1) > 0.5) == arrays["flaws"][:, 0])
    assert toys.counts_of(cli_json("report", "state")["outputs"]) == toys.counts_of(report["outputs"])

    gates = "--require", "parts.iou_macro>0.9", "--require", "accuracy>0", "--require", "F1Score[bee]>0"
    verdicts = [(gate["output"], gate["passed"]) for gate in cli_json(*arguments, *gates, code=1)["gates"]]
    assert verdicts == [("parts", False), ("kind", True), ("parts", True), ("flaws", True), ("kind", True)]
    shown = cli(
        "compare", "model.onnx", *arguments[1:], "--html", "page.html", "--markdown", "page.md"
    ).stdout
    assert "flaws: Classes" in shown
    assert "outputs" not in cli_json(*arguments, "--output", "kind")
    assert cli_json(*arguments, "--mean", 0.25)["model"]["preprocessing"][0]["mean"] == [0.25]


def test_a_luxonis_train_configuration_is_read_as_it_is():
    Path("train.yaml").write_text("""
model:
  nodes:
    - name: ResNet
    - name: ClassificationHead
      losses: [{name: CrossEntropyLoss}]
      metrics: [{name: Accuracy, params: {task: multiclass}}]
trainer: {epochs: 3}
""")
    output = '"/ClassificationHead/classification/0"'
    text = f"(float[N, 3] x) => (float[N, 3] {output}) {{ {output} = Identity(x) }}"
    np.savez("data.npz", x=np.eye(3, dtype="f"), y=[0, 1, 1])
    assert cli_json("eval", toys.model(text), "data.npz", "--config", "train.yaml")["metrics"][
        "Accuracy"
    ] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("metrcs: [Accuracy]", "'metrics'"),
        ("preprocessing: {sacle: 2}", "'scale'"),
        ("outputs: {knd: {}}", "'kind'"),
        ("outputs: {kind: {lables: y_kind}}", "'labels'"),
        ("outputs: {kind: {metrics: [F1Scor]}}", "'F1Score'"),
        ("outputs: {kind: {metrics: [{name: F1Score, params: {averge: none}}]}}", "'average'"),
        ("interpolation: bilinaer", "'bilinear'"),
        ("ignore_index: void", "whole number"),
        ("scale: 1\nscale: 2", "twice"),
        ("scale: [1", "cannot parse"),
        ("scale: !!python/name:os.getcwd", "cannot parse"),
        ("outputs: {kind: {}, parts: {}}", "no labels for the output 'parts'"),
        ("scale: 1", "choose one"),
    ],
)
def test_mistakes_get_the_nearest_valid_word_or_the_cause(arrays, text, cause):
    Path("eval.yaml").write_text(text)
    assert cause in refusal("eval", "model.onnx", "data.npz", "--config", "eval.yaml")
