"""Whole update and merge graphs for a list of statistics. State tensors are named `<index>.<slot>`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from graphmetrics.graphs.link import Graph, Shape, Value
from graphmetrics.runtime.buffers import VERDICT
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.inputs import Dims, Inputs
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.rows import WantedRows
from graphmetrics.statistics.screening import Check, PortBatch
from graphmetrics.statistics.statistic import LinkedStatistic, State

Layouts = tuple[tuple[Inputs, Any], ...]


@dataclass(frozen=True)
class Held:
    """A statistic, and what its state has seen so far."""

    statistic: LinkedStatistic
    weighted: bool = False
    saw_logits: bool = False
    only_logits: bool = False
    int32: bool = False  # the npu profile

    def declare(self, graph: Graph, prefix: str, *, working: bool) -> State:
        return {
            name: graph.input(
                prefix + name,
                np.int32 if self.int32 else slot.dtype(weighted=self.weighted),
                [name.partition(".")[0]] if slot.column else slot.working_shape if working else slot.shape,
            )
            for name, slot in self.statistic.slots().items()
        }


class UpdateGraph:
    """Builds every update: for the CPU, a provider or an export. `given` has each port, and any weight."""

    def __init__(
        self,
        graph: Graph,
        layouts: Layouts,
        feed: Feed,
        given: Mapping[str, Value],
        kind: type[Batch] = Batch,
    ) -> None:
        self.graph = graph
        self.outputs: dict[str, Value] = {}
        self.shapes: dict[str, Shape] = {}
        self.batches: dict[Inputs, Any] = {
            inputs: kind(graph, inputs, layout, feed, given["preds"], given["target"], given.get("weight"))
            if isinstance(inputs, Reading)
            else inputs.batch(graph, inputs, layout, feed, given)
            if inputs.batch
            else PortBatch(graph, inputs, feed, given)
            for inputs, layout in layouts
        }

    def add(self, prefix: str, held: Held, *, working: bool, in_range: bool = False) -> State:
        """Adds `state.<prefix>*` and `next_state.<prefix>*`, in their `working` shapes or in their own.

        Unless the feed is masking, tensors that no batch changes have no output.
        """
        graph, slots, batch = self.graph, held.statistic.slots(), self.batches[held.statistic.inputs]
        state = held.declare(graph, f"state.{prefix}", working=working)
        flattened = [] if working else [name for name, slot in slots.items() if slot.scattered]
        state |= {name: graph.reshape(state[name], -1) for name in flattened}
        changed = held.statistic.update(batch, state, saw_logits=held.only_logits, in_range=in_range)
        state = state | changed if batch.feed.masking else changed
        state |= {name: graph.reshape(state[name], *slots[name].shape) for name in flattened}
        for name, value in state.items():
            self.give(
                f"next_state.{prefix}{name}",
                value,
                slots[name].working_shape if working else slots[name].shape,
            )
        return state

    @property
    def verdict(self) -> Value:
        """Whether the batch passes the checks of all inputs."""
        return self.graph.fold("Both", dict.fromkeys(batch.verdict for batch in self.batches.values()))

    def give(self, name: str, value: Value, shape: Shape) -> None:
        self.outputs[name], self.shapes[name] = value, shape

    def serialize(self, metadata: Mapping[str, str] | None = None) -> bytes:
        return self.graph.serialize(self.outputs, self.shapes, metadata)


@dataclass(frozen=True)
class Form:
    """All that an update graph with free sizes depends on in its input."""

    layouts: Layouts
    ports: tuple[tuple[str, np.dtype[Any], int], ...]  # the name, dtype and rank of each
    feed: Feed
    rows: WantedRows | None = None
    # The statistics to count, where the others have runs of their own.
    only: frozenset[LinkedStatistic] | None = None

    def counts(self, statistic: LinkedStatistic) -> bool:
        return self.only is None or statistic in self.only

    def link(self, graph: Graph) -> UpdateGraph:
        given = {
            name: graph.input(name, dtype, [f"{name}{axis}" for axis in range(rank)])
            for name, dtype, rank in self.ports
        }
        if self.feed.weight:
            given["weight"] = graph.input("weight", np.float64, ["weights"])
        return UpdateGraph(graph, self.layouts, self.feed, given)

    def fed(self, **changes: Any) -> "Form":
        """With another feed. Each variant is made once, so that an updater knows it again by identity."""
        key = tuple(changes.items())
        if key not in self._variants:
            self._variants[key] = replace(self, feed=replace(self.feed, **changes))
        return self._variants[key]

    @cached_property
    def _variants(self) -> dict[tuple[Any, ...], "Form"]:
        return {}


def layouts_of(statistics: Iterable[LinkedStatistic], shapes: Mapping[str, Dims]) -> Layouts:
    return tuple((each, each.layout(shapes)) for each in dict.fromkeys(s.inputs for s in statistics))


def form_of(statistics: Iterable[LinkedStatistic], tensors: Mapping[str, Any], *, bulk: bool = False) -> Form:
    """From anything with a dtype and a shape, for each port."""
    layouts = layouts_of(statistics, {name: tensor.shape for name, tensor in tensors.items()})
    return Form(layouts, tuple((n, t.dtype, len(t.shape)) for n, t in tensors.items()), Feed(bulk=bulk))


@lru_cache(maxsize=256)
def update_graph(held: tuple[Held, ...], form: Form, *, in_range: bool = False) -> bytes:
    """For the CPU: the `next_state.*` that a batch changes, the verdict on the batch, and the form's rows.

    With `in_range` it is quicker, and also refuses "auto" scores that lie outside [0, 1].
    """
    update = form.link(graph := Graph())
    counted = [each.statistic for each in held if form.counts(each.statistic)]
    bounded = dict.fromkeys(statistic.inputs for statistic in counted if statistic.undecided and in_range)
    for inputs in bounded:
        update.batches[inputs].require_probabilities()
    verdict = update.verdict
    update.give(VERDICT, verdict, ())
    if any(slot.in_place for statistic in counted for slot in statistic.slots().values()):
        for batch in update.batches.values():
            batch.refuse_unless(verdict)
    for index, each in enumerate(held):
        if form.counts(each.statistic):
            update.add(f"{index}.", each, working=True, in_range=in_range)
            continue
        # Another run changes these, so they must follow into the other buffer.
        for name, value in each.declare(graph, f"state.{index}.", working=True).items():
            if not (slot := each.statistic.slots()[name]).in_place:
                update.give(f"next_state.{index}.{name}", value, slot.working_shape)
    if form.rows:
        logits = [each.statistic.inputs for each in held if each.saw_logits]
        update.outputs |= form.rows.outputs(update.batches, form.counts, bounded=bounded, logits=logits)
    return update.serialize()


def check_graphs(form: Form) -> Iterator[tuple[Check, bytes]]:
    """Each check, with a graph that gives its mask and the values that it judged."""
    graph = Graph()
    for batch in form.fed(bulk=False).link(graph).batches.values():
        for check in batch.checks:
            yield check, graph.serialize({"good": check.good, "values": check.values})


@lru_cache(maxsize=256)
def merge_graph(held: Held) -> bytes:
    graph = Graph()
    first, second = (held.declare(graph, prefix, working=True) for prefix in ("first.", "second."))
    return graph.serialize(held.statistic.merge(graph, first, second))
