"""COCO's object keypoint similarity (OKS). Keypoints are `[N, 3, K]`: x, y and visibility."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphmetrics.modules.indexing import take, take_rows
from graphmetrics.modules.primitives import constant
from graphmetrics.modules.step import Step


class Pose(NamedTuple):
    area: Tensor
    hidden: Tensor
    good: Tensor


class MeasureKeypoints(Step):
    """The area of the box around them all, whether none is visible, and whether all are finite."""

    example = "f64[N,3,K]"

    def forward(self, points: Tensor) -> Pose:
        sides = points.amax(2) - points.amin(2)
        good = points.abs().sum(2).sum(1) < constant(torch.inf, points)
        return Pose(sides[:, 0] * sides[:, 1], (points[:, 2] > 0).float().sum(1) == 0, good)


class KeypointSimilarity(Step):
    """The mean of exp(-d² / (2 variance area)) over a truth's visible keypoints.

    A truth with none takes each distance from its box, grown by its own size on every side.
    """

    example = "f64[N,3,K] f64[M,3,K] f64[M] f64[M] f64[M] f64[M] f64[M] b[M] f64[K] i64[P] i64[P]"

    def forward(
        self,
        found: Tensor,
        points: Tensor,
        x: Tensor,
        y: Tensor,
        width: Tensor,
        height: Tensor,
        areas: Tensor,
        hidden: Tensor,
        variances: Tensor,
        detections: Tensor,
        truths: Tensor,
    ) -> Tensor:
        def squared(axis: int, start: Tensor, size: Tensor) -> Tensor:
            own = take_rows(found[:, axis], detections)
            low, high = (
                take_rows(torch.where(hidden[:, None], end[:, None], points[:, axis]), truths)
                for end in (start - size, start + size * 2)
            )
            distance = (low - own).relu() + (own - high).relu()
            return distance * distance

        counted = take_rows(((points[:, 2] > 0) | hidden[:, None]).double(), truths)
        scale = take(areas + constant(2.0**-52, areas), truths)[:, None]
        errors = (squared(0, x, width) + squared(1, y, height)) / variances / scale / 2
        return ((-errors).exp() * counted).sum(1) / counted.sum(1)
