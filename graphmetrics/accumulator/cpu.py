"""Counts on the CPU: reads a batch's shapes, and spreads a large batch over threads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy import ascontiguousarray

from graphmetrics.accumulator.arrays import as_array, converted, keyed_ports, of_ports, weighed
from graphmetrics.accumulator.backlog import Backlog
from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.pieces import cut, passes
from graphmetrics.accumulator.threads import side_by_side
from graphmetrics.accumulator.updater import Updater, as_weighted, copied, empty_state, merged
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device
from graphmetrics.statistics.arrangement import BULK
from graphmetrics.statistics.programs import Form, form_of
from graphmetrics.statistics.rows import GatheredRows
from graphmetrics.statistics.statistic import SAW_LOGITS, LinkedStatistic

PIECE = 2**16
# Small batches go to a backlog after this many of one shape in a row, with no look at the state between them.
STREAK = 16

# One run: its form, its piece of the batch, and where its rows go.
_Job = tuple[Form, Arrays, Callable[[Arrays], None] | None]


class CpuAccumulator(Accumulator):
    def __init__(
        self, statistics: Sequence[LinkedStatistic], states: Sequence[Arrays], device: Device
    ) -> None:
        super().__init__()
        self._updater = Updater(statistics, states, device)
        self._backlog: Backlog | None = None
        # The last batch's shapes and dtypes, and how many like it were counted in a row.
        self._key: tuple[Any, ...] = ()
        self._streak = 0
        self._device, self._ports = device, keyed_ports(statistics)
        self._forms: dict[tuple[Any, ...], tuple[Form, int, bool]] = {}
        self._spares: list[Updater] = []
        self._cells = sum(prod(slot.shape) for each in statistics for slot in each.slots().values())

    @property
    def updater(self) -> Updater:
        """With every batch counted."""
        if self._backlog:
            self._backlog.count(self._updater)
        self._backlog, self._streak = None, 0
        return self._updater

    def state(self, index: int) -> Arrays:
        return self.updater.state(index)

    @property
    def version(self) -> object:
        """Changes when a batch is counted."""
        return self.updater, self.updater.runs

    def snapshot(self) -> list[Arrays]:
        return copied(self.updater.states())

    def restore(self, states: Sequence[Arrays]) -> None:
        self._updater = Updater(self.updater.statistics, states, self._device)

    def update(self, preds: Any, target: Any, given_weight: Any, rows: GatheredRows | None = None) -> None:
        wanted = rows.wanted if rows else None
        if ports := keyed_ports(wanted.statistics) if wanted else self._ports:
            batch = {name: ascontiguousarray(each) for name, each in of_ports(ports, preds, target).items()}
            key: tuple[Any, ...] = wanted, *((each.shape, each.dtype) for each in batch.values())
        else:
            if not type(preds) is type(target) is np.ndarray:
                preds, target = converted("preds", preds), converted("target", target)
            key = wanted, preds.shape, preds.dtype, target.shape, target.dtype
            waits = self._backlog if given_weight is None and key == self._key else None
            if waits and waits.takes(self._updater, preds, target):
                return
            batch = {"preds": ascontiguousarray(preds), "target": ascontiguousarray(target)}
        streak, updater = self._streak if key == self._key else 0, self.updater
        if (known := self._forms.get(key)) is None:
            # Only now, since a known form has dtypes that need no conversion.
            given, batch = batch, {name: as_array(name, each) for name, each in batch.items()}
            if not any(each.size for each in batch.values()):
                return
            read, size = wanted.statistics if wanted else updater.statistics, _first(batch).size
            piece = PIECE * min(each.piece_factor for each in read)
            known = replace(form_of(read, batch, bulk=size in BULK), rows=wanted), piece, size < 2 * piece
            if len(self._forms) > 1000:
                self._forms.clear()
            if all(batch[name] is each for name, each in given.items()):
                self._forms[key] = known
        form, piece, small = known
        if given_weight is not None or not small:
            self._update_whole(form, piece, batch, given_weight, rows)
        elif (found := updater.run(form, batch)) and rows:
            rows.takers(1, 1)[0](found)
        elif not rows:
            self._key, self._streak = key, streak + 1
            if streak >= STREAK and key in self._forms and _first(batch).size < BULK.start and _safe(form):
                self._backlog = Backlog(form, batch, piece)

    def _update_whole(
        self, form: Form, piece_size: int, batch: Arrays, given_weight: Any, rows: GatheredRows | None
    ) -> None:
        updater, whole, size = self.updater, _first(batch).size, piece_size
        if given_weight is not None:
            form, batch["weight"] = weighed(form, batch, given_weight)
            # A sum of this many equal weights is still good to 1e-12.
            most = PIECE // 4 if any(each.scatters_weights for each in updater.statistics) else PIECE
            size = min(size, most * -(-whole // batch.get("target", _first(batch)).size))
        widens = given_weight is not None and not all(
            held.weighted or not held.statistic.has_counts for held in updater.held
        )
        if whole < 2 * size and not widens:
            return _run(updater, form, batch)
        statistics = updater.statistics
        # Copies of the state, for other threads and to go back to, must cost less than the batch.
        copies, parts = whole // (2 * self._cells or 1), whole // size
        threads = max(1, min(self._device.cores, parts, copies * PIECE // piece_size))
        read = rows.wanted.statistics if rows else statistics
        jobs = list(_jobs(form, read, batch, whole // max(1, parts - parts % threads), rows))
        if not (copies or widens) and _safe(form):
            checker = Updater([], [], self._device)
            for part, piece, _ in jobs:
                _run(checker, replace(part, rows=None) if rows else part, piece)
            return _run_to_the_end(updater, jobs)
        # Other updaters count the batch, and one of them then takes this one's place.
        spares, self._spares = self._spares, []
        states = list(map(as_weighted, statistics, updater.states())) if widens else updater.states()
        total = self._holding(states, spares)
        helpers = [self._holding(_emptied(total), spares) for _ in range(1, min(threads, len(jobs)))]
        updaters = [total, *helpers]
        side_by_side(
            [[partial(_run, t, *each) for each in jobs[n :: len(updaters)]] for n, t in enumerate(updaters)]
        )
        for helper in helpers:
            total.restore(list(map(merged, statistics, total.states(), helper.states())))
        self._updater, self._spares = total, [*helpers, updater] if copies else []

    def _holding(self, states: Sequence[Arrays], spares: list[Updater]) -> Updater:
        """One with a copy of the states; a spare one if there is any, whose graphs are bound already."""
        if not spares:
            return Updater(self.updater.statistics, copied(states), self._device)
        spares[-1].restore(states)
        return spares.pop()


def _safe(form: Form) -> bool:
    """Whether a batch that passes the checks is sure to be counted, as only that of a `Reading` is."""
    return all(layout is not None for _, layout in form.layouts)


def _first(batch: Arrays) -> Any:
    """The tensor whose size stands for the batch's."""
    return next(iter(batch.values()))


