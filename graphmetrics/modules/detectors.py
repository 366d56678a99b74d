"""From a detector's raw outputs to boxes on the image: decoding, NMS, and the way back through the letterbox.

Raw values are [B, columns, N], with a box on each index of the last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.primitives import expand_like
from graphmetrics.modules.step import Step

_LARGEST_LOG_SIZE = 20
_CONFIDENT = 0.5


@torch.library.custom_op("graphmetrics::suppress", mutates_args=())
def _suppress(corners: Tensor, scores: Tensor, most: Tensor, iou: Tensor, floor: Tensor) -> Tensor:
    """ONNX's NonMaxSuppression: a row of image, class and box for each that is kept."""
    kept = []
    for image, label in (scores > floor).any(2).nonzero().tolist():
        low, high, own = corners[image, :, :2], corners[image, :, 2:], scores[image, label]
        area, left = (
            (high - low).prod(1),
            own.argsort(descending=True, stable=True)[: int((own > floor).sum())],
        )
        for _ in range(int(most)):
            if not len(left):
                break
            best, left = left[0], left[1:]
            kept.append([image, label, int(best)])
            shared = (high[left].minimum(high[best]) - low[left].maximum(low[best])).clamp(min=0).prod(1)
            left = left[~(shared / (area[left] + area[best] - shared) > iou)]
    return torch.tensor(kept, dtype=torch.int64).reshape(-1, 3)


@_suppress.register_fake
def _(corners: Tensor, scores: Tensor, most: Tensor, iou: Tensor, floor: Tensor) -> Tensor:
    return corners.new_empty((torch.library.get_ctx().new_dynamic_size(max=2**31), 3), dtype=torch.int64)


@torch.library.custom_op("graphmetrics::largest", mutates_args=())
def _largest(values: Tensor, places: Tensor) -> Tensor:
    """The indices of each row's largest values, one for each of `places`. Ties keep their order."""
    return values.argsort(dim=1, descending=True, stable=True)[:, : len(places)].clone()


@_largest.register_fake
def _(values: Tensor, places: Tensor) -> Tensor:
    return values.new_empty((values.shape[0], places.shape[0]), dtype=torch.int64)


class Proposals(NamedTuple):
    """[B, K] each. `box` is an index on the boxes' axis, and a score of 0 or less proposes nothing."""

    scores: Tensor
    labels: Tensor
    box: Tensor


class BestBoxes(NamedTuple):
    corners: Tensor
    scores: Tensor
    labels: Tensor


