"""Counts at fixed thresholds, and Keras's AUC over them. A score is positive when `score > threshold`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.curves import threshold_values
from graphmetrics.metrics.metric import Metric
from graphmetrics.options import numbers, one_of, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.histograms import FixedHistogram
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import State, Statistic

_EPSILON_ENDS = {0.0: -1e-7, 1.0: 1 + 1e-7}


class Counts(NamedTuple):
    """Each count is `[T]`, or `[T, L]` with `multi_label`."""

    tp: NDArray[Any]
    fp: NDArray[Any]
    tn: NDArray[Any]
    fn: NDArray[Any]
    thresholds: NDArray[np.float32]


@dataclass(kw_only=True, eq=False, repr=False)
class ThresholdMetric(Metric):
    """Any non-zero label is true. Scores outside [-0.01, 1.01] are refused unless `scores` is set.

    Args:
        multi_label: Counts each label apart. Otherwise all axes are flattened.
        num_labels: Taken from the first batch if not given.
        label_weights: One for each label.
    """

    multi_label: bool = False
    num_labels: int | None = None
    label_weights: Sequence[float] | None = None

    def _histogram(self, thresholds: Sequence[float], *, weigh_counts: bool) -> Statistic:
        weights = (
            None if self.label_weights is None else numbers("label_weights", self.label_weights, 0, 1e300)
        )
        if self.num_labels is None and (weights or self.classes):
            self.num_labels = len(weights or self.classes or ())
        if self.num_labels is not None:
            whole_number("num_labels", self.num_labels, 1)
        if weights and len(weights) != self.num_labels:
            raise ValueError(f"label_weights has {len(weights)} values, but num_labels is {self.num_labels}")
        count = (self.num_labels or 1) if self.multi_label or weights else 1
        scores = cast(Any, "checked" if self.scores == "auto" else self.scores)
        by_label = count > 1 or (self.multi_label and self.num_labels is not None)
        reading = Reading(
            "multilabel" if by_label else "binary", count, self.class_axis or 1, scores, "nonzero"
        )
        weights = weights if weigh_counts else None
        return FixedHistogram(reading, not self.multi_label, tuple(sorted(thresholds)), False, weights)

    @property
    def _size_option(self) -> str | None:
        return "num_labels" if self.multi_label else None

    def _from_model(self, count: int | None, names: Sequence[str] | None, task: str | None) -> dict[str, Any]:
        if self.statistic.reading.task == "multilabel" and count not in (None, self.num_labels):
            raise ValueError(f"{self.name} has {self.num_labels} labels, but the model's output has {count}")
        return {"num_labels": self.num_labels or count} if self.multi_label else {}

    def _above(self, graph: Graph, state: State) -> list[Value]:
        return list(graph.steps("ReverseCumSum", graph.cast(state["counts"], float)).values())


@dataclass(kw_only=True, eq=False, repr=False)
class ThresholdCounts(ThresholdMetric):
    """tp, fp, tn and fn at each threshold, as the direct float32 comparison gives them.

    Args:
        thresholds: A count T for the grid `float32(i / (T - 1))`, or a list in any order.
        epsilon: Moves thresholds of 0 and 1 to -1e-7 and 1 + 1e-7, as Keras's AUC does.
    """

    thresholds: int | Sequence[float] = 200
    epsilon: bool = False

    higher_is_better: ClassVar[bool | None] = None

    def _configure(self) -> Statistic:
        values = threshold_values("thresholds", self.thresholds)
        self._values = [_EPSILON_ENDS.get(t, t) for t in values] if self.epsilon else list(values)
        return self._histogram(self._values, weigh_counts=True)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        order = np.argsort(np.argsort(self._values)).astype(np.int64)
        counts = graph.step("CountsAtThresholds", *self._above(graph, state), order)
        counts = graph.cast(counts, state["counts"].dtype)
        return {"value": counts if self.multi_label else graph.reshape(counts, 4, -1)}

    def _present(self, results: Arrays) -> Counts:
        return Counts._make([*results["value"], np.array(self._values, np.float32)])


@dataclass(kw_only=True, eq=False, repr=False)
class AUC(ThresholdMetric):
    """Keras's area under the "ROC", "PR" or "PRGAIN" `curve`. NaN where a label has no positives.

    Args:
        num_thresholds: The size of an even grid; `thresholds` replaces it. Both ends are always included.
        summation_method: "interpolation", or the lower or upper sum, "minoring" or "majoring".
        from_logits: The same as `scores="logits"`.
    """

    num_thresholds: int = 200
    curve: str = "ROC"
    summation_method: str = "interpolation"
    thresholds: Sequence[float] | None = None
    from_logits: bool = False

    value_range = 0.0, 1.0

    def _configure(self) -> Statistic:
        self.curve, self.summation_method = str(self.curve).upper(), str(self.summation_method).lower()
        one_of("curve", self.curve, "ROC", "PR", "PRGAIN")
        one_of("summation_method", self.summation_method, "interpolation", "minoring", "majoring")
        if self.from_logits:
            one_of("with from_logits, scores", self.scores, "auto", "logits")
            self.scores = self.given["scores"] = "logits"
        if self.thresholds is None:
            whole_number("num_thresholds", self.num_thresholds, 2)
            inner = threshold_values("num_thresholds", self.num_thresholds)[1:-1]
        else:
            inner = threshold_values("thresholds", list(numbers("thresholds", self.thresholds, 0, 1)))
        return self._histogram([*inner, *_EPSILON_ENDS.values()], weigh_counts=not self.multi_label)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        above = self._above(graph, state)
        points, keras = graph.steps("CurvePoints", *above), graph.steps("KerasPrecision", *above)
        axes = {
            "ROC": (points["fpr"], points["tpr"]),
            "PR": (points["tpr"], keras["precision"]),
            "PRGAIN": (keras["recall_gain"], keras["precision_gain"]),
        }
        areas = graph.steps("RiemannSums", *axes[self.curve])[self.summation_method]
        if (self.curve, self.summation_method) == ("PR", "interpolation"):
            areas = keras["interpolated_area"]
        weights = np.array(self.label_weights if self.multi_label and self.label_weights else [1], float)
        return {"value": graph.steps("Average", areas, weights, np.ones(1))["mean"]}
