"""What the pixels of images and masks are, the size that they are scored at, and data sets' layouts."""

import json
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import toys
from PIL import Image
from PIL.ImageOps import exif_transpose
from sklearn import metrics as sk
from toys import NAMES, arrays, cli, cli_json, paint, read_as, refusal, save_image, supports, write

import graphmetrics as gm

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(3, size=(8, 8), dtype=np.uint8)


def png(path, rows, width, depth, colour_type):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, len(rows), depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def mean_of(name, channels):
    text = (
        f"(float[N, {channels}, 8, 8] x) => (float[N] y) {{ y = ReduceMean<axes=[1, 2, 3], keepdims=0>(x) }}"
    )
    return "eval", toys.model(text), write("data.csv", "path,label", f"{name},1000"), "--task", "regression"


def test_deep_images_keep_their_stored_values_or_are_refused():
    for channels, colour_type in ((3, 2), (4, 6), (2, 4)):
        png("a.png", np.full((8, 8 * channels), 1000, ">u2"), 8, 16, colour_type)
        assert "16 bits" in refusal(*mean_of("a.png", 3))
    Path("a.ppm").write_bytes(b"P6 8 8 4095\n" + np.full(192, 1000, ">u2").tobytes())
    assert "16 bits" in refusal(*mean_of("a.ppm", 3))
    png("a.png", np.full((8, 8), 1000, ">u2"), 8, 16, 0)
    Path("a.pgm").write_bytes(b"P5 8 8 4095\n" + np.full(64, 1000, ">u2").tobytes())
    save_image("a.tif", np.full((8, 8), 1000, np.uint16))
    for name in ("a.png", "a.pgm", "a.tif"):
        assert cli_json(*mean_of(name, 1))["metrics"]["mae"] == 0


@pytest.mark.parametrize(
    "form", ["2 bits", "4 bits", "16 bits", "pgm", "plain pgm", "deep pgm", "tiff", "webp", "bmp"]
)
def test_a_mask_gives_the_ids_that_it_stores(form):
    save_image("data/images/a.png", paint(IDS))
    Path("data/masks").mkdir()
    if "bits" in form:
        depth = int(form.split()[0])
        bits = np.unpackbits(IDS.astype(">u2")[..., None].view("u1"), axis=2)[..., -depth:]
        png("data/masks/a.png", np.packbits(bits.reshape(8, -1), axis=1), 8, depth, 0)
    elif "pgm" in form:
        content = {
            "pgm": b"P5 8 8 2\n" + IDS.tobytes(),
            "plain pgm": b"P2 8 8 20\n" + " ".join(map(str, IDS.ravel())).encode(),
            "deep pgm": b"P5 8 8 1000\n" + IDS.astype(">u2").tobytes(),
        }
        Path("data/masks/a.pgm").write_bytes(content[form])
    else:
        save_image(f"data/masks/a.{form}", IDS, lossless=True)
    assert cli_json("eval", toys.segmenter(), "data")["metrics"]["accuracy"] == 1


def test_masks_whose_ids_cannot_be_told_are_refused():
    save_image("data/images/a.png", paint(IDS))
    optimised = Image.fromarray(IDS)
    optimised.putpalette([2, 2, 2, 0, 0, 0, 1, 1, 1])
    for name, mask, options, cause in [
        ("a.png", optimised, {}, "grey levels"),
        ("a.png", np.dstack([IDS * 0] * 3 + [IDS]), {}, "alpha"),
        ("a.webp", IDS, {"quality": 90}, "lossy WEBP"),
        ("a.tif", IDS, {"save_all": True, "append_images": [Image.fromarray(IDS)]}, "several pages"),
    ]:
        save_image(f"data/masks/{name}", mask, **options)
        assert cause in refusal("eval", toys.segmenter(), "data")
        Path(f"data/masks/{name}").unlink()


