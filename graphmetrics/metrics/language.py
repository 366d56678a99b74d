"""Metrics of a language model's distributions."""

from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.metric import Metric
from graphmetrics.metrics.regression import VectorMetric
from graphmetrics.options import one_of, whole_number
from graphmetrics.statistics.language import SummedDivergence, TokenLoss
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import LinkedStatistic, State


@dataclass(kw_only=True, eq=False, repr=False)
class Perplexity(Metric):
    """`exp` of the mean of `-log(probability of the token)`.

    `preds` are logits `[batch, positions, vocabulary]`, unless `scores` is "probabilities". `target` holds
    the token that each position should predict, so shift it first. A position whose token is `ignore_index`
    is left out. Rows that sum to 1 are refused until `scores` says what they are.
    """

    class_axis: int | None = -1
    ignore_index: int | None = None

    higher_is_better: ClassVar[bool | None] = False
    value_range = 1.0, inf

    def _configure(self) -> LinkedStatistic:
        one_of("scores", self.scores, "auto", "logits", "probabilities")
        if self.ignore_index is not None:
            whole_number("ignore_index", self.ignore_index, -(2**63), 2**63 - 1)
        scores: Any = {"auto": "presumed", "probabilities": "amounts"}.get(self.scores, self.scores)
        return TokenLoss(
            Reading("multiclass", None, self.class_axis or -1, scores, ignore_index=self.ignore_index)
        )

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        mean = graph.step("Total", graph.step("Mean", state["total"], state["weight"]))
        return {"value": graph.step("Exponential", mean)}


@dataclass(kw_only=True, eq=False, repr=False)
class KLDivergence(VectorMetric):
    """The "mean" or the "sum" (`reduction`) over rows of `sum(p * log(p / q))`, for `update(p, q)`.

    Each row is scaled to sum to 1. With `log_prob`, rows are log-probabilities or logits.
    """

    log_prob: bool = False
    reduction: str = "mean"

    higher_is_better: ClassVar[bool | None] = False
    value_range = 0.0, inf

    def _configure(self) -> LinkedStatistic:
        one_of("reduction", self.reduction, "mean", "sum")
        one_of("scores", self.scores, "auto", "logits", *["probabilities"] * (not self.log_prob))
        logs, axis = self.log_prob or self.scores == "logits", self.class_axis or -1
        return SummedDivergence(Reading("multilabel", None, axis, "logits" if logs else "amounts", "real"))

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        step = "Mean" if self.reduction == "mean" else "Seen"
        return {"value": graph.step("Total", graph.step(step, state["total"], state["weight"]))}
