"""Which head a detector has, from its metadata, its graph, and the shapes and values of its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphmetrics.data.preprocessing import Feeder, Preprocessing, Size
from graphmetrics.model import Model
from graphmetrics.model.names import distinct, listed_names, parse_literal
from graphmetrics.tasks.detection.dense import MAP_NAME, read_by_class, read_maps, read_yolo
from graphmetrics.tasks.detection.detector import Detector, require_finite
from graphmetrics.tasks.detection.evidence import (
    NMS,
    Clues,
    anchors_a_cell,
    is_rtdetr,
    is_ultralytics,
    own_cut,
    quantization_step,
)
from graphmetrics.tasks.detection.inputs import image_port
from graphmetrics.tasks.detection.listed import fits_rows, read_listed, read_rows
from graphmetrics.tasks.options import HeadOptions

_KEPT = 300  # of a model's detections in an image, unless more are to count


def could_be_detector(model: Model) -> bool:
    """From the file alone: it takes images, and its metadata, operators or declared shapes suggest boxes."""
    if is_ultralytics(model) or any(MAP_NAME.fullmatch(port.name) for port in model.outputs):
        return True
    rank = max((len(port.shape or ()) for port in model.inputs), default=0)
    if NMS in model.operators or rank != 4:
        return NMS in model.operators and rank in (3, 4)
    size, several = Feeder(image_port(model), Preprocessing()).size, len(model.outputs) > 1
    for port in model.outputs:
        shape = port.shape or ()
        if several and shape[-1:] == (4,) and (len(shape) == 3 or "box" in port.name.lower()):
            return True
        if len(shape) == 3 and size and shape[1:] != size:
            sides = [side for side in shape[1:] if isinstance(side, int)]
            if shape[2] == 6 or (min(sides, default=0) > 4 and any(anchors_a_cell(size, n) for n in sides)):
                return True
    return False


def read_detector(
    model: Model,
    seen: Mapping[str, Any],
    size: Size,
    options: HeadOptions,
    names: Sequence[str] | None = None,
    *,
    labelled: int | None = None,
    made_up: bool = False,
) -> Detector:
    """`seen` are all outputs of one call, on an input of `size`. Raises ValueError where they leave a choice.

    `names` are those that the user gives the model's classes, and `labelled` is the number of the labels'.
    """
    min_score = 0.001 if options.min_score is None else options.min_score
    nms_iou = 0.7 if options.nms_iou is None else options.nms_iou
    if not (0 <= min_score < 1 and 0 <= nms_iou <= 1):
        raise ValueError(f"--min-score and --nms-iou lie between 0 and 1; got {min_score} and {nms_iou}")
    if is_ultralytics(model) and model.metadata.get("task") == "obb":
        raise ValueError(f"{model.path} is an Ultralytics 'obb' model; only upright boxes are scored")
    seen = {
        key: each for key, each in seen.items() if isinstance(each, np.ndarray) and each.dtype.kind in "fiu"
    }
    require_finite(seen)
    own, key = next(listed_names(model.metadata), (None, ""))
    count = len(own or (names if options.label_offset is None else None) or ()) or None
    clues = Clues(model, seen, size, options.head, count, labelled, options.box_format, made_up)
    if options.head:
        clues.read_as["head"] = options.head, "given"
    detector = _read(clues)
    if own and detector.count in (None, len(own)):
        clues.read_as["class names"] = f"{len(own):,}", f"metadata {key!r}"
        detector = replace(detector, names=distinct(own), count=len(own))
    return replace(
        detector,
        read_as={"head": clues.read_as["head"]} | clues.read_as,
        cut=own_cut(model),
        score_step=0.0 if detector.logits else quantization_step(model, detector.scores.output.name),
        min_score=min_score,
        nms_iou=nms_iou,
        most=max(_KEPT, options.max_detections or 0),
    )


def _read(clues: Clues) -> Detector:
    seen, head, model = clues.seen, clues.head, clues.model
    if is_ultralytics(model) and head is None:
        name = model.outputs[0].name
        if seen[name].ndim == 3 and _lists_rows(clues, name):
            clues.read_as["head"] = "rows", "Ultralytics' metadata"
            return read_rows(clues, name)
        if seen[name].ndim == 3 and len(seen) < 3:
            detector = read_yolo(clues, name)
            if is_rtdetr(model):
                clues.read_as["head"] = "detr", "Ultralytics' metadata"
            return replace(detector, head=clues.read_as["head"][0])
    if head in (None, "maps") and (maps := read_maps(clues)):
        return maps
    if head in (None, "boxes", "detr"):
        boxes = [name for name, value in seen.items() if value.ndim > 1 and value.shape[-1] in (4, 5)]
        for name in sorted(boxes, key=lambda name: ("box" not in name.lower(), seen[name].shape[-1])):
            shape = seen[name].shape
            others = [other for other in seen if other != name]
            listing = [other for other in others if seen[other].size * shape[-1] == seen[name].size]
            if len(listing) >= 6 - shape[-1] and head != "detr":
                return read_listed(clues, name, listing)
            scores = [each for each in others if seen[each].ndim == 3 and shape[1] in seen[each].shape[1:]]
            scores = [each for each in scores if "logit" in each or "score" in each] or scores
            if len(scores) == 1 and shape[2:] in ((4,), (1, 4)):
                return read_by_class(clues, name, scores[0])
    # YOLOv5 may give its raw grids beside the decoded boxes, and PaddleDetection a count beside its rows.
    lone = [name for name in seen if seen[name].ndim == 3] or [name for name in seen if seen[name].ndim > 1]
    if len(lone) == 1 and head not in ("boxes", "detr", "maps"):
        shape = seen[lone[0]].shape
        is_dense = len(shape) == 3 and any(anchors_a_cell(clues.size, side) for side in shape[1:])
        selects = bool(model.operators & {NMS, "TopK"})
        if head == "rows" or (head is None and (selects or not is_dense) and fits_rows(clues, lone[0])):
            clues.read_as.setdefault("head", ("rows", "each row has a box, a score and a whole number"))
            return read_rows(clues, lone[0])
        if len(shape) == 3 and max(shape[1:]) > 4:
            return read_yolo(clues, lone[0])
    raise ValueError(
        f"the outputs of {model.path} do not fit {head or 'any known head'}: "
        f"{', '.join(map(str, model.outputs))}; name another head with --head, or export the model with its "
        "boxes decoded"
    )


def _lists_rows(clues: Clues, name: str) -> bool:
    """Ultralytics' end-to-end models do, and those exported with NMS. Older metadata do not say so."""
    model, shape, count = clues.model, clues.seen[name].shape, clues.count
    arguments = parse_literal(model.metadata.get("args", ""))
    if is_rtdetr(model):
        return shape[2] == 6 and (count != 2 or fits_rows(clues, name))
    return (
        model.metadata.get("end2end") == "True"
        or (isinstance(arguments, dict) and bool(arguments.get("nms")))
        or (shape[2] == 6 and bool(model.operators & {NMS, "TopK"}))
    )
