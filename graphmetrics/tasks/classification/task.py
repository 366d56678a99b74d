"""The classification task. Its rows are each class's tp, fp, fn and tn, in the block "decisions"."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import numpy as np

from graphmetrics.accumulator.locks import REGROUPING
from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.data.labels import require_one_positive
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Measure
from graphmetrics.metrics.rows import FN, FP, TN, TP, RowCounter, blocks, decision_counts
from graphmetrics.runtime.session import Device
from graphmetrics.statistics.counts import ClassCounts, Decisions, ExactCounts, LabelCounts
from graphmetrics.statistics.reading import Reading
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.classification import kinds, suspicions
from graphmetrics.tasks.classification.binding import MOST_CURVE_CLASSES, ClassBinding
from graphmetrics.tasks.classification.rows import MEANS, RATIOS, counted_values, describer, mistakes, ratios
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import AGREEMENT, Arrays, Estimator, Json, Ranking, Rows, Totals
from graphmetrics.tasks.task import UNRECORDED, Suite, Task, blocks_of, figure_of


@dataclass(frozen=True, kw_only=True)
class Classification(Task):
    """A binary task has two classes: negative, then positive."""

    threshold: float = 0.5
    ignored: int = -1  # the label of positions that do not count
    curves: bool = False

    binding: ClassVar[type[Binding]] = ClassBinding
    LOSS: ClassVar[str | None] = "{:,.0f} mistakes"
    DAMAGE: ClassVar[str] = "the KL divergence from the baseline's output"
    LEADING_CLASS_FIGURE: ClassVar[str | None] = "recall"
    MINOR: ClassVar[tuple[str, ...]] = "precision_macro", "recall_macro", "iou_macro", *RATIOS

    @property
    def exclusive(self) -> bool:
        return self.name != "multilabel"

    @property
    def unit(self) -> str:
        return super().unit if self.exclusive else "label decisions"

    @property
    def positive(self) -> int | None:
        return 1 if self.name == "binary" else None

    @property
    def left_out(self) -> int | None:
        """The class that is ignored as a whole."""
        return self.ignored if self.name == "multiclass" and 0 <= self.ignored < len(self.classes) else None

    # Its metrics.

    def default_metrics(self, side: int, device: Device) -> dict[str, Any]:
        count, ranked = len(self.classes), self.scores[side] != "labels"
        wanted: dict[str, Any] = {}
        if self.exclusive and count <= MOST_CURVE_CLASSES:
            wanted["_confusion"] = "ConfusionMatrix"
        if ranked and self.name == "multiclass" and count > 5 and not self.dense:
            wanted["top5_accuracy"] = {"name": "Accuracy", "params": {"top_k": 5}}
        if ranked and self.curves:
            wanted |= {"auroc": "AUROC", "average_precision": "AveragePrecision"}
            wanted |= {"_roc": "ROC", "_pr": "PrecisionRecallCurve"}
            wanted |= dict.fromkeys(("ece", "_reliability") * self.exclusive, "CalibrationError")
        if not device.is_cpu:
            wanted["_counts"] = {"name": "StatScores", "params": {"average": "none"}}
        return wanted

    @classmethod
    def graph_metrics(cls, name: str | None, count: int | None) -> dict[str, Any]:
        suffix, params = ("", {}) if name == "binary" or count == 1 else ("_macro", {"average": "macro"})
        return {
            "accuracy": "Accuracy",
            f"f1{suffix}": {"name": "F1Score", "params": params},
            f"iou{suffix}": {"name": "JaccardIndex", "params": params},
        }

    def metric_options(self) -> Json:
        return {"task": self.name, "ignore_index": self.ignored, "threshold": self.threshold}

    def fit(self, metrics: Measure, side: int) -> None:
        metrics.adopt(count=self.count, names=self.classes, scores=self.scores[side], task=self.name)
        ignores = self.labelling["ignore_index"] is not None or self.labelling["label_map"]
        for metric in metrics.members.values():
            if ignores and isinstance(metric, ClassifierMetric) and metric.ignore_index is None:
                with REGROUPING:
                    metric.become(replace(metric, ignore_index=self.ignored))

    # A row for each sample.

    @property
    def count(self) -> int:
        return 1 if self.name == "binary" else len(self.classes)

    def _decisions(self, scores: str, *, ignores: bool = True) -> Decisions:
        ignored = self.ignored if ignores and self.labelled else -1
        reading = Reading(cast(Any, self.name), self.count, 1, cast(Any, scores), ignore_index=ignored)
        return Decisions(reading, (0.5 if scores == "labels" else self.threshold,))

    def _weighs_scores(self, side: int, suite: Suite) -> bool:
        """Whether the values must tell what kind a model's scores are."""
        return self.scores[side] == "auto" and (self.compares or self._needs_kind(suite))

    def _needs_kind(self, suite: Suite) -> bool:
        members = suite.members.values() if suite else ()
        return self.name != "multiclass" or any(metric.statistic.undecided for metric in members)

    def counter(self, side: int, suite: Suite) -> RowCounter:
        return RowCounter(suite, self._decisions(self.scores[side]), ranges=self._weighs_scores(side, suite))

    @cached_property
    def _plain_counter(self) -> RowCounter:
        return RowCounter(None, self._decisions(self.scores[0]), ranges=self.name != "multiclass")

    @cached_property
    def _label_counter(self) -> RowCounter:
        return RowCounter(None, self._decisions("labels"))

    @cached_property
    def _agreement_counter(self) -> RowCounter:
        return RowCounter(None, self._decisions("labels", ignores=False))

    def ports(self, side: int, suite: Suite, preds: Array, target: Target) -> Iterator[tuple[Array, Any]]:
        members = suite.members.items() if suite else ()
        blind = next((key for key, each in members if not isinstance(each, ClassifierMetric)), None)
        ranked = self.name == "multiclass" and self.scores[side] != "labels"
        for values, labels in super().ports(side, suite, preds, target):
            zeros = np.zeros(values.shape[:1] + values.shape[1 + ranked :], np.int32)
            labels = zeros if labels is None else labels  # then only the predictions are wanted
            if blind and self._label_counter.update(zeros, labels)["ignored"].any():
                raise ValueError(
                    f"it has ignored labels, which the metric {blind} cannot leave out; choose another metric"
                )
            yield values, labels

    def by_kind(self, side: int, strips: Sequence[Arrays]) -> dict[str, Arrays]:
        """A threshold's place depends on whether scores are logits, which any later sample may yet show."""
        left = kinds.still_open(strips) if self.scores[side] == "auto" else [self.scores[side]]
        return {kind: kinds.joined(strips, kind, None if self.exclusive else self.count) for kind in left}

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        views = {f"{side}.decisions": each["decisions"] for side, each in enumerate(found) if self.labelled}
        if self.compares:
            both = found[1]["predicted"], found[0]["predicted"]
            views[AGREEMENT] = self._agreement_counter.update(*both)["decisions"]
        rows = Rows((blocks_of(found, self.blocks(suite)) if self.labelled else {}) | views)
        for view, counts in views.items():
            rows.totals[f"{view}.holders"] = np.count_nonzero(counts[..., TP] + counts[..., FN], axis=0)
        for side, each in enumerate(found):
            rows.totals |= {f"{side}.{name}": each[name] for name in ("ties", "ranges") if name in each}
        rows.totals["ignored"] = found[0]["ignored"]
        by_class = [mistakes(counts, exclusive=self.exclusive) for counts in views.values()]
        wrong = [each.sum(1) for each in by_class]
        describe = describer(self.classes, self.exclusive, self.roles, found, target)
        if self.dense:
            paired = ("wrong_before", "wrong_now") if self.compares else ("wrong_{}",)
            keys = dict(zip(paired if self.labelled else ("changed_{}",), wrong, strict=False))

            def describe(row: int) -> Json:
                return {key: int(each[row]) for key, each in keys.items()}

        if self.compares and self.labelled:
            rows.totals["changed"] = np.array([np.count_nonzero(wrong[-1])])
            rows.lists["broken"] = Ranking(
                wrong[1] - wrong[0], describe, lambda at: (by_class[1][at] - by_class[0][at]).argmax(1)
            )
            rows.lists["fixed"] = Ranking(wrong[0] - wrong[1], describe)
        else:
            rows.lists[self.lists[0]] = Ranking(wrong[0], describe, lambda at: by_class[0][at].argmax(1))
        return rows

    def alike(self, found: Sequence[Arrays], preds: Sequence[Array], target: Target) -> list[Array]:
        if not found[0]["ignored"].any():
            return super().alike(found, preds, target)
        return [counted_values(each[target.rows], found[0]["predicted"] >= 0, target) for each in preds]

    def require_compatible(self, marks: frozenset[str]) -> None:
        super().require_compatible(marks)
        require_one_positive({value for value in (1, 255) if f"positive {value}" in marks})

    def _counted(self, preds: Array, target: Target) -> Array:
        strips = [self._plain_counter.update(*each) for each in self.ports(0, None, preds, target)]
        return next(iter(self.by_kind(0, strips).values()))["decisions"]

    def loss(self, preds: Array, target: Target) -> float:
        return float(mistakes(self._counted(preds, target), exclusive=self.exclusive).sum())

    def least_blind_loss(self, examples: Sequence[tuple[Array, Target]]) -> float:
        counts = np.concatenate([self._counted(np.nan_to_num(p), target) for p, target in examples]).sum(0)
        held = counts[:, TP] + counts[:, FN]
        wrong = held.sum() - held.max() if self.exclusive else np.minimum(held, counts.sum(1) - held).sum()
        return float(wrong)

    def damage(self, baseline: Array, candidate: Array) -> Array:
        from graphmetrics.tasks.damage import class_damage

        return class_damage(baseline, candidate, self.scores, self.name, self.threshold)

    @property
    def harmless(self) -> float:
        return 0.05 if len(self.classes) > 200 else 0.02

    # Figures from summed rows.

    @property
    def headline(self) -> str:
        return "iou_macro" if self.dense else "accuracy" if self.exclusive else "f1_macro"

    def blocks(self, suite: Suite) -> dict[str, str]:
        return blocks(suite, self._decisions(self.scores[0]))

    def figures(self, suite: Suite) -> list[Figure]:
        own = [Figure(name, True, (0, 1), None) for name in ("accuracy", *MEANS)]
        own += [Figure(name, True, (0, 1), "class") for name in RATIOS]
        return own * self.labelled + super().figures(suite)

    def _ratios(
        self, suite: Suite, names: Sequence[str], left_out: int | None = None
    ) -> Callable[[Array], Arrays]:
        """But for those whose names the user has given to metrics of the same axis."""
        taken = {each.name for each in super().figures(suite) if each.axis or each.name not in RATIOS}
        return partial(ratios, tuple(name for name in names if name not in taken), self.exclusive, left_out)

    def estimators(self, suite: Suite) -> list[Estimator]:
        own = [
            Estimator("decisions", self._ratios(suite, ["accuracy"], self.left_out), counts=True),
            Estimator("decisions", self._ratios(suite, MEANS, self.left_out), counts=True, over_classes=True),
        ]
        return own * self.labelled + [self._of_member(suite, key, 0) for key in self._with_rows(suite)]

    def class_estimators(self, suite: Suite) -> list[Estimator]:
        few = len(self.classes) <= MOST_CURVE_CLASSES and self.name != "binary"  # a metric takes all at once
        axes = {figure.name for figure in super().figures(suite) if figure.axis and few}
        members = [self._of_member(suite, key, 1) for key in self._with_rows(suite) if key in axes]
        own = Estimator("decisions", self._ratios(suite, RATIOS), True, left_out=self.left_out)
        return [own] * self.labelled + members

    def _of_member(self, suite: Suite, key: str, result: int) -> Estimator:
        assert suite is not None
        metric = suite[key]
        counts = isinstance(metric.statistic, ClassCounts | LabelCounts)
        means = counts and self.name != "binary" and getattr(metric, "average", "micro") != "micro"
        figures, shares = partial(figure_of, key, metric, result), isinstance(metric.statistic, ExactCounts)
        return Estimator(self.blocks(suite)[key], figures, counts, means, shares=shares)

    def agreement(self) -> tuple[Estimator, Estimator] | None:
        def estimator(ratio: str) -> Estimator:
            of = self._ratios(None, [ratio])
            return Estimator(AGREEMENT, lambda r: {"agreement": of(r)[ratio]}, True, left_out=self.left_out)

        return (estimator("accuracy"), estimator("recall")) if self.compares else None

    @property
    def lists(self) -> tuple[str, ...]:
        return ("wrong",) if not self.compares else ("broken", "fixed") if self.labelled else ("changed",)

    # The rest of the report.

    def _evidence(self, totals: Totals, side: int) -> tuple[str | None, str]:
        return kinds.judged(totals, side, len(self.classes) if self.name == "multiclass" else None)

    def kind(self, totals: Totals, side: int) -> str | None:
        weighed = self._weighs_scores(side, totals.suites[side])
        return self._evidence(totals, side)[0] if weighed else self.scores[side]

    def require_settled(self, totals: Totals, models: Sequence[str], *, complete: bool) -> None:
        for side, (model, suite) in enumerate(zip(models, totals.suites, strict=True)):
            if self._needs_kind(suite) and self.kind(totals, side) is None:
                raise ValueError(
                    f"the scores of {model} may be probabilities or logits: "
                    f"{self._evidence(totals, side)[1]}. Choose with --scores probabilities, which clips "
                    "them, or --scores logits, which also suits raw scores for AUROC; for percent, pass "
                    "--dequantize 0.01,0"
                )
            # Each sample's outcome is found on the CPU, and must add up to what the provider counted.
            if suite and "_counts" in suite.members:
                counted = decision_counts(suite["_counts"])
                if counted is None or not np.array_equal(counted, totals.sums[f"{side}.decisions"]):
                    raise ValueError(
                        "the provider's counts differ from the CPU's; run `graphmetrics doctor` on it"
                    )
        void = self.labelling.get("ignore_index")
        ignores_a_value = totals.count("ignored") and (void or 0) >= len(self.classes)
        if complete and self.dense and self.exclusive and ignores_a_value:
            suspicions.require_several_classes(totals.sums["0.decisions"], void)

    def counts(self, totals: Totals, side: int) -> Json:
        found = super().counts(totals, side)
        found |= {"ties": totals.count(f"{side}.ties"), "ignored": totals.count("ignored")}
        if self.labelled:
            counts = totals.sums[f"{side}.decisions"]
            right, made = ([TP], [TP, FN]) if self.exclusive else ([TP, TN], [TP, FP, FN, TN])
            found |= {"correct": int(counts[:, right].sum()), "counted": int(counts[:, made].sum())}
        return found

    def class_rows(self, totals: Totals, block: str, enough: int) -> dict[int, Json]:
        held = totals.sums[block][:, TP] + totals.sums[block][:, FN]
        # A saved metric's may be weighted.
        support = (held if (held % 1).any() else held.astype(np.int64)).tolist()
        holders = totals.sums[f"{block}.holders"].tolist()
        listed: Sequence[int] = range(len(self.classes))
        # Most of a vocabulary never occurs.
        if self.dense and len(self.classes) > MOST_CURVE_CLASSES and not self.curves:
            views = [each for name, each in totals.sums.items() if name.endswith(("decisions", AGREEMENT))]
            listed = np.flatnonzero(sum(each[:, [TP, FP, FN]].sum(1) for each in views)).tolist()
        return {
            at: {
                "name": self.classes[at],
                "support": support[at],
                "samples": holders[at],
                "low_support": holders[at] < enough and at != self.left_out,
            }
            for at in listed
        }

    def suspicions(self, totals: Totals, sides: Sequence[Json]) -> list[list[str]]:
        if not self.labelled:
            return super().suspicions(totals, sides)
        counts = [totals.sums[f"{side}.decisions"] for side in range(len(sides))]
        return suspicions.of_models(sides, counts, self.classes, exclusive=self.exclusive)

    def charts(self, totals: Totals, examples: Callable[[str], list[Json]], samples: int) -> Any:
        from graphmetrics.tasks.charts import classification_charts

        suites = zip(self.roles if self.compares else ("model",), totals.suites, strict=True)
        return classification_charts(self.name, {role: suite for role, suite in suites if suite})

    def _scores_read_as(self, totals: Totals, known: ReadAs, side: int) -> tuple[str, str]:
        if self.scores[side] != "auto":
            return super()._scores_read_as(totals, known, side)
        if not self._weighs_scores(side, totals.suites[side]):
            return "ranks", "only their order counts here"
        kind, evidence = self._evidence(totals, side)
        return kind or "ranks", evidence

    def _threshold_read_as(self) -> tuple[str, str]:
        if set(self.scores) == {"labels"}:
            return super()._threshold_read_as()
        if self.name == "multiclass":
            return "none", "the top class is the prediction"
        return f"{self.threshold:g}", UNRECORDED
