"""Steps that count within each image."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import reshape_like
from graphmetrics.modules.ratios import Outcomes
from graphmetrics.modules.step import Step


class ClassesByImage(Step):
    """`[B, C]` outcomes from `[B, 1, S]` class indices. `zeros` is `[C]`."""

    example = "i32[B,1,S] i32[B,1,S] f64[B,1,S] f64[C]"

    def forward(self, prediction: Tensor, target: Tensor, weight: Tensor, zeros: Tensor) -> Outcomes:
        empty = zeros.expand(target.shape[0], -1)
        starts = (torch.arange(target.shape[0], device=zeros.device) * zeros.shape[0]).int()[:, None, None]

        def count(classes: Tensor, amount: Tensor) -> Tensor:
            cells = (starts + classes).reshape(-1)
            return reshape_like(self.ops.segment_sum(empty.reshape(-1), cells, amount.reshape(-1)), empty)

        right = weight * (prediction == target).double()
        tp, fp, fn = count(target, right), count(prediction, weight - right), count(target, weight - right)
        return Outcomes(tp, fp, fn, weight.sum(2) - tp - fp - fn)


class PooledByImage(Step):
    """The sum of `ClassesByImage` over the classes, `[B, 1]`, from the result of `WrongAndRight`."""

    example = "f64[B,2] f64[]"

    def forward(self, counts: Tensor, classes: Tensor) -> Outcomes:
        wrong, right = counts[:, :1], counts[:, 1:]
        return Outcomes(right, wrong, wrong.abs(), right * (classes - 1) + wrong * (classes - 2))


class LabelsByImage(Step):
    """`[B, L]` outcomes from `[B, L, S]` zeros and ones."""

    example = "i32[B,L,S] i32[B,L,S] f64[B,L,S]"

    def forward(self, decision: Tensor, truth: Tensor, weight: Tensor) -> Outcomes:
        chosen, true = decision.double() * weight, truth.double() * weight
        both = chosen * truth.double()
        return Outcomes(
            *(x.sum(2) for x in (both, chosen - both, true - both, weight - chosen - (true - both)))
        )


class Scored(NamedTuple):
    totals: Tensor
    weights: Tensor


class WeighImages(Step):
    """The `[B, C]` values times their image's weight, and that weight. Both are 0 for an undefined value."""

    example = "f64[B,C] f64[B,L,S]"

    def forward(self, values: Tensor, weight: Tensor) -> Scored:
        known = values == values
        share = weight.amax((1, 2))[:, None] * known.double()
        return Scored(torch.where(known, values, 0) * share, share)


class MarkAbsent(Step):
    """The `[C]` values, with -1 for each class that has no weight; NaN while none has any."""

    example = "f64[C] f64[C]"

    def forward(self, values: Tensor, weights: Tensor) -> Tensor:
        return torch.where((weights == 0) & (weights.sum(-1, keepdim=True) > 0), -1, values)


class Ties(Step):
    """How many kept samples have more than one class with the top score."""

    example = "f32[B,C,S] b[S,B]"

    def forward(self, scores: Tensor, keep: Tensor) -> Tensor:
        tied = (scores == scores.amax(1, keepdim=True)).float().sum(1) > 1
        return (reshape_like(tied, keep) & keep).double().sum()
