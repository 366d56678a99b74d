"""Writes python.md and commands.md from the docstrings and the table of options: `make reference`."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import graphmetrics as gm
from graphmetrics import cli, evaluation
from graphmetrics.cli.options import spelling
from graphmetrics.evaluation.options import OPTIONS, about_sides
from graphmetrics.modules import Statistic

GENERATED = "<!-- Written by docs/build_reference.py. Change the code, and run `make reference`. -->"
VERBS = "update compute reset merge save to_bytes state export placement invalid figure"
# The other public names of these classes are for the package's own use.
METHODS: dict[Any, str] = {
    gm.Metric: VERBS,
    gm.AUROC: "error_bound",
    gm.AveragePrecision: "error_bound",
    gm.CalibrationError: "reliability",
    gm.MeanAveragePrecision: "resampled overflow",
    gm.ScoreProfile: "update",
    evaluation.Report: "to_dict render save",
    Statistic: "empty update merge summary",
}
COMMAND_OF = {"evaluate": "eval", "compare": "compare", "diagnose": "diagnose", "inputs": "inputs"}


def table(header: str, rows: list[list[str]]) -> str:
    cells = [header.split(","), ["---"] * (header.count(",") + 1), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in cells)


def described(doc: str | None, less: str | None = None) -> Iterator[str]:
    """A docstring as Markdown, without what the docstring `less` says too."""
    prose, _, args = inspect.cleandoc(doc or "").partition("Args:\n")
    yield from (each.strip() for each in prose.split("\n\n") if each.strip() not in (less or ""))
    entries = re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", args, re.MULTILINE)
    rows = [
        [f"`{name}`", " ".join(text.split())]
        for name, text in entries
        if f"{name}: {text}" not in (less or "")
    ]
    if rows:
        yield table("option,meaning", rows)


def call(name: str, function: Any, *, short: bool = False) -> str:
    if isinstance(function, property):
        return f"`{name}`"
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not (short and each.kind is each.KEYWORD_ONLY)
    ]
    return f"`{name}{str(inspect.Signature(parameters))[:-1]}{', **options' * short})`"


def methods(kind: Any) -> Iterator[str]:
    for name in METHODS.get(kind, "").split():
        member = getattr(kind, name)
        yield f"#### {call(name, member)}"
        yield from described(inspect.getdoc(member))


def functions() -> Iterator[str]:
    named = {name: each for name in gm.__all__ if inspect.isfunction(each := getattr(gm, name))}
    for name, function in (named | {"evaluation.merge": evaluation.merge}).items():
        command = COMMAND_OF.get(name, "report" if function is evaluation.merge else None)
        yield from (
            f"### {name}",
            call(f"{'graphmetrics' if '.' in name else 'gm'}.{name}", function, short=bool(command)),
        )
        doc = function.__doc__ or ""
        yield from described(doc.partition("Args:")[0] if command else doc)
        if command:
            yield f"Its options are those of [`graphmetrics {command}`](commands.md#{command})."


def metrics() -> Iterator[str]:
    kinds = [*(gm.METRICS[name] for name in sorted(gm.METRICS, key=str.lower)), gm.ScoreProfile]
    shared: dict[type, None] = {}
    for kind in kinds:
        bases = [each for each in kind.__mro__[1:] if issubclass(each, gm.Metric)]
        said = [each for each in bases if any(described(each.__doc__, each.__mro__[1].__doc__))]
        shared |= dict.fromkeys(said[:-1])
        inherited = {each.name for each in fields(gm.Metric)} | {"validate_args"}
        own = [each for each in inspect.signature(kind).parameters.values() if each.name not in inherited]
        listed = "".join(f"{each.replace(annotation=each.empty)}, " for each in own)
        yield from (f"### {kind.__name__}", f"`gm.{kind.__name__}(*, {listed}...)`")
        yield from described(kind.__doc__, bases[0].__doc__)
        yield "See also " + ", ".join(f"[{each.__name__}](#{each.__name__.lower()})" for each in said) + "."
        yield from methods(kind)
    yield "## What metrics share"
    for kind in sorted(shared.keys() - set(kinds), key=lambda each: each.__name__):
        yield f"### {kind.__name__}"
        yield from described(kind.__doc__, kind.__mro__[1].__doc__)


def python_page() -> Iterator[str]:
    yield from ("# Python reference", GENERATED)
    yield "`import graphmetrics as gm`. `help()` shows the same text. [Metrics](metrics.md) has examples."
    yield "`graphmetrics.evaluation` and `graphmetrics.modules` need an import of their own."
    yield "## Functions"
    yield from functions()
    yield "## Classes"
    classes = {"Metric": gm.Metric, "MetricCollection": gm.MetricCollection}
    for name, kind in (
        classes | {"evaluation.Report": evaluation.Report, "modules.Statistic": Statistic}
    ).items():
        yield f"### {name}"
        yield from described(kind.__doc__)
        yield from methods(kind)
    yield "## Metrics"
    yield from metrics()


def commands_page() -> Iterator[str]:
    yield from ("# Command line reference", GENERATED)
    yield "`--help` shows the same text. Exit 0: passed. 1: a gate failed. 2: the run is invalid."
    yield table("command,does", [[f"[`{name}`](#{name})", text] for name, text in cli.COMMANDS.items()])
    flags: set[str] = set()
    for name in cli.COMMANDS:
        command: Any = cli.main.get_command(click.Context(cli.main), name)
        context = click.Context(command, info_name=name, **cli.main.context_settings)
        yield from (f"## {name}", f"`graphmetrics {name} {' '.join(command.collect_usage_pieces(context))}`")
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            text = paragraph.strip("\b\n")
            yield f"`{text}`" if text.startswith("graphmetrics ") else re.sub("<", "&lt;", text)
        shared = [key for key, option in command.options.items() if not option.side]
        flags.update(shared)
        own = [
            each
            for each in command.params
            if isinstance(each, click.Option) and each.name not in command.options
        ]
        if own:
            yield table(
                "option,meaning", [[f"`{(row := each.get_help_record(context))[0]}`", row[1]] for each in own]
            )
        yield "[Options](#options): " + ", ".join(f"`{spelling(key)}`" for key in shared) + "."
        yield about_sides(name, lambda key: f"`{spelling(key)}`")
    yield "## Options"
    yield "The keyword is the option's name in Python, and in a configuration file. A default is in brackets."
    for group in dict.fromkeys(option.group for option in OPTIONS.values()):
        rows = [
            [
                f"`{f'{option.flags or spelling(key)} {option.metavar}'.strip()}`",
                "" if option.only == "command line" else f"`{key}`",
                option.description,
            ]
            for key, option in OPTIONS.items()
            if key in flags and option.group == group
        ]
        yield from (f"### {group}", table("flag,keyword,meaning", rows))


def pages() -> dict[Path, str]:
    parts = {"python.md": python_page(), "commands.md": commands_page()}
    return {Path(__file__).with_name(n): "\n\n".join(filter(None, each)) + "\n" for n, each in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
