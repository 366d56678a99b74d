"""`python -m benchmarks [NAME ...] [--seed N] [--only TEXT]` prints the tables of docs/performance.md."""

import importlib
import warnings

import click

NAMES = "update", "goals", "catalogue", "attached", "evaluation", "jobs", "diagnosis", "detection", "field"
NAMES += ("language", "speech")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*NAMES, "gpu"]))
@click.option("--seed", default=0, help="Draws the data, and the odd sizes beside the fixed ones.")
@click.option("--only", default="", help="Runs the rows whose name holds this text.")
def main(names, seed, only):
    warnings.simplefilter("ignore")
    for name in names or NAMES:
        importlib.import_module(f"benchmarks.{name}").main(seed=seed, only=only)


main()
