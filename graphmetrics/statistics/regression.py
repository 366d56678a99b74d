"""Statistics of real-valued outputs, in float64."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State, Summed


@dataclass(frozen=True)
class SummedError(Summed):
    error: Literal["absolute", "squared"] = "squared"

    def terms(self, batch: Batch, *, logits: bool) -> tuple[Value, Value]:
        return batch.graph.steps("Errors", *_pair(batch))[self.error], batch.weight(float)


@dataclass(frozen=True)
class LargestError(LinkedStatistic):
    def scale_slots(self) -> dict[str, Slot]:
        return {"largest": Slot((self.count,), "reals", "Maximum"), "weight": Slot((self.count,), "reals")}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, weight = batch.graph, batch.weight(float)
        errors = graph.steps("Errors", *_pair(batch))["absolute"]
        largest = batch.max_by_label(errors if batch.uniform else graph.step("WhereWeighted", errors, weight))
        return {
            "largest": graph.step("Maximum", state["largest"], largest),
            "weight": graph.step("Add", state["weight"], batch.total_weight(weight)),
        }


@dataclass(frozen=True)
class Moments(LinkedStatistic):
    """Centred moments, and the summed squared error, which their difference would lose to cancellation."""

    def scale_slots(self) -> dict[str, Slot]:
        return {
            "moments": Slot((8, self.count), "reals", "MergeMoments"),
            "total": Slot((self.count,), "reals"),
        }

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, weight = batch.graph, batch.weight(float)
        errors = graph.steps("Errors", *_pair(batch))["squared"]
        if batch.uniform:
            moments = graph.step(
                "PlainMoments", *map(batch.as_planes, _pair(batch)), batch.total_weight(weight)
            )
        else:
            errors = graph.step("Multiply", errors, weight)
            moments = graph.step("BatchMoments", *map(batch.as_planes, (*_pair(batch), weight)))
        return {
            "moments": graph.step("MergeMoments", state["moments"], moments),
            "total": graph.step("Add", state["total"], batch.sum_by_label(errors)),
        }

    @property
    def row_widths(self) -> dict[str, int]:
        return dict.fromkeys(("weight", "p", "t", "pp", "tt", "pt", "total"), self.count)

    def scale_rows(self, batch: Batch, *, logits: bool) -> State:
        graph, (p, t) = batch.graph, _pair(batch)
        products = (graph.step("Multiply", *pair) for pair in ((p, p), (t, t), (p, t)))
        terms = batch.weight(float), p, t, *products, graph.steps("Errors", p, t)["squared"]
        return dict(zip(self.row_widths, map(batch.sum_by_sample, terms), strict=True))

    def state_of_rows(self, graph: Graph, rows: State) -> State:
        *sums, total = rows.values()
        return {"moments": graph.step("CentreSums", *sums), "total": total}


@dataclass(frozen=True)
class RowLikeness(Summed):
    """The sum over vectors of how alike `preds` and `target` are."""

    measure: Literal["cosine", "decibels"] = "cosine"
    centred: bool = False

    pointwise: ClassVar[bool] = False
    width = 1

    def terms(self, batch: Batch, *, logits: bool) -> tuple[Value, Value]:
        graph, pair = batch.graph, _pair(batch)
        if self.centred:
            pair = [graph.step("CentreRows", each) for each in pair]
        likeness = graph.steps("CompareRows", *pair)[self.measure]
        return likeness, graph.step("LeastInRow", batch.weight(float))


def _pair(batch: Batch) -> list[Value]:
    return [batch.graph.cast(batch.cleaned(x, batch.keep), float) for x in (batch.raw_scores, batch.target)]
