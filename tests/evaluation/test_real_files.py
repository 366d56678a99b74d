"""Data as people keep it, and what is said when it is wrong."""

import io
import json
import shutil
import struct
import tarfile
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import toys
from PIL import Image
from toys import NAMES, cli, cli_json, paint, refusal, save_image, supports

from graphmetrics.evaluation.batches import ahead


def test_a_missing_class_folder_does_not_shift_the_others():
    report = cli_json("eval", toys.colours(), toys.class_folders({"ant": 2, "cat": 3}))
    assert (report["metrics"]["accuracy"], supports(report)) == (1, [2, 0, 3])


def test_folders_are_never_matched_by_position():
    data = toys.class_folders({"ant": 1, "bee": 1, "cat": 1})
    model = toys.colours(names=None, mix=np.eye(3)[:, [2, 0, 1]])
    assert "--classes" in refusal("eval", model, data)
    assert cli_json("eval", model, data, "--classes", "Cat,ANT,bee")["metrics"]["accuracy"] == 1


def test_integer_folders_are_indices():
    toys.class_folders({"ant": 1, "cat": 2})
    Path("data/ant").rename("data/00")
    Path("data/cat").rename("data/2")
    report = cli_json("eval", toys.colours(), "data")
    assert (report["metrics"]["accuracy"], supports(report)) == (1, [1, 0, 2])
    assert "--label-kind" in refusal("eval", "model.onnx", "data", "--classes", "2,1,0")
    assert supports(
        cli_json("eval", "model.onnx", "data", "--classes", "2,1,0", "--label-kind", "names")
    ) == [2, 0, 1]


def test_a_background_output_asks_for_the_offset():
    model, data = toys.colours(names=None, mix=np.eye(3, 4, 1)), toys.class_folders({"ant": 1, "cat": 2})
    Path("classes.txt").write_text("\n".join(NAMES))
    message = refusal("eval", model, data, "--classes", "classes.txt")
    assert all(part in message for part in ("4 classes", "names 3", "--label-offset 1"))
    report = cli_json("eval", model, data, "--classes", "classes.txt", "--label-offset", 1)
    assert (report["metrics"]["accuracy"], supports(report)) == (1, [0, 1, 0, 2])
    np.savez("data.npz", x=paint(np.arange(3).reshape(3, 1, 1) * np.ones((8, 8), int)), y=[0, 255, 2])
    report = cli_json("eval", model, "data.npz", "--label-offset", 1, "--ignore-index", 255)
    assert (report["correct"], report["ignored"]) == (2, 1)


def test_a_background_output_is_noticed_in_the_models_own_names_too():
    model, data = toys.colours(mix=np.eye(3, 4, 1)), toys.class_folders({"cat": 2})
    assert "--label-offset 1" in refusal("eval", model, data)
    assert cli_json("eval", model, data, "--label-offset", 1)["correct"] == 2


def test_the_next_block_is_read_while_this_one_is_in_use():
    begun = [threading.Event() for _ in range(50)]
    blocks = ahead(lambda at: begun[at].set(), range(50), decodes=True)
    assert next(blocks)[0] == 0
    assert begun[1].wait(30)
    assert not begun[20].is_set()
    assert [at for at, _ in blocks] == list(range(1, 50))


def test_an_offset_does_not_turn_a_class_into_the_ignored_label():
    np.savez("data.npz", preds=np.eye(3, dtype="f")[[2, 0, 1, 2]], y=[0, 1, 2, 3])
    report = cli_json("eval", "data.npz", "--label-offset", -1, "--ignore-index", 0)
    assert (supports(report), report["correct"], report["ignored"]) == ([1, 1, 1], 3, 1)


def test_palette_masks_give_their_ids_and_are_resized_by_nearest_neighbour():
    random = np.random.default_rng(0)
    expected = np.zeros(12, int)
    for at, size in enumerate([(16, 16), (21, 13), (5, 9)]):
        mask = Image.fromarray(random.integers(12, size=size, dtype=np.uint8))
        mask.putpalette(random.integers(256, size=768).tolist())
        save_image(f"data/masks/{at}.png", mask)
        save_image(f"data/images/{at}.jpg", np.zeros((*size, 3), np.uint8))
        expected += np.bincount(np.ravel(mask.resize((8, 8), Image.Resampling.NEAREST)), minlength=12)
    text = "(float[N, 3, 8, 8] x) => (float[N, 12, 8, 8] y) { y = Concat<axis=1>(x, x, x, x) }"
    assert supports(cli_json("eval", toys.model(text), "data", "--score-at", "output")) == expected.tolist()


