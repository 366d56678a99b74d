"""Each head gives the painted rectangles back, and the real detector its published AP."""

import contextlib
import io
import json
from dataclasses import replace

import cv2
import detectors
import numpy as np
import onnx
import pytest
import torch
from detectors import FORMS, NAMES, SCENES, ULTRALYTICS, write_detector
from PIL import Image

from graphmetrics import modules
from graphmetrics.data.annotations import open_objects
from graphmetrics.data.categories import match_classes
from graphmetrics.data.images import read_image
from graphmetrics.data.preprocessing import Feeder, Frame, Preprocessing
from graphmetrics.data.recipes import read_recipe
from graphmetrics.evaluation.options import checked
from graphmetrics.graphs.link import Graph
from graphmetrics.model import Port, read_model
from graphmetrics.model.probe import open_model
from graphmetrics.tasks.detection import heads
from graphmetrics.tasks.detection.detector import frame_values
from graphmetrics.tasks.detection.evidence import stated_preprocessing
from graphmetrics.tasks.detection.heads import could_be_detector
from graphmetrics.tasks.options import HeadOptions

LETTERBOX = {"letterbox": True, "pad": 114, "interpolation": "linear"}


def read_detector(model, seen, size, head=None, labelled=None, **options):
    return heads.read_detector(model, seen, size, HeadOptions(head=head, **options), labelled=labelled)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    detectors.paint(folder := tmp_path_factory.mktemp("pictures"))
    return [folder / f"{name}.png" for name in SCENES]


def calls(path, pictures, steps=LETTERBOX, batch=1):
    """The model, and for each call its outputs and frames."""
    model, session, found = read_model(path), open_model(read_model(path)), []
    feeder = Feeder(model.inputs[0], Preprocessing(**checked(stated_preprocessing(model) or steps)))
    for at in range(0, len(pictures), batch):
        pixels, frames = zip(
            *(feeder.pixels(read_image(each)) for each in pictures[at : at + batch]), strict=True
        )
        raw = session.run(None, {model.inputs[0].name: feeder.from_pixels(np.stack(pixels))})
        found.append((dict(zip([port.name for port in model.outputs], raw, strict=True)), frames))
    return model, found


def assert_painted(detector, runs):
    rows = np.concatenate([detector.detect(*run) for run in runs])
    for row, (_, _, objects) in zip(rows, SCENES.values(), strict=True):
        found = [(each["labels"], *each["boxes"], each["scores"] * 255) for each in row[row["labels"] >= 0]]
        np.testing.assert_allclose(sorted(found), sorted(objects), atol=0.01)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pad_at", ["centre", "top-left"])
def test_a_head_is_known_and_gives_the_painted_boxes(form, pad_at, pictures, tmp_path):
    batch = 1 if form in ("boxes", "rows of seven") or pad_at == "centre" else 3
    path = write_detector(tmp_path / "m.onnx", form, batch="B" if batch > 1 else 1)
    model, runs = calls(path, pictures, LETTERBOX | {"pad_at": pad_at}, batch)
    assert could_be_detector(model)
    for head in (None, FORMS[form]):
        detector = read_detector(model, runs[0][0], (64, 64), head, labelled=3)
        assert (detector.head, detector.warnings) == (FORMS[form], [])
        assert_painted(detector, runs)


@pytest.mark.parametrize(
    "form", [form for form in FORMS if form not in ("rows class first", "rows of seven")]
)
def test_a_first_image_with_no_objects_is_enough(form, pictures, tmp_path):
    model, runs = calls(write_detector(tmp_path / "m.onnx", form), pictures)
    assert_painted(read_detector(model, runs[2][0], (64, 64), labelled=3), runs)


@pytest.mark.parametrize(("form", "more"), [("yolov8", {}), ("rows", {"end2end": "True"})])
def test_an_ultralytics_file_states_everything(form, more, pictures, tmp_path):
    model, runs = calls(write_detector(tmp_path / "m.onnx", form, metadata=ULTRALYTICS | more), pictures, {})
    detector = read_detector(model, runs[0][0], (64, 64))
    assert (detector.head, detector.names, detector.count) == (form, tuple(NAMES), 3)
    assert_painted(detector, runs)


