"""Steps for distributions over a vocabulary, which lies on the last axis.

Each entry is worked on in the input's dtype, and every sum is float64.
"""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import cast_like, constant, expand_like
from graphmetrics.modules.scales import HUGE
from graphmetrics.modules.step import Step


def _sum(values: Tensor) -> Tensor:
    return values.double().sum(-1, keepdim=True)


class Unnormalized(NamedTuple):
    shifted: Tensor
    shares: Tensor
    total: Tensor


class Exponentials(Step):
    """A softmax short of its division: the logits less their largest, their exponentials, and the sum."""

    example = "f32[N,V]"

    def forward(self, logits: Tensor) -> Unnormalized:
        bounded = self.ops.clip(logits, -HUGE, HUGE)
        shifted = bounded - bounded.amax(-1, keepdim=True)
        shares = torch.exp(shifted)
        return Unnormalized(shifted, shares, _sum(shares))


class TokenSurprise(Step):
    """`-log` of the token's probability, from `Exponentials`."""

    example = "f32[N,V] f64[N,1] i32[N,1]"

    def forward(self, shifted: Tensor, total: Tensor, token: Tensor) -> Tensor:
        return torch.log(total) - shifted.gather(-1, token.long()).double()


class LogOfShares(Step):
    example = "f32[N,V]"

    def forward(self, shares: Tensor) -> Tensor:
        return torch.log(shares)


class Exponential(Step):
    example = "f64[N]"

    def forward(self, values: Tensor) -> Tensor:
        return torch.exp(values)


class LogitDivergence(Step):
    """The Kullback-Leibler divergence of q from p, from the `Exponentials` of each."""

    example = "f32[N,V] f32[N,V] f64[N,1] f32[N,V] f64[N,1]"

    def forward(self, p: Tensor, shares: Tensor, p_total: Tensor, q: Tensor, q_total: Tensor) -> Tensor:
        return self.ops.clip(_sum(shares * (p - q)) / p_total + torch.log(q_total / p_total), 0, inf)


class ShareDivergence(Step):
    """The same from amounts, which are scaled to sum to 1. Where p is 0 the term is 0."""

    example = "f32[N,V] f32[N,V]"

    def forward(self, p: Tensor, q: Tensor) -> Tensor:
        p, q = (each / cast_like(_sum(each), each) for each in (p, q))
        absent = cast_like(p == constant(0, p), p)
        return self.ops.clip(_sum(p * torch.log((p + absent) / (q + absent))), 0, inf)


class HasMass(Step):
    """For each entry, whether any along axis 1 is above 0."""

    example = "f32[N,V]"

    def forward(self, amounts: Tensor) -> Tensor:
        return expand_like(amounts.amax(1, keepdim=True) > constant(0, amounts), amounts)


class AllHaveMass(Step):
    """`Every(HasMass(amounts))`, without a mask."""

    example = "f32[N,V]"

    def forward(self, amounts: Tensor) -> Tensor:
        return amounts.amax(1).min() > constant(0, amounts)


class FirstRow(Step):
    example = "f32[N,V]"

    def forward(self, scores: Tensor) -> Tensor:
        return scores[:1]


class NoDistribution(Step):
    """For each entry, whether those along axis 1 have one below 0, or do not sum to 1."""

    example = "f32[N,V]"

    def forward(self, scores: Tensor) -> Tensor:
        whole = (scores.sum(1, keepdim=True) - constant(1, scores)).abs() < constant(0.01, scores)
        return expand_like(~(whole & (scores.amin(1, keepdim=True) >= constant(0, scores))), scores)


class LogHistogram(Step):
    """For each row, how many of its values of weight 1 lie in each bin; `empty` has the result's shape.

    Bin 0 holds values up to `least`. Each further one is `width` wide in the logarithm, and the last is open.
    """

    example = "f64[B,T] f64[B,T] f64[B,K] f64[] f64[]"

    def forward(self, values: Tensor, weight: Tensor, empty: Tensor, least: Tensor, width: Tensor) -> Tensor:
        last = (empty[0] + 1).sum() - 1
        bins = self.ops.clip(torch.ceil(torch.log(values / least) / width), 0, last)
        return empty.scatter_add(1, bins.long(), weight)


class LogQuantile(Step):
    """From rows of `LogHistogram`, the value with that `share` below it; 0 if it lies in bin 0."""

    example = "f64[R,K] f64[] f64[] f64[]"

    def forward(self, counts: Tensor, share: Tensor, least: Tensor, width: Tensor) -> Tensor:
        size = counts.sum(1, keepdim=True)
        before = counts.cumsum(1) - counts
        passed = (size * share - before) / self.ops.clip(counts, 1e-300, HUGE)
        place = self.ops.clip(passed, 0, 1).sum(1) - 1
        return least * torch.exp(place * width) * (place > 0).double() * (size / size)[:, 0]
