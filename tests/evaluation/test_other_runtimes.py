"""Outputs of any runtime: `inputs`, folders of outputs, functions, sessions, and saved predictions."""

import json
import subprocess
import sys

import detectors
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import toys
from click.testing import CliRunner
from PIL import Image

import graphmetrics as gm
from graphmetrics import demo
from graphmetrics.cli import main

FLOAT, INT8, DATA = (demo.FOLDER / name for name in ("model.onnx", "model.int8.onnx", "data.npz"))
X, Y = (np.load(DATA)[key][:40] for key in "xy")
STEPS = {"letterbox": True, "pad": 114, "interpolation": "linear", "scale": 1}


def board(model, inputs, out, name="{stem}.raw", change=lambda value: value):
    """Stands for a vendor's runner: it knows only the list of files."""
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in port.shape]
    for row, line in enumerate((inputs / "input_list.txt").read_text().splitlines()):
        values = session.run(None, {port.name: np.fromfile(inputs / line, "<f4").reshape(shape)})
        for output, value in zip(session.get_outputs(), values, strict=True):
            path = out / name.format(stem=line[:-4], row=row, output=output.name.replace("/", "_"))
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, change(value)) if path.suffix == ".npy" else change(value).tofile(path)
    return out


def graph(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {text}'), path)
    return path


@pytest.fixture(scope="module")
def logits():
    return onnxruntime.InferenceSession(FLOAT).run(None, {"pixels": X.astype("f4")})[0]


@pytest.fixture(scope="module")
def wanted():
    return gm.evaluate(FLOAT, (X, Y))["metrics"]


def dump(folder, values, name="{}.npy"):
    for row, value in enumerate(values):
        (path := folder / name.format(row)).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, value) if path.suffix == ".npy" else value.tofile(path)
    return folder


def test_the_demos_codes_from_a_board_compare_as_its_model_file_does(tmp_path):
    model = onnx.load(INT8).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.initializer}
    scale, zero = (constants[name] for name in next(n for n in model.node if "logits" in n.output).input[1:])
    zero = int(zero) + 128 * (zero.dtype == np.int8)
    done = CliRunner().invoke(main, ["inputs", str(INT8), str(DATA), str(tmp_path / "in")])
    assert "1,000 samples" in done.output
    out = board(
        INT8, tmp_path / "in", tmp_path / "out", change=lambda v: (np.rint(v / scale) + zero).astype("u1")
    )
    words = ["compare", str(FLOAT), str(out), str(DATA), "--json", "-"]
    for flags, cause in ([], "another --dtype"), (["--dtype", "uint8"], "--dequantize"):
        done = CliRunner().invoke(main, [*words, *flags])
        assert (done.exit_code, cause in done.output) == (2, True)
    flags = ["--candidate-dtype", "uint8", "--candidate-dequantize", f"{float(scale)!r},{zero}"]
    found = json.loads(CliRunner().invoke(main, [*words, *flags]).stdout)
    expected = gm.compare(FLOAT, INT8, DATA).to_dict()
    for key in "changes", "class_changes", "similarity", "broken_samples", "fixed_samples", "mcnemar_p":
        assert found[key] == expected[key], key


@pytest.mark.parametrize(
    "name", ["{}.npy", "{:06d}.RAW", "{:03d}.raw.bin", "Result_{}/logits.raw", "{}/a.npy"]
)
def test_a_folder_alone_or_on_either_side(tmp_path, logits, wanted, name):
    dump(tmp_path, logits[:, None], name)
    (tmp_path / "log.txt").write_text("done")
    assert gm.evaluate(tmp_path, Y, dtype=np.float32)["metrics"] == pytest.approx(wanted)
    assert gm.compare(tmp_path, FLOAT, (X, Y))["baseline"]["metrics"] == pytest.approx(wanted)


