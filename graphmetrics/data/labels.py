"""Turns labels as the data has them into the model's class indices."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array, Column, cells, is_text
from graphmetrics.data.spelling import fold, is_missing
from graphmetrics.data.text import as_integer, is_yaml, read_text, read_yaml, split_rows, two_columns
from graphmetrics.options import suggestion

IGNORE, OTHERS = "ignore", "*"
_INVALID = np.iinfo(np.int32).min
_TRUTH = {"true": 1, "false": 0}
_WORDNET_ID = re.compile(r"n\d{8}\b")


def read_label_map(source: Any) -> dict[str, str]:
    """Label -> class, from a mapping, a YAML, JSON or two-column file, or a string such as "0=0,*=1"."""
    pairs: Any = source
    if isinstance(source, str) and "=" in source and (len(source) > 200 or not Path(source).exists()):
        pairs = [pair.split("=") for pair in source.split(",")]
    elif isinstance(source, str | Path):
        pairs = read_yaml(Path(source), as_text=True) if is_yaml(source) else _table(Path(source))
    pairs = list(pairs.items()) if isinstance(pairs, Mapping) else pairs
    if not (
        isinstance(pairs, list) and pairs and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs)
    ):
        raise ValueError(
            f"expected pairs of a label and its class as the label map, such as 0=0,*=1; got {source}"
        )
    found: dict[str, str] = {}
    for label, target in pairs:
        if target is None or not (target := str(target).strip()):
            raise ValueError(
                f"the label map gives {label!r} no class; name one, or {IGNORE!r} to leave it out"
            )
        if found.setdefault(_key(label), target) != target:
            raise ValueError(f"the label map {source} gives {label!r} two classes; keep one")
    return found


def _table(path: Path) -> list[list[str]]:
    text = read_text(path)
    if table := two_columns(path, text, ("from", "old", "source", "label"), ("to", "new", "target", "class")):
        return table
    splits = (split_rows(path, text, separator) for separator in ",\t;|=: ")
    rows = max(splits, key=lambda rows: sum(sum(map(bool, row)) == 2 for _, row in rows))
    pairs = [(line, list(filter(None, row))) for line, row in rows if not row[0].startswith("#")]
    while pairs and len(pairs[0][1]) == 1:  # a title
        del pairs[0]
    for line, pair in pairs:
        if len(pair) != 2:
            raise ValueError(f"{path}, line {line}: expected a label and its class, got {pair}")
    return [pair for _, pair in pairs]


def _key(label: object) -> str:
    number = as_integer(label)
    return str(label).strip() if number is None else str(number)


@dataclass
class Labeller:
    """Labels are indices if all of them are integers, and else names."""

    names: Sequence[str]  # one a class: two for a binary task
    named: bool  # False where the names are only the indices
    task: str
    offset: int = 0
    mapping: Mapping[str, str] = field(default_factory=dict)
    ignore_index: int | None = None
    by_name: bool = False
    masks: bool = False  # only a mask shows its positive class as 255
    positives: set[int] = field(default_factory=set, init=False)  # which of 1 and 255 the masks have held
    _known: dict[str, int] = field(default_factory=dict, init=False)

    @cached_property
    def ignored(self) -> int:
        """The index that ignored labels, and padding, are given."""
        index = self.ignore_index
        if index is None or abs(index) >= -_INVALID:
            return -1
        if not 0 <= index < (2 if self.task == "multilabel" else len(self.names)):
            return index
        # An index takes its class out of the means only if it is the same class in the data and the model.
        same = self.task == "multiclass" and not self.offset and str(index) not in self.mapping
        return index if same else -1

    def survey(self, column: Column, kind: str | None) -> None:
        """Decides between names and indices, once for the whole column."""
        numbered = self.named and all(as_integer(name) is not None for name in self.names)
        if kind is not None:
            self.by_name = kind == "names"
        elif column.row_size == 1 and (is_text(column) or numbered):
            labels = {_key(label) for cell in column.distinct for label in self._parts(cell)}
            labels -= set() if self.ignore_index is None else {str(self.ignore_index)}
            unused = self._loose_mapping.keys() - set(map(fold, labels))
            labels = {label for label in labels if label and self._renamed(label) is None}
            self._refuse_misspelt(unused, labels)
            labels = {label for label in labels if not is_missing(label) or label in self._lookup}
            self._name_the_negative(labels)
            if any(as_integer(label) is None and label.lower() not in _TRUTH for label in labels):
                self.by_name = self.named and (not numbered or not self._are_indices(labels))
            elif numbered and not self.offset and labels <= set(map(_key, self.names)):
                self.by_name = any(self._lookup[label] != [int(label)] for label in labels)
                if self.by_name and self._are_indices(labels):
                    raise ValueError(
                        f"the labels of {column.source} are integers, and so are the class names, in another "
                        "order; say which the labels are with --label-kind names or --label-kind indices"
                    )

    def _name_the_negative(self, labels: set[str]) -> None:
        """Where only the positive class is named, the one other name among the labels is the negative's."""
        positive = self.names[-1]
        others = {fold(label): label for label in sorted(labels)}
        if self.names[0] == f"not {positive}" and others.pop(fold(positive), "") and len(others) == 1:
            (other,) = others.values()
            if not self.mapping and self._resolve(other) is None:
                self.names = [other, positive]
                del self._lookup

    def _refuse_misspelt(self, unused: set[str], unmapped: set[str]) -> None:
        """A misspelt key would send its label on to `*`, or leave it as the class that it was."""
        from difflib import get_close_matches

        for key in self.mapping:
            if fold(key) in unused and (near := get_close_matches(key, unmapped, n=1, cutoff=0.8)):
                raise ValueError(
                    f"no label is the map's {key!r}, but one is {near[0]!r}; correct or remove that key"
                )

    def _are_indices(self, labels: set[str]) -> bool:
        return all(as_integer(label) in range(len(self.names)) for label in labels)

    def encode(self, labels: Array) -> Array:
        """Indices shaped as `labels`; multi-hot [N, C] for the cells of a multilabel task."""
        if is_text(labels) and self.task == "multilabel":
            hot = np.zeros((len(labels), len(self.names)), np.int32)
            for row, cell in enumerate(cells(labels)):
                indices = [self.index(label) for label in self._parts(cell)]
                hot[row, [index for index in indices if index != self.ignored]] = 1
                if set(indices) == {self.ignored}:
                    hot[row] = self.ignored
            return hot
        if is_text(labels):
            texts = cells(labels)
            known = {cell: self.index(cell) for cell in dict.fromkeys(texts)}
            return np.fromiter(map(known.__getitem__, texts), np.int32, len(texts)).reshape(labels.shape)
        labels = labels.view(np.uint8) if labels.dtype == bool else labels
        if labels.dtype == np.uint8:
            values, places, table = np.arange(256), labels, self._byte_table
        else:
            values, places = _distinct(labels)
            table = self._table(values)
        encoded: Array = table.take(places)
        if encoded.size and encoded.min() == _INVALID:
            self.index(values[places[encoded == _INVALID].max()].item())
        if self._white_is_positive and self.ignore_index != 255 and not self.mapping:
            self.positives.update(value for value in (1, 255) if (labels == value).any())
            require_one_positive(self.positives)
        return encoded

    @property
    def _white_is_positive(self) -> bool:
        return self.masks and not self.offset and (self.task == "multilabel" or len(self.names) == 2)

    @cached_property
    def _byte_table(self) -> Array:
        return self._table(np.arange(256))

    def _table(self, values: Array) -> Array:
        plain = not (self.mapping or self.by_name or self._white_is_positive)
        if self.task == "multiclass" and values.dtype.kind != "f" and plain:
            shifted = values.astype(np.int64) + self.offset
            table = np.where((shifted >= 0) & (shifted < len(self.names)), shifted, _INVALID)
            return np.where(values == self.ignore_index, self.ignored, table).astype(np.int32)
        found = (self._of_number(value) for value in values.tolist())
        return np.array([_INVALID if index is None else index for index in found], np.int32)

    def _of_number(self, value: float) -> int | None:
        if self.task == "multilabel":  # the numbers say whether a label is there, not which
            marks = {0.0: 0, 1.0: 1, 255.0: 1} if self.masks else {0.0: 0, 1.0: 1}
            return self.ignored if value == self.ignore_index else marks.get(value)
        return self._resolve(_key(value))

    def index(self, label: object) -> int:
        text = str(label)
        if text not in self._known:
            number = not isinstance(label, str)
            index = self._of_number(float(text)) if number else self._resolve(_key(text))
            if index is None:
                raise ValueError(self._complaint(_key(text)))
            self._known[text] = index
        return self._known[text]

    def _resolve(self, label: str) -> int | None:
        number = as_integer(label)
        void = number is not None and number == self.ignore_index
        target = self._renamed(label)
        if target is None and label.lower() in _TRUTH:
            target = self.mapping.get(str(_TRUTH[label.lower()]))
        if target is None and not void and not is_missing(label):  # a missing label is no "other"
            target = self.mapping.get(OTHERS)
        if target is not None:
            return self._mapped(label, target)
        if void:
            return self.ignored
        if number is None or self.by_name:
            found = self._named(label)
            return _TRUTH.get(label.lower()) if found is None and len(self.names) == 2 else found
        if number == 255 and self._white_is_positive:
            return 1
        return number + self.offset if 0 <= number + self.offset < len(self.names) else None

    @cached_property
    def _loose_mapping(self) -> dict[str, str]:
        return {fold(label): target for label, target in self.mapping.items() if as_integer(label) is None}

    def _renamed(self, label: str) -> str | None:
        """The map's names match loosely, as class names do, but for classes such as "A" beside "a"."""
        if label in self.mapping or (loose := self._loose_mapping.get(fold(label))) is None:
            return self.mapping.get(label)
        return None if sum(fold(name) == fold(label) for name in self.names) > 1 else loose

    def _mapped(self, label: str, target: str) -> int | None:
        number = as_integer(target)
        if target.lower() == IGNORE or (number is not None and number == self.ignore_index):
            return self.ignored
        index = self._named(target) if number is None else number
        if index is None or not 0 <= index < len(self.names):
            raise ValueError(
                f"the label map sends {label!r} to {target!r}, which is neither a class's name, "
                f"an index from 0 to {len(self.names) - 1}, nor {IGNORE!r}. {suggestion(target, self.names)}"
            )
        return index

    @cached_property
    def _lookup(self) -> dict[str, list[int]]:
        """Classes by exact name, then by the looser forms that no exact name has taken."""
        exact, loose, first, synonyms = (defaultdict[str, list[int]](list) for _ in range(4))
        for index, name in enumerate(self.names if self.named else ()):
            exact[_key(name)].append(index)
            loose[fold(name)].append(index)
            if wordnet := _WORDNET_ID.match(name):
                loose[wordnet[0]].append(index)
            # ImageNet gives a class several names, as in "goldfish, Carassius auratus".
            words = [fold(word) for word in name[wordnet.end() if wordnet else 0 :].split(",")]
            first[words[0]].append(index)
            for word in dict.fromkeys(words[1:]):
                synonyms[word].append(index)
        return {key: found for key, found in {**synonyms, **first, **loose, **exact}.items() if key}

    def _named(self, label: str) -> int | None:
        found = self._lookup.get(label) or self._lookup.get(fold(label), [])
        if len(found) > 1:
            raise ValueError(
                f"the label {label!r} names classes {found[0]} and {found[1]}; give each its own name"
            )
        return found[0] if found else None

    def _parts(self, cell: str) -> list[str]:
        """The labels in a cell: one if it is a name, whatever it holds; else split at | ; , or spaces."""
        cell = cell.strip()
        if self._renamed(cell) or cell in self._lookup or fold(cell) in self._lookup:
            return [cell]
        cell = cell.strip("[]")
        separator = next((mark for mark in "|;," if mark in cell), None)
        return [part for piece in cell.split(separator) if (part := piece.strip().strip("'\""))]

    def lists_several(self, column: Column) -> bool:
        """Whether any cell names more than one class."""
        lists = (self._parts(cell) for cell in column.distinct)
        return any(len(parts) > 1 and None not in map(self._resolve, map(_key, parts)) for parts in lists)

    def _complaint(self, label: str) -> str:
        if not label:
            return "its label is empty; fill it in, or remove the row"
        if is_missing(label):
            return (
                f"its label is {label!r}, which stands for a missing value; fill it in, remove the row, "
                "or list the classes with --classes if it is one of them"
            )
        if re.fullmatch(r"-?\d*\.\d+(e[-+]?\d+)?|-?inf", label):
            return f"its label {label} is not a whole number; for real values, pass --task regression"
        if as_integer(label) is None or self.by_name:
            if not self.named:
                return (
                    f"its label {label!r} is a name, and the model does not name its classes; "
                    "list them in the model's order with --classes FILE"
                ) + ", or name the negative one with --label-map 'NAME=0,*=1'" * (self.task == "binary")
            remedy = suggestion(label, self.names)
            return f"its label {label!r} is not a class, and no --label-map renames it. {remedy}"
        if self.task != "multiclass":
            meant = "'-1=0' if it is the negative class" if label == "-1" else "'0=0,*=1' if it is positive"
            return (
                f"its label {label} is not 0 or 1; pass --task regression if the labels are quantities, "
                f"--label-map {meant}, --ignore-index {label} if it is void, "
                "or --scores labels if the predictions are indices"
            )
        return (
            f"its label {label} is not an index from {-self.offset} to "
            f"{len(self.names) - 1 - self.offset}; pass "
            f"--ignore-index {label} if it is void, --label-offset to shift labels, "
            "--label-map to rename them, or --task regression if they are quantities"
        )


def require_one_positive(positives: set[int]) -> None:
    """255 is "positive" in a 0/255 mask and "void" in a 0/1 mask, so the two must not meet."""
    if len(positives) == 2:
        raise ValueError(
            "the masks hold both 1 and 255; pass --ignore-index 255 if 255 is void, "
            "or --label-map '0=0,*=1' if both are positive"
        )


def _distinct(labels: Array) -> tuple[Array, Array]:
    """Values that cover `labels`, and each label's place among them. Masks are too large to sort."""
    if labels.dtype.kind in "iu" and labels.size > 4096:
        low, high = int(labels.min()), int(labels.max())
        if high - low < 4096:
            return np.arange(low, high + 1), labels.astype(np.int64, copy=False) - low
    values, places = np.unique(labels, return_inverse=True)
    return values, places.reshape(labels.shape)
