"""Lines up the rows of a second file, of labels or of saved predictions, with a data set's.

The evidence is a column on each side whose values tell the samples apart and match, whatever its header.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text, cells
from graphmetrics.data.dataset import LABEL_KEYS, PREDICTION_KEYS, UNNAMED, Dataset
from graphmetrics.data.images import is_image_name
from graphmetrics.data.numbers import is_number
from graphmetrics.data.spelling import fold
from graphmetrics.data.text import as_integer

# Two files may root their paths differently, so ever fewer of a path's last parts are compared.
_DEPTHS = (None, 4, 3, 2, 1, 0)
_IN_ORDER = "or pass --pair-by order if the rows are in the same order"


class FewerRowsError(ValueError):
    """The second file names only some of the data set's samples."""


class _Key:
    """A column that may name the samples."""

    def __init__(self, title: str, column: Column) -> None:
        self.title, self.column = title, column
        self._spelt: dict[int | None, list[str]] = {}

    @cached_property
    def names(self) -> list[str]:
        return cells(self.column.read(0, len(self.column)))

    @cached_property
    def is_real(self) -> bool:
        """Such values differ from row to row without being names."""
        first = cells(self.column.read(0, min(20, len(self.column))))
        return any(is_number(cell) and as_integer(cell) is None for cell in first)

    @cached_property
    def tells_apart(self) -> bool:
        """A few repeats are mistakes in a column of names, and do not make it anything else."""
        return len(set(self.names) - {""}) > 0.75 * len(self.names)

    @cached_property
    def counts_rows(self) -> bool:
        first = as_integer(self.names[0])
        return first in (0, 1) and all(name == str(at) for at, name in enumerate(self.names, first or 0))

    def spelt(self, depth: int | None) -> list[str]:
        """The last `depth` parts of each path, less an image's suffix. At 0, "007" is 7 and "A" is "a"."""
        if depth is not None and depth not in self._spelt:
            stems = (name.rpartition(".")[0] if is_image_name(name) else name for name in self.names)
            tails = ["/".join(stem.replace("\\", "/").split("/")[-max(depth, 1) :]) for stem in stems]
            loose = (str(as_integer(tail) or fold(tail).lstrip("0")) for tail in tails)
            self._spelt[depth] = tails if depth else list(loose)
        return self.names if depth is None else self._spelt[depth]


def _joint(keys: Sequence[_Key]) -> _Key:
    """Columns that name a sample together, as a patient and a slice do."""
    if len(keys) == 1:
        return keys[0]
    parts = ([name if (n := as_integer(name)) is None else str(n) for name in key.names] for key in keys)
    names = [", ".join(row) for row in zip(*parts, strict=True)]
    source = ",".join([keys[0].column.source, *(key.title for key in keys[1:])])
    return _Key(",".join(key.title for key in keys), Text(source, names))


def _given(dataset: Dataset, titles: str) -> _Key:
    parts = [titles] if dataset.find(titles) is not None else titles.split(",")
    return _joint([_Key(title, dataset.require(title, "to pair by")) for title in parts])


@dataclass(frozen=True)
class Pairing:
    order: list[int] | None  # the file's row for each sample; None where that is its own
    how: str
    evidence: str
    key: Column | None = None  # the file's column of names

    def apply(self, column: Column) -> Column:
        return column if self.order is None else column.reordered(self.order)


