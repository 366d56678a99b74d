from typing import Any

import click

from graphmetrics import evaluation
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.run_options import drop_options, report_options


@click.command("report")
@click.argument("states", metavar="STATE...", nargs=-1, required=True)
@click.option("--distinct", is_flag=True, help="Runs with equal inputs hold different samples.")
@drop_options
@report_options
def command(states: tuple[str, ...], **options: Any) -> None:
    """Merge state files into one report.

    They come from `eval --state` or `compare --state`, or from a metric's `save` or a device host. States of
    different models or options are refused, and so is any that would count a sample twice.
    """
    deliver(evaluation.merge, list(states), options, runs=False)
