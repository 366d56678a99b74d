"""A batch of images' detections and truths inside a graph: their ports, their checks and their similarity."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.inputs import Dims, InputPort, Inputs, free_sizes
from graphmetrics.statistics.screening import Check, Screened

LAST_LABEL = 2**31 - 1
# For each image. Matching compares every detection with every truth.
MOST_OBJECTS, MOST_PAIRS = 100_000, 10**8
_FEW = 128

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
        self.inputs, self.given, self.sorts = inputs, given, layout
        # What each check finds of each object, by side.
        self._found: dict[str, list[Value]] = {side: [] for side in SIDES}
        self._of_images: list[Value] = []
        self.labels = {side: graph.cast(given[f"{side}.labels"], np.int64) for side in SIDES}
        self._labels_good = {side: self._check_labels(side) for side in SIDES}
        self.scores = graph.cast(given["preds.scores"], float)
        self.check("preds.scores", graph.step("IsFinite", graph.reshape(self.scores, -1)), "must be finite")
        self.crowds = self.ignored = graph.cast(self.flat("target.iscrowd"), bool)
        self.check("target.iscrowd", self._whole(self.flat("target.iscrowd"), 0, 1), "must be 0 or 1")
        self.images = graph.cast(graph.reshape(given["target.image_id"], -1), np.int64)
        if given["target.image_id"].dtype.kind == "f":
            ids = graph.reshape(given["target.image_id"], -1)
            whole = graph.cast(graph.step("Matches", graph.cast(self.images, ids.dtype), ids), bool)
            self.checks.append(Check(whole, ids, "target.image_id must be whole, but got {} in image {0}"))
            self._of_images.append(whole)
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
        return self.graph.step("Every", self.graph.concatenate(*map(self._sound, SIDES), *self._of_images))

    @property
    def good(self) -> Value:
        rows = (
            self.graph.step("EveryInImage", self._sound(side), self.given[f"{side}.labels"]) for side in SIDES
        )
        return self.graph.fold("Both", [*rows, *self._of_images])

    def _sound(self, side: str) -> Value:
        """Which objects pass all their checks."""
        checked = self._or_padding(side, self.graph.fold("Both", self._found[side]))
        return self.graph.step("Both", checked, self._labels_good[side])

    def _or_padding(self, side: str, good: Value) -> Value:
        return self.graph.step("OrPadding", good, self.graph.cast(self.flat(f"{side}.labels"), np.int64))

    def flat(self, name: str, *shape: int) -> Value:
        return self.graph.reshape(self.given[name], -1, *shape)

    def check(self, name: str, good: Value, rule: str, remedy: str = "") -> None:
        """Of each object on that port's side. Padding may hold anything."""
        side = name.partition(".")[0]
        self._found[side].append(good)
        self._complain(name, self._or_padding(side, good), f"{rule}, {_got(side)}{remedy}")

    def _complain(self, name: str, good: Value, rule: str) -> None:
        by_image = self.graph.step("ReshapeLike", good, self.given[f"{name.partition('.')[0]}.labels"])
        self.checks.append(Check(by_image, self.given[name], f"{name} {rule}"))

    def read_boxes(self, side: str) -> dict[str, Value]:
        graph, form = self.graph, self.inputs.box_format
        planes = graph.transpose(graph.cast(self.flat(f"{side}.boxes", 4), float), 1, 0)
        boxes = list(graph.steps("SplitBoxes", planes).values())
        if form in _FORMATS:
            boxes = list(graph.steps(_FORMATS[form], *boxes).values())
        found = dict(zip(("left", "top", "width", "height"), boxes, strict=True))
        return (
            found
            | graph.steps("MeasureBoxes", *boxes)
            | {"good": graph.step("GoodBoxes", planes, *boxes[2:])}
        )

    def check_boxes(self, side: str, good: Value) -> None:
        rule = f"must be finite, with no negative width or height as {self.inputs.box_format}"
        self.check(f"{side}.boxes", good, rule, ". Check box_format")

    def truth_area(self, measured: Value) -> Value:
        stated = self.graph.cast(self.flat("target.area"), float)
        area, good = self.graph.steps("StatedArea", stated, measured).values()
        self.check("target.area", good, "must be finite and not negative, or NaN to measure it")
        return area

    def _check_labels(self, side: str) -> Value:
        count = self.inputs.count
        last = LAST_LABEL if count is None else count - 1
        good = self._whole(self.flat(f"{side}.labels"), -1, last)
        rule = f"must be whole numbers from 0 to {last}{f' for the {count} classes' if count else ''}"
        self._complain(f"{side}.labels", good, f"{rule}, or -1 to pad, {_got(side)}")
        return good

    def _whole(self, values: Value, least: int, most: int) -> Value:
        graph = self.graph
        if np.can_cast(values.dtype, np.int64):
            return graph.step("IsWithin", graph.cast(values, np.int64), np.int64(least), np.int64(most))
        return graph.step("IsWhole", graph.cast(values, float), np.float64(least), np.float64(most))


class BoxBatch(ObjectBatch):
    def _read_shapes(self) -> None:
        self._boxes = {side: self.read_boxes(side) for side in SIDES}
        for side, boxes in self._boxes.items():
            self.check_boxes(side, boxes["good"])
        self.areas["preds"] = self._boxes["preds"]["area"]
        self.areas["target"] = self.truth_area(self._boxes["target"]["area"])

    def near(self, mask: Value, at: Value, images: Value) -> Value:
        if self.feed.masking:  # an exported graph mostly gets one frame, whose pairs do not repay the nodes
            return mask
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
        """Whether to sort each image's detections: where they are many, or may pass the limit."""
        return free_sizes(self.ports, shapes)["detections"] > min(self.limit, _FEW)

    def require_bounded(self, shapes: Mapping[str, Dims]) -> None:
        sizes = free_sizes(self.ports, shapes)
        found, wanted = sizes["detections"], sizes["truths"]
        if max(found, wanted) > MOST_OBJECTS or found * wanted > MOST_PAIRS:
            raise ValueError(
                f"the batch has up to {found:,} detections and {wanted:,} truths an image, padding included. "
                f"The limit is {MOST_OBJECTS:,} of each, and {MOST_PAIRS:,} for their product. Drop the "
                "lowest scores first, or score the image in tiles"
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
