"""`diagnose` for each task, its verdict, its reports, and what it refuses."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import planting
import pytest
from click.testing import CliRunner
from planting import CNN, MLP, build, change, quantize, save
from scipy.special import expit, rel_entr, softmax
from test_planted_faults import outputs, pair

import graphmetrics as gm
from graphmetrics import demo
from graphmetrics.cli import main
from graphmetrics.diagnosis import examination, network
from graphmetrics.tasks.damage import detection_error
from graphmetrics.tasks.detection.detector import DETECTIONS

DEMO = [demo.FOLDER / name for name in ("model.onnx", "model.int8.onnx", "data.npz")]


def cli(*words):
    return CliRunner().invoke(main, ["diagnose", *map(str, words)])


@pytest.fixture
def broken(tmp_path):
    """The two models, and data whose labels are the baseline's."""
    baseline, candidate, x = pair(tmp_path)
    np.savez(tmp_path / "data.npz", x=x, y=outputs(baseline, x).argmax(1))
    return baseline, change(candidate, r1_scale=1 / 30), tmp_path / "data.npz"


def binary_kl(a, b):
    return (rel_entr(expit(a), expit(b)) + rel_entr(expit(-a), expit(-b))).sum(1).mean()


MASKS = CNN[: CNN.index("[pool]")].replace("[N, 5]", "[N, 8, 8, 8]").replace("sum =", "y =") + "}"
TASKS = {
    "masks": (
        MASKS,
        {},
        "iou_macro",
        lambda y: y.argmax(1),
        lambda a, b: rel_entr(softmax(a, 1), softmax(b, 1)).sum(1).mean(),
    ),
    "multilabel": (CNN, {"task": "multilabel"}, "f1_macro", lambda y: (y > 0).astype(int), binary_kl),
    "binary": (
        CNN.replace("[N, 5]", "[N, 1]"),
        {},
        "accuracy",
        lambda y: (y[:, 0] > 0).astype(int),
        binary_kl,
    ),
    "regression": (
        CNN,
        {"task": "regression"},
        "r2",
        lambda y: y,
        lambda a, b: ((a - b) ** 2).mean() / a.var(0).mean(),
    ),
}


@pytest.mark.parametrize("name", TASKS)
def test_each_task_has_its_damage_and_its_headline(tmp_path, name):
    text, options, headline, labels, damage = TASKS[name]
    lone = lambda weights: weights | {key: weights[key][:1] for key in ("w4", "b4") if name == "binary"}  # noqa: E731
    baseline, candidate, x = pair(tmp_path, 1, lone, text)
    exact, other = (outputs(each, x).astype(float) for each in (baseline, change(candidate, r0_scale=1 / 30)))
    data = x, labels(exact)
    report = gm.diagnose(baseline, candidate, data, fix=tmp_path / "fixed.onnx", **options)
    assert report.damage == pytest.approx(damage(exact, other), rel=1e-3)
    assert (report.layers[0]["tensor"], report.needs_repair, report.passed) == ("r0", True, True)
    assert [gate["gate"] for gate in report.gates] == [f"--max-drop {headline}=0.02"]


def test_the_damage_to_listed_detections():
    def listed(*rows):
        return np.array([[*rows, ([0, 0, 0, 0], 0, -1)]], DETECTIONS)

    box, first = [0, 0, 10, 10], listed(([0, 0, 10, 10], 0.8, 1))
    for other, error in (
        ((box, 0.8, 1), 0),
        ((box, 0.5, 1), 0.3**2),
        (([0, 0, 10, 9], 0.8, 1), 0.64 * 0.2**2),
        ((box, 0.8, 2), 0.64),
    ):
        assert detection_error(first, listed(other)) == pytest.approx([error, 0.64], abs=1e-6)


