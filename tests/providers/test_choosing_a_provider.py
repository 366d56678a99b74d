"""Naming a provider, and what happens when it is missing, refuses a graph or miscounts."""

import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner

import graphmetrics as gm
from graphmetrics.cli import main
from graphmetrics.runtime import providers
from graphmetrics.runtime.session import Device, describe_where, ort

THREE = {"task": "multiclass", "num_classes": 3}


@pytest.fixture
def only(monkeypatch):
    """Makes onnxruntime claim these providers and no others."""

    def claim(*names):
        monkeypatch.setattr(ort, "get_available_providers", lambda: [*names, "CPUExecutionProvider"])
        monkeypatch.setattr(providers, "_has_plugin", lambda provider: False)
        monkeypatch.delattr(ort, "preload_dlls")

    return claim


@pytest.mark.parametrize("name", [name for name in providers.PROVIDERS if name != "cpu"])
def test_a_missing_provider_lists_what_there_is_and_what_to_install(only, name):
    only("XnnpackExecutionProvider")
    with pytest.raises(ValueError, match=r"has cpu, XnnpackExecutionProvider\. To get it") as error:
        gm.Accuracy(**THREE, provider=name)
    provider, pip = providers.PROVIDERS[name], f"{sys.executable} -m pip"
    command = f"{pip} uninstall --yes onnxruntime && {pip} install {provider.build}"
    assert provider.install.format(command) in str(error.value)


def test_short_and_full_names_in_any_case(only):
    only("DmlExecutionProvider", "XnnpackExecutionProvider")
    assert {Device(name).name for name in ("directml", "DirectML", "dmlexecutionprovider")} == {
        "DmlExecutionProvider"
    }
    assert Device("XnnpackExecutionProvider").kind.profile == "npu"
    assert Device("CPU").is_cpu


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"provider": "openvion"}, "Did you mean 'openvino'"),
        ({"provider": ["cuda", "cpu"]}, "one name"),
        ({"provider_options": {"device_id": 1}}, "Name their provider"),
        ({"provider": "cpu", "provider_options": "a=b"}, "must be a dict"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gm.Accuracy(**THREE, **options)


def test_cuda_needs_no_particular_release(only, monkeypatch):
    only("CUDAExecutionProvider")
    monkeypatch.setattr(ort, "__version__", "1.17.0")
    assert Device("cuda").kind.memory == "cuda"


def test_loading_cuda_prints_nothing_where_a_report_goes():
    script = (
        "import graphmetrics as gm, onnxruntime as ort; ort.preload_dlls = lambda: print('Failed to load');"
        "ort.get_available_providers = lambda: ['CUDAExecutionProvider']; gm.AUROC(provider='cuda')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("", "Failed to load\n")


@pytest.mark.skipif("openvino" in providers.installed(), reason="needs a provider that cannot start")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_an_error(only):
    only("OpenVINOExecutionProvider")
    with pytest.raises(ValueError, match="OpenVINOExecutionProvider"):
        gm.Accuracy(**THREE, provider="openvino").update([0], [0])


@pytest.mark.parametrize(
    ("provider", "metric", "trial"),
    [
        ("last of ties", lambda **on: gm.Accuracy(**THREE, **on), "ties"),
        ("NaN passes", lambda **on: gm.Accuracy(**THREE, **on), "bad input"),
        ("fp16 counts", lambda **on: gm.ConfusionMatrix(**THREE, **on), "duplicates"),
        ("32-bit counts", lambda **on: gm.ConfusionMatrix(**THREE, **on), "duplicates"),
        ("48-bit counts", lambda **on: gm.ConfusionMatrix(**THREE, **on), "duplicates"),
        ("sums as float bits", lambda **on: gm.AUROC(**THREE, **on), "widening"),
        ("sums as float bits", lambda **on: gm.AUROC(task="binary", scores="logits", **on), "widening"),
        ("lost in -inf", lambda **on: gm.ConfusionMatrix(**THREE, **on), "infinities"),
        ("lost in +inf", lambda **on: gm.ConfusionMatrix(**THREE, **on), "infinities"),
        ("wrong side of edges", lambda **on: gm.F1Score(task="multilabel", num_labels=3, **on), "edges"),
    ],
)
def test_a_provider_that_miscounts_is_never_used(provider, metric, trial):
    metric = metric(provider=provider)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"miscounts .*{trial}.*graphmetrics doctor"):
            metric.update([[0, 0.25, 0.75]], [[0, 0, 1]])
    assert not any(array.any() for array in metric.state().values())


@pytest.mark.parametrize("provider", ["like CUDA", "sums as float bits"])
def test_a_flaw_that_changes_no_count_does_not_bar_a_provider(provider):
    inf, least = float("inf"), torch.finfo(torch.float32).min
    preds = torch.tensor([[-inf, -inf, -inf], [-inf, least, -inf], [0, inf, inf]])
    metric = gm.ConfusionMatrix(**THREE, provider=provider)
    metric.update(preds, [0, 1, 2])
    assert metric.compute().tolist() == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert metric.placement()[metric.name].batches == 1


def test_a_refused_graph_runs_on_the_cpu_and_says_so(caplog):
    metric = gm.Accuracy(**THREE, provider="refuses")
    metric.update([0, 1], [0, 2])
    assert metric.compute() == 0.5
    reason = "the stand-in refuses some of the graph's operators"
    placement = metric.placement()[metric.name]
    assert (placement.provider, placement.batches, placement.on_cpu) == ("refuses", 0, {reason: 1})
    assert reason in caplog.text


def test_one_members_choice_holds_for_its_collection():
    suite = gm.MetricCollection(
        {"a": gm.Accuracy(**THREE), "b": gm.F1Score(**THREE, provider="npu stand-in")}
    )
    assert str(suite.placement()["a"]) == "npu stand-in (no batch yet)"
    suite.update([0], [0])
    suite.update([0], [0], 2.5)
    assert str(suite.placement()["a"]) == (
        "npu stand-in for 1 batch; CPUExecutionProvider for 1 batch (the npu profile has no weights)"
    )
    assert str(gm.Accuracy(**THREE).placement()["MulticlassAccuracy"]) == "CPUExecutionProvider"


def test_a_split_model_is_described():
    where = {"QNNExecutionProvider": {"Conv": 2}, "CPUExecutionProvider": {"Reshape": 1, "Pad": 2}}
    assert describe_where(where) == "QNNExecutionProvider, with Pad, Reshape on the CPU"


class OnAGpu(torch.Tensor):
    """Takes the path of CUDA tensors, as far as it goes without a GPU."""

    is_cuda = True

    def numpy(self, **options):
        raise AssertionError("the tensor was copied to the host")


def test_a_torch_tensor_is_bound_without_a_copy():
    preds, target = torch.eye(3, requires_grad=True), torch.tensor([[0, 9], [1, 9], [1, 9]])[:, 0]
    metric = gm.ConfusionMatrix(**THREE, provider="exact stand-in")
    metric.update(preds.as_subclass(OnAGpu), target.as_subclass(OnAGpu))
    assert metric.compute().tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


def test_the_cpu_imports_no_provider_code():
    script = (
        "import sys, graphmetrics as gm; m = gm.Accuracy(task='binary', provider='cpu'); m.update([1], [1]);"
        "m.placement(); print([n for n in sys.modules if n.endswith(('.providers', '.offload', '.npu'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["--provider", "cpu"], 0, "class counts       exact"),
        (["--provider", "fp16 stand-in"], 0, "fp16 stand-in, in fp16"),
        (["--provider", "last of ties"], 1, "not used; fails: duplicates, ties"),
        (["--provider", "like CUDA"], 0, "score histogram    exact"),
        (["--provider", "sums as float bits"], 1, "not used; fails: widening"),
        (["--provider", "gpu"], 2, "there is no provider 'gpu'"),
        (["--provider-option", "a=b"], 2, "needs --provider"),
    ],
)
def test_the_doctor_command(arguments, code, text):
    result = CliRunner().invoke(main, ["doctor", *arguments])
    assert (result.exit_code, text in result.output) == (code, True), result.output