@pytest.mark.parametrize("tag", range(2, 9))
@pytest.mark.parametrize("drawn", ["upright", "stored"])
@pytest.mark.parametrize("shape", [(8, 8), (8, 12)])
def test_a_mask_on_a_turned_image(tag, drawn, shape):
    ids, exif = RANDOM.integers(3, size=shape, dtype=np.uint8), Image.Exif()
    exif[0x0112] = tag
    save_image("data/images/a.png", paint(ids), exif=exif)
    save_image("data/masks/a.png", ids, exif=exif)
    arguments = "eval", toys.segmenter(size="H, W"), "data"
    assert cli_json(*arguments)["metrics"]["accuracy"] == 1
    save_image(
        "data/masks/a.png",
        np.asarray(exif_transpose(Image.open("data/masks/a.png"))) if drawn == "upright" else ids,
    )
    if tag > 4 and shape == (8, 12):  # the sizes tell
        assert cli_json(*arguments)["metrics"]["accuracy"] == 1
    else:
        assert "--mask-orientation" in refusal(*arguments)
    assert cli_json(*arguments, "--mask-orientation", drawn)["metrics"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("image", "mask", "masks"),
    [
        ("s.png", "s_mask.png", "data"),
        ("s.png", "s_mask.png", None),
        ("s.jpg", "s.png", "./data/"),
        ("s.png", "truth/s.png", "data/truth"),
        ("a/s.png", "a/s_gt.png", "data"),
    ],
)
def test_masks_among_the_images_are_not_samples(image, mask, masks):
    save_image(f"data/{image}", paint(IDS * 0))
    save_image(f"data/{mask}", IDS)
    report = cli_json("eval", toys.segmenter(), "data", *(["--masks", masks] if masks else []))
    assert (report["samples"], report["correct"]) == (1, (IDS == 0).sum())


def test_no_image_is_its_own_mask():
    save_image("data/s.png", IDS)
    assert "no mask" in refusal("eval", toys.segmenter(), "data", "--masks", "data")
    assert "its own mask" in refusal(
        "eval", toys.segmenter(), write("list.csv", "image,mask", "data/s.png,data/s.png")
    )


def test_white_is_the_second_of_two_classes_and_cannot_be_ignored_away():
    scores, masks = np.zeros((2, 2, 8, 8), "f"), np.stack([IDS > 0, IDS > 1]).astype("u1") * 255
    scores[:, 0] = 1
    assert gm.evaluate(scores, masks).metrics["iou_macro"] == pytest.approx(np.mean(masks == 0) / 2)
    for blind in (scores, scores[:, 1], np.concatenate([scores, scores], 1)):
        with pytest.raises(ValueError, match="one class alone"):
            gm.evaluate(blind, masks, ignore_index=255)
    assert gm.evaluate(scores, masks, label_map="255=ignore").metrics["accuracy"] == 1
    masks[1] //= 255
    data = arrays(preds=scores, y=masks)
    assert "both 1 and 255" in refusal("eval", data)
    for shard in (1, 2):
        cli("eval", data, "--shard", f"{shard}/2", "--state", shard)
    assert "both 1 and 255" in refusal("report", 1, 2)


def resized(scores, size):
    return torch.nn.functional.interpolate(torch.tensor(scores), size, mode="bilinear").numpy()


