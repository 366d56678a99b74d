"""A fault that is planted in a small model is ranked first, and the repair is held to bare onnxruntime."""

import numpy as np
import onnx
import onnxruntime as ort
import planting
import pytest
from planting import CNN, MLP, build, change, quantize, save
from scipy.special import rel_entr, softmax

import graphmetrics as gm

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]


def outputs(path, x):
    session = ort.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x.astype(np.float16 if "16" in session.get_inputs()[0].type else "f4")})[0]


def kl(baseline, candidate, x):
    p, q = (softmax(outputs(each, x).astype(float), 1) for each in (baseline, candidate))
    return rel_entr(p, q).sum(1).mean()


def pair(folder, seed=0, edit=lambda weights: weights, text=CNN, opset=17, **options):
    x = planting.samples(seed)
    baseline = save(build(text, edit(planting.cnn_weights(seed)), opset), folder / "float.onnx")
    return baseline, quantize(baseline, x, **options), x


def repaired(baseline, candidate, x, **options):
    fixed = baseline.with_name("fixed.onnx")
    report = gm.diagnose(baseline, candidate, {"x": x}, fix=fixed, **options)
    onnx.checker.check_model(fixed, full_check=True)
    assert report.passed
    assert report.damage == pytest.approx(kl(baseline, candidate, x), rel=1e-3)
    assert kl(baseline, fixed, planting.samples(99)) < max(0.03, 0.02 * report.damage)
    return report


def remedies(report):
    return {each["tensor"]: each["remedy"] for each in report.fix["changed"]}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_healthy_model_has_nothing_to_repair(tmp_path, seed):
    report = repaired(*pair(tmp_path, seed))
    assert "nothing to repair" in report.findings[0]
    assert (report.fix["changed"], report.unmatched, report.warnings) == ([], 0, [])
    assert {each["tensor"] for each in report.layers} >= {"x", "r0", "r1", "c2", "w0", "w4", "y"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("factor", "cause"), [(30, "outliers widen the range"), (1 / 30, "the range clips")])
@pytest.mark.parametrize("tensor", ["r0", "r1", *(pytest.param(t, marks=pytest.mark.slow) for t in "xhty")])
def test_a_wrong_scale(tmp_path, seed, tensor, factor, cause):
    """The biases fit the wrong scale, as those of a quantizer that was misled would."""
    baseline, candidate, x = pair(tmp_path, seed)
    held = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(candidate).graph.initializer}
    wrong = {
        "scale": np.asarray(held[f"{tensor}_scale"] * factor),
        "zero_point": held[f"{tensor}_zero_point"],
    }
    quantize(baseline, x, extra_options={"TensorQuantOverrides": {tensor: [wrong]}})
    report = repaired(baseline, candidate, x)
    first = report.layers[0]
    assert (first["tensor"], first["kind"]) == (tensor, "activation")
    assert first["cause"].startswith(cause)
    assert (first["clipped"] > 0.2) == (factor < 1)
    assert remedies(report) == ({tensor: "range"} if report.needs_repair else {})


@pytest.mark.parametrize("seed", SEEDS)
def test_two_faults_with_every_name_changed(tmp_path, seed):
    baseline, candidate, x = pair(tmp_path, seed)
    planting.anonymous(change(candidate, r1_scale=1 / 30, w4_scale=30))
    report = repaired(baseline, candidate, x)
    assert {(each["tensor"], each["node"]) for each in report.layers[:2]} == {("r1", "conv1"), ("w4", "last")}
    assert set(report.fix["nodes_to_exclude"]) >= {"conv1", "clip1", "conv2", "last"}


@pytest.mark.parametrize("seed", SEEDS)
def test_weights_by_tensor(tmp_path, seed):
    baseline, candidate, x = pair(tmp_path, seed, planting.uneven, per_channel=False, opset=11)
    report = repaired(baseline, candidate, x)
    assert [report.layers[0][key] for key in ("tensor", "kind", "cause")] == [
        *("w1", "weight", "channels need their own scales")
    ]
    assert remedies(report)["w1"] == "range"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_folded_relu_that_the_range_no_longer_does(tmp_path, seed):
    baseline, candidate, x = pair(tmp_path, seed)
    report = repaired(baseline, change(candidate, r0_zero_point=128, r0_scale=2), x)
    assert report.layers[0]["tensor"] == "r0"
    assert "Relu" in report.layers[0]["cause"]


def test_a_tensors_figures_are_numpys(tmp_path):
    baseline, candidate, x = pair(tmp_path)
    x = x[:1].repeat(16, 0)
    layers = gm.diagnose(baseline, change(candidate, r0_scale=0.3), {"x": x}).layers
    scale = next(each for each in onnx.load(candidate).graph.initializer if each.name == "r0_scale")
    scale, model = onnx.numpy_helper.to_array(scale), onnx.load(baseline)
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="r0"))
    exact = outputs(save(model, tmp_path / "cut.onnx"), x)
    noise = exact - np.rint(exact / scale).clip(0, 255) * scale
    (layer,) = (each for each in layers if each["tensor"] == "r0")
    assert layer["snr_db"] == pytest.approx(10 * np.log10((exact**2).sum() / (noise**2).sum()), abs=0.01)
    assert layer["clipped"] == pytest.approx((exact > 255.5 * scale).mean())


