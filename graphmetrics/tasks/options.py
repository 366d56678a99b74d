"""What the user may say about one output. What is None comes from the model and the data."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class HeadOptions:
    output: str | None = None
    labels: Any = None
    classes: Any = None
    task: str | None = None
    scores: str | None = None
    dequantize: tuple[float, float] | None = None  # scale and zero point
    class_axis: int | None = None
    threshold: float | None = None
    ignore_index: int | None = None
    label_map: Any = None
    label_offset: int | None = None
    label_kind: str | None = None
    mask_colors: Any = None
    mask_orientation: str | None = None
    score_at: str | None = None
    metrics: Any = None
