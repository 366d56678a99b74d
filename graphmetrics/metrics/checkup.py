"""Run every statistic on a provider, on inputs whose answers are known. `graphmetrics doctor` prints this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.accumulator.arrays import Array
from graphmetrics.accumulator.counters import Declined, counter_for
from graphmetrics.accumulator.placement import Placement
from graphmetrics.metrics.catalogue import METRICS
from graphmetrics.metrics.metric import Metric
from graphmetrics.runtime.session import Device

SAMPLES = 4096


class Case(NamedTuple):
    """Small enough to check by hand. Repeating the samples leaves `value` as it is, unless it is counts."""

    metric: str
    options: Mapping[str, Any]
    preds: list[Any]
    target: list[Any]
    value: Any


_THREE, _BINARY = {"task": "multiclass", "num_classes": 3}, {"task": "binary"}
_TIED = [[0.5, 0.5, 0], [0.25, 0.25, 0.25], [0, 0.5, 0.5], [0, 0, 1]]
_ON_EDGES = [0, 0.5, 0.75, 1], [0, 0, 1, 0]

CASES = {
    "class counts": Case("Accuracy", _THREE, _TIED, [0, 1, 1, 2], 0.75),
    "top-k": Case("Accuracy", _THREE | {"top_k": 2}, _TIED, [1, 2, 0, 0], 0.5),
    "confusion matrix": Case(
        "ConfusionMatrix", _THREE, _TIED, [0, 1, 1, 2], [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
    ),
    "label counts": Case("Accuracy", _BINARY, *_ON_EDGES, 0.75),
    "threshold counts": Case(
        "ThresholdCounts", {"thresholds": 3}, *_ON_EDGES, [[1, 1, 0], [2, 1, 0], [1, 2, 3], [0, 0, 1]]
    ),
    "exact matches": Case(
        "ExactMatch",
        {"task": "multilabel", "num_labels": 3},
        _TIED,
        [[0, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]],
        0.75,
    ),
    "score histogram": Case("AUROC", _BINARY, [0, 0.5, 0.5, 1], [0, 0, 1, 1], 0.875),
    "per-image overlap": Case(
        "MeanIoU",
        _BINARY | {"aggregation_level": "samplewise"},
        [[1, 0.5], [1, 0.75]],
        [[1, 1], [1, 1]],
        0.75,
    ),
    "calibration bins": Case("CalibrationError", _BINARY | {"n_bins": 5}, [0.875, 1], [1, 0], 0.4375),
    "summed loss": Case("BrierScore", _BINARY, *_ON_EDGES, 0.328125),
    "summed error": Case("MeanSquaredError", {}, *_ON_EDGES, 0.328125),
    "largest error": Case("MaxError", {}, *_ON_EDGES, 1),
    "moments": Case("PearsonCorrCoef", {}, [0, 1, 2, 3], [0, 2, 1, 3], 0.8),
    "row likeness": Case("CosineSimilarity", {"reduction": "mean"}, [[1, 0], [0, 2]], [[2, 0], [1, 0]], 0.5),
    "token loss": Case("Perplexity", {}, [[0, 0], [3, 3]], [0, 1], 2),
    "divergence": Case("KLDivergence", {}, [[1, 0], [0, 2]], [[1, 1], [2, 2]], np.log(2)),
}


@dataclass(frozen=True)
class Finding:
    """`placement` and `seconds`, for one batch of `SAMPLES`, are None for a provider that miscounts."""

    checks: Mapping[str, bool]
    placement: Placement | None = None
    seconds: float | None = None
    holds_float32: bool = True

    @property
    def failed(self) -> list[str]:
        return [name for name, passed in self.checks.items() if not passed]


def examine(case: Case, device: Device) -> Finding:
    where: dict[str, Any] = {"provider": device.provider, "provider_options": device.provider_options}
    make = partial(METRICS[case.metric], **case.options, **where, threads=device.threads)
    repeats = SAMPLES // len(case.preds)
    preds = np.repeat(np.array(case.preds, np.float32), repeats, 0)
    target = np.repeat(np.array(case.target), repeats, 0)
    metric, checks, holds_float32 = make(), {}, True
    if not device.is_cpu:
        try:
            trials = counter_for(metric.statistic, device).trials(preds.shape, target.shape)
            checks, holds_float32 = dict(trials.results), trials.holds_float32
        except Declined:
            pass  # the CPU counts it, as the placement will say
        if not all(checks.values()):
            return Finding(checks, holds_float32=holds_float32)

    metric.update(preds, target)
    value, wanted = metric.compute(), np.array(case.value)
    value, wanted = (value[:4], wanted * repeats) if wanted.ndim else (value, wanted)
    checks["known answer"] = bool(np.allclose(value, wanted, rtol=1e-12, atol=0))
    for name, start in (("past 2,048", 0), ("past 2^24", 2**24 - 5), ("past 2^31", 2**31 - 5)):
        checks[name] = _counts_on(make, preds, target, start)
    placement = metric.placement()[metric.name]
    checks["NaN"] = _refuses_nan(metric, preds, target)
    return Finding(checks, placement, min(_timed(metric, preds, target) for _ in range(3)), holds_float32)


def _counts_on(make: Callable[..., Metric], preds: Array, target: Array, start: int) -> bool:
    """Whether copies of one sample add exactly their number to cells that hold `start`."""
    one, many = make(provider=None, provider_options=None), make()
    one.update(preds[:1], target[:1])
    single = one.snapshot()
    counts = [name for name, slot in one.statistic.slots().items() if slot.holds == "counts"]
    many.restore(one.snapshot() | {name: single[name] * start for name in counts})
    many.update(*(np.repeat(each[:1], SAMPLES, 0) for each in (preds, target)))
    after = many.snapshot()
    return all(np.array_equal(after[name], single[name] * (start + SAMPLES)) for name in counts)


def _refuses_nan(metric: Metric, preds: Array, target: Array) -> bool:
    before, spoilt = metric.snapshot(), preds.copy()
    spoilt.flat[-1] = np.nan
    try:
        metric.update(spoilt, target)
    except ValueError:
        return all(np.array_equal(array, before[name]) for name, array in metric.snapshot().items())
    return False


def _timed(metric: Metric, preds: Array, target: Array) -> float:
    began = perf_counter()
    metric.update(preds, target)
    return perf_counter() - began
