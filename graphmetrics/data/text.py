"""Text files that people type, or save from a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from graphmetrics.data.spelling import fold

SEPARATORS = ",\t;|"
HEAD_LINES = 50  # a header is looked for among these

NAME_TITLES = "name", "names", "classname", "classnames", "displayname", "class", "classes", "label", "labels"
INDEX_TITLES = "index", "idx", "id", "classid", "classindex"

_EXPONENT_FORM = re.compile(r"-?\d\.\d+e\+\d\d")
# Between tabs, a cell that is quoted whole (1), or else one whose quotes are part of its text.
_OPENS_QUOTES = re.compile(
    r'(?<![^\t\n])(?:("(?:[^"\t]|"")*(?:" *(?![^\t\n])|\Z)|"(?:[^"\n]|"")*"(?![^\t\n]))|"[^\t\n]*)'
)

Row = tuple[int, list[str]]  # a line's number, and its cells


def read_pieces(path: Path) -> Iterator[str]:
    """A file's text in pieces of whole lines. The first is its head."""
    with suppress(UnicodeDecodeError), path.open(encoding="utf-8-sig") as file:
        piece = "".join(islice(file, HEAD_LINES))
        size = min(max(len(piece) * 8, 1 << 16), 1 << 22)
        while "\0" not in piece:
            yield piece
            if not (piece := file.read(size) + file.readline()):
                return
    raise ValueError(f'{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")')


def read_text(path: Path) -> str:
    return "".join(read_pieces(path))


def split_rows(path: Path, text: str, separator: str) -> list[Row]:
    """The rows that hold anything, each with its line number. Cells are stripped."""
    return split_piece(path, iter([text]), separator, 0)[0]


def split_piece(path: Path, pieces: Iterator[str], separator: str, done: int) -> tuple[list[Row], int]:
    """Those of the next piece, and of more if it ends inside quotes. Also gives the new count of lines."""
    lines: list[str] = []

    def unfold(piece: str) -> list[str]:
        if separator == "\t" and '"' in piece:
            piece = _OPENS_QUOTES.sub(
                lambda cell: cell[1] or '"{}"'.format(cell[0].replace('"', '""')), piece
            )
        lines.extend(own := io.StringIO(piece).readlines())
        return own

    reader = csv.reader(chain.from_iterable(map(unfold, pieces)), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            if separator == "\t" and "\n" in "".join(row) and any({"\n", "\t"} <= {*cell} for cell in row):
                raise csv.Error("a cell runs on over other rows")
            if any(row := [*map(str.strip, row)]):
                rows.append((done + reader.line_num, row))
            if reader.line_num == len(lines):
                break
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {done + reader.line_num}: {error}; look for a quote that is not closed"
        ) from None
    return rows, done + len(lines)


def titled_rows(path: Path, text: str, *wanted: Sequence[str]) -> list[dict[str, str]] | None:
    """Cells by folded title, under a header that has one of each set of titles; None if there is none."""
    for separator in (separator for separator in (*SEPARATORS, " ") if separator in text):
        rows = [row for _, row in split_rows(path, text.lstrip("# "), separator)]
        for at, row in enumerate(rows[:HEAD_LINES]):
            titles = [fold(cell) for cell in row]
            if separator == " " and any(len(below) != len(row) for below in rows[at:]):
                continue  # these are words, not cells
            if all(set(keys) & set(titles) for keys in wanted):
                padded = (below + [""] * len(row) for below in rows[at + 1 :] if below != row)
                return [dict(zip(titles, below, strict=False)) for below in padded]
    return None


def cell_under(row: dict[str, str], titles: Sequence[str]) -> str:
    return next((row[title] for title in titles if title in row), "")


def two_columns(path: Path, text: str, first: Sequence[str], second: Sequence[str]) -> list[list[str]]:
    rows = titled_rows(path, text, first, second) or ()
    return [[cell_under(row, first), cell_under(row, second)] for row in rows]


def is_yaml(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() in (".json", ".yaml", ".yml")


def read_yaml(path: Path, *, as_text: bool = False, text_under: Sequence[str] = ()) -> Any:
    """YAML or JSON. Values stay as typed with `as_text`, or under those keys: "no" is then not False."""
    import yaml

    def keep_as_typed(node: Any) -> None:
        inner = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            inner = [each for each in chain(*node.value) if not each.tag.endswith((":null", ":merge"))]
        for each in inner:
            if isinstance(each, yaml.ScalarNode):
                each.tag = "tag:yaml.org,2002:str"

    class Loader(yaml.BaseLoader if as_text else yaml.SafeLoader):  # type: ignore[misc]
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = [key.value for key, _ in node.value if isinstance(key.value, str)]
            if len(set(keys)) < len(keys):
                twice = next(key for key in keys if keys.count(key) > 1)
                raise yaml.YAMLError(f"the key {twice!r} is given twice{node.start_mark}")
            for key, value in node.value:
                if key.value in text_under:
                    keep_as_typed(value)
            return super().construct_mapping(node, deep)

    text = read_text(path)
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text)
        return yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot parse {path}: {error}") from None


def as_integer(cell: object) -> int | None:
    """The whole number in a cell, also as pandas ("3.0") and numpy ("3.0e+00") write it; else None."""
    text = str(cell).strip()
    whole, _, fraction = (str(float(text)) if _EXPONENT_FORM.fullmatch(text) else text).partition(".")
    digits = whole[1:] if whole.startswith(("-", "+")) else whole
    return int(whole) if digits.isdecimal() and len(digits) < 19 and not fraction.strip("0") else None
