"""COCO's precision and recall, from records of detections.

Only the *matches* are sorted: the detections that were matched in some case. Every other one is wrong in all
cases of its size, so it is enough to count how many of those lie before each match.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.graphs import NO_SIZE
from graphmetrics.modules.indexing import (
    add_at,
    distinct,
    length,
    max_at,
    order,
    places,
    put_at,
    starts,
    take,
    take_rows,
    tally,
    where_true,
    zeros,
)
from graphmetrics.modules.primitives import constant, defined, expand_like
from graphmetrics.modules.step import Step

_HASHES = 2048
_CELLS = 8  # for each match


class Numbered(NamedTuple):
    classes: Tensor
    detections: Tensor
    truths: Tensor


class NumberClasses(Step):
    """The labels that occur, in order and after a -1, and each record's index among them."""

    example = "i64[N] i64[T]"

    def forward(self, detections: Tensor, truths: Tensor) -> Numbered:
        # Unique is slow, so it sees only a hash table, and the labels that found their place in it taken.
        hashes = detections & (_HASHES - 1)
        table = max_at(expand_like(torch.tensor(-1), zeros(torch.tensor(_HASHES + 1))), hashes, detections)
        strays = where_true(take(table, hashes) != detections)
        classes, index = distinct(torch.cat([table, truths, take(detections, strays)]))
        of_strays = take(index, places(strays) + (_HASHES + 1 + truths.shape[0]))
        of_truths = take(index, places(truths) + (_HASHES + 1))
        return Numbered(classes, put_at(take(index, hashes), strays, of_strays), of_truths)


class Ranked(NamedTuple):
    matches: Tensor
    at: Tensor
    labels: Tensor
    counts: Tensor


class RankMatches(Step):
    """By class, falling score, image and arrival: their rows among the matches, and among the detections."""

    example = "f64[N] i64[N] i64[N] i32[N] i64[C]"

    def forward(
        self, scores: Tensor, labels: Tensor, images: Tensor, sizes: Tensor, classes: Tensor
    ) -> Ranked:
        at = where_true(sizes == NO_SIZE)
        matches = order(take(images, at), False)
        for keys, descending in (scores, True), (labels, False):
            matches = take(matches, order(take(keys, take(at, matches)), descending))
        at = take(at, matches)
        labels = take(labels, at)
        return Ranked(matches, at, labels, tally(classes, labels))


class Bounds(NamedTuple):
    before: Tensor
    unsure: Tensor
    low: Tensor
    high: Tensor


class BoundPlaces(Step):
    """How many matches come `before` each detection, by the cell of a grid that its score falls in.

    Those that share their cell with a match are `unsure`: from `low` to `high` come before them.
    """

    example = "f64[N] i64[N] i32[N] i64[D] i64[C]"

    def forward(self, scores: Tensor, labels: Tensor, sizes: Tensor, at: Tensor, counts: Tensor) -> Bounds:
        ranked = torch.cat([take(scores, at), scores.new_zeros(1)]) * 0.5  # so that differences are finite
        least, widths = ranked.min(), counts * _CELLS + 1
        height = (scores * 0.5 - least) / (ranked.max() - least + constant(1e-30, least))
        depth = 1 - self.ops.clip(height, 0, 1).sqrt()  # most scores are low
        cells = take(starts(widths), labels) + (depth * take(widths.double() - 0.5, labels)).long()
        held = add_at(
            zeros(widths.sum(), torch.int32), take(cells, at), torch.ones_like(at, dtype=torch.int32)
        )
        before = take(held.cumsum(0, dtype=torch.int32) - held, cells).long()
        unsure = where_true(take(held > 0, cells) & (sizes != NO_SIZE))
        low = take(before, unsure)
        return Bounds(before, unsure, low, low + take(held, take(cells, unsure)))


class Narrowed(NamedTuple):
    again: Tensor
    low: Tensor
    high: Tensor


class HalvePlaces(Step):
    """One round of a binary search among the matches, which stand `at` those rows."""

    example = "i64[U] i64[U] i64[U] f64[U] i64[U] i64[D] f64[D] i64[D]"

    def forward(
        self,
        low: Tensor,
        high: Tensor,
        rows: Tensor,
        scores: Tensor,
        images: Tensor,
        at: Tensor,
        their_scores: Tensor,
        their_images: Tensor,
    ) -> Narrowed:
        middle = ((low + high - 1).double() / 2).long()  # in bounds even where the search has ended
        score, image = take(their_scores, middle), take(their_images, middle)
        earlier = (image < images) | ((image == images) & (take(at, middle) < rows))
        ahead, searching = (score > scores) | ((score == scores) & earlier), low < high
        low = low + (middle + 1 - low) * (ahead & searching).long()
        high = high + (middle - high) * (~ahead & searching).long()
        return Narrowed((low < high).float().sum() > 0, low, high)


class Place(Step):
    """Each detection's slot. A class has one before each of its matches, and one after the last."""

    example = "i64[N] i64[U] i64[U] i64[N]"

    def forward(self, before: Tensor, unsure: Tensor, found: Tensor, labels: Tensor) -> Tensor:
        return put_at(before, unsure, found) + labels


class CountBySize(Step):
    """`[ranges, count]`: how many records of each index lie in each range of areas."""

    example = "i64[N] i32[N] i64[C] f64[A,7]"

    def forward(self, index: Tensor, sizes: Tensor, like: Tensor, ranges: Tensor) -> Tensor:
        counts = torch.zeros(like.shape[0] * (NO_SIZE + 1), dtype=torch.int32)
        counts = add_at(counts, sizes.long() * like.shape[0] + index, torch.ones_like(sizes))
        return ranges @ counts.reshape(NO_SIZE + 1, -1).double()


