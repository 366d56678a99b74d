"""A detector with no data set: how it is read, and the graph between its outputs and its metrics."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.data.preprocessing import Feeder, Frame, Preprocessing, Size
from graphmetrics.data.spelling import fold
from graphmetrics.graphs.link import Graph, Operand
from graphmetrics.metrics.metric import Measure
from graphmetrics.metrics.profile import ScoreProfile
from graphmetrics.model import Model, Port, format_shape
from graphmetrics.model.probe import open_model
from graphmetrics.options import one_of
from graphmetrics.tasks.detection.detector import BOX_FORMATS, HEADS, Detector, frame_values
from graphmetrics.tasks.detection.evidence import stated_preprocessing
from graphmetrics.tasks.detection.heads import could_be_detector, read_detector
from graphmetrics.tasks.detection.inputs import MASK, image_axes, image_port, made_up_images, side_inputs
from graphmetrics.tasks.detection.task import MAP, limits_up_to
from graphmetrics.tasks.options import HeadOptions

READ_AS = "graphmetrics.detector"

_OWN = "head", "box_format", "min_score", "nms_iou", "max_detections", "example"
_FOREIGN = "task", "metrics", "output", "class_axis", "scores", "dequantize", "ignore_index"
_SIZE = 640, 640  # for a model that leaves its own open
_CONVENTIONS = {"yolox": "yolox", "yolov5": "ultralytics", "yolov8": "ultralytics"}


class DetectorReading(NamedTuple):
    detector: Detector
    port: Port  # takes the images
    size: Size
    read_as: ReadAs
    convention: str | None  # the preprocessing of the one project whose exports look so

    @property
    def axes(self) -> tuple[int, int]:
        return image_axes(self.port)


def is_meant(model: Model, options: Mapping[str, Any]) -> bool:
    """Whether a command's options, or else the model's file, show that it is a detector."""
    given = {key for key, value in options.items() if value is not None}
    named = MAP.lower() in str(options.get("metrics")).lower()
    if named or options.get("task") == "detection" or given.intersection(_OWN):
        return True
    return given.isdisjoint(_FOREIGN) and could_be_detector(model)


def metric_options(most: int | None) -> dict[str, Any]:
    return {"task": "detection", "max_detection_thresholds": limits_up_to(most)}


def read(model: Model, known: Mapping[str, Any]) -> DetectorReading:
    """By the fields of `HeadOptions`, and an `example`. Without one, all made-up images must agree."""
    options = HeadOptions(**{each.name: known.get(each.name) for each in fields(HeadOptions)})
    one_of("head", options.head, None, *HEADS)
    one_of("box_format", options.box_format, None, *BOX_FORMATS)
    port, example, sides = image_port(model), known.get("example"), side_inputs(model)
    for name in sides.keys() - {MASK}:
        raise ValueError(
            f"the model's boxes depend on what its input {name!r} is fed, so metrics cannot be attached. "
            "Use eval, or give its final boxes to the graph of `graphmetrics export --task detection`"
        )
    session, stated, axes = open_model(model), stated_preprocessing(model), image_axes(port)
    outputs, found, errors, moves = [each.name for each in model.outputs], [], [], np.zeros(2, int)

    def run(images: Array) -> dict[str, Any]:
        feed = {port.name: images} | {name: make(images) for name, make in sides.items()}
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    for images in _made_up(port, stated) if example is None else [_example(port, example)]:
        if isinstance(batch := (port.shape or [1])[0], int):
            images = images.repeat(batch, 0)
        size = images.shape[axes[0]], images.shape[axes[1]]
        try:
            seen = run(images)
            found.append(read_detector(model, seen, size, options, options.classes, made_up=example is None))
            if not (options.box_format or found[-1].grid):
                moves += _moves(found[-1], size, seen, run(np.roll(images, min(32, size[1] // 8), axes[1])))
        except Exception as error:  # onnxruntime's errors share no narrower base
            errors.append(str(error))
    units = {each.in_shares for each in found} - {None}
    if not found or len({*map(_decisions, found)}) > 1 or len(units) > 1:
        cause = (
            "its outputs read differently from one to the next" if found else max(errors, key=errors.count)
        )
        remedy = (
            "it is read as a detector, and on made-up images {}. A real input with objects in it, as "
            "--example FILE.npy, may show more"
        )
        raise ValueError(remedy.format(cause) if example is None and not stated else cause)
    detector = max(found, key=lambda each: each.in_shares is not None)
    if moves[1] > 2 * moves[0]:
        raise ValueError(
            f"read as {detector.box_format}, the model's boxes move down when its image moves right; say how "
            f"they are written with --box-format {'xyxy' if detector.box_format == 'yxyx' else 'yxyx'}"
        )
    detector, classes = _named(detector, options.classes, any(0 in each.seen for each in found))
    read_as = {what: each for what, each in detector.read_as.items() if what != "class names"} | classes
    read_as["kept"] = _kept(detector), "--min-score, --nms-iou and --max-detections"
    convention = None if stated else _CONVENTIONS.get(detector.head)
    usual = f"; this head's usual one is --preprocess {convention}" * bool(convention)
    steps = ", ".join(key if v is True else f"{key} {v}" for key, v in stated.items() if key != "library")
    read_as["preprocessing"] = (
        (steps, "Ultralytics' metadata") if stated else ("unknown", f"not stated{usual}")
    )
    return DetectorReading(detector, port, size, read_as, convention if detector.grid else None)


def _made_up(port: Port, stated: Mapping[str, Any]) -> Iterator[Array]:
    """In both usual ranges, unless the file tells which."""
    size = Feeder(port, Preprocessing()).size or stated.get("resize") or _SIZE
    is_float = port.dtype is not None and port.dtype.kind == "f"
    for scale in (1 / 255,) if stated and is_float else (1, 1 / 255) if is_float else (1,):
        feeder = Feeder(port, Preprocessing(scale=(scale,), mean=(128 * (port.type == "int8"),)))
        yield from map(feeder.from_pixels, made_up_images(size, feeder.channels))


def _example(port: Port, example: Any) -> Array:
    try:
        images = example if isinstance(example, np.ndarray) else np.lib.format.open_memmap(example, "r")
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"the example must be an array or a .npy file: {error}") from None
    if images.ndim != len(port.shape or ()) or not images.size:
        raise ValueError(f"the example is {format_shape(images.shape)}, and the model takes {port}")
    return np.array(images[:1], port.dtype)


def _moves(detector: Detector, size: Size, *outputs: Mapping[str, Any]) -> Array:
    """How many of the best boxes moved only sideways between two calls, and how many only up or down."""
    best = (detector.detect(each, [Frame(size)])[0, :10] for each in outputs)
    before, after = (each["boxes"][each["labels"] >= 0] for each in best)
    same = abs(before[:, None] - after) <= 2
    same_x, same_y = same[..., ::2].all(2), same[..., 1::2].all(2)
    return np.array([(same_y & ~same_x).any(1).sum(), (same_x & ~same_y).any(1).sum()])


def _decisions(detector: Detector) -> tuple[Any, ...]:
    parts = detector.boxes, detector.scores, detector.objectness, detector.labels, detector.filled
    columns = (part and (part.output.name, part.output.boxes_last, *part.columns) for part in parts)
    return detector.head, detector.box_format, detector.logits, detector.grid is None, *columns


def _named(detector: Detector, given: Sequence[str] | None, from_zero: bool) -> tuple[Detector, ReadAs]:
    """Truths take the model's own numbers, so it must be plain where those start."""
    names, count = tuple(given or detector.names or ()), detector.count
    if count and names and len(names) != count:
        raise ValueError(
            f"the model scores {count:,} classes, and {len(names):,} are named; give --classes one name for "
            "each, in the model's order, and for a background too"
        )
    if not (count or names or from_zero):
        raise ValueError(
            "the model does not show whether its classes count from 0, or from 1 as torchvision's do; name "
            "them with --classes from its number 0 on, which may be a background"
        )
    why = "the model scores so many" if count else "so many are named" if names else "it gives the class 0"
    count = count or len(names) or None
    shown = ", ".join(names[:4]) + f" and {len(names) - 4:,} more" * (len(names) > 4)
    source = (
        "given" if given else detector.read_as.get("class names", ("", "the model's metadata has none"))[1]
    )
    if backgrounds := [at for at, name in enumerate(names) if fold(name) == "background"]:
        table = np.arange(len(names))
        table[backgrounds], why = -1, f"{why}; the background gives no detections"
        detector = detector.with_classes(table)
    return replace(detector, names=names or None, count=count), {
        "classes": (f"0 to {count - 1}" if count else "from 0", why),
        "names": (shown or "none", source),
    }


