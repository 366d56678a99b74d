"""All that a run has counted. Ledgers of one setup merge, and a report needs nothing else."""

import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

import graphmetrics
from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.data.labels import require_one_positive
from graphmetrics.evaluation import suites
from graphmetrics.evaluation.contents import Contents
from graphmetrics.evaluation.plan import Plan
from graphmetrics.evaluation.tally import Tally
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.runtime.session import ort
from graphmetrics.statistics.score_kind import kind_of

Json = dict[str, Any]


@dataclass
class Part:
    """The samples `start` to `stop` of one data set, given to one run, which has reached `done`."""

    run: str
    source: str
    start: int
    stop: int | None  # None while an iterable has more
    done: int
    size: int | None
    data: str = ""  # the whole data set's fingerprint
    contents: Contents | None = None  # of the samples done
    seen: str = ""  # in format 1, which has no `contents`: the fingerprint of those samples


@dataclass
class Book:
    """The counts of one output."""

    plan: Plan
    tallies: dict[tuple[str, ...], Tally]  # for each reading of the scores that is still open
    suites: list[MetricCollection | None]  # for each model
    closeness: MetricCollection | None  # of two models' raw outputs
    ranges: Array  # [models, 6]: where their scores lay, as `sample_outcomes` counts it
    read_as: ReadAs
    scored_at: str | None = None  # once masks and scores have differed in size: whose size was kept
    positives: set[int] = field(default_factory=set)  # which of 1 and 255 have been the positive class
    _by_needs: dict[int, dict[str, MetricCollection]] = field(default_factory=dict)

    @property
    def reading(self) -> tuple[str, ...]:
        return next((reading for reading in self.plan.readings if reading in self.tallies), ())

    @property
    def tally(self) -> Tally | None:
        return self.tallies.get(self.reading)

    def weighs_scores(self, side: int) -> bool:
        """Whether the values must tell what kind a model's scores are."""
        plan = self.plan
        return (
            plan.scores[side] == "auto"
            and bool(plan.classes)
            and (plan.task != "multiclass" or plan.compares or suites.needs_kind(self.suites[side]))
        )

    def kind(self, side: int) -> tuple[str | None, str]:
        """Of a model's scores, with the evidence; None where they may be probabilities or logits."""
        multiclass, ranges = self.plan.task == "multiclass", self.ranges[side]
        saw_logits = bool(ranges[-1]) if multiclass else self.reading[side] == "logits"
        return kind_of(ranges[:-1], saw_logits, len(self.plan.classes) if multiclass else 1)

    def suite_by_needs(self, side: int) -> dict[str, MetricCollection]:
        if side not in self._by_needs:
            self._by_needs[side] = suites.by_needs(self.suites[side])
        return self._by_needs[side]

    def require_size(self, scored_at: str | None) -> None:
        if len({self.scored_at, scored_at} - {None}) > 1:
            raise ValueError(
                "some masks would be scored at their own size and others at the output's, "
                "as the first release did; give every run --score-at output, or none"
            )

    def add_positives(self, positives: set[int]) -> None:
        require_one_positive(self.positives | positives)
        self.positives |= positives

    def merge(self, other: "Book") -> None:
        self.require_size(other.scored_at)
        self.add_positives(other.positives)
        self.scored_at = self.scored_at or other.scored_at
        self.ranges += other.ranges
        self.read_as = self.read_as or other.read_as
        self.tallies = {reading: tally for reading, tally in self.tallies.items() if reading in other.tallies}
        for reading, tally in self.tallies.items():
            tally.merge(other.tallies[reading])
        for own, theirs in zip(self.suites, other.suites, strict=True):
            if own is not None and theirs is not None:
                own.merge(theirs)
        if self.closeness is None or other.closeness is None:
            self.closeness = None
        else:
            self.closeness.merge(other.closeness)


@dataclass
class Ledger:
    setup: Json  # what must be equal for two ledgers to merge, beside the books' plans
    models: list[Json]  # what the report says of each model
    versions: dict[str, str]
    books: list[Book]
    latency: Array  # [models, buckets]
    samples: int = 0
    parts: list[Part] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def require_same_setup(self, other: "Ledger", names: tuple[object, object]) -> None:
        own, theirs = (
            {**each.setup, "outputs": [asdict(b.plan) for b in each.books]} for each in (self, other)
        )
        for where, first, second in _differences(own, theirs, ""):
            raise ValueError(
                f"{names[0]} and {names[1]} do not match: "
                f"{where} is {first!r:.90} in the one and {second!r:.90} "
                "in the other; only runs of the same models and options add up"
            )

    def merge(self, other: "Ledger") -> None:
        for own, theirs in zip(self.books, other.books, strict=True):
            own.merge(theirs)
        self.latency += other.latency
        self.samples += other.samples
        self.parts += other.parts
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        for mine, others in zip([self.versions, *self.models], [other.versions, *other.models], strict=True):
            for key in mine.keys() - {"name"}:
                mine[key] = both(mine[key], others.get(key))


def both(first: Any, second: Any) -> Any:
    """A fact on which two runs may differ, such as a version, as the one value or as a list in text."""
    if first is None or second is None or first == second:
        return second if first is None else first
    return " / ".join(sorted({*str(first).split(" / "), *str(second).split(" / ")}))


def software_versions() -> dict[str, str]:
    return {
        "graphmetrics": graphmetrics.__version__,
        "onnxruntime": ort.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def _differences(first: Any, second: Any, where: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _differences(first.get(key), second.get(key), f"{where}.{key}".lstrip("."))
    elif isinstance(first, list) and isinstance(second, list):
        if len(first) != len(second):
            yield f"the number of {where}", len(first), len(second)
        for at, pair in enumerate(zip(first, second, strict=False)):
            yield from _differences(*pair, f"{where}[{at}]" if len(first) > 1 else where)
    elif first != second:
        yield where, first, second


def require_disjoint(parts: list[tuple[object, Part]], *, distinct: bool) -> None:
    """`parts` are by the file that holds them. `distinct` says that like inputs are different samples."""
    for at, (file, part) in enumerate(parts):
        for earlier_file, earlier in parts[:at]:
            if part.run == earlier.run:
                raise ValueError(
                    f"{earlier_file} and {file} are the same run's state twice; give only the later one"
                )
            start, stop = max(part.start, earlier.start), min(part.done, earlier.done)
            if part.data == earlier.data and start < stop:
                raise ValueError(
                    f"{earlier_file} and {file} both hold samples {start:,} to {stop - 1:,} of "
                    f"{part.source}, "
                    "which would count twice; give each device its own --shard"
                )
            comparable = part.data != earlier.data and not distinct
            if comparable and part.contents and earlier.contents and part.contents.overlaps(earlier.contents):
                raise ValueError(
                    f"{earlier_file} and {file} hold the same inputs, though their data differs otherwise, "
                    "so their samples would count twice; give only the later one, "
                    "or pass --distinct if they are different samples"
                )
