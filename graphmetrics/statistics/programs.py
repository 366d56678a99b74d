"""Whole update and merge graphs for a list of statistics. State tensors are named `<index>.<slot>`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from typing import Any

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import VERDICT
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.batch import Batch, Check
from graphmetrics.statistics.custom import WholeSamples
from graphmetrics.statistics.reading import Layout, Reading
from graphmetrics.statistics.rows import Rows
from graphmetrics.statistics.statistic import State, Statistic


@dataclass(frozen=True)
class Held:
    """A statistic, and what its state has seen so far."""

    statistic: Statistic
    weighted: bool = False
    saw_logits: bool = False
    only_logits: bool = False

    def declare(self, graph: Graph, prefix: str, *, working: bool) -> State:
        return {
            name: graph.input(
                prefix + name,
                slot.dtype(weighted=self.weighted),
                slot.working_shape if working else slot.shape,
            )
            for name, slot in self.statistic.slots().items()
        }


@dataclass(frozen=True)
class Form:
    """All that an update graph depends on in its input."""

    layouts: tuple[tuple[Reading, Layout], ...]
    preds_dtype: np.dtype[Any]
    target_dtype: np.dtype[Any]
    feed: Feed
    rows: Rows | None = None

    def fed(self, **changes: Any) -> "Form":
        """With another feed. Each variant is made once, so that a tally knows it again by identity."""
        key = tuple(changes.items())
        if key not in self._variants:
            self._variants[key] = replace(self, feed=replace(self.feed, **changes))
        return self._variants[key]

    @cached_property
    def _variants(self) -> dict[tuple[Any, ...], "Form"]:
        return {}


def readings(statistics: Sequence[Statistic]) -> list[Reading]:
    return list(dict.fromkeys(statistic.reading for statistic in statistics))


def batches(
    graph: Graph, form: Form, preds: Value, target: Value, weight: Value | None
) -> dict[Reading, Batch]:
    return {
        r: (WholeSamples if r.examples else Batch)(graph, r, layout, form.feed, preds, target, weight)
        for r, layout in form.layouts
    }


@lru_cache(maxsize=256)
def update_graph(held: tuple[Held, ...], form: Form, *, in_range: bool = False) -> bytes:
    """Gives the `next_state.*` that a batch changes, and the verdict on the batch.

    With `in_range` it is quicker, and also refuses "auto" scores that lie outside [0, 1].
    """
    graph = Graph()
    fed = declare_batch(graph, form)
    bounded = readings([each.statistic for each in held if each.statistic.undecided and in_range])
    for reading in bounded:
        fed[reading].require_probabilities()
    outputs = {VERDICT: reduce(partial(graph.step, "Both"), dict.fromkeys(b.verdict for b in fed.values()))}
    if any(slot.in_place for each in held for slot in each.statistic.slots().values()):
        for batch in fed.values():
            batch.refuse_unless(outputs[VERDICT])
    shapes: dict[str, Sequence[int]] = {VERDICT: ()}
    for index, each in enumerate(held):
        state, slots = each.declare(graph, f"state.{index}.", working=True), each.statistic.slots()
        batch = fed[each.statistic.reading]
        changed = each.statistic.update(batch, state, saw_logits=each.only_logits, in_range=in_range)
        for name, value in changed.items():
            outputs[f"next_state.{index}.{name}"] = value
            shapes[f"next_state.{index}.{name}"] = slots[name].working_shape
    if form.rows:
        logits = [each.statistic.reading for each in held if each.saw_logits]
        outputs |= form.rows.outputs(fed, bounded=bounded, logits=logits)
    return graph.serialize(outputs, shapes)


def check_graphs(form: Form) -> Iterator[tuple[Check, bytes]]:
    """Each check, with a graph that gives its mask and the values that it judged."""
    graph = Graph()
    for batch in declare_batch(graph, form.fed(bulk=False)).values():
        for check in batch.checks:
            yield check, graph.serialize({"good": check.good, "values": check.values})


@lru_cache(maxsize=256)
def merge_graph(held: Held) -> bytes:
    graph = Graph()
    first, second = (held.declare(graph, prefix, working=True) for prefix in ("first.", "second."))
    return graph.serialize(held.statistic.merge(graph, first, second))


def declare_batch(graph: Graph, form: Form) -> dict[Reading, Batch]:
    layout = form.layouts[0][1]
    preds = graph.input("preds", form.preds_dtype, [f"preds{axis}" for axis in range(layout.preds_rank)])
    target = graph.input("target", form.target_dtype, [f"target{axis}" for axis in range(layout.target_rank)])
    weight = graph.input("weight", np.float64, ["weights"]) if form.feed.weight else None
    return batches(graph, form, preds, target, weight)
