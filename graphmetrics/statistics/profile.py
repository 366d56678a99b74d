"""Counts of what a model predicts, with no target. Every tensor is a histogram over many samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs import PROBABILITY_RANGE
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.edges import bucket, edges, even_grid, search
from graphmetrics.statistics.inputs import Dims, InputPort, Inputs, free_sizes, shown
from graphmetrics.statistics.screening import Check, Screened
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State

CONFIDENCE_EDGES = even_grid(21)
MOST_OBJECTS = 100  # frames with more share the last cell
MOST_OUTPUTS = 16  # more real outputs share one histogram
# 32 to an octave, so neighbours differ by 2.2%. No range need be known, and any two states merge.
_MAGNITUDES = np.exp2(np.arange(-20 * 32, 44 * 32) / 32)
VALUE_EDGES = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES]).astype(np.float32)

_Layout = tuple[tuple[int, ...], bool]

_LARGEST = np.finfo(np.float32).max
_PREDS = (InputPort("preds"),)
_DETECTIONS = (
    InputPort("preds.scores", "float32", ("boxes",)),
    InputPort("preds.labels", "int64", ("boxes",), padding=-1),
)


class UnlabelledBatch(Screened):
    """`scores` are [B, C, positions]. A sample that is not `finite` is counted as such, and is no error."""

    def __init__(
        self, graph: Graph, inputs: "Unlabelled", layout: _Layout, feed: Feed, given: Mapping[str, Value]
    ) -> None:
        super().__init__(graph, feed)
        if feed.weight:
            raise ValueError("a ScoreProfile counts samples, and takes no weights")
        detects, (order, self.dense) = inputs.task == "detection", layout
        values = graph.cast(given["preds.scores" if detects else "preds"], np.float32)
        self.scores = graph.reshape(graph.transpose(values, *order) if order else values, 0, inputs.width, -1)
        self._rows = graph.reshape(values, 0, -1)
        if graph.buckets_any_edges:  # accelerators differ in what they make of NaN
            self.finite = self.within(-_LARGEST, _LARGEST)
        else:
            self.finite = graph.step("IsNumber", graph.reshape(graph.step("NanUnlessFinite", self._rows), -1))
        self.keep, self.counts = graph.value(np.ones(1, bool)), self.finite
        if detects or inputs.gives_indices:
            rows = graph.reshape(given["preds.labels" if detects else "preds"], 0, -1)
            self.labels, good = graph.steps("ReadLabels", rows, np.int32(inputs.count - 1)).values()
            if detects:
                good, self.present = graph.steps("Ignore", rows, good, np.array(-1, rows.dtype)).values()
            self.keep, culprits = graph.step("EveryInRow", good), graph.step("FirstBad", rows, good)
            self.counts = graph.step("Both", self.keep, self.finite)
            complaint = f"preds must hold classes from 0 to {inputs.count - 1}, but got {{}}"
            self.checks.append(Check(self.keep, culprits, complaint))
        else:
            self.checks.append(Check(self.keep, self.keep, ""))

    def within(self, low: Any, high: Any) -> Value:
        """For each sample, whether all of its scores are."""
        inside = self.graph.step("IsWithin", self._rows, np.float32(low), np.float32(high))
        return self.graph.step("EveryInRow", inside)


@dataclass(frozen=True, kw_only=True)
class Unlabelled(Inputs):
    task: str
    count: int
    class_axis: int
    scores: str

    batch: ClassVar[Any] = UnlabelledBatch

    @classmethod
    def of(cls, task: str, count: int, class_axis: int, scores: str) -> "Unlabelled":
        ports = _DETECTIONS if task == "detection" else _PREDS
        return cls(ports=ports, task=task, count=count, class_axis=class_axis, scores=scores)

    @property
    def gives_indices(self) -> bool:
        return (self.task, self.scores) == ("multiclass", "labels")

    @property
    def width(self) -> int:
        """How many scores a position has."""
        pooled = self.task == "regression" and self.count > MOST_OUTPUTS
        return 1 if self.task == "detection" or self.gives_indices or pooled else self.count

    @property
    def sample_shape(self) -> tuple[int | str, ...]:
        """Of an exported graph's first input, unless another is given."""
        return self.ports[0].shape or (self.count,) * (self.count > 1 and not self.gives_indices)

    def layout(self, shapes: Mapping[str, Dims]) -> _Layout:
        """The order of axes that brings the classes to axis 1, if any, and whether there are positions."""
        if self.task == "detection":
            free_sizes(self.ports, shapes)
            return (), True
        shape, axis = shapes["preds"], self.class_axis
        dense = prod(shape[1:]) > self.width
        if self.gives_indices or self.count == 1:
            if self.task == "binary" and len(shape) == 2 and dense:
                raise ValueError(f"a binary task has one score a sample, and preds are {shown(shape)}")
            return (), dense
        if not -len(shape) < axis < len(shape) or shape[axis] != self.count:
            raise ValueError(f"preds of shape {shown(shape)} do not have {self.count} entries on axis {axis}")
        axis %= len(shape)
        return () if axis == 1 else (0, axis, *(each for each in range(1, len(shape)) if each != axis)), dense


