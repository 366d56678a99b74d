"""What a detector's file and first outputs show: its grid, how it writes boxes, and what its own NMS does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.data.preprocessing import Size, parse_size
from graphmetrics.data.recipes import DETECTORS
from graphmetrics.model import Model
from graphmetrics.model.names import parse_literal
from graphmetrics.model.origin import quantization, trace
from graphmetrics.model.probe import probe
from graphmetrics.tasks.detection.detector import BOX_FORMATS, LARGEST_SHARE, RawOutput

NMS = "NonMaxSuppression"

_SELECTING = {
    *("Gather", "GatherND", "GatherElements", "Compress", "Slice", "TopK"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Cast"),
}
_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)


@dataclass
class Clues:
    """All that is known of a detector before its head is."""

    model: Model
    seen: Mapping[str, Array]
    size: Size
    head: str | None
    count: int | None  # of the model's classes
    labelled: int | None  # how many classes the labels have, which the model need not share
    box_format: str | None
    made_up: bool = False  # the input was, so few or odd boxes show nothing
    read_as: ReadAs = field(default_factory=dict)

    def output(self, name: str, width: int, *, boxes_last: bool = False, batched: bool = True) -> RawOutput:
        value = self.seen[name]
        return RawOutput(name, value.dtype, value.shape, width, boxes_last, batched, self._scale(name))

    def _scale(self, name: str) -> tuple[Array, Array] | None:
        value = self.seen[name]
        return (
            quantization(self.model, trace(self.model, name), value.ndim)
            if value.dtype.itemsize < 3 and value.dtype.kind in "iu"
            else None
        )

    def values(self, name: str) -> Array:
        scale, zero_point = self._scale(name) or (1, 0)
        values: Array = (self.seen[name].astype(np.float32) - zero_point) * scale
        return values

    def are_scores(self, name: str, values: Array) -> bool:
        highest = 1.01 + quantization_step(self.model, name)
        return bool(((values >= -0.01) & (values <= highest)).all())

    def read_boxes(self, boxes: Array, usual: str) -> tuple[str, bool | None]:
        """The format of boxes [N, 4], and whether they are shares. `usual` is the head's own format."""
        boxes = boxes[(boxes[:, :2] != boxes[:, 2:]).any(1)]  # without padding
        in_shares = bool(np.quantile(boxes.max(1), 0.9) <= LARGEST_SHARE) if len(boxes) else None
        form, reason = self.box_format, "given"
        if form is None:
            shares = boxes / (1 if in_shares else np.tile(self.size[::-1], 2))
            form, reason = _box_format(shares, usual)
            if self.made_up and not (is_ultralytics(self.model) or _shows(shares, form)):
                raise ValueError(
                    f"its boxes may be written as {usual} or in another way; choose with --box-format"
                )
        unit = {True: " in shares of the input", False: " in pixels", None: ""}[in_shares]
        self.read_as["boxes"] = form + unit, reason
        return form, in_shares


def _box_format(shares: Array, usual: str) -> tuple[str, str]:
    """The head's own, unless the values rule that out."""
    if len(shares) == 0:
        return usual, "the head's own"
    ordered = (shares[:, 2:] >= shares[:, :2]).all(1)
    if usual == "cxcywh":
        # Sizes that pass their centres' coordinates all over the input are far corners.
        if (
            ordered.mean() > 0.98
            and (shares[:, :2] > 0.6).any(0).all()
            and len(np.unique(shares, axis=0)) > 20
        ):
            return "xyxy", "every box's last two numbers pass its first two"
        return usual, "the head's own, and the values fit"
    if ordered.mean() > 0.9:
        return usual, "the head's own, and the values fit"
    corners = {form: shares @ BOX_FORMATS[form].T for form in ("xywh", "cxcywh")}
    fitting = [form for form, each in corners.items() if (abs(each - 0.5) < 0.52).all(1).mean() > 0.98]
    if len(fitting) != 1:
        raise ValueError(
            "the model's boxes are not corners, and may be xywh, from the top left, or cxcywh, from the "
            "centre; choose with --box-format"
        )
    return fitting[0], "in no other format do the boxes lie within the input"


def _shows(shares: Array, form: str) -> bool:
    """Large boxes fit every format. Sizes show by being small, and corners by being too large for sizes."""
    near, far = shares[:, :2], shares[:, 2:]
    telling = far < near if form.endswith("wh") else near + far / 2 > 1.1
    return bool(telling.any(1).sum() > 0.02 * len(shares))


