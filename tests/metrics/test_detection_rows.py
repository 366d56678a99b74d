"""What a run needs of MeanAveragePrecision: each detection's kind, slices and resamples."""

import numpy as np
import pytest
from coco import evaluated, padded, scene

import graphmetrics as gm
from graphmetrics.accumulator import recorder
from graphmetrics.graphs import KINDS
from graphmetrics.metrics.rows import RowCounter


def counter(**options):
    metrics = gm.MetricCollection([gm.MeanAveragePrecision(box_format="xywh", **options)])
    return RowCounter(metrics, None, details=True), metrics["MeanAveragePrecision"]


def test_each_kind_of_detection():
    listed = [
        ("right", 0, [0, 0, 10, 10]),
        ("duplicate", 0, [0, 0, 10, 9]),
        ("badly placed", 0, [0, 0, 10, 4]),
        ("background", 0, [9, 9, 10, 10]),
        ("ignored", 0, [0, 0, 10, 10]),  # past the limit
        ("wrong class", 1, [0, 0, 10, 10]),
        ("wrong class", 1, [0, 0, 10, 2]),
        ("ignored", 1, [105, 5, 2, 2]),  # in the crowd
    ]
    kinds, labels, boxes = zip(*listed, strict=True)
    preds = [
        {"boxes": boxes, "labels": labels, "scores": -np.arange(8)},
        {"boxes": [], "labels": [], "scores": []},
    ]
    truths = [[0, 0, 10, 10], [100, 0, 50, 50], [300, 0, 5, 5]]
    target = [
        {"boxes": truths, "labels": [0, 1, 1], "iscrowd": [0, 1, 0]},
        {"boxes": truths[:1], "labels": [0]},
    ]
    rows, metric = counter(max_detection_thresholds=[4])
    rows.check(preds, target)
    with pytest.raises(ValueError, match="scores must be finite"):
        rows.check([preds[0] | {"scores": [np.nan] * 8}], target[:1])
    assert not metric.has_samples
    found = rows.update(preds, target)
    assert found["kinds"].tolist() == [[KINDS.index(kind) for kind in kinds], [-1] * 8]
    np.testing.assert_equal(found["matched_scores"], [[0, np.nan, -np.inf], [-np.inf, np.nan, np.nan]])
    assert found["cut"].tolist() == [1, 0]
    assert metric.compute()["mar_4"] == 0.25


@pytest.mark.parametrize("seed", range(4))
def test_rows_agree_with_the_matches_of_pycocotools(seed, monkeypatch):
    monkeypatch.setattr(recorder, "PIECE", 64)
    preds, target = scene(seed)
    found = counter()[0].update(padded(preds), padded(target))
    kinds, scores = found["kinds"].ravel(), found["matched_scores"].ravel()
    kinds, scores = kinds[kinds >= 0], scores[padded(target)["labels"].ravel() >= 0]
    for image in (each for each in evaluated(preds, target).evalImgs if each and each["aRng"] == [0, 1e10]):
        own, ignored = kinds[np.array(image["dtIds"], int) - 1], image["dtIgnore"][0]
        assert ((own == KINDS.index("ignored")) == ignored).all()
        assert ((own == KINDS.index("right")) == ((image["dtMatches"][0] > 0) & ~ignored)).all()
        by_id = dict(zip(image["dtIds"], image["dtScores"], strict=True))
        expected = np.where(
            image["gtIgnore"], np.nan, [by_id.get(each, -np.inf) for each in image["gtMatches"][0]]
        )
        np.testing.assert_equal(scores[np.array(image["gtIds"], int) - 1], expected)


@pytest.mark.parametrize("images", [12, pytest.param(150, marks=pytest.mark.slow)])
def test_draws_follow_the_figures_of_repeated_images(images):
    preds, target = scene(5, images=2 * images)
    options = {"box_format": "xywh", "classes": list("abcd"), "class_metrics": True, "extended_summary": True}

    def computed(rows):
        metric = gm.MeanAveragePrecision(**options)
        metric.update([preds[n] for n in rows], [target[n] for n in rows])
        return metric, metric.compute()

    random, chosen = np.random.default_rng(0), np.arange(images) * 2
    groups, weights = np.arange(images) % 40, random.poisson(1, (30, 50))
    metric = computed(range(2 * images))[0]
    found = metric.resampled([target[n]["image_id"] for n in chosen], groups, weights)
    exact, drawn = computed(chosen)[1], [computed(np.repeat(chosen, row[groups]))[1] for row in weights]
    for name, value in found["exact"].items():
        np.testing.assert_allclose(value, exact[name], atol=1e-14)
        expected = np.array([each[name] for each in drawn])
        np.testing.assert_array_equal(np.isnan(found[name]), np.isnan(expected))
        error = np.nanmean((found[name] - expected) ** 2) ** 0.5 / np.nanmean((expected - value) ** 2) ** 0.5
        assert error < (1e-4 if "mar" in name else 0.5 if name[4:5] in ("s", "m", "l") else 0.25), name
    np.testing.assert_array_equal(found["precision"], exact["precision"][0, ..., 0])
    counts = np.array(
        [np.bincount(target[n]["labels"][target[n]["iscrowd"] == 0], minlength=4) for n in chosen]
    )
    np.testing.assert_equal([found["objects"], found["images"]], [counts.sum(0), (counts > 0).sum(0)])
    assert np.isnan(metric.resampled([], [], weights)["map"]).all()
    assert np.isnan(gm.MeanAveragePrecision().resampled([3], [0], weights)["map"]).all()
