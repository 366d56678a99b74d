"""What the user may say about the input and each output. What is None comes from the model and the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphmetrics.data.archive import Archive

OF_BOXES = "head", "box_format", "nms_iou", "min_score", "iou_type", "max_detections"
OF_TRANSCRIPTS = "blank", "unknown", "fold_case", "lengths", "sampling_rate"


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
    head: str | None = None
    box_format: str | None = None
    iou_type: str | None = None
    min_score: float | None = None
    nms_iou: float | None = None
    max_detections: int | None = None
    blank: str | None = None
    unknown: str | None = None
    fold_case: bool | None = None
    lengths: str | None = None
    sampling_rate: int | None = None

    def require_absent(self, names: Sequence[str], task: str) -> None:
        for name in (name for name in names if getattr(self, name) is not None):
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {task}; remove it")


@dataclass(frozen=True)
class Settings:
    heads: tuple[HeadOptions, ...]
    preprocessing: dict[str, Any]
    archive: Archive | None  # given as `classes`
    several: bool  # several outputs are configured, even if --output picks one of them
    slices: tuple[str, ...] = ()
    batch_size: int | None = None
    curves: bool | None = None
    no_labels: bool = False
    preprocess: str | Path | None = None
    like: str | Path | None = None
    dtype: str | None = None
    shape: list[Any] | None = None
    split: str | None = None
    images: str | Path | None = None
    pair_by: str | None = None
    decimal: str | None = None
    header: bool | None = None
    training: Mapping[str, Any] | None = None  # a luxonis-train configuration
    stated_task: bool = False  # by the user, and not by the inputs
    notes: tuple[str, ...] = ()
    sides: tuple["Settings", ...] = ()  # one for each model, with its own options over the shared ones

    @property
    def labels(self) -> list[Any]:
        """What the user names as labels."""
        return [head.labels for head in self.heads if head.labels is not None]
