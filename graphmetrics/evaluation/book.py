"""All that a run counts for one output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.evaluation.sums import Samples, Sums
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.rows import RowCounter
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import Arrays, Json, Totals
from graphmetrics.tasks.task import Task


class Entry(NamedTuple):
    """Some samples to count."""

    samples: Samples
    models: Sequence[str]
    preds: Sequence[Array]  # by model, of the whole block
    target: Target


@dataclass
class Book:
    task: Task
    suites: list[MetricCollection | None]  # for each model
    closeness: MetricCollection | None  # of two models' raw outputs
    read_as: ReadAs
    marks: frozenset[str] = frozenset()  # those of its targets
    # For each reading of the models' scores that no sample has ruled out. The first is right.
    readings: dict[tuple[str, ...], Sums] = field(default_factory=dict)

    @property
    def sums(self) -> Sums:
        return next(iter(self.readings.values()))

    @cached_property
    def totals(self) -> Totals:
        """For the report, once all is counted."""
        sums = {name: each.sum(0) for name, each in self.sums.whole.blocks.items()} | self.sums.totals
        return Totals(next(iter(self.readings)), sums, self.suites, self.marks)

    def examples(self, key: str) -> list[Json]:
        return [
            {"index": index} | {name.format(self.task.positions): value for name, value in shown.items()}
            for _, index, shown in self.sums.examples.get(key, ())
        ]

    @cached_property
    def _counters(self) -> list[RowCounter | None]:
        return [self.task.counter(side, suite) for side, suite in enumerate(self.suites)]

    def _each_model(self, entry: Entry, *, counts: bool) -> list[list[Arrays]]:
        samples, models, preds, target = entry
        self.task.require_compatible(self.marks | target.marks)
        for sums in self.readings.values() or [Sums()]:
            sums.require_room(samples)
        found: list[list[Arrays]] = []
        for side, (model, counter) in enumerate(zip(models, self._counters, strict=True)):
            found.append([])
            try:
                for values, labels in self.task.ports(side, self.suites[side], preds[side], target):
                    if counter is None and not np.isfinite(values).all():
                        raise ValueError("it holds NaN or an infinity")
                    own = counter and (counter.update if counts else counter.check)(values, labels)
                    found[-1].append(own or {})
            except ValueError as error:
                raise ValueError(
                    f"cannot score the output {self.task.output!r} of {model}: {error}"
                ) from None
        return found

    def check(self, entry: Entry) -> None:
        """Raises as `add` would, and counts nothing."""
        self._each_model(entry, counts=False)

    def add(self, entry: Entry) -> None:
        """A bad batch raises ValueError, and may be counted in part."""
        task, strips = self.task, self._each_model(entry, counts=True)
        samples, _, preds, target = entry
        kinds = [task.by_kind(side, each) for side, each in enumerate(strips)]
        self.marks |= target.marks
        readings = self.readings or {reading: Sums() for reading in product(*kinds)}
        self.readings = {reading: readings[reading] for reading in product(*kinds) if reading in readings}
        for reading, sums in self.readings.items():
            found = [own[kind] for own, kind in zip(kinds, reading, strict=True)]
            sums.add(samples, task.rows(found, self.suites[0], preds, target))
        if self.closeness is not None:
            try:
                self.closeness.update(*reversed(task.alike(found, preds, target)))
            except ValueError:  # infinite logits are valid, and have no signal-to-noise ratio
                self.closeness = None

    def merge(self, other: "Book") -> None:
        self.task.require_compatible(self.marks | other.marks)
        self.marks |= other.marks
        if not self.read_as:
            self.task, self.read_as = other.task, other.read_as
        if not self.readings:
            self.readings = other.readings
        elif other.readings:
            self.readings = {key: sums for key, sums in self.readings.items() if key in other.readings}
            for key, sums in self.readings.items():
                sums.merge(other.readings[key])
        for own, theirs in zip(self.suites, other.suites, strict=True):
            if own is not None and theirs is not None:
                own.merge(theirs)
        if self.closeness is None or other.closeness is None:
            self.closeness = None
        else:
            self.closeness.merge(other.closeness)
