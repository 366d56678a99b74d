"""Steps that bring a map of scores to the size of its labels: bilinear, with corners not aligned."""

import torch
from torch import Tensor

from graphmetrics.modules.step import Step

# Stands for an infinite logit, which a weight of 0 would turn into NaN.
_LARGE = 1e37


class Interpolate(Step):
    """Rows that each mix two rows of `values`. `weight` is the share of the row `high`."""

    example = "f32[A,N,M] i64[K] i64[K] f32[K,1]"

    def forward(self, values: Tensor, low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
        values = self.ops.clip(values, -_LARGE, _LARGE)
        return values.index_select(1, low) * (1 - weight) + values.index_select(1, high) * weight


class ResizeLike(Step):
    """The whole map at once, to the height and width of `like`."""

    example = "f32[B,C,Y,X] f32[B,H,W]"

    def forward(self, scores: Tensor, like: Tensor) -> Tensor:
        return torch.nn.functional.interpolate(scores, like.shape[1:], mode="bilinear")


class NearestLike(Step):
    """The same for class indices, which cannot be mixed."""

    example = "f32[B,C,Y,X] f32[B,H,W]"

    def forward(self, indices: Tensor, like: Tensor) -> Tensor:
        for axis in (2, 3):
            size = like.shape[axis - 1]
            centres = 2 * torch.arange(size, device=like.device) + 1
            nearest = (centres * indices.shape[axis]).double() / (centres[-1] + 1).double()
            indices = indices.index_select(axis, nearest.long())
        return indices
