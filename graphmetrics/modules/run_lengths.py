"""The intersection of masks that are given as run lengths.

All masks of one side are laid end to end. A *span* is a run of foreground, from its start up to its end.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import add_at, places, starts, take, where_true, zeros
from graphmetrics.modules.step import Step


class Spans(NamedTuple):
    edges: Tensor
    covered: Tensor
    origin: Tensor


class LayOutMasks(Step):
    """`edges` are each span's start and end, and `covered` is the foreground up to its end.

    A mask begins at its `origin`, with its `first` pair of runs. Row 0 of the runs is zeros, as is the last.
    """

    example = "i32[S,2] i64[N]"

    def forward(self, runs: Tensor, first: Tensor) -> Spans:
        edges = runs.reshape(-1).long().cumsum(0).double()
        return Spans(
            edges.reshape(-1, 2),
            runs[:, 1].long().cumsum(0).double(),
            take(edges, (first * 2 - 1).clamp(min=0)),
        )


class Likely(NamedTuple):
    pairs: Tensor
    detections: Tensor
    truths: Tensor


class LikelyPairs(Step):
    """Those whose IoU could reach `lowest`, if the smaller mask lay within the larger."""

    example = "f64[N] f64[M] b[M] i64[P] i64[P] f64[]"

    def forward(
        self, areas: Tensor, own: Tensor, crowds: Tensor, detections: Tensor, truths: Tensor, lowest: Tensor
    ) -> Likely:
        found, wanted = take(areas, detections), take(own, truths)
        most, union = (
            torch.minimum(found, wanted),
            torch.maximum(found, wanted * (~take(crowds, truths)).double()),
        )
        pairs = where_true((most > 0) & (most / union >= lowest))
        return Likely(pairs, take(detections, pairs), take(truths, pairs))


def _repeated(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each index as often as its count, and the number of each repeat."""
    first = starts(counts)
    marks = add_at(zeros(counts.sum() + 1), first, torch.ones_like(first))
    owners = marks.cumsum(0)[:-1] - 1
    return owners, places(owners) - take(first, owners)


class Queries(NamedTuple):
    pairs: Tensor
    positions: Tensor
    passed: Tensor
    stride: Tensor
    starts: Tensor


class PlaceEdges(Step):
    """The `positions` of each pair's detection's edges within its truth, start and end in turn.

    A grid over each truth tells how many spans have `passed` at least. Fewer than twice `stride` are left.
    """

    example = "i32[E,2] i64[N] i64[N] f64[F,2] f64[M] f64[M] f64[M] i64[M] i64[M] i64[P] i64[P]"

    def forward(
        self,
        found: Tensor,
        found_first: Tensor,
        found_counts: Tensor,
        edges: Tensor,
        origin: Tensor,
        low: Tensor,
        high: Tensor,
        first: Tensor,
        counts: Tensor,
        detections: Tensor,
        truths: Tensor,
    ) -> Queries:
        low, high, begins = low + origin, high + origin, edges[:, 0]
        # Each truth has two cells for each of its spans.
        scale = (counts * 2).double() / (high - low + 1).clamp(min=1)
        base = (first * 2).double()
        owners, within = _repeated(counts)
        own = take(begins, take(first, owners) + within)
        cells = (take(base, owners) + ((own - take(low, owners)) * take(scale, owners)).floor()).long()
        held = add_at(
            torch.zeros(edges.numel(), dtype=torch.int32), cells, torch.ones_like(cells, dtype=torch.int32)
        )

        lengths = take(found_counts, detections) * 2
        pairs, _ = _repeated(lengths)
        at = take(take(found_first, detections) * 2 - starts(lengths), pairs) + places(pairs)
        positions = torch.cat([first.new_zeros(1), take(found.reshape(-1), at).long()]).cumsum(0).double()
        positions = positions[1:] + take(take(origin, truths) - take(positions, starts(lengths)), pairs)
        least, most, base, scale = (take(take(each, truths), pairs) for each in (low, high, base, scale))
        positions = torch.minimum(torch.maximum(positions, least), most)
        passed = take(
            held.cumsum(0, dtype=torch.int32) - held, (base + ((positions - least) * scale).floor()).long()
        )
        stride = torch.tensor(2.0) ** ((held.max().float() + 0.5).log() * 1.442696).floor()
        return Queries(pairs, positions, passed, stride.int(), begins)


class Striding(NamedTuple):
    again: Tensor
    passed: Tensor
    stride: Tensor


class PassSpans(Step):
    """One round of a binary search for the last span that starts at or before each position."""

    example = "i32[Q] i32[] f64[Q] f64[S]"

    def forward(self, passed: Tensor, stride: Tensor, positions: Tensor, begins: Tensor) -> Striding:
        last = torch.scalar_tensor(begins.shape[0] - 1, dtype=torch.int32)
        further = torch.minimum(passed + stride, last)
        passed = torch.maximum(passed, further * (take(begins, further) <= positions).int())
        return Striding(stride > 1, passed, (stride.float() / 2).int())


class SharedPixels(Step):
    """For all pairs `like` those: the truth's foreground up to each end, less that up to each start."""

    example = "i32[Q,2] f64[Q,2] i64[Q,2] f64[S,2] f64[S] i64[K] i64[P]"

    def forward(
        self,
        passed: Tensor,
        positions: Tensor,
        pairs: Tensor,
        edges: Tensor,
        covered: Tensor,
        likely: Tensor,
        like: Tensor,
    ) -> Tensor:
        look_up, owners = self.ops.look_up, take(likely, pairs[:, 0])
        before = look_up(covered, passed) - (look_up(edges[:, 1], passed) - positions).relu()
        return add_at(torch.zeros_like(like, dtype=torch.float64), owners, before[:, 1] - before[:, 0])
