"""Simulations in which the truth is known."""

import numpy as np
import pytest
import toys
from scipy import stats

import graphmetrics as gm

RATIOS = "precision", "recall", "f1", "iou"


def classifiers(random, count):
    """Three uneven classes, and a candidate that loses some of the last."""
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    before = np.where(random.random(count) < 0.8, labels, random.integers(3, size=count))
    after = np.where(
        random.random(count) < np.where(labels == 2, 0.25, 0.05), random.integers(3, size=count), before
    )
    return labels, before, after


def segmenters(random, count):
    """Each image has its own share of object and its own error rates, so its pixels go together."""
    labels = (random.random((count, 100)) < random.beta(2, 5, (count, 1))).astype(int)
    before = labels ^ (random.random((count, 100)) < random.beta(1, 8, (count, 1)))
    return labels, before, before * (random.random((count, 100)) > random.beta(1, 6, (count, 1)))


def estimates(simulate, random, count, classes, seed=0):
    """Each figure of a comparison that has an interval, as (value, interval), under its kind and place."""
    labels, *models = simulate(random, count)
    report = gm.compare(*models, labels, classes=list("abc")[:classes], scores="labels", seed=seed)
    found = {}
    for role in ("baseline", "candidate"):
        side = report[role]
        for place, row in enumerate([side["metrics"] | {"intervals": side["intervals"]}, *side["classes"]]):
            found |= {(name, role, place): (row[name], bounds) for name, bounds in row["intervals"].items()}
    changes = [(entry["metric"], None, entry) for entry in report["changes"]]
    changes += [(name, row["name"], row[name]) for row in report["class_changes"] for name in RATIOS]
    return found | {(f"change of {name}", at): (e["change"], e["interval"]) for name, at, e in changes}


def coverage(simulate, count, classes, trials):
    random = np.random.default_rng(0)
    truth = estimates(simulate, random, 400_000 if simulate is classifiers else 40_000, classes)
    hits = {}
    for trial in range(trials):
        for key, (_, (low, high)) in estimates(simulate, random, count, classes, trial).items():
            hits.setdefault(key[0], []).append(low <= truth[key][0] <= high)
    return {key: np.mean(each) for key, each in hits.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate", "count", "classes"),
    [(classifiers, 200, 3), (segmenters, 60, 2), (classifiers, 5000, 3), (segmenters, 600, 2)],
)
def test_intervals_cover_the_truth_about_95_times_in_100(simulate, count, classes):
    found = coverage(simulate, count, classes, trials=250)
    # The standard error of each share is 0.014.
    assert all(0.91 <= share <= 0.99 for share in found.values()), found
    assert np.mean(list(found.values())) == pytest.approx(0.95, abs=0.02)


def many_classes(random, classes, each):
    """A test set with so many samples of each class, whose recalls differ."""
    truth = np.random.default_rng(1)
    recall, loss = truth.beta(8, 2, classes), truth.beta(1, 9, classes)
    labels = random.permutation(np.repeat(np.arange(classes), each))
    wrong = (labels + random.integers(1, classes, size=(2, len(labels)))) % classes
    before = np.where(random.random(len(labels)) < recall[labels], labels, wrong[0])
    after = np.where(random.random(len(labels)) < loss[labels], wrong[1], before)
    return gm.compare(before, after, labels, classes=[f"c{at}" for at in range(classes)], scores="labels")


def headline_coverage(simulate, trials):
    """The truth of a figure is its mean over test sets of this size."""
    random, found = np.random.default_rng(0), {}
    for _ in range(trials):
        report = simulate(random)
        for name, bounds in report["baseline"]["intervals"].items():
            found.setdefault(name, []).append((report["baseline"]["metrics"][name], *bounds))
        for entry in report["changes"]:
            if entry["interval"]:
                found.setdefault(f"change of {entry['metric']}", []).append(
                    (entry["change"], *entry["interval"])
                )
    columns = {name: np.transpose(rows) for name, rows in found.items()}
    return {
        name: np.mean((low <= at.mean()) & (at.mean() <= high)) for name, (at, low, high) in columns.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "each", "trials"),
    [(2, 1, 400), (2, 50, 400), (10, 3, 400), (30, 1, 400), (100, 2, 300), (1000, 1, 200)],
)
def test_means_over_small_classes_cover_the_truth(classes, each, trials):
    found = headline_coverage(lambda random: many_classes(random, classes, each), trials)
    assert len(found) == 10
    assert min(found.values()) >= 0.9, found
    if classes * each >= 100:  # on fewer samples the figures take too few values to hit 95%
        assert np.mean(list(found.values())) == pytest.approx(0.95, abs=0.025), found