@pytest.mark.parametrize("size", [(32, 48), (21, 30), (4, 6), (700, 1100)])
@pytest.mark.parametrize("task", ["multiclass", "one-hot", "binary", "multilabel", "regression"])
def test_scores_are_resized_to_the_labels(size, task):
    scores = RANDOM.normal(size=(2, 1 if task in ("binary", "regression") else 3, 8, 12)).astype("f") * 3
    large, labels = resized(scores, size), RANDOM.integers(3, size=(2, *size))
    if task == "regression":
        found = gm.evaluate(scores, labels, task=task).metrics["mae"]
        assert found == pytest.approx(np.abs(large[:, 0] - labels).mean(), rel=1e-6)
        return
    if task in ("multiclass", "one-hot"):
        right = large.argmax(1) == labels
        labels = np.moveaxis(np.eye(3, dtype="u1")[labels], 3, 1) if task == "one-hot" else labels
    else:
        labels = RANDOM.integers(2, size=large.shape)
        right = (large > 0) == labels
    report = gm.evaluate(scores, labels, class_axis=1)
    assert (report.counted, read_as(report)["size scored at"]) == (right.size, "the labels'")
    assert abs(report.correct - right.sum()) <= right.size * 1e-5  # rounding at ties
    assert (
        gm.evaluate(scores, labels, class_axis=1, score_at="output").counted
        == right.size // np.prod(size) * 96
    )


def test_every_kind_of_metric_sees_the_resized_scores():
    scores = RANDOM.normal(size=(2, 4, 100, 100)).astype("f")
    large = resized(scores, (1200, 1200))
    labels = np.where(
        RANDOM.random((2, 1200, 1200)) < 0.5, large.argmax(1), RANDOM.choice([0, 1, 255], (2, 1200, 1200))
    )
    metrics = [
        {"name": "DiceScore", "params": {"aggregation_level": "samplewise"}},
        {"name": "Accuracy", "params": {"top_k": 2}},
        "BrierScore",
    ]
    found, expected = (
        gm.evaluate(each, labels, ignore_index=255, metrics=metrics) for each in (scores, large)
    )
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-5)
    assert found.ignored == expected.ignored
    assert gm.compare(scores, scores, labels, ignore_index=255).similarity["agreement"] == 1


def test_indices_are_resized_by_nearest_neighbour():
    labels = np.asarray(Image.fromarray(IDS).resize((32, 48), Image.Resampling.NEAREST))
    assert gm.evaluate(IDS[None], labels[None]).metrics["accuracy"] == 1


@pytest.mark.parametrize(("options", "seen"), [(["--letterbox"], 64), (["--resize", 8], 32), ([], 64)])
def test_scores_go_back_through_the_images_own_crop_or_padding(options, seen):
    for at, turn in enumerate((np.asarray, np.transpose)):
        ids = turn(np.array([[0, 1, 2, 1]], np.uint8).repeat(32, 0).repeat(16, 1))
        save_image(f"data/images/{at}.png", paint(ids))
        save_image(f"data/masks/{at}.png", ids)
    report = cli_json("eval", toys.segmenter(), "data", "--interpolation", "nearest", *options)
    assert (report["correct"], report["counted"], report["ignored"]) == (2 * 32 * seen, 2 * 32 * seen, 0)


