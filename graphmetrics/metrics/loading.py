"""Open a state file or an exported graph as a metric again."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.accumulator.groups import first_holders
from graphmetrics.accumulator.updater import held_in
from graphmetrics.metrics.catalogue import create
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.custom import CustomMetric
from graphmetrics.metrics.metric import Metric
from graphmetrics.metrics.provenance import Provenance
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.stored import unpack
from graphmetrics.statistics.records import Recorded
from graphmetrics.statistics.statistic import RANGES
from graphmetrics.statistics.tables import without_room


def load(path: str | os.PathLike[str], **device: Any) -> Any:
    """The metric or collection in a state file, with its samples, or in an exported graph, with none.

    `device` takes `provider`, `provider_options` and `threads`, which files do not record.
    """
    try:
        return from_bytes(Path(path).read_bytes(), **device)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def from_bytes(data: bytes, **device: Any) -> Any:
    """`load`, for the contents of a file."""
    config, metadata, arrays = unpack(data)
    try:
        if "collection" in config:
            members = {key: _metric(each, device) for key, each in config["collection"].items()}
            measure: Metric | MetricCollection = MetricCollection(members)
        else:
            measure = _metric(config, device)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"its configuration is damaged ({error!r})") from error
    if arrays is not None:
        metrics = list(measure.members.values())
        for index, metric in enumerate(metrics):
            if isinstance(metric.statistic, Recorded):
                arrays = without_room(metric.statistic, arrays, f"{index}.")
        unread = set(arrays)
        for index, (metric, first) in enumerate(
            zip(metrics, first_holders([m.statistic for m in metrics]), strict=True)
        ):
            holder = index if any(name.startswith(f"{index}.") for name in arrays) else first
            metric.restore(_state(metric, arrays, f"{holder}."))
            unread -= {f"{holder}.{name}" for name in metric.statistic.slots()}
        if unread:
            raise ValueError(f"it has a tensor {min(unread)!r} that its configuration does not explain")
    provenance = Provenance.read(metadata)
    if arrays is not None and not provenance.streams:
        provenance = provenance.identified(_digest(measure.config(), arrays))
    for metric in measure.members.values():
        metric.known_provenance = provenance if metric.has_samples else provenance.without_samples()
    return measure


def _digest(config: dict[str, Any], arrays: Arrays) -> str:
    """Stands for the id of a file that has none, so that equal files are taken for one stream."""
    digest = hashlib.sha256(json.dumps(config).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()[:16]


def _metric(config: dict[str, Any], device: dict[str, Any]) -> Metric:
    if config["metric"] == CustomMetric.__name__:
        return CustomMetric(**config["options"], **device)
    return create(config["metric"], config["options"] | device)


def _state(metric: Metric, arrays: Arrays, prefix: str) -> Arrays:
    slots = metric.statistic.slots()
    if metric.statistic.undecided:  # earlier releases did not count ranges
        arrays = {prefix + RANGES: np.zeros(slots[RANGES].shape), **arrays}
    for name, slot in slots.items():
        array = arrays.get(prefix + name)
        if array is None or (array.ndim != 1 if slot.column else array.shape != slot.shape):
            raise ValueError(f"it lacks the tensor {prefix + name!r} of shape {list(slot.shape)}")
        if np.isnan(array).any() or (slot.holds != "reals" and (array < 0).any()):
            raise ValueError(f"its tensor {prefix + name!r} holds NaN or a negative count, so it is damaged")
    state = {name: arrays[prefix + name] for name in slots}
    weighted = held_in(metric.statistic, state).weighted
    return {name: state[name].astype(slot.dtype(weighted=weighted)) for name, slot in slots.items()}
