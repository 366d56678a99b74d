"""Inputs that accelerators get wrong. A provider must give the CPU's state on them, with the same graph."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from graphmetrics.accumulator.arrays import Array
from graphmetrics.accumulator.device_graphs import DeviceGraph, DeviceState
from graphmetrics.graphs import NPU_SCORE_LIMIT, PROBABILITY_RANGE
from graphmetrics.runtime.resident import Tensor
from graphmetrics.statistics.edges import edges
from graphmetrics.statistics.inputs import Dims
from graphmetrics.statistics.npu import CAPACITY, PADDING, most_added
from graphmetrics.statistics.reading import holds_indices, layout_of

_FEWEST_SAMPLES = 64
_MOST_RUNS = 32
_INFINITE = [-np.inf], [np.inf], [-np.inf, -np.inf, 0.5, np.inf]

Feeds = dict[str, Tensor]


class Trials:
    """For a graph that takes `preds` of this shape and dtype, and int32 labels."""

    def __init__(self, graph: DeviceGraph, preds: Dims, dtype: np.dtype[Any], target: Dims) -> None:
        self.graph, self._reference = graph, graph.on_cpu()
        self.preds_shape, self._dtype, self._target = preds, dtype, target
        self._reading = graph.statistic.reading
        layout = layout_of(self._reading, preds, target)
        self._indices = holds_indices(self._reading, layout)
        self._classes = layout.count if self._reading.task == "multiclass" else 2
        self._is_npu = graph.device.kind.profile == "npu"
        self._random = np.random.default_rng(0)

    @cached_property
    def results(self) -> dict[str, bool]:
        """Whether each trial was exact. Their scores are ones that the profile promises to hold."""
        room = CAPACITY - most_added(self.graph.statistic, self.preds_shape, self._target)
        starts = [0, max(room - 1, 0)] if self._is_npu else [0, *(2**bits - 1 for bits in (24, 31, 32, 51))]
        results = {
            "duplicates": all(self._agrees([self._same(0.75)], start) for start in starts),
            "ties": self._agrees(self._drawn([0.25, 0.5])),
            "edges": self._edges_agree(np.float16 if self._is_npu else np.float32),
            "bad input": all(self._agrees([feeds]) for feeds in self._bad()),
        }
        if not self._is_npu:  # that profile has no adaptive buckets, and is given no infinite score
            # Wider buckets take counts out of cells. CUDA before 1.30 can add negative integers wrongly.
            results["widening"] = self._agrees(chain(self._drawn([0.5, 0.51]), self._drawn([0.01, 0.99])))
            results["infinities"] = all(self._agrees(self._drawn(pool)) for pool in _INFINITE)
        return results

    @cached_property
    def holds_float32(self) -> bool:
        """Whether scores are compared in float32. If not, only those that fp16 holds are safe."""
        return self._dtype != np.float16 and self._edges_agree(np.float32)

    def require_exact(self) -> None:
        if failed := [name for name, exact in self.results.items() if not exact]:
            device = self.graph.device
            raise ValueError(
                f"{device.name} miscounts {type(self.graph.statistic).__name__} on {' and '.join(failed)}, "
                "so it is not used. Count with the provider 'cpu' (`--metrics-provider cpu` leaves the model "
                "where it is), try a later onnxruntime, or run `graphmetrics doctor --provider "
                f"{device.provider}` to see what it does count"
            )

    def _edges_agree(self, precision: type[np.floating[Any]]) -> bool:
        """Scores on each edge and next to it. Each scale has runs of its own: one logit decides a stream."""
        thresholds = [0, 0.5, 1, *getattr(self.graph.statistic, "thresholds", ())]
        scales = [False, True] if self._reading.scores in ("auto", "logits") else [False]
        pools = [_around(edges(thresholds, np.dtype("float32"), logits=x), precision) for x in scales]
        pools.append(_around(np.array([0.5]), precision))  # near ties, for the top class
        if not self._is_npu:  # only that profile's scores are brought clear of subnormals first
            pools.append(np.array([0, 1e-41, 2e-41]))
        ends = _around(np.array(PROBABILITY_RANGE), precision)
        judged = self._reading.scores == "checked" or self.graph.statistic.undecided
        return all(self._agrees(self._drawn(pool)) for pool in pools) and all(
            self._agrees([self._same(score)]) for score in (ends if judged else ())
        )

    def _agrees(self, batches: Iterable[Feeds], start: int = 0) -> bool:
        """`start` is the count in every cell beforehand."""
        graphs = self.graph, self._reference
        states: list[DeviceState | None] = [self._filled(start)] * 2
        for feeds in batches:
            states = [state and graph.run(state, feeds) for graph, state in zip(graphs, states, strict=True)]
        if states[0] is None or states[1] is None:
            return states[0] is states[1]
        got, wanted = self.graph.fetch(states[0]), self._reference.fetch(states[1])
        return all(
            np.array_equal(got[name], array)
            if array.dtype.kind == "i"
            else np.allclose(got[name], array, rtol=1e-9, atol=1e-9, equal_nan=True)
            for name, array in wanted.items()
        )

    def _filled(self, count: int) -> DeviceState:
        slots = self.graph.statistic.slots()
        return {
            name: np.full(zeros.shape, count * (slots[name].holds == "counts"), zeros.dtype)
            for name, zeros in self.graph.zeros().items()
        }

    def _same(self, score: float) -> dict[str, Any]:
        last = self._classes - 1
        preds = np.full(self.preds_shape, last if self._indices else score, self._dtype)
        return {"preds": preds, "target": np.full(self._target, last, np.int32)}

    def _drawn(self, scores: Array | list[float]) -> Iterator[Feeds]:
        """Every score in turn, as far as a few runs reach, against random labels and padding."""
        size, samples = prod(self.preds_shape), prod(self._target)
        runs = min(max(-(-len(scores) // size), -(-_FEWEST_SAMPLES // samples)), _MOST_RUNS)
        pool = self._random.permutation(self._classes if self._indices else np.asarray(scores))
        drawn = self._random.permutation(np.resize(pool, runs * size)).astype(self._dtype)
        for preds in drawn.reshape(runs, *self.preds_shape):
            lowest = PADDING if self._is_npu else 0
            yield {"preds": preds, "target": self._random.integers(lowest, self._classes, self._target, "i4")}

    def _bad(self) -> Iterator[Feeds]:
        """One bad value among good ones, at either end of the batch."""
        wrong = [("preds", self._classes if self._indices else np.nan)]
        if self._reading.target == "classes":
            wrong += [("target", self._classes), ("target", -2)]
        for name, value in wrong:
            for at in (0, -1):
                feeds = self._same(0.5)
                feeds[name].flat[at] = value
                yield feeds


def held_as(scores: Array, precision: type[np.floating[Any]]) -> Array:
    """The nearest scores that are safe in that precision: neither subnormal nor past the guard's limit.

    Zero and the signs are kept, and so is NaN.
    """
    size = np.clip(np.abs(scores), np.finfo(precision).tiny, 0.99 * NPU_SCORE_LIMIT).astype(precision)
    return (np.sign(scores) * size).astype(np.float32)


def _around(values: Array, precision: type[np.floating[Any]]) -> Array:
    nearest = held_as(values, precision).astype(precision)
    beside = [np.nextafter(nearest, precision(end)) for end in (-np.inf, np.inf)]
    return np.unique(held_as(np.concatenate([nearest, *beside]), precision))
