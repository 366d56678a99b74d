"""Several metrics, updated by one graph."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from graphmetrics.metrics.metric import Measure, Metric


class MetricCollection(Measure):
    """Several metrics, with the methods of one. `update` counts for all, and `compute` gives a dict by name.

    `metrics` is a dict by name, or a list. A list names each value as its metric does: `MulticlassAccuracy`.
    """

    def __init__(self, metrics: Mapping[str, Metric] | Iterable[Metric]) -> None:
        self._keys = [str(key) for key in metrics] if isinstance(metrics, Mapping) else None
        self._metrics = list(metrics.values() if isinstance(metrics, Mapping) else metrics)
        if not self._metrics or not all(isinstance(metric, Metric) for metric in self._metrics):
            raise ValueError(f"a MetricCollection takes one metric or more, not {self._metrics!r:.200}")
        if len({id(metric) for metric in self._metrics}) < len(self._metrics):
            raise ValueError("the same metric object is in the collection twice")
        if len(self.members) < len(self._metrics):
            raise ValueError("two metrics in the collection have the same name. Pass a dict that names them")

    @property
    def members(self) -> Mapping[str, Metric]:
        return dict(zip(self._keys or [metric.name for metric in self._metrics], self._metrics, strict=True))

    def compute(self) -> dict[str, Any]:
        """Each member's value, by its name."""
        return {key: metric.compute() for key, metric in self.members.items()}

    def config(self) -> dict[str, Any]:
        return {"collection": {key: metric.config() for key, metric in self.members.items()}}

    def __getitem__(self, key: str) -> Metric:
        return self.members[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self._metrics)

    def __getstate__(self) -> dict[str, Any]:
        return {"_keys": self._keys, "_metrics": self._metrics}

    def __repr__(self) -> str:
        return f"MetricCollection({self.members!r})"
