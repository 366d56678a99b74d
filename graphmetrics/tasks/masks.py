"""Brings masks and a model's maps of scores to one size."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.linear import neighbours
from graphmetrics.data.preprocessing import Frame, Size
from graphmetrics.runtime.steps import run_step

SCORE_AT = ("labels", "output")

_STRIP_VALUES = 1 << 21


class Target(NamedTuple):
    """The labels of some of a batch's samples, and the way from their scores to those labels."""

    rows: slice
    labels: Array | None
    # Where the centre of each row and column of the labels lies among the output's, if not on its own.
    centres: tuple[Array, Array] | None = None
    marks: frozenset[str] = frozenset()  # how the labels were read, where other samples must agree
    samples: Array | None = None  # what else a task knows of each

    def strips(
        self, preds: Array, *, indices: bool, whole: bool = False
    ) -> Iterator[tuple[Array, Array | None]]:
        """The predictions at the labels' size, with those labels, a few rows at a time."""
        preds = preds[self.rows]
        if self.centres is None or self.labels is None:
            yield preds, self.labels
            return
        down, across = self.centres
        step = len(down) if whole else max(2, _STRIP_VALUES // (preds[..., 0, 0].size * len(across)))
        # A strip of one row would lose that axis.
        for rows in np.array_split(np.arange(len(down)), max(1, len(down) // step)):
            resized = (_nearest if indices else _bilinear)(preds, down[rows], across)
            yield resized, np.ascontiguousarray(self.labels[..., rows[0] : rows[-1] + 1, :])


def _nearest(values: Array, down: Array, across: Array) -> Array:
    return values.take(down.astype(np.intp), -2, mode="clip").take(across.astype(np.intp), -1, mode="clip")


def _bilinear(scores: Array, down: Array, across: Array) -> Array:
    top, bottom, weight = neighbours(down, scores.shape[-2])
    rows = scores[..., top[0] : bottom[-1] + 1, :]
    # onnxruntime gathers whole rows quickly and single values slowly, so columns are mixed as rows.
    columns = _interpolated(rows.reshape(-1, rows.shape[-1]).T[None], *neighbours(across, rows.shape[-1]))
    resized = _interpolated(
        columns[0].T.reshape(-1, rows.shape[-2], len(across)), top - top[0], bottom - top[0], weight
    )
    return resized.reshape(*scores.shape[:-2], len(down), len(across))


def _interpolated(values: Array, low: Array, high: Array, weight: Array) -> Array:
    maps = np.ascontiguousarray(values, np.float32)
    return run_step("Interpolate", maps, low, high, weight[:, None])["result"]


def targets(
    masks: Sequence[Array], frames: Sequence[Frame | None], size: Size, score_at: str, outside: int | None
) -> Iterator[Target]:
    """For outputs of `size`, whose frames show what part of each image they cover. Padding is `outside`."""

    def geometry(row: int) -> tuple[Size, tuple[float, ...]]:
        frame, own = frames[row], (masks[row].shape[-2], masks[row].shape[-1])
        # A mask may be stored at another scale than its image, or already at the output's size.
        if own != size and (own == size[::-1] if frame is None else not frame.fits(own)):
            height, width = size if frame is None else frame.source
            raise ValueError(
                f"its mask is {own[0]}x{own[1]} and its {'image' if frame else 'prediction'} "
                f"{height}x{width}; expected the same proportions, so check for a turn or a crop"
            )
        return own, (frame or Frame(size)).window

    marks = frozenset([f"scored at {score_at}"])
    for (own, window), group in groupby(range(len(masks)), geometry):
        found = list(group)
        rows = slice(found[0], found[-1] + 1)
        labels, ends = np.stack(masks[rows]), (window[::2], window[1::2])
        kept, centres = zip(*map(_covered, own, ends, size), strict=True)
        if all(len(c) == n and np.allclose(c % 1, 0.5) for c, n in zip(centres, size, strict=True)):
            yield Target(rows, np.ascontiguousarray(labels[..., kept[0], kept[1]]))
        elif score_at == "labels":
            yield Target(rows, labels[..., kept[0], kept[1]], (centres[0], centres[1]), marks)
        else:
            yield Target(rows, _at_size(labels, ends, size, outside), None, marks)


def _covered(length: int, ends: Sequence[float], size: int) -> tuple[slice, Array]:
    """Along one axis: the pixels of a mask that the model saw, and where their centres lie in its output."""
    start, stop = (end * length for end in ends)
    centres = (np.arange(length) + 0.5 - start) * size / (stop - start)
    inside = np.flatnonzero((centres >= 0) & (centres < size))
    return slice(inside[0], inside[-1] + 1), centres[inside]


def _at_size(masks: Array, ends: Sequence[Sequence[float]], size: Size, outside: int | None) -> Array:
    """What the model saw of the masks, by nearest neighbour."""
    for axis, (start, stop) in zip((-2, -1), ends, strict=True):
        length = masks.shape[axis]
        centres = start * length + (np.arange(size[axis]) + 0.5) * ((stop - start) * length) / size[axis]
        picks = np.floor(centres).astype(np.intp)
        masks = masks.take(picks, axis, mode="clip")
        if (padding := (picks < 0) | (picks >= length)).any():
            if outside is None:
                raise ValueError("regression cannot leave padding out; remove --score-at output")
            np.moveaxis(masks, axis, 0)[padding] = outside
    return masks
