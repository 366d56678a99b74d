"""Class names from a file, and how they line up with a model's outputs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphmetrics.data.spelling import fold
from graphmetrics.data.text import INDEX_TITLES, NAME_TITLES, is_yaml, read_text, read_yaml, two_columns
from graphmetrics.model.names import in_order, parse_literal, split_names

_NUMBER_FIRST = re.compile(r'"?(\d+)(?:\.0)?"?\s*[,;:|\s]\s*(\S.*)')
_NUMBER_LAST = re.compile(r'(.*?\S)\s*[,;:|=\s]\s*"?(\d+)"?')


def read_names(source: Any) -> list[str]:
    """Names in class order, from a sequence, a mapping by index, a file, or one string with commas."""
    if not isinstance(source, str | Path):
        return _from_structure(source, "classes")
    path = Path(source)
    typed = isinstance(source, str) and ("," in source or re.fullmatch(r"\w[\w -]*", source))
    if typed and (len(str(source)) > 200 or not path.exists()):
        return [name.strip() for name in str(source).rstrip(", ").split(",")]
    if not path.is_file():
        raise ValueError(f"the class file {path} does not exist; give a file, or names separated by commas")
    if is_yaml(path):
        return _from_structure(read_yaml(path, as_text=True), path)
    text = read_text(path)
    if isinstance(literal := parse_literal(text.strip()), list | tuple | dict):
        return _from_structure(literal, path)
    if table := two_columns(path, text, INDEX_TITLES, NAME_TITLES):
        text = "\n".join(",".join(row) for row in table)
    lines = split_names(text)
    if not lines:
        raise ValueError(f"the class file {path} is empty; expected one name a line")
    return [_unquoted(name) for name in _by_number(lines, path) or lines]


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"').strip() if len(name) > 1 and name[0] == name[-1] == '"' else name


def _by_number(lines: list[str], path: Path) -> list[str] | None:
    """The names of a table such as "0,cat" or "cat,0", which may stand under a title and a header."""
    for pattern, number, name in ((_NUMBER_FIRST, 1, 2), (_NUMBER_LAST, 2, 1)):
        matches = [pattern.fullmatch(line) for line in lines]
        rows = [match for match in matches if match]
        # In "level 1", "level 2" the numbers are part of the names; two classes of ImageNet share one.
        distinct = len({row[name] for row in rows}) > 0.9 * len(rows)
        if len(rows) > 1 and 2 * len(rows) >= len(lines) and all(matches[-len(rows) :]) and distinct:
            numbers = sorted(int(row[number]) for row in rows)
            if numbers == list(range(len(rows))):
                return [row[name] for row in sorted(rows, key=lambda row: int(row[number]))]
            is_table = all(re.search(r"[,;:|\t]", row[0]) for row in rows)
            if is_table or numbers == list(range(1, len(rows) + 1)):
                raise ValueError(
                    f"{path} numbers its {len(rows)} classes from {numbers[0]} to {numbers[-1]}; "
                    f"number them from 0 to {len(rows) - 1}, or list the names alone"
                )
    return None


def _from_structure(value: Any, source: object) -> list[str]:
    if names := in_order(value):
        return names
    raise ValueError(f"{source}: expected a list of class names, or a mapping from 0, 1, ... to names")


def fit_names(names: Sequence[str], count: int, offset: int | None, source: object) -> list[str]:
    """A name for each of `count` outputs. One score has two classes, negative then positive."""
    names = list(names)
    if len(names) == max(count, 2) + 1 and fold(names[0]) in NAME_TITLES:
        names = names[1:]
    if count == 1 and len(names) in (1, 2):
        return names if len(names) == 2 else [f"not {names[0]}", names[0]]
    spare = count - len(names)
    if spare == 0:
        return names
    if offset is not None and 0 <= offset <= spare:
        unnamed = [f"(output {index})" for index in range(count)]
        return unnamed[:offset] + names + unnamed[offset + len(names) :]
    remedy = "give one name for each output, in the model's order"
    if len(names) == 1:
        remedy = f"if that is a file, check its path, and else {remedy}"
    elif spare > 0:
        remedy = (
            f"if its first {'output is' if spare == 1 else f'{spare} outputs are'} background, "
            f"shift the labels with --label-offset {spare}; "
            "if the spare outputs come last, pass --label-offset 0"
        )
    raise ValueError(
        f"the model scores {count:,} classes and {source} names {len(names):,} "
        f"({names[0]!r} to {names[-1]!r}); {remedy}"
    )