class StraysBefore(Step):
    """`[ranges, matches]`: the other detections of its class that come before each."""

    example = "f64[A,S] i64[D] i64[C]"

    def forward(self, in_slots: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
        through, first = in_slots.cumsum(1), take(starts(counts + 1), labels)
        return through.index_select(1, places(labels) + labels) - (through - in_slots).index_select(1, first)


class Row(Step):
    example = "f64[A,N] i64[]"

    def forward(self, table: Tensor, index: Tensor) -> Tensor:
        return table.index_select(0, index.reshape(1))[0]


class Peaks(NamedTuple):
    precision: Tensor
    found: Tensor


class PrecisionPeaks(Step):
    """For the `cases` of one range of areas, from the ranked matches.

    `precision`, `[recalls, cases, classes]`, is the greatest from each recall up to the next. The recalls
    rise from 0. `found`, `[limits, cases, classes]`, counts the right ones within each limit.
    """

    example = "i64[D] i64[D] i64[D] i64[D] f64[D] f64[C] i64[T] f64[R] i64[L]"

    def forward(
        self,
        right: Tensor,
        wrong: Tensor,
        ranks: Tensor,
        labels: Tensor,
        strays: Tensor,
        truths: Tensor,
        cases: Tensor,
        recalls: Tensor,
        limits: Tensor,
    ) -> Peaks:
        judged = right | wrong
        kept = where_true((judged & cases.cumsum(0)[-1]) > 0)
        labels, rows, bits = take(labels, kept), places(cases).reshape(-1, 1), cases.reshape(-1, 1)
        shape, curves = (cases.shape[0], truths.shape[0]), cases.shape[0] * truths.shape[0]
        # A curve is one case of one class, and their entries lie one after the other.
        hits = where_true((take(right, kept) & bits) > 0)
        curve = take((rows * shape[1] + labels).reshape(-1), hits)
        own = hits - take((rows * kept.shape[0]).expand(shape).reshape(-1), curve)
        seen = ((take(judged, kept) & bits) > 0).int().reshape(-1)
        seen = torch.cat([seen.new_zeros(1), seen]).cumsum(0, dtype=torch.int32)
        first = (rows * kept.shape[0] + starts(tally(truths, labels))).reshape(-1)
        seen = take(seen, hits + 1) - take(take(seen, first), curve)

        tiers = (take(ranks, kept) >= limits.reshape(-1, 1)).float().sum(0).long() * curves
        found = torch.zeros(limits.shape[0] * curves, dtype=torch.int64)
        found = add_at(found, take(tiers, own) + curve, torch.ones_like(curve)).reshape(-1, curves)
        totals = found.sum(0)
        offsets = starts(totals)
        precision = (places(hits) + 1 - take(offsets, curve)).double()
        precision = precision / (seen.double() + take(take(strays, kept), own))

        # The least number of hits whose recall, as float64 has it, reaches each of the recalls.
        count = truths.clamp(min=1)[:, None]
        needed = (recalls * count).ceil()
        needed = needed - ((needed - 1) / count >= recalls).double() + (needed / count < recalls).double()
        skipped = torch.minimum((needed - 1).relu().int(), totals.int().reshape(*shape, 1))
        begins = (skipped + offsets.int().reshape(*shape, 1)).reshape(-1)
        marks = add_at(torch.zeros(hits.shape[0] + 1, dtype=torch.int32), begins, torch.ones_like(begins))
        stretch = take(marks.cumsum(0, dtype=torch.int32), places(hits)) - 1
        peaks = max_at(torch.zeros_like(begins, dtype=torch.float64), stretch, precision)
        return Peaks(
            peaks.reshape(curves, -1).T.reshape(-1, *shape), found.cumsum(0).reshape(-1, *shape).double()
        )


class Spreading(NamedTuple):
    again: Tensor
    peaks: Tensor
    reach: Tensor


class Envelope(Step):
    """One round of a running maximum along axis 0, from each row up to its end.

    Each doubles the `reach`, which starts at 1.
    """

    example = "f64[R,N] i64[] i64[R]"

    def forward(self, peaks: Tensor, reach: Tensor, ends: Tensor) -> Spreading:
        further = torch.maximum(peaks, take_rows(peaks, torch.minimum(places(peaks) + reach, ends)))
        return Spreading((places(peaks) + reach * 2 <= ends).float().sum() > 0, further, reach * 2)


class Curves(NamedTuple):
    precision: Tensor
    recall: Tensor
    scores: Tensor


class ReadCurves(Step):
    """Drops the recall 0 that was put first. `scores` are the average precision, and then each recall."""

    example = "f64[R,T,C] f64[L,T,C] f64[C]"

    def forward(self, precision: Tensor, found: Tensor, truths: Tensor) -> Curves:
        precision, recall = precision[1:], found / truths.clamp(min=1)
        scores = torch.cat([precision.sum(0, keepdim=True) / length(precision).double(), recall])
        return Curves(defined(precision, truths > 0), defined(recall, truths > 0), scores.flatten(0, 1))


class Means(NamedTuple):
    each: Tensor
    value: Tensor


class MeanOverClasses(Step):
    """Each figure is the mean of the rows that it `picks`, over the classes with truths in its `range`.

    All are NaN if records were `lost`.
    """

    example = "f64[K,C] f64[F,K] f64[A,C] i64[F] i64[1]"

    def forward(self, scores: Tensor, picks: Tensor, truths: Tensor, ranges: Tensor, lost: Tensor) -> Means:
        each = (picks @ scores) / picks.sum(1, keepdim=True)
        held = (truths.index_select(0, ranges) > 0) & (lost == 0)
        return Means(defined(each, held), (each * held.double()).sum(1) / held.double().sum(1))
