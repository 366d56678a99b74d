"""`graphmetrics attach`: a model and its metrics as one ONNX file."""

from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.cli.graphs import collect, file_to_write, read_options, stated_count
from graphmetrics.cli.inspect import show_metrics
from graphmetrics.cli.options import Command
from graphmetrics.model import read_model
from graphmetrics.reports.escaping import printable
from graphmetrics.tasks import read_head


@click.command("attach", cls=Command)
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("destination", required=False)
def command(model: Path, destination: str | None, out: str | None, **flags: Any) -> None:
    """Write MODEL and its metrics as one ONNX file, by default <model>.eval.onnx.

    The task, the classes and the kind of scores come from the model unless given. The model's own outputs
    stay the same, bit for bit. A detector gains its decoding, NMS and COCO's figures. With --no-labels the
    file takes no target, and counts what `graphmetrics drift` compares.

    \b
    graphmetrics attach model.onnx -m Accuracy -m f1=F1Score:average=none
    """
    from graphmetrics.export import detectors
    from graphmetrics.export.attach import attach, read_original
    from graphmetrics.tasks.registry import evident_task

    if (output := flags["output"] or "").endswith(".onnx"):
        raise ValueError(f"--output names one of the model's outputs; to write that file, pass -o {output}")
    path = file_to_write(destination, out, model.parent / f"{model.stem}.eval.onnx")
    options, form = read_options("attach", flags)
    original = read_original(model)
    stated = options | ({"metrics": None} if flags["no_labels"] else {})
    if gives_boxes := detectors.is_meant(original, stated):
        options |= detectors.metric_options(options.pop("max_detections", None))
    elif not any(map(options.get, ("task", "metrics", "classes", "num_classes", "class_axis"))):
        evident = evident_task(original, options.get("output"))
        options |= {"task": evident[0]} if evident else {}
    # `box_format` is the model's here, and the metrics' own option of that name is not.
    moved = "score_at", "label_kind", "head", "box_format", "min_score", "nms_iou", "example"
    form |= {key: options.pop(key) for key in moved if key in options}
    where = {key: options.pop(key, None) for key in ("output", "class_axis", "dequantize")}
    known: dict[str, Any] = {"task": options.get("task"), "names": stated_count(options)}
    metrics = collect(
        options,
        lambda: None if gives_boxes else read_head(original, **where, **known).count,
    )
    paths = attach(model, metrics, path, **where, **form)
    echo(f"Wrote {' and '.join(map(printable, paths))}")
    show_metrics(read_model(next((each for each in paths[1:] if each.suffix == ".onnx"), path)))
