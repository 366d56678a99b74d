"""`graphmetrics export`: metrics as one ONNX graph."""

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
from graphmetrics.data.classes import read_names
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.model import read_model
from graphmetrics.model.file import is_replaceable
from graphmetrics.reports.escaping import printable


def _shape(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> list[int | str | None] | None:
    if text is None:
        return None
    sizes = [size.strip() for size in text.strip("[]() ").split(",") if size.strip()]
    if not all(size.isdecimal() or size.isidentifier() or size in ("?", "-1") for size in sizes):
        raise click.BadParameter(f"expected sizes or names between commas, as in batch,21,H,W; got {text!r}")
    return [int(size) if size.isdecimal() else size if size.isidentifier() else None for size in sizes]


@click.command("export")
@destination_options
@metric_options
@click.option("--shape", callback=_shape, help="That of `preds`, as in batch,21,H,W.  [default: batch,C]")
@click.option("--dtype", default="float32", show_default=True, help="That of `preds`.")
@click.option("--target-dtype", help="That of `target`.  [default: int64; float32 for regression]")
@form_options
def command(specs: tuple[str, ...], config: Path | None, **given: Any) -> None:
    """Write metrics as one ONNX graph, to run beside a model with no Python; by default metrics.onnx.

    \b
    graphmetrics export metrics.onnx --num-classes 1000 -m top1=Accuracy -m top5=Accuracy:top_k=5
    """
    keys = ("shape", "dtype", "target_dtype", "weighted", "values", "profile", "batch_size")
    form = {key: given.pop(key) for key in keys}
    path = destination(given, Path("metrics.onnx"))
    # The other commands take the model in this place, so naming it here is an easy slip.
    if not is_replaceable(path, lambda graph: graph.producer == "graphmetrics"):
        raise ValueError(
            f"{path} is a model or another file of yours, and export would write over it. Name a new file, "
            "or use `graphmetrics attach` to add metrics to a model"
        )
    options = settings(config, None, given)
    count, axis, shape = options.get("num_classes"), options.get("class_axis") or 1, form["shape"]
    indices = options.get("scores") == "labels" and options.get("task") != "multilabel"
    if shape is None and (count or 1) > 1 and not indices:
        form["shape"] = [None, count]
    size = shape[axis] if shape and -len(shape) < axis < len(shape) and not indices else None
    count = count or (len(read_names(options["classes"])) if "classes" in options else size)
    metrics = collect(specs, options, lambda: options.get("task") == "binary" or count == 1)
    if any(
        isinstance(metric, ClassifierMetric) and not _is_sized(metric) for metric in metrics.members.values()
    ):
        if not isinstance(size, int):
            raise ValueError("the class count is unknown. Give --num-classes, --classes or --task binary")
        metrics.adopt(count=size)
    metrics.export(path, **form)
    echo(f"Wrote {printable(path)}")
    show_metrics(read_model(path))


def _is_sized(metric: ClassifierMetric) -> bool:
    return metric.task == "binary" or bool(metric.num_classes or metric.num_labels)
