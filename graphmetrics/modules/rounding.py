"""Steps that measure what quantization does: to one tensor, and to a model's output."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import abs_sum
from graphmetrics.modules.step import Step


class Rounded(NamedTuple):
    sums: Tensor
    peaks: Tensor


class RoundingError(Step):
    """`sums` are of x², of the squared error, of |x| and of the entries outside [low, high], then the count.

    `peaks` are the greatest of -x and of x.
    """

    example = "f32[N] f32[N] f32[] f32[]"

    def forward(self, exact: Tensor, rounded: Tensor, low: Tensor, high: Tensor) -> Rounded:
        error, outside = exact - rounded, (exact != self.ops.clip(exact, low, high)).float()
        count = torch.scalar_tensor(exact.shape[0], dtype=torch.float32)
        sums = [(exact * exact).sum(), (error * error).sum(), abs_sum(exact), outside.sum(), count]
        return Rounded(torch.stack(sums), torch.stack([-exact.amin(0), exact.amax(0)]))


class FaintChannels(Step):
    """Of the channels on axis 1 that are not all 0, the share under a sixteenth of the strongest."""

    example = "f32[A,C,S]"

    def forward(self, values: Tensor) -> Tensor:
        strength = values.abs().sum((0, 2))
        live = (strength > 0).float()
        return (live * (16 * strength < strength.amax(0)).float()).sum() / (live.sum() + 1e-9)


class Divergence(Step):
    """The Kullback-Leibler divergence of `q` from `p`, summed over axis 1 and averaged over the others.

    `least` is added to both, for probabilities that were rounded to 0. The terms `q - p` keep it positive.
    """

    example = "f64[A,L,S] f64[A,L,S] f64[]"

    def forward(self, p: Tensor, q: Tensor, least: Tensor) -> Tensor:
        p, q = (self.ops.clip(each, 0, 1) + least for each in (p, q))
        return (p * torch.log(p / q) + q - p).sum(1).mean()


class WithComplement(Step):
    """Each label's probability as a distribution over yes and no."""

    example = "f64[A,L,S]"

    def forward(self, probabilities: Tensor) -> Tensor:
        return torch.cat([probabilities, 1 - probabilities], 1)


class RelativeError(Step):
    """The summed squares of the error, and of `exact` about its mean; about 0 where it does not vary."""

    example = "f64[N] f64[N]"

    def forward(self, exact: Tensor, other: Tensor) -> Tensor:
        error, centred = exact - other, exact - exact.mean()
        spread = (centred * centred).sum()
        return torch.stack([(error * error).sum(), torch.where(spread > 0, spread, (exact * exact).sum())])


def _apart(a: Tensor, b: Tensor) -> Tensor:
    """For corners on axis 1: 0 for equal boxes, rising with the square of 1 - IoU to 1 at an IoU of 0.5."""
    sides = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).clamp(min=0)
    shared, areas = sides[:, 0] * sides[:, 1], [(x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (a, b)]
    union = areas[0] + areas[1] - shared
    return (2 * (union - shared) / (union + 1e-12)).clamp(max=1) ** 2


class ProposalError(Step):
    """Of `[B, 4 + classes, N]` corners and scores before NMS, where two models' boxes correspond.

    The squared error of the scores, plus their product for boxes that are apart; and the first's squares.
    """

    example = "f32[B,K,N] f32[B,K,N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        own, other = first[:, 4:], second[:, 4:]
        moved = (own * other).sum(1) * _apart(first[:, :4], second[:, :4])
        return torch.stack([((own - other) ** 2).sum() + moved.sum(), (own * own).sum()])


class DetectionError(Step):
    """The same for `[B, 6, N]` lists of x, y, width, height, score and class, each against its best match."""

    example = "f32[B,6,N] f32[B,6,M]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        a, b = first[..., None], second[:, :, None]
        apart = _apart(*(torch.cat([x[:, :2], x[:, :2] + x[:, 2:4]], 1) for x in (a, b)))
        cost = (a[:, 4] - b[:, 4]) ** 2 + a[:, 4] * b[:, 4] * (apart + 2 * (a[:, 5] != b[:, 5]).float())
        own, other = first[:, 4] ** 2, second[:, 4] ** 2
        error = torch.minimum(cost.amin(2), own).sum() + torch.minimum(cost.amin(1), other).sum()
        return torch.stack([error / 2, own.sum()])
