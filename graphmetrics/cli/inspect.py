"""`graphmetrics inspect`: what a model takes and gives, and what would be inferred from it."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.cli.options import Command, spelling
from graphmetrics.data.classes import fit_names
from graphmetrics.evaluation.options import checked
from graphmetrics.metrics.loading import load
from graphmetrics.model import Model, Port, format_shape, read_model
from graphmetrics.reports.columns import aligned
from graphmetrics.reports.escaping import printable
from graphmetrics.tasks import Head, UnscorableError, read_head

_STATE = ("state.", "next_state.")


@click.command("inspect", cls=Command)
@click.argument("path", metavar="MODEL", type=click.Path(path_type=Path))
def command(path: Path, output: str | None, **flags: Any) -> None:
    """Show a model's inputs and outputs, what would be inferred and why, and its attached metrics."""
    from graphmetrics.export import detectors
    from graphmetrics.tasks.registry import evident_task, graph_metrics

    model, known = read_model(path), checked(flags)
    about = [f"opset {model.opset}" if model.opset else "", f"IR {model.ir_version}", model.producer]
    echo(printable(f"{path}: {', '.join(filter(None, about))}"))
    _section("Inputs", [_row(port) for port in model.inputs if not port.name.startswith(_STATE)])
    _section("Outputs", [_row(port) for port in model.outputs if not port.name.startswith(_STATE)])
    if model.external_files:
        _section("External data", [(str(f), "" if f.exists() else "missing") for f in model.external_files])
    if model.has_metrics:
        show_metrics(model)
        return
    given = [word for key in known for word in (spelling(key), str(flags[key]))]
    if detectors.is_meant(model, known | {"output": output}):
        _show_detector(model, known, given)
        return

    heads = []
    for name in [port.name for port in model.outputs] if output is None else [output]:
        if not known and (evident := evident_task(model, name)):
            _section(f"Output {name!r}", [("task", evident[0], f"({evident[1]})")])
            _suggest(["compare", str(path), "CANDIDATE", "DATA", "--output", name])
            continue
        try:
            heads.append(_read(model, name, **known))
        except UnscorableError as error:
            _section(
                f"Output {name!r}", [("open:" if error.is_ambiguous else "cannot be scored:", error.cause)]
            )
        else:
            _section(f"Output {name!r}", _inferences(heads[-1]))
    if heads:
        head = next((head for head in heads if head.scores != "labels"), heads[0])
        given = ["--output", head.output] * (len(model.outputs) > 1) + given
        unknown = ["--num-classes", "N"] * (head.count is None and "classes" not in known)
        commands = [["eval", str(path), "DATA", *given]]
        with suppress(ValueError):  # not every task's metrics fit in a graph
            graph_metrics(head.task, head.count)
            commands.append(["attach", str(path), *given, *unknown])
        _suggest(*commands)


def _suggest(*commands: list[str]) -> None:
    _section("Try next", [(shlex.join(["graphmetrics", *words]),) for words in commands])


def _show_detector(model: Model, known: dict[str, Any], given: list[str]) -> None:
    """`eval` reads real images, so it may do without what `attach` has to ask."""
    from graphmetrics.export import detectors

    pairs = zip(given[::2], given[1::2], strict=True)
    evaluate = [
        "eval",
        str(model.path),
        "DATA",
        *(w for pair in pairs if pair[0] != "--example" for w in pair),
    ]
    try:
        reading = detectors.read(model, known)
    except ValueError as error:
        _section("Detector", [("open:", str(error))])
        _suggest(evaluate)
        return
    _section("Detector", [(what, value, f"({why})") for what, (value, why) in reading.read_as.items()])
    if reading.detector.warnings:
        _section("Warnings", [(each,) for each in reading.detector.warnings])
    evaluate += ["--preprocess", reading.convention] if reading.convention else []
    _suggest(evaluate, ["attach", str(model.path), *given])


