"""The inputs of the update benchmark, and each library's way to count them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import torch
import torchmetrics as tm
from torcheval import metrics as te

import graphmetrics as gm

# torchmetrics and torcheval compare every score with every threshold in places. Past this they take seconds.
MOST_COMPARISONS = 3e8
OURS = "graphmetrics", "from torch"


class Contestant(NamedTuple):
    update: Callable
    value: Callable


@dataclass
class Cell:
    """`kind` is classes, mask, labels or thresholds."""

    kind: str
    shape: tuple
    dtype: str = "float32"
    weighted: bool = False
    channels_last: bool = False
    top_k: int = 1
    thresholds: int = 0

    def __str__(self):
        name = {"classes": "accuracy", "mask": "mask IoU", "labels": "label accuracy", "thresholds": "AUROC"}
        notes = {
            f"top-{self.top_k}": self.top_k > 1,
            f"{self.thresholds:,} thresholds": self.thresholds,
            "NHWC": self.channels_last,
            self.dtype: self.dtype != "float32",
            "weighted": self.weighted,
        }
        size = " x ".join(f"{each:,}" for each in self.shape)
        return ", ".join([f"{name[self.kind]} {size}", *(note for note, holds in notes.items() if holds)])

    @property
    def target(self):
        """The least lead over the fastest library: more on tiny batches, and less with weights."""
        return 1 if self.weighted else 2 if np.prod(self.shape) < 10_000 else 1.5

    @property
    def rivals_numpy(self):
        """Whether the goal of matching plain numpy applies."""
        return self.kind == "mask" or (
            self.kind == "classes" and self.shape[0] >= 50_000 and self.shape[1] <= 32
        )

    def data(self, rng):
        scores = rng.random(self.shape, "f4")
        if self.kind in ("classes", "mask"):
            axis = -1 if self.channels_last else 1
            guess = scores.argmax(axis)
            target = np.where(
                rng.random(guess.shape) < 0.7, guess, rng.integers(0, self.shape[axis], guess.shape)
            )
        else:
            target = (rng.random(self.shape) < scores).astype(np.int64)
        scores = (scores * 255 - 128 if self.dtype == "int8" else scores).astype(self.dtype)
        return scores, target, rng.random(len(target)) if self.weighted else None

    def contestants(self, preds, target, weight, threads):
        ours, theirs, torcheval, in_keras, plain = getattr(self, f"_{self.kind}")(preds, target, weight)
        p, t = torch.from_numpy(preds), torch.from_numpy(target)
        tensors, found = (p, t, None if weight is None else torch.from_numpy(weight)), {}
        for name, batch in zip(OURS, ((preds, target, weight), tensors), strict=True):
            metric = ours(threads=threads)
            found[name] = Contestant(partial(metric.update, *batch), metric.compute)
        if weight is None:  # only Keras takes weights
            for name, options in (("torchmetrics", {}), ("torchmetrics unchecked", {"validate_args": False})):
                if theirs:
                    peer = theirs(**options)
                    moved = p.movedim(-1, 1) if self.channels_last else p
                    found[name] = Contestant(partial(_with_floats, peer.update, moved, t), peer.compute)
            if torcheval:
                found["torcheval"] = torcheval(p, t)
        w = (
            None
            if weight is None
            else torch.from_numpy(np.repeat(weight, target[0].size)).float().view(t.shape)
        )
        found["Keras"] = Contestant(
            partial(_with_floats, lambda p, t: in_keras.update_state(t, p, w), p, t), in_keras.result
        )
        if plain:
            found["numpy"] = plain
        return found

    def _classes(self, preds, target, weight):
        classes, k = self.shape[1], self.top_k

        def plain():
            hit = preds.argmax(1) == target
            counts = np.bincount(target + classes * hit, weight, 2 * classes)
            return counts[classes:].sum() / counts.sum()

        options = {"task": "multiclass", "num_classes": classes, "top_k": k}
        return (
            partial(gm.Accuracy, **options),
            partial(tm.Accuracy, **options),
            partial(_torcheval, te.MulticlassAccuracy(k=k)),
            keras.metrics.SparseTopKCategoricalAccuracy(k)
            if k > 1
            else keras.metrics.SparseCategoricalAccuracy(),
            Contestant(plain, plain) if k == 1 else None,
        )

    def _mask(self, preds, target, weight):
        axis = -1 if self.channels_last else 1
        classes = self.shape[axis]

        def plain():
            cells = (target * classes + preds.argmax(axis)).reshape(-1)
            each = None if weight is None else np.repeat(weight, target[0].size)
            return _mean_iou(np.bincount(cells, each, classes**2).reshape(classes, classes))

        def torcheval(p, t):
            peer = te.MulticlassConfusionMatrix(classes)
            return Contestant(
                lambda: peer.update(p.argmax(axis).reshape(-1), t.reshape(-1)),
                lambda: _mean_iou(peer.compute().numpy()),
            )

        options = {"task": "multiclass", "num_classes": classes}
        return (
            partial(gm.JaccardIndex, **options, class_axis=axis),
            partial(tm.JaccardIndex, **options),
            torcheval,
            keras.metrics.MeanIoU(
                classes, sparse_y_pred=False, axis=axis, dtype=None if weight is None else "float32"
            ),
            Contestant(plain, plain),
        )

    def _labels(self, preds, target, weight):
        def plain():
            each = None if weight is None else np.repeat(weight, target[0].size)
            counts = np.bincount((2 * target + (preds > 0.5)).reshape(-1), each, 4)
            return (counts[0] + counts[3]) / counts.sum()

        options, flat = self._task(), preds.ndim != 2
        peer = te.BinaryAccuracy() if flat else te.MultilabelAccuracy(criteria="hamming")
        return (
            partial(gm.Accuracy, **options),
            partial(tm.Accuracy, **options),
            lambda p, t: _torcheval(peer, *((p.reshape(-1), t.reshape(-1)) if flat else (p, t))),
            keras.metrics.BinaryAccuracy(),
            Contestant(plain, plain),
        )

    def _thresholds(self, preds, target, weight):
        count, labels = self.thresholds, preds.shape[1] if preds.ndim == 2 else 1

        def plain():
            bucket = (preds * np.float32(count - 1)).astype(np.int64) + count * (
                target + 2 * np.arange(labels)
            )
            each = None if weight is None else np.repeat(weight, labels)
            return np.bincount(bucket.reshape(-1), each, 2 * count * labels)

        def area():
            above = np.cumsum(plain().reshape(labels, 2, count)[..., ::-1], -1)
            return _area(above[:, 1].T, above[:, 0].T)

        def torcheval(p, t):
            if labels == 1:
                peer = te.BinaryBinnedPrecisionRecallCurve(threshold=count)
            else:
                peer = te.MultilabelBinnedPrecisionRecallCurve(
                    num_labels=labels, threshold=count, optimization="memory"
                )
            return Contestant(
                partial(peer.update, p, t),
                lambda: _area(peer.num_tp.numpy()[::-1], peer.num_fp.numpy()[::-1]),
            )

        options = {**self._task(), "thresholds": count}
        return (
            partial(gm.AUROC, **options),
            partial(tm.AUROC, **options) if preds.size * count <= MOST_COMPARISONS else None,
            torcheval,
            keras.metrics.AUC(count, multi_label=labels > 1, num_labels=labels if labels > 1 else None),
            Contestant(plain, area),
        )

    def _task(self):
        return (
            {"task": "multilabel", "num_labels": self.shape[1]}
            if len(self.shape) == 2
            else {"task": "binary"}
        )


def _with_floats(update, p, t):
    # torchmetrics refuses int8 scores, and Keras casts the labels to their dtype, where they wrap.
    update(p if p.is_floating_point() else p.float(), t)


def _torcheval(peer, p, t):
    return Contestant(partial(peer.update, p, t), peer.compute)


def _mean_iou(matrix):
    hits = np.diag(matrix)
    return (hits / (matrix.sum(0) + matrix.sum(1) - hits)).mean()


def _area(tp, fp):
    return np.trapezoid(tp / tp[-1], fp / fp[-1], axis=0).mean()


def cells(rng):
    """Fixed sizes, then odd ones drawn from the seed."""
    for shape in ((1, 10), (32, 2), (256, 10), (1, 1000), (256, 1000), (1, 50_000), (64, 50_000)):
        yield Cell("classes", shape)
    for classes in (2, 10, 32):
        yield Cell("classes", (100_000, classes))
    yield Cell("classes", (256, 1000), top_k=5)
    yield Cell("classes", (256, 1000), "float16")
    yield Cell("classes", (256, 1000), "int8")
    yield Cell("classes", (100_000, 10), weighted=True)
    for shape in ((1, 2, 256, 256), (8, 2, 512, 512), (1, 19, 512, 1024), (1, 19, 1024, 2048)):
        yield Cell("mask", shape)
    yield Cell("mask", (1, 512, 512, 2), channels_last=True)
    yield Cell("mask", (1, 512, 1024, 19), channels_last=True)
    yield Cell("mask", (1, 19, 512, 1024), "float16")
    yield Cell("mask", (1, 19, 512, 1024), "int8")
    yield Cell("mask", (4, 19, 256, 256), weighted=True)
    for shape in ((32,), (100_000,), (4, 512, 512), (1, 1000), (256, 1000), (100_000, 5)):
        yield Cell("labels", shape)
    yield Cell("labels", (100_000,), weighted=True)
    for thresholds in (10, 200, 10_000):
        yield Cell("thresholds", (1_000_000,), thresholds=thresholds)
    yield Cell("thresholds", (256,), thresholds=200)
    yield Cell("thresholds", (256, 1000), thresholds=200)
    yield Cell("thresholds", (100_000,), thresholds=200, weighted=True)

    def odd(low, high):
        return int(np.exp(rng.uniform(np.log(low), np.log(high)))) | 1

    yield Cell("classes", (odd(2, 2000), odd(3, 3000)))
    yield Cell("classes", (odd(50_000, 100_000), odd(3, 31)))
    yield Cell("mask", (odd(1, 4), odd(3, 40), odd(100, 500), odd(100, 500)))
    yield Cell("labels", (odd(10, 3000), odd(3, 300)))
    yield Cell("thresholds", (odd(1000, 500_000),), thresholds=odd(10, 1000))
