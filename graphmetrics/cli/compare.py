from typing import Any

import click

from graphmetrics import evaluation
from graphmetrics.cli import run_options
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import provider_option


@click.command("compare", cls=run_options.RunCommand)
@click.argument("baseline")
@click.argument("candidate")
@click.argument("data", required=False)
@run_options.data_options
@click.option("--no-labels", is_flag=True, default=None, help="Report agreement alone.")
@run_options.preprocessing_options
@click.option("--candidate-provider", help="The candidate's provider, if it is not --provider.")
@provider_option("candidate-", "the candidate's provider")
@run_options.running_options
@run_options.drop_options
@run_options.report_options
def command(baseline: str, candidate: str, data: str | None, **options: Any) -> None:
    """Show what CANDIDATE changed from BASELINE on DATA, in one pass.

    Each takes the forms that `graphmetrics eval` takes. To compare providers, name one model twice and pass
    --candidate-provider. Without labels, the report is of agreement alone.
    """
    deliver(evaluation.compare, [baseline, candidate, data], options)
