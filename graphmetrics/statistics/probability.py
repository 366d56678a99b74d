"""Statistics of how good probabilities are: calibration bins and summed losses."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.graphs.link import Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.counts import add, cells
from graphmetrics.statistics.edges import bucket, even_grid
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State, Summed


@dataclass(frozen=True)
class CalibrationBins(LinkedStatistic):
    """Samples and their summed confidence, by outcome and bin.

    The bins are the buckets between the points of a grid, so the two outside it are always empty.
    """

    bins: int = 15

    scale_matters = True

    def scale_slots(self) -> dict[str, Slot]:
        shape = 2, self.bins + 2
        return {"counts": Slot(shape, scattered=True), "confidence": Slot(shape, "reals", scattered=True)}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, confidence, outcome = batch.graph, _probabilities(batch, logits=logits), batch.target
        if batch.multiclass:
            confidence = graph.step("Confidence", confidence)
            outcome = batch.with_class_axis(graph.step("Matches", batch.prediction(), batch.target))
        # The top edge is moved past 1, which closes the last bin.
        grid = (*even_grid(self.bins + 1)[:-1], 1 + 0.1 / self.bins)
        found = bucket(graph, confidence, grid, logits=False, inclusive=True)
        where = cells(batch, found, outcome, 1, self.bins + 2)
        weighted = graph.step("Multiply", confidence, _weight(batch, float))
        amounts = {"counts": _weight(batch, state["counts"].dtype), "confidence": weighted}
        return {n: add(batch, state[n], slot, where, amounts[n]) for n, slot in self.scale_slots().items()}


@dataclass(frozen=True)
class SummedLoss(Summed):
    """Each label's summed loss and weight. A multiclass reading has one of each."""

    loss: Literal["log", "squared"] = "log"

    scale_matters = True

    @property
    def width(self) -> int:
        return 1 if self.reading.task == "multiclass" else self.count

    def terms(self, batch: Batch, *, logits: bool) -> tuple[Value, Value]:
        return self._losses(batch, logits=logits), _weight(batch, float)

    def _losses(self, batch: Batch, *, logits: bool) -> Value:
        graph, (scores, truth, _) = batch.graph, batch.columns
        probabilities = _probabilities(batch, logits=logits)
        if self.loss == "squared":
            errors = graph.steps("Errors", probabilities, graph.cast(truth, float))["squared"]
            return graph.step("SumClasses", errors) if batch.multiclass else errors
        if not batch.multiclass:
            if logits:
                return graph.step("SigmoidSurprise", graph.cast(scores, float), truth)
            return graph.step("Surprise", graph.step("ProbabilityOfTruth", probabilities, truth))
        target = batch.with_class_axis(batch.target)
        if logits:
            return graph.step("SoftmaxSurprise", graph.cast(scores, float), target)
        return graph.step("Surprise", graph.cast(graph.step("ScoreOfTarget", scores, target), float))


def _weight(batch: Batch, dtype: DTypeLike) -> Value:
    return batch.with_class_axis(batch.weight(dtype)) if batch.multiclass else batch.weight(dtype)


def _probabilities(batch: Batch, *, logits: bool) -> Value:
    graph = batch.graph
    scores = graph.cast(batch.columns.scores, float)
    if logits:
        return graph.step("Softmax" if batch.multiclass else "Sigmoid", scores)
    return graph.step("Clip", scores, np.float64(0), np.float64(1))
