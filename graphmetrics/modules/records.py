"""Append records to tables of a fixed capacity. Each column has one spare entry, for what does not fit."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import put_at, take, zeros
from graphmetrics.modules.step import Step


class Room(NamedTuple):
    starts: Tensor
    held: Tensor
    samples: Tensor
    overflow: Tensor


class FindRoom(Step):
    """A batch goes into all tables or none. In that case, the samples that it would `keep` are overflow."""

    example = "i64[T] i64[T] i64[T] i64[1] i64[1] b[B]"

    def forward(
        self, held: Tensor, new: Tensor, capacity: Tensor, samples: Tensor, overflow: Tensor, keep: Tensor
    ) -> Room:
        after, count = held + new, keep.long().sum()
        full = (after > capacity).long().amax(0, keepdim=True)
        lost = count * full
        return Room(held + capacity * full, after - new * full, samples + count - lost, overflow + lost)


class NextRows(Step):
    example = "i64[N] i64[T] i64[1] i64[]"

    def forward(self, new: Tensor, starts: Tensor, table: Tensor, capacity: Tensor) -> Tensor:
        return torch.minimum(torch.arange(new.shape[0]) + take(starts, table), capacity)


class PutRows(Step):
    example = "f64[C] i64[N] f64[N]"

    def forward(self, column: Tensor, rows: Tensor, new: Tensor) -> Tensor:
        return put_at(column, rows, new)


class HeldRows(Step):
    example = "f64[C] i64[T] i64[1]"

    def forward(self, column: Tensor, held: Tensor, table: Tensor) -> Tensor:
        return take(column, torch.arange(zeros(take(held, table)).shape[0]))
