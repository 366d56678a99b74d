"""A detector's outputs, and the graph that turns them into boxes on the image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.data.preprocessing import Frame
from graphmetrics.graphs.link import Graph, Operand, Value
from graphmetrics.model import format_shape
from graphmetrics.runtime.session import Device, open_session

HEADS = "yolov5", "yolov8", "yolox", "rows", "boxes", "detr", "maps"
# How each format's four numbers give x1, y1, x2 and y2.
BOX_FORMATS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.kron([[1, 0], [1, 1]], np.eye(2)),
    "cxcywh": np.kron([[1, -0.5], [1, 0.5]], np.eye(2)),
}
LARGEST_SHARE = 2.0  # a box whose numbers are shares of the input may overhang it this far
DETECTIONS = np.dtype([("boxes", np.float64, (4,)), ("scores", np.float32), ("labels", np.int32)])

_ANY_CLASS = 1 << 14  # so many are allowed to a model that does not show its count


class RawOutput(NamedTuple):
    """How an output becomes [B, width, N] in float32."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # as first seen
    width: int
    boxes_last: bool = False  # it is [B, width, N] already, and not [B, N, width]
    batched: bool = True  # if not, it holds one image and has no axis for it
    quantized: tuple[Array, Array] | None = None  # scale and zero point

    def link(self, graph: Graph, value: Value) -> Value:
        value, batch = graph.cast(value, np.float32), 0 if self.batched else 1
        if self.quantized:
            value = graph.step("Dequantize", value, *self.quantized)
        if self.boxes_last:
            return graph.reshape(value, batch, self.width, -1)
        return graph.transpose(graph.reshape(value, batch, -1, self.width), 0, 2, 1)


class OutputPart(NamedTuple):
    """Some columns of an output, whose boxes may go on in `further` ones."""

    output: RawOutput
    columns: Sequence[int]
    further: Sequence[RawOutput] = ()

    def link(self, graph: Graph, raw: Mapping[str, Value]) -> Value:
        value, *others = (each.link(graph, raw[each.name]) for each in (self.output, *self.further))
        value = graph.concatenate(value, *others, axis=2) if others else value
        if len(self.columns) == self.output.width:
            return value
        return graph.step("PickColumns", value, np.array(self.columns, np.int64))


def require_finite(outputs: Mapping[str, Array]) -> None:
    for name, value in outputs.items():
        if not np.isfinite(value).all():
            fault = "NaN" if np.isnan(value).any() else "infinity"
            raise ValueError(f"the model's output {name!r} holds {fault}")


def frame_values(frames: Sequence[Frame]) -> Array:
    """[B, 6]: each image's width and height, and its left, top, width and height in the model's input."""
    rows = []
    for frame in frames:
        (height, width), (top, left, bottom, right) = frame.size or frame.source, frame.window
        height, width = round(height / (bottom - top)), round(width / (right - left))
        rows.append([*frame.source[::-1], round(-left * width), round(-top * height), width, height])
    return np.array(rows, np.float64)


