"""The named metrics of a run: the task's own, and those that the user asks for."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.metrics.areas import AUROC
from graphmetrics.metrics.catalogue import from_config
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.runtime.session import CPU_PROVIDER, Device
from graphmetrics.tasks.options import HeadOptions
from graphmetrics.tasks.registry import as_entries
from graphmetrics.tasks.stated import implied_by
from graphmetrics.tasks.task import Task, significant

_KEYS_OF_A_CLASS = "name", "support", "samples", "low_support", "intervals", "value"


def as_objects(metrics: Any) -> Measure | None:
    """The user's metric objects as one; None for a configuration's list."""
    if isinstance(metrics, Measure):
        return metrics
    listed = (
        metrics.values()
        if isinstance(metrics, Mapping)
        else metrics
        if isinstance(metrics, list | tuple)
        else ()
    )
    return MetricCollection(metrics) if any(isinstance(each, Metric) for each in listed) else None


def asked_of(options: HeadOptions) -> dict[str, Any]:
    """What the user's metrics say about their output, where its own options are silent."""
    if not options.metrics:
        return {}
    implied = implied_by(as_objects(options.metrics) or from_config(options.metrics))
    return {key: value for key, value in implied.items() if getattr(options, key) is None}


def device_options(device: Device) -> dict[str, Any]:
    return {
        "provider": device.provider,
        "provider_options": device.provider_options,
        "threads": device.threads,
    }


def make_suite(task: Task, side: int, asked: Any, device: Device) -> MetricCollection | None:
    """For one model."""
    if not task.labelled:
        return None
    options, members = device_options(device) | task.metric_options(), dict[str, Metric]()
    if defaults := as_entries(task.default_metrics(side, device)):
        own: Measure = from_config(defaults, **options)
        task.fit(own, side)
        members |= own.members
    if asked:
        objects = as_objects(asked)
        own = objects or from_config(asked, **options)
        for key, metric in own.members.items():
            _require_usable(key, metric, options, is_object=objects is not None)
        task.fit(own, side)
        if objects:  # they get the run's samples at its end
            own = copy.deepcopy(own)
            own.reset()
        members |= own.members
    return MetricCollection({key: task.fed(key, members[key]) for key in members}) if members else None


def _require_usable(key: str, metric: Metric, options: Mapping[str, Any], *, is_object: bool) -> None:
    if key[:1] == "_" or key in _KEYS_OF_A_CLASS:
        raise ValueError(f"a report keeps the key {key!r} for itself; give the metric another alias")
    # An object cannot tell a threshold that was set to the default from one that was left out.
    if is_object and getattr(metric, "threshold", None) == 0.5 != options.get("threshold", 0.5):
        raise ValueError(
            f"the metric {key} has the threshold 0.5, and the run {options['threshold']:g}; give the metric "
            "that too, or list it by name with the params {threshold: 0.5}"
        )


def hand_back(asked: Any, suite: MetricCollection | None) -> None:
    """Adds a run's samples to the metric objects that the user gave."""
    if suite is not None and (own := as_objects(asked)) is not None:
        for key, metric in own.members.items():
            metric.merge(suite[key])


def where_counted(suites: Sequence[MetricCollection | None]) -> str:
    """Which provider really counted which metrics."""
    places: dict[str, list[str]] = {}
    for key, placement in (entry for suite in suites if suite for entry in suite.placement().items()):
        partly = f" with {', '.join(placement.cpu_operators)} on the CPU" if placement.cpu_operators else ""
        ran = [placement.provider + partly] * (placement.batches != 0)
        for place in ran + [f"{CPU_PROVIDER} ({reason})" for reason in placement.on_cpu]:
            places.setdefault(place, []).append(key.lstrip("_"))
    if places.keys() <= {CPU_PROVIDER}:
        return CPU_PROVIDER
    places.setdefault(CPU_PROVIDER, []).append("intervals")
    return "; ".join(f"{place}: {', '.join(dict.fromkeys(keys))}" for place, keys in places.items())


def make_closeness(task: Task) -> MetricCollection | None:
    return from_config(as_entries(task.closeness())) if task.compares and task.closeness() else None


@dataclass
class Results:
    scalars: dict[str, float] = field(default_factory=dict)
    of_classes: dict[str, list[float]] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)  # further entries of the report


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return significant(value) if np.ndim(value) == 0 else np.asarray(value).tolist()


def values(suite: Measure | None) -> Results:
    """A number goes to `scalars`, as do a per-class metric's mean and an operating point's value."""
    found, details = Results(), {}
    for key, metric in suite.members.items() if suite else ():
        if key == "_confusion":
            found.others["confusion"] = sparse(metric.compute())
        if key[:1] == "_":
            continue
        result = metric.compute()
        plain = _plain(result)
        if len(figures := metric.figures(key)) > 1:
            found.scalars |= {each.name: float(result[each.name.removeprefix(f"{key}.")]) for each in figures}
        elif isinstance(plain, float):
            found.scalars[key] = plain
        elif isinstance(result, tuple) and isinstance(plain, list) and isinstance(plain[0], float):
            found.scalars[key], details[key] = plain[:2]
            if isinstance(plain[1], dict):
                found.of_classes[key] = list(plain[1].values())
        else:
            details[key] = plain
        if key == "auroc" and isinstance(metric, AUROC):
            found.others["auroc_error_bound"] = _plain(metric.error_bound())
    found.others |= {"details": details} if details else {}
    return found


def sparse(matrix: Array) -> list[list[float]]:
    """[label, prediction, count] for each cell that is not empty."""
    rows, columns = np.nonzero(matrix)
    return [
        list(cell)
        for cell in zip(rows.tolist(), columns.tolist(), matrix[rows, columns].tolist(), strict=True)
    ]
