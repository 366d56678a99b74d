"""Pairs each scored output with its classes and its labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphmetrics.data.archive import Archive
from graphmetrics.data.arrays import in_memory
from graphmetrics.data.classes import fit_names
from graphmetrics.data.columns import Array, Column, Files, Text, Values
from graphmetrics.data.dataset import LABEL_KEYS, Dataset
from graphmetrics.data.images import read_mask
from graphmetrics.data.labels import Labeller, cells, is_text
from graphmetrics.data.preprocessing import Frame, resample_mask
from graphmetrics.data.sources import is_path, open_labels
from graphmetrics.data.spelling import commonest_spellings
from graphmetrics.data.text import as_integer
from graphmetrics.evaluation.config import HeadOptions, Settings
from graphmetrics.evaluation.plan import Plan
from graphmetrics.evaluation.saved import Saved
from graphmetrics.evaluation.source import Output, Source
from graphmetrics.evaluation.suites import MOST_CURVE_CLASSES, asked_of
from graphmetrics.model import format_shape

Labels = Array | list[Array]  # masks from files keep their own sizes until the output's is known

MAX_CLASSES = 200_000

_MARKS = re.compile(r"[\[(]?[01](\.0*)?([\s,;|]+[01](\.0*)?)+\s*[\])]?")


class Head:
    def __init__(
        self,
        options: HeadOptions,
        settings: Settings,
        sources: Sequence[Source],
        samples: Sequence[list[Array]],
        dataset: Dataset,
    ) -> None:
        self.options = options = replace(options, **asked_of(options))
        self._settings = settings
        self._found: tuple[Dataset, Column | None] | None = None
        outputs = [
            _with_archive(source.open_output(options, sample), source, options)
            for source, sample in zip(sources, samples, strict=True)
        ]
        _require_alike(outputs, sources)
        self.output = output = max(
            outputs, key=lambda output: (output.scores != "labels", bool(output.count))
        )
        self._names = next((output.names for output in outputs if output.names), None)
        if isinstance(options.classes, list):
            self._names = options.classes
        column = self.labels(dataset)
        if column is None and len(sources) == 1:
            raise ValueError(
                f"{dataset.source} has no labels for the output {output.name!r}: expected class folders, "
                "a folder "
                "of masks, a column `label` or an array `y`; name others with --labels"
            )
        saved = [source.columns(dataset)[0] for source in sources if isinstance(source, Saved)]
        if column is not None and any(each.source == column.source for each in saved):
            raise ValueError(
                f"{column.source} would be both the predictions and the labels; name each of them"
            )
        if options.task != "regression":
            self.labeller = self._make_labeller(column, saved, dataset)
        task = options.task or self.labeller.task
        classes = [] if task == "regression" else list(self.labeller.names)
        for source in sources:
            if isinstance(source, Saved) and classes:
                source.labeller = Labeller(classes, self.labeller.named, "multiclass", by_name=True)
        scores = [
            output.scores if output.scores == "labels" else options.scores or output.scores
            for output in outputs
        ]
        if not 0 <= options.threshold <= 1 or (task == "multiclass" and options.threshold != 0.5):
            raise ValueError(
                f"a threshold of {options.threshold} does not fit: it is a probability, "
                f"for binary and multilabel tasks, and this one is {task}"
            )
        dense = bool(output.positions)
        # Curves for every class of every pixel cost as much as a small model does.
        cheap = len(classes) <= MOST_CURVE_CLASSES and not (dense and len(classes) > 2)
        self.plan = Plan(
            output=outputs[0].name,
            task=task,
            classes=classes,
            scores=scores,
            dense=dense,
            labelled=column is not None,
            threshold=float(options.threshold),
            ignored=self.labeller.ignored if classes else -1,
            curves=bool(classes) and (cheap if settings.curves is None else settings.curves),
            labelling={key: getattr(options, key) for key in ("ignore_index", "label_map", "label_offset")},
        )

    def labels(self, dataset: Dataset) -> Column | None:
        if self._found is None or self._found[0] is not dataset:
            column = None if self._settings.no_labels else self._find_labels(dataset)
            self._found = dataset, _as_marks(column) if isinstance(column, Text) else column
        return self._found[1]

    def _find_labels(self, dataset: Dataset) -> Column | None:
        given, name = self.options.labels, self.options.output or self.output.name
        if given is not None:
            return (
                open_labels(dataset, given, LABEL_KEYS) if is_path(given) else in_memory("the labels", given)
            )
        several, dense = self._settings.several, bool(self.output.positions)
        if (column := dataset.find(f"y_{name}", f"label_{name}", *[name] * several)) is not None:
            return column
        usual = [column for key in LABEL_KEYS if (column := dataset.find(key)) is not None]
        if several:  # the usual names serve the output whose shape they have
            return next((column for column in usual if self._is_dense(column) == dense), None)
        # A column with the output's bare name comes last, since it may well hold its saved predictions.
        own = dataset.find(name) if self.options.output else None
        usual += [own] if own is not None and own.dtype.kind != "f" else []
        usual.sort(key=lambda column: isinstance(column, Files) != dense)
        if len(usual) > 1 and usual[0] is dataset.find("y") and all(isinstance(c, Text) for c in usual[:2]):
            raise ValueError(
                f"the labels may be {usual[0].source} or {usual[1].source}; choose with --labels"
            )
        return usual[0] if usual else _one_column_a_class(dataset, self._names)

    def _is_dense(self, column: Column) -> bool:
        return isinstance(column, Files) or column.row_size not in (1, self.output.count)

    def _make_labeller(self, column: Column | None, saved: list[Column], dataset: Dataset) -> Labeller:
        options, output, names = self.options, self.output, self._names
        count = output.count or (len(names) + max(options.label_offset or 0, 0) if names else None)
        if count is None:
            names, count = _classes_in(
                [*saved, *([] if column is None else [column])], options, dataset, len(saved)
            )
        if count > MAX_CLASSES:
            raise ValueError(
                f"the output {output.name!r} has {count:,} classes, over the limit of {MAX_CLASSES:,}"
            )
        if options.task == "binary" and output.scores == "labels" and count <= 2:
            count = 1
        if options.task is not None and (options.task == "binary") != (count == 1):
            raise ValueError(
                f"the output {output.name!r} scores {count} classes, so its task is not {options.task}"
            )
        labeller = Labeller(
            names=fit_names(names, count, options.label_offset, "the class list")
            if names
            else [str(index) for index in range(max(count, 2))],
            named=bool(names),
            task="binary" if count == 1 else "multiclass",
            offset=options.label_offset or 0,
            mapping=options.label_map or {},
            ignore_index=options.ignore_index,
        )
        if column is not None and not isinstance(column, Files):
            labeller.survey(column, options.label_kind)
        if options.task == "multilabel" or (
            options.task is None and self._seems_multilabel(column, labeller)
        ):
            return replace(labeller, task="multilabel")
        return labeller

    def _has_class_axis(self, shape: tuple[int, ...]) -> int | None:
        """Where rows of labels have an axis of the classes, counting the batch's: one-hot or multi-hot."""
        output = self.output
        if not output.has_class_axis or sum(size != 1 for size in shape[1:]) != len(output.shape):
            return None
        if len(shape) > 2 and shape[1:] != output.shape and shape[-1] == output.count:
            return len(shape) - 1
        return shape.index(output.count or 0, 1) if output.count in shape[1:] else None

    def _seems_multilabel(self, column: Column | None, labeller: Labeller) -> bool:
        """One label a sample is multiclass even behind a Sigmoid, since the top class is what counts."""
        independent = self.output.task == "multilabel"
        if column is None or isinstance(column, Files) or not self.output.has_class_axis:
            return column is None and independent
        if is_text(column):
            return labeller.lists_several(column) or (
                independent and any("" in cells(p) for p in column.scan())
            )
        if (axis := self._has_class_axis(column.shape)) is None:
            return False
        return independent or any(((part == 1).sum(axis) > 1).any() for part in column.scan())

    def read(self, column: Column, start: int, stop: int) -> Labels:
        """Labels as the model's class indices. This runs beside the model, on another thread."""
        if isinstance(column, Files):
            return [self._read_mask(column, row) for row in range(start, stop)]
        values, task = column.read(start, stop), self.plan.task
        if task == "regression":
            return self._real(values)
        if (axis := self._has_class_axis(values.shape)) is not None and not is_text(values):
            self._refuse_relabelling("one-hot or multi-hot rows")
            values = np.moveaxis(values, axis, 1)
            return values if task == "multiclass" else self.labeller.encode(values)
        single = task == "multilabel" and column.row_size == 1
        return self.labeller.encode(values.astype(str) if single else values)

    def _refuse_relabelling(self, kind: str) -> None:
        if self.options.label_map or self.options.label_offset:
            raise ValueError(
                f"--label-map and --label-offset rename class indices or names, and its labels are {kind}; "
                "change the data instead"
            )

    def _real(self, values: Array) -> Array:
        self._refuse_relabelling("real values")
        values = values.astype(np.float64)
        if self.options.ignore_index is not None and (values == self.options.ignore_index).any():
            raise ValueError(
                f"its label holds {self.options.ignore_index}, and regression cannot leave that out; "
                "remove such samples, or --ignore-index"
            )
        return values

    def _read_mask(self, column: Files, row: int) -> Array:
        mask = read_mask(column.path(row))
        try:
            return self._real(mask) if self.plan.task == "regression" else self.labeller.encode(mask)
        except ValueError as error:
            raise ValueError(f"{column.path(row)}: {error}") from None

    def target(self, labels: Labels, frames: Sequence[Frame | None], preds: Array) -> Array:
        """The labels at the size of `preds`, which are those of the model that `frames` describe."""
        positions = preds.shape[preds.ndim - len(self.output.positions) :]
        if not isinstance(labels, list):
            labels = labels.squeeze(tuple(at for at in range(1, labels.ndim) if labels.shape[at] == 1))
            # Masks in an array follow their images' resizing only where they have the images' size.
            pictured = len(positions) == 2 and frames[0] is not None and labels.shape[1:] == frames[0].source
            if not pictured:
                if labels.shape[1:] not in (positions, preds.shape[1:], (self.output.count, *positions)):
                    raise ValueError(
                        f"labels of shape {format_shape(labels.shape[1:])} do not fit the output "
                        f"{self.plan.output!r}, {format_shape(preds.shape[1:])}; "
                        "check --labels and --class-axis"
                    )
                return labels
        if len(positions) != 2 or self.plan.task == "multilabel":
            raise ValueError(
                f"its label is a mask of one class a pixel, and the output {self.plan.output!r} is "
                f"{self.plan.task}, {format_shape(preds.shape[1:])}; check --output, --class-axis and --task"
            )
        size = positions[0], positions[1]
        return np.stack(
            [
                resample_mask(mask, frame, size, self.plan.ignored)
                for mask, frame in zip(labels, frames, strict=True)
            ]
        )


