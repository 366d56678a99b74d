"""The score histogram whose range follows the data.

A score on a logarithmic scale becomes a whole-numbered *position* below `CEILING`. Each label keeps the
extremes of its positions, and its K buckets are as wide as the least power of two that spans them. Bucket
`position // width` lives in cell `bucket % K`, so counts move only when the width doubles. The width is a
function of the extremes alone: batching, order and merging cannot change the result.
Infinite log-odds, such as probabilities of 0 and 1, stay out of the range, in the cells K and K + 1.

`reach` is `[2, L]`: `CEILING - lowest` and `highest`, so that zeros mean no data and merging is a maximum.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import take
from graphmetrics.modules.primitives import constant
from graphmetrics.modules.step import Step

CEILING = 2.0**38
_PER_UNIT = 2.0**36
# `y / (_KNEE + |y|)` is nearly linear for usual log-odds and bounded, so an outlier costs little resolution.
_KNEE = 16
_INFINITE = 2.0**40
# Keeps round scores, such as a probability of 0.5, off the edges, where the last bit of a log would matter.
_ORIGIN = math.pi - 2


def _floor(values: Tensor) -> Tensor:
    # For values that are not negative. Older onnxruntime has no float64 Floor.
    return values.long().double()


def _wrap(bucket: Tensor, buckets: Tensor) -> Tensor:
    return bucket - _floor(bucket / buckets) * buckets


class Placed(NamedTuple):
    position: Tensor
    finite: Tensor


class Position(Step):
    example = "f64[N]"

    def forward(self, log_scale: Tensor) -> Placed:
        y = self.ops.clip(log_scale, -_INFINITE, _INFINITE)
        size = y.abs()
        return Placed(_floor((y / (_KNEE + size) + constant(_ORIGIN, y)) * _PER_UNIT), size < _INFINITE)


class Ends(NamedTuple):
    low: Tensor
    high: Tensor


class Reach(Step):
    """What each kept position alone would reach."""

    example = "f64[N] b[N]"

    def forward(self, position: Tensor, keep: Tensor) -> Ends:
        kept = keep.double()
        return Ends((CEILING - position) * kept, position * kept)


class Buckets(NamedTuple):
    width: Tensor
    first: Tensor


class Grid(Step):
    """The width of each label's buckets, and the number of its lowest bucket."""

    example = "f64[2,L] f64[]"

    def forward(self, reach: Tensor, buckets: Tensor) -> Buckets:
        lowest, highest = CEILING - reach[0], reach[1]
        # Less a half, the ratio is never a power of two, so rounding in the log cannot tip it.
        needed = self.ops.clip((highest - lowest - 0.5) / (buckets - 1), 0.75, CEILING)
        doublings = _floor(torch.log(needed) / constant(math.log(2), needed) + 1)
        width = torch.pow(constant(2, doublings), doublings)
        return Buckets(width, _floor(lowest / width))


class RingBucket(Step):
    example = "f64[A,L,S] b[A,L,S] f64[L,1] f64[L,1] f64[]"

    def forward(
        self, position: Tensor, finite: Tensor, width: Tensor, first: Tensor, buckets: Tensor
    ) -> Tensor:
        # Counted from the start of the lowest bucket's lap, a kept bucket is below 2 K, which int32 holds.
        size, lap = buckets.int(), first - _wrap(first, buckets)
        bucket = self.ops.clip(position * (1 / width) - lap, 0, 2 * buckets - 1).int()
        end = size + (position > _PER_UNIT).int()
        return end + finite.int() * (bucket - size * (bucket >= size).int() - end)


class Moves(NamedTuple):
    cells: Tensor
    changes: Tensor


class Widen(Step):
    """The additions that carry `[L, 2, K + 2]` counts to wider buckets. Only labels that widen are read."""

    example = "i64[L,2,K] f64[L] f64[L] f64[L] f64[]"

    def forward(self, counts: Tensor, width: Tensor, first: Tensor, wider: Tensor, buckets: Tensor) -> Moves:
        # The first bucket of a label with no data is `CEILING`.
        labels = ((wider > width) & (first < CEILING)).nonzero().reshape(-1)
        found = counts.index_select(0, labels).bool()[:, :, :-2].reshape(-1).nonzero().reshape(-1)
        row = _floor(found.double() / buckets)
        cell = found.double() - row * buckets
        nth = _floor(row / 2)
        label = labels.index_select(0, nth.long())
        start = (label.double() * 2 + row - nth * 2) * (buckets + 2)
        moved = take(counts.reshape(-1), (start + cell).int())
        low, ratio = (x.index_select(0, label) for x in (first, wider / width))
        bucket = low + _wrap(cell + buckets - _wrap(low, buckets), buckets)
        cells = torch.cat([start + cell, start + _wrap(_floor(bucket / ratio), buckets)])
        return Moves(cells.int(), torch.cat([-moved, moved]))


class Labelled(NamedTuple):
    counts: Tensor
    reach: Tensor


class SomeLabels(Step):
    example = "i64[L,2,T] f64[2,L] i64[K]"

    def forward(self, counts: Tensor, reach: Tensor, labels: Tensor) -> Labelled:
        return Labelled(counts.index_select(0, labels), reach.index_select(1, labels))


class Ordered(NamedTuple):
    counts: Tensor
    edges: Tensor


class Unroll(Step):
    """Counts `[L, 2, K + 2]` from the lowest bucket up, and their lower edges on the logarithmic scale."""

    example = "f64[L,2,T] f64[L] f64[L] f64[]"

    def forward(self, counts: Tensor, width: Tensor, first: Tensor, buckets: Tensor) -> Ordered:
        first, width = first[:, None], width[:, None]
        steps = torch.arange(counts.shape[2] - 2, device=counts.device)
        bucket = first + steps.double()
        # A mask of bits would need opset 18, and so the conversion of older models that this is attached to.
        cells, size = _wrap(first, buckets).long() + steps, buckets.long()
        cells = (cells - (cells >= size).long() * size)[:, None].expand(-1, 2, -1)
        key = self.ops.clip(bucket * width / _PER_UNIT - constant(_ORIGIN, bucket), -1, 1)
        end = torch.full_like(first, torch.inf)
        return Ordered(
            torch.cat([counts[:, :, -2:-1], counts.gather(2, cells), counts[:, :, -1:]], 2),
            torch.cat([-end, _KNEE * key / (1 - key.abs()), end], 1),
        )