def _read(model: Model, output: str, classes: list[str] | None = None, **known: Any) -> Head:
    head = read_head(model, output, names=classes and len(classes), **known)
    count = head.count or len(classes or ())
    reasons = {key: "given" for key, value in (("task", known.get("task")), ("names", classes)) if value}
    try:
        names = tuple(fit_names(classes, count, None, "--classes")) if classes else head.names
    except ValueError as error:  # they may be another output's
        names, reasons["names"] = None, str(error)
    return replace(head, task=known.get("task", head.task), names=names, reasons=head.reasons | reasons)


def show_metrics(model: Model) -> None:
    """The metrics in an exported or attached graph, and how to run them."""
    from graphmetrics.export import detectors

    ports = {port.name: port for port in (*model.outputs, *model.inputs)}
    rows, values, objects = [], [], []
    for key, metric in load(model.path).members.items():
        values += [key] if key in ports else [each.name for each in metric.figures(key) if each.name in ports]
        options = {name: value for name, value in metric.options().items() if (name, value) != ("top_k", 1)}
        shown: tuple[str, ...] = (
            "task",
            "num_classes",
            "num_labels",
            "scores",
            "average",
            "top_k",
            "ignore_index",
        )
        shown = ("iou_type", "box_format", "average") if "iou_type" in options else shown
        details = ", ".join(f"{name}={options[name]}" for name in shown if options.get(name) is not None)
        objects += [metric] * hasattr(metric, "iou_type")
        rows.append((key, type(metric).__name__, details))
    output = model.metadata.get("graphmetrics.output")
    _section("Metrics" if output is None else f"Metrics of output {output!r}", rows)
    if read_as := json.loads(model.metadata.get(detectors.READ_AS, "{}")):
        _section("Detector", [(what, value, f"({why})") for what, (value, why) in read_as.items()])

    fed = [port for port in model.inputs if not port.name.startswith(_STATE)]
    state = [port for port in model.inputs if port.name.startswith(_STATE)]
    _section(
        "To run them",
        [
            ("feed", ", ".join(map(str, fed))),
            *(detectors.explain_ports(model, objects[0]) if objects else ()),
            ("carry", f"{len(state)} state.* inputs: zeros at first, then each one's next_state.* output"),
            (
                "save",
                "STATE: a safetensors file of those tensors, less `state.`, and the graphmetrics.* metadata",
            ),
            ("read", ", ".join(values) or "nothing: save the state"),
            *(
                ("set", f"{p.name} to 1 for a run that is to give them")
                for p in state
                if values and p.name.endswith(".summarize")
            ),
        ],
    )
    if [row[1] for row in rows] == ["ScoreProfile"]:
        _suggest(
            ["eval", "MODEL", "DATA", "--no-labels", "--state", "REFERENCE"], ["drift", "REFERENCE", "STATE"]
        )
    else:
        _suggest(["report", "STATE"])


def _inferences(head: Head) -> list[tuple[str, ...]]:
    names = head.names or ()
    more = f" and {len(names) - 4:,} more" if len(names) > 5 else ""
    axis = head.raw_class_axis
    rows = [
        ("task", head.task, head.reasons["task"]),
        ("classes", str(head.count or "unknown"), head.reasons["count"]),
        ("class axis", "none" if axis is None else str(axis), head.reasons["class_axis"]),
        ("scores", head.scores, head.reasons["scores"]),
        ("names", ", ".join(names[:4] if more else names) + more or "none", head.reasons["names"]),
    ]
    if head.scale is not None and head.zero_point is not None:
        single = head.scale.size == 1
        formula = f"(q - {head.zero_point.item():g}) * {head.scale.item():g}" if single else "by channel"
        rows.append(("dequantized", formula, head.reasons["quantization"]))
    return [(name, value, f"({reason})") for name, value, reason in rows]


def _row(port: Port) -> tuple[str, ...]:
    return port.name, port.type, "" if port.type in ("sequence", "map") else format_shape(port.shape)


def _section(title: str, rows: Iterable[tuple[str, ...]]) -> None:
    echo(click.style(f"\n{printable(title)}", bold=True))
    for line in aligned([[printable(cell) for cell in row] for row in rows]):
        echo(line)
