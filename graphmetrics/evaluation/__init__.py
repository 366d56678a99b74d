"""Runs models over data sets, and reports on them.

The exports load on first use, so that reading a configuration file does not start onnxruntime.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphmetrics.evaluation.api import compare, evaluate, merge
    from graphmetrics.evaluation.report import Report

__all__ = ["Report", "compare", "evaluate", "merge"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)
