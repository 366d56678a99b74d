"""The graphs that give each sample's outcome, and ratios of many sets of counts at once."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.plan import Plan
from graphmetrics.graphs import PROBABILITY_RANGE
from graphmetrics.graphs.link import Graph
from graphmetrics.metrics.samples import sample_outcomes
from graphmetrics.runtime.session import Device, shared_session
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.reading import Reading

# Counts hold these four along their last axis.
_OUTCOMES = ("tp", "fp", "fn", "tn")
TP, FP, FN, TN = range(4)

RATIOS = ("precision", "recall", "f1", "iou")


@dataclass(frozen=True)
class Outcomes:
    predicted: Array  # [B, positions]; for a multilabel task [B, labels * positions]
    target: Array
    counts: Array  # [B, classes, 4]
    ties: int
    ignored: int


def outcomes(plan: Plan, preds: Array, target: Array | None, scores: str) -> Outcomes:
    """Raises ValueError for a bad batch. Without a target, only `predicted` and `ties` mean anything."""
    if target is None:
        ranked = plan.task == "multiclass" and scores != "labels"
        target = np.zeros(preds.shape[:1] + preds.shape[1 + ranked :], np.int32)
        plan = replace(plan, ignored=-1)
    count = 1 if plan.task == "binary" else len(plan.classes)
    reading = Reading(cast(Any, plan.task), count, 1, cast(Any, scores), ignore_index=plan.ignored)
    found = sample_outcomes(
        reading, preds, target, thresholds=(0.5 if scores == "labels" else plan.threshold,)
    )
    counts = np.stack([found.tp, found.fp, found.fn, found.tn], axis=-1, dtype=np.int64, casting="unsafe")
    return Outcomes(found.predicted, target, counts, found.ties, found.ignored)


def agreement(plan: Plan, baseline: Outcomes, candidate: Outcomes) -> Outcomes:
    """The candidate's outcomes, with the baseline's predictions as the labels."""
    rows = len(baseline.predicted), *[len(plan.classes)] * (plan.task == "multilabel"), -1
    return outcomes(
        replace(plan, ignored=-1),
        candidate.predicted.reshape(rows),
        baseline.predicted.reshape(rows),
        "labels",
    )


def shows_logits(plan: Plan, preds: Array, target: Array | None) -> bool:
    """Whether a score that counts lies outside the range of probabilities, as the metrics judge it."""
    low, high = np.array(PROBABILITY_RANGE, np.float64 if preds.dtype == np.float64 else np.float32)
    outside = (preds < low) | (preds > high)
    return bool((outside if target is None else outside & (target != plan.ignored)).any())


@cache
def _ratios_graph(averaging: Averaging, means: bool) -> bytes:
    graph = Graph()
    counts = {name: graph.input(name, np.float64, ["rows", "classes"]) for name in _OUTCOMES}
    found = {name: averaging.ratio(graph, "fbeta" if name == "f1" else name, counts) for name in RATIOS}
    if not means:
        return graph.serialize({name: found[name]["each"] for name in RATIOS})
    accuracy = replace(averaging, average="micro", pool_all=True).ratio(graph, "accuracy", counts)["mean"]
    return graph.serialize({"accuracy": accuracy} | {f"{name}_macro": found[name]["mean"] for name in RATIOS})


def ratios(counts: Array, task: str, left_out: int | None, *, means: bool) -> dict[str, Array]:
    """From [rows, classes, 4]: each class's ratios [rows, classes], or accuracy and the macro means [rows]."""
    averaging = Averaging(
        counts.shape[1], "macro", task != "multilabel", () if left_out is None else (left_out,)
    )
    session = shared_session(_ratios_graph(averaging, means))
    feeds = {name: np.ascontiguousarray(counts[..., at], np.float64) for at, name in enumerate(_OUTCOMES)}
    return {
        port.name: value for port, value in zip(session.get_outputs(), session.run(None, feeds), strict=True)
    }


def provider(device: Device) -> str:
    """The provider that takes a metric graph which is sent to `device`."""
    return str(shared_session(_ratios_graph(Averaging(1), False), device).get_providers()[0])
