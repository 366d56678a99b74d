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
from graphmetrics.evaluation.report import FORMATS, Report, require_replaceable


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
            if path in taken or _labels_an_image(path):
                raise ValueError(
                    f"--{kind} {name} would write over another file of this run; choose another name"
                )
            if path.is_dir() or not path.parent.is_dir():
                raise ValueError(f"cannot write --{kind} {name}: expected a file in a folder that exists")
            require_replaceable(Path(name), kind)
            taken.add(path)


def _labels_an_image(path: Path) -> bool:
    """YOLO's file for an image with no objects is empty, and so would pass for a place for a report."""
    if path.suffix.lower() != ".txt" or not path.is_file() or path.stat().st_size:
        return False
    from graphmetrics.data.images import is_image_name

    images = Path(*("images" if part.lower() == "labels" else part for part in path.parent.parts))
    beside = (each for folder in {path.parent, images} if folder.is_dir() for each in folder.iterdir())
    return any(each.stem == path.stem and is_image_name(each.name) for each in beside)


def deliver(
    make: Callable[..., Report],
    inputs: list[Any],
    options: dict[str, Any],
    *,
    counting: str | None = "Samples",
) -> None:
    files = {kind: name for kind in FORMATS.values() if (name := options.pop(kind, None)) is not None}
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
