"""Tensors in a device's memory, and runs that leave their results there."""

import sys
from collections.abc import Collection, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.graphs.link import DTYPES
from graphmetrics.runtime.session import Device, ort


class Resident:
    """An OrtValue, or a torch tensor on a GPU. Nothing is copied until `host` is read."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        if isinstance(tensor, ort.OrtValue):
            if not tensor.is_tensor() or tensor.element_type() not in DTYPES:
                raise ValueError(f"expected a tensor of numbers, but the OrtValue holds {tensor.data_type()}")
            self.memory: str = tensor.device_name().lower()
            self.dtype, shape = DTYPES[tensor.element_type()], tensor.shape()
        else:
            self.memory = tensor.device.type
            self.dtype, shape = np.dtype(str(tensor.dtype).removeprefix("torch.")), tensor.shape
        self.shape: tuple[int, ...] = tuple(shape)
        self.size = prod(self.shape)

    @cached_property
    def value(self) -> Any:
        """The OrtValue, or the torch tensor in C order and fully computed."""
        if isinstance(self._tensor, ort.OrtValue):
            return self._tensor
        tensor = self._tensor.detach().contiguous()
        if self.memory == "cuda":
            # onnxruntime reads on a stream of its own, which does not wait for torch's.
            sys.modules["torch"].cuda.current_stream(tensor.device).synchronize()
        return tensor

    def bind(self, binding: ort.IOBinding, name: str) -> None:
        value = self.value
        if isinstance(value, ort.OrtValue):
            binding.bind_ortvalue_input(name, value)
        else:
            # By address, which every release takes: 1.23, the last for Python 3.10, has no `from_dlpack`.
            index = value.device.index or 0
            binding.bind_input(name, self.memory, index, self.dtype.type, self.shape, value.data_ptr())

    @cached_property
    def host(self) -> NDArray[Any]:
        if not isinstance(self._tensor, ort.OrtValue):
            return np.ascontiguousarray(self._tensor.numpy(force=True))
        if self.memory != "webgpu":
            return np.ascontiguousarray(self._tensor.numpy())
        array = np.empty(self.shape, self.dtype)
        ort.copy_tensors([self._tensor], [ort.OrtValue.ortvalue_from_numpy(array)])
        return np.ascontiguousarray(array)


Tensor = NDArray[Any] | Resident


def on_host(tensor: Tensor) -> NDArray[Any]:
    return tensor.host if isinstance(tensor, Resident) else tensor


def run_resident(
    session: ort.InferenceSession, device: Device, feeds: Mapping[str, Tensor], *, fetch: Collection[str] = ()
) -> dict[str, Resident]:
    """Every output, left in the device's memory unless it is named in `fetch`."""
    memory, index = device.kind.memory, int((device.provider_options or {}).get("device_id", 0))
    binding = session.io_binding()
    for name, tensor in feeds.items():
        if isinstance(tensor, Resident) and tensor.memory == memory:
            tensor.bind(binding, name)
        else:
            binding.bind_cpu_input(name, on_host(tensor))
    names = [port.name for port in session.get_outputs()]
    for name in names:
        binding.bind_output(name, *(("cpu", 0) if name in fetch or memory == "cpu" else (memory, index)))
    try:
        session.run_with_iobinding(binding)
    finally:
        # The results keep the binding alive, and freeing a WebGPU input after its own session crashes.
        binding.clear_binding_inputs()
    return dict(zip(names, map(Resident, binding.get_outputs()), strict=True))
