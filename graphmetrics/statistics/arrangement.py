"""How a batch's tensors are laid out for the steps, which decides how fast onnxruntime runs them."""

from dataclasses import dataclass
from math import isqrt
from typing import Literal

import numpy as np

from graphmetrics.graphs.link import Graph, Operand, Value
from graphmetrics.statistics.reading import Layout, Reading

# Below this many labels, broadcasting along the label axis is slower than transposing first.
_FEW_LABELS = 32
# From this many classes on, finding the top class block by block is faster.
_MANY_CLASSES = 128
# Batch sizes that repay a few more nodes, and whose counts float32 holds.
BULK = range(2**13, 2**24 + 1)


@dataclass(frozen=True)
class Feed:
    """How batches reach a graph."""

    # "sample" is one weight for each entry of axis 0, "full" one for each label.
    weight: Literal["sample", "full"] | None = None
    # Whether the number of predictions lies in `BULK`; with `masking`, whether it is likely at least that.
    bulk: bool = False
    # Bad samples are dropped and counted. Otherwise the caller discards the whole batch on a bad verdict.
    masking: bool = False


class Arrangement:
    """Columns have the labels on axis 1: they are rows `[N, L]`, or planes `[A, L, S]`.

    A is the batch where the input is spatial and has a class axis, else 1. A multiclass reading's labels
    are flat, and its scores are `[N, C]` or `[B, C, S]` until they are made columns.
    """

    def __init__(self, graph: Graph, reading: Reading, layout: Layout, feed: Feed, target: Value) -> None:
        self.graph, self.reading, self.layout, self.feed = graph, reading, layout, feed
        self.multiclass = reading.task == "multiclass"
        self.given_target = target

    def _arrange(self, values: Value, rank: int, axis: int | None) -> Value:
        graph, count, spatial = self.graph, self.layout.count, self.layout.spatial
        if axis is None:
            if self.multiclass:
                return values if rank == 1 else graph.reshape(values, -1)
            return graph.reshape(values, 1, 1, -1)
        last = axis == (rank if self.multiclass else self.layout.preds_rank) - 1
        if not spatial or (last and self.multiclass):
            rows = values if rank == 2 else graph.reshape(values, -1, count)
            return rows if self.multiclass else self._from_rows(rows)
        if last:
            return graph.transpose(graph.reshape(values, 0, -1, count), 0, 2, 1)
        if axis > 1:
            values = graph.transpose(values, 0, axis, *(a for a in range(1, rank) if a != axis))
        return graph.reshape(values, 0, count, -1)

    def _from_rows(self, rows: Value) -> Value:
        graph, count = self.graph, self.layout.count
        if self._transposes:
            return graph.reshape(graph.transpose(rows, 1, 0), 1, count, -1)
        return rows

    @property
    def _planes(self) -> bool:
        """Whether a multiclass reading's scores are `[B, C, S]`."""
        return self.layout.spatial and self.layout.preds_axis not in (None, self.layout.preds_rank - 1)

    @property
    def _rows(self) -> bool:
        """Whether columns are `[N, L]`. As `[N, L, 1]`, onnxruntime would take each entry apart."""
        planes = self._planes if self.multiclass else self.layout.spatial or self.reading.task == "binary"
        return not planes and not self._transposes

    @property
    def _transposes(self) -> bool:
        return self.feed.bulk and self.layout.count < _FEW_LABELS

    def _flat(self, per_row: Value) -> Value:
        return self.graph.reshape(per_row, -1) if self._planes else per_row

    def with_class_axis(self, flat: Value) -> Value:
        """A multiclass reading's flat values with a class axis of size 1, in line with `columns`."""
        if self._planes:
            return self.by_sample(flat)
        return self.graph.reshape(flat, 1, 1, -1) if self._transposes else self.graph.reshape(flat, -1, 1)

    def by_sample(self, flat: Value) -> Value:
        return self.graph.step("BySample", flat, self.given_target)

    def per_sample(self, values: Value) -> Value:
        """`[B, L, S]` from columns; `[B, 1, S]` from a multiclass reading's labels."""
        if self.reading.task != "multilabel":
            return self.by_sample(values)
        if self._transposes and not self.layout.spatial:
            return self.graph.transpose(values, 2, 1, 0)
        return self.as_planes(values)

    def sum_by_sample(self, values: Value) -> Value:
        """`[B, L]` from columns."""
        planes = self.per_sample(values)
        return self.graph.step("Total", planes) if self.layout.spatial else self.graph.reshape(planes, 0, -1)

    def per_label(self, values: Operand) -> Value:
        """`[L]` values, shaped to broadcast over columns."""
        value = self.graph.value(values)
        return value if self._rows else self.graph.reshape(value, -1, 1)

    @property
    def _classes(self) -> Value:
        return self.per_label(np.arange(self.layout.count, dtype=np.int32))

    def as_planes(self, values: Value) -> Value:
        return self.graph.reshape(values, 0, 0, 1) if self._rows else values

    def labels_last(self, values: Value) -> Value:
        """Columns with the labels on the last axis; and from those, columns again."""
        return values if self._rows else self.graph.transpose(values, 0, 2, 1)

    def sum_by_label(self, values: Value) -> Value:
        """Float64 `[L]` from columns."""
        return self.graph.step("SumRows" if self._rows else "SumPlanes", values)

    def count_both(self, first: Value, second: Value) -> Value:
        """`sum_by_label` of the product of two columns of zeros and ones."""
        if self._rows or first.dtype != np.float32:
            return self.sum_by_label(self.graph.step("Multiply", first, second))
        return self.graph.step("DotPlanes", first, second)

    def max_by_label(self, values: Value) -> Value:
        return self.graph.step("MaxRows" if self._rows else "MaxPlanes", values)

    def as_columns(self, scores: Value) -> Value:
        return scores if self._planes else self._from_rows(scores)

    def _top_class(self, scores: Value) -> Value:
        graph, count = self.graph, self.layout.count
        if self.feed.bulk and count == 2:
            second = graph.cast(graph.step("Top1OfTwo", self.as_columns(scores)), bool)
            return graph.cast(graph.reshape(second, -1), np.int32)
        if not self.feed.bulk or self._planes or count < _MANY_CLASSES:
            return self._flat(graph.step("Top1", scores))
        blocks, size = self._blocks(scores), _block_size(count)
        listed = graph.reshape(blocks, -1, size)
        return graph.step("Top1OfBlocks", blocks, listed, np.int64(-(-count // size)), np.int64(size))

    def _blocks(self, rows: Value) -> Value:
        """`[N, K, B]`; one block a row, unless the classes are many."""
        graph, count = self.graph, self.layout.count
        size = _block_size(count) if count >= _MANY_CLASSES else count
        if count % size:
            rows = graph.step("RepeatColumns", rows, np.arange(-count % size, dtype=np.int64))
        return graph.reshape(rows, 0, -1, size)


def _block_size(count: int) -> int:
    """The quickest by measured costs, in ns a row: for each block, each score in one, and a copy to pad."""

    def cost(size: int) -> float:
        padding = -count % size
        return 3 * count / size + 0.6 * size + 0.1 * count * bool(padding) + 2.6 * padding

    return min(range(8, 6 * isqrt(count)), key=cost)
