"""The named metrics that run beside the counts: the report's own, and those that the user asks for."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.plan import Plan
from graphmetrics.metrics.areas import AUROC
from graphmetrics.metrics.catalogue import create, from_config
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.metrics.regression import RegressionMetric, VectorMetric
from graphmetrics.runtime.session import CPU_PROVIDER, Device
from graphmetrics.statistics.counts import Decisions
from graphmetrics.tasks.options import HeadOptions

# The confusion matrix and the curves take memory in proportion to the square of this, or near it.
MOST_CURVE_CLASSES = 2048

# Sums of floats agree to this many digits in any order, so further ones would only differ between reruns.
_DIGITS = 12


def as_objects(metrics: Any) -> Measure | None:
    """The user's metric objects as one; None for a configuration's list."""
    if isinstance(metrics, Measure):
        return metrics
    listed = (
        metrics.values()
        if isinstance(metrics, Mapping)
        else metrics
        if isinstance(metrics, list | tuple)
        else ()
    )
    return MetricCollection(metrics) if any(isinstance(each, Metric) for each in listed) else None


def asked_of(options: HeadOptions) -> dict[str, Any]:
    """What the user's metrics say about their output, where its own options are silent."""
    if not options.metrics:
        return {}
    metrics = list((as_objects(options.metrics) or from_config(options.metrics)).members.values())
    if all(isinstance(metric, RegressionMetric | VectorMetric) for metric in metrics):
        return {"task": options.task or "regression"}
    classifiers = [metric for metric in metrics if isinstance(metric, ClassifierMetric)]
    tasks = {metric.task for metric in classifiers} - {None}
    voids = {metric.ignore_index for metric in classifiers}
    found = {"task": tasks.pop()} if len(tasks) == 1 and options.task is None else {}
    return found | ({"ignore_index": voids.pop()} if len(voids) == 1 and options.ignore_index is None else {})


def _adopt(metrics: Measure, plan: Plan, scores: str) -> None:
    if plan.classes:
        count = 1 if plan.task == "binary" else len(plan.classes)
        metrics.adopt(count=count, names=plan.classes, scores=scores, task=plan.task)


def device_options(device: Device) -> dict[str, Any]:
    return {
        "provider": device.provider,
        "provider_options": device.provider_options,
        "threads": device.threads,
    }


def make_suite(plan: Plan, scores: str, asked: Any, device: Device) -> MetricCollection | None:
    """For one model. The report draws on members whose keys start with "_", and does not list them."""
    if not plan.labelled:
        return None
    count, ranked = len(plan.classes), scores != "labels"
    wanted: dict[str, tuple[str, dict[str, Any]]] = {}
    if plan.task == "regression":
        wanted = {"mae": ("MeanAbsoluteError", {}), "rmse": ("MeanSquaredError", {"squared": False})}
        wanted["r2"] = "R2Score", {}
    elif plan.task != "multilabel" and count <= MOST_CURVE_CLASSES:
        wanted["_confusion"] = "ConfusionMatrix", {}
    if ranked and plan.task == "multiclass" and count > 5 and not plan.dense:
        wanted["top5_accuracy"] = "Accuracy", {"top_k": 5}
    if ranked and plan.curves:
        wanted |= {"auroc": ("AUROC", {}), "average_precision": ("AveragePrecision", {})}
        wanted |= {"_roc": ("ROC", {}), "_pr": ("PrecisionRecallCurve", {})}
        if plan.task != "multilabel":
            wanted |= dict.fromkeys(("ece", "_reliability"), ("CalibrationError", {}))
    if plan.classes and not device.is_cpu:
        wanted["_counts"] = "StatScores", {"average": "none"}
    defaults = device_options(device)
    if plan.classes:
        defaults |= {"task": plan.task, "ignore_index": plan.ignored, "threshold": plan.threshold}
    members = {key: create(name, options, **defaults) for key, (name, options) in wanted.items()}
    for metric in members.values():
        _adopt(metric, plan, scores)
    if asked:
        own = as_objects(asked) or from_config(asked, **defaults)
        _adopt(own, plan, scores)
        own = copy.deepcopy(own)
        own.reset()
        members |= own.members
    return MetricCollection(members) if members else None


def needs_kind(suite: MetricCollection | None) -> bool:
    return suite is not None and any(metric.statistic.undecided for metric in suite.members.values())


def by_needs(suite: MetricCollection | None) -> dict[str, MetricCollection]:
    """The members that need only each pixel's "top class", its scores in any "strip", or a whole "image"."""
    groups: dict[str, dict[str, Metric]] = {}
    for key, metric in suite.members.items() if suite else ():
        statistic = metric.statistic
        top = isinstance(statistic, Decisions) and statistic.multiclass and statistic.top_k == 1
        groups.setdefault("top class" if top else "strip" if statistic.pointwise else "image", {})[key] = (
            metric
        )
    return {needs: MetricCollection(members) for needs, members in groups.items()}


def hand_back(asked: Any, suite: MetricCollection | None) -> None:
    """Adds a run's samples to the metric objects that the user gave."""
    if suite is not None and (own := as_objects(asked)) is not None:
        for key, metric in own.members.items():
            metric.merge(suite[key])


def where_counted(suites: Sequence[MetricCollection | None]) -> str:
    """Which provider really counted which metrics."""
    places: dict[str, list[str]] = {}
    for key, placement in (entry for suite in suites if suite for entry in suite.placement().items()):
        partly = f" with {', '.join(placement.cpu_operators)} on the CPU" if placement.cpu_operators else ""
        ran = [placement.provider + partly] * (placement.batches != 0)
        for place in ran + [f"{CPU_PROVIDER} ({reason})" for reason in placement.on_cpu]:
            places.setdefault(place, []).append(key.lstrip("_"))
    if places.keys() <= {CPU_PROVIDER}:
        return CPU_PROVIDER
    places.setdefault(CPU_PROVIDER, []).append("intervals")
    return "; ".join(f"{place}: {', '.join(dict.fromkeys(keys))}" for place, keys in places.items())


