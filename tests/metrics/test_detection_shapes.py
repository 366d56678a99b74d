"""MeanAveragePrecision for masks and keypoints, and on COCO's own files."""

import json

import numpy as np
import pytest
import torch
from coco import assert_as_coco, evaluated, padded, scene
from pycocotools import mask as coco_mask

import graphmetrics as gm
from graphmetrics.eager import EagerMetric
from graphmetrics.statistics.segmentations import run_lengths

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' own
SIZE = 150, 170


def polygon(random, box, corners):
    points = box[:2] + random.uniform(-0.1, 1.1, (corners, 2)) * box[2:]
    return np.round(points, random.choice([0, 1, 2, 9])).ravel().tolist()


def encoded(polygons, size=SIZE):
    return coco_mask.merge(coco_mask.frPyObjects(polygons, *size))


def uncompressed(rle):
    pixels = coco_mask.decode(rle).ravel("F")
    return {
        "size": rle["size"],
        "counts": np.diff([0, *np.flatnonzero(np.diff([0, *pixels])), pixels.size]).tolist(),
    }


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 30))])
def test_every_form_of_mask_has_the_pixels_of_pycocotools(seed):
    random, size = np.random.default_rng(seed), (41, 1200) if seed % 2 else (29, 37)
    box = np.array([-8, -8, size[1] + 16, size[0] + 16])
    drawn = [
        [polygon(random, box, random.integers(3, 9)) for _ in range(random.integers(1, 4))]
        for _ in range(200)
    ]
    drawn += [[[-9, -9, 2000, -9, 2000, 99, -9, 99]], [[3, 3, 3, 3, 3, 3]], [[-5, -5, -9, -5, -9, -9]]]
    rles = [encoded(each, size) for each in drawn]
    pixels = list(map(coco_mask.decode, rles))
    texts = [each | {"counts": each["counts"].decode()} for each in rles]
    masks = [*drawn, *rles, *texts, *map(uncompressed, rles), *pixels]
    runs, each = run_lengths(masks, np.tile(size, (len(masks), 1)))
    assert each["pixels"].tolist() == coco_mask.area(rles).tolist() * 5
    for start, count, expected in zip(each["first"], each["counts"], pixels * 5, strict=True):
        found = np.repeat([0, 1] * count, runs[start : start + count].ravel())
        np.testing.assert_array_equal(np.pad(found, (0, expected.size - len(found))), expected.ravel("F"))


def with_masks(seed):
    random, (preds, target) = np.random.default_rng(seed), scene(seed, images=5)
    for found, truths in zip(preds, target, strict=True):
        for sample in found, truths:
            masks = [
                [[x, y, x + w, y, x + w, y + h / 2, x + w / 3, y + h]]
                for x, y, w, h in sample["boxes"].tolist()
            ]
            masks = [each + [polygon(random, np.array([0, 0, 170, 9]), 4)] * (seed % 2) for each in masks]
            sample["masks"] = np.fromiter(
                masks if sample is truths else map(encoded, masks), object, len(masks)
            )
        truths["size"] = SIZE
        if seed % 2:
            del found["boxes"]
    return preds, target


def computed(preds, target, **options):
    metric = gm.MeanAveragePrecision(box_format="xywh", extended_summary=True, **options)
    metric.update(preds, target)
    return metric.compute()


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_masks_equal_pycocotools(seed):
    preds, target = with_masks(seed)
    expected = evaluated(preds, target, "segm")
    assert_as_coco(computed(preds, target, iou_type="segm"), expected)
    assert_as_coco(computed(padded(preds), padded(target), iou_type="segm"), expected)
    metric = gm.MeanAveragePrecision(box_format="xywh", extended_summary=True, iou_type="segm")
    for found, truths in zip(preds, target, strict=True):
        pixels = np.array([coco_mask.decode(each) for each in found["masks"]], bool).reshape(-1, *SIZE)
        metric.update([found | {"masks": torch.from_numpy(pixels)}], [truths])
    assert_as_coco(metric.compute(), expected)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_eager_torch_equals_the_graphs(iou_type):
    (preds, target), metric = with_masks(2), gm.MeanAveragePrecision(box_format="xywh", iou_type=iou_type)
    module = EagerMetric(metric)
    state = module(module(module.empty(), preds[:1], target[:1]), preds[1:], target[1:])
    metric.update(preds, target)
    np.testing.assert_equal({f"0.{name}": each.numpy() for name, each in state.items()}, metric.state())
    np.testing.assert_allclose(module.summary(state), list(metric.compute().values()))


