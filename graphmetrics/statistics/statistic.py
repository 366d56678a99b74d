"""A statistic is a small state with an update and a merge. Zeros are the empty state; merging commutes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isclose, prod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs import MOST_STRAYS
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics import score_kind
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.inputs import Dims, Inputs
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.screening import Screened

State = dict[str, Value]

# How many bad samples an exported graph has dropped. Every state has this tensor.
INVALID = "invalid"
# The evidence of what the scores are, where `scores` is "auto".
SAW_LOGITS, RANGES = "saw_logits", "ranges"
# Beside the tensors of `decided`: whether they hold the scores as given, not clipped to [0, 1].
UNCLIPPED = "unclipped"

# Copying this many cells costs about as much as the nodes that guard an update in place.
_SMALL = 4096


@dataclass(frozen=True)
class Slot:
    """One state tensor. `counts` are int64 until the first weight, then float64.

    A `scattered` tensor is flat during update and merge, and its last step is a segment sum that adds
    nothing for samples that are not kept. That lets it be updated in place. A `column` of records has that
    dtype, and starts with no entries; see `graphmetrics.statistics.records`.
    """

    shape: Dims
    holds: Literal["counts", "integers", "reals"] = "counts"
    merge: str = "Add"
    scattered: bool = False
    column: str | None = None

    @property
    def working_shape(self) -> Dims:
        return (prod(self.shape),) if self.scattered else self.shape

    @property
    def in_place(self) -> bool:
        return self.scattered and prod(self.shape) > _SMALL

    def dtype(self, *, weighted: bool) -> np.dtype[Any]:
        real = self.holds == "reals" or (weighted and self.holds == "counts")
        return np.dtype(self.column or (np.float64 if real else np.int64))


class Scale(NamedTuple):
    """Which of its two sets of tensors a state is read from, and whether its scores are logits."""

    unclipped: bool
    logits: bool


@dataclass(frozen=True)
class LinkedStatistic:
    """Linked from steps. Subclasses describe one scale of scores, probabilities or logits.

    Where the scale matters and `scores` is "auto", both are counted side by side, under the prefixes
    `probabilities.` and `logits.`, for as long as it `needs_probabilities`.
    """

    inputs: Inputs

    # For a `Reading`: whether the entries of one sample may be counted apart.
    pointwise: ClassVar[bool] = True
    keeps_records: ClassVar[bool] = False

    @property
    def reading(self) -> Reading:
        assert isinstance(self.inputs, Reading)
        return self.inputs

    @property
    def scale_matters(self) -> bool:
        return False

    @property
    def only_ranks(self) -> bool:
        """Whether the order of the scores is enough, so that their kind may stay unknown."""
        return False

    def scale_slots(self) -> dict[str, Slot]:
        raise NotImplementedError

    def scale_update(self, batch: Any, state: State, *, logits: bool) -> State:
        """`batch` is a `Batch` for a `Reading`, and a `PortBatch` for other inputs."""
        raise NotImplementedError

    def scale_merge(self, graph: Graph, first: State, second: State) -> State:
        return _merge_slots(graph, self.scale_slots(), first, second)

    def joined(self, parts: Sequence[Arrays]) -> Arrays:
        """One state from several of a statistic that `keeps_records`. A part may lack tensors."""
        return {
            name: np.concatenate(found) if slot.column else np.sum(found, 0)
            for name, slot in self.slots().items()
            if (found := [part[name] for part in parts if name in part])
        }

    @property
    def row_widths(self) -> dict[str, int]:
        """The fields of a row: what one sample adds. Empty for a statistic that is no plain sum."""
        return {}

    def scale_rows(self, batch: Batch, *, logits: bool) -> State:
        """Each field, float64 `[B, width]`."""
        raise NotImplementedError

    def state_of_rows(self, graph: Graph, rows: State) -> State:
        """What a summary reads, with the leading axis of the summed rows."""
        return rows

    @property
    def count(self) -> int:
        assert self.reading.count is not None
        return self.reading.count

    @property
    def piece_factor(self) -> int:
        """How many times the usual scores a piece may hold, since the update makes few tensors as large."""
        return 1

    @cached_property
    def scatters_weights(self) -> bool:
        """Whether a large batch's weights are added one at a time, which rounds most."""
        return any(slot.scattered for slot in self.scale_slots().values())

    @cached_property
    def has_counts(self) -> bool:
        return any(slot.holds == "counts" for slot in self.scale_slots().values())

    @property
    def undecided(self) -> bool:
        return self.scale_matters and self.reading.scores == "auto"

    def slots(self) -> Mapping[str, Slot]:
        return self._slots

    @cached_property
    def _slots(self) -> dict[str, Slot]:
        own = self.scale_slots()
        return {
            **{prefix + name: slot for prefix in self.scales for name, slot in own.items()},
            **self._common_slots,
        }

    def update(self, batch: Any, state: State, *, saw_logits: bool, in_range: bool = False) -> State:
        """The tensors that a batch changes. With `saw_logits`, probabilities are no longer counted.

        With `in_range`, the caller discards the result unless it passes `Batch.require_probabilities`.
        """
        changed: State = {}
        for prefix, logits in self.scales.items():
            if logits or not saw_logits:
                changed |= _under(prefix, self._updated(batch, _part(prefix, state), logits=logits))
        if self.undecided and in_range:
            changed[RANGES] = score_kind.count_probabilities(batch, state[RANGES])
        elif self.undecided:
            changed[RANGES] = score_kind.count_ranges(batch, state[RANGES])
            if not saw_logits:
                changed[SAW_LOGITS] = batch.graph.step("SawLogits", state[SAW_LOGITS], batch.counted_scores)
        if batch.feed.masking:
            changed[INVALID] = batch.graph.step("CountFalse", state[INVALID], batch.good)
        return changed

    def merge(self, graph: Graph, first: State, second: State) -> State:
        merged = _merge_slots(graph, self._common_slots, first, second)
        for prefix in self.scales:
            merged |= _under(prefix, self.scale_merge(graph, _part(prefix, first), _part(prefix, second)))
        return merged

    def needs_probabilities(self, saw_logits: NDArray[Any], ranges: NDArray[Any]) -> bool:
        """Whether any further batch or merge can leave a state that is read on that scale."""
        return not saw_logits[0] or (self.only_ranks and 0 < ranges[2] + ranges[3] <= MOST_STRAYS)

    def kind_of(self, state: Arrays) -> tuple[str | None, str]:
        """`score_kind.kind_of`, for the state of an undecided statistic."""
        return score_kind.kind_of(state[RANGES], bool(state[SAW_LOGITS][0]), self._classes)

    def scale_of(self, state: Arrays) -> Scale:
        """Raises `ValueError` if the result depends on a kind of scores that the stream does not show."""
        if not self.undecided:
            return Scale(self.scales[""], self.scales[""])
        kind = score_kind.judged(state[RANGES], bool(state[SAW_LOGITS][0]), self._classes)
        if not kind["known"] and not self.only_ranks:
            raise ValueError(
                f"cannot tell whether preds are probabilities or logits: {self.kind_of(state)[1]}. Set "
                'scores="probabilities" to clip them to [0, 1], or scores="logits", and count them again. '
                "Percentages and quantized codes must be scaled to [0, 1] first"
            )
        unclipped = kind["clipping_matters"] if self.only_ranks else state[SAW_LOGITS]
        if self.only_ranks and not unclipped[0] and state[SAW_LOGITS][0]:
            # A part from an earlier release stopped counting probabilities at its first stray.
            totals = (state[f"{prefix}counts"].sum() for prefix in self.scales)
            unclipped = np.array([not isclose(*totals)])
        return Scale(bool(unclipped[0]), bool(kind["spread_as_logits"][0]))

    def decided(self, graph: Graph, state: State, scale: Scale | None = None) -> State:
        """The tensors of one scale, with the flags `UNCLIPPED` and `SAW_LOGITS` for the fields of `Scale`.

        Without a `scale` the graph judges as it runs. It cannot raise: an unknown stream reads as empty.
        """
        if not self.undecided:
            scale = self.scale_of({})
        if scale is not None:
            prefix = ("logits." if scale.unclipped else "probabilities.") if self.undecided else ""
            unclipped, logits = (graph.value(np.array([flag], np.int64)) for flag in scale)
            return {UNCLIPPED: unclipped, SAW_LOGITS: logits} | _part(prefix, state)
        ranges = graph.cast(state[RANGES], float)
        kind = graph.steps("JudgeScores", ranges, state[SAW_LOGITS], np.float64(self._classes))
        unclipped = kind["clipping_matters"] if self.only_ranks else state[SAW_LOGITS]
        chosen = {}
        for name in self.scale_slots():
            both = state[f"logits.{name}"], state[f"probabilities.{name}"]
            chosen[name] = graph.step("Choose", unclipped, *both)
            if not self.only_ranks:
                chosen[name] = graph.step("Multiply", chosen[name], graph.cast(kind["known"], both[0].dtype))
        return chosen | {UNCLIPPED: unclipped, SAW_LOGITS: kind["spread_as_logits"]}

    def _updated(self, batch: Screened, state: State, *, logits: bool) -> State:
        """Weights are summed from zero and then added: one by one, a large total would round each alike."""
        zeros = {
            name: batch.graph.value(np.zeros(slot.working_shape))
            for name, slot in self.scale_slots().items()
            if slot.scattered and not slot.in_place and state[name].dtype.kind == "f"
        }
        updated = self.scale_update(batch, state | zeros, logits=logits)
        return updated | {name: batch.graph.step("Add", state[name], updated[name]) for name in zeros}

    @property
    def scales(self) -> dict[str, bool]:
        """The prefix of each scale counted, and whether it is logits."""
        if self.undecided:
            return {"probabilities.": False, "logits.": True}
        return {"": self.scale_matters and self.reading.scores == "logits"}

    @property
    def _common_slots(self) -> dict[str, Slot]:
        evidence = {
            SAW_LOGITS: Slot((1,), "integers", "Maximum"),
            RANGES: Slot(score_kind.RANGES_SHAPE, "integers"),
        }
        return {**(evidence if self.undecided else {}), INVALID: Slot((1,), "integers")}

    @property
    def _classes(self) -> int:
        return self.count if self.reading.task == "multiclass" else 1


