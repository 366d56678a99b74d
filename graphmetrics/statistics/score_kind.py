"""Whether a stream of scores is probabilities or logits. See `graphmetrics.modules.score_kind`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import Operand, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.steps import run_step
from graphmetrics.statistics.batch import Batch

RANGES_SHAPE = (5,)


def count_ranges(batch: Batch, total: Operand) -> Value:
    """Adds the batch's kept scores to the five counts of `total`."""
    graph, scores = batch.graph, batch.counted_scores
    if batch.multiclass:
        # Where all samples count, the columns hold the same scores, arranged for a quick sum.
        scores = graph.step("DrawInShares", scores if batch.counted else batch.columns.scores)
    total = graph.value(total)
    return graph.step("CountRanges", total, scores, _kept(batch, total), _summand(batch, total))


def count_probabilities(batch: Batch, total: Value) -> Value:
    """`count_ranges` at a fraction of its cost, for a batch that passes `Batch.require_probabilities`."""
    graph = batch.graph
    return graph.step(
        "Add", total, graph.concatenate(_kept(batch, total), graph.value(np.zeros(4, np.int64)))
    )


def judged(ranges: NDArray[Any], saw_logits: bool, classes: int) -> Arrays:
    flag = np.array([saw_logits], np.int64)
    return run_step("JudgeScores", ranges.astype(float), flag, np.array([classes], float))


def kind_of(ranges: NDArray[Any], saw_logits: bool, classes: int) -> tuple[str | None, str]:
    """The kind, "probabilities", "logits" or None where both fit, and the evidence as a phrase.

    `classes` is the class count of a multiclass stream, and 1 for any other.
    """
    found, evidence = judged(ranges, saw_logits, classes), _evidence(ranges, saw_logits)
    if found["known"]:
        return "logits" if saw_logits else "probabilities", evidence
    if found["spread_as_logits"] and ranges[1]:
        evidence = "they crowd up to 0, as the logarithms of probabilities do; if they are, give their exp"
    return None, evidence


def _evidence(ranges: NDArray[Any], saw_logits: bool) -> str:
    kept, negative, below, above, far = ranges.tolist()
    outside = negative + above
    if saw_logits and not below + above:
        return "an earlier release saw a score outside [-0.01, 1.01]"
    if not outside:
        counted = {0: "the", 1: "the one"}.get(kept, f"all {kept:,}")
        return f"{counted} {'score lies' if kept == 1 else 'scores lie'} in [0, 1]"
    phrase = f"{outside:,} of {kept:,} scores {'lies' if outside == 1 else 'lie'} outside [0, 1]"
    if not saw_logits:
        return f"{phrase}, by 0.01 at most"
    if outside > 1 and not negative:
        return f"{phrase}, and none is negative"
    return f"{phrase}, by 0.5 at most" if outside > 1 and not far else phrase


def _kept(batch: Batch, total: Value) -> Value:
    graph = batch.graph
    if batch.counted is None:
        return graph.cast(graph.step("Length", graph.reshape(batch.raw_scores, -1)), total.dtype)
    rows = graph.cast(graph.step("CountTrue", batch.counted, _summand(batch, total)), total.dtype)
    return (
        graph.step("Multiply", rows, np.array(batch.layout.count, total.dtype)) if batch.multiclass else rows
    )


def _summand(batch: Batch, total: Value) -> NDArray[Any]:
    """A number of the quickest dtype that counts this batch exactly."""
    if total.dtype == np.int32:  # the npu profile
        return np.zeros((), np.int32)
    return np.zeros((), np.float32 if batch.feed.bulk and not batch.feed.masking else np.float64)
