"""The graph metric that gives a torchmetrics metric's numbers. torchmetrics itself is never imported."""

import inspect
import re
from dataclasses import fields
from typing import Any

from graphmetrics.metrics.catalogue import METRICS
from graphmetrics.metrics.collection import MetricCollection


def from_torchmetrics(metric: Any) -> Any:
    """A new, empty metric or collection with the same options. An option that we lack is a `ValueError`."""
    if type(metric).__name__ == "MetricCollection":
        return MetricCollection({key: _convert(member) for key, member in metric.items()})
    return _convert(metric)


def _convert(metric: Any) -> Any:
    theirs = type(metric)
    match = re.fullmatch("(Binary|Multiclass|Multilabel)?(.*)", theirs.__name__)
    assert match is not None
    task, name = match.groups()
    # A subclass may compute anything under the same name.
    if name not in METRICS or not theirs.__module__.startswith("torchmetrics."):
        raise ValueError(
            f"graphmetrics has no equivalent of {theirs.__module__}.{theirs.__name__}. "
            "Write it as a graphmetrics.modules.Statistic"
        )
    ours = {option.name for option in fields(METRICS[name])}
    for option, parameter in inspect.signature(theirs.__init__).parameters.items():
        if option not in ours and getattr(metric, option, parameter.default) != parameter.default:
            raise ValueError(f"{theirs.__name__}'s option {option} has no equivalent in graphmetrics")
    options = {option: getattr(metric, option) for option in ours if hasattr(metric, option)}
    if task:
        options["task"] = task.lower()
    if name == "EER" and options.get("average") == "macro":
        raise ValueError(
            "EER's average='macro' reads one averaged curve in torchmetrics. Use None or 'micro'"
        )
    if name in ("MeanIoU", "DiceScore"):
        # Their one-hot masks may overlap, so each channel is a label.
        options["task"] = "multilabel" if metric.input_format == "one-hot" else "multiclass"
        options["task"] = "binary" if metric.num_classes == 1 else options["task"]
        options.setdefault("aggregation_level", "samplewise")
    try:
        if name == "MeanAveragePrecision":
            each = {kind: METRICS[name](**options | {"iou_type": kind}) for kind in metric.iou_type}
            return MetricCollection(each) if len(each) > 1 else each.popitem()[1]
        return METRICS[name](**options)
    except ValueError as error:
        raise ValueError(f"cannot convert {theirs.__name__}: {error}") from error
