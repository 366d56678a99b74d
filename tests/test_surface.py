"""What importing and running the package costs and offers."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import graphmetrics as gm


def python(script, **environment):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | environment
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_every_metric_is_public():
    assert gm.METRICS.keys() <= set(gm.__all__)
    assert all(getattr(gm, name) is not None for name in gm.__all__)


def test_type_checkers_see_the_public_names():
    tree = ast.parse(Path(gm.__file__).read_text(encoding="utf-8"))
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    assert sorted(name.asname for node in block.body for name in node.names) == gm.__all__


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


def test_a_subclass_leaves_the_registry_alone():
    script = """
import importlib, graphmetrics.metrics.catalogue, graphmetrics as gm
class Own(gm.LogLoss): ...
print(sorted(importlib.reload(gm.metrics.catalogue).METRICS.keys() ^ gm.METRICS.keys()))
"""
    assert python(script) == "[]"
    public = {name for name in gm.__all__ if hasattr(getattr(gm, name), "figure")}
    assert public == {"Metric", "ScoreProfile", *gm.METRICS}


def test_a_metric_of_whole_images_does_not_make_the_others_take_them_whole():
    script = """
import resource
import numpy as np, graphmetrics as gm
options, random = {"task": "multiclass", "num_classes": 19, "threads": 2}, np.random.default_rng(0)
makers = lambda: gm.AUROC(**options), lambda: gm.DiceScore(aggregation_level="samplewise", **options)
batch = random.standard_normal((1, 19, 720, 1280), "f4"), random.integers(0, 19, (1, 720, 1280))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
suite = gm.MetricCollection([make() for make in makers])
suite.update(*batch)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
for make, value in zip(makers, suite.compute().values()):
    (alone := make()).update(*batch)
    assert alone.compute() == value
"""
    assert int(python(script)) < 150
