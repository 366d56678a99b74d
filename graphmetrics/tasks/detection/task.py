"""The detection task. Average precision comes from the metric's records, and all else from rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.graphs import KINDS
from graphmetrics.metrics.catalogue import from_config
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.metrics.rows import FN, TP, RowCounter
from graphmetrics.model import Model
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.detection.binding import DetectionBinding
from graphmetrics.tasks.detection.rows import (
    CONFIDENT,
    IGNORED,
    RATIOS,
    THRESHOLDS,
    Matching,
    at_best_threshold,
    by_class,
    in_words,
    most_of_a_class,
)
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import (
    AGREEMENT,
    Arrays,
    Estimator,
    Estimators,
    Json,
    Ranking,
    Resampled,
    Resampler,
    Rows,
    Totals,
)
from graphmetrics.tasks.source import Feeding
from graphmetrics.tasks.task import Suite, Task

MAP, _ALIKE = "MeanAveragePrecision", "_agreement"
_BY_CLASS = "map", "map_50"


@dataclass(frozen=True, kw_only=True)
class Detection(Task):
    """The first metric of a suite gives the classes' figures and the mistakes."""

    iou_type: str = "bbox"
    threshold: float | None = None
    max_detections: int | None = None
    cautions: list[list[str]] = field(default_factory=list, compare=False)  # about each model
    lacking: list[list[int]] = field(default_factory=list, compare=False)  # classes that it cannot give

    binding: ClassVar[type[Binding]] = DetectionBinding
    unit = "objects"
    harmless = 0.05
    headline = "map"
    LOSS: ClassVar[str | None] = "{:,.0f} misses"
    DAMAGE: ClassVar[str] = "the squared error of the detections' scores and boxes, as a share"
    LEADING_CLASS_FIGURE: ClassVar[str | None] = "map"
    MINOR: ClassVar[tuple[str, ...]] = (
        *RATIOS,
        *(f"{kind}_{part}" for kind in ("map", "mar") for part in ("small", "medium", "large", "75")),
        *("mar_1", "mar_10", "mar_50"),
    )

    @classmethod
    def feeding(cls, model: Model) -> Feeding:
        from graphmetrics.tasks.detection.inputs import side_inputs

        return Feeding.beside(model, side_inputs(model))

    @property
    def _confident(self) -> float:
        return CONFIDENT if self.threshold is None else self.threshold

    @property
    def _thresholds(self) -> Array:
        return THRESHOLDS if self.threshold is None else np.array([self.threshold])

    def _name(self, label: int) -> str:
        return self.classes[label] if self.classes else str(label)

    # Its metrics.

    def default_metrics(self, side: int, device: Device) -> dict[str, Any]:
        return {MAP: MAP}

    @classmethod
    def graph_metrics(cls, name: str | None, count: int | None) -> dict[str, Any]:
        return {MAP: MAP}

    def closeness(self) -> dict[str, Any]:
        options = self.metric_options() | {"box_format": "xywh"}
        return {_ALIKE: {"name": MAP, "params": options}} if self.iou_type == "bbox" else {}

    def metric_options(self) -> Json:
        return {
            "iou_type": self.iou_type,
            "classes": self.classes or None,
            "max_detection_thresholds": limits_up_to(self.max_detections, self.iou_type),
        }

    def fed(self, key: str, metric: Metric) -> Metric:
        if getattr(metric, "iou_type", None) != self.iou_type:
            raise ValueError(f"the metric {key} does not score detections by {self.iou_type}; see --iou-type")
        if metric.classes not in (None, self.classes):
            raise ValueError(f"the metric {key} has other classes than the labels; leave its classes out")
        return replace(metric, box_format="xywh", classes=self.classes)  # type: ignore[call-arg]

    def fit(self, metrics: Measure, side: int) -> None:
        metrics.adopt(names=self.classes)

    # A row for each image.

    def counter(self, side: int, suite: Suite) -> RowCounter | None:
        return None if suite is None else RowCounter(suite, None, details=True)

    def ports(self, side: int, suite: Suite, preds: Array, target: Target) -> Iterator[tuple[Any, Any]]:
        if target.labels is not None:
            yield _keyed(preds), _keyed(target.labels, target.samples)

    def profiled(self, preds: Array) -> Any:
        return _keyed(preds)

    def by_kind(self, side: int, strips: Sequence[Arrays]) -> dict[str, Arrays]:
        return {self.scores[side]: strips[0] if strips else {}}

    def _as_truths(self, detections: Array) -> Array:
        truths = detections[["boxes", "labels"]].copy()
        truths["labels"][detections["scores"] < self._confident] = -1
        order = np.argsort(truths["labels"] < 0, 1, kind="stable")[:, : (truths["labels"] >= 0).sum(1).max()]
        return np.take_along_axis(truths, order, 1)

    def alike(self, found: Sequence[Arrays], preds: Sequence[Array], target: Target) -> list[Any]:
        return [_keyed(self._as_truths(preds[0]), target.samples), _keyed(preds[1])]

    @cached_property
    def _scratch(self) -> tuple[MetricCollection, RowCounter]:
        metrics = from_config([self.closeness()[_ALIKE]])
        return metrics, RowCounter(metrics, None, details=True)

    def _match(self, detections: Array, truths: Array, target: Target) -> Matching:
        """With no metric to count it."""
        metrics, counter = self._scratch
        found = counter.update(_keyed(detections), _keyed(truths, target.samples))
        metrics.reset()
        return _matches(detections, truths, found)

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        assert target.samples is not None
        rows, least = Rows(keys=target.samples["image_id"]), self._confident
        if self.compares and self.closeness():
            pseudo = self._as_truths(preds[0])
            self._count_classes(rows, _ALIKE, pseudo["labels"], pseudo["labels"] >= 0)
            if suite is None:
                own = self._match(preds[1], pseudo, target)
                lost, added = own.missed(least), own.false(least)
                rows.totals["changed"] = np.array([np.count_nonzero(lost.any(1) | added.any(1))])
                rows.lists["worse"] = self._ranking(own, lost.sum(1) + added.sum(1), lost=lost, added=added)
        if suite is None or target.labels is None:
            return rows
        key, metric = next(iter(suite.members.items()))
        models = [_matches(own, target.labels, each) for own, each in zip(preds, found, strict=True)]
        counted, labels = ~np.isnan(models[0].matched_scores), target.labels["labels"]
        self._count_classes(rows, f"0.{key}", labels, counted)
        rows.totals["ignored"] = np.array([np.count_nonzero((labels >= 0) & ~counted)])
        limit = metric.limits[-1]  # type: ignore[attr-defined]
        crowded = most_of_a_class(labels, counted, limit)
        for side, each in enumerate(models):
            rows.blocks[f"{side}.found"], rows.totals[f"{side}.kinds"] = each.counts(self._thresholds)
            confident = (each.kinds >= 0) & (each.detections["scores"] >= least)
            full = confident.sum(1) >= self.labelling["detections"][side].get("most", np.inf)
            cut = crowded | full | most_of_a_class(each.detections["labels"], confident, limit)
            rows.totals[f"{side}.cut"] = np.array([cut.sum()])
        before, now = models[0].missed(least), models[-1].missed(least)
        if not self.compares:
            false = models[0].false(least)
            rows.lists["worst"] = self._ranking(models[0], now.sum(1) + false.sum(1), missed=now, false=false)
            return rows
        lost, gained = now & ~before, before & ~now
        rows.totals |= {"lost": np.array([lost.sum()]), "gained": np.array([gained.sum()])}
        change = lost.sum(1) - gained.sum(1)
        rows.lists["worse"] = self._ranking(models[1], change, lost=lost, gained=gained)
        rows.lists["better"] = self._ranking(models[1], -change, lost=lost, gained=gained)
        return rows

    def _count_classes(self, rows: Rows, block: str, labels: Array, counted: Array) -> None:
        if self.classes:
            rows.totals[block], rows.totals[f"{block}.holders"] = by_class(labels, counted, len(self.classes))

    def _ranking(self, matches: Matching, sizes: Array, **marked: Array) -> Ranking:
        """The first of `marked` are the truths to draw. "false" and "added" mark detections."""
        missed = next(iter(marked.values()))
        labels = {
            what: (matches.detections if what in ("false", "added") else matches.truths)["labels"]
            for what in marked
        }

        def describe(row: int) -> Json:
            words = {
                what: in_words(labels[what][row][each[row]], self._name) for what, each in marked.items()
            }
            return words | {"boxes": matches.boxes(row, self._confident, missed, self._name)}

        def classes(rows: Array) -> Array:
            """Of the first object that is marked."""
            own, marks = (np.hstack([each[what][rows] for what in marked]) for each in (labels, marked))
            first: Array = own[np.arange(len(rows)), marks.argmax(1)]
            return first

        return Ranking(sizes, describe, classes if self.classes else None)

    def damage(self, baseline: Array, candidate: Array) -> Array:
        from graphmetrics.tasks.damage import detection_error

        return detection_error(baseline, candidate)

    def loss(self, preds: Array, target: Target) -> float:
        assert target.labels is not None
        return float(self._match(preds, target.labels, target).missed(self._confident).sum())

    def least_blind_loss(self, examples: Sequence[tuple[Array, Target]]) -> float:
        return sum(self.loss(preds[:, :0], target) for preds, target in examples)

    # Figures.

    def figures(self, suite: Suite) -> list[Figure]:
        members = suite.members.items() if suite else ()
        own = [figure for key, metric in members for figure in metric.figures(key)]
        own = [replace(each, axis="class") if each.name in _BY_CLASS else each for each in own]
        return own + [Figure(name, True, (0, 1)) for name in RATIOS if suite]

    def estimators(self, suite: Suite) -> Estimators:
        def figures(counts: Array) -> Arrays:
            best = at_best_threshold(self._thresholds, counts)
            return {name: best[name] for name in RATIOS}

        every = [self._resampler(key, metric) for key, metric in (suite.members.items() if suite else ())]
        return [*every, Estimator("found", figures, shares=True)] if suite else []

    def class_estimators(self, suite: Suite) -> Estimators:
        members = [*suite.members.items()][:1] if suite else ()
        return [
            self._resampler(key, each) for key, each in members if getattr(each, "average", "") == "macro"
        ]

    def _resampler(self, key: str, metric: Any) -> Resampler:
        names = dict(zip(metric.means, (figure.name for figure in metric.figures(key)), strict=True))
        return Resampler(key, partial(self._resampled, names))

    def agreement(self) -> Estimators | None:
        both = [Resampler(_ALIKE, partial(self._resampled, {"map": AGREEMENT}))] * 2
        return both if self.compares and self.closeness() else None

    def _resampled(self, names: dict[str, str], metric: Any, *weighting: Array) -> Resampled:
        found = metric.resampled(*weighting)

        whole = {name: np.append(found["exact"][own], found[own][1:]) for own, name in names.items()}
        if not self.classes or metric.average != "macro":
            return Resampled(whole, {}, found["objects"])
        keys = {names[own]: f"{own}_per_class" for own in _BY_CLASS if own in names}
        each = {name: np.vstack([found["exact"][key], found[key][1:]]) for name, key in keys.items()}
        return Resampled(whole, each, found["objects"])

    @property
    def lists(self) -> tuple[str, ...]:
        return ("worst",) if not self.compares else ("worse", "better") if self.labelled else ("worse",)

    # The rest of the report.

    def _best(self, totals: Totals, side: int) -> int:
        return int(at_best_threshold(self._thresholds, totals.sums[f"{side}.found"][None])["index"][0])

    def counts(self, totals: Totals, side: int) -> Json:
        if f"{side}.found" not in totals.sums:
            return {}
        at = self._best(totals, side)
        found, missed = map(int, totals.sums[f"{side}.found"][at, [TP, FN]])
        kinds = zip(KINDS, totals.sums[f"{side}.kinds"][:, at].tolist(), strict=True)
        counts = {"missed": missed} | {kind.replace(" ", "_"): n for kind, n in [*kinds][IGNORED + 1 :]}
        return {
            "correct": found,
            "counted": found + missed,
            "ignored": totals.count("ignored"),
            "mistakes": {"threshold": float(self._thresholds[at]), "counts": counts},
        }

    def differences(self, totals: Totals) -> Json:
        if not self.labelled:
            return {}
        return {"objects": {key: totals.count(key) for key in ("lost", "gained")} | {"from": self._confident}}

    def class_rows(self, totals: Totals, block: str, enough: int) -> dict[int, Json]:
        counts = zip(
            self.classes, totals.sums[block].tolist(), totals.sums[f"{block}.holders"].tolist(), strict=True
        )
        return {
            at: {"name": name, "support": support, "samples": images, "low_support": images < enough}
            for at, (name, support, images) in enumerate(counts)
        }

    def suspicions(self, totals: Totals, sides: Sequence[Json]) -> list[list[str]]:
        from graphmetrics.tasks.detection import suspicions

        found = [[*each] for each in self.cautions or [[]] * len(sides)]
        for side, report in enumerate(sides):
            if (kinds := totals.sums.get(f"{side}.kinds")) is None:
                continue
            lacking = {self.classes[at] for at in (self.lacking[side] if self.lacking else ())}
            later = suspicions.of_limits(report["classes"], lacking, totals.count(f"{side}.cut"))
            if self.threshold is None:  # else lower scores were not counted
                decoding = self.labelling["detections"][side]
                later += suspicions.of_scores(report, kinds.sum(0), decoding, found[side])
            found[side] += later
        return found

    def charts(self, totals: Totals, examples: Callable[[str], list[Json]], samples: int) -> Any:
        from graphmetrics.tasks.charts import detection_charts

        roles = dict(zip(self.roles if self.compares else ("model",), totals.suites, strict=True))
        metrics = {role: next(iter(suite.members.values())) for role, suite in roles.items() if suite}
        counts = {role: totals.sums.get(f"{side}.found") for side, role in enumerate(roles)}
        return detection_charts(metrics, self.classes, self._thresholds, counts) if metrics else []

    def read_as(self, totals: Totals, known: ReadAs) -> ReadAs:
        found = super().read_as(totals, known)
        found["size scored at"] = "the image's", "boxes go back through the transform that the image took"
        found["threshold"] = f"{self._confident:g}", "given"
        if self.threshold is None and not self.labelled:
            found["threshold"] = (
                f"{CONFIDENT:g}",
                "the baseline's detections from there up stand for the labels",
            )
        elif self.threshold is None:
            why = f"for precision, recall and the mistakes; images are listed and drawn at {CONFIDENT:g}"
            found["threshold"] = "that of the best F1", why
        return found


def limits_up_to(most: int | None, iou_type: str = "bbox") -> list[int] | None:
    return [each for each in (1, 10) if each < most and iou_type != "keypoints"] + [most] if most else None


def of_saved_metric(key: str, metric: Any, fields: Json) -> tuple[Detection, Rows]:
    state = metric.snapshot()
    ids = np.union1d(state["truths.image"], state["detections.image"])
    found = metric.resampled(ids, np.zeros_like(ids), np.ones((1, 1)))
    names = metric.classes or [*map(str, found["classes"])]
    totals = {f"0.{key}": found["objects"], f"0.{key}.holders": found["images"]}
    task = Detection("detection", **fields, classes=names, iou_type=metric.iou_type)
    return task, Rows(totals=totals, keys=ids)


def _keyed(*arrays: Array | None) -> dict[str, Array]:
    return {key: each[key] for each in arrays if each is not None for key in each.dtype.names or ()}


def _matches(detections: Array, truths: Array, found: Arrays) -> Matching:
    """The metric pads a batch with no objects to one."""
    kinds, scores = found["kinds"], found["matched_scores"]
    return Matching(detections, truths, kinds[:, : detections.shape[1]], scores[:, : truths.shape[1]])
