"""What is kept of each sample's outcome: counts by group, by slice, and the names of a few samples.

A sample's identity puts it in one of a fixed number of groups. Intervals come from resampling the groups, so
they take no memory per sample and do not depend on order, sharding or resuming.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.counting import Outcomes
from graphmetrics.evaluation.plan import Plan
from graphmetrics.metrics.samples import FN, FP, TP

MAX_SLICE_VALUES = 1000
MOST_EXAMPLES = {"wrong": 100, "broken": 5000, "fixed": 5000, "changed": 5000}
_MAX_SLICE_BYTES = 2 << 30
_LISTED_LABELS = 8

# Minus its size, so that the largest sorts first; its index; and what the report shows of it.
Example = tuple[int, int, dict[str, Any]]


def scramble(identities: Array) -> Array:
    """SplitMix64, so that no pattern in the data's order lines up with the groups."""
    mixed = (identities + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed >> np.uint64(33), np.intp)


@dataclass
class Groups:
    """`counts` is [views, groups, classes, 4]: tp, fp, fn and tn.

    The views are each model against the labels and then, of two models, the second against the first.
    """

    counts: Array
    samples: int = 0

    @classmethod
    def empty(cls, plan: Plan, budget: int, fewest: int, most: int) -> "Groups":
        views = len(plan.scores) * plan.labelled + plan.compares
        groups = max(fewest, min(most, budget // len(plan.classes)))
        return cls(np.zeros((views, groups, len(plan.classes), 4), np.int64))

    def add(self, hashes: Array, counts: Sequence[Array]) -> None:
        groups, width = self.counts.shape[1], self.counts[0, 0].size
        for total, each in zip(self.counts, counts, strict=True):
            if width < 200:
                places = (hashes % groups * width)[:, None] + np.arange(width)
                np.add.at(total.reshape(-1), places.ravel(), each.ravel())
            else:
                for group, row in zip((hashes % groups).tolist(), each, strict=True):
                    total[group] += row
        self.samples += len(hashes)

    def merge(self, other: "Groups") -> None:
        self.counts += other.counts
        self.samples += other.samples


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
class Tally:
    plan: Plan
    whole: Groups
    holders: Array  # [views, classes]: the samples in which each class occurs
    slices: dict[str, dict[str, Groups]] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[Example]] = field(default_factory=dict)

    @classmethod
    def empty(cls, plan: Plan) -> "Tally":
        whole = Groups.empty(plan, 1 << 17, 32, 512)
        return cls(plan, whole, np.zeros(whole.counts.shape[::2], np.int64))

    def require_room(self, samples: Samples) -> None:
        for column, values in samples.slices.items():
            known = self.slices.get(column, {})
            size = next(iter(known.values())).counts.nbytes if known else 1
            most = min(MAX_SLICE_VALUES, _MAX_SLICE_BYTES // size)
            if len(known.keys() | set(values)) > most:
                raise ValueError(
                    f"--slice {column} has over {most:,} values, the limit; slice by a coarser column"
                )

    def add(self, samples: Samples, models: Sequence[Outcomes], agreement: Outcomes | None) -> None:
        """`models` are against the labels, or against nothing where there are none."""
        views = [*(models if self.plan.labelled else ()), *([agreement] if agreement else ())]
        counts, hashes = [view.counts for view in views], scramble(samples.identities)
        self.whole.add(hashes, counts)
        for holders, each in zip(self.holders, counts, strict=True):
            holders += np.count_nonzero(each[..., TP] + each[..., FN], axis=0)
        for column, values in samples.slices.items():
            parts = self.slices.setdefault(column, {})
            for value in set(values):
                if value not in parts:
                    parts[value] = Groups.empty(self.plan, 1 << 13, 16, 128)
                rows = values == value
                parts[value].add(hashes[rows], [each[rows] for each in counts])
        self._count(
            {f"ties{at}": model.ties for at, model in enumerate(models)} | {"ignored": models[0].ignored}
        )

        wrong = [self._mistakes(each) for each in counts]
        if not self.plan.compares:
            sizes = {"wrong": wrong[0]}
        elif self.plan.labelled:
            sizes = {"broken": wrong[1] - wrong[0], "fixed": wrong[0] - wrong[1]}
            self._count({"changed": int(np.count_nonzero(wrong[-1]))})
        else:
            sizes = {"changed": wrong[0]}
        for kind, size in sizes.items():
            rows = np.flatnonzero(size > 0)
            self._count({kind: len(rows)})
            kept = self.examples.setdefault(kind, [])
            if len(kept) >= MOST_EXAMPLES[kind]:
                rows = rows[size[rows] > -kept[-1][0]]
            rows = rows[np.argsort(-size[rows], kind="stable")[: MOST_EXAMPLES[kind]]].tolist()
            shown = ({"name": samples.name(row), **self._describe(row, models, wrong)} for row in rows)
            self._keep(
                kind, [(-int(size[row]), samples.first + row, x) for row, x in zip(rows, shown, strict=True)]
            )

    def _mistakes(self, counts: Array) -> Array:
        # Where classes exclude each other, each mistake is one class's fn and another's fp.
        wrong: Array = counts[..., FN].sum(1)
        return wrong + counts[..., FP].sum(1) if self.plan.task == "multilabel" else wrong

    def _describe(self, row: int, models: Sequence[Outcomes], wrong: Sequence[Array]) -> dict[str, Any]:
        plan = self.plan
        roles = ("baseline", "candidate") if plan.compares else ("predicted",)
        if plan.dense:
            keys = ("wrong_before", "wrong_now") if plan.compares else ("wrong_pixels",)
            return {
                key: int(each[row])
                for key, each in zip(keys if plan.labelled else ("changed_pixels",), wrong, strict=False)
            }

        def names(value: Array) -> str:
            if plan.task != "multilabel":  # an index, or a one-hot row
                return plan.classes[int(value.item() if value.size == 1 else value.argmax())]
            found = np.flatnonzero(value.ravel() == 1)
            return ", ".join(plan.classes[at] for at in found[:_LISTED_LABELS]) + ", ..." * (
                len(found) > _LISTED_LABELS
            )

        label = {} if models[0].target is None else {"label": names(models[0].target[row])}
        return label | {role: names(model.predicted[row]) for role, model in zip(roles, models, strict=True)}

    def _count(self, amounts: Mapping[str, int]) -> None:
        for name, amount in amounts.items():
            self.totals[name] = self.totals.get(name, 0) + amount

    def _keep(self, kind: str, examples: Sequence[Example]) -> None:
        if examples:
            every = sorted(
                [*self.examples.get(kind, ()), *examples], key=lambda e: (e[0], e[1], e[2]["name"])
            )
            self.examples[kind] = every[: MOST_EXAMPLES[kind]]

    def merge(self, other: "Tally") -> None:
        self.whole.merge(other.whole)
        self.holders += other.holders
        self._count(other.totals)
        for column, parts in other.slices.items():
            own = self.slices.setdefault(column, {})
            for value, groups in parts.items():
                own.setdefault(value, Groups(np.zeros_like(groups.counts))).merge(groups)
        for kind, examples in other.examples.items():
            self._keep(kind, examples)
