"""What users pass to `update`, as arrays that onnxruntime can read."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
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
_WHOLE = np.int64, np.int32


def as_array(name: str, values: Any) -> Array:
    """No copy is made of a C-ordered array or CPU tensor in a dtype that ONNX has."""
    values = converted(name, values)
    if values.dtype not in ELEMENT_TYPES:
        if values.dtype == object:
            values = converted(name, values.tolist())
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
    every = [port for statistic in statistics for port in statistic.inputs.ports]
    if all(port.read for port in every):
        return every
    ports = {port.name: port for port in every} | {port.name: port for port in every if not port.optional}
    return [] if ports.keys() <= {"preds", "target"} else list(ports.values())


def of_ports(ports: Sequence[InputPort], preds: Any, target: Any) -> Arrays:
    """An argument with keys is a dict of batched tensors, or a list with a dict for each sample."""
    batch: Arrays = {}
    for read in dict.fromkeys(port.read for port in ports if port.read):
        batch |= read(preds, target)
    for side, given in () if batch else (("preds", preds), ("target", target)):
        if not (own := [port for port in ports if port.side == side and port.key]):
            batch[side] = as_array(side, given)
        elif not isinstance(given, list | tuple):
            batch |= _completed(own, _keyed(own, given, 1))
        elif len(given) == 1:
            batch |= _completed(own, {name: each[None] for name, each in _keyed(own, given[0], 0).items()})
        else:
            batch |= _stacked(own, [_keyed(own, sample, 0) for sample in given])
    return batch


def _keyed(ports: Sequence[InputPort], given: Any, batch_axes: int) -> Arrays:
    found, keys = {}, given if type(given) is dict or isinstance(given, Mapping) else ()
    for port in ports:
        if port.key in keys:
            array = given[port.key]
            if port.dtype == "object":
                array = _objects(port.name, array, batch_axes + 1)
            elif type(array) is not np.ndarray or array.dtype not in ELEMENT_TYPES:
                array = np.asarray(array) if isinstance(array, _WHOLE) else as_array(port.name, array)
            if not batch_axes and not array.size:  # `[]` is no boxes
                array = np.zeros([0 if isinstance(size, str) else size for size in port.shape], port.dtype)
            found[port.name] = array if batch_axes or port.shape or array.size != 1 else array.reshape(())
        elif not port.optional:
            raise ValueError(
                f"{port.side} must be a dict with the key {port.key!r}, or a list of them, one a sample"
            )
    return found


def _objects(name: str, given: Any, rank: int) -> Array:
    """An array of the things that lie `rank` levels deep, each left whole."""
    if hasattr(given, "detach"):
        given = converted(name, given)
    if isinstance(given, np.ndarray) and given.dtype == object and given.ndim == rank:
        return given
    if isinstance(given, str) or not isinstance(given, Sequence | np.ndarray):
        raise ValueError(f"{name} must be a list or an array, with an entry for each object")
    if rank == 1:
        return np.fromiter(
            (converted(name, e) if hasattr(e, "detach") else e for e in given), object, len(given)
        )
    return np.stack([_objects(name, row, 1) for row in given]) if len(given) else np.zeros((0, 0), object)


def _completed(ports: Sequence[InputPort], batch: Arrays) -> Arrays:
    """With the optional ports too, and with no free size of 0, which many operators refuse."""
    sizes, shapes = _fitting(tuple(ports), tuple([(name, each.shape) for name, each in batch.items()]))
    if not (empty := 0 in sizes) and len(batch) == len(ports):
        return batch
    return {
        port.name: batch[port.name]
        if port.name in batch and (not empty or batch[port.name].size)
        else np.full(shape, port.padding, port.dtype)
        for port, shape in zip(ports, shapes, strict=True)
    }


@lru_cache(maxsize=1024)
def _fitting(ports: tuple[InputPort, ...], shapes: tuple[tuple[str, Dims], ...]) -> tuple[Dims, list[Dims]]:
    """The free sizes, and the shape of each port."""
    sizes = free_sizes(ports, dict(shapes))
    count = sizes.pop("batch", 1)
    wanted = [
        (count, *(sizes.get(n) or 1 if isinstance(n, str) else n for n in port.shape)) for port in ports
    ]
    return tuple(sizes.values()), wanted


def _stacked(ports: Sequence[InputPort], samples: Sequence[Arrays]) -> Arrays:
    """A padded batch. Its dtypes hold what was given, so that the checks see it."""
    batch, lengths = {}, dict[str, list[int]]()
    for port in sorted(ports, key=lambda port: port.optional):
        name, free = port.name, port.free
        rows = [row for row, sample in enumerate(samples) if name in sample]
        arrays = [samples[row][name] if free else samples[row][name][None] for row in rows]
        own, fixed = [len(each) if each.ndim else -1 for each in arrays], port.shape[bool(free) :]
        counts = lengths.setdefault(free, own) if free else [1] * len(samples)
        if own != [counts[row] for row in rows] or {each.shape[1:] for each in arrays} - {fixed} or -1 in own:
            for sample in samples:
                free_sizes(ports, {name: (1, *each.shape) for name, each in sample.items()})
        given = np.zeros(len(samples), int)
        given[rows] = own
        flat = np.concatenate([np.zeros((0, *map(int, fixed)), port.dtype), *arrays])
        whole = _padded(port, flat, given, max([1, *counts]))
        batch[name] = whole if free else whole[:, 0]
    return {port.name: batch[port.name] for port in ports}


def one_batch(ports: Sequence[InputPort], batches: Sequence[Arrays]) -> Arrays:
    """From batches of one sample each."""
    found, counted = {}, dict[str, Array]()
    for port in ports:
        arrays = list(map(itemgetter(port.name), batches))
        if port.free:
            if port.free not in counted:
                counted[port.free] = np.array([each.shape[1] for each in arrays])
            flat, lengths = np.concatenate(arrays, 1)[0], counted[port.free]
            flat = flat.astype(np.result_type(port.dtype, flat.dtype), copy=False)
            found[port.name] = _padded(port, flat, lengths, lengths.max())
        else:
            found[port.name] = np.concatenate(arrays)
    return found


def _padded(port: InputPort, flat: Array, lengths: Array, width: int) -> Array:
    """A row of that width for each of the `lengths`, which are those of the parts of `flat`."""
    shape = len(lengths), width, *flat.shape[1:]
    if len(flat) == len(lengths) * width:
        return flat.reshape(shape)
    whole = np.full(shape, port.padding, flat.dtype)
    whole[np.arange(width) < lengths[:, None]] = flat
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


def converted(name: str, values: Any) -> Array:
    """An array of any dtype and order."""
    if type(values) is np.ndarray:
        return values
    if hasattr(values, "detach"):
        held = values.element_size() > 2 or str(values.dtype) == "torch.float16"
        return (values if held else _widened(values)).numpy(force=True)  # type: ignore[no-any-return]
    if isinstance(values, Resident | ort.OrtValue):
        return (values if isinstance(values, Resident) else Resident(values)).host
    if np.any(getattr(values, "_mask", False)):
        raise ValueError(f"{name} has masked entries. Fill them with ignore_index, or give them weight 0")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
