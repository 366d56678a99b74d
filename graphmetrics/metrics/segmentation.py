"""Overlap of masks, pooled over the data set or averaged over its images."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.metric import log
from graphmetrics.metrics.ratios import RatioMetric
from graphmetrics.options import one_of
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.images import ImageScores
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import State, Statistic


class _WithinImage(Averaging):
    def mean(self, graph: Graph, values: Value, support: Value) -> dict[str, Value]:
        """Weighted by support, an image with only false positives scores 0. It does not drop out as 0/0."""
        # onnxruntime drops the addition of a constant that is 0 in float32.
        return super().mean(graph, values, graph.step("Add", support, np.float64(1e-37)))


@dataclass(kw_only=True, eq=False, repr=False)
class OverlapMetric(RatioMetric):
    """Pixels are pooled over all images unless `aggregation_level` is "samplewise".

    Args:
        include_background: With False, class 0 is NaN and stays out of means.
        aggregation_level: "samplewise" scores each image apart and takes the mean.
        input_format: "index" says that `preds` are class indices, even where an image is C pixels high.
            Otherwise the shapes tell.
    """

    average: str | None = "macro"
    include_background: bool = True
    aggregation_level: str = "global"
    input_format: str | None = None

    def _check_options(self) -> None:
        super()._check_options()
        one_of("aggregation_level", self.aggregation_level, "global", "samplewise")
        one_of("input_format", self.input_format, None, "one-hot", "index", "mixed")

    @property
    def _size_option(self) -> str | None:
        return "num_labels" if (self.task, self.input_format) == ("multilabel", "one-hot") else None

    def _ratio_options(self) -> dict[str, Any]:
        return {} if self.include_background or self.task == "binary" else {"left_out": (0,)}

    def _statistic_for(self, reading: Reading) -> Statistic:
        if self.input_format == "index":
            reading = replace(reading, scores="labels")
        counts = self._counts(reading, self.top_k)
        if self.aggregation_level == "global":
            return counts
        averaging = _WithinImage(**asdict(self.averaging(reading)))
        return ImageScores(reading, counts.thresholds, counts.top_k, ratio=self.ratio, averaging=averaging)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        if self.aggregation_level == "global":
            return super().summarize(graph, state)
        each = graph.step("Mean", state["class_totals"], state["class_weights"])
        return self._averaged({"each": each, "mean": self._image_mean(graph, state, each)}, self.average)

    def _image_mean(self, graph: Graph, state: State, each: Value) -> Value:
        return graph.step("Total", graph.step("Mean", state["image_totals"], state["image_weights"]))


class DiceScore(OverlapMetric):
    """`2 tp / (2 tp + fp + fn)`. Samplewise, each image's classes are averaged first, then the images."""

    ratio = "fbeta"


@dataclass(kw_only=True, eq=False, repr=False)
class MeanIoU(OverlapMetric):
    """`tp / (tp + fp + fn)`. Samplewise, the macro mean is over every class that occurs in every image.

    `per_class=True` is `average="none"`.
    """

    per_class: bool = False

    ratio: ClassVar[str] = "iou"

    def _check_options(self) -> None:
        self.average = "none" if self.per_class else self.average
        super()._check_options()

    def _image_mean(self, graph: Graph, state: State, each: Value) -> Value:
        if self.average not in ("macro", "none"):
            return super()._image_mean(graph, state, each)
        return graph.steps("Average", each, state["class_weights"], np.ones(self.statistic.count))["mean"]


@dataclass(kw_only=True, eq=False, repr=False)
class LuxonisOverlap(OverlapMetric):
    """What luxonis-train's configurations mean by a name: a mean over images, of the model's scores."""

    aggregation_level: str = "samplewise"

    def _check_options(self) -> None:
        # There it says how scores are handed on to torchmetrics, not what the model gives.
        one_of("input_format", self.input_format, None, "index", "one-hot")
        self.input_format = None
        super()._check_options()

    @property
    def name(self) -> str:
        return type(self).__name__


@dataclass(kw_only=True, eq=False, repr=False)
class DiceCoefficient(LuxonisOverlap, DiceScore):
    average: str | None = "micro"


@dataclass(kw_only=True, eq=False, repr=False)
class MIoU(LuxonisOverlap, MeanIoU):
    """With `per_class`, the mean is over the classes, and counts one that no image holds as -1."""

    def _statistic_for(self, reading: Reading) -> Statistic:
        if self._by_class and self.aggregation_level != "global":
            vars(self)["value_range"] = -1.0, 1.0
        return super()._statistic_for(reading)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        results = super().summarize(graph, state)
        if "mean" not in results or self.aggregation_level == "global":
            return results
        each = graph.step("MarkAbsent", results["value"], state["class_weights"])
        averaging = self.averaging(self.statistic.reading)
        return self._averaged(averaging.mean(graph, each, state["class_weights"]), self.average)

    def _present(self, results: Arrays) -> Any:
        if absent := [self.class_names[index] for index in np.flatnonzero(results["value"] == -1)]:
            log.warning(
                "MIoU counts -1 for classes in no image, as luxonis-train does: %s. MeanIoU leaves them out",
                ", ".join(absent),
            )
        return super()._present(results)