def pair(dataset: Dataset, file: Dataset, by: str | None, values: Collection[Column]) -> Pairing:
    """`by` is the option `pair_by`. `values` are columns of labels or predictions, which name no sample."""
    if by in ("order", "number"):
        return _in_order(dataset, by)
    if by is not None:
        left, _, right = by.rpartition("=")
        own = dataset.images if not left and dataset.is_folder else None
        keys = _given(dataset, left or right) if own is None else _Key(left, own), _given(file, right)
        if (order := _match(*keys)) is None:
            raise _mismatch(*keys)
        return _by_name(*keys, order, "given")
    pairs = [
        (ours, theirs)
        for ours, theirs in product(_keys(dataset, values), _keys(file, values))
        if fold(ours.title) == fold(theirs.title) or not (ours.is_real or theirs.is_real)
    ]
    named = [(ours, theirs) for ours, theirs in pairs if ours.tells_apart and theirs.tells_apart]
    matches = [(*keys, order) for keys in named if (order := _match(*keys)) is not None]
    # Row numbers agree in any two files, so they settle nothing while other names may disagree.
    numbered = [match for match in matches if match[0].counts_rows and match[1].counts_rows]
    if telling := [match for match in matches if match not in numbered]:
        return _agreed(telling, numbered)
    alike = [keys for keys in pairs if _share_a_title(*keys) and not (keys[0].is_real or keys[1].is_real)]
    if len(parts := [keys for keys in alike if not keys[0].tells_apart]) > 1:
        ours, theirs = map(_joint, zip(*parts, strict=True))
        if ours.tells_apart and (order := _match(ours, theirs)) is not None:
            return _agreed([(ours, theirs, order)], [])
        alike.insert(0, (ours, theirs))
    for ours, theirs in alike:
        if ours.names != theirs.names and (ours.tells_apart or Counter(ours.names) == Counter(theirs.names)):
            raise _mismatch(ours, theirs)
    if titled := [match for match in numbered if UNNAMED not in (match[0].title, match[1].title)]:
        return _by_name(*titled[0], "both number the rows alike")
    for ours, theirs in named:
        if not any(key.is_real or (key.title == UNNAMED and key.counts_rows) for key in (ours, theirs)):
            raise _mismatch(ours, theirs)
    return _in_order(dataset, None)


def _share_a_title(ours: _Key, theirs: _Key) -> bool:
    return fold(ours.title) == fold(theirs.title) != fold(UNNAMED)


def _keys(dataset: Dataset, values: Collection[Column]) -> list[_Key]:
    taken = [*values, *dataset.find_all(*LABEL_KEYS, *PREDICTION_KEYS)]
    return [
        _Key(title, column)
        for title, column in dataset.columns.items()
        if column.row_size == 1 and len(column) and column not in taken and column.is_readable
    ]


def _match(ours: _Key, theirs: _Key) -> list[int] | None:
    """The row of `theirs` for each of ours, if each of our names stands there once."""
    for depth in _DEPTHS[:1] if ours.is_real else _DEPTHS:
        wanted, given = ours.spelt(depth), theirs.spelt(depth)
        if wanted == given:
            return list(range(len(wanted)))
        counts, distinct = Counter(given), set(wanted)
        if len(distinct) == len(wanted) and all(counts[name] == 1 for name in distinct):
            rows = {name: row for row, name in enumerate(given)}
            return [rows[name] for name in wanted]
    if isinstance(files := ours.column, Files):  # the folder's own name tells val/0.png from train/0.png
        root = files.folder if files.folder.name not in ("", "..") else files.folder.resolve()
        paths = [f"{root}/{name}" for name in ours.names]
        return _match(_Key(ours.title, Text(files.source, paths)), theirs)
    return None


