"""A collection, many thresholds, and the time from process start to a first result."""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch
import torchmetrics as tm

import graphmetrics as gm
from benchmarks.timing import duration, heading, race, row

FIRST_RESULT = {
    "graphmetrics": "import numpy as xp, graphmetrics as lib; as_input = xp.array",
    "torchmetrics": "import torch as xp, torchmetrics as lib; as_input = xp.tensor",
}
# VmHWM, unlike ru_maxrss, does not start from the parent's size.
_RUN = """
metric = lib.F1Score(task="multiclass", num_classes=3)
metric.update(as_input([[0.1, 0.2, 0.7], [0.6, 0.3, 0.1]]), as_input([2, 1]))
assert metric.compute() == 0.5
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def six(library, classes, *, thresholds, **options):
    task = {"task": "multiclass", "num_classes": classes, **options}
    names = "F1Score", "JaccardIndex", "Precision", "Recall"
    metrics = {name: getattr(library, name)(**task, average="macro") for name in names}
    metrics |= {"Accuracy": library.Accuracy(**task), "AUROC": library.AUROC(**task, thresholds=thresholds)}
    return library.MetricCollection(metrics)


def collection(rng):
    heading("six metrics in a collection, one thread", "logits", "graphmetrics", "torchmetrics", "lead")
    for shape in ((10, 10), (256, 10), (10_000, 10), (256, 100), (1000, 1000)):
        target = np.arange(shape[0]) % shape[1]
        logits = (rng.normal(size=shape) + 2 * np.eye(shape[1])[target]).astype("f4")
        ours, theirs = six(gm, shape[1], thresholds=None, threads=1), six(tm, shape[1], thresholds=200)
        calls = {
            "ours": partial(ours.update, logits, target),
            "theirs": partial(theirs.update, torch.from_numpy(logits), torch.from_numpy(target)),
        }
        times = race(calls)
        # Our default buckets are finer than 200 thresholds, so agreement is checked at those.
        alike = six(gm, shape[1], thresholds=200)
        alike.update(logits, target)
        for name, value in theirs.compute().items():
            assert abs(alike[name].compute() - float(value)) < 1e-4, name
        row(
            f"{shape[0]:,} x {shape[1]:,}",
            *map(duration, times.values()),
            f"{times['theirs'] / times['ours']:.1f}x",
        )


def many_thresholds(rng):
    scores, target = rng.random(1_000_000, "f4"), rng.integers(0, 2, 1_000_000)
    times = race(
        {
            t: partial(gm.ThresholdCounts(thresholds=t, threads=1).update, scores, target)
            for t in (100, 10_000)
        }
    )
    heading("1,000,000 scores, one thread", "100 thresholds", "10,000 thresholds", "ratio")
    row(*map(duration, times.values()), f"{times[10_000] / times[100]:.2f}")


def first_result():
    heading("process start to first result", "library", "time", "peak memory")
    for name, imports in FIRST_RESULT.items():
        times = []
        for _ in range(5):
            start = time.perf_counter()
            kilobytes = subprocess.check_output([sys.executable, "-c", imports + _RUN])
            times.append(time.perf_counter() - start)
        row(name, duration(statistics.median(times)), f"{int(kilobytes) / 1024:.0f} MiB")


def main(seed=0, only=""):
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    collection(rng)
    many_thresholds(rng)
    first_result()
