from typing import Any

import click

from graphmetrics import evaluation
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command


@click.command("report", cls=Command)
@click.argument("states", metavar="STATE...", nargs=-1, required=True)
def command(states: tuple[str, ...], **options: Any) -> None:
    """Merge state files into one report.

    They come from `eval --state` or `compare --state`, or from a metric's `save` or a device host. States of
    different models or options are refused, and so is any that would count a sample twice.
    """
    deliver(evaluation.merge, list(states), options, counting=None)
