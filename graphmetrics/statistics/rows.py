"""The outputs that give a row for each sample, beside an update; and how those of a batch's pieces join."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics import score_kind
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.inputs import Inputs
from graphmetrics.statistics.statistic import LinkedStatistic, State

ROWS = "rows/"


@dataclass(frozen=True, eq=False)
class WantedRows:
    """What is wanted. Outputs are named `rows/<block>/<field>`, and those of no block `rows/<name>/`."""

    # All that read the batch, with or without a block.
    statistics: tuple[LinkedStatistic, ...]
    blocks: Mapping[str, LinkedStatistic]
    decisions: Decisions | None = None
    ranges: bool = False
    details: bool = False  # those of the first statistic, which keeps records

    def outputs(
        self,
        fed: Mapping[Inputs, Batch],
        counts: Callable[[LinkedStatistic], bool],
        *,
        bounded: Collection[Inputs],
        logits: Collection[Inputs],
    ) -> State:
        """For what this run `counts`. Some inputs are `bounded` to [0, 1], and some have shown `logits`."""

        def scales(statistic: LinkedStatistic) -> dict[str, bool]:
            settled = statistic.undecided and statistic.inputs in logits
            return {prefix: scale for prefix, scale in statistic.scales.items() if scale or not settled}

        found = {
            f"{prefix}{block}/{field}": value
            for block, statistic in self.blocks.items()
            if counts(statistic)
            for prefix, scale in scales(statistic).items()
            for field, value in statistic.scale_rows(fed[statistic.inputs], logits=scale).items()
        }
        if self.decisions and counts(self.blocks["decisions"]):
            batch = fed[self.decisions.reading]
            for prefix, scale in scales(self.decisions).items():
                predicted = self.decisions.decide(batch, logits=scale)
                if not batch.uniform:
                    predicted = batch.graph.step("MarkIgnored", predicted, batch.keep)
                found[f"{prefix}predicted/positions"] = batch.per_sample(predicted)
            found |= self._totals(batch, bounded=batch.reading in bounded)
        return {ROWS + name: value for name, value in found.items()}

    def _totals(self, batch: Batch, *, bounded: bool) -> State:
        graph = batch.graph
        zero = graph.value(np.zeros(1, np.int64))
        totals = {
            "ties/": zero,
            "ignored/": zero if batch.uniform else graph.step("CountFalse", zero, batch.keep),
        }
        if batch.multiclass and batch.layout.preds_axis is not None:
            totals["ties/"] = graph.cast(
                graph.reshape(graph.step("Ties", batch.raw_scores, batch.keep), 1), np.int64
            )
        if self.ranges:
            count = score_kind.count_probabilities if bounded else score_kind.count_ranges
            flag = zero if bounded else graph.step("SawLogits", zero, batch.counted_scores)
            counts = count(batch, graph.value(np.zeros(score_kind.RANGES_SHAPE, np.int64)))
            totals["ranges/"] = graph.concatenate(counts, flag)
        return totals


class GatheredRows:
    """The rows of one batch."""

    def __init__(self, wanted: WantedRows) -> None:
        self.wanted = wanted
        self._cuts: list[_Joiner] = []

    def takers(self, samples: int, pieces: int) -> list[Callable[[Arrays], None]]:
        """Where the outputs of each piece go, from any thread, for one way to cut the batch."""
        self._cuts.append(_Joiner(max(1, pieces // samples)))
        return [partial(self._cuts[-1].add, number) for number in range(pieces)]

    def fields(self) -> dict[str, Arrays]:
        """Each block's fields. A total for the batch has the field ""."""
        found: dict[str, Arrays] = {}
        for cut in self._cuts:
            for name, whole in cut.joined():
                block, _, field = name.removeprefix(ROWS).rpartition("/")
                found.setdefault(block, {})[field] = whole
        return found


class _Joiner:
    """The strips of a sample are summed as they come, but in their order, so that threads change no digit."""

    def __init__(self, strips: int) -> None:
        self._strips, self._next, self._lock = strips, 0, threading.Lock()
        self._early: dict[int, Arrays] = {}
        self._parts: dict[str, list[Any]] = {}

    def add(self, number: int, found: Arrays) -> None:
        with self._lock:
            self._early[number] = found
            while (piece := self._early.pop(self._next, None)) is not None:
                # Probabilities end with the first piece that lacks them.
                self._parts = {n: self._parts.get(n, []) for n in piece if n in self._parts or not self._next}
                for name, parts in self._parts.items():
                    if self._next % self._strips and not name.endswith("/positions"):
                        parts[-1] = parts[-1] + piece[name]
                    else:
                        parts.append(piece[name])
                self._next += 1

    def joined(self) -> Iterator[tuple[str, Any]]:
        for name, parts in self._parts.items():
            if name.endswith("/positions") and (strips := self._strips) > 1:
                parts = [np.concatenate(parts[n : n + strips], 2) for n in range(0, len(parts), strips)]
            yield (
                name,
                parts[0] if len(parts) == 1 else sum(parts) if name[-1] == "/" else np.concatenate(parts),
            )
