"""Detectors, labels and results that invite a wrong reading: each is read rightly, or the run says so."""

import shutil
from pathlib import Path

import detectors
import numpy as np
import onnx
import pytest
from detectors import IDS, NAMES, SCENES, write_coco, write_detector, write_voc, write_yolo
from onnx import helper
from test_detection_runs import BOXED, saved, scenes
from toys import cli, cli_json, refusal

import graphmetrics as gm


def altered(form, change, metadata=None):
    """`change` takes a builder and the outputs' tensors, and gives the new outputs by name."""
    model, g = onnx.load(write_detector("m.onnx", form, metadata=metadata)), detectors.Builder()
    graph, count = model.graph, len(model.graph.output)
    g.nodes, g.constants = graph.node[:-count], graph.initializer[:]
    outputs = change(g, *(node.input[0] for node in graph.node[-count:]))
    g.nodes += [helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items()]
    ports = list(map(helper.make_empty_tensor_value_info, outputs))
    graph.CopyFrom(helper.make_graph(g.nodes, form, graph.input, ports, g.constants))
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    return "m.onnx"


@pytest.fixture
def data():
    return write_coco(Path("data")), "--images", "data/images", *BOXED


def found(*run):
    return pytest.approx(cli_json("eval", *run)["metrics"]["map_75"])


def test_tflites_names_show_yxyx(data):
    def tflite(g, count, boxes, scores, classes):
        boxes = g("Div", g("Gather", boxes, [1, 0, 3, 2], axis=2), detectors.SIDE)
        kept = [g("Slice", each, [0], [3], [1]) for each in (boxes, classes, scores)]
        return {f"TFLite_Detection_PostProcess{f':{n}' * bool(n)}": x for n, x in enumerate([*kept, count])}

    assert found(altered("boxes counted", tflite), *data) == 1


def test_labels_show_that_x_and_y_are_swapped(data):
    model = altered("rows", lambda g, rows: {"rows": g("Gather", rows, [1, 0, 3, 2, 4, 5], axis=2)})
    more = {f"{n}{name}": scene for n in range(2) for name, scene in SCENES.items()}
    write_coco(Path("data"), more)
    assert "--box-format yxyx or --box-format xyxy" in refusal("eval", model, *data)
    assert found(model, *data, "--box-format", "yxyx") == 1
    assert cli_json("eval", model, *data, "--box-format", "xyxy")["metrics"]["map"] < 0.2


SPECKS = np.tile(np.indices((20, 20)).reshape(2, -1).T * 3.0, 2)[None] + [0, 0, 2, 2]


def with_background(g, boxes, scores):
    sure = np.tile([1.0, 0, 0, 0], (1, 400, 1))
    scores = g.join(g("Pad", scores, [0, 0, 1, 0, 0, 0]), sure, axis=1)
    return {"boxes": g.join(boxes, SPECKS, axis=1), "scores": scores}


def with_background_rows(g, rows):
    specks = np.dstack([SPECKS, np.tile([1.0, 0], (1, 400, 1))])
    return {"rows": g.join(specks, g("Add", rows, [0.0, 0, 0, 0, 0, 1]), axis=1)}


@pytest.mark.parametrize(
    ("form", "change"), [("boxes by class", with_background), ("rows", with_background_rows)]
)
def test_a_background_takes_no_places_among_the_best(data, form, change):
    Path("names.txt").write_text("\n".join(NAMES))
    assert found(altered(form, change), *data, "--label-offset", 1, "--classes", "names.txt") == 1


def test_an_attached_background_gives_no_detections(data):
    Path("names.txt").write_text("\n".join(["__background__", *NAMES]))
    model = altered("boxes by class", with_background)
    cli("attach", model, "--classes", "names.txt", "--box-format", "xyxy", "-o", "attached.onnx")
    assert "the background gives no detections" in str(onnx.load("attached.onnx").metadata_props)


