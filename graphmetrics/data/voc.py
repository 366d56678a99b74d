"""Pascal VOC's boxes: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from graphmetrics.data.classes import read_names
from graphmetrics.data.columns import Files
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.folders import list_images, stem
from graphmetrics.data.layouts import VOC, one_split
from graphmetrics.data.objects import MAX_LABEL_BYTES, Categories, ids_from_names, require_size, truths
from graphmetrics.data.spelling import commonest_spellings, fold
from graphmetrics.data.text import read_text
from graphmetrics.data.yolo import class_file
from graphmetrics.model.names import distinct

_CORNERS = ("xmin", "ymin", "xmax", "ymax")

Found = tuple[str, bool, list[float]]  # an object's name, whether it is difficult, and its corners


def open_voc(root: Path, folder: Path, annotations: Path, split: str | None) -> Dataset:
    """`folder` holds the images."""
    files = {stem(name): name for name in list_images(annotations)[1] if name.lower().endswith(".xml")}
    pictures: dict[str, str] = {}
    for name in list_images(folder)[0]:
        if pictures.setdefault(stem(name), name) != name:
            raise ValueError(f"{folder} has both {pictures[stem(name)]} and {name}; keep one of them")
    listing = _listing(root, split)
    lines = read_text(listing).splitlines() if listing else sorted(pictures.keys() | files.keys())
    wanted = list(dict.fromkeys(line.strip() for line in lines if line.strip()))
    if not wanted:
        raise ValueError(f"the data set {listing or root} is empty")
    for key in wanted:
        if key not in pictures:
            what = f"{listing} lists {key!r}, which" if listing else annotations / files[key]
            raise ValueError(f"{what} has no image in {folder}")
        if listing and key not in files:
            raise ValueError(f"{listing} lists {key!r}, which has no XML file in {annotations}")
    read = [_read(annotations / files[key]) if key in files else ([0, 0], []) for key in wanted]
    places = [(row, at) for row, (_, objects) in enumerate(read) for at in range(len(objects))]
    found = [each for _, objects in read for each in objects]

    def place(at: int) -> str:
        return f"{annotations / files[wanted[places[at][0]]]}, object {places[at][1] + 1}"

    categories = _categories(root, annotations, [name for name, _, _ in found])
    index = {fold(name): at for at, name in enumerate(categories.names)}
    index |= {name: at for at, name in enumerate(categories.names)}
    labels = np.array([index.get(name, index.get(fold(name), -1)) for name, _, _ in found], np.int32)
    if (labels < 0).any():
        at = int(labels.argmin())
        raise ValueError(f"{place(at)}: {found[at][0]!r} is not in {class_file(annotations, root)}")
    # Pixels count from 1, and a box includes both of its ends.
    boxes = np.array([corners for _, _, corners in found], np.float64).reshape(-1, 4) - [1, 1, 0, 0]
    boxes[:, 2:] -= boxes[:, :2]
    images = Files(str(folder), folder, [pictures[key] for key in wanted])
    dataset = truths(
        root,
        {"boxes": boxes, "labels": labels, "iscrowd": np.array([each[1] for each in found], np.int32)},
        np.array([row for row, _ in places], np.int32),
        place,
        categories,
        np.array([size for size, _ in read], np.int64),
        ids_from_names(images),
    )
    dataset.columns["path"], dataset.is_folder = images, listing is None
    dataset.read_as["layout"] = "Pascal VOC XML", "the names of its folders and files"
    if listing:
        dataset.read_as["split"] = listing.stem, f"{listing} lists its images"
    if bare := [pictures[key] for key in wanted if key not in files]:
        dataset.notes.append(
            f"{len(bare):,} of the images have no file of labels and count as empty, such as {bare[0]}."
        )
    return dataset


def _listing(root: Path, split: str | None) -> Path | None:
    lists = {path.stem.lower(): path for path in (root / "ImageSets" / "Main").glob("*.txt")}
    # "cat_val" is for classifying one class.
    splits = [name for name in lists if "_" not in name or name.rpartition("_")[2] not in lists]
    return lists[one_split(root, splits, split)] if lists or split else None


def _categories(root: Path, annotations: Path, used: list[str]) -> Categories:
    if file := class_file(annotations, root):
        return Categories(distinct(tuple(read_names(file))))
    names = sorted(set(commonest_spellings(used).values()))
    if not names:
        raise ValueError(f"the files in {annotations} hold no objects")
    # A few of VOC's names, such as "cat" and "dog", do not show that the other classes exist.
    return Categories(tuple(names), is_ordered=names == VOC.classes[1:])


def _read(path: Path) -> tuple[list[int], list[Found]]:
    """The image's height and width, 0 where they are not given, and its objects."""
    require_size(path, MAX_LABEL_BYTES)
    if "<!ENTITY" in (text := read_text(path)):
        raise ValueError(f"{path} declares XML entities, which can expand without limit; remove them")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"cannot parse {path}: {error}") from None
    if root.tag != "annotation":
        raise ValueError(f"{path} is not Pascal VOC's XML: expected <annotation>, got <{root.tag}>")
    objects = []
    for number, each in enumerate(root.findall("object"), 1):
        place = f"{path}, object {number}"
        if not (name := each.findtext("name", "").strip()):
            raise ValueError(f"{place} has no <name>")
        corners = [_number(each, f"bndbox/{key}", place) for key in _CORNERS]
        if corners[2] < corners[0] or corners[3] < corners[1]:
            raise ValueError(f"{place}: the box is inverted: {', '.join(_CORNERS)} are {corners}")
        if 0 < max(corners) <= 1 and any(corner % 1 for corner in corners):
            raise ValueError(f"{place}: expected pixels, and {corners} are shares of the image's size")
        objects.append((name, each.findtext("difficult", "").strip().lower() in ("1", "true"), corners))
    keys = ("size/height", "size/width")
    return [int(_number(root, key, path)) if root.findtext(key, "").strip() else 0 for key in keys], objects


def _number(element: ElementTree.Element, key: str, place: object) -> float:
    text = element.findtext(key, "")
    try:
        if abs(number := float(text)) < 1 << 31:
            return number
    except ValueError:
        pass
    raise ValueError(f"{place}: expected a number of pixels in <{key}>, got {text.strip()[:40]!r}")
