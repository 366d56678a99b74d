"""What one model or two say at each position of some sequences, and the figures that those add up to."""

from functools import cache
from math import log

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.session import shared_session
from graphmetrics.runtime.steps import run_graph
from graphmetrics.statistics.language import divergence, surprise
from graphmetrics.tasks.rows import Arrays

TAILS = {"kl_divergence_p99": 0.99, "kl_divergence_p99_9": 0.999}

# The divergences are counted in 50 bins a decade, from 1e-8 to 1e3.
_BINS, _GRID = 551, (np.float64(1e-8), np.float64(log(10) / 50))
_SUMS = "tokens", "kl", "same", "loss"  # a row's first entries; the bins follow
_PIECE = 1 << 17  # scores a run, which stay in the CPU's cache


def measure(preds: list[Array], tokens: Array, scores: tuple[str, ...]) -> dict[str, Array]:
    """Each `[B, T]`: the models' "loss0" and "top0", and so on, and of two models the "kl"."""
    session, step = shared_session(_measuring(scores)), max(1, _PIECE // preds[0].shape[2])
    where = np.flatnonzero(tokens >= 0)
    found = {port.name: np.zeros(tokens.shape) for port in session.get_outputs()}
    for start in range(0, len(where), step):
        at = np.unravel_index(where[start : start + step], tokens.shape)
        feed = {f"scores{side}": each[at].astype(np.float32, copy=False) for side, each in enumerate(preds)}
        results = session.run(None, feed | {"tokens": tokens[at].astype(np.int32)[:, None]})
        for whole, part in zip(found.values(), results, strict=True):
            whole[at] = part.ravel()
    return found


@cache
def _measuring(scores: tuple[str, ...]) -> bytes:
    graph, found, logits = Graph(), dict[str, Value](), []
    tokens = graph.input("tokens", np.int32, ["positions", 1])
    for side, kind in enumerate(scores):
        given = graph.input(f"scores{side}", np.float32, ["positions", "vocabulary"])
        logits.append(graph.step("LogOfShares", given) if kind == "probabilities" else given)
        found |= {f"loss{side}": surprise(graph, logits[-1], tokens), f"top{side}": graph.step("Top1", given)}
    return graph.serialize(found | ({"kl": divergence(graph, *logits)} if len(logits) == 2 else {}))


def rows(measured: Arrays, scored: Array) -> Array:
    """A row for each sequence, from what `measure` gave for two models."""
    feed = {**measured, "tokens": scored.astype(float), "empty": np.zeros((len(scored), _BINS))}
    found: Array = shared_session(_summing(tuple(feed))).run(None, feed)[0]
    return found


@cache
def _summing(names: tuple[str, ...]) -> bytes:
    graph = Graph()
    given = {name: graph.input(name, float, [None, None]) for name in names}
    same = graph.cast(graph.step("Matches", given["top0"], given["top1"]), float)
    worse = graph.step("Add", given["loss1"], graph.step("Multiply", given["loss0"], np.float64(-1)))
    terms = given["tokens"], given["kl"], graph.step("Multiply", same, given["tokens"]), worse
    sums = (graph.reshape(graph.step("Total", each), -1, 1) for each in terms)
    bins = graph.step("LogHistogram", given["kl"], given["tokens"], given["empty"], *_GRID)
    return graph.serialize({"rows": graph.concatenate(*sums, bins, axis=1)})


def figures(sums: Array) -> Arrays:
    """From sums of `rows`."""
    parts = *sums[:, : len(_SUMS)].T, sums[:, len(_SUMS) :]
    return run_graph(_summary(), dict(zip((*_SUMS, "bins"), map(np.ascontiguousarray, parts), strict=True)))


@cache
def _summary() -> bytes:
    graph = Graph()
    sums, bins = (
        {name: graph.input(name, float, [None]) for name in _SUMS},
        graph.input("bins", float, ["rows", _BINS]),
    )

    def mean(name: str) -> Value:
        return graph.step("Mean", sums[name], sums["tokens"])

    return graph.serialize(
        {
            "kl_divergence": mean("kl"),
            **{name: graph.step("LogQuantile", bins, np.float64(q), *_GRID) for name, q in TAILS.items()},
            "perplexity_ratio": graph.step("Exponential", mean("loss")),
            "agreement": mean("same"),
        }
    )
