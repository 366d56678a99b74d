"""Aligned columns of text, for every table on the terminal."""

from collections.abc import Collection, Sequence

import click


def _width(text: str) -> int:
    if (plain := click.unstyle(text)).isascii():
        return len(plain)
    from wcwidth import wcswidth

    return int(wcswidth(plain))


def aligned(rows: Sequence[Sequence[str]], *, right: Collection[int] = ()) -> list[str]:
    """An indented line for each row. Colour codes take no room, and wide characters two places."""
    lines = [""] * len(rows)
    for at, column in enumerate(zip(*rows, strict=True)):
        room = max(widths := [*map(_width, column)])
        for row, (text, width) in enumerate(zip(column, widths, strict=True)):
            gap = " " * (room - width)
            lines[row] += f"  {gap}{text}" if at in right else f"  {text}{gap}"
    return [line.rstrip() for line in lines]
