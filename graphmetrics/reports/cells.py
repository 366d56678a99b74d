"""How one value is written in a table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what it sorts by; None for text
    note: str = ""  # a number's interval, or an aside to text
    tone: str = ""  # "good", "bad" or none
    minor: bool = False  # the note may go where width is short
    parts: Sequence[tuple[str, str]] = ()  # of a difference; see `graphmetrics.reports.differences`


def _numbers(values: Sequence[float], figure: Json, decimals: int, sign: str) -> list[str]:
    """A bounded figure keeps to `decimals` unless all would read as zero; others keep three digits."""
    bounded = None not in figure["range"]
    if bounded:
        values = [round(value, 12) for value in values]  # what is left of a difference of equal floats
    vanish = all(abs(value) <= 0.5 / 10**decimals for value in values)

    if figure["range"] == [-1, 1] and not sign and 0 < (gap := 1 - min(values)) < 10 ** (1 - decimals):
        decimals = min(1 - math.floor(math.log10(gap)), 7)  # a cosine says all in its last digits

    def form(size: float) -> str:
        if size and (vanish if bounded else size < 100 / 10**decimals):
            return ".2g" if bounded else "#.3g"
        return f".{decimals}f" if size < 1e6 else ".6g"

    return ["n/a" if math.isnan(v) else f"{v or 0:{sign if v else ''}{form(abs(v))}}" for v in values]


def estimate(
    figure: Json, value: float, interval: Sequence[float] | None = None, decimals: int = 4, sign: str = ""
) -> Cell:
    """`figure` is the report's declaration of what the value is."""
    known = interval is not None and not math.isnan(value + interval[0])
    note = "[{}, {}]".format(*_numbers(interval or (), figure, 3, sign)) if known else ""
    return Cell(_numbers([value], figure, decimals, sign)[0], value, note)


def change(figure: Json, entry: Json, decimals: int = 4, *, minor: bool = False) -> Cell:
    """Coloured only where the figure has a direction, and the interval leaves out zero."""
    low, high = entry["interval"] or (0, 0)
    moved, higher = low > 0 or high < 0, figure["higher_is_better"]
    tone = "" if higher is None or not moved else "good" if (low > 0) == higher else "bad"
    return estimate(figure, entry["change"], entry["interval"], decimals, "+")._replace(
        tone=tone, minor=minor
    )


def count(value: float) -> Cell:
    return Cell(f"{value:,.0f}" if value == round(value) else f"{value:,.2f}", value)


def of_sample(value: str | float | Mapping[str, str]) -> Cell:
    """Floats keep float32's seven digits, so that a label and a prediction close to it differ."""
    if isinstance(value, Mapping):
        from graphmetrics.reports.differences import difference, marked

        parts = difference(*value.values())
        return Cell(marked(parts), parts=parts)
    if isinstance(value, str):
        return Cell(value)
    return count(value) if isinstance(value, int) else Cell(f"{value:.7g}", value)
