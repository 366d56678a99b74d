"""COCO's JSON: its entries as arrays, and a file of truths as a data set."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import numpy as np

from graphmetrics.data.columns import Array, Files, Text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.objects import MAX_JSON_BYTES, Categories, Place, refuse, require_size, truths
from graphmetrics.model.names import distinct

KEYS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}  # by IoU type

_Box = tuple[float, float, float, float]
_BETWEEN = re.compile(rb"}\s*(,)\s*{")
_PIECE_BYTES = 1 << 17  # its entries stay in the CPU's cache
_JUDGED = 20_000  # so many boxes show their format


class Category(msgspec.Struct):
    id: int
    name: str | int | None = None
    supercategory: Any = None


@cache
def entry_type(iou_type: str, *, scored: bool) -> Any:
    """A result or an annotation. Keys that are not needed are passed over, unparsed."""
    fields: list[Any] = [("image_id", int | str), ("category_id", int)]
    fields += [("bbox", _Box)] if iou_type == "bbox" else [("bbox", list[float] | None, None)]
    if iou_type != "bbox":
        fields.append(
            (KEYS[iou_type], list[float] if iou_type == "keypoints" else list[Any] | dict[str, Any])
        )
    if scored:
        fields.append(("score", float))
    else:
        fields += [
            ("id", int | float | str | None, None),
            ("area", float | None, None),
            ("iscrowd", int | bool | None, 0),
        ]
    return msgspec.defstruct("Entry", fields, kw_only=True, gc=False)


def file_type(iou_type: str, *, scored: bool) -> Any:
    lists = {"images": dict[str, Any], "categories": Category}
    fields: list[Any] = [(key, list[kind], []) for key, kind in lists.items()]  # type: ignore[valid-type]
    entries = list[entry_type(iou_type, scored=scored)]  # type: ignore[misc,valid-type]
    return msgspec.defstruct("File", [("annotations", entries), *fields])


def read_json(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError(f"{path} does not exist")
    require_size(path, MAX_JSON_BYTES)
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf")


def decode(source: object, data: Any, kind: Any) -> Any:
    """JSON's bytes, or Python's lists and dicts, as `kind`."""
    try:
        if isinstance(data, bytes):
            try:
                return msgspec.json.decode(data, type=kind, strict=False)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:  # Python writes NaN, which is not JSON, and its errors name the line
                data = json.loads(data)
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        place = (
            re.sub(r"^\.|(?<=\])\.", " ", place.strip("`$")).replace("[", " entry ", 1).replace("]", "", 1)
        )
        lacks = "missing required field" in cause and any(key in cause for key in KEYS.values())
        raise ValueError(
            f"{source}{', ' * bool(place)}{' '.join(place.split())}: {cause[0].lower()}{cause[1:]}"
            + "; --iou-type says what is scored: bbox, segm or keypoints" * lacks
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot parse {source}: {error}") from None


def decode_in_pieces(source: object, data: bytes, kind: Any) -> Iterator[list[Any]]:
    """A long list of objects. A cut that is not between two of them leaves a piece that does not parse."""
    decoder, start, count = msgspec.json.Decoder(kind, strict=False), data.index(b"[") + 1, 0
    while start:
        cut = _BETWEEN.search(data, start + _PIECE_BYTES)
        try:
            piece = decoder.decode(b"[%b]" % data[start : cut.start(1)] if cut else b"[" + data[start:])
        except (ValueError, msgspec.DecodeError, RecursionError):
            piece, cut = decode(source, data, kind)[count:], None
        yield piece
        start, count = cut.end(1) if cut else 0, count + len(piece)


def numbers(entries: Sequence[Any], key: str) -> Array:
    return np.fromiter(map(attrgetter(key), entries), np.float64, len(entries))


def look_up(entries: Sequence[Any], key: str, table: Mapping[Any, int], place: Place, what: str) -> Array:
    """The index of each entry's image or category."""
    try:
        return np.fromiter(map(table.__getitem__, map(attrgetter(key), entries)), np.int32, len(entries))
    except KeyError as error:
        at = [getattr(entry, key) for entry in entries].index(error.args[0])
        raise ValueError(f"{place(at)}: its {key} {error.args[0]!r} is not among {what}") from None


