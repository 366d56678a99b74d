import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import click

from graphmetrics import demo, evaluation
from graphmetrics.cli.console import echo
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command
from graphmetrics.diagnosis.api import diagnose
from graphmetrics.reports.escaping import printable

_INPUTS = ("model.onnx", "model.int8.onnx", "data.npz")
_GATE = "recall=0.05"


def _diagnose(*inputs: Path, quiet: bool, **options: Any) -> evaluation.Report:
    """Prints the comparison, and gives the diagnosis."""
    reports = (
        evaluation.compare(*inputs, **{key: options[key] for key in options.keys() - {"fix", "progress"}}),
        diagnose(*inputs, **options, max_class_drop=_GATE),
    )
    # Where the package is installed is of no interest in the report.
    for report in reports:
        report["data"]["sources"] = ["Fashion-MNIST (Zalando Research)"]
        for each in report["read_as"]:
            each["value"] = each["value"].replace(str(demo.FOLDER / _INPUTS[2]), _INPUTS[2])
        for role, name in zip(("baseline", "candidate"), _INPUTS, strict=False):
            report[role]["model"]["name"] = name
    if not quiet:
        echo(reports[0].render("terminal"))
    return reports[1]


@click.command("demo", cls=Command)
@click.option("--html", default="graphmetrics-demo.html", show_default=True, help="Where to write the page.")
@click.option("--fix", default="graphmetrics-demo.onnx", show_default=True, help="Where the repair goes.")
@click.option(
    "--copy-to", type=click.Path(file_okay=False, path_type=Path), help="Copy the demo's files there."
)
def command(copy_to: Path | None, **options: Any) -> None:
    """Compare a Fashion-MNIST classifier with its int8 form, then diagnose and repair that, offline."""
    if copy_to is not None:
        for name in demo.FILES:
            if (copy_to / name).exists() and (copy_to / name).read_bytes() != (
                demo.FOLDER / name
            ).read_bytes():
                raise ValueError(f"{copy_to / name} exists and is not written over; choose another folder")
        copy_to.mkdir(parents=True, exist_ok=True)
        for name in demo.FILES:
            shutil.copyfile(demo.FOLDER / name, copy_to / name)
    page = options["html"]
    deliver(
        partial(_diagnose, quiet="-" in (page, options["json"])),
        [demo.FOLDER / name for name in _INPUTS],
        options,
    )
    folder = printable(shlex.quote(str(copy_to or "demo")))
    steps = ["graphmetrics demo --copy-to demo"] * (copy_to is None) + [f"cd {folder}"] * (folder != ".")
    steps.append(f"graphmetrics diagnose {' '.join(_INPUTS)} --max-class-drop {_GATE} --fix fixed.onnx")
    click.echo("\n  ".join([f"\nWrote {printable(page)}. To do the same on the files:", *steps]), err=True)
