"""A statistic whose state is tables of records, which grow with every batch and merge by joining."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from graphmetrics.graphs.link import Graph
from graphmetrics.runtime.buffers import VERDICT
from graphmetrics.statistics.programs import Form
from graphmetrics.statistics.rows import ROWS
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State

# How many samples were counted, and how many an exported graph had no room for.
SAMPLES, OVERFLOW = "samples", "overflow"


@dataclass(frozen=True)
class Recorded(LinkedStatistic):
    """Its records depend on the batch alone."""

    keeps_records: ClassVar[bool] = True

    @property
    def columns(self) -> dict[str, str]:
        """The dtype of each, by the name `<table>.<column>`. A table's columns have one length."""
        raise NotImplementedError

    def capacities(self, capacity: int) -> dict[str, int]:
        """That of each table in an exported graph, given the first one's."""
        raise NotImplementedError

    def records(self, batch: Any) -> State:
        """Each column's new entries. With a masking feed, bad samples give none."""
        raise NotImplementedError

    def details(self, batch: Any) -> State:
        """What became of each sample, on axis 0."""
        raise NotImplementedError

    def scale_slots(self) -> dict[str, Slot]:
        columns = {name: Slot((0,), "reals", column=dtype) for name, dtype in self.columns.items()}
        return columns | dict.fromkeys((SAMPLES, OVERFLOW), Slot((1,), "integers"))


def records_graph(statistics: tuple[Recorded, ...], form: Form, detailed: Recorded | None) -> bytes:
    """The verdict on a batch, its records as `<index>.<column>`, and the details of one statistic."""
    update = form.link(graph := Graph())
    batches, outputs = update.batches, {VERDICT: update.verdict}
    for index, statistic in enumerate(statistics):
        for name, value in statistic.records(batches[statistic.inputs]).items():
            outputs[f"{index}.{name}"] = graph.cast(value, statistic.columns[name])
    if detailed:
        outputs |= {f"{ROWS}{n}/each": v for n, v in detailed.details(batches[detailed.inputs]).items()}
    return graph.serialize(outputs)


def recorded(statistics: Sequence[LinkedStatistic]) -> tuple[Recorded, ...]:
    kept = tuple(each for each in statistics if isinstance(each, Recorded))
    if len(kept) < len(statistics):
        raise ValueError(
            "detection metrics take other inputs than the rest. Give them a collection of their own"
        )
    return kept
