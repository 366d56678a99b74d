"""A batch of images' detections and truths inside a graph: their ports, their checks and their similarity."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.inputs import Dims, InputPort, Inputs, free_sizes
from graphmetrics.statistics.screening import Check, Screened

LAST_LABEL = 2**31 - 1
# For each image. Matching compares every detection with every truth, and with other detections.
MOST_DETECTIONS, MOST_TRUTHS = 30_000, 10_000

SIDES = {"preds": "detections", "target": "truths"}
_FORMATS = {"xyxy": "FromCorners", "cxcywh": "FromCentres"}


class ObjectBatch(Screened):
    """Labels are int64 `[B, N]`, with -1 for padding. Most else is flat: one entry for each label.

    A subclass reads the objects' shapes, gives their `areas`, and tells how alike two are.
    """

    def __init__(
        self, graph: Graph, inputs: "ObjectInputs", layout: bool, feed: Feed, given: Mapping[str, Value]
    ):
        super().__init__(graph, feed)
        if feed.weight:
            raise ValueError("detections take no sample_weight")
        self.inputs, self.given, self.may_pass_limit = inputs, given, layout
        self.labels = {side: self._read_labels(f"{side}.labels") for side in SIDES}
        self.scores = graph.cast(given["preds.scores"], float)
        self.check("preds.scores", graph.step("IsFinite", self.scores), "must be finite")
        self.crowds = self.ignored = graph.cast(self.flat("target.iscrowd"), bool)
        flags = graph.cast(self.flat("target.iscrowd"), float)
        self.check("target.iscrowd", graph.steps("ReadLabels", flags, np.int32(1))["good"], "must be 0 or 1")
        self.images = graph.cast(graph.reshape(given["target.image_id"], -1), np.int64)
        if given["target.image_id"].dtype.kind == "f":
            ids = graph.reshape(given["target.image_id"], -1)
            whole = graph.cast(graph.step("Matches", graph.cast(self.images, ids.dtype), ids), bool)
            self.checks.append(Check(whole, ids, "target.image_id must be whole, but got {} in image {0}"))
        self.areas: dict[str, Value] = {}
        self._read_shapes()
        if feed.masking:
            self.keep = self.good
            keep = graph.reshape(self.keep, -1, 1)
            self.labels = {side: graph.step("PadUnless", each, keep) for side, each in self.labels.items()}

    def _read_shapes(self) -> None:
        raise NotImplementedError

    def similarity(self, detections: Value, truths: Value, lowest: float) -> Value:
        """Of each pair. One that is below `lowest` may be given as 0."""
        raise NotImplementedError

    def near(self, mask: Value, at: Value, images: Value) -> Value:
        """A mask of pairs, `[truths, N]`, less some whose similarity is 0."""
        return mask

    @property
    def verdict(self) -> Value:
        masks = [self.graph.reshape(check.good, -1) for check in self.checks]
        return self.graph.step("Every", self.graph.concatenate(*masks))

    @cached_property
    def good(self) -> Value:
        graph, by_shape = self.graph, dict[str, list[Value]]()
        for check in self.checks:
            name = check.complaint.split()[0]
            by_shape.setdefault(name if name.endswith("image_id") else name[0], []).append(check.good)
        both = partial(graph.step, "Both")
        rows = (graph.reshape(reduce(both, masks), 0, -1) for masks in by_shape.values())
        return reduce(both, (graph.step("EveryInRow", each) for each in rows))

    def flat(self, name: str, *shape: int) -> Value:
        return self.graph.reshape(self.given[name], -1, *shape)

    def check(self, name: str, good: Value, rule: str, remedy: str = "") -> None:
        """Of each object on that port's side. Padding may hold anything."""
        side = name.partition(".")[0]
        good = self.graph.step("OrPadding", good, self.labels[side])
        self.checks.append(Check(good, self.given[name], f"{name} {rule}, {_got(side)}{remedy}"))

    def read_boxes(self, side: str) -> dict[str, Value]:
        graph, form = self.graph, self.inputs.box_format
        planes = graph.transpose(self.flat(f"{side}.boxes", 4), 1, 0)
        boxes = [graph.cast(each, float) for each in graph.steps("SplitBoxes", planes).values()]
        if form in _FORMATS:
            boxes = list(graph.steps(_FORMATS[form], *boxes).values())
        return graph.steps("MeasureBoxes", *boxes) | {"width": boxes[2], "height": boxes[3]}

    def check_boxes(self, side: str, good: Value) -> None:
        rule = f"must be finite, with no negative width or height as {self.inputs.box_format}"
        self.check(f"{side}.boxes", good, rule, ". Check box_format")

    def stated_area(self, side: str, measured: Value) -> Value:
        area, good = self.graph.steps(
            "StatedArea", self.graph.cast(self.flat(f"{side}.area"), float), measured
        ).values()
        self.check(f"{side}.area", good, "must be finite and not negative, or NaN to measure it")
        return area

    def _read_labels(self, name: str) -> Value:
        graph, given, count = self.graph, self.given[name], self.inputs.count
        last = LAST_LABEL if count is None else count - 1
        good = graph.step("GoodLabels", graph.cast(given, float), np.float64(last))
        rule = f"must be whole numbers from 0 to {last}{f' for the {count} classes' if count else ''}"
        self.checks.append(Check(good, given, f"{name} {rule}, or -1 to pad, {_got(name.partition('.')[0])}"))
        return graph.cast(given, np.int64)


