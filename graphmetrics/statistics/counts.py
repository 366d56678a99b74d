"""Statistics of decisions: per-class counts, the confusion matrix, per-label counts and exact matches."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.edges import edges
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State

OUTCOMES = "tp", "fp", "fn", "tn"
_FEW_CLASSES = 32
_SIGNS = np.array([[1, -1, -1, 1], [0, 0, 1, -1], [0, 1, 0, -1], [0, 0, 0, 1]], float)


@dataclass(frozen=True)
class Decisions(LinkedStatistic):
    """Counts of hard decisions: the top class of a multiclass reading, else `score > threshold`."""

    thresholds: tuple[float, ...] = (0.5,)
    top_k: int = 1

    @property
    def multiclass(self) -> bool:
        return self.reading.task == "multiclass"

    @property
    def scale_matters(self) -> bool:
        # Logits and probabilities have the same top classes.
        return not self.multiclass

    @property
    def piece_factor(self) -> int:
        return min(max(4, self.count // 64), 16) if self.multiclass else 1

    def decide(self, batch: Batch, *, logits: bool) -> Value:
        if self.multiclass:
            return batch.prediction(self.top_k)
        return batch.graph.step(
            "Exceeds", batch.raw_scores, batch.per_label(self._edges(batch, logits=logits))
        )

    def _edges(self, batch: Batch, *, logits: bool) -> NDArray[Any]:
        edge = edges(self.thresholds, batch.raw_scores.dtype, logits=logits)
        # A probability is clipped to 1, so nothing is above that threshold.
        edge[np.array(self.thresholds) == 1] = np.inf
        return edge

    def by_sample(self, batch: Batch, *, logits: bool) -> State:
        """The outcomes of each sample, `[B, C]`."""
        samples = map(
            batch.per_sample, (self.decide(batch, logits=logits), batch.target, batch.weight(float))
        )
        if self.multiclass:
            return batch.graph.steps("ClassesByImage", *samples, np.zeros(self.count))
        return batch.graph.steps("LabelsByImage", *samples)

    def small_matrix(self, batch: Batch, dtype: np.dtype[Any]) -> Value | None:
        """The flat confusion matrix of a large batch of few classes, the quickest way to count one."""
        if not batch.feed.bulk or self.count > _FEW_CLASSES:
            return None
        graph, prediction = batch.graph, batch.prediction(self.top_k)
        if self.count == 2 and batch.feed.weight is None:
            return graph.cast(_summed(batch, prediction), dtype)
        samples = prediction, batch.target, batch.weight(dtype)
        return graph.step("CountPairs", np.zeros(self.count**2, dtype), *samples, np.int32(self.count))


@dataclass(frozen=True)
class ClassCounts(Decisions):
    """O(C) state: wrong and right predictions by the class labelled and by the class predicted."""

    def scale_slots(self) -> dict[str, Slot]:
        return dict.fromkeys(("labelled", "predicted"), Slot((2, self.count), scattered=True))

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        counts, dtype = (state["labelled"], state["predicted"]), state["labelled"].dtype
        if matrix := self.small_matrix(batch, dtype):
            square = batch.graph.reshape(matrix, self.count, -1)
            return batch.graph.steps("AddMatrix", *counts, square, np.eye(self.count, dtype=dtype))
        samples = self.decide(batch, logits=logits), batch.target, batch.weight(dtype)
        return batch.graph.steps("CountClasses", *counts, *samples, np.int32(self.count))

    def outcomes(self, graph: Graph, state: State) -> dict[str, Value]:
        return graph.steps("ClassOutcomes", *(graph.cast(state[name], float) for name in self.scale_slots()))


@dataclass(frozen=True)
class PairCounts(Decisions):
    """The confusion matrix."""

    def scale_slots(self) -> dict[str, Slot]:
        return {"counts": Slot((self.count, self.count), scattered=True)}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        if matrix := self.small_matrix(batch, state["counts"].dtype):
            return {"counts": batch.graph.step("Add", state["counts"], matrix)}
        samples = self.decide(batch, logits=logits), batch.target, batch.weight(state["counts"].dtype)
        return {"counts": batch.graph.step("CountPairs", state["counts"], *samples, np.int32(self.count))}

    def outcomes(self, graph: Graph, state: State) -> dict[str, Value]:
        return graph.steps(
            "MatrixOutcomes", graph.cast(state["counts"], float), np.arange(self.count)[:, None]
        )


@dataclass(frozen=True)
class LabelCounts(Decisions):
    """A 2 x 2 confusion matrix for each label."""

    scatters_weights = False
    piece_factor = 4

    def scale_slots(self) -> dict[str, Slot]:
        return {"counts": Slot((self.count, 2, 2), scattered=True)}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, counts, slot = batch.graph, state["counts"], self.scale_slots()["counts"]
        if not batch.feed.bulk:
            where = cells(batch, self.decide(batch, logits=logits), batch.target, self.count, 2)
            return {"counts": add(batch, counts, slot, where, batch.weight(counts.dtype))}

        def counted(batch: Batch, *, logits: bool) -> Value:
            return (_weighed if batch.feed.weight else _summed)(batch, self.decide(batch, logits=logits))

        if logits and batch.bounded:
            # Read as logits, most batches of probabilities lie wholly above the edge.
            (found,) = graph.branch(
                graph.step("AnyAtMost", batch.raw_scores, self._edges(batch, logits=True).max()),
                lambda inner: {"counts": counted(batch.inside(inner), logits=True)},
                graph.step("ChooseAll", counted(batch, logits=False), np.array([[0.0, 1], [0, 1]])),
            ).values()
        else:
            found = counted(batch, logits=logits)
        return {"counts": graph.step("Add", counts, graph.cast(found, counts.dtype))}

    def outcomes(self, graph: Graph, state: State) -> dict[str, Value]:
        return graph.steps("LabelOutcomes", graph.cast(state["counts"], float))


@dataclass(frozen=True)
class ExactCounts(Decisions):
    """Samples that are wrong somewhere, and samples that are right everywhere."""

    pointwise: ClassVar[bool] = False

    def scale_slots(self) -> dict[str, Slot]:
        return {"counts": Slot((2,), scattered=True)}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        judged = self._judged(batch, state["counts"].dtype, logits=logits)
        return {"counts": batch.graph.step("SegmentSum", state["counts"], *judged)}

    @property
    def row_widths(self) -> dict[str, int]:
        return {"counts": 2}

    def scale_rows(self, batch: Batch, *, logits: bool) -> State:
        judged = map(batch.by_sample, self._judged(batch, float, logits=logits))
        return {"counts": batch.graph.step("WrongAndRight", *judged)}

    def _judged(self, batch: Batch, dtype: DTypeLike, *, logits: bool) -> list[Value]:
        """Whether each sample is right, and its weight."""
        graph = batch.graph
        samples = [self.decide(batch, logits=logits), batch.target, batch.keep, batch.weight(dtype)]
        if self.multiclass and not batch.layout.spatial:
            return [graph.step("Matches", *samples[:2]), samples[3]]
        if self.multiclass:
            samples = [graph.reshape(batch.by_sample(flat), 0, -1) for flat in samples]
        return list(graph.steps("AllRight", *samples).values())


@dataclass(frozen=True)
class SampleCounts(Decisions):
    """Only rows: each sample's outcomes by class, or `pooled`. Unpooled, a binary task has two classes."""

    pooled: bool = False

    @property
    def row_widths(self) -> dict[str, int]:
        return dict.fromkeys(OUTCOMES, 1 if self.pooled else max(self.count, 2))

    def scale_rows(self, batch: Batch, *, logits: bool) -> State:
        graph = batch.graph
        if self.pooled and self.multiclass:
            right = graph.step("Matches", self.decide(batch, logits=logits), batch.target)
            counts = graph.step("WrongAndRight", *map(batch.by_sample, (right, batch.weight(float))))
            return graph.steps("PooledByImage", counts, np.float64(self.count))
        outcomes = self.by_sample(batch, logits=logits)
        if self.pooled:
            return {name: graph.step("Pool", counts) for name, counts in outcomes.items()}
        return graph.steps("BothClasses", *outcomes.values()) if self.count == 1 else outcomes


