"""Update steps that count decisions: per class, per label, as a matrix and at the top k ranks.

Count tensors are flat, so that onnxruntime can scatter into them in place. Weights have the dtype of the
counts, and are 0 for samples that do not count.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import places, put_at, take, take_rows, where_true
from graphmetrics.modules.primitives import cast_like, expand_like
from graphmetrics.modules.step import Step


class Top1(Step):
    """The class with the highest score on axis 1; the lowest index among ties."""

    example = "f32[N,C]"

    def forward(self, scores: Tensor) -> Tensor:
        return scores.argmax(1).int()


class Top1OfBlocks(Step):
    """`Top1` of rows cut into blocks, `[N, K, B]` and `listed` as `[N * K, B]`: the best block's best class.

    onnxruntime finds maxima with vector instructions, but their places one score at a time.
    """

    example = "f32[N,K,B] f32[M,B] i64[] i64[]"

    def forward(self, blocks: Tensor, listed: Tensor, count: Tensor, block_size: Tensor) -> Tensor:
        best = blocks.amax(2).argmax(1)
        within = take_rows(listed, places(best) * count + best).argmax(1)
        return (best * block_size + within).int()


class RepeatColumns(Step):
    """Fills the last block with the first scores again, which lose the tie with themselves."""

    example = "f32[N,C] i64[K]"

    def forward(self, scores: Tensor, columns: Tensor) -> Tensor:
        return torch.cat([scores, scores.index_select(1, columns)], 1)


class Top1OfTwo(Step):
    example = "f32[A,2,S]"

    def forward(self, scores: Tensor) -> Tensor:
        return (scores[:, 1:] > scores[:, :1]).int()


class TopKHits(Step):
    """The target where fewer than `k` classes rank ahead of it, else the `best` class.

    Counting this prediction gives top-k accuracy, precision and recall. Ranks are counted, not sorted, so
    that ties go to the lowest index on every device. `target` has a class axis of size 1.
    """

    example = "f32[3,C,4] i32[3,1,4] i32[C,1] i32[12] i32[]"

    def forward(self, scores: Tensor, target: Tensor, classes: Tensor, best: Tensor, k: Tensor) -> Tensor:
        own = self.ops.pick(scores, target, classes)
        ahead = self.ops.either(scores > own, (scores >= own) & (classes < target))
        hit = (self.ops.count(ahead, 1).int().reshape(-1) < k).int()
        return best + hit * (target.reshape(-1) - best)


class TopKOfMisses(Step):
    """`TopKHits` of rows, which ranks only those whose `best` class is wrong, and that are no sure miss.

    Only the last block can repeat another's score, so a row is one if over `k` `blocks` beat its target.
    """

    example = "f32[N,C] f32[N,K,B] i32[N] i32[C] i32[N] i32[]"

    def forward(
        self, scores: Tensor, blocks: Tensor, target: Tensor, classes: Tensor, best: Tensor, k: Tensor
    ) -> Tensor:
        ahead = blocks.amax(2) > self.ops.pick(scores, target.unsqueeze(1), classes)
        misses = where_true((best != target) & (self.ops.count(ahead, 1).int() <= k))
        labels = take(target, misses).unsqueeze(1)
        hits = TopKHits().forward(take_rows(scores, misses), labels, classes, take(best, misses), k)
        return put_at(best, misses, hits)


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


class AddMatrix(Step):
    """`CountClasses` from a batch's confusion matrix `[C, C]`. `right` is the identity matrix."""

    example = "i64[6] i64[6] i64[3,3] i64[3,3]"

    def forward(self, labelled: Tensor, predicted: Tensor, matrix: Tensor, right: Tensor) -> PerClass:
        hits = matrix * right
        misses, diagonal = matrix - hits, hits.sum(1)
        return PerClass(
            labelled + torch.cat([misses.sum(1), diagonal]), predicted + torch.cat([misses.sum(0), diagonal])
        )


class TwoByTwo(Step):
    """`[L * 2 * 2]` counts by label, truth and decision, from each label's four sums.

    `signs` has a row for each count: how the sums add up to it.
    """

    example = "f64[1] f64[L] f64[L] f64[L] f64[4,4]"

    def forward(self, total: Tensor, true: Tensor, chosen: Tensor, tp: Tensor, signs: Tensor) -> Tensor:
        sums = torch.cat([expand_like(total, true), true, chosen, tp])
        return (signs @ sums.reshape(4, -1)).T.reshape(-1)


class Quadrants(NamedTuple):
    tn: Tensor
    fp: Tensor
    fn: Tensor
    tp: Tensor


class SplitWeights(Step):
    """Each weight in the cell of its truth and decision, and 0 in the others. Nothing rounds."""

    example = "f64[N] f64[N] f64[N]"

    def forward(self, weight: Tensor, true: Tensor, chosen: Tensor) -> Quadrants:
        positive = weight * true
        negative = weight - positive
        tp, fp = positive * chosen, negative * chosen
        return Quadrants(negative - fp, fp, positive - tp, tp)


class AnyAtMost(Step):
    example = "f32[N] f32[]"

    def forward(self, scores: Tensor, edge: Tensor) -> Tensor:
        return scores.min() <= edge


class ChooseAll(Step):
    """The same counts, had every decision been 1. `moves` is `[[0, 1], [0, 1]]`."""

    example = "f64[S] f64[2,2]"

    def forward(self, counts: Tensor, moves: Tensor) -> Tensor:
        return (counts.reshape(-1, 2) @ moves).reshape(-1)


class Exact(NamedTuple):
    right: Tensor
    weight: Tensor


class AllRight(Step):
    """1 for each sample whose kept entries on axis 1 are all right, and its weight. Both are flat."""

    example = "i32[A,L,S] i32[A,L,S] b[A,L,S] i64[A,L,S]"

    def forward(self, prediction: Tensor, target: Tensor, keep: Tensor, weight: Tensor) -> Exact:
        right = (keep & (prediction != target)).float().sum(1) == 0
        return Exact(right.int().reshape(-1), cast_like(weight.double().amax(1), weight).reshape(-1))


class WrongAndRight(Step):
    """Each sample's weights `[B, 2]`, from `[B, 1, S]` zeros and ones."""

    example = "i32[B,1,S] f64[B,1,S]"

    def forward(self, right: Tensor, weight: Tensor) -> Tensor:
        hits = (right.double() * weight).sum(2)
        return torch.cat([weight.sum(2) - hits, hits], 1)


class MarkIgnored(Step):
    """-1 where not kept."""

    example = "i32[N] b[N]"

    def forward(self, prediction: Tensor, keep: Tensor) -> Tensor:
        return (prediction + 1) * keep.int() - 1
