"""Open onnxruntime sessions. Import onnxruntime from here, so that its telemetry is off."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from graphmetrics.options import whole_number

# Official builds report usage over the network unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

if os.environ["ORT_DISABLE_TELEMETRY"] == "1":
    # For a program that imported onnxruntime first.
    ort.disable_telemetry_events()

__all__ = ["CPU", "Device", "open_session", "ort", "shared_session"]


@dataclass(frozen=True)
class Device:
    """Where a graph runs. `threads=None` is every core that this process may use."""

    provider: str | None = None
    provider_options: Mapping[str, Any] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        if self.provider not in (None, "cpu", "CPUExecutionProvider"):
            raise ValueError(f"provider {self.provider!r} is not available; there is only 'cpu'")

    def __hash__(self) -> int:
        return hash((self.provider, self.threads))

    @property
    def is_chosen(self) -> bool:
        return self != Device()

    @property
    def cores(self) -> int:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or usable or 1


CPU = Device(threads=1)


def open_session(model: str | os.PathLike[str] | bytes, device: Device) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = device.threads or 0
    options.log_severity_level = 4  # every failure is raised as well
    source = model if isinstance(model, bytes) else os.fspath(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=256)
def shared_session(graph: bytes, device: Device = CPU) -> ort.InferenceSession:
    """Sessions hold no state, so metrics with the same graph use one."""
    return open_session(graph, device)
