"""Steps that line tensors up with each other, and that join two states."""

import torch
from torch import Tensor

from graphmetrics.modules.primitives import expand_like, reshape_like
from graphmetrics.modules.step import Step


class ReshapeLike(Step):
    example = "f32[N,C] f32[C,N]"

    def forward(self, values: Tensor, like: Tensor) -> Tensor:
        return reshape_like(values, like)


class ExpandLike(Step):
    example = "f32[N,1] f32[N,C]"

    def forward(self, values: Tensor, like: Tensor) -> Tensor:
        return expand_like(values, like)


class Spread(Step):
    """One value a sample, repeated for each of the sample's entries in `like`, flat."""

    example = "f64[B] f32[N]"

    def forward(self, values: Tensor, like: Tensor) -> Tensor:
        samples = torch.sym_max(values.shape[0], 1)  # type: ignore[no-untyped-call]
        return values[:, None].expand(-1, like.shape[0] // samples).reshape(-1)


class BySample(Step):
    """Values as `[batch, 1, positions]`, for the batch on axis 0 of `like`."""

    example = "f32[B,S] f32[B]"

    def forward(self, values: Tensor, like: Tensor) -> Tensor:
        return values.reshape(like.shape[0], 1, -1)


class Matches(Step):
    """1 where equal. With a column of class indices, this is one-hot encoding."""

    example = "i32[N] i32[N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return (first == second).int()


class Translate(Step):
    """The value that stands with each label in `keys`, or `otherwise`."""

    example = "i64[N] i64[C] i64[C] i64[]"

    def forward(self, labels: Tensor, keys: Tensor, values: Tensor, otherwise: Tensor) -> Tensor:
        return ((labels[:, None] == keys).long() * (values - otherwise)).sum(1) + otherwise


class SumPlanes(Step):
    """Each label's sum, in float64. Float32 zeros and ones sum exactly in planes of up to 2^24."""

    example = "f32[A,L,S]"

    def forward(self, values: Tensor) -> Tensor:
        return values.sum(2).double().sum(0)


class DotPlanes(Step):
    """`SumPlanes` of a product. In float32, onnxruntime has a kernel for one row times another."""

    example = "f32[A,L,S] f32[A,L,S]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return (first.unsqueeze(2) @ second.unsqueeze(2).transpose(2, 3)).double().sum((0, 2, 3))


class SumRows(Step):
    example = "f32[N,L]"

    def forward(self, values: Tensor) -> Tensor:
        return values.sum(0).double()


class MaxPlanes(Step):
    example = "f64[A,L,S]"

    def forward(self, values: Tensor) -> Tensor:
        return values.amax(2).amax(0)


class MaxRows(Step):
    example = "f64[N,L]"

    def forward(self, values: Tensor) -> Tensor:
        return values.amax(0)


class Multiply(Step):
    example = "f64[N] f64[N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first * second


class MatrixProduct(Step):
    example = "f64[N,K] f64[K,M]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first @ second


class Add(Step):
    """The merge step of counts and sums."""

    example = "i64[N] i64[N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


class Maximum(Step):
    """The merge step of flags and extremes."""

    example = "i64[N] i64[N]"

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.maximum(first, second)


class Choose(Step):
    """The first values if the flag is up, else the second."""

    example = "i64[1] f64[N] f64[N]"

    def forward(self, flag: Tensor, logits: Tensor, probabilities: Tensor) -> Tensor:
        return torch.where(flag.bool(), logits, probabilities)


class KeepRows(Step):
    example = "f32[N] b[N]"

    def forward(self, values: Tensor, keep: Tensor) -> Tensor:
        return values.index_select(0, keep.nonzero().reshape(-1))
