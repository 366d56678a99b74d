"""The objects in each image: a data set's truths, or a detector's saved results."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Values, digest
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.masks import TURNS
from graphmetrics.data.preprocessing import Frame

MAX_OBJECTS = 20_000  # in one image
MAX_JSON_BYTES = 2 << 30
MAX_LABEL_BYTES = 16 << 20  # the file of one image

Place = Callable[[int], str]  # how a message points at an object, by its index in the file's order


@dataclass(frozen=True)
class Categories:
    """The classes of a data set's labels."""

    names: tuple[str, ...]
    ids: tuple[int, ...] | None = None  # COCO's, rising
    is_named: bool = True  # if not, the names are the labels' numbers
    is_ordered: bool = True  # if not, the files give names alone, which are sorted here
    unused: frozenset[int] = frozenset()  # those with no object
    has_parent: bool = False  # the first is no class, but the supercategory of all others, as Roboflow's


class Objects(Column):
    """A row for each image. Boxes are x, y, width and height in pixels, and `labels` index `names`."""

    is_upright = False  # whether the format says that boxes are for the image as its EXIF tag turns it

    def __init__(
        self, source: str, fields: Mapping[str, Array], rows: Array, images: int, categories: Categories
    ) -> None:
        """`fields` have an entry for each object, and `rows` says which image it is in."""
        counts = np.bincount(rows, minlength=images)
        dtype = np.dtype([(key, values.dtype, values.shape[1:]) for key, values in fields.items()])
        super().__init__(source, (images, int(counts.max(initial=0))), dtype)
        order = slice(None) if (rows[1:] >= rows[:-1]).all() else np.argsort(rows, kind="stable")
        self.fields = {key: values[order] for key, values in fields.items()}
        self.starts = np.concatenate([[0], counts.cumsum()])
        self.categories, self.names, self.ids = categories, categories.names, categories.ids

    def read(self, start: int, stop: int) -> Array:
        """[images, objects], padded with the label -1."""
        starts = self.starts[start : stop + 1]
        counts = np.diff(starts)
        filled = np.arange(counts.max(initial=0)) < counts[:, None]
        padded = np.zeros(filled.shape, self.dtype)
        padded["labels"] = -1
        if "masks" in self.fields:
            padded["masks"] = None
        for key, values in self.fields.items():
            part = values[starts[0] : starts[-1]]
            if len(part) == filled.size:
                padded[key] = part.reshape(padded[key].shape)
            else:
                padded[key][filled] = part
        return padded

    def hashes(self, start: int, stop: int) -> list[int]:
        """32 bits for each image's objects."""
        starts = self.starts[start : stop + 1].tolist()
        found = [0] * (len(starts) - 1)
        for values in self.fields.values():
            parts = (values[low:high] for low, high in pairwise(starts))
            data: Iterable[Any] = parts
            if values.dtype.hasobject:
                data = (json.dumps(part.tolist(), default=repr).encode() for part in parts)
            found = list(map(zlib.crc32, data, found))
        return found

    def fingerprint(self, start: int, stop: int) -> str:
        return digest([self.names, self.hashes(start, stop)])


def require_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise ValueError(f"{path} has {size >> 20:,} MiB, over the limit of {limit >> 20:,}; split it")


def refuse(bad: Array, place: Place, cause: Callable[[int], str]) -> None:
    """Raises ValueError for the first object for which any of `bad` is true."""
    if bad.any():
        at = int(np.nonzero(bad)[0][0])
        raise ValueError(f"{place(at)}: {cause(at)}")


def check_objects(fields: Mapping[str, Array], rows: Array, place: Place) -> None:
    for key in ("boxes", "scores", "area", "keypoints"):
        if key in fields:
            _require_finite(key, fields[key], place)
    if (boxes := fields.get("boxes")) is not None:
        refuse(
            (boxes[:, 2] < 0) | (boxes[:, 3] < 0),
            place,
            lambda at: f"the box is inverted: its width is {boxes[at, 2]:g} and its height {boxes[at, 3]:g}",
        )
    if (counts := np.bincount(rows)).max(initial=0) > MAX_OBJECTS:
        refuse(
            counts[rows] > MAX_OBJECTS,
            place,
            lambda at: f"its image has {counts[rows[at]]:,} boxes, over the limit of {MAX_OBJECTS:,}",
        )


