"""The accumulator of states whose batches are counted on a provider other than the CPU."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphmetrics.accumulator.arrays import as_tensor, keyed_ports
from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.counters import Counter, Declined, DeviceCounts, counter_for
from graphmetrics.accumulator.cpu import CpuAccumulator
from graphmetrics.accumulator.placement import Placement
from graphmetrics.accumulator.updater import merged
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device
from graphmetrics.statistics.rows import GatheredRows
from graphmetrics.statistics.statistic import LinkedStatistic

log = logging.getLogger("graphmetrics")

# Metrics share sessions, and WebGPU's copies and runs are not safe across threads.
_ON_A_DEVICE = threading.RLock()


class Offloader(Accumulator):
    """A state is the merge of a part on the device and a part on the CPU, and is gathered there when read."""

    def __init__(
        self,
        statistics: Sequence[LinkedStatistic],
        states: Sequence[Arrays],
        device: Device,
        earlier: Sequence[Placement | None],
    ) -> None:
        super().__init__()
        self._statistics, self._cpu = statistics, Device(threads=device.threads)
        self._for_rows = CpuAccumulator([], [], self._cpu)
        self._placements = [
            placement if placement and placement.provider == device.name else Placement(device.name, 0)
            for placement in earlier
        ]
        self._counters: dict[int, Counter] = {}
        self._uncovered: dict[int, str] = {}
        for index, statistic in enumerate(statistics):
            try:
                self._counters[index] = counter_for(statistic, device)
            except Declined as reason:
                self._uncovered[index] = str(reason)
        # The statistics that always run on the CPU share one graph there. The others may need it one by one.
        self._on_cpu: dict[int, tuple[CpuAccumulator, int]] = {}
        for group in filter(None, [*([index] for index in self._counters), list(self._uncovered)]):
            members = [statistics[index] for index in group], [states[index] for index in group]
            accumulator = CpuAccumulator(*members, self._cpu)
            self._on_cpu |= {index: (accumulator, place) for place, index in enumerate(group)}

    def update(self, preds: Any, target: Any, given_weight: Any, rows: GatheredRows | None = None) -> None:
        if not keyed_ports(self._statistics):
            preds, target = as_tensor("preds", preds), as_tensor("target", target)
            if not preds.size and not target.size:
                return
        if rows:
            self._for_rows.update(preds, target, None, rows)
        proposed: dict[int, DeviceCounts] = {}
        declined: dict[int, str] = {}
        for index, counter in self._counters.items():
            try:
                with _ON_A_DEVICE:
                    proposed[index] = counter.propose(preds, target, given_weight)
            except Declined as reason:
                declined[index] = str(reason)
        declined |= self._uncovered
        placements = [
            _declining(so_far, declined[index]) if index in declined else _counting(so_far, proposed[index])
            for index, so_far in enumerate(self._placements)
        ]
        # The batch is counted once the last accumulator has it. Until then, the others can go back.
        accumulators = list(dict.fromkeys(self._on_cpu[index][0] for index in declined))
        versions = [accumulator.version for accumulator in accumulators[-1:]]
        snapshots = [accumulator.snapshot() for accumulator in accumulators[:-1]]
        try:
            for accumulator in accumulators:
                accumulator.update(preds, target, given_weight)
            self._store(proposed, placements)
        except BaseException:
            if accumulators and accumulators[-1].version in versions:
                for accumulator, snapshot in zip(accumulators, snapshots, strict=False):
                    accumulator.restore(snapshot)
            else:
                self._store(proposed, placements)
            raise

    def state(self, index: int) -> Arrays:
        accumulator, place = self._on_cpu[index]
        with _ON_A_DEVICE:
            if (counter := self._counters.get(index)) and (totals := counter.progress.totals()):
                state = merged(counter.statistic, accumulator.state(place), totals)
                accumulator = CpuAccumulator([counter.statistic], [state], self._cpu)
                self._on_cpu[index], counter.progress = (accumulator, place), DeviceCounts()
        return accumulator.state(place)

    def placement(self, index: int) -> Placement:
        return self._placements[index]

    def _store(self, proposed: dict[int, DeviceCounts], placements: list[Placement]) -> None:
        with _ON_A_DEVICE:  # this frees the old states
            for index, progress in proposed.items():
                self._counters[index].progress = progress
        before, self._placements = self._placements, placements
        for statistic, old, new in zip(self._statistics, before, placements, strict=True):
            for why in new.on_cpu.keys() - old.on_cpu.keys():
                name = type(statistic).__name__
                log.warning("%s counted a batch on the CPU, not on %s: %s", name, new.provider, why)


def _counting(so_far: Placement, progress: DeviceCounts) -> Placement:
    operators = {*so_far.cpu_operators, *(progress.graph.cpu_operators if progress.graph else ())}
    return replace(so_far, batches=(so_far.batches or 0) + 1, cpu_operators=tuple(sorted(operators)))


def _declining(so_far: Placement, why: str) -> Placement:
    return replace(so_far, on_cpu={**so_far.on_cpu, why: so_far.on_cpu.get(why, 0) + 1})
