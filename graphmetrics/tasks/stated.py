"""What metrics say of the task that they score, by their options and their state."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.decisions import DecisionMetric
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.metrics.regression import RegressionMetric, VectorMetric
from graphmetrics.metrics.rows import FN, TP, decision_counts
from graphmetrics.statistics.reading import Reading
from graphmetrics.tasks.classification.task import Classification
from graphmetrics.tasks.detection.task import of_saved_metric
from graphmetrics.tasks.rows import Json, Rows
from graphmetrics.tasks.task import Task


def implied_by(measure: Measure) -> dict[str, Any]:
    """The options of an output on which all these metrics agree."""
    metrics = list(measure.members.values())
    if all(isinstance(metric, RegressionMetric | VectorMetric) for metric in metrics):
        return {"task": "regression"}
    if all(hasattr(metric, "of_transcripts") for metric in metrics):
        return {"task": "ctc"}
    if kinds := {metric.iou_type for metric in metrics if hasattr(metric, "iou_type")}:
        return {"task": "detection"} | ({"iou_type": kinds.pop()} if len(kinds) == 1 else {})
    classifiers = [metric for metric in metrics if isinstance(metric, ClassifierMetric)]
    found: dict[str, set[Any]] = {
        "task": {each.task for each in classifiers} - {None},
        "ignore_index": {each.ignore_index for each in classifiers},
    }
    return {key: values.pop() for key, values in found.items() if len(values) == 1}


def task_of(suite: MetricCollection) -> tuple[Task, Rows, Json]:
    """For saved metrics: a task, all samples as one row, and what else a report can say of them."""
    members = list(suite.members.values())
    classifiers = [metric for metric in members if isinstance(metric, ClassifierMetric)]
    read_as = [{"what": what, "value": value, "evidence": why} for what, value, why in _all_read_as(members)]
    known = {"task": classifiers[0].task if classifiers else None, "samples": None, "read_as": read_as}
    fields: Json = {
        "output": "metrics",
        "scores": ["labels"],
        "dense": False,
        "labelled": True,
        "labelling": {},
    }
    if hasattr(members[0], "iou_type"):
        detection, rows = of_saved_metric(*next(iter(suite.members.items())), fields)
        return detection, rows, known | {"task": "detection"}
    for metric in classifiers:
        if (counts := decision_counts(metric)) is not None:
            names = list(metric.classes or map(str, range(len(counts))))
            names = [f"not {names[0]}", *names] if len(names) < len(counts) else names
            void = -1 if metric.ignore_index is None else metric.ignore_index
            task = Classification(str(metric.task), **fields, classes=names, ignored=void)
            support = counts[:, TP] + counts[:, FN]
            samples = int(support.sum() if task.exclusive else counts[0].sum())
            return (
                task,
                Rows({"0.decisions": counts[None]}, {"0.decisions.holders": support}),
                known | {"samples": samples},
            )
    return Task("metrics", **fields), Rows(), known


def _read_as(metric: Metric) -> Iterator[tuple[str, object, str]]:
    statistic, given = metric.statistic, "the state's options"
    if not isinstance(reading := statistic.inputs, Reading):
        other = "transcription" if hasattr(metric, "of_transcripts") else "custom"
        yield "task", "detection" if hasattr(metric, "iou_type") else other, given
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
