"""COCO's matching of detections to truths, over a whole batch at once.

A *case* is one IoU threshold in one range of areas. A pair of a detection and a truth carries the cases that
it is still open for as the bits of an int64. Detections and truths are indices into their flattened batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.graphs import NO_SIZE
from graphmetrics.modules.indexing import (
    add_at,
    length,
    max_at,
    order,
    places,
    put_at,
    quotient,
    size,
    take,
    take_rows,
    tally,
    where_true,
)
from graphmetrics.modules.step import Step


class Take(Step):
    example = "f64[N] i64[K]"

    def forward(self, table: Tensor, index: Tensor) -> Tensor:
        return take(table, index)


class PadUnless(Step):
    """The label -1 wherever the mask is false."""

    example = "i64[B,N] b[B,N]"

    def forward(self, labels: Tensor, keep: Tensor) -> Tensor:
        return torch.where(keep, labels, -1)


class Limited(NamedTuple):
    ranks: Tensor
    labels: Tensor


class RankAll(Step):
    """Each detection's rank by score in its image and class, and the label -1 from the `limit` on.

    Ties go to the earlier.
    """

    example = "f64[B,N] i64[B,N] i64[]"

    def forward(self, scores: Tensor, labels: Tensor, limit: Tensor) -> Limited:
        by_score = order(torch.where(scores == scores, scores, 0), True)
        ranked = by_score.gather(1, order(labels.gather(1, by_score), False))
        grouped, place = labels.gather(1, ranked), torch.arange(labels.shape[1])
        runs = (grouped != grouped.index_select(1, (place - 1).clamp(min=0))).long().cumsum(1)
        counts = torch.zeros_like(labels).scatter_add(1, runs, torch.ones_like(labels))
        first = (counts.cumsum(1) - counts).gather(1, runs)
        ranks = labels.scatter(1, ranked, place - first)
        return Limited(ranks.reshape(-1), torch.where(ranks < limit, labels, -1))


class RankSome(Step):
    """The ranks of the detections `at` those places, by comparing. For few, that is quicker than sorting."""

    example = "f64[B,N] i64[B,N] i64[D]"

    def forward(self, scores: Tensor, labels: Tensor, at: Tensor) -> Tensor:
        width, labels = size(labels, 1), labels.int()
        images = quotient(at, width)
        others, own = take_rows(scores, images), take(scores.reshape(-1), at)[:, None]
        earlier = torch.arange(labels.shape[1]).int() < (at - images * width).int()[:, None]
        rivals = take_rows(labels, images) == take(labels.reshape(-1), at)[:, None]
        return (rivals & ((others > own) | ((others == own) & earlier))).float().sum(1).long()


class Present(NamedTuple):
    at: Tensor
    images: Tensor
    labels: Tensor


class Unpad(Step):
    """The entries whose label is not -1."""

    example = "i64[B,N]"

    def forward(self, labels: Tensor) -> Present:
        at = where_true(labels >= 0)
        return Present(at, quotient(at, size(labels, 1).clamp(min=1)), take(labels.reshape(-1), at))


class SameClass(Step):
    """For each truth, which detections of its image have its label."""

    example = "i64[B,N] i64[T] i64[T]"

    def forward(self, labels: Tensor, images: Tensor, truths: Tensor) -> Tensor:
        return take_rows(labels.int(), images) == truths.int()[:, None]


class AnyClass(Step):
    example = "i64[B,N] i64[T]"

    def forward(self, labels: Tensor, images: Tensor) -> Tensor:
        return take_rows(labels >= 0, images)


class Pairs(NamedTuple):
    detections: Tensor
    truths: Tensor


class ListPairs(Step):
    """The true entries of a mask like that of `SameClass`. `at` and `images` are those of the truths."""

    example = "b[T,N] i64[T] i64[T]"

    def forward(self, mask: Tensor, at: Tensor, images: Tensor) -> Pairs:
        pairs, width = where_true(mask), size(mask, 1).clamp(min=1)
        rows = quotient(pairs, width)
        return Pairs(pairs + take((images - places(images)) * width, rows), take(at, rows))


class SizeOf(Step):
    """How many of the `edges` each area reaches."""

    example = "f64[N] f64[E,1]"

    def forward(self, areas: Tensor, edges: Tensor) -> Tensor:
        return (areas >= edges).float().sum(0).long()


class SizeUnless(Step):
    example = "i64[N] b[N]"

    def forward(self, sizes: Tensor, ignored: Tensor) -> Tensor:
        return torch.where(ignored, NO_SIZE, sizes)


class Candidates(NamedTuple):
    at: Tensor
    candidates: Tensor
    truths: Tensor
    similarity: Tensor


class FindCandidates(Step):
    """The pairs that reach the `lowest` threshold, from the least similar to the most. Ties go by truth.

    Their detections are numbered anew, as candidates. Each has its place `at` in the batch.
    """

    example = "i64[P] i64[P] f64[P] f64[] i64[N]"

    def forward(
        self, detections: Tensor, truths: Tensor, similarity: Tensor, lowest: Tensor, like: Tensor
    ) -> Candidates:
        close = where_true(similarity >= lowest)
        close = take(close, order(take(similarity, close), False))
        detections = take(detections, close)
        at = where_true(max_at(torch.zeros_like(like), detections, close + 1) > 0)
        candidates = take(put_at(like, at, places(at)), detections)
        return Candidates(at, candidates, take(truths, close), take(similarity, close))


class Open(NamedTuple):
    pairs: Tensor
    cases: Tensor
    won: Tensor
    candidates: Tensor
    truths: Tensor
    claims: Tensor
    counted: Tensor


class OpenCases(Step):
    """The cases that each pair is similar enough for. A detection prefers the later of two pairs.

    It also prefers a truth that counts to one that is ignored, which depends on the range of areas. So each
    pair is listed twice, for the ranges that ignore its truth and then for the others. A detection with no
    choice needs only the second. A truth prefers the higher claim, and a crowd, of claim 0, takes them all.

    `reached` has the cases for each number of `thresholds` reached, and `in_range` those for each size.
    """

    example = "i64[D] i64[P] i64[P] f64[P] i64[T] b[T] f64[K,1] i64[L] i64[S]"

    def forward(
        self,
        ranks: Tensor,
        candidates: Tensor,
        truths: Tensor,
        similarity: Tensor,
        sizes: Tensor,
        crowds: Tensor,
        thresholds: Tensor,
        reached: Tensor,
        in_range: Tensor,
    ) -> Open:
        cases = take(reached, (similarity >= thresholds).float().sum(0).long())
        counted = take(in_range, take(sizes, truths))
        torn = take(tally(ranks, candidates) > 1, candidates)
        ignored = (cases - (cases & counted)) * torn.long()
        claims = (2**30 - take(ranks, candidates)) * (~take(crowds, truths)).long()
        cases = torch.cat([ignored, cases - ignored])
        pairs = where_true(cases > 0)
        twice = (torch.cat([each, each]) for each in (candidates, truths, claims, counted))
        return Open(pairs, take(cases, pairs), torch.zeros_like(cases), *twice)


class Round(NamedTuple):
    again: Tensor
    pairs: Tensor
    cases: Tensor
    won: Tensor


class MatchRound(Step):
    """A pair wins its cases if it comes first at both its detection and its truth. Its rivals lose them."""

    example = "i64[K] i64[K] i64[P] i64[P] i64[P] i64[P] i64[D] i64[T]"

    def forward(
        self,
        pairs: Tensor,
        cases: Tensor,
        won: Tensor,
        candidates: Tensor,
        truths: Tensor,
        claims: Tensor,
        no_candidates: Tensor,
        no_truths: Tensor,
    ) -> Round:
        candidates, truths, claims = take(candidates, pairs), take(truths, pairs), take(claims, pairs)
        chosen = take(max_at(no_candidates, candidates, pairs), candidates) == pairs
        accepted = take(max_at(no_truths, truths, claims), truths) == claims
        wins = cases * (chosen & accepted).long()
        lost = take(add_at(no_candidates, candidates, wins), candidates)
        lost = lost | take(add_at(no_truths, truths, wins * claims.sign()), truths)
        cases = cases - (cases & lost)
        left = where_true(cases > 0)
        return Round(length(left) > 0, take(pairs, left), take(cases, left), add_at(won, pairs, wins))


class Judged(NamedTuple):
    right: Tensor
    wrong: Tensor
    matched: Tensor


class JudgeCandidates(Step):
    """Right is a match with a truth that counts, and wrong is no match within the range of areas."""

    example = "i64[P] i64[P] i64[P] i64[D] i64[N] i64[S]"

    def forward(
        self, won: Tensor, candidates: Tensor, counted: Tensor, at: Tensor, sizes: Tensor, in_range: Tensor
    ) -> Judged:
        none, cases = torch.zeros_like(at), take(in_range, take(sizes, at))
        matched = add_at(none, candidates, won)
        return Judged(add_at(none, candidates, won & counted), cases - (cases & matched), matched > 0)


class Marked(NamedTuple):
    matches: Tensor
    sizes: Tensor


class MarkMatches(Step):
    """The candidates that were matched in some case, and the sizes with `NO_SIZE` for those."""

    example = "i64[N] i64[D] b[D]"

    def forward(self, sizes: Tensor, at: Tensor, matched: Tensor) -> Marked:
        return Marked(where_true(matched), put_at(sizes, at, torch.where(matched, NO_SIZE, take(sizes, at))))
