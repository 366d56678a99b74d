"""The charts of the HTML report, as JSON that the page draws with no knowledge of tasks.

A chart has a `title`, and any of:
    x, y: Each axis's `label` and `range`.
    series: Points `[x, y]` by role: "model", or "baseline" and "candidate".
    marks: "line" or "points".
    size: What a point's third value is. It sets the point's area. Without `size`, a third value is a name.
    guide: "diagonal" for the line y = x, "zero" for y = 0.
    note: A sentence under the chart. Where there are no points, it stands alone and says why.
    classes: In place of `series` and `note`, those two for each class of the report, in its order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.tasks.classification.rows import ratios

Chart = dict[str, Any]
Points = list[list[float]]

_NO_CURVES = (
    "No curves were kept. They need scores and labels; for masks of three classes or more, and past 2,048 "
    "classes, they also need --curves, since they are slow there."
)


def _axes(across: str, up: str, x: tuple[float, float] = (0, 1), y: tuple[float, float] = (0, 1)) -> Chart:
    return {"x": {"label": across, "range": list(x)}, "y": {"label": up, "range": list(y)}}


def _finite(points: Array) -> Array:
    kept: Array = points[np.isfinite(points).all(axis=1)]
    return kept


def _thinned(across: Array, up: Array, most: int) -> Points:
    """Points spaced evenly along a curve, each with the one before it, so that steps stay steps."""
    points = _finite(np.stack([across, up], axis=1))
    if len(points) > most:
        length = np.abs(np.diff(points, axis=0, prepend=points[:1])).sum(axis=1).cumsum()
        picks = np.searchsorted(length, np.linspace(0, length[-1], most // 2))
        points = points[np.unique(np.concatenate([picks, picks - 1, [len(points)]]).clip(0, len(points) - 1))]
    thinned: Points = points.round(3).tolist()
    return thinned if len(thinned) > 1 else []


def _curves(curves: Mapping[str, tuple[Any, Any]], undefined: str) -> Chart:
    """From each role's x and y: an array each for one curve, or lists of them for a curve a class."""

    def view(at: Any, most: int) -> Chart:
        series = {role: _thinned(x[at], y[at], most) for role, (x, y) in curves.items()}
        return {"series": series, "note": "" if any(series.values()) else undefined}

    across, _ = next(iter(curves.values()))
    if np.ndim(across[0]) == 0:
        return {"marks": "line", **view(..., 200)}
    return {
        "marks": "line",
        "classes": [view(at, 200 if len(across) <= 50 else 40) for at in range(len(across))],
    }


def _reliability(task: str, bins: Mapping[str, Array]) -> Chart:
    """From each role's [3, bins]: the mean confidence, the share that came true, and the bin's share."""
    series = {
        role: [[round(x, 3), round(y, 3), float(f"{size:.3g}")] for x, y, size in _finite(each.T).tolist()]
        for role, each in bins.items()
    }
    largest = max((size for points in series.values() for *_, size in points), default=0)
    note = f"A point's area grows with its bin. The largest holds {largest:.0%} of the predictions."
    if task == "binary":  # the bins are of the positive class's probability, not of the top class's
        chart = {"title": "Reliability", **_axes("probability of positive", "share of positives")}
    else:
        chart = {"title": "Reliability, over all classes", **_axes("confidence", "share right")}
    marks = {"marks": "points", "size": "share of the predictions", "guide": "diagonal"}
    return chart | marks | {"series": series, "note": note if largest else "No prediction was counted."}


def classification_charts(task: str, suites: Mapping[str, MetricCollection]) -> list[Chart]:
    """ROC, precision against recall, and reliability, from the members "_roc", "_pr" and "_reliability"."""

    def members(key: str) -> dict[str, Any]:
        return {role: suite[key] for role, suite in suites.items() if key in suite.members}

    charts = []
    if roc := {role: metric.compute()[:2] for role, metric in members("_roc").items()}:
        curves = _curves(roc, "There is no curve: it takes samples both with this label and without it.")
        axes = _axes("false positive rate", "true positive rate")
        charts.append({"title": "ROC", "guide": "diagonal", **axes, **curves})
    if pr := {role: metric.compute()[1::-1] for role, metric in members("_pr").items()}:
        curves = _curves(pr, "There is no curve: no sample has this label.")
        charts.append({"title": "Precision and recall", **_axes("recall", "precision"), **curves})
    if bins := {role: metric.reliability() for role, metric in members("_reliability").items()}:
        charts.append(_reliability(task, bins))
    return charts or [{"title": "Curves", "note": _NO_CURVES}]


def _range(values: Array) -> tuple[float, float]:
    """With a margin, so that no point lies on the edge and equal values still span an axis."""
    low, high = float(values.min()), float(values.max())
    margin = max((high - low) / 20, 1e-9 * abs(high)) if high > low else abs(high) / 20 or 1
    return low - margin, high + margin


