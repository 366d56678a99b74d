"""Which column of a file holds saved predictions, and what its cells are."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, filterfalse
from typing import TypeGuard

import numpy as np

from graphmetrics.data.columns import Column, Files, Text, Values
from graphmetrics.data.dataset import DECISION_KEYS, LABEL_KEYS, SCORE_KEYS, Dataset
from graphmetrics.data.labels import Labeller
from graphmetrics.data.numbers import as_numbers, is_number
from graphmetrics.data.spelling import fold, is_missing
from graphmetrics.data.text import as_integer

_SCORE = r"(?:p|proba?|probability|score|logit)s?"
_TITLES = re.compile(rf"(?i)({_SCORE}(?:[\W_]+|(?=\d)))()?.*?(\W*)|()().+?([\W_]+{_SCORE})")
_ROW = re.compile(r"[\[(]?\s*([-+.\de]+[\s,;|]+)+[-+.\de]+\s*[\])]?")


class ClassScores(Text):
    """A column for each class, side by side. `names` are the classes, unless their headers only count."""

    names: list[str] | None = None


def is_written(column: Column | None) -> TypeGuard[Text]:
    """Whether its cells are the values as text, and not the names of files that hold them."""
    return isinstance(column, Text) and not isinstance(column, Files)


def find_predictions(
    file: Dataset, classes: Sequence[str] | None, labels: Column | None, truths: Sequence[Column]
) -> Column | None:
    """Beside predicted classes a score is the confidence in them, so they come first.

    `truths` are the file's columns that are known to hold the labels.
    """
    found = file.find_all(*DECISION_KEYS)
    if not found:
        found = [*class_scores(file, classes, labels)] or file.find_all(*SCORE_KEYS)
        # Logits and their probabilities are the same predictions.
        logits = [column for column in found if "logit" in _title(column)]
        if len(found) == 2 and len(logits) == 1 and any(map(holds_probabilities, found)):
            return logits[0]
        # In `label,score`, the score may be the positive class's, or the confidence in `label`.
        if found and found[0].row_size == 1:
            found += [c for c in file.find_all("label", "class", "classname", "classid") if c not in truths]
    if len(found) > 1:
        raise ValueError(f"the predictions may be {found[0].source} or {found[1].source}; give one of these")
    return found[0] if found else None


def _title(column: Column) -> str:
    return re.split(r"[:']", column.source.rstrip("'"))[-1].lower()


def holds_probabilities(column: Column) -> bool:
    """Whether its header, or its array's name, says so."""
    return bool(re.search(r"(?<![a-z])(proba?s?|probabilit(y|ies))(?![a-z])", _title(column)))


def require_positive(column: Column, labeller: Labeller) -> None:
    """A lone score is the positive class's, so its header must not name the other, as prob_0 does."""
    title = _title(column)
    match = _TITLES.fullmatch(title)
    name = title[len(match[1] or "") : len(title) - len(match[3] or match[6] or "")] if match else title
    negative, positive = labeller.names
    meant = {fold(label): target for label, target in labeller.mapping.items()}.get(fold(name), name)
    if title.isdecimal() or fold(meant) not in ("0", fold(negative)):
        return
    swaps = [f"--classes '{positive},{negative}'"] * labeller.named
    swaps += ["--label-map 0=1,1=0"] * (not labeller.by_name or name == "0")
    raise ValueError(
        f"{column.source} is named after the class {negative!r}, and a lone score is read as that of "
        f"{positive!r}; make {negative!r} the positive class with {' '.join(swaps)}, "
        f"or rename the column if it does score {positive!r}"
    )