def counts_in(statistics: Metric) -> Array:
    """[classes, 4] from a `StatScores`: tp, fp, fn and tn. A binary task gains its negative class."""
    counts: Array = np.reshape(statistics.compute(), (-1, 5))[:, [0, 1, 3, 2]]
    return np.concatenate([counts[:, ::-1], counts]) if len(counts) == 1 else counts


def require_same_counts(suite: MetricCollection | None, counts: Array) -> None:
    """Each sample's outcome is found on the CPU, and the totals must be those that the provider counted."""
    if suite and "_counts" in suite.members and not np.array_equal(counts_in(suite["_counts"]), counts):
        raise ValueError("the provider's counts differ from the CPU's; run `graphmetrics doctor` on it")


def require_ignoring(suite: MetricCollection | None) -> None:
    for key, metric in suite.members.items() if suite else ():
        if not isinstance(metric, ClassifierMetric):
            raise ValueError(
                f"it has ignored labels, which the metric {key} cannot leave out; choose another metric"
            )


def make_closeness(plan: Plan) -> MetricCollection | None:
    """Of the candidate's raw output to the baseline's, where the two are on one scale."""
    if not plan.compares or "labels" in plan.scores or set(plan.scores) == {"logits", "probabilities"}:
        return None
    entries: list[dict[str, Any]] = [
        {"alias": "snr_db", "name": "SignalNoiseRatio"},
        {"alias": "cosine_similarity", "name": "CosineSimilarity", "params": {"reduction": "mean"}},
        {"alias": "max_error", "name": "MaxError"},
    ]
    return from_config(entries)


@dataclass
class Figures:
    """The keys that a suite will give values for."""

    scalars: list[str] = field(default_factory=list)
    of_classes: list[str] = field(default_factory=list)
    lower_is_better: list[str] = field(default_factory=list)


def figures(suite: Measure | None) -> Figures:
    members = {} if suite is None else suite.members
    ranked = {key: m for key, m in members.items() if key[:1] != "_" and m.higher_is_better is not None}
    several = {key: m for key, m in ranked.items() if isinstance(m, ClassifierMetric) and m.task != "binary"}
    return Figures(
        list(ranked),
        [key for key, metric in several.items() if getattr(metric, "average", None) == "none"],
        [key for key, metric in ranked.items() if not metric.higher_is_better],
    )


@dataclass
class Values:
    scalars: dict[str, float] = field(default_factory=dict)
    of_classes: dict[str, list[float]] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)  # further entries of the report


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return float(f"{value:.{_DIGITS}g}") if np.ndim(value) == 0 else np.asarray(value).tolist()


def values(suite: Measure | None) -> Values:
    """A number goes to `scalars`, as do a per-class metric's mean and an operating point's value."""
    found, details = Values(), {}
    for key, metric in suite.members.items() if suite else ():
        if key == "_confusion":
            found.others["confusion"] = sparse(metric.compute())
        if key[:1] == "_":
            continue
        result = metric.compute()
        plain = _plain(result)
        if isinstance(plain, float):
            found.scalars[key] = plain
        elif isinstance(result, tuple) and isinstance(plain, list) and isinstance(plain[0], float):
            found.scalars[key], details[key] = plain[:2]
            if isinstance(plain[1], dict):
                found.of_classes[key] = list(plain[1].values())
        else:
            details[key] = plain
        if key == "auroc" and isinstance(metric, AUROC):
            found.others["auroc_error_bound"] = _plain(metric.error_bound())
    found.others |= {"details": details} if details else {}
    return found


def sparse(matrix: Array) -> list[list[float]]:
    """[label, prediction, count] for each cell that is not empty."""
    rows, columns = np.nonzero(matrix)
    return [
        list(cell)
        for cell in zip(rows.tolist(), columns.tolist(), matrix[rows, columns].tolist(), strict=True)
    ]


def _thinned(across: Array, up: Array, most: int) -> list[list[float]]:
    """Points spaced evenly along a curve, each with the one before it, so that steps stay steps."""
    points = np.stack([across, up], axis=1)
    points = points[~np.isnan(points).any(axis=1)]
    if len(points) > most:
        length = np.abs(np.diff(points, axis=0, prepend=points[:1])).sum(axis=1).cumsum()
        picks = np.searchsorted(length, np.linspace(0, length[-1], most // 2))
        points = points[np.unique(np.concatenate([picks, picks - 1, [len(points)]]).clip(0, len(points) - 1))]
    thinned: list[list[float]] = points.round(3).tolist()
    return thinned


def curves(suite: MetricCollection | None) -> dict[str, Any] | None:
    """Points to draw: a list for each class under "roc" and "pr", and one under "reliability"."""
    members: Mapping[str, Any] = {} if suite is None else suite.members
    if "_roc" not in members:
        return None
    (fpr, tpr, _), (precision, recall, _) = members["_roc"].compute(), members["_pr"].compute()
    lines = {"roc": (fpr, tpr), "pr": (recall, precision)}
    pairs = {
        kind: list(zip(*xy, strict=True)) if isinstance(fpr, list) else [xy] for kind, xy in lines.items()
    }
    most = 200 if len(pairs["roc"]) <= 50 else 40
    found: dict[str, Any] = {kind: [_thinned(*line, most) for line in each] for kind, each in pairs.items()}
    if "_reliability" in members:
        confidence, accuracy, _ = members["_reliability"].reliability()
        found["reliability"] = _thinned(confidence, accuracy, most)
    return found
