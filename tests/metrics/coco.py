"""Seeded random detections, and what pycocotools makes of them."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def scene(seed, images=8, labels=(0, 1, 2), most=30):
    """Lists of dicts with xywh boxes. Scores and IoUs tie, and areas fall on the edges of COCO's ranges."""
    random, preds, target = np.random.default_rng(seed), [], []
    grid = random.choice([0, 8, 16])

    def snapped(boxes):
        return np.abs(np.round(boxes / grid) * grid if grid else boxes)

    for image_id in random.permutation(3 * images)[:images]:
        m, n = (random.integers(0, top) * (random.random() > 0.15) for top in (9, most))
        boxes = snapped(random.random((m, 4)) * [60, 60, 130, 130])
        own = random.choice(labels, m)
        areas = np.where(
            random.random(m) < 0.5, boxes[:, 2] * boxes[:, 3], random.choice([9, 1024, 5000, 9216], m)
        )
        crowds = (random.random(m) < 0.15).astype(int)
        target.append({"boxes": boxes, "labels": own, "area": areas, "iscrowd": crowds, "image_id": image_id})
        found, classes = random.random((n, 4)) * [60, 60, 130, 130], random.choice(labels, n)
        if m:
            source, copied = random.integers(0, m, n), random.random(n) < 0.7
            found[copied] = (boxes[source] + random.normal(0, 6, (n, 4)))[copied]
            classes = np.where(random.random(n) < 0.8, own[source], classes)
        scores = random.random(n) if seed % 3 else random.integers(-2, 6, n) / 2
        preds.append({"boxes": snapped(found), "scores": scores, "labels": classes})
    return preds, target


def padded(samples):
    """The dict of batched arrays. Padding holds junk, but for its labels."""
    most = max(1, *(len(each["labels"]) for each in samples))
    batch = {}
    for key in samples[0]:
        if key in ("image_id", "size"):
            batch[key] = np.array([each[key] for each in samples])
            continue
        first = np.asarray(samples[0][key])
        fill = (
            None
            if first.dtype == object
            else -1
            if key == "labels"
            else np.nan
            if first.dtype.kind == "f"
            else 7
        )
        batch[key] = np.full((len(samples), most, *first.shape[1:]), fill, first.dtype)
        for row, each in zip(batch[key], samples, strict=True):
            row[: len(each[key])] = each[key]
    return batch


_KEYS = {"boxes": "bbox", "labels": "category_id", "scores": "score", "masks": "segmentation"}


def _annotations(samples, target):
    for sample, truth in zip(samples, target, strict=True):
        for n in range(len(sample["labels"])):
            own = {_KEYS.get(k, k): v[n] for k, v in sample.items() if k not in ("image_id", "size")}
            own = {k: np.ravel(v).tolist() if isinstance(v, np.ndarray) else v for k, v in own.items()}
            if "keypoints" in own:
                own["num_keypoints"] = sum(v > 0 for v in own["keypoints"][2::3])
            yield own | {"image_id": int(truth["image_id"])}


def evaluated(preds, target, iou_type="bbox", **params):
    """A `COCOeval` that has accumulated."""
    truths = COCO()
    labels = sorted({int(label) for each in (*preds, *target) for label in each["labels"]})
    sizes = [dict(zip(("height", "width"), each.get("size", ()), strict=False)) for each in target]
    truths.dataset = {
        "images": [{"id": int(each["image_id"]), **size} for each, size in zip(target, sizes, strict=True)],
        "categories": [{"id": label} for label in labels],
        "annotations": [each | {"id": n + 1} for n, each in enumerate(_annotations(target, target))],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truths.createIndex()
        results = list(_annotations(preds, target))
        evaluation = COCOeval(truths, truths.loadRes(results) if results else COCO(), iou_type)
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize() if "maxDets" not in params else None
    return evaluation


def undefined_as_nan(values):
    return np.where(np.asarray(values) == -1, np.nan, values)


def assert_as_coco(found, evaluation):
    """`found` has an extended summary."""
    precision, recall = (undefined_as_nan(evaluation.eval[name]) for name in ("precision", "recall"))
    np.testing.assert_array_equal(found["recall"], recall)
    # pycocotools adds 2e-16 to its divisor, so one right detection has a precision just below 1.
    np.testing.assert_array_equal(found["precision"], np.where(precision > 1 - 3e-16, 1, precision)[..., -1])
    if len(evaluation.stats):
        figures = list(found.values())[: len(evaluation.stats)]
        np.testing.assert_allclose(figures, undefined_as_nan(evaluation.stats), rtol=0, atol=1e-13)
