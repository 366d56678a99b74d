"""Hashes of all that a run has counted, which show when its data has changed or is another run's too."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text, cells, is_text
from graphmetrics.data.spans import Span
from graphmetrics.evaluation.sums import scramble

_SKETCH = 256
_FEWEST_SHARED = 4


@dataclass
class Contents:
    """Sums over the samples, so that no batching, resuming or cluster changes them."""

    whole: int = 0  # of each sample's place, inputs, labels and slices
    inputs: int = 0  # of its place and inputs
    sketch: list[int] = field(default_factory=list)  # the least hashes of inputs that tell a sample apart
    unplaced: int = 0  # of its id and inputs, in any order of the rows

    def add(self, other: "Contents") -> None:
        self.whole, self.inputs = self.whole + other.whole, self.inputs + other.inputs
        self.unplaced += other.unplaced
        self.sketch = sorted({*self.sketch, *other.sketch})[:_SKETCH]

    def overlaps(self, other: "Contents") -> bool:
        """Whether most of the samples of one are in the other, whatever their labels."""
        if self.inputs == other.inputs != 0 or self.unplaced == other.unplaced != 0:
            return True
        # A full sketch says nothing of larger hashes.
        end = min((each.sketch[-1] for each in (self, other) if len(each.sketch) == _SKETCH), default=2**63)
        own, theirs = ({value for value in each.sketch if value <= end} for each in (self, other))
        shared = len(own & theirs)
        return shared >= _FEWEST_SHARED and 2 * shared > min(len(own), len(theirs))


def contents_of(span: Span, inputs: Sequence[Column], others: Sequence[Column]) -> Contents:
    places = np.arange(span.start, span.stop, dtype=np.uint64) + np.uint64(span.dataset.first)
    content = _joined(np.zeros_like(places), inputs, span)
    placed = _mixed(content, places)
    # Class indices and blank frames recur in any data. One score can too, but hardly in the same place.
    _, rows, counts = np.unique(content, return_index=True, return_counts=True)
    telling = (placed if all(c.row_size == 1 and not isinstance(c, Files) for c in inputs) else content)[
        rows[counts == 1]
    ]
    # Two devices may well predict each class equally often, but not each real score.
    ids = span.dataset.ids
    if all(column.dtype.kind == "f" for column in inputs):
        unplaced = int(content.sum())
    else:
        unplaced = 0 if ids is None else int(_joined(content, [Text("", ids.cells)], span).sum())
    whole = int(_joined(placed, others, span).sum())
    return Contents(whole, int(placed.sum()), np.sort(telling)[:_SKETCH].tolist(), unplaced)


def _mixed(first: Array, second: Array) -> Array:
    return scramble(first << np.uint64(32) ^ second).astype(np.uint64)


def _joined(hashes: Array, columns: Sequence[Column], span: Span) -> Array:
    for column in columns:
        hashes = _mixed(hashes, np.array(_row_hashes(column, span), np.uint64))
    return hashes


def _row_hashes(column: Column, span: Span) -> list[int]:
    if (own := column.hashes(span.start, span.stop)) is not None:
        return own
    if isinstance(column, Files):
        return [
            zlib.crc32(path.read_bytes()) if path.is_file() else 0 for path in map(column.path, span.rows)
        ]
    rows = span.read(column).reshape(len(span), -1)
    if is_text(rows):
        return [zlib.crc32("\0".join(cells(row)).encode("utf-8", "replace")) for row in rows]
    return list(map(zlib.crc32, np.ascontiguousarray(rows)))
