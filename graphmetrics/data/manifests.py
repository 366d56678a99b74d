"""CSV and TSV files with one sample a row."""

import re
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text, Values
from graphmetrics.data.dataset import INPUT_KEYS, LABEL_KEYS, PREDICTION_KEYS, Dataset
from graphmetrics.data.images import is_image_name
from graphmetrics.data.spelling import fold
from graphmetrics.data.text import HEAD_LINES, SEPARATORS, read_text, split_rows

SUFFIXES = (".csv", ".tsv", ".txt")

_KEYS = frozenset(INPUT_KEYS + LABEL_KEYS + PREDICTION_KEYS)
_CLASS_SCORE = re.compile(r"(p|proba?|probability|score|logit)s?0")


def _find_layout(path: Path, text: str) -> tuple[str, int, bool]:
    """The separator, the line on which the table starts, and whether that line is a header."""
    head = "\n".join(text.split("\n", HEAD_LINES)[:HEAD_LINES])
    found = []
    for separator in SEPARATORS + " ":
        rows = split_rows(path, head, separator)
        data = next((at for at, (_, row) in enumerate(rows) if any(map(is_image_name, row))), None)
        known = [sum(fold(cell) in _KEYS for cell in row) for _, row in rows[:data]]
        # A title may hold one such word, but not as many as the header.
        if any(known):
            at = max(range(len(known)), key=lambda at: (known[at], at))
            layout = (separator, rows[at][0], True)
        elif data is not None:
            titled = data > 0 and sum(map(bool, rows[data - 1][1])) >= max(2, sum(map(bool, rows[data][1])))
            at = data - titled
            layout = (separator, rows[at][0], titled)
        else:
            continue
        width = sum(map(bool, rows[at][1]))
        found.append(((width > 1 and separator != " ", max(known, default=0), width > 1), layout))
    if not found:
        raise ValueError(
            f"{path} is empty, or not a manifest: "
            "expected a header such as 'path,label' or 'prediction,label'"
        )
    return max(found, key=lambda entry: entry[0])[1]


def _path_and_label(row: list[str], separator: str) -> list[str]:
    """Without a header, all that follows the path is its label, or its labels; or else what comes before."""
    at = next((at for at, cell in enumerate(row) if is_image_name(cell)), 0)
    if separator == " ":  # the path may hold spaces too
        return [" ".join(row[: at + 1]), " ".join(row[at + 1 :]).strip()]
    return [row[at], ";".join(filter(None, row[at + 1 :])) or ";".join(filter(None, row[:at]))]


def open_manifest(path: Path) -> Dataset:
    text = read_text(path)
    separator, start, has_header = _find_layout(path, text)
    rows = [(line, row) for line, row in split_rows(path, text, separator) if line >= start]
    if has_header:
        header = rows[0][1]
        rows = [(line, row) for line, row in rows if row != header]
    else:
        widths = {sum(map(bool, row)) for _, row in rows}
        if separator != " " and len(widths) == 1 and min(widths) > 2:
            raise ValueError(
                f"{path} has {min(widths)} columns and no header, so any may hold the labels; add one "
                "such as 'path,label,fold'. Several labels go in one cell, as cat|dog"
            )
        header = ["path", "label"][: max(len(row) for _, row in rows)]
        rows = [(line, _path_and_label(row, separator)[: len(header)]) for line, row in rows]
    if not rows:
        raise ValueError(f"the data set {path} is empty: it has a header and no rows")
    for line, row in rows:
        if any(row[len(header) :]):
            raise ValueError(
                f"{path}, line {line}: {len(row)} cells under a header of {len(header)}; "
                f"put quotes around a cell that holds {separator!r}"
            )

    columns: dict[str, Column] = {}
    for at, name in enumerate(header):
        cells = [row[at] if at < len(row) else "" for _, row in rows]
        if not name:
            continue
        if name in columns:
            raise ValueError(f"{path}, line {start}: two columns are named {name!r}; rename one")
        source = f"{path}:{name}"
        if is_image_name(next(filter(None, cells), "")):
            columns[name] = Files(source, path.parent, [cell.replace("\\", "/") for cell in cells])
        else:
            columns[name] = Text(source, cells)
    pictured = {name for name, column in columns.items() if isinstance(column, Files)}
    if pictured and {"x", "y"} <= columns.keys() - pictured:
        del columns["x"], columns["y"]  # beside images these are coordinates, not the input and the label
    if scores := _class_scores(columns):
        columns.setdefault("scores", Values(f"{path}:scores", np.stack(scores, axis=1)))
    dataset = Dataset(str(path), columns, lines=[line for line, _ in rows])
    _refuse_second_labels(dataset)
    return dataset


def _class_scores(columns: dict[str, Column]) -> list[Array]:
    """The cells of columns such as prob_0, prob_1, ..., in class order."""
    by_name = {fold(name): column for name, column in columns.items()}
    prefix = next((name[:-1] for name in by_name if _CLASS_SCORE.fullmatch(name)), None)
    found = takewhile(lambda name: name in by_name, (f"{prefix}{at}" for at in count()))
    scores = [by_name[name].read(0, len(by_name[name])) for name in found]
    return scores if len(scores) > 1 else []


def _refuse_second_labels(dataset: Dataset) -> None:
    """One row for each label of an image would score the image twice, and wrongly at least once."""
    paths, labels = dataset.find(*INPUT_KEYS), dataset.find(*LABEL_KEYS)
    if not isinstance(paths, Files) or not isinstance(labels, Text):
        return
    seen: dict[str, str] = {}
    for row, (name, label) in enumerate(zip(paths.values, labels.values, strict=True)):
        if name and seen.setdefault(name, label) != label:
            raise ValueError(
                f"{dataset.where(row)}: it is labelled {label!r} here and {seen[name]!r} above; "
                f"give several labels in one cell, as {seen[name] + '|' + label!r}"
            )