class BoxBatch(ObjectBatch):
    def _read_shapes(self) -> None:
        self._boxes = {side: self.read_boxes(side) for side in SIDES}
        for side, boxes in self._boxes.items():
            self.check_boxes(side, boxes["good"])
        self.areas["preds"] = self._boxes["preds"]["area"]
        self.areas["target"] = self.stated_area("target", self._boxes["target"]["area"])

    def near(self, mask: Value, at: Value, images: Value) -> Value:
        across = self.graph.step(
            "Overlapping", *self._ends("left", "right"), self.labels["preds"], at, images
        )
        return self.graph.step("Both", mask, across)

    def similarity(self, detections: Value, truths: Value, lowest: float) -> Value:
        graph, axes = self.graph, (("left", "right"), ("top", "bottom"))
        sides = (graph.step("SharedLength", *self._ends(*axis), detections, truths) for axis in axes)
        shared = graph.step("Multiply", *sides)
        return graph.step("OverUnion", shared, *self._ends("area"), self.crowds, detections, truths)

    def _ends(self, *names: str) -> list[Value]:
        return [boxes[name] for boxes in self._boxes.values() for name in names]


@dataclass(frozen=True, kw_only=True)
class ObjectInputs(Inputs):
    """`limit` is the most detections of one class that count in an image, and `count` that of the classes."""

    box_format: str
    limit: int
    count: int | None

    batch: ClassVar[Any] = BoxBatch

    def layout(self, shapes: Mapping[str, Dims]) -> bool:
        """Whether an image may have more detections than the limit."""
        return free_sizes(self.ports, shapes)["detections"] > self.limit

    def require_bounded(self, shapes: Mapping[str, Dims]) -> None:
        sizes = free_sizes(self.ports, shapes)
        for name, most in ("detections", MOST_DETECTIONS), ("truths", MOST_TRUTHS):
            if sizes[name] > most:
                raise ValueError(
                    f"an image has {sizes[name]:,} {name}, padding included, past the limit of {most:,}. "
                    "Drop the lowest scores first, or score the image in tiles"
                )


def ports_with(*shapes: InputPort) -> tuple[InputPort, ...]:
    """Those that every kind of object has, after those of its shapes."""
    return (
        InputPort("preds.scores", "float32", ("detections",)),
        *(InputPort(f"{side}.labels", "int64", (size,), padding=-1) for side, size in SIDES.items()),
        *shapes,
        InputPort("target.iscrowd", "int64", ("truths",), optional=True),
        InputPort("target.area", "float32", ("truths",), padding=np.nan, optional=True),
        InputPort("target.image_id", "int64", optional=True),
    )


BOX_PORTS = ports_with(*(InputPort(f"{side}.boxes", "float32", (size, 4)) for side, size in SIDES.items()))


def _got(side: str) -> str:
    return f"but got {{}} for {SIDES[side][:-1]} {{1}} of image {{0}} in the batch"
