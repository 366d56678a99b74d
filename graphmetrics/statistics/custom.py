"""A statistic whose steps a user exported."""

from dataclasses import dataclass
from functools import cache

from graphmetrics.graphs.link import Fragment, Graph, Value
from graphmetrics.statistics.screening import PortBatch
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State

_fragment = cache(Fragment)


@dataclass(frozen=True, kw_only=True)
class CustomStatistic(LinkedStatistic):
    tensors: tuple[tuple[str, Slot], ...]
    update_step: bytes
    merge_step: bytes
    summary_step: bytes
    takes_weight: bool

    def scale_slots(self) -> dict[str, Slot]:
        return dict(self.tensors)

    def scale_update(self, batch: PortBatch, state: State, *, logits: bool) -> State:
        if batch.feed.weight and not self.takes_weight:
            raise ValueError(
                "a custom metric takes one weight a sample, and only if its update has a parameter `weight`"
            )
        graph, samples = batch.graph, [batch.values["preds"], batch.values["target"]]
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
