"""The quick routes of streaks of small batches and of large batches give what the plain route gives."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import graphmetrics as gm
from graphmetrics.accumulator import cpu
from graphmetrics.statistics.edges import even_grid

LONG = cpu.STREAK + 5


def suite():
    options = {"task": "multilabel", "num_labels": 3}
    return gm.MetricCollection(
        [gm.F1Score(**options), gm.AUROC(**options, thresholds=50), gm.LogLoss(**options)]
    )


def assert_same_state(first, second):
    first, second = first.state(), second.state()
    assert first.keys() == second.keys()
    for name, array in first.items():
        np.testing.assert_allclose(array, second[name], rtol=1e-12, atol=0, err_msg=name)


def in_small_batches(metric, *batch):
    """Each is under the size of a large one, and none has the shape of the last."""
    ends = np.cumsum(np.resize([1, 2], len(batch[0])) + 4000 // batch[0][0].size)
    for part in zip(*(np.split(each, ends[ends < len(each)]) for each in batch), strict=True):
        metric.update(*part)
    return metric


@pytest.mark.parametrize("dtypes", [("f4", "i8"), ("f2", "?"), ("f8", "f4"), (">f4", "u1")])
@pytest.mark.parametrize("first_logits", [None, 0, LONG + 7])
def test_a_streak_counts_as_one_batch_though_its_arrays_are_reused(dtypes, first_logits):
    random, streamed, whole = np.random.default_rng(0), suite(), suite()
    preds, target = random.random((600, 5, 3)), random.integers(0, 2, (600, 5, 3))
    if first_logits is not None:
        preds[first_logits:] = 8 * preds[first_logits:] - 4
    given = preds.astype(dtypes[0]), target.astype(dtypes[1])
    reused = [np.empty((5, 3), dtype, order="F") for dtype in dtypes]
    for reused[0][:], reused[1][:] in zip(*given, strict=True):
        streamed.update(*reused)
    whole.update(*(each.reshape(-1, 3) for each in given))
    assert_same_state(streamed, whole)


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [([0.1, np.nan], [0, 1], "NaN"), ([0.1, 0.9], [0, 2], "holds 2"), ([0.1, 0.9], [-1, 1], "holds -1")],
)
def test_a_bad_batch_in_a_streak_is_refused_at_once(preds, target, message):
    metric = gm.StatScores(task="binary")
    for _ in range(2):
        for _ in range(LONG):
            metric.update(torch.tensor([0.2, 0.7]), torch.tensor([0, 1]))
        with pytest.raises(ValueError, match=message):
            metric.update(torch.tensor(preds), torch.tensor(target))
    assert metric.compute().tolist() == [2 * LONG, 0, 2 * LONG, 0, 2 * LONG]


def test_every_use_of_a_metric_sees_its_whole_streak():
    def fed():
        metric = gm.StatScores(task="binary")
        for _ in range(LONG):
            metric.update([0.7], [1])
        return metric

    merged, weighted, collected, emptied = fed(), fed(), gm.MetricCollection({"hits": fed()}), fed()
    merged.merge(fed())
    weighted.update([0.7], [1], [0.5])
    collected.update([0.7], [1])
    emptied.reset()
    emptied.update([0.7], [1])
    metrics = pickle.loads(pickle.dumps(fed())), merged, weighted, collected["hits"], emptied
    assert [each.compute()[0] for each in metrics] == [LONG, 2 * LONG, LONG + 0.5, LONG + 1, 1]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(12_000,), (4000, 3), (300, 40)])
@pytest.mark.parametrize("thresholds", [2, 3, 11, 90, [0.5], [0.1, 0.6, 0.62, 0.7], [0.0, 0.55, 1.0]])
def test_both_scales_of_a_large_batch_are_counted_exactly_at_every_edge(thresholds, shape, weighted):
    grid = np.array(even_grid(thresholds) if isinstance(thresholds, int) else thresholds)
    inner = grid[(grid >= 0.5) & (grid < 0.73)]
    edges = np.float32([0, 1, *grid, *np.log(inner / (1 - inner))])
    near = np.concatenate([edges, np.nextafter(edges, np.float32(2)), np.nextafter(edges, np.float32(-1))])
    random = np.random.default_rng(1)
    batch = [random.choice(np.float32([*near, -9e-7, 1 + 9e-7]), shape), random.integers(0, 2, shape)]
    batch += [random.integers(0, 4, shape[0])] * weighted
    task = {"task": "multilabel", "num_labels": shape[1]} if shape[1:] else {"task": "binary"}

    def make():
        return gm.MetricCollection([gm.AUROC(**task, thresholds=thresholds), gm.Accuracy(**task)])

    for low in -1, 0.001:
        batch[0], large = batch[0].clip(low), make()
        large.update(*batch)
        assert_same_state(large, in_small_batches(make(), *batch))


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.6, 0.9, 1.0])
@pytest.mark.parametrize("ignore_index", [None, 0])
@pytest.mark.parametrize("labels", [3, 1100])
def test_both_scales_of_a_large_batch_are_counted_at_any_threshold(threshold, ignore_index, labels):
    random, shape = np.random.default_rng(3), (20_000 // labels, labels)
    batch = random.integers(0, 9, shape) / 8, random.integers(0, 2, shape)
    options = {
        "task": "multilabel",
        "num_labels": labels,
        "threshold": threshold,
        "ignore_index": ignore_index,
    }
    large = gm.Accuracy(**options)
    large.update(*batch)
    assert_same_state(large, in_small_batches(gm.Accuracy(**options), *batch))


@pytest.mark.parametrize("right", [0.0, 0.5, 1.0])
def test_top_k_of_a_large_batch_with_any_share_of_misses(right):
    random = np.random.default_rng(2)
    scores = random.integers(0, 20, (200, 130)).astype("f4")
    order = np.argsort(-scores, 1, kind="stable")
    ranks = np.where(random.random(200) < right, 0, random.integers(1, 9, 200))
    metric = gm.Accuracy(task="multiclass", num_classes=130, top_k=4, average="micro")
    metric.update(scores, order[np.arange(200), ranks])
    assert metric.compute() == np.mean(ranks < 4)


@pytest.mark.parametrize("count", [40, 131, 1000, 1009])
@pytest.mark.parametrize("top_k", [2, 5])
def test_top_k_of_a_large_batch_where_the_last_block_repeats_the_leader(count, top_k):
    random = np.random.default_rng(count)
    scores, ranks = random.random((400, count), "f4"), np.arange(400) % 12
    scores[:, 0] = 2
    metric = gm.Accuracy(task="multiclass", num_classes=count, top_k=top_k, average="micro")
    metric.update(scores, np.argsort(-scores, 1, kind="stable")[np.arange(400), ranks])
    assert metric.compute() == np.mean(ranks < top_k)


def test_a_large_batch_keeps_a_light_sample_beside_heavy_ones():
    preds, target, weight = np.ones(130_000, "f4"), np.ones(130_000, int), np.full(130_000, 0.1)
    preds[7], weight[7] = 0, 1e-20
    metric = gm.StatScores(task="binary")
    metric.update(preds, target, weight)
    np.testing.assert_allclose(metric.compute()[:4], [12_999.9, 0, 0, 1e-20], rtol=1e-12)


@pytest.mark.parametrize("kind", [gm.AUROC, gm.AveragePrecision])
def test_areas_in_runs_of_labels_are_those_of_each_label(kind):
    random = np.random.default_rng(4)
    preds = random.integers(1, 16, (60, 200)) / 16
    target = random.random(preds.shape) < preds * np.linspace(0.5, 1, 200)
    metric = kind(task="multilabel", num_labels=200, average="weighted")
    metric.update(preds, target)
    oracle = roc_auc_score if kind is gm.AUROC else average_precision_score
    assert metric.compute() == pytest.approx(oracle(target, preds, average="weighted"), rel=1e-12)


@pytest.mark.parametrize(("size", "batches"), [(10_000, 1), (100, LONG)])
def test_finite_values_count_though_their_sum_overflows(size, batches):
    metric, huge = gm.MeanAbsoluteError(), np.full(size, 2.0**126, "f4")
    for _ in range(batches):
        metric.update(huge, -huge)
    with pytest.raises(ValueError, match="finite"):
        metric.update(huge, np.where(np.arange(size) == 7, np.float32("inf"), huge))
    assert metric.compute() == 2.0**127