def class_scores(
    file: Dataset, classes: Sequence[str] | None, labels: Column | None, pattern: str | None = None
) -> list[Column]:
    """Each set of columns whose headers differ in a class alone, as prob_cat and prob_dog do."""
    numeric = {
        title: column
        for title, column in file.columns.items()
        if is_written(column) and is_number(column.cells[0])
        if fold(title) not in LABEL_KEYS and column is not labels
    }
    used = sorted(labels.distinct) if is_written(labels) else []
    known = [name for name in classes or used if name and as_integer(name) is None]
    matches = (_TITLES.fullmatch(title) for title in numeric)
    patterns = {(match[1] or "", match[3] or match[6] or "") for match in matches if match}
    # Without another column of labels, one named by its class alone marks the labels.
    for title, name in ((title, name) for title in numeric for name in known[:1]):
        before, found, after = title.lower().partition(name.lower())
        patterns |= {(before, after)} if found and (before or after or labels is not None) else set()
    patterns |= {("", "")} if {"0", "1"} <= numeric.keys() else set()  # as pandas heads an array's columns
    sets: list[Column] = []
    chosen = [pattern.split("*", 1)] if pattern else patterns
    for before, after in sorted({(before.lower(), after.lower()) for before, after in chosen}):
        members = {
            title[len(before) : len(title) - len(after)]: column
            for title, column in numeric.items()
            if title.lower().startswith(before) and title.lower().endswith(after)
        }
        source = f"{file.source}:{before}*{after}"
        if (scores := _side_by_side(source, members, classes, known, bare=not before + after)) is not None:
            sets.append(scores)
    return sets


def _side_by_side(
    source: str, members: dict[str, Text], classes: Sequence[str] | None, known: list[str], *, bare: bool
) -> ClassScores | None:
    if bare and {"0", "1"} <= members.keys():
        members = {name: column for name, column in members.items() if name.isdecimal()}
    by_name = {fold(name): name for name in members}
    by_index = {as_integer(name): name for name in members}
    has_known = all(fold(name) in by_name for name in classes or known)
    if counts := len(members) > 1 and by_index.keys() == set(range(len(members))):
        names = [by_index[index] for index in range(len(members))]
    elif classes:
        fits = has_known and (bare or len(classes) == len(members))
        names = [by_name[fold(name)] for name in classes if fits]
    else:
        names = [
            name
            for name in members
            if not bare or as_integer(members[name].cells[0]) is None or fold(name) in map(fold, known)
        ]
    if len(names) < 2:
        return None
    first, rows = members[names[0]], zip(*(members[name].cells for name in names), strict=True)
    scores = ClassScores(source, chain.from_iterable(rows), first.table, first.separator, len(names))
    scores.names = None if counts else names
    if counts or classes or (known and has_known and (not bare or len(known) == len(names))):
        return scores
    # Else score_old and score_new would be two classes.
    try:
        sums = as_numbers(
            Text(source, scores.read(0, 100).flat, first.table, first.separator, len(names)), None
        ).sum(1)
    except ValueError:
        return None
    return scores if np.allclose(sums, 1, atol=0.02) else None


def as_values(column: Column, decimal: str | None, *, real: bool) -> Column:
    """A table's column as class indices, scores or rows of scores, unless it holds names or lists of them."""
    if not is_written(column):
        return column
    if (rows := as_rows(column, real=real)) is not column:
        return rows
    texts = column.cells
    fractions = (
        is_number(text) and as_integer(text) is None and not is_missing(text) for text in _once(texts)
    )
    if real or any(fractions):
        return Values(column.source, as_numbers(column, decimal))
    if None not in (integers := {text: as_integer(text) for text in column.distinct}).values():
        return Values(column.source, np.fromiter(map(integers.get, texts), np.int64).reshape(column.shape))
    if column.row_size > 1 or all(map(is_number, column.distinct - {""})):
        return Values(column.source, as_numbers(column, decimal))
    return column


def _once(texts: Iterable[str]) -> Iterator[str]:
    seen: set[str] = set()
    for text in filterfalse(seen.__contains__, texts):
        seen.add(text)
        yield text


def as_rows(column: Column, *, real: bool = False) -> Column:
    """Cells such as "0 1 0" or "[0.1, 0.9]" throughout are rows of marks or scores, not of indices."""
    if (
        not is_written(column)
        or column.row_size > 1
        or not all(_ROW.fullmatch(cell) for cell in column.cells)
    ):
        return column
    if all(map(is_number, column.cells)):  # 0,5
        return column
    rows = [re.findall(r"[-+.\de]+", cell) for cell in column.cells]
    try:
        values = np.array(rows, np.float64)
    except ValueError:
        return column
    if np.isin(values, (0, 1)).all():
        return Values(column.source, values.astype(np.int32))
    return Values(column.source, values) if real or (values % 1).any() else column