def _agreed(
    matches: list[tuple[_Key, _Key, list[int]]], numbered: list[tuple[_Key, _Key, list[int]]]
) -> Pairing:
    """Columns of one header, and names that are more than small numbers, do not match by chance."""

    def strength(match: tuple[_Key, _Key, list[int]]) -> int:
        ours, theirs, _ = match
        worded = as_integer(ours.spelt(1)[0]) is None or is_image_name(ours.names[0] + theirs.names[0])
        if worded or _share_a_title(ours, theirs):
            return 2
        return not (ours.counts_rows or theirs.counts_rows) or fold(ours.title) == fold(theirs.title)

    strongest = max(map(strength, matches + [m for m in numbered if m[0].title != UNNAMED]), default=0)
    rivals = [match for match in matches if strength(match) == strongest] or numbered
    ours, theirs, order = rivals[0]
    if other := next((match for match in rivals if match[2] != order), None):
        raise ValueError(
            f"the rows may pair by {theirs.column.source} or by {other[1].column.source}, in different "
            f"orders; choose with --pair-by '{ours.title}={theirs.title}'"
        )
    # pandas numbers a new table from 0, whatever rows it holds.
    if order != sorted(order) and any(key.title == UNNAMED and key.counts_rows for key in (ours, theirs)):
        raise ValueError(
            f"{ours.column.source} and {theirs.column.source} match in another order, but one of them only "
            f"counts the rows; pass --pair-by '{ours.title}={theirs.title}' if it names them, {_IN_ORDER}"
        )
    return _by_name(ours, theirs, order, f"its values match those of {ours.column.source}")


def _by_name(ours: _Key, theirs: _Key, order: list[int], evidence: str) -> Pairing:
    if spare := len(theirs.names) - len(order):
        evidence += f"; {spare:,} of its rows name other samples, and are passed over"
    same = not spare and order == list(range(len(order)))
    return Pairing(None if same else order, f"by {theirs.column.source}", evidence, theirs.column)


def _mismatch(ours: _Key, theirs: _Key) -> ValueError:
    depth = max(_DEPTHS, key=lambda depth: len(set(ours.spelt(depth)) & set(theirs.spelt(depth))))
    given = set(theirs.spelt(depth))
    missing = [name for name, key in zip(ours.names, ours.spelt(depth), strict=True) if key not in given]
    if len(missing) == len(ours.names):
        cause = f"no name matches, from {theirs.names[0]!r} against {ours.names[0]!r} on"
    else:
        cause = f"it has no row for {missing[0]!r}" if missing else "their values repeat, in another order"
    start = f"cannot pair {theirs.column.source} with {ours.column.source}: {cause}"
    if missing and _match(theirs, ours) is not None:
        return FewerRowsError(f"{start}; give it a row for each sample")
    # The same names in another order show that the rows are not in one order.
    in_order = f", {_IN_ORDER}" if missing and len(ours.names) == len(theirs.names) else ""
    return ValueError(
        f"{start}; name each sample once in both, or choose columns with --pair-by COLUMN[,COLUMN]{in_order}"
    )


def _in_order(dataset: Dataset, by: str | None) -> Pairing:
    how = "in the order of the files' sorted names" if dataset.is_folder else "in order"
    if by == "number" and dataset.is_folder:
        return Pairing(np.argsort(number_order(dataset)).tolist(), "in the files' number order", "given")
    return Pairing(None, how, "given" if by else "only one side names its samples, if any does")


def number_order(dataset: Dataset) -> Array:
    """A folder's rows with 2.png before 10.png."""
    assert dataset.images is not None
    names = cells(dataset.images.values)

    def runs(part: str) -> list[int | str]:
        return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"(\d+)", part))]

    return np.array(sorted(range(len(names)), key=lambda row: [*map(runs, names[row].split("/"))]))


def require_one_order(dataset: Dataset, column: Column, labels: Column | None) -> None:
    """For rows that meet a folder's in order. `labels` is all that they meet, if no model runs."""
    if not dataset.is_folder or dataset.images is None or len(column) != len(dataset.images):
        return
    order = number_order(dataset)
    if not (moved := np.flatnonzero(order != np.arange(len(order)))).size:
        return
    values = (each.read(0, len(each)) for each in (column, labels) if each and each.row_size == 1)
    if any(np.array_equal(rows, rows[order]) for rows in values):
        return
    raise ValueError(
        f"{column.source} does not name its samples, and row {moved[0] + 1} may be {dataset.name(moved[0])} "
        f"(names sorted as text) or {dataset.name(order[moved[0]])} (as numbers); "
        "choose with --pair-by order or --pair-by number"
    )
