"""Tiny detectors in each head's form, and a tiny data set in each layout.

An image holds up to one red, one green and one blue rectangle. The detectors find each by its colour, and
score it by its brightness. With a letterbox, their boxes are the rectangles' own.
"""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

NAMES = ["red", "green", "blue"]
IDS = [1, 3, 7]  # in COCO JSON
SIDE = 64
# By file: height, width, and for each rectangle its class, x, y, width, height and brightness.
SCENES = {
    "0011": (96, 128, [(0, 8, 10, 40, 30, 250), (2, 70, 40, 50, 52, 200)]),
    "0012": (128, 96, [(1, 20, 60, 60, 50, 240)]),
    "0013": (64, 64, []),
    "0014": (64, 64, [(0, 40, 36, 20, 24, 180), (1, 2, 2, 16, 12, 230), (2, 4, 30, 24, 30, 210)]),
    "0015": (64, 128, [(2, 90, 10, 30, 44, 255)]),
}
# Each form, and the head that it is.
FORMS = {
    "yolov5": "yolov5",
    "yolov8": "yolov8",
    "yolov8 shares": "yolov8",
    "yolox": "yolox",
    "yolox decoded": "yolox",
    "rows": "rows",
    "rows class first": "rows",
    "rows of seven": "rows",
    "boxes": "boxes",
    "boxes counted": "boxes",
    "boxes by class": "boxes",
    "detr": "detr",
    "rtdetr": "detr",
    "maps": "maps",
}
ULTRALYTICS = {"task": "detect", "stride": "32", "imgsz": "[64, 64]", "names": str(dict(enumerate(NAMES)))}


def paint(folder, scenes=SCENES):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (height, width, objects) in scenes.items():
        pixels = np.zeros((height, width, 3), np.uint8)
        for label, x, y, w, h, brightness in objects:
            pixels[y : y + h, x : x + w, label] = brightness
        Image.fromarray(pixels).save(folder / f"{name}.png")


def coco_truths(scenes=SCENES):
    found = [(int(name), each) for name, (_, _, objects) in scenes.items() for each in objects]
    return {
        "images": [
            {"id": int(name), "file_name": f"{name}.png", "height": h, "width": w, "wide": w > h}
            for name, (h, w, _) in scenes.items()
        ],
        "annotations": [
            {
                "id": at,
                "image_id": image,
                "category_id": IDS[label],
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }
            for at, (image, (label, *box, _)) in enumerate(found)
        ],
        "categories": [{"id": each, "name": name} for each, name in zip(IDS, NAMES, strict=True)],
    }


def coco_results(scenes=SCENES):
    """What the detectors find."""
    return [
        {"image_id": int(name), "category_id": IDS[label], "bbox": box, "score": brightness / 255}
        for name, (_, _, objects) in scenes.items()
        for label, *box, brightness in objects
    ]


def write_coco(folder, scenes=SCENES):
    """The JSON file. The images are in `folder / "images"`."""
    paint(folder / "images", scenes)
    (folder / "truths.json").write_text(json.dumps(coco_truths(scenes)))
    return folder / "truths.json"


