"""Class names in text or in a list or mapping, whether from a model's metadata or from the user."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

# `names` is Ultralytics', `id2label` is Hugging Face's; the rest are what people call it themselves.
_KEYS = ("names", "id2label", "classes", "class_names", "classnames", "labels", "class_labels", "categories")
_OPENERS = ("[", "{", "(")
_INDEX = re.compile(r"\s*(\d{1,18})(\.0*)?\s*")


def listed_names(metadata: dict[str, str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each list of names in the metadata, in class order, with its key."""
    keys = {key.lower(): key for key in metadata}
    for key in (keys[key] for key in _KEYS if key in keys):
        text = metadata[key].strip()
        if names := in_order(parse_literal(text) if text.startswith(_OPENERS) else split_names(text)):
            yield tuple(names), key


def split_names(text: str) -> list[str]:
    """One name a line, or one line of names between semicolons, commas or tabs."""
    separator = next((mark for mark in "\n;,\t" if mark in text.strip()), "\n")
    return [name for part in text.split(separator) if (name := part.strip().strip(",;|\t ").strip())]


def parse_literal(text: str) -> Any:
    """Ultralytics writes a Python literal, most others JSON. None for any other text."""
    for parse in (json.loads, ast.literal_eval) if text.startswith(_OPENERS) else ():
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def in_order(value: Any) -> list[str] | None:
    """The names in a list, or in a mapping from or to 0, 1, ...; None for anything else."""
    if isinstance(value, Mapping):
        if key := next((key for key in _KEYS[:3] if isinstance(value.get(key), list | Mapping)), None):
            return in_order(value[key])
        for pairs in (value.items(), [(index, name) for name, index in value.items()]):
            by_index = {
                int(found[1]): name for index, name in pairs if (found := _INDEX.fullmatch(str(index)))
            }
            if by_index.keys() == set(range(len(value))):
                return in_order([by_index[index] for index in range(len(value))])
    elif hasattr(value, "__iter__") and not isinstance(value, str | set):
        # ImageNet's index gives each class a pair: its WordNet id and its name.
        names = [" ".join(map(str, name)) if isinstance(name, list) else name for name in value]
        if names and not any(name is None or isinstance(name, Mapping) for name in names):
            return [str(name) for name in names]
    return None


def distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    """Adds the index to names that repeat, as "crane" does in ImageNet: a name keys a class's results."""
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names))
