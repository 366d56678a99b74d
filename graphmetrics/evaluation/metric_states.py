"""A report from the states that metrics and device hosts save: totals, which allow no intervals."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.accumulator.locks import REGROUPING
from graphmetrics.data.columns import Array
from graphmetrics.evaluation import gates, suites
from graphmetrics.evaluation.ledger import Json, software_versions
from graphmetrics.evaluation.report import Report, assemble
from graphmetrics.evaluation.summary import FORMAT, LOW_SUPPORT, right_of
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.metrics.decisions import ConfusionMatrix, DecisionMetric
from graphmetrics.metrics.loading import load
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.metrics.ratios import StatScores
from graphmetrics.metrics.samples import FN, RATIOS, TP, ratios
from graphmetrics.statistics.reading import Reading

_SHARED = ("task", "num_classes", "num_labels", "ignore_index", "threshold", "scores", "class_axis")


def _merged(paths: Sequence[Path]) -> Measure:
    total: Measure | None = None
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
        if total is None:
            total = measure
            continue
        try:
            total.merge(measure)
        except ValueError as error:
            raise ValueError(f"{paths[0]} and {path} do not match: {error}") from None
    assert total is not None
    return total


def _read_as(metric: Metric) -> Iterator[tuple[str, object, str]]:
    statistic, given = metric.statistic, "the state's options"
    if not isinstance(reading := statistic.inputs, Reading):
        yield "task", "custom", given
        return
    yield "task", "regression" if reading.target == "real" else reading.task, given
    if reading.target == "real":
        return
    if reading.task != "binary" and (reading.task, reading.scores) != ("multiclass", "labels"):
        yield "class axis", reading.class_axis, given
    if statistic.undecided:
        kind, evidence = statistic.kind_of(metric.snapshot())
        yield "scores", kind or "a ranking", evidence
    elif reading.scores != "auto":
        yield "scores", "probabilities" if reading.scores == "checked" else reading.scores, given
    if isinstance(metric, DecisionMetric) and reading.task != "multiclass":
        yield "threshold", metric.threshold, given


def _all_read_as(metrics: Sequence[Metric]) -> list[tuple[str, str, str]]:
    found = [
        *dict.fromkeys((what, str(value), why) for each in metrics for what, value, why in _read_as(each))
    ]
    missing = dict.fromkeys(("class axis", "scores", "threshold"), ("none", "these metrics need none"))
    missing |= {
        "pairing": ("row by row", "each batch held both"),
        "size scored at": ("the target's", "each batch held both"),
    }
    return found + [(what, *rest) for what, rest in missing.items() if all(what != each[0] for each in found)]


def _counts(metric: Any) -> Array | None:
    """[classes, 4] from a metric that counts top-1 decisions; None from any other."""
    if not isinstance(metric, DecisionMetric):
        return None
    reader = StatScores(**{name: getattr(metric, name) for name in _SHARED}, average="none")
    if reader.statistic == metric.statistic:
        with REGROUPING:
            reader.restore(metric.snapshot())
        return suites.counts_in(reader)
    if isinstance(metric, ConfusionMatrix):
        matrix = metric.snapshot()["counts"]
        right, predicted, labelled = matrix.diagonal(), matrix.sum(0), matrix.sum(1)
        return np.stack(
            [right, predicted - right, labelled - right, matrix.sum() - predicted - labelled + right], 1
        )
    return None


def _from_counts(metric: ClassifierMetric, counts: Array, extra: dict[str, list[float]]) -> Json:
    task, names = str(metric.task), list(metric.classes or map(str, range(len(counts))))
    names = [f"not {names[0]}", *names] if len(names) < len(counts) else names
    left_out = metric.ignore_index if task == "multiclass" else None
    means, each = (ratios(counts[None], task, left_out, means=means) for means in (True, False))
    columns = {name: values[0].tolist() for name, values in each.items()}
    columns |= {name: values for name, values in extra.items() if len(values) == len(names)}
    support = (counts[:, TP] + counts[:, FN]).tolist()
    right, counted = right_of(counts, task)
    positive = {name: columns[name][1] for name in RATIOS if task == "binary"}
    return {
        "samples": counted // len(counts) if task == "multilabel" else counted,
        "correct": right,
        "counted": counted,
        "metrics": {name: float(values[0]) for name, values in means.items()} | positive,
        "classes": [
            {"name": name, "support": support[at], **{key: values[at] for key, values in columns.items()}}
            | {"intervals": {}, "low_support": support[at] < LOW_SUPPORT and at != left_out}
            for at, name in enumerate(names)
        ],
    }


def report_on_metrics(paths: Sequence[Path], checks: Sequence[gates.Gate], min_support: int) -> Report:
    total = _merged(paths)
    members: list[Any] = list(total.members.values())
    values, invalid = suites.values(total), max(metric.invalid for metric in members)
    sha256, *others = total.provenance().models or [None]
    unknown = dict.fromkeys(("provider", "metrics_provider", "batch_size", "latency_ms"))
    report: Json = {
        "format": FORMAT,
        "task": next((metric.task for metric in members if isinstance(metric, ClassifierMetric)), None),
        "samples": None,
        "output": "metrics",
        "dense": False,
        "model": {
            "name": "Saved metrics",
            "sha256": None if others else sha256,
            "preprocessing": [],
            **unknown,
        },
        "metrics": {},
        "intervals": {},
        "classes": [],
        "correct": 0,
        "counted": 0,
        "invalid": invalid,
        "slices": {},
        "read_as": [
            {"what": what, "value": value, "evidence": evidence}
            for what, value, evidence in _all_read_as(members)
        ],
        "warnings": [f"{invalid:,} bad samples were dropped on the devices, and are in no figure."]
        * (invalid > 0),
        **values.others,
    }
    for metric in members:
        if (counts := _counts(metric)) is not None:
            report |= _from_counts(metric, counts, values.of_classes)
            break
    report["metrics"] |= values.scalars
    rows = report["classes"]
    columns = [name for name in (*RATIOS, *values.of_classes) if rows and name in rows[0]]
    lower = suites.figures(total).lower_is_better
    offer = gates.Offer("metrics", list(report["metrics"]), columns, (), [row["name"] for row in rows], lower)
    verdicts = gates.judge(checks, [offer], {"metrics": report}, min_support)
    data = {"sources": [str(path) for path in paths], "complete": None}
    return Report(assemble({"metrics": report}, verdicts, data, software_versions(), []))
