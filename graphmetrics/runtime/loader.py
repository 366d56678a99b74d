"""Import onnxruntime with its telemetry off, and explain a damaged install."""

import logging
import os

import numpy  # noqa: F401  (20 ms quicker than when onnxruntime's extension imports it)

from graphmetrics.runtime.builds import damage

# Official builds report usage over the network unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

try:
    import onnxruntime as ort

    ort.get_available_providers()  # what an uninstall leaves behind imports as an empty module
except Exception:  # the files of two releases can fail in any way
    if _problem := damage():
        raise ImportError(_problem, name="onnxruntime") from None
    raise

if _problem := damage():
    logging.getLogger("graphmetrics").warning(_problem)

if os.environ["ORT_DISABLE_TELEMETRY"] == "1":
    # For a program that imported onnxruntime first.
    ort.disable_telemetry_events()

__all__ = ["CPU_PROVIDER", "ort"]

CPU_PROVIDER = "CPUExecutionProvider"
