"""A column holds one value a sample: an input, a label or a saved prediction."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.data.sheets import PackedCells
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
    found: list[Any] = values.ravel().tolist()
    if set(map(type, found)) == {str}:
        return found
    return [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in found]


class Column(ABC):
    is_readable = True
    is_ragged = False  # its rows differ in size, so they are read one at a time

    def __init__(self, source: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if not shape:
            raise ValueError(f"{source} is a single value; expected one row a sample")
        self.source, self.shape, self.dtype = source, shape, dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_size(self) -> int:
        return prod(self.shape[1:])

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

    @cached_property
    def distinct(self) -> set[str]:
        return {cell for part in self.scan() for cell in cells(part)}

    def scan(self) -> Iterator[Array]:
        rows = max(1, (_SAMPLE_VALUES if is_text(self) else _SCAN_VALUES) // max(1, self.row_size))
        for start in range(0, len(self), rows):
            yield self.read(start, min(start + rows, len(self)))


class Values(Column):
    """An array in memory."""

    def __init__(self, source: str, values: Array) -> None:
        super().__init__(source, values.shape, values.dtype)
        self.values = values

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]


class Text(Column):
    """Cells of a manifest, or names of folders, row by row. Its `table` shows how it writes numbers."""

    def __init__(
        self,
        source: str,
        cells: Iterable[str],
        table: Sequence["Text"] = (),
        separator: str = "",
        width: int = 1,
    ) -> None:
        self.cells = cells if isinstance(cells, PackedCells) else PackedCells(cells)
        super().__init__(source, (len(self.cells) // width, width)[: 1 + (width > 1)], np.dtype(object))
        self.table, self.separator = table, separator

    def read(self, start: int, stop: int) -> Array:
        found = self.cells.between(start * self.row_size, stop * self.row_size)
        return np.fromiter(found, object, len(found)).reshape(-1, *self.shape[1:])

    def reordered(self, rows: Sequence[int]) -> Column:
        other = copy.copy(self)
        for cached in ("values", "distinct", "unified"):
            vars(other).pop(cached, None)
        other.cells = PackedCells(self.read(0, len(self))[rows].ravel())
        other.shape = len(rows), *self.shape[1:]
        return other

    @cached_property
    def values(self) -> Array:
        """All at once, in ten times the room of `cells`."""
        return self.read(0, len(self))

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.cells)

    def repeats(self) -> list[int]:
        """The rows whose cell stands more than once, and by rare chance others."""
        hashes = np.fromiter(map(hash, self.cells), np.int64, len(self))
        ordered = np.sort(hashes)
        rows: list[int] = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])).tolist()
        return rows

    @cached_property
    def unified(self) -> "Text":
        """With "North" and "north" as one value."""
        return Text(self.source, map(commonest_spellings(self.cells).__getitem__, self.cells))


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

    def __init__(self, source: str, folder: Path, cells: Iterable[str]) -> None:
        super().__init__(source, cells)
        self.folder = folder

    def path(self, row: int) -> Path:
        return self.folder / self.cells[row]

    def fingerprint(self, start: int, stop: int) -> str:
        sizes = [
            path.stat().st_size if path.is_file() else None for path in map(self.path, range(start, stop))
        ]
        contents = [self.path(row).read_bytes() for row in probes(start, stop) if sizes[row - start]]
        return digest([super().fingerprint(start, stop), sizes, *contents])
