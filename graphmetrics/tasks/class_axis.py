"""Which axis of an output holds the classes: the one reading that all the evidence allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.model import Port, Shape, format_shape
from graphmetrics.tasks.tokens import CACHE

Axis = int | None  # None is no class axis: one score for each position

_CHANNELS = (1, 3, 4)

_LEAST_SIDE = 16  # pixels


class AmbiguousError(ValueError):
    """Two readings fit, and give different numbers."""


@dataclass(frozen=True)
class Evidence:
    """What is known beside an output's shape. Arrays are a few samples, with their batch axis."""

    softmax: int | None = None  # the axis of a final softmax
    layer: tuple[int, str] | None = None  # where the last linear layer put its outputs, and its operator
    names: int | None = None  # how many class names there are
    inputs: Sequence[Port] = ()
    labels: NDArray[Any] | None = None
    scores: NDArray[Any] | None = None


def given_axis(axis: int, shape: Shape, unbatched: bool = False) -> int:
    """The option `class_axis`, counted from the batch's axis, which an `unbatched` shape lacks."""
    if not -len(shape) <= axis < len(shape) or axis % len(shape) + unbatched == 0:
        raise ValueError(f"class axis {axis} is not an axis of {format_shape(shape)} beside the batch")
    return axis % len(shape) + unbatched


def find_class_axis(shape: Shape, evidence: Evidence, task: str | None = None) -> tuple[Axis, str]:
    """The axis, and the evidence for it. `task` is the one given, if any."""
    if evidence.softmax:
        return evidence.softmax, "a softmax runs along it"
    axes = [axis for axis in range(1, len(shape)) if shape[axis] != 1]
    if not axes:
        return None, "one score per sample"
    fixed = [axis for axis in dict.fromkeys((axes[0], axes[-1])) if isinstance(shape[axis], int)]
    if not fixed:
        return None, "its sizes follow the input's, so there is one score per position"
    if len(axes) == 1:
        return axes[0], "the only axis beside the batch"

    readings: set[Axis] = {*fixed, None}
    left, reasons = readings, []
    if task in ("multiclass", "multilabel"):
        left, reasons = readings - {None}, [f"the task is {task}"]
    for allowed, reason in _clues(shape, evidence, readings):
        if (allowed := allowed & readings) and allowed != readings:
            reasons += [reason] * (not left <= allowed)
            left = left & allowed
    if len(left) == 1 and not _may_be_boxes(shape, next(iter(left)), evidence):
        return next(iter(left)), "; ".join(reasons)
    if task in ("binary", "regression"):
        return None, f"the task is {task}"
    if len(axes) == 3 and not evidence.inputs and (ends := _short_ends(shape, axes, evidence.labels) & left):
        return ends.pop(), "the other two axes alone are proportioned as a picture"
    choices = [f"{shape[axis]} classes (--class-axis {axis})" for axis in fixed if axis in (left or readings)]
    if None in (left or readings):
        choices.append("one score per position (--task binary)")
    if _takes_images(evidence.inputs) and len(axes) == 2:
        choices.append("a detector's boxes (--task detection)")
    conflict = "" if left else f"; the evidence conflicts: {', but '.join(reasons)}"
    raise AmbiguousError(f"{format_shape(shape)} may hold {', or '.join(choices)}{conflict}")


def _short_ends(shape: Shape, axes: list[int], labels: NDArray[Any] | None) -> set[Axis]:
    """Of saved [C, H, W] or [H, W, C]: the end that can be no side of a picture, if just one is so."""
    first, middle, last = (size if isinstance(size := shape[axis], int) else 0 for axis in axes)
    return {
        axis
        for axis, far, own, other in ((axes[0], axes[2], first, last), (axes[2], axes[0], last, first))
        if own < middle == other or (_is_short(own, min(middle, other)) and not _is_short(other, middle))
        if labels is None or labels.shape[1:] != shape[1:] or not _has_regions(labels, axis, far)
    }


def _is_short(size: int, beside: int) -> bool:
    return size < _LEAST_SIDE and 2 * size <= beside


def _has_regions(labels: NDArray[Any], axis: int, side: int) -> bool:
    """Whether labels run on along `axis` as they do along a side, as in a thin volume or a narrow strip."""
    marks = labels != 0
    along, across = (np.diff(marks, axis=each).mean() for each in (axis, side))
    by_chance = 2 * marks.mean() * (1 - marks.mean())
    return bool(along < by_chance / 2 and along <= 2 * across)


