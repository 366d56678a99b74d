"""Knows the layouts of labelled boxes by their names. Their readers are imported when one is found."""

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from graphmetrics.data.dataset import Dataset
from graphmetrics.data.images import is_image_name
from graphmetrics.data.layouts import one_split
from graphmetrics.data.text import read_yaml

IOU_TYPES = ("bbox", "segm", "keypoints")

_CONFIGS = ("data.yaml", "data.yml", "dataset.yaml")
_MASKS = ("segmentationclass", "masks", "mask")
_ROBOFLOW = "_annotations.coco.json"
_INSTANCES = "instances_"
_SPLITS = ("train", "val", "valid", "test")


def open_objects(
    path: Any,
    *,
    images: str | os.PathLike[str] | None = None,
    split: str | None = None,
    iou_type: str | None = None,
    names: Sequence[str] | None = None,
    detection: bool = False,
    needs_images: bool = False,
) -> Dataset | None:
    """The columns "objects", "image_id", "size" and, where images are known, "path". None for other data.

    `names` are for labels that give only numbers. `detection` says that the task is known, so that a folder
    that is also another task's, such as VOC with its masks, is read for its boxes.
    """
    if not isinstance(path, str | os.PathLike) or not Path(path).exists():
        return None
    path = Path(path)
    if path.is_dir() and (path / _ROBOFLOW).is_file():
        path, images = path / _ROBOFLOW, images or path
    near = [path.parent] * needs_images
    if path.is_dir() and (parts := _coco_parts(path, detection)):
        path, split, detection, needs_images = parts[one_split(path, parts, split)], None, True, True
    if needs_images and path.stem.startswith(_INSTANCES):
        pictures = path.absolute().parent.parent / "images"
        near += [pictures / path.stem.removeprefix(_INSTANCES), pictures]
    if path.is_file() and path.suffix.lower() == ".json":
        if not (detection or images or _has_annotations(path)):
            return None
        from graphmetrics.data.coco import open_coco

        if split is not None:
            raise ValueError(f"--split chooses among the parts of a folder, and {path} is one part")
        return open_coco(path, None if images is None else Path(images), iou_type or "bbox", near)
    if path.is_dir():
        dataset = _open_folder(path, split, iou_type, names, detection)
    else:
        dataset = _open_config(path, split, names) if path.suffix.lower() in (".yaml", ".yml") else None
    if dataset is not None and "id" not in dataset.columns:
        if iou_type not in (None, "bbox"):
            raise ValueError(f"--iou-type {iou_type} needs COCO JSON; only boxes are read from {path}")
        if images is not None:
            raise ValueError(f"--images is for COCO JSON; {path} shows where its images are")
    return dataset


def is_results(value: Any) -> bool:
    """Whether it can be saved detections: a JSON file, or a list of dicts that name images."""
    if isinstance(value, str | os.PathLike):
        return Path(value).suffix.lower() == ".json"
    return isinstance(value, list) and all(isinstance(v, Mapping) and "image_id" in v for v in value[:1])


def _coco_parts(folder: Path, detection: bool) -> dict[str, Path]:
    """By split: `annotations/instances_SPLIT.json` beside `images/`, as CVAT exports them."""
    inner = _folders(folder)
    if not {"images", "annotations"} <= inner.keys() or inner.keys() & {*_MASKS * (not detection), "labels"}:
        return {}
    files = inner["annotations"].glob(f"{_INSTANCES}*.json")
    parts = {each.stem.removeprefix(_INSTANCES).lower(): each for each in files}
    return parts if parts and _holds(inner["annotations"], ".json", alone=not detection) else {}


