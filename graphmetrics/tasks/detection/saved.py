"""Detections that were saved earlier in COCO's format, scored with no model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.annotations import is_results
from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.sources import is_path
from graphmetrics.runtime.digests import file_sha256
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.source import Frames, Output, Predictions, Source


def detections(count: int | None, read_as: ReadAs, names: Sequence[str]) -> Output:
    usual = {
        "class axis": ("none", "each detection has a class"),
        "scores": ("confidences", "average precision takes only their order"),
    }
    return Output("detections", np.zeros(1), count, "detection", "confidences", False, usual | read_as, names)


class SavedResults(Source):
    stands_alone = True

    def __init__(self, reference: Any, settings: Settings) -> None:
        if not is_results(reference):
            raise ValueError("saved detections are COCO results: a .json file, or a list of its entries")
        self._reference, self._options, self.read_as = reference, settings.heads[0], {}
        self.name = str(reference) if is_path(reference) else "saved results"

    def prepare(self, dataset: Dataset) -> None:
        if "objects" not in dataset.columns:
            raise ValueError(f"{self.name} names its images and classes by id, so DATA must be their labels")
        from graphmetrics.data.results import open_results

        options = self._options
        names = options.classes if isinstance(options.classes, list) else None
        self.results = open_results(self._reference, dataset, names=names, offset=options.label_offset)
        self.weight = max(4096, 64 * self.results.row_size)

    def columns(self, dataset: Dataset) -> list[Column]:
        return [self.results]

    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        names, pairing = self.results.names, {"pairing": ("by image_id", "each result names its image")}
        return detections(len(names), pairing, names)

    def predict(self, inputs: list[Array], frames: Frames = ()) -> Predictions:
        (found,) = inputs
        if (least := self._options.min_score) is not None:
            found = found.copy()
            found["labels"][found["scores"] < least] = -1
        return Predictions([found])

    def sha256(self) -> str | None:
        return file_sha256(Path(self._reference)) if is_path(self._reference) else None
