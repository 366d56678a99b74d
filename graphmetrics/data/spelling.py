"""Matches names as people type them."""

import unicodedata
from collections.abc import Iterable


def fold(name: str) -> str:
    """A name without the differences of letter case, spacing and Unicode form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def hint(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else the first few."""
    import difflib

    names = list(known)
    folded = {fold(candidate): candidate for candidate in names}
    if close := difflib.get_close_matches(fold(str(name)), folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
    return f"there are {', '.join(map(repr, names[:12]))}{more}" if names else "there are none"
