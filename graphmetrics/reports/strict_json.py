"""The report as JSON that any parser reads: what is undefined or infinite is null."""

import json
import math
from typing import Any


def finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def render(report: dict[str, Any]) -> str:
    return json.dumps(finite(report), allow_nan=False) + "\n"