def _with_archive(output: Output, source: Source, options: HeadOptions) -> Output:
    archive = options.classes if isinstance(options.classes, Archive) else source.archive
    if archive is None:
        return output
    # Saved predictions have no output's name to go by.
    head = archive.head(output.name) or (
        archive.heads[0] if len(archive.heads) == 1 and not source.feeders else None
    )
    if head is None:
        return output
    if head.is_softmax is not None and output.scores == "auto":
        output = replace(output, scores="probabilities" if head.is_softmax else "logits")
    return replace(output, names=head.classes or output.names)


def _require_alike(outputs: Sequence[Output], sources: Sequence[Source]) -> None:
    first, last = outputs[0], outputs[-1]
    indices = "labels" in (first.scores, last.scores)
    counts = {max(count, 2) if indices else count for count in (first.count, last.count) if count}
    if first.positions != last.positions or len(counts) > 1:
        raise ValueError(
            f"{sources[0].name} gives {format_shape(first.shape)} a sample and {sources[-1].name} gives "
            f"{format_shape(last.shape)}; "
            "only outputs of one shape can be compared (see --output and --class-axis)"
        )
    if (
        first.names
        and last.names
        and list(first.names) != list(last.names)
        and set(first.names) == set(last.names)
    ):
        raise ValueError(
            f"{sources[0].name} and {sources[-1].name} order their classes differently; export them alike"
        )


