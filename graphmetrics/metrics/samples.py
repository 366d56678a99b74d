"""Outcomes sample by sample, and ratios of many sets of counts at once, for resampling and comparing."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.accumulator.arrays import Array, as_array
from graphmetrics.accumulator.updater import complain
from graphmetrics.graphs.link import Graph
from graphmetrics.runtime.session import shared_session
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.programs import Form, form_of
from graphmetrics.statistics.reading import Reading, layout_of
from graphmetrics.statistics.score_kind import RANGES_SHAPE, count_ranges

_COUNTS = "tp", "fp", "fn", "tn"
_PIECE = 2**17
TP, FP, FN, TN = range(4)
RATIOS = "precision", "recall", "f1", "iou"


class SampleOutcomes(NamedTuple):
    """The counts are float64 `[B, C]`. A binary task has two classes, negative then positive."""

    predicted: Array  # int32 [B, positions], or [B, L * positions] for a multilabel task
    tp: Array
    fp: Array
    fn: Array
    tn: Array
    ties: int
    ignored: int
    ranges: Array  # those of `count_ranges`, then a count that is not 0 if a score is no probability


def sample_outcomes(
    reading: Reading, preds: Any, target: Any, *, thresholds: tuple[float, ...] = (0.5,), ranges: bool = False
) -> SampleOutcomes:
    """Checks the batch as `update` does. Scores are probabilities unless `reading.scores` is "logits"."""
    preds, target = as_array("preds", preds), as_array("target", target)
    layout = layout_of(reading, preds.shape, target.shape)
    planar = layout.spatial and (layout.preds_axis, layout.target_axis) == (1, None)
    if not planar or preds.size < 2 * _PIECE:
        return _outcomes(reading, preds, target, thresholds, ranges)
    # The scores are passed over several times, which is quicker in pieces that stay in the cache.
    preds, target = preds.reshape(*preds.shape[:2], -1), target.reshape(len(target), -1)
    cuts = min(preds.size // _PIECE, target.shape[1] // 2) or 1
    pieces = zip(np.array_split(preds, cuts, 2), np.array_split(target, cuts, 1), strict=True)
    parts = (
        _outcomes(reading, np.ascontiguousarray(p), np.ascontiguousarray(t), thresholds, ranges)
        for p, t in pieces
    )
    predicted, *counts = zip(*parts, strict=True)
    return SampleOutcomes._make([np.concatenate(predicted, axis=1), *map(sum, counts)])


def _outcomes(
    reading: Reading, preds: Array, target: Array, thresholds: tuple[float, ...], ranges: bool
) -> SampleOutcomes:
    form = form_of([Decisions(reading)], {"preds": preds, "target": target})
    session = shared_session(_outcomes_graph(Decisions(reading, thresholds), form, ranges))
    good, predicted, tp, fp, fn, tn, ties, ignored, found = session.run(
        None, {"preds": preds, "target": target}
    )
    if not good:
        complain(form, {"preds": preds, "target": target})
    return SampleOutcomes(
        predicted.reshape(len(preds), -1), tp, fp, fn, tn, int(ties), int(ignored[0]), found
    )


def ratios(counts: Array, task: str, left_out: int | None, *, means: bool) -> dict[str, Array]:
    """From `[R, C, 4]` counts: each class's ratios `[R, C]`, or the accuracy and the macro means `[R]`."""
    averaging = Averaging(
        counts.shape[1], "macro", task != "multilabel", () if left_out is None else (left_out,)
    )
    session = shared_session(_ratios_graph(averaging, means))
    feeds = {name: np.ascontiguousarray(counts[..., at], np.float64) for at, name in enumerate(_COUNTS)}
    return {
        port.name: value for port, value in zip(session.get_outputs(), session.run(None, feeds), strict=True)
    }


@lru_cache(maxsize=64)
def _outcomes_graph(decisions: Decisions, form: Form, ranges: bool) -> bytes:
    graph, reading = Graph(), decisions.reading
    batch = form.link(graph).batches[reading]
    predicted = decisions.decide(batch, logits=reading.scores == "logits")
    samples = predicted, batch.target, batch.weight(float)
    if reading.task == "multilabel":
        counts = graph.steps("LabelsByImage", *map(batch.as_planes, samples))
    else:
        counts = graph.steps(
            "ClassesByImage", *map(batch.by_sample, samples), np.zeros(max(decisions.count, 2))
        )
    ranked = batch.multiclass and batch.layout.preds_axis is not None
    ties = graph.step("Ties", batch.raw_scores, batch.keep) if ranked else graph.value(np.float64(0))
    ignored = graph.step("CountFalse", np.zeros(1, np.int64), batch.keep)
    zeros = np.zeros(RANGES_SHAPE[0] + 1, np.int64)
    found = graph.value(zeros)
    if ranges:
        found = graph.concatenate(
            count_ranges(batch, zeros[:-1]), graph.step("SawLogits", zeros[-1:], batch.counted_scores)
        )
    outputs = {"good": batch.verdict, "predicted": predicted}
    return graph.serialize(outputs | counts | {"ties": ties, "ignored": ignored, "ranges": found})


@lru_cache(maxsize=64)
def _ratios_graph(averaging: Averaging, means: bool) -> bytes:
    graph = Graph()
    counts = {key: graph.input(key, np.float64, ["rows", averaging.count]) for key in _COUNTS}
    found = {name: averaging.ratio(graph, "fbeta" if name == "f1" else name, counts) for name in RATIOS}
    if not means:
        return graph.serialize({name: found[name]["each"] for name in RATIOS})
    accuracy = replace(averaging, average="micro", pool_all=True).ratio(graph, "accuracy", counts)["mean"]
    return graph.serialize({"accuracy": accuracy} | {f"{name}_macro": found[name]["mean"] for name in RATIOS})