@pytest.mark.slow
def test_150_classes_at_2048_by_1024_take_under_500_mib():
    save_image("data/images/a.png", RANDOM.integers(256, size=(1024, 2048, 3), dtype=np.uint8))
    save_image("data/masks/a.png", RANDOM.integers(150, size=(1024, 2048), dtype=np.uint8))
    text = "(float[1, 3, 512, 1024] x) => (float[1, 150, 128, 256] y) { y = Conv<strides=[4, 4]>(x, kernel) }"
    model = toys.model(text, kernel=RANDOM.normal(size=(150, 3, 1, 1)).astype("f"))
    script = f"""
import graphmetrics as gm
assert gm.evaluate({model!r}, "data", scale=1).counted == 2048 * 1024
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 500 * 1024


@pytest.mark.parametrize("form", ["planes", "last", "binary", "multilabel", "indices"])
@pytest.mark.parametrize("size", [(4, 6), (16, 24), (13, 19)])
def test_an_attached_model_takes_a_target_of_either_size(form, size):
    output, tail, channels = {
        "planes": ("float[N, 5, 4, 6]", "Identity", 5),
        "last": ("float[N, 4, 6, 5]", "Transpose<perm=[0, 2, 3, 1]>", 5),
        "binary": ("float[N, 1, 4, 6]", "Identity", 1),
        "multilabel": ("float[N, 5, 4, 6]", "Sigmoid", 5),
        "indices": ("int64[N, 1, 4, 6]", "ArgMax<axis=1>", 5),
    }[form]
    text = f"(float[N, 3, 16, 24] x) => ({output} y) {{ z = Conv<strides=[4, 4]>(x, kernel) y = {tail}(z) }}"
    model = toys.model(text, kernel=RANDOM.normal(size=(channels, 3, 1, 1)).astype("f"))
    x = RANDOM.normal(size=(3, 3, 16, 24)).astype("f")
    target = RANDOM.integers(2, size=(3, 5, *size) if form == "multilabel" else (3, *size))

    def attached(**options):
        session = onnxruntime.InferenceSession(gm.attach(model, gm.Accuracy(), "out.onnx", **options)[0])
        state = {port.name: np.zeros(port.shape, "i8") for port in session.get_inputs()[2:]}
        return session.run(None, {"x": x, "target": target} | state)[-1]

    assert attached() == pytest.approx(gm.evaluate(model, (x, target)).metrics["accuracy"], abs=1e-12)
    if size != (4, 6):
        with pytest.raises(Exception, match="target"):
            attached(score_at="output")


def by_red(classes):
    """Predicts the class that a pixel's red value names."""
    text = f"""(float[N, 3, 8, 8] x) => (float[N, {classes}, 8, 8] y) {{
        red = Conv(x, pick) gap = Sub(red, ids) size = Abs(gap) y = Neg(size) }}"""
    return toys.model(
        text, pick=np.eye(1, 3, dtype="f")[..., None, None], ids=np.arange(classes, dtype="f")[:, None, None]
    )


def test_pascal_voc():
    for name in ("a", "b", "unsegmented"):
        save_image(f"VOC/JPEGImages/{name}.png", np.dstack([IDS] * 3))
        write(f"VOC/Annotations/{name}.xml", "<annotation/>")
    for name in "ab":
        save_image(f"VOC/SegmentationClass/{name}.png", np.where(np.eye(8), 255, IDS).astype("u1"))
        save_image(f"VOC/SegmentationObject/{name}.png", IDS * 0)
    write("VOC/ImageSets/Segmentation/val.txt", "b")
    write("VOC/ImageSets/Main/val.txt", "unsegmented")
    report = cli_json("eval", by_red(21), "VOC")
    assert (report["samples"], report["correct"], report["ignored"]) == (1, 56, 8)
    assert report["classes"][15]["name"] == "person"
    write("VOC/ImageSets/Segmentation/trainval.txt", "a", "b")
    assert "trainval, val; choose one with --split" in refusal("eval", "model.onnx", "VOC")
    assert cli_json("eval", "model.onnx", "VOC", "--split", "trainval")["samples"] == 2
    assert cli_json("eval", "model.onnx", ".", "--split", "trainval")["samples"] == 2  # as VOCdevkit
    write("VOC/ImageSets/Segmentation/val.txt", "c")
    assert "lists 'c'" in refusal("eval", "model.onnx", "VOC", "--split", "val")


def test_cityscapes():
    ids, scored = (
        np.array([7, 26, 33, 4] * 16, "u1").reshape(8, 8),
        np.array([0, 13, 18, 1] * 16, "u1").reshape(8, 8),
    )
    for split in ("train", "val"):
        save_image(f"city/leftImg8bit/{split}/ulm/ulm_000000_000019_leftImg8bit.png", np.dstack([scored] * 3))
        for kind, mask in (("labelIds", ids), ("color", paint(IDS)), ("instanceIds", ids)):
            save_image(f"city/gtFine/{split}/ulm/ulm_000000_000019_gtFine_{kind}.png", mask)
    assert "--split" in refusal("eval", by_red(19), "city")
    for data in (["city", "--split", "val"], ["city/leftImg8bit/val", "--masks", "city/gtFine/val"]):
        report = cli_json("eval", "model.onnx", *data)
        assert (report["correct"], report["counted"], report["classes"][13]["name"]) == (48, 48, "car")
    assert supports(cli_json("eval", by_red(34), "city", "--split", "val"))[26] == 16
    # Small ids would pass as the indices of a model that has a class for void.
    assert "Cityscapes" in refusal("eval", by_red(20), "city", "--split", "val")


