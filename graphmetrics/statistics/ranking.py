"""From `MatchRecords` to precision and recall, for each class, threshold and range of areas."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphmetrics.graphs.link import Graph, Operand, Value
from graphmetrics.statistics.matches import IN_RANGE, MatchRecords
from graphmetrics.statistics.records import OVERFLOW
from graphmetrics.statistics.statistic import State


class CocoFigure(NamedTuple):
    """One of COCO's figures, over the thresholds of these indices: precision, or recall up to a `limit`."""

    area: int
    thresholds: tuple[int, ...]
    limit: int | None = None


class RankedRecords:
    """The matches in COCO's order. `classes` are the labels that occur, after a -1 that has no records."""

    def __init__(self, graph: Graph, statistic: MatchRecords, state: State) -> None:
        self._graph, self.statistic, self._state = graph, statistic, state
        labels = (graph.cast(state[f"{table}.label"], np.int64) for table in ("detections", "truths"))
        self.classes, self._all_labels, self.truth_labels = graph.steps("NumberClasses", *labels).values()
        self.sizes = {t: graph.cast(state[f"{t}.size"], np.int32) for t in ("detections", "truths")}
        records = state["detections.score"], self._all_labels, state["detections.image"]
        ranked = graph.steps("RankMatches", *records, self.sizes["detections"], self.classes)
        self._matches, self.at, self.labels, self.counts = ranked.values()
        self.every_slot = graph.concatenate(self.at, self.classes)
        # `[ranges, classes]`
        self.truths = graph.step(
            "CountBySize", self.truth_labels, self.sizes["truths"], self.classes, IN_RANGE
        )

    def column(self, name: str) -> Value:
        """One of the table `matches`, ranked."""
        graph = self._graph
        return graph.step("Take", graph.cast(self._state[f"matches.{name}"], np.int64), self._matches)

    @cached_property
    def slots(self) -> Value:
        """See the step `Place`."""
        graph, labels = self._graph, self._all_labels
        keys = self._state["detections.score"], self._state["detections.image"]
        bounds = graph.steps("BoundPlaces", keys[0], labels, self.sizes["detections"], self.at, self.counts)
        before, unsure, *ends = bounds.values()
        fixed = (
            each for at in (unsure, self.at) for each in (at, *(graph.step("Take", k, at) for k in keys))
        )
        return graph.step("Place", before, unsure, graph.loop("HalvePlaces", ends, *fixed)["low"], labels)

    def summary(self, means: Iterable[CocoFigure], recalls: Sequence[float], limits: Sequence[int]) -> State:
        """Gives "value", `[figures]`, and "each", `[figures, classes]`.

        For each range of areas there are also "precision<range>" and "recall<range>", which are
        `[thresholds, recalls or limits, classes]`.
        """
        graph, words, means = self._graph, self.statistic.words, list(means)
        in_slots = graph.step("CountBySize", self.slots, self.sizes["detections"], self.every_slot, IN_RANGE)
        by_range = graph.step("StraysBefore", in_slots, self.labels, self.counts), self.truths
        grids = np.array([0.0, *recalls]), np.array(limits, np.int64)
        found, scores, rows = {}, [], []
        for area in dict.fromkeys(mean.area for mean in means):
            strays, truths = (graph.step("Row", each, np.int64(area)) for each in by_range)
            curves = []
            for word, indices in enumerate(words):
                ranked = *map(self.column, (f"right{word}", f"wrong{word}", "rank")), self.labels
                cases = self.statistic.cases(word, area)
                peaks, right = graph.steps("PrecisionPeaks", *ranked, strays, truths, cases, *grids).values()
                peaks = envelope(graph, peaks, np.full(len(recalls) + 1, len(recalls), np.int64))
                curves.append(graph.steps("ReadCurves", peaks, right, truths))
                rows += [(area, limit, threshold) for limit in (None, *limits) for threshold in indices]
            scores += [each["scores"] for each in curves]
            for name in "precision", "recall":
                found[f"{name}{area}"] = graph.concatenate(
                    *(graph.transpose(e[name], 1, 0, 2) for e in curves)
                )
        picks = [
            [(a, limit) == (m.area, m.limit) and t in m.thresholds for a, limit, t in rows] for m in means
        ]
        tables = np.array(picks, float), self.truths, np.array([mean.area for mean in means], np.int64)
        return found | graph.steps(
            "MeanOverClasses", graph.concatenate(*scores), *tables, self._state[OVERFLOW]
        )


def envelope(graph: Graph, peaks: Value, ends: Operand) -> Value:
    """Each row's maximum with all that follow it, up to its end."""
    return graph.loop("Envelope", [peaks, np.int64(1)], ends)["peaks"]
