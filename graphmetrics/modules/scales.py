"""Steps that move scores between probabilities, log-odds and logits, in float64."""

import torch
from torch import Tensor

from graphmetrics.modules.primitives import cast_like, constant
from graphmetrics.modules.step import Step

# Stands for an infinite logit, so that differences stay numbers.
HUGE = 1e38


class Clip(Step):
    example = "f32[N] f32[] f32[]"

    def forward(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return self.ops.clip(values, low, high)


class Sigmoid(Step):
    """Good to an ulp; onnxruntime's float32 Sigmoid is not, and flushes small results to 0."""

    example = "f64[N]"

    def forward(self, logits: Tensor) -> Tensor:
        return 1 / (1 + torch.exp(-logits))


class RoughSigmoid(Step):
    """Good to about 1e-7 absolute, which finds the nearest edge of a grid."""

    example = "f32[N]"

    def forward(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(logits)


class Softmax(Step):
    example = "f64[N,C]"

    def forward(self, logits: Tensor) -> Tensor:
        return torch.softmax(self.ops.clip(logits, -HUGE, HUGE), 1)


class LogOdds(Step):
    """`log(p / (1 - p))` of probabilities clipped to [0, 1]."""

    example = "f64[N]"

    def forward(self, probabilities: Tensor) -> Tensor:
        clipped = self.ops.clip(probabilities, 0, 1)
        return torch.log(clipped / (1 - clipped))


class OneVsRest(Step):
    """The log-odds of each class under softmax, `z_c - logsumexp(the others)`, which never saturate.

    Exponentials are taken relative to the runner-up, so the top class's rivals neither vanish nor cancel.
    The two are found in the dtype of `logits`, and the result is float64.
    """

    example = "f32[A,L,S]"

    def forward(self, logits: Tensor) -> Tensor:
        z = self.ops.clip(logits, -HUGE, HUGE)
        first = z.amax(1, keepdim=True)
        top = cast_like(z >= first, z)
        alone = cast_like(top.sum(1, keepdim=True) == constant(1, z), z)
        lowered = top * (alone * constant(3 * HUGE, z))
        second = (z - lowered).amax(1, keepdim=True)
        rival = torch.maximum(first - lowered, second).double()
        z, first, second = z.double(), first.double(), second.double()
        share = torch.exp(self.ops.clip(z - second, -700, 0))
        others = share.sum(1, keepdim=True) - 1 - share
        gap = torch.exp(self.ops.clip(second - first, -700, 0))
        return z - rival - torch.log(1 + others * torch.maximum(top.double(), gap))


class SignedLog(Step):
    """`sign(x) * log(1 + |x| / unit)`: scores of any scale, in order, at a steady relative resolution."""

    example = "f64[N] f64[]"

    def forward(self, scores: Tensor, unit: Tensor) -> Tensor:
        return torch.sign(scores) * torch.log(constant(1, scores) + scores.abs() / unit)


class SignedExp(Step):
    """The inverse of `SignedLog`."""

    example = "f64[N] f64[]"

    def forward(self, values: Tensor, unit: Tensor) -> Tensor:
        return torch.sign(values) * (torch.exp(values.abs()) - 1) * unit
