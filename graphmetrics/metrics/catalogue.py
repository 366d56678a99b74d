"""Every metric by name, and metrics from the lists that configuration files hold."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

from graphmetrics.metrics import (
    areas,
    curves,
    decisions,
    operating_points,
    probability,
    ratios,
    regression,
    segmentation,
    thresholds,
)
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.metric import Metric
from graphmetrics.options import suggestion


def _leaves(base: type[Metric]) -> list[type[Metric]]:
    return [leaf for child in base.__subclasses__() for leaf in _leaves(child)] or [base]


_MODULES = (
    areas,
    curves,
    decisions,
    operating_points,
    probability,
    ratios,
    regression,
    segmentation,
    thresholds,
)

METRICS: dict[str, type[Metric]] = {
    kind.__name__: kind for kind in _leaves(Metric) if kind.__module__ in {each.__name__ for each in _MODULES}
}

_LUXONIS_NAMES: dict[str, tuple[str, dict[str, Any]]] = {
    "MIoU": ("MeanIoU", {}),
    "DiceCoefficient": ("DiceScore", {"average": "micro"}),
}


def create(name: object, options: Mapping[str, Any], **defaults: Any) -> Metric:
    """A metric by name, in any letter case. A misspelt name or option gets the nearest valid one."""
    kind = {known.lower(): each for known, each in METRICS.items()}.get(str(name).lower())
    if kind is None:
        raise ValueError(f"there is no metric {name!r}. {suggestion(name, METRICS)}")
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
        name, options = str(entry.get("name")), dict(entry.get("params") or {})
        if name in _LUXONIS_NAMES:
            # There it says how scores are handed on to torchmetrics, not what the model gives.
            options.pop("input_format", None)
        ours, usual = _LUXONIS_NAMES.get(name, (name, {}))
        metric = create(ours, usual | options, **defaults)
        key = str(entry.get("alias") or (name if name in _LUXONIS_NAMES else type(metric).__name__))
        if key in metrics:
            raise ValueError(f"two metrics are named {key!r}. Give one an alias")
        metrics[key] = metric
    return MetricCollection(metrics)
