"""Users' class and file names, kept distinct and never read as markup or terminal commands."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest


def printable(text: object) -> str:
    """`text` with control characters, which a terminal obeys and XML forbids, spelt as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def markdown(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!@:]|(?<=www)\.", r"\\\g<0>", printable(text))


def _fork(names: Sequence[str]) -> int:
    """The first position at which the names differ."""
    return next((at for at, letters in enumerate(zip_longest(*names)) if len(set(letters)) > 1), 0)


def abbreviated(names: Sequence[str], most: int) -> list[str]:
    """Cuts names to `most` characters, keeping where they differ. Any still equal stay whole."""
    part = (most - 6) // 3
    cut = [name if len(name) <= most else f"{name[: most - part - 3]}...{name[-part:]}" for name in names]
    alike = defaultdict(list)
    for name, short in zip(names, cut, strict=True):
        alike[short].append(name)
    forks = {short: _fork(group) for short, group in alike.items() if len(group) > 1}
    for at, name in enumerate(names):
        if len(name) > most and cut[at] in forks:
            middle = name[forks[cut[at]] - part // 2 :][: most - part - 6]
            cut[at] = f"{name[:part]}...{middle}..."
    uses = Counter(cut)
    return [short if uses[short] == 1 else name for name, short in zip(names, cut, strict=True)]
