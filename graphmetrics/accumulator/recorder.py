"""The accumulator of statistics that keep records. A batch's are appended, and joined when they are read."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from graphmetrics.accumulator.arrays import keyed_ports, of_ports
from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.placement import Placement
from graphmetrics.accumulator.threads import side_by_side
from graphmetrics.accumulator.updater import complain
from graphmetrics.runtime.buffers import VERDICT, Arrays
from graphmetrics.runtime.session import Device, shared_session
from graphmetrics.statistics.programs import Form, form_of
from graphmetrics.statistics.records import SAMPLES, Recorded, recorded, records_graph
from graphmetrics.statistics.rows import ROWS, GatheredRows
from graphmetrics.statistics.statistic import LinkedStatistic

log = logging.getLogger("graphmetrics")

# The entries of the first port in one run, so that its tensors stay in the CPU's cache.
PIECE = 2**13

_WHY_ON_CPU = "its update has a loop, and sizes that depend on the values"


class Recorder(Accumulator):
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
        # For the states so far, and then for each batch: the tensors of each statistic.
        self._parts = [list(states)]
        self._sessions: dict[tuple[Any, ...], tuple[Form, Any]] = {}

    def state(self, index: int) -> Arrays:
        if len(self._parts) > 1:
            each = zip(self._statistics, zip(*self._parts, strict=True), strict=True)
            self._parts = [[statistic.joined(parts) for statistic, parts in each]]
        return self._parts[0][index]

    def placement(self, index: int) -> Placement:
        if self._device.is_cpu:
            return Placement()
        return Placement(self._device.name, 0, {_WHY_ON_CPU: self._batches} if self._batches else {})

    def update(self, preds: Any, target: Any, given_weight: Any, rows: GatheredRows | None = None) -> None:
        if given_weight is not None:
            raise ValueError("a metric that keeps records takes no sample_weight")
        read = recorded(rows.wanted.statistics) if rows else self._statistics
        batch = of_ports(keyed_ports(read) if rows else self._ports, preds, target)
        if not any(map(len, batch.values())):
            return
        parts = self._record(batch, read, rows)
        if not self._batches and self._statistics and not self._device.is_cpu:
            log.warning("counted a batch on the CPU, not on %s: %s", self._device.name, _WHY_ON_CPU)
        self._batches += 1
        self._parts.extend(parts)

    def _record(
        self, batch: Arrays, read: tuple[Recorded, ...], rows: GatheredRows | None
    ) -> list[list[Arrays]]:
        detailed = read[0] if rows and rows.wanted.details else None
        form, session = self._opened(batch, read, detailed)
        names, first = [port.name for port in session.get_outputs()], next(iter(batch.values()))
        count = min(len(first), -(-first.size // PIECE))
        ends = [len(first) * n // count for n in range(count + 1)]
        found: list[Arrays] = [{}] * count

        def run(number: int) -> None:
            piece = {name: each[ends[number] : ends[number + 1]] for name, each in batch.items()}
            found[number] = dict(zip(names, session.run(names, piece), strict=True))

        threads = min(self._device.cores, count) if count > 1 else 1
        side_by_side([[partial(run, n) for n in range(start, count, threads)] for start in range(threads)])
        if not all(each[VERDICT] for each in found):
            complain(form, batch)
            raise RuntimeError("the update graph refused a batch in which no check finds a fault")
        for take, each in zip(rows.takers(len(first), count) if rows else [], found, strict=False):
            take({name: array for name, array in each.items() if name.startswith(ROWS)})
        return [
            [
                {name: each[f"{index}.{name}"] for name in statistic.columns} | {SAMPLES: size}
                for index, statistic in enumerate(self._statistics)
            ]
            for each, size in zip(found, np.diff(ends)[:, None], strict=True)
        ]

    def _opened(
        self, batch: Arrays, read: tuple[Recorded, ...], detailed: Recorded | None
    ) -> tuple[Form, Any]:
        key = read, detailed, *((each.shape, each.dtype) for each in batch.values())
        if key not in self._sessions:
            for statistic in read:
                statistic.inputs.require_bounded({name: each.shape for name, each in batch.items()})
            if len(self._sessions) > 1000:
                self._sessions.clear()
            form = form_of(read, batch)
            self._sessions[key] = form, shared_session(records_graph(self._statistics, form, detailed))
        return self._sessions[key]