def test_turned_boxes_are_refused_by_name(tmp_path):
    model = read_model(write_detector(tmp_path / "m.onnx", metadata=ULTRALYTICS | {"task": "obb"}))
    with pytest.raises(ValueError, match="Ultralytics 'obb'"):
        read_detector(model, {}, (64, 64))


def test_a_column_that_may_be_objectness_is_asked_about(pictures, tmp_path):
    model, runs = calls(write_detector(tmp_path / "m.onnx", "yolox decoded"), pictures)
    for labelled in (None, 4):
        with pytest.raises(ValueError, match=r"4 classes \(--head yolov8\).*3 classes \(--head yolox\)"):
            read_detector(model, runs[0][0], (64, 64), labelled=labelled)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_output_that_is_not_finite_is_an_error(form, value, pictures, tmp_path):
    model, [(raw, frames)] = calls(write_detector(tmp_path / "m.onnx", form), pictures[:1])
    detector = read_detector(model, raw, (64, 64), labelled=3)
    name = detector.scores.output.name
    raw[name].flat[-1] = value
    with pytest.raises(ValueError, match=f"{name!r} holds (NaN|infinity)"):
        detector.detect(raw, frames)


def on_rows(tmp_path, rows, **options):
    raw = {"output0": np.array([rows], np.float32)}
    detector = read_detector(
        read_model(write_detector(tmp_path / "m.onnx", "rows")), raw, (64, 64), **options
    )
    return detector, lambda rows: detector.detect(
        {"output0": np.array([rows], np.float32)}, [Frame((64, 64))]
    )[0]


def test_boxes_that_cannot_be_corners_are_read_by_what_fits_or_asked_about(tmp_path):
    detector, detect = on_rows(tmp_path, rows := [[54, 54, 20, 20, 0.9, 0]])
    assert (detector.box_format, detect(rows)["boxes"][0].tolist()) == ("cxcywh", [44, 44, 20, 20])
    with pytest.raises(ValueError, match=r"xywh.*cxcywh.*--box-format"):
        on_rows(tmp_path, rows := [[30, 30, 10, 10, 0.9, 0]])
    assert on_rows(tmp_path, rows, box_format="xywh")[1](rows)["boxes"][0].tolist() == [30, 30, 10, 10]
    with pytest.raises(ValueError, match="inverted if read as xyxy"):
        on_rows(tmp_path, [[5, 5, 20, 20, 0.9, 0]])[1](rows)


BOX = np.array([[[8, 16, 24, 48]]], np.float32)


@pytest.mark.parametrize(
    ("raw", "metadata"),
    [
        ({"dets": np.dstack([BOX, [[0.5]]]), "labels": [[2]]}, {}),
        (
            {
                "detection_boxes": BOX[..., [1, 0, 3, 2]] / 64,
                "detection_scores": [[0.5]],
                "detection_classes": [[2.0]],
                "num_detections": [1.0],
            },
            {},
        ),
        ({"boxes": BOX[:, :, None] / 64, "confs": [[[0, 0, 0.5]]]}, {}),
        ({"detection_out": [[[[0, 2, 0.5, *BOX.ravel() / 64], [-1, 0, 0, 0, 0, 0, 0]]]]}, {}),
        ({"output0": [[[16, 32, 16, 32, 1, 0, 0, 0.5]]]}, {"stride": "32", "names": str(NAMES)}),
        ({"output0": [[[0.25, 0.5, 0.25, 0.5, 0, 0, 0.5]]]}, ULTRALYTICS | {"description": "rtdetr-l model"}),
        ({"output0": [[[0.25, 0.5, 0.25, 0.5, 0.5, 2]]]}, ULTRALYTICS | {"head": "RTDETRDecoder"}),
        ({"output0": [[[16], [32], [16], [32], [0], [0], [0.5], [-7], [9]]]}, ULTRALYTICS | {"task": "pose"}),
    ],
)
def test_other_projects_outputs_give_the_same_box(raw, metadata, tmp_path):
    raw = {name: np.array(value) for name, value in raw.items()}
    model = read_model(write_detector(tmp_path / "m.onnx", metadata=metadata))
    found = read_detector(model, raw, (64, 64)).detect(raw, [Frame((64, 64))])
    (only,) = found[found["labels"] >= 0]
    assert (only["boxes"].tolist(), only["scores"], only["labels"]) == ([8, 16, 16, 32], 0.5, 2)


