"""From a ledger to the report's JSON. docs/comparing.md describes the format."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from graphmetrics.evaluation import latency, suites
from graphmetrics.evaluation.book import Book
from graphmetrics.evaluation.estimates import Estimate
from graphmetrics.evaluation.gates import Offer
from graphmetrics.evaluation.intervals import Bootstrap
from graphmetrics.evaluation.ledger import Ledger
from graphmetrics.evaluation.significance import mcnemar
from graphmetrics.evaluation.sums import Groups
from graphmetrics.metrics.figures import Figure
from graphmetrics.tasks.rows import Json

FORMAT = 1
LOW_SUPPORT = 30  # samples that hold a class; for masks, images

_LATENCIES = [Figure(f"latency_p{share}_ms", False, (0, math.inf)) for share in (50, 90, 99)]


def offer(ledger: Ledger, book: Book) -> Offer:
    timed = ledger.setup["models"][-1]["provider"] is not None
    task, suite = book.task, book.suites[0]
    figures, members = task.figures(suite), suite.members if suite else {}
    own = {figure.name for key, metric in members.items() for figure in metric.figures(key)}
    agreement = task.agreement_figures()
    alike = [
        figure
        for key, each in (book.closeness.members if book.closeness else {}).items()
        if (figure := each.figure(key))
    ]
    return Offer(
        output=task.output,
        metrics={f.name: f for f in figures if f.axis is None or f.name in own or task.positive is not None},
        of_classes={f.name: f for f in [*figures, *agreement] if f.axis and task.classes},
        of_candidate={f.name: f for f in [*agreement, *alike, *_LATENCIES * timed]},
        classes=task.classes,
    )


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


def _entry(before: float, after: float, interval: Any) -> Json:
    return {"baseline": before, "candidate": after, "change": after - before, "interval": interval}


def _worst_first(*changes: float) -> list[float]:
    return [math.inf if math.isnan(change) else change for change in changes]


class Summary:
    """Of one output. Without a `seed` the book holds only totals, which allow no intervals."""

    def __init__(self, ledger: Ledger, book: Book, seed: int | None, min_support: int) -> None:
        self.ledger, self.book, self.task, self.totals = ledger, book, book.task, book.totals
        self.seed, self.enough = seed, max(LOW_SUPPORT, 0 if book.task.dense else min_support)
        self.offer = offer(ledger, book)
        self._views = [f"{side}." for side in range(len(book.suites))]
        self._bootstrap = self._resampling(book.sums.whole)

    def _resampling(self, groups: Groups) -> Bootstrap:
        metrics = dict(zip([*self._views, ""], [*self.book.suites, self.book.closeness], strict=True))
        return Bootstrap(groups, metrics, self.seed or 0, dense=self.task.dense)

    def _estimates(self, bootstrap: Bootstrap) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
        """Of the models' figures, and of their agreement."""
        agreement = self.task.agreement()
        own = bootstrap.estimates(self.task.estimators(self.book.suites[0]), self._views)
        return own, bootstrap.estimates(agreement[:1], [""]) if agreement else {}

    def _by_class(
        self, estimators: Sequence[Any], views: Sequence[str]
    ) -> tuple[dict[int, Json], dict[str, Estimate]]:
        blocks = [views[0] + each.block for each in estimators if views[0] + each.block in self.totals.sums]
        rows = self.task.class_rows(self.totals, blocks[0], self.enough) if blocks else {}
        return rows, self._bootstrap.by_class(estimators, views, np.array([*rows], int))

    def report(self) -> Json:
        task, self.values = self.task, [suites.values(suite) for suite in self.book.suites]
        self.headline, self.agreement = self._estimates(self._bootstrap)
        self.class_rows, self.by_class = self._by_class(
            task.class_estimators(self.book.suites[0]), self._views
        )
        if task.positive is not None:
            for name, (values, intervals, change) in self.by_class.items():
                at = task.positive
                if name not in self.values[0].scalars:
                    self.headline[name] = Estimate(
                        values[:, at], intervals[:, at], change[at : at + 1].ravel()
                    )
        sides = [self._side(side) for side in range(len(self._views))]
        for side, warnings in zip(sides, task.suspicions(self.totals, sides), strict=True):
            side["warnings"] = warnings
        lists = {kind: self.totals.count(kind) for kind in task.lists}
        listed = {f"{kind}_samples": self.book.examples(kind) for kind in task.lists}
        read_as = task.read_as(self.totals, self.book.read_as)
        declared = self._declared() | {
            "sample_lists": lists,
            "read_as": [
                {"what": what, "value": value, "evidence": why} for what, (value, why) in read_as.items()
            ],
        }
        if not task.compares:
            return sides[0] | {"wrong": self.totals.count("wrong"), "wrong_samples": []} | listed | declared
        (baseline, candidate), broken, fixed = sides, lists.get("broken"), lists.get("fixed")
        warnings = [
            f"{role.title()}: {text}"
            for role, side in zip(task.roles, sides, strict=True)
            for text in side["warnings"]
        ]
        if why := self._unlike():
            warnings.append(f"There is no snr_db, cosine_similarity or max_error: {why}.")
        return self._common() | {
            "baseline": baseline,
            "candidate": candidate,
            "broken": broken,
            "fixed": fixed,
            "mcnemar_p": None if broken is None or fixed is None else mcnemar(broken, fixed),
            "changes": self._changes(baseline["metrics"], candidate["metrics"]),
            "class_changes": self._class_changes(baseline["classes"], candidate["classes"]),
            "similarity": self._similarity(),
            "slices": self._slices(1, changes=True),
            **task.differences(self.totals),
            "warnings": warnings + latency.unlike(baseline["model"], candidate["model"]),
            **({"changed_samples": []} if broken is None else {}),
            **listed,
            **declared,
        }

    def _common(self) -> Json:
        task = self.task
        return {
            "format": FORMAT,
            "task": task.name,
            "samples": self.ledger.samples,
            "output": task.output,
            "dense": task.dense,
        }

    def _declared(self) -> Json:
        """What a writer of reports needs to know of the figures."""
        offer = self.offer
        figures = {**offer.of_candidate, **offer.of_classes, **offer.metrics}
        columns = [
            name for name in offer.of_classes if name in self.by_class or name in self.values[0].of_classes
        ]
        return {
            "figures": {
                name: {
                    "higher_is_better": each.higher_is_better,
                    "range": [end if math.isfinite(end) else None for end in each.range],
                    "axis": each.axis,
                }
                for name, each in figures.items()
                if each not in _LATENCIES
            },
            "unit": self.task.unit,
            "class_figures": sorted(columns, key=lambda name: name != self.task.LEADING_CLASS_FIGURE),
            "slice_figures": [n for n in (*self.headline, *self.agreement) if n not in self.task.MINOR],
        }

    def _side(self, side: int) -> Json:
        ledger, values = self.ledger, self.values[side]
        timing = {"latency_ms": latency.percentiles(ledger.latency[side])}
        return self._common() | {
            "model": ledger.setup["models"][side] | ledger.models[side] | timing,
            "metrics": {name: float(each.values[side]) for name, each in self.headline.items()}
            | values.scalars,
            "intervals": self._intervals(self.headline, side),
            "classes": self._classes(self.class_rows, self.by_class, side, values.of_classes),
            **self.task.counts(self.totals, side),
            **values.others,
            "slices": self._slices(side, changes=False) if self.task.labelled else {},
        }

    def _intervals(self, estimates: dict[str, Estimate], side: int) -> dict[str, list[float]]:
        figures = {**self.offer.of_candidate, **self.offer.metrics}
        return {
            name: each.intervals[side].clip(*figures[name].range).tolist()
            for name, each in estimates.items()
            if self.seed is not None
        }

    def _classes(
        self, rows: dict[int, Json], estimates: dict[str, Estimate], side: int, own: dict[str, list[float]]
    ) -> list[Json]:
        """`own` are the values of metrics, for all classes."""
        values = {name: each.values[side].tolist() for name, each in estimates.items()}
        values |= {
            name: [each[at] for at in rows]
            for name, each in own.items()
            if len(each) == len(self.task.classes)
        }
        intervals = {
            name: each.intervals[side].tolist() for name, each in estimates.items() if self.seed is not None
        }
        return [
            row
            | {name: each[at] for name, each in values.items()}
            | {"intervals": {name: each[at] for name, each in intervals.items()}}
            for at, row in enumerate(rows.values())
        ]

    def _gain(self, name: str, change: float) -> float:
        figure = self.offer.metrics.get(name) or self.offer.of_classes.get(name)
        return -change if figure and not figure.higher_is_better else change

    def _changes(self, before: dict[str, float], after: dict[str, float]) -> list[Json]:
        intervals = {name: each.change.tolist() for name, each in self.headline.items()}
        entries = [
            {"metric": name, **_entry(before[name], after[name], intervals.get(name))}
            for name in before
            if name in after
        ]
        return sorted(entries, key=lambda entry: _worst_first(self._gain(entry["metric"], entry["change"])))

    def _class_changes(self, before: Sequence[Json], after: Sequence[Json]) -> list[Json]:
        names = self._declared()["class_figures"]
        intervals = {name: each.change.tolist() for name, each in self.by_class.items()}
        rows = [
            {key: old[key] for key in ("name", "support", "low_support")}
            | {
                name: _entry(old[name], new[name], intervals[name][at] if name in intervals else None)
                for name in names
                if name in old and name in new
            }
            for at, (old, new) in enumerate(zip(before, after, strict=True))
        ]
        return sorted(
            rows, key=lambda row: _worst_first(*(self._gain(n, row[n]["change"]) for n in names if n in row))
        )

    def _similarity(self) -> Json:
        found: Json = {"intervals": self._intervals(self.agreement, 0), "changed": None, "classes": []}
        if agreement := self.task.agreement():
            found |= {name: float(each.values[0]) for name, each in self.agreement.items()}
            found |= self.task.extremes(self.totals, found, self.book.examples)
            classes = self._classes(*self._by_class(agreement[1:], [""]), 0, {})
            changed = self.totals.count("changed") if "changed" in self.totals.sums else None
            found |= {"changed": changed, "classes": classes}
        return found | suites.values(None if self._unlike() else self.book.closeness).scalars

    def _unlike(self) -> str | None:
        """Why the two outputs' values cannot be set against each other, if they cannot."""
        kinds = [self.task.kind(self.totals, side) for side in (0, 1)]
        if "labels" in kinds:
            return "a prediction is a class, not scores"
        if set(kinds) == {"logits", "probabilities"}:
            return f"the baseline gives {kinds[0]} and the candidate {kinds[1]}"
        return (
            "an output holds infinite scores" if self.task.closeness() and not self.book.closeness else None
        )

    @cached_property
    def _sliced(self) -> dict[str, list[tuple[str, Groups, dict[str, Estimate], dict[str, Estimate]]]]:
        return {
            column: [
                (value, groups, *self._estimates(self._resampling(groups)))
                for value, groups in sorted(parts.items())
                # A state of format 1 kept no slices of some tasks, and the others do not stand for it.
                if sum(each.samples for each in parts.values()) == self.ledger.samples
            ]
            for column, parts in self.book.sums.slices.items()
        }

    def _slices(self, side: int, *, changes: bool) -> Json:
        def row(value: str, groups: Groups, own: dict[str, Estimate], agreement: dict[str, Estimate]) -> Json:
            own = {name: each for name, each in own.items() if name in self.headline}
            agreement = {name: each for name, each in agreement.items() if changes and name not in own}
            values = {name: each.values.tolist() for name, each in (own | agreement).items()}
            found = {
                "value": value,
                "samples": groups.samples,
                "low_support": groups.samples < self.enough,
                "metrics": {name: each[side if name in own else 0] for name, each in values.items()},
                "intervals": self._intervals(own, side) | self._intervals(agreement, 0),
            }
            if changes:
                found["changes"] = {
                    n: _entry(values[n][0], values[n][1], own[n].change.tolist()) for n in own
                }
            return found

        return {
            column: [row(*part) for part in parts]
            for column, parts in self._sliced.items()
            if parts and (self.headline or self.agreement)
        }

    def gallery(self, report: Json) -> list[Json]:
        """Samples to show: some of each class in turn, the worst classes first, and then the worst others."""
        if not self.task.lists:
            return []
        kind, names = self.task.lists[0], report["class_figures"]
        rows = report.get("class_changes") or sorted(
            report.get("classes", ()), key=lambda row: _worst_first(self._gain(names[0], row[names[0]]))
        )
        places = {name: at for at, name in enumerate(self.task.classes)}
        classes = [*(places[row["name"]] for row in rows)] or range(len(places))
        turns = zip_longest(*(self.book.examples(f"{kind}/{at}") for at in classes))
        return list(
            {each["index"]: each for each in chain(*turns, self.book.examples(kind)) if each}.values()
        )
