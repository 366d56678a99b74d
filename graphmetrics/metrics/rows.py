"""A row for each sample, from the run that updates the metrics; and a metric's value from sums of rows.

A block is float64 `[B, ...]`, and rows add up over samples. They also add up over strips of one sample's
positions, unless the statistic is not `pointwise`: per-image means, exact matches, and whole vectors.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from graphmetrics.accumulator.arrays import Array, as_array, keyed_ports
from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.cpu import CpuAccumulator
from graphmetrics.accumulator.updater import held_in
from graphmetrics.graphs.link import Graph
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.metric import Metric
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device, shared_session
from graphmetrics.statistics.counts import (
    OUTCOMES,
    ClassCounts,
    Decisions,
    LabelCounts,
    PairCounts,
    SampleCounts,
)
from graphmetrics.statistics.programs import Held, form_of, update_graph
from graphmetrics.statistics.rows import GatheredRows, WantedRows
from graphmetrics.statistics.statistic import LinkedStatistic

TP, FP, FN, TN = range(4)

_RESERVED = "decisions", "predicted", "ties", "ignored", "ranges"


class RowCounter:
    """Updates `metrics`, and gives the blocks that `blocks` names. With `decisions` it also gives:

    - "decisions", `[B, C, 4]`: tp, fp, fn and tn. A binary task has two classes, negative then positive.
    - "predicted", int32 `[B, positions]` or for several labels `[B, L * positions]`; -1 where ignored.
    - "ties" and "ignored", int64 `[1]`, for the whole batch.
    - With `ranges`, "ranges", int64 `[6]`: those of `CountRanges`, then not 0 if a score is no probability.

    With `details`, the first member keeps records, and only these are given:

    - "kinds", int8 `[B, N]`: each detection's index into `graphs.KINDS`, or -1 for padding.
    - "matched_scores", `[B, M]`: that of each truth's detection; -inf for none, NaN if it does not count.
    - "cut", int64 `[B]`: how many detections lie past the limit of their class.

    What depends on the kind of "auto" scores comes as "probabilities.NAME" and "logits.NAME". The former may
    be missing once the stream has shown logits. An empty batch gives nothing.
    """

    def __init__(
        self,
        metrics: MetricCollection | None,
        decisions: Decisions | None,
        *,
        ranges: bool = False,
        details: bool = False,
    ) -> None:
        self._details = details
        self._metrics, self._decisions, self._ranges = metrics, decisions, ranges
        # Holds no state. It checks, and gives the rows where there are no metrics.
        threads = [metric.threads or 0 for metric in metrics.members.values()] if metrics else [0]
        kind: Callable[..., Accumulator] = CpuAccumulator
        if metrics and any(m._statistic and m.statistic.keeps_records for m in metrics.members.values()):
            from graphmetrics.accumulator.recorder import Recorder as kind
        self._beside = kind([], [], Device(threads=max(threads) or None))
        self._last: tuple[list[LinkedStatistic], WantedRows, WantedRows] | None = None

    def update(self, preds: Any, target: Any) -> Arrays:
        """Counts all of the batch, or raises `ValueError` and counts none."""
        rows = GatheredRows(self._wanted(preds)[1])
        (self._metrics._update if self._metrics else self._beside.update)(preds, target, None, rows)
        return {name: _packed(fields) for name, fields in rows.fields().items()}

    def check(self, preds: Any, target: Any) -> None:
        """Raises as `update` would, but for an index that only a custom metric's own step finds wrong."""
        statistics, wanted, nothing = self._wanted(preds)
        self._beside.update(preds, target, None, GatheredRows(nothing))
        if not keyed_ports(statistics) and (scores := as_array("preds", preds)).size:
            # Linking refuses a form that a statistic cannot count.
            form = form_of(wanted.statistics, {"preds": scores, "target": as_array("target", target)})
            update_graph(tuple(map(Held, statistics)), form)

    def _wanted(self, preds: Any) -> tuple[list[LinkedStatistic], WantedRows, WantedRows]:
        """The members' statistics, the rows of an update, and those of a check."""
        members = {
            key: metric.resized(metric.size_in(tuple(np.shape(preds)))) if metric.waits_for_shape else metric
            for key, metric in (self._metrics.members if self._metrics else {}).items()
        }
        statistics = [metric.statistic for metric in members.values()]
        if self._last is None or self._last[0] != statistics:
            sources = _sources(members, self._decisions)[1]
            read = *statistics, *sources.values()
            self._last = (
                statistics,
                _wanted_rows(read, tuple(sources.items()), self._decisions, self._ranges, self._details),
                _wanted_rows(read, ()),
            )
        return self._last


