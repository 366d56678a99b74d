"""Fixed thresholds equal the direct comparison, and default buckets stay close to unbinned scores."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, logit
from sklearn.metrics import average_precision_score, roc_auc_score

import graphmetrics as gm

LISTS = [0.9, 0.0, 0.3, 0.3, 0.31, 1.0], [0.5], [-1e-7, 0.5, 1 + 1e-7]


def around(thresholds):
    return np.concatenate([thresholds, *(np.nextafter(thresholds, np.float32(end)) for end in (-1, 2))])


@pytest.mark.parametrize("epsilon", [False, True])
@pytest.mark.parametrize(
    "thresholds",
    [2, 3, 101, 200, 10_000, *LISTS],
    ids=str,
)
def test_counts_equal_the_direct_comparison_on_every_edge(thresholds, epsilon):
    metric = gm.ThresholdCounts(thresholds=thresholds, epsilon=epsilon)
    edges = metric.compute().thresholds
    scores = np.concatenate([around(edges), np.float32([-0.005, 1.005])])
    truth = np.random.default_rng(0).integers(0, 2, len(scores))
    metric.update(scores, truth * -3.5)
    counts, clipped = metric.compute(), scores.clip(0, 1)
    for above, rest, of in ((counts.tp, counts.fn, truth == 1), (counts.fp, counts.tn, truth == 0)):
        below = np.searchsorted(np.sort(clipped[of]), edges, "right")
        np.testing.assert_array_equal(above, of.sum() - below, strict=True)
        np.testing.assert_array_equal(rest, below, strict=True)


def test_the_grid_and_its_epsilon_ends():
    grid = gm.ThresholdCounts(thresholds=200, epsilon=True).compute().thresholds
    np.testing.assert_array_equal(grid, np.float32([-1e-7, *(i / 199 for i in range(1, 199)), 1 + 1e-7]))


@pytest.mark.parametrize("thresholds", [11, [0.0, 0.1, 0.5, 0.55, 1.0]], ids=str)
def test_a_curve_counts_a_score_on_a_threshold_as_positive(thresholds):
    edges = np.float32(thresholds if isinstance(thresholds, list) else np.arange(11) / 10)
    metric, scores = gm.ROC(task="binary", thresholds=thresholds), around(edges).clip(0, 1)
    metric.update(scores, np.ones(len(scores)))
    _, tpr, at = metric.compute()
    np.testing.assert_allclose(at, [np.inf, *edges[::-1]], rtol=1e-7)
    np.testing.assert_array_equal(tpr[1:], (scores >= edges[::-1, None]).mean(1))


def test_logits_meet_probability_thresholds_without_saturating():
    metric = gm.ThresholdCounts(thresholds=[0, 0.5, expit(20.5), 1], scores="logits")
    metric.update([-np.inf, -200, 0, 20, 21, np.inf], [1] * 6)
    assert metric.compute().tp.tolist() == [5, 3, 2, 0]


@pytest.mark.parametrize("kind", [gm.ThresholdCounts, gm.AUC])
def test_thresholds_that_are_probabilities_refuse_other_scores(kind):
    with pytest.raises(ValueError, match=r'hold 1.5.*scores="logits".*scores="probabilities"'):
        kind().update([0.2, 1.5], [0, 1])


def test_weights_multiply_and_broadcast():
    rng = np.random.default_rng(0)
    scores, truth, labels = rng.random((3, 3), "f4"), rng.integers(0, 2, (3, 3)), np.array([1, 2, 4])
    each = rng.random((3, 3))
    for given, weight in ((2, 2), (each[0], each[0][:, None]), (each[:1], each[:1]), (each, each)):
        for multi_label in (False, True):
            metric = gm.ThresholdCounts(thresholds=[0.4], label_weights=labels, multi_label=multi_label)
            metric.update(scores, truth, given)
            tp = ((scores > 0.4) * truth * weight * labels).sum(0)
            np.testing.assert_allclose(metric.compute().tp[0], tp if multi_label else tp.sum())


def test_the_label_count_comes_from_the_first_good_batch():
    metric = gm.ThresholdCounts(thresholds=3, multi_label=True)
    with pytest.raises(ValueError, match="NaN"):
        metric.update([[np.nan] * 5], [[1] * 5])
    metric.update([[0.9, 0.1]], [[1, 1]])
    assert metric.compute().tp.tolist() == [[1, 1], [1, 0], [0, 0]]
    fresh = gm.ThresholdCounts(thresholds=3, multi_label=True)
    fresh.merge(metric)
    assert fresh.compute().tp.tolist() == [[1, 1], [1, 0], [0, 0]]


def with_outliers(scores, *outliers):
    scores[: len(outliers)] = outliers
    return scores


SCORES = {
    "confident probabilities": lambda z: expit(4 * z + 6),
    "confident logits": lambda z: 8 * z + 30,
    "tiny probabilities": lambda z: expit(3 * z - 40),
    "narrow probabilities": lambda z: 0.5 + z / 1000,
    "narrow probabilities, 0 and 1": lambda z: with_outliers(0.5 + z / 1000, 0, 1),
    "anomaly scores": lambda z: 100 + z,
    "anomaly scores, outliers": lambda z: with_outliers(100 + z, 0, 1e6, -np.inf, np.inf),
    "heavy tails": lambda z: np.exp(6 * z),
    "large negatives": lambda z: -1e6 + 100 * z,
}


@pytest.mark.parametrize("share", [0.5, 0.01])
@pytest.mark.parametrize("kind", SCORES)
def test_default_buckets_follow_the_data(kind, share):
    rng = np.random.default_rng(1)
    truth = rng.random(20_000) < share
    scores = SCORES[kind](rng.normal(size=20_000) + 2 * truth).astype("f4")
    suite = gm.MetricCollection({"roc": gm.AUROC(task="binary"), "pr": gm.AveragePrecision(task="binary")})
    for part in np.split(np.argsort(scores), 20):
        suite.update(scores[part], truth[part])
    for key, oracle, allowed in (("roc", roc_auc_score, 1e-3), ("pr", average_precision_score, 5e-3)):
        error = abs(suite[key].compute() - oracle(truth, np.nan_to_num(scores)))
        assert error < allowed
        assert error <= suite[key].error_bound() + 1e-12


def test_the_bound_shows_what_far_outliers_on_both_sides_cost():
    rng = np.random.default_rng(1)
    truth = rng.random(20_000) < 0.5
    scores = with_outliers(100 + rng.normal(size=20_000) + 2 * truth, -1e30, 1e30)
    roc, pr = gm.AUROC(task="binary"), gm.AveragePrecision(task="binary")
    gm.MetricCollection([roc, pr]).update(scores, truth)
    assert roc.compute() == pytest.approx(roc_auc_score(truth, scores), abs=1e-3)
    assert abs(pr.compute() - average_precision_score(truth, scores)) <= pr.error_bound() < 0.02


@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_a_thousand_classes(scale):
    rng = np.random.default_rng(2)
    target = rng.integers(0, 20, 1000)
    logits = ((rng.normal(size=(1000, 1000)) + 2 * np.eye(1000)[target]) * scale + 5).astype("f4")
    metric = gm.AUROC(num_classes=1000)
    metric.update(logits, target)
    ranks = log_softmax(logits.astype("f8"), 1)
    assert metric.compute() == pytest.approx(
        np.mean([roc_auc_score(target == c, ranks[:, c]) for c in range(20)]), abs=1e-3
    )
    assert sum(array.nbytes for array in metric.state().values()) < 70e6


def test_raw_thresholds_are_scores():
    scores = np.float32([98, 99, 101, 102])
    for raw in (True, False):
        metric = gm.BestF1Threshold(task="binary", raw_thresholds=raw)
        metric.update(scores if raw else scores - 100, [0, 0, 1, 1])
        f1, threshold = metric.compute()
        assert f1 == 1
        assert 100.9 < (threshold if raw else logit(threshold) + 100) <= 101


def test_a_threshold_that_saturates_names_the_remedy(caplog):
    metric = gm.BestF1Threshold(task="binary")
    metric.update([98, 102], [0, 1])
    assert metric.compute() == (1, 1)
    assert "raw_thresholds=True" in caplog.text


def test_real_logits(shared_data):
    data = np.load(shared_data / "sst2_logits.npz")
    for name, expected in (("float", 0.9717), ("int8", 0.9698)):
        metric = gm.AUROC(num_classes=2)
        metric.update(data[name], data["y"])
        assert metric.compute() == pytest.approx(expected, abs=1e-3)
