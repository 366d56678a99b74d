"""One statistic's update, opened on a provider. Like an exported graph, it drops and counts bad samples."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.resident import Tensor, on_host, run_resident
from graphmetrics.runtime.session import CPU, CPU_PROVIDER, Device, open_session, where_ran
from graphmetrics.statistics.programs import Form, Held
from graphmetrics.statistics.statistic import INVALID, LinkedStatistic

DeviceState = dict[str, Tensor]


class DeviceGraph:
    """A run leaves the state that it was given as it was, so a bad batch is undone by dropping the result."""

    def __init__(self, statistic: LinkedStatistic, model: bytes, device: Device) -> None:
        """In the npu profile, raises `Refused` unless the provider takes every operator."""
        self.statistic, self.model, self.device = statistic, model, device
        # With the exact profile's free shapes, onnxruntime computes sizes on the CPU by design.
        self._session = open_session(model, device, whole=device.kind.profile == "npu")
        self.cpu_operators = tuple(sorted(where_ran(self._session).get(CPU_PROVIDER, ())))
        self._zeros: DeviceState = {
            port.name.removeprefix("state."): np.zeros(port.shape, _DTYPES[port.type])
            for port in self._session.get_inputs()
            if port.name.startswith("state.")
        }

    def on_cpu(self) -> "DeviceGraph":
        return DeviceGraph(self.statistic, self.model, CPU)

    def zeros(self) -> DeviceState:
        return dict(self._zeros)

    def run(self, state: DeviceState, feeds: Mapping[str, Tensor]) -> DeviceState | None:
        """The next state, or None if the graph found a bad sample. Only that count comes to the host."""
        inputs = dict(feeds) | {f"state.{name}": tensor for name, tensor in state.items()}
        results = run_resident(self._session, self.device, inputs, fetch=[f"next_state.{INVALID}"])
        after: DeviceState = {name.removeprefix("next_state."): value for name, value in results.items()}
        return None if on_host(after[INVALID])[0] else after | {INVALID: state[INVALID]}

    def fetch(self, state: DeviceState) -> Arrays:
        """The state as the CPU keeps it."""
        arrays = {name: on_host(state[name]).reshape(s.shape) for name, s in self.statistic.slots().items()}
        return {name: a.astype(np.int64 if a.dtype.kind == "i" else np.float64) for name, a in arrays.items()}


_DTYPES = {"tensor(int32)": np.int32, "tensor(int64)": np.int64, "tensor(double)": np.float64}


@lru_cache(maxsize=64)
def open_exact(held: Held, form: Form, device: Device) -> DeviceGraph:
    update = form.fed(masking=True).link(_GpuGraph())
    update.add("", held, working=True)
    return DeviceGraph(held.statistic, update.serialize(), device)


class _GpuGraph(Graph):
    def _add(self, operator: str, inputs: Sequence[Value], *rest: Any, **more: Any) -> tuple[Value, ...]:
        if operator == "Clip" and inputs[0].dtype == np.int32:
            # CUDA has no kernel for this, so it would cost a trip to the host.
            return super()._add("Min", [*super()._add("Max", inputs[:2], ()), inputs[2]], ())
        results = super()._add(operator, inputs, *rest, **more)
        if operator == "ArgMax":
            # For a row that is all -inf, CUDA gives the largest int32, not the first of the ties. Clipping
            # the scores instead would take another pass over them, and tie -inf with the least float.
            (found,) = super()._add("Less", [*results, self.value(np.int64(2**31 - 1))], ())
            return super()._add("Where", [found, *results, self.value(np.int64(0))], ())
        return results