def test_classes_are_looked_up_and_an_unknown_one_is_an_error(tmp_path):
    rows = [[-5, 5, 20, 80, 0.9, 0], [5, 5, 20, 20, 0.8, 1]]
    detector = on_rows(tmp_path, rows)[0].with_classes([4, -1])
    raw, frames = {"output0": np.array([rows], np.float32)}, [Frame((64, 64))]
    found = detector.detect(raw, frames)[0]
    assert (found["labels"][:2].tolist(), found["boxes"][0].tolist()) == ([4, -1], [0, 5, 20, 59])
    raw["output0"][0, 1, 5] = 2
    with pytest.raises(ValueError, match="gives the class 2"):
        detector.detect(raw, frames)


def test_nms_is_by_class_over_every_class_and_keeps_the_best(tmp_path):
    random = np.random.default_rng(0)
    raw = np.concatenate([random.uniform(8, 56, (2, 4, 84)), random.random((2, 3, 84)) ** 4], 1).astype("f")
    model = read_model(write_detector(tmp_path / "m.onnx", batch="B"))
    detector = read_detector(model, {"output0": raw}, (64, 64), nms_iou=0.5)
    detector = replace(detector, most=40)
    for values, found in zip(raw, detector.detect({"output0": raw}, [Frame((64, 64))] * 2), strict=True):
        boxes = np.hstack([values[:2].T - values[2:4].T / 2, values[2:4].T]).tolist()
        kept = [
            (own[at], c)
            for c, own in enumerate(values[4:])
            for at in cv2.dnn.NMSBoxes(boxes, own, 0.001, 0.5)
        ]
        assert len(kept) > 40
        assert list(zip(found["scores"], found["labels"], strict=True)) == sorted(kept, reverse=True)[:40]


class Eager(Graph):
    """Runs the torch modules in place of their exports."""

    def steps(self, step, *arguments):
        result = modules.STEPS[step]()(*(torch.as_tensor(np.array(each)) for each in arguments))
        named = result._asdict() if isinstance(result, tuple) else {"result": result}
        return {name: value.numpy() for name, value in named.items()}

    def cast(self, value, dtype):
        return value.astype(dtype)

    def reshape(self, value, *shape):
        return value.reshape([size or len(value) for size in shape])

    def transpose(self, value, *order):
        return value.transpose(order)

    def concatenate(self, *values, axis):
        return np.concatenate(values, axis)


@pytest.mark.parametrize("form", ["yolox", "maps", "boxes counted", "detr", "rtdetr"])
def test_the_torch_modules_give_what_their_graphs_do(form, pictures, tmp_path):
    model, [(raw, frames)] = calls(write_detector(tmp_path / "m.onnx", form, batch="B"), pictures, batch=5)
    detector = read_detector(model, raw, (64, 64))
    found = detector.detect(raw, frames)
    for key, value in detector.link(Eager(), raw, frame_values(frames), np.full(2, 64.0)).items():
        np.testing.assert_allclose(value, found[key], atol=1e-4)


def test_a_models_own_cut_is_told(pictures, tmp_path):
    model, runs = calls(write_detector(tmp_path / "m.onnx", "boxes", cut=0.25), pictures[:1])
    detector = read_detector(model, runs[0][0], (64, 64))
    assert (detector.count, detector.cut) == (3, 0.25)
    assert "drops scores below 0.25" in detector.warnings[0]
    assert not read_detector(model, runs[0][0], (64, 64), min_score=0.25).warnings


