"""The best point of each class's curve, and the threshold that gives it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphmetrics.counting.tally import held_in
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.curves import CurveMetric
from graphmetrics.metrics.metric import log
from graphmetrics.options import number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.statistic import State


@dataclass(kw_only=True, eq=False, repr=False)
class OperatingPoint(CurveMetric):
    """`(value, threshold)`: numbers for a binary task, else arrays with an entry for each class.

    A score on the threshold is positive. Of the thresholds with the best value, it is the best by the other
    rate, and then the highest. Where none finds a positive, the value is 0 and the threshold NaN.

    Args:
        raw_thresholds: Gives the thresholds of logits as logits, which never saturate, not as probabilities.
    """

    raw_thresholds: bool = False

    # Results of the step `CurvePoints`: what to maximize, and what the option named by `floor` constrains.
    goal: ClassVar[str]
    constraint: ClassVar[str]
    floor: ClassVar[str | None] = None

    def _check_options(self) -> None:
        super()._check_options()
        self._least = number(self.floor, getattr(self, self.floor), 0, 1) if self.floor else 0.0

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        points = self._points(graph, state, as_scores=self.raw_thresholds)
        rate = points["tpr"]
        if "specificity" in (self.goal, self.constraint):
            rate = graph.step("Multiply", rate, points["fpr"])
        curves = points[self.goal], points[self.constraint], points["thresholds"]
        # A specificity of 0 belongs to a real threshold. Any other 0 means that no positive is found.
        void = np.float64(-1 if self.goal == "specificity" else 0)
        best = graph.step("BestPoint", *curves, np.float64(self._least), void, rate)
        return {"value": graph.reshape(best, 2) if self.task == "binary" else best}

    @property
    def _by_class(self) -> bool:
        return self.task != "binary"

    def _present(self, results: Arrays) -> Any:
        value, threshold = results["value"]
        if not self.raw_thresholds and np.any(threshold == 1) and self._saw_logits:
            log.warning("%s: a threshold rounds to the probability 1. Set raw_thresholds=True", self.name)
        return value, threshold

    @property
    def _saw_logits(self) -> bool:
        return self.scores == "logits" or held_in(self.statistic, self.snapshot()).saw_logits


@dataclass(kw_only=True, eq=False, repr=False)
class PrecisionAtFixedRecall(OperatingPoint):
    """The highest precision with a recall of at least `min_recall`."""

    min_recall: float

    goal, constraint, floor = "precision", "tpr", "min_recall"


@dataclass(kw_only=True, eq=False, repr=False)
class RecallAtFixedPrecision(OperatingPoint):
    """The highest recall with a precision of at least `min_precision`."""

    min_precision: float

    goal, constraint, floor = "tpr", "precision", "min_precision"


@dataclass(kw_only=True, eq=False, repr=False)
class SensitivityAtSpecificity(OperatingPoint):
    """The highest sensitivity with a specificity of at least `min_specificity`."""

    min_specificity: float

    goal, constraint, floor = "tpr", "specificity", "min_specificity"


@dataclass(kw_only=True, eq=False, repr=False)
class SpecificityAtSensitivity(OperatingPoint):
    """The highest specificity with a sensitivity of at least `min_sensitivity`."""

    min_sensitivity: float

    goal, constraint, floor = "specificity", "tpr", "min_sensitivity"


class BestF1Threshold(OperatingPoint):
    """The highest F1 at any threshold, and that threshold."""

    goal, constraint = "f1", "precision"
