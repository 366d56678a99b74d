"""YOLO's text labels: for each image a file, with a class and a box or polygon on each line."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.classes import read_names
from graphmetrics.data.columns import Files
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.folders import list_images, stem
from graphmetrics.data.images import upright_size
from graphmetrics.data.layouts import one_split
from graphmetrics.data.objects import (
    MAX_LABEL_BYTES,
    Categories,
    ids_from_names,
    objects_of,
    require_size,
    truths,
)
from graphmetrics.data.text import as_integer, read_text
from graphmetrics.model.names import distinct, in_order

MAX_CLASSES = 100_000
CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
SPLITS = ("train", "val", "valid", "test")

_NOTHING: tuple[Any, ...] = (None, "", "null", "~", [])
_OVERHANG = 0.1  # of the image's size: tools leave boxes a little past its edge


def class_file(*folders: Path) -> Path | None:
    return next((path for each in folders for name in CLASS_FILES if (path := each / name).is_file()), None)


def open_yolo_folder(root: Path, images: Path, labels: Path, names: Sequence[str] | None) -> Dataset:
    file = class_file(labels, labels.parent, root, root.parent)
    dataset = _open(root, images, _pairs(images, labels), read_names(file) if file else names, 0)
    if file:
        dataset.read_as["class names"] = file.name, "it lies beside the labels"
    return dataset


def open_yolo_config(
    path: Path, config: Mapping[str, Any], split: str | None, names: Sequence[str] | None
) -> Dataset:
    """Ultralytics' `data.yaml`. Its key `download` is never read."""
    splits = {key.replace("valid", "val"): config[key] for key in SPLITS if config.get(key) not in _NOTHING}
    wanted = (split or "").lower().replace("valid", "val") or ("val" if "val" in splits else None)
    chosen = one_split(path, splits, wanted)
    pairs = []
    for part in splits[chosen] if isinstance(splits[chosen], list) else [splits[chosen]]:
        found = _find(path, str(config.get("path") or ""), str(part))
        pairs += _pairs(found, _labels_of(found)) if found.is_dir() else _listed(found)
    if "names" in config:
        given = config["names"]
        names = read_names(path.parent / given) if isinstance(given, str) else in_order(given)
        if names is None:
            raise ValueError(f"{path}: expected a list as its names, or a mapping from 0, 1, ... to names")
        if as_integer(config.get("nc", len(names))) != len(names):
            raise ValueError(f"{path} has nc: {config['nc']}, and {len(names)} names")
    points = math.prod(as_integer(size) or 0 for size in config.get("kpt_shape") or [0])
    dataset = _open(path, path.parent, pairs, names, points)
    dataset.read_as["split"] = chosen, "given" if split else f"{path.name} names it for validation"
    return dataset


def _find(config: Path, root: str, part: str) -> Path:
    """`path` is often that of another machine, and Roboflow writes "../valid/images" for "valid/images"."""
    here, root, part = config.parent, root.replace("\\", "/"), part.replace("\\", "/")
    roots = [here / root, here, here / Path(root).name]
    places = [each / name for each in roots for name in (part.removeprefix("../"), part)]
    if (found := next((place for place in places if place.exists()), None)) is None:
        raise ValueError(f"{config} names {part!r}, and {here / root / part} does not exist; mend its path")
    return found


def _labels_of(images: Path) -> Path:
    """The same path with its last "images" as "labels"; with none, labels lie beside their images."""
    parts = list(images.absolute().parts)
    for at in reversed(range(len(parts))):
        if parts[at].lower() == "images":
            beside = (each for each in Path(*parts[:at]).iterdir() if each.name.lower() == "labels")
            if labels := next(beside, None):
                return labels.joinpath(*parts[at + 1 :])
    return images


def _pairs(images: Path, labels: Path) -> list[tuple[Path, Path | None]]:
    """Each image with its file of labels. An image with none has no objects."""
    names = list_images(images)[0]
    others = list_images(labels)[1] if labels.is_dir() else []
    files = {stem(name): name for name in others if name.lower().endswith(".txt")}
    for orphan in sorted(files.keys() - set(map(stem, names))):
        if Path(files[orphan]).name.lower() not in (*CLASS_FILES, "readme.txt") and labels != images:
            raise ValueError(f"{labels / files[orphan]} has no image in {images}; add it, or remove the file")
    return [(images / name, labels / files[stem(name)] if stem(name) in files else None) for name in names]


