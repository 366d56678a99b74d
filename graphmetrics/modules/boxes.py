"""Boxes: their formats, their checks and their IoU. Each coordinate is a list of its own."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import take, take_rows, unflatten
from graphmetrics.modules.primitives import constant
from graphmetrics.modules.step import Step


class Boxes(NamedTuple):
    x: Tensor
    y: Tensor
    width: Tensor
    height: Tensor


class SplitBoxes(Step):
    example = "f64[4,N]"

    def forward(self, boxes: Tensor) -> Boxes:
        return Boxes(boxes[0], boxes[1], boxes[2], boxes[3])


class FromCorners(Step):
    example = "f64[N] f64[N] f64[N] f64[N]"

    def forward(self, left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Boxes:
        return Boxes(left, top, right - left, bottom - top)


class FromCentres(Step):
    example = "f64[N] f64[N] f64[N] f64[N]"

    def forward(self, x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> Boxes:
        return Boxes(x - width / 2, y - height / 2, width, height)


class Extent(NamedTuple):
    right: Tensor
    bottom: Tensor
    area: Tensor


class MeasureBoxes(Step):
    example = "f64[N] f64[N] f64[N] f64[N]"

    def forward(self, x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> Extent:
        return Extent(x + width, y + height, width * height)


class GoodBoxes(Step):
    """Finite, and neither side is negative."""

    example = "f64[4,N] f64[N] f64[N]"

    def forward(self, boxes: Tensor, width: Tensor, height: Tensor) -> Tensor:
        total = boxes.sum(0)
        return torch.minimum(width, height) >= total - total  # 0, or NaN


class IsFinite(Step):
    example = "f64[N]"

    def forward(self, values: Tensor) -> Tensor:
        return values.abs() < constant(torch.inf, values)


class IsWhole(Step):
    example = "f64[N] f64[] f64[]"

    def forward(self, values: Tensor, least: Tensor, most: Tensor) -> Tensor:
        return self.ops.clip(values, least, most).floor() == values


class OrPadding(Step):
    example = "b[N] i64[N]"

    def forward(self, good: Tensor, labels: Tensor) -> Tensor:
        return good | (labels < 0)


class EveryInImage(Step):
    example = "b[A] i64[B,N]"

    def forward(self, good: Tensor, like: Tensor) -> Tensor:
        return unflatten(~good, like).float().sum(1) == 0


class OrAbsent(Step):
    example = "b[N] f64[N,4]"

    def forward(self, good: Tensor, boxes: Tensor) -> Tensor:
        return good | ((boxes == boxes).float().sum(1) == 0)


class Either(Step):
    example = "b[N] b[N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first | second


class Measured(NamedTuple):
    area: Tensor
    good: Tensor


class StatedArea(Step):
    """The stated area, or the measured one where that is NaN."""

    example = "f64[N] f64[N]"

    def forward(self, stated: Tensor, measured: Tensor) -> Measured:
        given = stated == stated
        return Measured(torch.where(given, stated, measured), (stated >= stated - stated) == given)


class Overlapping(Step):
    """For each truth, which detections of its image overlap it along one axis."""

    example = "f64[A] f64[A] f64[M] f64[M] i64[B,N] i64[T] i64[T]"

    def forward(
        self, low: Tensor, high: Tensor, start: Tensor, end: Tensor, like: Tensor, at: Tensor, images: Tensor
    ) -> Tensor:
        # Rounding to float32 keeps the order, or makes a tie.
        low, high = (take_rows(unflatten(each.float(), like), images) for each in (low, high))
        return (low <= take(end, at).float()[:, None]) & (high >= take(start, at).float()[:, None])


class SharedLength(Step):
    """Of each pair, along one axis."""

    example = "f64[N] f64[N] f64[M] f64[M] i64[P] i64[P]"

    def forward(
        self, low: Tensor, high: Tensor, start: Tensor, end: Tensor, detections: Tensor, truths: Tensor
    ) -> Tensor:
        last = torch.minimum(take(high, detections), take(end, truths))
        return (last - torch.maximum(take(low, detections), take(start, truths))).relu()


class OverUnion(Step):
    """IoU from each pair's intersection. For a crowd the union is the detection's area. 0 for 0 / 0."""

    example = "f64[P] f64[N] f64[M] b[M] i64[P] i64[P]"

    def forward(
        self, shared: Tensor, areas: Tensor, own: Tensor, crowds: Tensor, detections: Tensor, truths: Tensor
    ) -> Tensor:
        single = (~crowds).double()
        union = take(areas, detections) + take(own * single, truths) - shared * take(single, truths)
        return shared / (union + (shared == 0).double())
