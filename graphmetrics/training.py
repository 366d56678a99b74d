"""Any metric or collection as a `torchmetrics.Metric`, for training loops."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from math import isfinite
from typing import Any

import numpy as np

from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.loading import from_bytes
from graphmetrics.metrics.metric import Metric

try:
    import torch
    import torchmetrics
    from lightning_utilities import apply_to_collection
    from torchmetrics.utilities.distributed import gather_all_tensors
except ModuleNotFoundError as error:
    raise ImportError("to_torchmetrics needs torchmetrics: pip install torchmetrics") from error


def to_torchmetrics(metric: Metric | MetricCollection, **options: Any) -> "TrainingMetric":
    """A `torchmetrics.Metric` around a copy of `metric`, which is its attribute `metric`.

    `options` are those of `torchmetrics.Metric`, such as `process_group` and `sync_on_compute`.
    """
    if not isinstance(metric, Metric | MetricCollection):
        raise ValueError(f"to_torchmetrics takes a graphmetrics metric or collection, not {metric!r:.80}")
    name = metric.name if isinstance(metric, Metric) else type(metric).__name__
    return _named(name)(deepcopy(metric), **options)


class TrainingMetric(torchmetrics.Metric):
    """It has no state tensors, so torch can neither cast its counts nor share them in a compute group."""

    is_differentiable = False

    def __init__(self, metric: Metric | MetricCollection, **options: Any) -> None:
        super().__init__(**options)
        self.metric, self._fed, self._persistent = metric, False, {"state": False}
        self.figures = torch.nn.ModuleList(
            LoggedFigure(self, figure.name, key if isinstance(metric, MetricCollection) else None)
            for key, member in metric.members.items()
            for figure in member.figures(key)
        )
        if isinstance(metric, Metric):  # torchmetrics refuses to set these in the usual way
            low, high = (end if isfinite(end) else None for end in metric.value_range)
            vars(self).update(higher_is_better=metric.higher_is_better)
            vars(self).update(plot_lower_bound=low, plot_upper_bound=high)

    def update(self, preds: Any, target: Any, sample_weight: Any = None) -> None:
        self._fed = True
        self.metric.update(preds, target, sample_weight)

    def compute(self) -> Any:
        if self.update_called and not self._fed:
            raise ValueError("this metric shares no state, so leave it out of compute_groups")
        return self._tensors(self.metric.compute())

    def forward(self, preds: Any, target: Any, sample_weight: Any = None) -> Any:
        """Counts the batch, and gives its own value. All samples so far tell probabilities from logits."""
        if self._is_synced:
            raise ValueError("the metric is synced. Call unsync before the next batch")
        self.update(preds, target, sample_weight)
        stream = self.metric.members
        batch = MetricCollection({key: member.blank() for key, member in stream.items()})
        batch.update(preds, target, sample_weight)
        if self.dist_sync_on_step and self.distributed_available_fn():
            values = self._gathered(batch, self.dist_sync_fn or gather_all_tensors, None).compute()
        else:
            values = {key: member.compute_within(stream[key]) for key, member in batch.members.items()}
        value = values[self.metric.name] if isinstance(self.metric, Metric) else values
        self._forward_cache = self._tensors(value)
        return self._forward_cache

    def reset(self) -> None:
        self.unsync(self._is_synced)
        super().reset()
        self.metric.reset()

    def merge_state(self, incoming_state: Any) -> None:
        """Adds the samples of another result of `to_torchmetrics`."""
        self.metric.merge(incoming_state.metric)
        self._changed()

    def items(self) -> Iterator[tuple[str, torch.nn.Module]]:
        """Each figure as a metric of one number, which is what Lightning's `log_dict` asks for."""
        return ((str(figure.name), figure) for figure in self.figures)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plots a value, or a list of them over time; by default, that of `compute`."""
        if not self.figures:
            raise ValueError(f"{type(self).__name__} gives curves or counts, and plot shows only figures")

        def shown(value: Any) -> Any:
            found = {figure.name: figure.pick(value) for figure in self.figures}  # type: ignore[operator]
            return value if isinstance(value, torch.Tensor) else found

        val = self.compute() if val is None else val
        return self._plot(list(map(shown, val)) if isinstance(val, list) else shown(val), ax)

    def _tensors(self, value: Any) -> Any:
        def tensor(numbers: Any) -> torch.Tensor:
            found = torch.from_numpy(np.array(numbers))
            narrow = self.device.type == "mps" and found.is_floating_point()  # it has no float64
            found = found.to(self.device, torch.float32 if narrow else found.dtype)
            return found.squeeze() if found.numel() == 1 else found

        return apply_to_collection(_by_class(value), (np.ndarray, np.number, int, float), tensor)

    def _changed(self) -> None:
        self._computed, self._fed = None, True
        self._update_count += 1

    def _gathered(self, own: Metric | MetricCollection, gather: Callable[..., Any], group: Any) -> Any:
        """Every process merges the same states in the same order, so all get the same value."""
        parts = gather(_packed(own).to(self.device), group=group or self.process_group)
        total, *others = map(_unpacked, parts)
        for other in others:
            if total.provenance().streams & other.provenance().streams:
                raise ValueError(
                    "two processes hold the same samples, which would count twice. Load a state on one "
                    "process only, or call reset"
                )
            total.merge(other)
        return total

    # torchmetrics' hooks. `unsync` puts back the attributes that `_copy_state_dict` names.

    def _copy_state_dict(self) -> dict[str, Any]:
        return {"metric": self.metric}

    def _sync_dist(
        self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None
    ) -> None:
        self.metric = self._gathered(self.metric, dist_sync_fn, process_group)

    def _apply(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Kept results follow the device, and not the dtype."""
        kept = self._computed, self._forward_cache
        super()._apply(fn)
        moved = apply_to_collection(kept, torch.Tensor, lambda each: self._tensors(each.numpy(force=True)))
        self._computed, self._forward_cache = moved
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._persistent["state"]:
            destination[f"{prefix}state"] = _packed(self.metric)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        if f"{prefix}state" in state_dict:
            loaded = deepcopy(self.metric)
            loaded.reset()
            loaded.merge(_unpacked(state_dict[f"{prefix}state"]))
            self.metric = loaded
            self._changed()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unfilled, (type(self).__name__,), self.__getstate__()


