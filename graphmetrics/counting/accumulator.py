"""One tally behind a lock: reads a batch's shapes, and spreads a large batch over threads."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from graphmetrics.counting.inputs import Array, as_array, as_weight
from graphmetrics.counting.pieces import Piece, cut
from graphmetrics.counting.placement import Placement
from graphmetrics.counting.tally import Tally, as_weighted, copied, empty_state, merged
from graphmetrics.counting.threads import side_by_side
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device
from graphmetrics.statistics.arrangement import BULK, Feed
from graphmetrics.statistics.programs import Form, readings
from graphmetrics.statistics.reading import Dims, label_shape, layout_of
from graphmetrics.statistics.rows import Gathered, Rows
from graphmetrics.statistics.statistic import SAW_LOGITS, Statistic

PIECE = 2**16


class Home:
    """Holds states. Call every method with `lock` held. Once `retired`, it may be read but not written."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.retired = False

    def update(self, preds: Any, target: Any, given_weight: Any) -> None:
        """Counts all of the batch or none of it, whatever interrupts it."""
        raise NotImplementedError

    def state(self, index: int) -> Arrays:
        """Views, good until the next update."""
        raise NotImplementedError

    def placement(self, index: int) -> Placement:
        return Placement()


class Accumulator(Home):
    """The home of states on the CPU."""

    def __init__(self, statistics: Sequence[Statistic], states: Sequence[Arrays], device: Device) -> None:
        super().__init__()
        self.tally = Tally(statistics, states, device)
        self._device = device
        self._forms: dict[tuple[Any, ...], tuple[Form, int]] = {}
        self._spares: list[Tally] = []
        self._cells = sum(prod(slot.shape) for each in statistics for slot in each.slots().values())

    def state(self, index: int) -> Arrays:
        return self.tally.state(index)

    @property
    def version(self) -> object:
        """Changes when a batch is counted."""
        return self.tally, self.tally.runs

    def snapshot(self) -> list[Arrays]:
        return copied(self.tally.states())

    def restore(self, states: Sequence[Arrays]) -> None:
        self.tally = Tally(self.tally.statistics, states, self._device)

    def update(self, preds: Any, target: Any, given_weight: Any, rows: Gathered | None = None) -> None:
        """With `rows`, the same runs fill those."""
        preds, target = as_array("preds", preds), as_array("target", target)
        key = preds.shape, preds.dtype, target.shape, target.dtype, rows.wanted if rows else None
        if (known := self._forms.get(key)) is None:
            if len(self._forms) > 1000:
                self._forms.clear()
            if not preds.size and not target.size:
                return
            known = self._forms[key] = form_of(self.tally.statistics, preds, target, key[-1])
        form, piece = known
        if given_weight is not None or preds.size >= 2 * piece:
            self._update_whole(form, piece, preds, target, given_weight, rows)
        elif (found := self.tally.run(form, preds, target, None)) and rows:
            rows.add(0, found)

    def _update_whole(
        self,
        form: Form,
        piece_size: int,
        preds: Array,
        target: Array,
        given_weight: Any,
        rows: Gathered | None,
    ) -> None:
        tally, weight, size = self.tally, None, piece_size
        if given_weight is not None:
            form, weight = weighed(form, target.shape, given_weight)
            # A segment sum of this many equal weights is still good to 1e-12.
            size = min(size, PIECE // 4 * -(-preds.size // target.size))
        widens = weight is not None and not all(
            held.weighted or not held.statistic.has_counts for held in tally.held
        )
        if preds.size < 2 * size and not widens:
            return _run(form, tally, Piece(preds, target, weight))
        statistics = tally.statistics
        # Copies of the state, for other threads and to go back to, must cost less than the batch.
        copies, parts = preds.size // (2 * self._cells or 1), preds.size // size
        threads = max(1, min(self._device.cores, parts, copies * PIECE // piece_size))
        size = preds.size // max(1, parts - parts % threads)
        read = [*statistics, *(form.rows.statistics if form.rows else ())]
        pointwise = len({layout for _, layout in form.layouts}) == 1 and all(s.pointwise for s in read)
        pieces = list(cut(Piece(preds, target, weight), form, size, within_samples=pointwise))
        form = form.fed(bulk=pieces[0].preds.size in BULK)
        jobs = [(piece, rows.taker(n, len(pieces)) if rows else None) for n, piece in enumerate(pieces)]
        if not (copies or widens or any(reading.examples for reading, _ in form.layouts)):
            checker, unread = Tally([], [], self._device), replace(form, rows=None)
            for piece in pieces:
                _run(unread, checker, piece)
            return _run_to_the_end(tally, [partial(_run, form, tally, *each) for each in jobs])
        # Other tallies count the batch, and one of them then takes this one's place.
        spares, self._spares = self._spares, []
        states = list(map(as_weighted, statistics, tally.states())) if widens else tally.states()
        total = self._holding(states, spares)
        helpers = [self._holding(_emptied(total), spares) for _ in range(1, min(threads, len(pieces)))]
        tallies = [total, *helpers]
        side_by_side(
            [
                [partial(_run, form, t, *each) for each in jobs[n :: len(tallies)]]
                for n, t in enumerate(tallies)
            ]
        )
        for helper in helpers:
            total.restore(list(map(merged, statistics, total.states(), helper.states())))
        self.tally, self._spares = total, [*helpers, tally] if copies else []

    def _holding(self, states: Sequence[Arrays], spares: list[Tally]) -> Tally:
        """A tally with a copy of the states; a spare one if there is any, whose graphs are bound already."""
        if not spares:
            return Tally(self.tally.statistics, copied(states), self._device)
        spares[-1].restore(states)
        return spares.pop()


def form_of(
    statistics: Sequence[Statistic], preds: Array, target: Array, rows: Rows | None
) -> tuple[Form, int]:
    """A batch's form, and how many of its predictions make a piece."""
    read = [*statistics, *(rows.statistics if rows else ())]
    layouts = tuple((r, layout_of(r, preds.shape, target.shape)) for r in readings(read))
    form = Form(layouts, preds.dtype, target.dtype, Feed(bulk=preds.size in BULK), rows)
    return form, PIECE * min(each.scores_per_entry for each in read)


def _emptied(tally: Tally) -> list[Arrays]:
    states = [empty_state(held.statistic, weighted=held.weighted) for held in tally.held]
    for held, state in zip(tally.held, states, strict=True):
        if held.only_logits:
            state[SAW_LOGITS] += 1
    return states


def _run(form: Form, tally: Tally, piece: Piece, take: Callable[[Arrays], None] | None = None) -> None:
    found = tally.run(form, *(None if each is None else np.ascontiguousarray(each) for each in piece))
    if found and take:
        take(found)


def _run_to_the_end(tally: Tally, runs: Sequence[Callable[[], None]]) -> None:
    """For good pieces, and a state too large to copy: what cannot be undone is finished."""
    start = tally.runs
    try:
        for run in runs:
            run()
    except BaseException as error:
        done = tally.runs - start
        # An error that recurs before any progress is the update's own, and no interrupt.
        if done or not isinstance(error, Exception):
            _run_to_the_end(tally, runs[done:])
        raise


def weighed(form: Form, target: Dims, given: Any) -> tuple[Form, Array]:
    shapes = {label_shape(reading, layout, target): layout for reading, layout in form.layouts}
    labels = min(shapes, key=len)
    weight, kind = as_weight(given, labels, shapes[labels].target_axis)
    if kind == "full" and len(shapes) > 1:
        raise ValueError("these metrics read target in different shapes, so give one sample_weight a sample")
    return form.fed(weight=kind), weight