class ImageBoxes(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor


def _positions(values: Tensor) -> Tensor:
    return torch.arange(values.shape[1]).expand(values.shape)


class Dequantize(Step):
    example = "f32[N] f32[] f32[]"

    def forward(self, values: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        return (values - zero_point) * scale


class PickColumns(Step):
    example = "f32[B,K,N] i64[M]"

    def forward(self, values: Tensor, columns: Tensor) -> Tensor:
        return values.index_select(1, columns)


class NanUnlessFinite(Step):
    """[B, 1]: 0 for an image whose values are all finite, and else NaN."""

    example = "f32[B,N]"

    def forward(self, values: Tensor) -> Tensor:
        total = values.abs().sum(1, keepdim=True)
        return total - total


class DecodeGrid(Step):
    """YOLOX's centres, as offsets from their cells, and logarithms of sizes, both in strides."""

    example = "f32[B,4,N] f32[2,N] f32[N]"

    def forward(self, raw: Tensor, cells: Tensor, strides: Tensor) -> Tensor:
        sizes = self.ops.clip(raw[:, 2:], -_LARGEST_LOG_SIZE, _LARGEST_LOG_SIZE).exp()
        return torch.cat([raw[:, :2] + cells, sizes], 1) * strides


class DecodeDistances(Step):
    """Corners, from how many strides each side lies from the centre of its cell."""

    example = "f32[B,4,N] f32[2,N] f32[N]"

    def forward(self, raw: Tensor, cells: Tensor, strides: Tensor) -> Tensor:
        return torch.cat([cells + 0.5 - raw[:, :2], cells + 0.5 + raw[:, 2:]], 1) * strides


class MixCorners(Step):
    """[B, N, 4]: x1, y1, x2 and y2, each the sum of a box's four numbers times a row of `weights`."""

    example = "f32[B,4,N] f32[4,4]"

    def forward(self, boxes: Tensor, weights: Tensor) -> Tensor:
        return (weights @ boxes).transpose(1, 2)


class Suppress(Step):
    """NMS within each class, over every class of every box."""

    example = "f32[B,N,4] f32[B,C,N] i64[1] f32[1] f32[1]"

    def forward(self, corners: Tensor, scores: Tensor, most: Tensor, iou: Tensor, floor: Tensor) -> Proposals:
        kept = _suppress(corners, scores, most, iou, floor)
        image, label, box = kept[:, 0], kept[:, 1], kept[:, 2]
        found = scores.flatten().gather(0, (image * scores.shape[1] + label) * scores.shape[2] + box)
        own = (torch.arange(scores.shape[0])[:, None] == image).float() * found
        return Proposals(own, expand_like(label.float(), own), expand_like(box, own))


class ProposeEveryClass(Step):
    example = "f32[B,C,N]"

    def forward(self, scores: Tensor) -> Proposals:
        labels = expand_like(torch.arange(scores.shape[1]).float()[:, None], scores)
        box = expand_like(torch.arange(scores.shape[2]), scores)
        return Proposals(scores.flatten(1), labels.flatten(1), box.flatten(1))


class ProposeBestClass(Step):
    """DETR's: the last class stands for no object."""

    example = "f32[B,C,N]"

    def forward(self, probabilities: Tensor) -> Proposals:
        scores, labels = probabilities[:, :-1].max(1)
        return Proposals(scores, labels.float(), _positions(scores))


class ProposeListed(Step):
    """Only the first `count` of an image's boxes are filled in."""

    example = "f32[B,1,N] f32[B,1,N] f32[B,1,1]"

    def forward(self, scores: Tensor, labels: Tensor, count: Tensor) -> Proposals:
        box = _positions(scores[:, 0])
        return Proposals(scores[:, 0] * (box.float() < count[:, 0]).float(), labels[:, 0], box)


class DropClasses(Step):
    """The scores of proposals, with 0 for a label whose entry in `kept` is 0. Its last is for all beyond."""

    example = "f32[B,K] f32[B,K] i32[C]"

    def forward(self, scores: Tensor, labels: Tensor, kept: Tensor) -> Tensor:
        index = torch.minimum(labels.int().clamp(min=0), torch.ones_like(kept).sum().int() - 1)
        return scores * self.ops.look_up(kept, index).float()


class KeepBest(Step):
    """As many proposals for each image as there are `zeros`, the best first."""

    example = "f32[B,N,4] f32[B,K] f32[B,K] i64[B,K] f32[M]"

    def forward(
        self, corners: Tensor, scores: Tensor, labels: Tensor, box: Tensor, zeros: Tensor
    ) -> BestBoxes:
        blank = zeros.expand(scores.shape[0], -1)
        scores = torch.cat([scores, blank], 1)
        best = _largest(scores, zeros)
        box = torch.cat([box, blank.long()], 1).gather(1, best)
        corners = torch.cat([corners, blank[:, :1, None].expand(-1, -1, 4)], 1)
        return BestBoxes(
            corners.gather(1, box[..., None].expand(-1, -1, 4)),
            scores.gather(1, best),
            torch.cat([labels, blank], 1).gather(1, best),
        )


class BackToImage(Step):
    """x, y, width and height on the image, clipped to it.

    `frame` has three pairs of x and y: the image's size, where its top left corner lies in the model's input,
    and its size there. An image's corners are shares of the input's `size` if none passes `unit`, and else
    its pixels. A confident box that is inverted stays so, to be refused. A frame with no extent gives NaN.
    """

    example = "f64[B,M,4] f32[B,M] f64[B,6] f64[2] f64[]"

    def forward(self, corners: Tensor, scores: Tensor, frame: Tensor, size: Tensor, unit: Tensor) -> Tensor:
        image, origin, span = (frame[:, None, at : at + 2] for at in range(0, 6, 2))
        shares = (corners.amax((1, 2), keepdim=True) <= unit).double()
        pixels = shares * size + (1 - shares)
        low, high = (
            torch.minimum(self.ops.clip((corner * pixels - origin) * image / span, 0, torch.inf), image)
            for corner in (corners[..., :2], corners[..., 2:])
        )
        extent = high - low
        kept = (extent > 0) | ((extent < -1) & (scores > _CONFIDENT)[..., None])
        return torch.cat([low, extent * kept.double() / ((image > 0) & (span > 0)).double()], 2)


class FinishBoxes(Step):
    """Pads with the label -1 where a score is at or below `floor`, and looks other labels up in `classes`.

    A score over `highest`, a label that is no index into `classes`, or NaN in `sound`, gives a NaN score.
    """

    example = "f64[B,M,4] f32[B,M] f32[B,M] f32[B,1] i32[C] f32[] f32[]"

    def forward(
        self,
        boxes: Tensor,
        scores: Tensor,
        labels: Tensor,
        sound: Tensor,
        classes: Tensor,
        floor: Tensor,
        highest: Tensor,
    ) -> ImageBoxes:
        present = (scores > floor) & (labels >= 0)
        index = torch.minimum(labels.int().clamp(min=0), torch.ones_like(classes).sum().int() - 1)
        bad = (present & ((index.float() != labels) | (scores > highest))) | (sound != sound)
        labels = torch.where(present, self.ops.look_up(classes, index), -1)
        present = labels >= 0
        scores = self.ops.clip(scores, 0, 1) * present.float()
        return ImageBoxes(
            boxes * present[..., None].double(),
            torch.where(bad, torch.nan, scores),
            torch.where(bad, classes.max(), labels),
        )
