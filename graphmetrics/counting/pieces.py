"""Cut a large batch into pieces whose intermediate tensors stay in the CPU's cache."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from graphmetrics.counting.inputs import Array
from graphmetrics.statistics.programs import Form
from graphmetrics.statistics.reading import Dims


class Piece(NamedTuple):
    preds: Array
    target: Array
    weight: Array | None


def cut(whole: Piece, form: Form, size: int, *, within_samples: bool) -> Iterator[Piece]:
    """Views with about `size` predictions each: runs of samples, or strips of one large sample."""
    preds, target, weight = whole
    samples, each = len(preds), prod(preds.shape[1:])
    reading, layout = form.layouts[0]
    if each < 2 * size or not (within_samples and layout.spatial):
        for rows in _slices(samples, preds.size // size):
            yield Piece(preds[rows], target[rows], None if weight is None else weight[rows])
        return
    preds_axis, target_axis = (
        _strip_axis(preds.shape, layout.preds_axis),
        _strip_axis(target.shape, layout.target_axis),
    )
    for sample in _slices(samples, samples):
        for strip in _slices(preds.shape[preds_axis], each // size):
            part = None if weight is None else weight[sample]
            if part is not None and form.feed.weight == "full":
                class_axis = None if reading.task == "multiclass" else layout.target_axis
                part = _along(part, _strip_axis(part.shape, class_axis), strip)
            yield Piece(
                _along(preds[sample], preds_axis, strip), _along(target[sample], target_axis, strip), part
            )


def _slices(length: int, parts: int) -> list[slice]:
    step = -(-length // max(parts, 1))
    return [slice(start, start + step) for start in range(0, length, step)]


def _strip_axis(shape: Dims, class_axis: int | None) -> int:
    return next(axis for axis in range(1, len(shape)) if axis != class_axis and shape[axis] > 1)


def _along(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)]