def _listed(listing: Path) -> list[tuple[Path, Path | None]]:
    pairs, folders = [], dict[Path, Path]()
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        if not line.strip():
            continue
        image = listing.parent / line.strip().replace("\\", "/")
        if not image.is_file():
            raise ValueError(f"{listing}, line {number}: {image} does not exist")
        if image.parent not in folders:
            folders[image.parent] = _labels_of(image.parent)
        label = folders[image.parent] / f"{image.stem}.txt"
        pairs.append((image, label if label.is_file() else None))
    return pairs


def _open(
    source: Path,
    folder: Path,
    pairs: list[tuple[Path, Path | None]],
    names: Sequence[str] | None,
    points: int,
) -> Dataset:
    """`points` is how many numbers of keypoints follow each box."""
    if not any(label for _, label in pairs):
        what = f"no labels for its images, such as {pairs[0][0]}" if pairs else "no images"
        raise ValueError(f"the data set {source} has {what}; expected images/NAME.jpg and labels/NAME.txt")
    found, places, owners = [], [], dict[Path, int]()
    for row, (image, label) in enumerate(pairs):
        if (other := owners.setdefault(label or image, row)) != row:
            raise ValueError(f"{label or source} is for both {pairs[other][0]} and {image}; keep one of them")
        if label is None:
            continue
        require_size(label, MAX_LABEL_BYTES)
        for number, line in enumerate(read_text(label).split("\n"), 1):
            if cells := line.split():
                try:
                    found.append((row, *_object(cells, points, len(names or ()))))
                except ValueError as error:
                    raise ValueError(f"{label}, line {number}: {error}") from None
                places.append((label, number))
    table = np.array(found, np.float64).reshape(-1, 6)
    rows, labels = table[:, 0].astype(np.int32), table[:, 1].astype(np.int32)
    sizes = np.array([upright_size(image) for image, _ in pairs], np.int64)
    paths = [(image.relative_to(folder) if image.is_relative_to(folder) else image) for image, _ in pairs]
    images = Files(str(source), folder, [path.as_posix() for path in paths])
    numbers = map(str, range(labels.max(initial=0) + 1))
    dataset = truths(
        source,
        {"boxes": table[:, 2:] * np.tile(sizes[rows, ::-1], 2), "labels": labels},
        rows,
        lambda at: f"{places[at][0]}, line {places[at][1]}",
        Categories(distinct(tuple(names or numbers)), is_named=bool(names)),
        sizes,
        ids_from_names(images),
    )
    dataset.columns["path"], dataset.is_folder = images, True
    objects_of(dataset).is_upright = True
    dataset.read_as["layout"] = "YOLO text", "the names of its folders and files"
    if bare := [image for image, label in pairs if label is None]:
        dataset.notes.append(
            f"{len(bare):,} of the images have no file of labels and count as empty, such as {bare[0].name}."
        )
    return dataset


def _object(cells: list[str], points: int, classes: int) -> tuple[float, ...]:
    """The class, and the box's x, y, width and height as shares of the image."""
    try:
        label, *values = map(float, cells)
    except ValueError:
        label, values = 0, []
    values = values[:4] if len(values) == 4 + points else values
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            "expected numbers between spaces: a class, and then a box's centre x, centre y, width and "
            f"height, or a polygon's x and y; got {' '.join(cells)[:80]!r}"
        )
    if not (label.is_integer() and 0 <= label < (classes or MAX_CLASSES)):
        raise ValueError(f"expected a class from 0 to {(classes or MAX_CLASSES) - 1:,}, got {cells[0]}")
    if len(values) == 4 and min(values[2:]) < 0:
        raise ValueError(f"the box is inverted: its width is {cells[3]} and its height {cells[4]}")
    for value in values:
        if not -_OVERHANG <= value <= 1 + _OVERHANG:
            raise ValueError(f"expected shares of the image's width and height, from 0 to 1; got {value:g}")
    if len(values) == 4:
        x, y, width, height = values
        return label, x - width / 2, y - height / 2, width, height
    xs, ys = values[::2], values[1::2]
    return label, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
