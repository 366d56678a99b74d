"""State in memory that onnxruntime reads and writes directly."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.runtime.session import ort

Arrays = dict[str, NDArray[Any]]

VERDICT = "good"


class Buffers:
    """Each tensor has two buffers: a run reads one and writes the other, and a change of `side` commits it.

    So a run that is not committed changes nothing. The tensors named `in_place` are too large to copy for
    each batch and have one buffer; the graph itself must leave them alone when its verdict is bad.
    """

    def __init__(self, arrays: Mapping[str, NDArray[Any]], in_place: Collection[str]) -> None:
        other = {name: array if name in in_place else array.copy() for name, array in arrays.items()}
        self._sides = dict(arrays), other
        self.side = 0
        self.verdict = bytearray(1)

    @property
    def arrays(self) -> Arrays:
        return self._sides[self.side]

    def fill(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Copies into both buffers, since a graph writes only the tensors that it changes."""
        for name, array in arrays.items():
            first, second = (side[name] for side in self._sides)
            np.copyto(first, array)
            if second is not first:
                np.copyto(second, array)

    def bind(self, session: ort.InferenceSession, given: Arrays | None = None) -> list[ort.IOBinding]:
        """For each side, a binding of `state.*`, `next_state.*`, the verdict and any inputs `given`."""
        bindings, verdict = [], np.frombuffer(self.verdict, bool)
        for reads, writes in (self._sides, self._sides[::-1]):
            binding = session.io_binding()
            for port in session.get_inputs():
                if port.name.startswith("state."):
                    binding.bind_input(*_where(port, reads[port.name.removeprefix("state.")]))
            for name, array in (given or {}).items():
                binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
            for port in session.get_outputs():
                if port.name != VERDICT and not port.name.startswith("next_state."):
                    continue
                array = verdict if port.name == VERDICT else writes[port.name.removeprefix("next_state.")]
                binding.bind_output(*_where(port, array))
            bindings.append(binding)
        return bindings


def _where(port: ort.NodeArg, array: NDArray[Any]) -> tuple[Any, ...]:
    return port.name, "cpu", 0, array.dtype.type, port.shape, array.ctypes.data
