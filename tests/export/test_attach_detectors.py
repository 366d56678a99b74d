"""An attached detector gives the figures of `eval`, and reads its outputs as `eval` does or asks."""

import json
import shlex
from pathlib import Path

import bare
import detectors
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from detectors import FORMS, NAMES, ULTRALYTICS, write_detector

import graphmetrics as gm
from graphmetrics.cli import main
from graphmetrics.data.images import read_image
from graphmetrics.data.preprocessing import Feeder, Preprocessing
from graphmetrics.data.recipes import read_recipe
from graphmetrics.evaluation.options import checked
from graphmetrics.model import Port

LETTERBOX = "--images images --letterbox --pad 114 --interpolation linear --scale 1"
slow = pytest.mark.slow


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line))
    assert result.exit_code == code, result.output
    return result.output


def figures(line):
    result = CliRunner().invoke(main, shlex.split(f"eval {line} --json -"))
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)["metrics"]
    return {name: np.nan if each is None else each for name, each in found.items() if name.startswith("ma")}


def assert_same(results, wanted, tolerance=1e-9):
    found = {name: results[name].item() for name in wanted}
    assert found == pytest.approx(wanted, abs=tolerance, nan_ok=True)
    assert results["next_state.0.invalid"] == 0
    assert 0.1 < wanted["map"] < 0.95


@pytest.fixture
def arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return detectors.as_a_device_feeds(detectors.write_coco(tmp_path), tmp_path / "images", centred=True)


def edit(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)


def then(graph, name, op, operand):
    """Puts a last node behind an output. An operand that is text is a tensor's name."""
    next(node for node in graph.node if name in node.output).output[0] = "before"
    if not isinstance(operand, str):
        graph.initializer.append(onnx.numpy_helper.from_array(operand, operand := "operand"))
    graph.node.append(onnx.helper.make_node(op, ["before", operand], [name]))


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[slow] * (f not in ("yolov8", "boxes"))) for f in FORMS]
)
def test_each_head_gives_the_figures_of_eval_and_keeps_its_outputs(arrays, form):
    write_detector("m.onnx", form, batch=1 if form in ("boxes", "rows of seven") else "B", shift=2)
    run("attach m.onnx --classes red,green,blue")
    results = bare.run("m.eval.onnx", arrays)
    assert_same(results[-1], figures(f"m.onnx truths.json {LETTERBOX}"))
    for before, after in zip(bare.run("m.onnx", {"images": arrays["images"]}), results, strict=True):
        assert all(before[name].tobytes() == after[name].tobytes() for name in before)


def test_an_ultralytics_file_needs_no_flags_and_inspects_commands_work(arrays):
    write_detector("m.onnx", metadata=ULTRALYTICS, shift=2)
    text = run("inspect m.onnx")
    for part in "yolov8", "red, green, blue", "cxcywh in pixels", "letterbox", "(Ultralytics' metadata)":
        assert part in text
    evaluate, attach = (line.strip().removeprefix("graphmetrics ") for line in text.splitlines()[-2:])
    assert "left, top, width and height" in run(attach)
    wanted = figures(evaluate.removeprefix("eval ").replace("DATA", "truths.json --images images"))
    assert_same(bare.run("m.eval.onnx", arrays | {"images": arrays["images"] / 255})[-1], wanted)
    assert gm.load("m.eval.onnx")["MeanAveragePrecision"].classes == NAMES


@slow
@pytest.mark.parametrize("options", ["--min-score 0.8 --head yolov8", "--max-detections 1"])
def test_the_options_are_those_of_eval(arrays, options):
    write_detector("m.onnx", shift=2)
    run(f"attach m.onnx {options}")
    wanted = figures(f"m.onnx truths.json {LETTERBOX} {options}")
    assert wanted != figures(f"m.onnx truths.json {LETTERBOX}")
    assert_same(bare.run("m.eval.onnx", arrays)[-1], wanted)


@slow
@pytest.mark.parametrize("truths", ["xywh", "cxcywh"])
def test_the_models_box_format_is_not_that_of_the_truths(arrays, truths):
    write_detector("m.onnx", "rows", shift=2)
    metric = gm.MeanAveragePrecision(box_format=truths, classes=NAMES)
    gm.attach("m.onnx", metric, "out.onnx", box_format="xyxy")
    low, high = np.split(arrays["target.boxes"], 2, 2)
    arrays["target.boxes"] = np.dstack([low if truths == "xywh" else (low + high) / 2, high - low])
    assert_same(bare.run("out.onnx", arrays)[-1], figures(f"m.onnx truths.json {LETTERBOX}"))


