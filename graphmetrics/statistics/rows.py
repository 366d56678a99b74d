"""The outputs that give a row for each sample, beside an update; and how those of a batch's pieces join."""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics import score_kind
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import State, Statistic

ROWS = "rows/"


@dataclass(frozen=True, eq=False)
class Rows:
    """What is wanted. Outputs are named `rows/<block>/<field>`, and those of no block `rows/<name>/`."""

    # All that read the batch, with or without a block.
    statistics: tuple[Statistic, ...]
    blocks: Mapping[str, Statistic]
    decisions: Decisions | None = None
    ranges: bool = False

    def outputs(
        self, fed: Mapping[Reading, Batch], *, bounded: Collection[Reading], logits: Collection[Reading]
    ) -> State:
        """The verdict holds the scores of the `bounded` readings to [0, 1]; others have shown `logits`."""

        def scales(statistic: Statistic) -> dict[str, bool]:
            settled = statistic.undecided and statistic.reading in logits
            return {prefix: scale for prefix, scale in statistic.scales.items() if scale or not settled}

        found = {
            f"{prefix}{block}/{field}": value
            for block, statistic in self.blocks.items()
            for prefix, scale in scales(statistic).items()
            for field, value in statistic.scale_rows(fed[statistic.reading], logits=scale).items()
        }
        if self.decisions:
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


class Gathered:
    """The rows of one batch, filled piece by piece from any thread.

    The strips of a sample are summed as they come, and in their order, so that threads change no digit.
    """

    def __init__(self, wanted: Rows, samples: int) -> None:
        self.wanted, self._samples = wanted, samples
        self._lock = threading.Lock()
        self._early: dict[int, Arrays] = {}
        self._next, self._strips = 0, 1
        self._parts: dict[str, list[np.ndarray]] = {}

    def taker(self, number: int, pieces: int) -> Callable[[Arrays], None]:
        self._strips = max(1, pieces // self._samples)
        return partial(self.add, number)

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

    def fields(self) -> dict[str, Arrays]:
        """Each block's fields. One of no block has the name ""."""
        found: dict[str, Arrays] = {}
        for name, parts in self._parts.items():
            block, _, field = name.removeprefix(ROWS).rpartition("/")
            if field == "positions" and self._strips > 1:
                parts = [
                    np.concatenate(parts[n : n + self._strips], 2) for n in range(0, len(parts), self._strips)
                ]
            whole = parts[0] if len(parts) == 1 else np.concatenate(parts) if field else np.sum(parts, 0)
            found.setdefault(block, {})[field] = whole
        return found