def _summed(batch: Batch, decision: Value) -> Value:
    """Unweighted 2 x 2 counts as sums of zeros and ones, several times faster than a segment sum."""
    # An exported graph does not know that its batches stay below the 2^24 that float32 counts to.
    graph, dtype = batch.graph, np.float64 if batch.feed.masking else np.float32
    kept, true, chosen = batch.weight(dtype), batch.target_as(dtype), graph.cast(decision, dtype)
    if not batch.uniform:
        true, chosen = (graph.step("Multiply", each, kept) for each in (true, chosen))
    if batch.multiclass:
        kept, true, chosen = (graph.reshape(each, 1, 1, -1) for each in (kept, true, chosen))
    sums = batch.total_weight(kept), *map(batch.sum_by_label, (true, chosen)), batch.count_both(true, chosen)
    return graph.step("TwoByTwo", *sums, _SIGNS)


def _weighed(batch: Batch, decision: Value) -> Value:
    """Weighted 2 x 2 counts. Each is a sum of its own, since a difference of sums would lose a small one."""
    graph = batch.graph
    split = graph.steps(
        "SplitWeights", batch.weight(float), batch.target_as(float), graph.cast(decision, float)
    )
    sums = (graph.reshape(batch.sum_by_label(each), -1, 1) for each in split.values())
    return graph.reshape(graph.concatenate(*sums, axis=1), -1)


def cells(batch: Batch, bucket: Value, truth: Value, labels: int, buckets: int) -> Value:
    """Indices into flat `[labels, 2, buckets]` counts. With one label, all columns are pooled."""
    starts = batch.per_label(np.arange(labels, dtype=np.int32) * np.int32(2 * buckets))
    return batch.graph.step("Cells", bucket, truth, starts, np.int32(buckets))


def add(batch: Batch, totals: Value, slot: Slot, where: Value, amounts: Value) -> Value:
    """The segment sum of columns into a scattered tensor."""
    graph = batch.graph
    if slot.in_place:
        return graph.step("SegmentSum", totals, batch.label_major(where), batch.label_major(amounts))
    return graph.step("SegmentSum", totals, graph.reshape(where, -1), graph.reshape(amounts, -1))
