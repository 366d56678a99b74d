"""The torch modules that every graph is exported from. They need the extra `torch`.

Start with `primitives` (clip, ceil-bucket, segment sum, reverse CumSum), then `counting` and `histogram`.
"""

from graphmetrics.modules import (  # noqa: F401  (importing a step lists it in STEPS)
    adaptive,
    arrangement,
    association,
    average_precision,
    boxes,
    counting,
    curves,
    detectors,
    histogram,
    keypoints,
    language,
    matching,
    mistakes,
    probability,
    profile,
    ratios,
    records,
    regression,
    resampling,
    resizing,
    rounding,
    run_lengths,
    scales,
    score_kind,
    screening,
    segmentation,
    sequences,
)
from graphmetrics.modules.custom import Statistic
from graphmetrics.modules.primitives import Primitives
from graphmetrics.modules.step import Step

STEPS: dict[str, type[Step]] = {step.__name__: step for step in Step.__subclasses__()}

__all__ = ["STEPS", "Primitives", "Statistic", "Step"]
