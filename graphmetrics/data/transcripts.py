"""Lists whose lines hold a transcript as it stands, alone or after the path of an image or a recording."""

import re
from pathlib import Path

from graphmetrics.data.columns import Files, Text
from graphmetrics.data.dataset import TEXT_KEYS, Dataset
from graphmetrics.data.images import IMAGE_SUFFIX
from graphmetrics.data.manifests import AUDIO_SUFFIX
from graphmetrics.data.sources import is_path
from graphmetrics.data.spelling import fold
from graphmetrics.data.text import read_text

_LINE = re.compile(
    rf'(?i)\s*("?)([^\t"]+?(?:{IMAGE_SUFFIX}|{AUDIO_SUFFIX}))\1(?: *([\t,;|])|( )|$)(?P<text>.*)'
)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

_TITLES = *TEXT_KEYS, "label", "prediction"


def open_lines(given: object) -> Text | None:
    """A .txt file of one transcript a line, perhaps under a title. None for a table, or for anything else."""
    if not is_path(given) or (path := Path(str(given))).suffix.lower() != ".txt" or not path.is_file():
        return None
    lines = [line.strip() for line in read_text(path).removesuffix("\n").split("\n")]
    titles = {*map(fold, re.split("[,;|]", lines[0]))}
    if fold(lines[0]) in _TITLES:
        return Text(str(path), lines[1:])
    rows = [line for line in lines if "\t" in line or _LINE.fullmatch(line)]
    if 2 * len(rows) >= len(lines) or titles & {*_TITLES}:
        return None
    names = {line.split()[0] for line in lines if re.match(r"\S*\d", line)}
    if len(names) == sum(map(bool, lines)) > 1 and any(re.search("[ ,;|]", line) for line in lines):
        raise ValueError(
            f"each line of {path} may start with its sample's name, or with its first word; part names from "
            "transcripts by a tab, under the titles `id` and `text`, or else add a first line `text`"
        )
    return Text(str(path), lines)


def open_list(path: Path) -> Dataset | None:
    """None for any other table. A header of two titles may come first."""
    lines = [(at, line) for at, line in enumerate(read_text(path).split("\n"), 1) if line.strip(" \t,;")]
    header = lines.pop(0)[1] if len(lines) > 1 and not _LINE.fullmatch(lines[0][1]) else None
    rows = [found for _, line in lines if (found := _LINE.fullmatch(line))]
    marks = [row[5] or row[6] for row in rows]
    if len(rows) < len(lines) or len(separators := set(marks) - {None}) != 1:
        return None
    (separator,) = separators
    titles = [each.strip(' "') for each in (header or f"path{separator}label").split(separator)]
    others = {_QUOTED.sub("", row["text"]).count(separator) for row in rows}
    if len(set(titles)) != 2 or all(line.endswith(separator) for _, line in lines):
        return None
    if separator != " " and not header and len(others) == 1 and 0 not in others:
        raise ValueError(
            f"{path} has no header, and every transcript holds {separator!r}, which may part further "
            f"columns; add a header such as {separator.join(['path', 'text'])!r}, with a title for each"
        )
    texts = (_unquoted(row["text"].strip(), is_csv=bool(row[1]) or separator in ",;") for row in rows)
    columns = (
        Files(f"{path}:{titles[0]}", path.parent, (row[2].replace("\\", "/") for row in rows)),
        Text(f"{path}:{titles[1]}", texts),
    )
    return Dataset(str(path), dict(zip(titles, columns, strict=True)), lines=[at for at, _ in lines])


def _unquoted(text: str, *, is_csv: bool) -> str:
    """Between tabs, a table's writer quotes only a text that holds quotes. Others are part of the text."""
    found = _QUOTED.fullmatch(text)
    return found[1].replace('""', '"').strip() if found and (is_csv or '""' in found[1]) else text