@pytest.mark.parametrize(
    ("size", "options", "ignored"),
    [
        ("8, 8", ["--resize", 8], 0),
        ("8, 8", ["--letterbox"], 64),
        ("8, 8", ["--crop", 8], 0),
        ("8, 8", [], 0),
        ("H, W", [], 0),
    ],
)
def test_masks_follow_their_images(size, options, ignored):
    for at, shape in enumerate([(4, 8), (8, 4)]):
        ids = np.random.default_rng(at).integers(3, size=shape, dtype=np.uint8).repeat(4, 0).repeat(4, 1)
        save_image(f"pictures/{at}.png", paint(ids))
        save_image(f"truth/{at}_mask.png", ids)
    report = cli_json(
        "eval",
        toys.segmenter(size=size),
        "pictures",
        "--masks",
        "truth",
        "--interpolation",
        "nearest",
        "--score-at",
        "output",
        *options,
    )
    assert (report["metrics"]["accuracy"], report["samples"], report["ignored"]) == (1, 2, ignored)


def test_binary_masks():
    ids = np.arange(64, dtype=np.uint8).reshape(8, 8) % 9
    save_image("data/images/a.png", (ids > 0).astype(np.uint8) * 255)
    model = toys.brightness()
    for mask in ((ids > 0).astype(np.uint8) * 255, (ids > 0).astype(np.uint8), ids > 0):
        save_image("data/masks/a.png", mask)
        report = cli_json("eval", model, "data")
        assert (report["task"], report["metrics"]["iou"], supports(report)) == ("binary", 1, [8, 56])
    save_image("data/masks/a.png", ids)
    message = refusal("eval", model, "data")
    assert "--label-map" in message
    assert "a.png" in message
    assert cli_json("eval", model, "data", "--label-map", "0=0,*=1")["metrics"]["iou"] == 1
    save_image("data/masks/a.png", np.where(ids == 8, 255, ids > 0).astype(np.uint8))
    assert "--ignore-index 255" in refusal("eval", model, "data")
    assert cli_json("eval", model, "data", "--ignore-index", 255)["ignored"] == 7


def test_masks_that_cannot_be_right_are_refused():
    model, ids = toys.segmenter(), np.zeros((16, 32), np.uint8)
    save_image("data/images/a.png", paint(ids))
    for name, mask, cause in [
        ("b.png", ids, "no mask"),
        ("a.png", ids + 255, "--ignore-index 255"),
        ("a.png", paint(ids), "colours"),
        ("a.png", ids.T, "proportions"),
        ("a.jpg", ids, "JPEG"),
    ]:
        shutil.rmtree("data/masks", ignore_errors=True)
        save_image(f"data/masks/{name}", mask)
        assert cause in refusal("eval", model, "data")


def test_mixed_images_give_the_clean_folders_result():
    picture = np.zeros((8, 8, 3), np.uint8)
    picture[:4] = 255
    # The top half less the bottom half, for the first class: a turned image changes the answer.
    top = np.repeat([1, -1], 32).reshape(8, 8)
    weights = np.stack([np.tile(side, (3, 1, 1)).ravel() for side in (top, top.T, -top, -top.T)], 1).astype(
        "f"
    )
    text = "(float[N, 3, 8, 8] x) => (float[N, 4] y) { f = Flatten(x) y = MatMul(f, w) }"
    model, upright = toys.model(text, w=weights), Image.fromarray(picture)
    turned = Image.Exif()
    turned[0x0112] = 6
    save_image("data/0/grey.png", upright.convert("L"))
    save_image("data/0/alpha.png", upright.convert("RGBA"))
    save_image("data/0/palette.gif", upright.convert("P"))
    save_image("data/0/deep.png", picture[..., 0].astype(np.uint16) * 257)
    save_image("data/0/nested/UPPER.JPG", upright.convert("CMYK"))
    save_image("data/0/turned.jpeg", upright.rotate(90), exif=turned)
    for clutter in (
        ".DS_Store",
        "0/Thumbs.db",
        "0/._grey.png",
        "__MACOSX/0/a.png",
        ".ipynb_checkpoints/a.png",
    ):
        Path("data", clutter).parent.mkdir(parents=True, exist_ok=True)
        Path("data", clutter).write_bytes(b"clutter")
    report = cli_json("eval", model, "data")
    assert (report["samples"], report["correct"], report["warnings"]) == (6, 6, [])


