"""Matches names as people type them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable


def fold(name: str) -> str:
    """A name without the differences of letter case, spacing and Unicode form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest of those that differ from it in letter case or Unicode form alone."""
    counts, chosen = Counter(names), dict[str, str]()
    ranked = sorted(counts, key=lambda name: (counts[name], name), reverse=True)
    return {name: chosen.setdefault(unicodedata.normalize("NFKC", name).casefold(), name) for name in ranked}


def is_missing(cell: str) -> bool:
    """Whether this is how spreadsheets, pandas, R or a database write that there is no value."""
    return cell.lower() in ("", "nan", "#n/a", "n/a", "na", "<na>", "null", "#value!", "#ref!", "#name?")