@pytest.mark.parametrize(("scale", "integers"), [(2.5, False), (2.5, True), (0.5, True)])
def test_scores_on_the_boxes_scale_are_told(scale, integers, pictures, tmp_path):
    model = onnx.load(path := write_detector(tmp_path / "m.onnx"))
    last = model.graph.node.pop()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(scale), "s"))
    model.graph.node.append(onnx.helper.make_node("QuantizeLinear", [*last.input, "s"], ["q"]))
    final = ("Identity", ["q"]) if integers else ("DequantizeLinear", ["q", "s"])
    model.graph.node.append(onnx.helper.make_node(*final, last.output))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8 if integers else 1
    onnx.save(model, path)
    model, [run] = calls(path, pictures[:1])
    detector = read_detector(model, run[0], (64, 64))
    assert ("like its boxes, so all become 0" if scale > 2 else "below 0.25 become 0") in detector.warnings[0]
    found = detector.detect(*run)[0]
    assert found["boxes"][found["labels"] >= 0].tolist() == [[8, 10, 40, 30], [70, 40, 50, 52]] * (scale < 2)


@pytest.mark.parametrize("recipe", ["yolox", "ultralytics"])
def test_a_recipe_gives_the_pixels_that_opencv_does(recipe):
    random = np.random.default_rng(0)
    steps = Preprocessing(**checked(read_recipe(recipe, (64, 96), classifies=False)))
    feeder = Feeder(Port("x", "float32", (1, 3, 64, 96)), steps)
    for height, width in random.integers(20, 200, (30, 2)).tolist():
        image = random.integers(0, 256, (height, width, 3), np.uint8)
        factor, whole = min(64 / height, 96 / width), int if recipe == "yolox" else round
        rows, columns = whole(height * factor), whole(width * factor)
        top, left = (0, 0) if recipe == "yolox" else ((64 - rows) // 2, (96 - columns) // 2)
        wanted = np.full((64, 96, 3), 114)
        wanted[top : top + rows, left : left + columns] = cv2.resize(image, (columns, rows))
        np.testing.assert_allclose(feeder.pixels(Image.fromarray(image))[0], wanted, atol=1)


@pytest.mark.parametrize(("source", "size"), [((480, 640), (80, 106)), ((1000, 200), (133, 27))])
def test_detrs_processor_limits_the_longer_side(source, size, tmp_path):
    config = {
        "image_processor_type": "DetrImageProcessor",
        "do_pad": True,
        "image_mean": 0.5,
        "image_std": 0.2,
    }
    config["size"] = {"shortest_edge": 80, "longest_edge": 133}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    steps = Preprocessing(**checked(read_recipe(tmp_path, None, classifies=False)))
    feeder = Feeder(Port("x", "float32", (1, 3, "h", "w")), steps)
    assert feeder.pixels(Image.new("RGB", source[::-1]))[1].size == size


@pytest.mark.slow
@pytest.mark.parametrize("form", ["", ".v8", ".e2e", ".triple", ".int8"])
def test_yolox_nano_has_its_ap(form, shared_data):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    folder = shared_data / "detection"
    dataset = open_objects(truths := folder / "photos/instances.json", images=folder / "photos/images")
    pictures, objects = list(map(dataset.images.path, range(39))), dataset.columns["objects"]
    steps = read_recipe("yolox", (416, 416), classifies=False)
    model, runs = calls(folder / f"models/yolox_nano{form}.onnx", pictures, steps)
    detector = read_detector(model, runs[0][0], (416, 416), nms_iou=0.65)
    detector = detector.with_classes(match_classes(objects.categories, detector.count)[0])
    results = [
        {"image_id": image, "category_id": objects.ids[label], "bbox": list(box), "score": score}
        for image, run in zip(dataset.columns["image_id"].values.tolist(), runs, strict=True)
        for box, score, label in detector.detect(*run)[0].tolist()
        if label >= 0
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        oracle = COCOeval(coco := COCO(truths), coco.loadRes(results), "bbox")
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert oracle.stats[0] == pytest.approx(0.130 if form == ".int8" else 0.365, abs=0.005)
