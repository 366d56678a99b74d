"""Opens what the user names as data, labels or saved predictions."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data import tables
from graphmetrics.data.arrays import in_memory, open_npy, open_npz
from graphmetrics.data.columns import Column, Files, is_text
from graphmetrics.data.dataset import LABEL_KEYS, UNNAMED, Dataset
from graphmetrics.data.headers import beside
from graphmetrics.data.layouts import open_folder
from graphmetrics.data.manifests import open_manifest
from graphmetrics.data.pairing import FewerRowsError, Pairing, pair, require_one_order

SUFFIXES = (".npz", ".npy", *tables.SUFFIXES)

_UNREAD = {
    **dict.fromkeys((".parquet", ".pq"), "a Parquet file"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "a workbook"),
    **dict.fromkeys((".arrow", ".feather"), "an Arrow file"),
    **dict.fromkeys((".pkl", ".pickle"), "a pickle"),
    ".json": "a JSON document",
    ".gz": "compressed",
    ".mat": "a MATLAB file",
}


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__array__")


def open_dataset(
    data: Any, *, labels: Sequence[object] = (), labelled: bool = True, split: str | None = None
) -> Dataset | None:
    """The data set at a path or in arrays; None for an iterable, which `streams` reads.

    `labels` are what the user names as labels, so that a folder of masks is not taken for images.
    """
    if is_path(data) and Path(data).is_dir():
        folders = [Path(str(each)) for each in labels if is_path(each) and Path(str(each)).is_dir()]
        return open_folder(Path(data), folders, by_class=labelled and not labels, split=split)
    if split is not None:
        raise ValueError("--split chooses among the parts of a folder, and the data is not one")
    if is_path(data):
        return open_file(Path(data))
    if is_array(data):
        data = {"x": data}
    elif (
        isinstance(data, tuple)
        and len(data) == 2
        and (any(map(is_array, data)) or isinstance(data[0], Mapping))
    ):
        data = as_columns(*data)
    if isinstance(data, Mapping):
        return Dataset("the data", {name: in_memory(f"the array {name!r}", data[name]) for name in data})
    if not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        raise ValueError(f"expected a path, arrays or an iterable as data, got {type(data).__name__}")
    return None


def as_columns(inputs: Any, target: Any) -> dict[str, Any]:
    """An (inputs, target) pair by column name. Either may be a mapping, by input or by output."""
    if isinstance(inputs, Mapping):
        columns = dict(inputs)
    elif isinstance(inputs, tuple):
        columns = {f"x{at}": value for at, value in enumerate(inputs)}
    else:
        columns = {"x": inputs}
    if isinstance(target, Mapping):
        return columns | {f"y_{name}": value for name, value in target.items()}
    return columns if target is None else columns | {"y": target}


def open_file(path: Path) -> Dataset:
    suffix = path.suffix.lower()
    if not path.exists():
        raise ValueError(f"the data set {path} does not exist")
    if suffix == ".npz":
        return Dataset(str(path), open_npz(path))
    if suffix == ".npy":
        return Dataset(str(path), {"x": open_npy(path)})
    if suffix in tables.SUFFIXES:
        return open_manifest(path)
    if suffix in _UNREAD:
        raise ValueError(
            f"{path} is {_UNREAD[suffix]}, which is not read; save it as CSV, JSON Lines or .npz"
        )
    raise ValueError(
        f"cannot read {path} as data: expected a folder, or a file ending in {', '.join(SUFFIXES)}"
    )


def split_reference(reference: object) -> tuple[Path, str | None] | None:
    """The file and the array or column in FILE or FILE:NAME; None if it does not name a data file."""
    file, _, name = str(reference).rpartition(":")
    for path, part in ((file, name), (str(reference), None)):
        if path.lower().endswith((*SUFFIXES, *_UNREAD)) and not path.lower().endswith(".tar.gz"):
            return Path(path), part
    return None


def other_files(references: Sequence[Any], dataset: Dataset) -> Iterator[Dataset]:
    """Those of a run's predictions and labels that lie outside its data set, opened one by one."""
    for each in references:
        if is_array(each) or isinstance(each, list):
            yield Dataset("the array", {"x": in_memory("the array", each)})
        elif is_path(each) and (found := split_reference(each)) and found[0] != Path(dataset.source):
            yield open_file(found[0])


class SecondFile:
    """A file of labels or of saved predictions, whose rows are put in the order of a data set's."""

    def __init__(
        self, file: Dataset, dataset: Dataset, by: str | None, labels: Sequence[object] = ()
    ) -> None:
        """`labels` are what the user names as labels."""
        self.file, self._dataset, self._by = beside(file, dataset), dataset, by
        self._labels = [name for name in labels if isinstance(name, str)]

    def column(
        self,
        name: str | None,
        find: Callable[[Dataset], Column | None],
        purpose: str,
        meets: Column | None = None,
    ) -> Column:
        """The named column, or the one that `find` finds, or the only one beside the samples' names.

        `meets` is the column of labels, where that is all that these rows are set against.
        """
        file, dataset = self.file, self._dataset
        column = find(file) if name is None else file.require(name, f"for the {purpose}")
        if column is None and len(file.columns) == 1:
            (column,) = file.columns.values()
        try:
            pairing = self._pairing(name, column)
        except FewerRowsError as error:
            if purpose != "predictions" or dataset.is_folder:
                raise
            raise ValueError(
                f"{error}, or to score only those predicted, give --labels {dataset.source} in place of DATA"
            ) from None
        if column is None:
            keys = pairing.key, file.columns.get(UNNAMED)
            if len(others := [each for each in file.columns.values() if each not in keys]) != 1:
                raise ValueError(
                    f"{file.source} does not show which column holds the {purpose}; choose among "
                    f"{', '.join(map(repr, file.columns))}, as in '{file.source}:{[*file.columns][-1:][0]}'"
                    + f", or '{file.source}:column*' for all"
                    * (purpose == "predictions" and "column 1" in file.columns)
                )
            column = others[0]
        if pairing.key is None and self._by is None:
            require_one_order(dataset, column, meets)
        if file is not dataset:
            dataset.read_as[f"pairing of {file.source}"] = pairing.how, pairing.evidence
            dataset.read_as |= file.read_as
            dataset.notes += file.notes
        return pairing.apply(column)

    def _pairing(self, name: str | None, column: Column | None) -> Pairing:
        file, dataset = self.file, self._dataset
        if file is dataset:
            return Pairing(None, "", "")
        titles = [*self._labels, *filter(None, [name])]
        values = [*dataset.find_all(*titles), *file.find_all(*titles), *([] if column is None else [column])]
        # A lone column holds values, whatever its header.
        lone = [*dataset.columns.values()] if len(dataset.columns) == 1 and not dataset.is_folder else []
        return pair(dataset, file, self._by, values + [each for each in lone if not isinstance(each, Files)])

    def require_same_labels(self, name: str | None) -> None:
        """Two files of predictions that each hold the labels show by them whether their rows pair up."""
        ours, theirs = (each.find(*self._labels, *LABEL_KEYS) for each in (self._dataset, self.file))
        if ours is None or theirs is None or is_text(ours) != is_text(theirs):
            return
        paired = self._pairing(name, None).apply(theirs)
        for own, given in zip(ours.scan(), paired.scan(), strict=True) if ours.shape == paired.shape else ():
            if not np.array_equal(own, given, equal_nan=not is_text(own)):
                raise ValueError(
                    f"{ours.source} and {theirs.source} hold different labels, so their rows may be "
                    "different samples; save both in one order, or name the file of the right labels as DATA"
                )
