"""What became of each image's detections and truths, at every score threshold and in a list of images."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.graphs import KINDS
from graphmetrics.metrics.rows import FN, FP, TP
from graphmetrics.tasks.classification.rows import ratios
from graphmetrics.tasks.rows import Arrays, Json

CONFIDENT = 0.25  # the score from which a detection is drawn and listed, unless a threshold is given
# Hundredths, and coarser steps for scores that are logits or percent. The nearest to CONFIDENT wins a tie.
THRESHOLDS = np.concatenate(
    [[-1e4, -8, -4, -2, -1, -0.5], np.arange(101) / 100, [2, 4], np.arange(1, 20) * 5]
)
RATIOS = "precision", "recall", "f1"
RIGHT, IGNORED = map(KINDS.index, ("right", "ignored"))

_MOST_BOXES, _MOST_NAMES = 30, 4


class Matching(NamedTuple):
    """One model's, for a batch of images."""

    detections: Array
    truths: Array
    kinds: Array  # of each detection, or -1
    matched_scores: Array  # of each truth: its detection's, -inf for none, or NaN if it does not count

    def missed(self, threshold: float) -> Array:
        return self.matched_scores < threshold

    def false(self, threshold: float) -> Array:
        false: Array = (self.kinds > IGNORED) & (self.detections["scores"] >= threshold)
        return false

    def counts(self, thresholds: Array) -> tuple[Array, Array]:
        """From each threshold up: each image's tp, fp, fn and tn, and the batch's detections by kind."""
        images, size = len(self.kinds), len(thresholds) + 1
        cells = (np.arange(images)[:, None] * (len(KINDS) + 1) + self.kinds + 1) * size
        cells += size - 1 - np.searchsorted(thresholds, self.detections["scores"], "right")
        each = np.bincount(cells.ravel(), minlength=images * (len(KINDS) + 1) * size).reshape(
            images, -1, size
        )
        above = each[:, 1:, :-1].cumsum(2)[..., ::-1]
        rows = np.zeros((images, len(thresholds), 4))
        rows[..., TP], rows[..., FP] = above[:, RIGHT], above[:, IGNORED + 1 :].sum(1)
        rows[..., FN] = (~np.isnan(self.matched_scores)).sum(1, keepdims=True) - above[:, RIGHT]
        return rows, above.sum(0)

    def boxes(self, row: int, threshold: float, missed: Array, name: Callable[[int], str]) -> list[Json]:
        """Those to draw on an image: the `missed` truths, and the best of its confident detections."""
        truths, found, kinds = self.truths[row], self.detections[row], self.kinds[row]
        drawn: list[tuple[Any, Json]] = [
            (each, {"kind": "missed"}) for each in truths[missed[row]][:_MOST_BOXES]
        ]
        confident = np.flatnonzero((found["scores"] >= threshold) & (kinds >= 0) & (kinds != IGNORED))
        for at in confident[np.argsort(-found["scores"][confident], kind="stable")[:_MOST_BOXES]]:
            drawn.append(
                (found[at], {"kind": KINDS[kinds[at]], "score": round(float(found["scores"][at]), 3)})
            )
        return [
            {"box": [round(x, 1) for x in each["boxes"].tolist()], "class": name(each["labels"]), **rest}
            for each, rest in drawn
            if "boxes" in each.dtype.names
        ]


def at_best_threshold(thresholds: Array, counts: Array) -> Arrays:
    """From `[R, thresholds, 4]`: `RATIOS` where F1 is highest, and the "index" of that threshold."""
    order = np.argsort(abs(thresholds - CONFIDENT), kind="stable")
    found = ratios(RATIOS, False, None, counts)
    best = order[np.nan_to_num(found["f1"])[:, order].argmax(1)]
    return {name: each[np.arange(len(best)), best] for name, each in found.items()} | {"index": best}


def by_class(labels: Array, counted: Array, classes: int) -> tuple[Array, Array]:
    """How many objects each class has, and how many images hold one."""
    images, at = np.nonzero(counted)
    held = np.unique(images * classes + labels[images, at]) % max(classes, 1)
    return np.bincount(labels[images, at], minlength=classes), np.bincount(held, minlength=classes)


def most_of_a_class(labels: Array, counted: Array, limit: int) -> Array:
    """Whether each image has more than `limit` of one class."""
    over = np.zeros(len(labels), bool)
    for row in np.flatnonzero(counted.sum(1) > limit):
        over[row] = np.bincount(labels[row][counted[row]]).max() > limit
    return over


def in_words(labels: Array, name: Callable[[int], str]) -> str:
    """As in "3 person, dog"."""
    counts = Counter(labels.tolist()).most_common()
    words = [f"{count} " * (count > 1) + name(label) for label, count in counts[:_MOST_NAMES]]
    rest = sum(count for _, count in counts[_MOST_NAMES:])
    return ", ".join(words) + f" and {rest} more" * (rest > 0)
