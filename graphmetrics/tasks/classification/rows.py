"""Each sample's decisions, and how a list describes them."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.graphs.link import Graph
from graphmetrics.metrics.rows import FN, FP, TN, TP
from graphmetrics.runtime.steps import run_graph
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import Arrays, Json

RATIOS = "precision", "recall", "f1", "iou"
MEANS = tuple(f"{name}_macro" for name in RATIOS)

_COUNTS = {"tp": TP, "fp": FP, "fn": FN, "tn": TN}
_LISTED_LABELS = 8


def ratios(names: tuple[str, ...], exclusive: bool, left_out: int | None, counts: Array) -> Arrays:
    """From `[R, C, 4]` counts: any of `RATIOS`, `[R, C]`, and of `MEANS` and "accuracy", `[R]`."""
    if not names:
        return {}
    feeds = {name: np.ascontiguousarray(counts[..., at], np.float64) for name, at in _COUNTS.items()}
    return run_graph(_ratios_graph(names, counts.shape[1], exclusive, left_out), feeds)


@lru_cache(maxsize=64)
def _ratios_graph(names: tuple[str, ...], count: int, exclusive: bool, left_out: int | None) -> bytes:
    graph, out = Graph(), () if left_out is None else (left_out,)
    counts = {key: graph.input(key, np.float64, ["rows", count]) for key in _COUNTS}
    found = {}
    for name in names:
        ratio, _, mean = name.replace("f1", "fbeta").partition("_")
        pooled = ratio == "accuracy"
        averaging = Averaging(count, "micro" if pooled else "macro", exclusive, out, pool_all=pooled)
        found[name] = averaging.ratio(graph, ratio, counts)["mean" if mean or pooled else "each"]
    return graph.serialize(found)


def mistakes(decisions: Array, *, exclusive: bool) -> Array:
    """`[B, C]`. Where classes exclude each other, each mistake is one class's fn and another's fp."""
    return decisions[..., FN] if exclusive else decisions[..., FN] + decisions[..., FP]


def describer(
    classes: Sequence[str], exclusive: bool, roles: Sequence[str], found: Sequence[Arrays], target: Target
) -> Callable[[int], Json]:
    """Of samples with one class, or one set of labels."""

    def listed(marks: Array) -> str:
        at = np.flatnonzero(marks)
        return ", ".join(classes[each] for each in at[:_LISTED_LABELS]) + ", ..." * (len(at) > _LISTED_LABELS)

    def names(value: Array) -> str:
        if exclusive:  # an index, or a one-hot row
            return classes[int(value.item() if value.size == 1 else value.argmax())]
        return listed(value == 1)

    def describe(row: int) -> Json:
        shown = {} if target.labels is None else {"label": names(target.labels[row])}
        shown |= {role: names(each["predicted"][row]) for role, each in zip(roles, found, strict=True)}
        if not exclusive and target.labels is not None:
            last = found[-1]["decisions"][row]
            shown |= {"missed": listed(last[:, FN]), "extra": listed(last[:, FP])}
        return shown

    return describe


def counted_values(preds: Array, counted: Array, target: Target) -> Array:
    """One model's outputs as vectors, with 0 where the label is ignored. `counted` is `[B, ...]`."""
    if target.centres is not None and target.labels is not None:
        counted = counted.reshape(len(preds), -1, *target.labels.shape[-2:])
        for axis, centres in zip((-2, -1), target.centres, strict=True):
            nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(preds.shape[axis]) + 0.5)
            counted = counted.take(nearest, axis)
    counted = counted.reshape(len(preds), 1, -1)
    values = np.where(counted, preds.reshape(len(preds), -1, counted.shape[2]), 0)
    return values.reshape(len(preds), -1)[counted.any((1, 2))]
