from typing import Any

import click

from graphmetrics import evaluation
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command


@click.command("compare", cls=Command)
@click.argument("baseline")
@click.argument("candidate")
@click.argument("data", required=False)
def command(baseline: str, candidate: str, data: str | None, **options: Any) -> None:
    """Show what CANDIDATE changed from BASELINE on DATA, in one pass.

    Each takes the forms that `graphmetrics eval` takes. To compare providers, name one model twice and pass
    --candidate-provider. Without labels, the report is of agreement alone.
    """
    deliver(evaluation.compare, [baseline, candidate, data], options)
