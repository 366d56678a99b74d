"""All that a run has counted. Ledgers of one setup merge, and a report needs nothing else."""

import platform
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.book import Book
from graphmetrics.evaluation.contents import Contents
from graphmetrics.runtime.session import ort
from graphmetrics.tasks.rows import Json
from graphmetrics.version import __version__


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

    @property
    def is_shard(self) -> bool:
        return bool(self.size) and (self.start, self.stop) != (0, self.size)


@dataclass
class Ledger:
    setup: Json  # what must be equal for two ledgers to merge, beside the books' tasks
    models: list[Json]  # what the report says of each model
    versions: dict[str, str]
    books: list[Book]
    latency: Array  # [models, buckets]
    samples: int = 0
    parts: list[Part] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def require_same_setup(self, other: "Ledger", names: tuple[object, object]) -> None:
        own, theirs = (
            {**each.setup, "outputs": [_compared(b.task) for b in each.books]} for each in (self, other)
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
        "graphmetrics": __version__,
        "onnxruntime": ort.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def _compared(task: Any) -> Json:
    return {"task": task.name} | {
        each.name: getattr(task, each.name) for each in fields(task) if each.compare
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
    holders = defaultdict[object, list[int]](list)
    for at, (file, part) in enumerate(parts):
        # Only parts that have something in common can clash.
        own = part.contents or Contents()
        marks = {part.run, part.data, part.is_shard and part.source, own.inputs, own.unplaced, *own.sketch}
        lists = [holders[mark] for mark in marks - {0}]
        related = sorted(set().union(*lists))
        for each in lists:
            each.append(at)
        for earlier_file, earlier in map(parts.__getitem__, related):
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
            if comparable and part.is_shard and earlier.is_shard and part.source == earlier.source:
                raise ValueError(
                    f"{earlier_file} and {file} are shards of {part.source}, which differed between their "
                    "runs, so samples may have moved from one to the other; run them again on the same "
                    "data, or pass --distinct if no sample is in both"
                )
