"""Predictions that were saved earlier, scored with no model."""

from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.arrays import in_memory
from graphmetrics.data.columns import Array, Column, Text, is_text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.labels import Labeller
from graphmetrics.data.sources import SecondFile, is_path, open_file, split_reference
from graphmetrics.runtime.digests import file_sha256
from graphmetrics.tasks.class_axis import Evidence, find_class_axis, given_axis
from graphmetrics.tasks.labels import label_columns
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.predictions import as_values, class_scores, find_predictions, holds_probabilities
from graphmetrics.tasks.scores import are_magnified
from graphmetrics.tasks.source import Frames, Output, Predictions, Source


class Saved(Source):
    """`reference` is FILE, FILE:NAME, an array, the name of a column of the data, or None to find one."""

    def __init__(
        self, reference: Any, settings: Settings, *, real: bool, beside_model: bool, holds_labels: bool
    ) -> None:
        """`real` values are no classes. With `holds_labels` the labels come from the first file, not DATA."""
        self._is_real = real
        self.archive, self.read_as = settings.archive, {}
        self.name = str(reference) if is_path(reference) else "saved predictions"
        self.labeller: Labeller | None = None  # reads predictions that are class names
        self._settings, self._beside_model, self._holds_labels = settings, beside_model, holds_labels
        self._file, self._key = None, None
        self._column: Column | None = None
        self._names: list[str] | None = None
        self._axis: int | None = None
        self._dequantize: tuple[float, float] | None = None
        self._opened = False
        if is_path(reference):
            self._file, self._key = split_reference(reference) or (None, str(reference))
        elif reference is not None:
            self._column = in_memory("the predictions", reference)
        self.stands_alone = self._file is not None or self._column is not None

    def prepare(self, dataset: Dataset) -> None:
        if not self._beside_model:
            self._pass_over_preprocessing(dataset)
        if not dataset.is_piece:
            column = self._find(dataset)
            self._names = getattr(column, "names", None)  # of a column for each class
            self._column = as_values(column, self._settings.decimal, real=self._is_real)

    def _pass_over_preprocessing(self, dataset: Dataset) -> None:
        """One configuration may serve a model and its predictions, but a scale may be meant for these."""
        settings = self._settings
        steps = [*settings.preprocessing, *["preprocess"] * (settings.preprocess is not None)]
        note = f"Passed over --{', --'.join(steps)}: no model runs, so there are no inputs to prepare."
        if self._is_real and (step := next((s for s in steps if s in ("scale", "mean", "std")), None)):
            raise ValueError(
                f"--{step} prepares a model's inputs, and would leave the saved values of {self.name} as "
                "they are; remove it, and save them in the labels' unit"
            )
        if steps and note not in dataset.notes:
            dataset.notes.append(note)

    def columns(self, dataset: Dataset) -> list[Column]:
        return [self._find(dataset) if self._column is None else self._column]

    def _find(self, dataset: Dataset) -> Column:
        settings, key = self._settings, self._key
        named = [each for each in settings.labels if isinstance(each, str)]
        labels = next(iter(dataset.find_all(*named) or label_columns(dataset)), None)
        meets = None if self._beside_model or not dataset.is_folder else labels
        classes = settings.heads[0].classes if isinstance(settings.heads[0].classes, list) else None

        def find(file: Dataset) -> Column | None:
            if key and "*" in key:
                return next(iter(class_scores(file, classes, labels, key)), None)
            truths = file.find_all(*named) if settings.labels else label_columns(file)
            return find_predictions(file, classes, labels, truths * (file is dataset or self._holds_labels))

        file, name = dataset, None if not key or "*" in key else key
        if self._column is not None:
            file, name = Dataset("the predictions", {"x": self._column}), "x"
        elif self._file is None and key is None:
            column, usual = find(dataset), "x" if "x" in dataset.columns else "preds"
            return dataset.require(usual, "for the predictions") if column is None else column
        elif self._file is not None and self._file != Path(dataset.source):
            file = open_file(self._file)
        second = SecondFile(file, dataset, settings.pair_by, settings.labels)
        if self._holds_labels and file is not dataset:
            second.require_same_labels(name)
        return second.column(name, find, "predictions", meets)

    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        if self._opened:
            raise ValueError(
                f"{self.name} is one output, and several are configured; choose one with --output"
            )
        self._opened, (values,), column = True, sample, self._column
        name, read_as = options.output or "predictions", {}
        if column is not None:
            values = column.first_rows()
            given = self._key or (self._file is None and not isinstance(column, Text))
            read_as["predictions"] = column.source, "given" if given else "its name, or the only column"
        if options.dequantize and not is_text(values) and (values.dtype.kind != "f" or are_magnified(values)):
            self._dequantize = options.dequantize
        elif evidence := _shows_indices(values, options, labels):
            read_as |= {"class axis": ("none", "indices have none"), "scores": ("labels", evidence)}
            return Output(name, self._arranged(values), None, "multiclass", "labels", False, read_as)
        shape = len(column or values), *values.shape[1:]
        try:
            if options.class_axis is None:
                names = len(options.classes) if isinstance(options.classes, list) else None
                known = Evidence(names=names, labels=labels, scores=self._real(values))
                self._axis, reason = find_class_axis(shape, known, options.task)
            else:
                self._axis, reason = given_axis(options.class_axis, shape), "given"
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
        count = 1 if self._axis is None else shape[self._axis]
        return Output(
            name,
            self._arranged(values),
            count,
            "binary" if count == 1 else "multiclass",
            "auto",
            count > 1,
            read_as | {"class axis": (str(self._axis or "none"), reason)},
            self._names,
            self._axis,
            self._dequantize is not None,
            column is not None and holds_probabilities(column),
        )

    def _real(self, values: Array) -> Array:
        if self._dequantize is None:
            return values
        scale, zero_point = np.array(self._dequantize, np.float32)
        return np.asarray((values.astype(np.float32) - zero_point) * scale)

    def _arranged(self, values: Array) -> Array:
        values = self._real(values if self._axis is None else np.moveaxis(values, self._axis, 1))
        return np.ascontiguousarray(values).reshape(len(values), *(n for n in values.shape[1:] if n != 1))

    def predict(self, inputs: list[Array], frames: Frames = ()) -> Predictions:
        values = self._arranged(inputs[0])
        if self.labeller and (is_text(values) or (self.labeller.task == "multilabel" and values.ndim == 1)):
            values = self.labeller.encode(values if is_text(values) else values.astype(str))
        return Predictions([values])

    def sha256(self) -> str | None:
        return None if self._file is None else file_sha256(self._file)


def _shows_indices(values: Array, options: HeadOptions, labels: Array | None) -> str | None:
    """The evidence that the predictions are classes, and not scores; None if there is none."""
    if is_text(values):
        return "they are names"
    is_row = np.squeeze(values[0]).ndim == 1
    if options.scores == "labels":
        return None if options.task == "multilabel" and values.ndim > 1 else "given"
    said_to_be_scores = options.scores or options.class_axis is not None or options.task == "regression"
    if said_to_be_scores or values.dtype.kind == "f":
        return None
    if options.task == "multilabel":
        return "they are whole numbers" if values.ndim == 1 else None
    if labels is not None and np.squeeze(labels[0]).ndim < np.squeeze(values[0]).ndim:
        return None
    # A row of integers may as well be a quantized model's scores, or a multilabel task's decisions.
    if is_row and (labels is None or not ((labels > 1) & (labels != options.ignore_index)).any()):
        return None
    return "they are whole numbers, one for each label"
