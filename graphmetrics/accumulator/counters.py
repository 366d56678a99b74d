"""One statistic's counts on a provider, in each of the two profiles.

A counter declines whatever it cannot count exactly, bad batches included. The CPU then counts or refuses it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.accumulator.arrays import Array, weighed
from graphmetrics.accumulator.device_graphs import DeviceGraph, DeviceState, open_exact
from graphmetrics.accumulator.trials import Feeds, Trials, held_as
from graphmetrics.accumulator.updater import merged
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.resident import Resident, Tensor, on_host, run_resident
from graphmetrics.runtime.session import CPU, Device, Refused, shared_session
from graphmetrics.statistics import npu
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.histograms import FixedHistogram
from graphmetrics.statistics.inputs import Dims
from graphmetrics.statistics.programs import Form, Held, form_of
from graphmetrics.statistics.reading import Layout, Reading, holds_indices, layout_of
from graphmetrics.statistics.statistic import LinkedStatistic

# Every shape is compiled anew, so batches are padded or split to one of a few sizes.
_ROWS = 32, 256, 4096, 32768
# The most entries in one intermediate tensor. WebGPU binds 128 MiB at most.
_LARGEST = 2**24

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_DOUBTED = "the provider's check took a value for bad"


class Declined(Exception):
    """The message is the reason, for reports."""


class DeviceCounts(NamedTuple):
    """All that a counter holds. `state` is on the device, and `spilled` has left it to make room."""

    graph: DeviceGraph | None = None
    state: DeviceState | None = None
    added: int = 0
    weighted: bool = False
    spilled: Arrays | None = None

    def totals(self) -> Arrays | None:
        if self.graph is None or self.state is None:
            return self.spilled
        fetched = self.graph.fetch(self.state)
        return fetched if self.spilled is None else merged(self.graph.statistic, self.spilled, fetched)

    def after(self, graph: DeviceGraph, feeds: Feeds) -> "DeviceCounts":
        state = graph.run(self.state or graph.zeros(), feeds)
        if state is None:
            raise Declined(_DOUBTED)
        return self._replace(graph=graph, state=state)


class Counter:
    def __init__(self, statistic: LinkedStatistic, device: Device) -> None:
        self.statistic, self.device = statistic, device
        self.progress = DeviceCounts()

    def propose(self, preds: Tensor, target: Tensor, weight: Any) -> DeviceCounts:
        """The progress with this batch counted. Nothing changes until the caller stores it."""
        raise NotImplementedError

    def trials(self, preds: Dims, target: Dims) -> Trials:
        """The checks that the provider must pass before it counts batches of these shapes."""
        raise NotImplementedError


def counter_for(statistic: LinkedStatistic, device: Device) -> Counter:
    """Raises `Declined` for a statistic that the provider's profile does not cover."""
    if not isinstance(statistic.inputs, Reading):
        raise Declined("this metric has no known answers to check a provider with")
    return (ExactCounter if device.kind.profile == "exact" else NpuCounter)(statistic, device)


class ExactCounter(Counter):
    """Takes the batch as it is, wherever it lies."""

    def propose(self, preds: Tensor, target: Tensor, weight: Any) -> DeviceCounts:
        progress, feeds = self.progress, {"preds": preds, "target": target}
        form = form_of([self.statistic], feeds)
        if weight is not None:
            form, weights = weighed(form, feeds, weight)
            feeds["weight"] = weights.reshape(-1)
            if not progress.weighted:
                progress = DeviceCounts(weighted=True, spilled=progress.totals())
        graph = open_exact(Held(self.statistic, progress.weighted), form, self.device)
        self.trials(preds.shape, target.shape).require_exact()
        return progress.after(graph, feeds)

    def trials(self, preds: Dims, target: Dims) -> Trials:
        layout = layout_of(self.statistic.reading, preds, target)
        return _exact_trials(self.statistic, self.device, layout.count, layout.spatial)


