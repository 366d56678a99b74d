"""Statistics of real-valued outputs, in float64."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from graphmetrics.graphs.link import Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.probability import accumulate
from graphmetrics.statistics.statistic import Slot, State, Statistic


@dataclass(frozen=True)
class SummedError(Statistic):
    error: Literal["absolute", "squared"] = "squared"

    def scale_slots(self) -> dict[str, Slot]:
        return dict.fromkeys(("total", "weight"), Slot((self.count,), "reals"))

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        errors = batch.graph.steps("Errors", *_pair(batch))[self.error]
        return accumulate(batch, state, errors, batch.weight(float))


@dataclass(frozen=True)
class LargestError(Statistic):
    def scale_slots(self) -> dict[str, Slot]:
        return {"largest": Slot((self.count,), "reals", "Maximum"), "weight": Slot((self.count,), "reals")}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, weight = batch.graph, batch.weight(float)
        errors = graph.steps("Errors", *_pair(batch))["absolute"]
        largest = batch.max_by_label(errors if batch.uniform else graph.step("WhereWeighted", errors, weight))
        return {
            "largest": graph.step("Maximum", state["largest"], largest),
            "weight": graph.step("Add", state["weight"], batch.sum_by_label(weight)),
        }


@dataclass(frozen=True)
class Moments(Statistic):
    """Centred moments, and the summed squared error, which their difference would lose to cancellation."""

    def scale_slots(self) -> dict[str, Slot]:
        return {
            "moments": Slot((8, self.count), "reals", "MergeMoments"),
            "total": Slot((self.count,), "reals"),
        }

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, weight = batch.graph, batch.weight(float)
        errors = graph.step("Multiply", graph.steps("Errors", *_pair(batch))["squared"], weight)
        moments = graph.step("BatchMoments", *map(batch.as_planes, (*_pair(batch), weight)))
        return {
            "moments": graph.step("MergeMoments", state["moments"], moments),
            "total": graph.step("Add", state["total"], batch.sum_by_label(errors)),
        }


@dataclass(frozen=True)
class RowLikeness(Statistic):
    """The sum over vectors of how alike `preds` and `target` are."""

    measure: Literal["cosine", "decibels"] = "cosine"
    centred: bool = False

    pointwise: ClassVar[bool] = False

    def scale_slots(self) -> dict[str, Slot]:
        return dict.fromkeys(("total", "weight"), Slot((1,), "reals"))

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, pair = batch.graph, _pair(batch)
        if self.centred:
            pair = [graph.step("CentreRows", each) for each in pair]
        likeness = graph.steps("CompareRows", *pair)[self.measure]
        return accumulate(batch, state, likeness, graph.step("LeastInRow", batch.weight(float)))


def _pair(batch: Batch) -> list[Value]:
    return [batch.graph.cast(batch.cleaned(x, batch.keep), float) for x in (batch.raw_scores, batch.target)]
