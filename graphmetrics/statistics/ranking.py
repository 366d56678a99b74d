"""From the records of `MatchRecords` to precision and recall, for each class, threshold and range of areas."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.matches import IN_RANGE, MatchRecords
from graphmetrics.statistics.statistic import State


class RankedRecords:
    """The candidates in COCO's order. `classes` are the labels that occur, after a -1 that has no records."""

    def __init__(self, graph: Graph, statistic: MatchRecords, state: State) -> None:
        self._graph, self._statistic, self._state = graph, statistic, state
        labels = (graph.cast(state[f"{table}.label"], np.int64) for table in ("detections", "truths"))
        self.classes, self.detection_labels, self.truth_labels = graph.steps(
            "NumberClasses", *labels
        ).values()
        self.sizes = {t: graph.cast(state[f"{t}.size"], np.int32) for t in ("detections", "truths")}
        records = state["detections.score"], self.detection_labels, state["detections.image"]
        ranked = graph.steps("RankCandidates", *records, self.sizes["detections"], self.classes)
        self._matches, self.at, self.labels, self.counts = ranked.values()
        # `[ranges, classes]`
        self.truths = graph.step(
            "CountBySize", self.truth_labels, self.sizes["truths"], self.classes, IN_RANGE
        )

    def column(self, name: str) -> Value:
        """One of the table `matches`, ranked."""
        return self._graph.step(
            "Take", self._graph.cast(self._state[f"matches.{name}"], np.int64), self._matches
        )

    @cached_property
    def slots(self) -> Value:
        """See the step `Place`."""
        graph, labels = self._graph, self.detection_labels
        keys = self._state["detections.score"], self._state["detections.image"]
        bounds = graph.steps("BoundPlaces", keys[0], labels, self.sizes["detections"], self.at, self.counts)
        before, unsure, *ends = bounds.values()
        fixed = (
            each for at in (unsure, self.at) for each in (at, *(graph.step("Take", k, at) for k in keys))
        )
        return graph.step("Place", before, unsure, graph.loop("HalvePlaces", ends, *fixed)["low"], labels)

    def curves(self, word: int, area: int, recalls: Sequence[float], limits: Sequence[int]) -> State:
        """What the step `ReadCurves` gives, for one word of thresholds."""
        graph = self._graph
        every = graph.concatenate(self.at, self.classes)
        in_slots = graph.step("CountBySize", self.slots, self.sizes["detections"], every, IN_RANGE)
        by_range = graph.step("StraysBefore", in_slots, self.labels, self.counts), self.truths
        strays, truths = (graph.step("Row", each, np.int64(area)) for each in by_range)
        ranked = *map(self.column, (f"right{word}", f"wrong{word}", "rank")), self.labels
        grids = self._statistic.cases(word, area), np.array([0.0, *recalls]), np.array(limits, np.int64)
        peaks, found = graph.steps("PrecisionPeaks", *ranked, strays, truths, *grids).values()
        return graph.steps("ReadCurves", envelope(graph, peaks), found, truths)


def envelope(graph: Graph, peaks: Value) -> Value:
    """Each entry's maximum with all that follow it on axis 0."""
    return graph.loop("Envelope", [peaks, np.int64(1)])["peaks"]
