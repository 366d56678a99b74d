"""COCO's mean average precision and recall."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Metric
from graphmetrics.options import numbers, one_of, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.matches import RANGES_OF_AREAS, MatchRecords
from graphmetrics.statistics.objects import BOX_PORTS, Objects
from graphmetrics.statistics.ranking import RankedRecords
from graphmetrics.statistics.records import OVERFLOW
from graphmetrics.statistics.statistic import State

_MOST_THRESHOLDS, _MOST_RECALLS, _MOST_LIMITS = 150, 10_001, 10


class Mean(NamedTuple):
    """One of COCO's figures. Without the index of a `limit` it is precision, and with one, recall."""

    area: int
    thresholds: tuple[int, ...]
    limit: int | None = None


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

    value_range: ClassVar[tuple[float, float]] = 0, 1

    def _configure(self) -> MatchRecords:
        one_of("box_format", self.box_format, "xyxy", "xywh", "cxcywh")
        one_of("iou_type", self.iou_type, "bbox")
        one_of("average", self.average, "macro", "micro")
        if self.average == "micro" and self.class_metrics:
            raise ValueError("average='micro' has no classes. For class_metrics too, collect two metrics")
        thresholds = _grid(
            "iou_thresholds", self.iou_thresholds, np.linspace(0.5, 0.95, 10), _MOST_THRESHOLDS
        )
        self.recalls = _grid("rec_thresholds", self.rec_thresholds, np.linspace(0, 1, 101), _MOST_RECALLS)
        limits = self.max_detection_thresholds
        for limit in limits if isinstance(limits, list) else [] if limits is None else [limits]:
            whole_number("each of max_detection_thresholds", limit, 1, 2**31)
        self.limits = tuple(
            map(int, _grid("max_detection_thresholds", limits, [1, 10, 100], _MOST_LIMITS, 2**31))
        )
        inputs = Objects(
            ports=BOX_PORTS,
            box_format=self.box_format,
            limit=self.limits[-1],
            count=len(self.classes) if self.classes else None,
        )
        self.matches = MatchRecords(
            inputs, thresholds=thresholds, limit=inputs.limit, by_class=self.average == "macro"
        )
        return self.matches

    @property
    def areas(self) -> list[int]:
        """Indices into `RANGES_OF_AREAS`. COCO has no small range for keypoints."""
        return [0, 2, 3] if self.iou_type == "keypoints" else [0, 1, 2, 3]

    @property
    def means(self) -> dict[str, Mean]:
        thresholds, last = self.matches.thresholds, len(self.limits) - 1
        every = tuple(range(len(thresholds)))
        at = {n: tuple(t for t in every if isclose(thresholds[t], n / 100, abs_tol=1e-6)) for n in (50, 75)}
        sizes = {RANGES_OF_AREAS[area]: area for area in self.areas[1:]}
        return {
            "map": Mean(0, every),
            **{f"map_{n}": Mean(0, found) for n, found in at.items()},
            **{f"map_{name}": Mean(area, every) for name, area in sizes.items()},
            **{f"mar_{n}": Mean(0, found, last) for n, found in at.items() if self.iou_type == "keypoints"},
            **{f"mar_{limit}": Mean(0, every, n) for n, limit in enumerate(self.limits)},
            **{f"mar_{name}": Mean(area, every, last) for name, area in sizes.items()},
        }

    def figure(self, name: str) -> None:
        return None

    def figures(self, key: str) -> list[Figure]:
        """Named as `compute` names them, and then `<key>.map` unless the key is the metric's own name."""
        prefix = "" if key in ("", self.name) else f"{key}."
        return [Figure(prefix + name, True, self.value_range) for name in self.means]

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        """ "value" has the figures in the order of `means`, and "each" has them for each of "classes"."""
        ranked, words = RankedRecords(graph, self.matches, state), self.matches.words
        curves = {
            a: [ranked.curves(w, a, self.recalls, self.limits) for w in range(len(words))] for a in self.areas
        }
        rows = [
            (area, sum(map(len, words[:word])) + t, limit)
            for area in self.areas
            for word in range(len(words))
            for limit in (None, *range(len(self.limits)))
            for t in range(len(words[word]))
        ]
        means = self.means.values()
        picks = [
            [(a, limit) == (m.area, m.limit) and t in m.thresholds for a, t, limit in rows] for m in means
        ]
        scores = graph.concatenate(*(each["scores"] for by_word in curves.values() for each in by_word))
        ranges = np.array([mean.area for mean in means], np.int64)
        found = graph.steps(
            "MeanOverClasses", scores, np.array(picks, float), ranked.truths, ranges, state[OVERFLOW]
        )
        if self.extended_summary:
            for name in "precision", "recall":
                for area, by_word in curves.items():
                    found[f"{name}{area}"] = graph.concatenate(
                        *(graph.transpose(e[name], 1, 0, 2) for e in by_word)
                    )
        return found | {"classes": ranked.classes}

    def _present(self, results: Arrays) -> dict[str, Any]:
        found = dict(zip(self.means, results["value"], strict=True))
        classes, spread = self.spread(results["classes"])
        if self.class_metrics:
            each = dict(zip(self.means, spread(results["each"]), strict=True))
            found |= {f"{name}_per_class": each[name] for name in ("map", "map_50", f"mar_{self.limits[-1]}")}
        if self.extended_summary:
            precision, recall = (
                np.stack([spread(results[f"{name}{area}"]) for area in self.areas], -1)
                for name in ("precision", "recall")
            )
            found |= {"precision": precision, "recall": np.moveaxis(recall, 1, -1)}
        return found | ({"classes": classes} if self.class_metrics or self.extended_summary else {})

    def spread(self, occurring: Any) -> tuple[Any, Any]:
        """The labels to report, and a function that brings a last axis of the `occurring` ones to them."""
        labels = np.arange(len(self.classes)) if self.classes and self.average == "macro" else occurring[1:]
        # A class that does not occur reads as the -1 in front, which has no records either.
        index = np.searchsorted(occurring, labels) * np.isin(labels, occurring)
        return labels, lambda values: values[..., index]


def _grid(name: str, given: Any, default: Any, most: int, high: float = 1) -> tuple[float, ...]:
    values = numbers(name, np.asarray(default).tolist() if given is None else given, 0, high)
    if len(values) > most:
        raise ValueError(f"{name} takes at most {most:,} values, not {len(values):,}")
    return tuple(sorted(values))
