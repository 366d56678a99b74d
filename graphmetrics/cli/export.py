"""`graphmetrics export`: metrics as one ONNX graph."""

from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.cli.graphs import collect, file_to_write, read_options, stated_count
from graphmetrics.cli.inspect import show_metrics
from graphmetrics.cli.options import Command
from graphmetrics.model import read_model
from graphmetrics.reports.escaping import printable
from graphmetrics.runtime.files import is_replaceable
from graphmetrics.tasks.scores import are_indices


@click.command("export", cls=Command)
@click.argument("destination", required=False)
def command(destination: str | None, out: str | None, **flags: Any) -> None:
    """Write metrics as one ONNX graph, to run beside a model with no Python; by default metrics.onnx.

    \b
    graphmetrics export metrics.onnx --num-classes 1000 -m top1=Accuracy -m top5=Accuracy:top_k=5
    """
    path = file_to_write(destination, out, Path("metrics.onnx"))
    # The other commands take the model in this place, so naming it here is an easy slip.
    if not is_replaceable(path, lambda: read_model(path).producer == "graphmetrics"):
        raise ValueError(
            f"{path} is a model or another file of yours, and export would write over it. Name a new file, "
            "or use `graphmetrics attach` to add metrics to a model"
        )
    options, form = read_options("export", flags)
    count, axis, shape = options.get("num_classes"), options.get("class_axis") or 1, form.get("shape")
    indices = are_indices(options.get("task"), options.get("scores"))
    if shape is None and (count or 1) > 1 and not indices:
        form["shape"] = [None, count]
    size = shape[axis] if shape and -len(shape) < axis < len(shape) and not indices else None
    metrics = collect(options, lambda: stated_count(options) or size)
    try:
        _ = [metric.statistic for metric in metrics.members.values()]
    except ValueError:  # a metric waits for its class count
        if not isinstance(size, int):
            raise ValueError("the class count is unknown. Give --num-classes, --classes or --task") from None
        metrics.adopt(count=size)
    if shape is None and any(metric.statistic.keeps_records for metric in metrics.members.values()):
        form.pop("shape", None)
    metrics.export(path, **form)
    echo(f"Wrote {printable(path)}")
    show_metrics(read_model(path))
