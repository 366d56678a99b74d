"""A ledger from the states that metrics and device hosts save. They hold totals, and nothing of a sample."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphmetrics.evaluation.book import Book
from graphmetrics.evaluation.ledger import Ledger, software_versions
from graphmetrics.evaluation.sums import Groups, Sums
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.loading import load
from graphmetrics.metrics.metric import Measure
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.stated import task_of


def load_each(paths: Sequence[Path]) -> Iterator[tuple[Path, Measure]]:
    """Refuses states of different models, and any that would count a sample twice."""
    streams: dict[str, Path] = {}
    models: dict[frozenset[str], Path] = {}
    for path in paths:
        measure = load(path)
        provenance = measure.provenance()
        if shared := provenance.streams & streams.keys():
            raise ValueError(
                f"{streams[min(shared)]} and {path} share samples, which would count twice: they are saves "
                "of one running metric, or a total and its part. Give only the one that holds the most"
            )
        streams |= dict.fromkeys(provenance.streams, path)
        if provenance.models:
            models.setdefault(provenance.models, path)
        if len(models) > 1:
            first, second = (
                f"{file} ({', '.join(sorted(m[:12] for m in ids))})" for ids, file in models.items()
            )
            raise ValueError(f"{first} and {second} are states of different models; report on them apart")
        yield path, measure


def _merged(paths: Sequence[Path]) -> Measure:
    total: Measure | None = None
    for path, measure in load_each(paths):
        if all(type(metric).__name__ == "ScoreProfile" for metric in measure.members.values()):
            raise ValueError(
                f"{path} holds a profile, and no labels; use graphmetrics drift REFERENCE {path}"
            )
        if total is None:
            total = measure
            continue
        try:
            total.merge(measure)
        except ValueError as error:
            raise ValueError(f"{paths[0]} and {path} do not match: {error}") from None
    assert total is not None
    return total


def read_metrics(paths: Sequence[Path]) -> tuple[Ledger, Json]:
    """The ledger, and the entries of its report that are not a run's."""
    total = _merged(paths)
    suite = total if isinstance(total, MetricCollection) else MetricCollection(dict(total.members))
    task, rows, known = task_of(suite)
    invalid = max(metric.invalid for metric in suite.members.values())
    sha256, *others = total.provenance().models or [None]
    model = {
        "name": "Saved metrics",
        "sha256": None if others else sha256,
        "metrics_provider": None,
        "batch_size": None,
    }
    members = [] if rows.keys is None else [np.stack([rows.keys] * 2, 1)]
    sums = Sums(Groups(rows.blocks, 1, members), totals=rows.totals)
    ledger = Ledger(
        {"models": [{"provider": None, "preprocessing": []}]},
        [model],
        software_versions(),
        [Book(task, [suite], None, {}, readings={tuple(task.scores): sums})],
        np.zeros((1, 1), np.int64),
        notes=[f"{invalid:,} bad samples were dropped on the devices, and are in no figure."] * (invalid > 0),
    )
    data = {"sources": [str(path) for path in paths], "complete": None}
    return ledger, known | {"invalid": invalid, "data": data, "sample_lists": {}}
