"""Rows come from the update's own run, and their sums give each metric's value."""

from math import inf

import numpy as np
import pytest
from table import ROWS, C, flat

import graphmetrics as gm
from graphmetrics.accumulator import cpu
from graphmetrics.metrics.rows import RowCounter, blocks, decision_counts, from_rows
from graphmetrics.statistics.counts import Decisions
from graphmetrics.statistics.reading import Reading

SAMPLEWISE = {"aggregation_level": "samplewise"}


def suite(task, dense, **options):
    """Each metric with rows, in every form that reads them differently."""
    options |= {
        "task": task,
        **{"multiclass": {"num_classes": C}, "multilabel": {"num_labels": C}}.get(task, {}),
    }
    other = {"top_k": 2} if task == "multiclass" else {"threshold": 0.7}
    made = [
        kind(average=average, **options, **extra)
        for kind in (gm.Accuracy, gm.Specificity, gm.F1Score, gm.JaccardIndex)
        for average in ("micro", "macro", "weighted", "none")
        for extra in ({}, other)
    ]
    made += [kind(**options) for kind in (gm.MatthewsCorrCoef, gm.LogLoss, gm.BrierScore, gm.AUROC)]
    made += [gm.DiceScore(include_background=False, average="micro", **options, **other)]
    made += [gm.CohenKappa(**options)] if task != "multilabel" else []
    made += [gm.ExactMatch(**options)] if task != "binary" else []
    if dense == "whole":
        made += [
            k(average=a, **SAMPLEWISE, **options)
            for k in (gm.DiceScore, gm.MeanIoU)
            for a in ("macro", "none")
        ]
    elif dense:
        made = [metric for metric in made if metric.statistic.pointwise]
    return gm.MetricCollection({f"m{n}": metric for n, metric in enumerate(made)})


def assert_sums_give_values(metrics, names, batches, scale=""):
    for key, name in names.items():
        rows = np.concatenate([each.get(scale + name, each.get(name)) for each in batches])
        value, each = from_rows(metrics[key], np.stack([rows.sum(0), rows.sum(0)]))
        expected, figure = metrics[key].compute(), metrics[key].figure(key)
        assert (each is None) == (figure.axis is None)
        if each is not None and not isinstance(expected, tuple):
            expected = expected.mean(), expected
        found = value[1] if each is None else (value[1], each[1])
        np.testing.assert_allclose(flat(found), flat(expected), rtol=1e-9, err_msg=repr(metrics[key]))


