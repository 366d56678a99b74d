"""The execution providers: their names, how each is installed and opened, and which graphs it is given."""

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from graphmetrics.options import suggestion
from graphmetrics.runtime import builds
from graphmetrics.runtime.loader import CPU_PROVIDER, ort

_PROCESS_WIDE = threading.Lock()


@dataclass(frozen=True)
class Provider:
    name: str
    install: str = "install a build of onnxruntime that has it"
    # "exact" is the CPU's form of every statistic, which needs int64, float64 and dynamic shapes.
    profile: Literal["exact", "npu"] = "npu"
    # Where its tensors stay between runs, as onnxruntime names devices.
    memory: str = "cpu"
    # Whether it has an int32 scatter-add, which takes the place of the npu profile's matrix products.
    scatters: bool = False
    plugin: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    # The package that has it in place of `onnxruntime`. Its command stands for the braces in `install`.
    build: str | None = None


PROVIDERS = {
    "cpu": Provider(CPU_PROVIDER, profile="exact"),
    "cuda": Provider("CUDAExecutionProvider", "run `{}`", "exact", "cuda", build="onnxruntime-gpu"),
    "tensorrt": Provider(
        "TensorrtExecutionProvider", "install TensorRT, and run `{}`", memory="cuda", build="onnxruntime-gpu"
    ),
    "openvino": Provider("OpenVINOExecutionProvider", "run `{}`", build="onnxruntime-openvino"),
    "qnn": Provider("QNNExecutionProvider", "run `pip install onnxruntime-qnn`", plugin="onnxruntime_qnn"),
    "webgpu": Provider(
        "WebGpuExecutionProvider",
        "run `pip install onnxruntime-ep-webgpu`; on Linux it needs a Vulkan driver and libvulkan1",
        memory="webgpu",
        scatters=True,
        plugin="onnxruntime_ep_webgpu",
        options={"enableInt64": "1"},  # ArgMax gives int64
    ),
    "coreml": Provider("CoreMLExecutionProvider", "use macOS, whose onnxruntime package has it"),
    "nnapi": Provider("NnapiExecutionProvider", "use an Android build of onnxruntime"),
    "directml": Provider("DmlExecutionProvider", "use Windows, and run `{}`", build="onnxruntime-directml"),
}


def installed() -> list[str]:
    """The providers that this environment has, by their short names where they have one."""
    short = {provider.name: key for key, provider in PROVIDERS.items()}
    # Azure's provider runs no operator itself.
    built_in = [short.get(n, n) for n in ort.get_available_providers() if n != "AzureExecutionProvider"]
    plugins = [key for key, provider in PROVIDERS.items() if _has_plugin(provider)]
    return list(dict.fromkeys(["cpu", *built_in, *plugins]))


def find(wanted: str) -> Provider:
    """The provider of that short or full name, in any letter case, ready to open."""
    known = {
        name.lower(): Provider(name) for name in (*ort.get_all_providers(), *ort.get_available_providers())
    }
    known |= {
        key.lower(): provider for short, provider in PROVIDERS.items() for key in (short, provider.name)
    }
    provider = known.get(wanted.lower())
    if provider is None:
        raise ValueError(f"there is no provider {wanted!r}. {suggestion(wanted, PROVIDERS)}")
    if _has_plugin(provider):
        _register(provider)
    elif provider.name not in ort.get_available_providers():
        raise ValueError(
            f"the provider {wanted!r} is not installed; this environment has {', '.join(installed())}. "
            f"{_remedy(provider)}"
        )
    if provider.memory == "cuda":
        _load_cuda()
    return provider


def _remedy(provider: Provider) -> str:
    present = builds.installed_builds()
    command = builds.only(provider.build, present) if provider.build else ""
    overwritten = f"{' and '.join(each.name for each in present)} have overwritten each other's files. "
    return f"{overwritten * (len(present) > 1)}To get it, {provider.install.format(command)}"


def session_arguments(
    provider: Provider, given: Mapping[str, Any], options: ort.SessionOptions
) -> dict[str, Any]:
    """Chooses the provider: a plugin in `options`, any other in the arguments returned."""
    chosen = {**provider.options, **{key: str(value) for key, value in given.items()}}
    if provider is PROVIDERS["qnn"] and not {"backend_path", "backend_type"} & chosen.keys():
        if provider.plugin and _has_plugin(provider):
            chosen["backend_path"] = importlib.import_module(provider.plugin).get_qnn_htp_path()
        else:
            chosen["backend_type"] = "htp"
    if not _has_plugin(provider):
        return {"providers": [(provider.name, chosen)]}
    options.add_provider_for_devices(_devices(provider)[:1], chosen)
    return {}


@contextmanager
def quietly(provider: Provider) -> Iterator[None]:
    """QNN's libraries print on stdout, where a JSON report may be going. This sends that to stderr."""
    if provider is not PROVIDERS["qnn"]:
        yield
        return
    with _PROCESS_WIDE:
        sys.stdout.flush()
        stdout = os.dup(1)
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)


def is_simulated(provider: Provider) -> bool:
    """Whether a plugin found no accelerator, and stands in for one on the CPU."""
    return _has_plugin(provider) and _devices(provider)[0].device.type.name == "CPU"


def _has_plugin(provider: Provider) -> bool:
    return provider.plugin is not None and importlib.util.find_spec(provider.plugin) is not None


def _devices(provider: Provider) -> list[Any]:
    """NPUs, then GPUs, then CPUs."""
    devices = [device for device in ort.get_ep_devices() if device.ep_name == provider.name]
    return sorted(devices, key=lambda device: device.device.type.name, reverse=True)


def _register(provider: Provider) -> None:
    with _PROCESS_WIDE:
        problem = _registration(provider.name, provider.plugin)
    if problem or not _devices(provider):
        raise ValueError(f"{provider.name} {problem or 'found no device'}. To set it up, {provider.install}")


@cache
def _registration(name: str, plugin: str) -> str | None:
    """What went wrong, if anything did. A library can be registered only once."""
    if not hasattr(ort, "get_ep_devices"):
        return f"is a plugin, which onnxruntime {ort.__version__} is too old to load"
    if not any(device.ep_name == name for device in ort.get_ep_devices()):
        try:
            ort.register_execution_provider_library(name, importlib.import_module(plugin).get_library_path())
        except Exception as error:  # onnxruntime's errors share no narrower base
            return f"failed to load ({error})"
    return None


@cache
def _load_cuda() -> None:
    # Finds CUDA and cuDNN where pip installs them, which is not on the loader's path. Older releases
    # cannot. It prints on stdout, where a JSON report may be going.
    if hasattr(ort, "preload_dlls"):
        with _PROCESS_WIDE, redirect_stdout(sys.stderr):
            ort.preload_dlls()
