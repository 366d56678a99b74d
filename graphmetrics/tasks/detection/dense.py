"""Heads that score every class of every box: the YOLO family's, and DETR's."""

import re

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.model import format_shape
from graphmetrics.tasks.detection.detector import Detector, OutputPart
from graphmetrics.tasks.detection.evidence import Clues, anchors_a_cell, find_grid, grid_of, is_ultralytics

MAP_NAME = re.compile(r"output\d_yolov(6r2|8)")  # in luxonis-train's exports

_RAW_LIMIT = 12  # offsets and logarithms of sizes stay below this, and pixels do not


def read_yolo(clues: Clues, name: str) -> Detector:
    """One output, with a box, perhaps its objectness, and then the classes."""
    values = clues.values(name)
    boxes_last = _has_boxes_last(clues, *values.shape[1:])
    values = values if boxes_last else values.transpose(0, 2, 1)
    width, boxes = values.shape[1:]
    grid = find_grid(clues.size, boxes)
    is_raw = grid is not None and width > 5 and _is_raw(values[0, :4], *grid)
    head = clues.head or _infer_head(clues, name, width, boxes, boxes_last, is_raw)
    first = 4 if head == "yolov8" else 5
    has_more = clues.model.metadata.get("task") in ("segment", "pose") or (
        is_ultralytics(clues.model) and len(clues.seen) > 1
    )
    count = clues.count if has_more and clues.count else width - first
    if not 0 < count <= width - first or not clues.are_scores(name, values[:, 4 : first + count]):
        raise ValueError(
            f"the output {name!r} {format_shape(clues.seen[name].shape)} does not fit the head {head}: "
            "expected a box and then scores from 0 to 1. Name another with --head, or export it with "
            "its sigmoids"
        )
    if (
        head == "yolox"
        and grid is None
        and abs(values[:, :4]).max() < _RAW_LIMIT
        and values[:, :4].min() < -0.5
    ):
        raise ValueError(
            f"the output {name!r} holds offsets on grids, and no strides give {boxes:,} cells at "
            f"{clues.size[0]}x{clues.size[1]}; export the model with its boxes decoded"
        )
    in_shares: bool | None
    if is_raw := is_raw and head == "yolox":
        form, in_shares = "cxcywh", False
        clues.read_as["boxes"] = "offsets on grids", "they are small, and do not follow their cells"
    else:
        form, in_shares = clues.read_boxes(values[:, :4].transpose(0, 2, 1).reshape(-1, 4), "cxcywh")
    output = clues.output(name, width, boxes_last=boxes_last)
    return Detector(
        head,
        OutputPart(output, range(4)),
        OutputPart(output, range(first, first + count)),
        form,
        in_shares,
        count,
        objectness=OutputPart(output, [4]) if first == 5 else None,
        grid=grid if is_raw else None,
    )


def _has_boxes_last(clues: Clues, rows: int, columns: int) -> bool:
    """Whether [B, rows, columns] has a box in each column."""
    count = clues.count or clues.labelled or -9
    for as_rows, as_columns in (
        (columns > 4, rows > 4),
        (bool(anchors_a_cell(clues.size, rows)), bool(anchors_a_cell(clues.size, columns))),
        (columns - count in (4, 5), rows - count in (4, 5)),
    ):
        if as_rows != as_columns:
            return as_columns
    return rows < columns if clues.head is None or max(rows, columns) > 1000 else clues.head == "yolov8"


def _is_raw(boxes: Array, cells: Array, strides: Array) -> bool:
    """Decoded centres follow their cells across the input, also as shares of it."""
    across, down = boxes[:2] - boxes[:2].mean(1, keepdims=True), (cells + 0.5) * strides
    down = down - down.mean(1, keepdims=True)
    follows = (across * down).sum() > 0.8 * np.sqrt((across**2).sum() * (down**2).sum())
    return not follows and bool(0 < abs(boxes).max() < _RAW_LIMIT)


def _infer_head(clues: Clues, name: str, width: int, boxes: int, boxes_last: bool, is_raw: bool) -> str:
    anchors = anchors_a_cell(clues.size, boxes)
    with_objectness = "yolox" if anchors == 1 else "yolov5"
    count, stated = clues.count or clues.labelled, clues.model.metadata
    head, reason = None, ""
    if "task" in stated and is_ultralytics(clues.model):
        head, reason = "yolov8", "Ultralytics' metadata"
    elif clues.count and width - clues.count in (4, 5):
        head = "yolov8" if width - clues.count == 4 else with_objectness
        reason = f"a box has {width} numbers, for {clues.count} classes"
    elif is_raw and not boxes_last:
        head, reason = "yolox", f"its {boxes:,} boxes are offsets on grids"
    elif anchors == 3 and not boxes_last and count != width - 4:
        head, reason = "yolov5", f"its {boxes:,} boxes are three for each cell of the grids"
    elif boxes_last and (count == width - 4 or (anchors == 1 and count != width - 5)):
        head, reason = "yolov8", f"its {boxes:,} boxes lie on the last axis, with {width} numbers each"
    elif not boxes_last and count == width - 5:
        head, reason = with_objectness, f"a box has {width} numbers, for the labels' {count} classes"
    if head is None:
        raise ValueError(
            f"the output {name!r} {format_shape(clues.seen[name].shape)} may hold a box and {width - 4} "
            f"classes (--head yolov8), or a box, its objectness and {width - 5} classes "
            f"(--head {with_objectness}); choose one"
        )
    clues.read_as["head"] = head, reason
    return head