def _kept(detector: Detector) -> str:
    suppresses = not detector.labels and detector.head != "detr"
    return f"the best {detector.most} above {detector.min_score:g}" + (
        f", after NMS at {detector.nms_iou:g}" * suppresses
    )


def is_profile(metrics: Measure) -> bool:
    return all(isinstance(each, ScoreProfile) for each in metrics.members.values())


def fit(model: Model, metrics: Measure, options: HeadOptions, example: Any) -> DetectorReading:
    """Reads the model for those metrics, which take its classes' names."""
    members: list[Any] = [*metrics.members.values()]
    if is_profile(metrics):
        reading = read(model, vars(options) | {"classes": members[0].given["classes"], "example": example})
        metrics.adopt(count=reading.detector.count, names=reading.detector.names, task="detection")
        return reading
    if any(getattr(each, "iou_type", None) != "bbox" for each in members):
        raise ValueError(
            "only MeanAveragePrecision of boxes can be attached to a detector; for masks and keypoints, "
            "score its saved COCO results"
        )
    if len({(each.box_format, *(each.given["classes"] or ())) for each in members}) > 1:
        raise ValueError("the metrics share their truths, so give all of them one box_format and classes")
    most = max(each.limits[-1] for each in members)
    known = {"classes": members[0].given["classes"], "max_detections": most, "example": example}
    reading = read(model, vars(options) | known)
    # Even bare numbers tell the metrics which labels are out of range.
    metrics.adopt(names=reading.detector.names or [*map(str, range(reading.detector.count or 0))])
    return reading


