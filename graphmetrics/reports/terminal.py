"""The report as aligned text, with the verdict last, where the eye lands."""

from collections.abc import Iterator

import click

from graphmetrics.reports import sections
from graphmetrics.reports.escaping import printable
from graphmetrics.reports.sections import Cell, Json, Section

_COLOURS = {"good": "green", "bad": "red", "": None}
_MOST_ROWS = 30
_MOST_SAMPLES = 5
_LONGEST_NAME = 40


def render(report: Json, *, all_rows: bool = False) -> str:
    """Text with colour codes, which `click.echo` leaves out where the output is not a terminal."""
    lines = [click.style(printable(sections.title(report)), bold=True), printable(sections.subtitle(report))]
    parts = [
        *sections.findings(report),
        sections.run(report),
        *sections.warnings(report),
        *sections.gates(report),
    ]
    for section in parts:
        most = None if all_rows else _MOST_SAMPLES if section.kind == "samples" else _MOST_ROWS
        section = section.shortened(most)
        colour = "yellow" if section.kind == "warnings" else None
        lines += ["", click.style(printable(section.title), bold=True, fg=colour), *_table(section)]
        lines += [f"  {printable(line)}" for line in section.lines]
    if verdict := sections.verdict(report):
        lines += ["", click.style(verdict, bold=True, fg="green" if report["passed"] else "red")]
    return "\n".join(lines) + "\n"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _table(section: Section) -> Iterator[str]:
    columns = [_column(section, at) for at in range(len(section.rows[0]) if section.rows else 0)]
    for row in zip(*columns, strict=True):
        yield ("  " + "  ".join(row)).rstrip()


def _column(section: Section, at: int) -> list[str]:
    cells: list[Cell] = [row[at] for row in section.rows]
    texts = [printable(cell.text) for cell in cells]
    if section.kind == "classes":
        texts = [
            text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 9]}...{text[-6:]}"
            for text in texts
        ]
    notes = ["" if cell.minor or not cell.note else f" {cell.note}" for cell in cells]
    heading = printable(section.header[at]) if section.header else ""
    text_width, note_width = max(map(_width, texts)), max(map(len, notes))
    width = max(text_width + note_width, _width(heading))
    numeric = cells[0].value is not None

    def pad(styled: str, used: int, room: int, right: bool) -> str:
        return " " * (room - used) + styled if right else styled + " " * (room - used)

    column = [pad(click.style(heading, underline=True), _width(heading), width, numeric and not note_width)]
    for cell, text, note in zip(cells, texts, notes, strict=True):
        styled = click.style(text, fg=_COLOURS[cell.tone]) if cell.tone else text
        room = text_width if note_width else width
        column.append(
            pad(styled, _width(text), room, numeric)
            + pad(note and click.style(note, dim=True), len(note), width - room, False)
        )
    return column if section.header else column[1:]
