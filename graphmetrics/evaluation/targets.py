"""Reads a batch's labels as class indices or real values, and fits them to its predictions."""

from collections.abc import Sequence

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text, is_text
from graphmetrics.data.labels import Labeller
from graphmetrics.data.masks import read_mask
from graphmetrics.data.numbers import as_numbers
from graphmetrics.data.preprocessing import Frame
from graphmetrics.evaluation.batches import Span
from graphmetrics.evaluation.source import Output
from graphmetrics.model import format_shape
from graphmetrics.tasks.masks import Target, targets
from graphmetrics.tasks.options import HeadOptions

Labels = Array | list[Array]  # masks from files keep their own sizes


class TargetReader:
    """For one output. Regression has no labeller."""

    def __init__(
        self, options: HeadOptions, output: Output, labeller: Labeller | None, decimal: str | None
    ) -> None:
        self._options, self._output, self.labeller, self._decimal = options, output, labeller, decimal
        self._numbers: dict[Column, Array] = {}

    @staticmethod
    def class_axis(output: Output, shape: tuple[int, ...]) -> int | None:
        """Where rows of labels have an axis of the classes, counting the batch's: one-hot or multi-hot."""
        axes = [axis for axis in range(1, len(shape)) if shape[axis] != 1]
        if not output.has_class_axis or len(axes) != len(output.shape):
            return None
        fitting = [axis for axis in dict.fromkeys((axes[0], axes[-1])) if shape[axis] == output.count]
        # Where both ends have as many entries as there are classes, the labels lie as the output does.
        return next((axis for axis in fitting if axis == output.raw_axis), next(iter(fitting), None))

    def read(self, column: Column, span: Span, frames: Sequence[Frame | None]) -> Labels:
        """This runs beside the model, on another thread."""
        if isinstance(column, Files):
            return [self._mask(column, row, frame) for row, frame in zip(span.rows, frames, strict=True)]
        labeller = self.labeller
        if labeller is None and isinstance(column, Text):
            if column not in self._numbers:
                self._numbers[column] = as_numbers(column, self._decimal)
            return self._real(self._numbers[column][span.start : span.stop])
        values = span.read(column)
        axis = self.class_axis(self._output, values.shape)
        if labeller is None:
            return self._real(values if axis is None else np.moveaxis(values, axis, 1))
        if axis is not None and not is_text(values):
            self._refuse_relabelling("one-hot or multi-hot rows")
            values = np.moveaxis(values, axis, 1)
            return self._one_hot(values) if labeller.task == "multiclass" else labeller.encode(values)
        single = labeller.task == "multilabel" and column.row_size == 1
        return labeller.encode(values.astype(str) if single else values)

    @staticmethod
    def _one_hot(rows: Array) -> Array:
        total = rows.sum(1, float)
        if (wrong := (total != 0) & ~(abs(total - 1) <= 0.05)).any():
            raise ValueError(
                f"its labels add up to {total[wrong][0]:g}, so they are neither one-hot nor a share for each "
                "class; pass --task regression for quantities, or --task multilabel for marks of 0 and 1"
            )
        return rows

    def _refuse_relabelling(self, kind: str) -> None:
        if self._options.label_map or self._options.label_offset:
            raise ValueError(
                f"--label-map and --label-offset rename class indices or names, and its labels are {kind}; "
                "change the data instead"
            )

    def _real(self, values: Array) -> Array:
        self._refuse_relabelling("real values")
        values, void = values.astype(np.float64), self._options.ignore_index
        if void is not None and (values == void).any():
            raise ValueError(
                f"its label holds {void}, and regression cannot leave that out; "
                "remove such samples, or --ignore-index"
            )
        return values

    def _mask(self, column: Files, row: int, frame: Frame | None) -> Array:
        options, labeller = self._options, self.labeller
        if not column.values[row]:
            if labeller is None or len(labeller.names) != 2:
                raise ValueError("it has no mask, which means all negative only where there are two classes")
            return np.zeros(self._output.positions if frame is None else frame.source, np.int32)
        colors = options.mask_colors
        mask = read_mask(
            column.path(row), frame, colors=colors and [*colors], orientation=options.mask_orientation
        )
        try:
            if labeller is None:
                return self._real(mask)
            if not colors:
                return labeller.encode(mask)
            used = zip(colors.values(), np.bincount(mask.ravel(), minlength=len(colors)), strict=True)
            return np.array([labeller.index(label) if count else 0 for label, count in used], np.int32).take(
                mask
            )
        except ValueError as error:
            raise ValueError(f"{column.path(row)}: {error}") from None

    def targets(
        self, labels: Labels, frames: Sequence[Frame | None], preds: Array, score_at: str
    ) -> list[Target]:
        """`preds` are those of the model that `frames` describe."""
        output, labeller = self._output, self.labeller
        positions = preds.shape[preds.ndim - len(output.positions) :]
        if not isinstance(labels, list):
            labels = labels.squeeze(tuple(at for at in range(1, labels.ndim) if labels.shape[at] == 1))
            hot = labels.shape[1:2] == (output.count,) and labels.ndim == len(positions) + 2
            own, frame = labels.shape[1 + hot :], frames[0]
            is_mask = len(own) == len(positions) == 2
            # Masks in an array follow their images' cropping only where they have the images' size.
            if own == positions and not (is_mask and frame and own == frame.source):
                return [Target(slice(None), labels)]
            if labels.shape[1:] == preds.shape[1:] and not is_mask:
                return [Target(slice(None), labels)]
            if not is_mask:
                raise ValueError(
                    f"labels of shape {format_shape(labels.shape[1:])} do not fit the output "
                    f"{output.name!r}, {format_shape(preds.shape[1:])}; check --labels and --class-axis"
                )
        task = labeller.task if labeller else "regression"
        if len(positions) != 2 or (task in ("multilabel", "regression") and labels[0].ndim < preds.ndim - 1):
            raise ValueError(
                f"its label is a mask of one value a pixel, and the output {output.name!r} is "
                f"{task}, {format_shape(preds.shape[1:])}; check --output, --class-axis and --task"
            )
        # A row of zeros is what a one-hot mask ignores.
        one_hot = task == "multiclass" and labels[0].ndim == 3
        outside = None if labeller is None else 0 if one_hot else labeller.ignored
        return list(targets(list(labels), frames, (positions[0], positions[1]), score_at, outside))
