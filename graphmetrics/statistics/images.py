"""Overlap scores that are computed within each image and then summed."""

from dataclasses import dataclass
from typing import ClassVar

from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.batch import Batch
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.statistic import Slot, State


@dataclass(frozen=True, kw_only=True)
class ImageScores(Decisions):
    """Sums over the images of each class's ratio and of the image's average, with their weights."""

    ratio: str
    averaging: Averaging

    pointwise: ClassVar[bool] = False

    @property
    def row_widths(self) -> dict[str, int]:
        widths = {"class": self.count, "image": 1}
        return {f"{of}_{name}": width for of, width in widths.items() for name in ("totals", "weights")}

    def scale_slots(self) -> dict[str, Slot]:
        return {name: Slot((width,), "reals") for name, width in self.row_widths.items()}

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        graph, rows = batch.graph, self.scale_rows(batch, logits=logits)
        return {n: graph.step("Add", state[n], graph.step("SumRows", each)) for n, each in rows.items()}

    def scale_rows(self, batch: Batch, *, logits: bool) -> State:
        if not batch.layout.spatial:
            raise ValueError("per-image means need masks [B, ...], but got one label a sample. Pool instead")
        graph, weight = batch.graph, batch.per_sample(batch.weight(float))
        scores = self.averaging.ratio(graph, self.ratio, self.by_sample(batch, logits=logits))
        return {
            f"{of}_{name}": value
            for of, values in (("class", scores["each"]), ("image", graph.reshape(scores["mean"], -1, 1)))
            for name, value in graph.steps("WeighImages", values, weight).items()
        }