def decoding(reading: DetectorReading, metrics: Measure, batch: int | None) -> tuple[bytes, dict[str, str]]:
    """The graph that gives the metrics' boxes, scores and labels, and the model's tensors for its inputs."""
    graph, (detector, port, *_) = Graph(), reading
    raw = detector.declare(graph, "preds.")
    links = {value.name: name for name, value in raw.items()}
    size: Operand = np.array(reading.size[::-1], float)
    if Feeder(port, Preprocessing()).size is None and detector.in_shares is not False:
        images = graph.input(f"preds.{port.name}", port.type, [None] * len(port.shape or ()))
        links[images.name] = port.name
        size = graph.step("Take", graph.cast(graph.shape(images), float), np.array(reading.axes[::-1]))
    if is_profile(metrics):  # it counts boxes wherever they lie, so any frame will do
        found = detector.link(graph, raw, frame_values([Frame(reading.size)]), size)
        del found["boxes"]
    else:
        frame = graph.cast(graph.input("frame", np.float32, [batch or "batch", 6]), float)
        found = detector.link(graph, raw, frame, size)
        first: Any = next(iter(metrics.members.values()))
        weights = np.linalg.solve(BOX_FORMATS[first.box_format], BOX_FORMATS["xywh"]).T
        found["boxes"] = graph.step("MatrixProduct", found["boxes"], weights)
    found["labels"] = graph.cast(found["labels"], np.int64)
    return graph.serialize({f"graphmetrics/{name}": value for name, value in found.items()}), links


def metadata(reading: DetectorReading) -> dict[str, str]:
    return {
        "graphmetrics.output": ", ".join(reading.detector.output_names),
        READ_AS: json.dumps(reading.read_as),
    }


def explain_ports(model: Model, metric: Any) -> list[tuple[str, str]]:
    """What a host must know of a detection graph's inputs."""
    attached = READ_AS in model.metadata
    holds_model = not any(port.name.startswith("preds.") for port in model.inputs)
    room = next(port.shape for port in model.inputs if port.name.endswith(".detections.score"))
    frame = "the image's width and height; then its left, top, width and height in the model's input"
    return [
        *[("frame", frame), ("target.boxes", f"{metric.box_format}, in the image's own pixels")] * attached,
        ("target.labels", "the model's classes by number; " * attached + "-1 pads"),
        ("target.area", "NaN for the box's own"),
        ("target.image_id", "a number of its own for each image, over all devices"),
        ("room", f"{int((room or [1])[0] or 1) - 1:,} detections; more take --capacity"),
        ("run on", "the CPU" + "; for a model on an accelerator, attach with --profile npu" * holds_model),
    ]
