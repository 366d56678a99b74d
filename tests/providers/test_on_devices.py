"""Every provider that is installed gives the CPU's state, and so do the stand-ins.

`test_simulators.py` runs this file in the environments of `.ci/setup.d`, which have no torch or scikit-learn.
"""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphmetrics as gm
from graphmetrics.graphs.link import Graph
from graphmetrics.metrics.checkup import CASES, examine
from graphmetrics.metrics.rows import RowCounter
from graphmetrics.runtime import providers
from graphmetrics.runtime.resident import Resident, run_resident
from graphmetrics.runtime.session import Device, open_session, ort
from graphmetrics.statistics import npu
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.reading import Reading

OPTIONS = {"qnn": {"soc_model": "57", "htp_arch": "75"}, "openvino": {"device_type": "CPU"}}
KNOWN = ["cuda", "tensorrt", "openvino", "qnn", "webgpu"]
REAL = [name for name in KNOWN if name in providers.installed()]
STAND_INS = ["exact stand-in", "npu stand-in", "fp16 stand-in"]


def chosen(name):
    if name is None:
        pytest.skip("no provider for this test is installed")
    return {"provider": name, "provider_options": OPTIONS.get(name)}


@pytest.fixture(params=STAND_INS + REAL)
def on(request):
    return chosen(request.param)


@pytest.fixture(params=REAL or [None])
def on_real(request):
    return chosen(request.param)


@pytest.fixture(params=[name for name in REAL if name in ("cuda", "webgpu")] or [None])
def on_gpu(request):
    return chosen(request.param)


@pytest.mark.parametrize("name", KNOWN)
def test_the_provider_opens(name):
    if name not in REAL:
        pytest.skip(f"{name} is not installed in this environment, so none of this file ran on it")
    assert Device(**chosen(name)).name in ort.get_available_providers()


def halves(random, *shape):
    return random.random(shape).astype("f2").astype("f4")


def near(thresholds):
    """The fp16 scores on and beside each threshold."""
    nearest = np.array(thresholds, "f2")
    scores = np.concatenate(
        [nearest, np.nextafter(nearest, np.float16(2)), np.nextafter(nearest, np.float16(0))]
    )
    return scores[(scores == 0) | (scores > 1e-4)].astype("f4")


def three(kind, **options):
    return lambda **on: kind(task="multiclass", num_classes=3, **options, **on)


def two(kind, **options):
    return lambda **on: kind(task="binary", **options, **on)


def assert_same(metric, reference):
    got, wanted = metric.state(), reference.state()
    assert got.keys() == wanted.keys()
    for name, array in wanted.items():
        assert got[name].dtype == array.dtype
        np.testing.assert_allclose(
            got[name], array, rtol=1e-12 if array.dtype.kind == "f" else 0, err_msg=name
        )


def both(make, on, *batches):
    metric, reference = make(**on), make()
    for batch in batches:
        metric.update(*batch)
        reference.update(*batch)
    assert_same(metric, reference)
    return metric


def assert_all_on_device(metric, batches):
    for placement in metric.placement().values():
        assert (placement.batches, placement.on_cpu) == (batches, {})


