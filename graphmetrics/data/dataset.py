"""A data set is a table of columns, whatever form it has on disk."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text
from graphmetrics.data.spelling import fold
from graphmetrics.options import suggestion

# The names that say what a column is for, folded. docs/data.md lists them.
INPUT_KEYS = "x", "path", "image", "file", "filename"
TRUTH_KEYS = "ytrue", "truth", "groundtruth", "gt", "truelabel", "trueclass", "actual"
LABEL_KEYS = (
    *TRUTH_KEYS,
    *("y", "label", "labels", "class", "classes", "classname", "classid", "target", "targets", "mask"),
    *("masks", "maskpath", "category", "tags"),
)
DECISION_KEYS = (
    *("preds", "pred", "predictions", "prediction", "predicted", "ypred"),
    *("predictedlabel", "predictedclass", "predlabel", "predclass"),
)
SCORE_KEYS = "logits", "scores", "score", "probabilities", "probability", "probs", "output", "outputs"
PREDICTION_KEYS = DECISION_KEYS + SCORE_KEYS
TEXT_KEYS = "text", "texts", "transcript", "transcripts", "transcription", "sentence", "reference"

UNNAMED = "(index)"  # a first column with no title, as pandas writes its index

# What was inferred, by subject: its value, and the evidence for it.
ReadAs = dict[str, tuple[str, str]]


@dataclass
class Dataset:
    source: str
    columns: dict[str, Column]
    lines: Sequence[int] | None = None  # where each sample stands in its manifest
    names: Text | None = None  # of samples whose files are listed, but not at hand
    first: int = 0  # the index of row 0, where this is one piece of a stream
    is_piece: bool = False
    is_folder: bool = False  # the rows are files, whose order is only that of their names
    notes: list[str] = field(default_factory=list)
    read_as: ReadAs = field(default_factory=dict)
    headed: "Dataset | None" = None  # the other reading, while the first row may be a header

    @property
    def size(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    def find(self, *keys: str) -> Column | None:
        """The column of the first key that is there, whatever its letter case and punctuation."""
        return next(iter(self.find_all(*keys)), None)

    def find_all(self, *keys: str) -> list[Column]:
        found = []
        for key in keys:
            close = [column for name, column in self.columns.items() if fold(name) == fold(key)]
            found += [self.columns[key]] if key in self.columns else close
        return list(dict.fromkeys(found))

    def require(self, key: str, purpose: str) -> Column:
        if len(found := self.find_all(key)) != 1:
            raise ValueError(
                f"{self.source} has nothing named {key!r} {purpose}. {suggestion(key, self.columns)}"
            )
        return found[0]

    @cached_property
    def _pictures(self) -> list[Files]:
        """The columns of image files that are named as the input, or else all but those named as labels."""
        named, labels = self.find_all(*INPUT_KEYS), self.find_all(*LABEL_KEYS)
        files = [column for column in self.columns.values() if isinstance(column, Files)]
        return [each for each in named if isinstance(each, Files)] or [c for c in files if c not in labels]

    @property
    def images(self) -> Files | None:
        """The files that name the samples."""
        return next(iter(self._pictures), None)

    @cached_property
    def ids(self) -> Text | None:
        """A table's first column with a different value in every row."""
        columns = (c for title, c in self.columns.items() if isinstance(c, Text) and title != UNNAMED)
        return next((c for c in columns if not self.is_piece and len(set(c.cells)) == len(c)), None)

    def inputs(self, names: Sequence[str], labels: Sequence[object] = ()) -> list[Column]:
        """A column for each of a model's inputs. `labels` are what the user has named as labels."""
        if len(names) == 1:
            taken = self.find_all(*LABEL_KEYS, *(name for name in labels if isinstance(name, str)))
            arrays = [column for column in self.columns.values() if column.row_size > 1]
            for found in (self.find_all(names[0]), self._pictures, self.find_all(*INPUT_KEYS), arrays):
                if len(found := [column for column in found if column not in taken]) == 1:
                    return [found[0]]
                if found:
                    raise ValueError(
                        f"the model's input may be {found[0].source} or {found[1].source}; rename the "
                        f"right one {names[0]!r}, or name the other with --labels if it holds the labels"
                    )
        numbered = [f"x{at}" for at in range(len(names))]
        keys = numbered if self.columns.keys() >= set(numbered) else names
        return [self.require(key, "for the model's input of that name") for key in keys]

    def name(self, row: int) -> str:
        names = self.images or self.names
        return f"#{self.first + row}" if names is None else names.cells[row]

    def where(self, row: int) -> str:
        """How a message points at a sample."""
        place = self.source if self.lines is None else f"{self.source}, line {self.lines[row]}"
        return f"{place}, sample {self.name(row)}"

    def identities(self, start: int, stop: int) -> Array:
        """A number for each sample, whatever the batching, the sharding or a manifest's order."""
        if self.images is None:
            return np.arange(self.first + start, self.first + stop, dtype=np.uint64)
        names = self.images.cells.between(start, stop)
        return np.array([zlib.crc32(name.encode("utf-8", "replace")) for name in names], np.uint64)