def test_boxes_and_masks_in_one_collection():
    preds, target = with_masks(2)
    kinds = "bbox", "segm"
    both = gm.MetricCollection(
        {k: gm.MeanAveragePrecision(box_format="xywh", iou_type=k, extended_summary=True) for k in kinds}
    )
    both.update(preds, target)
    for kind, found in both.compute().items():
        assert_as_coco(found, evaluated(preds, target, kind))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 5), bool), r"its size is \[4, 5\], and its image's \[4, 4\]"),
        (np.full((4, 4), 0.7), "other values than 0 and 1"),
        (np.ones((1, 4, 4)), "must be an array"),
        (None, "must be an array"),
        ({"size": [4, 4], "counts": [3, 4]}, "do not add up"),
        ({"size": [4, 4], "counts": [17, -1]}, "not negative"),
        ({"size": [4, 4], "counts": "34"}, "do not add up"),
        ({"size": [4, 4], "counts": "not that"}, "compressed form"),
        ({"size": [4, 4]}, "no counts"),
        ([], "list of polygons"),
        ([0, 0, 3, 0, 3, 3], "list of polygons"),
        ([[0, 0, 3, 0, 3, np.nan]], "finite"),
    ],
)
def test_a_bad_mask_is_named(mask, message):
    metric, good = gm.MeanAveragePrecision(iou_type="segm"), [[0, 0, 3, 0, 3, 3]]
    preds = [{"masks": [good, each], "labels": [0, 0], "scores": [1, 1]} for each in (good, mask)]
    with pytest.raises(ValueError, match=f"preds.masks .* detection 1 of image 1 .*{message}"):
        metric.update(preds, [{"masks": [good], "labels": [0], "size": [4, 4]}] * 2)
    with pytest.raises(ValueError, match="needs a height and width"):
        metric.update(preds[:1], [{"masks": [good], "labels": [0]}])
    assert not metric.has_samples


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_keypoints_equal_pycocotools(seed):
    random, (preds, target) = np.random.default_rng(seed), scene(seed, labels=(0, 1), most=70)
    sigmas = random.uniform(0.02, 0.1, 5) if seed % 2 else None
    pose = random.random((5 if seed % 2 else 17, 2))
    for sample in (*preds, *target):
        boxes = sample["boxes"][:, None]
        visible = random.integers(0, 3, (len(boxes), len(pose), 1)) * (
            random.random((len(boxes), 1, 1)) < 0.8
        )
        sample["keypoints"] = np.concatenate([boxes[..., :2] + pose * boxes[..., 2:], visible], 2)
        if seed % 4 > 1 and "scores" in sample:
            del sample["boxes"]
    expected = evaluated(preds, target, "keypoints", **({"kpt_oks_sigmas": sigmas} if seed % 2 else {}))
    assert_as_coco(computed(preds, target, iou_type="keypoints", sigmas=sigmas), expected)
    assert_as_coco(computed(padded(preds), padded(target), iou_type="keypoints", sigmas=sigmas), expected)


@pytest.mark.parametrize(
    ("count", "message"), [(4, "one of sigmas for each"), (17, "must give OKS its scale")]
)
def test_keypoints_need_their_sigmas_and_a_scale(count, message):
    one = {"keypoints": np.ones((1, count, 3)), "labels": [0]}
    with pytest.raises(ValueError, match=message):
        computed([one | {"scores": [1]}], [one], iou_type="keypoints")


@pytest.mark.parametrize(
    ("name", "iou_type", "truths", "results"),
    [
        ("coco100 boxes", "bbox", "coco100/instances_val2014_100", "instances_val2014_fakebbox100_results"),
        ("coco100 masks", "segm", "coco100/instances_val2014_100", "instances_val2014_fakesegm100_results"),
        ("keypoints", "keypoints", "keypoints/person_keypoints_val50", "val50_jittered_results"),
    ],
)
def test_the_reference_figures(shared_data, name, iou_type, truths, results):
    path = shared_data / "detection" / f"{truths}.json"
    truths, results = (json.loads(each.read_bytes()) for each in (path, path.with_stem(results)))
    keys = {"bbox": "boxes", "category_id": "labels", "score": "scores", "segmentation": "masks"}

    def samples(entries):
        for image in truths["images"]:
            own = [each for each in entries if each["image_id"] == image["id"]]
            sample = {keys.get(key, key): [each[key] for each in own] for key in entries[0]}
            sample["keypoints"] = np.reshape(sample.get("keypoints", []), (-1, 17, 3))
            yield sample | {"image_id": image["id"], "size": [image["height"], image["width"]]}

    found = computed(list(samples(results)), list(samples(truths["annotations"])), iou_type=iou_type)
    expected = json.loads((shared_data / "detection" / "reference.json").read_bytes())[name]
    assert list(found)[: len(expected)] == list(expected)
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-12)