def test_the_verdict_is_on_samples_that_the_search_never_ran(broken, tmp_path, monkeypatch):
    from graphmetrics.diagnosis.samples import Sampler

    runs, report_of = [], Sampler.report
    monkeypatch.setattr(
        Sampler, "report", lambda job, rows, *a, **k: runs.append(rows) or report_of(job, rows, *a, **k)
    )
    fix = gm.diagnose(*broken, fix=tmp_path / "fixed.onnx").fix
    _, *searched, held_out = runs
    assert len(held_out) == fix["held_out"] == 96
    assert not np.isin(held_out, np.concatenate(searched)).any()
    with np.load(broken[2]) as data:
        alone = gm.compare(broken[0], tmp_path / "fixed.onnx", (data["x"][held_out], data["y"][held_out]))
    assert fix["comparison"]["candidate"]["metrics"] == pytest.approx(alone.candidate["metrics"])


def test_too_few_samples_to_hold_out(broken, tmp_path):
    report = gm.diagnose(
        *broken[:2], {"x": planting.samples(0, 5)}, task="multiclass", fix=tmp_path / "fixed.onnx"
    )
    assert report.fix["held_out"] == 0
    assert "too few to hold any out" in report.findings[-1]


def test_the_command_and_its_reports(broken, tmp_path):
    files = [word for kind in ("html", "markdown", "junit") for word in (f"--{kind}", tmp_path / kind)]
    result = cli(
        *broken, "--fix", tmp_path / "fixed.onnx", "--remedies", "Float, int16", "--json", "-", *files
    )
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert report["layers"][0].keys() >= {"tensor", "node", "kind", "damage", "snr_db", "clipped"}
    assert report["fix"]["changed"] == [{"tensor": "r1", "kind": "activation", "remedy": "int16", "bytes": 0}]
    assert report["fix"]["nodes_to_exclude"] == ["conv1", "clip1", "conv2"]
    assert all("the range clips" in (tmp_path / kind).read_text() for kind in ("html", "markdown", "junit"))
    assert "SNR along the network" in (tmp_path / "html").read_text()
    assert [cli(*broken, *gate).exit_code for gate in ((), ("--max-drop", "accuracy=0.02"))] == [0, 1]


def test_gates_that_cannot_be_met(broken, tmp_path):
    result = cli(*broken, "--fix", tmp_path / "fixed.onnx", "--require", "snr_db>=100", "--remedies", "range")
    assert result.exit_code == 1
    assert "The gates could not be met" in result.stdout
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)


def test_no_input_is_written_over(broken, tmp_path):
    save(onnx.load(broken[0]), broken[0], save_as_external_data=True, location="out.onnx.data")
    (tmp_path / "soft.onnx").symlink_to(broken[1])
    os.link(broken[1], tmp_path / "hard.onnx")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    for path in (*broken, *(tmp_path / f"{name}.onnx" for name in ("soft", "hard", "out", "absent/a"))):
        with pytest.raises(ValueError, match=r"write (over|--fix)"):
            gm.diagnose(*broken, fix=path)
    assert cli(*broken, "--fix", tmp_path / "a.onnx", "--json", tmp_path / "a.onnx").exit_code == 2
    assert before == {each: each.read_bytes() for each in tmp_path.iterdir()}


def test_what_is_refused(broken, tmp_path):
    baseline, candidate, data = broken
    other = save(build(CNN, planting.cnn_weights(1)), tmp_path / "other.onnx")
    for arguments, options, message in (
        ((other, candidate, data), {}, "was not made from"),
        ((baseline, other, data), {}, "was not made from"),
        ((baseline, candidate, iter([(planting.samples(0), np.zeros(192, int))])), {}, "not an iterable"),
        ((baseline, np.zeros((192, 5)), data), {}, "needs ONNX files"),
        (broken, {"remedies": "int4"}, "remedies"),
        (broken, {"state": "a.state"}, "unknown option"),
    ):
        with pytest.raises(ValueError, match=message):
            gm.diagnose(*arguments, **options)


def test_weights_that_are_not_the_baselines_are_counted(broken, tmp_path):
    weights = planting.cnn_weights(0) | {"w2": planting.cnn_weights(1)["w2"]}
    report = gm.diagnose(save(build(CNN, weights), tmp_path / "other.onnx"), *broken[1:])
    assert (report.unmatched, report.layers[0]["tensor"]) == (1, "r1")
    assert "could not be matched" in report.warnings[0]


