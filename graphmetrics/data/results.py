"""A detector's saved results in COCO's format, set against a data set's images and classes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from graphmetrics.data import coco
from graphmetrics.data.categories import match_classes
from graphmetrics.data.columns import Array, Text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.objects import Categories, Objects, Place, check_objects, objects_of, refuse

_JUDGED_IMAGES = 500


def open_results(
    results: Any, dataset: Dataset, *, names: Sequence[str] | None = None, offset: int | None = None
) -> Objects:
    """From a path, a list of dicts, or a COCO file whose annotations have scores.

    A `category_id` is the labels' id plus `offset`, or else an index into `names`.
    """
    known = objects_of(dataset)
    iou_type = "segm" if "masks" in known.fields else "keypoints" if "keypoints" in known.fields else "bbox"
    is_path = isinstance(results, str | os.PathLike)
    source = str(results) if is_path else "the results"
    data = coco.read_json(Path(results)) if is_path else _plain(results)
    images, own, entry = _image_rows(dataset), None, "entry"
    kind = list[coco.entry_type(iou_type, scored=True)]  # type: ignore[misc,valid-type]
    if isinstance(data, dict) or (is_path and data[:4096].lstrip().startswith(b"{")):
        file = coco.decode(source, data, coco.file_type(iou_type, scored=True))
        pieces, own, entry = iter([file.annotations]), file.categories, "annotations entry"
        images = _by_own_names(file.images, dataset) or images
    elif is_path and iou_type == "bbox" and data[:4096].lstrip().startswith(b"["):
        pieces = coco.decode_in_pieces(source, data, kind)
    else:
        pieces = iter([coco.decode(source, data, kind)])
    parts, count = [], 0

    def place(at: int) -> str:
        return f"{source}, {entry} {count + at}"

    for piece in pieces:
        rows = coco.look_up(piece, "image_id", images, place, f"the images of {dataset.source}")
        numbers = {"scores": coco.numbers(piece, "score"), "labels": coco.numbers(piece, "category_id")}
        parts.append(coco.shapes(piece, iou_type, place) | numbers | {"rows": rows})
        count += len(piece)
    count, data = 0, None
    fields = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    rows = fields.pop("rows")
    check_objects(fields, rows, place)
    if "boxes" in fields:
        coco.require_xywh(fields["boxes"], rows, dataset.columns["size"].read(0, len(known)), place)
    if "keypoints" in fields:
        fields["keypoints"] = _same_points(fields["keypoints"], known, source)
    given = fields["labels"].clip(-(2**62), 2**62).astype(np.int64)
    if names is not None or (own and offset is None and all(each.name is not None for each in own)):
        listed = (
            dict(enumerate(names)) if names is not None else {each.id: str(each.name) for each in own or ()}
        )
        ids = sorted(listed)
        table, _ = match_classes(known.categories, len(ids), [listed[each] for each in ids], offset)
        at = _indices(given, ids)
        refuse(
            at < 0, place, lambda n: f"its category_id {given[n]} is not among the {len(ids)} named classes"
        )
        labels = table[at]
    else:
        labels = _by_id(given, known.categories, offset or 0, place, dataset.source)
        if offset is None:
            _require_agreement(given, rows, fields["scores"], known, source)
    fields["labels"] = labels
    if (labels < 0).any():  # classes that the labels do not have
        fields, rows = {key: values[labels >= 0] for key, values in fields.items()}, rows[labels >= 0]
    return Objects(source, fields, rows, len(known), known.categories)


def _plain(value: Any) -> Any:
    """With numpy's and torch's values as Python's."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [each if type(each) is float else _plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _same_points(points: Array, known: Objects, source: str) -> Array:
    wanted = known.fields["keypoints"].shape[1]
    if len(points) and len(known.fields["labels"]) and points.shape[1] != wanted:
        raise ValueError(f"{source} has {points.shape[1]} keypoints an object, and {known.source} {wanted}")
    return points if len(points) else points.reshape(0, wanted, 3)


def _file_rows(dataset: Dataset) -> dict[Any, int]:
    """By a file's path, name or stem, where just one image has that."""
    files = dataset.columns.get("file_name") or dataset.images
    paths = [PureWindowsPath(name) for name in files.values] if isinstance(files, Text) else []
    pairs = [(key, row) for row, path in enumerate(paths) for key in {path.as_posix(), path.name, path.stem}]
    counts = Counter(key for key, _ in pairs)
    return {key: row for key, row in pairs if counts[key] == 1}


