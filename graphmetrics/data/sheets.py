"""Holds a table's cells in the room of their text. As strings of their own they take ten times that."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest

from graphmetrics.data.text import Row

JOINT = "\0"  # no text file holds it
_BLOCK = 4096


class PackedCells:
    """A list of strings, joined into a few long ones."""

    def __init__(self, cells: Iterable[str] = ()) -> None:
        self.blocks: list[str] = []
        self._starts = [0]
        self._open = -1, list[str]()  # the block that was last read
        rest = iter(cells)
        while block := list(islice(rest, _BLOCK)):
            self.extend(block)

    def extend(self, cells: Sequence[str]) -> None:
        if (block := JOINT.join(cells)).count(JOINT) >= len(cells):
            block = JOINT.join(cell.replace(JOINT, "\N{SYMBOL FOR NULL}") for cell in cells)
        self.blocks.append(block)
        self._starts.append(len(self) + len(cells))

    def replace(self, old: str, new: str) -> None:
        self.blocks, self._open = [block.replace(old, new) for block in self.blocks], (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split(JOINT) for block in self.blocks)

    def __getitem__(self, at: int) -> str:
        return self.between(at, at + 1)[0]

    def between(self, start: int, stop: int) -> list[str]:
        found: list[str] = []
        while start < min(stop, len(self)):
            at, (opened, cells) = bisect_right(self._starts, start) - 1, self._open
            if at != opened:
                self._open = _, cells = at, self.blocks[at].split(JOINT)
            found += cells[start - self._starts[at] : stop - self._starts[at]]
            start = self._starts[at + 1]
        return found


class Sheet:
    """A table's rows, held by column. A short row has empty cells in the last columns."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.columns: list[PackedCells] = []
        self._lines: list[Sequence[int]] = []  # by block, as are the next
        self._widths: list[Sequence[int]] = []  # one for all rows, or one for each
        rest = iter(rows)
        while block := list(islice(rest, _BLOCK)):
            self.add_rows(block)

    def add_rows(self, rows: Sequence[Row]) -> None:
        if rows:
            lines, cells = zip(*rows, strict=True)
            self.add_columns(array("q", lines), [*zip_longest(*cells, fillvalue="")])
            self._widths[-1] = [*map(len, cells)]

    def add_columns(self, lines: Sequence[int], columns: Sequence[Sequence[str]]) -> None:
        self.columns += [PackedCells([""] * len(self)) for _ in columns[len(self.columns) :]]
        for at, own in enumerate(self.columns):
            own.extend(columns[at] if at < len(columns) else [""] * len(lines))
        self._lines.append(lines)
        self._widths.append([len(columns)])

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __iter__(self) -> Iterator[Row]:
        rows = zip(*self.columns, strict=True)
        for lines, widths in zip(self._lines, self._widths, strict=True):
            for line, width in zip(lines, cycle(widths)):
                yield line, list(next(rows)[:width])

    def last(self, count: int) -> list[list[str]]:
        """Their cells, with those that a short row lacks."""
        ends = (column.between(max(0, len(self) - count), len(self)) for column in self.columns)
        return [list(row) for row in zip(*ends, strict=True)]

    @property
    def lines(self) -> Sequence[int]:
        unbroken = range(self._lines[0][0], self._lines[-1][-1] + 1)
        return unbroken if len(unbroken) == len(self) else array("q", chain(*self._lines))
