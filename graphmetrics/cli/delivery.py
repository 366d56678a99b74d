"""Runs an evaluation for the command line: progress, the reports asked for, and the exit code."""

import itertools
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.evaluation.config import read_config
from graphmetrics.evaluation.options import OPTIONS
from graphmetrics.evaluation.report import FORMATS, Report

_OPENINGS = {"json": b'{"format"', "markdown": b"# ", "junit": b"<?xml", "html": b"<!doctype html"}


@contextmanager
def _progress(label: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """A bar on stderr, where that is a terminal."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def show(done: int, total: int | None) -> None:
            if not bars:
                endless = None if total else (each for each in itertools.count())
                bar = click.progressbar(endless, total, label=label, show_pos=True, file=sys.stderr)
                bars.append(stack.enter_context(bar))
            bars[0].update(done - bars[0].pos)

        yield show if sys.stderr.isatty() else None


def _require_writable(files: dict[str, Any], inputs: list[Any]) -> None:
    """Refuses before the run what would fail, or destroy an input, after it."""
    named = [str(each) for each in inputs if isinstance(each, str | Path) and len(str(each)) < 1000]
    taken = {Path(name).resolve() for each in named for name in (each, each.rpartition(":")[0])}
    if list(files.values()).count("-") > 1:
        raise ValueError("only one report can go to stdout; give the others a file")
    for kind, name in files.items():
        if name != "-":
            path = Path(name).resolve()
            if path in taken:
                raise ValueError(
                    f"--{kind} {name} would write over another file of this run; choose another name"
                )
            if path.is_dir() or not path.parent.is_dir():
                raise ValueError(f"cannot write --{kind} {name}: expected a file in a folder that exists")
            if kind in _OPENINGS and not _is_replaceable(path, kind):
                raise ValueError(
                    f"--{kind} {name} would write over a file that is not such a report; "
                    f"give --{kind} a new name, or - for stdout"
                )
            taken.add(path)


def _is_replaceable(path: Path, kind: str) -> bool:
    """`report --json a.state b.state` is an easy slip, for those who take --json for a switch."""
    if not path.is_file() or FORMATS.get(path.suffix.lower()) == kind:
        return True
    with path.open("rb") as file:
        return file.read(len(_OPENINGS[kind])) in (b"", _OPENINGS[kind])


def deliver(
    make: Callable[..., Report],
    inputs: list[Any],
    options: dict[str, Any],
    *,
    counting: str | None = "Samples",
) -> None:
    files = {kind: name for kind in _OPENINGS if (name := options.pop(kind, None)) is not None}
    all_rows = options.pop("all_rows", False)
    options = {name: value for name, value in options.items() if value is not None}
    config = read_config(options["config"]) if "config" in options else {}
    sections = options, config, *config.get("outputs", {}).values()
    keys = [key for key, option in OPTIONS.items() if option.file == "read"]
    read = [*inputs, *(each.get(key) for each in sections for key in keys)]
    written = {key: name for key in ("state", "fix") if (name := (config | options).get(key)) is not None}
    _require_writable(files | written, read)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the state is saved
    with _progress(counting or "") as progress:
        report = make(*inputs, **options, **({"progress": progress} if counting else {}))
    for kind, name in files.items():
        if name == "-":
            echo(report.render(kind).encode(), nl=False)
        else:
            report.save(name, format=kind)
    if "-" not in files.values():
        echo(report.render("terminal", all_rows=all_rows), nl=False)
    if not report["passed"]:
        raise click.exceptions.Exit(1)