def _as_marks(column: Text) -> Column:
    """Cells such as "0 1 0" or "[0, 1, 0]" throughout are one-hot or multi-hot rows, not lists of indices."""
    if not all(_MARKS.fullmatch(cell) for cell in column.values):
        return column
    rows = [re.findall(r"(?<![\d.])[01]", cell) for cell in column.values]
    return Values(column.source, np.array(rows).astype(np.int32)) if len(set(map(len, rows))) == 1 else column


def _one_column_a_class(dataset: Dataset, names: Sequence[str] | None) -> Column | None:
    """A manifest that marks each label with 0 or 1 in a column of its name."""
    columns = [column for name in names or () if (column := dataset.find(name)) is not None]
    if not columns or len(columns) != len(names or ()):
        return None
    marks: Mapping[str, int] = {"": 0, "false": 0, "true": 1}
    hot = np.zeros((len(columns[0]), len(columns)), np.int32)
    for at, column in enumerate(columns):
        for row, cell in enumerate(cells(column.read(0, len(column)))):
            if (mark := marks.get(cell.lower(), as_integer(cell))) is None:
                raise ValueError(f"{dataset.where(row)}: expected 0 or 1 under {column.source}, got {cell!r}")
            hot[row, at] = mark
    return Values(dataset.source, hot)


def _classes_in(
    columns: list[Column], options: HeadOptions, dataset: Dataset, predictions: int
) -> tuple[list[str] | None, int]:
    """The classes of saved indices or names, if nothing else tells: all in them or in the labels."""
    if dataset.is_piece or not predictions:
        raise ValueError(
            "the predictions are class indices, which do not tell how many classes there are; pass --classes"
        )
    found: set[Any] = set()
    for at, column in enumerate(columns):
        if not isinstance(column, Files) and (
            at < predictions or not (options.label_map or options.label_offset)
        ):
            for part in column.scan():
                found.update(cells(np.unique(part)))
        elif isinstance(column, Files):
            raise ValueError(
                "the predictions are class indices, and the masks may hold more classes; pass --classes"
            )
    found -= {str(options.ignore_index), ""}
    indices = [index for label in found if (index := as_integer(label)) is not None]
    if len(indices) < len(found) and is_text(columns[0]):
        if indices:
            word = min(label for label in found if as_integer(label) is None)
            raise ValueError(
                f"{dataset.source} mixes class indices with {word!r}; correct it, or pass --classes"
            )
        names = sorted(set(commonest_spellings(found).values()))
        return names, max(len(names), 2)
    if 255 in indices and not set(indices) & set(range(200, 255)):
        raise ValueError(
            "the labels hold 255; pass --ignore-index 255 if it is void, --classes if it is a class, "
            "or --scores probabilities if the predictions are masks of 0 and 255"
        )
    return None, max(1, *indices, 0) + 1
