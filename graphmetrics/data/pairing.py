"""Lines up the rows of a second file, of labels or of saved predictions, with a data set's."""

import copy

from graphmetrics.data.columns import Column, Values
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.images import is_image_name
from graphmetrics.data.labels import cells

# Two files may root their paths differently, so ever fewer of a path's last parts are compared.
_DEPTHS = (None, 4, 3, 2, 1)


def _tail(name: str, depth: int | None) -> str:
    if depth is None:
        return name
    stem = name.rpartition(".")[0] if is_image_name(name) else name
    return "/".join(stem.replace("\\", "/").split("/")[-depth:])


def _order(ours: Column, theirs: Column) -> list[int] | None:
    """The row of `theirs` for each of ours. None where they agree already, or have no name in common."""
    wanted, given = (cells(column.read(0, len(column))) for column in (ours, theirs))
    missing = None
    for depth in _DEPTHS:
        keys, rows = [_tail(name, depth) for name in wanted], [_tail(name, depth) for name in given]
        places = {key: row for row, key in enumerate(rows)}
        if keys == rows:
            return None
        if len(places) == len(rows) and places.keys() == set(keys):
            return [places[key] for key in keys]
        if missing is None and not places.keys().isdisjoint(keys):
            missing = next((name for name, key in zip(wanted, keys, strict=True) if key not in places), "")
    if missing is None:
        return None
    cause = f"it has no row for {missing!r}" if missing else "their names repeat, in another order"
    raise ValueError(
        f"cannot pair {theirs.source} with {ours.source}: {cause}; list the same samples in both, "
        "or remove the names from one to pair the rows in order"
    )


def in_order_of(dataset: Dataset | None, file: Dataset, column: Column) -> Column:
    """A column of `file`, by name where both name their samples, and else as it stands."""
    ours, theirs = None if dataset is None else dataset.sample_names(), file.sample_names()
    if ours is None or theirs is None or not len(ours) == len(theirs) == len(column):
        return column
    if (order := _order(ours, theirs)) is None:
        return column
    if not isinstance(column, Values):
        raise ValueError(
            f"{theirs.source} lists the samples of {ours.source} in another order, and arrays are read in "
            "theirs; save both in one order"
        )
    column = copy.copy(column)
    column.values = column.values[order]
    return column
