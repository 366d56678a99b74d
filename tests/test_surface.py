"""What importing and running the package costs and offers."""

import os
import subprocess
import sys

import graphmetrics as gm


def python(script, **environment):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | environment
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_every_metric_is_public():
    assert gm.METRICS.keys() <= set(gm.__all__)
    assert all(getattr(gm, name) is not None for name in gm.__all__)


def test_a_metric_imports_numpy_protobuf_and_onnxruntime_only_with_telemetry_off():
    script = """
import os, sys
before, settings = set(sys.modules), []

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            settings.append(os.environ["ORT_DISABLE_TELEMETRY"])

sys.meta_path.insert(0, Watch())
import graphmetrics as gm
metric = gm.AUROC(task="binary")
metric.update([0.1, 0.9], [0, 1])
loaded = {name.split(".")[0] for name in set(sys.modules) - before}
print(metric.compute(), settings[0], *sorted(loaded - sys.stdlib_module_names))
"""
    assert python(script) == "1.0 1 google graphmetrics numpy onnxruntime"


def test_memory_does_not_grow_with_the_number_of_batches():
    script = """
import resource
import numpy as np, graphmetrics as gm
suite = gm.MetricCollection([gm.F1Score(num_classes=5), gm.AUROC(num_classes=5)])
preds, target, peaks = np.random.default_rng(0).random((3000, 5)), np.arange(3000) % 5, []
for sizes in (range(3000, 2700, -1), range(2700, 0, -1)):
    for size in sizes:
        suite.update(preds[:size], target[:size])
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] / peaks[0])
"""
    assert float(python(script)) < 1.1
