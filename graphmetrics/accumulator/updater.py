"""The state of a list of statistics, and the runs of their update and merge graphs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphmetrics.runtime.buffers import Arrays, Buffers
from graphmetrics.runtime.session import Device, shared_session
from graphmetrics.statistics.programs import Form, Held, check_graphs, merge_graph, update_graph
from graphmetrics.statistics.rows import ROWS
from graphmetrics.statistics.statistic import RANGES, SAW_LOGITS, LinkedStatistic

# How onnxruntime's gathers and scatters report it, which a custom metric's own indices can cause.
_OUT_OF_RANGE = "invalid index", "invalid indice", "out of data bounds", "ut of range"


def empty_state(statistic: LinkedStatistic, *, weighted: bool = False) -> Arrays:
    return {
        name: np.zeros(slot.shape, slot.dtype(weighted=weighted)) for name, slot in statistic.slots().items()
    }


def held_in(statistic: LinkedStatistic, state: Arrays) -> Held:
    weighted = any(s.holds == "counts" and state[n].dtype.kind == "f" for n, s in statistic.slots().items())
    if not statistic.undecided:
        return Held(statistic, weighted)
    flag = state[SAW_LOGITS]
    return Held(statistic, weighted, bool(flag[0]), not statistic.needs_probabilities(flag, state[RANGES]))


def copied(states: Sequence[Arrays]) -> list[Arrays]:
    return [{name: array.copy() for name, array in state.items()} for state in states]


def as_weighted(statistic: LinkedStatistic, state: Arrays) -> Arrays:
    return {name: state[name].astype(slot.dtype(weighted=True)) for name, slot in statistic.slots().items()}


def merged(statistic: LinkedStatistic, first: Arrays, second: Arrays) -> Arrays:
    if statistic.keeps_records:
        return statistic.joined([first, second])
    weighted = held_in(statistic, first).weighted or held_in(statistic, second).weighted
    feeds = {
        prefix + name: state[name]
        .astype(slot.dtype(weighted=weighted), copy=False)
        .reshape(slot.working_shape)
        for prefix, state in (("first.", first), ("second.", second))
        for name, slot in statistic.slots().items()
    }
    results = shared_session(merge_graph(Held(statistic, weighted)), seldom=True).run(list(first), feeds)
    return {name: result.reshape(first[name].shape) for name, result in zip(first, results, strict=True)}


class Updater:
    """Not safe across threads; its accumulator holds the lock."""

    def __init__(
        self, statistics: Sequence[LinkedStatistic], states: Sequence[Arrays], device: Device
    ) -> None:
        """Takes the arrays over, without a copy."""
        self.statistics = statistics
        # How many runs have counted, which tells whether an interrupted one did.
        self.runs = 0
        # Large batches are spread over threads piece by piece, which also spreads the segment sums.
        self._device = replace(device, threads=1)
        self._bound = _Bound(statistics, states, self._device)

    @property
    def held(self) -> tuple[Held, ...]:
        return self._bound.held

    def restore(self, states: Sequence[Arrays]) -> None:
        """Copies the arrays. An interrupt can leave a mix of both states."""
        if self.held != tuple(map(held_in, self.statistics, states)):
            self._bound = _Bound(self.statistics, copied(states), self._device)
            return
        # The same graphs still serve, so their bindings are kept.
        self._bound.buffers.fill(_live(self.held, states))

    def state(self, index: int) -> Arrays:
        """Views, good until the next run."""
        self._drop_probabilities()
        return self._bound.state(index)

    def states(self) -> list[Arrays]:
        return [self.state(index) for index in range(len(self.statistics))]

    def run(self, form: Form, batch: Arrays) -> Arrays | None:
        """Counts one contiguous batch, or raises `ValueError` and changes nothing. Gives the form's rows."""
        bound = self._bound
        last, run, bindings, rows = bound.last
        if form is not last:
            # The graph for probabilities is slow to open, only to refuse the batch.
            if last is None and bound.in_range and batch["preds"].min(initial=0) < 0:
                return self._run_out_of_range(form, batch)
            _, run, bindings, rows = bound.select(form)
        buffers, runs = bound.buffers, self.runs
        side, verdict = buffers.side, buffers.verdict
        binding = bindings[side]
        if "weight" in batch:
            batch = batch | {"weight": batch["weight"].reshape(-1)}
        for name in batch:
            binding.bind_cpu_input(name, batch[name])
        for name in rows:
            binding.bind_output(name)  # anew, or the last batch's array would be written over
        verdict[0] = 0
        try:
            run(binding)
            buffers.side, self.runs = side ^ verdict[0], runs + verdict[0]
        except RuntimeError as error:
            _explain(error, form, batch)
            raise
        except BaseException:
            # An interrupt after the run: tensors that are updated in place already hold the batch.
            buffers.side, self.runs = side ^ verdict[0], runs + verdict[0]
            raise
        if not verdict[0]:
            if not bound.in_range:
                complain(form, batch)
                if form.feed.bulk:  # its verdict doubts numbers whose sum overflows
                    return self.run(form.fed(bulk=False), batch)
                raise RuntimeError("the update graph refused a batch in which no check finds a fault")
            return self._run_out_of_range(form, batch)
        if bound.watched:
            self._drop_probabilities()
        if not rows:
            return None
        return {n: v.numpy() for n, v in zip(rows, binding.get_outputs()[-len(rows) :], strict=True)}

    def _run_out_of_range(self, form: Form, batch: Arrays) -> Arrays | None:
        self._bound = _Bound(self.statistics, self.states(), self._device, in_range=False)
        return self.run(form, batch)

    def _drop_probabilities(self) -> None:
        """Stops counting them where they are no longer needed."""
        bound = self._bound
        arrays = bound.buffers.arrays
        for statistic, flag, ranges in bound.watched:
            if not statistic.needs_probabilities(arrays[flag], arrays[ranges]):
                states = list(map(bound.state, range(len(self.statistics))))
                self._bound = _Bound(self.statistics, states, self._device)
                return


