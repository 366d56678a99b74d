"""Scores one output of a batch in two steps, so that a bad batch is refused before anything is counted."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation import counting
from graphmetrics.evaluation.ledger import Book
from graphmetrics.evaluation.suites import require_ignoring
from graphmetrics.evaluation.tally import Samples
from graphmetrics.tasks.masks import Target

Judged = dict[str, counting.Outcomes]  # one model's, for each kind that its scores may still be


def judge(
    book: Book, samples: Samples, models: Sequence[str], preds: Sequence[Array], target: Target
) -> Callable[[], None]:
    """Checks each model's predictions, and returns the step that counts them."""
    plan = book.plan
    book.require_size(target.scored_at)
    judged: list[Judged] = []
    for side, (model, values) in enumerate(zip(models, preds, strict=True)):
        try:
            judged.append(_judge_one(book, side, values, target))
        except ValueError as error:
            raise ValueError(f"cannot score the output {plan.output!r} of {model}: {error}") from None
    for tally in book.tallies.values():
        tally.require_room(samples)
    if any(each.ignored for each in judged[0].values()):
        require_ignoring(book.suites[0])
    return partial(_commit, book, judged, samples, preds, target)


def _judge_one(book: Book, side: int, values: Array, target: Target) -> Judged:
    kinds, judged = {reading[side] for reading in book.tallies}, Judged()
    if not kinds and not all(
        np.isfinite(x).all() for x in (values[target.rows], target.labels) if x is not None
    ):
        raise ValueError("it or its target holds NaN or an infinity")
    for kind in sorted(kinds):  # logits first, which may rule out the other
        ranges = book.weighs_scores(side) and not judged
        judged[kind] = counting.outcomes(book.plan, values, target, kind, ranges=ranges)
        if judged[kind].saw_logits:
            break
    return judged


def _commit(
    book: Book, judged: list[Judged], samples: Samples, preds: Sequence[Array], target: Target
) -> None:
    plan = book.plan
    book.scored_at = book.scored_at or target.scored_at
    for side, (values, each) in enumerate(zip(preds, judged, strict=True)):
        first = next(iter(each.values()), None)
        if first is not None:
            book.ranges[side] += first.ranges
        _update_suite(book, side, values, first, target)
    if book.closeness is not None:
        rows = [values[target.rows].reshape(len(samples.identities), -1) for values in reversed(preds)]
        if all(np.isfinite(each).all() for each in rows):
            book.closeness.update(*rows)
        else:  # infinite logits are valid, and have no signal-to-noise ratio
            book.closeness = None
    book.tallies = {reading: book.tallies[reading] for reading in product(*judged) if reading in book.tallies}
    for reading, tally in book.tallies.items():
        models = [own[kind] for own, kind in zip(judged, reading, strict=True)]
        tally.add(samples, models, counting.agreement(plan, *models) if plan.compares else None)


def _update_suite(
    book: Book, side: int, values: Array, found: counting.Outcomes | None, target: Target
) -> None:
    suite, indices = book.suites[side], book.plan.scores[side] == "labels"
    if suite is None:
        return
    if target.centres is None or target.labels is None:
        suite.update(values[target.rows], target.labels)
        return
    for needs, members in book.suite_by_needs(side).items():
        if needs == "top class" and found is not None:
            labels = target.labels.reshape(len(found.predicted), -1, found.predicted.shape[1])  # or one-hot
            members.update(found.predicted[:, None], labels)
        else:
            for strip in target.strips(values, indices=indices, whole=needs == "image"):
                members.update(*strip)
