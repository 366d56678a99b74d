"""Which accumulator each metric's state lives in, as metrics are updated alone and in collections."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.cpu import CpuAccumulator
from graphmetrics.accumulator.locks import ACCUMULATORS, REGROUPING, while_locked
from graphmetrics.accumulator.placement import Placement
from graphmetrics.accumulator.updater import empty_state
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device
from graphmetrics.statistics.statistic import LinkedStatistic

_Result = TypeVar("_Result")


class StateGroup:
    """Whoever writes gathers its members' states in an accumulator of its own, and retires their old ones.

    Members with the same statistic and the same state share a place in it. So a member that is updated alone,
    or that belongs to two collections, never changes another metric.
    """

    _accumulator: Accumulator | None = None

    @property
    def members(self) -> Mapping[str, "StateHolder"]:
        raise NotImplementedError

    def state(self) -> Arrays:
        """A copy of every state tensor, named `<member's index>.<tensor>`, as in a state file.

        A member whose state is that of the first member with its statistic is left out.
        """
        metrics = list(self.members.values())

        def copy() -> Arrays:
            states = [metric.view() for metric in metrics]
            return {
                f"{index}.{name}": array.copy()
                for index, first in enumerate(first_holders([m.statistic for m in metrics]))
                if first == index or not _equal(states[first], states[index])
                for name, array in states[index].items()
            }

        return self._read(copy)

    def placement(self) -> dict[str, Placement]:
        """Where each member's batches were really counted."""
        device, members = self._device(), self.members.items()
        idle = Placement() if device.is_cpu else Placement(device.name, 0)
        return self._read(lambda: {k: m.home[0].placement(m.home[1]) if m.home else idle for k, m in members})

    def _own(self) -> Accumulator:
        """This group's accumulator, with its members in it. Needs `REGROUPING`."""
        if self._accumulator is None or self._accumulator.retired:
            metrics = list(self.members.values())
            self._gather([metric.move_out() for metric in metrics], metrics=metrics)
        assert self._accumulator is not None
        return self._accumulator

    def _read(self, read: Callable[[], _Result]) -> _Result:
        """Calls `read` with every accumulator locked that a member lives in."""
        with REGROUPING:
            return while_locked(list({m.home[0] for m in self.members.values() if m.home}), read)

    def _device(self) -> Device:
        metrics = list(self.members.values())
        devices = {metric.device for metric in metrics if metric.device.is_chosen} or {metrics[0].device}
        if len(devices) > 1:
            raise ValueError(
                "the metrics of a collection must agree on provider, provider_options and threads"
            )
        return devices.pop()

    def _gather(self, states: Sequence[Arrays | None], *, metrics: Sequence["StateHolder"]) -> None:
        device = self._device()
        distinct: list[tuple[StateHolder, Arrays | None]] = []
        places = []
        for metric, state in zip(metrics, states, strict=True):
            same = (m.statistic == metric.statistic and _equal(s, state) for m, s in distinct)
            places.append(next((place for place, found in enumerate(same) if found), len(distinct)))
            if places[-1] == len(distinct):
                distinct.append((metric, state))
        statistics = [metric.statistic for metric, _ in distinct]
        arrays = [state or empty_state(metric.statistic) for metric, state in distinct]
        earlier = [m.home[0].placement(m.home[1]) if m.home else None for m, _ in distinct]
        if any(statistic.keeps_records for statistic in statistics):
            from graphmetrics.accumulator.recorder import Recorder

            batches = sum(earlier[0].on_cpu.values()) if earlier[0] else 0
            accumulator: Accumulator = Recorder(statistics, arrays, device, batches)
        elif device.is_cpu:
            accumulator = CpuAccumulator(statistics, arrays, device)
        else:
            from graphmetrics.accumulator.offloader import Offloader

            accumulator = Offloader(statistics, arrays, device, earlier)
        # Only an update can give a size to a member that waits for one, so it must not take the quick path.
        accumulator.retired = any(metric.waits_for_shape for metric in metrics)
        ACCUMULATORS.add(accumulator)
        for metric, place in zip(metrics, places, strict=True):
            metric.home = accumulator, place
        self._accumulator = accumulator


class StateHolder(StateGroup):
    """One statistic's state, and a group of one. `view` and `move_out` need `REGROUPING`."""

    device: Device
    home: tuple[Accumulator, int] | None

    @property
    def statistic(self) -> LinkedStatistic:
        raise NotImplementedError

    @property
    def waits_for_shape(self) -> bool:
        return False

    @property
    def has_samples(self) -> bool:
        return self.home is not None and self._read(lambda: any(map(np.any, self.view().values())))

    def view(self) -> Arrays:
        """The live state, to be read under its accumulator's lock."""
        return self.home[0].state(self.home[1]) if self.home else empty_state(self.statistic)

    def snapshot(self) -> Arrays:
        return self._read(lambda: {name: array.copy() for name, array in self.view().items()})

    def move_out(self) -> Arrays | None:
        """A copy of the state, after which nothing more is counted into the old one."""
        self._retire()
        return self.snapshot() if self.home else None

    def restore(self, state: Arrays | None) -> None:
        with REGROUPING:
            self._retire()
            self.home = None
            if state is not None:
                self._gather([state], metrics=[self])

    def _retire(self) -> None:
        if self.home:
            with self.home[0].lock:
                self.home[0].retired = True


def first_holders(statistics: Sequence[LinkedStatistic]) -> list[int]:
    """For each statistic, the index of the first that equals it, which names their state."""
    return [statistics.index(statistic) for statistic in statistics]


def _equal(first: Arrays | None, second: Arrays | None) -> bool:
    if first is None or second is None:
        return first is second
    return all(
        a.dtype == second[n].dtype and (a is second[n] or np.array_equal(a, second[n]))
        for n, a in first.items()
    )
