"""COCO's mean average precision and recall."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isclose
from typing import Any, ClassVar

import numpy as np

from graphmetrics.accumulator.arrays import Array
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics import resampling
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Metric, log
from graphmetrics.options import number, numbers, one_of, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.steps import run_graph
from graphmetrics.statistics.instances import (
    COCO_SIGMAS,
    MASK_PORTS,
    KeypointInputs,
    MaskInputs,
    keypoint_ports,
)
from graphmetrics.statistics.matches import RANGES_OF_AREAS, MatchRecords
from graphmetrics.statistics.objects import BOX_PORTS, ObjectInputs
from graphmetrics.statistics.programs import Held
from graphmetrics.statistics.ranking import CocoFigure, RankedRecords
from graphmetrics.statistics.records import OVERFLOW
from graphmetrics.statistics.statistic import State

_MOST_THRESHOLDS, _MOST_RECALLS, _MOST_LIMITS = 150, 10_001, 10
_BY_CLASS = "map", "map_50"


@dataclass(kw_only=True, eq=False, repr=False)
class MeanAveragePrecision(Metric):
    """COCO's figures for detections, as a dict. A figure with no truths behind it is NaN.

    Args:
        box_format: "xyxy", "xywh" or "cxcywh", in pixels.
        iou_type: What is matched: "bbox", "segm" (masks) or "keypoints".
        iou_thresholds: By default 0.5 to 0.95, in steps of 0.05.
        rec_thresholds: The recalls that precision is read at; by default 0 to 1, in steps of 0.01.
        max_detection_thresholds: How many detections of a class count in an image; by default 1, 10 and 100,
            or 20 for keypoints. Each gives a recall, and the largest holds for all else.
        class_metrics: Adds `classes`, and `map`, `map_50` and the last recall for each of them.
        extended_summary: Adds `classes`, `precision` `[thresholds, recalls, classes, areas]` and `recall`
            `[thresholds, classes, areas, limits]`.
        average: "micro" takes all objects for one class.
        sigmas: How far off each keypoint may be, as a share of the object's size; by default COCO's 17.
        area_factor: For keypoints, a truth with no `area` has that of its box times this.
        backend: Accepted for torchmetrics' sake. The figures are the same, whatever its value.
        classes: Names. Labels are then indices into them; otherwise, any whole numbers from 0.
    """

    box_format: str = "xyxy"
    iou_type: str = "bbox"
    iou_thresholds: Sequence[float] | None = None
    rec_thresholds: Sequence[float] | None = None
    max_detection_thresholds: Sequence[int] | None = None
    class_metrics: bool = False
    extended_summary: bool = False
    average: str = "macro"
    sigmas: Sequence[float] | None = None
    area_factor: float = 1
    backend: str = "pycocotools"

    value_range: ClassVar[tuple[float, float]] = 0, 1

    def _configure(self) -> MatchRecords:
        one_of("box_format", self.box_format, "xyxy", "xywh", "cxcywh")
        one_of("iou_type", self.iou_type, "bbox", "segm", "keypoints")
        one_of("average", self.average, "macro", "micro")
        if self.average == "micro" and self.class_metrics:
            raise ValueError("average='micro' has no classes. For class_metrics too, collect two metrics")
        thresholds = _grid(
            "iou_thresholds", self.iou_thresholds, np.linspace(0.5, 0.95, 10), _MOST_THRESHOLDS
        )
        self.recalls = _grid("rec_thresholds", self.rec_thresholds, np.linspace(0, 1, 101), _MOST_RECALLS)
        limits = self.max_detection_thresholds
        if limits is None:
            limits = [20] if self.iou_type == "keypoints" else [1, 10, 100]
        for limit in limits if isinstance(limits, list) else [limits]:
            whole_number("each of max_detection_thresholds", limit, 1, 2**30)
        self.limits = tuple(map(int, _grid("max_detection_thresholds", limits, (), _MOST_LIMITS, 2**30)))
        inputs = self._inputs(
            box_format=self.box_format, limit=self.limits[-1], count=len(self.classes or ()) or None
        )
        self.matches = MatchRecords(
            inputs, thresholds=thresholds, limit=inputs.limit, by_class=self.average == "macro"
        )
        self._by_image: resampling.ByImage | None = None
        return self.matches

    def _inputs(self, **shared: Any) -> ObjectInputs:
        if self.iou_type == "keypoints":
            sigmas = numbers(
                "sigmas", COCO_SIGMAS.tolist() if self.sigmas is None else self.sigmas, 1e-9, 1e9
            )
            factor = number("area_factor", self.area_factor, 1e-9, 1e9)
            return KeypointInputs(
                ports=keypoint_ports(len(sigmas)), sigmas=sigmas, area_factor=factor, **shared
            )
        if self.sigmas is not None or self.area_factor != 1:
            raise ValueError('sigmas and area_factor are for iou_type="keypoints"')
        if self.iou_type == "segm":
            return MaskInputs(ports=MASK_PORTS, **shared)
        return ObjectInputs(ports=BOX_PORTS, **shared)

    @property
    def areas(self) -> list[int]:
        """Indices into `RANGES_OF_AREAS`. COCO has no small range for keypoints."""
        return [0, 2, 3] if self.iou_type == "keypoints" else [0, 1, 2, 3]

    @property
    def means(self) -> dict[str, CocoFigure]:
        thresholds, last = self.matches.thresholds, self.limits[-1]
        every = tuple(range(len(thresholds)))
        at = {n: tuple(t for t in every if isclose(thresholds[t], n / 100, abs_tol=1e-6)) for n in (50, 75)}
        sizes = {RANGES_OF_AREAS[area]: area for area in self.areas[1:]}
        return {
            "map": CocoFigure(0, every),
            **{f"map_{n}": CocoFigure(0, found) for n, found in at.items()},
            **{f"map_{name}": CocoFigure(area, every) for name, area in sizes.items()},
            **{f"mar_{limit}": CocoFigure(0, every, limit) for limit in self.limits},
            **{
                f"mar_{n}": CocoFigure(0, found, last)
                for n, found in at.items()
                if self.iou_type == "keypoints"
            },
            **{f"mar_{name}": CocoFigure(area, every, last) for name, area in sizes.items()},
        }

    def figure(self, name: str) -> None:
        return None

    def figures(self, key: str) -> list[Figure]:
        """Named as `compute` names them, and then `<key>.map` unless the key is the metric's own name."""
        prefix = "" if key in ("", self.name) else f"{key}."
        return [Figure(prefix + name, True, self.value_range) for name in self.means]

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        """Its "value" has the figures in the order of `means`."""
        ranked = RankedRecords(graph, self.matches, state)
        found = ranked.summary(self.means.values(), self.recalls, self.limits) | {"classes": ranked.classes}
        return (
            found if self.extended_summary else {name: found[name] for name in ("value", "each", "classes")}
        )

    def _from_model(self, count: int | None, names: Sequence[str] | None, task: str | None) -> dict[str, Any]:
        return {} if self.given["classes"] or not names else {"classes": list(names)}

    @property
    def overflow(self) -> int:
        """How many images an exported graph had no room for. Unless it is 0, the figures are NaN."""
        return self._read(lambda: int(self.view()[OVERFLOW][0]))

    def _present(self, results: Arrays) -> dict[str, Any]:
        if lost := self.overflow:
            log.warning("the figures are NaN: a graph had no room for %d images. Raise its capacity", lost)
            results = {name: each * np.nan if name != "classes" else each for name, each in results.items()}
        found = dict(zip(self.means, results["value"], strict=True))
        classes, index = self._reported(results["classes"])
        if self.class_metrics:
            each = dict(zip(self.means, results["each"][:, index], strict=True))
            found |= {f"{name}_per_class": each[name] for name in ("map", "map_50", f"mar_{self.limits[-1]}")}
        if self.extended_summary:
            precision, recall = (
                np.stack([results[f"{name}{area}"][..., index] for area in self.areas], -1)
                for name in ("precision", "recall")
            )
            found |= {"precision": precision, "recall": np.moveaxis(recall, 1, -1)}
        return found | ({"classes": classes} if self.class_metrics or self.extended_summary else {})

    def _reported(self, occurring: Array) -> tuple[Array, Array]:
        """The labels to report, and the index of each among the `occurring` ones."""
        labels = np.arange(len(self.classes)) if self.classes and self.average == "macro" else occurring[1:]
        # A class that does not occur reads as the -1 in front, which has no records either.
        return labels, np.searchsorted(occurring, labels) * np.isin(labels, occurring)

    def resampled(self, image_ids: Any, groups: Any, weights: Any) -> dict[str, Any]:
        """The figures of those images alone, for each row of `weights`, `[R, G]`, which weigh their `groups`.

        Each figure is `[R]`, and "map_per_class" and "map_50_per_class" are `[R, C]`. A draw is the exact
        figure, plus what the weights change in a coarser form of it. The other keys are not weighted:

        - "exact": the same figures, exactly.
        - "classes", "objects" and "images", `[C]`: labels, truths that count, and images that hold one.
        - "precision", `[recalls, C]`: the curve at the threshold 0.5, or else at the lowest.
        """
        image_ids, groups, weights = resampling.checked_weighting(image_ids, groups, weights)
        # Records are never changed in place, so the arrays can be read outside the lock.
        state = self._read(self.view)
        if self._by_image is None or self._by_image.state is not state:
            self._by_image = resampling.ByImage(state)
        state, of_records = self._by_image.select(image_ids, groups)
        feeds = state | {f"groups.{table}": of_records[table] for table in ("detections", "truths")}
        results = run_graph(self._graph_of_draws, feeds | {"weights": weights})
        classes, index = self._reported(results["classes"])
        exact, each = (dict(zip(self.means, results[name], strict=True)) for name in ("value", "each"))
        return {
            **{name: results[f"draws.{name}"][1:] for name in self.means},
            **{f"{name}_per_class": results[f"each.{name}"][index, 1:].T for name in _BY_CLASS},
            "exact": exact | {f"{name}_per_class": each[name][index] for name in _BY_CLASS},
            "classes": classes,
            "objects": results["truths"][0, index].astype(np.int64),
            "images": resampling.images_by_class(state, classes),
            "precision": results["precision0"][self.matches.reference][:, index],
        }

    @cached_property
    def _graph_of_draws(self) -> bytes:
        graph = Graph()
        ranked = RankedRecords(graph, self.matches, Held(self.matches).declare(graph, "", working=False))
        found = ranked.summary(self.means.values(), self.recalls, self.limits)
        found |= resampling.draws(graph, ranked, self.means, found["each"])
        names = (
            "value",
            "each",
            "precision0",
            *(f"draws.{n}" for n in self.means),
            *(f"each.{n}" for n in _BY_CLASS),
        )
        return graph.serialize(
            {n: found[n] for n in names} | {"classes": ranked.classes, "truths": ranked.truths}
        )


def _grid(name: str, given: Any, default: Any, most: int, high: float = 1) -> tuple[float, ...]:
    values = numbers(name, np.asarray(default).tolist() if given is None else given, 0, high)
    if len(values) > most:
        raise ValueError(f"{name} takes at most {most:,} values, not {len(values):,}")
    return tuple(sorted(set(values)))
