"""The tokens of a model that spells text, from a list, a string, a text file or a Hugging Face vocab.json."""

import re
import string
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphmetrics.data.spelling import fold
from graphmetrics.data.text import NAME_TITLES, is_yaml, read_text, read_yaml
from graphmetrics.model.names import in_order

UNKNOWN = "\N{REPLACEMENT CHARACTER}"  # what <unk> spells

_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"  # in SentencePiece's tokens
_SPECIAL = re.compile(r"<[\w/]+>|\[\w+]")
_NUMBERED = re.compile(r"(.+?)[ \t,;]+(\d+)[\s,;]*")


class Alphabet(list[str]):
    """Tokens in the model's order, as they were written."""

    path: Path | None = None

    def named_blank(self) -> int | None:
        """Hugging Face's CTC models take their padding token for the blank."""
        special = {_special(token): at for at, token in reversed([*enumerate(self)])}
        return next((special[name] for name in ("", "blank", "blk", "pad") if name in special), None)

    def spelled(self) -> list[str]:
        """What each token adds to a transcript."""
        signs = {"space": " ", "unk": UNKNOWN}
        # WordPiece marks the tokens that go on with a word, and SentencePiece those that start one.
        start = " " * any(re.match(r"##\w", token) for token in self)
        texts = [
            (start + token).removeprefix(" ##").replace(_WORD_START, " ")
            if (name := _special(token)) is None
            else signs.get(name, "")
            for token in self
        ]
        # Among other punctuation, a bar is a character to read.
        parts_words = "pad" in map(_special, self) or not set(texts) & set(string.punctuation) - set("|'-_")
        return [" " if text == "|" and parts_words and " " not in texts else text for text in texts]


def _special(token: str) -> str | None:
    return token[1:-1].lower() if not token or _SPECIAL.fullmatch(token) else None


def read_alphabet(source: Any) -> Alphabet:
    path = Path(source) if isinstance(source, str | Path) and len(str(source).encode()) < 250 else None
    if isinstance(source, Path) or (
        path and (path.is_file() or re.search(r"\.(txt|json|ya?ml|csv)$", source))
    ):
        path = Path(source)
        if not path.is_file():
            raise ValueError(f"the alphabet's file {path} does not exist")
        tokens = in_order(_vocabulary(path)) if is_yaml(path) else _from_lines(read_text(path))
    else:
        path, tokens = None, _typed(source) if isinstance(source, str) else in_order(source)
    if not tokens:
        raise ValueError(
            f"{path or 'classes'}: expected a list of tokens, or a mapping from tokens to 0, 1, ..."
        )
    if tokens.count(" ") > 1:
        raise ValueError(f"{path or 'classes'} lists the space {tokens.count(' ')} times; remove all but one")
    alphabet = Alphabet(tokens)
    alphabet.path = path
    return alphabet


def _vocabulary(path: Path) -> Any:
    found, added = read_yaml(path, as_text=True), path.with_name("added_tokens.json")
    return {**found, **read_yaml(added)} if isinstance(found, Mapping) and added.is_file() else found


def _typed(text: str) -> list[str]:
    """Tokens between commas, or else a run of characters, which may hold one comma itself."""
    listed = [_trimmed(part) for part in text.removesuffix(",").split(",")]
    is_list = text.count(",") > 1 or all(len(token) == 1 or _special(token) for token in listed)
    return listed if is_list else re.findall(rf"(?s){_SPECIAL.pattern}|.", text)


def _trimmed(token: str) -> str:
    return token.strip(" \t") or token[:1]


def _from_lines(text: str) -> list[str]:
    """One token a line, with or without its index. A line of spaces is the space."""
    lines = [line for line in text.split("\n") if line and not re.fullmatch(r",,+|;;+|\t+", line)]
    lines = lines[len(lines) > 1 and fold(lines[0]) in (*NAME_TITLES, "token", "character") :]
    numbered = {found[1]: found[2] for line in lines if (found := _NUMBERED.fullmatch(line))}
    if len(numbered) == len(lines) > 1 and (tokens := in_order(numbered)):
        return tokens
    return _typed(lines[0]) if len(lines) == 1 else [*map(_trimmed, lines)]


class Speller:
    """Brings transcripts to what a model can spell. `unknown` and `fold_case` are the options."""

    def __init__(self, spelled: Sequence[str], unknown: str | None, fold_case: bool | None) -> None:
        self.known, self.unknown = set("".join(spelled)), unknown if spelled else "keep"
        upper, lower = (any(map(test, self.known)) for test in (str.isupper, str.islower))
        self.case = None if upper == lower or fold_case is False else "upper" if upper else "lower"
        if fold_case and self.case is None:
            raise ValueError("--fold-case needs an alphabet whose letters have one case; remove it")
        if unknown in ("drop", "replace") and not spelled:
            raise ValueError(f"--unknown {unknown} needs the alphabet; give it with --classes")
        if unknown == "replace" and UNKNOWN not in self.known:
            raise ValueError("--unknown replace needs the token <unk> in the alphabet; use keep or drop")

    def spell(self, text: str) -> str:
        if not self.known or self.known.issuperset(text):
            return text
        text = getattr(text, self.case)() if self.case else text
        text = "".join(" " if each.isspace() and each not in self.known else each for each in text)
        forms = text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
        text = min(forms, key=lambda form: sum(each not in self.known for each in form))
        lacking = sorted(set(text) - self.known)
        if lacking and self.unknown is None:
            raise ValueError(
                f"its transcript {text!r:.80} holds {', '.join(map(repr, lacking[:10]))}, which the alphabet "
                "lacks; count such characters as errors with --unknown keep, or leave them out of the "
                "transcripts with --unknown drop"
            )
        other = UNKNOWN if self.unknown == "replace" else None
        return text if self.unknown == "keep" else text.translate(dict.fromkeys(map(ord, lacking), other))
