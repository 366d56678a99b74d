"""Metrics of hard decisions that are not plain ratios, and the base of all that count decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.options import number, numbers, one_of, whole_number
from graphmetrics.statistics.counts import ClassCounts, ExactCounts, LabelCounts, PairCounts, SampleCounts
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import State, Statistic


def zero_division_value(given: Any) -> float:
    return math.nan if given == "nan" or given != given else number("zero_division", given, 0, 1)


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionMetric(ClassifierMetric):
    """Multiclass scores predict their top class; other scores are positive above the threshold.

    Args:
        threshold: A probability, or one for each label.
        multidim_average: Only "global": no metric keeps per-sample state.
    """

    threshold: float | Sequence[float] = 0.5
    multidim_average: str = "global"

    def _check_options(self) -> None:
        super()._check_options()
        numbers("threshold", self.threshold, 0, 1)
        if self.multidim_average != "global":
            raise ValueError(
                f"multidim_average={self.multidim_average!r} is not supported: no metric keeps per-sample "
                "state. Use 'global', or update and compute for one sample at a time"
            )

    def _thresholds(self, reading: Reading) -> tuple[float, ...]:
        thresholds = numbers("threshold", self.threshold, 0, 1)
        if reading.task == "multiclass" and thresholds != (0.5,):
            raise ValueError("threshold has no meaning for a multiclass task, which takes the top class")
        if len(thresholds) not in (1, reading.count):
            raise ValueError(f"threshold has {len(thresholds)} values, but there are {reading.count} labels")
        return thresholds

    def _counts(self, reading: Reading, top_k: int | None = 1) -> ClassCounts | LabelCounts:
        thresholds, top_k = self._thresholds(reading), 1 if top_k is None else top_k
        if reading.task == "multiclass":
            whole_number("top_k", top_k, 1, reading.count or 1)
            return ClassCounts(reading, top_k=top_k)
        if top_k != 1:
            raise ValueError(f"top_k ranks the classes of a multiclass task, but this one is {reading.task}")
        return LabelCounts(reading, thresholds)

    def _statistic_for(self, reading: Reading) -> Statistic:
        return self._counts(reading)

    @property
    def row_statistic(self) -> Statistic | None:
        counts = self.statistic
        if self.higher_is_better is None or not isinstance(counts, ClassCounts | LabelCounts):
            return super().row_statistic
        return SampleCounts(counts.reading, counts.thresholds, counts.top_k, self._pools)

    @property
    def _pools(self) -> bool:
        """Whether the value needs only the sum of the counts over all classes."""
        return self.task != "multiclass"

    def _outcomes(self, graph: Graph, state: State) -> dict[str, Value]:
        if "tp" in state:  # summed rows
            return state
        assert isinstance(self.statistic, ClassCounts | LabelCounts)
        return self.statistic.outcomes(graph, state)

    def _beyond_chance(self, graph: Graph, state: State, zero_division: float) -> dict[str, Value]:
        outcomes = self._outcomes(graph, state)
        if self.task != "multiclass":
            pooled = self._averaging(self.statistic.reading, "micro").pool(graph, outcomes)
            outcomes = graph.steps("BothClasses", *pooled.values())
        return graph.steps("BeyondChance", *list(outcomes.values())[:3], np.float64(zero_division))


@dataclass(kw_only=True, eq=False, repr=False)
class ConfusionMatrix(DecisionMetric):
    """Counts with a row for each label and a column for each prediction: `[C, C]`, `[2, 2]` or `[L, 2, 2]`.

    `normalize` is "true" (rows), "pred" (columns) or "all"; an empty row or column stays zeros.
    """

    normalize: str | None = None

    higher_is_better: ClassVar[bool | None] = None

    def _check_options(self) -> None:
        super()._check_options()
        one_of("normalize", self.normalize, None, "none", "true", "pred", "all")

    def _statistic_for(self, reading: Reading) -> Statistic:
        counts = self._counts(reading)
        return PairCounts(reading) if reading.task == "multiclass" else counts

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        side = self.num_classes or 2
        matrices = graph.reshape(state["counts"], -1, side, side)
        if self.normalize not in (None, "none"):
            matrices = graph.steps("Normalize", graph.cast(matrices, float))[self.normalize]
        return {"value": matrices if self.task == "multilabel" else graph.reshape(matrices, side, side)}


@dataclass(kw_only=True, eq=False, repr=False)
class ExactMatch(DecisionMetric):
    """The share of samples that are right everywhere: at every position, or for every label."""

    tasks: ClassVar[tuple[str, ...]] = ("multiclass", "multilabel")

    def _statistic_for(self, reading: Reading) -> Statistic:
        return ExactCounts(reading, self._thresholds(reading))

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        return {"value": graph.step("ShareRight", graph.cast(state["counts"], float), np.arange(2.0))}


@dataclass(kw_only=True, eq=False, repr=False)
class MatthewsCorrCoef(DecisionMetric):
    """The correlation of (pooled) labels and predictions; `zero_division` where either is constant."""

    zero_division: float = 0.0

    value_range = -1.0, 1.0

    def _check_options(self) -> None:
        super()._check_options()
        self.zero_division = zero_division_value(self.zero_division)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        return {"value": self._beyond_chance(graph, state, self.zero_division)["matthews"]}


@dataclass(kw_only=True, eq=False, repr=False)
class CohenKappa(DecisionMetric):
    """`1 - disagreement / disagreement by chance`, where `weights` may be "linear" or "quadratic".

    NaN where labels and predictions are all one class.
    """

    weights: str | None = None

    tasks: ClassVar[tuple[str, ...]] = ("binary", "multiclass")
    value_range = -1.0, 1.0

    def _check_options(self) -> None:
        super()._check_options()
        one_of("weights", self.weights, None, "none", "linear", "quadratic")

    def _statistic_for(self, reading: Reading) -> Statistic:
        counts = self._counts(reading)
        return PairCounts(reading) if self.num_classes and self.weights not in (None, "none") else counts

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        if not isinstance(self.statistic, PairCounts):
            return {"value": self._beyond_chance(graph, state, math.nan)["kappa"]}
        classes, power = np.arange(self.statistic.count, dtype=float), 1 + (self.weights == "quadratic")
        options = classes, np.float64(power), np.float64(math.nan)
        return {"value": graph.step("WeightedKappa", graph.cast(state["counts"], float), *options)}
