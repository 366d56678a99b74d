"""Providers and a processor that need no hardware, in the environments that `.ci/setup.d` installs."""

import os
import subprocess
import sys

import pytest

import graphmetrics as gm
from graphmetrics.metrics.checkup import CASES

pytestmark = pytest.mark.slow


def installed(root, path, script):
    if not (root / ".cache" / path).exists():
        pytest.skip(f".cache/{path} is absent; .ci/setup.d/{script}.sh installs it")
    return root / ".cache" / path


def run_device_tests(root, provider, python, **variables):
    command = [python, "-m", "pytest", "-q", "-rp", "-p", "no:cacheprovider", "-k", provider]
    result = subprocess.run(
        [*command, "tests/providers/test_on_devices.py"],
        cwd=root,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
    assert f"PASSED tests/providers/test_on_devices.py::test_the_provider_opens[{provider}]" in result.stdout


def test_the_qnn_simulator(root):
    plugin = installed(root, "provider-plugins/onnxruntime_qnn", "provider-plugins")
    run_device_tests(root, "qnn", sys.executable, PYTHONPATH=plugin.parent)


def test_webgpu_on_lavapipe(root):
    plugin = installed(root, "provider-plugins/onnxruntime_ep_webgpu", "provider-plugins")
    (driver,) = installed(root, "lavapipe/share/vulkan/icd.d", "provider-plugins").glob("*.json")
    software = {"VK_ICD_FILENAMES": driver, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": 1}
    run_device_tests(root, "webgpu", sys.executable, PYTHONPATH=plugin.parent, **software)


def test_openvino_installed_by_the_recipe(root):
    run_device_tests(
        root, "openvino", installed(root, "openvino/ready", "openvino").parent / "bin" / "python"
    )


def test_the_oldest_onnxruntime_freezes_the_same_npu_graph(root, tmp_path):
    """Freezing evaluates the thresholds' rounding to fp16, with numpy 1 here."""
    python = installed(root, "oldest-onnxruntime/bin/python", "oldest-onnxruntime")
    script = "import sys, graphmetrics as gm; gm.AUC().export(sys.argv[1], profile='npu', batch_size=8)"
    subprocess.run([python, "-c", script, tmp_path / "old.onnx"], cwd=root, check=True)
    gm.AUC().export(tmp_path / "new.onnx", profile="npu", batch_size=8)
    assert (tmp_path / "old.onnx").read_bytes() == (tmp_path / "new.onnx").read_bytes()


QUICK_ROUTES = """
import numpy as np, graphmetrics as gm

random, labels = np.random.default_rng(0), {"task": "multilabel", "num_labels": 3}
for metric, shape, classes in [
    (gm.F1Score(**labels), (5000, 3), None),
    (gm.F1Score(**labels), (5, 3), None),
    (gm.AUROC(**labels, thresholds=50), (5000, 3), None),
    (gm.Accuracy(task="multiclass", num_classes=2), (5000, 2), 2),
    (gm.Accuracy(task="multiclass", num_classes=131, top_k=3), (100, 131), 131),
    (gm.R2Score(), (5000, 3), None),
]:
    for weight in [None] * 20 + [random.random(shape[0])]:
        target = random.integers(0, classes or 2, shape[0] if classes else shape)
        metric.update(random.random(shape, "f4").round(3), target, weight)
    print(metric.compute())
"""


def test_the_oldest_onnxruntime_counts_large_batches_and_streaks_alike(root):
    pythons = installed(root, "oldest-onnxruntime/bin/python", "oldest-onnxruntime"), sys.executable
    old, new = (subprocess.check_output([each, "-c", QUICK_ROUTES], cwd=root).split() for each in pythons)
    assert len(old) == 6
    assert list(map(float, old)) == pytest.approx(list(map(float, new)), rel=1e-12)


AS_CUDA = """
import dataclasses, types, numpy as np, onnxruntime as ort, graphmetrics as gm
from graphmetrics.runtime import providers

class Session(ort.InferenceSession):
    def __init__(self, *given, providers, **options):
        super().__init__(*given, providers=["CPUExecutionProvider"], **options)

    def get_providers(self):
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

class Tensor:
    is_cuda, dtype, shape, device = True, "float32", (4,), types.SimpleNamespace(type="cpu", index=None)
    array = np.float32([0, 0.5, 0.5, 1])
    detach = contiguous = lambda self: self
    is_complex = is_floating_point = lambda self: False
    data_ptr = lambda self: self.array.ctypes.data

ort.InferenceSession, ort.get_available_providers = Session, lambda: Session.get_providers(None)
providers.PROVIDERS["cuda"] = dataclasses.replace(providers.find("cuda"), memory="cpu")
metric = gm.AUROC(task="binary", provider="cuda")
metric.update(Tensor(), [0, 0, 1, 1])
print(metric.compute(), metric.placement()[metric.name])
"""


def test_the_oldest_onnxruntime_has_all_that_cudas_path_calls(root):
    """On the CPU, under CUDA's name. That release has neither `preload_dlls` nor `from_dlpack`."""
    python = installed(root, "oldest-onnxruntime/bin/python", "oldest-onnxruntime")
    output = subprocess.check_output([python, "-c", AS_CUDA], cwd=root, text=True)
    assert output.startswith("0.875 CUDAExecutionProvider")


def test_the_installed_package_runs_on_aarch64(root):
    installed(root, "aarch64/ready", "aarch64")
    result = subprocess.run([root / ".ci" / "aarch64.sh"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.strip() == f"aarch64: {len(CASES)} of {len(CASES)} statistics are exact"
