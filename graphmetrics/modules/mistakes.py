"""What became of each detection and each truth in one case; see `matching`."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.graphs import BACKGROUND_IOU, KINDS, NO_SIZE
from graphmetrics.modules.indexing import (
    max_at,
    put_at,
    take,
    unflatten,
    where_true,
)
from graphmetrics.modules.primitives import constant
from graphmetrics.modules.step import Step


class ScoreOfMatch(Step):
    """For each truth, the score of its detection in one `case`: -inf for none, NaN if it does not count."""

    example = "i64[P] i64[P] i64[P] i64[D] f64[N] i64[B,M] i64[T] i64[S] i64[]"

    def forward(
        self,
        won: Tensor,
        candidates: Tensor,
        truths: Tensor,
        at: Tensor,
        scores: Tensor,
        labels: Tensor,
        sizes: Tensor,
        in_range: Tensor,
        case: Tensor,
    ) -> Tensor:
        pairs, none = where_true((won & case) > 0), torch.full_like(sizes, -torch.inf, dtype=torch.float64)
        found = max_at(none, take(truths, pairs), take(scores, take(at, take(candidates, pairs))))
        counts = unflatten((take(in_range, sizes) & case) > 0, labels) & (labels >= 0)
        return torch.where(counts, unflatten(found, labels), torch.nan)


class Closest(NamedTuple):
    own: Tensor
    other: Tensor


class ClosestTruths(Step):
    """Each detection's greatest similarity to a truth that counts: of its own class, and of another."""

    example = "i64[P] i64[P] f64[P] i64[N] i64[T] i64[T]"

    def forward(
        self,
        detections: Tensor,
        truths: Tensor,
        similarity: Tensor,
        labels: Tensor,
        own: Tensor,
        sizes: Tensor,
    ) -> Closest:
        near = where_true(similarity > 0)
        detections, truths = take(detections, near), take(truths, near)
        similarity = take(similarity, near) * (take(sizes, truths) != NO_SIZE).double()
        same = (take(labels, detections) == take(own, truths)).double()
        none = torch.zeros_like(labels, dtype=torch.float64)
        return Closest(*(max_at(none, detections, similarity * each) for each in (same, 1 - same)))


class Kinds(NamedTuple):
    kinds: Tensor
    cut: Tensor


class KindOfDetection(Step):
    """Indices into `KINDS` for one `case`, by TIDE's order of tests; and how many the limit cut."""

    example = "f64[A] f64[A] i64[D] i64[D] i64[D] i64[B,N] i64[B,N] i64[] f64[]"

    def forward(
        self,
        own: Tensor,
        other: Tensor,
        at: Tensor,
        right: Tensor,
        wrong: Tensor,
        given: Tensor,
        labels: Tensor,
        case: Tensor,
        threshold: Tensor,
    ) -> Kinds:
        code, least = KINDS.index, constant(BACKGROUND_IOU, own)
        kinds = torch.where(other >= least, code("wrong class"), code("background"))
        kinds = torch.where(own >= least, code("badly placed"), kinds)
        twice = torch.where(other >= threshold, code("wrong class"), code("duplicate"))
        kinds = torch.where(own >= threshold, twice, kinds)
        excused = torch.where((right & case) > 0, code("right"), code("ignored"))
        kinds = put_at(kinds, at, torch.where((wrong & case) > 0, take(kinds, at), excused))
        cut = (given >= 0) & (labels < 0)
        kinds = torch.where(labels >= 0, unflatten(kinds, labels), torch.where(cut, code("ignored"), -1))
        return Kinds(kinds.to(torch.int8), cut.float().sum(1).long())
