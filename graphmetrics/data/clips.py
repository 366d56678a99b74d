"""Clips of audio, or of its features, that each have their own length."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphmetrics.data.arrays import as_array, in_memory
from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.sources import as_columns, is_array

LENGTH_KEYS = "lengths", "length", "inputlengths", "audiolengths", "attentionmask"
_FEWEST_ZEROS = 16  # a quiet recording may end in a few by chance


class Clips(Column):
    """Rows that are read together are padded to the longest."""

    is_ragged = True

    def __init__(self, source: str, count: int, clip: Callable[[int], Array]) -> None:
        first, self._clip = clip(0), clip
        super().__init__(source, (count, *first.shape), first.dtype)

    def read(self, start: int, stop: int) -> Array:
        clips = [*map(self._clip, range(start, stop))]
        rows = np.zeros((len(clips), *np.max([each.shape for each in clips], 0)), self.dtype)
        for row, clip in zip(rows, clips, strict=True):
            row[tuple(map(slice, clip.shape))] = clip
        return rows

    def hashes(self, start: int, stop: int) -> list[int]:
        return [zlib.crc32(self._clip(row).tobytes()) for row in range(start, stop)]


def uneven(source: str, given: Any) -> Clips | None:
    """From a list of arrays that differ in shape."""
    if isinstance(given, list) and all(map(is_array, given)) and len({x.shape for x in given}) > 1:
        return Clips(source, len(given), [*map(as_array, given)].__getitem__)
    return None


def listed_clips(data: Any) -> Dataset | None:
    """From `(clips, transcripts)` or a dict, where the clips are a list of arrays."""
    pair = isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], list)
    columns: dict[str, Column] = {}
    for name, given in (as_columns(*data) if pair else data if isinstance(data, Mapping) else {}).items():
        source = f"the array {name!r}"
        columns[name] = uneven(source, given) or in_memory(source, given)
    return Dataset("the data", columns) if columns else None


def before_zeros(column: Column, axis: int) -> Array:
    """How long each row is along that axis of it, without the zeros at its end."""
    found = []
    for rows in column.scan():
        heard: Any = np.moveaxis(rows, axis + 1, 1).reshape(len(rows), rows.shape[axis + 1], -1).any(2)
        found.append(heard.shape[1] - heard[:, ::-1].argmax(1))
    return np.concatenate(found)


def ends_in_zeros(column: Column, axis: int) -> Array:
    """For each row, how many steps of time may be padding."""
    zeros: Array = column.shape[axis + 1] - before_zeros(column, axis)
    return zeros * (zeros >= (_FEWEST_ZEROS if column.row_size == column.shape[axis + 1] else 1))


def stated_lengths(lengths: Column, clips: Column, axis: int) -> Array:
    """From a number for each clip, or from a mask of ones and then zeros."""
    width = clips.shape[axis + 1]
    is_mask = lengths.shape == (len(clips), width)
    if is_mask and all((np.diff((rows != 0).astype(np.int8)) <= 0).all() for rows in lengths.scan()):
        return before_zeros(lengths, 0)
    if lengths.row_size == 1 and len(lengths) == len(clips) and lengths.dtype.kind in "iuf":
        found = lengths.read(0, len(lengths)).ravel()
        if ((found >= 1) & (found <= width) & (found % 1 == 0)).all():
            return found.astype(np.int64)
    raise ValueError(
        f"{lengths.source} does not give the lengths of {clips.source}: expected a whole number from 1 to "
        f"{width:,} for each clip, or a mask of ones and then zeros; choose with --lengths"
    )


def cut_to(column: Column, lengths: Array, axis: int) -> Column:
    def clip(row: int) -> Array:
        return column.read(row, row + 1).take(np.arange(lengths[row]), axis + 1).squeeze(0)

    return Clips(column.source, len(column), clip)
