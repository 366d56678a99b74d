"""Update steps that count decisions: per class, per label, as a matrix and at the top k ranks.

Count tensors are flat, so that onnxruntime can scatter into them in place. Weights have the dtype of the
counts, and are 0 for samples that do not count.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.step import Step


class Top1(Step):
    """The class with the highest score on axis 1; the lowest index among ties."""

    example = "f32[N,C]"

    def forward(self, scores: Tensor) -> Tensor:
        return scores.argmax(1).int()


class TopKHits(Step):
    """The target where it ranks among the first `len(ranks)` classes, else the top class.

    Counting this prediction gives top-k accuracy, precision and recall.
    """

    example = "f32[N,C] i32[N] i32[K]"

    def forward(self, scores: Tensor, target: Tensor, ranks: Tensor) -> Tensor:
        best, hit = self.ops.top_k_hit(scores, target, ranks)
        return best + hit * (target - best)


class Exceeds(Step):
    """1 where the score is above the edge."""

    example = "f32[N] f32[N]"

    def forward(self, scores: Tensor, edge: Tensor) -> Tensor:
        return self.ops.exceeds(scores, edge).int()


class PerClass(NamedTuple):
    labelled: Tensor
    predicted: Tensor


class CountClasses(Step):
    """Wrong and right predictions, `[2 * C]` each: by the class labelled, and by the class predicted."""

    example = "i64[S] i64[S] i32[N] i32[N] i64[N] i32[]"

    def forward(
        self,
        labelled: Tensor,
        predicted: Tensor,
        prediction: Tensor,
        target: Tensor,
        weight: Tensor,
        classes: Tensor,
    ) -> PerClass:
        row = (prediction == target).int() * classes
        return PerClass(
            self.ops.segment_sum(labelled, row + target, weight),
            self.ops.segment_sum(predicted, row + prediction, weight),
        )


class CountPairs(Step):
    """The confusion matrix `[C * C]`: a row for each label, a column for each prediction."""

    example = "i64[S] i32[N] i32[N] i64[N] i32[]"

    def forward(
        self, matrix: Tensor, prediction: Tensor, target: Tensor, weight: Tensor, classes: Tensor
    ) -> Tensor:
        return self.ops.segment_sum(matrix, target * classes + prediction, weight)


class CountDecisions(Step):
    """`[L * 2 * 2]` unweighted counts by label, truth and decision, from `[A, L, S]` zeros and ones.

    Sums are several times faster than a segment sum, and exact in float32 up to 2^24 entries a batch.
    """

    example = "i64[T] i32[A,L,S] i32[A,L,S] b[A,L,S]"

    def forward(self, counts: Tensor, decision: Tensor, truth: Tensor, keep: Tensor) -> Tensor:
        kept = keep.float()
        true, chosen = truth.float() * kept, decision.float() * kept
        total, positives, picked, tp = (x.sum((0, 2)) for x in (kept, true, chosen, true * chosen))
        cells = torch.stack([total - positives - (picked - tp), picked - tp, positives - tp, tp], 1)
        return counts + self.ops.cast_like(cells.reshape(-1), counts)


class CountExact(Step):
    """Wrong and right samples, `[2]`. A sample is right if all its kept entries on axis 1 are."""

    example = "i64[2] i32[A,L,S] i32[A,L,S] b[A,L,S] i64[A,L,S]"

    def forward(
        self, counts: Tensor, prediction: Tensor, target: Tensor, keep: Tensor, weight: Tensor
    ) -> Tensor:
        right = (keep & (prediction != target)).float().sum(1) == 0
        sample_weight = self.ops.cast_like(weight.double().amax(1), counts)
        return self.ops.segment_sum(counts, right.int().reshape(-1), sample_weight.reshape(-1))
