"""Checks for the options that users type, and their help."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

SIDES = "baseline", "candidate"  # of a comparison


def suggestion(word: object, choices: Iterable[object]) -> str:
    """The nearest of the choices, as a question, or else all of them."""
    import difflib

    known = {str(choice).lower(): choice for choice in choices}
    for match in difflib.get_close_matches(str(word).lower(), known, n=1):
        return f"Did you mean {known[match]!r}?"
    listed = [repr(choice) for choice in known.values()]
    return (
        f"Choose from {', '.join(listed[:40])}{', ...' * (len(listed) > 40)}" if listed else "There are none"
    )


def one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def whole_number(name: str, value: object, least: int, most: int = 2**63 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        span = f"from {least:,} to {most:,}" if most < 2**63 - 1 else f"of at least {least:,}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}")


def numbers(name: str, value: object, low: float, high: float) -> tuple[float, ...]:
    """One number or several, all in [low, high]."""
    listed: list[Any] = value if isinstance(value, list) else [value]
    for each in listed or [value]:
        if isinstance(each, bool) or not isinstance(each, int | float) or not low <= each <= high:
            raise ValueError(f"{name} takes numbers from {low:g} to {high:g}, not {each!r}")
    return tuple(map(float, listed))


def number(name: str, value: object, low: float, high: float) -> float:
    return numbers(name, [value], low, high)[0]


def plain(value: Any) -> Any:
    """The value in JSON's types: arrays, tensors and tuples become lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return [plain(each) for each in value] if isinstance(value, list | tuple | range) else value


def with_inherited(own: str | None, parent: str | None) -> str:
    """A class's docstring followed by its parent's, with one list of `Args`, for `help` to show."""
    prose, _, args = zip(
        *(inspect.cleandoc(doc or "").partition("Args:\n") for doc in (own, parent)), strict=True
    )
    listed = "\n".join(filter(None, args))
    return "\n\n".join(filter(None, [*map(str.strip, prose), listed and f"Args:\n{listed}"]))
