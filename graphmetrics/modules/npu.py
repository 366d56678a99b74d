"""The primitives of the `npu` profile, for hardware that computes floats as fp16 and has no 64-bit types.

They use no float64, no scatter, no sort and no Or, and no float sum passes 2,048, where fp16 stops counting.
Each is exact for float32 scores where floats are float32, and for fp16 scores where floats are fp16.
"""

import torch
from torch import Tensor

from graphmetrics.graphs import NPU_SCORE_LIMIT
from graphmetrics.modules.primitives import Primitives, _operator, cast_like

# The steps that an update in this profile links, and that use a primitive below.
NPU_STEPS = (
    *("Ignore", "IsNumber", "IsWithin", "EveryInRow", "CountFalse", "SawLogits", "CountRanges"),
    *("Exceeds", "TopKHits", "CeilBucket", "CountClasses", "CountPairs", "SegmentSum"),
)

_ROWS = 2048
_WIDTH = 64


@_operator
def _quotient(values: Tensor, divisor: Tensor) -> Tensor:
    # The exporter would divide integers as floats.
    return values // divisor


class NpuPrimitives(Primitives):
    def exceeds(self, scores: Tensor, edge: Tensor) -> Tensor:
        """fp16 hardware rounds the edge. Where that raises it, a score on the rounded edge is above."""
        rounded = edge.half().float()
        return self.either(scores > edge, scores >= torch.where(rounded > edge, rounded, torch.inf))

    def ceil_bucket(self, probability: Tensor, score: Tensor, edges: Tensor, steps: Tensor) -> Tensor:
        """Compares with every edge, even or not: fp16 is too coarse for `probability * steps`."""
        return self.count(self.exceeds(score.unsqueeze(-1), edges), -1)

    def segment_sum(self, totals: Tensor, segment: Tensor, values: Tensor) -> Tensor:
        """For values of 0 or 1: a product of two one-hot matrices, for at most 2,048 rows at a time.

        The cells are laid out 64 to a line, so that neither matrix is as wide as `totals`.
        """
        size, cells = segment.shape[0], totals.shape[0]
        blocks = (size + _ROWS - 1) // _ROWS
        rows = (size + blocks - 1) // blocks
        padding = segment.new_zeros(blocks * rows - size)
        segment, values = (torch.cat([x.int(), padding]).reshape(blocks, rows, 1) for x in (segment, values))
        line = _quotient(segment, segment.new_tensor(_WIDTH))
        lines, places = (
            torch.arange(n, dtype=torch.int32, device=segment.device)
            for n in ((cells + _WIDTH - 1) // _WIDTH, _WIDTH)
        )
        in_line = (line == lines).float() * values.float()
        in_place = (segment - line * _WIDTH == places).float()
        # Made the other way round, with no transpose, one block of over 512 rows fails to compile on QNN.
        counts = (in_line.transpose(1, 2) @ in_place).reshape(blocks, -1)[:, :cells]
        return totals + cast_like(counts.int().sum(0, dtype=torch.int32), totals)

    def pick(self, scores: Tensor, target: Tensor, classes: Tensor) -> Tensor:
        return torch.where(classes == target, scores, -NPU_SCORE_LIMIT).amax(1, keepdim=True)

    def is_number(self, values: Tensor) -> Tensor:
        """The one test that every provider fails NaN on. Infinities fail it too."""
        return values.abs() < NPU_SCORE_LIMIT

    def within(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return self.is_number(values) & ~self.either(self.exceeds(values, high), self.exceeds(-values, -low))

    def any_outside(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return self.count(~self.within(values, low, high).reshape(1, -1), 1) > 0

    def either(self, first: Tensor, second: Tensor) -> Tensor:
        return ~(~first & ~second)

    def count(self, mask: Tensor, axis: int) -> Tensor:
        return mask.int().sum(axis, dtype=torch.int32)

    def count_all(self, mask: Tensor) -> Tensor:
        return self.count(mask.reshape(1, -1), 1)
