import shlex
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.cli.options import Command
from graphmetrics.evaluation.inputs import inputs
from graphmetrics.reports.escaping import printable


@click.command("inputs", cls=Command)
@click.argument("model")
@click.argument("data")
@click.argument("folder")
def command(model: str, data: str, folder: str, **options: Any) -> None:
    """Write MODEL's preprocessed input for each sample of DATA into FOLDER, for another runtime.

    FOLDER must be new or empty. Its input_list.txt names the files in order, as Qualcomm's runners take it.
    """
    listing = inputs(model, data, folder, **options)
    count = listing.read_bytes().count(b"\n")
    echo(printable(f"Wrote the inputs of {count:,} samples, and their list {listing}."))
    echo("Save each sample's outputs under its input's name. Then, with the same options for the data:")
    echo("  " + printable(shlex.join(["graphmetrics", "compare", model, "OUTPUTS", data])))
