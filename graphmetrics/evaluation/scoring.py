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


def judge(
    book: Book, samples: Samples, models: Sequence[str], preds: Sequence[Array], target: Array | None
) -> Callable[[], None]:
    """Checks each model's predictions, and returns the step that counts them."""
    plan = book.plan
    judged: list[dict[str, counting.Outcomes]] = []
    for side, (model, values) in enumerate(zip(models, preds, strict=True)):
        kinds = {reading[side] for reading in book.tallies}
        if len(kinds) > 1 and counting.shows_logits(plan, values, target):
            kinds = {"logits"}
        try:
            judged.append({kind: counting.outcomes(plan, values, target, kind) for kind in kinds})
            if not kinds and not all(
                np.isfinite(each).all() for each in (values, target) if each is not None
            ):
                raise ValueError("it or its target holds NaN or an infinity")
        except ValueError as error:
            raise ValueError(f"cannot score the output {plan.output!r} of {model}: {error}") from None
    readings = {r: [own[kind] for own, kind in zip(judged, r, strict=True)] for r in product(*judged)}
    for reading, sides in readings.items():
        if sides[0].ignored:
            require_ignoring(book.suites[0])
        book.tallies[reading].require_room(samples)
    return partial(_commit, book, readings, samples, preds, target)


def _commit(
    book: Book,
    readings: dict[tuple[str, ...], list[counting.Outcomes]],
    samples: Samples,
    preds: Sequence[Array],
    target: Array | None,
) -> None:
    for suite, values in zip(book.suites, preds, strict=True):
        if suite is not None:
            suite.update(values, target)
    if book.closeness is not None:
        try:
            book.closeness.update(*(values.reshape(len(values), -1) for values in reversed(preds)))
        except ValueError:  # infinite logits are valid, and have no signal-to-noise ratio
            book.closeness = None
    book.tallies = {reading: book.tallies[reading] for reading in readings}
    for reading, models in readings.items():
        book.tallies[reading].add(
            samples, models, counting.agreement(book.plan, *models) if book.plan.compares else None
        )
