"""Outcomes sample by sample, and ratios of many sets of counts at once, for resampling and comparing."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.graphs.link import Graph
from graphmetrics.metrics.inputs import Array, as_array
from graphmetrics.metrics.pieces import Piece
from graphmetrics.metrics.tally import complain
from graphmetrics.runtime.session import shared_session
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.batch import Feed
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.programs import Form, declare_batch
from graphmetrics.statistics.reading import Reading, layout_of

_COUNTS = "tp", "fp", "fn", "tn"


class SampleOutcomes(NamedTuple):
    """The counts are float64 `[B, C]`. A binary task has two classes, negative then positive."""

    predicted: Array  # int32 [B, positions], or [B, L * positions] for a multilabel task
    kept: Array  # likewise; False where the label is ignored
    tp: Array
    fp: Array
    fn: Array
    tn: Array
    ties: int
    ignored: int


def sample_outcomes(
    reading: Reading, preds: Any, target: Any, *, thresholds: tuple[float, ...] = (0.5,)
) -> SampleOutcomes:
    """Checks the batch as `update` does. Scores are probabilities unless `reading.scores` is "logits"."""
    preds, target = as_array("preds", preds), as_array("target", target)
    form = Form(
        ((reading, layout_of(reading, preds.shape, target.shape)),), preds.dtype, target.dtype, Feed()
    )
    session = shared_session(_outcomes_graph(Decisions(reading, thresholds), form))
    good, predicted, kept, tp, fp, fn, tn, ties, ignored = session.run(
        None, {"preds": preds, "target": target}
    )
    if not good:
        complain(form, Piece(preds, target, None))
    rows = len(preds), -1
    return SampleOutcomes(
        predicted.reshape(rows), kept.reshape(rows), tp, fp, fn, tn, int(ties), int(ignored[0])
    )


def ratios(
    averaging: Averaging, name: str, tp: Array, fp: Array, fn: Array, tn: Array
) -> tuple[Array, Array]:
    """One result of the step `Ratios` for each row of `[R, C]` counts: `[R, C]` values and `[R]` averages."""
    feeds = {
        key: np.ascontiguousarray(x, np.float64) for key, x in zip(_COUNTS, (tp, fp, fn, tn), strict=True)
    }
    each, mean = shared_session(_ratios_graph(averaging, name)).run(None, feeds)
    return each, mean


@lru_cache(maxsize=64)
def _outcomes_graph(decisions: Decisions, form: Form) -> bytes:
    graph, reading = Graph(), decisions.reading
    batch = declare_batch(graph, form)[reading]
    predicted = decisions.decide(batch, logits=reading.scores == "logits")
    samples = predicted, batch.target, batch.weight(float)
    if reading.task == "multilabel":
        counts = graph.steps("LabelsByImage", *samples)
    else:
        counts = graph.steps(
            "ClassesByImage", *map(batch.by_sample, samples), np.zeros(max(decisions.count, 2))
        )
    ranked = batch.multiclass and batch.layout.preds_axis is not None
    ties = graph.step("Ties", batch.raw_scores, batch.keep) if ranked else graph.value(np.float64(0))
    ignored = graph.step("CountFalse", np.zeros(1, np.int64), batch.keep)
    outputs = {"good": batch.verdict, "predicted": predicted, "kept": batch.keep}
    return graph.serialize(outputs | counts | {"ties": ties, "ignored": ignored})


@lru_cache(maxsize=64)
def _ratios_graph(averaging: Averaging, name: str) -> bytes:
    graph = Graph()
    counts = {key: graph.input(key, np.float64, ["rows", averaging.count]) for key in _COUNTS}
    return graph.serialize(averaging.ratio(graph, name, counts))
