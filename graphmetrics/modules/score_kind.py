"""Steps that tell probabilities from logits, by where the scores of a whole stream lie.

`ranges` holds five counts: the scores kept; those below 0 by more than a rounding error; those below -0.01;
those above 1 by more than a rounding error; and those far out, beyond [-0.5, 1.5].
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.graphs import MOST_STRAYS, PROBABILITY_RANGE, ROUNDING_ERROR
from graphmetrics.modules.primitives import cast_like, constant
from graphmetrics.modules.step import Step


class SawLogits(Step):
    """Raises the flag, for good, once a score lies outside the range of probabilities."""

    example = "i64[1] f32[N]"

    def forward(self, flag: Tensor, scores: Tensor) -> Tensor:
        low, high = (constant(end, scores) for end in PROBABILITY_RANGE)
        outside = self.ops.any_outside(scores, low, high)
        return torch.maximum(flag, cast_like(outside, flag))


class Length(Step):
    """That of flat values, as `[1]`."""

    example = "f32[N]"

    def forward(self, values: Tensor) -> Tensor:
        # Only this spelling exports as a lone Shape.
        return torch.scalar_tensor(values.shape[0], dtype=torch.int64).reshape(-1)


class CountTrue(Step):
    """Sums in the dtype of `like`, which must hold the count."""

    example = "b[N] f32[]"

    def forward(self, mask: Tensor, like: Tensor) -> Tensor:
        return cast_like(mask, like).reshape(1, -1).sum(1)


class DrawInShares(Step):
    """Rows on axis 1 that sum to about 100 or 255 may be percentages or 8-bit codes, so they are not far."""

    example = "f32[N,C]"

    def forward(self, scores: Tensor) -> Tensor:
        total = scores.sum(1, keepdim=True)
        percent, codes = (
            self.ops.within(total, constant(low, total), constant(high, total))
            for low, high in ((96, 104), (240, 264))
        )
        shares = cast_like(percent | codes, total)
        return torch.minimum(scores, constant(1.5, total) / shares)


class CountRanges(Step):
    """Adds scores to `ranges`. Those not among the `kept` must be 0. Sums are in the dtype of `like`."""

    example = "i64[5] f32[N] i64[1] f32[]"

    def forward(self, ranges: Tensor, scores: Tensor, kept: Tensor, like: Tensor) -> Tensor:
        row = scores.reshape(1, -1)
        low = [
            self.ops.exceeds(-row, constant(edge, row))
            for edge in (ROUNDING_ERROR, -PROBABILITY_RANGE[0], 0.5)
        ]
        high = [self.ops.exceeds(row, constant(edge, row)) for edge in (1 + ROUNDING_ERROR, 1.5)]
        masks = low[0], low[1], high[0], self.ops.either(low[2], high[1])
        counts = torch.cat([cast_like(mask, like).sum(1) for mask in masks])
        return ranges + torch.cat([kept, cast_like(counts, ranges)])


class Kind(NamedTuple):
    """Each is a bool `[1]`."""

    known: Tensor
    spread_as_logits: Tensor
    clipping_matters: Tensor


class JudgeScores(Step):
    """A `known` stream is logits if `saw_logits`, and else probabilities.

    `classes` is the class count of a multiclass stream, and 1 for any other.
    """

    example = "f64[5] i64[1] f64[]"

    def forward(self, ranges: Tensor, saw_logits: Tensor, classes: Tensor) -> Kind:
        kept, negative, below, above, far = (ranges[at : at + 1] for at in range(5))
        flagged, outside, multiclass = saw_logits > 0, below + above, classes > 1
        # After a ReLU, a row of logits may have just one large score.
        many = (4 * outside >= kept) | (multiclass & (4 * far * classes >= kept))
        stray = (far == 0) & (outside < 2) & (kept > 2)
        # Resized probabilities ring at both ends, and never by much. `DrawInShares` makes shares look so too.
        overshoot = (above > far) & (10 * far < outside)
        # A state from before `ranges` has only its flag.
        uncounted = outside == 0
        spread_as_logits = flagged & (uncounted | (many & ~stray & ~overshoot))
        # Percentages and 8-bit codes are never negative.
        logits = spread_as_logits & (uncounted | multiclass | (negative > 0) | (kept < 5))
        # The logarithms of probabilities crowd up to 0, and never pass it. Some may round to it.
        near, nearest = negative - far, negative - below
        crowded = ((negative == kept) & (near >= 10)) | ((nearest >= 5) & (4 * nearest >= near))
        logits = logits & ~(crowded & (above == 0) & (far > 0) & ~multiclass)
        probabilities = ~flagged & ((negative == 0) | (3 * negative < kept))
        clipping_matters = (100 * (negative + above) > kept) | (
            flagged & (uncounted | (outside > MOST_STRAYS))
        )
        return Kind(logits | probabilities, spread_as_logits, clipping_matters)
