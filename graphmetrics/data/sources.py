"""Opens what the user names as data, labels or saved predictions."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data import manifests
from graphmetrics.data.arrays import in_memory, open_npy, open_npz
from graphmetrics.data.columns import Column, Files
from graphmetrics.data.dataset import INPUT_KEYS, LABEL_KEYS, Dataset
from graphmetrics.data.folders import match_masks, open_folder
from graphmetrics.data.labels import is_text
from graphmetrics.data.pairing import in_order_of

SUFFIXES = (".npz", ".npy", *manifests.SUFFIXES)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__array__")


def open_dataset(data: Any, *, by_class: bool = True) -> Dataset | None:
    """The data set at a path or in arrays; None for an iterable, which `streams` reads."""
    if is_path(data):
        return _open_path(Path(data), by_class)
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


def _open_path(path: Path, by_class: bool) -> Dataset:
    suffix = path.suffix.lower()
    if path.is_dir():
        return open_folder(path, by_class=by_class)
    if not path.exists():
        raise ValueError(f"the data set {path} does not exist")
    if suffix == ".npz":
        return Dataset(str(path), open_npz(path))
    if suffix == ".npy":
        return Dataset(str(path), {"x": open_npy(path)})
    if suffix in manifests.SUFFIXES:
        return manifests.open_manifest(path)
    raise ValueError(
        f"cannot read {path} as data: expected a folder, or a file ending in {', '.join(SUFFIXES)}"
    )


def split_reference(reference: object) -> tuple[Path, str | None] | None:
    """The file and the array or column in FILE or FILE:NAME; None if it does not name a data file."""
    file, _, name = str(reference).rpartition(":")
    if file.lower().endswith(SUFFIXES):
        return Path(file), name
    return (Path(str(reference)), None) if str(reference).lower().endswith(SUFFIXES) else None


def open_column(
    path: Path, name: str | None, keys: tuple[str, ...], purpose: str, beside: Dataset | None
) -> Column:
    """The named array or column of a file, or else the one that `keys` finds, in the order of `beside`."""
    dataset = _open_path(path, by_class=False)
    if name is not None:
        return in_order_of(beside, dataset, dataset.require(name, purpose))
    column = next(iter(dataset.columns.values())) if len(dataset.columns) == 1 else dataset.find(*keys)
    if column is None:
        raise ValueError(
            f"{path} has nothing named {keys[0]!r} {purpose}; choose among "
            f"{', '.join(map(repr, dataset.columns))}, as in {path}:{next(iter(dataset.columns), 'NAME')}"
        )
    return in_order_of(beside, dataset, column)


def require_same_labels(dataset: Dataset, path: Path) -> None:
    """Two files of predictions that each hold the labels show by them whether their rows pair up."""
    other = _open_path(path, by_class=False)
    ours, theirs = dataset.find(*LABEL_KEYS), other.find(*LABEL_KEYS)
    if ours is None or theirs is None or ours.shape != theirs.shape or is_text(ours) != is_text(theirs):
        return
    for own, given in zip(ours.scan(), in_order_of(dataset, other, theirs).scan(), strict=True):
        if not np.array_equal(own, given, equal_nan=not is_text(own)):
            raise ValueError(
                f"{ours.source} and {theirs.source} hold different labels, so their rows may be different "
                "samples; save both in one order, or name the file of the right labels as DATA"
            )


def open_labels(dataset: Dataset, reference: object, keys: tuple[str, ...]) -> Column:
    """The labels that `reference` names: an array or column of the data set, a folder of masks, or a file."""
    if isinstance(reference, str) and reference in dataset.columns:
        return dataset.columns[reference]
    if Path(str(reference)).is_dir() and isinstance(images := dataset.find(*INPUT_KEYS), Files):
        return match_masks(images, Path(str(reference)))
    if (column := dataset.find(f"y_{reference}")) is not None:
        return column
    if (file := split_reference(reference)) is not None:
        return open_column(*file, keys, "for the labels", dataset)
    return dataset.require(str(reference), "for the labels, nor is that a file or a folder")
