"""COCO's evaluation from arrays, against the Rust evaluators: `python -m benchmarks detection`."""

import numpy as np


def workload(rng, images, classes, truths, detections=100):
    """Padded xywh arrays, like a fair detector's on COCO: a few common classes, and mostly low scores."""
    counts = np.minimum(rng.poisson(truths, images), 2 * truths + 6)
    shares = 1 / np.arange(1, classes + 1)
    shares /= shares.sum()

    def boxes(count):
        sizes = np.exp(rng.uniform(2.3, 5.5, (images, count, 1)) + rng.normal(0, 0.25, (images, count, 2)))
        return np.concatenate([rng.random((images, count, 2)) * np.maximum([640, 480] - sizes, 0), sizes], 2)

    target = {"boxes": boxes(counts.max()), "labels": rng.choice(classes, (images, counts.max()), p=shares)}
    target["iscrowd"] = (rng.random(target["labels"].shape) < 0.01).astype(int)
    target["area"] = target["boxes"][..., 2:].prod(2) * 0.7
    rows, source = (
        np.arange(images)[:, None],
        (rng.random((images, detections)) * counts[:, None]).astype(int),
    )
    first = np.arange(detections) < counts[:, None]
    source = np.where(first, np.arange(detections), source)
    near = np.where(first, 0.85, 0.25) > rng.random(first.shape)
    moved, spread = target["boxes"][rows, source], np.where(first, 0.06, 0.25)[..., None]
    moved = np.abs(moved + rng.normal(size=moved.shape) * np.tile(moved[..., 2:], 2) * spread)
    known = rng.random(first.shape) < np.where(near, 0.9, 0.4)
    preds = {
        "boxes": np.where(near[..., None], moved, boxes(detections)),
        "scores": np.where(near & first, rng.beta(3, 2, first.shape), rng.beta(0.6, 8, first.shape)),
        "labels": np.where(known, target["labels"][rows, source], rng.choice(classes, first.shape, p=shares)),
    }
    target["labels"][np.arange(counts.max()) >= counts[:, None]] = -1
    return preds, target | {"image_id": np.arange(images)}
