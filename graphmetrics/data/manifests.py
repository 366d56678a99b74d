"""A table with one sample a row, as a data set."""

from pathlib import Path

from graphmetrics.data.columns import Column, Files, Text
from graphmetrics.data.dataset import INPUT_KEYS, LABEL_KEYS, PREDICTION_KEYS, UNNAMED, Dataset
from graphmetrics.data.images import is_image_name
from graphmetrics.data.numbers import without_totals
from graphmetrics.data.tables import Table, counts_columns, read_table


def open_manifest(path: Path) -> Dataset:
    table = read_table(path, {*INPUT_KEYS, *LABEL_KEYS, *PREDICTION_KEYS})
    dataset = _as_dataset(path, table)
    first, *below = (row for _, row in table.rows)
    if not table.header and counts_columns(first) and max(map(len, below), default=0) == len(first):
        dataset.headed = _as_dataset(path, Table(first, table.rows[1:], table.separator))
    return dataset


def _as_dataset(path: Path, table: Table) -> Dataset:
    if not table.rows:
        raise ValueError(f"the data set {path} is empty: it has no rows")
    header, rows, separator = table if table.header else _with_header(path, table)
    assert header is not None
    for line, row in rows:
        if any(row[len(header) :]):
            raise ValueError(
                f"{path}, line {line}: {len(row)} cells under a header of {len(header)}; "
                f"put quotes around a cell that holds {separator!r}"
            )
    rows, notes = without_totals(path, rows)
    columns: dict[str, Column] = {}
    texts: list[Text] = []
    for at, name in enumerate([header[0] or UNNAMED, *header[1:]]):
        cells = [row[at] if at < len(row) else "" for _, row in rows]
        if not name or (name == UNNAMED and not any(cells)):
            continue
        if name in columns:
            raise ValueError(f"{path}: two columns are named {name!r}; rename one")
        if is_image_name(next(filter(None, cells), "")):
            columns[name] = Files(f"{path}:{name}", path.parent, [cell.replace("\\", "/") for cell in cells])
        else:
            columns[name] = column = Text(f"{path}:{name}", cells, texts, separator)
            texts.append(column)
    pictured = {name for name, each in columns.items() if isinstance(each, Files)}
    if pictured and {"x", "y"} <= columns.keys() - pictured:
        del columns["x"], columns["y"]  # beside images these are coordinates, not the input and the label
    dataset = Dataset(str(path), columns, lines=[line for line, _ in rows], notes=notes)
    if not table.header and not pictured:
        dataset.read_as[f"line {rows[0][0]} of {path}"] = "a sample", "nothing shows it to be a header"
    _refuse_second_labels(dataset)
    return dataset


def _with_header(path: Path, table: Table) -> Table:
    """Beside an image's path the rest of a row is its label. Other columns go by their numbers."""
    _, rows, separator = table
    width = max(len(row) for _, row in rows)
    if not any(map(is_image_name, rows[0][1])):
        return Table([f"column {at + 1}" for at in range(width)], rows, separator)
    widths = {sum(map(bool, row)) for _, row in rows}
    if separator != " " and len(widths) == 1 and min(widths) > 2:
        raise ValueError(
            f"{path} has {min(widths)} columns and no header, so any may hold the labels; add one "
            "such as 'path,label,fold'. Several labels go in one cell, as cat|dog"
        )
    pairs = [(line, _path_and_label(row, separator)[:width]) for line, row in rows]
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
    for row, (name, label) in enumerate(zip(paths.values, labels.values, strict=True)):
        if name and seen.setdefault(name, label) != label:
            raise ValueError(
                f"{dataset.where(row)}: it is labelled {label!r} here and {seen[name]!r} above; "
                f"give several labels in one cell, as {seen[name] + '|' + label!r}"
            )
