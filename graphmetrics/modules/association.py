"""Summary steps for agreement beyond chance."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import defined, divide
from graphmetrics.modules.ratios import Outcomes
from graphmetrics.modules.step import Step


class BothClasses(Step):
    """A binary task's outcomes `[..., 1]` as those of two classes, negative then positive."""

    example = "f64[1] f64[1] f64[1] f64[1]"

    def forward(self, tp: Tensor, fp: Tensor, fn: Tensor, tn: Tensor) -> Outcomes:
        return Outcomes(*(torch.cat(pair, -1) for pair in ([tn, tp], [fn, fp], [fp, fn], [tp, tn])))


class Coefficients(NamedTuple):
    matthews: Tensor
    kappa: Tensor


class BeyondChance(Step):
    """Matthews' coefficient and Cohen's kappa. Both need only the margins, so no matrix is kept."""

    example = "f64[C] f64[C] f64[C] f64[]"

    def forward(self, tp: Tensor, fp: Tensor, fn: Tensor, zero_division: Tensor) -> Coefficients:
        def unlike(first: Tensor, second: Tensor) -> Tensor:
            return (first * (second.sum(-1, keepdim=True) - second)).sum(-1)

        labelled, predicted = tp + fn, tp + fp
        total, by_chance = labelled.sum(-1), unlike(labelled, predicted)
        gain = by_chance - total * fn.sum(-1)
        spread = torch.sqrt(unlike(labelled, labelled) * unlike(predicted, predicted))
        return Coefficients(
            *(defined(divide(gain, x, zero_division), total > 0) for x in (spread, by_chance))
        )


class WeightedKappa(Step):
    """Cohen's kappa where confusing classes i and j costs `|i - j| ** power`."""

    example = "f64[C,C] f64[C] f64[] f64[]"

    def forward(self, matrix: Tensor, classes: Tensor, power: Tensor, zero_division: Tensor) -> Tensor:
        cost = (classes[:, None] - classes).abs() ** power
        total = matrix.sum()
        by_chance = (cost * matrix.sum(1, keepdim=True) * matrix.sum(0)).sum()
        return defined(divide(by_chance - total * (cost * matrix).sum(), by_chance, zero_division), total > 0)