GRID = np.arange(200) / 199
COVERED = {
    "class counts": (three(gm.F1Score), lambda r, n: (halves(r, n, 3), r.integers(0, 3, n))),
    "ties": (three(gm.ConfusionMatrix), lambda r, n: (r.integers(0, 2, (n, 3)) / 2, r.integers(0, 3, n))),
    "top-k ties": (
        lambda **on: gm.Recall(task="multiclass", num_classes=9, top_k=3, **on),
        lambda r, n: (r.integers(-1, 2, (n, 9)).astype("f4"), r.integers(0, 9, n)),
    ),
    "masks with void": (
        three(gm.ConfusionMatrix, ignore_index=255),
        lambda r, n: (halves(r, n, 3, 2, 2), r.choice(np.uint8([0, 1, 2, 255]), (n, 2, 2))),
    ),
    "channels last": (
        three(gm.ConfusionMatrix, class_axis=-1),
        lambda r, n: (halves(r, n, 2, 2, 3), r.integers(0, 3, (n, 2, 2))),
    ),
    "one-hot": (three(gm.F1Score), lambda r, n: (halves(r, n, 3), np.eye(4)[r.integers(0, 4, n), :3])),
    "ignored past 32 bits": (
        three(gm.F1Score, ignore_index=2**32 + 1),
        lambda r, n: (halves(r, n, 3), r.choice([0, 1, 2, 2**32 + 1], n)),
    ),
    "indices past 2,048": (
        lambda **on: gm.F1Score(task="multiclass", num_classes=4100, **on),
        lambda r, n: (r.integers(4095, 4100, n), r.integers(4095, 4100, n)),
    ),
    "binary edge": (
        two(gm.F1Score, threshold=0.3),
        lambda r, n: (r.choice(near([0.3]), n), r.random(n) < 0.5),
    ),
    "infinite logits": (
        two(gm.F1Score, threshold=0.3),
        lambda r, n: (r.choice([-np.inf, -1, -0.75, 2, 1e30, np.inf], n), r.integers(0, 2, n)),
    ),
    "multilabel masks": (
        lambda **on: gm.F1Score(task="multilabel", num_labels=3, class_axis=-1, ignore_index=-1, **on),
        lambda r, n: (halves(r, n, 2, 3), r.integers(-1, 2, (n, 2, 3))),
    ),
    "thresholds": (gm.ThresholdCounts, lambda r, n: (r.choice(near(GRID), n), r.integers(-1, 3, n) / 2)),
    "epsilon ends": (
        lambda **on: gm.AUC(num_thresholds=11, multi_label=True, **on),
        lambda r, n: (r.choice(near(np.arange(11) / 10), (n, 2)), r.integers(0, 2, (n, 2))),
    ),
    "uneven, inclusive": (
        three(gm.ROC, thresholds=[0, 0.1, 0.7, 1], scores="probabilities"),
        lambda r, n: (r.choice(near([0, 0.1, 0.7, 1]), (n, 3)), r.integers(0, 3, n)),
    ),
}


@pytest.mark.parametrize("name", COVERED)
def test_the_device_counts_every_batch_as_the_cpu_does(on, random, name):
    make, draw = COVERED[name]
    # Less than a padded run, and more than one.
    assert_all_on_device(both(make, on, draw(random, 1), draw(random, 50), draw(random, 7)), 3)


def test_duplicates_in_bulk_pass_2048(on):
    metric = both(
        three(gm.ConfusionMatrix), on, (np.tile(np.float32([0, 0, 1]), (5001, 1)), np.ones(5001, int))
    )
    assert metric.compute()[1, 2] == 5001
    assert_all_on_device(metric, 1)


