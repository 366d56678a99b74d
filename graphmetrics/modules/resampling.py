"""COCO's figures for many weightings of groups of images at once. `weights` are `[groups, draws]`.

A class's ranked matches are pooled into a few buckets, which makes each weighting a matrix product.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import (
    add_at,
    length,
    max_at,
    places,
    quotient,
    starts,
    take,
    take_rows,
    tally,
    where_true,
)
from graphmetrics.modules.primitives import cast_like, constant, defined
from graphmetrics.modules.step import Step

# The buckets of all classes together, and the least and the most for one that has enough matches.
_BUCKETS, _LEAST, _MOST = 1000, 12, 128


class Pooled(NamedTuple):
    detections: Tensor
    matches: Tensor
    owners: Tensor


class PoolMatches(Step):
    """The bucket of each detection and each match, and the class of each bucket.

    A class's last bucket holds what follows its last match.
    """

    example = "i64[N] i64[D] i64[C] i64[S]"

    def forward(self, slots: Tensor, labels: Tensor, counts: Tensor, every: Tensor) -> Pooled:
        most = quotient(torch.tensor(_BUCKETS), length(counts)).clamp(_LEAST, _MOST)
        widths, first = torch.minimum(counts, most), starts(counts + 1)
        owners = tally(every, first).cumsum(0) - 1
        within = (places(every) - take(first, owners)) * take(widths, owners)
        buckets = take(starts(widths + 1), owners) + quotient(within, take(counts.clamp(min=1), owners))
        used = where_true(tally(every, buckets) > 0)
        owners = take(max_at(torch.zeros_like(every), buckets, owners), used)
        return Pooled(take(buckets, slots), take(buckets, places(labels) + labels), owners)


class SumByGroup(Step):
    """`[len(like), groups]`"""

    example = "i64[N] i64[N] f32[N] i64[C] f32[G,R]"

    def forward(self, index: Tensor, groups: Tensor, values: Tensor, like: Tensor, weights: Tensor) -> Tensor:
        sums = cast_like(torch.tensor(0.0), values).expand(like.shape[0] * weights.shape[0])
        return add_at(sums, index * weights.shape[0] + groups, values).reshape(like.shape[0], -1)


class ShareFound(Step):
    """The share of the `cases` that each match is right in, or 0 past the `limit`."""

    example = "i64[D] i64[D] i64[T] i64[] f32[]"

    def forward(self, right: Tensor, ranks: Tensor, cases: Tensor, limit: Tensor, count: Tensor) -> Tensor:
        return ((right & cases.reshape(-1, 1)) > 0).float().sum(0) * (ranks < limit).float() / count


class Weighed(NamedTuple):
    precision: Tensor
    gains: Tensor
    labels: Tensor
    ends: Tensor


class WeighedPoints(Step):
    """For one `case`, at the end of each bucket that holds a right detection: `[points, draws]`.

    `strays` counts the detections that are no matches. `ends` is the last point of each point's class.
    """

    example = "i64[D] i64[D] i64[] i64[D] i64[D] i32[S,G] i64[S] i64[C] f32[G,R]"

    def forward(
        self,
        right: Tensor,
        wrong: Tensor,
        case: Tensor,
        buckets: Tensor,
        groups: Tensor,
        strays: Tensor,
        owners: Tensor,
        classes: Tensor,
        weights: Tensor,
    ) -> Weighed:
        hit, cells = ((right & case) > 0).int(), buckets * weights.shape[0] + groups
        live = where_true(add_at(torch.zeros_like(owners, dtype=torch.int32), buckets, hit) > 0)
        labels = take(owners, live)
        before = take(starts(tally(classes, owners)) - 1, labels)

        def so_far(start: Tensor, added: Tensor) -> Tensor:
            sums = add_at(start.reshape(-1), cells, added).reshape(start.shape).cumsum(0, dtype=torch.int32)
            return (take_rows(sums, live) - take_rows(sums, before)).float() @ weights

        found, seen = so_far(torch.zeros_like(strays), hit), so_far(strays, hit + ((wrong & case) > 0).int())
        counts, previous = tally(classes, labels), (places(live) - 1).clamp(min=0)
        follows = (places(live) > take(starts(counts), labels)).float()[:, None]
        gains = found - take_rows(found, previous) * follows
        return Weighed(
            found / (seen + constant(1e-30, seen)), gains, labels, take(counts.cumsum(0) - 1, labels)
        )


class AreaByClass(Step):
    """Adds a share of each class's area under its points, not yet divided by its truths, to `total`."""

    example = "f32[C,R] f32[E,R] f32[E,R] i64[E] f32[]"

    def forward(
        self, total: Tensor, precision: Tensor, gains: Tensor, labels: Tensor, count: Tensor
    ) -> Tensor:
        sums = torch.cat([total[:1] * 0, precision * gains]).double().cumsum(0)
        counts = tally(total, labels)
        return total + (take_rows(sums, counts.cumsum(0)) - take_rows(sums, starts(counts))).float() / count


class Draws(NamedTuple):
    each: Tensor
    value: Tensor


class ShiftDraws(Step):
    """Draw 0 has weights of 1. All move by what it lacks of each class's `exact` figure."""

    example = "f32[C,R] f32[C,R] f64[C]"

    def forward(self, totals: Tensor, truths: Tensor, exact: Tensor) -> Draws:
        held, each = (truths > 0) & (exact == exact)[:, None], (totals / truths).double()
        each = torch.where(held, each - each[:, :1] + exact[:, None], 0)
        mean = each.sum(0) / held.double().sum(0)
        return Draws(defined(each.clamp(0, 1), held), defined(mean.clamp(0, 1), mean == mean))