@dataclass(frozen=True)
class PredictionCounts(LinkedStatistic):
    """Where `scores` is "auto", what depends on their kind is counted as probabilities and as logits."""

    inputs: Unlabelled
    threshold: float = 0.5

    pointwise: ClassVar[bool] = False
    scale_matters = True
    undecided = False

    @property
    def scales(self) -> dict[str, bool]:
        return {"": self.inputs.scores == "logits"}

    @property
    def kinds(self) -> dict[str, bool]:
        """The prefix of each kind of scores that is counted, and whether it is logits."""
        return {"probabilities.": False, "logits.": True} if self.inputs.scores == "auto" else self.scales

    @property
    def sizes(self) -> dict[str, int]:
        """Of each histogram."""
        inputs = self.inputs
        if inputs.task == "regression":
            return {"values": inputs.width * (len(VALUE_EDGES) + 1)}
        sizes = {"classes": max(inputs.count, 2 * (inputs.task == "binary"))}
        sizes |= {} if inputs.scores == "labels" else {"confidence": len(CONFIDENCE_EDGES)}
        return sizes | ({"objects": MOST_OBJECTS + 1} if inputs.task in ("multilabel", "detection") else {})

    def slot_name(self, prefix: str, name: str) -> str:
        """The top class is the same on any scale."""
        return name if (name, self.inputs.task) == ("classes", "multiclass") else prefix + name

    def scale_slots(self) -> dict[str, Slot]:
        sizes = {self.slot_name(p, name): size for p in self.kinds for name, size in self.sizes.items()}
        sizes |= {"finite": 2} | ({"in_range": 2} if len(self.kinds) > 1 else {})
        return {name: Slot((size,), "integers") for name, size in sizes.items()}

    def scale_update(self, batch: UnlabelledBatch, state: State, *, logits: bool) -> State:
        graph, finite = batch.graph, batch.graph.cast(batch.finite, np.int32)
        entries = {"finite": (finite, graph.step("ExpandLike", graph.cast(batch.keep, np.int32), finite))}
        if len(self.kinds) > 1:
            entries["in_range"] = graph.cast(batch.within(*PROBABILITY_RANGE), np.int32), batch.counts
        for prefix, kind in self.kinds.items():
            for name, (cells, marks) in self._entries(batch, logits=kind).items():
                # Where a sample has one entry, every node that is left out shows in the cost of a frame.
                if marks is None and not batch.dense and (name != "values" or self.inputs.width == 1):
                    weights = batch.counts
                else:
                    weights = graph.reshape(graph.step("ExpandLike", marks or _kept(batch), cells), -1)
                entries[self.slot_name(prefix, name)] = graph.reshape(cells, -1), weights
        return {
            name: graph.step("SegmentSum", state[name], cells, graph.cast(weights, state[name].dtype))
            for name, (cells, weights) in entries.items()
        }

    def _entries(self, batch: UnlabelledBatch, *, logits: bool) -> dict[str, tuple[Value, Value | None]]:
        """For each histogram, its cells, [B, any, positions], and a 1 for each that counts, or None."""
        graph, inputs, scores = batch.graph, self.inputs, batch.scores
        good, index = graph.reshape(batch.counts, -1, 1, 1), np.arange(inputs.width, dtype=np.int32)[:, None]
        if inputs.task == "regression":
            values = graph.step("Blank", scores, good)
            found = (
                graph.step("CeilBucket", values, values, VALUE_EDGES, np.float32(0))
                if graph.buckets_any_edges
                else search(graph, values, VALUE_EDGES)
            )
            return {"values": (graph.step("Add", found, index * np.int32(len(VALUE_EDGES) + 1)), None)}
        if inputs.gives_indices:
            return {"classes": (graph.reshape(batch.labels, 0, 1, -1), None)}

        def counted(marks: Value) -> Value:
            found = graph.step("CountMarks", marks, np.int32(MOST_OBJECTS))
            return graph.reshape(found, 0, 1, -1) if batch.dense else found

        entries: dict[str, tuple[Value, Value | None]]
        top, confident = graph.step("Confidence", scores), None
        marks = graph.step("Exceeds", scores, edges([self.threshold], scores.dtype, logits=logits))
        if inputs.task == "multiclass":
            best = graph.step("Top1", scores)
            entries = {"classes": (graph.reshape(best, 0, 1, -1) if batch.dense else best, None)}
            top, logits = graph.step("TopProbability", scores) if logits else top, False
        elif inputs.task == "binary":
            entries = {"classes": (marks, None)}
        else:
            marks = graph.step("Multiply", marks, _kept(batch))
            classes = graph.step("ExpandLike", index, marks)
            if inputs.task == "detection":
                present = graph.cast(graph.reshape(batch.present, 0, -1, 1), np.int32)
                confident = marks = graph.step("Multiply", graph.reshape(marks, 0, -1, 1), present)
                classes, top = (graph.reshape(each, 0, -1, 1) for each in (batch.labels, scores))
            entries = {"classes": (classes, marks), "objects": (counted(marks), None)}
        if inputs.scores == "labels":
            return entries
        if batch.dense:
            cells = bucket(
                graph, graph.step("Blank", top, good), CONFIDENCE_EDGES, logits=logits, inclusive=False
            )
        else:
            table = edges(CONFIDENCE_EDGES[:-1], scores.dtype, logits=logits)
            cells = counted(graph.step("Exceeds", top, table[:, None]))
        return entries | {"confidence": (cells, confident)}

    def most_added(self, shape: Dims, capacity: int) -> int:
        """To one cell, by one run in the npu profile. Raises `ValueError` if that profile has no room."""
        added = prod(shape) // (1 if self.inputs.task == "regression" else self.inputs.width)
        if added * (len(VALUE_EDGES) if self.inputs.task == "regression" else 1) > capacity:
            raise ValueError(
                f"preds of shape {shown(shape)} are too large for the npu profile. Lower batch_size, or "
                "export the ScoreProfile without a profile, and run it on the CPU"
            )
        return added


def _kept(batch: UnlabelledBatch) -> Value:
    return batch.graph.cast(batch.graph.reshape(batch.counts, -1, 1, 1), np.int32)
