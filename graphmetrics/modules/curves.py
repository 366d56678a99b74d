"""Summary steps over curves.

`tp` and `fp` are `[L, P]`, from `ReverseCumSum`: the first point holds the totals and the last is zero. A
label with no positives is NaN throughout, as is one with no negatives wherever they divide.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import defined, divide
from graphmetrics.modules.step import Step


def _drop(values: Tensor) -> Tensor:
    """What lies in each bucket."""
    return values[:, :-1] - values[:, 1:]


class Points(NamedTuple):
    tpr: Tensor
    fpr: Tensor
    specificity: Tensor
    precision: Tensor
    f1: Tensor
    occupied: Tensor
    support: Tensor


class CurvePoints(Step):
    """Rates at each point. Precision is NaN where nothing is predicted positive."""

    example = "f64[L,P] f64[L,P]"

    def forward(self, tp: Tensor, fp: Tensor) -> Points:
        positives, negatives = tp[:, :1], fp[:, :1]
        return Points(
            tpr=tp / positives,
            fpr=fp / negatives,
            specificity=(negatives - fp) / negatives,
            precision=tp / (tp + fp),
            f1=defined(2 * tp / (tp + fp + positives), positives > 0),
            occupied=_drop(tp + fp) > 0,
            support=tp[:, 0],
        )


class Area(NamedTuple):
    value: Tensor
    bound: Tensor


class RocArea(Step):
    """Trapezoids, which count a tie as half. Sharing a bucket can move the area by at most `bound`."""

    example = "f64[L,P] f64[L,P]"

    def forward(self, tp: Tensor, fp: Tensor) -> Area:
        pairs = 2 * tp[:, 0] * fp[:, 0]
        return Area(
            (_drop(fp) * (tp[:, :-1] + tp[:, 1:])).sum(1) / pairs, (_drop(fp) * _drop(tp)).sum(1) / pairs
        )


class PartialRocArea(Step):
    """The area up to `limit` false positive rate, scaled so that chance is 0.5 (McClish)."""

    example = "f64[L,P] f64[L,P] f64[]"

    def forward(self, tpr: Tensor, fpr: Tensor, limit: Tensor) -> Area:
        width = _drop(torch.where(fpr > limit, limit, fpr))
        rise = _drop(tpr) * divide(width, _drop(fpr), 0)
        chance = limit * limit / 2
        area = (width * (tpr[:, 1:] + rise / 2)).sum(1)
        bound = (width * (_drop(tpr) - rise / 2)).sum(1)
        return Area(0.5 + (area - chance) / (limit - chance) / 2, bound / (limit - chance) / 2)


class PrecisionArea(Step):
    """Average precision: the precision at each point, weighted by the recall gained there."""

    example = "f64[L,P] f64[L,P]"

    def forward(self, tp: Tensor, fp: Tensor) -> Area:
        def precision(true: Tensor, false: Tensor) -> Tensor:
            # The clip makes 0/0 zero, several times faster than a selection.
            return true / self.ops.clip(true + false, 1e-300, 1e300)

        gained = _drop(tp) / tp[:, :1]
        value = precision(tp[:, :-1], fp[:, :-1])
        best = precision(tp[:, :-1], fp[:, 1:])
        worst = precision(tp[:, 1:], fp[:, :-1]) + (fp[:, :-1] == 0).double()
        slack = torch.maximum(best - value, value - worst)
        return Area((gained * value).sum(1), (gained * slack).sum(1))


class EqualErrorRate(Step):
    """The mean of the two error rates where they are closest; at the highest such threshold."""

    example = "f64[L,P] f64[L,P]"

    def forward(self, tp: Tensor, fp: Tensor) -> Tensor:
        # Over a common denominator, equally close points compare as equal.
        positives, negatives = tp[:, :1], fp[:, :1]
        misses, alarms = ((positives - tp) * negatives).flip(1), (fp * positives).flip(1)
        closest = (alarms - misses).abs().argmin(1, keepdim=True)
        return ((alarms + misses).gather(1, closest) / (2 * positives * negatives))[:, 0]


class BestPoint(Step):
    """`[2, L]`: the largest `value` where `constraint >= floor`, and the threshold that gives it.

    Among equals it takes the larger constraint, then the higher threshold. A label with no such point whose
    value is above `void` gets 0 and a NaN threshold.
    """

    example = "f64[L,P] f64[L,P] f64[L,P] f64[] f64[] f64[L,P]"

    def forward(
        self, value: Tensor, constraint: Tensor, thresholds: Tensor, floor: Tensor, void: Tensor, rate: Tensor
    ) -> Tensor:
        allowed = torch.where((constraint >= floor) & (value > void), value, -1)
        best = allowed.amax(1, keepdim=True)
        runner = torch.where(allowed == best, constraint, -1)
        chosen = runner == runner.amax(1, keepdim=True)
        threshold = torch.where(chosen, thresholds, -torch.inf).amax(1, keepdim=True)
        point = torch.cat([self.ops.clip(best, 0, 1), defined(threshold, best >= 0)], 1)
        return defined(point, rate[:, :1] >= 0).T


class Curve(Step):
    """`[3, L, P]`: two rates and the thresholds."""

    example = "f64[L,P] f64[L,P] f64[L,P]"

    def forward(self, first: Tensor, second: Tensor, thresholds: Tensor) -> Tensor:
        return torch.stack([first, second, thresholds])


class Thresholds(Step):
    """`[L, P]`, from each bucket's lower edge; infinity at the last point, where nothing is positive."""

    example = "f64[L,B]"

    def forward(self, edges: Tensor) -> Tensor:
        return torch.cat([edges, torch.full_like(edges[:, :1], torch.inf)], 1)


class RiemannAreas(NamedTuple):
    interpolation: Tensor
    minoring: Tensor
    majoring: Tensor


class RiemannSums(Step):
    """The area under y over x, with each interval at its mean, lower and upper height, as in Keras."""

    example = "f64[L,P] f64[L,P]"

    def forward(self, x: Tensor, y: Tensor) -> RiemannAreas:
        left, right = y[:, :-1], y[:, 1:]
        heights = (left + right) / 2, torch.minimum(left, right), torch.maximum(left, right)
        return RiemannAreas(*((_drop(x) * height).sum(1) for height in heights))


class PrecisionAxes(NamedTuple):
    precision: Tensor
    interpolated_area: Tensor
    recall_gain: Tensor
    precision_gain: Tensor


class KerasPrecision(Step):
    """Precision with 0/0 as 0, its exact area between points (Davis and Goadrich), and the gains (Flach)."""

    example = "f64[L,P] f64[L,P]"

    def forward(self, tp: Tensor, fp: Tensor) -> PrecisionAxes:
        positives, negatives, picked = tp[:, :1], fp[:, :1], tp + fp
        slope = divide(_drop(tp), _drop(picked), 0)
        intercept = tp[:, 1:] - slope * picked[:, 1:]
        growth = torch.log(divide(picked[:, :-1], picked[:, 1:], 1))
        area = (slope * (_drop(tp) + intercept * growth)).sum(1) / tp[:, 0]

        odds = defined(positives / negatives, positives * negatives > 0)
        recall_gain = self.ops.clip(1 - odds * divide(positives - tp, tp, torch.inf), 0, 1)
        return PrecisionAxes(divide(tp, picked, 0), area, recall_gain, 1 - odds * divide(fp, tp, 0))