@lru_cache(maxsize=64)
def _exact_trials(statistic: LinkedStatistic, device: Device, count: int, spatial: bool) -> Trials:
    reading = replace(statistic.reading, class_axis=1, ignore_index=None)
    positions = (max(2, min(2100, 2**18 // count)), *((3,) if spatial else ()))
    preds, target = _shapes(reading, count, positions, indices=reading.scores == "labels")
    ports = ("preds", _FLOAT32, len(preds)), ("target", _INT32, len(target))
    form = Form(((reading, layout_of(reading, preds, target)),), ports, Feed())
    graph = open_exact(Held(replace(statistic, inputs=reading)), form, device)
    return Trials(graph, preds, _FLOAT32, target)


class NpuCounter(Counter):
    """Labels are narrowed on the host, where 64 bits can still be checked. Scores on a GPU stay there."""

    def __init__(self, statistic: LinkedStatistic, device: Device) -> None:
        super().__init__(statistic, device)
        if reason := npu.uncovered(statistic):
            raise Declined(reason)
        by_column = isinstance(statistic, FixedHistogram)
        entries = statistic.count if by_column or statistic.reading.task == "multilabel" else 1
        one_hot = 1 if device.kind.scatters else max(npu.cells(statistic) // 64, 64)
        compared = len(statistic.thresholds) if isinstance(statistic, FixedHistogram) else 1
        self._row_size = max(statistic.count, entries * max(one_hot, compared))
        if self._row_size > _LARGEST // 4:
            raise Declined("it has too many classes and thresholds for the npu profile")

    def propose(self, preds: Tensor, target: Tensor, weight: Any) -> DeviceCounts:
        if weight is not None:
            raise Declined("the npu profile has no weights")
        reading = self.statistic.reading
        layout = layout_of(reading, preds.shape, target.shape)
        labels = _narrowed(reading, layout, preds.shape, on_host(target))
        if trials := self._resident_trials(preds, labels, layout):
            # The guard takes infinite logits for bad, which the host can bring within its limit.
            with suppress(Declined):
                return self._after(self.progress, trials, preds, labels)

        values, axis = on_host(preds), layout.preds_axis
        indices = holds_indices(reading, layout)
        trials = self.trials(preds.shape, target.shape)
        values = _as_indices(values) if indices else self._as_held(values, trials, on_host(target))
        values = _as_rows(values, axis)
        labels = _as_rows(labels, axis if reading.task == "multilabel" else None)
        progress = self.progress
        for piece in _padded(values, labels, trials.preds_shape[0]):
            progress = self._after(progress, trials, *piece)
        return progress

    def trials(self, preds: Dims, target: Dims) -> Trials:
        reading = self.statistic.reading
        layout = layout_of(reading, preds, target)
        indices = holds_indices(reading, layout)
        rows = prod(preds) // (1 if layout.preds_axis is None else layout.count)
        size = min(next((n for n in _ROWS if 2 * n >= rows), _ROWS[-1]), _LARGEST // 4 // self._row_size)
        preds, target = _shapes(reading, layout.count, (size,), indices=indices)
        return self._opened(1, preds, _INT32 if indices else _FLOAT32, target)

    def _resident_trials(self, preds: Tensor, labels: Array, layout: Layout) -> Trials | None:
        """The same for scores that the device can read where they lie. They are neither padded nor split."""
        reading = self.statistic.reading
        if (
            not isinstance(preds, Resident)
            or preds.memory != self.device.kind.memory
            or preds.memory == "cpu"
            or preds.dtype not in (np.float16, np.float32)
            or holds_indices(reading, layout)
            or preds.size // layout.count * self._row_size > _LARGEST
        ):
            return None
        try:
            trials = self._opened(reading.class_axis, preds.shape, preds.dtype, labels.shape)
        except Declined:
            return None
        if not (preds.dtype == np.float16 or trials.holds_float32):
            return None
        # A GPU may take subnormal scores for 0. Only the host can tell which a batch holds.
        session = shared_session(_clear_of_zero_graph(preds.dtype, preds.shape), self.device)
        clear = run_resident(session, self.device, {"preds": preds}, fetch=["clear"])["clear"]
        return trials if clear.host[0] else None

    def _opened(self, class_axis: int, preds: Dims, dtype: np.dtype[Any], target: Dims) -> Trials:
        reading = replace(self.statistic.reading, class_axis=class_axis, ignore_index=None)
        trials = _npu_trials(replace(self.statistic, inputs=reading), preds, dtype, target, self.device)
        if isinstance(trials, str):
            raise Declined(trials)
        return trials

    def _after(self, progress: DeviceCounts, trials: Trials, preds: Tensor, labels: Array) -> DeviceCounts:
        trials.require_exact()
        more = npu.most_added(self.statistic, preds.shape, labels.shape)
        if progress.added + more > npu.CAPACITY:
            progress = DeviceCounts(spilled=progress.totals())
        progress = progress.after(trials.graph, {"preds": preds, "target": labels})
        return progress._replace(added=progress.added + more)

    def _as_held(self, scores: Array, trials: Trials, target: Array) -> Array:
        """The scores in the device's precision, provided that the rounding changes no count."""
        exact = scores.astype(np.promote_types(scores.dtype, np.float32), copy=False)
        held = held_as(exact, np.float16)
        if np.array_equal(held, exact):
            return held
        if np.isnan(exact).any():
            raise Declined(_DOUBTED)
        if trials.holds_float32:
            held = held_as(exact, np.float32)
            if np.array_equal(held, exact):
                return held
        form = form_of([self.statistic], {"preds": exact, "target": target})
        witness = open_exact(Held(self.statistic), form, CPU)
        right, rounded = (
            witness.fetch(state) if (state := witness.run(witness.zeros(), feeds)) else None
            for feeds in ({"preds": each.astype(exact.dtype), "target": target} for each in (exact, held))
        )
        if not right or not rounded or not all(np.array_equal(right[n], rounded[n]) for n in right):
            precision = "float32" if trials.holds_float32 else "fp16"
            raise Declined(f"rounding the scores to the provider's {precision} would change a count")
        return held


@lru_cache(maxsize=64)
def _npu_trials(
    statistic: LinkedStatistic, preds: Dims, dtype: np.dtype[Any], target: Dims, device: Device
) -> Trials | str:
    """Or why the provider refuses the graph, which is remembered too."""
    shapes = {"preds": preds, "target": target}
    model = npu.npu_graph({"": statistic}, shapes, dtype, scatters=device.kind.scatters)
    try:
        return Trials(DeviceGraph(statistic, model, device), preds, dtype, target)
    except Refused as refusal:
        return str(refusal)


def _shapes(reading: Reading, count: int, positions: Dims, *, indices: bool) -> tuple[Dims, Dims]:
    """Those of `preds` and `target`, with the classes on axis 1."""
    scores = (positions[0], count, *positions[1:])
    if reading.task == "multiclass":
        return positions if indices else scores, positions
    return (positions, positions) if reading.task == "binary" else (scores, scores)


def _narrowed(reading: Reading, layout: Layout, preds: Dims, target: Array) -> Array:
    """Int32 labels, shaped as `preds` less a multiclass reading's class axis. Ignored ones become padding."""
    good, labels, keep = shared_session(_labels_graph(reading, layout, target.dtype), CPU).run(
        None, {"target": target}
    )
    if not good.all():
        raise Declined(_DOUBTED)
    labels = np.where(keep, labels, np.int32(npu.PADDING))
    if (axis := layout.preds_axis) is None:
        return labels.reshape(preds)
    positions = preds[:axis] + preds[axis + 1 :]
    if reading.task == "multiclass":
        return labels.reshape(positions)
    return np.ascontiguousarray(np.moveaxis(labels.reshape(preds[0], -1, *positions[1:]), 1, axis))


@lru_cache(maxsize=64)
def _labels_graph(reading: Reading, layout: Layout, dtype: np.dtype[Any]) -> bytes:
    graph = Graph()
    target = graph.input("target", dtype, [f"axis{n}" for n in range(layout.target_rank)])
    # None of the results reads the scores, so they need not be an input.
    batch = Batch(graph, reading, layout, Feed(), Value("preds", _FLOAT32), target, None)
    return graph.serialize({"good": batch.checks[0].good, "labels": batch.target, "keep": batch.keep})


@lru_cache(maxsize=64)
def _clear_of_zero_graph(dtype: np.dtype[Any], shape: Dims) -> bytes:
    graph, tiny = Graph(), np.float32(np.finfo(dtype).tiny)
    scores = graph.cast(graph.input("preds", dtype, shape), np.float32)
    sides = (graph.step("Exceeds", scores, edge) for edge in (-tiny, tiny))
    clear = graph.cast(graph.step("Matches", *sides), bool)
    return graph.serialize({"clear": graph.step("Every", clear)})


def _as_indices(preds: Array) -> Array:
    with np.errstate(invalid="ignore"):
        indices = preds.astype(np.int32)
    if not np.array_equal(indices, preds):
        raise Declined(_DOUBTED)
    return indices


def _as_rows(values: Array, axis: int | None) -> Array:
    return (
        values.reshape(-1) if axis is None else np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    )


def _padded(preds: Array, labels: Array, rows: int) -> Iterator[tuple[Array, Array]]:
    for start in range(0, len(preds), rows):
        yield (
            _filled(preds[start : start + rows], rows, 0),
            _filled(labels[start : start + rows], rows, npu.PADDING),
        )


def _filled(values: Array, rows: int, filler: int) -> Array:
    if len(values) == rows:
        return np.ascontiguousarray(values)
    whole = np.full((rows, *values.shape[1:]), filler, values.dtype)
    whole[: len(values)] = values
    return whole
