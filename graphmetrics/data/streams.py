"""Any Python iterable of (inputs, target), cut into small data sets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphmetrics.data.arrays import as_array, in_memory
from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import LABEL_KEYS, Dataset
from graphmetrics.data.preprocessing import Feeder
from graphmetrics.data.sources import as_columns, is_array
from graphmetrics.data.spelling import fold

_PIECE_BYTES = 4 << 20
_PIECE_ROWS = 1024
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "F")

Item = dict[str, Array]


def _read(item: Any, feeders: Mapping[str, Feeder]) -> Item:
    """An item's arrays, each with a batch axis. They are copies, since a generator may reuse its buffers."""
    if isinstance(item, Mapping):
        columns = dict(item)
    elif isinstance(item, tuple | list) and len(item) == len(feeders) + 1 > 2:
        columns = as_columns(tuple(item[:-1]), item[-1])
    elif isinstance(item, tuple | list) and len(item) in (1, 2):
        inputs, target = (*item, None)[:2]
        if len(feeders) > 1 and isinstance(inputs, list):
            inputs = tuple(inputs)
        columns = as_columns(inputs, target)
    elif is_array(item) or hasattr(item, "getbands"):
        columns = {"x": item}
    else:
        raise ValueError(f"expected (inputs, target) from the iterable, got {item!r:.80}")
    for name, value in columns.items():
        # As an array, a palette image is its indices: right for a mask, and noise to a model.
        is_input = name in feeders or not (fold(name) in LABEL_KEYS or name.startswith("y_"))
        if is_input and hasattr(value, "getbands") and value.mode.partition(";")[0] not in _PLAIN_MODES:
            columns[name] = value.convert("RGBA")
    arrays = {name: as_array(value).copy() for name, value in columns.items()}
    return arrays if _is_batch(arrays, feeders) else {name: array[None] for name, array in arrays.items()}


def _is_batch(arrays: Item, feeders: Mapping[str, Feeder]) -> bool:
    if any(array.ndim == 0 for array in arrays.values()) or len(set(map(len, arrays.values()))) > 1:
        return False
    name = next((name for name in arrays if name in feeders), next(iter(arrays)))
    inputs, feeder = arrays[name], feeders.get(name, next(iter(feeders.values()), None))
    if feeder is None or inputs.ndim >= len(feeder.port.shape or ()):
        return True
    # Grey images [N, H, W] lack an axis of the model's input, yet their labels show that they are a batch.
    # One colour image [3, H, W] with a one-hot label of three classes looks the same.
    is_colour = len(inputs) == feeder.channels > 1
    return inputs.ndim > 2 and "y" in arrays and arrays["y"].ndim == 1 and not is_colour


def pieces(items: Iterable[Any], feeders: Sequence[Feeder]) -> Iterator[Dataset]:
    """Joins items of like shape, which may be batches or single samples. `feeders` are the model's."""
    by_name = {feeder.port.name: feeder for feeder in feeders}
    held: list[Item] = []
    first = rows = size = 0

    def flush() -> Iterator[Dataset]:
        nonlocal first, rows, size
        if rows:
            joined = {name: np.concatenate([item[name] for item in held]) for name in held[0]}
            columns = {name: in_memory(f"the array {name!r}", joined[name]) for name in joined}
            yield Dataset("the data", columns, first=first, is_piece=True)
        held.clear()
        first, rows, size = first + rows, 0, 0

    def form(item: Item) -> list[object]:
        return [(name, array.shape[1:], array.dtype.kind) for name, array in item.items()]

    try:
        for item in (_read(item, by_name) for item in items):
            if held and form(item) != form(held[0]):
                yield from flush()
            held.append(item)
            rows += len(next(iter(item.values())))
            size += sum(array.nbytes for array in item.values())
            if rows >= _PIECE_ROWS or size >= _PIECE_BYTES:
                yield from flush()
    except Exception:
        yield from flush()  # what came before the failure still counts
        raise
    yield from flush()
