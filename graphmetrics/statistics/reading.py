"""How a statistic reads `preds` and `target`, and what the shapes of one batch then mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Literal

from graphmetrics.statistics.inputs import Dims, InputPort, Inputs, shown

Task = Literal["binary", "multiclass", "multilabel"]


@dataclass(frozen=True)
class Reading(Inputs):
    """A binary reading flattens its input. `count` is None where each batch may bring its own."""

    task: Task
    count: int | None
    class_axis: int = 1
    # "checked" is probabilities, refused when they lie outside their range.
    # "amounts" are in proportion to probabilities, and so is a real target beside them.
    # "presumed" is logits, refused where a row is a distribution as it stands.
    scores: Literal["auto", "probabilities", "logits", "labels", "checked", "amounts", "presumed"] = "auto"
    target: Literal["classes", "nonzero", "real"] = "classes"
    ignore_index: int | None = None
    ports: tuple[InputPort, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        """The dtypes are an exported graph's, unless it is told others. `layout` judges the shapes."""
        target = InputPort("target", "float32" if self.target == "real" else "int64")
        object.__setattr__(self, "ports", (InputPort("preds"), target))

    def layout(self, shapes: Mapping[str, Dims]) -> "Layout":
        return layout_of(self, shapes["preds"], shapes["target"])


@dataclass(frozen=True)
class Layout:
    """What a graph needs to know of a batch's shapes. An axis is None where the tensor has no classes."""

    count: int
    preds_rank: int
    preds_axis: int | None
    target_rank: int
    target_axis: int | None
    spatial: bool


def layout_of(reading: Reading, preds: Dims, target: Dims) -> Layout:
    real = reading.target == "real"

    def refuse(expected: str) -> ValueError:
        return ValueError(
            f"preds of shape {shown(preds)} and target of shape {shown(target)} do not fit a "
            f"{'regression' if real else reading.task} metric: expected {expected}"
        )

    if reading.task == "binary":
        if not _alike(preds, target):
            raise refuse(
                "equal shapes" if real else "one score for each label. For a score per class, set num_classes"
            )
        return Layout(1, len(preds), None, len(target), None, prod(preds[1:]) > 1)

    count, where = reading.count, f"on axis {reading.class_axis}"
    preds_axis, target_axis = (_class_axis(reading, shape) for shape in (preds, target))
    if reading.task == "multilabel":
        if preds_axis is None or not _alike(preds, target):
            if count is None:
                raise refuse(
                    f"equal shapes, with a batch on axis 0 and vectors {where}. One vector is [1, D]"
                )
            entries = "outputs" if real else "labels"
            raise refuse(f"equal shapes with {count} {entries} {where}. Check num_{entries} and class_axis")
        if preds != target and 1 < preds_axis < len(preds) - 1:
            raise refuse("equal shapes")
        spatial = prod(_without(preds, preds_axis)[1:]) > 1
        return Layout(preds[preds_axis], len(preds), preds_axis, len(target), preds_axis, spatial)

    if count is None:
        if preds_axis is None or not _alike(_without(preds, preds_axis), target):
            raise refuse(f"preds with a score for each class {where}, and a target without that axis")
        count = preds[preds_axis]
    if reading.scores == "labels":
        preds_axis = None
    positions = _without(preds, preds_axis)
    if _alike(positions, target):
        target_axis = None
    elif target_axis is None or not _alike(positions, _without(target, target_axis)):
        raise refuse(
            f"preds with {count} scores {where} or class indices, and a target of class indices or one-hot "
            "rows for the same samples. Check num_classes and class_axis"
        )
    return Layout(count, len(preds), preds_axis, len(target), target_axis, prod(positions[1:]) > 1)


def holds_indices(reading: Reading, layout: Layout) -> bool:
    """Whether `preds` are labels, not scores."""
    return reading.scores == "labels" or (reading.task == "multiclass" and layout.preds_axis is None)


def label_shape(reading: Reading, layout: Layout, target: Dims) -> Dims:
    """The shape with one entry for each thing counted: a one-hot target's, less its class axis."""
    return _without(target, layout.target_axis) if reading.task == "multiclass" else target


def _class_axis(reading: Reading, shape: Dims) -> int | None:
    axis = reading.class_axis + len(shape) * (reading.class_axis < 0)
    return axis if 0 < axis < len(shape) and reading.count in (None, shape[axis]) else None


def _without(shape: Dims, axis: int | None) -> Dims:
    return shape if axis is None else shape[:axis] + shape[axis + 1 :]


def _alike(first: Dims, second: Dims) -> bool:
    """Equal but for axes of size 1. Nothing is broadcast: `[B]` against `[B, 1]` would count B squared."""
    return first[0] == second[0] and [d for d in first[1:] if d != 1] == [d for d in second[1:] if d != 1]
