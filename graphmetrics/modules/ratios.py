"""Summary steps over tp, fp, fn and tn. Classes are on the last axis; all is float64."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import defined, divide
from graphmetrics.modules.step import Step


class Outcomes(NamedTuple):
    tp: Tensor
    fp: Tensor
    fn: Tensor
    tn: Tensor


class ClassOutcomes(Step):
    """From the state of `CountClasses`, `[2, C]` each."""

    example = "f64[2,C] f64[2,C]"

    def forward(self, labelled: Tensor, predicted: Tensor) -> Outcomes:
        tp, fp, fn = labelled[1], predicted[0], labelled[0]
        tn = (tp.sum() - tp) + (fn.sum() - fn - fp)
        return Outcomes(tp, fp, fn, torch.maximum(tn, tp * 0))


class LabelOutcomes(Step):
    """From `[L, 2, 2]` counts by truth and decision."""

    example = "f64[L,2,2]"

    def forward(self, counts: Tensor) -> Outcomes:
        return Outcomes(counts[:, 1, 1], counts[:, 0, 1], counts[:, 1, 0], counts[:, 0, 0])


class MatrixOutcomes(Step):
    """From a confusion matrix. `classes` is the column 0 to C - 1."""

    example = "f64[C,C] i64[C,1]"

    def forward(self, matrix: Tensor, classes: Tensor) -> Outcomes:
        tp = matrix.gather(1, classes).reshape(-1)
        fp, fn = matrix.sum(0) - tp, matrix.sum(1) - tp
        return Outcomes(tp, fp, fn, matrix.sum() - tp - fp - fn)


class Pool(Step):
    """The sum over the classes, as one class: the micro average's counts."""

    example = "f64[C]"

    def forward(self, counts: Tensor) -> Tensor:
        return counts.sum(-1, keepdim=True)


class Total(Step):
    example = "f64[C]"

    def forward(self, values: Tensor) -> Tensor:
        return values.sum(-1)


class ClassRatios(NamedTuple):
    precision: Tensor
    recall: Tensor
    fbeta: Tensor
    iou: Tensor
    accuracy: Tensor
    hamming: Tensor
    specificity: Tensor
    npv: Tensor
    support: Tensor


class Ratios(Step):
    """Each class's ratios. A class in neither labels nor predictions is NaN; other 0/0 is `zero_division`.

    Where classes exclude each other (`exclusive`), a class's accuracy is its recall. Where they do not, true
    negatives alone define accuracy, specificity and negative predictive value.
    """

    example = "f64[C] f64[C] f64[C] f64[C] f64[] f64[] f64[]"

    def forward(
        self,
        tp: Tensor,
        fp: Tensor,
        fn: Tensor,
        tn: Tensor,
        beta: Tensor,
        zero_division: Tensor,
        exclusive: Tensor,
    ) -> ClassRatios:
        def share(part: Tensor, rest: Tensor, where: Tensor) -> Tensor:
            return defined(divide(part, part + rest, zero_division), where)

        occurs = tp + fp + fn > 0
        right, wrong = tp + tn * (1 - exclusive), fn + fp * (1 - exclusive)
        judged = occurs | (right > 0)
        accuracy = share(right, wrong, judged)
        return ClassRatios(
            precision=share(tp, fp, occurs),
            recall=share(tp, fn, occurs),
            fbeta=share((1 + beta * beta) * tp, beta * beta * fn + fp, occurs),
            iou=share(tp, fp + fn, occurs),
            accuracy=accuracy,
            hamming=defined(divide(wrong, right + wrong, 1 - zero_division), judged),
            specificity=share(tn, fp, judged),
            npv=share(tn, fn, judged),
            support=tp + fn,
        )


class Averages(NamedTuple):
    each: Tensor
    mean: Tensor


class Average(Step):
    """The values of the classes that count, and the weighted mean of those among them that are defined."""

    example = "f64[C] f64[C] f64[C]"

    def forward(self, values: Tensor, weights: Tensor, counted: Tensor) -> Averages:
        each = defined(values, counted > 0)
        weights = torch.where(each == each, weights, 0)
        return Averages(each, torch.where(weights > 0, each * weights, 0).sum(-1) / weights.sum(-1))


class StatRows(Step):
    """`[5, C]`: tp, fp, tn, fn and support."""

    example = "f64[C] f64[C] f64[C] f64[C]"

    def forward(self, tp: Tensor, fp: Tensor, fn: Tensor, tn: Tensor) -> Tensor:
        return torch.stack([tp, fp, tn, fn, tp + fn])


class Mean(Step):
    """NaN before the first sample."""

    example = "f64[C] f64[C]"

    def forward(self, total: Tensor, weight: Tensor) -> Tensor:
        return total / weight


class ShareRight(Step):
    """From wrong and right on the last axis. `right` is `[0, 1]`."""

    example = "f64[2] f64[2]"

    def forward(self, counts: Tensor, right: Tensor) -> Tensor:
        return (counts * right).sum(-1) / counts.sum(-1)


class Normalized(NamedTuple):
    true: Tensor
    pred: Tensor
    all: Tensor


class Normalize(Step):
    """`[L, C, C]` matrices as shares of each row, column and whole. An empty row or column is zeros."""

    example = "f64[L,C,C]"

    def forward(self, matrices: Tensor) -> Normalized:
        total = matrices.sum((1, 2), keepdim=True)
        sums = matrices.sum(2, keepdim=True), matrices.sum(1, keepdim=True), total
        return Normalized(*(defined(divide(matrices, part, 0), total > 0) for part in sums))
