"""A user's own metric, as `graphmetrics.load` gives it."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.metric import Metric
from graphmetrics.statistics.custom import CustomStatistic
from graphmetrics.statistics.inputs import InputPort, Inputs
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State


@dataclass(kw_only=True, eq=False, repr=False)
class CustomMetric(Metric):
    """Made by `graphmetrics.export_statistic`. Its options hold its graphs, so its state files stand alone.

    Args:
        tensors: The dtype and shape of each state tensor.
        inputs: Those of one sample of `preds` and of `target`.
        steps: The update, merge and summary graphs, in base64.
    """

    title: str
    tensors: Mapping[str, Sequence[Any]]
    inputs: Sequence[Sequence[Any]]
    steps: Sequence[str]
    num_classes: int | None = None
    takes_weight: bool = False
    rises: bool | None = True

    def _configure(self) -> LinkedStatistic:
        vars(self)["higher_is_better"] = self.rises
        preds, target = ((dtype, tuple(shape)) for dtype, shape in self.inputs)
        ports = InputPort("preds", *preds), InputPort("target", *target, classes=self.num_classes)
        slots = {
            name: Slot(tuple(shape), "integers" if dtype == "int64" else "reals")
            for name, (dtype, shape) in self.tensors.items()
        }
        update, merge, summary = map(b64decode, self.steps)
        return CustomStatistic(
            Inputs(ports=ports),
            tensors=tuple(slots.items()),
            update_step=update,
            merge_step=merge,
            summary_step=summary,
            takes_weight=self.takes_weight,
        )

    @property
    def name(self) -> str:
        return self.title

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        assert isinstance(self.statistic, CustomStatistic)
        return {"value": self.statistic.value(graph, state)}

    def __repr__(self) -> str:
        return f"<CustomMetric {self.title}>"
