"""`graphmetrics attach`: a model and its metrics as one ONNX file."""

from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.cli.graph_options import (
    collect,
    destination,
    destination_options,
    form_options,
    metric_options,
    settings,
)
from graphmetrics.cli.inspect import show_metrics
from graphmetrics.data.preprocessing import parse_scale
from graphmetrics.model import read_model
from graphmetrics.reports.escaping import printable
from graphmetrics.tasks import read_head


@click.command("attach")
@click.argument("model", type=click.Path(path_type=Path))
@destination_options
@click.option("--output", metavar="NAME", help="The model's output to score, where it has several.")
@click.option("--dequantize", metavar="SCALE,ZERO_POINT", help="For an integer output that carries no scale.")
@click.option(
    "--score-at",
    type=click.Choice(["labels", "output"]),
    default="labels",
    help="Resize a map of scores to its target, or take a target of the output's size alone.",
)
@metric_options
@form_options
def command(
    model: Path, output: str | None, specs: tuple[str, ...], config: Path | None, **given: Any
) -> None:
    """Write MODEL and its metrics as one ONNX file, by default <model>.eval.onnx.

    The task, the classes and the kind of scores come from the model unless given. The model's own outputs
    stay the same, bit for bit.

    \b
    graphmetrics attach model.onnx -m Accuracy -m f1=F1Score:average=none
    """
    from graphmetrics.export.attach import attach, read_original

    if output is not None and output.endswith(".onnx"):
        raise ValueError(f"--output names one of the model's outputs; to write that file, pass -o {output}")
    path = destination(given, model.parent / f"{model.stem}.eval.onnx")
    form = {key: given.pop(key) for key in ("weighted", "values", "profile", "batch_size", "score_at")}
    options = settings(config, output, given)
    where = {key: options.pop(key, None) for key in ("output", "class_axis", "dequantize")}
    where["dequantize"] = where["dequantize"] and parse_scale(where["dequantize"])
    metrics = collect(
        specs,
        options,
        lambda: (
            options.get("task") == "binary"
            or read_head(read_original(model), **where, task=options.get("task")).count == 1
        ),
    )
    paths = attach(model, metrics, path, **where, **form)
    echo(f"Wrote {' and '.join(map(printable, paths))}")
    show_metrics(read_model(next((each for each in paths[1:] if each.suffix == ".onnx"), path)))