def regressors(random):
    labels = random.normal(size=300)
    before = labels + random.normal(size=300) / 2
    return gm.compare(before, before + random.normal(size=300) / 4, labels, task="regression")


def scorers(random):
    before, labels = toys.noisy_scores(300, 10, seed=random.integers(1 << 30))
    own = [
        "LogLoss",
        "MatthewsCorrCoef",
        {"name": "FBetaScore", "params": {"beta": 2, "average": "weighted"}},
    ]
    return gm.compare(before, before + random.normal(size=before.shape), labels, metrics=own, curves=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate", "names"),
    [
        (regressors, {"mae", "rmse", "r2"}),
        (scorers, {"top5_accuracy", "LogLoss", "MatthewsCorrCoef", "FBetaScore"}),
    ],
)
def test_metrics_of_sums_cover_the_truth(simulate, names):
    found = headline_coverage(simulate, 300)
    assert found.keys() >= names | {f"change of {name}" for name in names}
    assert all(0.91 <= share <= 0.99 for share in found.values()), found


def test_a_mean_and_its_change_get_the_textbook_intervals():
    labels, *noise = np.random.default_rng(0).normal(size=(3, 400))
    errors = np.abs([noise[0], noise[0] + noise[1] / 2])
    report = gm.compare(labels + errors[0], labels + errors[1], labels, task="regression")
    change = next(entry["interval"] for entry in report["changes"] if entry["metric"] == "mae")
    for found, values in (report["baseline"]["intervals"]["mae"], errors[0]), (change, errors[1] - errors[0]):
        spread = stats.sem(values)
        assert found == pytest.approx(stats.norm.interval(0.95, values.mean(), spread), abs=spread / 2)


def test_accuracy_gets_jeffreys_interval():
    labels, predicted, _ = classifiers(np.random.default_rng(0), 400)
    right = np.count_nonzero(labels == predicted)
    expected = stats.beta.interval(0.95, right + 0.5, 400 - right + 0.5)
    assert gm.evaluate(predicted, labels)["intervals"]["accuracy"] == pytest.approx(expected, abs=0.008)


def test_with_one_sample_a_class_mean_recall_is_as_sure_as_accuracy():
    report = many_classes(np.random.default_rng(0), 1000, 1)["baseline"]
    assert report["intervals"]["recall_macro"] == pytest.approx(report["intervals"]["accuracy"], abs=0.008)


def test_a_small_perfect_class_is_marked_and_is_not_taken_for_certain():
    labels = np.array([0] * 200 + [1] * 10)
    large, small = gm.evaluate(labels, labels)["classes"]
    assert (large["low_support"], small["low_support"]) == (False, True)
    drawn = [
        gm.evaluate(labels, labels, seed=seed)["classes"][1]["intervals"]["recall"] for seed in range(10)
    ]
    assert np.mean(drawn, axis=0) == pytest.approx([stats.beta.ppf(0.025, 10.5, 0.5), 1], abs=0.015)


def test_more_pixels_in_the_same_images_do_not_narrow_an_interval():
    labels, predicted, _ = segmenters(np.random.default_rng(0), 40)
    reports = [
        gm.evaluate(*(each.reshape(40, 10, 10).repeat(zoom, 1) for each in (predicted, labels)))
        for zoom in (1, 20)
    ]
    assert reports[0]["intervals"]["accuracy"] == pytest.approx(reports[1]["intervals"]["accuracy"], abs=1e-3)


def test_intervals_follow_the_seed_alone():
    scores, labels = toys.noisy_scores(300)
    first, again, other = (gm.evaluate(scores, labels, seed=seed)["intervals"] for seed in (0, 0, 1))
    assert first == again != other