@dataclass(frozen=True)
class Summed(LinkedStatistic):
    """A weighted `total`, and the `weight`, of one value for each entry of the columns."""

    @property
    def width(self) -> int:
        return self.count

    def terms(self, batch: Batch, *, logits: bool) -> tuple[Value, Value]:
        """Columns of the values, and of their weights."""
        raise NotImplementedError

    @property
    def row_widths(self) -> dict[str, int]:
        return dict.fromkeys(("total", "weight"), self.width)

    def scale_slots(self) -> dict[str, Slot]:
        return {name: Slot((width,), "reals") for name, width in self.row_widths.items()}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        total, weight = self._weighted(batch, logits=logits).values()
        sums = {"total": batch.sum_by_label(total), "weight": batch.total_weight(weight)}
        return {name: batch.graph.step("Add", state[name], each) for name, each in sums.items()}

    def scale_rows(self, batch: Batch, *, logits: bool) -> State:
        return {n: batch.sum_by_sample(each) for n, each in self._weighted(batch, logits=logits).items()}

    def _weighted(self, batch: Batch, *, logits: bool) -> State:
        values, weight = self.terms(batch, logits=logits)
        total = values if batch.uniform else batch.graph.step("Multiply", values, weight)
        return {"total": total, "weight": weight}


def _merge_slots(graph: Graph, slots: Mapping[str, Slot], first: State, second: State) -> State:
    return {name: graph.step(slot.merge, first[name], second[name]) for name, slot in slots.items()}


def _part(prefix: str, state: State) -> State:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _under(prefix: str, state: State) -> State:
    return {prefix + name: value for name, value in state.items()}