def test_it_names_the_classes_that_a_model_lacks(data):
    def red(g, boxes, scores):
        return {"boxes": boxes, "scores": g("Gather", scores, [0, 1], axis=2)}

    report = cli_json("eval", altered("boxes by class", red, {"names": str(NAMES[:2])}), *data)
    own = np.mean([row["map"] for row in report["classes"][:2]])
    assert report["metrics"]["map"] == pytest.approx(own * 2 / 3)
    assert (
        "The model lacks 1 of the 3 classes that have objects, such as 'blue', and each counts as 0. "
        f"Over the 2 that it has, map is {own:.4f}."
    ) in report["warnings"]


def test_a_model_that_looks_up_cocos_ids(data):
    def ids(g, boxes, scores, labels):
        return {"boxes": boxes, "scores": scores, "labels": g("Gather", [1, 3, 90], labels)}

    text = data[0].read_text()
    data[0].write_text(text.replace(f'_id": {IDS[2]},', '_id": 90,').replace('7, "name"', '90, "name"'))
    assert found(altered("boxes", ids), *data) == 1


def test_it_says_what_is_odd_about_saved_results():
    truths, results = scenes(100)

    def warnings(results):
        return " ".join(gm.evaluate(results, saved("truths.json", truths)).warnings)

    assert not warnings(results)
    assert "have no result" in warnings([each for each in results if each["image_id"] < 150])
    assert "No score is below 0.3" in warnings([each for each in results if each["score"] >= 0.3][:30])
    truths["images"] = [each | {"height": 360} for each in truths["images"]]
    boxed = [each | {"bbox": np.add(each["bbox"], [0, 140, 0, 0])} for each in results]
    assert "undo its resize and letterbox" in warnings(boxed)


def test_roboflows_parent_category_is_no_class_and_its_images_are_found():
    detectors.paint(Path("valid"))
    truths = detectors.coco_truths()
    classes = [each | {"supercategory": "shapes"} for each in truths["categories"]]
    truths["categories"] = [{"id": 0, "name": "shapes", "supercategory": "none"}, *classes]
    labels = saved("valid/_annotations.coco.json", truths)
    assert found(write_detector("m.onnx"), "valid", *BOXED) == found("m.onnx", labels, *BOXED) == 1
    assert "--label-offset -1" in refusal("eval", write_detector("rows.onnx", "rows"), "valid", *BOXED)
    Path("valid/0011.png").unlink()
    assert "--images" in refusal("eval", "m.onnx", labels, *BOXED)


def test_cvats_exports():
    detectors.paint(Path("coco/images/default"))
    Path("coco/annotations").mkdir()
    saved("coco/annotations/instances_default.json", detectors.coco_truths())
    write_yolo(Path("yolo"))
    shutil.copytree("yolo/labels", "yolo/images", dirs_exist_ok=True)
    shutil.rmtree("yolo/labels")
    Path("yolo/images").rename("yolo/obj_train_data")
    Path("yolo/classes.txt").rename("yolo/obj.names")
    for labels in "coco", "coco/annotations/instances_default.json", "yolo":
        assert found(write_detector("m.onnx"), labels, *BOXED) == 1


def test_labels_beside_their_images_name_the_option():
    shutil.copytree(write_voc(Path("voc")) / "Annotations", "voc/JPEGImages", dirs_exist_ok=True)
    run = write_detector("m.onnx", metadata={"names": str(NAMES)}), "voc/JPEGImages", *BOXED
    assert "--task detection" in refusal("eval", *run)
    assert found(*run, "--task", "detection") == 1


def test_no_report_replaces_the_empty_labels_of_an_image():
    run = write_detector("m.onnx"), write_yolo(Path("yolo")), *BOXED
    assert "write over" in refusal("eval", *run, "--markdown", "yolo/labels/0013.txt")


def test_an_image_of_another_size_is_named_once(data):
    detectors.paint(Path("data/images"), {"0011": SCENES["0012"]})
    assert refusal("eval", write_detector("m.onnx"), *data).count("0011.png") == 1


def test_torchmetrics_backend_changes_nothing():
    metric = gm.MeanAveragePrecision(backend="faster_coco_eval")
    boxes = {"boxes": np.array([[0.0, 0, 9, 9]]), "labels": np.array([0])}
    metric.update([boxes | {"scores": np.array([0.5])}], [boxes])
    (other := gm.MeanAveragePrecision()).merge(metric)
    assert other.compute()["map"] == pytest.approx(1)