def test_wrong_preprocessing_is_called_out_with_what_was_used():
    model, data = toys.colours(), toys.class_folders({"ant": 3, "cat": 3})
    assert cli_json("eval", model, data)["warnings"] == []
    (warning,) = cli_json("eval", model, data, "--color", "bgr")["warnings"]
    assert "chance" in warning
    assert "bgr" in warning
    assert "one class, 'ant'" in (
        shown := cli("eval", model, data, "--scale", "1/255", "--mean", "0,9,9").stdout
    )
    assert "scale 0.00392157; mean 0,9,9" in shown


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ndata/ant/0.png,ant\ndata/cat/0.png,cat\ndata/cat/1.png,cat\n",
        "label\tfile\n0\tdata/ant/0.png\n2.0\tdata/cat/0.png\n2\tdata/cat/1.png",
        "\ufeffsep=;\r\nTest images;\r\n;\r\n File Name ;Class;\r\ndata\\ant\\0.png;Ant "
        ";\r\n;;\r\ndata\\cat\\0.png;CAT;\r\n"
        '"data\\cat\\1.png";"cat";\r\n',
        "data/ant/0.png 0\ndata/cat/0.png 2\ndata/cat/1.png 2\n",
        "data/ant/0.png,ant\ndata/cat/0.png,cat\ndata/cat/1.png,cat\n",
        ",image_path,label\n0,data/ant/0.png,ant\n1,data/cat/0.png,cat\n2,data/cat/1.png,cat\n",
    ],
)
def test_manifests_as_people_save_them(text):
    toys.class_folders({"ant": 1, "cat": 2})
    Path("list.csv").write_bytes(text.encode())
    report = cli_json("eval", toys.colours(), "list.csv")
    assert (report["correct"], supports(report)) == (3, [1, 0, 2])


@pytest.mark.parametrize(
    "text",
    [
        "path,labels\na.png,ant|cat\nb.png,\nc.png,bee\n",
        'path,tags\na.png,"cat, ant"\nb.png\nc.png,bee\n',
        "path,labels\na.png,0 2\nb.png,\nc.png,1\n",
        "path,cat,bee,ant\na.png,1,0,TRUE\nb.png,0,0,\nc.png,0,1,0\n",
    ],
)
def test_multilabel_manifests(text):
    for name, colour in {"a": (255, 0, 255), "b": (0, 0, 0), "c": (0, 255, 0)}.items():
        save_image(f"{name}.png", Image.new("RGB", (8, 8), colour))
    Path("list.csv").write_text(text)
    report = cli_json("eval", toys.colours(), "list.csv", "--mean", 128)
    assert (report["task"], report["metrics"]["accuracy"], supports(report)) == ("multilabel", 1, [1, 1, 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\n", "empty"),
        (b"", "empty"),
        ("path,label\ndata/ant/0.png,ant".encode("utf-16"), "UTF-8"),
        (
            b"path,label\ndata/ant/0.png,ant\ndata/ant/1.png,ent\n",
            "line 3, sample data/ant/1.png: its label 'ent'",
        ),
        (b"path,label\ndata/ant/0.png,ant\ndata/ant/1.png,\n", "label is empty"),
        (b"path,label\ndata/ant/0.png,ant\ndata/ant/0.png,bee\n", "'ant|bee'"),
        (b"path,label\ndata/ant/0.png,ant,bee\n", "line 2: 3 cells"),
        (b"path,label\ndata/ant/0.png,ant\ndata/ant/9.png,ant\n", "No such file"),
        (b"path,species\ndata/ant/0.png,ant\n", "--labels"),
    ],
)
def test_bad_manifests_name_the_cause(content, cause):
    toys.class_folders({"ant": 2})
    Path("list.csv").write_bytes(content)
    message = refusal("eval", toys.colours(), "list.csv")
    assert "list.csv" in message
    assert cause in message


def test_saved_predictions_in_a_table():
    Path("names.csv").write_text("file,label,prediction\na.png,cat,cat\nb.png,dog,cat\nc.png,dog,Dog\n")
    report = cli_json("eval", "names.csv")
    assert [(row["name"], row["recall"]) for row in report["classes"]] == [("cat", 1), ("dog", 0.5)]
    assert report["wrong_samples"] == [{"index": 1, "name": "b.png", "label": "dog", "predicted": "cat"}]
    Path("scores.csv").write_text("label;old;new\n0;0,1;0,6\n1;0,9;0,9\n")
    assert cli_json("compare", "old", "new", "scores.csv")["broken"] == 1
    Path("sites.csv").write_text("label,score,site\n0,0.1,north\n1,0.9,NORTH\n1,0.8,north\n")
    assert [
        (part["value"], part["samples"])
        for part in cli_json("eval", "sites.csv", "--slice", "site")["slices"]["site"]
    ] == [("north", 3)]
    for text, cause in [
        ("label,score\n0,0.25\n1,#DIV/0!", "row 2 has '#DIV/0!'"),
        ("label,prediction\n0,0\n1,n/a", "'n/a'"),
        ("label\n0\n1", "both the predictions and the labels"),
    ]:
        Path("bad.csv").write_text(text)
        assert cause in refusal("eval", "bad.csv")


