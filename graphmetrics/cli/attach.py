"""`graphmetrics attach`: a model and its metrics as one ONNX file."""

from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.graph_options import collect, form_options, metric_options, settings
from graphmetrics.cli.inspect import show_metrics
from graphmetrics.model import read_model
from graphmetrics.reports.escaping import printable


@click.command("attach")
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("destination", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--output", metavar="NAME", help="The model's output to score, where it has several.")
@metric_options
@form_options
def command(
    model: Path,
    destination: Path | None,
    output: str | None,
    specs: tuple[str, ...],
    config: Path | None,
    **given: Any,
) -> None:
    """Write MODEL and its metrics as one ONNX file, by default <model>.eval.onnx.

    The task, the classes and the kind of scores come from the model unless given. The model's own outputs
    stay the same, bit for bit.

    \b
    graphmetrics attach model.onnx -m Accuracy -m f1=F1Score:average=none
    """
    from graphmetrics.export.attach import attach

    form = {key: given.pop(key) for key in ("weighted", "values", "profile", "batch_size")}
    options = settings(config, output, given)
    where = {key: options.pop(key, None) for key in ("output", "class_axis")}
    destination = destination or model.parent / f"{model.stem}.eval.onnx"
    paths = attach(model, collect(specs, options), destination, **where, **form)
    click.echo(f"Wrote {' and '.join(map(printable, paths))}")
    show_metrics(read_model(next((path for path in paths[1:] if path.suffix == ".onnx"), destination)))