@pytest.mark.parametrize("suffix", [".raw", ".npy"])
@pytest.mark.parametrize("like", [None, FLOAT])
def test_a_missing_extra_or_short_file_is_named(tmp_path, logits, suffix, like):
    def refused(cause):
        with pytest.raises(ValueError, match=cause):
            gm.evaluate(tmp_path, (X, Y), dtype="float32", like=like)

    dump(tmp_path, logits, "{}" + suffix)
    for row in 0, 7:
        whole = (file := tmp_path / f"{row}{suffix}").read_bytes()
        for cut in 4, 3, len(whole):
            file.write_bytes(whole[:-cut])
            refused(f"/{row}{suffix}.*cut short")
        file.unlink()
        refused(f"no output for the sample #{row}")
        file.write_bytes(whole)
    (tmp_path / f"40{suffix}").write_bytes(whole)
    refused(f"40{suffix} belongs to none")


@pytest.mark.parametrize(("dtype", "task"), [("u1", None), ("i1", None), ("i2", "regression")])
def test_integers_are_not_taken_for_real_numbers(tmp_path, dtype, task):
    codes = np.random.default_rng(0).integers(2, 100, (40, 10)).astype(dtype)
    labels, real = (np.ones((40, 10)) if task else Y), (codes.astype("f4") - 50) / 4
    with pytest.raises(ValueError, match="--dequantize"):
        gm.evaluate(dump(tmp_path, codes), labels, task=task)
    found = gm.evaluate(tmp_path, labels, task=task, dequantize="0.25,50")
    assert found["metrics"] == gm.evaluate(real, labels, task=task)["metrics"]


def test_raw_bytes_need_a_dtype(tmp_path, logits):
    with pytest.raises(ValueError, match="--dtype"):
        gm.evaluate(dump(tmp_path, logits, "{}.bin"), Y)


