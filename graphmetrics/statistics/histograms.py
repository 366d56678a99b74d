"""Score histograms, which give every curve: at fixed thresholds, or in buckets that follow the data."""

from dataclasses import dataclass

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.counts import add, cells
from graphmetrics.statistics.edges import bucket, logit_splits
from graphmetrics.statistics.statistic import SAW_LOGITS, UNCLIPPED, LinkedStatistic, Slot, State

# Raw scores are resolved relative to their size down to about this, and evenly below it.
_UNIT = np.float64(2.0**-12)
# Up to this many, going over every bucket costs less than a second segment sum of a large batch.
_FEW_BUCKETS = 2**12
# The buckets of one part of a summary. Each part has its own nodes, which take time to link.
_PART, _MOST_PARTS = 2**17, 16


@dataclass(frozen=True)
class Histogram(LinkedStatistic):
    """Counts `[L, 2, B]` by label, truth and bucket. `pooled` puts all labels into one."""

    pooled: bool = False

    scale_matters = True

    @property
    def labels(self) -> int:
        return 1 if self.pooled else self.count

    def parts(self, graph: Graph, state: State) -> list[State]:
        """The state in runs of labels, so that a summary's working tensors stay small."""
        return [state]

    def ordered(self, graph: Graph, state: State, *, as_scores: bool = False) -> tuple[Value, Value]:
        """Float64 counts from the lowest bucket up, and each bucket's lower edge as a probability.

        With `as_scores`, the edges of a stream of logits are logits. Scores of no known kind stay as given.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class FixedHistogram(Histogram):
    """One more bucket than the sorted `thresholds`. A score on a threshold is above it if `inclusive`."""

    thresholds: tuple[float, ...] = ()
    inclusive: bool = False
    label_weights: tuple[float, ...] | None = None

    def scale_slots(self) -> dict[str, Slot]:
        shape = self.labels, 2, len(self.thresholds) + 1
        return {"counts": Slot(shape, "reals" if self.label_weights else "counts", scattered=True)}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, counts, (scores, truth, _) = batch.graph, state["counts"], batch.columns
        if logits and batch.multiclass:
            scores = graph.step("OneVsRest", scores)
        weight, size = batch.column_weight(counts.dtype), len(self.thresholds) + 1
        if self.label_weights:
            weight = graph.step("Multiply", weight, batch.per_label(np.array(self.label_weights)))
        shared = (
            batch.bounded and batch.feed.bulk and not batch.multiclass and self.labels * size <= _FEW_BUCKETS
        )
        splits = logit_splits(self.thresholds, inclusive=self.inclusive) if shared else None
        found = bucket(graph, scores, self.thresholds, logits=logits and not splits, inclusive=self.inclusive)
        if not splits:
            where = cells(batch, found, truth, self.labels, size)
            return {"counts": add(batch, counts, self.scale_slots()["counts"], where, weight)}
        # One segment sum serves both scales: it counts each bucket in halves, split at a logit's edge.
        first, edges = splits
        found = graph.step("Bisect", found, graph.cast(scores, np.float32), edges, np.int32(size))
        where = cells(batch, found, truth, self.labels, 2 * size)
        samples = (graph.reshape(each, -1) for each in (where, weight))
        halves = graph.step("SegmentSum", np.zeros(self.labels * 4 * size, counts.dtype), *samples)
        into = np.minimum([first, first + 1], size - 1) if logits else np.tile(np.arange(size), 2)
        into = np.add.outer(np.arange(2 * self.labels) * size, into).reshape(-1)
        return {"counts": graph.step("SegmentSum", counts, into, halves)}

    def ordered(self, graph: Graph, state: State, *, as_scores: bool = False) -> tuple[Value, Value]:
        edges = graph.value(np.array([[0, *self.thresholds]]))
        if as_scores:
            edges = graph.step("Choose", state[SAW_LOGITS], graph.step("LogOdds", edges), edges)
        return graph.cast(state["counts"], float), edges


@dataclass(frozen=True)
class AdaptiveHistogram(Histogram):
    """See `graphmetrics.modules.adaptive`."""

    @property
    def only_ranks(self) -> bool:
        # Multiclass logits rank as their softmax would.
        return self.reading.task != "multiclass"

    @property
    def buckets(self) -> int:
        """131,072 for one label, falling to 2,048: 1,000 classes on both scales then take 66 MB."""
        if self.labels > 4096:
            return 512
        return max(2**11, 2**17 >> (self.labels - 1).bit_length())

    def scale_slots(self) -> dict[str, Slot]:
        return {
            "counts": Slot((self.labels, 2, self.buckets + 2), scattered=True),
            "reach": Slot((2, self.labels), "reals"),
        }

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, counts, (scores, truth, keep) = batch.graph, state["counts"], batch.columns
        if not logits:
            log_scale = graph.step("LogOdds", graph.cast(scores, float))
        elif batch.multiclass:
            log_scale = graph.step("OneVsRest", scores)
        else:
            log_scale = graph.step("SignedLog", graph.cast(scores, float), _UNIT)
        position, finite = graph.steps("Position", log_scale).values()
        ends = graph.steps("Reach", position, graph.step("Both", keep, finite)).values()
        seen = graph.reshape(graph.concatenate(*map(batch.max_by_label, ends)), 2, -1)
        if self.pooled:
            seen = graph.reshape(graph.step("MaxPlanes", graph.reshape(seen, 1, 2, -1)), 2, 1)
        reach = batch.unless_refused(graph.step("Maximum", state["reach"], seen), state["reach"])
        width, first = self._grid(graph, reach).values()
        found = graph.step(
            "RingBucket", position, finite, *map(batch.per_label, (width, first)), np.float64(self.buckets)
        )
        moved, changes = self._moves(graph, state, width)
        where = graph.concatenate(
            moved, batch.label_major(cells(batch, found, truth, self.labels, self.buckets + 2))
        )
        amounts = graph.concatenate(changes, batch.label_major(batch.column_weight(counts.dtype)))
        return {"counts": graph.step("SegmentSum", counts, where, amounts), "reach": reach}

    def scale_merge(self, graph: Graph, first: State, second: State) -> State:
        reach = graph.step("Maximum", first["reach"], second["reach"])
        width = self._grid(graph, reach)["width"]
        both = (graph.step("SegmentSum", s["counts"], *self._moves(graph, s, width)) for s in (first, second))
        return {"counts": graph.step("Add", *both), "reach": reach}

    def parts(self, graph: Graph, state: State) -> list[State]:
        count = min(self.labels * self.buckets // _PART, _MOST_PARTS)
        if count < 2:
            return [state]
        runs = np.array_split(np.arange(self.labels, dtype=np.int64), count)
        return [state | graph.steps("SomeLabels", state["counts"], state["reach"], run) for run in runs]

    def ordered(self, graph: Graph, state: State, *, as_scores: bool = False) -> tuple[Value, Value]:
        grid = self._grid(graph, state["reach"]).values()
        counts = graph.cast(state["counts"], float)
        counts, log_scale = graph.steps("Unroll", counts, *grid, np.float64(self.buckets)).values()
        scores = log_scale if self.reading.task == "multiclass" else graph.step("SignedExp", log_scale, _UNIT)
        if not as_scores:
            scores = graph.step("Choose", state[SAW_LOGITS], graph.step("Sigmoid", scores), scores)
        return counts, graph.step("Choose", state[UNCLIPPED], scores, graph.step("Sigmoid", log_scale))

    def _grid(self, graph: Graph, reach: Value) -> dict[str, Value]:
        return graph.steps("Grid", reach, np.float64(self.buckets))

    def _moves(self, graph: Graph, state: State, wider: Value) -> list[Value]:
        counts = graph.reshape(state["counts"], self.labels, 2, -1)
        grid = self._grid(graph, state["reach"]).values()
        return list(graph.steps("Widen", counts, *grid, wider, np.float64(self.buckets)).values())
