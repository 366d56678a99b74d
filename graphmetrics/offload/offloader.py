"""The home of states whose batches are counted on a provider other than the CPU."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from graphmetrics.counting.accumulator import Accumulator, Home
from graphmetrics.counting.inputs import as_tensor
from graphmetrics.counting.placement import Placement
from graphmetrics.offload.counters import Counter, Declined, Progress, counter_for
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device
from graphmetrics.statistics.statistic import Statistic

log = logging.getLogger("graphmetrics")

# Metrics share sessions, and WebGPU's copies and runs are not safe across threads.
_ON_A_DEVICE = threading.Lock()


class Offloader(Home):
    """A state is the merge of a part on the device and a part on the CPU, and is gathered there when read."""

    def __init__(
        self,
        statistics: Sequence[Statistic],
        states: Sequence[Arrays],
        device: Device,
        earlier: Sequence[Placement | None],
    ) -> None:
        super().__init__()
        self._statistics = statistics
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
        self._on_cpu: dict[int, tuple[Accumulator, int]] = {}
        for group in filter(None, [*([index] for index in self._counters), list(self._uncovered)]):
            members = [statistics[index] for index in group], [states[index] for index in group]
            accumulator = Accumulator(*members, Device(threads=device.threads))
            self._on_cpu |= {index: (accumulator, place) for place, index in enumerate(group)}

    def update(self, preds: Any, target: Any, given_weight: Any) -> None:
        preds, target = as_tensor("preds", preds), as_tensor("target", target)
        if not preds.size and not target.size:
            return
        proposed: dict[int, Progress] = {}
        declined: dict[int, str] = {}
        for index, counter in self._counters.items():
            try:
                with _ON_A_DEVICE:
                    proposed[index] = counter.propose(preds, target, given_weight)
            except Declined as reason:
                declined[index] = str(reason)
        declined |= self._uncovered
        accumulators = list(dict.fromkeys(self._on_cpu[index][0] for index in declined))
        with ExitStack() as undo:
            for accumulator in accumulators:
                if accumulator is not accumulators[-1]:
                    undo.callback(accumulator.restore, accumulator.snapshot())
                accumulator.update(preds, target, given_weight)
            undo.pop_all()
        for index, progress in proposed.items():
            with _ON_A_DEVICE:  # this frees the old state
                self._counters[index].progress = progress
            self._note_counted(index, progress)
        for index, why in declined.items():
            self._note_declined(index, why)

    def state(self, index: int) -> Arrays:
        accumulator, place = self._on_cpu[index]
        with _ON_A_DEVICE:
            if (counter := self._counters.get(index)) and (totals := counter.progress.totals()):
                accumulator.add([totals])
                counter.progress = Progress()
        return accumulator.state(place)

    def placement(self, index: int) -> Placement:
        return self._placements[index]

    def _note_counted(self, index: int, progress: Progress) -> None:
        so_far = self._placements[index]
        operators = {*so_far.cpu_operators, *(progress.graph.cpu_operators if progress.graph else ())}
        batches = (so_far.batches or 0) + 1
        self._placements[index] = replace(so_far, batches=batches, cpu_operators=tuple(sorted(operators)))

    def _note_declined(self, index: int, why: str) -> None:
        so_far = self._placements[index]
        if why not in so_far.on_cpu:
            name = type(self._statistics[index]).__name__
            log.warning("%s counted a batch on the CPU, not on %s: %s", name, so_far.provider, why)
        on_cpu = {**so_far.on_cpu, why: so_far.on_cpu.get(why, 0) + 1}
        self._placements[index] = replace(so_far, on_cpu=on_cpu)
