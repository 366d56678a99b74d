"""Finds the table in a CSV, TSV or JSON Lines file: its separator, its header and its rows."""

import json
import re
from collections import Counter
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from graphmetrics.data.images import is_image_name
from graphmetrics.data.numbers import is_number
from graphmetrics.data.sheets import Sheet
from graphmetrics.data.spelling import fold
from graphmetrics.data.text import SEPARATORS, Row, read_pieces, read_text, split_piece, split_rows

JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES)

_NO_SEPARATOR = "\x1f"
_MOST_TITLES = 10
_BLANKS = " \t\v\f\x1c\x1d\x1e\x1f"  # what `strip` takes off, of ASCII


class Table(NamedTuple):
    header: list[str] | None
    rows: Sheet
    separator: str = ""


def read_table(path: Path, titles: Collection[str]) -> Table:
    """`titles` are the folded names of columns that show a row to be the header."""
    if path.suffix.lower() in JSON_LINES:
        return _from_json_lines(path, read_text(path))
    pieces = read_pieces(path)
    head = next(pieces)
    found = []
    for separator in (*SEPARATORS, " ", _NO_SEPARATOR):
        rows = split_rows(path, head, separator)
        if rows and (start := _find_start(rows, titles, separator)):
            at, has_header, known = start
            several = sum(map(bool, rows[at][1])) > 1 or (has_header and len(rows[at][1]) > 1)
            parts = several and separator != " "
            # A sentence's punctuation parts only its own row.
            parts_most = parts and 2 * sum(len(row) > 1 for _, row in rows) >= len(rows)
            rank = parts_most, parts, known, several, has_header, -rows[at][0]
            found.append((rank, separator, rows[at][0], has_header))
    if not found:
        raise ValueError(f"the data set {path} is empty")
    _, separator, line, has_header = max(found, key=lambda entry: entry[0])
    rows, done = split_piece(path, chain([head], pieces), separator, 0)
    rows = [row for row in rows if row[0] >= line]
    table = Table(rows[0][1] if has_header else None, Sheet(), separator)
    _add_rows(path, table, rows[has_header:])
    for piece in pieces:
        if columns := _plain_columns(piece, table):
            table.rows.add_columns(range(done + 1, (done := done + len(columns[0])) + 1), columns)
        else:
            rows, done = split_piece(path, chain([piece], pieces), separator, done)
            _add_rows(path, table, rows)
    return table


def _add_rows(path: Path, table: Table, rows: list[Row]) -> None:
    header = table.header
    if header and any(len(row) > len(header) for _, row in rows):
        for line, row in rows:
            if any(row[len(header) :]):
                raise ValueError(
                    f"{path}, line {line}: {len(row)} cells under a header of {len(header)}; "
                    f"put quotes around a cell that holds {table.separator!r}"
                )
    # Files that were joined repeat their header, but a row such as 0,1 may well be a sample further down.
    repeated = None if counts_columns(header or []) else header
    table.rows.add_rows([row for row in rows if row[1] != repeated])


def _plain_columns(piece: str, table: Table) -> list[list[str]] | None:
    """Splits a piece at once, if it has no quotes and each of its lines is a full row."""
    separator, width = table.separator, len(table.header or table.rows.columns)
    if '"' in piece or not piece.endswith("\n") or (separator == " " and "  " in piece):
        return None
    cells, count = piece.replace("\n", f"{separator}\n{separator}").split(separator), piece.count("\n")
    if len(cells) != count * (width + 1) + 1 or cells[width :: width + 1].count("\n") != count:
        return None
    columns = [cells[at : -1 : width + 1] for at in range(width)]
    if not piece.isascii() or any(blank in piece for blank in _BLANKS if blank != separator):
        columns = [[*map(str.strip, column)] for column in columns]
    is_empty = not all(columns[0])
    return None if is_empty or (table.header and table.header[0] in columns[0]) else columns


def _find_start(rows: list[Row], titles: Collection[str], separator: str) -> tuple[int, bool, int] | None:
    """The table's first row, whether it is a header, and how many titles it has. None if there is none."""
    cells = [row for _, row in rows]
    data = next((at for at, row in enumerate(cells) if any(map(is_image_name, row))), None)
    widths = [max(column for column, cell in enumerate(row) if cell) + 1 for row in cells]
    # Below so many rows of the table's width, a word such as "class" is a sample's.
    full = [at for at, each in enumerate(widths) if each == max(widths) > 1]
    end = min([len(cells) if data is None else data, *full[_MOST_TITLES:]])
    known = [
        sum(fold(cell) in titles and not _recurs(cells, at, column) for column, cell in enumerate(row))
        for at, row in enumerate(cells[:end])
    ]
    # A title may hold one such word, but not as many as the header.
    if any(known):
        at = max(range(len(known)), key=lambda at: (known[at], at))
        return at, True, known[at]
    if data is not None:
        titled = data > 0 and sum(map(bool, cells[data - 1])) >= max(2, sum(map(bool, cells[data])))
        return data - titled, titled, 0
    if _numbers_the_columns(cells):
        return 0, True, 0
    width = Counter(widths).most_common(1)[0][0]
    if separator == _NO_SEPARATOR:  # one value a line, under a header only if that is the one word there
        return 0, len(cells) > 1 and [is_number(row[0]) for row in cells] == [0] + [1] * len(cells[1:]), 0
    at = next(at for at, each in enumerate(widths) if each >= width)
    if width == 1 or (separator == " " and not _are_named(cells[at:])):
        return None
    is_data = any(is_number(cell) or _recurs(cells, at, column) for column, cell in enumerate(cells[at]))
    return at, not is_data, 0


def counts_columns(row: list[str]) -> bool:
    """Whether the row is 0, 1, ..., as pandas heads unnamed columns."""
    return row == [str(at) for at in range(len(row))]


def _numbers_the_columns(cells: list[list[str]]) -> bool:
    """Such a row shows itself a header beside pandas' untitled index, above points, or above words alone."""
    first, *below = cells
    if not below or not counts_columns(first[not first[0] :]):
        return False
    if not first[0]:
        return all(row[0] for row in below)
    values = [cell for row in below for cell in row]
    with_points = all(is_number(cell) and re.search(r"[.e]", cell) for cell in values)
    return with_points or not any(re.search(r"\d", cell) for cell in values)


def _recurs(cells: list[list[str]], at: int, column: int) -> bool:
    """Whether a cell stands again in its column, as a label does, other than in a repeated header."""
    row = cells[at]
    others = (each for each in cells[:at] + cells[at + 1 :] if each != row or len(row) == 1)
    return any(each[column : column + 1] == [row[column]] for each in others)


def _are_named(cells: list[list[str]]) -> bool:
    """Spaces part a sample's name from its label, but not the words of a label, or a list of indices."""
    names = {row[0] for row in cells[1:] if len(row) > 1 and any(map(str.isdigit, row[0]))}
    return len(names) == len(cells) - 1 > 1


def _from_json_lines(path: Path, text: str) -> Table:
    records = []
    for line, content in enumerate(text.split("\n"), 1):
        try:
            record = json.loads(content) if content.strip() else {}
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {line}: it is not JSON ({error})") from None
        if not isinstance(record, dict):
            raise ValueError(f'{path}, line {line}: expected an object such as {{"label": 1, "score": 0.9}}')
        records += [(line, record)] if record else []
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return Table(header, Sheet((line, [_cell(each.get(key)) for key in header]) for line, each in records))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