def test_nms_takes_its_overlap(arrays):
    write_detector("m.onnx", batch="B")
    for overlap, kept in (0.7, 7), (1, 14):
        run(f"attach m.onnx --nms-iou {overlap} --capacity 50")
        assert bare.run("m.eval.onnx", arrays)[-1]["next_state.0.records"][0] == kept


def test_a_model_that_finds_nothing_in_made_up_images_is_asked_about(arrays):
    write_detector("m.onnx", "boxes", shift=2, cut=0.99)
    assert "--box-format" in run("attach m.onnx", 2)
    assert "--box-format" in run("inspect m.onnx")
    np.save("example.npy", arrays["images"][-1:])
    assert "drops scores below 0.99" in run("inspect m.onnx --example example.npy")
    assert "--example" not in run("inspect m.onnx --example example.npy").splitlines()[-2]
    np.save("flat.npy", [1])
    assert "the model takes" in run("attach m.onnx --example flat.npy", 2)


def test_large_boxes_do_not_pass_for_corners(arrays):
    """As xywh and as corners, these lie within the input."""
    write_detector("m.onnx", "rows")
    edit("m.onnx", lambda graph: then(graph, "output0", "Min", np.float32([2, 2, 60, 60, 1, 9])))
    assert "--box-format" in run("attach m.onnx --head rows --classes red,green,blue", 2)


def test_boxes_that_move_down_when_the_image_moves_right_are_asked_about(arrays):
    write_detector("plain.onnx", "rows", shift=2)
    write_detector("m.onnx", "rows", shift=2)
    edit("m.onnx", lambda graph: then(graph, "output0", "MatMul", np.eye(6, dtype="f4")[[1, 0, 3, 2, 4, 5]]))
    assert "--box-format yxyx" in run("attach m.onnx --classes red,green,blue", 2)
    run("attach m.onnx --classes red,green,blue --box-format yxyx")
    assert_same(bare.run("m.eval.onnx", arrays)[-1], figures(f"plain.onnx truths.json {LETTERBOX}"))


def test_classes_that_may_count_from_one_are_asked_about(arrays):
    write_detector("m.onnx", "rows", shift=2)
    wanted = figures(f"m.onnx truths.json {LETTERBOX}")
    edit("m.onnx", lambda graph: then(graph, "output0", "Add", np.float32([0, 0, 0, 0, 0, 1])))
    assert "from 1 as torchvision's" in run("attach m.onnx", 2)
    detectors.write_yolo(folder := Path("yolo"))
    line = f"m.onnx {folder} {LETTERBOX.removeprefix('--images images')}"
    assert "--label-offset 0 or 1" in run(f"eval {line}", 2)
    for more in "--label-offset 1", "--label-offset 1 --classes red,green,blue":
        assert figures(f"{line} {more}") == pytest.approx(wanted, nan_ok=True)


def test_a_bad_frame_or_label_makes_its_image_invalid(arrays):
    run(f"attach {write_detector('m.onnx', batch='B')}")
    arrays["frame"][0, 4], arrays["frame"][1, 2], arrays["target.labels"][3, 0] = 0, np.nan, 3
    found = bare.run("m.eval.onnx", arrays)[-1]
    assert (found["next_state.0.invalid"], found["map"]) == (3, pytest.approx(1))


@slow
def test_shares_of_an_input_of_any_size(arrays):
    write_detector("m.onnx", "detr", shift=2)
    wanted = figures(f"m.onnx truths.json {LETTERBOX}")

    def halve(graph):
        for node in graph.node:
            node.input[:] = ["small" if name == "images" else name for name in node.input]
        graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1, 3, 64, 64]), "sizes"))
        graph.node.insert(0, onnx.helper.make_node("Resize", ["images", "", "", "sizes"], ["small"]))
        for axis in graph.input[0].type.tensor_type.shape.dim[2:]:
            axis.dim_param = "side"

    edit("m.onnx", halve)
    edit("m.onnx", lambda graph: graph.input[0].type.tensor_type.shape.dim[2].Clear())
    run("attach m.onnx")
    wide = {
        "images": arrays["images"].repeat(2, 3),
        "frame": arrays["frame"] * np.float32([1, 1, 2, 1, 2, 1]),
    }
    assert_same(bare.run("m.eval.onnx", arrays | wide)[-1], wanted)


