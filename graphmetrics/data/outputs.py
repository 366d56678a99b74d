"""A folder with a file of a model's outputs for each sample, and which file is whose."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.arrays import open_npy
from graphmetrics.data.columns import Array, Column, digest, probes
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.folders import list_images
from graphmetrics.data.images import is_image_name
from graphmetrics.data.masks import read_mask
from graphmetrics.data.pairing import number_order, require_one_order
from graphmetrics.model import format_shape

_TENSORS = ".npy", ".raw", ".bin"


def file_name(row: int, name: str) -> str:
    """A sample's, less the suffix. It sorts in the samples' order, and has no space to break a list."""
    return f"{row:06d}" + ("" if name == f"#{row}" else "_" + re.sub(r"[^\w-]", "_", _bare(name))[-60:])


def _bare(name: str) -> str:
    """Some runners keep their input's suffix, and add their own."""
    while name.lower().endswith(_TENSORS) or is_image_name(name):
        name = name.rpartition(".")[0]
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _key(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", _bare(name).casefold())


def _in_number_order(name: str) -> list[int | str]:
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"(\d+)", name))]


def _affixed(keys: list[str], found: Collection[str]) -> list[str]:
    """The keys, with what a runner has put around each, as in cat_out. Bare numbers may count rows."""
    if len(found) == len(keys) and not any(key.isdecimal() for key in keys):
        for before, key, after in (each.partition(keys[0]) for each in found):
            if key and all(before + each + after in found for each in keys):
                return [before + each + after for each in keys]
    return keys


class OutputFolder:
    """`samples` has each sample's files: one, or those in a folder of its own, such as Result_7."""

    def __init__(self, folder: Path, dataset: Dataset | None, pair_by: str | None) -> None:
        if dataset is None:
            raise ValueError(f"the files in {folder} need the data as arrays or files, not as an iterable")
        images, others = list_images(folder)
        names = [name for name in others if name.lower().endswith(_TENSORS)]
        names = names or [name for name in images if name.lower().endswith(".png")]
        if not names:
            raise ValueError(f"{folder} holds no outputs: expected .npy, .raw or .bin files, or PNG masks")
        self.folder, self._dataset = folder, dataset
        self.holds_masks = is_image_name(names[0])
        by_file, by_folder = dict[str, list[str]](), dict[str, list[str]]()
        for name in names:
            by_file.setdefault(_key(name), []).append(name)
            by_folder.setdefault(_key(name.rpartition("/")[0]), []).append(name)
        by_folder = {} if "" in by_folder else by_folder
        groups, wanted, how = self._paired(by_file, by_folder, pair_by)
        for row in (row for row, key in enumerate(wanted) if key not in groups):
            raise ValueError(
                f"{folder} has no output for the sample {dataset.name(row)}: expected one named "
                f"{wanted[row]!r}. {len({*wanted} - {*groups}):,} of {len(wanted):,} are missing"
            )
        for key in sorted(groups.keys() - set(wanted)):
            raise ValueError(
                f"{folder / groups[key][0]} belongs to none of the {len(wanted):,} samples of "
                f"{dataset.source}; remove it, or give the data that the outputs were made from"
            )
        for twins in (each for each in by_file.values() if len(each) > 1):
            raise ValueError(f"{folder / twins[0]} and {twins[1]} are outputs of one sample; keep one")
        self.samples = [[folder / name for name in groups[key]] for key in wanted]
        dataset.read_as[f"pairing of {folder}"] = how

    def _paired(
        self, by_file: dict[str, list[str]], by_folder: dict[str, list[str]], pair_by: str | None
    ) -> tuple[dict[str, list[str]], list[str], tuple[str, str]]:
        """The files by key, the key of each sample, and the evidence."""
        dataset, size = self._dataset, self._dataset.size
        names = [dataset.name(row) for row in range(size)]
        namings = [[*map(file_name, range(size), names)]]
        if names[0] != "#0":
            paths = [_bare(name).split("/") for name in names]
            namings += [[mark.join(each) for each in paths] for mark in "/_"] + [[p[-1] for p in paths]]
        namings += [] if dataset.ids is None or dataset.images else [dataset.ids.values.tolist()]
        keyed = [keys for keys in ([*map(_key, each)] for each in namings) if len(set(keys)) == size]
        tried = [(groups, _affixed(keys, groups)) for keys in keyed for groups in (by_file, by_folder)]
        groups, keys = max(tried, key=lambda each: len(each[0].keys() & each[1]))
        rivals = [other for own, other in tried if own is groups and other != keys and {*other} == {*keys}]
        only_numbers = all(key.isdecimal() for key in keys)
        if groups.keys() & keys and not (pair_by and (only_numbers or groups.keys() != set(keys))):
            if rivals:
                raise ValueError(
                    f"the numbers of the files in {self.folder} may count the rows of {dataset.source}, "
                    "or be its samples' names; choose with --pair-by order or --pair-by COLUMN"
                )
            return groups, keys, ("by name", "each file is named as its sample, or as its input's file")
        if pair_by not in (None, "order", "number"):
            keys = [_key(str(each)) for each in dataset.require(pair_by, "to pair by").read(0, size)]
            if len(set(keys)) < size:
                raise ValueError(
                    f"{pair_by} repeats its values, so it cannot name the files in {self.folder}"
                )
            return (
                max(by_file, by_folder, key=lambda each: len(each.keys() & keys)),
                keys,
                ("by name", "given"),
            )
        groups = by_folder if len(by_folder) == size else by_file
        if by_folder and all(re.fullmatch(r"result_\d+", key) for key in by_folder):
            groups, keys = by_folder, [f"result_{row}" for row in range(size)]
            if pair_by is None:
                require_one_order(dataset, OutputRows(str(self.folder), [[]] * size), None)
        elif pair_by is None or len(groups) != size:
            differs = dataset.is_folder and (np.diff(number_order(dataset)) < 0).any()
            other = (
                " with the samples sorted as text, 10 before 2; as numbers, --pair-by number"
                if differs
                else ""
            )
            raise ValueError(
                f"the {len(groups):,} outputs in {self.folder}, such as {next(iter(groups.values()))[0]}, "
                f"are not named as the {size:,} samples, such as {names[0]}; name each as its sample or as "
                "its input's file"
                + f", or pass --pair-by order if they are in one order{other}"
                * (len(groups) == size)
            )
        else:
            keys = sorted(groups, key=_in_number_order)
        if pair_by == "number" and dataset.is_folder:
            keys = [keys[at] for at in np.argsort(number_order(dataset))]
        return groups, keys, ("in order", "given" if pair_by else "Result_N is line N of the list of inputs")

    def files(self, output: str | None, *, alone: bool = True) -> list[Path]:
        """Each sample's file of that output. If the model has it `alone`, a lone file may have any name."""

        def plain(name: str) -> str:
            return re.sub(r"[\W_]", "", name.casefold()).removesuffix("native")

        found = []
        for files in self.samples:
            named = [each for each in files if output and plain(_bare(each.name)) == plain(output)]
            if len(named := named or (files if alone and len(self.samples[0]) == 1 else [])) != 1:
                raise ValueError(
                    f"{files[0].parent} holds {', '.join(each.name for each in files[:5])}; "
                    + (
                        f"expected one file named as the output {output!r}"
                        if output
                        else "choose with --output"
                    )
                )
            found += named
        return found


