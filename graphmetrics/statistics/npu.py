"""Update graphs in the `npu` profile: static shapes, int32 labels and state, and labels of -1 as padding."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from graphmetrics.graphs.link import Value
from graphmetrics.graphs.static import NpuGraph
from graphmetrics.runtime.session import CPU, open_session
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.counts import ClassCounts, LabelCounts, PairCounts
from graphmetrics.statistics.histograms import FixedHistogram
from graphmetrics.statistics.inputs import Dims
from graphmetrics.statistics.programs import Held, UpdateGraph, layouts_of
from graphmetrics.statistics.reading import Reading, holds_indices
from graphmetrics.statistics.statistic import LinkedStatistic

PADDING = -1
# The most that a cell of the state may count. int32 holds more, but OpenVINO and QNN take some of its
# operations through float32.
CAPACITY = 2**24
_MOST_CELLS = 2**24


def uncovered(statistic: LinkedStatistic) -> str | None:
    """Why the profile cannot count this statistic, if it cannot."""
    if type(statistic) not in (ClassCounts, PairCounts, LabelCounts, FixedHistogram):
        return "the npu profile has only class counts, the confusion matrix and counts at fixed thresholds"
    if isinstance(statistic, FixedHistogram):
        if statistic.label_weights:
            return "the npu profile has no weights"
        if statistic.reading.task == "multiclass" and statistic.reading.scores in ("auto", "logits"):
            return 'ranking multiclass logits takes float64; for probabilities, set scores="probabilities"'
    if cells(statistic) > _MOST_CELLS:
        return f"its state has more than the {_MOST_CELLS:,} cells that the npu profile can address"
    return None


def cells(statistic: LinkedStatistic) -> int:
    return max(prod(slot.shape) for slot in statistic.slots().values())


def most_added(statistic: LinkedStatistic, preds: Dims, target: Dims) -> int:
    """The most that one run can add to one cell."""
    return prod(preds if isinstance(statistic, FixedHistogram) and statistic.pooled else target)


class NpuBatch(Batch):
    """A multiclass reading's scores are always rows, `[N, C]`."""

    _planes = False

    def _arrange(self, values: Value, rank: int, axis: int | None) -> Value:
        if axis is None or not self.multiclass:
            return super()._arrange(values, rank, axis)
        if axis < rank - 1:
            values = self.graph.transpose(values, *(a for a in range(rank) if a != axis), axis)
        return self.graph.reshape(values, -1, self.layout.count)

    def _read_target(self, target: Value) -> None:
        if self.reading.target == "classes":
            return super()._read_target(target)
        self._labels = self._arrange(target, self.layout.target_rank, self.layout.target_axis)
        self.target = self.graph.step("NonZero", self._labels)
        self.keep = self.graph.steps("Ignore", self._labels, np.True_, np.int32(PADDING))["keep"]

    def _read_preds(self, preds: Value) -> None:
        indices = holds_indices(self.reading, self.layout)
        if indices and preds.dtype.kind == "f" and self.layout.count > 2048:
            raise ValueError("fp16 cannot tell class indices past 2,048 apart. Set dtype to int32")
        if preds.dtype == np.float64 or not (indices or preds.dtype.kind == "f" or preds.dtype.itemsize == 1):
            raise ValueError(f"the npu profile takes scores as float32, float16 or 8 bits, not {preds.dtype}")
        super()._read_preds(preds if indices else self.graph.cast(preds, np.float32))

    def _ignoring(self, good: Value) -> dict[str, Value]:
        own = super()._ignoring(good)
        return own | {
            "good": self.graph.steps("Ignore", self._labels, own["good"], np.int32(PADDING))["good"]
        }


def npu_graph(
    statistics: Mapping[str, LinkedStatistic],
    shapes: Mapping[str, Dims],
    dtype: np.dtype[Any],
    *,
    scatters: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """`dtype` is that of "preds". The state tensors are named `state.<key in statistics><slot>`."""
    graph, layouts = NpuGraph(scatters=scatters), layouts_of(statistics.values(), shapes)
    given = {name: graph.input(name, dtype if name == "preds" else np.int32, shapes[name]) for name in shapes}
    readings = [(inputs, layout) for inputs, layout in layouts if isinstance(inputs, Reading)]
    if any(each.task == "multiclass" and layout.target_axis is not None for each, layout in readings):
        raise ValueError("in the npu profile, multiclass metrics cannot share a target with other tasks")
    update = UpdateGraph(graph, layouts, Feed(masking=True), given, NpuBatch)
    for prefix, statistic in statistics.items():
        update.add(prefix, Held(statistic, int32=True), working=False)
    frozen, outputs = graph.frozen(
        update.outputs, lambda model, feeds: open_session(model, CPU).run(None, feeds)
    )
    return frozen.serialize(outputs, update.shapes, metadata)
