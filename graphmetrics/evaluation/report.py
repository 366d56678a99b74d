"""What `evaluate`, `compare` and `merge` return."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphmetrics.evaluation import gates, suites, summary
from graphmetrics.evaluation.ledger import Json, Ledger
from graphmetrics.reports.strict_json import finite
from graphmetrics.runtime.files import write_atomically

FORMATS = {".json": "json", ".html": "html", ".htm": "html", ".md": "markdown", ".xml": "junit"}


def _nothing(_: object) -> Any:
    return None


class Report(Mapping[str, Any]):
    """The JSON report, by key or by attribute: `report["metrics"]`, `report.passed`. Undefined is NaN."""

    def __init__(
        self,
        content: Json,
        *,
        curves: Callable[[str], dict[str, Json] | None] = _nothing,
        picture: Callable[[int], Any] = _nothing,
    ) -> None:
        self._content, self._curves, self._picture = content, curves, picture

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
            options["figures"] = writer.Figures(self._curves, self._picture)
        text: str = writer.render(self._content, **options)
        return text

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Writes the format of the suffix: .json, .html, .md, or .xml for JUnit."""
        path = Path(path)
        if format is None and path.suffix.lower() not in FORMATS:
            raise ValueError(f"cannot tell a report's format from {path}; end it in {', '.join(FORMATS)}")
        write_atomically(path, self.render(format or FORMATS[path.suffix.lower()]).encode())


def offers(ledger: Ledger) -> list[gates.Offer]:
    return [
        summary.offer(book, timed=ledger.setup["models"][-1]["provider"] is not None) for book in ledger.books
    ]


def assemble(
    reports: dict[str, Json], verdicts: list[Json], data: Json, versions: Json, notes: Sequence[str]
) -> Json:
    """The first output's report is the top level, where a program that knows of one output finds it."""
    several = len(reports) > 1
    warnings = [
        f"{name}: {text}" if several else text for name in reports for text in reports[name]["warnings"]
    ]
    return {
        **next(iter(reports.values())),
        **({"outputs": reports} if several else {}),
        "data": data,
        "versions": versions,
        "warnings": [*warnings, *notes],
        "gates": verdicts,
        "passed": all(verdict["passed"] for verdict in verdicts),
    }


def report_on(
    ledger: Ledger,
    checks: Sequence[gates.Gate],
    *,
    seed: int,
    min_support: int,
    picture: Callable[[int], Any] = _nothing,
) -> Report:
    reports = summary.summarize(ledger, seed=seed, min_support=min_support)
    verdicts = gates.judge(checks, offers(ledger), reports, min_support)
    data, short = summary.coverage(ledger)

    def curves(output: str) -> dict[str, Json]:
        book = next(book for book in ledger.books if book.plan.output == output)
        roles = ("baseline", "candidate") if book.plan.compares else ("model",)
        return {
            role: found
            for role, suite in zip(roles, book.suites, strict=False)
            if (found := suites.curves(suite))
        }

    content = assemble(reports, verdicts, data, ledger.versions, [*short, *ledger.notes])
    return Report(content | {"seed": seed}, curves=curves, picture=picture)