def test_a_label_map_renames_merges_and_ignores():
    toys.class_folders({"ant": 1, "bee": 2, "cat": 3})
    Path("data/ant").rename("data/emmet")
    Path("data/bee").rename("data/unsure")
    Path("map.csv").write_text("from;to\nemmet;ant\nunsure;ignore\n")
    report = cli_json("eval", toys.colours(), "data", "--label-map", "map.csv")
    assert (supports(report), report["ignored"], report["correct"]) == ([1, 0, 3], 2, 4)
    assert "Did you mean 'ant'" in refusal("eval", "model.onnx", "data", "--label-map", "emmet=antt")


def write_archive(path, files):
    with tarfile.open(path, "w:xz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_an_nn_archive_gives_names_scores_and_preprocessing(tmp_path):
    preprocessing = {"mean": [10, 20, 30], "scale": [255, 255, 255], "dai_type": "BGR888p"}
    head = {
        "parser": "ClassificationParser",
        "outputs": ["logits"],
        "metadata": {"classes": NAMES[::-1], "is_softmax": False},
    }
    config = {
        "config_version": "1.0",
        "model": {
            "metadata": {"path": "net.onnx"},
            "inputs": [{"preprocessing": preprocessing}],
            "heads": [head],
        },
    }
    model, data = toys.colours(names=None), toys.class_folders({"ant": 1, "cat": 2})
    outside = tmp_path / "outside.txt"
    files = {"config.json": json.dumps(config).encode(), "net.onnx": Path(model).read_bytes()}
    write_archive("net.tar.xz", files | {str(outside): b"x", f"../..{outside}": b"x"})
    Path("config.json").write_bytes(files["config.json"])
    for arguments in (
        ["net.tar.xz"],
        [model, "--classes", "net.tar.xz"],
        [model, "--classes", "config.json"],
    ):
        report = cli_json("eval", arguments[0], data, *arguments[1:])
        assert (report["correct"], supports(report)) == (3, [2, 0, 1])
        (used,) = report["model"]["preprocessing"]
        assert (used["mean"], used["std"], used["color"]) == ([10, 20, 30], [255] * 3, "bgr")
    assert not outside.exists()
    assert cli_json("eval", "net.tar.xz", data, "--scale", 2)["model"]["preprocessing"][0]["mean"] == [0]
    write_archive("empty.tar.xz", {"net.onnx": b""})
    assert "no config.json" in refusal("eval", "empty.tar.xz", data)
    Path("cut.tar.xz").write_bytes(Path("net.tar.xz").read_bytes()[:200])
    assert "cut.tar.xz" in refusal("eval", "cut.tar.xz", data)


def test_limits_refuse_from_the_header_alone():
    member = tarfile.TarInfo("net.onnx")
    member.size = 5 << 30
    Path("huge.tar").write_bytes(member.tobuf())
    data = toys.class_folders({"ant": 1})
    assert "4 GiB" in refusal("eval", "huge.tar", data)
    png = Path("data/ant/0.png").read_bytes()
    for side in (9000, 50000):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        Path("data/ant/0.png").write_bytes(
            png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
        )
        assert "80,000,000 pixels" in refusal("eval", toys.colours(), data)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_bad_arrays_name_the_cause_and_nothing_is_unpickled():
    model, x = toys.passthrough(), np.eye(3, dtype="f")
    for arrays, cause in [
        ({"x": x, "y": np.array([Trap()] * 3)}, "pickled"),
        ({"x": x, "y": [0, 1]}, "has 2"),
        ({"x": x[:0], "y": []}, "empty"),
        ({"x": x}, "no labels"),
        ({"x": x[:, :2], "y": [0, 1, 2]}, "do not fit"),
        ({"x": x, "y": [0, 1, 3]}, "sample #2: its label 3"),
        ({"x": x, "y": [0, -1, 2]}, "--ignore-index -1"),
    ]:
        np.savez("data.npz", **arrays)
        message = refusal("eval", model, "data.npz")
        assert "data.npz" in message
        assert cause in message
    assert not Path("unpickled").exists()
    Path("data.npz").write_bytes(Path("data.npz").read_bytes()[:-40])
    assert "cut short" in refusal("eval", model, "data.npz")
    Path("nothing").mkdir()
    assert "nothing is empty" in refusal("eval", model, "nothing")
    assert "does not exist" in refusal("eval", model, "absent")
    assert "absent.onnx" in refusal("eval", "absent.onnx", toys.class_folders({"ant": 1}))
