"""The report as Markdown, short enough for a comment on a pull request."""

from graphmetrics.reports import sections
from graphmetrics.reports.escaping import markdown
from graphmetrics.reports.sections import Cell, Json

_MOST_ROWS = 50
_MOST_SAMPLES = 20


def _cell(cell: Cell) -> str:
    text = markdown(cell.text) if cell.value is None else cell.text
    return f"{f'**{text}**' if cell.tone == 'bad' else text} {cell.note}".strip()


def render(report: Json) -> str:
    blocks = [f"# {markdown(sections.title(report))}", markdown(sections.subtitle(report))]
    if verdict := sections.verdict(report):
        blocks.append(f"**{verdict}**")
    for section in (
        *sections.gates(report),
        *sections.warnings(report),
        *sections.findings(report),
        sections.run(report),
    ):
        section = section.shortened(_MOST_SAMPLES if section.kind == "samples" else _MOST_ROWS)
        blocks.append(f"## {markdown(section.title)}")
        if section.rows:
            header = [markdown(name) for name in section.header] or [""] * len(section.rows[0])
            rule = ["---" if cell.value is None else "---:" for cell in section.rows[0]]
            rows = [header, rule, *([_cell(cell) for cell in row] for row in section.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        blocks += map(markdown, section.lines)
    return "\n\n".join(blocks) + "\n"