@pytest.mark.parametrize(
    ("failure", "arguments", "code", "text"),
    [
        ("Please install TensorRT libraries as mentioned", [], 0, "Not checked: this build lists Tensorrt"),
        ("Please install TensorRT libraries as mentioned", ["--provider", "tensorrt"], 2, "do not load"),
        ("CUDA failure 35: the driver is too old", [], 2, "the driver is too old"),
    ],
)
def test_the_doctor_passes_over_tensorrt_only_where_it_is_absent(
    only, monkeypatch, failure, arguments, code, text
):
    only("TensorrtExecutionProvider")
    opens = ort.InferenceSession

    def session(*given, providers, **options):
        if providers != ["CPUExecutionProvider"]:
            raise RuntimeError(failure)
        return opens(*given, providers=providers, **options)

    monkeypatch.setattr(ort, "InferenceSession", session)
    result = CliRunner().invoke(main, ["doctor", *arguments])
    assert (result.exit_code, text in result.output) == (code, True), result.output


def test_detection_runs_on_the_cpu_and_says_so(recorder, caplog):
    metric, truth = gm.MeanAveragePrecision(provider=recorder[0]), {"boxes": [[0, 0, 5, 5]], "labels": [0]}
    for _ in range(2):
        metric.update([truth | {"scores": [1]}], [truth])
    placement = metric.placement()[metric.name]
    assert (metric.compute()["map"], placement.batches, *placement.on_cpu.values()) == (1, 0, 2)
    assert "has a loop" in str(placement)
    assert caplog.text.count("on the CPU") == 1
