"""The images in a folder, and the mask of each."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from graphmetrics.data.columns import Files
from graphmetrics.data.images import is_image_name

MASK_ENDINGS = ("_mask", "-mask", "_label", "_gt", "_seg")

_CLUTTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def list_images(folder: Path) -> tuple[list[str], list[str]]:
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


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def masks_beside(names: list[str], *, twins: bool) -> set[str]:
    """The files named as another's mask: `a_mask.png`, and with `twins`, `a.png` beside `a.jpg`."""
    stems = set(map(stem, names))
    photos = {stem(name) for name in names if twins and name.lower().endswith((".jpg", ".jpeg"))}
    return {
        name
        for name in names
        if any(stem(name).endswith(end) and stem(name).removesuffix(end) in stems for end in MASK_ENDINGS)
        or (stem(name) in photos and not name.lower().endswith((".jpg", ".jpeg")))
    }


def match_masks(images: Files, folder: Path, wanted: Sequence[str | None] | None = None) -> Files:
    """The mask of each image: the file of the same relative path, or else name, less its suffix.

    `wanted` gives the stems where they are not the images', and None for an image that has no mask.
    """
    inputs = {os.path.normpath(images.folder.resolve() / name) for name in images.values}
    by_path, by_name, root = defaultdict(list), defaultdict(list), folder.resolve()
    for name in list_images(folder)[0]:
        if os.path.normpath(root / name) not in inputs:
            by_path[stem(name)].append(name)
            by_name[stem(name).rpartition("/")[2]].append(name)
    owners: dict[str, str] = {}
    masks = []
    for row, (name, key) in enumerate(zip(images.values, wanted or map(stem, images.values), strict=True)):
        if key is None:
            masks.append("")
            continue
        parts = key.split("/")
        places = [(by_path, "/".join(parts[at:])) for at in range(len(parts))] + [(by_name, parts[-1])]
        choices = (
            [m for end in ("", *MASK_ENDINGS) for m in known.get(each + end, ())] for known, each in places
        )
        found = next(filter(None, choices), [])
        if len(found) != 1:
            what = f"several masks ({', '.join(found[:3])})" if found else "no mask"
            raise ValueError(f"{images.path(row)} has {what} in {folder}; expected one file of the same name")
        if owners.setdefault(found[0], name) != name:
            raise ValueError(
                f"{folder / found[0]} fits both {owners[found[0]]} and {name}; give each its own mask"
            )
        masks.append(found[0])
    return Files(str(folder), folder, masks)
