from typing import Any

import click

from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command
from graphmetrics.diagnosis.api import diagnose


@click.command("diagnose", cls=Command)
@click.argument("baseline")
@click.argument("candidate")
@click.argument("data")
def command(baseline: str, candidate: str, data: str, **options: Any) -> None:
    """Rank CANDIDATE's quantized tensors by the harm that each does on DATA, which needs no labels.

    With --fix, write the model with the few and mild changes that meet the gates, and judge it on samples
    that the search did not use. For one model on two providers, name it twice and pass --candidate-provider.
    """
    deliver(diagnose, [baseline, candidate, data], options, counting="Trials")