class _Bound:
    """States in buffers, and the update graphs that fit what they have seen so far.

    "auto" scores are first taken to be `in_range`, which spares counting where they lie.
    """

    def __init__(
        self,
        statistics: Sequence[LinkedStatistic],
        states: Sequence[Arrays],
        device: Device,
        *,
        in_range: bool = True,
    ) -> None:
        self.held, self._device = tuple(map(held_in, statistics, states)), device
        slots = {f"{n}.{name}": slot for n, s in enumerate(statistics) for name, slot in s.slots().items()}
        large = {name for name, slot in slots.items() if slot.in_place}
        self.buffers = Buffers(_live(self.held, states), large)
        undecided = {index: held for index, held in enumerate(self.held) if held.statistic.undecided}
        self.in_range = in_range and bool(undecided) and not any(h.saw_logits for h in undecided.values())
        # The statistics that a run may leave with no need of probabilities, and the tensors that tell.
        self.watched = [
            (held.statistic, f"{index}.{SAW_LOGITS}", f"{index}.{RANGES}")
            for index, held in undecided.items()
            if not held.only_logits and not self.in_range
        ]
        # For each form, and for the last one used: how to run it, each side's binding, and its rows' names.
        self._runs: dict[Form, tuple[Any, list[Any], list[str]]] = {}
        self.last: tuple[Form | None, Any, list[Any], list[str]] = None, None, [], []

    def state(self, index: int) -> Arrays:
        return {name: self.buffers.arrays[f"{index}.{name}"] for name in self.held[index].statistic.slots()}

    def select(self, form: Form) -> tuple[Form | None, Any, list[Any], list[str]]:
        if form not in self._runs:
            session = shared_session(update_graph(self.held, form, in_range=self.in_range), self._device)
            rows = [port.name for port in session.get_outputs() if port.name.startswith(ROWS)]
            self._runs[form] = session.run_with_iobinding, self.buffers.bind(session), rows
        self.last = form, *self._runs[form]
        return self.last


def _live(held: Sequence[Held], states: Sequence[Arrays]) -> Arrays:
    """Every tensor by its name in the graph, with zeros for probabilities that are no longer counted."""
    return {
        f"{index}.{name}": np.zeros(array.shape, array.dtype)
        if each.only_logits and name.startswith("probabilities.")
        else array
        for index, (each, state) in enumerate(zip(held, states, strict=True))
        for name, array in state.items()
    }


def _explain(error: RuntimeError, form: Form, batch: Arrays) -> None:
    """Raises `ValueError` if the batch caused the error."""
    # The bucket of a NaN is out of range, which stops the run before its verdict.
    complain(form, batch)
    if any(sign in str(error) for sign in _OUT_OF_RANGE):
        raise ValueError(
            "this batch gives the metric's update an index that is out of range. Check the labels and the "
            "class count"
        ) from None


def complain(form: Form, batch: Arrays, start: int = 0) -> None:
    """Raises for the first bad value, if there is one. The batch may be a piece, from sample `start` on."""
    for check, graph in check_graphs(form):
        good, values = shared_session(graph, seldom=True).run(None, batch)
        if not good.all():
            place = np.unravel_index(good.argmin(), good.shape)
            held = values[place] if values.ndim > good.ndim else values.flat[good.argmin()]
            shown = ", ".join(
                str(each).removesuffix(".0").replace("nan", "NaN") for each in np.ravel(held)[:60]
            )
            complaint = check.complaint.replace("{}", f"[{shown}]" if np.size(held) > 1 else shown)
            for axis, index in enumerate(place):
                complaint = complaint.replace(f"{{{axis}}}", str(index + start * (axis == 0)))
            raise ValueError(complaint) from None