def _require_finite(key: str, values: Array, place: Place) -> None:
    refuse(~np.isfinite(values), place, lambda at: f"its {key} must be finite, not {values[at].tolist()}")


def truths(
    source: Path,
    fields: dict[str, Array],
    rows: Array,
    place: Place,
    categories: Categories,
    sizes: Array,
    ids: Array,
) -> Dataset:
    """The columns that every layout gives. An object with no `area`, or NaN, gets its box's."""
    check_objects({"boxes": fields["boxes"]}, rows, place)
    area = fields.get("area", np.array(np.nan))
    fields["area"] = np.where(np.isnan(area), fields["boxes"][:, 2] * fields["boxes"][:, 3], area)
    fields.setdefault("iscrowd", np.zeros(len(rows), np.int32))
    check_objects(fields, rows, place)
    unused = frozenset(range(len(categories.names))) - set(np.unique(fields["labels"]).tolist())
    categories = replace(categories, unused=unused)
    columns: dict[str, Column] = {
        "objects": Objects(str(source), fields, rows, len(sizes), categories),
        "image_id": Values(f"the image ids of {source}", ids),
        "size": Values(f"the image sizes of {source}", sizes),
    }
    return Dataset(str(source), columns)


def objects_of(dataset: Dataset) -> Objects:
    objects = dataset.columns["objects"]
    assert isinstance(objects, Objects)
    return objects


def ids_from_names(images: Files) -> Array:
    """The numbers that name the files, as COCO's do; else each image's place in the order of the names."""
    stems = [Path(name).stem for name in images.values]
    if all(each.isdecimal() and len(each) < 19 for each in stems) and len(set(map(int, stems))) == len(stems):
        return np.array(list(map(int, stems)), np.int64)
    return np.argsort(np.argsort(images.values)).astype(np.int64)


def turn_upright(
    dataset: Dataset, start: int, rows: Array, frames: Sequence[Frame], orientation: str | None = None
) -> Array:
    """`rows`, read from `start` on, with their boxes on the images as the model saw them.

    The width and height in the labels show whether boxes are for the stored image or for the upright one.
    Where both fit, `orientation` must say: "stored" or "upright".
    """
    sizes, rows = dataset.columns["size"].read(start, start + len(rows)).tolist(), rows.copy()
    for at, (size, frame) in enumerate(zip(map(tuple, sizes), frames, strict=True)):
        transposes, down, across = TURNS.get(frame.orientation, (0, 1, 1))
        forms = {"upright": frame.source}
        if frame.orientation != 1 and not objects_of(dataset).is_upright:
            forms["stored"] = frame.source[::-1] if transposes else frame.source
        fitting = [form for form, own in forms.items() if size == own or 0 in size]
        if not fitting:
            raise ValueError(
                f"the labels are for an image {size[1]} wide and {size[0]} "
                f"high, and it is {frame.source[1]} wide and {frame.source[0]} high; give the images that "
                "were labelled"
            )
        if len(fitting) > 1 and orientation is None and (rows["labels"][at] >= 0).any():
            raise ValueError(
                "its EXIF tag turns the image, and its boxes may be for the "
                "stored image or for the upright one; choose with --mask-orientation stored or upright"
            )
        if (orientation if len(fitting) > 1 else fitting[0]) == "stored":
            boxes = rows["boxes"][at][:, [1, 0, 3, 2] if transposes else [0, 1, 2, 3]]
            for axis in np.flatnonzero([across < 0, down < 0]):
                boxes[:, axis] = frame.source[1 - axis] - boxes[:, axis] - boxes[:, axis + 2]
            rows["boxes"][at] = boxes
    return rows
