"""A statistic whose steps a user exported, and the batch that they read."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.graphs.link import Fragment, Graph, Value
from graphmetrics.statistics.batch import Batch, Check
from graphmetrics.statistics.statistic import Slot, State, Statistic

_fragment = cache(Fragment)


class WholeSamples(Batch):
    """Leaves `preds` and `target` in their shapes. `keep`, the weights and the checks are by sample."""

    def _read_target(self, target: Value) -> None:
        assert self.reading.examples is not None
        self.target = self._read("target", target, self.reading.examples[1].dtype, self.reading.count)
        self.keep = self.checks[0].good

    def _read_preds(self, preds: Value) -> None:
        assert self.reading.examples is not None
        self._scores = self._read("preds", preds, self.reading.examples[0].dtype, None)

    def _read_weight(self, weight: Value) -> Value:
        return self._checked_weight(self.graph.step("ReshapeLike", self.graph.cast(weight, float), self.keep))

    def _read(self, name: str, given: Value, dtype: str, classes: int | None) -> Value:
        graph = self.graph
        values, rows = graph.cast(given, dtype), graph.reshape(graph.cast(given, float), 0, -1)
        if classes is not None:
            good = graph.steps("ReadLabels", rows, np.int32(classes - 1))["good"]
            expected = f"whole numbers from 0 to {classes - 1}"
        elif values.dtype.kind == "f":
            good, expected = graph.step("IsNumber", rows), "numbers"
        else:
            held = graph.reshape(graph.cast(values, float), 0, -1)
            good, expected = graph.cast(graph.step("Matches", held, rows), bool), f"values that {dtype} holds"
        by_sample = graph.step("EveryInRow", good)
        culprits = graph.step("FirstBad", rows, good)
        self.checks.append(Check(by_sample, culprits, f"{name} must be {expected}, but got {{}}"))
        return values

    def weight(self, dtype: DTypeLike) -> Value:
        return self._weight or self.graph.cast(self.keep, dtype)

    def _aligned(self, mask: Value) -> Value:
        return self.graph.step("ReshapeLike", mask, self.checks[1].good)


@dataclass(frozen=True, kw_only=True)
class CustomStatistic(Statistic):
    tensors: tuple[tuple[str, Slot], ...]
    update_step: bytes
    merge_step: bytes
    summary_step: bytes
    takes_weight: bool

    pointwise: ClassVar[bool] = False

    def scale_slots(self) -> dict[str, Slot]:
        return dict(self.tensors)

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        if batch.feed.weight == "full" or (batch.feed.weight and not self.takes_weight):
            raise ValueError(
                "a custom metric takes one weight a sample, and only if its update has a parameter `weight`"
            )
        graph, samples = batch.graph, [batch.raw_scores, batch.target]
        samples += [batch.weight(float)] if self.takes_weight else []
        if batch.feed.masking:
            samples = [graph.step("KeepRows", each, batch.keep) for each in samples]
        updated = graph.steps(_fragment(self.update_step), *self._own(state), *samples)
        if not batch.feed.masking:
            return updated
        # The user's step need not be right for a batch of none.
        some = graph.step("Some", batch.keep)
        return {name: graph.step("Choose", some, value, state[name]) for name, value in updated.items()}

    def scale_merge(self, graph: Graph, first: State, second: State) -> State:
        return graph.steps(_fragment(self.merge_step), *self._own(first), *self._own(second))

    def value(self, graph: Graph, state: State) -> Value:
        return graph.step(_fragment(self.summary_step), *self._own(state))

    def _own(self, state: State) -> list[Value]:
        return [state[name] for name, _ in self.tensors]
