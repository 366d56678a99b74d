"""Each sample's outcome under a plan."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.plan import Plan
from graphmetrics.metrics.samples import sample_outcomes
from graphmetrics.statistics.reading import Reading
from graphmetrics.tasks.masks import Target


@dataclass(frozen=True)
class Outcomes:
    predicted: Array  # [B, positions]; for a multilabel task [B, labels * positions]
    target: Array | None
    counts: Array  # [B, classes, 4]
    ties: int
    ignored: int
    ranges: Array  # where the scores lie, if that was asked for

    @property
    def saw_logits(self) -> bool:
        return bool(self.ranges[-1])


def outcomes(plan: Plan, preds: Array, target: Target, scores: str, *, ranges: bool = False) -> Outcomes:
    """Raises ValueError for a bad batch. Without labels, only `predicted` and `ties` mean anything."""
    count, ignored = (
        1 if plan.task == "binary" else len(plan.classes),
        -1 if target.labels is None else plan.ignored,
    )
    reading = Reading(cast(Any, plan.task), count, 1, cast(Any, scores), ignore_index=ignored)
    thresholds = (0.5 if scores == "labels" else plan.threshold,)
    parts = []
    for values, labels in target.strips(preds, indices=scores == "labels"):
        if labels is None:
            ranked = plan.task == "multiclass" and scores != "labels"
            labels = np.zeros(values.shape[:1] + values.shape[1 + ranked :], np.int32)
        parts.append(sample_outcomes(reading, values, labels, thresholds=thresholds, ranges=ranges))
    rows = len(parts[0].predicted), count if plan.task == "multilabel" else 1, -1
    predicted = np.concatenate([part.predicted.reshape(rows) for part in parts], 2).reshape(rows[0], -1)
    tp, fp, fn, tn, ties, left_out, found = map(sum, list(zip(*parts, strict=True))[1:])
    counts = np.stack([tp, fp, fn, tn], axis=-1, dtype=np.int64, casting="unsafe")
    return Outcomes(predicted, target.labels, counts, ties, left_out, np.asarray(found))


def agreement(plan: Plan, baseline: Outcomes, candidate: Outcomes) -> Outcomes:
    """The candidate's outcomes, with the baseline's predictions as the labels."""
    rows = len(baseline.predicted), *[len(plan.classes)] * (plan.task == "multilabel"), -1
    target = Target(slice(None), baseline.predicted.reshape(rows))
    return outcomes(replace(plan, ignored=-1), candidate.predicted.reshape(rows), target, "labels")
