"""A statistic is a small state with an update and a merge. Zeros are the empty state; merging commutes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Literal

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.reading import Dims, Reading

State = dict[str, Value]

# How many bad samples an exported graph has dropped. Every state has this tensor.
INVALID = "invalid"
SAW_LOGITS = "saw_logits"

# Copying this many cells costs about as much as the nodes that guard an update in place.
_SMALL = 4096


@dataclass(frozen=True)
class Slot:
    """One state tensor. `counts` are int64 until the first weight, then float64.

    A `scattered` tensor is flat during update and merge, and its last step is a segment sum that adds
    nothing for samples that are not kept. That lets it be updated in place.
    """

    shape: Dims
    holds: Literal["counts", "integers", "reals"] = "counts"
    merge: str = "Add"
    scattered: bool = False

    @property
    def working_shape(self) -> Dims:
        return (prod(self.shape),) if self.scattered else self.shape

    @property
    def in_place(self) -> bool:
        return self.scattered and prod(self.shape) > _SMALL

    def dtype(self, *, weighted: bool) -> np.dtype[Any]:
        real = self.holds == "reals" or (weighted and self.holds == "counts")
        return np.dtype(np.float64 if real else np.int64)


@dataclass(frozen=True)
class Statistic:
    """Subclasses describe one scale of scores, probabilities or logits.

    Where the scale matters and `scores` is "auto", both are counted side by side, under the prefixes
    `probabilities.` and `logits.`, until a score shows that the stream is logits.
    """

    reading: Reading

    # Whether the entries of one sample may be counted apart.
    pointwise: ClassVar[bool] = True

    @property
    def scale_matters(self) -> bool:
        return False

    def scale_slots(self) -> dict[str, Slot]:
        raise NotImplementedError

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        raise NotImplementedError

    def scale_merge(self, graph: Graph, first: State, second: State) -> State:
        return _merge_slots(graph, self.scale_slots(), first, second)

    @property
    def count(self) -> int:
        assert self.reading.count is not None
        return self.reading.count

    @property
    def scores_per_entry(self) -> int:
        """How many scores the update's first step reduces to one entry, which lets a piece hold more."""
        return 1

    @cached_property
    def has_counts(self) -> bool:
        return any(slot.holds == "counts" for slot in self.scale_slots().values())

    @property
    def undecided(self) -> bool:
        return self.scale_matters and self.reading.scores == "auto"

    def slots(self) -> dict[str, Slot]:
        own = self.scale_slots()
        return {
            **{prefix + name: slot for prefix in self._scales for name, slot in own.items()},
            **self._common_slots,
        }

    def update(self, batch: Batch, state: State, *, saw_logits: bool) -> State:
        """The tensors that a batch changes. With `saw_logits`, probabilities are no longer counted."""
        changed: State = {}
        for prefix, logits in self._scales.items():
            if logits or not saw_logits:
                changed |= _under(prefix, self._updated(batch, _part(prefix, state), logits=logits))
        if self.undecided and not saw_logits:
            changed[SAW_LOGITS] = batch.graph.step("SawLogits", state[SAW_LOGITS], batch.columns.scores)
        if batch.feed.masking:
            changed[INVALID] = batch.graph.step("CountFalse", state[INVALID], batch.good)
        return changed

    def merge(self, graph: Graph, first: State, second: State) -> State:
        merged = _merge_slots(graph, self._common_slots, first, second)
        for prefix in self._scales:
            merged |= _under(prefix, self.scale_merge(graph, _part(prefix, first), _part(prefix, second)))
        return merged

    def decided(self, graph: Graph, state: State, *, saw_logits: bool | None) -> State:
        """The state on the stream's scale, and its flag. With None, the graph chooses as it runs."""
        if self.undecided and saw_logits is None:
            logits, other = _part("logits.", state), _part("probabilities.", state)
            flag = state[SAW_LOGITS]
            return {SAW_LOGITS: flag} | {n: graph.step("Choose", flag, logits[n], other[n]) for n in logits}
        prefix = ("logits." if saw_logits else "probabilities.") if self.undecided else ""
        return _part(prefix, state) | {SAW_LOGITS: graph.value(np.array([self._scales[prefix]], np.int64))}

    def _updated(self, batch: Batch, state: State, *, logits: bool) -> State:
        """Weights are summed from zero and then added: one by one, a large total would round each alike."""
        zeros = {
            name: batch.graph.value(np.zeros(slot.working_shape))
            for name, slot in self.scale_slots().items()
            if slot.scattered and not slot.in_place and state[name].dtype.kind == "f"
        }
        updated = self.scale_update(batch, state | zeros, logits=logits)
        return updated | {name: batch.graph.step("Add", state[name], updated[name]) for name in zeros}

    @property
    def _scales(self) -> dict[str, bool]:
        """The prefix of each scale counted, and whether it is logits."""
        if self.undecided:
            return {"probabilities.": False, "logits.": True}
        return {"": self.reading.scores == "logits"}

    @property
    def _common_slots(self) -> dict[str, Slot]:
        flag = {SAW_LOGITS: Slot((1,), "integers", "Maximum")} if self.undecided else {}
        return {**flag, INVALID: Slot((1,), "integers")}


def _merge_slots(graph: Graph, slots: Mapping[str, Slot], first: State, second: State) -> State:
    return {name: graph.step(slot.merge, first[name], second[name]) for name, slot in slots.items()}


def _part(prefix: str, state: State) -> State:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _under(prefix: str, state: State) -> State:
    return {prefix + name: value for name, value in state.items()}
