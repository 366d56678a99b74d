"""Every metric by name, and metrics from the lists that configuration files hold."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from importlib import import_module
from typing import Any

from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.metric import Metric
from graphmetrics.metrics.names import CONFIGURED_ONLY, HOMES
from graphmetrics.options import suggestion

# luxonis-train's names for each kind of detection, with their defaults.
_KINDS_OF_MAP: dict[str, dict[str, Any]] = {
    "meanaverageprecisionbbox": {"iou_type": "bbox"},
    "meanaverageprecisionsegmentation": {"iou_type": "segm"},
    "meanaverageprecisionkeypoints": {"iou_type": "keypoints", "area_factor": 0.53},
}

METRICS: dict[str, type[Metric]]


def __getattr__(name: str) -> Any:
    if name != "METRICS":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    unlisted = *CONFIGURED_ONLY, "ScoreProfile"  # which measures nothing against a target
    return globals().setdefault(name, {each: _named(each) for each in HOMES if each not in unlisted})


def _named(name: object) -> type[Metric]:
    known = {each.lower(): each for each in HOMES}.get(str(name).lower())
    if known is None:
        raise ValueError(f"there is no metric {name!r}. {suggestion(name, HOMES)}")
    kind: type[Metric] = getattr(import_module(f"graphmetrics.{HOMES[known]}"), known)
    return kind


def create(name: object, options: Mapping[str, Any], **defaults: Any) -> Metric:
    """A metric by name, in any letter case. A misspelt name or option gets the nearest valid one."""
    kind = _named(name)
    known = {option.name: option.default for option in fields(kind)}
    for option in options.keys() - known.keys():
        raise ValueError(f"{kind.__name__} has no option {option!r}. {suggestion(option, known)}")
    for option in {option for option, default in known.items() if default is MISSING} - options.keys():
        raise ValueError(f"{kind.__name__} needs the option {option!r}")
    return kind(**{name: value for name, value in defaults.items() if name in known} | dict(options))


def from_config(entries: Sequence[Mapping[str, Any] | str], **defaults: Any) -> MetricCollection:
    """A collection from entries such as `{"name": "F1Score", "params": {"average": "none"}}`, or bare names.

    A value's key is its entry's `alias`, or else its name. `defaults` are options for every metric that has
    them and does not set them.
    """
    if isinstance(entries, str) or not isinstance(entries, Sequence):
        raise ValueError(f"metrics must be a list of names or of {{name, params}}, not {entries!r:.80}")
    metrics = {}
    for listed in entries:
        entry: Mapping[str, Any] = {"name": listed} if isinstance(listed, str) else listed
        if not isinstance(entry, Mapping) or not isinstance(entry.get("params") or {}, Mapping):
            raise ValueError(f"a metric is a name or {{name, params: {{option: value}}}}, not {entry!r:.80}")
        # luxonis-train's configurations have the last two, which say nothing about the metric itself.
        known = "name", "params", "alias", "is_main_metric", "attached_to"
        for key in entry.keys() - set(known):
            raise ValueError(f"a metric's entry has no key {key!r}. {suggestion(key, known)}")
        name, params = entry.get("name"), entry.get("params") or {}
        if own := _KINDS_OF_MAP.get(str(name).lower()):
            name, params = "MeanAveragePrecision", {**own, **params}
        metric = create(name, _own_options(_named(name), params), **defaults)
        key = str(entry.get("alias") or type(metric).__name__)
        if key in metrics:
            raise ValueError(f"two metrics are named {key!r}. Give one an alias")
        metrics[key] = metric
    return MetricCollection(metrics)


def _own_options(kind: type[Metric], params: Mapping[str, Any]) -> dict[str, Any]:
    """luxonis-train's predefined models give two parameters to all their metrics, whichever can use them."""
    options, known = dict(params), {option.name for option in fields(kind)}
    per_class = "per_class"
    if kind.__name__ == "MeanAveragePrecision":
        per_class = "class_metrics"
        if "max_dets" in options:
            options["max_detection_thresholds"] = [options.pop("max_dets")]
    for theirs, ours in ("per_class_metrics", per_class), ("torchmetrics_task", "task"):
        if (value := options.pop(theirs, None)) is None or ours not in known:
            continue
        if ours == "task" and options.get(ours) not in (None, value):
            raise ValueError(f"{kind.__name__} has task={options[ours]!r} and {theirs}={value!r}. Keep one")
        options[ours] = value
    return options
