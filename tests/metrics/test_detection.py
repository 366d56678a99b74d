"""MeanAveragePrecision for boxes, against pycocotools."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from coco import assert_as_coco, evaluated, padded, scene
from interrupting import assert_all_or_none
from torchmetrics.detection import mean_ap

import graphmetrics as gm
from graphmetrics.accumulator import recorder


def metric_of(preds, target, **options):
    metric = gm.MeanAveragePrecision(**{"box_format": "xywh", "extended_summary": True} | options)
    metric.update(preds, target)
    return metric


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 200))]
)
def test_any_batching_order_and_merging_equals_pycocotools(seed, monkeypatch):
    monkeypatch.setattr(recorder, "PIECE", 2**13 if seed % 4 else 64)
    labels = [(0, 1, 2), (5,), (3, 2051, 4099, 2**31 - 1)][seed // 2 % 3]
    preds, target = scene(seed, labels=labels, most=30 if seed % 5 else 260)
    expected = evaluated(preds, target)
    assert_as_coco(metric_of(preds, target).compute(), expected)
    assert_as_coco(metric_of(padded(preds), padded(target)).compute(), expected)
    first, second = metric_of([], []), metric_of([], [])
    for n in np.random.default_rng(seed).permutation(len(preds)):
        (first if n % 2 else second).update(preds[n : n + 1], target[n : n + 1])
    first.merge(gm.from_bytes(second.to_bytes()))
    assert_as_coco(pickle.loads(pickle.dumps(first)).compute(), expected)


@pytest.mark.parametrize(
    ("thresholds", "recalls", "limits"),
    [
        ([0, 0.3, 1], [0.1, 0.35, 0.7], [2, 5]),
        (np.linspace(0.1, 0.9, 33), np.linspace(0, 1, 11), [1, 3, 7, 300]),
    ],
)
def test_other_thresholds_and_limits(thresholds, recalls, limits):
    options = {"iou_thresholds": thresholds, "rec_thresholds": recalls, "max_detection_thresholds": limits}
    for seed in range(3):
        data = scene(seed, images=5)
        expected = evaluated(*data, iouThrs=thresholds, recThrs=recalls, maxDets=limits)
        found = metric_of(*data, **options).compute()
        assert_as_coco(found, expected)
        assert found["map"] == pytest.approx(np.nanmean(found["precision"][..., 0]))
        assert found[f"mar_{limits[1]}"] == pytest.approx(np.nanmean(found["recall"][:, :, 0, 1]))
    assert np.isnan(found["map_50"]) == (len(thresholds) == 3)


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
def test_box_formats(box_format):
    preds, target = scene(1)
    for each in (*preds, *target):
        each["boxes"] = np.round(each["boxes"])
    expected = evaluated(preds, target)
    for each in (*preds, *target):
        corner, size = np.split(each["boxes"].astype(np.float32), 2, 1)
        each["boxes"] = np.hstack(
            [corner, corner + size] if box_format == "xyxy" else [corner + size / 2, size]
        )
    assert_as_coco(metric_of(preds, target, box_format=box_format).compute(), expected)


def test_micro_takes_all_objects_for_one_class():
    preds, target = scene(2)
    found = metric_of(preds, target, average="micro").compute()
    alike = ([each | {"labels": each["labels"] * 0} for each in side] for side in (preds, target))
    assert_as_coco(found, evaluated(*alike))


def test_classes_that_do_not_occur_are_nan_and_a_collection_shares_its_state():
    data = scene(4, labels=(1, 3))
    options = {"box_format": "xywh", "classes": list("abcde")}
    both = gm.MetricCollection(
        {"a": gm.MeanAveragePrecision(class_metrics=True, **options), "b": gm.MeanAveragePrecision(**options)}
    )
    both.update(*data)
    assert {name[0] for name in both.state()} == {"0"}
    found, precision = gm.from_bytes(both.to_bytes()).compute(), evaluated(*data).eval["precision"]
    assert found["a"]["classes"].tolist() == [0, 1, 2, 3, 4]
    assert np.isnan(found["a"]["map_per_class"][::2]).all()
    np.testing.assert_allclose(found["a"]["map_per_class"][1::2], precision[..., 0, 2].mean((0, 1)))
    np.testing.assert_allclose(found["a"]["map_50_per_class"][1::2], precision[0, ..., 0, 2].mean(0))
    assert list(found["b"]) == [figure.name for figure in both["b"].figures("")]
    both.reset()
    assert np.isnan(list(both.compute()["b"].values())).all()


ONE = {"boxes": [[0, 0, 10, 10]], "labels": [0]}
FOUND = ONE | {"scores": [0.5]}
NOTHING = {"boxes": [], "labels": [], "scores": []}


def test_without_ids_ties_go_by_arrival_and_empty_images_count():
    for preds, target, expected in [
        ([FOUND, FOUND], [ONE, NOTHING], 1),
        ([FOUND, FOUND], [NOTHING, ONE], 0.5),
        ([NOTHING, FOUND], [ONE, ONE], 51 / 101),
        ([NOTHING], [ONE], 0),
        ([FOUND], [NOTHING], np.nan),
    ]:
        np.testing.assert_allclose(metric_of(preds, target).compute()["map"], expected)


def test_fields_of_a_structured_array():
    preds, target = map(padded, scene(7))
    packed = np.zeros(8, [(key, each.dtype, each.shape[1:]) for key, each in preds.items()])
    for key, each in preds.items():
        packed[key] = each
    assert_as_coco(metric_of({key: packed[key] for key in preds}, target).compute(), evaluated(*scene(7)))


@pytest.mark.parametrize(
    ("side", "change", "message"),
    [
        (0, {"boxes": [[0, np.nan, 1, 1]]}, r"preds.boxes .* \[0, NaN, 1, 1\] for detection 0 of image 2"),
        (0, {"boxes": [[0, 0, np.inf, 1]]}, "preds.boxes must be finite"),
        (1, {"boxes": [[30, 5, 10, 10]]}, r"as xyxy, but got \[30, 5, 10, 10\] for truth 0 .* box_format"),
        (0, {"scores": [np.nan]}, "preds.scores must be finite, but got NaN"),
        (0, {"labels": [2]}, "from 0 to 1 for the 2 classes, or -1 to pad, but got 2 for detection 0"),
        (1, {"labels": [-2]}, "target.labels .* but got -2"),
        (1, {"labels": [0.5]}, "but got 0.5"),
        (1, {"iscrowd": [2]}, "0 or 1, but got 2"),
        (1, {"area": [-4]}, "target.area .* but got -4"),
        (1, {"image_id": 0.5}, "image_id must be whole"),
        (0, {"scores": [0.5, 0.5]}, "do not fit"),
        (0, {"boxes": [[0, 0, 1]]}, "do not fit"),
        (0, {k: np.repeat(v, 100_001, 0) for k, v in FOUND.items()}, "100,001 detections.* limit is 100,000"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(side, change, message):
    metric = gm.MeanAveragePrecision(classes=["cat", "dog"])
    metric.update([FOUND], [ONE])
    before, batch = copy.deepcopy(metric).state(), ([FOUND] * 3, [ONE] * 3)
    batch[side][2] = batch[side][2] | change
    with pytest.raises(ValueError, match=message):
        metric.update(*batch)
    np.testing.assert_equal(metric.state(), before)


def test_a_lone_image_is_checked_at_once_and_copied():
    metric, found = gm.MeanAveragePrecision(), {key: np.array(each, float) for key, each in FOUND.items()}
    with pytest.raises(ValueError, match="NaN"):
        metric.update([FOUND | {"scores": [np.nan]}], [ONE])
    metric.update([found], [ONE])
    found["boxes"] += 50
    metric.update([NOTHING, NOTHING], [NOTHING, NOTHING])
    assert metric.compute()["map"] == 1
    assert metric.state()["0.samples"] == 3


def test_what_it_cannot_be_combined_with_is_refused():
    with pytest.raises(ValueError, match="no sample_weight"):
        gm.MeanAveragePrecision().update([FOUND], [ONE], [2])
    with pytest.raises(ValueError, match="its iou_thresholds"):
        gm.MeanAveragePrecision().merge(gm.MeanAveragePrecision(iou_thresholds=[0.5]))
    with pytest.raises(ValueError, match="a collection of their own"):
        gm.MetricCollection([gm.MeanAveragePrecision(), gm.MaxError()]).update([FOUND], [ONE])


def test_from_torchmetrics(monkeypatch):
    monkeypatch.setattr(mean_ap, "_TORCHVISION_AVAILABLE", True)  # only its `update` needs that
    theirs = mean_ap.MeanAveragePrecision("xywh", max_detection_thresholds=[1, 5, 9], extended_summary=True)
    ours, data = gm.from_torchmetrics(theirs), scene(3)
    ours.update(*data)
    grids = {"iouThrs": theirs.iou_thresholds, "recThrs": theirs.rec_thresholds, "maxDets": [1, 5, 9]}
    assert_as_coco(ours.compute(), evaluated(*data, **grids))
    both = gm.from_torchmetrics(mean_ap.MeanAveragePrecision(iou_type=("bbox", "segm")))
    assert [each.iou_type for each in both.members.values()] == list(both) == ["bbox", "segm"]


def test_the_names_and_parameters_of_luxonis_train():
    boxes, poses = gm.from_config(
        [
            {"name": "MeanAveragePrecision", "params": {"per_class_metrics": True}, "is_main_metric": True},
            {
                "name": "MeanAveragePrecisionKeypoints",
                "alias": "pose",
                "params": {"max_dets": 5, "sigmas": [0.1]},
            },
        ]
    ).members.values()
    assert boxes.class_metrics
    # An area of 0.53 * 100 * 100, so this is an OKS of exp(-100 / (2 * 0.2**2 * 5300)) = 0.79.
    truth = {"boxes": [[0, 0, 100, 100]], "labels": [0], "keypoints": [[[50, 50, 2]]]}
    poses.update([truth | {"keypoints": [[[60, 50, 1]]], "scores": [1]}], [truth])
    assert poses.compute()["mar_5"] == 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("images", "threads"), [(1, 1), (6, 1), (6, 2)])
def test_an_interrupt_leaves_all_of_a_batch_or_none(images, threads, monkeypatch):
    monkeypatch.setattr(recorder, "PIECE", 4)
    make = partial(gm.MeanAveragePrecision, threads=threads)
    assert_all_or_none(make, ([FOUND], [ONE]), ([FOUND] * images, [ONE] * images), most=60)
