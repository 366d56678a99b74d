"""What users pass to `update`, as arrays that onnxruntime can read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import ELEMENT_TYPES
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.resident import Resident, Tensor
from graphmetrics.runtime.session import ort
from graphmetrics.statistics.inputs import Dims, InputPort, free_sizes
from graphmetrics.statistics.programs import Form
from graphmetrics.statistics.reading import Reading, label_shape
from graphmetrics.statistics.statistic import LinkedStatistic

Array = NDArray[Any]


def as_array(name: str, values: Any) -> Array:
    """No copy is made of a C-ordered array or CPU tensor in a dtype that ONNX has."""
    if type(values) is not np.ndarray:
        values = _convert(name, values)
    if values.dtype not in ELEMENT_TYPES:
        if values.dtype == object:
            values = _convert(name, values.tolist())
        if not np.can_cast(values.dtype, np.float64, "same_kind"):
            raise ValueError(f"{name} must be real numbers, not {values.dtype}. Map class names to indices")
        values = values.astype(np.float64)
    return np.ascontiguousarray(values)


def as_tensor(name: str, values: Any) -> Tensor:
    """The same, but an OrtValue or a torch CUDA tensor stays where it is."""
    if isinstance(values, Resident):
        return values
    if getattr(values, "is_cuda", False) and not values.is_complex():
        values = Resident(_widened(values))
    elif isinstance(values, ort.OrtValue):
        values = Resident(values)
    return values if isinstance(values, Resident) and values.shape else as_array(name, values)


def keyed_ports(statistics: Iterable[LinkedStatistic]) -> list[InputPort]:
    """The statistics' ports; or none, if they take `preds` and `target` as plain tensors."""
    ports = {port.name: port for statistic in statistics for port in statistic.inputs.ports}
    return [] if ports.keys() <= {"preds", "target"} else list(ports.values())


def of_ports(ports: Sequence[InputPort], preds: Any, target: Any) -> Arrays:
    """An argument with keys is a dict of batched tensors, or a list with a dict for each sample."""
    batch: Arrays = {}
    parts: list[tuple[list[InputPort], list[Arrays]]] = []
    for side, given in ("preds", preds), ("target", target):
        if not (own := [port for port in ports if port.name.startswith(f"{side}.")]):
            batch[side] = as_array(side, given)
        elif isinstance(given, list | tuple):
            parts.append((own, [_keyed(own, sample, batched=False) for sample in given]))
        else:
            parts.append((own, [_keyed(own, given, batched=True)]))
    most: dict[int | str, int] = {}
    for own, each in parts:
        for part in each:
            for axis, size in free_sizes(own, {name: array.shape for name, array in part.items()}).items():
                most[axis] = max(size, most.get(axis, 1))  # never 0, which many operators refuse
    return {port.name: _padded(port, each, most) for own, each in parts for port in own} | batch


def _keyed(ports: Sequence[InputPort], given: Any, *, batched: bool) -> Arrays:
    found = {}
    for port in ports:
        side, _, key = port.name.partition(".")
        if isinstance(given, Mapping) and key in given:
            array = as_array(port.name, given[key])
            if not batched and not array.size:  # `[]` is no boxes
                array = np.zeros([0 if isinstance(size, str) else size for size in port.shape], port.dtype)
            found[port.name] = array if batched or (not port.shape and array.size == 1) else array[None]
        elif not port.optional:
            raise ValueError(f"{side} must be a dict with the key {key!r}, or a list of them, one a sample")
    return found


def _padded(port: InputPort, parts: Sequence[Arrays], most: Mapping[int | str, int]) -> Array:
    """The dtype holds what was given, so that the checks see it."""
    ends = np.cumsum([0, *(max(map(len, part.values()), default=1) for part in parts)])
    given = {start: part[port.name] for start, part in zip(ends, parts, strict=False) if port.name in part}
    shape = [most.get(size, 1) if isinstance(size, str) else size for size in port.shape]
    whole = np.full(
        (ends[-1], *shape), port.padding, np.result_type(port.dtype, *{a.dtype for a in given.values()})
    )
    for start, array in given.items():
        whole[start:][tuple(map(slice, array.shape))] = array
    return whole


def weighed(form: Form, batch: Mapping[str, Tensor], given: Any) -> tuple[Form, Array]:
    """The weights, and the form that takes them."""
    samples = next(iter(batch.values())).shape[:1]
    one_hot_axes = dict(
        (label_shape(inputs, layout, batch["target"].shape), layout.target_axis)
        if isinstance(inputs, Reading)
        else (samples, None)
        for inputs, layout in form.layouts
    )
    labels = min(one_hot_axes, key=len)
    weight, kind = _as_weight(given, labels, one_hot_axes[labels])
    if kind == "full" and len(one_hot_axes) > 1:
        raise ValueError("these metrics read target in different shapes, so give one sample_weight a sample")
    return form.fed(weight=kind), weight


def _as_weight(given: Any, labels: Dims, one_hot_axis: int | None) -> tuple[Array, Literal["sample", "full"]]:
    """Float64 weights: one for each sample, or one for each label, shaped as the labels."""
    weight = as_array("sample_weight", given).astype(np.float64, copy=False)
    if weight.shape == labels[:1]:
        return weight, "sample"
    if one_hot_axis is not None and weight.ndim == len(labels) + 1 and weight.shape[one_hot_axis] == 1:
        weight = weight.squeeze(one_hot_axis)
    column = weight.shape[0] == labels[0] == weight.size and len(labels) == 1
    try:
        if weight.ndim == 1 or column:
            return np.ascontiguousarray(np.broadcast_to(weight.reshape(-1), labels[:1])), "sample"
        return np.ascontiguousarray(np.broadcast_to(weight, labels)), "full"
    except ValueError:
        raise ValueError(
            f"sample_weight has shape {list(weight.shape)}, but must be one number, one for each of the "
            f"{labels[0]} samples, or broadcastable to the labels' shape {list(labels)}"
        ) from None


def _widened(tensor: Any) -> Any:
    """numpy has no bfloat16."""
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _convert(name: str, values: Any) -> Array:
    if hasattr(values, "detach"):
        return _widened(values).numpy(force=True)  # type: ignore[no-any-return]
    if isinstance(values, Resident | ort.OrtValue):
        return (values if isinstance(values, Resident) else Resident(values)).host
    if np.any(getattr(values, "_mask", False)):
        raise ValueError(f"{name} has masked entries. Fill them with ignore_index, or give them weight 0")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