def grid_of(shapes: Sequence[Sequence[int]], strides: Sequence[int]) -> tuple[Array, Array]:
    """The cells [2, N] and strides [N] of maps of those heights and widths."""
    cells = np.concatenate([np.indices(shape)[::-1].reshape(2, -1) for shape in shapes], 1)
    return cells.astype(np.float32), np.repeat(strides, np.prod(shapes, 1)).astype(np.float32)


def find_grid(size: Size, boxes: int) -> tuple[Array, Array] | None:
    """The grid of the feature pyramid that has that many cells."""
    for strides in _STRIDES:
        shapes = [(-(-size[0] // stride), -(-size[1] // stride)) for stride in strides]
        if np.prod(shapes, 1).sum() == boxes:
            return grid_of(shapes, strides)
    return None


def anchors_a_cell(size: Size, boxes: int) -> int | None:
    return next((each for each in (1, 3) if boxes % each == 0 and find_grid(size, boxes // each)), None)


def quantization_step(model: Model, output: str) -> float:
    """The largest step in which the output is quantized after its last arithmetic; 0 if it is not."""
    nodes = [node for node in trace(model, output).passed if node.op.endswith("uantizeLinear")]
    scales = (model.constant(node.inputs[1]) for node in nodes)
    return max((float(scale.min()) for scale in scales if scale is not None), default=0.0)


def own_cut(model: Model) -> float | None:
    """NMS takes a threshold, and exports from torch compare the scores with one before it."""
    if NMS not in model.operators:
        return None
    names = [name for node in model.nodes(NMS) for name in node.inputs[4:]]
    scores = [node.inputs[1] for node in model.nodes(NMS)]
    for name in scores:  # and what they were selected from
        if (node := model.source(name)) and node.op in _SELECTING:
            scores.append(node.inputs[0])
    names += [node.inputs[1] for node in model.nodes("Greater") if node.inputs[0] in scores]
    values = (
        float(each.item()) for each in map(model.constant, names) if each is not None and each.size == 1
    )
    return max((value for value in values if 0 < value < 1), default=None)


def classes_in_nms(model: Model, output: str) -> int | None:
    """How many classes the model's one NMS runs over.

    One more if it adds 1 to them, for the background; and up to the highest id, if it looks them up.
    """
    if len(nodes := model.nodes(NMS)) != 1:
        return None
    try:
        count = (probe(model, nodes[0].inputs[1]).shape or (0, 0))[1]
    except ValueError:
        return None
    # Exports from torch put all classes in one, with their boxes moved apart.
    if not isinstance(count, int) or count == 1:
        return None
    counts = dict.fromkeys(nodes[0].outputs, float(count))  # if each tensor that follows NMS held classes
    sound = {count, count + 1}
    for node in model.nodes():
        if node.op != "Shape" and (before := [counts[name] for name in node.inputs if name in counts]):
            terms = map(model.constant, node.inputs if node.op in ("Add", "Sub") else ())
            added = sum(float(abs(each).max()) for each in terms if each is not None)
            reach = max(before) + (added and (added if node.op == "Add" else np.inf))
            ids = model.constant(node.inputs[0]) if node.op == "Gather" else None
            if ids is not None and ids.shape == (reach,) and (ids == ids.round()).all():
                sound.add(reach := int(ids.max()) + 1)
            counts |= dict.fromkeys(node.outputs, reach)
    return int(counts[output]) if counts.get(output) in sound else None


def is_ultralytics(model: Model) -> bool:
    """Whether it is one of their models that give boxes. YOLOv5's own export states no task."""
    task = model.metadata.get("task", "detect" if len(model.outputs[0].shape or ()) in (0, 3) else "")
    return {"stride", "names"} <= model.metadata.keys() and task in ("detect", "segment", "pose", "obb")


def is_rtdetr(model: Model) -> bool:
    about = model.metadata.get("head") or model.metadata.get("description", "").partition(" model")[0]
    return is_ultralytics(model) and "rtdetr" in about.lower().replace("-", "")


def stated_preprocessing(model: Model) -> dict[str, Any]:
    """The recipe that the file's metadata give; empty if they give none."""
    if not is_ultralytics(model):
        return {}
    shape = model.inputs[0].shape or (None,) * 4
    steps = {"scale": "1/255", "interpolation": "linear"} if is_rtdetr(model) else DETECTORS["ultralytics"]
    if all(isinstance(side, int) for side in shape[1:]):
        return dict(steps)
    size = parse_size("the metadata's imgsz", parse_literal(model.metadata.get("imgsz", "")) or 640)
    return steps | {"resize": (size[0], size[-1])}