def _image_rows(dataset: Dataset) -> dict[Any, int]:
    """By COCO's id, or else by the file's name. A number may be written as text, and the other way round."""
    ids = dataset.columns.get("id")
    rows = {key: row for row, key in enumerate(ids.values)} if isinstance(ids, Text) else _file_rows(dataset)
    numbers = [(int(key), row) for key, row in rows.items() if key.removeprefix("-").isdecimal()]
    counts = Counter(key for key, _ in numbers)
    return rows | {key: row for key, row in numbers if counts[key] == 1}


def _by_own_names(images: list[dict[str, Any]], dataset: Dataset) -> dict[Any, int]:
    """A file that lists its own images may number them differently. Empty if it names none of ours."""
    rows = _file_rows(dataset) if images else {}
    paths = {str(each.get("id")): PureWindowsPath(str(each.get("file_name"))) for each in images}
    found = {key: rows.get(path.as_posix(), rows.get(path.name)) for key, path in paths.items()}
    known = {key: row for key, row in found.items() if row is not None}
    return {int(key): row for key, row in known.items() if key.isdecimal()} | known


def _indices(given: Array, ids: Sequence[int]) -> Array:
    """The place of each among the rising `ids`, or -1."""
    if 0 <= ids[0] <= ids[-1] < 1 << 20:
        table: Array = np.full(ids[-1] + 2, -1, np.int32)
        table[list(ids)] = np.arange(len(ids))
        return table.take(given.clip(-1, ids[-1] + 1))
    at = np.searchsorted(ids, given).clip(max=len(ids) - 1)
    return np.where(np.array(ids)[at] == given, at, -1).astype(np.int32)


def _readings(categories: Categories) -> dict[str, tuple[int, ...]]:
    """Other ways in which results number these classes, each with its remedy."""
    count = len(categories.names)
    ids = categories.ids or tuple(range(count))
    found = {
        tuple(range(count)): f"indices from 0 to {count - 1}; name the classes in that order with --classes",
        tuple(range(1, count + 1)): f"numbers from 1 to {count}; name the classes with --classes, after a "
        "first name for 0",
        tuple(each - 1 for each in ids): "the labels' ids less one; say so with --label-offset -1",
        tuple(each + 1 for each in ids): "the labels' ids plus one; say so with --label-offset 1",
    }
    return {text: numbers for numbers, text in found.items() if numbers != ids}


def _by_id(given: Array, categories: Categories, offset: int, place: Place, source: str) -> Array:
    if not categories.is_ordered:
        raise ValueError(f"{source} names its classes and gives them no numbers; list them with --classes")
    ids = categories.ids or range(len(categories.names))
    labels = _indices(given - offset, ids)
    if (labels < 0).any():
        fitting = (text for text, own in _readings(categories).items() if (_indices(given, own) >= 0).all())
        hint = next(fitting, "another data set's; name the results' classes with --classes")
        refuse(
            labels < 0,
            place,
            lambda at: (
                f"its category_id {given[at]} is not in {source}, whose {len(ids)} ids run from {ids[0]} to "
                f"{ids[-1]}. The results' run from {given.min()} to {given.max()}, and may be {hint}"
            ),
        )
    return labels


def _require_agreement(given: Array, rows: Array, scores: Array, known: Objects, source: str) -> None:
    """Numbers that are all ids may still mean other classes. Each image's best result shows that."""
    some = np.flatnonzero(rows < _JUDGED_IMAGES)
    some = some[np.argsort(-scores[some], kind="stable")]
    best = some[np.unique(rows[some], return_index=True)[1]]
    labels, starts = known.fields["labels"], known.starts
    present = [set(labels[starts[row] : starts[row + 1]].tolist()) for row in rows[best]]

    def agreeing(ids: Sequence[int]) -> int:
        return sum(
            label in each for label, each in zip(_indices(given[best], ids).tolist(), present, strict=True)
        )

    own = agreeing(known.ids or range(len(known.names)))
    for text, ids in _readings(known.categories).items():
        other = agreeing(ids)
        if other >= max(2 * own + 8, 0.7 * len(best)) and (_indices(given, ids) >= 0).all():
            raise ValueError(
                f"the category ids of {source} may be {text}. Read so, the best result of {other} images has "
                f"a class that is in the image, against {own}. If they are the labels' ids, pass "
                "--label-offset 0"
            )
