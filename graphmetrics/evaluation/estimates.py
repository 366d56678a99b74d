"""A figure with its 95% intervals."""

from typing import NamedTuple

import numpy as np

from graphmetrics.data.columns import Array


class Estimate(NamedTuple):
    """Of one figure. By class, each has an axis of the classes before that of an interval's two ends."""

    values: Array  # [models]
    intervals: Array  # [models, 2]
    change: Array  # [2]: the interval of the last model's value less the first's


Estimates = dict[str, Estimate]


def central(draws: Array, value: Array) -> Array:
    """The central 95% along axis 0, stretched to hold the value itself."""
    ordered, tail = np.sort(draws, axis=0), round(0.025 * (len(draws) + 1)) - 1
    return np.stack([np.minimum(ordered[tail], value), np.maximum(ordered[-1 - tail], value)], axis=-1)


def half_samples(random: "np.random.Generator", *shape: int) -> Array:
    """Gamma(1/2), the weight of half a sample."""
    return random.standard_normal(shape, np.float32) ** 2 / 2
