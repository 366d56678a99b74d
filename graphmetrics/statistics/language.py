"""Statistics of distributions over a vocabulary."""

from dataclasses import dataclass

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.statistic import Summed

# From this many entries on, float32 scores stay float32, whose exponentials take a tenth of the time.
_WIDE = 1024


def surprise(graph: Graph, logits: Value, tokens: Value) -> Value:
    """`[..., 1]`, from logits `[..., V]` and tokens `[..., 1]`."""
    shifted, _, total = graph.steps("Exponentials", logits).values()
    return graph.step("TokenSurprise", shifted, total, tokens)


def divergence(graph: Graph, p: Value, q: Value) -> Value:
    """`[..., 1]`, from logits `[..., V]`."""
    shifted, _, total = graph.steps("Exponentials", q).values()
    return graph.step("LogitDivergence", *graph.steps("Exponentials", p).values(), shifted, total)


@dataclass(frozen=True)
class OfDistributions(Summed):
    """One value for each distribution."""

    width = 1
    piece_factor = 4

    def _vectors(self, batch: Batch, *columns: Value) -> list[Value]:
        dtype = np.result_type(*(each.dtype for each in columns)) if batch.layout.count >= _WIDE else float
        return [batch.graph.cast(batch.labels_last(each), dtype) for each in columns]

    def _counted(self, batch: Batch, values: Value, weight: Value) -> tuple[Value, Value]:
        """The values of what is dropped or has no weight may be anything, and become 0."""
        graph, values = batch.graph, batch.labels_last(values)
        return values if batch.uniform else graph.step("Blank", values, graph.cast(weight, bool)), weight


@dataclass(frozen=True)
class TokenLoss(OfDistributions):
    def terms(self, batch: Batch, *, logits: bool) -> tuple[Value, Value]:
        graph, (scores,) = batch.graph, self._vectors(batch, batch.as_columns(batch.raw_scores))
        if self.reading.scores == "amounts":
            scores = graph.step("LogOfShares", scores)
        losses = surprise(graph, scores, batch.labels_last(batch.with_class_axis(batch.target)))
        return self._counted(batch, losses, batch.with_class_axis(batch.weight(float)))


@dataclass(frozen=True)
class SummedDivergence(OfDistributions):
    def terms(self, batch: Batch, *, logits: bool) -> tuple[Value, Value]:
        graph, pair = batch.graph, self._vectors(batch, batch.raw_scores, batch.target)
        of_logits = self.reading.scores == "logits"
        values = divergence(graph, *pair) if of_logits else graph.step("ShareDivergence", *pair)
        return self._counted(batch, values, graph.step("LeastInRow", batch.weight(float)))
