"""The report as Markdown, short enough for a comment on a pull request."""

from graphmetrics.reports import sections
from graphmetrics.reports.cells import Cell, Json
from graphmetrics.reports.escaping import markdown

_MOST_ROWS = 50
_MOST_SAMPLES = 20


def _cell(cell: Cell) -> str:
    if cell.parts:
        return "".join(
            f"<{tag}>{markdown(text)}</{tag}>" if tag else markdown(text) for tag, text in cell.parts
        )
    text, note = map(markdown if cell.value is None else str, (cell.text, cell.note))
    return f"{f'**{text}**' if cell.tone == 'bad' else text} {note}".strip()


def render(report: Json) -> str:
    blocks = [f"# {markdown(sections.title(report))}", markdown(sections.subtitle(report))]
    if verdict := sections.verdict(report):
        blocks.append(f"**{verdict}**")
    for section in (
        *sections.gates(report, _MOST_ROWS),
        *sections.warnings(report),
        *sections.all_findings(report),
        sections.run(report),
    ):
        section = section.shortened(_MOST_ROWS, _MOST_SAMPLES)
        blocks.append(f"## {markdown(section.title)}")
        if section.rows:
            header = [markdown(name) for name in section.header] or [""] * len(section.rows[0])
            rule = ["---:" if numeric else "---" for numeric in section.numeric()]
            rows = [header, rule, *([_cell(cell) for cell in row] for row in section.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        blocks += map(markdown, section.lines)
    return "\n\n".join(blocks) + "\n"
