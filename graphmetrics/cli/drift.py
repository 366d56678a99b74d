from typing import Any

import click

from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command
from graphmetrics.evaluation.drift import drift


@click.command("drift", cls=Command)
@click.argument("reference")
@click.argument("states", metavar="STATE...", nargs=-1, required=True)
def command(reference: str, states: tuple[str, ...], **options: Any) -> None:
    """Show how far each device's predictions have moved from REFERENCE; exit 1 if any has drifted.

    REFERENCE comes from `eval --no-labels --state`, and each STATE from a device that runs the file of
    `attach --no-labels`. A distance runs from 0 to 1, and says nothing of accuracy.
    """
    deliver(drift, [reference, *states], options, counting=None)
