"""Small inputs of kinds that metric libraries have got wrong."""

import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
from safetensors.numpy import load, save
from sklearn.metrics import r2_score

import graphmetrics as gm
from graphmetrics.runtime.stored import describe


def value(metric, preds, target):
    metric.update(preds, target)
    return metric.compute()


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_logits_are_judged_for_the_whole_stream(order):
    preds, target, metric = [-2, 0.3, 0.9, 3], [0, 1, 1, 1], gm.Accuracy(task="binary")
    for index in order:
        metric.update([preds[index]], [target[index]])
    assert metric.compute() == 1


def test_merging_in_logits_rereads_the_whole_stream():
    first, second = gm.Accuracy(task="binary"), gm.Accuracy(task="binary")
    assert value(first, [0.3], [1]) == 0
    second.update([-2], [0])
    first.merge(second)
    assert first.compute() == 1


def test_a_probability_just_over_one():
    assert value(gm.Accuracy(task="binary"), [0.1, 0.2, 0.9, 1.0000001], [0, 0, 1, 1]) == 1


@pytest.mark.parametrize(
    "preds", [[20, 21, 22, 23], [0.001, 0.002, 0.003, 0.004], [-np.inf, 900, 901, np.inf]]
)
def test_large_logits_and_tiny_probabilities_stay_apart(preds):
    assert value(gm.AUROC(task="binary"), preds, [0, 0, 1, 1]) == 1


def test_multiclass_logits_do_not_saturate():
    preds = [[800, 0, -np.inf], [810, 0, 0], [820, 0, 0], [np.inf, 0, 0]]
    assert value(gm.AUROC(num_classes=3, average="none"), preds, [1, 1, 0, 0])[1]["MulticlassAUROC_0"] == 1


def test_a_score_on_an_edge():
    counts = value(gm.ThresholdCounts(thresholds=101), np.float32([0.3]), [1])
    assert (counts.tp[29], counts.tp[30]) == (1, 0)


@pytest.mark.parametrize("thresholds", [None, 2, 3, 200, [0.5]])
def test_scores_of_exactly_zero_and_one(thresholds):
    assert value(gm.AUROC(task="binary", thresholds=thresholds), [0.0, 1, 1, 1], [0, 0, 1, 1]) == 0.75


def test_confidence_one_is_in_the_top_bin():
    assert value(gm.CalibrationError(task="binary", n_bins=5), [0.9, 1.0], [1, 0]) == pytest.approx(0.45)


@pytest.mark.parametrize(("kind", "mean"), [(gm.F1Score, 11 / 15), (gm.JaccardIndex, 7 / 12)])
def test_absent_classes_stay_out_of_means(kind, mean):
    batch = [0, 1, 1, 1], [0, 0, 1, 1]
    assert value(kind(num_classes=4, average="macro"), *batch) == pytest.approx(mean)
    same, each = value(kind(num_classes=4, average="none"), *batch)
    assert same == pytest.approx(mean)
    assert np.isnan(list(each.values())).tolist() == [False, False, True, True]


@pytest.mark.parametrize(("kind", "mean"), [(gm.Recall, 0.75), (gm.Precision, 1), (gm.F1Score, 5 / 6)])
def test_an_ignored_class_is_predicted(kind, mean):
    metric = kind(num_classes=3, ignore_index=0, average="macro")
    assert value(metric, [1, 0, 1, 2, 2], [0, 1, 1, 2, 2]) == pytest.approx(mean)


def test_void_pixels():
    batch = [0, 1, 1, 0], [0, 1, 255, 1]
    assert value(gm.JaccardIndex(num_classes=2, ignore_index=255), *batch) == 0.5
    with pytest.raises(ValueError, match=r"holds 255.*ignore_index=255"):
        gm.JaccardIndex(num_classes=2).update(*batch)


def test_overlap_is_pooled_over_images():
    batch = [[1, 1, 1, 1], [0, 0, 0, 0]], [[1, 1, 1, 1], [1, 0, 0, 0]]
    assert value(gm.MeanIoU(num_classes=2), *batch) == pytest.approx(0.775)
    assert value(gm.DiceScore(num_classes=2), *batch) == pytest.approx(0.8730, abs=1e-4)


def test_a_class_with_no_positives():
    preds = [[0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.2, 0.7, 0.1], [0.1, 0.8, 0.1]]
    mean, each = value(gm.AUROC(num_classes=3, average="none"), preds, [0, 0, 1, 1])
    np.testing.assert_array_equal([mean, *each.values()], [1, 1, 1, np.nan])