def test_a_better_preprocessing_is_said_first():
    assert "nothing to repair" in gm.diagnose(*DEMO).findings[0]
    first = gm.diagnose(*DEMO, scale="1/255").findings[0]
    assert first.startswith("Check the preprocessing first")
    assert "with --scale 1 in its place" in first


def test_each_side_has_its_own_preprocessing(tmp_path):
    weights, x = planting.cnn_weights(0), planting.samples(0)
    baseline = save(build(CNN, weights), tmp_path / "float.onnx")
    text = CNN.replace("[conv0]", "z = Div(x, k) [conv0]").replace("(x, w0", "(z, w0")
    candidate = quantize(save(build(text, weights | {"k": 4}), tmp_path / "scaled.onnx"), 4 * x)
    report = gm.diagnose(
        baseline,
        change(candidate, t_scale=30),
        {"x": x},
        task="multiclass",
        candidate_scale=4,
        baseline_scale=1,
    )
    assert (report.layers[0]["tensor"], report.warnings) == ("t", [])


@pytest.mark.parametrize(("labelled", "rows"), [(True, slice(None)), (False, slice(None)), (True, 4999)])
def test_a_candidate_that_gives_no_numbers(tmp_path, labelled, rows):
    text = MLP.replace("y = MatMul(d, w2)", "e = MatMul(d, w2) [up] y = Mul(e, k)")
    baseline = save(build(text, planting.mlp_weights(0) | {"k": 20000}), tmp_path / "float.onnx")
    x = planting.samples(0, 5000, (32,)) / 100
    x[rows] *= 1000
    data = {"x": x, "y": outputs(baseline, x)} if labelled else {"x": x}
    report = gm.diagnose(baseline, planting.half(baseline), data, task="regression")
    assert (report.layers[0]["tensor"], report.needs_repair) == ("y", True)
    assert "could not be scored" in report.warnings[-1]
    assert all("overflows float16" in report.render(kind) for kind in ("terminal", "html", "json", "junit"))


def test_halving_finds_what_single_trials_find(broken, monkeypatch):
    monkeypatch.setattr("graphmetrics.diagnosis.search._WORST", 2)
    monkeypatch.setattr("graphmetrics.diagnosis.search._SETS", 2)
    singly = gm.diagnose(broken[0], change(broken[1], t_scale=30), broken[2]).layers
    monkeypatch.setattr(examination, "_RANKING_WORK", 0)
    halved = gm.diagnose(*broken).layers
    assert halved[:2] == singly[:2]
    assert not all(each["measured"] for each in halved)


def test_a_model_too_large_for_one_message(broken, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_MOST_BYTES", 0)
    assert gm.diagnose(*broken, no_labels=True, task="multiclass", fix=tmp_path / "fixed.onnx").passed
    assert (tmp_path / "fixed.onnx.data").exists()


def test_the_node_at_which_two_float_models_part(tmp_path):
    weights, x = planting.cnn_weights(0), planting.samples(0)
    baseline = save(build(CNN, weights), tmp_path / "float.onnx")
    other = save(build(CNN, weights | {"six": 1}), tmp_path / "other.onnx")
    report = gm.diagnose(baseline, other, {"x": x}, task="multiclass")
    assert report.findings[0].startswith("The two first part at the node clip1")
    assert "nothing to repair" in gm.diagnose(baseline, baseline, {"x": x}, task="multiclass").findings[0]


@pytest.mark.slow
def test_one_file_on_the_cpu_and_on_the_qnn_simulator(root, tmp_path):
    """It computes floats in float16, where adding 4,096 leaves steps of 4."""
    if not (plugins := root / ".cache" / "provider-plugins").exists():
        pytest.skip(".cache/provider-plugins is absent; .ci/setup.d/provider-plugins.sh installs it")
    text = MLP.replace("[tanh] d = Tanh(c)", "[up] e = Add(c, k) [down] f = Sub(e, k) [tanh] d = Tanh(f)")
    model = save(build(text, planting.mlp_weights(0) | {"k": 4096}), tmp_path / "float.onnx")
    np.savez(tmp_path / "data.npz", x=planting.samples(0, 16, (32,)))
    words = [
        model,
        model,
        tmp_path / "data.npz",
        "--task",
        "multiclass",
        "--candidate-provider",
        "qnn",
        "--json",
        "-",
    ]
    words += [f"--candidate-provider-option={each}" for each in ("soc_model=57", "htp_arch=75")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(root), str(plugins)])}
    command = [sys.executable, "-m", "graphmetrics.cli", "diagnose", *words]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["layers"][0]["node"] == "down"


