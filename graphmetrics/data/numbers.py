"""Numbers as spreadsheets write them: with either decimal mark, in groups of thousands, above a total."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from graphmetrics.data.columns import Array, Text
from graphmetrics.data.sheets import JOINT, Sheet

DECIMAL_MARKS = {"point": ".", "comma": ","}

# By decimal mark. The other mark, a space or an apostrophe may part the thousands.
_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}"
_FORMS = {
    mark: re.compile(rf"[-+]?([1-9]\d?\d?({gap}\d\d\d?)*{gap}\d\d\d|\d*)([{mark}]\d*)?(e[-+]?\d+)?%?")
    for mark, gap in ((".", f"[,{_GAPS}]"), (",", f"[.{_GAPS}]"))
}
_SUMMARY = re.compile(r"(?i)(grand |sub-?)?(totals?|sum|mean|average|avg)\b[\s\d():=]*")


def _parse(cell: str, mark: str) -> float | None:
    """The cell's value, if it is a number with that decimal mark. An empty cell is NaN."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\N{MINUS SIGN}", "-").replace(" %", "%")
    if text.lstrip("+-") in ("", "nan", "inf", "infinity"):
        return float(text) if text.lstrip("+-") else None if text else math.nan
    if not _FORMS[mark].fullmatch(text):
        return None
    try:
        value = float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", "."))
    except ValueError:
        return None
    return value / 100 if text.endswith("%") else value


def is_number(cell: str) -> bool:
    return bool(cell) and any(_parse(cell, mark) is not None for mark in ".,")


def _mark_shown(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that is a number with only one of the two."""
    for cell in cells:
        if "." in cell or "," in cell:
            if len(marks := [mark for mark in ".," if _parse(cell, mark) is not None]) == 1:
                return marks[0]
            if not marks:  # a column of text
                return None
    return None


def _plain(block: str, mark: str) -> list[float] | None:
    """The values of packed cells, if all are written as programs write numbers."""
    import msgspec

    if ("," if mark == "." else ".") not in block:
        text = block.replace(",", ".")
        with suppress(ValueError, msgspec.DecodeError):  # eight times as fast as `float`
            return msgspec.json.decode(f"[{text.replace(JOINT, ',')}]", type=list[float]) or None
        with suppress(ValueError):
            return [*map(float, text.split(JOINT))] if mark == "." else None
    return None


def as_numbers(column: Text, decimal: str | None) -> Array:
    """Float64 values, shaped as the column. Raises ValueError for a word, or where 1,240 may be either."""
    cells = column.cells
    mark = DECIMAL_MARKS[decimal] if decimal else _mark_shown(cells) or _mark_beside(column)

    def parse(at: int, cell: str) -> float:
        if (number := _parse(cell, mark)) is None and not decimal:
            number = _parse(cell, "," if mark == "." else ".")
        if number is None:
            raise ValueError(
                f"{column.source} holds numbers, but row {at // column.row_size + 1} has {cell!r}; "
                "correct or remove it" + ", or score transcripts with --task ctc" * (" " in cell.strip())
            )
        return number

    numbers, done = np.empty(len(cells)), 0
    for block in cells.blocks:
        found = _plain(block, mark) or [parse(*each) for each in enumerate(block.split(JOINT), done)]
        numbers[done : (done := done + len(found))] = found
    return numbers.reshape(column.shape)


def _mark_beside(column: Text) -> str:
    """For a column whose own marks, if it has any, each stand before three digits."""
    cells = column.cells
    doubtful = next((cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)), None)
    if doubtful is None:
        return "."
    shown = {_mark_shown(other.cells) for other in column.table} - {None}
    if len(shown) == 1 and (mark := shown.pop()):
        return mark
    # Spreadsheets part cells by commas where the decimal mark is a point, and else by semicolons.
    # With any other separator, three decimals throughout are a program's.
    fixed = column.separator != ";" and all("." in cell for cell in cells)
    if "," not in doubtful and (column.separator in (",", "") or fixed):
        return "."
    raise ValueError(
        f"{column.source} holds {doubtful}, which is {_parse(doubtful, '.'):g} with a decimal point and "
        f"{_parse(doubtful, ','):g} with a decimal comma; choose with --decimal point or --decimal comma"
    )


def without_totals(path: Path, rows: Sheet) -> tuple[Sheet, list[str]]:
    """The rows less those that are named as a total or a mean of the others, and a note for each of those."""
    named = {cell for row in (next(iter(rows))[1], *rows.last(4)) for cell in row if _SUMMARY.fullmatch(cell)}
    # A class or a site of that name stands in other rows too.
    named = {cell for cell in named if sum(cell in row for row in zip(*rows.columns, strict=True)) == 1}
    samples = Sheet(row for row in rows if named.isdisjoint(row[1])) if named else rows
    notes, count = [], len(samples)
    for line, row in (each for each in rows if not named.isdisjoint(each[1])) if named else ():
        name = next(cell for cell in row if cell in named)
        if _sums_up(row, samples, count, 1) or _sums_up(row, samples, count, count):
            notes.append(f"Passed over line {line} of {path}, {name!r}, which sums up the other rows.")
            continue
        others = {each[row.index(name)] for _, each in samples if len(each) >= len(row)}
        if len(others) < count or not any(map(is_number, row)):
            return rows, []
        raise ValueError(
            f"{path}, line {line}: {name!r} may be a sample or a summary of other rows; rename or remove it"
        )
    last = samples.last(1)[0] if count > 3 else []
    # Small class indices add up by chance.
    telling = [cell for cell in last if is_number(cell) and not (cell.isdecimal() and int(cell) < 10)]
    if len(telling) > 1 and _sums_up(last, samples, count - 1, 1):
        raise ValueError(
            f"{path}, line {samples.lines[-1]}: each number is the sum of those above it, so the row may be "
            "a sample or a total; remove it, or if it is a sample, move it up"
        )
    return samples, notes


def _sums_up(summary: list[str], rows: Sheet, count: int, divisor: int) -> bool:
    """Whether each number in `summary` is the sum of `count` rows over `divisor`, to the digits it shows."""

    def fits(column: int, cell: str, mark: str) -> bool:
        blocks = rows.columns[column].blocks if column < len(rows.columns) else []
        parts = (_plain(b, mark) or [_parse(c, mark) or 0 for c in b.split(JOINT)] for b in blocks)
        total = math.fsum(filter(math.isfinite, islice(chain.from_iterable(parts), count)))
        rounding = (mark in cell) * math.sqrt(count) / divisor  # the other rows are rounded too
        slack = 10.0 ** -len(cell.partition(mark)[2]) * (0.5 + rounding)
        return total != 0 and abs(total / divisor - (_parse(cell, mark) or 0)) <= slack

    numbers = [(column, cell) for column, cell in enumerate(summary) if is_number(cell)]
    marks = [mark for mark in ".," if all(_parse(cell, mark) is not None for _, cell in numbers)]
    return bool(numbers and count) and any(all(fits(*each, mark) for each in numbers) for mark in marks)
