"""COCO's figures for a subset of the images, exactly and under many weightings of their groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphmetrics.accumulator.arrays import Array
from graphmetrics.graphs import NO_SIZE
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.matches import IN_RANGE, WORD
from graphmetrics.statistics.ranking import CocoFigure, RankedRecords, envelope
from graphmetrics.statistics.statistic import State

# A figure for one size of object draws its spread from this many thresholds.
_FOR_A_SIZE = 3


class ByImage:
    """Finds the records of some images, at a cost that follows their number."""

    def __init__(self, state: Arrays) -> None:
        self.state = state
        self._runs = {table: _runs(state[f"{table}.image"]) for table in ("detections", "truths")}
        ids, edges = self._runs["detections"]
        self._runs["matches"] = (
            ids,
            np.searchsorted(np.flatnonzero(state["detections.size"] == NO_SIZE), edges),
        )

    def select(self, image_ids: Array, groups: Array) -> tuple[Arrays, Arrays]:
        """Their state, and the group of each record of each table."""
        by_id, state, found = np.argsort(image_ids), dict(self.state), {}
        for table, (ids, edges) in self._runs.items():
            runs = np.flatnonzero(np.isin(ids, image_ids))
            sizes = edges[runs + 1] - edges[runs]
            found[table] = np.repeat(
                groups[by_id[np.searchsorted(image_ids, ids[runs], sorter=by_id)]], sizes
            )
            if len(runs) < len(ids):
                rows = np.repeat(edges[runs + 1] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
                state |= {name: each[rows] for name, each in state.items() if name.startswith(f"{table}.")}
        return state, found


def _runs(images: Array) -> tuple[Array, Array]:
    """The id of each run of equal entries, and the edges of the runs."""
    starts = np.flatnonzero(np.append(True, images[1:] != images[:-1])[: len(images)])
    return images[starts], np.append(starts, len(images))


def checked_weighting(image_ids: Any, groups: Any, weights: Any) -> tuple[Array, Array, Array]:
    """The ids, their groups numbered anew, and `[those groups, draws]` with a first draw of ones."""
    image_ids, groups = np.asarray(image_ids, np.int64), np.asarray(groups, np.int64)
    weights = np.asarray(weights)
    if image_ids.ndim != 1 or groups.shape != image_ids.shape or weights.ndim != 2:
        raise ValueError("expected image_ids [n], groups [n] and weights [draws, groups]")
    if len(np.unique(image_ids)) < len(image_ids):
        raise ValueError("image_ids must differ")
    used, groups = np.unique(groups, return_inverse=True)
    if ((used < 0) | (used >= weights.shape[1])).any():
        raise ValueError(f"groups must be from 0 to {weights.shape[1] - 1}, the columns of weights")
    table = np.ones((max(len(used), 1), len(weights) + 1), np.float32)
    table[: len(used), 1:] = weights[:, used].T
    if not (np.isfinite(table) & (table >= 0)).all():
        raise ValueError("weights must be finite and not negative")
    return image_ids, groups, table


def images_by_class(state: Arrays, labels: Array) -> Array:
    """How many images hold a truth of each label that counts."""
    counted = state["truths.size"] != NO_SIZE
    images = np.cumsum(np.diff(state["truths.image"], prepend=0) != 0)
    held = np.unique((images << 32 | state["truths.label"])[counted]) & (2**32 - 1)
    return np.bincount(np.searchsorted(labels, held), minlength=len(labels))


def draws(graph: Graph, ranked: RankedRecords, means: Mapping[str, CocoFigure], exact: Value) -> State:
    """For each figure `draws.<name>`, `[draws]`, and `each.<name>`. `exact` is `[figures, classes]`."""
    weights = graph.input("weights", np.float32, ["groups", "draws"])
    groups = {table: graph.input(f"groups.{table}", np.int64, [table]) for table in ("detections", "truths")}
    own = graph.step("Take", groups["detections"], ranked.at)
    pooled = graph.steps("PoolMatches", ranked.slots, ranked.labels, ranked.counts, ranked.every_slot)

    def in_range(table: str, area: int, dtype: Any) -> Value:
        return graph.step("Take", IN_RANGE[area].astype(dtype), ranked.sizes[table])

    def by_class(labels: Value, groups: Value, values: Value) -> Value:
        return graph.step(
            "MatrixProduct",
            graph.step("SumByGroup", labels, groups, values, ranked.classes, weights),
            weights,
        )

    def precision(mean: CocoFigure, total: Value) -> Value:
        counted = pooled["detections"], groups["detections"], in_range("detections", mean.area, np.int32)
        strays = graph.step("SumByGroup", *counted, pooled["owners"], weights)
        parts = np.array_split(mean.thresholds, min(_FOR_A_SIZE, len(mean.thresholds)) or 1)
        thresholds = [part[len(part) // 2] for part in parts] if mean.area else mean.thresholds
        for word, bit in (divmod(each, WORD) for each in thresholds):
            judged = ranked.column(f"right{word}"), ranked.column(f"wrong{word}")
            fixed = pooled["matches"], own, strays, pooled["owners"], ranked.classes, weights
            case = ranked.statistic.cases(word, mean.area)[bit]
            peaks, gains, labels, ends = graph.steps("WeighedPoints", *judged, case, *fixed).values()
            count = np.float32(len(thresholds))
            total = graph.step("AreaByClass", total, envelope(graph, peaks, ends), gains, labels, count)
        return total

    def recall(mean: CocoFigure) -> Value:
        shares = []
        for word in range(len(ranked.statistic.words)):
            bits = [each % WORD for each in mean.thresholds if each // WORD == word]
            cases = ranked.statistic.cases(word, mean.area)[bits] if bits else np.zeros(1, np.int64)
            columns = ranked.column(f"right{word}"), ranked.column("rank")
            count = np.float32(len(mean.thresholds) or 1)
            shares.append(graph.step("ShareFound", *columns, cases, np.int64(mean.limit or 0), count))
        return by_class(ranked.labels, own, graph.fold("Add", shares))

    found: State = {}
    for index, (name, mean) in enumerate(means.items()):
        truths = by_class(ranked.truth_labels, groups["truths"], in_range("truths", mean.area, np.float32))
        totals = (
            recall(mean) if mean.limit else precision(mean, graph.step("Multiply", truths, np.float32(0)))
        )
        shifted = graph.steps("ShiftDraws", totals, truths, graph.step("Row", exact, np.int64(index)))
        found |= {f"draws.{name}": shifted["value"], f"each.{name}": shifted["each"]}
    return found
