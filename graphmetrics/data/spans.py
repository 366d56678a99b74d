"""Rows of a data set that are read together."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset


@dataclass(frozen=True)
class Span:
    dataset: Dataset
    start: int
    stop: int
    _read: dict[Column, Array] = field(default_factory=dict, compare=False)

    @property
    def rows(self) -> range:
        return range(self.start, self.stop)

    def read(self, column: Column) -> Array:
        """Once only: to go back in a compressed array is to inflate it again."""
        if column not in self._read:
            self._read[column] = column.read(self.start, self.stop)
        return self._read[column]

    def __len__(self) -> int:
        return self.stop - self.start

    def singly(self) -> Iterator["Span"]:
        return (Span(self.dataset, row, row + 1) for row in self.rows)
