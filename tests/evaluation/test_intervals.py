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


@pytest.mark.parametrize(
    ("simulate", "count", "classes"),
    [
        (classifiers, 200, 3),
        pytest.param(segmenters, 60, 2, marks=pytest.mark.slow),
        pytest.param(classifiers, 5000, 3, marks=pytest.mark.slow),
        pytest.param(segmenters, 600, 2, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_the_truth_about_95_times_in_100(simulate, count, classes):
    found = coverage(simulate, count, classes, trials=250)
    # The standard error of each share is 0.014.
    assert all(0.91 <= share <= 0.99 for share in found.values()), found
    assert np.mean(list(found.values())) == pytest.approx(0.95, abs=0.02)


def test_a_small_perfect_class_is_marked_and_is_not_taken_for_certain():
    labels = np.array([0] * 200 + [1] * 10)
    large, small = gm.evaluate(labels, labels)["classes"]
    assert (large["low_support"], small["low_support"]) == (False, True)
    assert small["intervals"]["recall"] == pytest.approx([stats.beta.ppf(0.025, 10.5, 0.5), 1], abs=0.03)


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
