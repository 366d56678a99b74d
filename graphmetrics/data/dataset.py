"""A data set is a table of columns, whatever form it has on disk."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text
from graphmetrics.data.spelling import fold
from graphmetrics.options import suggestion

INPUT_KEYS = (
    *("x", "path", "image", "images", "file", "filename", "filepath", "imagepath", "img", "imgpath"),
    *("imagename", "imagefile", "input", "inputs"),
)
TRUTH_KEYS = "ytrue", "truth", "groundtruth", "gt", "truelabel", "trueclass", "actual"
LABEL_KEYS = (
    # These come first, since beside one of them a plain "label" is a model's.
    *TRUTH_KEYS,
    *("y", "label", "labels", "class", "classes", "classname", "classid", "target", "targets", "mask"),
    *("masks", "maskpath", "category", "tags"),
)
PREDICTION_KEYS = (
    *("preds", "pred", "predictions", "prediction", "predicted", "ypred"),
    *("predictedlabel", "predictedclass", "predlabel", "predclass"),
    # These come last, since beside a predicted class a "score" is the confidence in it.
    *("logits", "scores", "score", "probabilities", "probability", "probs", "output", "outputs"),
)
_NAME_KEYS = (
    *("path", "paths", "file", "files", "filename", "filenames", "filepath", "image", "imagename"),
    *("imageid", "sampleid", "id", "ids"),
)


@dataclass
class Dataset:
    source: str
    columns: dict[str, Column]
    lines: Sequence[int] | None = None  # where each sample stands in its manifest
    first: int = 0  # the index of row 0, where this is one piece of a stream
    is_piece: bool = False
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        files = (column for column in self.columns.values() if isinstance(column, Files))
        self._names = next(files, None)
        if isinstance(inputs := self.find(*INPUT_KEYS), Files):
            self._names = inputs

    def find(self, *keys: str) -> Column | None:
        """The column of the first key that is there, whatever its letter case and punctuation."""
        for key in keys:
            close = [column for name, column in self.columns.items() if fold(name) == fold(key)]
            if key in self.columns or len(close) == 1:
                return self.columns[key] if key in self.columns else close[0]
        return None

    def require(self, key: str, purpose: str) -> Column:
        if (column := self.find(key)) is None:
            raise ValueError(
                f"{self.source} has nothing named {key!r} {purpose}. {suggestion(key, self.columns)}"
            )
        return column

    def inputs(self, names: Sequence[str]) -> list[Column]:
        """A column for each of a model's inputs: that of its name or, for a lone one, `x` or the paths."""
        if len(names) == 1:
            column = self.find(names[0], *INPUT_KEYS)
            column = self._names if column is None else column
            if column is not None:
                return [column]
        numbered = [self.columns.get(f"x{at}") for at in range(len(names))]
        if all(column is not None for column in numbered):
            return [column for column in numbered if column is not None]
        return [self.require(name, "for the model's input of that name") for name in names]

    def name(self, row: int) -> str:
        return f"#{self.first + row}" if self._names is None else str(self._names.values[row])

    def sample_names(self) -> Column | None:
        """What tells the samples apart, if anything does: their files' names, or a column of ids."""
        column = self.find(*_NAME_KEYS) if self._names is None else self._names
        readable = column is not None and (isinstance(column, Text) or column.dtype.kind in "iuUS")
        return column if column is not None and readable and column.row_size == 1 else None

    def where(self, row: int) -> str:
        """How a message points at a sample."""
        place = self.source if self.lines is None else f"{self.source}, line {self.lines[row]}"
        return f"{place}, sample {self.name(row)}"

    def identities(self, start: int, stop: int) -> Array:
        """A number for each sample, whatever the batching, the sharding or a manifest's order."""
        if self._names is None:
            return np.arange(self.first + start, self.first + stop, dtype=np.uint64)
        names = self._names.values[start:stop]
        return np.array([zlib.crc32(name.encode("utf-8", "replace")) for name in names], np.uint64)
