"""The score histogram at fixed thresholds: clip, ceil-bucket, segment sum; then reverse CumSum, once.

Counts are `[L, 2, T + 1]`, flat: by label, by truth, and by how many thresholds lie below the score.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import reverse_cumsum
from graphmetrics.modules.step import Step


class CeilBucket(Step):
    """Buckets on an even grid, in O(1) a score."""

    example = "f32[A,L,S] f32[A,L,S] f32[T] f32[]"

    def forward(self, probability: Tensor, score: Tensor, edges: Tensor, steps: Tensor) -> Tensor:
        return self.ops.ceil_bucket(probability, score, edges, steps)


class Bisect(Step):
    """One round of a binary search in uneven edges. `edges` are shifted by `stride - 1` for the round."""

    example = "i32[A,L,S] f32[A,L,S] f32[T] i32[]"

    def forward(self, bucket: Tensor, score: Tensor, edges: Tensor, stride: Tensor) -> Tensor:
        return bucket + (score > self.ops.look_up(edges, bucket)).int() * stride


class Cells(Step):
    """Where each score falls in the flat counts. `starts` holds each label's first cell."""

    example = "i32[A,L,S] i32[A,L,S] i32[L,1] i32[]"

    def forward(self, bucket: Tensor, truth: Tensor, starts: Tensor, buckets: Tensor) -> Tensor:
        return truth * buckets + starts + bucket


class SegmentSum(Step):
    example = "i64[S] i32[N] i64[N]"

    def forward(self, totals: Tensor, segment: Tensor, values: Tensor) -> Tensor:
        return self.ops.segment_sum(totals, segment, values)


class Above(NamedTuple):
    tp: Tensor
    fp: Tensor


class ReverseCumSum(Step):
    """`[L, B + 1]` positives and negatives in each bucket and above it: from the totals down to 0."""

    example = "f64[L,2,B]"

    def forward(self, counts: Tensor) -> Above:
        above = reverse_cumsum(torch.cat([counts, counts[:, :, :1] * 0], 2))
        return Above(above[:, 1], above[:, 0])


class CountsAtThresholds(Step):
    """`[4, T, L]`: tp, fp, tn and fn at each threshold, whose place among the sorted ones is `order`."""

    example = "f64[L,P] f64[L,P] i64[T]"

    def forward(self, tp: Tensor, fp: Tensor, order: Tensor) -> Tensor:
        counts = torch.stack([tp, fp, fp[:, :1] - fp, tp[:, :1] - tp])
        return counts.index_select(2, order + 1).transpose(1, 2)