def _jobs(
    form: Form, statistics: Sequence[LinkedStatistic], batch: Arrays, size: int, rows: GatheredRows | None
) -> Iterator[_Job]:
    for part, layout in passes(form, statistics, strips=_first(batch)[0].size >= 2 * size):
        pieces = list(cut(batch, part, size, layout))
        part = part.fed(bulk=_first(pieces[0]).size in BULK)
        takers = rows.takers(len(_first(batch)), len(pieces)) if rows else [None] * len(pieces)
        yield from ((part, *each) for each in zip(pieces, takers, strict=True))


def _emptied(updater: Updater) -> list[Arrays]:
    states = [empty_state(held.statistic, weighted=held.weighted) for held in updater.held]
    for held, state in zip(updater.held, states, strict=True):
        if held.only_logits:
            state[SAW_LOGITS] += 1
    return states


def _run(updater: Updater, form: Form, piece: Arrays, take: Callable[[Arrays], None] | None = None) -> None:
    found = updater.run(form, {name: ascontiguousarray(each) for name, each in piece.items()})
    if found and take:
        take(found)


def _run_to_the_end(updater: Updater, jobs: Sequence[_Job]) -> None:
    """For good pieces, and a state too large to copy: what cannot be undone is finished."""
    start = updater.runs
    try:
        for job in jobs:
            _run(updater, *job)
    except BaseException as error:
        done = updater.runs - start
        # An error that recurs before any progress is the update's own, and no interrupt.
        if done or not isinstance(error, Exception):
            _run_to_the_end(updater, jobs[done:])
        raise