def test_counts_leave_the_device_before_it_is_full(on, monkeypatch, random):
    monkeypatch.setattr(npu, "CAPACITY", 70)
    metric = both(three(gm.F1Score), on, *[(halves(random, 60, 3), random.integers(0, 3, 60))] * 5)
    assert_all_on_device(metric, 5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scores_that_fp16_does_not_hold_still_give_the_cpus_counts(on, random, dtype):
    close = (0.5 + random.integers(-2, 3, (40, 3)) * np.finfo(dtype).eps).astype(dtype)
    both(three(gm.ConfusionMatrix), on, (close, random.integers(0, 3, 40)))
    both(two(gm.F1Score), on, (close[:, 0], np.ones(40, int)), (np.array([1.0101, 0.4], dtype), [1, 1]))
    tiny = np.array([1e-41, 1e-10, 0, 0.3], dtype)
    both(gm.ThresholdCounts, on, (random.random(300).astype(dtype), np.ones(300)), (tiny, np.ones(4)))
    # Rounding that changes no count keeps the batch on the device.
    assert_all_on_device(both(two(gm.F1Score), on, (np.array([0.1, 0.9], dtype), [0, 1])), 1)


def mixed(**on):
    kinds = {"f1": gm.F1Score, "matrix": gm.ConfusionMatrix, "auroc": gm.AUROC}
    return gm.MetricCollection({key: three(kind)(**on) for key, kind in kinds.items()})


ROWS = np.float32([[0.5, 0.25, 0.25], [0, 1, 0]])
BAD = {
    "NaN": (np.float32([[0.5, 0.25, 0.25], [0.1, np.nan, 0.9]]), [0, 1]),
    "all NaN": (np.full((2, 3), np.nan), [0, 1]),
    "label past the classes": (ROWS, [0, 3]),
    "the padding label": (ROWS, [0, -1]),
    "label that 32 bits would hide": (ROWS, [0, 2**32 + 1]),
    "fractional label": (ROWS, [0, 1.5]),
    "negative weight": (ROWS, [0, 1], [1, -1]),
    "shapes": (ROWS, [0, 1, 2]),
    "late NaN": (np.concatenate([np.tile(ROWS, (20, 1)), [[0, 0, np.nan]]]), np.zeros(41, int)),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_batch_is_refused_as_on_the_cpu_and_changes_nothing(on, name):
    suite, reference, messages = mixed(**on), mixed(), []
    for each in (suite, reference):
        each.update(ROWS, [0, 2])
        with pytest.raises(ValueError, match=r"\w") as error:
            each.update(*BAD[name])
        messages.append(str(error.value))
        each.update(ROWS, [1, 1])
    assert messages[0] == messages[1]
    assert_same(suite, reference)
    assert suite.placement()["f1"].batches == 2


@pytest.mark.parametrize("indices", [[0, 3], [0, -1], [0, 2**32], [0, 0.5], [0, np.nan]])
def test_bad_predicted_indices_are_refused(on, indices):
    with pytest.raises(ValueError, match="preds were read as labels"):
        three(gm.F1Score)(**on).update(indices, [0, 1])


def test_a_batch_that_only_one_member_refuses_changes_none(on):
    def make(**on):
        members = {"f1": two(gm.F1Score)(**on), "counts": gm.ThresholdCounts(thresholds=3, **on)}
        return gm.MetricCollection(members | {"error": gm.MeanSquaredError(**on)})

    suite, reference = make(**on), make()
    for each in (suite, reference):
        each.update([0.25, 0.75], [0, 1])
        for weight in (None, [1, 2]):
            with pytest.raises(ValueError, match="thresholds are probabilities"):
                each.update([0.25, 3], [0, 1], weight)
    assert_same(suite, reference)


def test_weights_merges_and_files_join_the_devices_counts(on, random, tmp_path):
    batch = halves(random, 20, 3), random.integers(0, 3, 20)
    suite, reference = both(mixed, on, batch, (*batch, random.random(20)), batch), mixed()
    reference.merge(suite)
    suite.save(tmp_path / "state")
    for copy in (gm.load(tmp_path / "state", **on), pickle.loads(pickle.dumps(suite)), suite):
        twin = pickle.loads(pickle.dumps(reference))
        for each in (copy, twin):
            each.update(*batch)
            each.merge(reference)
        assert_same(copy, twin)
    placement = suite.placement()["f1"]
    assert placement.batches + sum(placement.on_cpu.values()) == 4
    suite.reset()
    assert np.isnan(suite.compute()["f1"])
    assert suite.placement()["f1"].batches == 0


def test_a_statistic_outside_the_profile_says_that_it_ran_on_the_cpu(on, caplog):
    placement = both(mixed, on, (ROWS, [0, 1]), (ROWS, [0, 1])).placement()["auroc"]
    if Device(**on).kind.profile == "exact":
        assert (placement.batches, placement.on_cpu) == (2, {})
    else:
        assert (placement.batches, list(placement.on_cpu.values())) == (0, [2])
        assert str(placement).startswith("CPUExecutionProvider for 2 batches")
        assert caplog.text.count("on the CPU") == 1


def test_threads_share_a_provider(on, random):
    batches = [(halves(random, 20, 3), random.integers(0, 3, 20)) for _ in range(40)]
    make = three(gm.ConfusionMatrix)
    with ThreadPoolExecutor(4) as pool:
        metrics = list(pool.map(lambda _: both(make, on, *batches), range(4)))
    assert [metric.compute().sum() for metric in metrics] == [800] * 4


def test_host_ortvalues_are_taken(on):
    values = [ort.OrtValue.ortvalue_from_numpy(each) for each in (ROWS, np.array([0, 2]))]
    assert both(mixed, on, values).compute()["f1"] == 0.5


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("provider", ["cpu", *STAND_INS])
def test_the_doctor_finds_every_statistic_exact(provider, name):
    finding = examine(CASES[name], Device(provider))
    assert not finding.failed
    assert {"known answer", "past 2^31", "NaN"} <= finding.checks.keys()
    assert finding.holds_float32 == (provider != "fp16 stand-in" or not finding.placement.batches)


@pytest.mark.parametrize("task", ["multiclass", "multilabel", "regression"])
def test_a_profile_for_an_npu_runs_whole(on_real, random, tmp_path, task):
    profile = gm.ScoreProfile(task=task, num_classes=3)
    profile.export(tmp_path / "npu.onnx", profile="npu", batch_size=8)
    session = open_session(tmp_path / "npu.onnx", Device(**on_real), whole=on_real["provider"] != "cuda")
    preds = np.float32([random.permutation([0.3125, 0.6875, -2.5]) for _ in range(8)])
    preds[0, 1] = np.nan
    profile.update(preds)
    zeros = {port.name: np.zeros(port.shape, "i4") for port in session.get_inputs()}
    for port, result in zip(session.get_outputs(), session.run(None, zeros | {"preds": preds}), strict=True):
        np.testing.assert_array_equal(result, profile.state()[port.name.removeprefix("next_state.")])


def test_an_exported_npu_graph_runs_whole_and_drops_bad_samples(on_real, random, tmp_path):
    suite = gm.MetricCollection(
        {"top2": three(gm.Accuracy, top_k=2)(), "matrix": three(gm.ConfusionMatrix)()}
    )
    suite.export(tmp_path / "npu.onnx", profile="npu", batch_size=64)
    session = open_session(tmp_path / "npu.onnx", Device(**on_real), whole=on_real["provider"] != "cuda")
    preds, target = random.integers(0, 3, (64, 3)).astype("f4"), random.integers(0, 3, 64, "i4")
    suite.update(preds[4:], target[4:])
    preds[0, 1], target[1:4] = np.nan, (3, -2, -1)
    zeros = {port.name: np.zeros(port.shape, "i4") for port in session.get_inputs()}
    results = session.run(None, zeros | {"preds": preds, "target": target})
    for port, result in zip(session.get_outputs(), results, strict=True):
        name = port.name.removeprefix("next_state.")
        np.testing.assert_array_equal(result, 3 if name.endswith("invalid") else suite.state()[name])


def on_the_gpu(on, array):
    """The output of a model that ran on the device."""
    graph, device = Graph(), Device(**on)
    # A move, for arithmetic would flush subnormals.
    moved = graph.transpose(graph.input("x", array.dtype, array.T.shape), *reversed(range(array.ndim)))
    model = graph.serialize({"y": moved})
    value = run_resident(open_session(model, device, whole=True), device, {"x": array.T.copy()})["y"].value
    assert value.device_name().lower() == on["provider"]
    return value


@pytest.mark.parametrize("name", ["class counts", "masks with void", "channels last", "epsilon ends"])
def test_scores_and_state_stay_on_a_gpu(on_gpu, random, monkeypatch, name):
    make, draw = COVERED[name]
    metric, reference, read, fetched = make(**on_gpu), make(), Resident.host.func, []
    preds, target = draw(random, 50)
    preds[preds == 0] = 0.25
    metric.update(on_the_gpu(on_gpu, preds), target)  # the self-check reads its own results
    with monkeypatch.context() as patch:
        patch.setattr(Resident, "host", property(lambda self: fetched.append(self.memory) or read(self)))
        metric.update(on_the_gpu(on_gpu, preds), target)
    assert set(fetched) == {"cpu"}  # verdicts, of one number each
    for _ in range(2):
        reference.update(on_the_gpu(on_gpu, preds), target)
    preds.flat[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        metric.update(on_the_gpu(on_gpu, preds), target)
    assert_same(metric, reference)
    assert_all_on_device(metric, 2)


@pytest.mark.parametrize("scores", [[1e-41, 0, -1e-41, 3], [np.inf, -np.inf, 1e30, -1]])
def test_subnormal_and_infinite_scores_on_a_gpu(on_gpu, scores):
    batch = on_the_gpu(on_gpu, np.float32(scores).reshape(2, 2)), np.ones((2, 2))
    assert_all_on_device(both(two(gm.Recall, scores="logits"), on_gpu, batch), 1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_cuda_tensors_are_taken(on_gpu, dtype):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch sees no CUDA device")
    preds = torch.rand(3, 500, device="cuda", requires_grad=True).T.to(getattr(torch, dtype))
    assert (
        both(mixed, on_gpu, (preds, torch.randint(3, (500,), device="cuda"))).placement()["f1"].batches == 1
    )


def run_command(on, *arguments, whose=""):
    options = [
        f"--{whose}provider-option={key}={value}" for key, value in (on["provider_options"] or {}).items()
    ]
    command = [
        sys.executable,
        "-m",
        "graphmetrics.cli",
        *map(str, arguments),
        f"--{whose}provider",
        on["provider"],
    ]
    result = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_doctor_command_passes(on_real):
    output = run_command(on_real, "doctor")
    assert output.count(" exact  ") == len(CASES)
    assert output.count(Device(**on_real).name) > 5
    assert ("in fp16" in output) == (on_real["provider"] == "qnn")


def test_a_wrong_option_is_an_error_and_no_fallback(on_real):
    wrong = {"qnn": "backend_path", "openvino": "device_type", "webgpu": "preferredLayout"}
    options = {wrong.get(on_real["provider"], "device_id"): "nonsense"}
    with pytest.raises(ValueError, match=Device(**on_real).name):
        two(gm.F1Score)(provider=on_real["provider"], provider_options=options).update([0.25], [0])


def test_mnist_is_validated_through_eval(on_real, shared_data, tmp_path):
    # The simulators take milliseconds an image. GRAPHMETRICS_MNIST_SAMPLES=10000 runs the whole set.
    samples, model = int(os.environ.get("GRAPHMETRICS_MNIST_SAMPLES", "300")), shared_data / "mnist_cnn.onnx"
    with np.load(shared_data / "mnist_test.npz") as data:
        np.savez(tmp_path / "mnist.npz", x=data["x"][:samples], y=data["y"][:samples])
    arguments = "eval", model, tmp_path / "mnist.npz", "--scale", 1 / 255, "--json", "-"
    report, wanted = (
        json.loads(run_command(on, *arguments))
        for on in (on_real, {"provider": "cpu", "provider_options": {}})
    )
    assert report["samples"] == samples
    # In fp16 the model itself may decide a few images otherwise.
    assert report["metrics"]["accuracy"] == pytest.approx(wanted["metrics"]["accuracy"], abs=1e-3)
    name = Device(**on_real).name
    assert f'"provider": "{name}' in json.dumps(report)
    assert f'"metrics_provider": "{name}' in json.dumps(report)


def test_one_model_is_compared_on_two_providers(on_real, shared_data, tmp_path):
    model = shared_data / "mnist_cnn.onnx"
    with np.load(shared_data / "mnist_test.npz") as data:
        np.savez(tmp_path / "mnist.npz", x=data["x"][:40], y=data["y"][:40])
    arguments = "compare", model, model, tmp_path / "mnist.npz", "--scale", 1 / 255, "--json", "-"
    report = json.loads(run_command(on_real, *arguments, whose="candidate-"))
    assert report["baseline"]["model"]["provider"] == "CPUExecutionProvider"
    assert report["candidate"]["model"]["provider"].startswith(Device(**on_real).name)
    assert (report["broken"], report["mcnemar_p"]) == (0, 1)
    # Other kernels round otherwise, which shows that they ran.
    assert 0 < report["similarity"]["max_error"] < 0.5


def test_rows_come_from_the_cpu_beside_the_provider(on, random):
    batch, decisions = (halves(random, 50, 3), random.integers(0, 3, 50)), Decisions(Reading("multiclass", 3))
    suites = [gm.MetricCollection([three(gm.F1Score)(**where)]) for where in (on, {})]
    np.testing.assert_equal(*(RowCounter(suite, decisions).update(*batch) for suite in suites))
    np.testing.assert_equal(*(suite.state() for suite in suites))
    assert suites[0].placement()["MulticlassF1Score"].batches == 1


def test_mnist_with_metrics_attached_runs_whole(on_real, shared_data, tmp_path):
    (path,) = gm.attach(
        shared_data / "mnist_cnn.onnx", gm.ConfusionMatrix(), tmp_path / "m.onnx", profile="npu"
    )
    session = open_session(path, Device(**on_real), whole=on_real["provider"] != "cuda")
    state = {p.name: np.zeros(p.shape, "i4") for p in session.get_inputs() if p.name.startswith("state.")}
    wanted, outputs = np.zeros((10, 10), int), [port.name for port in session.get_outputs()]
    with np.load(shared_data / "mnist_test.npz") as data:
        for x, y in zip(data["x"][:20], data["y"][:20], strict=True):
            feeds = {session.get_inputs()[0].name: x[None] / np.float32(255), "target": np.int32([y])}
            results = dict(zip(outputs, session.run(None, feeds | state), strict=True))
            state = {name: results[f"next_{name}"] for name in state}
            wanted[y, results[outputs[0]].argmax()] += 1
    np.testing.assert_array_equal(state["state.0.counts"], wanted)