def regression_charts(points: Mapping[str, Array], total: int) -> list[Chart]:
    """From each role's [N, 2], true and predicted, which are a uniform sample of `total` values."""
    pairs = {role: _finite(np.asarray(each, np.float64).reshape(-1, 2)) for role, each in points.items()}
    if not (shown := max(map(len, pairs.values()), default=0)):
        return [
            {"title": "Predicted against true", "note": "There are no true and predicted values to draw."}
        ]
    errors = {role: np.stack([each[:, 0], each[:, 1] - each[:, 0]], axis=1) for role, each in pairs.items()}
    both, (true, error) = _range(np.concatenate([*pairs.values()])), np.concatenate([*errors.values()]).T
    note = f"A uniform sample of {shown:,} of the {total:,} values." if shown < total else ""

    def chart(title: str, guide: str, axes: Chart, series: Mapping[str, Array]) -> Chart:
        brief = {role: np.char.mod("%.9g", each).astype(float).tolist() for role, each in series.items()}
        return {"title": title, "marks": "points", "guide": guide, "series": brief, "note": note, **axes}

    around_zero = _range(np.concatenate([error, -error]))
    return [
        chart("Predicted against true", "diagonal", _axes("true", "predicted", both, both), pairs),
        chart("Residuals", "zero", _axes("true", "predicted less true", _range(true), around_zero), errors),
    ]


def detection_charts(
    metrics: Mapping[str, Any], classes: Sequence[str], thresholds: Array, counts: Mapping[str, Array | None]
) -> list[Chart]:
    """From each role's mean average precision, and its `[thresholds, 4]` outcomes if there are any."""
    curves = {}
    for role, metric in metrics.items():
        detailed = replace(metric, extended_summary=True, classes=classes or None)
        detailed.restore(metric.snapshot())
        precision = detailed.compute()["precision"][metric.matches.reference, :, :, 0].T
        recall = np.broadcast_to(metric.recalls, precision.shape)
        curves[role] = (
            (recall, precision) if metric.average == "macro" and classes else (recall[0], precision[0])
        )
    least = metric.matches.thresholds[metric.matches.reference]
    title = f"Precision and recall at an overlap of {least:g}"
    none = "There is no curve: no image holds such an object."
    charts = [{"title": title, **_axes("recall", "precision"), **_curves(curves, none)}]
    shown = (thresholds >= 0) & (thresholds <= 1)
    found = {role: each[None, shown] for role, each in counts.items() if each is not None}
    if found and shown.sum() > 1:
        lines = {
            role: (thresholds[shown], ratios(("f1",), False, None, each)["f1"][0])
            for role, each in found.items()
        }
        charts.append(
            {"title": "F1 by threshold", **_axes("score", "F1"), **_curves(lines, "Nothing was counted.")}
        )
    return charts


def profile_charts(counts: Mapping[str, Mapping[str, Array]]) -> list[Chart]:
    """From each role's histograms: cumulative shares, which show a shift whatever the cells' widths."""
    from graphmetrics.statistics.profile import CONFIDENCE_EDGES, VALUE_EDGES

    edges = {"confidence": np.array(CONFIDENCE_EDGES), "values": np.append(VALUE_EDGES, VALUE_EDGES[-1])}
    first = next(iter(counts.values()))
    charts = [_class_shares(counts)] if len(counts) == 2 and "classes" in first else []
    for name in (name for name in ("confidence", "objects", "values") if name in first):
        ends = edges.get(name, np.arange(len(first[name])))
        rows = np.stack([each[name].reshape(-1, len(ends)) for each in counts.values()], 1)
        for at, part in enumerate(rows):
            if not (used := np.flatnonzero(part.any(0))).size:
                continue
            shown = slice(max(used[0] - 1, 0), max(used[-1] + 1, 2))
            below = (part.cumsum(1) / np.maximum(part.sum(1, keepdims=True), 1)).round(4)
            series = {
                role: np.stack([ends, each], 1)[shown].tolist()
                for role, each in zip(counts, below, strict=True)
            }
            axes = _axes(name, "share up to there", ends[shown][[0, -1]].tolist())
            title = name.replace("objects", "objects a frame").capitalize()
            title += f" of output {at}" * (len(rows) > 1)
            charts.append({"title": title, "marks": "line", "series": series, "note": "", **axes})
    return charts


def _class_shares(counts: Mapping[str, Mapping[str, Array]]) -> Chart:
    points = np.stack([each["classes"] / max(each["classes"].sum(), 1) for each in counts.values()], 1)
    span, (across, up) = (0, float(points.max()) * 1.05 or 1), (f"share in the {role}" for role in counts)
    series, axes = {"fleet": np.unique(points.round(4), axis=0).tolist()}, _axes(across, up, span, span)
    return {"title": "Classes", "marks": "points", "guide": "diagonal", "series": series, "note": "", **axes}
