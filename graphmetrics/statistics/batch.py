"""One batch of a `Reading` inside a graph: its labels, scores and weights."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.graphs import PROBABILITY_RANGE, ROUNDING_ERROR
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.arrangement import Arrangement, Feed
from graphmetrics.statistics.reading import Layout, Reading, holds_indices
from graphmetrics.statistics.screening import Check, Screened


class Columns(NamedTuple):
    """Tensors that judge each label, or each class against the rest. `keep` may broadcast."""

    scores: Value
    truth: Value
    keep: Value


class Batch(Arrangement, Screened):
    """`target` holds indices, or zeros and ones."""

    target: Value

    def __init__(
        self,
        graph: Graph,
        reading: Reading,
        layout: Layout,
        feed: Feed,
        preds: Value,
        target: Value,
        weight: Value | None,
    ) -> None:
        Arrangement.__init__(self, graph, reading, layout, feed, target)
        Screened.__init__(self, graph, feed)
        self._scores: Value | None = None
        self._indices: Value | None = None
        self._integers: Value | None = None
        # Whether the verdict demands probabilities.
        self.bounded = False
        self._read_target(target)
        self._read_preds(preds)
        self._weight = None if weight is None else self._read_weight(weight)
        if feed.masking:
            self.keep = self._aligned(self.keep)
            self.keep_only(self.good)
        # Whether a large batch's samples are all kept or all refused.
        self._even = feed.bulk and not self._drops
        # The samples that are not ignored, bad or of weight 0. None stands for all.
        self.counted = self.keep if self._drops else None
        if self._weight is not None:
            weighs = graph.cast(graph.step("Exceeds", self._weight, np.float64(0)), bool)
            self.counted = graph.step("Both", self.keep, weighs)

    def require_probabilities(self) -> None:
        """Makes the verdict bad, with no complaint, for a score outside [0, 1]."""
        scores, self.bounded = self.raw_scores, True
        ends = (np.array(end, scores.dtype) for end in (-ROUNDING_ERROR, 1 + ROUNDING_ERROR))
        verdict = self.graph.step("AllWithin", scores, *ends)
        self.checks.append(Check(verdict, scores, "", verdict))

    @property
    def raw_scores(self) -> Value:
        """Scores that may hold NaN where they are not kept: fit for comparisons only."""
        if self._scores is None:
            raise ValueError(
                f"this metric needs preds with {self.layout.count} scores on axis {self.reading.class_axis}, "
                "but got class indices. Pass the model's scores, or check num_classes and class_axis"
            )
        return self._scores

    def prediction(self, top_k: int = 1) -> Value:
        """The predicted class of each sample of a multiclass reading."""
        graph = self.graph
        if top_k > 1 and self.feed.bulk and not (self.feed.masking or self._planes or self._transposes):
            rows = self.raw_scores, self._blocks(self.raw_scores), self.target, self._classes
            return graph.step("TopKOfMisses", *rows, self.prediction(), np.int32(top_k))
        if top_k > 1:
            ranked = self.as_columns(self.raw_scores), self.with_class_axis(self.target), self._classes
            return graph.step("TopKHits", *ranked, self.prediction(), np.int32(top_k))
        return self._indices or self._top_class(self.raw_scores)

    def target_as(self, dtype: DTypeLike) -> Value:
        """`target`, cast from the labels as given where it can be: the check has made that cast too."""
        if self._integers is None:
            return self.graph.cast(self.target, dtype)
        return self._arrange(
            self.graph.cast(self._integers, dtype), self.layout.target_rank, self.layout.target_axis
        )

    def inside(self, branch: Graph) -> "Batch":
        """The same batch, whose further steps go to a branch of the graph."""
        batch = copy.copy(self)
        batch.graph = branch
        branch.reuse(self.graph)
        return batch

    def total_weight(self, weight: Value) -> Value:
        """`sum_by_label` of columns of weights. Where each is 1 it is `[1]`, and read from the shape."""
        graph = self.graph
        if not self.uniform:
            return self.sum_by_label(weight)
        size = graph.cast(graph.step("Length", graph.reshape(self.given_target, -1)), float)
        return (
            graph.step("Mean", size, np.float64(self.layout.count))
            if self.reading.task == "multilabel"
            else size
        )

    @cached_property
    def columns(self) -> Columns:
        if not self.multiclass:
            return Columns(self.cleaned(self.raw_scores, self.keep), self.target, self.keep)
        truth = self.graph.step("Matches", self.with_class_axis(self.target), self._classes)
        keep = self.with_class_axis(self.keep)
        return Columns(self.cleaned(self.as_columns(self.raw_scores), keep), truth, keep)

    @property
    def counted_scores(self) -> Value:
        """The scores, with 0 for the samples that are not `counted`."""
        if self.counted is None:
            return self.raw_scores
        scores, counted = self.raw_scores, self.counted
        if self.multiclass:
            scores, counted = self.as_columns(scores), self.with_class_axis(counted)
        return self.graph.step("Blank" if self.feed.masking else "Mute", scores, counted)

    def column_weight(self, dtype: DTypeLike) -> Value:
        """`weight`, for every entry of `columns`."""
        if not self.multiclass:
            return self.weight(dtype)
        return self.graph.step("ExpandLike", self.with_class_axis(self.weight(dtype)), self.columns.scores)

    def label_major(self, values: Value) -> Value:
        """Columns, flat. In bulk each label's entries come together, as its cells of a large state do."""
        equal = self._even and self._weight is None and values == self.column_weight(values.dtype)
        regrouped = self._rows and self.feed.bulk and not equal
        return self.graph.reshape(self.graph.transpose(values, 1, 0) if regrouped else values, -1)

    def cleaned(self, values: Value, keep: Value) -> Value:
        """Zero where not kept, so that an ignored or bad score decides nothing."""
        if self.feed.masking:
            return self.graph.step("Blank", values, keep)
        ignores = self.reading.ignore_index is not None or self._one_hot
        return self.graph.step("Mute", values, keep) if ignores else values

    @property
    def _one_hot(self) -> bool:
        return self.multiclass and self.layout.target_axis is not None

    def _ones(self, dtype: DTypeLike) -> Value:
        if self._even:
            one = self.graph.cast(self._admitted, dtype) if self._admitted else np.ones((), dtype)
            return self.graph.step("ExpandLike", one, self.target)
        return super()._ones(dtype)

    def _by_sample(self, check: Check) -> Value:
        by_class = self.multiclass and check.values is self._scores
        return self._flat(self.graph.step("EveryInRow", check.good)) if by_class else check.good

    def _aligned(self, mask: Value) -> Value:
        """Fails the run where the shapes of `preds` and `target` differ, and would be broadcast."""
        return self.graph.step("ReshapeLike", mask, self.prediction() if self.multiclass else self.raw_scores)

    def _read_target(self, target: Value) -> None:
        graph, reading = self.graph, self.reading
        values = self._arrange(target, self.layout.target_rank, self.layout.target_axis)
        if reading.target != "classes":
            values = self._read_numbers("target", target, self.layout.target_rank, self.layout.target_axis)
            self.keep = graph.step("IsNumber", values)
            self.target = graph.step("NonZero", values) if reading.target == "nonzero" else values
            return
        if self._one_hot:
            rows = graph.steps("ReadOneHot", graph.cast(values, np.float32))
            self.target, good, labelled = (graph.reshape(each, -1) for each in rows.values())
            complaint = (
                "target has the class axis, so it must be one-hot or soft rows in [0, 1], but the row that "
                "peaks at class {} is neither. If preds and target are both class indices, set "
                'scores="labels"; for several labels a sample, set num_labels'
            )
            self._labels, self.keep, self._drops = self.target, graph.step("Both", good, labelled), True
            self.checks.append(Check(good, self.target, complaint))
            self.keep = self._ignoring(self.keep)["keep"]
            return
        self._labels = graph.cast(values, _label_dtype(values.dtype, reading.ignore_index))
        self.target, good = self._read_indices(self._labels).values()
        good, self.keep = self._ignoring(good).values()
        verdict = None
        if (
            self.feed.bulk
            and not self.feed.masking
            and reading.ignore_index is None
            and values.dtype.kind != "f"
        ):
            # Integers need only their extremes checked, and a refused batch needs no safe indices.
            self._integers = target
            self.target = self.target_as(np.int32)
            self.keep = graph.step("ExpandLike", np.True_, self.target)
            verdict = graph.step(
                "AllWithin", graph.cast(target, np.float32), *map(np.float32, (0, self._last))
            )
        self._drops = reading.ignore_index is not None
        remedy = "If it marks samples to leave out, set ignore_index={}"
        complaint = f"target holds {{}}, but {self._expected}. {remedy}"
        self.checks.append(Check(good, self._labels, complaint, verdict))

    def _read_preds(self, preds: Value) -> None:
        graph, layout = self.graph, self.layout
        values = self._arrange(preds, layout.preds_rank, layout.preds_axis)
        if holds_indices(self.reading, layout):
            values = graph.cast(values, _label_dtype(values.dtype, None))
            self._indices, good = self._read_indices(values).values()
            complaint = f"preds were read as labels and hold {{}}, but {self._expected}"
            if self.multiclass:
                complaint += f". Scores need {layout.count} entries on axis {self.reading.class_axis}"
            else:
                self._scores = graph.cast(self._indices, np.float32)
            self.checks.append(Check(self._ignoring(good)["good"], values, complaint))
            return
        self._scores = self._read_numbers("preds", preds, layout.preds_rank, layout.preds_axis)
        if self.reading.scores == "checked":
            complaint = (
                "preds hold {}, but the thresholds are probabilities in [0, 1]. Set "
                'scores="logits" if these are logits, or scores="probabilities" to clip them'
            )
            self._check_range(self._scores, *PROBABILITY_RANGE, complaint)
        elif self.reading.scores == "presumed":
            complaint = (
                'a row of preds sums to 1, so it may hold probabilities. Set scores="probabilities", or '
                'scores="logits" to take its softmax'
            )
            # A softmax shows in any row, and to read them all would add a fifth to the time.
            first = graph.step("Every", graph.step("NoDistribution", graph.step("FirstRow", self._scores)))
            self.checks.append(
                Check(graph.step("NoDistribution", self._scores), self._scores, complaint, first)
            )

    def _read_weight(self, weight: Value) -> Value:
        graph, layout = self.graph, self.layout
        weight = graph.cast(weight, np.float64)
        if self.feed.weight == "sample" and self.reading.task == "multilabel" and not layout.spatial:
            weight = graph.step("ExpandLike", self.with_class_axis(weight), self.target)
            return self._checked_weight(graph.step("ReshapeLike", weight, self.target))
        if self.feed.weight == "sample" and layout.spatial:
            like = self.target if self.multiclass else graph.reshape(self.given_target, -1)
            weight = graph.step("Spread", weight, like)
        if self.multiclass:
            weight = graph.step("ReshapeLike", weight, self.target)
        else:
            weight = graph.step("ReshapeLike", weight, self.given_target)
            weight = self._arrange(weight, layout.target_rank, layout.target_axis)
        return self._checked_weight(weight)

    @property
    def _expected(self) -> str:
        if self.multiclass:
            return f"labels of {self.layout.count} classes are whole numbers from 0 to {self._last}"
        return f"{self.reading.task} labels are 0 or 1"

    def _read_indices(self, labels: Value) -> dict[str, Value]:
        return self.graph.steps("ReadLabels", labels, np.int32(self._last))

    @property
    def _last(self) -> int:
        return self.layout.count - 1 if self.multiclass else 1

    def _ignoring(self, good: Value) -> dict[str, Value]:
        if self.reading.ignore_index is None:
            return {"good": good, "keep": good}
        labels = self.graph.cast(self._labels, _label_dtype(self._labels.dtype, self.reading.ignore_index))
        return self.graph.steps("Ignore", labels, good, np.array(self.reading.ignore_index, labels.dtype))

    def _read_numbers(self, name: str, given: Value, rank: int, axis: int | None) -> Value:
        graph, remedy = self.graph, "Find what produces it, or leave those samples out"
        numbers = graph.cast(given, _score_dtype(given.dtype))
        values = self._arrange(numbers, rank, axis)
        if self.reading.scores == "amounts":
            self._check_amounts(name, values)
        elif name == "preds" and given.dtype.kind != "f":
            return values
        elif self.reading.target == "real" and self.reading.scores != "logits":
            most = float(np.finfo(values.dtype).max)
            self._check_range(values, -most, most, f"{name} must be finite, but got {{}}. {remedy}")
            if self.feed.bulk:
                self.checks[-1] = self.checks[-1]._replace(verdict=graph.step("SumIsFinite", numbers))
        else:
            good, verdict = graph.step("IsNumber", values), graph.step("AllNumbers", numbers)
            self.checks.append(Check(good, values, f"{name} must be numbers, but got NaN. {remedy}", verdict))
        return values

    def _check_amounts(self, name: str, values: Value) -> None:
        complaint = f'{name} must be probabilities, but got {{}}. For their logarithms, set scores="logits"'
        self._check_range(values, 0, float(np.finfo(values.dtype).max), complaint)
        good, complaint = (
            self.graph.step("HasMass", values),
            f"{name} has a row of zeros, and no distribution",
        )
        self.checks.append(Check(good, values, complaint, self.graph.step("AllHaveMass", values)))


def _score_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest of float32 and float64 that holds the values."""
    return np.promote_types(dtype, np.float32)


def _label_dtype(dtype: np.dtype[Any], ignore_index: int | None) -> DTypeLike:
    """A dtype that onnxruntime can compare in, and that holds the labels and `ignore_index` exactly."""
    small = abs(ignore_index or 0) <= 2**24
    if dtype.kind == "f":
        return np.float32 if small and dtype.itemsize <= 4 else np.float64
    if dtype == np.uint64:
        return np.float64
    return np.int32 if small and np.can_cast(dtype, np.int32) else np.int64
