"""Each sample's outcome under a plan."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.plan import Plan
from graphmetrics.graphs import PROBABILITY_RANGE
from graphmetrics.metrics.samples import sample_outcomes
from graphmetrics.statistics.reading import Reading


@dataclass(frozen=True)
class Outcomes:
    predicted: Array  # [B, positions]; for a multilabel task [B, labels * positions]
    target: Array
    counts: Array  # [B, classes, 4]
    ties: int
    ignored: int


def outcomes(plan: Plan, preds: Array, target: Array | None, scores: str) -> Outcomes:
    """Raises ValueError for a bad batch. Without a target, only `predicted` and `ties` mean anything."""
    if target is None:
        ranked = plan.task == "multiclass" and scores != "labels"
        target = np.zeros(preds.shape[:1] + preds.shape[1 + ranked :], np.int32)
        plan = replace(plan, ignored=-1)
    count = 1 if plan.task == "binary" else len(plan.classes)
    reading = Reading(cast(Any, plan.task), count, 1, cast(Any, scores), ignore_index=plan.ignored)
    found = sample_outcomes(
        reading, preds, target, thresholds=(0.5 if scores == "labels" else plan.threshold,)
    )
    counts = np.stack([found.tp, found.fp, found.fn, found.tn], axis=-1, dtype=np.int64, casting="unsafe")
    return Outcomes(found.predicted, target, counts, found.ties, found.ignored)


def agreement(plan: Plan, baseline: Outcomes, candidate: Outcomes) -> Outcomes:
    """The candidate's outcomes, with the baseline's predictions as the labels."""
    rows = len(baseline.predicted), *[len(plan.classes)] * (plan.task == "multilabel"), -1
    return outcomes(
        replace(plan, ignored=-1),
        candidate.predicted.reshape(rows),
        baseline.predicted.reshape(rows),
        "labels",
    )


def shows_logits(plan: Plan, preds: Array, target: Array | None) -> bool:
    """Whether a score that counts lies outside the range of probabilities, as the metrics judge it."""
    low, high = np.array(PROBABILITY_RANGE, np.float64 if preds.dtype == np.float64 else np.float32)
    outside = (preds < low) | (preds > high)
    return bool((outside if target is None else outside & (target != plan.ignored)).any())
