"""Steps for real-valued outputs. Inputs are float64, with the D outputs on axis 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import constant, defined, divide, expand_like
from graphmetrics.modules.step import Step


class Sizes(NamedTuple):
    absolute: Tensor
    squared: Tensor


class Errors(Step):
    example = "f64[N] f64[N]"

    def forward(self, preds: Tensor, target: Tensor) -> Sizes:
        error = preds - target
        return Sizes(error.abs(), error * error)


class WhereWeighted(Step):
    example = "f64[N] f64[N]"

    def forward(self, values: Tensor, weight: Tensor) -> Tensor:
        return values * (weight > 0).double()


class Seen(Step):
    """NaN before the first sample."""

    example = "f64[D] f64[D]"

    def forward(self, values: Tensor, weight: Tensor) -> Tensor:
        return defined(values, weight > 0)


class Root(Step):
    example = "f64[D]"

    def forward(self, values: Tensor) -> Tensor:
        return torch.sqrt(values)


def total(values: Tensor) -> Tensor:
    return values.sum(2, keepdim=True).sum(0, keepdim=True)


class BatchMoments(Step):
    """`[8, D]`: weight; the pivots of preds and target; their means less the pivots; three centred sums.

    The sums are of preds squared, target squared and their product. A mean is held in two parts because one
    float64 near 1e8 has only eight digits left for its deviation, which merging would then lose.
    """

    example = "f64[A,D,S] f64[A,D,S] f64[A,D,S]"

    def forward(self, preds: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        size = total(weight)
        scale = divide(constant(1, size), size, 0)

        def centre(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            rough = total(values * weight) * scale
            # The second pass makes the pivot of a constant exact, and so its variance 0.
            pivot = rough + total((values - rough) * weight) * scale
            offset = total((values - pivot) * weight) * scale
            return pivot, offset, values - pivot - offset

        (p_pivot, p_offset, p), (t_pivot, t_offset, t) = centre(preds), centre(target)
        sums = total(p * weight * p), total(t * weight * t), total(p * weight * t)
        return torch.cat([size, p_pivot, t_pivot, p_offset, t_offset, *sums])[:, :, 0]


class PlainMoments(Step):
    """`BatchMoments` of `size` samples of weight 1, whose first is the pivot."""

    example = "f64[A,D,S] f64[A,D,S] f64[1]"

    def forward(self, preds: Tensor, target: Tensor, size: Tensor) -> Tensor:
        def centre(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            pivot = values[:, :, :1][:1]
            offset = total(shifted := values - pivot) / size
            return pivot, offset, shifted - offset

        (p_pivot, p_offset, p), (t_pivot, t_offset, t) = centre(preds), centre(target)
        parts = p_pivot, t_pivot, p_offset, t_offset, total(p * p), total(t * t), total(p * t)
        return torch.cat([expand_like(size, p_pivot), *parts])[:, :, 0]


class MergeMoments(Step):
    """The pairwise update of Chan, Golub and LeVeque, around the heavier side's pivots."""

    example = "f64[8,D] f64[8,D]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        swap = second[:1] > first[:1]
        heavy, light = torch.where(swap, second, first), torch.where(swap, first, second)
        size = heavy[:1] + light[:1]
        share = divide(light[:1], size, 0)
        shift = (light[1:3] - heavy[1:3]) + (light[3:5] - heavy[3:5])
        products = torch.cat([shift * shift, shift[:1] * shift[1:]])
        sums = heavy[5:] + light[5:] + products * (share * heavy[:1])
        return torch.cat([size, heavy[1:3], heavy[3:5] + shift * share, sums])


class CentreSums(Step):
    """The layout of `BatchMoments`, from plain sums with the outputs on the last axis.

    Where cancellation leaves a sum of squares under six digits, it is NaN for every output.
    """

    example = "f64[D] f64[D] f64[D] f64[D] f64[D] f64[D]"

    def forward(self, size: Tensor, p: Tensor, t: Tensor, pp: Tensor, tt: Tensor, pt: Tensor) -> Tensor:
        def centred(total: Tensor, squares: Tensor) -> Tensor:
            rest = squares - total * total / size
            lost = rest < squares * constant(1e-9, squares)
            return defined(rest, lost.double().sum(-1, keepdim=True) == 0)

        sums = centred(p, pp), centred(t, tt), pt - p * t / size
        return torch.stack([size, p / size, t / size, size * 0, size * 0, *sums])


class Fit(NamedTuple):
    pearson: Tensor
    r2: Tensor
    variation: Tensor


class Correlation(Step):
    """Pearson's r, and R2 adjusted for `predictors`. For a constant target R2 is 1 if exact, else 0.

    For one sample it is NaN.
    """

    example = "f64[8,D] f64[D] f64[]"

    def forward(self, moments: Tensor, squared_error: Tensor, predictors: Tensor) -> Fit:
        size, preds, target, product = moments[0], moments[5], moments[6], moments[7]
        pearson = self.ops.clip(product / (torch.sqrt(preds) * torch.sqrt(target)), -1, 1)
        unexplained = divide(squared_error, target, (squared_error > 0).double())
        freedom = size - 1 - predictors
        penalty = torch.where(predictors > 0, defined((size - 1) / freedom, freedom > 0), 1)
        return Fit(
            defined(pearson, preds * target > 0),
            defined(1 - unexplained * penalty, (size > 1) | (target > 0)),
            target,
        )


class Likeness(NamedTuple):
    cosine: Tensor
    decibels: Tensor


class CompareRows(Step):
    """For each vector on axis 1: the cosine (0 for a zero row), and the signal-to-noise ratio in decibels."""

    example = "f64[A,D,S] f64[A,D,S]"

    def forward(self, preds: Tensor, target: Tensor) -> Likeness:
        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (first * second).sum(1, keepdim=True)

        signal, noise = dot(target, target), dot(target - preds, target - preds)
        lengths = torch.sqrt(signal) * torch.sqrt(dot(preds, preds))
        least = constant(2.0**-52, signal)
        decibels = torch.log((signal + least) / (noise + least)) * (10 / torch.log(constant(10, signal)))
        return Likeness(divide(dot(preds, target), lengths, 0), decibels)


class CentreRows(Step):
    example = "f64[A,D,S]"

    def forward(self, values: Tensor) -> Tensor:
        return values - values.mean(1, keepdim=True)


class LeastInRow(Step):
    """A vector's weight: 0 if any of its entries is dropped."""

    example = "f64[A,D,S]"

    def forward(self, weight: Tensor) -> Tensor:
        return weight.amin(1, keepdim=True)
