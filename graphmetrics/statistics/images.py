"""Overlap scores that are computed within each image and then summed."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from graphmetrics.graphs.link import Value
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

    def scale_slots(self) -> dict[str, Slot]:
        shapes = {"class": (self.count,), "image": (1,)}
        return {
            f"{of}_{n}": Slot(shape, "reals") for of, shape in shapes.items() for n in ("totals", "weights")
        }

    def scale_update(self, batch: Batch, state: State, *, logits: bool) -> State:
        if not batch.layout.spatial:
            raise ValueError("per-image means need masks [B, ...], but got one label a sample. Pool instead")
        graph, samples = batch.graph, [self.decide(batch, logits=logits), batch.target, batch.weight(float)]
        if self.reading.task != "multilabel":
            samples = [batch.by_sample(flat) for flat in samples]
        if self.multiclass:
            outcomes = graph.steps("ClassesByImage", *samples, np.zeros(self.count))
        else:
            outcomes = graph.steps("LabelsByImage", *samples)
        scores = self.averaging.ratio(graph, self.ratio, outcomes)

        def summed(of: str, values: Value) -> State:
            sums = graph.steps("SumImages", state[f"{of}_totals"], state[f"{of}_weights"], values, samples[2])
            return {f"{of}_{name}": value for name, value in sums.items()}

        return summed("class", scores["each"]) | summed("image", graph.reshape(scores["mean"], -1, 1))
