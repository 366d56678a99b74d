"""Scores that only a whole run shows to be probabilities or logits are counted as both until then."""

from collections.abc import Sequence

import numpy as np

from graphmetrics.statistics.score_kind import kind_of
from graphmetrics.tasks.rows import Arrays, Totals
from graphmetrics.tasks.task import UNRECORDED, summed


def still_open(strips: Sequence[Arrays]) -> list[str]:
    counted = all(any(name.startswith("probabilities.") for name in each) for each in strips)
    saw_logits = any("ranges" in each and each["ranges"][-1] for each in strips)
    return ["probabilities", "logits"] if counted and not saw_logits else ["logits"]


def joined(strips: Sequence[Arrays], kind: str, labels: int | None) -> Arrays:
    """The results of whole samples under one kind. `labels` is their number in a multilabel task."""
    other = "logits." if kind == "probabilities" else "probabilities."
    own = [{n.removeprefix(f"{kind}."): each[n] for n in each if not n.startswith(other)} for each in strips]
    shape = (len(own[0]["predicted"]), -1) if labels is None else (len(own[0]["predicted"]), labels, -1)
    predicted = [each.pop("predicted").reshape(shape) for each in own]
    return summed(own) | {"predicted": predicted[0] if len(own) == 1 else np.concatenate(predicted, -1)}


def judged(totals: Totals, side: int, classes: int | None) -> tuple[str | None, str]:
    """A model's kind, and why; None where both fit. `classes` is their number in a multiclass task."""
    ranges = totals.sums.get(f"{side}.ranges", np.zeros(6, np.int64))
    saw_logits = bool(ranges[-1]) if classes else totals.reading[side] == "logits"
    kind, evidence = kind_of(ranges[:-1], saw_logits, classes or 1)
    return kind, evidence if ranges.any() or kind is None else UNRECORDED
