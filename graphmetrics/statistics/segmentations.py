"""Masks in any of their forms, as run lengths: arrays, COCO's run lengths compressed or not, and polygons.

Pixels are counted down the columns. A mask is pairs of runs, background and then foreground.
"""

from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MOST_PIXELS = 2**31 - 1
_LISTS, _TEXTS = (list, tuple, np.ndarray), (str, bytes)


class BadMask(ValueError):
    """Its arguments are the mask's index and what is wrong with it."""


class Runs(NamedTuple):
    """`pairs` is int32 `[spans, 2]`, and each mask has `counts` of them."""

    pairs: Array
    counts: Array


def sizes_of(masks: Sequence[Any]) -> Array:
    """Each one's height and width; zeros for polygons, and for what is no mask."""
    found = (mask.get("size") if isinstance(mask, dict) else getattr(mask, "shape", None) for mask in masks)
    pairs = [size if isinstance(size, _LISTS) and len(size) == 2 else (0, 0) for size in found]
    return np.fromiter(chain.from_iterable(pairs), np.int64, 2 * len(masks)).reshape(-1, 2)


def run_lengths(masks: Sequence[Any], sizes: Array) -> tuple[Array, dict[str, Array]]:
    """All pairs of runs, between two rows of zeros.

    Each mask has "counts" rows from its "first". Its "pixels" of foreground lie from "low" up to "high".
    """
    readers = [
        (_compressed if isinstance(mask.get("counts"), _TEXTS) else _listed)
        if isinstance(mask, dict)
        else (_polygons if isinstance(mask, list | tuple) else _pixels)
        for mask in masks
    ]
    parts, (first, counts) = [np.zeros((1, 2), np.int32)], np.zeros((2, len(masks)), np.int64)
    for read in dict.fromkeys(readers):
        own = [each is read for each in readers]
        indices = np.flatnonzero(np.frombuffer(bytes(own), bool))
        found = _blaming(read, list(compress(masks, own)), sizes[indices], indices)
        first[indices], counts[indices] = sum(map(len, parts)) + _starts(found.counts), found.counts
        parts.append(found.pairs)
    pairs, rising = np.concatenate([*parts, parts[0]]), np.argsort(first + (counts > 0) / 2)
    background, pixels = np.zeros((2, len(masks)))
    background[rising], pixels[rising] = _totals(pairs, first[rising]).T * (counts[rising] > 0)
    ends = {"low": pairs[first, 0].astype(float), "high": background + pixels}
    return pairs, {"first": first, "counts": counts, "pixels": pixels, **ends}


def _totals(pairs: Array, first: Array) -> Array:
    """Each mask's background and foreground. Both columns are summed at once, as halves of one number."""
    return np.add.reduceat(pairs.view(np.int64)[:, 0], first).view(np.uint32).reshape(-1, 2)


