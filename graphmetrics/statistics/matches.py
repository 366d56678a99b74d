"""The records of COCO's evaluation: every detection, the cases of the matched ones, and every truth."""

from dataclasses import dataclass
from functools import cached_property
from math import isclose
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs import BACKGROUND_IOU, NO_SIZE
from graphmetrics.graphs.link import Value
from graphmetrics.statistics.objects import ObjectBatch
from graphmetrics.statistics.records import Recorded
from graphmetrics.statistics.statistic import State

# COCO's ranges of areas include both their ends, so an area on an edge is a size of its own.
RANGES_OF_AREAS = "all", "small", "medium", "large"
_EDGES = np.array([[32**2], [np.nextafter(32**2, 1e9)], [96**2], [np.nextafter(96**2, 1e9)], [1e10 + 2**-19]])
IN_RANGE = np.array(
    [[low <= size <= high for size in range(NO_SIZE + 1)] for low, high in ((0, 4), (0, 1), (1, 3), (3, 4))],
    float,
)

# An int64 holds the cases of this many thresholds. More thresholds take more words.
WORD = 15
_CASES_OF_SIZE = np.array(
    [sum((2**WORD - 1) << WORD * a for a in range(4) if each[a]) for each in IN_RANGE.T]
)
_CASES_REACHED = np.array([sum((2**n - 1) << WORD * a for a in range(4)) for n in range(WORD + 1)])


class _Matched(NamedTuple):
    """`pairs` has what `OpenCases` gives, and `judged` what `JudgeCandidates` does."""

    won: Value
    pairs: State
    judged: State