@pytest.mark.parametrize(("remedy", "opset"), [("int16", 17), ("int16", 21), ("float", 17)])
def test_each_remedy_alone_on_a_shared_scale_a_folded_clip_and_weights(tmp_path, remedy, opset):
    baseline, candidate, x = pair(tmp_path, 0, planting.uneven, per_channel=False, opset=opset)
    report = repaired(baseline, change(candidate, sum_scale=30, r1_scale=1 / 30), x, remedies=remedy)
    assert remedies(report).items() >= dict.fromkeys(("sum", "pooled", "r1", "w1"), remedy).items()
    model = onnx.load(tmp_path / "fixed.onnx")
    assert "Clip" in {node.op_type for node in model.graph.node} or remedy == "int16"
    assert any(node.domain for node in model.graph.node) == ((remedy, opset) == ("int16", 17))


def test_a_batch_norm_that_was_folded_before_quantizing(tmp_path):
    from onnxruntime.quantization.shape_inference import quant_pre_process

    text = CNN.replace("r1 = Clip(c1,", "n1 = BatchNormalization(c1, g, b2, b0, v) r1 = Clip(n1,")
    weights = planting.cnn_weights(0) | {"g": [300, *[1] * 7], "v": np.ones(8)}
    weights["w0"][0] /= 300
    for name in ("b0", "b1"):
        weights[name][0] /= 300
    baseline, x = save(build(text, weights), tmp_path / "float.onnx"), planting.samples(0)
    quant_pre_process(baseline, tmp_path / "fused.onnx", skip_symbolic_shape=True)
    report = repaired(baseline, quantize(tmp_path / "fused.onnx", x, per_channel=False), x)
    assert (report.layers[0]["tensor"], report.layers[0]["node"], report.unmatched) == ("w1", "conv1", 0)


def test_external_data_stays_external(tmp_path):
    baseline, candidate, x = pair(tmp_path)
    for path in (baseline, change(candidate, r1_scale=1 / 30)):
        save(
            onnx.load(path), path, save_as_external_data=True, location=f"{path.stem}.bin", size_threshold=200
        )
    repaired(baseline, candidate, x)
    assert (tmp_path / "fixed.onnx.data").stat().st_size == 16 * 128


def only_listed(baseline, candidate, x, kind):
    report = gm.diagnose(baseline, candidate, {"x": x}, fix=baseline.with_name("fixed.onnx"))
    assert not baseline.with_name("fixed.onnx").exists()
    assert (report.quantization, report.unmatched, report.passed) == (kind, 0, False)
    assert not any("is left" in each or "explain" in each for each in report.warnings)
    return report


def test_qoperator(tmp_path):
    from onnxruntime.quantization import QuantFormat

    options = {"per_channel": False, "quant_format": QuantFormat.QOperator}
    baseline, candidate, x = pair(tmp_path, 0, planting.uneven, **options)
    report = only_listed(baseline, candidate, x, "QOperator")
    assert report.layers[0]["tensor"] == "w1"
    again = quantize(baseline, x, nodes_to_exclude=report.fix["nodes_to_exclude"], **options)
    assert kl(baseline, again, x) < 0.03 < report.damage


def mlp(folder, seed, wide=300):
    """One column of the first weights is large, and the next weights undo that."""
    weights = planting.mlp_weights(seed)
    weights["w0"][:, 0] *= wide
    weights["w1"][0] /= wide
    return save(build(MLP, weights), folder / "float.onnx"), planting.samples(seed, shape=(32,))


def test_dynamic_quantization(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    baseline, x = mlp(tmp_path, 0)
    quantize_dynamic(baseline, tmp_path / "int8.onnx", reduce_range=True)
    report = only_listed(baseline, tmp_path / "int8.onnx", x, "dynamic")
    causes = {each["tensor"]: each["cause"] for each in report.layers[:2]}
    assert causes == {"w0": "channels need their own scales", "b": "unlike values share one scale"}
    assert {"first", "second"} <= set(report.fix["nodes_to_exclude"])


def test_weights_of_four_bits(tmp_path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    weights, x = planting.mlp_weights(0), planting.samples(0, shape=(32,))
    weights["w0"][:, 0] /= 30
    weights["w1"][0] *= 30
    baseline = save(build(MLP, weights), tmp_path / "float.onnx")
    tool = MatMulNBitsQuantizer(onnx.load(baseline), block_size=32)
    tool.process()
    report = only_listed(baseline, save(tool.model.model, tmp_path / "int4.onnx"), x, "weight-only")
    assert [each["kind"] for each in report.layers] == ["weight"] * 3
    assert report.layers[0]["tensor"] == "w1"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("keep_io_types", [True, False])
def test_the_first_tensor_that_overflows_float16(tmp_path, seed, keep_io_types):
    weights, x = planting.mlp_weights(seed), planting.samples(seed, shape=(32,))
    text = MLP.replace("[tanh] d = Tanh(c)", "[up] e = Mul(c, k) [on] f = Add(e, e) [down] d = Div(f, k)")
    baseline = save(build(text, weights | {"k": 30000}), tmp_path / "float.onnx")
    report = only_listed(baseline, planting.half(baseline, keep_io_types=keep_io_types), x, "float16")
    assert report.findings[0] == "The first tensor that overflows float16 is e, at the node up."
    assert set(report.fix["nodes_to_exclude"]) == {"up", "on", "down"}
    for kind in ("terminal", "json", "markdown", "junit", "html"):
        assert "overflows float16" in report.render(kind)


def test_a_healthy_float16_model(tmp_path):
    baseline, _, x = pair(tmp_path)
    report = gm.diagnose(baseline, planting.half(baseline), {"x": x})
    assert "nothing to repair" in report.findings[0]
    assert min(each["snr_db"] for each in report.layers) > 60