@lru_cache(maxsize=64)
def _wanted_rows(read: tuple[LinkedStatistic, ...], sources: tuple[Any, ...], *options: Any) -> WantedRows:
    """One object for equal wishes, so that the graphs linked for it serve again."""
    return WantedRows(read, dict(sources), *options)


def blocks(metrics: MetricCollection | None, decisions: Decisions | None) -> dict[str, str]:
    """The name of the block of each member that has rows: "decisions", or the key of its first member."""
    return _sources(dict(metrics.members) if metrics else {}, decisions)[0]


def from_rows(metric: Metric, rows: Array) -> tuple[Array, Array | None]:
    """From R sums of rows, the values `[R]`; and `[R, C]` where the metric's figure has an axis.

    R2 and Pearson's r are NaN where the values lie so far from 0 that under six digits are left.
    """
    source = metric.row_statistic
    if source is None:
        raise ValueError(f"{metric.name} has no rows")
    if isinstance(source, SampleCounts):
        fields = list(np.moveaxis(rows[:, -1:] if source.count == 1 else rows, -1, 0))
    else:
        fields = np.split(rows, np.cumsum(list(source.row_widths.values()))[:-1], 1)
    feeds = {n: np.ascontiguousarray(f, float) for n, f in zip(source.row_widths, fields, strict=True)}
    graph = metric.linked("rows", lambda: _summary_graph(metric, source))
    value, *each = shared_session(graph, seldom=rows.size > 2**20).run(None, feeds)
    return value, each[0] if each else None


def decision_counts(metric: Metric) -> Array | None:
    """`[C, 4]`, as the sum of "decisions", for a metric that counts top-1 or thresholded decisions."""
    statistic = metric.statistic
    if not isinstance(statistic, ClassCounts | LabelCounts | PairCounts) or statistic.top_k != 1:
        return None
    graph, state = Graph(), metric.snapshot()
    held = held_in(statistic, state)
    decided = statistic.decided(graph, held.declare(graph, "", working=False), statistic.scale_of(state))
    outcomes = statistic.outcomes(graph, decided)
    if statistic.count == 1:
        outcomes = graph.steps("BothClasses", *outcomes.values())
    counts = np.stack(shared_session(graph.serialize(outcomes), seldom=True).run(None, state), -1)
    return counts if held.weighted else counts.astype(np.int64)


def _sources(
    members: dict[str, Metric], decisions: Decisions | None
) -> tuple[dict[str, str], dict[str, LinkedStatistic]]:
    """Each member's block, and each block's statistic."""
    names: dict[LinkedStatistic, str] = {}
    if decisions:
        names[SampleCounts(decisions.reading, decisions.thresholds, decisions.top_k)] = "decisions"
    found = {}
    for key, metric in members.items():
        if (source := metric.row_statistic) is None:
            continue
        if decisions and isinstance(source, SampleCounts) and _deciding(source) == _deciding(decisions):
            found[key] = "decisions"
        else:
            found[key] = names.setdefault(source, f"{key}_" if key in _RESERVED else key)
    return found, {name: source for source, name in names.items()}


def _deciding(counts: Decisions) -> tuple[Any, ...]:
    """Equal for those that make the same decisions."""
    if counts.multiclass and counts.reading.scores != "labels":
        return replace(counts.reading, scores="auto"), counts.top_k
    return counts.reading, counts.top_k, None if counts.multiclass else counts.thresholds


def _packed(fields: Arrays) -> Array:
    if tuple(fields) == OUTCOMES:
        return np.stack(list(fields.values()), -1)
    if "positions" in fields:
        return fields["positions"].reshape(len(fields["positions"]), -1)
    if "each" in fields:
        return fields["each"]
    return fields[""] if "" in fields else np.concatenate(list(fields.values()), 1)


def _summary_graph(metric: Metric, source: LinkedStatistic) -> bytes:
    graph = Graph()
    rows = {name: graph.input(name, float, ["rows", f"{name}_width"]) for name in source.row_widths}
    results = metric.summarize(graph, source.state_of_rows(graph, rows))
    figure = metric.figure("")
    if figure is None or figure.axis is None:
        return graph.serialize({"value": results["value"]})
    mean = results.get("mean") or graph.steps("Average", results["value"], np.ones(1), np.ones(1))["mean"]
    return graph.serialize({"value": mean, "each": results["value"]})