@pytest.mark.parametrize("name", ["pixel_mask", "orig_target_sizes", "scale_factor", "depth"])
def test_a_second_input_is_fed_or_refused(arrays, name):
    write_detector("m.onnx", "boxes by class", shift=2)
    wanted = figures(f"m.onnx truths.json {LETTERBOX}")

    def add(graph):
        shape, right = ([1, 64, 64], 1) if name == "pixel_mask" else ([1, 2], 1 + 63 * ("sizes" in name))
        graph.input.insert(0, onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(right), "right"))
        graph.node.append(onnx.helper.make_node("ReduceMin", [name], ["least"], keepdims=0))
        graph.node.append(onnx.helper.make_node("Div", ["least", "right"], ["factor"]))
        then(graph, "boxes", "Mul", "factor")

    edit("m.onnx", add)
    if name == "depth":
        assert "'depth'" in run(f"eval m.onnx truths.json {LETTERBOX}", 2)
    else:
        assert figures(f"m.onnx truths.json {LETTERBOX}") == pytest.approx(wanted, nan_ok=True)
    if name == "pixel_mask":
        run("attach m.onnx")
        assert_same(bare.run("m.eval.onnx", arrays | {name: np.ones((5, 64, 64), "f")})[-1], wanted)
    else:
        assert repr(name) in run("attach m.onnx", 2)


@pytest.mark.parametrize(("profile", "why"), [(None, "named 'map'"), ("npu", "runs on the CPU")])
def test_an_accelerator_or_a_name_that_the_metrics_need_gives_two_files(arrays, caplog, profile, why):
    write_detector("m.onnx", shift=2)
    wanted = figures(f"m.onnx truths.json {LETTERBOX}")

    def rename(graph):
        graph.node[-1].output[0] = graph.output[0].name = "map"

    edit("m.onnx", rename)
    model, metrics = gm.attach("m.onnx", gm.MeanAveragePrecision(), "out.onnx", profile=profile)
    assert why in caplog.text
    assert model.read_bytes() == Path("m.onnx").read_bytes()
    assert "'map' to that file's input 'preds.map'" in caplog.text
    arrays["preds.map"] = np.vstack(
        [each["map"] for each in bare.run(model, {"images": arrays.pop("images")})]
    )
    assert_same(bare.run(metrics, arrays)[-1], wanted)


TRAINER = "trainer: {preprocessing: {normalize: {active: false}}}"
NODES = """model: {nodes: [
  {name: SegmentationHead, metrics: [{name: F1Score}]},
  {name: EfficientBBoxHead, metrics: [{name: MeanAveragePrecision}, {name: ConfusionMatrix}]}]}"""


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("model: {predefined_model: {name: DetectionModel}}", ""),
        pytest.param(NODES, "--output EfficientBBoxHead", marks=slow),
    ],
)
def test_a_luxonis_train_configuration(arrays, tmp_path, caplog, model, flags):
    write_detector("m.onnx", "maps", shift=2)
    (tmp_path / "train.yaml").write_text(f"{model}\n{TRAINER}")
    (tmp_path / "results.json").write_text(json.dumps(detectors.coco_results()))
    flags += " --config train.yaml"
    assert figures(f"results.json truths.json {flags}")["map"] == pytest.approx(1)
    run(f"attach m.onnx {flags}")
    assert "not put into the graph" in caplog.text
    assert_same(bare.run("m.eval.onnx", arrays)[-1], figures(f"m.onnx truths.json --images images {flags}"))
    (tmp_path / "train.yaml").write_text("model: {predefined_model: {name: KeypointDetectionModel}}")
    assert "keypoints" in run("attach m.onnx --config train.yaml", 2)


@slow
@pytest.mark.parametrize("form", ["", ".v8", ".e2e", ".triple", ".int8"])
def test_yolox_nano(form, shared_data, tmp_path, oldest):
    model, photos = shared_data / f"detection/models/yolox_nano{form}.onnx", shared_data / "detection/photos"
    (path,) = gm.attach(model, gm.MeanAveragePrecision(), tmp_path / "out.onnx", nms_iou=0.65)
    arrays = detectors.as_a_device_feeds(photos / "instances.json", photos / "images", 416)
    # The very pixels of eval: OpenCV's may differ by 1.
    steps = Preprocessing(**checked(read_recipe("yolox", (416, 416), classifies=False)))
    feeder = Feeder(Port("images", "float32", (1, 3, 416, 416)), steps)
    files = [each["file_name"] for each in json.loads((photos / "instances.json").read_text())["images"]]
    pixels = [feeder.pixels(read_image(photos / "images" / each))[0] for each in files]
    arrays["images"] = feeder.from_pixels(np.stack(pixels))
    results = bare.run(path, arrays)[-1]
    wanted = figures(
        f"{model} {photos}/instances.json --images {photos}/images --preprocess yolox --nms-iou 0.65"
    )
    assert_same(results, wanted)
    assert results["map"] == pytest.approx(0.130 if form == ".int8" else 0.365, abs=0.005)
    if not form:
        np.savez(path.with_suffix(".npz"), **arrays)
        assert_same(oldest([path])[0], wanted, 1e-3)
