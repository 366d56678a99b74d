"""Predictions that were saved earlier, scored with no model."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.arrays import in_memory
from graphmetrics.data.columns import Array, Column, Values, file_sha256
from graphmetrics.data.dataset import PREDICTION_KEYS, TRUTH_KEYS, Dataset
from graphmetrics.data.labels import Labeller, cells, is_text
from graphmetrics.data.sources import is_path, open_column, split_reference
from graphmetrics.data.text import as_integer
from graphmetrics.evaluation.config import HeadOptions, Settings
from graphmetrics.evaluation.source import Output, Predictions, Source
from graphmetrics.model import format_shape


class Saved(Source):
    """`reference` is FILE, FILE:NAME, an array, the name of a column of the data, or None to find one."""

    def __init__(self, reference: Any, settings: Settings, dataset: Dataset | None) -> None:
        self.archive = settings.archive
        self.name = str(reference) if is_path(reference) else "saved predictions"
        self.column: Column | None = None
        self.labeller: Labeller | None = None  # reads predictions that are class names
        self._file: Path | None = None
        self._key: str | None = None
        self._axis: int | None = None
        self._opened = False
        self._unnamed = reference is None
        if is_path(reference) and (file := split_reference(reference)) is not None:
            self._file, self._unnamed = file[0], not file[1]
            self.column = _numeric(open_column(*file, PREDICTION_KEYS, "for the predictions", dataset))
        elif is_path(reference):
            self._key = str(reference)
        elif reference is not None:
            self.column = in_memory("the predictions", reference)

    def columns(self, dataset: Dataset) -> list[Column]:
        if self._unnamed:
            self._refuse_confidences(dataset)
        if self.column is not None:
            return [self.column]
        column = dataset.find(*PREDICTION_KEYS, "x") if self._key is None else None
        if column is None:
            column = dataset.require(self._key or "preds", "for the predictions")
        if not dataset.is_piece:
            self.column = column = _numeric(column)
        return [column]

    def _refuse_confidences(self, dataset: Dataset) -> None:
        """In `label,score,truth`, the score may be the positive class's, or the confidence in `label`."""
        found, label = dataset.find(*PREDICTION_KEYS), dataset.find("label")
        if found is None or label is None or dataset.find(*TRUTH_KEYS) is None or found.row_size > 1:
            return
        if (
            found is dataset.find("score", "scores", "probability")
            and (self.column or found).source == found.source
        ):
            raise ValueError(
                f"the predictions may be {found.source} or {label.source}; give one of these two"
            )

    def open_output(self, options: HeadOptions, sample: list[Array]) -> Output:
        if self._opened:
            raise ValueError(
                f"{self.name} is one output, and several are configured; choose one with --output"
            )
        self._opened, (values,) = True, sample
        name, shape = options.output or "predictions", values.shape
        whole = values.dtype.kind != "f" and options.task not in ("multilabel", "regression")
        # Integers with an axis beside the batch may be a quantized model's scores, or masks.
        indices = whole and options.class_axis is None and (options.scores is None or is_text(values))
        if (options.scores == "labels" and options.task != "multilabel") or (
            indices and np.squeeze(values[0]).ndim != 1
        ):
            return Output(name, self._arranged(values).shape[1:], None, "multiclass", "labels", False)
        if options.class_axis is not None:
            if not options.class_axis % len(shape) > 0 or not -len(shape) < options.class_axis < len(shape):
                raise ValueError(
                    f"class axis {options.class_axis} is not an axis of {self.name}, {format_shape(shape)}"
                )
            self._axis = options.class_axis % len(shape)
        elif len(shape) == 3 and options.task in (None, "binary") and 1 not in shape[1:]:
            self._axis = None  # a map of scores [N, H, W]
        elif len(shape) > 1:
            self._axis = len(shape) - 1 if len(shape) > 2 and shape[-1] < min(shape[1:-1]) else 1
        count = 1 if self._axis is None else shape[self._axis]
        return Output(
            name,
            self._arranged(values).shape[1:],
            count,
            "binary" if count == 1 else "multiclass",
            "auto",
            count > 1,
        )

    def _arranged(self, values: Array) -> Array:
        values = values if self._axis is None else np.moveaxis(values, self._axis, 1)
        return np.ascontiguousarray(
            values.squeeze(tuple(at for at in range(1, values.ndim) if values.shape[at] == 1))
        )

    def predict(self, inputs: list[Array]) -> Predictions:
        values = self._arranged(inputs[0])
        return Predictions([self.labeller.encode(values) if self.labeller and is_text(values) else values])

    def sha256(self) -> str | None:
        return None if self._file is None else file_sha256(self._file)


def _numeric(column: Column) -> Column:
    """A manifest's column as class indices or as scores, unless it holds names."""
    if column.dtype != object or not isinstance(column, Values):
        return column
    texts = cells(column.values)
    if None not in (integers := [as_integer(text) for text in texts]):
        return Values(column.source, np.reshape(np.array(integers), column.shape))
    numbers = [_as_number(text) for text in texts]
    words = [row for row, number in enumerate(numbers) if number is None]
    if not words:
        return Values(column.source, np.reshape(np.array(numbers), column.shape))
    if column.row_size > 1 or any(number is not None and number % 1 > 0 for number in numbers):
        raise ValueError(
            f"{column.source} holds scores, but row {words[0] // column.row_size + 1} has "
            f"{texts[words[0]]!r}; correct or remove it"
        )
    return column


def _as_number(text: str) -> float | None:
    try:
        return float(unicodedata.normalize("NFKC", text).replace(",", ".") or "nan")
    except ValueError:
        return None
