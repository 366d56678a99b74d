"""Reads .npy and .npz files a few rows at a time. Nothing is unpickled."""

import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from graphmetrics.accumulator import arrays
from graphmetrics.data.columns import Array, Column, Values, digest

MAX_READ_BYTES = 2 << 30
"""The most that one sample, or a whole array in Fortran order, may take."""


@contextmanager
def _reading(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"cannot read {source}: it is cut short or damaged, or numpy did not write it ({error}); "
            "save or copy it again"
        ) from None


class StoredArray(Column):
    """An array on disk. A memory map would count the rows already seen against the process's memory."""

    def __init__(self, source: str, opener: Callable[[], IO[bytes]], checksum: int | None = None) -> None:
        self._opener, self._checksum = opener, checksum
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._whole: Array | None = None
        with _reading(source), opener() as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            reader = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, self._fortran, dtype = reader(file)
            self._offset = file.tell()
        # An .npz may hold such extras as a version number, which matter only if they are asked for.
        super().__init__(source, shape or (1,), dtype)
        self.is_readable = bool(shape) and not dtype.hasobject

    def read(self, start: int, stop: int) -> Array:
        if self.dtype.hasobject:
            raise ValueError(
                f"{self.source} holds pickled Python objects, which are never loaded; "
                "save it as an array of numbers or strings"
            )
        if not self._fortran:
            return self._rows(start, stop).reshape(stop - start, *self.shape[1:])
        if self._whole is None:
            self._whole = self._rows(0, len(self)).reshape(self.shape, order="F")
        return self._whole[start:stop]

    def _rows(self, start: int, stop: int) -> Array:
        row_bytes = self.row_size * self.dtype.itemsize
        size = (stop - start) * row_bytes
        if size > MAX_READ_BYTES:
            raise ValueError(
                f"{self.source} needs {size:,} bytes at once, over the limit of {MAX_READ_BYTES:,}; "
                "save it in C order, with the samples along the first axis and in the data set's order"
            )
        with self._lock, _reading(self.source):
            self._file = self._file or self._opener()
            self._file.seek(self._offset + start * row_bytes)
            data = self._file.read(size)
            if len(data) < size:
                raise EOFError(f"its header promises {len(self):,} rows")
        return np.frombuffer(data, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)

    def verify(self) -> None:
        if self._checksum is not None:
            with _reading(self.source), self._opener() as file:
                while file.read(1 << 24):  # zipfile compares the checksum at the end
                    pass

    def fingerprint(self, start: int, stop: int) -> str:
        # Seeking in a compressed member means inflating it, and the archive has its checksum already.
        return super().fingerprint(start, stop) if self._checksum is None else digest([self._checksum])

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()


def open_npy(path: Path) -> Column:
    return StoredArray(str(path), lambda: path.open("rb"))


def open_npz(path: Path) -> dict[str, Column]:
    def open_member(name: str) -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:  # the member keeps the file open
            return archive.open(name)

    with _reading(path), zipfile.ZipFile(path) as archive:
        members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
    return {
        name: StoredArray(f"{path}:{name}", partial(open_member, entry.filename), entry.CRC)
        for name, entry in members.items()
    }


def as_array(value: Any) -> Array:
    """As a metric reads its input, but data may also be text, a picture or a scalar."""
    is_plain = not hasattr(value, "detach") and not hasattr(value, "_mask")
    return np.asarray(value) if is_plain else arrays.as_array("the data", value).reshape(value.shape)


def in_memory(source: str, value: Any) -> Column:
    if isinstance(value, list) and len({len(row) for row in value if isinstance(row, list)}) > 1:
        raise ValueError(f"the rows of {source} differ in length; pad them, or pass an iterable of samples")
    return Values(source, as_array(value))
