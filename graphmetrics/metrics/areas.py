"""One number from each class's curve."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.curves import CurveMetric
from graphmetrics.options import number, one_of
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.histograms import Histogram
from graphmetrics.statistics.statistic import State


@dataclass(kw_only=True, eq=False, repr=False)
class CurveSummary(CurveMetric):
    """`average` is "macro", "weighted" by support, "none", or "micro" for one curve of all classes."""

    average: str | None = "macro"

    def _check_options(self) -> None:
        super()._check_options()
        one_of("average", self.average, "macro", "weighted", "micro", "none", None)
        self.average = self.average or "none"

    def _each(self, graph: Graph, points: dict[str, Value]) -> dict[str, Value]:
        """Each class's `value`, and perhaps its `bound`."""
        raise NotImplementedError

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        assert isinstance(self.statistic, Histogram)
        points = [self._points(graph, part) for part in self.statistic.parts(graph, state)]
        parts = [self._each(graph, each) | {"support": each["support"]} for each in points]
        found = {name: graph.concatenate(*(part[name] for part in parts)) for name in parts[0]}
        support = found.pop("support")
        averaging = Averaging(1) if self._pooled else self._averaging(self.statistic.reading, self.average)
        means = {name: averaging.mean(graph, each, support) for name, each in found.items()}
        bound = {"_bound": means["bound"]["mean"]} if "bound" in means else {}
        return self._averaged(means["value"], self.average) | bound


class AreaMetric(CurveSummary):
    def error_bound(self) -> Any:
        """How far the mean can be from the value on unbinned scores. The true error is mostly far smaller."""
        return self._results("_bound")["_bound"][()]


@dataclass(kw_only=True, eq=False, repr=False)
class AUROC(AreaMetric):
    """The area under the ROC curve; up to `max_fpr`, scaled so that chance is 0.5. NaN without negatives."""

    max_fpr: float | None = None

    def _check_options(self) -> None:
        super()._check_options()
        if self.max_fpr is not None:
            self.max_fpr = number("max_fpr", self.max_fpr, 1e-12, 1)

    def _each(self, graph: Graph, points: dict[str, Value]) -> dict[str, Value]:
        if self.max_fpr is None:
            return graph.steps("RocArea", points["tp"], points["fp"])
        return graph.steps("PartialRocArea", points["tpr"], points["fpr"], np.float64(self.max_fpr))


class AveragePrecision(AreaMetric):
    """The sum over thresholds of precision times the recall gained."""

    def _each(self, graph: Graph, points: dict[str, Value]) -> dict[str, Value]:
        return graph.steps("PrecisionArea", points["tp"], points["fp"])


@dataclass(kw_only=True, eq=False, repr=False)
class EER(CurveSummary):
    """The equal error rate: the mean of the miss and false alarm rates where they are closest."""

    average: str | None = None

    higher_is_better: ClassVar[bool | None] = False

    def _each(self, graph: Graph, points: dict[str, Value]) -> dict[str, Value]:
        return {"value": graph.step("EqualErrorRate", points["tp"], points["fp"])}