def read_maps(clues: Clues) -> Detector | None:
    """A map for each stride, [B, 5 + C, H, W]: distances to a box's sides, its best score, and all scores."""
    shapes = {name: each.shape for name, each in clues.seen.items() if each.ndim == 4 and each.shape[1] > 5}

    def repeats_best(name: str) -> bool:
        values = clues.values(name)
        return clues.are_scores(name, values[:, 4:]) and np.array_equal(values[:, 4], values[:, 5:].max(1))

    named = [*filter(MAP_NAME.fullmatch, shapes)]
    # A head for keypoints beside it has maps of the same form. Any other would leave a choice.
    names = [n for n in shapes if n in named or (repeats_best(n) and not (named and n.endswith("_yolov6")))]
    strides = [round(clues.size[0] / shapes[name][2]) for name in names]
    if len(set(strides)) < max(2, len(names)) or len({shapes[name][1] for name in names}) > 1:
        return None
    why = "they have luxonis-train's names" if named else "in each, channel 4 is the best of those after it"
    clues.read_as.setdefault("head", ("maps", f"{len(names)} outputs, one for each stride; {why}"))
    clues.read_as["boxes"] = "distances from cells", "the head's own"
    width = shapes[names[0]][1]
    first, *further = (clues.output(name, width, boxes_last=True) for name in names)
    parts = (OutputPart(first, columns, further) for columns in (range(4), range(5, width)))
    grid = grid_of([shapes[name][2:] for name in names], strides)
    return Detector("maps", next(parts), next(parts), "xyxy", False, width - 5, grid=grid)


def read_by_class(clues: Clues, boxes: str, scores: str) -> Detector:
    """Boxes [B, N, 4] beside scores or logits, [B, N, C] or [B, C, N]."""
    corners, values = clues.values(boxes), clues.values(scores)
    boxes_last = values.shape[1] != corners.shape[1]
    values = values.transpose(0, 2, 1) if boxes_last else values
    width, logits = values.shape[2], None
    head = clues.head or (
        "boxes" if clues.are_scores(scores, values) and "logit" not in scores.lower() else "detr"
    )
    if head == "detr":
        logits, reason = _kind_of_logits(clues, values.reshape(-1, width))
        clues.read_as["scores"] = logits, reason
    elif not clues.are_scores(scores, values):
        raise ValueError(f"the output {scores!r} holds no scores from 0 to 1; for logits, pass --head detr")
    clues.read_as.setdefault(
        "head",
        (head, f"{boxes!r} holds boxes, and {scores!r} their {'logits' if logits else 'scores'} by class"),
    )
    form, in_shares = clues.read_boxes(corners.reshape(-1, 4), "cxcywh" if logits else "xyxy")
    if logits and clues.head is None and not clues.are_scores(boxes, corners):
        raise ValueError(
            f"{scores!r} holds logits, and {boxes!r} no shares of the input as DETR's do. If they are "
            "offsets from anchors, export the model with its boxes decoded; else pass --head detr"
        )
    return Detector(
        head,
        OutputPart(clues.output(boxes, 4), range(4)),
        OutputPart(clues.output(scores, width, boxes_last=boxes_last), range(width)),
        form,
        in_shares,
        width - (logits == "softmax"),
        logits=logits,
    )


def _kind_of_logits(clues: Clues, logits: Array) -> tuple[str, str]:
    """Most queries find nothing. A softmax says so by its last class, and sigmoids by being low."""
    width, last = logits.shape[1], logits[:, -1]
    if width == 1:
        return "sigmoid", "there is one class"
    wins = (logits.argmax(1) == width - 1).mean()
    if wins > 0.5 and (last > 0).mean() > 0.8:
        return "softmax", "the last class, for no object, wins in most queries"
    if (logits.max(1) < 0).mean() > 0.5 and wins < 0.5:
        return "sigmoid", "in most queries every class is improbable"
    if (count := clues.count or clues.labelled) in (width, width - 1):
        return "sigmoid" if count == width else "softmax", f"there are {width} logits for {count} classes"
    raise ValueError(
        f"the model's {width} logits may be a sigmoid's for {width} classes, or a softmax's for {width - 1} "
        "and no object; name its classes with --classes"
    )
