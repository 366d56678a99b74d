"""Export a user's own statistic, and hold the result to eager torch."""

import inspect
import os
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphmetrics.export.author import export_module
from graphmetrics.export.scatter import make_scatters_safe
from graphmetrics.graphs.link import CONTROL_FLOW
from graphmetrics.graphs.proto import nested
from graphmetrics.metrics.custom import CustomMetric
from graphmetrics.modules.custom import State, Statistic
from graphmetrics.statistics.statistic import INVALID, SAW_LOGITS


def export_statistic(
    statistic: Statistic, path: str | os.PathLike[str], *, preds: Any, target: Any, name: str | None = None
) -> CustomMetric:
    """Writes a graph that follows the contract, and that `graphmetrics.load` opens without torch.

    `preds` and `target` are a realistic batch of at least three samples. They fix the dtypes and every size
    but the batch's, and the graph must give eager torch's result on them: whole, in two parts, and merged.
    `name` is that of the value; by default, the class's.
    """
    batch = [torch.as_tensor(preds), torch.as_tensor(target)]
    if min(len(each) if each.ndim else 0 for each in batch) < 3:
        raise ValueError("the example preds and target need at least three samples")
    empty = _checked_empty(statistic)
    takes_weight = "weight" in inspect.signature(statistic.update).parameters
    batch += [torch.linspace(0.5, 2, len(batch[0]), dtype=torch.float64)] if takes_weight else []

    names, count = list(empty), len(empty)

    def state_of(tensors: Sequence[Tensor]) -> State:
        return dict(zip(names, tensors, strict=False))

    def update(*tensors: Tensor) -> list[Tensor]:
        return _like(empty, statistic.update(state_of(tensors), *tensors[count:]), "update")

    def merge(*tensors: Tensor) -> list[Tensor]:
        return _like(empty, statistic.merge(state_of(tensors), state_of(tensors[count:])), "merge")

    def summary(*tensors: Tensor) -> list[Tensor]:
        return [statistic.summary(state_of(tensors))]

    zeros = list(empty.values())
    seen = update(*(zero.clone() for zero in zeros), *batch)
    merge(*seen, *seen)
    metric = CustomMetric(
        title=name or type(statistic).__name__,
        tensors={key: _describe(zero, zero.shape) for key, zero in empty.items()},
        inputs=[_describe(each, each.shape[1:]) for each in batch[:2]],
        steps=[
            _export(statistic, update, zeros, batch, names),
            _export(statistic, merge, zeros + seen, [], names),
            _export(statistic, summary, seen, [], ["value"]),
        ],
        num_classes=statistic.num_classes,
        takes_weight=takes_weight,
        rises=statistic.higher_is_better,
    )
    _compare(metric, batch, state_of(seen), summary(*seen)[0])
    metric.export(path)
    return metric


class _Method(torch.nn.Module):
    def __init__(self, owner: Statistic, method: Callable[..., list[Tensor]]) -> None:
        super().__init__()
        self.owner, self.method = owner, method

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        # The copies give each result a name of its own, and keep changes in place from the caller.
        return [result.clone() for result in self.method(*(tensor.clone() for tensor in tensors))]


def _export(
    owner: Statistic,
    method: Callable[..., list[Tensor]],
    state: Sequence[Tensor],
    batch: Sequence[Tensor],
    results: Sequence[str],
) -> str:
    try:
        model = export_module(
            _Method(owner, method),
            [each.clone() for each in (*state, *batch)],
            dynamic_axes=[()] * len(state) + [(0,)] * len(batch),
            inputs=[f"in.{index}" for index in range(len(state) + len(batch))],
            outputs=[f"out.{name}" for name in results],
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ValueError(f"{type(owner).__name__}.{method.__name__} cannot be exported: {cause}") from error
    for node in nested(model.graph.node):
        if node.domain or (node.op_type not in CONTROL_FLOW and any(a.HasField("g") for a in node.attribute)):
            raise ValueError(f"{method.__name__} exports to {node.op_type}, which a metric may not use")
    make_scatters_safe(model)
    return b64encode(model.SerializeToString()).decode()


def _checked_empty(statistic: Statistic) -> State:
    empty = statistic.empty()
    for name, tensor in empty.items():
        if not name.isidentifier() or not name.isascii() or name in (INVALID, SAW_LOGITS):
            raise ValueError(f"a state tensor cannot be named {name!r}. Use a plain name of your own")
        if tensor.dtype not in (torch.int64, torch.float64):
            raise ValueError(
                f"the state {name!r} is {tensor.dtype}, which stalls or wraps. Use int64 or float64"
            )
        if tensor.any():
            raise ValueError(f"the state {name!r} must start as zeros, because hosts start it so")
    return empty


def _like(empty: State, state: State, method: str) -> list[Tensor]:
    for name, zero in empty.items():
        if name not in state or (state[name].dtype, state[name].shape) != (zero.dtype, zero.shape):
            raise ValueError(f"{method} must return {name!r} as {zero.dtype} of shape {list(zero.shape)}")
    return [state[name] for name in empty]


def _describe(tensor: Tensor, shape: Sequence[int]) -> list[Any]:
    return [str(tensor.dtype).removeprefix("torch."), list(shape)]


def _compare(metric: CustomMetric, batch: Sequence[Tensor], state: State, value: Tensor) -> None:
    whole, parts, merged, rest = (CustomMetric(**metric.options()) for _ in range(4))
    whole.update(*batch)
    for each, rows in (
        (parts, slice(1)),
        (parts, slice(1, None)),
        (merged, slice(1)),
        (rest, slice(1, None)),
    ):
        each.update(*(tensor[rows] for tensor in batch))
    merged.merge(rest)
    faults = {
        "the graph differs from eager torch": whole,
        "the result depends on how the samples are batched": parts,
        "merge does not give what update does": merged,
    }
    for fault, tried in faults.items():
        got = {**tried.snapshot(), "the value": tried.compute()}
        for name, tensor in {**state, "the value": value}.items():
            expected = tensor.numpy(force=True)
            slack = 1e-5 * np.abs(np.nan_to_num(expected)).max() if tensor.is_floating_point() else 0
            if not np.allclose(got[name], expected, rtol=0, atol=slack, equal_nan=True):
                raise ValueError(
                    f"{metric.name} was not written: {fault} ({name}: {got[name]}, not {expected})"
                )
