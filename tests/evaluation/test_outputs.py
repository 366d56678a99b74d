"""What an output holds, its class axis and the kind of its scores, comes from evidence or is asked for."""

import numpy as np
import onnxruntime
import pytest
import torch
import toys
from sklearn import metrics as sk
from toys import arrays, cli, cli_json, read_as, refusal, write

import graphmetrics as gm

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=5000)
PROBABILITIES = np.clip(0.25 + 0.5 * LABELS + RANDOM.normal(size=5000) / 6, 0, 1).astype("f")


@pytest.mark.parametrize("stray", [1.02, -0.05, -3, 255])
def test_one_stray_score_decides_nothing(stray):
    scores = np.append(PROBABILITIES[1:], stray).astype("f")
    labels = np.roll(LABELS, -1)
    data = arrays(preds=scores, y=labels)
    assert "1 of 5,000 scores" in refusal("eval", data)
    report = cli_json("eval", data, "--scores", "probabilities")
    assert report["metrics"]["accuracy"] == np.mean((scores > 0.5) == labels)
    for shard in (1, 2):
        toys.CliRunner().invoke(toys.main, ["eval", data, "--shard", f"{shard}/2", "--state", str(shard)])
    assert "1 of 5,000 scores" in refusal("report", 1, 2)


def test_resized_sigmoid_maps_are_not_logits():
    maps = torch.nn.functional.interpolate(
        torch.randn(4, 1, 8, 8, generator=torch.manual_seed(0)).mul(9).sigmoid(), (64, 64), mode="bicubic"
    )
    with pytest.raises(ValueError, match="--scores probabilities"):
        gm.evaluate(maps, maps > 0.5)
    assert gm.evaluate(maps, maps > 0.5, scores="probabilities").metrics["iou"] == 1


def test_a_stray_among_softmax_rows_is_asked_about_only_where_the_scale_counts():
    scores = RANDOM.dirichlet([1] * 4, 500)
    scores[7, 0] = 1.02
    with pytest.raises(ValueError, match="--scores probabilities"):
        gm.evaluate(scores, scores.argmax(1))
    assert gm.evaluate(scores, scores.argmax(1), curves=False).correct == 500


def test_the_logits_of_an_untrained_net_need_no_option():
    scores = RANDOM.normal(0, 0.2, 5000)
    report = gm.evaluate(scores, LABELS)
    assert (report.correct, read_as(report)["scores"]) == (((scores > 0) == LABELS).sum(), "logits")


@pytest.mark.parametrize(
    ("header", "form"), [("probability", "{:.1f}"), ("score", "{:.1f}"), ("prediction", "{:.0f}")]
)
def test_percent(header, form):
    write(
        "run.csv",
        f"label,{header}",
        *(f"{y},{form.format(100 * p)}" for y, p in zip(LABELS, PROBABILITIES, strict=True)),
    )
    assert "--dequantize" in refusal("eval", "run.csv")
    assert "--dequantize" in refusal("eval", "run.csv", "--scores", "probabilities")
    found = cli_json("eval", "run.csv", "--dequantize", "0.01,0")["metrics"]["accuracy"]
    assert found == pytest.approx(np.mean((PROBABILITIES > 0.5) == LABELS), abs=0.005)


def test_percent_signs_and_rows_that_sum_to_100():
    assert cli_json("eval", write("run.csv", "label,score", "1,91.5%", "0,30 %", "0,0%"))["correct"] == 3
    assert "--dequantize 0.01,0" in refusal(
        "eval", arrays(preds=RANDOM.dirichlet([1] * 3, 9) * 100, y=[0] * 9)
    )


@pytest.mark.parametrize(("dtype", "zero_point"), [("u1", 0), ("i1", -128), ("i8", 0)])
def test_integer_codes_need_their_scale(dtype, zero_point):
    logits, labels = toys.noisy_scores(400, 4)
    scores = torch.tensor(logits).softmax(1).numpy()
    codes = (np.rint(scores * 255) + zero_point).astype(dtype)
    data = arrays(real=scores, codes=codes, y=labels)
    for command in (["eval", f"{data}:codes"], ["compare", f"{data}:real", f"{data}:codes"]):
        assert "--dequantize" in refusal(*command)
        assert "--dequantize" in refusal(*command, "--scores", "probabilities")
    report = cli_json("compare", f"{data}:real", f"{data}:codes", "--dequantize", "1/255", zero_point)
    for name in ("auroc", "ece"):
        assert report["candidate"]["metrics"][name] == pytest.approx(
            report["baseline"]["metrics"][name], abs=0.01
        )
    assert report["similarity"]["max_error"] <= 0.501 / 255
    assert "neither" in refusal("eval", f"{data}:real", "--dequantize", "1/255")
    assert cli_json("eval", f"{data}:codes", "--no-curves")["correct"] == (codes.argmax(1) == labels).sum()