@pytest.mark.parametrize("top_k", [1, 2, 3, 4])
def test_ties_go_to_the_lowest_index(top_k):
    metric = gm.Recall(num_classes=4, top_k=top_k, average="none")
    mean, each = value(metric, np.full((4, 4), 0.25), [0, 1, 2, 3])
    assert (mean, list(each.values())) == (top_k / 4, [1] * top_k + [0] * (4 - top_k))


@pytest.mark.parametrize("start", [2**24 + 1, 2**31 + 1, 2**53 + 1])
@pytest.mark.parametrize("task", [{"num_classes": 2}, {"task": "binary", "scores": "labels"}])
def test_counts_neither_stall_nor_wrap(start, task):
    metric = gm.ConfusionMatrix(**task)
    state = load(metric.to_bytes())
    state["0.counts"] = state["0.counts"] + start
    metric = gm.from_bytes(save(state, describe(metric.config())))
    assert value(metric, [1] * 10, [1] * 10).tolist() == [[start, start], [start, start + 10]]
    assert value(metric, [1] * 5000, [1] * 5000)[1, 1] == start + 5010


@pytest.mark.parametrize("options", [{"task": "binary"}, {"num_classes": 2}, {"num_classes": 50}], ids=str)
@pytest.mark.parametrize("batches", [1, 1000])
def test_a_million_equal_weights_do_not_drift(options, batches):
    metric, ones = gm.StatScores(**options), np.ones(1_000_000 // batches, int)
    for _ in range(batches):
        metric.update(ones, ones, 0.1)
    assert metric.compute()[0] == pytest.approx(100_000, rel=5e-13)


def test_one_batch_of_more_than_float32_can_count():
    ones = np.ones(2**24 + 3, np.uint8)
    assert value(gm.StatScores(task="binary"), ones, ones)[0] == 2**24 + 3


def test_no_stale_result_and_an_empty_batch():
    metric = gm.Accuracy(task="binary")
    assert value(metric, [1], [1]) == 1
    metric.reset()
    assert np.isnan(value(metric, [], []))
    assert value(metric, [1, 0], [1, 1]) == 0.5


@pytest.mark.parametrize("classes", [2, 100])
def test_no_count_is_lost_to_threads(classes):
    metric, ones = gm.ConfusionMatrix(num_classes=classes, threads=4), np.ones(2_000_000, np.int64)
    for run in range(1, 4):
        assert value(metric, ones, ones)[1, 1] == run * 2_000_000


def test_a_forked_process_has_threads_of_its_own():
    script = """
import os, numpy as np, graphmetrics as gm
metric, ones = gm.StatScores(task="binary", threads=2), np.ones(1_000_000)
metric.update(ones, ones)
child = os.fork()
metric.update(ones, ones)
assert metric.compute()[0] == 2_000_000
os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_updates_from_several_threads_lose_nothing():
    suite = gm.MetricCollection([gm.ConfusionMatrix(num_classes=2), gm.StatScores(num_classes=2)])

    def work(measure):
        for _ in range(300):
            measure.update([1, 1], [1, 1])

    threads = [threading.Thread(target=work, args=[m]) for m in (suite, suite, suite["MulticlassStatScores"])]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    matrix, scores = suite.compute().values()
    assert (matrix[1, 1], scores[0]) == (1200, 1800)


def test_nan_does_not_win_the_argmax():
    metric = gm.Accuracy(num_classes=3)
    for row in ([np.nan] * 3, [0.1, np.nan, 0.9]):
        with pytest.raises(ValueError, match="NaN"):
            metric.update([row], [0])
    assert np.isnan(metric.compute())
    assert value(metric, [[-np.inf, np.inf, 0]], [1]) == 1


def test_state_is_never_shared_by_coincidence():
    suite = gm.MetricCollection({str(t): gm.Accuracy(task="binary", threshold=t) for t in (0.5, 0.7)})
    suite.update([0.9, 0.1], [1, 0])
    assert value(suite, [0.6, 0.6], [1, 1]) == {"0.5": 1, "0.7": 0.5}


def test_moments_do_not_cancel():
    rng = np.random.default_rng(0)
    target = 1e8 + rng.normal(size=1000)
    preds = target + rng.normal(size=1000) / 2
    whole, streamed = value(gm.R2Score(), preds, target), gm.R2Score()
    for part in np.split(np.arange(1000), 250):
        streamed.update(preds[part], target[part])
    assert whole == pytest.approx(r2_score(target, preds), rel=1e-9)
    assert streamed.compute() == pytest.approx(whole, rel=1e-12)


def test_constant_values_have_no_correlation():
    constant, varied = np.full(7, 0.1), np.arange(7.0)
    assert np.isnan(value(gm.PearsonCorrCoef(), constant, varied))
    assert np.isnan(value(gm.R2Score(), [1.0], [2.0]))
    assert (value(gm.R2Score(), varied, constant), value(gm.R2Score(), constant, constant)) == (0, 1)
