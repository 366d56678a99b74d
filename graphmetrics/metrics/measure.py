"""The verbs that a metric and a collection share. To them, a metric is a collection of one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.counting.accumulator import Accumulator, Home
from graphmetrics.counting.inputs import as_tensor
from graphmetrics.counting.placement import Placement
from graphmetrics.counting.tally import empty_state, merged
from graphmetrics.metrics import contract
from graphmetrics.metrics.locks import ACCUMULATORS, FORKING, REGROUPING, while_locked
from graphmetrics.metrics.provenance import Provenance, joined
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.files import write_atomically
from graphmetrics.runtime.session import Device
from graphmetrics.runtime.stored import describe, seal

if TYPE_CHECKING:
    from graphmetrics.metrics.metric import Metric

_Result = TypeVar("_Result")


class Measure:
    """Whoever writes gathers its members' states in an accumulator of its own, and retires their old ones.

    Members with the same statistic and the same state share a place in it. So a member that is updated alone,
    or that belongs to two collections, never changes another metric.
    """

    _accumulator: Home | None = None

    @property
    def members(self) -> Mapping[str, Metric]:
        """The metrics, by the names of their values."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """What a state file or an exported graph records of this object, in JSON's types."""
        raise NotImplementedError

    def update(self, preds: Any, target: Any, sample_weight: Any = None) -> None:
        """Counts one batch of arrays, lists or tensors. A bad one raises `ValueError` and changes nothing.

        After an interrupt, the state holds all of the batch or none of it.
        """
        if (accumulator := self._accumulator) is not None and not FORKING:
            with accumulator.lock:
                if not accumulator.retired:
                    return accumulator.update(preds, target, sample_weight)
        preds, target = as_tensor("preds", preds), as_tensor("target", target)
        if not preds.size and not target.size and any(m.waits_for_shape for m in self.members.values()):
            return None
        with REGROUPING:
            self._write(
                lambda key, metric: metric.size_in(preds.shape),
                lambda accumulator: accumulator.update(preds, target, sample_weight),
            )

    def reset(self) -> None:
        with REGROUPING:
            for metric in self.members.values():
                metric.restore(None)

    def merge(self, other: Measure) -> None:
        """Adds the samples that `other` has seen, in place. Refuses another configuration."""
        if not isinstance(other, type(self)) or not isinstance(self, type(other)):
            raise ValueError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        mine, theirs = self._paired(other)

        def add(accumulator: Home) -> None:
            for key, metric in mine.items():
                metric.require_same(theirs[key], key)
            adding = {key: metric.snapshot() for key, metric in theirs.items() if not metric.waits_for_shape}
            for key in adding:
                mine[key].known_provenance = joined([mine[key].provenance(), theirs[key].provenance()])
            states = {key: metric.view() for key, metric in mine.items()}
            states |= {key: merged(mine[key].statistic, states[key], adding[key]) for key in adding}
            accumulator.retired = True
            self._gather([states[key] for key in mine], metrics=list(mine.values()))

        with REGROUPING:
            self._write(lambda key, metric: theirs[key].size, add)

    def state(self) -> Arrays:
        """A copy of every state tensor, named `<member's index>.<tensor>`, as in a state file.

        A member whose state is that of the first member with its statistic is left out.
        """
        metrics = list(self.members.values())

        def copy() -> Arrays:
            states = [metric.view() for metric in metrics]
            return {
                f"{index}.{name}": array.copy()
                for index, first in enumerate(contract.first_holders(metrics))
                if first == index or not _equal(states[first], states[index])
                for name, array in states[index].items()
            }

        return self._read(copy)

    def provenance(self) -> Provenance:
        """The streams and the models that the samples came from."""
        return joined(metric.provenance() for metric in self.members.values())

    def placement(self) -> dict[str, Placement]:
        """Where each member's batches were really counted."""
        device, members = self._device(), self.members.items()
        idle = Placement() if device.is_cpu else Placement(device.name, 0)
        return self._read(lambda: {k: m.home[0].placement(m.home[1]) if m.home else idle for k, m in members})

    def to_bytes(self) -> bytes:
        """The contents of a state file, for `graphmetrics.from_bytes`."""
        with REGROUPING:
            state, metadata = self.state(), describe(self.config()) | self.provenance().metadata()
        return seal(state, metadata)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the configuration and the state to one safetensors file, for `graphmetrics.load`."""
        write_atomically(path, self.to_bytes())

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        shape: Sequence[int | str | None] | None = None,
        dtype: DTypeLike = "float32",
        target_dtype: DTypeLike | None = None,
        weighted: bool = False,
        values: bool = True,
        profile: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        """Writes an ONNX graph that needs no Python; see `graphmetrics.metrics.contract.graph`."""
        model = contract.graph(
            self,
            shape=shape,
            dtype=dtype,
            target_dtype=target_dtype,
            weighted=weighted,
            values=values,
            profile=profile,
            batch_size=batch_size,
        )
        write_atomically(path, model)

    def adopt(
        self,
        *,
        count: int | None = None,
        names: Sequence[str] | None = None,
        class_axis: int = 1,
        scores: str = "auto",
        task: str | None = None,
    ) -> None:
        """Shows the metrics a model's output, to fill in the options that the user left open.

        Raises `ValueError`, and changes nothing, if a class count does not fit.
        """
        with REGROUPING:
            metrics = list(self.members.values())
            fitted = [
                m.fitted(count=count, names=names, class_axis=class_axis, scores=scores, task=task)
                for m in metrics
            ]
            for metric, model in zip(metrics, fitted, strict=True):
                metric.become(model)

    def _paired(self, other: Measure) -> tuple[Mapping[str, Metric], Mapping[str, Metric]]:
        mine, theirs = self.members, other.members
        if mine.keys() != theirs.keys():
            raise ValueError(
                f"cannot merge {list(theirs)} into {list(mine)}: they are configured differently"
            )
        return mine, theirs

    def _write(self, size: Callable[[str, Metric], int | None], write: Callable[[Home], None]) -> None:
        """Calls `write` with this object's own accumulator, locked. Needs `REGROUPING`.

        Members that wait for a `size` get it first, and lose it again if `write` fails and counts nothing.
        """
        waiting = [(key, m, m.resized(None)) for key, m in self.members.items() if m.waits_for_shape]
        try:
            for key, metric, _ in waiting:
                metric.become(metric.resized(size(key, metric)))
            if self._accumulator is None or self._accumulator.retired:
                metrics = list(self.members.values())
                self._gather([metric.move_out() for metric in metrics], metrics=metrics)
            assert self._accumulator is not None
            with self._accumulator.lock:
                write(self._accumulator)
        except BaseException:
            for _, metric, unsized in waiting:
                if not metric.has_samples:
                    metric.become(unsized)
            raise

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

    def _gather(self, states: Sequence[Arrays | None], *, metrics: Sequence[Metric]) -> None:
        device = self._device()
        distinct: list[tuple[Metric, Arrays | None]] = []
        places = []
        for metric, state in zip(metrics, states, strict=True):
            same = (m.statistic == metric.statistic and _equal(s, state) for m, s in distinct)
            places.append(next((place for place, found in enumerate(same) if found), len(distinct)))
            if places[-1] == len(distinct):
                distinct.append((metric, state))
        statistics = [metric.statistic for metric, _ in distinct]
        arrays = [state or empty_state(metric.statistic) for metric, state in distinct]
        if device.is_cpu:
            accumulator: Home = Accumulator(statistics, arrays, device)
        else:
            from graphmetrics.offload.offloader import Offloader

            earlier = [m.home[0].placement(m.home[1]) if m.home else None for m, _ in distinct]
            accumulator = Offloader(statistics, arrays, device, earlier)
        # Only an update can give a size to a member that waits for one, so it must not take the quick path.
        accumulator.retired = any(metric.waits_for_shape for metric in metrics)
        ACCUMULATORS.add(accumulator)
        for metric, place in zip(metrics, places, strict=True):
            metric.home = accumulator, place
        self._accumulator = accumulator


def _equal(first: Arrays | None, second: Arrays | None) -> bool:
    if first is None or second is None:
        return first is second
    return all(
        a.dtype == second[n].dtype and (a is second[n] or np.array_equal(a, second[n]))
        for n, a in first.items()
    )