@pytest.mark.parametrize("dense", [None, "strips", "whole"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("case", ["plain", "ignoring", "cut", "bulk"])
def test_summed_rows_give_the_value(task, dense, case, monkeypatch):
    rng, count = np.random.default_rng(0), 1 if task == "binary" else C
    ignored, logits = (
        (None, 2 if task == "multiclass" else -1)[case in ("ignoring", "cut")],
        case != "ignoring",
    )
    if case == "cut":
        monkeypatch.setattr(cpu, "PIECE", 4)
    metrics = suite(task, dense, ignore_index=ignored)
    decisions = Decisions(Reading(task, count, ignore_index=ignored))
    counter, batches = RowCounter(metrics, decisions, ranges=True), []
    inner = (7, 5) if dense else ()
    for size in (9000 // (35 if dense else 1), 3) if case == "bulk" else (21, 1, 6):
        shape = (size, *inner) if task == "binary" else (size, C, *inner)
        preds = rng.normal(0, 3, shape).astype("f4") if logits else rng.random(shape, "f4")
        target = rng.integers(0, C, (size, *inner)) if task == "multiclass" else rng.integers(0, 2, shape)
        if ignored == -1:
            target[rng.random(shape) < 0.2] = -1
        one_hot = task == "multiclass" and size in (3, 6)
        found = counter.update(preds, np.moveaxis(np.eye(C)[target], -1, 1) if one_hot else target)
        batches.append(found)
        scale = "" if task == "multiclass" else "logits." if logits else "probabilities."
        predicted = preds.argmax(1) if task == "multiclass" else preds > (0 if logits else 0.5)
        predicted = np.where(target == ignored, -1, predicted).reshape(size, -1)
        np.testing.assert_array_equal(found[scale + "predicted"], predicted)
        assert found["ignored"].tolist() == [(target == ignored).sum()]
        assert found["ranges"][0] == (target != ignored).sum() * (preds.size // target.size)
        assert bool(found["ranges"][5]) <= logits
        right = found[scale + "decisions"][:, -1, 0]
        last = 1 if task != "multiclass" else C - 1
        hits = ((predicted == last) & (target.reshape(size, -1) == last)).reshape(
            size, C if task == "multilabel" else 1, -1
        )
        np.testing.assert_array_equal(right, hits[:, -1].sum(1))
    names = blocks(metrics, decisions)
    assert [type(metrics[key]) for key in metrics if key not in names] == [gm.AUROC]
    assert (names["m0"], names["m2"], names["m1"], names["m9"]) == ("decisions", "decisions", "m1", "m1")
    assert batches[0].get("m1", batches[0].get("logits.m1")).shape[1:] == (1, 4)
    assert_sums_give_values(metrics, names, batches, "logits." if logits else "probabilities.")
    total = sum(each[scale + "decisions"].sum(0) for each in batches)
    np.testing.assert_array_equal(decision_counts(metrics["m0"]), total)
    assert decision_counts(metrics["m1"]) is None or task != "multiclass"


@pytest.mark.parametrize("shape", [(50, C), (3000, C), (9, C, 6)])
def test_summed_rows_give_the_value_of_a_regression(shape):
    made = [row.make() for row in ROWS if row.data == "real" and row.metric != "MaxError"]
    metrics = gm.MetricCollection(
        {f"m{n}": m for n, m in enumerate([*made, gm.R2Score(), gm.PearsonCorrCoef()])}
    )
    rng, counter = np.random.default_rng(0), RowCounter(metrics, None)
    batches = [counter.update(t + rng.normal(size=shape), t) for t in rng.normal(3, 2, (2, *shape))]
    assert blocks(metrics, None).keys() == metrics.members.keys()
    assert_sums_give_values(metrics, blocks(metrics, None), batches)


def test_sums_that_cancel_give_nan():
    metrics, target = (
        gm.MetricCollection({"r2": gm.R2Score()}),
        np.arange(20.0).reshape(10, 2) + np.array([0, 1e8]),
    )
    rows = RowCounter(metrics, None).update(target + 1, target)["r2"]
    assert np.isnan(from_rows(metrics["r2"], rows.sum(0)[None])[0]).all()


def test_a_bad_batch_is_refused_and_a_check_counts_nothing():
    metrics = gm.MetricCollection([gm.ConfusionMatrix(num_classes=3), gm.AUROC(num_classes=3)])
    counter = RowCounter(metrics, Decisions(Reading("multiclass", 3)))
    counter.check(np.eye(3), [0, 1, 2])
    for call in counter.check, counter.update:
        with pytest.raises(ValueError, match="target holds 3"):
            call(np.eye(3), [0, 1, 3])
        with pytest.raises(ValueError, match="needs preds with 3 scores"):
            call([0, 1, 2, 2], [0, 1, 2, 2])
    assert not any(metric.has_samples for metric in metrics.members.values())
    found = counter.update([[1.0, 1, 0], [0, 1, 0]], [1, 1])
    assert found["ties"].tolist() == [1]
    np.testing.assert_array_equal(
        decision_counts(metrics["MulticlassConfusionMatrix"]), found["decisions"].sum(0)
    )
    alone = RowCounter(None, Decisions(Reading("multiclass", 3))).update([[1.0, 1, 0], [0, 1, 0]], [1, 1])
    np.testing.assert_equal(alone, found)


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_a_figure_holds_the_value(row):
    metric = row.make()
    if (figure := metric.figure("name")) is None:
        assert row.metric in (
            "StatScores",
            "ConfusionMatrix",
            "ROC",
            "PrecisionRecallCurve",
            "ThresholdCounts",
        )
        return
    ranges = {
        **dict.fromkeys(("MatthewsCorrCoef", "CohenKappa", "PearsonCorrCoef", "CosineSimilarity"), (-1, 1)),
        **dict.fromkeys(("LogLoss", "MeanAbsoluteError", "MeanSquaredError", "MaxError"), (0, inf)),
        **dict.fromkeys(("CharErrorRate", "WordErrorRate"), (0, inf)),
        "KLDivergence": (0, inf),
        "Perplexity": (1, inf),
        "R2Score": (-inf, 1),
        "SignalNoiseRatio": (-inf, inf),
        "BrierScore": (0, 2 if row.task == "multiclass" else 1),
    }
    assert figure.range == ranges.get(row.metric, (0, 1))
    metric.update(*row.batch(0))
    values = flat(metric.compute())
    assert (figure.axis == "class") == (len(values) >= C)
    assert figure.range[0] <= values[0] <= figure.range[1]
