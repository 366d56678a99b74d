"""Standard output, whatever its encoding and however soon its reader leaves."""

import os
import sys

import click


def echo(text: str | bytes, *, nl: bool = True) -> None:
    """Once the reader has left, as `head` does, the command goes on in silence to its own exit code."""
    if isinstance(text, str):
        encoding = sys.stdout.encoding or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    try:
        click.echo(text, nl=nl)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
