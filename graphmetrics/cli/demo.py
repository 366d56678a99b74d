import shlex
import shutil
from pathlib import Path
from typing import Any

import click

from graphmetrics import demo, evaluation
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command
from graphmetrics.reports.escaping import printable

_INPUTS = ("model.onnx", "model.int8.onnx", "data.npz")


def _compare(*inputs: Path, **options: Any) -> evaluation.Report:
    report = evaluation.compare(*inputs, **options)
    # Where the package is installed is of no interest in the report.
    report["data"]["sources"] = ["Fashion-MNIST (Zalando Research)"]
    for role, name in zip(("baseline", "candidate"), _INPUTS, strict=False):
        report[role]["model"]["name"] = name
    return report


@click.command("demo", cls=Command)
@click.option("--html", default="graphmetrics-demo.html", show_default=True, help="Where to write the page.")
@click.option(
    "--copy-to", type=click.Path(file_okay=False, path_type=Path), help="Copy the demo's files there."
)
def command(copy_to: Path | None, **options: Any) -> None:
    """Compare a Fashion-MNIST classifier with its int8 form on 1,000 test images, offline."""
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
    deliver(_compare, [demo.FOLDER / name for name in _INPUTS], options)
    folder = printable(shlex.quote(str(copy_to or "demo")))
    steps = ["graphmetrics demo --copy-to demo"] * (copy_to is None) + [f"cd {folder}"]
    steps.append(f"graphmetrics compare {' '.join(_INPUTS)} --max-class-drop recall=0.05")
    click.echo(
        "\n  ".join([f"\nWrote {printable(page)}. To try a gate on the same files:", *steps]), err=True
    )