@dataclass(frozen=True, eq=False)
class Detector:
    """With `labels`, the model lists its detections. Without, `scores` has a column for each class."""

    head: str
    boxes: OutputPart
    scores: OutputPart
    box_format: str
    in_shares: bool | None  # of the input's size, or else in its pixels; None lets each image's boxes tell
    count: int | None = None
    objectness: OutputPart | None = None
    labels: OutputPart | None = None
    filled: OutputPart | None = None  # how many of the listed boxes are detections
    logits: str | None = None  # what turns them into scores: "softmax" or "sigmoid"
    grid: tuple[Array, Array] | None = None  # the cells and strides that raw boxes are relative to
    seen: frozenset[int] = frozenset()  # the classes that it listed in its first run
    read_as: ReadAs = field(default_factory=dict)
    names: tuple[str, ...] | None = None
    cut: float | None = None  # the score at or below which the model's own NMS drops a box
    score_step: float = 0.0  # between two quantized scores
    min_score: float = 0.001
    nms_iou: float = 0.7
    most: int = 300
    classes: Array | None = None  # see `with_classes`

    @property
    def outputs(self) -> list[RawOutput]:
        parts = self.boxes, self.scores, self.objectness, self.labels, self.filled
        return list({each.name: each for p in parts if p for each in (p.output, *p.further)}.values())

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self.outputs]

    @property
    def is_batched(self) -> bool:
        """If not, the model must be given one image a call."""
        return self.boxes.output.batched

    @property
    def warnings(self) -> list[str]:
        """What the model itself does to lower its AP."""
        found = []
        if self.cut is not None and self.cut > self.min_score * 1.001:
            found.append(
                f"The model's own NMS drops scores below {self.cut:g}, so its AP is lower than with the cut "
                f"at {self.min_score:g}. Export it with that cut, or without NMS, to compare it with others."
            )
        if self.score_step > 0.1:
            found.append(
                f"The model's scores are quantized in steps of {self.score_step:.3g}"
                + " like its boxes" * (self.scores.output.name == self.boxes.output.name)
                + (
                    ", so all become 0"
                    if self.score_step >= 2
                    else f", so those below {self.score_step / 2:.2g} become 0"
                )
                + ". Keep the nodes that join scores and boxes in float, or give each its own output."
            )
        return found

    def with_classes(self, table: Array) -> "Detector":
        """One whose labels are `table[class]`, as `match_classes` gives it. Classes at -1 are left out."""
        return replace(self, classes=np.asarray(table, np.int32))

    def declare(self, graph: Graph, prefix: str) -> dict[str, Value]:
        """An input for each of the model's outputs, by that output's name."""
        return {o.name: graph.input(prefix + o.name, o.dtype, [None] * len(o.shape)) for o in self.outputs}

    def _decoded(self, graph: Graph, raw: Mapping[str, Value]) -> tuple[Value, Value]:
        boxes, scores = self.boxes.link(graph, raw), self.scores.link(graph, raw)
        if self.grid:
            boxes = graph.step("DecodeDistances" if self.head == "maps" else "DecodeGrid", boxes, *self.grid)
        if self.objectness:
            scores = graph.step("Multiply", scores, self.objectness.link(graph, raw))
        if not (self.labels or self.logits or self._kept.all()):
            scores = graph.step("Multiply", scores, self._kept[:, None].astype(np.float32))
        return graph.step("MixCorners", boxes, BOX_FORMATS[self.box_format].astype(np.float32)), scores

    @cached_property
    def _proposing(self) -> Any:
        graph = Graph()
        corners, scores = self._decoded(graph, self.declare(graph, ""))
        both = {"graphmetrics/corners": graph.transpose(corners, 0, 2, 1), "graphmetrics/scores": scores}
        return open_session(graph.serialize(both), Device(threads=1))

    def proposals(self, calls: Sequence[Sequence[Array]], _: object) -> Array:
        """[B, 4 + classes, N]: corners and scores before NMS, whose choices jump at the least change."""
        feeds = (dict(zip(self.output_names, call, strict=True)) for call in zip(*calls, strict=True))
        return np.concatenate([np.concatenate(self._proposing.run(None, feed), 1) for feed in feeds])

    def link(self, graph: Graph, raw: Mapping[str, Value], frame: Operand, size: Operand) -> dict[str, Value]:
        """`boxes` (xywh), `scores` and `labels`, [B, most] and padded with the label -1.

        `frame` is as `frame_values` gives it, and `size` the input's width and height. Faulty outputs give
        NaN scores.
        """
        corners, scores = self._decoded(graph, raw)
        if self.labels:
            filled = self.filled.link(graph, raw) if self.filled else np.full((1, 1, 1), np.inf, np.float32)
            proposals = graph.steps("ProposeListed", scores, self.labels.link(graph, raw), filled)
        elif self.logits == "softmax":
            proposals = graph.steps("ProposeBestClass", graph.step("Softmax", scores))
        elif self.head == "detr":  # one query gives one object, so there is no NMS
            if self.logits:
                scores = graph.cast(graph.step("Sigmoid", graph.cast(scores, np.float64)), np.float32)
            proposals = graph.steps("ProposeEveryClass", scores)
        else:
            limits = (
                np.array([self.most], np.int64),
                *np.array([[self.nms_iou], [self.min_score]], np.float32),
            )
            proposals = graph.steps("Suppress", corners, scores, *limits)
        if (self.labels or self.logits) and not self._kept.all():
            kept = np.append(self._kept, True).astype(np.int32)
            proposals["scores"] = graph.step("DropClasses", proposals["scores"], proposals["labels"], kept)
        best = graph.steps("KeepBest", corners, *proposals.values(), np.zeros(self.most, np.float32))
        unit = np.float64({True: np.inf, False: -np.inf, None: LARGEST_SHARE}[self.in_shares])
        corners = graph.cast(best["corners"], np.float64)
        boxes = graph.step("BackToImage", corners, best["scores"], frame, size, unit)
        sound: Operand = np.zeros((1, 1), np.float32)
        for output in (each for each in self.outputs if each.dtype.kind == "f"):
            flat = graph.reshape(graph.cast(raw[output.name], np.float32), 0 if output.batched else 1, -1)
            sound = graph.step("Add", sound, graph.step("NanUnlessFinite", flat))
        bounds = np.float32(self.min_score), np.float32(1.01 + self.score_step)
        return graph.steps("FinishBoxes", boxes, best["scores"], best["labels"], sound, self._table, *bounds)

    @property
    def _table(self) -> Array:
        return np.arange(self.count or _ANY_CLASS, dtype=np.int32) if self.classes is None else self.classes

    @property
    def _kept(self) -> Array:
        """A class that is left out must not take the places of others among the best."""
        return self._table >= 0

    @cached_property
    def _session(self) -> Any:
        graph = Graph()
        raw = self.declare(graph, "raw.")
        ports = self.link(graph, raw, graph.input("frame", float, (None, 6)), graph.input("size", float, [2]))
        return open_session(graph.serialize(ports), Device(threads=1))

    def detect(self, raw: Mapping[str, Array], frames: Sequence[Frame]) -> Array:
        """[B, most] of `DETECTIONS`, from the outputs of one call. Rows past `frames` are cut."""
        size = frames[0].size or frames[0].source
        feed = {"frame": frame_values(frames), "size": np.array(size[::-1], float)}
        for output in self.outputs:
            value = np.asarray(raw[output.name])
            if not output.batched and len(frames) > 1:
                raise ValueError(f"the output {output.name!r} holds one image's boxes; pass --batch-size 1")
            if self.grid and value.shape[1:] != output.shape[1:]:
                raise ValueError(
                    f"the output {output.name!r} is {format_shape(value.shape)}, and was "
                    f"{format_shape(output.shape)}; give all images one size with --letterbox --resize HxW"
                )
            feed[f"raw.{output.name}"] = value[: len(frames)] if output.batched else value
        results = self._session.run(None, feed)
        found = np.empty(results[1].shape, DETECTIONS)
        found["boxes"], found["scores"], found["labels"] = results
        if np.isnan(found["scores"]).any():
            require_finite({name: raw[name] for name in self.output_names})
            raise ValueError(self._fault(raw))
        if (found["boxes"][..., 2:] < 0).any():
            raise ValueError(
                f"the model gives a confident box that is inverted if read as {self.box_format}; say how its "
                f"boxes are written with --box-format {'|'.join(BOX_FORMATS)}"
            )
        return found

    def _fault(self, raw: Mapping[str, Array]) -> str:
        if self.labels:
            labels = np.asarray(raw[self.labels.output.name]).reshape(-1, self.labels.output.width)
            if (highest := labels[:, self.labels.columns[0]].max()) >= len(self._table):
                return (
                    f"the model gives the class {highest:g}, and only 0 to {len(self._table) - 1} are known; "
                    "name its classes with --classes, or pass --label-offset"
                )
        return (
            f"read with the head {self.head}, the model gives a score over 1 or a class that is no whole "
            "number; name its head with --head"
        )