def _clues(shape: Shape, evidence: Evidence, readings: set[Axis]) -> Iterator[tuple[set[Axis], str]]:
    """The readings that each piece of evidence allows. One that allows none or all tells nothing."""
    axes = [axis for axis in readings if axis is not None]
    if (scores := evidence.scores) is not None and scores.dtype.kind == "f":
        with np.errstate(all="ignore"):
            yield {a for a in axes if np.allclose(scores.sum(a, float), 1, atol=0.02)}, "it sums to 1 there"
    if evidence.labels is not None:
        yield from _from_labels(shape, evidence.labels, readings, bool(evidence.inputs))
    if evidence.layer is not None:
        axis, operator = evidence.layer
        yield {axis if shape[axis] != 1 else None}, f"{operator} puts its outputs on axis {axis}"
    if evidence.names is not None and (named := {axis for axis in axes if shape[axis] == evidence.names}):
        # One score has two names too.
        yield {*named, *[None] * (evidence.names == 2)}, "its size is the number of class names"
    grids = [grid for port in evidence.inputs for grid in _grids(port)]
    yield (
        {axis for axis in readings if any(_follows(_positions(shape, axis), grid) for grid in grids)},
        "the other axes follow the input's",
    )
    if 1 in (shape[1], shape[-1]) and len(shape) > 3:
        yield {None}, "it has one channel"
    elif len(fixed := [a for a in range(1, len(shape)) if isinstance(shape[a], int)]) == 1:
        yield {fixed[0]}, "it is the only axis of a fixed size"


def _from_labels(
    shape: Shape, labels: NDArray[Any], readings: set[Axis], has_model: bool
) -> Iterator[tuple[set[Axis], str]]:
    own = _positions(labels.shape, None)
    if own == _positions(shape, None):
        sums = {a: labels.sum(a, float) for a in readings if a and labels.shape[1:] == shape[1:]}
        # Rows of padding are all zero.
        one_hot = {
            a
            for a, total in sums.items()
            if np.isin(total.round(2), (0, 1)).all() and total.mean() > 0.25 and total.size > 8
        }
        yield {*one_hot}, "the labels are one-hot there"
        # With a model, a row of labels for each position may as well be a multilabel task's.
        if not one_hot and len(own) == 2 and not has_model:
            yield {None}, "there is a label for each score"
        return
    fitting = {axis for axis in readings if _positions(shape, axis) == own}
    scaled = {axis for axis in readings if len(own) == 2 and _follows(_positions(shape, axis), own)}
    ranked = {axis for axis in readings if len(own) == len(_positions(shape, axis)) == 2}
    yield fitting or scaled or ranked, "the other axes fit the labels"


def _positions(shape: Shape, axis: Axis) -> Shape:
    return tuple(size for at, size in enumerate(shape) if at not in (0, axis) and size != 1)


def _grids(port: Port) -> list[Shape]:
    """The input's sizes, less the axis that holds its channels or features, wherever that may be."""
    shape = port.shape or ()
    if len(shape) < 4:
        return [shape[1:], shape[1:2], shape[2:]]
    ends = [axis for axis in (1, len(shape) - 1) if shape[axis] in _CHANNELS]
    return [shape[1:axis] + shape[axis + 1 :] for axis in ends or (1, len(shape) - 1)]


def _follows(sizes: Shape, grid: Shape) -> bool:
    """Whether `sizes` are the grid's or, with two axes or more, the grid's scaled alike and rounded."""
    if len(sizes) != len(grid) or [isinstance(n, int) for n in sizes] != [isinstance(n, int) for n in grid]:
        return False
    pairs = [(a, b) for a, b in zip(sizes, grid, strict=True) if isinstance(a, int) and isinstance(b, int)]
    if len(pairs) < 2:
        return all(a == b for a, b in pairs)
    slack = 0.99 if min(a for a, _ in pairs) > 8 else 0
    return max((a - slack) / b for a, b in pairs) <= min((a + slack) / b for a, b in pairs)


def _takes_images(inputs: Sequence[Port]) -> bool:
    shapes = (port.shape for port in inputs if not port.name.startswith(CACHE))
    return any(shape and len(shape) == 4 and {shape[1], shape[3]} & {*_CHANNELS} for shape in shapes)


def _may_be_boxes(shape: Shape, axis: Axis, evidence: Evidence) -> bool:
    """A row of numbers for each of N places in an image is a detector's, unless labels or names fit it."""
    if not _takes_images(evidence.inputs) or len(_positions(shape, None)) != 2:
        return False
    if evidence.labels is not None:
        own = _positions(evidence.labels.shape, None)
        if own in (_positions(shape, axis), _positions(shape, None)) or (axis is None and len(own) == 2):
            return False
    if axis is None:
        grids = [grid for port in evidence.inputs for grid in _grids(port)]
        return len(shape) == 3 and not any(_follows(shape[1:], grid) for grid in grids)
    return shape[axis] != evidence.names
