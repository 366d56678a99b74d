"""The checks on one batch inside a graph, and the samples and weights that they leave."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.inputs import InputPort, Inputs


class Check(NamedTuple):
    """`good` marks the entries of `values` that pass. `verdict`, where given, is a quicker `all(good)`.

    In the complaint, `{}` stands for the first bad entry, and `{0}` and `{1}` for its indices.
    """

    good: Value
    values: Value
    complaint: str
    verdict: Value | None = None


class Screened:
    """`keep` marks the entries that count."""

    keep: Value

    def __init__(self, graph: Graph, feed: Feed) -> None:
        self.graph, self.feed = graph, feed
        self.checks: list[Check] = []
        self._drops = False
        self._admitted: Value | None = None
        self._weight: Value | None = None

    @property
    def good(self) -> Value:
        """Which samples pass every check."""
        return self.graph.fold("Both", map(self._by_sample, self.checks))

    @property
    def verdict(self) -> Value:
        """Whether all of them do."""
        verdicts = [check.verdict for check in self.checks if check.verdict is not None]
        if masks := [check.good for check in self.checks if check.verdict is None]:
            verdicts.append(self.graph.step("Every", self.graph.fold("Both", masks)))
        return self.graph.fold("Both", verdicts)

    def keep_only(self, mask: Value) -> None:
        """Makes every step pass over the samples outside `mask`, whatever they hold."""
        if mask != self.keep:
            self.keep = self.graph.step("Both", self.keep, mask)
        self._drops = True

    def refuse_unless(self, verdict: Value) -> None:
        """For state that is updated in place: after a bad verdict, the steps add nothing to it."""
        self.keep_only(verdict)
        self._admitted = verdict

    def unless_refused(self, new: Value, old: Value) -> Value:
        return new if self._admitted is None else self.graph.step("Choose", self._admitted, new, old)

    @property
    def uniform(self) -> bool:
        """Whether every sample of a good batch has weight 1."""
        return self._weight is None and not self._drops

    def weight(self, dtype: DTypeLike) -> Value:
        """Each sample's weight, 0 where it is not kept."""
        ones = self._ones(dtype)
        if self._weight is None:
            return ones
        if self.feed.masking or self._admitted is not None:  # a dropped weight may be NaN
            return self.graph.step("Blank", self._weight, self.keep)
        return self.graph.step("Multiply", self._weight, ones) if self._drops else self._weight

    def _ones(self, dtype: DTypeLike) -> Value:
        return self.graph.cast(self.keep, dtype)

    def _by_sample(self, check: Check) -> Value:
        return check.good

    def _checked_weight(self, weight: Value) -> Value:
        complaint = "sample_weight holds {}, but weights must be finite and not negative"
        self._check_range(weight, 0, float(np.finfo(np.float64).max), complaint)
        return weight

    def _weigh_samples(self, given: Mapping[str, Value]) -> None:
        if self.feed.weight == "full":
            raise ValueError("this metric takes one weight a sample")
        if self.feed.weight:
            weight = self.graph.step("ReshapeLike", self.graph.cast(given["weight"], float), self.keep)
            self._weight = self._checked_weight(weight)

    def _check_range(self, values: Value, low: float, high: float, complaint: str) -> None:
        graph, ends = self.graph, [np.array(end, values.dtype) for end in (low, high)]
        verdict = graph.step("Both", graph.step("AllWithin", values, *ends), graph.step("AllNumbers", values))
        self.checks.append(Check(graph.step("IsWithin", values, *ends), values, complaint, verdict))


class PortBatch(Screened):
    """Each port's `values`, in its dtype and its shape. `keep`, the weights and the checks are by sample."""

    def __init__(self, graph: Graph, inputs: Inputs, feed: Feed, given: Mapping[str, Value]) -> None:
        super().__init__(graph, feed)
        self._ports = {port.name: port for port in inputs.ports}
        self.values = {port.name: self._read(port, given[port.name]) for port in reversed(inputs.ports)}
        self.keep, *others = (check.good for check in self.checks)
        self._weigh_samples(given)
        if feed.masking:
            # Fails the run where the ports hold different numbers of samples, and would be broadcast.
            self.keep = graph.fold("ReshapeLike", [self.keep, *others])
            self.keep_only(self.good)

    def present(self, name: str) -> Value:
        """Which entries of that port are not its padding."""
        values = self.values[name]
        padding = np.array(self._ports[name].padding, values.dtype)
        return self.graph.steps("Ignore", values, np.True_, padding)["keep"]

    def _read(self, port: InputPort, given: Value) -> Value:
        graph = self.graph
        values, rows = graph.cast(given, port.dtype), graph.reshape(graph.cast(given, float), 0, -1)
        if port.classes is not None:
            good = graph.steps("ReadLabels", rows, np.int32(port.classes - 1))["good"]
            expected = f"whole numbers from 0 to {port.classes - 1}"
            if any(isinstance(size, str) for size in port.shape):
                good = graph.steps("Ignore", rows, good, np.float64(port.padding))["good"]
        elif port.range:
            good = graph.step("IsWithin", rows, *map(np.float64, port.range))
            expected = f"from {port.range[0]:g} to {port.range[1]:g}"
        elif values.dtype.kind == "f":
            good, expected = graph.step("IsNumber", rows), "numbers"
        else:
            held = graph.reshape(graph.cast(values, float), 0, -1)
            good = graph.cast(graph.step("Matches", held, rows), bool)
            expected = f"values that {port.dtype} holds"
        by_sample, culprits = graph.step("EveryInRow", good), graph.step("FirstBad", rows, good)
        self.checks.append(Check(by_sample, culprits, f"{port.name} must be {expected}, but got {{}}"))
        return values
