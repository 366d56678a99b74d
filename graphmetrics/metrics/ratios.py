"""Metrics that are a ratio of true and false positives and negatives."""

from dataclasses import dataclass
from typing import Any, ClassVar

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.decisions import DecisionMetric, zero_division_value
from graphmetrics.options import number, one_of
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import LinkedStatistic, State


@dataclass(kw_only=True, eq=False, repr=False)
class RatioMetric(DecisionMetric):
    """A class in neither labels nor predictions is NaN and stays out of means, as does an ignored class.

    Args:
        average: "micro" pools the counts, "macro" is the mean over classes, "weighted" weights that mean by
            support, and "none" gives `(macro mean, {name: value})`.
        top_k: A multiclass prediction is right if the label is among its `top_k` classes.
        zero_division: The value of any other 0/0: 0, 1 or NaN.
    """

    average: str | None = "micro"
    top_k: int | None = 1
    zero_division: float = 0.0

    # The result of the step `Ratios`.
    ratio: ClassVar[str]

    def _check_options(self) -> None:
        super()._check_options()
        one_of("average", self.average, "micro", "macro", "weighted", "none", None)
        self.average = self.average or "none"
        self.zero_division = zero_division_value(self.zero_division)

    def _statistic_for(self, reading: Reading) -> LinkedStatistic:
        return self._counts(reading, self.top_k)

    def _ratio_options(self) -> dict[str, Any]:
        # A wrong prediction of the ignored class is still wrong, so that micro F1 stays the accuracy.
        return {"pool_all": True}

    @property
    def _pools(self) -> bool:
        averaging = self.averaging(self.statistic.reading)
        return averaging.count == 1 or (
            self.average == "micro" and (averaging.pool_all or not averaging.left_out)
        )

    def averaging(self, reading: Reading) -> Averaging:
        average = "macro" if reading.task == "binary" else self.average
        return self._averaging(reading, average, zero_division=self.zero_division, **self._ratio_options())

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        averages = self.averaging(self.statistic.reading).ratio(
            graph, self.ratio, self._outcomes(graph, state)
        )
        return self._averaged(averages, self.average)


class Accuracy(RatioMetric):
    """The share of right decisions. For one class of a multiclass task, that is its recall."""

    ratio = "accuracy"


class HammingDistance(RatioMetric):
    """The share of wrong decisions, `1 - Accuracy`."""

    ratio = "hamming"
    higher_is_better = False


class Precision(RatioMetric):
    """The share of the predicted positives that are right, `tp / (tp + fp)`."""

    ratio = "precision"


class Recall(RatioMetric):
    """The share of the positives that are found, `tp / (tp + fn)`."""

    ratio = "recall"


class Specificity(RatioMetric):
    """The share of the negatives that are predicted so, `tn / (tn + fp)`."""

    ratio = "specificity"


class NegativePredictiveValue(RatioMetric):
    """The share of the predicted negatives that are right, `tn / (tn + fn)`."""

    ratio = "npv"


class F1Score(RatioMetric):
    """The harmonic mean of precision and recall, `2 tp / (2 tp + fp + fn)`."""

    ratio = "fbeta"


@dataclass(kw_only=True, eq=False, repr=False)
class FBetaScore(RatioMetric):
    """`(1 + beta^2) tp / ((1 + beta^2) tp + beta^2 fn + fp)`: a larger `beta` favours recall."""

    beta: float = 1.0

    ratio: ClassVar[str] = "fbeta"

    def _check_options(self) -> None:
        super()._check_options()
        self.beta = number("beta", self.beta, 1e-9, 1e9)

    def _ratio_options(self) -> dict[str, Any]:
        return super()._ratio_options() | {"beta": self.beta}


@dataclass(kw_only=True, eq=False, repr=False)
class JaccardIndex(RatioMetric):
    """Intersection over union, `tp / (tp + fp + fn)`."""

    average: str | None = "macro"

    ratio: ClassVar[str] = "iou"

    def _ratio_options(self) -> dict[str, Any]:
        return {}


class StatScores(RatioMetric):
    """`[tp, fp, tn, fn, support]`: summed for "micro", averaged over all classes, or `[C, 5]` for "none"."""

    higher_is_better = None

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        outcomes = self._outcomes(graph, state)
        dtype = state["labelled" if self.task == "multiclass" else "counts"].dtype
        averaging = Averaging(self.statistic.count, self.average or "none")
        if self.average == "micro" or self.task == "binary":
            rows = graph.step("StatRows", *averaging.pool(graph, outcomes).values())
            return {"value": graph.cast(graph.reshape(rows, 5), dtype)}
        rows = graph.step("StatRows", *outcomes.values())
        if self.average == "none":
            return {"value": graph.cast(graph.transpose(rows, 1, 0), dtype)}
        return {
            "value": averaging.mean(graph, rows, graph.step("Add", outcomes["tp"], outcomes["fn"]))["mean"]
        }
