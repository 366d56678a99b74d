"""Call times as a histogram, so that runs merge and memory stays fixed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array

_GROWTH = 1.01
BUCKETS = 3000  # from 1 nanosecond to over two hours, each 1% wider than the last


def record(histogram: Array, nanoseconds: Sequence[int]) -> None:
    buckets = np.rint(np.log(np.maximum(nanoseconds, 1.0)) / np.log(_GROWTH)).astype(np.intp)
    np.add.at(histogram, np.minimum(buckets, BUCKETS - 1), 1)


def percentiles(histogram: Array) -> dict[str, float] | None:
    """Milliseconds a call; None if the model was never called."""
    below = histogram.cumsum()
    if not below[-1]:
        return None
    places = {f"p{share}": int(np.searchsorted(below, below[-1] * share / 100)) for share in (50, 90, 99)}
    return {name: float(f"{_GROWTH**place / 1e6:.3g}") for name, place in places.items()}


def unlike(baseline: Mapping[str, Any], candidate: Mapping[str, Any]) -> list[str]:
    """A warning where two models' calls held different numbers of samples."""
    sizes = [each["batch_size"] for each in (baseline, candidate)]
    if sizes[0] == sizes[1] or not all(isinstance(size, int) for size in sizes):
        return []
    before, after = (each["latency_ms"]["p50"] / each["batch_size"] for each in (baseline, candidate))
    return [
        f"The models ran at batch sizes {sizes[0]} and {sizes[1]}, so their calls' latencies do not compare. "
        f"A sample takes {before:.3g} ms in the baseline and {after:.3g} ms in the candidate."
    ]
