"""From a ledger to the report's JSON. docs/comparing.md describes the format."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation import latency, suites
from graphmetrics.evaluation.gates import Offer
from graphmetrics.evaluation.intervals import Bootstrap, Estimates
from graphmetrics.evaluation.ledger import Book, Json, Ledger
from graphmetrics.evaluation.read_as import read_as
from graphmetrics.evaluation.significance import mcnemar
from graphmetrics.evaluation.suspicions import require_one_reading, suspicions
from graphmetrics.metrics.samples import FN, FP, RATIOS, TN, TP

FORMAT = 1
LOW_SUPPORT = 30  # samples that hold a class; for masks, images

HEADLINE = ("accuracy", *(f"{name}_macro" for name in RATIOS))
_LATENCIES = tuple(f"latency_p{share}_ms" for share in (50, 90, 99))


def offer(book: Book, *, timed: bool) -> Offer:
    plan = book.plan
    counted = plan.labelled and bool(plan.classes)
    own = suites.figures(book.suites[0])
    alike = suites.figures(book.closeness).scalars
    agreement = ["agreement"] * (plan.compares and bool(plan.classes))
    return Offer(
        output=plan.output,
        metrics=dict.fromkeys(
            [*HEADLINE * counted, *RATIOS * (counted and plan.task == "binary"), *own.scalars]
        ),
        of_classes=dict.fromkeys([*RATIOS * counted, *own.of_classes, *agreement]),
        of_candidate=[*agreement, *alike, *_LATENCIES * timed],
        classes=plan.classes,
        lower_is_better=own.lower_is_better,
    )


def summarize(ledger: Ledger, *, seed: int, min_support: int) -> dict[str, Json]:
    """The report of each output."""
    for book in ledger.books:
        require_one_reading(
            book, [model["name"] for model in ledger.models], complete=not coverage(ledger)[1]
        )
    return {book.plan.output: _Summary(ledger, book, seed, min_support).report() for book in ledger.books}


def coverage(ledger: Ledger) -> tuple[Json, list[str]]:
    """What data the ledger covers, and a warning for each data set that it covers in part."""
    sets: dict[str, list[Any]] = {}
    for part in ledger.parts:
        sets.setdefault(part.data, [part.source, part.stop if part.size is None else part.size, 0])[2] += (
            part.done - part.start
        )
    short = [
        f"Only {done:,} of the {'' if size is None else f'{size:,} '}samples of {source} are counted here."
        for source, size, done in sets.values()
        if done != size
    ]
    return {
        "sources": list(dict.fromkeys(source for source, _, _ in sets.values())),
        "complete": not short,
    }, short


def _entry(estimates: Estimates, name: str, at: Any = ()) -> Json:
    before, after = (float(estimates.values[name][view][at]) for view in (0, 1))
    return {
        "baseline": before,
        "candidate": after,
        "change": after - before,
        "interval": estimates.changes[name][at].tolist(),
    }


def _worst_first(*changes: float) -> list[float]:
    return [math.inf if math.isnan(change) else change for change in changes]


class _Summary:
    def __init__(self, ledger: Ledger, book: Book, seed: int, min_support: int) -> None:
        self.ledger, self.book, self.plan, self.tally = ledger, book, book.plan, book.tally
        self.seed, self.enough = seed, max(LOW_SUPPORT, 0 if book.plan.dense else min_support)
        self.headline = self.by_class = Estimates()
        self.total = np.zeros((0, 0, 4), np.int64)
        if self.tally is not None:
            bootstrap = Bootstrap(self.plan, self.tally.whole.counts, seed)
            self.headline, self.by_class = bootstrap.headline(), bootstrap.by_class()
            self.total = self.tally.whole.counts.sum(1)
            if self.plan.task == "binary":  # the positive class's ratios are its headline
                for own, each in zip(vars(self.headline).values(), vars(self.by_class).values(), strict=True):
                    axis = 0 if each is self.by_class.changes else 1
                    own |= {name: values.take(1, axis) for name, values in each.items()}

    def report(self) -> Json:
        if not self.plan.compares:
            return self._side(0) | {"read_as": read_as(self.book)}
        baseline, candidate = self._side(0), self._side(1)
        paired = self.tally is not None and self.plan.labelled
        broken, fixed = (self._total(kind) if paired else None for kind in ("broken", "fixed"))
        report = self._common() | {
            "baseline": baseline,
            "candidate": candidate,
            "broken": broken,
            "fixed": fixed,
            "mcnemar_p": None if broken is None or fixed is None else mcnemar(broken, fixed),
            "changes": self._changes(baseline["metrics"], candidate["metrics"], baseline["intervals"]),
            "class_changes": self._class_changes(baseline["classes"]),
            "similarity": self._similarity(),
            "slices": self._slices(1, changes=True),
            "warnings": [
                f"{role}: {text}"
                for role, side in (("Baseline", baseline), ("Candidate", candidate))
                for text in side["warnings"]
            ]
            + [
                f"There is no snr_db, cosine_similarity or max_error: {why}."
                for why in [self._unlike()]
                if why
            ],
            "read_as": read_as(self.book),
        }
        return report | {
            f"{kind}_samples": self._examples(kind)
            for kind in (("broken", "fixed") if paired else ("changed",))
        }

    def _common(self) -> Json:
        plan = self.plan
        return {
            "format": FORMAT,
            "task": plan.task,
            "samples": self.ledger.samples,
            "output": plan.output,
            "dense": plan.dense,
        }

    def _total(self, name: str) -> int:
        return 0 if self.tally is None else self.tally.totals.get(name, 0)

    def _examples(self, kind: str) -> list[Json]:
        kept = [] if self.tally is None else self.tally.examples.get(kind, [])
        return [{"index": index, **shown} for _, index, shown in kept]

    def _side(self, view: int) -> Json:
        ledger, plan = self.ledger, self.plan
        counted = plan.labelled and self.tally is not None
        identity = ledger.setup["models"][view]
        model = identity | ledger.models[view] | {"latency_ms": latency.percentiles(ledger.latency[view])}
        values = suites.values(self.book.suites[view])
        if counted:
            suites.require_same_counts(self.book.suites[view], self.total[view])
        headline = self.headline if counted else Estimates()
        right, positions = right_of(self.total[view], plan.task) if counted else (0, 0)
        report = self._common() | {
            "model": model,
            "metrics": {name: float(each[view]) for name, each in headline.values.items()} | values.scalars,
            "intervals": {
                name: each[view].tolist()
                for name, each in headline.intervals.items()
                if name not in values.scalars
            },
            "classes": self._classes(view, {name: name for name in RATIOS}, values.of_classes)
            if counted
            else [],
            "correct": right,
            "counted": positions,
            "ties": self._total(f"ties{view}"),
            "ignored": self._total("ignored"),
            **values.others,
            "slices": self._slices(view, changes=False) if counted else {},
        }
        if not plan.compares:
            report |= {"wrong": self._total("wrong"), "wrong_samples": self._examples("wrong")}
        predicted = self.total[view, :, TP] + self.total[view, :, FP] if counted else np.zeros(0)
        return report | {"warnings": suspicions(report, predicted)}

    def _classes(self, view: int, figures: dict[str, str], extra: dict[str, list[float]]) -> list[Json]:
        assert self.tally is not None
        values = {key: self.by_class.values[name][view].tolist() for key, name in figures.items()} | extra
        intervals = {
            key: self.by_class.intervals[name][view].tolist()
            for key, name in figures.items()
            if key not in extra
        }
        support, holders = (
            (self.total[view, :, TP] + self.total[view, :, FN]).tolist(),
            self.tally.holders[view].tolist(),
        )
        return [
            {
                "name": name,
                "support": support[at],
                **{key: each[at] for key, each in values.items()},
                "intervals": {key: each[at] for key, each in intervals.items()},
                "samples": holders[at],
                "low_support": holders[at] < self.enough and at != self.plan.left_out,
            }
            for at, name in enumerate(self.plan.classes)
        ]

    def _changes(self, before: dict[str, float], after: dict[str, float], intervals: Json) -> list[Json]:
        lower = suites.figures(self.book.suites[0]).lower_is_better
        entries: list[Json] = [
            {"metric": name, **_entry(self.headline, name)}
            if name in intervals
            else {
                "metric": name,
                "baseline": before[name],
                "candidate": after[name],
                "change": after[name] - before[name],
                "interval": None,
            }
            for name in before
            if name in after
        ]
        return sorted(
            entries, key=lambda entry: _worst_first(entry["change"] * (-1 if entry["metric"] in lower else 1))
        )

    def _class_changes(self, classes: Sequence[Json]) -> list[Json]:
        rows = [
            {key: row[key] for key in ("name", "support", "low_support")}
            | {name: _entry(self.by_class, name, at) for name in RATIOS}
            for at, row in enumerate(classes)
        ]
        return sorted(rows, key=lambda row: _worst_first(row["recall"]["change"], row["f1"]["change"]))

    def _similarity(self) -> Json:
        found: Json = {"intervals": {}, "changed": None, "classes": []}
        if self.tally is not None:
            found = {
                "agreement": float(self.headline.values["accuracy"][-1]),
                "intervals": {"agreement": self.headline.intervals["accuracy"][-1].tolist()},
                "changed": self._total("changed"),
                "classes": self._classes(-1, {"agreement": "recall"}, {}),
            }
        return found | suites.values(None if self._unlike() else self.book.closeness).scalars

    def _unlike(self) -> str | None:
        """Why the two outputs' values cannot be set against each other, if they cannot."""
        book = self.book
        kinds = [
            book.kind(at)[0] if book.weighs_scores(at) else kind for at, kind in enumerate(self.plan.scores)
        ]
        if "labels" in kinds:
            return "a prediction is a class, not scores"
        if set(kinds) == {"logits", "probabilities"}:
            return f"the baseline gives {kinds[0]} and the candidate {kinds[1]}"
        return "an output holds infinite scores" if book.closeness is None else None

    @cached_property
    def _sliced(self) -> dict[str, list[tuple[str, int, Estimates]]]:
        return {
            column: [
                (value, parts[value].samples, Bootstrap(self.plan, parts[value].counts, self.seed).headline())
                for value in sorted(parts)
            ]
            for column, parts in (self.tally.slices if self.tally else {}).items()
        }

    def _slices(self, view: int, *, changes: bool) -> Json:
        picks = {name: (name, view) for name in HEADLINE} if self.plan.labelled else {}
        picks |= {"agreement": ("accuracy", -1)} if changes else {}
        return {
            column: [
                {
                    "value": value,
                    "samples": samples,
                    "low_support": samples < self.enough,
                    "metrics": {key: float(found.values[name][at]) for key, (name, at) in picks.items()},
                    "intervals": {
                        key: found.intervals[name][at].tolist() for key, (name, at) in picks.items()
                    },
                    **({"changes": {name: _entry(found, name) for name in found.changes}} if changes else {}),
                }
                for value, samples, found in parts
            ]
            for column, parts in self._sliced.items()
        }


def right_of(counts: Array, task: str) -> tuple[int, int]:
    """How many decisions were right, and how many were made."""
    if task == "multilabel":
        return int(counts[:, [TP, TN]].sum()), int(counts.sum())
    return int(counts[:, TP].sum()), int(counts[:, [TP, FN]].sum())
