"""What a model predicts where there are no labels, and how far two such distributions lie apart."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import constant, divide
from graphmetrics.modules.step import Step


class TopProbability(Step):
    """The largest entry of the softmax over axis 1."""

    example = "f32[N,C,S]"

    def forward(self, logits: Tensor) -> Tensor:
        return 1 / torch.exp(logits - logits.amax(1, keepdim=True)).sum(1, keepdim=True)


class CountMarks(Step):
    """How many are 1 along axis 1, up to `most`."""

    example = "i32[N,C,S] i32[]"

    def forward(self, marks: Tensor, most: Tensor) -> Tensor:
        return torch.minimum(marks.sum(1, dtype=torch.int32), most)


class Shares(Step):
    """NaN where nothing was counted."""

    example = "f64[D,K]"

    def forward(self, counts: Tensor) -> Tensor:
        return counts / counts.sum(1, keepdim=True)


class IndependentObjects(Step):
    """How many lone objects would tell as much as these, if all in a frame were alike: (sum k)^2 / sum k^2.

    `counts[d, k]` is how many frames, or positions of frames, hold `objects[k]`.
    """

    example = "f64[D,K] f64[K] f64[D,1]"

    def forward(self, counts: Tensor, objects: Tensor, frames: Tensor) -> Tensor:
        total, squares = ((counts * each).sum(1, keepdim=True) for each in (objects, objects * objects))
        return divide(total * total * frames, squares * counts.sum(1, keepdim=True), 0.0)


class Moved(NamedTuple):
    distance: Tensor
    surprise: Tensor
    cells: Tensor


class CompareShares(Step):
    """Each row of counts against the reference's, which are worth `size` and `own_size` independent draws.

    `distance` is the total variation, shrunk by the part of the squared difference that sampling explains.
    `surprise` is that difference in standard deviations of a normal: it is near a scaled chi-square, also
    where most cells are empty, and a cube root makes that normal. `cells` is the same for each cell alone.
    All are 0 where either side has counted nothing.
    """

    example = "f64[1,K] f64[1,1] f64[D,K] f64[D,1]"

    def forward(self, reference: Tensor, own_size: Tensor, counts: Tensor, size: Tensor) -> Moved:
        def total(values: Tensor) -> Tensor:
            return values.sum(1, keepdim=True)

        def scatter(shares: Tensor) -> Tensor:
            squares = total(shares * shares)
            return squares - 2 * total(shares * shares * shares) + squares * squares

        before, now = (divide(each, total(each), 0.0) for each in (reference, counts))
        change = torch.where(size * own_size > 0, now - before, 0.0)
        pooled = divide(before * own_size + now * size, own_size + size, 0.0)
        noise = divide(own_size + size, own_size * size, 0.0)
        seen, expected = total(change * change), noise * (1 - total(pooled * pooled))
        # The pooled shares alone understate how often a small side hits a rare cell several times.
        variance = noise * noise * torch.maximum(scatter(pooled), scatter((before + now) / 2))
        spread = divide(2 * self.ops.clip(variance, 0, torch.inf), 9 * expected * expected, 0.0)
        root = torch.exp(torch.log(divide(seen, expected, 0.0)) / 3)
        real = self.ops.clip(1 - divide(expected, seen, 1.0), 0, 1)
        widest = torch.maximum(pooled * (1 - pooled), now * (1 - now))
        return Moved(
            total(change.abs()) * real.sqrt() * constant(0.5, real),
            divide(root - 1 + spread, spread.sqrt(), 0.0),
            divide(change, (noise * widest).sqrt(), 0.0),
        )
