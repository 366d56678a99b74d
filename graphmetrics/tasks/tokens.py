"""Sequences of token ids: which of them are padding, and what a model is fed beside them."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from graphmetrics.data.columns import Array, Column, is_text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.spans import Span
from graphmetrics.model import Model, Port
from graphmetrics.tasks.source import Feeding

IDS, MASK, CACHE = "input_ids", "attention_mask", "past_key_values"
_POSITIONS, _TYPES, _BRANCH = "position_ids", "token_type_ids", "use_cache_branch"
_RUN, _LONG_RUN = 4, 16  # of one token at an end: text has it in few sequences, and in none


def takes_ids(model: Model | None) -> bool:
    return model is not None and any(port.name == IDS for port in model.inputs)


def require_tokenized(dataset: Dataset) -> None:
    """For a model of tokens, which no text can be given to."""
    ids = dataset.find(IDS)
    if all(map(is_text, dataset.columns.values() if ids is None else [ids])):
        raise ValueError(
            f"{dataset.source} has no array of token ids, and the model takes no text; save your tokenizer's "
            'output with numpy.savez("text.npz", **tokenizer(texts, padding=True, return_tensors="np"))'
        )


def is_made(port: Port) -> bool:
    """Whether an input follows from the tokens."""
    return port.name in (MASK, _POSITIONS, _TYPES, _BRANCH) or port.name.startswith(CACHE)


def token_feeding(model: Model, *, packs: bool) -> Feeding:
    """A call leaves out the padding after its longest sequence, unless the model fixes the length.

    With `packs`, tokens move to the front first, so that no padding lies before or among them.
    """
    ports = {port.name: port for port in model.inputs}
    made = [name for name in ports if is_made(ports[name])]
    ids, *others = sorted((p for p in model.inputs if p.name not in made), key=lambda p: p.name != IDS)
    if (packs and others) or len(ids.shape or "BT") != 2:
        raise ValueError(
            f"{model.path} takes {(others or [ids])[0]}, and a causal language model takes only {IDS} "
            f"[batch, positions], {MASK}, {_POSITIONS} and {CACHE}.*"
        )
    for port in (ports[name] for name in made if name.startswith(CACHE)):
        if sum(not isinstance(size, int) for size in (port.shape or ())[1:]) != 1:
            raise ValueError(
                f"the cache {port} of {model.path} cannot be empty; export it with a free length"
            )
    optional = [MASK, *(name for name in made if name in (_POSITIONS, _TYPES))]
    return Feeding(
        (Port(IDS, ids.type, (None, None)), *others),
        partial(_feed, model.inputs, ids, packs),
        tuple(Port(name, "int64", (None, None)) for name in optional),
        is_target=packs,
    )


def _feed(ports: Sequence[Port], ids: Port, packs: bool, given: dict[str, Array]) -> dict[str, Array]:
    mask = _checked(given.get(MASK, np.ones_like(given[IDS])), given[IDS].shape)
    rows = {name: given[name] for name in (_POSITIONS, _TYPES) if name in given}
    rows |= {ids.name: given[IDS], MASK: mask}
    if packs:
        rows = {name: packed(each, mask) for name, each in rows.items()}
    length, fixed = used(rows[MASK]), (ids.shape or (None, None))[1]
    if isinstance(fixed, int) and length > fixed:
        raise ValueError(f"it takes {fixed} tokens, and a sequence has {length}; cut the text shorter")
    length = fixed if isinstance(fixed, int) else length
    rows = {name: _at_length(each, length, 1) for name, each in rows.items()}
    rows[MASK][:, mask.shape[1] :] = False
    rows[MASK][:, 0] |= ~rows[MASK].any(1)  # attention over nothing gives NaN
    usual = {
        _POSITIONS: np.maximum(rows[MASK].cumsum(1) - 1, 0),
        _TYPES: np.zeros(rows[MASK].shape),
        _BRANCH: np.zeros(1),
    }
    feed = usual | given | rows
    for port in (port for port in ports if port.name not in feed):
        sizes = (size if isinstance(size, int) else 0 for size in (port.shape or ())[1:])
        feed[port.name] = np.zeros((len(mask), *sizes))
    return {port.name: np.ascontiguousarray(feed[port.name], port.dtype) for port in ports}


def _checked(mask: Array, shape: tuple[int, ...]) -> Array:
    if mask.shape != shape or not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{MASK} must have the shape of {IDS}, with 1 for a token and 0 for padding")
    return mask.astype(bool)


def packed(values: Array, mask: Array) -> Array:
    """Each row with the entries under its mask first."""
    return np.take_along_axis(values, np.argsort(~mask, axis=1, kind="stable"), 1)


def used(mask: Array) -> int:
    """How many positions there are up to the last token of any row."""
    return int(np.flatnonzero(mask.any(0)).max(initial=0)) + 1


def _at_length(values: Array, length: int, axis: int) -> Array:
    """Cut, or filled with the last position."""
    return values.take(range(length), axis, mode="clip")


def joined(calls: Sequence[Array], axis: int) -> Array:
    """The outputs of calls whose positions lie on `axis`, at one length. A lone one is not copied."""
    length = max(each.shape[axis] for each in calls)
    alike = [each if each.shape[axis] == length else _at_length(each, length, axis) for each in calls]
    return alike[0] if len(alike) == 1 else np.concatenate(alike)


def mask_of(span: Span, shape: tuple[int, ...]) -> Array:
    """Which positions of the samples hold tokens."""
    column = span.dataset.find(MASK)
    return np.ones(shape, bool) if column is None else _checked(span.read(column), shape)


def require_unpadded(dataset: Dataset, ids: Column) -> None:
    """Refuses sequences that look padded, where no mask says so."""
    if ids is dataset.find(MASK):
        raise ValueError(f"{dataset.source} has a mask and no tokens; name them {IDS}")
    if (rows := ids.first_rows()).ndim != 2:
        raise ValueError(f"{ids.source} must be [sequences, positions]; cut a long text into rows")
    if dataset.find(MASK) is not None:
        return
    for column in set(dataset.columns.values()) - {ids, dataset.find(_TYPES)}:
        if column.shape == ids.shape and np.isin(column.first_rows(), (0, 1)).all():
            raise ValueError(f"{column.source} may mark the padding; name it {MASK}, or remove it")
    for part, run, few in chain(
        [(rows, _RUN, len(rows) / 10)], ((part, _LONG_RUN, 0) for part in ids.scan())
    ):
        for end in (part[:, -run:], part[:, :run]) if part.shape[1] > run else ():
            tokens, counts = np.unique(end[np.ptp(end, axis=1) == 0, 0], return_counts=True)
            if counts.max(initial=0) > few:
                raise ValueError(
                    f"the runs of the token {tokens[counts.argmax()]} in {ids.source} may be padding or "
                    f"text; add an array {MASK}, with 0 for padding and 1 for text"
                )
