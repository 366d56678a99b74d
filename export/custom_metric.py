"""A metric of your own: `python export/custom_metric.py margin.onnx`.

The file follows the graph contract. On a device without torch, `graphmetrics.load("margin.onnx")` opens it
as a metric that updates, merges, saves and joins a collection.
"""

import sys

import torch

import graphmetrics as gm
from graphmetrics.modules import Statistic


class MeanMargin(Statistic):
    """For each class, how far its samples' own score lies above the best rival's, on average."""

    def __init__(self, num_classes):
        super().__init__()
        self.num_classes = num_classes

    def empty(self):
        return {name: torch.zeros(self.num_classes, dtype=torch.float64) for name in ("margin", "weight")}

    def update(self, state, preds, target, weight):
        own = preds.gather(1, target[:, None])[:, 0]
        rival = preds.scatter(1, target[:, None], -torch.inf).amax(1)
        return {
            "margin": state["margin"].index_add(0, target, (own - rival).double() * weight),
            "weight": state["weight"].index_add(0, target, weight),
        }

    def summary(self, state):
        return state["margin"] / state["weight"]


if __name__ == "__main__":
    torch.manual_seed(0)
    example = {"preds": torch.randn(64, 10), "target": torch.randint(10, (64,))}
    gm.export_statistic(MeanMargin(10), sys.argv[1], **example)
    print(f"wrote {sys.argv[1]}")
