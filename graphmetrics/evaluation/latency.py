"""Call times as a histogram, so that runs merge and memory stays fixed."""

from collections.abc import Sequence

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