def test_a_models_bare_codes_need_their_scale():
    model = toys.model("(float[N, 2] x) => (uint8[N, 2] y) { y = Cast<to=2>(x) }")
    data = arrays(x=np.array([[204, 51], [102, 153]], "f"), y=[0, 0])
    assert "--dequantize" in refusal("eval", model, data)
    assert cli_json("eval", model, data, "--dequantize", "1/255")["metrics"]["ece"] == pytest.approx(0.4)
    assert "--dequantize" in refusal("attach", model, "-m", "AUROC")
    cli("attach", model, "-m", "AUROC", "--dequantize", "1/255")


EYE = np.eye(8, dtype="f")


@pytest.mark.parametrize(
    ("nodes", "axis"),
    [
        ("y = MatMul(x, eye)", 2),
        ("y = MatMul(eye, x)", 1),
        ("w = Transpose(eye) z = MatMul(w, x) y = Transpose<perm=[0, 2, 1]>(z)", 2),
        ("y = MatMul(x, x)", None),
        ("i = ArgMax<axis=2, keepdims=0>(x) e = Gather(eye, i) w = Abs(eye) y = MatMul(e, w)", 2),
        ("z = MatMul(x, eye) y = Add(z, bias)", 2),
        ("z = MatMul(x, eye) t = Add(bias, z) y = Transpose<perm=[0, 2, 1]>(t)", 1),
        ("f = Reshape(x, flat) z = Gemm(f, eye) y = Reshape(z, back)", 2),
        ("y = Conv(x, kernel)", 1),
        ("z = Conv(x, kernel) r = Relu(z) y = Transpose<perm=[0, 2, 1]>(r)", 2),
        ("y = Softmax<axis=1>(x)", 1),
        ("y = Abs(x)", None),
    ],
)
def test_the_last_layer_tells_the_class_axis_of_a_square_output(nodes, axis):
    weights = {
        "eye": EYE,
        "bias": EYE[0] * 0,
        "kernel": EYE[..., None],
        "flat": np.array([-1, 8]),
        "back": np.array([-1, 8, 8]),
    }
    model = toys.model(
        f"(float[N, 8, 8] x) => (float[N, 8, 8] y) {{ {nodes} }}",
        **{k: v for k, v in weights.items() if k in nodes},
    )
    x = np.abs(RANDOM.normal(size=(20, 8, 8)) * 5).astype("f")
    labels = onnxruntime.InferenceSession(model).run(None, {"x": x})[0].argmax(axis or 2)
    data = arrays(x=x, y=labels)
    if axis is None:
        for message in (refusal("eval", model, data), refusal("attach", model), cli("inspect", model).stdout):
            assert all(f"--class-axis {each}" in message for each in (1, 2))
        return
    report = cli_json("eval", model, data)
    assert (report["metrics"]["accuracy"], read_as(report)["class axis"]) == (1, str(axis))
    cli("attach", model, "attached.onnx", "-m", "Accuracy")
    session = onnxruntime.InferenceSession("attached.onnx")
    state = {port.name: np.zeros(port.shape, "i8") for port in session.get_inputs()[2:]}
    assert session.run(["Accuracy"], {"x": x, "target": labels} | state) == [1]


@pytest.mark.parametrize("shape", [(32, 9), (9, 9), (5, 6, 9), (9, 9, 9)])
@pytest.mark.parametrize("form", ["softmax and one-hot", "softmax", "one-hot"])
def test_saved_rows_that_sum_to_one_tell_the_class_axis(shape, form):
    scores = torch.tensor(RANDOM.normal(size=(30, *shape)))
    labels = RANDOM.integers(9, size=scores.shape[:-1])
    report = gm.evaluate(
        scores.softmax(-1) if "softmax" in form else scores,
        np.eye(9)[labels] if "one-hot" in form else labels,
    )
    assert (report.task, report.correct) == ("multiclass", (scores.numpy().argmax(-1) == labels).sum())


def test_saved_logits_that_fit_two_ways_are_asked_about():
    scores = RANDOM.normal(size=(4, 6, 6, 6))
    with pytest.raises(ValueError, match=r"--class-axis 1.*--class-axis 3"):
        gm.evaluate(scores, scores.argmax(1))
    assert gm.evaluate(scores, scores.argmax(1), class_axis=1).metrics["accuracy"] == 1
    assert gm.evaluate(scores, scores + 1, task="regression").metrics["mae"] == pytest.approx(1)


@pytest.mark.parametrize("labels", [[0, 1, 255], [0, 255, 255], [[0, 1], [255, 0], [1, 1]]])
def test_255_is_positive_only_in_a_mask(labels):
    scores = np.full(np.shape(labels), 0.9)
    with pytest.raises(ValueError, match="--ignore-index 255"):
        gm.evaluate(scores, labels)
    assert gm.evaluate(scores, labels, ignore_index=255).ignored == np.count_nonzero(np.array(labels) == 255)