def _blaming(
    read: Callable[[list[Any], Array], Runs], masks: list[Any], sizes: Array, indices: Array
) -> Runs:
    """Masks are read many at a time. After a failure, halving them finds the one to name."""
    try:
        if not ((sizes > 0).all() and (sizes.prod(1, float) <= MOST_PIXELS).all()):
            raise ValueError(
                f"it needs a height and width of up to {MOST_PIXELS:,} pixels, its own or the target's size"
            )
        return read(masks, sizes)
    except (ValueError, TypeError, OverflowError) as error:
        for half in (slice(len(masks) // 2), slice(len(masks) // 2, None)) if len(masks) > 1 else ():
            _blaming(read, masks[half], sizes[half], indices[half])
        raise BadMask(indices[0], str(error)) from None


def _starts(counts: Array) -> Array:
    return np.cumsum(counts) - counts  # type: ignore[no-any-return]


def _paired(numbers: Array, lengths: Array) -> Runs:
    """A 0 follows each mask's odd last run."""
    odd = np.cumsum(lengths)[lengths % 2 == 1]
    return Runs(np.insert(numbers, odd, 0).reshape(-1, 2), (lengths + 1) // 2)


def _whole(runs: Runs, sizes: Array) -> Runs:
    """Checked, and without the background after each mask's last foreground."""
    totals = _totals(runs.pairs, _starts(runs.counts)).sum(1)
    if runs.pairs.min() < 0 or (totals != sizes.prod(1)).any():
        raise ValueError("its run lengths do not add up to its height times its width")
    last = np.cumsum(runs.counts) - 1
    runs.pairs[last[runs.pairs[last, 1] == 0], 0] = 0
    return runs


def _listed(masks: list[Any], sizes: Array) -> Runs:
    masks = [mask.get("counts") for mask in masks]
    if not all(mask is not None and len(mask) for mask in masks):
        raise ValueError("it has no counts")
    given = np.array(list(chain.from_iterable(masks)), float)
    if not (np.clip(given, 0, MOST_PIXELS).round() == given).all():
        raise ValueError("its counts must be whole numbers, and not negative")
    return _whole(_paired(given.astype(np.int32), np.array(list(map(len, masks)))), sizes)


def _compressed(masks: list[Any], sizes: Array) -> Runs:
    """A number is five bits a character from "0", lowest first. The bit 32 says that more follow."""
    texts = [text.encode() if isinstance(text := mask["counts"], str) else text for mask in masks]
    codes, ends = np.frombuffer(b"".join(texts), np.uint8) - 48, np.cumsum(list(map(len, texts)))
    if not all(texts) or codes.max() > 63 or codes[ends - 1].max() > 31:
        raise ValueError("its counts are not in COCO's compressed form")
    last = codes < 32
    numbers = ((codes[last] << 3).view(np.int8) >> 3).astype(np.int32)  # the last character has the sign
    more = np.flatnonzero(~last)
    at = more[last[more + 1]]
    index = at - np.flatnonzero(last[more + 1])
    for _ in range(7):
        numbers[index] = numbers[index] << 5 | codes[at] & 31
        goes_on = ~last[at - 1]
        at, index = at[goes_on] - 1, index[goes_on]
    lengths = np.diff(ends - np.searchsorted(more, ends), prepend=0)
    # From the fourth on, a number is the difference from the one two places before it.
    pairs, counts = _paired(numbers, lengths)
    first = _starts(counts)
    pairs[first[counts > 1] + 1, 0] -= pairs[first[counts > 1], 0]
    np.cumsum(pairs, 0, out=pairs)
    earlier = np.repeat(pairs[first[1:] - 1].view(np.int64), counts[1:])  # a pair at a time, for speed
    pairs[counts[0] :] -= earlier.view(np.int32).reshape(-1, 2)
    pairs[(first + counts - 1)[lengths % 2 == 1], 1] = 0
    return _whole(Runs(pairs, counts), sizes)


def _pixels(masks: list[Any], sizes: Array) -> Runs:
    found = []
    for mask in masks:
        if np.ndim(mask) != 2:
            raise ValueError("it must be an array [height, width], COCO's run lengths, or a list of polygons")
        if mask.dtype.kind == "f" and not ((mask == 0) | (mask == 1)).all():
            raise ValueError("it holds other values than 0 and 1. Compare a mask of scores with a threshold")
        mask, (height, width) = mask.astype(bool, copy=False), mask.shape
        rows, columns = np.divmod(np.flatnonzero(mask[1:] != mask[:-1]), width)
        ends = np.flatnonzero(mask[0]) * height, (np.flatnonzero(mask[-1]) + 1) * height
        edges = np.sort(np.concatenate([[0], columns * height + rows + 1, *ends]))
        found.append(np.diff(edges).astype(np.int32))
    return Runs(np.concatenate(found).reshape(-1, 2), np.array([len(each) // 2 for each in found]))


def _polygons(masks: list[Any], sizes: Array) -> Runs:
    """Each mask is the union of its polygons, with the very pixels that pycocotools gives them."""
    polygons = list(chain.from_iterable(masks))
    if not all(masks) or not all(
        isinstance(each, _LISTS) and len(each) and len(each) % 2 == 0 for each in polygons
    ):
        raise ValueError("it must be a list of polygons, each a list x, y, x, y, ...")
    points = np.array(list(chain.from_iterable(polygons)), float)
    if points.ndim != 1 or not (np.abs(points) < 1e8).all():
        raise ValueError("its polygons must hold finite coordinates, in pixels")
    owners = np.repeat(np.arange(len(masks)), list(map(len, masks)))
    corners = np.array([len(each) // 2 for each in polygons])
    polygon = np.repeat(np.arange(len(polygons)), corners)
    edge, position = _crossings(points.reshape(-1, 2), corners, sizes[owners[polygon]])
    # Down each column, a polygon's crossings are where it starts and ends in turn.
    keys = np.sort(polygon[edge] << 32 | position)
    spans = (owners[keys >> 32] << 32 | keys & 2**32 - 1).reshape(-1, 2)
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    edges = np.maximum.accumulate(spans.reshape(-1))
    before = np.maximum(np.append(0, edges[:-1]), edges >> 32 << 32)[: len(edges)]
    return Runs(
        (edges - before).astype(np.int32).reshape(-1, 2), np.bincount(spans[:, 0] >> 32, minlength=len(masks))
    )


def _crossings(points: Array, corners: Array, sizes: Array) -> tuple[Array, Array]:
    """Where the edges cross the middles of the columns: each crossing's edge, and its pixel.

    pycocotools walks along an edge on a grid five times as fine, a step at a time along its longer axis.
    """
    start, following = (points * 5 + 0.5).astype(np.int64), np.arange(1, len(points) + 1)
    following[np.cumsum(corners) - 1] = _starts(corners)
    end = start[following]
    steep = np.abs(end - start).argmax(1) == 1
    flipped = np.where(steep, start[:, 1] > end[:, 1], start[:, 0] > end[:, 0])[:, None]
    (x, y), (to_x, to_y) = np.where(flipped, end, start).T, np.where(flipped, start, end).T
    slope = np.where(steep, to_x - x, to_y - y) / np.maximum(np.where(steep, to_y - y, to_x - x), 1)
    first, last = (np.clip((each(x, to_x) + 2) // 5, 0, sizes[:, 1]) for each in (np.minimum, np.maximum))
    edges, positions = [], []
    for is_steep in False, True:
        counts = (last - first) * (steep == is_steep)
        edge = np.repeat(np.arange(len(points)), counts)
        column = np.arange(len(edge)) + (first - _starts(counts))[edge]
        middle, x0, y0, rate, height = column * 5 + 2, x[edge], y[edge], slope[edge], sizes[edge, 0]
        if is_steep:  # the last step on this side of the middle, which rounding may move by one
            step = np.floor((middle + 0.5 - x0) / rate)
            stays = ((np.floor(x0 + rate * each + 0.5) > middle) == (rate < 0) for each in (step, step + 1))
            top = y0 + step - 1 + next(stays) + next(stays)
        else:
            top = y0 + rate * (middle - x0 + (rate < 0)) + 0.5
        edges.append(edge)
        positions.append(column * height + np.clip((top.astype(np.int64) + 2) // 5, 0, height))
    return np.concatenate(edges), np.concatenate(positions)
