"""The part of a report that says how its input was read, and on what evidence."""

from graphmetrics.data.dataset import ReadAs
from graphmetrics.evaluation.ledger import Book, Json

_UNRECORDED = "the state of an earlier release does not record why"


def read_as(book: Book) -> list[Json]:
    plan, known = book.plan, book.read_as
    found: ReadAs = {"task": (plan.task, _UNRECORDED)}
    found |= {what: known[what] for what in known if what.startswith("class axis")} or {
        "class axis": ("not recorded", _UNRECORDED)
    }
    scores = [_scores(book, side) for side in range(len(plan.scores))]
    if len(set(scores)) == 1:
        found["scores"] = scores[0]
    else:
        found |= {plan.of_side("scores", side): each for side, each in enumerate(scores)}
    if plan.task in ("binary", "multilabel") and set(plan.scores) != {"labels"}:
        found["threshold"] = f"{plan.threshold:g}", _UNRECORDED
    else:
        ranks = plan.task == "multiclass" and set(plan.scores) != {"labels"}
        found["threshold"] = (
            "none",
            "the top class is the prediction" if ranks else "there is nothing to decide",
        )
    if not any(what.startswith("pairing") for what in known):
        found["pairing"] = "row by row", "each sample holds its own label" if known else _UNRECORDED
    found |= {what: known[what] for what in known if not what.startswith("scores")}
    found["size scored at"] = _size(book)
    return [{"what": what, "value": value, "evidence": evidence} for what, (value, evidence) in found.items()]


def _scores(book: Book, side: int) -> tuple[str, str]:
    kind = book.plan.scores[side]
    if kind != "auto" or not book.plan.classes:
        return book.read_as.get(book.plan.of_side("scores", side), (kind, _UNRECORDED))
    if not book.weighs_scores(side):
        return "ranks", "only their order counts here"
    settled, evidence = book.kind(side)
    return (settled or "ranks"), evidence if book.ranges[side].any() else _UNRECORDED


def _size(book: Book) -> tuple[str, str]:
    if not book.plan.dense:
        return "none", "the predictions have no positions"
    if book.scored_at == "labels":
        return "the labels'", "the output has another size, and was resized to them"
    if book.scored_at == "output":
        why = "given, and the masks were resized to it" if book.read_as else _UNRECORDED
        return "the output's", why
    return "the output's", "the labels have that size too" if book.plan.labelled else "there are no labels"
