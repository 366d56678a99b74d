"""From tp, fp, fn and tn to each class's ratio and its micro, macro or weighted average."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import Graph, Value


@dataclass(frozen=True)
class Averaging:
    """`left_out` classes are NaN and stay out of means; out of the micro average only if not `pool_all`."""

    count: int
    average: str = "macro"
    exclusive: bool = False
    left_out: tuple[int, ...] = ()
    pool_all: bool = False
    zero_division: float = 0.0
    beta: float = 1.0

    @property
    def counted(self) -> NDArray[np.float64]:
        return np.isin(np.arange(self.count), self.left_out, invert=True).astype(np.float64)

    def ratio(self, graph: Graph, name: str, outcomes: Mapping[str, Value]) -> dict[str, Value]:
        """`each` and `mean` of one of the results of the step `Ratios`."""

        def ratios(counts: Mapping[str, Value]) -> dict[str, Value]:
            options = map(np.float64, (self.beta, self.zero_division, self.exclusive))
            return graph.steps("Ratios", *(counts[n] for n in ("tp", "fp", "fn", "tn")), *options)

        if self.exclusive and name == "accuracy":
            name = "recall"  # the same value in fewer nodes
        each = ratios(outcomes)
        result = self.mean(graph, each[name], each["support"])
        if self.average == "micro" or (self.count == 1 and self.average != "weighted"):
            pooled = ratios(self.pool(graph, outcomes))[name]
            result["mean"] = graph.step("Total", pooled)
        return result

    def pool(self, graph: Graph, outcomes: Mapping[str, Value]) -> dict[str, Value]:
        if self.left_out and not self.pool_all:
            outcomes = {name: graph.step("Multiply", each, self.counted) for name, each in outcomes.items()}
        return {name: graph.step("Pool", counts) for name, counts in outcomes.items()}

    def mean(self, graph: Graph, values: Value, support: Value) -> dict[str, Value]:
        weights = support if self.average == "weighted" else np.ones(self.count)
        return graph.steps("Average", values, weights, self.counted)
