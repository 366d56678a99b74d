"""Metrics of how good the probabilities are."""

from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.options import one_of, whole_number
from graphmetrics.statistics.probability import CalibrationBins, SummedLoss
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import State, Statistic


@dataclass(kw_only=True, eq=False, repr=False)
class CalibrationError(ClassifierMetric):
    """The gap between confidence and accuracy over `n_bins` even bins, in the `norm` "l1", "l2" or "max".

    Confidence is the top class's probability, or for a binary task the positive class's.
    """

    n_bins: int = 15
    norm: str = "l1"

    tasks: ClassVar[tuple[str, ...]] = ("binary", "multiclass")
    higher_is_better: ClassVar[bool | None] = False

    def _check_options(self) -> None:
        super()._check_options()
        whole_number("n_bins", self.n_bins, 1, 1000)
        one_of("norm", self.norm, "l1", "l2", "max")

    def _statistic_for(self, reading: Reading) -> Statistic:
        return CalibrationBins(reading, self.n_bins)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        results = graph.steps("Calibration", graph.cast(state["counts"], float), state["confidence"])
        return {"value": results[self.norm], "_reliability": results["reliability"]}

    def reliability(self) -> NDArray[np.float64]:
        """`[3, n_bins]`: each bin's mean confidence, accuracy and share of the samples; NaN where empty."""
        return self._results("_reliability")["_reliability"][:, 1:-1]


class LossMetric(ClassifierMetric):
    higher_is_better = False
    loss: ClassVar[Any]

    def _statistic_for(self, reading: Reading) -> Statistic:
        return SummedLoss(reading, self.loss)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        each = graph.step("Mean", state["total"], state["weight"])
        return {"value": graph.steps("Average", each, state["weight"], np.ones(1))["mean"]}


class LogLoss(LossMetric):
    """The mean of `-log(probability of the label)`. A probability of 0 counts as 2^-52."""

    loss = "log"
    value_range = 0.0, inf


class BrierScore(LossMetric):
    """The mean of `(probability - label)^2`, summed over the classes of a multiclass task; halved for two."""

    loss = "squared"

    def _statistic_for(self, reading: Reading) -> Statistic:
        vars(self)["value_range"] = 0.0, 2.0 if (self.num_classes or 0) > 2 else 1.0
        return super()._statistic_for(reading)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        value = super().summarize(graph, state)["value"]
        return {"value": graph.step("Multiply", value, np.float64(0.5)) if self.num_classes == 2 else value}
