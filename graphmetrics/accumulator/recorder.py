"""The accumulator of statistics that keep records. A batch's are appended, and joined when they are read."""

import logging
from collections.abc import Sequence
from functools import lru_cache, partial
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.accumulator.arrays import keyed_ports, of_ports, one_batch
from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.placement import Placement
from graphmetrics.accumulator.threads import side_by_side
from graphmetrics.accumulator.updater import complain
from graphmetrics.runtime.buffers import VERDICT, Arrays
from graphmetrics.runtime.session import CPU, Device, open_session, ort
from graphmetrics.statistics.inputs import InputPort
from graphmetrics.statistics.programs import Form, form_of
from graphmetrics.statistics.records import SAMPLES, Recorded, recorded, records_graph
from graphmetrics.statistics.rows import ROWS, GatheredRows
from graphmetrics.statistics.statistic import LinkedStatistic

log = logging.getLogger("graphmetrics")

# The entries of the first port in one run, so that its tensors stay in the CPU's cache. A piece is smaller
# where it has objects to decode, or many pairs of entries.
PIECE = 2**14

_DTYPE = attrgetter("dtype")
_WHY_ON_CPU = "its update has a loop, and sizes that depend on the values"


class _Waiting(NamedTuple):
    """A checked sample. It is the `number`-th in a row, of which the `widest` has that many entries."""

    batch: Arrays
    number: int
    widest: int


class Recorder(Accumulator):
    """For speed, a lone sample is checked at once, but recorded together with those that follow."""

    def __init__(
        self,
        statistics: Sequence[LinkedStatistic],
        states: Sequence[Arrays],
        device: Device,
        batches: int = 0,
    ) -> None:
        """`batches` is how many its states were given before, for `placement`."""
        super().__init__()
        self._statistics, self._device, self._batches = recorded(statistics), device, batches
        self._ports = keyed_ports(statistics)
        # Ports of objects are checked by decoding them, so those cannot wait.
        self._free = _free(self._ports)
        self._decodes = any(port.dtype == "object" for port in self._ports)
        # The tensors of each statistic: for its state so far, and then for each piece. Last come those that
        # wait. Each change of this list is one operation, which no interrupt can split.
        self._parts: list[Any] = [list(states)]
        self._checks: dict[tuple[Any, ...], ort.InferenceSession] = {}

    def state(self, index: int) -> Arrays:
        if len(self._parts) > 1:
            self._catch_up()
            each = zip(self._statistics, zip(*self._parts, strict=True), strict=True)
            self._parts = [[statistic.joined(parts) for statistic, parts in each]]
        state: Arrays = self._parts[0][index]
        return state

    def placement(self, index: int) -> Placement:
        if self._device.is_cpu:
            return Placement()
        return Placement(self._device.name, 0, {_WHY_ON_CPU: self._batches} if self._batches else {})

    def update(self, preds: Any, target: Any, given_weight: Any, rows: GatheredRows | None = None) -> None:
        if given_weight is not None:
            raise ValueError("a metric that keeps records takes no sample_weight")
        read = recorded(rows.wanted.statistics) if rows else self._statistics
        batch = of_ports(keyed_ports(read) if rows else self._ports, preds, target)
        samples = max(counts := set(map(len, batch.values())))
        widest = max([batch[name].shape[1] for name in self._free], default=PIECE)
        if counts == {1} and not rows and not self._decodes and widest <= PIECE // 4:
            self._put_off(batch, widest)
        elif samples:
            self._catch_up()
            self._parts.extend(self._record(batch, read, rows))
        if samples and not self._batches and self._statistics and not self._device.is_cpu:
            log.warning("counted a batch on the CPU, not on %s: %s", self._device.name, _WHY_ON_CPU)
        self._batches += samples > 0

    def _put_off(self, given: Arrays, widest: int) -> None:
        batch = dict(zip(given, map(np.ndarray.copy, given.values()), strict=True))
        key = tuple(map(_DTYPE, batch.values()))
        if key not in self._checks:
            self._checks[key] = _opened((), _form(self._statistics, batch), None)
        if not self._checks[key].run([VERDICT], batch)[0]:
            _refuse(_form(self._statistics, batch), batch)
        last = self._parts[-1]
        if not isinstance(last, _Waiting) or (last.number + 1) * max(widest, last.widest) > PIECE:
            self._catch_up()
            self._parts.append(_Waiting(batch, 1, widest))
        else:
            self._parts.append(_Waiting(batch, last.number + 1, max(widest, last.widest)))

    def _catch_up(self) -> None:
        if isinstance(last := self._parts[-1], _Waiting):
            batch = one_batch(self._ports, [each.batch for each in self._parts[-last.number :]])
            self._parts[-last.number :] = self._record(batch, self._statistics, None)

    def _record(
        self, batch: Arrays, read: tuple[Recorded, ...], rows: GatheredRows | None
    ) -> list[list[Arrays]]:
        _form(read, batch)
        detailed, first = read[0] if rows and rows.wanted.details else None, next(iter(batch.values()))
        pairs = len(first) * prod(batch[name].shape[1] for name in _free(keyed_ports(read)))
        size = max(
            first.size * (2 if any(each.dtype == object for each in batch.values()) else 1), pairs // 128
        )
        count = min(len(first), -(-size // PIECE))
        ends = [len(first) * n // count for n in range(count + 1)]
        found: list[Arrays] = [{}] * count

        def run(number: int) -> None:
            piece = {name: each[ends[number] : ends[number + 1]] for name, each in batch.items()}
            for inputs in dict.fromkeys(statistic.inputs for statistic in read):
                piece |= inputs.decoded(piece, ends[number])
            piece = {name: np.ascontiguousarray(each) for name, each in piece.items() if each.dtype != object}
            session = _opened(self._statistics, form := form_of(read, piece), detailed)
            names = [port.name for port in session.get_outputs()]
            found[number] = dict(zip(names, session.run(names, piece), strict=True))
            if not found[number][VERDICT]:
                _refuse(form, piece, ends[number])

        threads = min(self._device.cores, count) if count > 1 else 1
        side_by_side([[partial(run, n) for n in range(start, count, threads)] for start in range(threads)])
        for take, each in zip(rows.takers(len(first), count) if rows else [], found, strict=False):
            take({name: array for name, array in each.items() if name.startswith(ROWS)})
        return [
            [
                {name: each[f"{index}.{name}"] for name in statistic.columns} | {SAMPLES: size}
                for index, statistic in enumerate(self._statistics)
            ]
            for each, size in zip(found, np.diff(ends)[:, None], strict=True)
        ]


def _form(statistics: Sequence[Recorded], batch: Arrays) -> Form:
    """Raises `ValueError` for shapes that do not fit, or are past a limit."""
    for statistic in statistics:
        statistic.inputs.require_bounded({name: each.shape for name, each in batch.items()})
    return form_of(statistics, batch)


@lru_cache(maxsize=64)
def _opened(statistics: tuple[Recorded, ...], form: Form, detailed: Recorded | None) -> ort.InferenceSession:
    return open_session(records_graph(statistics, form, detailed), CPU)


def _refuse(form: Form, batch: Arrays, start: int = 0) -> None:
    complain(form, batch, start)
    raise RuntimeError("the update graph refused a batch in which no check finds a fault")


def _free(ports: Sequence[InputPort]) -> list[str]:
    """A port for each free size."""
    return list({port.free: port.name for port in ports if port.free}.values())
