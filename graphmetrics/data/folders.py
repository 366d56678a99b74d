"""Class folders, and folders of images beside folders of masks."""

import os
from collections import defaultdict
from pathlib import Path

from graphmetrics.data.columns import Column, Files, Text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.images import is_image_name

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass")
_MASK_ENDINGS = ("", "_mask", "-mask", "_label", "_gt", "_seg")
_CLUTTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def _list(folder: Path) -> tuple[list[str], list[str]]:
    """Relative paths of the images below a folder, in order, and of the other files."""
    images: list[str] = []
    others: list[str] = []

    def visit(at: Path, prefix: str, above: frozenset[Path]) -> None:
        if (real := at.resolve()) in above:  # a link back to a parent
            return
        for entry in sorted(os.scandir(at), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                continue
            if entry.is_dir():
                visit(at / entry.name, f"{prefix}{entry.name}/", above | {real})
            else:
                (images if is_image_name(entry.name) else others).append(prefix + entry.name)

    visit(folder, "", frozenset())
    return images, others


def open_folder(folder: Path, *, by_class: bool = True) -> Dataset:
    inner = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    images = next((inner[name] for name in _IMAGE_FOLDERS if name in inner), None)
    masks = next((inner[name] for name in _MASK_FOLDERS if name in inner), None)
    root = images if images and masks else folder
    names, others = _list(root)
    if not names:
        raise ValueError(f"the data set {root} is empty: it holds no images")
    files = Files(str(root), root, names)
    columns: dict[str, Column] = {"path": files}
    if images and masks:
        columns["mask"] = match_masks(files, masks)
    elif by_class and any("/" in name for name in names):
        if stray := next((name for name in names if "/" not in name), None):
            raise ValueError(f"{root / stray} lies outside the class folders; move it into one, or remove it")
        columns["label"] = Text(str(root), [name.partition("/")[0] for name in names])
    notes = [f"Passed over {len(others):,} files that are not images, such as {others[0]}."] if others else []
    return Dataset(str(folder), columns, notes=notes)


def match_masks(images: Files, folder: Path) -> Files:
    """The mask of each image: the file of the same relative path, or else name, less its suffix."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for name in _list(folder)[0]:
        stem = name.rpartition(".")[0]
        by_path[stem].append(name)
        by_name[stem.rpartition("/")[2]].append(name)
    owners: dict[str, str] = {}
    masks = []
    for row, name in enumerate(images.values):
        stem = name.rpartition(".")[0]
        places = ((by_path, stem), (by_name, stem.rpartition("/")[2]))
        found = next(
            (known[key + end] for known, key in places for end in _MASK_ENDINGS if key + end in known), []
        )
        if len(found) != 1:
            what = f"several masks ({', '.join(found[:3])})" if found else "no mask"
            raise ValueError(f"{images.path(row)} has {what} in {folder}; expected one file of the same name")
        if owners.setdefault(found[0], name) != name:
            raise ValueError(
                f"{folder / found[0]} fits both {owners[found[0]]} and {name}; give each its own mask"
            )
        masks.append(found[0])
    return Files(str(folder), folder, masks)
