"""Objects that are matched by their masks or their keypoints. As in pycocotools, a detection that also has a
box takes its area from that.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.inputs import InputPort
from graphmetrics.statistics.objects import SIDES, ObjectBatch, ObjectInputs, ports_with
from graphmetrics.statistics.segmentations import BadMask, run_lengths, sizes_of

# Of COCO's 17 keypoints of a person, in tenths.
COCO_SIGMAS = np.array([0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)]) / 10

_BOXES = [InputPort(f"{s}.boxes", "float32", (n, 4), padding=np.nan, optional=True) for s, n in SIDES.items()]


class _Instances(ObjectBatch):
    def optional_boxes(self, side: str) -> dict[str, Value]:
        """A box that is all NaN is none."""
        boxes = self.read_boxes(side)
        rows = self.graph.cast(self.flat(f"{side}.boxes", 4), float)
        self.check_boxes(side, self.graph.step("OrAbsent", boxes["good"], rows))
        return boxes

    def first_of(self, stated: Value, measured: Value) -> Value:
        return self.graph.steps("StatedArea", stated, measured)["area"]


class KeypointBatch(_Instances):
    inputs: "KeypointInputs"

    def _read_shapes(self) -> None:
        graph, count = self.graph, len(self.inputs.sigmas)
        self._points, poses = {}, {}
        for side in SIDES:
            self._points[side] = graph.cast(
                graph.transpose(self.flat(f"{side}.keypoints", count, 3), 0, 2, 1), float
            )
            poses[side] = graph.steps("MeasureKeypoints", self._points[side])
            self.check(f"{side}.keypoints", poses[side]["good"], "must be finite")
        self._boxes, self._hidden = self.optional_boxes("target"), poses["target"]["hidden"]
        self.ignored = graph.step("Either", self.crowds, self._hidden)
        self.areas["preds"] = self.first_of(self.optional_boxes("preds")["area"], poses["preds"]["area"])
        scaled = graph.step("Multiply", self._boxes["area"], np.float64(self.inputs.area_factor))
        self.areas["target"] = self.truth_area(scaled)
        self.check(
            "target.area",
            graph.step("IsNumber", self.areas["target"]),
            "or target.boxes must give OKS its scale",
        )

    def similarity(self, detections: Value, truths: Value, lowest: float) -> Value:
        boxes = (self._boxes[name] for name in ("left", "top", "width", "height"))
        of_truths = *boxes, self.areas["target"], self._hidden, (np.array(self.inputs.sigmas) * 2) ** 2
        return self.graph.step("KeypointSimilarity", *self._points.values(), *of_truths, detections, truths)


@dataclass(frozen=True, kw_only=True)
class KeypointInputs(ObjectInputs):
    """A truth without an area has that of its box, times `area_factor`."""

    sigmas: tuple[float, ...]
    area_factor: float

    batch: ClassVar[Any] = KeypointBatch


def keypoint_ports(count: int) -> tuple[InputPort, ...]:
    hint = "Give x, y and visibility, and one of sigmas for each keypoint"
    own = (InputPort(f"{side}.keypoints", "float32", (n, count, 3), hint=hint) for side, n in SIDES.items())
    return ports_with(*own, *_BOXES)


class MaskBatch(_Instances):
    def _read_shapes(self) -> None:
        found, wanted = self._ends("pixels")
        self.areas["preds"] = self.first_of(self.optional_boxes("preds")["area"], found)
        self.areas["target"] = self.truth_area(wanted)

    def near(self, mask: Value, at: Value, images: Value) -> Value:
        across = self.graph.step("Overlapping", *self._ends("low", "high"), self.labels["preds"], at, images)
        return self.graph.step("Both", mask, across)

    def similarity(self, detections: Value, truths: Value, lowest: float) -> Value:
        graph, each = self.graph, (*self._ends("pixels"), self.crowds, detections, truths)
        likely, *pairs = graph.steps("LikelyPairs", *each, np.float64(lowest)).values()
        edges, covered, origin = graph.steps(
            "LayOutMasks", self.given["target.runs"], self.flat("target.first")
        ).values()
        found = self.given["preds.runs"], self.flat("preds.first"), self.flat("preds.counts")
        wanted = (self.flat(f"target.{name}") for name in ("low", "high", "first", "counts"))
        owners, positions, *carried, begins = graph.steps(
            "PlaceEdges", *found, edges, origin, *wanted, *pairs
        ).values()
        passed = graph.loop("PassSpans", carried, positions, begins)["passed"]
        spans = (graph.reshape(each, -1, 2) for each in (passed, positions, owners))
        return graph.step(
            "OverUnion", graph.step("SharedPixels", *spans, edges, covered, likely, detections), *each
        )

    def _ends(self, *names: str) -> list[Value]:
        return [self.flat(f"{side}.{name}") for side in SIDES for name in names]


@dataclass(frozen=True, kw_only=True)
class MaskInputs(ObjectInputs):
    batch: ClassVar[Any] = MaskBatch

    def decoded(self, piece: Arrays, start: int) -> Arrays:
        """Each side's `runs`, with what `run_lengths` tells of every mask, in the place of its masks."""
        found, images = (
            {n: each for n, each in piece.items() if each.dtype != object},
            piece["target.size"].astype(int),
        )
        sides = {}
        for side in "target", "preds":
            rows, columns = np.nonzero(piece[f"{side}.labels"] >= 0)
            masks = piece[f"{side}.masks"][rows, columns].tolist()
            sizes = sizes_of(masks)
            sized = sizes.any(1) & ~images[rows].any(1)
            images[rows[sized]] = sizes[sized]
            sides[side] = rows, columns, masks, sizes
        for side, (rows, columns, masks, sizes) in sides.items():
            try:
                for n in np.flatnonzero(sizes.any(1) & (sizes != images[rows]).any(1)):
                    raise BadMask(
                        n, f"its size is {sizes[n].tolist()}, and its image's {images[rows[n]].tolist()}"
                    )
                found[f"{side}.runs"], each = run_lengths(masks, images[rows])
            except BadMask as error:
                n, why = error.args
                place = f"{SIDES[side][:-1]} {columns[n]} of image {start + rows[n]} in the batch"
                raise ValueError(f"{side}.masks has a bad mask for {place}: {why}") from None
            for name, values in each.items():
                found[f"{side}.{name}"] = np.zeros(piece[f"{side}.labels"].shape, values.dtype)
                found[f"{side}.{name}"][rows, columns] = values
        return found


MASK_PORTS = ports_with(
    *(InputPort(f"{side}.masks", "object", (size,)) for side, size in SIDES.items()),
    InputPort("target.size", "int64", (2,), optional=True),
    _BOXES[0],
)
