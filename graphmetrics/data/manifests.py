"""A table with one sample a row, as a data set."""

import re
from itertools import islice
from pathlib import Path

from graphmetrics.data.columns import Column, Files, Text
from graphmetrics.data.dataset import INPUT_KEYS, LABEL_KEYS, PREDICTION_KEYS, TEXT_KEYS, UNNAMED, Dataset
from graphmetrics.data.images import is_image_name
from graphmetrics.data.numbers import without_totals
from graphmetrics.data.sheets import PackedCells, Sheet
from graphmetrics.data.tables import Table, counts_columns, read_table

AUDIO_SUFFIX = r"\.(wave?|flac|mp3|ogg|opus|m4a|sph)"


def is_audio_name(name: str) -> bool:
    return bool(re.fullmatch(AUDIO_SUFFIX, name[name.rfind(".") :].lower()))


def recordings_in(dataset: Dataset) -> list[Text]:
    """The columns of audio files. Beside images they only tell where those came from."""
    found = [c for c in dataset.columns.values() if isinstance(c, Text) and c and is_audio_name(c.cells[0])]
    return found if dataset.images in (None, *found) else []


def open_manifest(path: Path) -> Dataset:
    table = read_table(path, {*INPUT_KEYS, *LABEL_KEYS, *PREDICTION_KEYS, *TEXT_KEYS})
    dataset = _as_dataset(path, table)
    _, first = next(iter(table.rows))
    if not table.header and counts_columns(first) and len(first) == len(table.rows.columns):
        below = Sheet(islice(table.rows, 1, None))
        if len(below.columns) == len(first):
            dataset.headed = _as_dataset(path, Table(first, below, table.separator))
    return dataset


def _as_dataset(path: Path, table: Table) -> Dataset:
    if not table.rows:
        raise ValueError(f"the data set {path} is empty: it has no rows")
    header, rows, separator = table if table.header else _with_header(path, table)
    assert header is not None
    rows, notes = without_totals(path, rows)
    columns: dict[str, Column] = {}
    texts: list[Text] = []
    for at, name in enumerate([header[0] or UNNAMED, *header[1:]]):
        cells = rows.columns[at] if at < len(rows.columns) else PackedCells([""] * len(rows))
        if not name or (name == UNNAMED and not any(cells)):
            continue
        if name in columns:
            raise ValueError(f"{path}: two columns are named {name!r}; rename one")
        if is_image_name(next(filter(None, cells), "")):
            cells.replace("\\", "/")
            columns[name] = Files(f"{path}:{name}", path.parent, cells)
        else:
            columns[name] = column = Text(f"{path}:{name}", cells, texts, separator)
            texts.append(column)
    pictured = {name for name, each in columns.items() if isinstance(each, Files)}
    if pictured and {"x", "y"} <= columns.keys() - pictured:
        del columns["x"], columns["y"]  # beside images these are coordinates, not the input and the label
    dataset = Dataset(str(path), columns, lines=(lines := rows.lines), notes=notes)
    dataset.names = next(iter(recordings_in(dataset)), None)
    if not table.header and not pictured:
        dataset.read_as[f"line {lines[0]} of {path}"] = "a sample", "nothing shows it to be a header"
    _refuse_second_labels(dataset)
    return dataset


def _with_header(path: Path, table: Table) -> Table:
    """Beside an image's path the rest of a row is its label. Other columns go by their numbers."""
    _, rows, separator = table
    width = len(rows.columns)
    if not any(map(is_image_name, next(iter(rows))[1])):
        return Table([f"column {at + 1}" for at in range(width)], rows, separator)
    widths = {sum(map(bool, row)) for _, row in rows}
    if separator != " " and len(widths) == 1 and min(widths) > 2:
        raise ValueError(
            f"{path} has {min(widths)} columns and no header, so any may hold the labels; add one "
            "such as 'path,label,fold'. Several labels go in one cell, as cat|dog"
        )
    pairs = Sheet((line, _path_and_label(row, separator)[:width]) for line, row in rows)
    return Table(["path", "label"][:width], pairs, separator)


def _path_and_label(row: list[str], separator: str) -> list[str]:
    """All that follows the path is its label, or its labels; or else what comes before."""
    at = next((at for at, cell in enumerate(row) if is_image_name(cell)), 0)
    if separator == " ":  # the path may hold spaces too
        return [" ".join(row[: at + 1]), " ".join(row[at + 1 :]).strip()]
    return [row[at], ";".join(filter(None, row[at + 1 :])) or ";".join(filter(None, row[:at]))]


def _refuse_second_labels(dataset: Dataset) -> None:
    """One row for each label of an image would score the image twice, and wrongly at least once."""
    paths, labels = dataset.images, dataset.find(*LABEL_KEYS)
    if paths is None or not isinstance(labels, Text):
        return
    seen: dict[str, str] = {}
    for row in paths.repeats():
        name, label = paths.cells[row], labels.cells[row]
        if name and seen.setdefault(name, label) != label:
            raise ValueError(
                f"{dataset.where(row)}: it is labelled {label!r} here and {seen[name]!r} above; "
                f"give several labels in one cell, as {seen[name] + '|' + label!r}"
            )
