"""Run a metric's torch modules eagerly, on any torch device: the reference for its graphs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from graphmetrics import modules
from graphmetrics.accumulator.arrays import of_ports
from graphmetrics.accumulator.updater import empty_state
from graphmetrics.graphs.link import Fragment, Graph, Operand, Value
from graphmetrics.metrics.metric import Metric
from graphmetrics.statistics.arrangement import BULK, Feed
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.reading import layout_of
from graphmetrics.statistics.records import OVERFLOW, SAMPLES, Recorded
from graphmetrics.statistics.statistic import INVALID

Tensors = dict[str, torch.Tensor]


class EagerMetric(torch.nn.Module):
    """The steps of `metric` as pure functions of a state. As in an exported graph, bad samples are dropped.

    `forward` is the update, `(state, preds, target[, weight]) -> state`, with one weight for each sample.
    For detection, `preds` and `target` are those of `update`.
    """

    def __init__(self, metric: Metric) -> None:
        super().__init__()
        self.metric, self._statistic = metric, metric.statistic

    def empty(self, *, weighted: bool = False, device: torch.device | str = "cpu") -> Tensors:
        zeros = empty_state(self._statistic, weighted=weighted)
        return {name: torch.as_tensor(array, device=device) for name, array in zeros.items()}

    def forward(self, state: Tensors, preds: Any, target: Any, weight: torch.Tensor | None = None) -> Tensors:
        if isinstance(self._statistic, Recorded):
            return self.merge(state, _recorded(self._statistic, preds, target, weight, state[INVALID].device))
        run, inputs = _Run(state[INVALID].device), self._statistic.inputs
        feed = Feed(None if weight is None else "sample", masking=True)
        if inputs.batch:
            sides = {"preds": preds, "target": target}
            given = {p.name: sides[p.side][p.key] if p.key else sides[p.side] for p in inputs.ports}
            if (read := inputs.ports[0].read) and (made := read(preds, target)):
                given = {name: run.tensor(each) for name, each in made.items()}
            layout = inputs.layout({name: tuple(each.shape) for name, each in given.items()})
            given |= {} if weight is None else {"weight": weight}
            held = {name: run.hold(torch.as_tensor(each)) for name, each in given.items()}
            batch = inputs.batch(run, inputs, layout, feed, held)
        else:
            reading, feed = self._statistic.reading, replace(feed, bulk=preds.numel() >= BULK.start)
            layout = layout_of(reading, tuple(preds.shape), tuple(target.shape))
            weights = None if weight is None else run.hold(weight)
            batch = Batch(run, reading, layout, feed, run.hold(preds), run.hold(target), weights)
        changed = self._statistic.update(batch, self._working(run, state), saw_logits=False)
        return state | {name: run.tensor(value).reshape(state[name].shape) for name, value in changed.items()}

    def merge(self, first: Tensors, second: Tensors) -> Tensors:
        if self._statistic.keeps_records:
            slots = self._statistic.slots().items()
            return {
                n: torch.cat([first[n], second[n]]) if s.column else first[n] + second[n] for n, s in slots
            }
        run = _Run(first["invalid"].device)
        both = self._statistic.merge(run, self._working(run, first), self._working(run, second))
        return {name: run.tensor(value).reshape(first[name].shape) for name, value in both.items()}

    def summary(self, state: Tensors) -> torch.Tensor:
        """The value that an exported graph gives."""
        run = _Run(state["invalid"].device)
        decided = self._statistic.decided(run, {n: run.hold(x) for n, x in state.items()})
        return run.tensor(self.metric.summarize(run, decided)["value"])

    def _working(self, run: "_Run", state: Tensors) -> dict[str, Value]:
        return {
            n: run.hold(state[n].reshape(slot.working_shape)) for n, slot in self._statistic.slots().items()
        }


def _recorded(statistic: Recorded, preds: Any, target: Any, weight: Any, device: torch.device) -> Tensors:
    """The state that one batch leaves."""
    run, inputs = _Run(device), statistic.inputs
    arrays = inputs.decoded(of_ports(inputs.ports, preds, target), 0)
    layout = inputs.layout({name: each.shape for name, each in arrays.items()})
    feed = Feed(None if weight is None else "sample", masking=True)
    batch = inputs.batch(run, inputs, layout, feed, {name: run.value(each) for name, each in arrays.items()})
    state = {n: run.tensor(run.cast(v, statistic.columns[n])) for n, v in statistic.records(batch).items()}
    keep = run.tensor(batch.keep)
    kept, dropped = (each.sum(0, keepdim=True) for each in (keep, ~keep))
    return state | {SAMPLES: kept, INVALID: dropped, OVERFLOW: torch.zeros_like(kept)}


class _Run(Graph):
    """Calls each module at once, where `Graph` would link its export."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._tensors: list[torch.Tensor] = []

    def hold(self, tensor: torch.Tensor) -> Value:
        self._tensors.append(tensor)
        return Value(str(len(self._tensors) - 1), np.dtype(str(tensor.dtype).removeprefix("torch.")))

    def tensor(self, operand: Operand) -> torch.Tensor:
        if isinstance(operand, Value):
            return self._tensors[int(operand.name)]
        return torch.as_tensor(np.array(operand), device=self._device)

    def value(self, operand: Operand) -> Value:
        return self.hold(self.tensor(operand))

    def steps(self, step: str | Fragment, *arguments: Operand) -> dict[str, Value]:
        with torch.device(self._device):
            result = _module(step)(*map(self.tensor, arguments))
        named = result._asdict() if isinstance(result, tuple) else {"result": result}  # type: ignore[attr-defined]
        return {name: self.hold(tensor) for name, tensor in named.items()}

    def loop(self, step: str | Fragment, carried: Sequence[Operand], *fixed: Operand) -> dict[str, Value]:
        while True:
            (_, again), *results = self.steps(step, *carried, *fixed).items()
            if not self.tensor(again):
                return dict(results)
            carried = [value for _, value in results]

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.hold(self.tensor(value).to(getattr(torch, np.dtype(dtype).name)))

    def reshape(self, value: Value, *shape: int) -> Value:
        tensor = self.tensor(value)
        return self.hold(tensor.reshape([size or tensor.shape[axis] for axis, size in enumerate(shape)]))

    def transpose(self, value: Value, *order: int) -> Value:
        return self.hold(self.tensor(value).permute(order))

    def concatenate(self, *values: Value, axis: int = 0) -> Value:
        return self.hold(torch.cat([self.tensor(value) for value in values], axis))


@cache
def _module(step: str) -> Any:
    return modules.STEPS[step]()