def read_file(path: Path, dtype: np.dtype[Any] | None) -> Array:
    """A raw file is flat, and little-endian."""
    if path.suffix.lower() == ".png":
        return read_mask(path, None, colors=None, orientation=None)
    if path.suffix.lower() == ".npy":
        column = open_npy(path)
        return column.read(0, len(column))
    if dtype is None:
        raise ValueError(
            f"{path} does not say what its bytes are; pass --dtype, such as float32 or uint8, or name the "
            "ONNX model that it stands for with --like"
        )
    if len(data := path.read_bytes()) % dtype.itemsize:
        raise ValueError(
            f"{path} has {len(data):,} bytes, which is no whole number of {dtype}; the file is cut short, or "
            "needs another --dtype, such as uint8"
        )
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype, copy=False)


class OutputRows(Column):
    """Reads as the samples' numbers, and is told from other data by the contents of their files."""

    def __init__(self, source: str, files: Sequence[Sequence[Path]]) -> None:
        super().__init__(source, (len(files),), np.dtype(np.int64))
        self.files = files

    def read(self, start: int, stop: int) -> Array:
        return np.arange(start, stop)

    def hashes(self, start: int, stop: int) -> list[int]:
        return [zlib.crc32(b"".join(map(Path.read_bytes, files))) for files in self.files[start:stop]]

    def fingerprint(self, start: int, stop: int) -> str:
        return digest(self.hashes(row, row + 1) for row in probes(start, stop))


class OutputValues(OutputRows):
    """Reads as the files' values. Maps may differ in size, and are then to be read one at a time."""

    def __init__(
        self, source: str, files: list[Path], dtype: np.dtype[Any] | None, shape: tuple[int, ...] | None
    ) -> None:
        super().__init__(source, [[each] for each in files])
        self._raw, self._given = dtype, shape
        sizes = [each.stat().st_size for each in files]
        usual = max(Counter(sizes).items(), key=lambda each: each[::-1])[0]
        first = self._shaped(files[sizes.index(usual)])
        self.shape, self.dtype = (len(files), *first.shape), first.dtype
        self.varies = len(set(sizes)) > 1 and np.squeeze(first).ndim > 1

    def _shaped(self, path: Path) -> Array:
        values, shape = read_file(path, self._raw), self._given
        if shape is not None and values.size != prod(shape):
            raise ValueError(
                f"{path} holds {values.size:,} values of {values.dtype}, and --shape {format_shape(shape)} "
                f"takes {prod(shape):,}"
            )
        if shape is not None and np.squeeze(values).ndim < 2:
            values = values.reshape(shape)
        return values[0] if values.shape[:1] == (1,) else values

    def read(self, start: int, stop: int) -> Array:
        rows = [self._shaped(path) for (path,) in self.files[start:stop]]
        for (path,), row in zip(self.files[start:stop], rows, strict=True):
            fits = row.ndim == len(self.shape) - 1 if self.varies else row.shape == self.shape[1:]
            if not fits or row.dtype.kind != self.dtype.kind:
                raise ValueError(
                    f"{path} holds {row.dtype} {format_shape(row.shape)}, and the other files {self.dtype} "
                    f"{format_shape(self.shape[1:])}; it may be cut short"
                )
        return np.stack(rows)

    def first_rows(self) -> Array:
        return self._first

    @cached_property
    def _first(self) -> Array:
        return self.read(0, 1) if self.varies else super().first_rows()

    def scan(self) -> Iterator[Array]:
        return (self.read(row, row + 1) for row in range(len(self))) if self.varies else super().scan()
