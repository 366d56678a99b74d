"""Metrics of real-valued outputs, and of one model's output against another's."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.metric import Metric
from graphmetrics.options import one_of, whole_number
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.regression import LargestError, Moments, RowLikeness, SummedError
from graphmetrics.statistics.statistic import LinkedStatistic, State


@dataclass(kw_only=True, eq=False, repr=False)
class RegressionMetric(Metric):
    """With `num_outputs=1` all axes are flattened. More outputs lie on `class_axis`, and get a value each."""

    num_outputs: int | None = 1

    def _outputs(self) -> Reading:
        count = 1 if self.num_outputs is None else self.num_outputs
        whole_number("num_outputs", count, 1)
        return Reading("multilabel" if count > 1 else "binary", count, self.class_axis or 1, target="real")

    @property
    def _by_class(self) -> bool:
        return self.statistic.count > 1

    def _value(self, graph: Graph, each: Value) -> dict[str, Value]:
        return {"value": each if self.statistic.count > 1 else graph.step("Total", each)}


class MeanAbsoluteError(RegressionMetric):
    """The mean of `|preds - target|`."""

    higher_is_better = False
    value_range = 0.0, inf

    def _configure(self) -> LinkedStatistic:
        return SummedError(self._outputs(), "absolute")

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        return self._value(graph, graph.step("Mean", state["total"], state["weight"]))


@dataclass(kw_only=True, eq=False, repr=False)
class MeanSquaredError(RegressionMetric):
    """The mean of `(preds - target)^2`, or with `squared=False` its root."""

    squared: bool = True

    higher_is_better: ClassVar[bool | None] = False
    value_range = 0.0, inf

    def _configure(self) -> LinkedStatistic:
        return SummedError(self._outputs(), "squared")

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        mean = graph.step("Mean", state["total"], state["weight"])
        return self._value(graph, mean if self.squared else graph.step("Root", mean))


class MaxError(RegressionMetric):
    """The largest `|preds - target|` among samples whose weight is not 0."""

    higher_is_better = False
    value_range = 0.0, inf

    def _configure(self) -> LinkedStatistic:
        return LargestError(self._outputs())

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        return self._value(graph, graph.step("Seen", state["largest"], state["weight"]))


class PearsonCorrCoef(RegressionMetric):
    """The correlation of `preds` and `target`; NaN where either is constant."""

    value_range = -1.0, 1.0

    def _configure(self) -> LinkedStatistic:
        return Moments(self._outputs())

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        fit = graph.steps("Correlation", state["moments"], state["total"], np.float64(0))
        return self._value(graph, fit["pearson"])


@dataclass(kw_only=True, eq=False, repr=False)
class R2Score(RegressionMetric):
    """`1 - squared error / the target's variation`. For a constant target it is 1 if exact, else 0.

    Args:
        num_outputs: Taken from the first batch if not given.
        adjusted: The number of predictors, for adjusted R2; NaN until there are two more samples than that.
        multioutput: "uniform_average", "variance_weighted", or "raw_values" for each output's.
    """

    num_outputs: int | None = None
    adjusted: int = 0
    multioutput: str = "uniform_average"

    value_range = -inf, 1.0
    _size_option = "num_outputs"

    def _configure(self) -> LinkedStatistic:
        whole_number("adjusted", self.adjusted, 0)
        one_of("multioutput", self.multioutput, "uniform_average", "variance_weighted", "raw_values")
        return Moments(self._outputs())

    @property
    def _by_class(self) -> bool:
        return super()._by_class and self.multioutput == "raw_values"

    def _from_model(self, count: int | None, names: Sequence[str] | None, task: str | None) -> dict[str, Any]:
        return {"num_outputs": self.num_outputs or count}

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        fit = graph.steps("Correlation", state["moments"], state["total"], np.float64(self.adjusted))
        if self.multioutput == "raw_values":
            return self._value(graph, fit["r2"])
        weights = fit["variation"] if self.multioutput == "variance_weighted" else np.ones(1)
        return {"value": graph.steps("Average", fit["r2"], weights, np.ones(1))["mean"]}


class VectorMetric(Metric):
    """Compares vectors on the last axis, or on `class_axis`. A vector needs a batch axis before it."""

    def _vectors(self) -> Reading:
        return Reading("multilabel", None, self.class_axis or -1, target="real")

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        return {"value": graph.step("Total", graph.step("Mean", state["total"], state["weight"]))}


@dataclass(kw_only=True, eq=False, repr=False)
class CosineSimilarity(VectorMetric):
    """The "sum" or the "mean" (`reduction`) of the cosines; a zero vector's is 0."""

    reduction: str = "sum"

    def _configure(self) -> LinkedStatistic:
        one_of("reduction", self.reduction, "sum", "mean")
        vars(self)["value_range"] = (-1.0, 1.0) if self.reduction == "mean" else (-inf, inf)
        return RowLikeness(self._vectors(), "cosine")

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        if self.reduction == "mean":
            return super().summarize(graph, state)
        return {"value": graph.step("Total", graph.step("Seen", state["total"], state["weight"]))}


@dataclass(kw_only=True, eq=False, repr=False)
class SignalNoiseRatio(VectorMetric):
    """The mean of `10 log10(|target|^2 / |target - preds|^2)`; with `zero_mean`, of centred vectors.

    Both energies gain 2^-52, so that equal vectors give a large number and not infinity.
    """

    zero_mean: bool = False

    def _configure(self) -> LinkedStatistic:
        return RowLikeness(self._vectors(), "decibels", self.zero_mean)