def _has_annotations(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data[:4096].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{" and data.find(b'"annotations"') >= 0


def _open_config(path: Path, split: str | None, names: Sequence[str] | None) -> Dataset | None:
    config = read_yaml(path, as_text=True)
    if not (isinstance(config, Mapping) and config.keys() & {"names", "nc"} and config.keys() & {*_SPLITS}):
        return None
    from graphmetrics.data.yolo import open_yolo_config

    return open_yolo_config(path, config, split, names)


def _folders(folder: Path) -> dict[str, Path]:
    return {
        each.name.lower(): Path(each) for each in os.scandir(folder) if each.is_dir() and each.name[0] != "."
    }


def _files(folder: Path) -> Iterator[str]:
    return (name.lower() for _, _, names in os.walk(folder) for name in names if name[0] != ".")


def _holds(folder: Path | None, suffix: str, *, alone: bool) -> bool:
    """Whether such files lie below it; with `alone`, and no images, which would be masks."""
    found = False
    for name in _files(folder) if folder else ():
        if alone and is_image_name(name):
            return False
        found |= name.endswith(suffix)
    return found


def _open_folder(
    folder: Path, split: str | None, iou_type: str | None, names: Sequence[str] | None, detection: bool
) -> Dataset | None:
    inner = _folders(folder)
    pictures = inner.get("jpegimages") or inner.get("images")
    if not detection and inner.keys() & {*_MASKS}:
        return None
    darknet = {name[4:-5]: path for name, path in inner.items() if fnmatch(name, "obj_*_data")}
    if darknet and (folder / "obj.names").is_file():  # as CVAT exports YOLO text
        from graphmetrics.data.yolo import open_yolo_folder

        part = darknet[one_split(folder, darknet, split)]
        return open_yolo_folder(folder, part, part, names)
    for config in (folder / name for name in _CONFIGS if (folder / name).is_file()):
        if (detection or _has_boxes(folder)) and (dataset := _open_config(config, split, names)):
            return dataset
    if pictures and _holds(labels := inner.get("labels"), ".txt", alone=not detection):
        from graphmetrics.data.yolo import open_yolo_folder

        assert labels is not None
        if split is not None or (_folders(pictures).keys() & {*_SPLITS}):
            name = _folders(pictures)[one_split(pictures, _folders(pictures), split)].name
            pictures, labels = pictures / name, labels / name
        return open_yolo_folder(folder, pictures, labels, names)
    if pictures and _holds(inner.get("annotations"), ".xml", alone=not detection):
        from graphmetrics.data.voc import open_voc

        return open_voc(folder, pictures, inner["annotations"], split)
    beside = {Path(each.name).suffix.lower() for each in os.scandir(folder)} if detection else set()
    if any(map(is_image_name, beside)) and beside & {".xml", ".txt"} and split is None:
        from graphmetrics.data.voc import open_voc
        from graphmetrics.data.yolo import open_yolo_folder

        if ".xml" in beside:
            return open_voc(folder, folder, folder, None)
        return open_yolo_folder(folder, folder, folder, names)
    parts = {name: path for name, path in inner.items() if name in _SPLITS or name.startswith("voc")}
    if parts and (detection or all(map(_has_boxes, parts.values()))):
        if not parts.keys() & {*_SPLITS}:  # VOCdevkit
            if len(parts) > 1:
                raise ValueError(f"{folder} holds {len(parts)} data sets; give one of them")
            return _open_folder(parts[min(parts)], split, iou_type, names, detection)
        part = inner[one_split(folder, inner if split else parts, split)]
        return open_objects(part, iou_type=iou_type, names=names, detection=detection)
    return None


def _has_boxes(folder: Path) -> bool:
    """Whether it, or a split in it, has a place for labelled boxes and none for masks."""
    inner = _folders(folder)
    if inner.keys() & {*_MASKS}:
        return False
    return (
        (folder / _ROBOFLOW).is_file()
        or _holds(inner.get("labels"), ".txt", alone=True)
        or _holds(inner.get("annotations"), ".xml", alone=True)
        or any(_has_boxes(inner[name]) for name in _SPLITS if name in inner)
    )
