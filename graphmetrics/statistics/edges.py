"""Thresholds as constants for a graph, and the bucket of a score among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs import ROUNDING_ERROR
from graphmetrics.graphs.link import Graph, Value

# Infinite logits are clipped to this, and it is the logit of the threshold 1.
_FAR = 3e38


def even_grid(size: int) -> tuple[float, ...]:
    return tuple((np.arange(size) / (size - 1)).astype(np.float32).tolist())


def edges(thresholds: Sequence[float], dtype: np.dtype[Any], *, logits: bool) -> NDArray[Any]:
    """Edges such that `score > edge` means that the score's probability is above the threshold.

    Logits are compared with the threshold's logit, so they never saturate. A float64 edge is the larger of
    the threshold and its float32 rounding: values that float32 holds then fall as they would in float32.
    """
    exact = np.array(thresholds, np.float64)
    if logits:
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = np.clip(np.log(exact / (1 - exact)), -_FAR, _FAR)
        exact = np.select([exact < 0, exact > 1], [-np.inf, np.inf], odds)
    rounded = exact.astype(np.float32)
    return rounded if dtype == np.float32 else np.maximum(exact, rounded)


def _table(thresholds: Sequence[float], *, logits: bool, inclusive: bool) -> NDArray[Any]:
    table = edges(thresholds, np.dtype(np.float32), logits=logits)
    return np.nextafter(table, np.float32(-np.inf)) if inclusive else table


def logit_splits(thresholds: Sequence[float], *, inclusive: bool) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """For each bucket of scores in [0, 1]: the lowest that they fall in as logits, and its upper edge.

    None if the scores of one bucket can fall in more than two.
    """
    own, other = (_table(thresholds, logits=logits, inclusive=inclusive) for logits in (False, True))
    ends = np.array([-np.inf, *own, np.inf])
    ends = np.select([ends < 0, ends >= 1], [-2 * ROUNDING_ERROR, 1 + 2 * ROUNDING_ERROR], ends)
    first = np.searchsorted(other, ends[:-1], "right")
    if (np.searchsorted(other, ends[1:]) > first + 1).any():
        return None
    return first, np.append(other, np.float32(np.inf))[first]


def bucket(
    graph: Graph, scores: Value, thresholds: Sequence[float], *, logits: bool, inclusive: bool
) -> Value:
    """How many of the sorted thresholds each score is above (or on, if `inclusive`), in float32."""
    ends = (-_FAR, _FAR) if logits else (0, 1)
    scores = graph.step("Clip", graph.cast(scores, np.float32), *map(np.float32, ends))
    table = _table(thresholds, logits=logits, inclusive=inclusive)
    steps = len(table) - 1
    even = steps and np.abs(np.array(thresholds) * steps - np.arange(steps + 1)).max() < 0.25
    if even or graph.buckets_any_edges:
        probability = graph.step("RoughSigmoid", scores) if logits else scores
        return graph.step("CeilBucket", probability, scores, table, np.float32(steps))
    return search(graph, scores, table)


def search(graph: Graph, scores: Value, table: NDArray[Any]) -> Value:
    """How many of the sorted edges lie below each score, by bisection."""
    rounds = len(table).bit_length()
    table = np.pad(table, (0, 2**rounds - len(table)), constant_values=np.inf)
    found = graph.step("ExpandLike", np.int32(0), scores)
    for stride in (2**power for power in reversed(range(rounds))):
        found = graph.step("Bisect", found, scores, table[stride - 1 :], np.int32(stride))
    return found
