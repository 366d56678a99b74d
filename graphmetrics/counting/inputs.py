"""What users pass to `update`, as arrays that onnxruntime can read."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import ELEMENT_TYPES
from graphmetrics.runtime.resident import Resident, Tensor
from graphmetrics.runtime.session import ort
from graphmetrics.statistics.reading import Dims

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


def as_weight(given: Any, labels: Dims, one_hot_axis: int | None) -> tuple[Array, Literal["sample", "full"]]:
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
