"""Matches names as people type them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from graphmetrics.options import suggestion


def fold(name: str) -> str:
    """A name without the differences of letter case, spacing and Unicode form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest of those that differ from it in letter case or Unicode form alone."""
    counts, chosen = Counter(names), dict[str, str]()
    ranked = sorted(counts, key=lambda name: (counts[name], name), reverse=True)
    return {name: chosen.setdefault(unicodedata.normalize("NFKC", name).casefold(), name) for name in ranked}


def hint(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name, short even where there are a thousand known ones."""
    text = suggestion(name, names) if (names := list(known)) else "there are none"
    return text[0].lower() + (text[1:] if len(text) < 300 else f"{text[1:300]}...")