@dataclass(frozen=True, kw_only=True)
class MatchRecords(Recorded):
    """`thresholds` rise. Without `by_class`, all objects are of class 0.

    A row of `matches` belongs to each detection whose size is `NO_SIZE`, in their order.
    """

    thresholds: tuple[float, ...]
    limit: int
    by_class: bool = True

    @property
    def columns(self) -> dict[str, str]:
        shared = {"label": "uint32", "image": "int64", "size": "uint8"}
        words = {f"matches.{kind}{n}": "int64" for n in range(len(self.words)) for kind in ("right", "wrong")}
        tables = {f"{table}.{n}": dtype for table in ("detections", "truths") for n, dtype in shared.items()}
        return {"detections.score": "float64", **tables, "matches.rank": "uint32", **words}

    @property
    def words(self) -> list[range]:
        """The indices of each one's thresholds."""
        every = range(len(self.thresholds))
        return [every[start : start + WORD] for start in every[::WORD]]

    @property
    def reference(self) -> int:
        """The index of the threshold that `details` go by: 0.5, or else the lowest."""
        return next((n for n, each in enumerate(self.thresholds) if isclose(each, 0.5, abs_tol=1e-6)), 0)

    def capacities(self, capacity: int) -> dict[str, int]:
        fewer = max(capacity // 4, min(capacity, 16_384))
        return {"detections": capacity, "truths": fewer, "matches": fewer}

    def cases(self, word: int, area: int) -> NDArray[Any]:
        """The bit of each of a word's thresholds."""
        return 1 << (WORD * area + np.arange(len(self.words[word]), dtype=np.int64))

    def records(self, batch: ObjectBatch) -> State:
        graph, matching = batch.graph, _Matching(self, batch)
        judged = [matching.matched(word).judged for word in range(len(self.words))]
        matched = graph.fold("Either", (each["matched"] for each in judged))
        kept, marked = graph.steps("MarkMatches", matching.sizes["preds"], matching.at, matched).values()
        columns = {f"{kind}{n}": each[kind] for n, each in enumerate(judged) for kind in ("right", "wrong")}
        columns["rank"], sizes = matching.ranks, matching.sizes | {"preds": marked}
        found = {f"matches.{name}": graph.step("Take", each, kept) for name, each in columns.items()}
        for table, side in ("truths", "target"), ("detections", "preds"):
            at, images, found[f"{table}.label"] = graph.steps("Unpad", matching.labels[side]).values()
            found[f"{table}.image"] = graph.step("Take", batch.images, images)
            found[f"{table}.size"] = graph.step("Take", sizes[side], at)
        found["detections.score"] = graph.step("Take", matching.scores, at)
        return found

    def details(self, batch: ObjectBatch) -> State:
        graph, matching = batch.graph, _Matching(self, batch)
        word, bit = divmod(self.reference, WORD)
        (won, pairs, judged), case = matching.matched(word), np.int64(1 << bit)
        labels, sizes = matching.labels, matching.sizes["target"]
        found = won, pairs["candidates"], pairs["truths"], matching.at, matching.scores, labels["target"]
        scores = graph.step("ScoreOfMatch", *found, sizes, _CASES_OF_SIZE, case)
        every = graph.step("AnyClass", labels["preds"], matching.truths["images"])
        near = matching.similar(every, min(BACKGROUND_IOU, self.thresholds[self.reference]) or BACKGROUND_IOU)
        closest = graph.steps("ClosestTruths", *near, *(graph.reshape(e, -1) for e in labels.values()), sizes)
        kinds = graph.steps(
            "KindOfDetection",
            *closest.values(),
            matching.at,
            judged["right"],
            judged["wrong"],
            batch.labels["preds"],
            labels["preds"],
            case,
            np.float64(self.thresholds[self.reference]),
        )
        return kinds | {"matched_scores": scores}


class _Matching:
    """`labels` are -1 for the detections past the limit too."""

    def __init__(self, statistic: MatchRecords, batch: ObjectBatch) -> None:
        self._batch, self._graph = batch, (graph := batch.graph)
        # pycocotools lets a similarity that rounds to just below 1 reach the threshold 1.
        self._words = [np.minimum(statistic.thresholds, 1 - 1e-10)[word, None] for word in statistic.words]
        self.labels = dict(batch.labels)
        if not statistic.by_class:
            self.labels = {
                s: graph.step("Clip", e, np.int64(-1), np.int64(0)) for s, e in self.labels.items()
            }
        self._all_ranks = None
        if batch.sorts:
            limited = graph.steps("RankAll", batch.scores, self.labels["preds"], np.int64(statistic.limit))
            self._all_ranks, self.labels["preds"] = limited.values()
        self.scores = graph.reshape(batch.scores, -1)
        self.sizes = {side: graph.step("SizeOf", areas, _EDGES) for side, areas in batch.areas.items()}
        self.sizes["target"] = graph.step("SizeUnless", self.sizes["target"], batch.ignored)
        self.truths = graph.steps("Unpad", self.labels["target"])

    def similar(self, mask: Value, lowest: float) -> tuple[Value, Value, Value]:
        """The detection, the truth and the similarity of the masked pairs that may reach `lowest`."""
        where = self.truths["at"], self.truths["images"]
        mask = self._batch.near(mask, *where) if lowest else mask
        detections, truths = self._graph.steps("ListPairs", mask, *where).values()
        return detections, truths, self._batch.similarity(detections, truths, lowest)

    @cached_property
    def candidates(self) -> State:
        graph, labels, lowest = self._graph, self.labels["preds"], self._words[0][0, 0]
        alike = graph.step("SameClass", labels, self.truths["images"], self.truths["labels"])
        return graph.steps("FindCandidates", *self.similar(alike, lowest), lowest, self.sizes["preds"])

    @property
    def at(self) -> Value:
        return self.candidates["at"]

    @property
    def ranks(self) -> Value:
        """Those of the candidates."""
        if self._all_ranks:
            return self._graph.step("Take", self._all_ranks, self.at)
        return self._graph.step("RankSome", self._batch.scores, self.labels["preds"], self.at)

    def matched(self, word: int) -> _Matched:
        graph, (at, *candidates), sizes = self._graph, self.candidates.values(), self.sizes
        tables = self._words[word], _CASES_REACHED, _CASES_OF_SIZE
        pairs = graph.steps(
            "OpenCases", self.ranks, *candidates, sizes["target"], self._batch.crowds, *tables
        )
        *carried, found, truths, claims, counted = pairs.values()
        zeros = (graph.step("ExpandLike", np.int64(0), each) for each in (at, sizes["target"]))
        won = graph.loop("MatchRound", carried, found, truths, claims, *zeros)["won"]
        judged = graph.steps("JudgeCandidates", won, found, counted, at, sizes["preds"], _CASES_OF_SIZE)
        return _Matched(won, pairs, judged)
