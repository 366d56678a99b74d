"""Labelled boxes in each layout, and saved detections."""

import json
import subprocess
import sys

import detectors
import numpy as np
import pytest
from detectors import IDS, NAMES, SCENES, coco_results, coco_truths, write_coco, write_voc, write_yolo
from PIL import Image

from graphmetrics.data import coco, objects
from graphmetrics.data.annotations import open_objects
from graphmetrics.data.categories import match_classes
from graphmetrics.data.images import ORIENTATION, read_image
from graphmetrics.data.objects import Categories, turn_upright
from graphmetrics.data.preprocessing import Frame
from graphmetrics.data.results import open_results

PAINTED = [[(NAMES[label], *box) for label, *box, _ in found] for _, _, found in SCENES.values()]
COCO_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))


def listed(column):
    rows = column.read(0, len(column))
    return [
        [(column.names[o["labels"]], *o["boxes"].round(6)) for o in row[row["labels"] >= 0]] for row in rows
    ]


def saved(path, value):
    path.write_text(json.dumps(value))
    return path


@pytest.fixture
def dataset(tmp_path):
    return open_objects(saved(tmp_path / "truths.json", coco_truths()))


def roboflow_yolo(folder):
    write_yolo(folder / "valid"), write_yolo(folder / "train", {"1": (8, 8, [])})
    text = f"train: ../train/images\nval: ../valid/images\nnames: {NAMES}\ndownload: touch {folder}/ran\n"
    (folder / "data.yaml").write_text(text)
    return folder


def roboflow_coco(folder):
    detectors.paint(folder / "test")
    saved(folder / "test" / "_annotations.coco.json", coco_truths())
    return folder


def yolo_by_list(folder):
    config = write_yolo(folder, split="val")
    (folder / "val.txt").write_text("".join(f"./images/val/{name}.png\r\n" for name in SCENES))
    config.write_text("path: /elsewhere/set\nval: val.txt\ntest:\nnames:\n  0: red\n  1: green\n  2: blue\n")
    return config


def voc_devkit(folder):
    root = write_voc(folder / "VOC2007", SCENES | {"0001": SCENES["0011"]})
    (root / "ImageSets" / "Main").mkdir(parents=True)
    for name in ("test", "red_test"):
        (root / "ImageSets" / "Main" / f"{name}.txt").write_text("\n".join(SCENES))
    return folder


@pytest.mark.parametrize(
    "write",
    [
        write_coco,
        write_yolo,
        lambda f: write_yolo(f, split="val"),
        write_voc,
        roboflow_yolo,
        roboflow_coco,
        yolo_by_list,
        voc_devkit,
    ],
)
def test_every_layout_gives_the_same_objects(write, tmp_path):
    dataset = open_objects(write(tmp_path), images=tmp_path / "images" if write is write_coco else None)
    column = dataset.columns["objects"]
    assert listed(column) == PAINTED
    assert column.read(0, 1)["area"][0].tolist() == pytest.approx([1200, 2600])
    assert dataset.columns["image_id"].values.tolist() == [11, 12, 13, 14, 15]
    assert dataset.columns["size"].values.tolist() == [[h, w] for h, w, _ in SCENES.values()]
    assert [dataset.images.path(row).stem for row in range(5)] == list(SCENES)
    assert column.hashes(0, 5) == column.hashes(0, 2) + column.hashes(2, 5)
    assert len(set(column.hashes(0, 5))) == 5
    assert column.read(2, 3).shape == (1, 0)
    assert not (tmp_path / "ran").exists()