def write_yolo(folder, scenes=SCENES, split=None):
    """The folder; with a split, its data.yaml."""
    paint(folder / "images" / (split or ""), scenes)
    (labels := folder / "labels" / (split or "")).mkdir(parents=True)
    for name, (height, width, objects) in scenes.items():
        rows = [
            (c, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height)
            for c, x, y, w, h, _ in objects
        ]
        (labels / f"{name}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    if split is None:
        (folder / "classes.txt").write_text("\n".join(NAMES))
        return folder
    (folder / "data.yaml").write_text(f"{split}: images/{split}\nnc: 3\nnames: {NAMES}\n")
    return folder / "data.yaml"


def write_voc(folder, scenes=SCENES):
    """The folder. VOC gives its classes no order, so a model must name its own."""
    paint(folder / "JPEGImages", scenes)
    (folder / "Annotations").mkdir()
    for name, (height, width, objects) in scenes.items():
        parts = [
            f"<object><name>{NAMES[c]}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin>"
            f"<ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for c, x, y, w, h, _ in objects
        ]
        size = f"<size><width>{width}</width><height>{height}</height></size>\n"
        (folder / "Annotations" / f"{name}.xml").write_text(
            f"<annotation>{size}{''.join(parts)}</annotation>"
        )
    return folder


def as_a_device_feeds(truths, folder, side=SIDE, centred=False):
    """For an attached detector, from COCO JSON: RGB pixels from 0 to 255 in a letterbox, and all else."""
    import cv2

    coco = json.loads(truths.read_text())
    ids, rows = sorted(each["id"] for each in coco["categories"]), []
    for image in coco["images"]:
        pixels = cv2.imread(str(folder / image["file_name"]))[..., ::-1]
        size = np.array(pixels.shape[1::-1])
        width, height = (size * min(side / size)).astype(int)
        left, top = (side - width) // 2 * centred, (side - height) // 2 * centred
        boxed = np.full((side, side, 3), 114, np.float32)
        boxed[top : top + height, left : left + width] = cv2.resize(pixels, (width, height))
        own = np.tile([-1.0, 0, 0, 0, 0, 0, 0], (64, 1))
        for at, each in enumerate(each for each in coco["annotations"] if each["image_id"] == image["id"]):
            x, y, w, h = each["bbox"]
            own[at] = ids.index(each["category_id"]), x, y, x + w, y + h, each["area"], each["iscrowd"]
        rows.append(
            {
                "images": boxed.transpose(2, 0, 1),
                "frame": np.float32([*size, left, top, width, height]),
                "target.labels": np.int64(own[:, 0]),
                "target.boxes": np.float32(own[:, 1:5]),
                "target.area": np.float32(own[:, 5]),
                "target.iscrowd": np.int64(own[:, 6]),
                "target.image_id": np.int64(image["id"]),
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Builder:
    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, op, *inputs, **attributes):
        """Lists of integers become int64 constants, and other values float32."""
        names = []
        for each in inputs:
            if not isinstance(each, str):
                is_index = isinstance(each, list) and np.asarray(each).dtype.kind == "i"
                value = np.asarray(each, np.int64 if is_index else np.float32)
                self.constants.append(numpy_helper.from_array(value, each := f"c{len(self.constants)}"))
            names.append(each)
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def join(self, *values, axis=2):
        return self("Concat", *values, axis=axis)


def _find(g, white):
    """Corners [B, 3, 4] and scores [B, 3, 1], a row for each colour."""
    pixels = g("Div", "images", white)
    lead = g("Sub", pixels, g("ReduceMin", pixels, axes=[1]))
    inside = g("Cast", g("Greater", lead, 0.4), to=TensorProto.FLOAT)
    ends = np.arange(1, SIDE + 1)
    lows, highs = [], []
    for axis in (2, 3):
        along = g("ReduceMax", inside, axes=[axis], keepdims=0)
        highs.append(g("ReduceMax", g("Mul", along, ends), axes=[2]))
        lows.append(
            g("Min", g("Sub", SIDE, g("ReduceMax", g("Mul", along, ends[::-1]), axes=[2])), highs[-1])
        )
    scores = g("ReduceMax", g("Mul", inside, pixels), axes=[2, 3], keepdims=0)
    return g.join(*lows, *highs), g("Unsqueeze", scores, [2])


def _dense(g, form, centres, scores):
    """Each object is in two cells, once with a lower score, for NMS to remove."""
    grid = [(x, y, step) for step in (8, 16, 32) for y in range(SIDE // step) for x in range(SIDE // step)]
    grid = np.array(grid * (3 if form == "yolov5" else 1), np.float32)
    cells, strides = grid[:, :2], grid[:, 2:]
    place = np.zeros((len(grid), 3))
    place[[9, 27, 45, 65, 70, 75], [0, 1, 2] * 2] = 1
    weight = np.where(np.arange(len(grid)) < 64, 1, 0.5)[:, None]
    idle = np.hstack([(cells + 0.5) * strides, strides, strides]) * (1 - place.sum(1, keepdims=True))
    boxes, found = g("Add", g("MatMul", place, centres), idle), g("MatMul", place * weight, scores)
    if form == "yolox":
        xy, wh = (g("Div", g("Slice", boxes, [at], [at + 2], [2]), strides) for at in (0, 2))
        boxes = g.join(g("Sub", xy, cells), g("Log", g("Max", wh, 0.01)))
    if form == "yolov8 shares":
        boxes = g("Div", boxes, SIDE)
    if form.startswith("yolov8"):
        return g("Transpose", g.join(boxes, g("Mul", found, place)), perm=[0, 2, 1]), [7, len(grid)]
    root = g("Sqrt", found)
    return g.join(boxes, root, g("Mul", root, place)), [len(grid), 8]


def _maps(g, batch, corners, by_class):
    """As luxonis-train exports them. Each object is in one cell, of a map of its own."""
    found = {}
    for at, step in enumerate((8, 16, 32)):
        side = SIDE // step
        place = np.zeros((side * side, 3))
        place[1, at] = 1
        centres = np.indices((side, side))[::-1].reshape(2, -1).T + 0.5
        away = g("Sub", g("Div", g("MatMul", place, corners), step), np.tile(centres, 2))
        scores = g("MatMul", place, by_class)
        rows = g.join(g("Mul", away, [-1.0, -1, 1, 1]), g("ReduceMax", scores, axes=[2]), scores)
        maps = g("Reshape", g("Transpose", rows, perm=[0, 2, 1]), [0, 8, side, side])
        found[f"output{at + 1}_yolov6r2"] = maps, [batch, 8, side, side]
    return found


def _outputs(g, form, batch, white, shift, cut):
    """By name: the tensor and its shape."""
    corners, scores = _find(g, white)
    corners = g("Add", corners, [shift, 0.0, shift, 0.0])
    centres = g("MatMul", corners, np.kron([[0.5, -1], [0.5, 1]], np.eye(2)))
    labels = g("Add", g("Mul", scores, 0), np.arange(3)[:, None])
    by_class = g("Mul", scores, np.eye(3))
    if form.startswith("yolo"):
        output, shape = _dense(g, form, centres, scores)
        return {"output0": (output, [batch, *shape])}
    if form == "maps":
        return _maps(g, batch, corners, by_class)
    if form in ("detr", "rtdetr"):
        shares = g("Div", g("Pad", centres, [0, 0, 0, 0, 7, 0]), SIDE)
        chance = g("Clip", g("Pad", by_class, [0, 0, 0, 0, 7, 0]), 1e-6, 1 - 1e-5)
        rest = g("Sub", 1, g("ReduceSum", chance, [2]) if form == "detr" else chance)
        logits = (
            g("Add", g("Log", g.join(chance, rest)), 5)
            if form == "detr"
            else g("Log", g("Div", chance, rest))
        )
        return {"logits": (logits, [batch, 10, 3 + (form == "detr")]), "pred_boxes": (shares, [batch, 10, 4])}
    if form == "boxes by class":
        return {"boxes": (corners, [batch, 3, 4]), "scores": (by_class, [batch, 3, 3])}
    if form == "boxes counted":  # a false box follows those that count
        padded = [
            g("Pad", each, [0, 0, 0, 0, 1, 0], fill)
            for each, fill in ((corners, 9), (scores, 1), (labels, 1))
        ]
        count = g("Add", g("ReduceMax", labels, axes=[1], keepdims=0), 1)
        return {
            "num_dets": (count, [batch, 1]),
            "det_boxes": (padded[0], [batch, 4, 4]),
            "det_scores": (g("Squeeze", padded[1], [2]), [batch, 4]),
            "det_classes": (g("Squeeze", padded[2], [2]), [batch, 4]),
        }
    if form in ("rows", "rows class first"):
        columns = (corners, scores, labels) if form == "rows" else (labels, scores, corners)
        return {"output0": (g.join(*columns), [batch, 3, 6])}
    kept = g("NonMaxSuppression", corners, by_class, [10], np.array([0.5]), np.array([cut]))
    at = g("Gather", kept, [2], axis=1)
    corners, scores, labels = (
        g("GatherND", g("Squeeze", each, [0]), at) for each in (corners, scores, labels)
    )
    if form == "rows of seven":
        return {"output": (g.join(g("Mul", scores, 0), corners, labels, scores, axis=1), ["n", 7])}
    labels = g("Cast", g("Squeeze", labels, [1]), to=TensorProto.INT64)
    return {
        "boxes": (corners, ["n", 4]),
        "scores": (g("Squeeze", scores, [1]), ["n"]),
        "labels": (labels, ["n"]),
    }


def write_detector(path, form="yolov8", *, metadata=None, batch=1, shift=0.0, cut=0.001):
    """It takes RGB pixels from 0 to 255, or to 1 if `metadata` is Ultralytics'.

    `shift` moves its boxes to the right. "boxes" and "rows of seven" run NMS at `cut`, on one image a call.
    """
    g = Builder()
    outputs = _outputs(g, form, batch, 1 if "stride" in (metadata or {}) else 255, shift, cut)
    g.nodes += [helper.make_node("Identity", [tensor], [name]) for name, (tensor, _) in outputs.items()]
    ports = [
        helper.make_tensor_value_info(
            name, TensorProto.INT64 if name == "labels" else TensorProto.FLOAT, shape
        )
        for name, (_, shape) in ({"images": (None, [batch, 3, SIDE, SIDE])} | outputs).items()
    ]
    graph = helper.make_graph(g.nodes, form, ports[:1], ports[1:], g.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path
