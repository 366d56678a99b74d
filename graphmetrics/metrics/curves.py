"""ROC and precision-recall curves, and the base of every metric that is read from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs import PROBABILITY_RANGE
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.options import numbers, one_of, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.edges import even_grid
from graphmetrics.statistics.histograms import AdaptiveHistogram, FixedHistogram, Histogram
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import LinkedStatistic, State

# Past this, float32 cannot tell which threshold of an even grid is nearest.
MOST_THRESHOLDS = 1_000_000


def threshold_values(name: str, given: object) -> tuple[float, ...]:
    """A count of evenly spaced thresholds, or the thresholds themselves."""
    if isinstance(given, int):
        whole_number(name, given, 2, MOST_THRESHOLDS)
        return even_grid(given)
    values = numbers(name, given, *PROBABILITY_RANGE)
    whole_number(f"the length of {name}", len(values), 1, MOST_THRESHOLDS)
    return values


@dataclass(kw_only=True, eq=False, repr=False)
class CurveMetric(ClassifierMetric):
    """Each class is judged against the rest. A class with no positives is NaN and stays out of means.

    Args:
        thresholds: None for buckets whose range follows the data; else a count of evenly spaced
            probabilities, or a list. A score on a threshold is positive.
    """

    thresholds: int | Sequence[float] | None = None

    @property
    def _pooled(self) -> bool:
        return getattr(self, "average", None) == "micro"

    def _statistic_for(self, reading: Reading) -> LinkedStatistic:
        pooled = self._pooled and reading.task != "binary"
        if self.thresholds is None:
            return AdaptiveHistogram(reading, pooled)
        return FixedHistogram(
            reading, pooled, tuple(sorted(threshold_values("thresholds", self.thresholds))), True
        )

    def _points(self, graph: Graph, state: State, *, as_scores: bool = False) -> dict[str, Value]:
        """`tp`, `fp`, `thresholds` and the results of `CurvePoints`, from the lowest threshold up."""
        assert isinstance(self.statistic, Histogram)
        counts, edges = self.statistic.ordered(graph, state, as_scores=as_scores)
        above = graph.steps("ReverseCumSum", counts)
        thresholds = graph.step("ExpandLike", graph.step("Thresholds", edges), above["tp"])
        return {**above, "thresholds": thresholds, **graph.steps("CurvePoints", *above.values())}


@dataclass(kw_only=True, eq=False, repr=False)
class WholeCurve(CurveMetric):
    """Three arrays; for several classes, a row each at fixed thresholds, and otherwise a list entry each.

    Args:
        average: "micro" pools all classes into one curve.
        raw_thresholds: Gives the thresholds of logits as logits, which never saturate, not as probabilities.
    """

    average: str | None = None
    raw_thresholds: bool = False

    higher_is_better: ClassVar[bool | None] = None
    rates: ClassVar[tuple[str, str]]

    def _check_options(self) -> None:
        super()._check_options()
        one_of("average", self.average, None, "none", "micro")

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        points = self._points(graph, state, as_scores=self.raw_thresholds)
        curve = graph.step("Curve", *(points[name] for name in (*self.rates, "thresholds")))
        return {"value": curve, "occupied": points["occupied"]}

    def _arranged(self, curve: Any) -> tuple[Any, Any, Any]:
        raise NotImplementedError

    def _present(self, results: Arrays) -> Any:
        curves, single = results["value"], self.task == "binary" or self._pooled
        if self.thresholds is not None:
            # With a threshold of 0, the end of the curve stands twice.
            repeated = min(threshold_values("thresholds", self.thresholds)) <= 0
            first, second, thresholds = self._arranged(curves[:, :, int(repeated) :])
            return (first[0], second[0], thresholds[0]) if single else (first, second, thresholds[0])
        each = [
            self._arranged(curves[:, n, np.append(kept, True)]) for n, kept in enumerate(results["occupied"])
        ]
        return each[0] if single else tuple(map(list, zip(*each, strict=True)))


class ROC(WholeCurve):
    """`(fpr, tpr, thresholds)`, from (0, 0) at an infinite threshold to (1, 1)."""

    rates = ("fpr", "tpr")

    def _arranged(self, curve: Any) -> tuple[Any, Any, Any]:
        fpr, tpr, thresholds = curve[..., ::-1].copy()
        return fpr, tpr, thresholds


class PrecisionRecallCurve(WholeCurve):
    """`(precision, recall, thresholds)` as thresholds rise, with one more point, (1, 0), at the end.

    Precision is NaN at a threshold that no score reaches.
    """

    rates = ("precision", "tpr")

    def _arranged(self, curve: Any) -> tuple[Any, Any, Any]:
        precision, recall, thresholds = curve
        precision[..., -1] = 1
        return precision, recall, thresholds[..., :-1]