class LoggedFigure(torchmetrics.Metric):
    """One number of a `TrainingMetric`'s value; of its member `key`, if it is a collection."""

    def __init__(self, whole: TrainingMetric, name: str, key: str | None) -> None:
        super().__init__()
        self.name, self.key = name, key
        vars(self).update(whole=whole)  # not as a submodule, which would close a circle

    def pick(self, value: Any) -> torch.Tensor:
        value = value if self.key is None else value[self.key]
        if isinstance(value, dict):
            value = value[self.name.rpartition(".")[2]]
        found: torch.Tensor = value[0] if isinstance(value, tuple) else value
        return found.nanmean() if found.ndim else found

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute  # `whole` caches and syncs

    def update(self) -> None:
        raise ValueError("a figure takes no batch. Update the metric that it belongs to")

    def compute(self) -> torch.Tensor:
        return self.pick(vars(self)["whole"].compute())

    def reset(self) -> None:
        vars(self)["whole"].reset()

    @property
    def _forward_cache(self) -> Any:
        value = vars(self)["whole"]._forward_cache
        return None if value is None else self.pick(value)

    @_forward_cache.setter
    def _forward_cache(self, _: Any) -> None:
        """It is always read from `whole`."""


def _by_class(value: Any) -> Any:
    """With an array for each `(mean, {name: value})`, whose two parts torchmetrics would take for classes."""
    if isinstance(value, dict):
        return {key: _by_class(each) for key, each in value.items()}
    is_pair = isinstance(value, tuple) and isinstance(value[-1], dict)
    return np.array([*value[1].values()]) if is_pair else value


@cache
def _named(name: str) -> type[TrainingMetric]:
    """torchmetrics names a collection's values, and a plot's axis, by the class."""
    return type(name, (TrainingMetric,), {})


def _unfilled(name: str) -> TrainingMetric:
    return object.__new__(_named(name))


def _packed(metric: Metric | MetricCollection) -> torch.Tensor:
    return torch.frombuffer(bytearray(metric.to_bytes()), dtype=torch.uint8)


def _unpacked(data: torch.Tensor) -> Any:
    return from_bytes(data.numpy(force=True).tobytes())
