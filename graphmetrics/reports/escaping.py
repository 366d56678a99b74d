"""Keeps users' class and file names from being read as markup or terminal commands."""

import re


def printable(text: object) -> str:
    """`text` with control characters, which a terminal obeys and XML forbids, spelt as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def markdown(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!@:]|(?<=www)\.", r"\\\g<0>", printable(text))
