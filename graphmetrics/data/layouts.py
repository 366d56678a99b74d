"""A folder as a data set. Public data sets are known by their folders' names, and read by their specs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from graphmetrics.data.columns import Column, Files, MaskSpec, Text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.folders import list_images, masks_beside, match_masks, stem
from graphmetrics.data.manifests import open_manifest
from graphmetrics.data.text import read_text
from graphmetrics.options import suggestion

_IMAGE_FOLDERS = ("images", "image", "imgs", "img")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")
_METADATA = ("metadata.jsonl", "metadata.csv")

_VOC_CLASSES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
    motorbike person pottedplant sheep sofa train tvmonitor"""
# The classes that the benchmark scores, by their ids in `labelIds` files. All other ids are void.
_CITYSCAPES_CLASSES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
VOC = MaskSpec("Pascal VOC", _VOC_CLASSES.split(), void=255)
_CITYSCAPES = {
    "labelIds": MaskSpec("Cityscapes", [*_CITYSCAPES_CLASSES.values()], ids=[*_CITYSCAPES_CLASSES]),
    "labelTrainIds": MaskSpec("Cityscapes", [*_CITYSCAPES_CLASSES.values()], void=255),
}


def open_folder(folder: Path, masks: Sequence[Path], *, by_class: bool, split: str | None) -> Dataset:
    """`masks` are the folders that the user names as labels."""
    inner = _folders_in(folder)
    described = {name: path for name, path in inner.items() if _metadata(path)}
    roots = sorted(
        path for path in inner.values() if (path / "SegmentationClass").is_dir() or _is_mvtec(path)
    )
    pictures = [inner[name] for name in _IMAGE_FOLDERS if name in inner]
    if {"jpegimages", "segmentationclass"} <= inner.keys():
        layout, dataset = "Pascal VOC", _voc(inner, masks, split)
    elif {"leftimg8bit", "gtfine"} <= inner.keys():
        splits = _folders_in(inner["leftimg8bit"])
        images = splits[one_split(folder, splits, split)]
        layout, dataset = "Cityscapes", _with_masks(images, masks or [inner["gtfine"] / images.name])
    elif described and not _metadata(folder):
        chosen = described[one_split(folder, described, split)]
        return open_folder(chosen, masks, by_class=by_class, split=None)
    elif roots and (split or "").lower() not in inner:  # VOCdevkit, or MVTec AD's categories
        if len(roots) > 1:
            raise ValueError(f"{folder} holds {len(roots)} data sets; give one of them, such as {roots[0]}")
        return open_folder(roots[0], masks, by_class=by_class, split=split)
    elif _is_mvtec(folder) and (split or "test").lower() == "test" and not _metadata(folder):
        layout, dataset = "MVTec AD", _with_masks(folder / "test", masks or [folder / "ground_truth"])
        assert dataset.images is not None
        defects = [name.partition("/")[0] for name in dataset.images.values]
        dataset.columns["defect"] = Text(dataset.source, defects)
        # Unlike 0 and 1, these fit no model of more than two classes.
        dataset.columns["label"] = Text(dataset.source, [str(name != "good") for name in defects])
    elif split is not None and split.lower() not in inner and len(pictures) == 1:  # images/val, masks/val
        splits = _folders_in(pictures[0])
        images = splits[one_split(pictures[0], splits, split)]
        inner = {key: path / images.name for key, path in inner.items()}
        layout, dataset = _plain(images, inner, masks, by_class)
    elif split is not None:
        images, labels = inner[one_split(folder, inner, split)], inner.get(f"{split.lower()}_labels")
        if not (by_class and labels and list_images(labels)[0]):
            return open_folder(images, masks, by_class=by_class, split=None)
        layout, dataset = "CamVid", _with_masks(images, [labels])
    elif metadata := _metadata(folder):
        layout, dataset = f"Hugging Face's {metadata.name}", open_manifest(metadata)
    else:
        layout, dataset = _plain(folder, inner, masks, by_class)
        real = folder.resolve()
        if by_class and dataset.images is not None and real.name == "test" and _is_mvtec(real.parent):
            dataset.columns["mask"] = masks_of(dataset.images, real.parent / "ground_truth")
    dataset.source = str(folder)
    dataset.read_as = {"layout": (layout, "the names of its folders and files")} | dataset.read_as
    return dataset


def _folders_in(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}


def _is_mvtec(folder: Path) -> bool:
    return (folder / "test" / "good").is_dir() and (folder / "ground_truth").is_dir()


