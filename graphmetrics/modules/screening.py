"""Steps that find bad samples, and that read labels and weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.graphs import PROBABILITY_RANGE
from graphmetrics.modules.primitives import abs_sum, cast_like, constant
from graphmetrics.modules.step import Step


class Labels(NamedTuple):
    indices: Tensor
    good: Tensor


class ReadLabels(Step):
    """Labels as int32 indices that are safe to scatter with, and which were whole numbers in [0, last]."""

    example = "i64[N] i32[]"

    def forward(self, labels: Tensor, last: Tensor) -> Labels:
        indices = self.ops.clip(labels.int(), 0, last)
        return Labels(indices, cast_like(indices, labels) == labels)


class Kept(NamedTuple):
    good: Tensor
    keep: Tensor


class Ignore(Step):
    """A label equal to `ignored` is good, but not kept."""

    example = "i64[N] b[N] i64[]"

    def forward(self, labels: Tensor, good: Tensor, ignored: Tensor) -> Kept:
        void = labels == ignored
        return Kept(self.ops.either(good, void), good & ~void)


class OneHot(NamedTuple):
    indices: Tensor
    good: Tensor
    labelled: Tensor


class ReadOneHot(Step):
    """Rows on axis 1 as class indices. A row may be soft or all zero, but not several ones."""

    example = "f32[N,C]"

    def forward(self, rows: Tensor) -> OneHot:
        total = rows.sum(1)
        soft = (rows * (1 - rows)).abs().sum(1) > 0
        in_range = (rows.amin(1) >= 0) & (rows.amax(1) <= PROBABILITY_RANGE[1]) & (total >= 0)
        return OneHot(rows.argmax(1).int(), in_range & (soft | (total <= 1)), total > 0)


class NonZero(Step):
    example = "f32[N]"

    def forward(self, labels: Tensor) -> Tensor:
        return labels.bool().int()


class IsNumber(Step):
    example = "f32[N]"

    def forward(self, values: Tensor) -> Tensor:
        return self.ops.is_number(values)


class IsWithin(Step):
    """False for NaN too."""

    example = "f32[N] f32[] f32[]"

    def forward(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return self.ops.within(values, low, high)


class AllNumbers(Step):
    """`Every(IsNumber(values))` in one read."""

    example = "f32[N]"

    def forward(self, values: Tensor) -> Tensor:
        total = abs_sum(values)
        return total == total


class SumIsFinite(Step):
    """True only if every value is finite, in one read. Huge values can make it false too."""

    example = "f32[N]"

    def forward(self, values: Tensor) -> Tensor:
        total = abs_sum(values)
        return total - total == constant(0, total)


class AllWithin(Step):
    """`Every(IsWithin(values))` for values that hold no NaN, without a mask."""

    example = "f32[N] f32[] f32[]"

    def forward(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (values.min() >= low) & (values.max() <= high)


class Every(Step):
    example = "b[N]"

    def forward(self, mask: Tensor) -> Tensor:
        return mask.float().min().bool()


class EveryInRow(Step):
    example = "b[N,C]"

    def forward(self, mask: Tensor) -> Tensor:
        return self.ops.count(~mask, 1) == 0


class Both(Step):
    example = "b[N] b[N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first & second


class CountFalse(Step):
    example = "i64[1] b[N]"

    def forward(self, total: Tensor, mask: Tensor) -> Tensor:
        return total + cast_like(self.ops.count_all(~mask), total)


class Blank(Step):
    """Zero where not kept, whatever stood there."""

    example = "f32[N] b[N]"

    def forward(self, values: Tensor, keep: Tensor) -> Tensor:
        return torch.where(keep, values, constant(0, values))


class Mute(Step):
    """`Blank` for values that hold no NaN, several times faster. Infinities become large numbers."""

    example = "f32[N] b[N]"

    def forward(self, values: Tensor, keep: Tensor) -> Tensor:
        return self.ops.clip(values, -3e38, 3e38) * cast_like(keep, values)


class Some(Step):
    example = "b[N]"

    def forward(self, mask: Tensor) -> Tensor:
        return mask.float().sum() > 0


class FirstBad(Step):
    """In each row, the first value that is not good."""

    example = "f64[N,C] b[N,C]"

    def forward(self, values: Tensor, good: Tensor) -> Tensor:
        return values.gather(1, good.int().argmin(1, keepdim=True))
