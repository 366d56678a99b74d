"""A column holds one value a sample: an input, a label or a saved prediction."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.data.spelling import commonest_spellings

Array = NDArray[Any]

_SAMPLE_VALUES = 1 << 16

_SCAN_VALUES = 1 << 20
_PROBES = 16


def digest(parts: Iterable[object]) -> str:
    found = hashlib.sha256()
    for part in parts:
        found.update(part if isinstance(part, bytes) else repr(part).encode())
    return found.hexdigest()[:32]


def probes(start: int, stop: int) -> range:
    """A few rows spread over a range, whose content stands for the rest in a fingerprint."""
    return range(start, stop, (stop - start) // _PROBES + 1)


def is_text(values: "Array | Column") -> bool:
    return values.dtype.kind in "OUS"


def cells(values: Array) -> list[str]:
    return [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in values.ravel().tolist()]


class Column(ABC):
    is_readable = True

    def __init__(self, source: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if not shape:
            raise ValueError(f"{source} is a single value; expected one row a sample")
        self.source, self.shape, self.dtype = source, shape, dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_size(self) -> int:
        return int(np.prod(self.shape[1:], dtype=object))

    def first_rows(self) -> Array:
        """Enough to judge the column by, and the same for every shard."""
        return self.read(0, min(len(self), max(1, _SAMPLE_VALUES // max(1, self.row_size))))

    @abstractmethod
    def read(self, start: int, stop: int) -> Array: ...

    def reordered(self, rows: Sequence[int]) -> "Column":
        return Values(self.source, self.read(0, len(self))[rows])

    def hashes(self, start: int, stop: int) -> list[int] | None:
        """32 bits for each row, where what `read` gives depends on the rows beside it."""
        return None

    def verify(self) -> None:  # noqa: B027
        """Raises ValueError if the file's own checksum shows it to be damaged."""

    def fingerprint(self, start: int, stop: int) -> str:
        """Tells these rows from other data, at a small part of the cost of reading them."""
        if self.row_size == 1:
            return digest([self.read(start, stop).tolist()])
        return digest(self.read(row, row + 1).tobytes() for row in probes(start, stop))

    def scan(self) -> Iterator[Array]:
        rows = max(1, _SCAN_VALUES // max(1, self.row_size))
        for start in range(0, len(self), rows):
            yield self.read(start, min(start + rows, len(self)))


class Values(Column):
    """An array in memory."""

    def __init__(self, source: str, values: Array) -> None:
        super().__init__(source, values.shape, values.dtype)
        self.values = values

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]

    def reordered(self, rows: Sequence[int]) -> Column:
        other = copy.copy(self)
        other.values = self.values[rows]
        other.shape = other.values.shape
        return other


class Text(Values):
    """Cells of a manifest, or names of folders. Its `table` shows how it writes numbers."""

    def __init__(self, source: str, cells: Any, table: Sequence["Text"] = (), separator: str = "") -> None:
        super().__init__(source, np.array(cells, object))
        self.table, self.separator = table, separator

    @cached_property
    def unified(self) -> Values:
        """With "North" and "north" as one value."""
        spellings = commonest_spellings(self.values)
        return Values(self.source, np.array([spellings[cell] for cell in self.values], object))


@dataclass(frozen=True)
class MaskSpec:
    """What a public data set says of the values in its masks."""

    name: str
    classes: list[str]
    void: int | None = None
    ids: list[int] | None = None  # each class's value, if that is not its index; all others are void


class Files(Text):
    """Paths of images or masks, relative to `folder`. A mask with no path is all negative."""

    spec: MaskSpec | None = None

    def __init__(self, source: str, folder: Path, cells: list[str]) -> None:
        super().__init__(source, cells)
        self.folder = folder

    def path(self, row: int) -> Path:
        return self.folder / str(self.values[row])

    def fingerprint(self, start: int, stop: int) -> str:
        sizes = [
            path.stat().st_size if path.is_file() else None for path in map(self.path, range(start, stop))
        ]
        contents = [self.path(row).read_bytes() for row in probes(start, stop) if sizes[row - start]]
        return digest([super().fingerprint(start, stop), sizes, *contents])
