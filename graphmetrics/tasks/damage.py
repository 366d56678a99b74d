"""How far one model's predictions lie from another's, with no labels: the forms of `Task.damage`."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.data.columns import Array
from graphmetrics.graphs import PROBABILITY_RANGE
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.session import shared_session

_HALF_A_STEP = 2.0**-9  # of probabilities in 8 bits
_MOST_BOXES = 100


def relative_error(baseline: Array, candidate: Array) -> Array:
    return _run(
        lambda graph, *both: graph.step("RelativeError", *both),
        np.float64,
        baseline.ravel(),
        candidate.ravel(),
    )


def class_damage(
    baseline: Array, candidate: Array, scores: Sequence[str], task: str, threshold: float
) -> Array:
    """The KL divergence of a sample or a pixel; labels add theirs up. Of decisions, the share changed."""
    both, (low, high) = [baseline, candidate], PROBABILITY_RANGE
    shown = "probabilities" if low <= baseline.min() and baseline.max() <= high else "logits"
    kinds = tuple(shown if kind == "auto" else kind for kind in scores)
    if "labels" in kinds:
        for at, (kind, values) in enumerate(zip(kinds, both, strict=True)):
            edge = np.log(threshold / (1 - threshold)) if kind == "logits" else threshold
            if kind != "labels":
                both[at] = values.argmax(1) if task == "multiclass" else values > edge
        return np.array([len(baseline) * np.mean(both[0] != both[1]), len(baseline)])

    def link(graph: Graph, *values: Value) -> Value:
        squash, least = (
            "Softmax" if task == "multiclass" else "Sigmoid",
            _HALF_A_STEP * ("probabilities" in kinds),
        )
        shares = [
            graph.step(squash, x) if kind == "logits" else x for kind, x in zip(kinds, values, strict=True)
        ]
        shares = [x if task == "multiclass" else graph.step("WithComplement", x) for x in shares]
        return graph.step("Divergence", *shares, np.float64(least or 1e-30))

    both = [x.reshape(len(x), 1 if task == "binary" else x.shape[1], -1) for x in both]
    return np.array([len(baseline) * _run(link, np.float64, *both), len(baseline)])


def detection_error(baseline: Array, candidate: Array) -> Array:
    """Of proposals, as `Detector.proposals` gives them, or else of each image's best detections."""
    step, both = "ProposalError", [baseline, candidate]
    if baseline.dtype.names:
        step, both = "DetectionError", [each[:, :_MOST_BOXES] for each in both]
        both = [
            np.dstack([x["boxes"], x["scores"] * (x["labels"] >= 0), x["labels"]]).swapaxes(1, 2)
            for x in both
        ]
    return _run(lambda graph, *values: graph.step(step, *values), np.float32, *both)


def _run(link: Callable[..., Value], dtype: DTypeLike, *arrays: Array) -> Array:
    graph, feed = Graph(), {f"x{at}": np.ascontiguousarray(each, dtype) for at, each in enumerate(arrays)}
    damage = link(graph, *(graph.input(name, dtype, [None] * each.ndim) for name, each in feed.items()))
    return np.array(shared_session(graph.serialize({"damage": damage})).run(None, feed)[0], np.float64)
