"""An interrupt leaves all of a batch or none and no lock held, and a fork leaves a child that computes."""

import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from interrupting import assert_all_or_none, from_another_thread

import graphmetrics as gm
from graphmetrics.accumulator import cpu, device_graphs
from graphmetrics.runtime import providers, session

RANDOM = np.random.default_rng(0)


def binary(size, *, logits=False, weight=None):
    preds = RANDOM.normal(size=size) if logits else RANDOM.random(size)
    return np.float32(preds), RANDOM.integers(0, 2, size), weight


def indices(size, classes, weight=None):
    return *RANDOM.integers(0, classes, (2, size)), weight


def both(**options):
    return gm.MetricCollection([gm.Accuracy(task="binary", **options), gm.AUROC(task="binary", **options)])


def regrouped():
    suite = both()
    suite.update([0.2, 0.7], [0, 1])
    suite["BinaryAccuracy"].update([0.9], [0])
    return suite


def streak(length, size=9):
    suite = gm.MetricCollection([gm.Accuracy(task="binary"), gm.AUROC(task="binary", thresholds=3000)])
    for _ in range(length):
        suite.update(np.linspace(0, 1, size, dtype="f4"), np.arange(size) % 2)
    return suite


def unsized():
    return gm.MetricCollection([gm.MeanAbsoluteError(), gm.R2Score(multioutput="raw_values")])


def matrix(classes, **options):
    return lambda: gm.ConfusionMatrix(task="multiclass", num_classes=classes, **options)


# How to make the metric, the batch that it has seen if any, and the batch that is interrupted.
UPDATES = {
    "small": (lambda: gm.Accuracy(task="binary"), binary(9), binary(9)),
    "in place": (both, binary(9), binary(9)),
    "the batch that starts a backlog": (partial(streak, cpu.STREAK - 1), binary(9), binary(9)),
    "into a backlog": (partial(streak, cpu.STREAK + 3), binary(9), binary(9)),
    "a full backlog": (partial(streak, cpu.STREAK + 8, 8000), binary(8000), binary(8000)),
    "after a backlog": (partial(streak, cpu.STREAK + 3), binary(9, logits=True), binary(10)),
    "the first logits": (both, binary(9), binary(2000, logits=True)),
    "the first weights": (both, binary(9), binary(9, weight=0.5)),
    "the first update": (both, None, binary(9)),
    "after a member's own update": (regrouped, None, binary(9)),
    "the update that gives a size": (unsized, None, (*RANDOM.random((2, 9, 3)), None)),
    "in pieces": (matrix(3, threads=1), indices(9, 3), indices(550_000, 3)),
    "in threads": (lambda: gm.Accuracy(task="binary", threads=3), binary(9), binary(800_000, logits=True)),
    "in pieces, with weights": (matrix(3, threads=2), indices(9, 3), indices(110_000, 3, 0.5)),
    "a state too large to copy": (matrix(520), indices(9, 520), indices(530_000, 520)),
}


@pytest.mark.parametrize("update", UPDATES)
def test_an_interrupt_anywhere_in_an_update(update):
    assert_all_or_none(*UPDATES[update])


@pytest.mark.parametrize(
    ("profile", "weight"), [("exact", None), ("npu", None), ("npu", 0.5)], ids=["device", "both", "CPU"]
)
def test_an_interrupt_of_an_update_on_a_provider(profile, weight, monkeypatch):
    """The npu profile leaves default curves and weighted batches to the CPU."""
    monkeypatch.setattr(providers, "find", lambda name: providers.Provider(name, profile=profile))
    monkeypatch.setattr(
        device_graphs, "open_session", lambda model, *_, **__: session.open_session(model, session.CPU)
    )
    assert_all_or_none(lambda: both(provider=f"{profile} on the CPU"), binary(9), binary(9, weight=weight))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_a_signal_while_a_large_matrix_is_counted():
    preds, target = RANDOM.random((4096, 3000), "f4"), RANDOM.integers(0, 3000, 4096)
    metric = gm.ConfusionMatrix(task="multiclass", num_classes=3000)
    for _ in range(2):
        start = time.perf_counter()
        metric.update(preds, target)
        duration = time.perf_counter() - start
    interrupts, handler = 0, signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for share in np.linspace(0.05, 1, 20):
            try:
                signal.setitimer(signal.ITIMER_REAL, share * duration)
                metric.update(preds, target)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
            assert from_another_thread(metric.compute).sum() % 4096 == 0
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert interrupts


FORKS = """
import os, signal, sys, threading, numpy as np, graphmetrics as gm

size, verb = int(sys.argv[1]), sys.argv[2]
suite = gm.MetricCollection([gm.StatScores(task="binary", threads=2), gm.AUROC(task="binary", threads=2)])
batch, done = (np.ones(size), np.ones(size)), False
suite.update(*batch)

def work():
    while not done:
        suite.update(*batch) if verb == "update" else suite.compute()

thread = threading.Thread(target=work)
thread.start()
failed = 0
for _ in range(5):
    if not (child := os.fork()):
        signal.alarm(30)
        before = suite.compute()["BinaryStatScores"][0]
        suite.update(*batch)
        counts = suite.state()
        os._exit(int(before % size or counts["1.logits.counts"].sum() != before + size))
    failed |= os.waitpid(child, 0)[1]
done = True
thread.join()
sys.exit(bool(failed))
"""


@pytest.mark.parametrize(("size", "verb"), [(100, "update"), (2_200_000, "update"), (100, "compute")])
def test_a_fork_while_another_thread_works(size, verb):
    assert subprocess.run([sys.executable, "-c", FORKS, str(size), verb], timeout=100).returncode == 0
