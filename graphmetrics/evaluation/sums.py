"""What is kept of the samples' rows: their sums by group and by slice, and a few samples by name.

A sample's identity puts it in one of a fixed number of groups. Intervals come from resampling the groups, so
they take no memory per sample and do not depend on order, sharding or resuming.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.tasks.rows import Arrays, Json, Ranking, Rows

MAX_SLICE_VALUES = 1000
_MAX_SLICE_BYTES = 2 << 30
_MOST_EXAMPLES = {"broken": 5000, "fixed": 5000, "changed": 5000}
_OTHER_EXAMPLES, _DRAWN_EXAMPLES, _EXAMPLES_A_CLASS = 100, 1000, 3
# For the whole and for a slice: the most groups times classes, and the fewest and the most groups.
_WHOLE, _SLICE = (1 << 17, 32, 512), (1 << 13, 16, 128)

# Minus its size, so that the largest sorts first; its index; and what the report shows of it.
Example = tuple[float, int, Json]


def scramble(identities: Array) -> Array:
    """SplitMix64, so that no pattern in the data's order lines up with the groups."""
    mixed = (identities + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed >> np.uint64(33), np.intp)


@dataclass
class Groups:
    """Each block is `[groups, ...]`. One that some samples lack is dropped: it would not stand for all."""

    blocks: dict[str, Array] = field(default_factory=dict)
    samples: int = 0
    members: list[Array] = field(default_factory=list)  # each [n, 2]: samples' keys, if any, and hashes

    def add(self, hashes: Array, blocks: Arrays, keys: Array | None, limits: tuple[int, int, int]) -> None:
        self.members += [] if keys is None else [np.stack([keys, hashes], 1)]
        if not self.samples:
            budget, fewest, most = limits
            groups = max(
                fewest, min(most, budget // max((each.shape[1] for each in blocks.values()), default=1))
            )
            self.blocks = {
                name: np.zeros((groups, *each.shape[1:]), each.dtype) for name, each in blocks.items()
            }
        self.blocks = {name: total for name, total in self.blocks.items() if name in blocks}
        for name, total in self.blocks.items():
            places, width = hashes % len(total), total[0].size
            if width < 200:
                cells = (places * width)[:, None] + np.arange(width)
                np.add.at(total.reshape(-1), cells.ravel(), blocks[name].ravel())
            else:
                for group, row in zip(places.tolist(), blocks[name], strict=True):
                    total[group] += row
        self.samples += len(hashes)

    def merge(self, other: "Groups") -> None:
        if not self.samples:
            self.blocks = other.blocks
        elif other.samples:
            self.blocks = {
                name: own + other.blocks[name] for name, own in self.blocks.items() if name in other.blocks
            }
        self.samples += other.samples
        self.members += other.members


@dataclass(frozen=True)
class Samples:
    """Who a batch's samples are."""

    first: int
    name: Callable[[int], str]  # by position in the batch
    identities: Array
    slices: Mapping[str, Array]

    def __getitem__(self, rows: slice) -> "Samples":
        start, slices = rows.start or 0, {name: values[rows] for name, values in self.slices.items()}
        return Samples(self.first + start, lambda row: self.name(start + row), self.identities[rows], slices)


@dataclass
class Sums:
    whole: Groups = field(default_factory=Groups)
    slices: dict[str, dict[str, Groups]] = field(default_factory=dict)
    totals: dict[str, Array] = field(default_factory=dict)  # the rows' own, and each list's length
    examples: dict[str, list[Example]] = field(default_factory=dict)  # under a list's kind, or "kind/class"

    def require_room(self, samples: Samples) -> None:
        for column, values in samples.slices.items():
            known = self.slices.get(column, {})
            size = sum(each.nbytes for each in next(iter(known.values())).blocks.values()) if known else 0
            most = min(MAX_SLICE_VALUES, _MAX_SLICE_BYTES // max(1, size))
            if len(known.keys() | set(values)) > most:
                raise ValueError(
                    f"--slice {column} has over {most:,} values, the limit; slice by a coarser column"
                )

    def add(self, samples: Samples, rows: Rows) -> None:
        hashes = scramble(samples.identities)
        self.whole.add(hashes, rows.blocks, rows.keys, _WHOLE)
        for column, values in samples.slices.items():
            parts, members = self.slices.setdefault(column, {}), defaultdict[str, list[int]](list)
            for row, value in enumerate(values):
                members[value].append(row)
            for value, own in zip(members, map(np.array, members.values()), strict=True):
                blocks = {name: each[own] for name, each in rows.blocks.items()}
                keys = None if rows.keys is None else rows.keys[own]
                parts.setdefault(value, Groups()).add(hashes[own], blocks, keys, _SLICE)
        self._count(rows.totals)
        for kind, ranking in rows.lists.items():
            self._list(kind, ranking, hashes + 1 if ranking.sizes is None else ranking.sizes, samples)

    def _list(self, kind: str, ranking: Ranking, sizes: Array, samples: Samples) -> None:
        def offer(key: str, rows: Array) -> None:
            kept, most = self.examples.get(key, []), _most_examples(key)
            rows = rows[sizes[rows] > -kept[-1][0]] if len(kept) >= most else rows
            best = rows[np.argsort(-sizes[rows], kind="stable")[:most]].tolist()
            shown = ({"name": samples.name(row), **ranking.describe(row)} for row in best)
            self._keep(
                key, [(-sizes[r].item(), samples.first + r, x) for r, x in zip(best, shown, strict=True)]
            )

        rows = np.flatnonzero(sizes > 0)
        self._count({kind: np.array([len(rows)])})
        offer(kind, rows)
        if ranking.classes is not None and len(rows):
            classes, largest = ranking.classes(rows), sizes[rows].max()
            for at in set(classes.tolist()):
                kept = self.examples.get(f"{kind}/{at}", [])
                if len(kept) < _EXAMPLES_A_CLASS or largest > -kept[-1][0]:
                    offer(f"{kind}/{at}", rows[classes == at])

    def _count(self, amounts: Arrays) -> None:
        for name, amount in amounts.items():
            self.totals[name] = self.totals.get(name, 0) + amount

    def _keep(self, key: str, examples: Sequence[Example]) -> None:
        for example in examples:
            kept = self.examples.setdefault(key, [])
            insort(kept, example, key=lambda each: (each[0], each[1], each[2]["name"]))
            del kept[_most_examples(key) :]

    def merge(self, other: "Sums") -> None:
        self.whole.merge(other.whole)
        self._count(other.totals)
        for column, parts in other.slices.items():
            for value, groups in parts.items():
                self.slices.setdefault(column, {}).setdefault(value, Groups()).merge(groups)
        for key, examples in other.examples.items():
            self._keep(key, examples)


def _most_examples(key: str) -> int:
    if "/" in key:
        return _EXAMPLES_A_CLASS
    return _DRAWN_EXAMPLES if key[:1] == "_" else _MOST_EXAMPLES.get(key, _OTHER_EXAMPLES)
