"""What `evaluate`, `compare` and `merge` return."""

import importlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphmetrics.evaluation import gates
from graphmetrics.evaluation.ledger import Ledger
from graphmetrics.evaluation.summary import Summary, coverage, offer
from graphmetrics.reports.strict_json import finite
from graphmetrics.runtime.files import write_atomically
from graphmetrics.tasks.rows import Json

FORMATS = {".json": "json", ".html": "html", ".htm": "html", ".md": "markdown", ".xml": "junit"}
# How a report of each format opens, and what it holds further on.
_SIGNS = {
    "json": (b"{", rb'"versions":\s*{\s*"graphmetrics"'),
    "markdown": (b"# ", rb"\| versions \| graphmetrics "),
    "junit": (b"<?xml", rb'<testcase classname="graphmetrics"'),
    "html": (b"<!doctype html", rb"(?s)>versions<.{0,200}>graphmetrics "),
}


def require_replaceable(path: Path, format: str) -> None:
    """Labels and notes have the suffixes of reports too, so only the content tells."""
    if format not in _SIGNS or not path.is_file():
        return
    opening, sign = _SIGNS[format]
    with path.open("rb") as file:
        start = file.read(len(opening))
        if start and not (start == opening and re.search(sign, file.read())):
            raise ValueError(
                f"the {format} report would write over {path}, which is not such a report; choose a new name"
            )


def _nothing(_: object) -> Any:
    return None


class Report(Mapping[str, Any]):
    """The JSON report, by key or by attribute: `report["metrics"]`, `report.passed`. Undefined is NaN.

    `print(report)` shows the tables that the command line does, and `list(report)` gives the keys.
    """

    def __init__(
        self,
        content: Json,
        *,
        charts: Callable[[str], Any] = _nothing,
        gallery: Callable[[str], Any] = _nothing,
        picture: Callable[[int], Any] = _nothing,
    ) -> None:
        self._content, self._extras = content, (charts, gallery, picture)

    def __getitem__(self, key: str) -> Any:
        return self._content[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._content:
            raise AttributeError(f"the report has no {name!r}")
        return self._content[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self._content,)

    def __repr__(self) -> str:
        import click

        return click.unstyle(self.render("terminal"))

    def with_entries(self, entries: Json) -> "Report":
        charts, gallery, picture = self._extras
        return Report(self._content | entries, charts=charts, gallery=gallery, picture=picture)

    def to_dict(self) -> Json:
        """A copy as the JSON file has it, with None for what is undefined."""
        copy: Json = finite(self._content)
        return copy

    def render(self, format: str, **options: Any) -> str:
        """The report as "terminal", "json", "markdown", "junit" or "html"."""
        if format not in ("terminal", *FORMATS.values()):
            raise ValueError(f"unknown format {format!r}; there are terminal, json, markdown, junit and html")
        writer = importlib.import_module(
            f"graphmetrics.reports.{'strict_json' if format == 'json' else format}"
        )
        if format == "html":
            options["extras"] = writer.Extras(*self._extras)
        text: str = writer.render(self._content, **options)
        return text

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Writes the format of the suffix: .json, .html, .md, or .xml for JUnit."""
        path = Path(path)
        if format is None and path.suffix.lower() not in FORMATS:
            raise ValueError(f"cannot tell a report's format from {path}; end it in {', '.join(FORMATS)}")
        require_replaceable(path, format := format or FORMATS[path.suffix.lower()])
        write_atomically(path, self.render(format).encode())


def offers(ledger: Ledger) -> list[gates.Offer]:
    return [offer(ledger, book) for book in ledger.books]


def report_on(
    ledger: Ledger,
    checks: Sequence[gates.Gate],
    *,
    seed: int | None,
    min_support: int,
    picture: Callable[[int], Any] = _nothing,
    stated: Json | None = None,
) -> Report:
    """`stated` are the entries of a ledger that no run made."""
    data, short = coverage(ledger)
    for book in ledger.books:
        book.task.require_settled(book.totals, [model["name"] for model in ledger.models], complete=not short)
    summaries = {book.task.output: Summary(ledger, book, seed, min_support) for book in ledger.books}
    reports = {output: each.report() for output, each in summaries.items()}
    verdicts = gates.judge(checks, [each.offer for each in summaries.values()], reports, min_support)
    several = len(reports) > 1
    warnings = [
        f"{name}: {text}" if several else text for name in reports for text in reports[name]["warnings"]
    ]
    # The first output's report is the top level, where a program that knows of one output finds it.
    content = {
        **next(iter(reports.values())),
        **({"outputs": reports} if several else {}),
        "data": data,
        "versions": ledger.versions,
        "warnings": [*warnings, *short, *ledger.notes],
        "gates": verdicts,
        "passed": all(verdict["passed"] for verdict in verdicts),
        "seed": seed,
    }
    if stated:
        unknown = "ties", "ignored", "wrong", "wrong_samples", "worst_samples", "seed"
        content = {key: value for key, value in content.items() if key not in unknown} | stated

    def charts(output: str) -> Any:
        book = summaries[output].book
        return book.task.charts(book.totals, book.examples, ledger.samples)

    return Report(
        content,
        charts=charts,
        gallery=lambda output: summaries[output].gallery(reports[output]),
        picture=picture,
    )
