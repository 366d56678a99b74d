"""Two texts as one, with what the second lacks and what it adds."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

_CONTEXT = 40  # characters on each side of a change
_MOST_TOKENS = 400  # from the first change on
_MARKS = {"": "{}", "del": "[-{}-]", "ins": "{{+{}+}}"}


def difference(first: str, second: str) -> list[tuple[str, str]]:
    """Parts that are "del", "ins", or "" for both texts. They go by words, unless neither text has two."""
    spaced = " " in first.strip() or " " in second.strip()
    old, new = (re.findall(r"\s|\S+" if spaced else r"(?s).", text) for text in (first, second))
    same = sum(takewhile(bool, map(eq, old, new)))
    is_cut = max(len(old), len(new)) > same + _MOST_TOKENS
    parts, (old, new) = [("", "".join(old[:same]))], (each[same:][:_MOST_TOKENS] for each in (old, new))
    for kind, start, stop, begin, end in SequenceMatcher(str.isspace, old, new, False).get_opcodes():
        lost, added = "".join(old[start:stop]), "".join(new[begin:end])
        parts += [("", lost)] if kind == "equal" else [("del", lost), ("ins", added)]
    return [(tag, text if tag else _shortened(text)) for tag, text in [*parts, ("", " ..." * is_cut)] if text]


def _shortened(text: str) -> str:
    return text if len(text) <= 2 * _CONTEXT + 5 else f"{text[:_CONTEXT]} ... {text[-_CONTEXT:]}"


def marked(parts: Sequence[tuple[str, str]]) -> str:
    """As `git diff --word-diff` writes it."""
    return "".join(_MARKS[tag].format(text) for tag, text in parts)