def test_other_data_is_left_alone_and_imports_no_reader(tmp_path):
    detectors.paint(tmp_path / "a" / "images"), detectors.paint(tmp_path / "a" / "labels")
    (
        detectors.paint(tmp_path / "b" / "train" / "cat"),
        detectors.paint(write_voc(tmp_path / "c") / "SegmentationClass"),
    )
    script = f"""
import sys
from graphmetrics.data.annotations import open_objects
assert [open_objects({str(tmp_path)!r} + name) for name in ("/a", "/b", "/c")] == [None] * 3
assert not {{"msgspec", "PIL", "xml", "yaml"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert listed(open_objects(tmp_path / "c", detection=True).columns["objects"]) == PAINTED


def test_coco_keeps_its_areas_crowds_and_keys_of_images(tmp_path):
    truths = coco_truths()
    truths["annotations"][0] |= {"area": 7.5, "iscrowd": True}
    del truths["annotations"][1]["area"]
    (path := tmp_path / "t.json").write_text(
        json.dumps(truths | {"info": float("nan")}), encoding="utf-8-sig"
    )
    dataset = open_objects(path)
    assert dataset.columns["objects"].read(0, 1)[["area", "iscrowd"]].tolist() == [[(7.5, 1), (2600, 0)]]
    assert dataset.columns["wide"].values.tolist() == ["True", "False", "False", "False", "True"]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"bbox": [1, 1, float("nan"), 1]}, r"entry 2 \(id 2\): its boxes must be finite"),
        ("annotations", {"bbox": [9, 9, -2, 1]}, "entry 2 .*inverted"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotations entry 2 bbox: expected `array` of length 4"),
        ("annotations", {"image_id": 99}, "entry 2 .*image_id 99"),
        ("annotations", {"category_id": 2}, "entry 2 .*category_id 2"),
        ("annotations", {"id": 0}, "2 annotations have the id 0"),
        ("images", {"id": 11}, "2 images have the id 11"),
        ("images", {"width": "wide"}, "images entry 2: expected pixels"),
        ("categories", {"id": 1}, "2 categories have the id 1"),
    ],
)
def test_a_fault_in_coco_truths_names_its_place(key, change, message, tmp_path):
    truths = coco_truths()
    truths[key][2] |= change
    with pytest.raises(ValueError, match=rf"t\.json.*{message}"):
        open_objects(saved(tmp_path / "t.json", truths))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .5 .5 .2", "expected numbers"),
        ("0 .5 .5 .2 .2 .9", "expected numbers"),
        ("red .5 .5 .2 .2", "expected numbers"),
        ("3 .5 .5 .2 .2", "class from 0 to 2"),
        ("0 .5 .5 -.2 .2", "inverted"),
        ("0 .5 nan .2 .2", "got nan"),
        ("0 30 30 10 10", "shares"),
    ],
)
def test_a_malformed_line_is_named(line, message, tmp_path):
    (write_yolo(tmp_path) / "labels" / "0012.txt").write_text(f"\n{line}\n")
    with pytest.raises(ValueError, match=rf"0012\.txt, line 2: .*{message}"):
        open_objects(tmp_path)


def test_yolo_takes_polygons_and_images_with_no_file_but_no_orphans(tmp_path):
    labels = write_yolo(tmp_path) / "labels"
    (labels / "0013.txt").write_text("1.0\t.25 .5 .75 .5 .5 1\r\n", encoding="utf-8-sig")
    (labels / "0012.txt").unlink()
    assert listed(open_objects(tmp_path).columns["objects"])[1:3] == [[], [("green", 16, 32, 32, 32)]]
    (labels / "0099.txt").touch()
    with pytest.raises(ValueError, match=r"0099\.txt has no image"):
        open_objects(tmp_path)


def test_voc_ignores_difficult_objects_and_refuses_faults(tmp_path):
    path = write_voc(tmp_path) / "Annotations" / "0012.xml"
    path.write_text((text := path.read_text()).replace("<difficult>0", "<difficult>1"))
    assert open_objects(tmp_path).columns["objects"].read(1, 2)["iscrowd"].tolist() == [[1]]
    for faulty, message in [
        (text.replace("<xmax>80", "<xmax>8"), "object 1: the box is inverted"),
        (text.replace("<xmax>80", "<xmax>NaN"), "object 1: .*xmax"),
        (text[:-3], "line 3"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + text, "entities"),
    ]:
        path.write_text(faulty)
        with pytest.raises(ValueError, match=rf"0012\.xml.*{message}"):
            open_objects(tmp_path)


def test_results_come_in_the_order_of_the_images(dataset, tmp_path):
    results = sorted(coco_results(), key=lambda each: -each["image_id"])
    own = {
        "images": [{"id": int(name) + 1, "file_name": f"{name}.png"} for name in SCENES],
        "categories": [{"id": -each, "name": name.title()} for each, name in zip(IDS, NAMES, strict=True)],
        "annotations": [
            r | {"image_id": r["image_id"] + 1, "category_id": -r["category_id"]} for r in results
        ],
    }
    arrays = [each | {"bbox": np.array(each["bbox"]), "score": np.float32(0.5)} for each in results]
    for given in (results, arrays, saved(tmp_path / "r.json", results), saved(tmp_path / "own.json", own)):
        assert listed(open_results(given, dataset)) == PAINTED
    assert listed(open_results(saved(tmp_path / "r.json", []), dataset)) == [[]] * 5
    indexed = [r | {"category_id": IDS.index(r["category_id"])} for r in results]
    assert listed(open_results(indexed, dataset, names=NAMES)) == PAINTED
    by_stem = [r | {"image_id": f"{r['image_id']:04}"} for r in indexed]
    assert listed(open_results(by_stem, open_objects(write_yolo(tmp_path / "yolo")))) == PAINTED


@pytest.mark.parametrize("note", ["", '"}, {"', [{}, {}]])
def test_a_long_list_is_read_in_pieces_whatever_it_holds(note, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "_PIECE_BYTES", 100)
    results = [{"note": note} | each for each in coco_results()]
    assert listed(open_results(saved(tmp_path / "r.json", results), dataset)) == PAINTED


def corners(x, y, w, h):
    return [x, y, x + w, y + h]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda at, r: {"score": np.nan} if at == 5 else {}, "entry 5: its scores must be finite"),
        (lambda at, r: {"score": None} if at == 5 else {}, "entry 5 score: expected `float`"),
        (lambda at, r: {"bbox": [5, 5, 1, -1]} if at == 5 else {}, "entry 5: the box is inverted"),
        (lambda at, r: {"image_id": 3} if at == 5 else {}, "entry 5: its image_id 3 is not"),
        (lambda at, r: {"category_id": IDS.index(r["category_id"])}, "entry 0: .*indices from 0 to 2"),
        (lambda at, r: {"category_id": r["category_id"] + 1}, "--label-offset 1"),
        (lambda at, r: {"bbox": corners(*r["bbox"])}, "look like corners"),
        (lambda at, r: {"bbox": [each / 128 for each in r["bbox"]]}, "look like shares"),
    ],
)
def test_a_fault_in_results_names_its_place(change, message, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "_PIECE_BYTES", 100)
    results = [each | change(at, each) for at, each in enumerate(coco_results())]
    with pytest.raises(ValueError, match=rf"r\.json, .*{message}"):
        open_results(saved(tmp_path / "r.json", results), dataset)


def test_indices_that_are_all_ids_too_are_found_out(tmp_path):
    truths = {
        "images": [{"id": at} for at in range(10)],
        "categories": [{"id": each} for each in COCO_IDS],
        "annotations": [{"image_id": n, "category_id": n + 2, "bbox": [1, 1, 9, 9]} for n in range(10)],
    }
    dataset = open_objects(saved(tmp_path / "t.json", truths))
    results = [each | {"category_id": each["category_id"] - 1, "score": 1} for each in truths["annotations"]]
    with pytest.raises(ValueError, match="indices from 0 to 79"):
        open_results(results, dataset)
    assert open_results(results, dataset, offset=-1).read(0, 2)["labels"].tolist() == [[1], [2]]
    assert open_results(results, dataset, offset=0).read(0, 2)["labels"].tolist() == [[0], [1]]


def test_masks_and_keypoints_are_read_where_asked_for(tmp_path):
    truths, shapes = coco_truths(), {"segmentation": [[1, 1, 5, 1, 5, 5]], "keypoints": [1, 2, 2, 3, 4, 0]}
    truths["annotations"] = [each | shapes for each in truths["annotations"]]
    results = [{"image_id": 12, "category_id": 3, "score": 0.5} | shapes]
    for iou_type, key, value in (
        ("segm", "masks", shapes["segmentation"]),
        ("keypoints", "keypoints", [[1, 2, 2], [3, 4, 0]]),
    ):
        dataset = open_objects(saved(tmp_path / "t.json", truths), iou_type=iou_type)
        for column in (dataset.columns["objects"], open_results(results, dataset)):
            assert column.read(0, 5)[key][1].tolist()[0] == value
            assert column.fingerprint(0, 5) != column.fingerprint(2, 5)
    with pytest.raises(ValueError, match=r"entry 0: .*`bbox`; --iou-type"):
        open_results(results, open_objects(tmp_path / "t.json"))


def test_the_limits_are_held(dataset, tmp_path):
    with pytest.raises(ValueError, match="20,001 boxes, over the limit of 20,000"):
        open_results(coco_results()[:1] * 20_001, dataset)
    with (tmp_path / "r.json").open("wb") as file:
        file.truncate(objects.MAX_JSON_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit of 2,048"):
        open_results(tmp_path / "r.json", dataset)


@pytest.mark.parametrize("tag", range(2, 9))
def test_boxes_on_the_stored_image_turn_with_it(tag, tmp_path):
    path = write_coco(tmp_path, {"1": (40, 60, [(0, 5, 8, 20, 10, 255)])})
    (exif := Image.Exif())[0x0112] = tag
    Image.open(tmp_path / "images/1.png").save(tmp_path / "images/1.png", exif=exif)
    image, dataset = read_image(tmp_path / "images/1.png"), open_objects(path, images=tmp_path / "images")
    frames = [Frame(image.size[::-1], orientation=image.info[ORIENTATION])]
    rows = dataset.columns["objects"].read(0, 1)
    if tag < 5:
        with pytest.raises(ValueError, match="stored or upright"):
            turn_upright(dataset, 0, rows, frames)
    turned = turn_upright(dataset, 0, rows, frames, "stored" if tag < 5 else None)
    assert corners(*turned["boxes"][0, 0]) == list(image.getbbox())
    with pytest.raises(ValueError, match="the labels are for an image 60 wide and 40 high"):
        turn_upright(dataset, 0, rows, [Frame((20, 30))])
    (tmp_path / "labels").mkdir(), (tmp_path / "labels/1.txt").touch()
    assert open_objects(tmp_path).columns["size"].values.tolist() == [list(image.size[::-1])]


COCO = Categories(tuple(f"{each}th" for each in COCO_IDS), COCO_IDS)
COLOURS = Categories(tuple(NAMES))


@pytest.mark.parametrize(
    ("categories", "given", "wanted"),
    [
        (COLOURS, {"count": 4, "names": ["Blue", "pink", "red", "green"]}, {0: 2, 1: -1, 2: 0, 3: 1}),
        (COLOURS, {"count": 1, "names": ["green"]}, {0: 1}),
        (COLOURS, {"count": 3, "names": ["class0", "class1", "class2"]}, {0: 0, 2: 2}),
        (COLOURS, {"count": 4, "offset": 1}, {0: -1, 1: 0, 3: 2}),
        (COLOURS, {"count": 4, "offset": 1, "names": NAMES[::-1]}, {0: -1, 1: 2, 3: 0}),
        (COLOURS, {"count": None, "seen": [0]}, {0: 0, 2: 2}),
        (COLOURS, {"count": None, "seen": [1, 2]}, "--label-offset 0 or 1"),
        (COCO, {"count": 80}, {0: 0, 79: 79}),
        (COCO, {"count": 91}, {0: -1, 12: -1, 13: 11, 90: 79}),
        (COCO, {"count": 90, "offset": -1}, {0: 0, 89: 79}),
        (COCO, {"count": 81, "offset": 1}, {1: 0, 80: 79}),
        (COCO, {"count": None, "seen": [0, 5]}, {79: 79}),
        (COCO, {"count": None, "seen": [1, 85]}, {90: 79}),
        (COCO, {"count": None, "seen": [1, 12]}, "--classes"),
        (COCO, {"count": 81}, "--classes.*--label-offset"),
        (COLOURS, {"count": 3, "names": ["red", "green", "navy"]}, "'blue'.*'navy'.*--classes"),
        (COLOURS, {"count": 3, "offset": 1}, "'blue' is number 3"),
        (Categories(tuple(NAMES), is_ordered=False), {"count": 3}, "in no order.*--classes"),
    ],
)
def test_classes_match_by_name_or_by_a_count_that_fits_one_way(categories, given, wanted):
    if isinstance(wanted, str):
        with pytest.raises(ValueError, match=wanted):
            match_classes(categories, **given)
    else:
        table, _ = match_classes(categories, **given)
        assert {at: table[at] for at in wanted} == wanted
