"""Class names in a model's metadata."""

import ast
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

# `names` is Ultralytics', `id2label` is Hugging Face's; the rest are what people call it themselves.
_KEYS = ("names", "id2label", "classes", "class_names", "classnames", "labels", "class_labels", "categories")
_OPENERS = ("[", "{", "(")


def listed_names(metadata: dict[str, str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each list of names in the metadata, in class order, with its key."""
    keys = {key.lower(): key for key in metadata}
    for key in (keys[key] for key in _KEYS if key in keys):
        if names := _in_order(_parse(metadata[key].strip())):
            yield names, key


def _parse(text: str) -> Any:
    if text.startswith(_OPENERS):
        return parse_literal(text)
    separator = next((mark for mark in "\n;,\t" if mark in text), "\n")
    return [name.strip() for name in text.split(separator) if name.strip()]


def parse_literal(text: str) -> Any:
    """Ultralytics writes a Python literal, most others JSON. None for any other text."""
    for parse in (json.loads, ast.literal_eval) if text.startswith(_OPENERS) else ():
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _in_order(value: Any) -> tuple[str, ...] | None:
    if isinstance(value, dict):
        for pairs in (value.items(), ((index, name) for name, index in value.items())):
            by_index = {str(index): name for index, name in pairs}
            if by_index.keys() == set(map(str, range(len(value)))):
                return _in_order([by_index[str(index)] for index in range(len(value))])
    if isinstance(value, list | tuple) and all(isinstance(name, str | int) for name in value):
        return tuple(map(str, value))
    return None


def distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    """Adds the index to names that repeat, as "crane" does in ImageNet: a name keys a class's results."""
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names))
