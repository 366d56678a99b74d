"""Heads that list their detections: as rows of one output, or as boxes, scores and labels."""

from collections.abc import Callable

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.model import format_shape
from graphmetrics.tasks.detection.detector import Detector, OutputPart
from graphmetrics.tasks.detection.evidence import (
    Clues,
    classes_in_nms,
    is_rtdetr,
    is_ultralytics,
    quantization_step,
)

# Where the box starts, and the columns of the score and the class. Rows of seven start with the image.
_ORDERS = {
    "box, score, class": (0, 4, 5),
    "box, class, score": (0, 5, 4),
    "class, score, box": (2, 1, 0),
    "score, class, box": (2, 0, 1),
}


def _are_classes(values: Array) -> bool:
    return bool(((values == values.round()) & (values >= -1)).all())


def _orders(clues: Clues, name: str, rows: Array) -> list[str]:
    """Those that the values fit. Rows of -1 pad."""
    rows = rows[(rows != -1).any(1)]
    return [
        order
        for order, (_, score, label) in _ORDERS.items()
        if clues.are_scores(name, rows[:, score]) and _are_classes(rows[:, label])
    ]


def fits_rows(clues: Clues, name: str) -> bool:
    values = clues.values(name)
    if values.shape[-1] not in (6, 7):
        return False
    rows = values.reshape(-1, values.shape[-1])
    return bool(_orders(clues, name, rows[:, -6:])) and (
        rows.shape[1] == 6 or bool((rows[:, 0] <= 0).all() or values.ndim == 2)
    )


def read_rows(clues: Clues, name: str) -> Detector:
    values, stated = clues.values(name), is_ultralytics(clues.model)
    width = values.shape[-1]
    if width not in (6, 7) and not (stated and width > 6):
        raise ValueError(f"the head rows has six numbers a box, and {name!r} is {format_shape(values.shape)}")
    skipped = int(width == 7 and not stated)
    rows = values.reshape(-1, width)[:, skipped : skipped + 6]
    usual, *_ = _ORDERS
    # A scale that suits the boxes leaves nothing of the other columns to go by.
    fitting = [usual] if stated or quantization_step(clues.model, name) > 0.1 else _orders(clues, name, rows)
    unshown = (skipped and not rows.any()) or (clues.made_up and clues.head is None)
    if not fitting or (len(fitting) > 1 and (usual not in fitting or unshown)):
        raise ValueError(
            f"the output {name!r} does not show which of its columns hold a score from 0 to 1 and a class"
            + (f": they may be {' or '.join(map(repr, fitting))}" if fitting else "")
            + f"; export it as {usual!r} and pass --head rows, or name another head"
        )
    box, score, label = _ORDERS[fitting[0]]
    clues.read_as["columns"] = (
        "image, " * skipped + fitting[0],
        "Ultralytics' metadata" if stated else "the values fit",
    )
    if stated and clues.box_format is None:
        form, in_shares = ("cxcywh", True) if is_rtdetr(clues.model) else ("xyxy", None)
        clues.read_as["boxes"] = form, "Ultralytics' metadata"
    else:
        form, in_shares = clues.read_boxes(rows[rows[:, score] > 0, box : box + 4], "xyxy")
    output = clues.output(name, width, batched=values.ndim == 3 and not skipped)
    return Detector(
        "rows",
        OutputPart(output, range(skipped + box, skipped + box + 4)),
        OutputPart(output, [skipped + score]),
        form,
        in_shares,
        clues.count if stated else classes_in_nms(clues.model, name),
        labels=OutputPart(output, [skipped + label]),
        seen=_classes(rows[:, score], rows[:, label]),
    )


def _classes(scores: Array, labels: Array) -> frozenset[int]:
    return frozenset(labels[(scores > 0) & (labels >= 0)].astype(int).tolist())


def read_listed(clues: Clues, boxes: str, others: list[str]) -> Detector:
    """`others` have a number for each box. A box may end in its score, as MMDetection's do."""
    corners = clues.values(boxes)
    width, batched = corners.shape[-1], corners.ndim > 2
    flat = {name: clues.values(name).ravel() for name in others}
    counts = [
        name
        for name in clues.seen
        if "num" in name.lower() and clues.seen[name].size == len(corners) ** batched
    ]
    others = [name for name in others if name not in counts]
    labels = _one(
        "classes",
        [name for name in others if _are_classes(flat[name])],
        lambda name: "label" in name.lower() or "class" in name.lower(),
        lambda name: clues.seen[name].dtype.kind in "iu",
    )
    scores = (
        boxes
        if width == 5
        else _one(
            "scores",
            [
                name
                for name in others
                if name != labels and clues.are_scores(name, flat[name][flat[name] != -1])
            ],
            lambda name: "score" in name.lower() or "conf" in name.lower(),
        )
    )
    corners = corners.reshape(-1, width)
    score = corners[:, 4] if width == 5 else flat[scores]
    if counts:
        filled = clues.values(counts[0]).reshape(-1, 1)
        score = score * (np.arange(len(score) // len(filled)) < filled).ravel()
    usual = "xyxy"
    is_api = "detection_boxes" in boxes and "detection_classes" in labels and corners.max(initial=0) <= 2
    if is_api or "TFLite_Detection_PostProcess" in boxes:
        usual = "yxyx"  # TensorFlow's Object Detection API, and its operator for TFLite
    elif "tf2onnx" in clues.model.producer and clues.box_format is None:
        raise ValueError(
            "a model from TensorFlow may write its boxes as yxyx or xyxy; choose with --box-format"
        )
    form, in_shares = clues.read_boxes(corners[score > 0, :4], usual)
    clues.read_as.setdefault(
        "head", ("boxes", f"{boxes!r} holds boxes, {scores!r} scores and {labels!r} classes")
    )

    def part(name: str) -> OutputPart:
        return OutputPart(clues.output(name, 1, batched=batched), [0])

    output = clues.output(boxes, width, batched=batched)
    return Detector(
        "boxes",
        OutputPart(output, range(4)),
        OutputPart(output, [4]) if width == 5 else part(scores),
        form,
        in_shares,
        classes_in_nms(clues.model, labels),
        labels=part(labels),
        filled=part(counts[0]) if counts else None,
        seen=_classes(score, flat[labels]),
    )


def _one(what: str, names: list[str], *signs: Callable[[str], bool]) -> str:
    for sign in signs:
        names = [name for name in names if sign(name)] or names
    if len(names) != 1:
        found = f"may be in {' or '.join(map(repr, names))}" if names else "are in none of its outputs"
        raise ValueError(f"the model's {what} {found}; name its outputs boxes, scores and labels")
    return names[0]
