"""Which column holds an output's labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.arrays import in_memory
from graphmetrics.data.columns import Array, Column, Values, cells
from graphmetrics.data.dataset import LABEL_KEYS, TRUTH_KEYS, Dataset
from graphmetrics.data.layouts import masks_of
from graphmetrics.data.sources import SecondFile, is_path, open_file, split_reference
from graphmetrics.data.text import as_integer


def label_columns(dataset: Dataset) -> list[Column]:
    """Those whose names say so. Beside a column named as the truth, a plain `label` may be a model's."""
    return dataset.find_all(*TRUTH_KEYS) or dataset.find_all(*LABEL_KEYS)


def usual_labels(dataset: Dataset, output: str | None, *, several: bool) -> list[Column]:
    """The columns whose names say that they hold an output's labels. The run may score `several` outputs."""
    if output is None:
        return label_columns(dataset)
    own = dataset.find_all(f"y_{output}", f"label_{output}", *[output] * several)
    # A column with the output's bare name comes last, since it may well hold its saved predictions.
    return own[:1] or label_columns(dataset) or [c for c in dataset.find_all(output) if c.dtype.kind != "f"]


def given_labels(dataset: Dataset, reference: Any, pair_by: str | None) -> Column | SecondFile:
    """From an array, or the name of a column, a folder of masks or a file.

    A file that may have a column for each class comes back whole.
    """
    if not is_path(reference):
        file = Dataset("the labels", {"y": in_memory("the labels", reference)})
        return SecondFile(file, dataset, pair_by).column("y", _labels_in, "labels")
    if isinstance(reference, str) and reference in dataset.columns:
        return dataset.columns[reference]
    if Path(reference).is_dir() and dataset.images is not None:
        return masks_of(dataset.images, Path(reference))
    if (column := dataset.find(f"y_{reference}")) is not None:
        return column
    if (found := split_reference(reference)) is not None:
        second = SecondFile(open_file(found[0]), dataset, pair_by)
        if found[1] is None and len(second.file.columns) > 2 and not label_columns(second.file):
            return second
        return second.column(found[1], _labels_in, "labels")
    return dataset.require(str(reference), "for the labels, nor is that a file or a folder")


def _labels_in(file: Dataset) -> Column | None:
    return choose_labels(label_columns(file), lambda column: column.read(0, len(column)))


def choose_labels(columns: Sequence[Column], read: Callable[[Column], Array | None]) -> Column | None:
    """The one that fits the output. `read` gives a column's class indices, or None if it does not fit."""
    if len(columns) < 2:
        return next(iter(columns), None)
    fitting = [(column, values) for column in columns if (values := read(column)) is not None]
    for other, values in fitting[1:]:
        if not np.array_equal(values, fitting[0][1]):
            raise ValueError(
                f"the labels may be {fitting[0][0].source} or {other.source}; choose with --labels"
            )
    return fitting[0][0] if fitting else columns[0]


def one_column_a_class(dataset: Dataset, names: Sequence[str] | None) -> Column | None:
    """A manifest that marks each label with 0 or 1 in a column of its name."""
    columns = [column for name in names or () if (column := dataset.find(name)) is not None]
    if not columns or len(columns) != len(names or ()):
        return None
    marks = {"": 0, "false": 0, "true": 1}
    hot = np.zeros((len(columns[0]), len(columns)), np.int32)
    for at, column in enumerate(columns):
        for row, cell in enumerate(cells(column.read(0, len(column)))):
            if (mark := marks.get(cell.lower(), as_integer(cell))) is None:
                raise ValueError(f"{dataset.where(row)}: expected 0 or 1 under {column.source}, got {cell!r}")
            hot[row, at] = mark
    return Values(dataset.source, hot)
