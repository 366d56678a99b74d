"""Real values against real labels: one a sample, a vector, or a map such as depth."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.metrics.regression import MeanAbsoluteError
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import Arrays, Json, Ranking, Rows, Totals
from graphmetrics.tasks.task import Suite, Task, significant

_POINTS_A_SAMPLE = 8


class Regression(Task):
    LOSS = "a summed error of {:.4g}"

    @property
    def headline(self) -> str:
        return "r2"

    def default_metrics(self, side: int, device: Device) -> dict[str, Any]:
        root = {"name": "MeanSquaredError", "params": {"squared": False}}
        return {"mae": "MeanAbsoluteError", "rmse": root, "r2": "R2Score"}

    @classmethod
    def graph_metrics(cls, name: str | None, count: int | None) -> dict[str, Any]:
        return {"mse": "MeanSquaredError", "mae": "MeanAbsoluteError"}

    def ports(self, side: int, suite: Suite, preds: Array, target: Target) -> Iterator[tuple[Array, Any]]:
        for values, labels in super().ports(side, suite, preds, target):
            # A map is one output. Without an axis that says so, each of its rows would be taken for one.
            lone = self.dense and self.positions == "pixels" and values.ndim == 3 and labels is not None
            yield (values[:, None], labels[:, None]) if lone else (values, labels)

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        rows, labels = super().rows(found, suite, preds, target), target.labels

        def points(row: int) -> Json:
            assert labels is not None
            one = target._replace(rows=slice(None), labels=labels[row : row + 1])
            maps = [
                next(one.strips(each[target.rows][row : row + 1], indices=False, whole=True))[0]
                for each in preds
            ]
            # The golden ratio spreads the picks over a map without lining them up in its columns.
            size = labels[row].size
            spread = (np.arange(1, _POINTS_A_SAMPLE + 1) * 0.6180339887 % 1 * size).astype(np.intp)
            picks = np.arange(size) if size <= _POINTS_A_SAMPLE else spread
            return {
                "size": size,
                "values": [list(map(significant, each.flat[picks])) for each in (labels[row], *maps)],
            }

        if labels is not None:
            rows.lists["_points"] = Ranking(None, points)
        return rows

    def loss(self, preds: Array, target: Target) -> float:
        error = MeanAbsoluteError()
        error.update(preds, target.labels)
        return float(error.compute()) * preds.size

    def least_blind_loss(self, examples: Sequence[tuple[Array, Target]]) -> float:
        labels = [target.labels for _, target in examples if target.labels is not None]
        values = np.concatenate([each.reshape(each.size if self.dense else 1, -1) for each in labels])
        return self.loss(
            np.broadcast_to(np.median(values, axis=0), values.shape), Target(slice(None), values)
        )

    def charts(self, totals: Totals, examples: Callable[[str], list[Json]], samples: int) -> Any:
        from graphmetrics.tasks.charts import regression_charts

        if not (drawn := examples("_points")):
            return []
        labels, *models = np.concatenate([each["values"] for each in drawn], axis=1)
        roles = self.roles if self.compares else ("model",)
        points = {role: np.stack([labels, each], 1) for role, each in zip(roles, models, strict=True)}
        return regression_charts(points, samples * sum(each["size"] for each in drawn) // len(drawn))
