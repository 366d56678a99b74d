"""Operations on lists whose length depends on the values: select, sort, gather and scatter.

Each is one ONNX node, where the exporter would give several. Tensors are 1-D unless a docstring says more.
Some builds of onnxruntime get Min, Max, Clip and Sign wrong for an int64 past 2^31, so steps keep below that.
"""

import torch
from torch import Tensor

from graphmetrics.modules.npu import _quotient
from graphmetrics.modules.primitives import _look_up, _operator, _segment_sum

take, add_at, quotient = _look_up, _segment_sum, _quotient


@_operator
def take_rows(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index)


@_operator
def max_at(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return table.scatter_reduce(0, index, values, "amax")


@_operator
def put_at(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return table.scatter(0, index, values)


@_operator
def order(keys: Tensor, descending: bool) -> Tensor:
    """The indices that sort the last axis. Ties keep their order."""
    return keys.argsort(dim=-1, descending=descending, stable=True)


@torch.library.custom_op("graphmetrics::distinct", mutates_args=())
def distinct(values: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted distinct values, and each value's index among them."""
    return torch.unique(values, return_inverse=True)  # type: ignore[no-any-return]


@distinct.register_fake
def _(values: Tensor) -> tuple[Tensor, Tensor]:
    return values.new_empty(torch.library.get_ctx().new_dynamic_size(min=1)), torch.empty_like(values)


def length(values: Tensor, axis: int = 0) -> Tensor:
    return torch.scalar_tensor(values.shape[axis], dtype=torch.int64)


def places(values: Tensor) -> Tensor:
    return torch.arange(values.shape[0])


def tally(like: Tensor, index: Tensor) -> Tensor:
    """How often each index of `like` occurs."""
    return add_at(torch.zeros(like.shape[0], dtype=torch.int64), index, torch.ones_like(index))


def starts(counts: Tensor) -> Tensor:
    """Where each of the runs of these lengths begins."""
    return counts.cumsum(0) - counts


@_operator
def _zeros(count: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(int(count))


@_zeros.register_fake  # type: ignore[attr-defined, untyped-decorator]
def _(count: Tensor, like: Tensor) -> Tensor:
    return like.new_empty(torch.library.get_ctx().new_dynamic_size(max=2**40))


def zeros(count: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """As many as a scalar tensor says."""
    return _zeros(count.reshape(1), torch.zeros(1, dtype=dtype))


@_operator
def unflatten(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(like.shape).clone()


@unflatten.register_fake  # type: ignore[attr-defined, untyped-decorator]
def _(values: Tensor, like: Tensor) -> Tensor:
    return values.new_empty(like.shape)


@_operator
def where_true(mask: Tensor) -> Tensor:
    """The flat indices of the true entries, of any shape."""
    return mask.reshape(-1).nonzero().reshape(-1)


@where_true.register_fake  # type: ignore[attr-defined, untyped-decorator]
def _(mask: Tensor) -> Tensor:
    return mask.new_empty(torch.library.get_ctx().new_dynamic_size(max=2**31), dtype=torch.int64)


@_operator
def size(values: Tensor, axis: int) -> Tensor:
    """As a tensor `[1]`."""
    return torch.tensor([values.shape[axis]], device=values.device)


@size.register_fake  # type: ignore[attr-defined, untyped-decorator]
def _(values: Tensor, axis: int) -> Tensor:
    return values.new_empty(1, dtype=torch.int64)