def test_eval_does_not_import_the_diagnosis():
    script = f"import sys, graphmetrics as gm; gm.evaluate(*{list(map(str, DEMO[::2]))}); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "graphmetrics.evaluation.job" in modules
    assert not [name for name in modules.split() if "diagnos" in name or name.endswith(".damage")]


@pytest.mark.parametrize("last", ["Identity", "Relu"])
@pytest.mark.parametrize("ages", [[45], [170, 70]])
def test_a_regressor_without_labels_is_not_taken_for_a_classifier(tmp_path, ages, last):
    def regressor(weights):
        return weights | {"w4": weights["w4"][: len(ages)], "b4": np.array(ages)}

    text = CNN.replace("[N, 5]", f"[N, {len(ages)}]").replace("y =", "z =")[:-1] + f"y = {last}(z) }}"
    baseline, candidate, x = pair(tmp_path, 0, regressor, text)
    run = baseline, change(candidate, r1_scale=1 / 30), {"x": x}
    for command in gm.diagnose, gm.compare:
        with pytest.raises(ValueError, match="--task regression"):
            command(*run)
    assert gm.diagnose(*run, task="regression").needs_repair
    assert gm.compare(*run, scores="logits").similarity["agreement"] == 1


def test_bare_logits_without_labels_are_compared_and_diagnose_asks(broken):
    assert gm.compare(*broken, no_labels=True).similarity["agreement"] < 1
    with pytest.raises(ValueError, match="--task multiclass or --task regression"):
        gm.diagnose(*broken, no_labels=True)


def test_ten_bare_logits_need_no_flag(tmp_path):
    def wider(weights):
        return weights | {"w4": np.concatenate([weights["w4"], -weights["w4"]]), "b4": np.zeros(10)}

    baseline, candidate, x = pair(tmp_path, 0, wider, CNN.replace("[N, 5]", "[N, 10]"))
    report = gm.diagnose(baseline, change(candidate, r1_scale=1 / 30), {"x": x})
    assert (report.task, report.layers[0]["tensor"]) == ("multiclass", "r1")


@pytest.mark.parametrize("signed", [False, True])
def test_a_bias_on_another_scale_does_harm_only_where_a_kernel_misreads_it(tmp_path, signed):
    from onnxruntime.quantization import QuantType

    kind = QuantType.QInt8 if signed else QuantType.QUInt8
    baseline, candidate, x = pair(tmp_path, activation_type=kind, per_channel=not signed)
    report = gm.diagnose(baseline, change(candidate, r1_scale=60), {"x": x}, task="multiclass")
    assert report.layers[0]["tensor"] == "r1"
    assert report.layers[0]["damage"] == pytest.approx(report.damage, rel=0.3)


def test_a_slight_damage_that_fails_a_gate_has_nodes_to_exclude(tmp_path):
    from onnxruntime.quantization import QuantFormat

    def close_calls(weights):
        return weights | {"w4": weights["w4"] / 100, "b4": weights["b4"] / 100}

    options = {"per_channel": False, "quant_format": QuantFormat.QOperator}
    baseline, candidate, x = pair(tmp_path, 0, lambda each: close_calls(planting.uneven(each)), **options)
    report = gm.diagnose(baseline, candidate, (x, outputs(baseline, x).argmax(1)), fix=tmp_path / "o.onnx")
    assert report.needs_repair
    assert report.damage < 0.01
    assert "conv1" in report.fix["nodes_to_exclude"]
