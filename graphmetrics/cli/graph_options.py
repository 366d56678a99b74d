"""The options that `export` and `attach` share: which metrics, and the form of their graph."""

import contextlib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from graphmetrics.cli.options import together
from graphmetrics.data.classes import read_names
from graphmetrics.metrics.catalogue import from_config
from graphmetrics.metrics.collection import MetricCollection

# Named as in the reports of `eval`.
DEFAULT_METRICS = (
    "accuracy=Accuracy",
    "f1_macro=F1Score:average=macro",
    "iou_macro=JaccardIndex:average=macro",
)
BINARY_METRICS = ("accuracy=Accuracy", "f1=F1Score", "iou=JaccardIndex")  # of the positive class
_FILE = click.Path(dir_okay=False, path_type=Path)
# What a configuration file may say for all its metrics at once.
_SHARED = ("task", "classes", "scores", "class_axis", "ignore_index", "threshold")

destination_options = together(
    click.argument("destination", required=False, type=_FILE),
    click.option("-o", "--out", type=_FILE, help="The file to write; the same as DESTINATION."),
)

metric_options = together(
    click.option(
        "-m",
        "--metric",
        "specs",
        multiple=True,
        metavar="[KEY=]NAME[:OPTION=VALUE,...]",
        help="A metric, such as AUROC or top5=Accuracy:top_k=5. Repeatable.  [default: accuracy, F1 and IoU]",
    ),
    click.option("--config", type=click.Path(path_type=Path), help="A YAML file that lists `metrics`."),
    click.option("--task", type=click.Choice(["binary", "multiclass", "multilabel"], case_sensitive=False)),
    click.option("--num-classes", type=click.IntRange(min=1), help="The number of classes or labels."),
    click.option("--classes", metavar="FILE", help="The class names: a file, or names between commas."),
    click.option(
        "--scores",
        type=click.Choice(["auto", "logits", "probabilities", "labels"], case_sensitive=False),
        help="What the predictions are.",
    ),
    click.option("--class-axis", type=int, help="The axis that holds the classes."),
    click.option("--ignore-index", type=int, help="A label whose samples are left out."),
)

form_options = together(
    click.option("--weighted", is_flag=True, help="Add the input `weight`, one for each sample."),
    click.option("--values/--no-values", default=True, help="Give the values, or only the next state."),
    click.option("--profile", type=click.Choice(["npu"]), help="The static form that accelerators take."),
    click.option("--batch-size", type=click.IntRange(min=1), help="Fix the size of the batch."),
)


def destination(given: dict[str, Any], default: Path) -> Path:
    """Takes the file to write out of the options."""
    named: set[Path] = {given.pop("destination"), given.pop("out")} - {None}
    if len(named) > 1:
        raise ValueError(f"expected one file to write, got {' and '.join(sorted(map(str, named)))}")
    return named.pop() if named else default


def settings(config: Path | None, output: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options on the command line, over the file's for that output, over its top level."""
    listed: dict[str, Any] = {}
    if config is not None:
        from graphmetrics.evaluation.config import read_config

        listed = read_config(config)
        outputs = listed.pop("outputs", {})
        output = output or listed.get("output") or (next(iter(outputs)) if len(outputs) == 1 else None)
        # luxonis-train exports a node's output under a path that holds the node's name.
        node = next((name for name in (output, *(output or "").split("/")) if name in outputs), None)
        if outputs and node is None:
            raise ValueError(f"{config} describes the outputs {list(outputs)}; choose one with --output")
        listed |= outputs.get(node, {})
        for key in ("label_map", "label_offset"):
            if key in listed:
                raise ValueError(
                    f"{config} sets {key}, but a graph takes class indices as they are. Remove it"
                )
    kept = {key: listed[key] for key in (*_SHARED, "metrics", "dequantize") if key in listed}
    return kept | {key: value for key, value in {**given, "output": output}.items() if value is not None}


def collect(
    specs: Sequence[str], options: Mapping[str, Any], is_binary: Callable[[], bool]
) -> MetricCollection:
    """The metrics of `--metric`, else those of the configuration, else the default ones."""
    # The commands print the task themselves.
    log = logging.getLogger("graphmetrics")
    log.addFilter(_is_news)
    click.get_current_context().call_on_close(lambda: log.removeFilter(_is_news))
    defaults = {key: options[key] for key in (*_SHARED, "num_classes") if key in options}
    if "classes" in defaults:
        defaults["classes"] = read_names(defaults["classes"])
    if defaults.get("task") == "regression":
        del defaults["task"]
        specs = specs or ([] if "metrics" in options else ["mse=MeanSquaredError", "mae=MeanAbsoluteError"])
    listed = None if specs else options.get("metrics")
    if not specs and not listed:
        specs = BINARY_METRICS if is_binary() else DEFAULT_METRICS
    return from_config(listed or [parse_spec(spec) for spec in specs], **defaults)


def parse_spec(spec: str) -> dict[str, Any]:
    """`top5=Accuracy:top_k=5` as an entry for `from_config`."""
    head, _, tail = spec.partition(":")
    alias, _, name = head.rpartition("=")
    params = {}
    # Commas inside [...] belong to a list.
    for option in filter(str.strip, re.split(r",(?![^\[]*\])", tail)):
        key, equals, text = (part.strip() for part in option.partition("="))
        if not equals:
            raise ValueError(
                f"--metric {spec}: expected OPTION=VALUE, got {option!r}, as in Accuracy:top_k=5"
            )
        params[key.replace("-", "_")] = _value(text)
    return {"name": name.strip(), "params": params, "alias": alias.strip()}


def _value(text: str) -> Any:
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            return parse(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text in ("None", "null"):  # "none" is a way to average
        return None
    return [_value(item.strip()) for item in text[1:-1].split(",")] if re.fullmatch(r"\[.*\]", text) else text


def _is_news(record: logging.LogRecord) -> bool:
    return "inferred the task" not in str(record.msg)