def shapes(entries: Sequence[Any], iou_type: str, place: Place) -> dict[str, Array]:
    """The boxes, if every entry has one, and the masks or keypoints."""
    found, boxes = dict[str, Array](), list(map(attrgetter("bbox"), entries))
    if iou_type == "bbox" or all(box and len(box) == 4 for box in boxes):
        found["boxes"] = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    if iou_type == "segm":
        found["masks"] = np.fromiter((entry.segmentation for entry in entries), object, len(entries))
    if iou_type == "keypoints":
        points = [entry.keypoints for entry in entries]
        lengths = np.array(list(map(len, points)), int)
        count = max(1, int(np.median(lengths)) // 3) if points else 17
        refuse(
            lengths != 3 * count,
            place,
            lambda at: f"its keypoints have {lengths[at]} numbers; expected x, y and v for each of {count}",
        )
        found["keypoints"] = np.array(points, np.float64).reshape(-1, count, 3)
    return found


def require_xywh(boxes: Array, rows: Array, sizes: Array, place: Place) -> None:
    """Refuses boxes that their images' sizes show to be in another format. A few may overhang."""
    step = len(boxes) // _JUDGED + 1
    boxes, limits = boxes[::step], sizes[rows[::step], ::-1]
    corner, extent = boxes[:, :2], boxes[:, 2:]
    outside = ((corner + extent > 1.05 * limits + 1) & (limits > 0)).any(1)
    if not boxes.any():
        return
    if boxes.max() <= 1.5 and limits.min() > 8:
        form, outside = "shares of the image's size", boxes.any(1)
    elif outside.mean() < 0.05:
        return
    elif (extent >= corner).all():
        form = "corners (x1, y1, x2, y2)"
    elif outside.sum() > 2 and (abs(corner - limits / 2) + extent / 2 <= limits / 2 + 1).all():
        form = "centres and sizes"
    else:
        return
    at = int(outside.argmax())
    raise ValueError(
        f"{place(at * step)}: the box {boxes[at].tolist()} does not fit its image, {limits[at, 0]} wide and "
        f"{limits[at, 1]} high. The file's boxes look like {form}; COCO's are x, y, width and height "
        "in pixels"
    )


def require_unique(source: object, what: str, ids: Iterable[Any]) -> None:
    for value, count in Counter(ids).most_common(1):
        if count > 1:
            raise ValueError(f"{source}: {count} {what} have the id {value!r}; give each its own")


def open_coco(path: Path, images: Path | None, iou_type: str, near: Sequence[Path] = ()) -> Dataset:
    """Without `images`, they are in the first folder of `near` that holds them all, if any."""
    file = decode(path, read_json(path), file_type(iou_type, scored=False))
    entries, categories = file.annotations, sorted(file.categories, key=attrgetter("id"))
    if not (file.images and categories):
        raise ValueError(f"{path} lists no {'categories' if file.images else 'images'}, as COCO's truths do")
    keys = [_image_id(path, at, image) for at, image in enumerate(file.images)]
    require_unique(path, "images", keys)
    require_unique(path, "categories", ids := tuple(each.id for each in categories))
    require_unique(path, "annotations", (each.id for each in entries if each.id is not None))

    def place(at: int) -> str:
        return f"{path}, annotations entry {at}" + f" (id {entries[at].id})" * (entries[at].id is not None)

    rows = look_up(entries, "image_id", {key: at for at, key in enumerate(keys)}, place, "the images")
    labels = look_up(entries, "category_id", {key: at for at, key in enumerate(ids)}, place, "the categories")
    fields = shapes(entries, iou_type, place)
    refuse(np.array([len(each.bbox or ()) != 4 for each in entries]), place, lambda _: "it has no bbox")
    fields |= {
        "labels": labels,
        "iscrowd": np.array([bool(each.iscrowd) for each in entries], np.int32),
        "area": np.array([each.area for each in entries], np.float64),
    }
    refuse(fields["area"] < 0, place, lambda at: f"its area is {fields['area'][at]:g}")
    sizes = np.array([_size(path, at, image) for at, image in enumerate(file.images)], np.int64)
    # Tied scores go by id, so ids that are text become numbers in their order.
    numbered = all(isinstance(key, int) and abs(key) < 1 << 63 for key in keys)
    order = np.array(keys if numbered else np.argsort(np.argsort(list(map(str, keys)))), np.int64)
    first, is_named = categories[0].name, any(each.name for each in categories)
    has_parent = len(ids) > 1 and labels.all() and all(each.supercategory == first for each in categories[1:])
    classes = Categories(_names(categories, labels), ids, is_named, has_parent=bool(first and has_parent))
    dataset = truths(path, fields, rows, place, classes, sizes, order)
    require_xywh(fields["boxes"], rows, sizes, place)
    if images is not None:
        dataset.columns["path"] = _files(path, images, file.images)
    for folder in near:
        if "path" not in dataset.columns:
            with suppress(ValueError):
                dataset.columns["path"] = _files(path, folder, file.images)
    for key in dict.fromkeys(chain.from_iterable(file.images)):
        values = [image.get(key) for image in file.images]
        if key not in (*dataset.columns, "path") and {*map(type, values)}.isdisjoint((list, dict)):
            cells = ["" if value is None else str(value) for value in values]
            dataset.columns[key] = Text(f"{key!r} of the images in {path}", cells)
    names = dataset.columns.get("file_name") or dataset.columns["id"]
    dataset.names = names if isinstance(names, Text) else None
    dataset.read_as["layout"] = "COCO JSON", "it lists images, annotations and categories"
    return dataset


def _names(categories: list[Category], labels: Array) -> tuple[str, ...]:
    """Roboflow adds a parent category with no objects, which may have the name of a real one."""
    names = [str(each.id if each.name is None else each.name) for each in categories]
    used = {names[at]: at for at in np.unique(labels).tolist()}
    spare = {at for at, name in enumerate(names) if used.get(name, at) != at} - set(labels.tolist())
    return distinct(tuple(f"{name} (unused)" if at in spare else name for at, name in enumerate(names)))


def _image_id(path: Path, at: int, image: Mapping[str, Any]) -> int | str:
    key = image.get("id")
    if isinstance(key, float) and key.is_integer():
        return int(key)
    if not isinstance(key, int | str):
        raise ValueError(f"{path}, images entry {at}: expected a whole number or text as its id, got {key!r}")
    return key


def _size(path: Path, at: int, image: Mapping[str, Any]) -> list[float]:
    """0 where it is not given."""
    given = [image.get(key) or 0 for key in ("height", "width")]
    try:
        size = list(map(float, given))
    except (TypeError, ValueError, OverflowError):
        size = [math.nan]
    if not all(0 <= side < 1 << 31 for side in size):
        raise ValueError(f"{path}, images entry {at}: expected pixels as its height and width, got {given}")
    return size


def _files(path: Path, folder: Path, images: list[dict[str, Any]]) -> Files:
    """Each by its `file_name`, or else by the last part of that: tools write the folders that they saw."""
    if not folder.is_dir():
        raise ValueError(f"--images {folder} is not a folder")
    found: dict[str, int] = {}
    for at, image in enumerate(images):
        given = PureWindowsPath(str(image.get("file_name") or image.get("coco_url") or ""))
        names = [given.as_posix()] * (not given.anchor and ".." not in given.parts) + [given.name]
        if (name := next((name for name in names if (folder / name).is_file()), None)) is None:
            raise ValueError(f"{path}, images entry {at}: its file_name {names[0]!r} is not in {folder}")
        if found.setdefault(name, at) != at:
            raise ValueError(f"{path}: the images entries {found[name]} and {at} are both {folder / name}")
    return Files(str(folder), folder, list(found))