def test_mvtec_ad():
    flaw = (IDS > 1).astype("u1") * 255
    save_image("bottle/train/good/000.png", flaw * 0)
    for defect in ("good", "crack", "hole"):
        save_image(f"bottle/test/{defect}/000.png", flaw * (defect != "good"))
    for defect in ("crack", "hole"):
        save_image(f"bottle/ground_truth/{defect}/000_mask.png", flaw)
    listed = write(
        "bottle/list.csv",
        "image,mask",
        "test/good/000.png,",
        *(f"test/{d}/000.png,ground_truth/{d}/000_mask.png" for d in ("crack", "hole")),
    )
    roots = ["bottle"], ["bottle", "--split", "test"], ["bottle/test"]
    for data in (*roots, ["bottle/test", "--masks", "bottle/ground_truth"], [listed]):
        report = cli_json("eval", toys.brightness(), *data)
        assert (report["samples"], report["metrics"]["accuracy"], supports(report)[1]) == (
            3,
            1,
            2 * (IDS > 1).sum(),
        )
    text = """(float[N, 1, 8, 8] x) => (float[N] y) { m = ReduceMax<axes=[1, 2, 3], keepdims=0>(x)
        z = Sub(m, half) y = Sigmoid(z) }"""
    report = cli_json(
        "eval", toys.model(text, "whole.onnx", half=np.array(127.5, "f")), "bottle", "--slice", "defect"
    )
    assert (supports(report), report["correct"], len(report["slices"]["defect"])) == ([1, 2], 3, 3)
    assert cli_json("eval", "whole.onnx", "bottle", "--label-map", "0=0,*=1")["correct"] == 3
    assert "not a class" in refusal("eval", toys.colours("three.onnx"), "bottle")
    shutil.copytree("bottle", "cable")
    assert "such as bottle" in refusal("eval", "model.onnx", ".")
    Path("bottle/ground_truth/hole/000_mask.png").unlink()
    assert "hole/000.png" in refusal("eval", "model.onnx", "bottle")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("class_dict.csv", ["name,r,g,b", "cat,0,0,255", "ant, 255, 0, 0", "bee,0,255,0", "Void,0,0,0"]),
        ("colors.txt", ["0 0 255\tcat", "255 0 0\tant", "0 255 0\tbee", "0 0 0\t\tVoid"]),
        (
            "labelmap.txt",
            [
                "# label:color_rgb:parts:actions",
                "cat:0,0,255::",
                "ant:255,0,0::",
                "bee:0,255,0::",
                "Void:0,0,0::",
            ],
        ),
        (
            "hex.csv",
            [
                "Colours",
                "id;class;colour",
                "0;cat;#0000FF",
                "1;ant;#ff0000",
                "2;bee;#00ff00",
                "3;Void;#000000",
            ],
        ),
        ("bgr.csv", ["b,g,r,name", "255,0,0,cat", "0,0,255,ant", "0,255,0,bee", "0,0,0,Void"]),
        ("bgr.txt", ["# name b g r", "cat 255 0 0", "ant 0 0 255", "bee 0 255 0", "Void 0 0 0"]),
        (
            "more.csv",
            [
                "name,r,g,b,a,id,note",
                "cat,0,0,255,9,2,x",
                "ant,255,0,0,9,0",
                "bee,0,255,0,9,1",
                "Void,0,0,0,0,3",
            ],
        ),
        ("note.csv", ["hex,name,note", "#0000ff,cat,furry", "#ff0000,ant", "#00ff00,bee", "#000000,Void"]),
        ("a.json", ['{"cat": [0, 0, 255], "ant": "#ff0000", "bee": [0, 255, 0], "Void": [0, 0, 0]}']),
    ],
)
def test_colour_masks_with_a_table_of_colours(name, lines):
    save_image("data/images/a.png", paint(IDS))
    save_image("data/masks/a.png", paint(IDS) * (1 - np.eye(8, dtype="u1"))[..., None])
    arguments = "eval", toys.segmenter(), "data", "--mask-colors", write(name, *lines)
    assert "--mask-colors" in refusal(*arguments[:3])
    assert "'Void'" in refusal(*arguments)
    report = cli_json(*arguments, "--label-map", "Void=ignore")
    assert (report["correct"], report["counted"]) == (56, 56)
    save_image("data/masks/a.png", paint(IDS) // 2)
    assert "the table lacks" in refusal(*arguments)


def test_a_table_of_colours_is_the_class_list_only_if_given_as_that_too():
    save_image("data/images/a.png", paint(IDS))
    save_image("data/masks/a.png", paint(IDS))
    table = write("colors.csv", "ant,255,0,0", "bee,0,255,0", "cat,0,0,255")
    arguments = "eval", toys.segmenter(names=None), "data", "--mask-colors", table
    assert "--classes" in refusal(*arguments)
    assert cli_json(*arguments, "--classes", table)["correct"] == 64
    for header in ("id,name,r,g,b", ""):
        write(table, header, "2,cat,0,0,255", "0,ant,255,0,0", "1,bee,0,255,0")
        assert cli_json(*arguments, "--classes", table)["correct"] == 64


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv"])
def test_hugging_faces_metadata(name):
    for split in ("train", "test"):
        for at in range(3):
            save_image(f"set/{split}/batch/{at}.png", paint(np.full((8, 8), at)))
        records = [{"file_name": f"batch/{at}.png", "label": NAMES[at], "text": f"no. {at}"} for at in (2, 0)]
        lines = (
            map(json.dumps, records)
            if name.endswith("l")
            else map(",".join, [records[0], *(r.values() for r in records)])
        )
        write(f"set/{split}/{name}", *lines)
    assert "--split" in refusal("eval", toys.colours(), "set")
    for data in (["set/test"], ["set", "--split", "test"], [f"set/test/{name}"]):
        assert supports(cli_json("eval", "model.onnx", *data)) == [1, 0, 1]


def test_small_objects_are_not_scored_away():
    ids = (RANDOM.random((32, 32)) < 0.2).astype("u1")
    scores = np.stack([1 - ids[2::4, 2::4], ids[2::4, 2::4]])[None].astype("f")
    expected = sk.jaccard_score(ids.ravel(), resized(scores, (32, 32)).argmax(1).ravel(), average="macro")
    assert gm.evaluate(scores, ids[None]).metrics["iou_macro"] == pytest.approx(expected)
    assert gm.evaluate(scores, ids[None], score_at="output").metrics["iou_macro"] == 1


@pytest.mark.parametrize(
    ("image", "mask"), [("images/{}/a.png", "annotations/{}/a.png"), ("{}/a.png", "{}_labels/a_L.png")]
)
def test_splits_as_ade20k_and_camvid_have_them(image, mask):
    for split, ids in (("train", IDS * 0), ("val", IDS)):
        save_image(f"set/{image.format(split)}", paint(IDS))
        save_image(f"set/{mask.format(split)}", ids)
    report = cli_json("eval", toys.segmenter(), "set", "--split", "val")
    assert (report["samples"], report["correct"]) == (1, 64)


def test_a_tiff_of_several_pages_is_refused():
    save_image("a.tif", IDS, save_all=True, append_images=[Image.fromarray(IDS)])
    assert "several pages" in refusal(*mean_of("a.tif", 1))