@pytest.fixture
def pictures(tmp_path):
    for row, (image, label) in enumerate(zip(X, Y, strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(tmp_path / "data" / str(label) / f"Im g{row}.png")
    return tmp_path / "data"


def test_files_pair_by_name_or_ask(tmp_path, pictures, logits, wanted):
    def accuracy(folder, **options):
        return gm.evaluate(folder, pictures, like=FLOAT, label_kind="indices", **options)["metrics"][
            "accuracy"
        ]

    gm.inputs(FLOAT, pictures, tmp_path / "in")
    assert accuracy(board(FLOAT, tmp_path / "in", tmp_path / "a")) == wanted["accuracy"]
    assert accuracy(dump(tmp_path / "b", logits, "im G{}.png.npy")) == wanted["accuracy"]
    for pair_by in None, "order":
        assert (
            accuracy(dump(tmp_path / "e", logits, "y_im g{}_out.npy"), pair_by=pair_by) == wanted["accuracy"]
        )
    for folder, name in ("c", "Result_{row}/{output}.raw"), ("d", "out{row}.npy"):
        with pytest.raises(ValueError, match=r"--pair-by order.*--pair-by number"):
            accuracy(board(FLOAT, tmp_path / "in", tmp_path / folder, name))
        assert accuracy(tmp_path / folder, pair_by="order") == wanted["accuracy"]


def test_numbers_that_may_be_rows_or_ids_are_asked_about(tmp_path, logits, wanted):
    (table := tmp_path / "t.csv").write_text("id,label\n" + "".join(f"{n},{Y[n]}\n" for n in range(40)[::-1]))
    with pytest.raises(ValueError, match="--pair-by order or --pair-by COLUMN"):
        gm.evaluate(dump(tmp_path / "out", logits), table)
    assert gm.evaluate(tmp_path / "out", table, pair_by="id")["metrics"] == pytest.approx(wanted)


@pytest.mark.parametrize(
    "form",
    [
        "yolox",
        "boxes",
        *(pytest.param(f, marks=pytest.mark.slow) for f in ("maps", "detr", "yolov8", "rows")),
    ],
)
def test_a_detectors_outputs_go_through_its_head_and_frames(tmp_path, form):
    model = detectors.write_detector(tmp_path / "model.onnx", form, shift=2)
    truths, options = detectors.write_coco(tmp_path), STEPS | {"images": tmp_path / "images"}
    gm.inputs(model, truths, tmp_path / "in", **options)
    out = board(model, tmp_path / "in", tmp_path / "out", "{stem}/{output}.raw")
    own = gm.evaluate(model, truths, save_predictions=tmp_path / "saved", **options).to_dict()
    assert 0.3 < own["metrics"]["map"] < 0.9
    assert gm.compare(model, out, truths, **options).to_dict()["candidate"]["metrics"] == own["metrics"]
    assert gm.evaluate(out, truths, like=model, **options).to_dict()["metrics"] == own["metrics"]
    assert (
        gm.evaluate(tmp_path / "saved", truths, images=options["images"]).to_dict()["classes"]
        == own["classes"]
    )
    assert gm.evaluate(tmp_path / "saved", truths).to_dict()["metrics"] == own["metrics"]
    with pytest.raises(ValueError, match="--like"):
        gm.evaluate(out, truths)


@pytest.fixture
def scenes(tmp_path):
    random = np.random.default_rng(0)
    for folder in "images", "masks", "drawn":
        (tmp_path / "set" / folder).mkdir(parents=True)
    right = 0
    for row, size in enumerate([(8, 16), (16, 12), (16, 16)]):
        image, mask = random.integers(0, 255, (*size, 3), "u1"), random.integers(0, 3, size, "u1")
        for folder, pixels in ("images", image), ("masks", mask), ("drawn", image.argmax(2).astype("u1")):
            Image.fromarray(pixels).save(tmp_path / "set" / folder / f"s{row}.png")
        right += (image.argmax(2) == mask).sum()
    (tmp_path / "set" / "drawn").rename(tmp_path / "drawn")
    return tmp_path / "set", right


def test_predicted_masks(tmp_path, scenes):
    assert gm.evaluate(tmp_path / "drawn", scenes[0], classes=detectors.NAMES)["correct"] == scenes[1]


def test_maps_keep_their_frames_and_may_have_their_channels_last(tmp_path, scenes):
    model = graph(tmp_path / "m.onnx", "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Softmax<axis=1>(x) }")
    options = {"letterbox": True, "scale": "1/255"}
    own = gm.evaluate(model, scenes[0], save_predictions=tmp_path / "saved", **options)["metrics"]
    assert gm.evaluate(tmp_path / "saved", scenes[0])["metrics"] == own
    gm.inputs(model, scenes[0], tmp_path / "in", **options)
    out = board(model, tmp_path / "in", tmp_path / "out", change=lambda value: np.moveaxis(value, 1, 3))
    assert gm.evaluate(out, scenes[0], like=model, shape="8x8x3", **options)["metrics"] == own
    gm.inputs(model, scenes[0], tmp_path / "last", format="npy", channels_last=True, **options)
    planar = np.fromfile(tmp_path / "in" / "000001_s1.raw", "f4").reshape(1, 3, 8, 8)
    np.testing.assert_array_equal(np.load(tmp_path / "last" / "000001_s1.npy"), np.moveaxis(planar, 1, 3))


def test_labels_show_a_forgotten_scale_also_where_none_are_needed(tmp_path):
    model = onnx.load(FLOAT)
    nodes = "{ a = Constant<value_float = 255.0>() b = Constant<value_float = 1.5>() c = Mul(unit, a) "
    front = onnx.parser.parse_graph(f"g () => () {nodes} d = Less(unit, b) pixels = Where(d, c, b) }}")
    model.graph.input[0].name = "unit"
    for node in reversed(front.node):
        model.graph.node.insert(0, node)
    onnx.save(model, tmp_path / "unit.onnx")
    with pytest.raises(ValueError, match="1/255"):
        gm.inputs(tmp_path / "unit.onnx", DATA, tmp_path / "in")
    with pytest.raises(ValueError, match="1/255"):
        gm.evaluate(tmp_path / "unit.onnx", DATA, no_labels=True)


def test_diagnose_takes_only_model_files(tmp_path, logits):
    with pytest.raises(ValueError, match="needs ONNX files"):
        gm.diagnose(FLOAT, dump(tmp_path, logits), (X, Y))


def test_several_inputs_are_listed_by_name(tmp_path):
    model = graph(tmp_path / "m.onnx", "(float[N,2] a, float[N,2] b) => (float[N,2] y) { y = Add(a, b) }")
    listing = gm.inputs(model, {"a": np.zeros((2, 2)), "b": np.eye(2)}, tmp_path / "in")
    assert listing.read_text().splitlines()[1] == "a:=0_a/000001.raw b:=1_b/000001.raw"
    assert np.fromfile(tmp_path / "in/1_b/000001.raw", "<f4").tolist() == [0, 1]


def test_sessions_and_functions(wanted, pictures):
    session = onnxruntime.InferenceSession(FLOAT)

    def function(pixels):
        return session.run(None, {"pixels": pixels.astype("f4")})

    batches = ((X[at : at + 8], Y[at : at + 8]) for at in range(0, 40, 8))
    for model in session, onnxruntime.InferenceSession(FLOAT.read_bytes()), function:
        assert gm.evaluate(model, (X, Y))["metrics"] == pytest.approx(wanted)
        assert gm.compare(FLOAT, model, (X, Y))["similarity"]["agreement"] == 1
    for data in batches, zip(X, Y, strict=True):
        assert gm.evaluate(function, data)["metrics"] == pytest.approx(wanted)
    assert gm.evaluate(lambda rgb: function(rgb[:, :1]), pictures)["metrics"] == pytest.approx(wanted)
    with pytest.raises(ValueError, match="--dequantize"):
        gm.compare(FLOAT, lambda pixels: function(pixels)[0].astype("i1"), (X, Y))


@pytest.mark.parametrize(
    ("preds", "labels", "options"),
    [
        (FLOAT, (X, Y), {}),
        (np.linspace(0, 1, 40), Y % 2, {"scores": "logits"}),
        (np.array(["b", "a", "c", "a"]), np.array(["b", "a", "a", "c"]), {}),
        (np.array([0, 1, 1, 0]), np.array([0, 1, 0, 0]), {}),
        (np.linspace(0, 1, 80).reshape(40, 2), np.stack([Y % 2, Y % 3 == 0], 1), {"task": "multilabel"}),
        (np.arange(40), Y / 2, {"task": "regression"}),
    ],
)
def test_saved_predictions_give_the_same_figures(tmp_path, preds, labels, options):
    own = gm.evaluate(preds, labels, save_predictions=tmp_path, **options).to_dict()
    again = gm.evaluate(tmp_path, labels).to_dict()
    for key in "task", "metrics", "intervals", "classes":
        assert again[key] == own[key]


def test_golden_saved_predictions(root):
    """They are the logits [0.9, 0.1] and [0.2, 0.4], of the classes a and b."""
    report = gm.evaluate(root / "tests" / "golden" / "predictions-1", np.array(["a", "a"]))
    assert (report["metrics"]["accuracy"], toys.read_as(report)["scores"]) == (0.5, "logits")


def test_nothing_is_written_over_and_a_failure_leaves_nothing(tmp_path):
    (tmp_path / "mine").write_text("mine")
    for target in tmp_path, tmp_path / "mine":
        with pytest.raises(ValueError, match="not written over"):
            gm.inputs(FLOAT, (X, Y), target)
        with pytest.raises(ValueError, match="not written over"):
            gm.evaluate(FLOAT, (X, Y), save_predictions=target)
    with pytest.raises(ValueError, match="sample #39"):
        gm.evaluate(FLOAT, (X, np.append(Y[:39], 77)), save_predictions=tmp_path / "new")
    assert [each.name for each in tmp_path.iterdir()] == ["mine"]


def test_a_model_file_loads_none_of_this():
    script = (
        f"import sys, graphmetrics as gm; gm.evaluate({str(FLOAT)!r}, {str(DATA)!r}); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    ours = {name.rpartition(".")[2] for name in loaded.split() if name.startswith("graphmetrics")}
    assert "runner" in ours
    assert not ours & {"outputs", "runtimes", "storage", "replay", "tensors", "profile", "profiles", "drift"}


@pytest.mark.parametrize("suffix", [".raw", ".npy"])
@pytest.mark.parametrize("shape", [(3, 6, 8), (6, 8, 3), (4, 4, 4), (5, 9)])
def test_the_models_own_output_tells_a_files_layout(tmp_path, shape, suffix):
    sizes, random = ",".join(map(str, shape)), np.random.default_rng(0)
    model = graph(tmp_path / "m.onnx", f"(float[N,{sizes}] x) => (float[N,{sizes}] y) {{ y = Neg(x) }}")
    x = random.normal(size=(5, *shape)).astype("f4")
    noisy = (random.normal(0, 0.3, x.shape) - x).astype("f4")
    for at, values in enumerate([noisy, np.moveaxis(noisy, 1, -1), np.moveaxis(noisy, -1, 1)]):
        out = dump(tmp_path / str(at), values, "{}" + suffix)
        found = gm.evaluate(out, (x, -x), like=model, task="regression")["metrics"]
        assert found["mae"] == pytest.approx(abs(noisy + x).mean())


def test_a_layout_that_nothing_tells_is_asked_about(tmp_path):
    model = graph(tmp_path / "m.onnx", "(float[N,3,6,8] x) => (float[N,3,6,8] y) { y = Neg(x) }")
    x, other = np.random.default_rng(0).normal(size=(2, 5, 3, 6, 8)).astype("f4")
    options = {"like": model, "task": "regression"}
    with pytest.raises(ValueError, match=r"--shape 3,6,8 .* --shape 6,8,3 \(channels last"):
        gm.evaluate(dump(tmp_path / "out", other, "{}.raw"), (x, other), **options)
    assert gm.evaluate(tmp_path / "out", (x, other), shape="3,6,8", **options)["metrics"]["mae"] == 0


def test_raw_maps_follow_the_size_of_their_images(tmp_path, scenes):
    model = graph(tmp_path / "m.onnx", "(float[1,3,H,W] x) => (float[1,3,H,W] y) { y = Identity(x) }")
    for folder in "images", "masks":
        Image.open(scenes[0] / folder / "s0.png").rotate(90, expand=True).save(scenes[0] / folder / "s3.png")
    maps = [np.array(Image.open(scenes[0] / "images" / f"s{row}.png"), "f4") for row in range(4)]
    report = gm.compare(model, dump(tmp_path / "out", maps, "s{}.raw"), scenes[0], scale=1)
    assert report["similarity"]["agreement"] == 1


def test_a_type_of_the_same_width_is_noticed(tmp_path, logits):
    out = dump(tmp_path / "a", (logits * 3).astype("i1"), "{}.raw")
    with pytest.raises(ValueError, match="--dtype int8"):
        gm.compare(FLOAT, out, (X, Y), dtype="uint8", dequantize="1/3,0")
    with pytest.raises(ValueError, match="integers, not float32"):
        gm.compare(FLOAT, dump(tmp_path / "b", (logits + 100).astype("i4"), "{}.raw"), (X, Y))


def test_a_function_may_reuse_its_buffer_and_change_its_input(wanted):
    session, buffer = onnxruntime.InferenceSession(FLOAT), np.zeros((1, 10), "f4")

    def function(pixels):
        buffer[:] = session.run(None, {"pixels": pixels})[0]
        pixels /= 255
        return buffer

    pixels = X.astype("f4")
    for like in None, FLOAT:
        assert gm.evaluate(function, (pixels, Y), like=like, batch_size=1)["metrics"] == pytest.approx(wanted)
    np.testing.assert_array_equal(pixels, X)
    with pytest.raises(ValueError, match="returned None"):
        gm.compare(FLOAT, lambda pixels: None, (X, Y))


def test_a_function_gets_inputs_by_their_names(tmp_path):
    model = graph(tmp_path / "m.onnx", "(float[1,2] a, float[1,2] b) => (float[1,2] y) { y = Sub(a, b) }")
    data = {"a": np.zeros((2, 2)), "b": np.eye(2)}
    for function in (lambda b, a: a - b), (lambda first, second: first - second), (lambda a, b: (a - b)[0]):
        assert gm.compare(model, function, data)["similarity"]["agreement"] == 1


def test_saved_predictions_are_not_paired_with_other_inputs(tmp_path, wanted):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    gm.evaluate(FLOAT, tmp_path / "data.npz", save_predictions=tmp_path / "saved")
    assert gm.evaluate(tmp_path / "saved", (X, Y))["metrics"] == wanted
    assert gm.evaluate(tmp_path / "saved", (X, (Y + 1) % 10))["metrics"]["accuracy"] < 0.1
    with pytest.raises(ValueError, match="other inputs"):
        gm.evaluate(tmp_path / "saved", (X[::-1], Y[::-1]))
