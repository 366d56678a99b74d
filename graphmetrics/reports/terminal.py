"""The report as aligned text, with the verdict last, where the eye lands."""

import click

from graphmetrics.reports import sections
from graphmetrics.reports.cells import Cell, Json
from graphmetrics.reports.columns import aligned
from graphmetrics.reports.escaping import abbreviated, printable
from graphmetrics.reports.sections import Section

_COLOURS = {"good": "green", "bad": "red"}
_MOST_ROWS = 30
_MOST_SAMPLES = 5
_MOST_FAILED_CLASSES = 10
_LONGEST_NAME = 40


def render(report: Json, *, all_rows: bool = False) -> str:
    """Text with colour codes, which `click.echo` leaves out where the output is not a terminal."""
    lines = [click.style(printable(sections.title(report)), bold=True), printable(sections.subtitle(report))]
    for section in (
        *sections.all_findings(report, whole=all_rows),
        *[sections.run(report)] * (all_rows or "layers" not in report),
        *sections.warnings(report),
        *sections.gates(report, None if all_rows else _MOST_FAILED_CLASSES),
    ):
        if section.worst:
            names = abbreviated([row[0].text for row in section.rows], _LONGEST_NAME)
            rows = [[Cell(name), *row[1:]] for name, row in zip(names, section.rows, strict=True)]
            section = section._replace(rows=rows)
        section = section.shortened(*((None, None) if all_rows else (_MOST_ROWS, _MOST_SAMPLES)))
        colour = "yellow" if section.kind == "warnings" else None
        lines += ["", click.style(printable(section.title), bold=True, fg=colour), *_table(section)]
        lines += [f"  {printable(line)}" for line in section.lines]
    if verdict := sections.verdict(report):
        lines += ["", click.style(verdict, bold=True, fg="green" if report["passed"] else "red")]
    return "\n".join(lines) + "\n"


def _text(cell: Cell, room: int) -> str:
    text = printable(cell.text).rjust(room)
    text = click.style(text, fg=_COLOURS[cell.tone]) if cell.tone else text
    return f"{text} {click.style(printable(cell.note), dim=True)}" if cell.note else text


def _table(section: Section) -> list[str]:
    rows = [[cell._replace(note="") if cell.minor else cell for cell in row] for row in section.rows]
    # Numbers line up on their right, also where intervals follow them.
    rooms = [max(len(c.text) * (c.value is not None) for c in column) for column in zip(*rows, strict=True)]
    lines = [list(map(_text, row, rooms)) for row in rows]
    header = [click.style(printable(name), underline=True) for name in section.header]
    right = [at for at, flush in enumerate(section._replace(rows=rows).flush_right()) if flush]
    return aligned([header, *lines] if header else lines, right=right)
