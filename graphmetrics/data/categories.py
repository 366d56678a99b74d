"""Which of the labels' classes each of a detector's classes is."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.objects import Categories
from graphmetrics.data.spelling import fold

# What training libraries call classes that were given no names.
_PLACEHOLDER = re.compile(r"(class|label)?\d+")
_LAST_COCO_ID = 90


def match_classes(
    categories: Categories,
    count: int | None,
    names: Sequence[str] | None = None,
    offset: int | None = None,
    seen: Collection[int] = (),
) -> tuple[Array, tuple[str, str]]:
    """For each of a detector's classes its index in the labels, or -1; and that reading with its evidence.

    `offset` is added to the labels' numbers. `seen` are classes that a detector of unknown `count` has given.
    """
    if names is not None and count is None and offset:
        count = len(names) + offset
    if names is not None and count not in (None, len(names)):
        assert count is not None
        if offset is None or not 0 <= offset <= count - len(names):
            raise ValueError(
                f"the model scores {count:,} classes, and {len(names):,} are named; give --classes one name "
                "for each, in the model's order, or say how many come before them with --label-offset"
            )
        names, offset = ([""] * offset + [*names] + [""] * count)[:count], None
    if names is not None:
        count = len(names)
        tells = {*names} == {*categories.names} or not all(_PLACEHOLDER.fullmatch(fold(n)) for n in names)
        if tells and categories.is_named and (offset is None or not categories.is_ordered):
            return _by_name(categories, names), ("by name", "the model's classes and the labels' have names")
    if not categories.is_ordered and len(categories.names) > 1:
        raise ValueError(
            f"the labels name their classes ({_some(categories.names)}) in no order, and the model names "
            "none; list the model's with --classes"
        )
    numbers, reading = _by_number(categories, count, offset, seen)
    table = np.full(count or max(numbers) + 1, -1, np.int32)
    for index, number in enumerate(numbers):
        if 0 <= number < len(table):
            table[number] = index
        elif index not in categories.unused:
            raise ValueError(
                f"with --label-offset {offset}, the labels' class {categories.names[index]!r} is number "
                f"{number}, and the model's run from 0 to {len(table) - 1}"
            )
    return table, reading


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:4])) + f" and {len(names) - 4} more" * (len(names) > 4)


def _by_name(categories: Categories, names: Sequence[str]) -> Array:
    """One side may have further classes. Where both have, two of them may be one class spelt in two ways."""
    index = {fold(name): at for at, name in enumerate(categories.names)}
    exact = {name: at for at, name in enumerate(categories.names)}
    table = np.array([exact.get(name, index.get(fold(name), -1)) for name in names], np.int32)
    found = categories.unused | set(table.tolist())
    missing = [name for at, name in enumerate(categories.names) if at not in found]
    blank = ("", "n/a", "background")
    spare = [name for name, at in zip(names, table, strict=True) if at < 0 and fold(name) not in blank]
    if missing and (spare or table.max() < 0):
        raise ValueError(
            f"the labels have {_some(missing)}, which the model lacks, and the model has {_some(spare)}, "
            "which the labels lack; name the model's classes as the labels do with --classes, or pass "
            "--label-offset 0 if both are in one order"
        )
    return table


def _by_number(
    categories: Categories, count: int | None, offset: int | None, seen: Collection[int]
) -> tuple[Sequence[int], tuple[str, str]]:
    """The detector's number for each of the labels' classes."""
    size = len(categories.names)
    indices = tuple(range(size))
    ids = categories.ids or indices
    has_gaps = ids[-1] - ids[0] >= size
    if offset is not None:
        by_id = has_gaps and ids[-1] + offset < (count or 1 << 20)
        numbers = [each + offset for each in (ids if by_id else indices)]
        return numbers, (f"the labels' {'ids' if by_id else 'order'}, offset by {offset}", "given")
    in_order, as_ids = "in the labels' order", "the labels' ids"
    if categories.has_parent and count == size - 1:
        return range(-1, count), (
            in_order,
            f"the model has {count} classes, as the labels below their parent",
        )
    if categories.has_parent and count is None:
        raise ValueError(
            f"the labels' first category, {categories.names[0]!r}, is only the parent of the others; pass "
            "--label-offset -1 if the model's classes count from 0 without it, or else --label-offset 0"
        )
    if count == size or (not (categories.is_named or categories.ids) and (count or 0) > size):
        return indices, (in_order, f"the model has {count} classes, and the labels {size}")
    # Models that are trained on COCO's ids leave 0 and the gaps unused, and may add a class for no object.
    if has_gaps and ids[0] > 0 and ids[-1] == _LAST_COCO_ID and count in (ids[-1] + 1, ids[-1] + 2):
        return ids, (as_ids, f"the model has {count} classes, and the ids run to {ids[-1]}")
    if count is None:
        if 0 in seen and (ids == indices or ids[0] > 0):
            return indices, (in_order, "the model's classes count from 0")
        if ids == indices:
            raise ValueError(
                "the model does not show whether its classes count from 0, as the labels' do, or from 1, as "
                "torchvision's do; pass --label-offset 0 or 1"
            )
        if size < max(seen, default=0) <= ids[-1] < 1 << 20 and set(seen) <= set(ids):
            return ids, (as_ids, f"the model gives the class {max(seen)}, and the labels have {size}")
        raise ValueError(
            f"the model does not show how many classes it has, so they may count from 0 to {size - 1} or be "
            f"the labels' ids, {ids[0]} to {ids[-1]}; name them with --classes"
            + f", or pass --label-offset 0 or {ids[0]}"
            * (not has_gaps and ids[0] != 0)
        )
    raise ValueError(
        f"the model scores {count:,} classes and the labels have {size:,} ({_some(categories.names)}); name "
        "the model's with --classes, or pass --label-offset with the number of its classes that come before "
        "the labels' first"
    )
