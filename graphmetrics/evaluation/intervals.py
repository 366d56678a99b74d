"""95% intervals by the Bayesian bootstrap: each group of whole samples gets a random weight in each draw.

Two models share their weights, so the interval of a change is a paired one. A class's counts also get half a
sample of prior, which makes its recall's interval Jeffreys': 10 right out of 10 is not taken for certainty.
"""

from dataclasses import dataclass, field

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.plan import Plan
from graphmetrics.metrics.samples import FN, FP, RATIOS, TP, ratios

_CHUNK_VALUES = 1 << 18


@dataclass
class Estimates:
    """By figure: `values` [views, ...], `intervals` [views, ..., 2], and the intervals of view 1 less 0."""

    values: dict[str, Array] = field(default_factory=dict)
    intervals: dict[str, Array] = field(default_factory=dict)
    changes: dict[str, Array] = field(default_factory=dict)


def _bounds(draws: Array, value: Array) -> Array:
    """The central 95% along axis 0, stretched to hold the value itself."""
    ordered, tail = np.sort(draws, axis=0), round(0.025 * (len(draws) + 1)) - 1
    return np.stack([np.minimum(ordered[tail], value), np.maximum(ordered[-1 - tail], value)], axis=-1)


class Bootstrap:
    """Of counts [views, groups, classes, 4]."""

    def __init__(self, plan: Plan, counts: Array, seed: int) -> None:
        self._plan = plan
        self._random = np.random.default_rng(seed)
        self._counts = counts[:, counts.any(axis=(0, 2, 3))]
        self._total = counts.sum(1)
        self.values = self._means(self._total) | ratios(self._total, plan.task, plan.left_out, means=False)
        self._draws = 999 if len(plan.classes) <= 200 else 399
        # Few groups make a spread that is itself uncertain; this widens it about as Student's t does.
        groups = self._counts.shape[1] if plan.dense else counts.shape[1]
        spread = min(2.0, 1 + 2.3 / max(groups - 1, 1))
        shape = self._draws, self._counts.shape[1]
        weights = self._random.standard_exponential(shape, np.float32) ** np.float32(spread)
        # With few bits in each weight the sums are exact, however BLAS shares them among threads.
        self._weights = ((np.floor(weights * 256) + 0.5) / 256).astype(np.float64)

    def _means(self, counts: Array) -> dict[str, Array]:
        return ratios(counts, self._plan.task, self._plan.left_out, means=True)

    def _resample(self, view: int, draws: slice, classes: slice) -> Array:
        counts, weights = self._counts[view, :, classes], self._weights[draws]
        flat = counts.reshape(len(counts), counts.shape[1] * 4).astype(np.float64)
        return (weights @ flat).reshape(len(weights), -1, 4)

    def _half_samples(self, *shape: int) -> Array:
        """Gamma(1/2), the weight of half a sample."""
        return self._random.standard_normal(shape, np.float32) ** 2 / 2

    def _estimates(self, draws: dict[str, Array], classes: slice | None = None) -> Estimates:
        found = Estimates()
        for name, each in draws.items():
            value = self.values[name] if classes is None else self.values[name][:, classes]
            found.values[name], found.intervals[name] = value, _bounds(each.swapaxes(0, 1), value)
            if self._plan.compares and self._plan.labelled:
                found.changes[name] = _bounds(each[1] - each[0], value[1] - value[0])
        return found

    def headline(self) -> Estimates:
        names = [name for name in self.values if name not in RATIOS]
        draws = {name: np.empty((len(self._total), self._draws)) for name in names}
        step = max(1, _CHUNK_VALUES // len(self._plan.classes))
        for view, total in enumerate(self._total):
            held = np.flatnonzero(total[:, TP] + total[:, FN])
            for start in range(0, self._draws, step):
                counts = self._resample(view, slice(start, start + step), slice(None))
                if len(held):  # one prior for the whole, not one for each class, which would bias the means
                    where = np.arange(len(counts)), self._random.choice(held, len(counts))
                    counts[(*where, slice(FN + 1))] += self._half_samples(len(counts), 3)
                for name, values in self._means(counts).items():
                    draws[name][view, start : start + step] = values
        # A mean of ratios over small classes comes out of the bootstrap biased and too narrow.
        holders = np.count_nonzero(self._counts[0, ..., TP] + self._counts[0, ..., FN], axis=0)
        typical = max(2.0, 1 / np.mean(1 / holders[holders > 0])) if holders.any() else 2.0
        stretch = 1.0 if self._plan.dense else np.sqrt((typical + 1) / (typical - 1))
        for name in (name for name in names if name.endswith("_macro")):
            deviation = draws[name] - np.median(draws[name], axis=1, keepdims=True)
            draws[name] = np.clip(self.values[name][:, None] + stretch * deviation, 0, 1)
        return self._estimates(draws)

    def by_class(self) -> Estimates:
        step, parts = max(1, _CHUNK_VALUES // self._draws), []
        for start in range(0, len(self._plan.classes), step):
            classes, views = slice(start, start + step), []
            for view in range(len(self._total)):
                counts = self._resample(view, slice(None), classes)
                for outcome in (TP, FP, FN):
                    counts[..., outcome] += self._half_samples(*counts.shape[:2])
                views.append(ratios(counts, self._plan.task, None, means=False))
            parts.append(
                self._estimates({name: np.stack([view[name] for view in views]) for name in RATIOS}, classes)
            )
        return Estimates(
            {name: self.values[name] for name in RATIOS},
            {name: np.concatenate([part.intervals[name] for part in parts], axis=1) for name in RATIOS},
            {name: np.concatenate([part.changes[name] for part in parts]) for name in parts[0].changes},
        )
