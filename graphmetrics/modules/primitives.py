"""The operations that every statistic is built from: clip, ceil-bucket, segment sum, reverse CumSum.

Those that the exporter would render slowly or with a fixed dtype are custom operators, right in eager torch
and translated to one ONNX node each by `graphmetrics.export.author`.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., object])


def _operator(function: _Function) -> _Function:
    operator = torch.library.custom_op(
        f"graphmetrics::{function.__name__.lstrip('_')}", function, mutates_args=()
    )
    operator.register_fake(function)
    return cast(_Function, operator)


@_operator
def _clip(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(values, low), high)


@_operator
def cast_like(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype, copy=True)


@_operator
def reshape_like(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(like.shape).clone()


@_operator
def expand_like(values: Tensor, like: Tensor) -> Tensor:
    return values.expand(like.shape).clone()


@_operator
def _look_up(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(0, index.long())


@_operator
def _segment_sum(totals: Tensor, segment: Tensor, values: Tensor) -> Tensor:
    return totals.scatter_add(0, segment.long(), values)


@_operator
def reverse_cumsum(values: Tensor) -> Tensor:
    """Each entry plus all that follow it on the last axis."""
    return values.flip(-1).cumsum(-1).flip(-1)


@_operator
def abs_sum(values: Tensor) -> Tensor:
    """NaN only if a value is: a plain sum also gives NaN for infinities of both signs."""
    return values.abs().sum()


def constant(value: float, like: Tensor) -> Tensor:
    """`value` in the dtype of `like`. The exporter would round a bare Python float to float32."""
    return cast_like(torch.tensor(value, dtype=torch.float64), like)


class Primitives:
    """The exact forms, for CPUs and GPUs. A profile for other hardware overrides some of them."""

    def clip(self, values: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
        low, high = (end if isinstance(end, Tensor) else constant(end, values) for end in (low, high))
        return _clip(values, low, high)

    def ceil_bucket(self, probability: Tensor, score: Tensor, edges: Tensor, steps: Tensor) -> Tensor:
        """How many `edges` lie below each `score`, where the edges stand for the grid `i / steps`.

        The product rounds, so its ceiling alone is wrong on an edge. Taken half a step early it names the
        nearest edge instead, and one exact comparison with that edge settles the side.
        """
        nearest = torch.ceil(self.clip(probability, 0, 1) * steps - 0.5).int()
        edge = self.look_up(edges, nearest)
        return nearest + (score > edge).int()

    def segment_sum(self, totals: Tensor, segment: Tensor, values: Tensor) -> Tensor:
        """`totals[segment[i]] += values[i]`, all 1-D.

        This is ScatterElements. `index_add` would export to ScatterND, which loses counts on several threads.
        """
        return _segment_sum(totals, segment, values)

    def look_up(self, table: Tensor, index: Tensor) -> Tensor:
        return reshape_like(_look_up(table, index.reshape(-1)), index)

    def pick(self, scores: Tensor, target: Tensor, classes: Tensor) -> Tensor:
        """The score of each sample's target on axis 1, whose indices are `classes`."""
        return scores.gather(1, target.long())

    def exceeds(self, scores: Tensor, edge: Tensor) -> Tensor:
        return scores > edge

    def is_number(self, values: Tensor) -> Tensor:
        return values == values

    def within(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (values >= low) & (values <= high)

    def any_outside(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (values.min() < low) | (values.max() > high)

    def either(self, first: Tensor, second: Tensor) -> Tensor:
        return first | second

    def count(self, mask: Tensor, axis: int) -> Tensor:
        """How many are true along an axis of at most 2^24."""
        return mask.float().sum(axis)

    def count_all(self, mask: Tensor) -> Tensor:
        return mask.double().sum()


def divide(numerator: Tensor, denominator: Tensor, otherwise: Tensor | float) -> Tensor:
    """The one place that decides x / 0."""
    return torch.where(denominator == 0, otherwise, numerator / denominator)


def defined(values: Tensor, where: Tensor) -> Tensor:
    return torch.where(where, values, torch.nan)
