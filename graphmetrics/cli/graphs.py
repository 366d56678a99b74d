"""What `export` and `attach` share: the file to write, and the metrics."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from graphmetrics.evaluation.options import OPTIONS, PREPROCESSING, checked, options_of
from graphmetrics.metrics.catalogue import from_config
from graphmetrics.metrics.collection import MetricCollection


def file_to_write(destination: str | None, out: str | None, default: Path) -> Path:
    named = {Path(name) for name in (destination, out) if name is not None}
    if len(named) > 1:
        raise ValueError(f"expected one file to write, got {' and '.join(sorted(map(str, named)))}")
    return named.pop() if named else default


def read_options(command: str, flags: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those about the output, which the flags or else the file give, and those about the graph's form."""
    options, given = options_of(command), {key: value for key, value in flags.items() if value is not None}
    listed = _configured(given["config"], given.get("output")) if "config" in given else {}
    own = {name: listed.get(name) for name in options if "output" in options[name].about}
    form = {name: options[name].default for name in options.keys() - own.keys() - {"config"}}
    own["iou_type"] = listed.get("iou_type")
    own, form = (checked({name: given.get(name, each[name]) for name in each}) for each in (own, form))
    if form.pop("no_labels", False):
        if "metrics" in given:
            raise ValueError(
                "--no-labels gives a ScoreProfile, and other metrics need labels; remove --metric"
            )
        own["metrics"], form["values"] = ["ScoreProfile"], given.get("values", False)
    return own, form


def _configured(config: str, output: str | None) -> dict[str, Any]:
    """The file's options for one output, over its top level."""
    from graphmetrics.evaluation.config import configured_name, read_config

    listed = read_config(config, output)
    outputs = listed.pop("outputs", {})
    output = output or listed.get("output") or (next(iter(outputs)) if len(outputs) == 1 else None)
    name = output and configured_name(output, outputs)
    if outputs and name is None:
        raise ValueError(f"{config} describes the outputs {list(outputs)}; choose one with --output")
    listed |= outputs.get(name, {})
    for key in listed.keys() & {"label_map", "label_offset"}:
        raise ValueError(f"{config} sets {key}, but a graph takes class indices as they are. Remove it")
    if "training" in listed or any(OPTIONS[key].group == PREPROCESSING for key in listed.keys() & OPTIONS):
        logging.getLogger("graphmetrics").warning(
            "%s states a preprocessing, which is not put into the graph: feed the model images that have had "
            "it, or its figures will differ from those of eval",
            config,
        )
    for note in listed.get("notes", ()):
        logging.getLogger("graphmetrics").warning(note)
    return listed | {"output": output}


def collect(options: Mapping[str, Any], count: Callable[[], int | None]) -> MetricCollection:
    """The metrics that are given, or else the task's own for an output of `count()` classes."""
    # The commands print the task themselves.
    log = logging.getLogger("graphmetrics")
    log.addFilter(_is_news)
    click.get_current_context().call_on_close(lambda: log.removeFilter(_is_news))
    if options.get("metrics"):
        return from_config(options["metrics"], **options)
    from graphmetrics.tasks.registry import graph_metrics

    return from_config(graph_metrics(options.get("task"), count()), **options)


def stated_count(options: Mapping[str, Any]) -> int | None:
    return options.get("num_classes") or len(options.get("classes", ())) or None


def _is_news(record: logging.LogRecord) -> bool:
    return "inferred the task" not in str(record.msg)