@pytest.mark.parametrize(
    ("output", "nodes"),
    [
        ("1, 48, 4", "y = Reshape(x, rows)"),
        ("1, 48, 6", "r = Reshape(x, rows) y = MatMul(r, dense)"),
        ("1, 6, 48", "r = Reshape(x, rows) z = MatMul(r, dense) y = Transpose<perm=[0, 2, 1]>(z)"),
        ("1, K, 4", "y = Reshape(x, rows)"),
        (
            "K, 3",
            """b = Reshape(x, rows) s = ReduceMax<axes=[2], keepdims=0>(b)
                t = Unsqueeze(s, zero) k = NonMaxSuppression(b, t) y = Cast<to=1>(k)""",
        ),
    ],
)
def test_a_detectors_rows_are_not_classes(output, nodes):
    weights = {"rows": np.array([1, -1, 4]), "dense": np.ones((4, 6), "f"), "zero": np.array([0])}
    model = toys.model(
        f"(float[1, 3, 8, 8] x) => (float[{output}] y) {{ {nodes} }}",
        **{k: v for k, v in weights.items() if k in nodes},
    )
    for message in (
        refusal("attach", model),
        refusal("eval", model, arrays(x=np.ones((2, 3, 8, 8), "f"), y=[0, 1])),
    ):
        assert "detect" in message
    assert not list(toys.Path().glob("*.eval.onnx"))


def test_a_batch_size_that_the_model_cannot_take_is_never_dropped_in_silence():
    model = toys.model("(float[N, 3] x) => (float[N, 3] y) { y = Reshape(x, one) }", one=np.array([1, 3]))
    data = arrays(x=np.eye(3, dtype="f"), y=[0, 1, 2])
    assert "at --batch-size 2" in refusal("eval", model, data, "--batch-size", 2)
    (size,) = (each for each in cli_json("eval", model, data)["read_as"] if each["what"] == "batch size")
    assert (size["value"], "fails at 64" in size["evidence"]) == ("1", True)


def test_missing_closeness_figures_say_why():
    logits, labels = toys.noisy_scores(50)
    for other, cause in [
        (torch.tensor(logits).softmax(1), "the baseline gives logits and the candidate probabilities"),
        (logits.argmax(1), "a prediction is a class"),
        (np.where(logits < -1, -np.inf, logits), "infinite"),
    ]:
        report = gm.compare(logits, other, labels)
        assert "snr_db" not in report.similarity
        assert cause in report.warnings[0]


@pytest.mark.parametrize("command", ["eval", "compare", "report", "metric"])
def test_every_report_says_how_its_input_was_read(command):
    data = arrays(x=PROBABILITIES[:200, None], y=LABELS[:200])
    model = toys.passthrough(classes=1)
    cli("eval", model, data, "--state", "run")
    metric = gm.F1Score(task="binary")
    metric.update(PROBABILITIES, LABELS)
    metric.save("metric")
    arguments = {"eval": [model, data], "compare": [model, model, data], "report": ["run"]}
    arguments = [command, *arguments[command]] if command in arguments else ["report", "metric"]
    report = cli_json(*arguments, "--html", "a.html", "--markdown", "a.md", "--junit", "a.xml")
    found = read_as(report)
    assert found.keys() >= {"task", "class axis", "scores", "threshold", "pairing", "size scored at"}
    assert (found["task"], found["scores"], found["threshold"]) == ("binary", "probabilities", "0.5")
    assert all(each["evidence"] for each in report["read_as"])
    for text in (
        cli(*arguments).stdout,
        *(toys.Path(f"a.{kind}").read_text() for kind in ("html", "md", "xml")),
    ):
        assert "Read as" in text
        assert "scores lie in" in text


def test_raw_scores_of_any_size_rank_as_they_are():
    scores = (PROBABILITIES - 0.5) / 500
    found = gm.evaluate(scores, LABELS, scores="logits").metrics["auroc"]
    assert found == pytest.approx(sk.roc_auc_score(LABELS, scores), abs=1e-3)
    with pytest.raises(ValueError, match="--scores logits"):  # for the decisions beside it
        gm.evaluate(scores, LABELS)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 8, 8), 1),
        ((24, 24, 21), 3),
        ((3, 8, 12), 1),
        ((12, 8, 3), 3),
        ((6, 8, 10), None),
        ((8, 8, 21), None),
        ((32, 128, 70), None),
    ],
)
def test_saved_multilabel_masks(shape, axis):
    scores, labels = RANDOM.random((30, *shape)), RANDOM.integers(2, size=(30, *shape))
    if axis is None:
        assert "--class-axis 3" in refusal("eval", arrays(preds=scores, y=labels))
    else:
        report = gm.evaluate(scores, labels)
        assert (report.task, len(report.classes)) == ("multilabel", scores.shape[axis])


def test_logarithms_of_probabilities_are_not_taken_for_logits():
    with pytest.raises(ValueError, match="logarithms"):
        gm.evaluate(np.log(PROBABILITIES + 1e-9).clip(max=0), LABELS)
    assert gm.evaluate(RANDOM.normal(-6, 1, 5000), LABELS).correct == (LABELS == 0).sum()
