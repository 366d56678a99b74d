"""Steps that judge probabilities: calibration, log loss and the Brier score. Classes are on axis 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import constant, defined, divide
from graphmetrics.modules.scales import HUGE
from graphmetrics.modules.step import Step

# A probability of 0 for what happened costs -log of this, as in scikit-learn.
_LEAST = 2.0**-52


class Confidence(Step):
    """The top class's probability."""

    example = "f64[N,C]"

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities.amax(1, keepdim=True)


class Calibrated(NamedTuple):
    l1: Tensor
    l2: Tensor
    max: Tensor
    reliability: Tensor


class Calibration(Step):
    """Norms of the gap between confidence and accuracy, from `[2, B]` sums for wrong and right samples.

    `reliability` is `[3, B]`: each bin's confidence, accuracy and share of the samples.
    """

    example = "f64[2,B] f64[2,B]"

    def forward(self, counts: Tensor, confidence: Tensor) -> Calibrated:
        size = counts.sum(0)
        share = size / size.sum()
        gap = divide(counts[1] - confidence.sum(0), size, 0).abs()
        return Calibrated(
            (gap * share).sum(),
            torch.sqrt((gap * gap * share).sum()),
            defined(gap.max(), size.sum() > 0),
            torch.stack([confidence.sum(0) / size, counts[1] / size, share]),
        )


class ProbabilityOfTruth(Step):
    example = "f64[A,L,S] i32[A,L,S]"

    def forward(self, probabilities: Tensor, truth: Tensor) -> Tensor:
        return (1 - truth.double() - probabilities).abs()


class ScoreOfTarget(Step):
    example = "f64[A,L,S] i32[A,1,S]"

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        return scores.gather(1, target.long())


class Surprise(Step):
    example = "f64[N]"

    def forward(self, probability: Tensor) -> Tensor:
        return -torch.log(self.ops.clip(probability, _LEAST, 1))


class SigmoidSurprise(Step):
    """`-log` of the probability of the truth, from a logit, without saturating."""

    example = "f64[A,L,S] i32[A,L,S]"

    def forward(self, logits: Tensor, truth: Tensor) -> Tensor:
        against = self.ops.clip(logits, -HUGE, HUGE) * (1 - 2 * truth.double())
        return self.ops.clip(against, 0, HUGE) + torch.log(constant(1, logits) + torch.exp(-against.abs()))


class SoftmaxSurprise(Step):
    example = "f64[A,L,S] i32[A,1,S]"

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        bounded = self.ops.clip(logits, -HUGE, HUGE)
        shifted = bounded - bounded.amax(1, keepdim=True)
        return torch.log(torch.exp(shifted).sum(1, keepdim=True)) - shifted.gather(1, target.long())


class SumClasses(Step):
    example = "f64[A,L,S]"

    def forward(self, values: Tensor) -> Tensor:
        return values.sum(1, keepdim=True)