def masks_of(images: Files, folder: Path) -> Files:
    """The mask of each image in `folder`, with what the layout's spec says of their values."""
    stems = list(map(stem, images.values))
    if all(name.endswith("_leftImg8bit") for name in stems):
        kinds = {stem(name).rpartition("_")[2] for name in list_images(folder)[0]}
        if kind := next((kind for kind in _CITYSCAPES if kind in kinds), None):
            wanted = [f"{name.removesuffix('leftImg8bit')}gtFine_{kind}" for name in stems]
            masks = match_masks(images, folder, wanted)
            masks.spec = _CITYSCAPES[kind]
            return masks
    if folder.resolve().name == "ground_truth" and not (folder / "good").exists():  # MVTec AD
        good = [(images.folder.resolve() / name).parent.name == "good" for name in stems]
        return match_masks(images, folder, [None if g else name for g, name in zip(good, stems, strict=True)])
    if (folder / f"{stems[0]}_L.png").is_file() and not (folder / f"{stems[0]}.png").exists():  # CamVid
        return match_masks(images, folder, [f"{name}_L" for name in stems])
    masks = match_masks(images, folder)
    masks.spec = VOC if folder.resolve().name.startswith("SegmentationClass") else None
    return masks


def _metadata(folder: Path) -> Path | None:
    """Hugging Face's image folders name their files in a column `file_name`."""
    files = (folder / name for name in _METADATA if (folder / name).is_file())
    return next((file for file in files if "file_name" in read_text(file).partition("\n")[0]), None)


def one_split(folder: Path, splits: Iterable[str], wanted: str | None) -> str:
    names = sorted(splits)
    if wanted is not None and wanted.lower() not in names:
        raise ValueError(f"{folder} has no split {wanted!r}. {suggestion(wanted, names)}")
    if wanted is None and len(names) != 1:
        raise ValueError(f"{folder} has the splits {', '.join(names) or '(none)'}; choose one with --split")
    return names[0] if wanted is None else wanted.lower()


def _voc(inner: dict[str, Path], masks: Sequence[Path], split: str | None) -> Dataset:
    images, masks = inner["jpegimages"], masks or [inner["segmentationclass"]]
    folder = inner.get("imagesets", images.parent / "ImageSets") / "Segmentation"
    lists = {path.stem.lower(): path for path in folder.glob("*.txt")}
    if not lists and split is None:
        return _with_masks(images, masks)
    listing = lists[one_split(images.parent, lists, split)]
    wanted = dict.fromkeys(line.strip() for line in read_text(listing).splitlines() if line.strip())
    found = {stem(name): name for name in list_images(images)[0]}
    if missing := next((name for name in wanted if name not in found), None):
        raise ValueError(f"{listing} lists {missing!r}, which is not in {images}")
    dataset = _with_masks(images, masks, [found[name] for name in wanted])
    dataset.read_as["split"] = listing.stem, f"{listing} lists its images"
    dataset.is_folder = False
    return dataset


def _plain(
    folder: Path, inner: dict[str, Path], masks: Sequence[Path], by_class: bool
) -> tuple[str, Dataset]:
    images, labels = (
        [inner[name] for name in names if name in inner and inner[name].is_dir()]
        for names in (_IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    if len(images) == 1 and (labels or masks):
        if not masks and len(labels := [path for path in labels if list_images(path)[0]] or labels[:1]) > 1:
            raise ValueError(f"the masks may be in {labels[0]} or in {labels[1]}; choose with --masks")
        return "images and masks", _with_masks(images[0], masks or labels)
    names, others = list_images(folder)
    for path in masks:
        if path.resolve() == folder.resolve():
            beside = masks_beside(names, twins=True)
            names = [name for name in names if name not in beside]
        elif path.resolve().is_relative_to(folder.resolve()):
            inside = f"{path.resolve().relative_to(folder.resolve()).as_posix()}/"
            names = [name for name in names if not name.startswith(inside)]
    beside = set() if masks else masks_beside(names, twins=False)
    # A few such names may be photographs, but not one for every other file.
    paired = 2 * len(beside) >= len(names) > 0
    names = [name for name in names if name not in beside] if paired else names
    dataset = _with_masks(folder, [], names, others)
    assert dataset.images is not None
    if paired:
        dataset.columns["mask"] = masks_of(dataset.images, folder)
    if not (by_class and any("/" in name for name in names)):
        return "images and masks" if paired or masks else "images", dataset
    if stray := next((name for name in names if "/" not in name), None):
        raise ValueError(f"{folder / stray} lies outside the class folders; move it into one, or remove it")
    dataset.columns["label"] = Text(str(folder), [name.partition("/")[0] for name in names])
    return "class folders", dataset


def _with_masks(
    folder: Path, masks: Sequence[Path], names: list[str] | None = None, others: Sequence[str] = ()
) -> Dataset:
    if names is None:
        names, others = list_images(folder)
    if not names:
        raise ValueError(f"the data set {folder} is empty: it holds no images")
    images = Files(str(folder), folder, names)
    columns: dict[str, Column] = {"path": images}
    if len(masks) == 1:
        columns["mask"] = masks_of(images, masks[0])
    notes = [f"Passed over {len(others):,} files that are not images, such as {others[0]}."] if others else []
    return Dataset(str(folder), columns, is_folder=True, notes=notes)
