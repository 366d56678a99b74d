"""Open onnxruntime sessions."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from graphmetrics.graphs.link import Graph
from graphmetrics.options import whole_number
from graphmetrics.runtime.loader import CPU_PROVIDER as CPU_PROVIDER
from graphmetrics.runtime.loader import ort as ort

if TYPE_CHECKING:
    from graphmetrics.runtime.providers import Provider


class Refused(ValueError):
    """A provider works, but will not take a graph."""


class LibrariesAbsent(ValueError):
    """onnxruntime-gpu lists TensorRT whether or not the machine has it."""


@dataclass(frozen=True)
class Device:
    """Where a graph runs. `threads=None` is every core that this process may use."""

    provider: str | None = None
    provider_options: Mapping[str, Any] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        if not isinstance(self.provider, str | None):
            raise ValueError(f"provider must be one name, such as 'cuda', not {self.provider!r}")
        if not isinstance(self.provider_options, Mapping | None):
            raise ValueError(f"provider_options must be a dict, not {self.provider_options!r}")
        if self.is_cpu and self.provider_options:
            raise ValueError("provider options were given, but the CPU takes none. Name their provider too")

    def __hash__(self) -> int:
        return hash((self.provider, self.threads))

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has its own providers to find and register.
        return Device, (self.provider, self.provider_options, self.threads)

    @cached_property
    def kind(self) -> "Provider":
        from graphmetrics.runtime.providers import find

        return find(self.provider or "cpu")

    @property
    def name(self) -> str:
        """onnxruntime's name for the provider."""
        return CPU_PROVIDER if self.provider in (None, "cpu", CPU_PROVIDER) else self.kind.name

    @property
    def is_cpu(self) -> bool:
        return self.name == CPU_PROVIDER

    @property
    def is_chosen(self) -> bool:
        return self != Device()

    @property
    def cores(self) -> int:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or usable or 1


CPU = Device(threads=1)


def open_session(
    model: str | os.PathLike[str] | bytes,
    device: Device,
    *,
    whole: bool = False,
    sizes: Mapping[str, int] | None = None,
    seldom: bool = False,
    optimized: bool = True,
    folder: os.PathLike[str] | None = None,
) -> ort.InferenceSession:
    """Operators that the provider refuses run on the CPU, and `where_ran` tells which.

    Raises `Refused` if it takes none or, with `whole`, not all. `sizes` fixes free dimensions by name.
    A session that runs `seldom` gives its working memory back after each run.
    `folder` holds the external data of a model in bytes.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = device.threads or 0
    options.log_severity_level = 4  # every failure is raised as well
    options.enable_cpu_mem_arena = options.enable_mem_pattern = not seldom
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder is not None:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    source = model if isinstance(model, bytes) else os.fspath(model)
    if device.is_cpu:
        return ort.InferenceSession(source, options, providers=[CPU_PROVIDER])
    try:
        return _open_on_provider(source, device, options, whole=whole)
    except Refused:
        _require_working(device)
        raise


def _require_working(device: Device) -> None:
    """A provider that finds no backend or device does not fail; it refuses every graph."""
    graph, options = Graph(), ort.SessionOptions()
    options.log_severity_level = 4
    x = graph.input("x", "float32", [1, 8])
    simplest = graph.serialize({"y": graph.step("Add", graph.step("Multiply", x, x), x)}, {"y": [1, 8]})
    try:
        _open_on_provider(simplest, device, options, whole=False)
    except Refused:
        raise ValueError(
            f"{device.name} is installed, but runs nothing. Check its drivers, and its options: "
            f"{dict(device.provider_options or {})}"
        ) from None


def _open_on_provider(
    source: str | bytes, device: Device, options: ort.SessionOptions, *, whole: bool
) -> ort.InferenceSession:
    from graphmetrics.runtime.providers import quietly, session_arguments

    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(whole)))
    try:
        arguments = session_arguments(device.kind, device.provider_options or {}, options)
        # By default onnxruntime answers a provider's failure by starting again on the CPU.
        with quietly(device.kind):
            session = ort.InferenceSession(source, options, enable_fallback=False, **arguments)
    except Exception as error:  # onnxruntime's errors share no narrower base
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            raise Refused(f"{device.name} refuses some of the graph's operators") from None
        if "install TensorRT libraries" in str(error):
            raise LibrariesAbsent(
                f"this build lists {device.name}, but TensorRT's libraries do not load. To use it, install "
                "TensorRT and put its libraries on PATH or LD_LIBRARY_PATH"
            ) from None
        if "EP_FAIL" in str(error):
            raise Refused(f"{device.name} failed to compile the graph: {str(error).strip()}") from None
        raise ValueError(
            f"{device.name} failed to open a graph. Check its options and drivers: {str(error).strip()}"
        ) from None
    session.disable_fallback()
    if device.name not in session.get_providers():
        raise ValueError(f"{device.name} is installed, but did not start. Check its options and drivers")
    if device.name not in where_ran(session):
        raise Refused(f"{device.name} takes none of the graph's operators. Most NPUs need all shapes fixed")
    return session


def where_ran(session: ort.InferenceSession) -> dict[str, dict[str, int]]:
    """For each provider that has nodes, how many of each operator.

    The counts are empty for a session on the CPU alone, and where onnxruntime is too old (before 1.24) to
    tell them: all the providers that may have nodes are then listed.
    """
    providers = session.get_providers()
    if providers == [CPU_PROVIDER] or not hasattr(session, "get_provider_graph_assignment_info"):
        return {provider: {} for provider in providers}
    found: dict[str, Counter[str]] = {provider: Counter() for provider in providers}
    for part in session.get_provider_graph_assignment_info():
        found[part.ep_name].update(node.op_type for node in part.get_nodes())
    return {provider: dict(counts) for provider, counts in found.items() if counts}


def describe_where(where: Mapping[str, Mapping[str, int]]) -> str:
    """The result of `where_ran` as one line."""
    others = [provider for provider in where if provider != CPU_PROVIDER]
    if not others or CPU_PROVIDER not in where:
        return ", ".join(where)
    on_cpu = ", ".join(sorted(where[CPU_PROVIDER])) or "any operators that it refuses"
    return f"{', '.join(others)}, with {on_cpu} on the CPU"


@lru_cache(maxsize=256)
def shared_session(
    graph: bytes, device: Device | None = None, *, seldom: bool = False
) -> ort.InferenceSession:
    """Sessions hold no state, so metrics with the same graph use one.

    Updates name their device. Any other graph runs too few times to repay being optimized.
    """
    return open_session(graph, device or CPU, seldom=seldom, optimized=device is not None)
