"""Reads back the predictions that a run saved."""

import json

from graphmetrics.data.columns import Array, Column, Files, digest, is_text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.outputs import OutputFolder, OutputValues
from graphmetrics.data.preprocessing import Frame
from graphmetrics.options import one_of
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.source import Frames, Output, Predictions, Source

MANIFEST = "predictions.json"  # of a folder that `save_predictions` wrote

ONE_AT_A_TIME = 1 << 30  # as a source's weight


def mark(column: Column) -> str | None:
    """Tells an array of inputs from others by its first rows, however it is stored. Files have names."""
    if isinstance(column, Files) or is_text(column):
        return None
    return digest(column.read(row, row + 1).astype("<f4").tobytes() for row in range(min(len(column), 32)))


class Replayed(Source):
    """What a run saw, with all that it had settled about the output."""

    stands_alone = True

    def __init__(self, folder: OutputFolder, settings: Settings) -> None:
        self.name, self.read_as = str(folder.folder), {}
        self._column = OutputValues(self.name, folder.files(None), None, None)
        self.weight = ONE_AT_A_TIME * self._column.varies
        try:
            about = json.loads((folder.folder / MANIFEST).read_bytes())
            one_of("format", about["format"], 1)
            self._output, self.reduces_labels = about["output"], about["reduces_labels"]
            self.task, self._inputs = self._output["task"], dict(about.get("inputs", {}))
            self.frames = [
                each and Frame._make(tuple(part) if isinstance(part, list) else part for part in each)
                for each in about["frames"]
            ]
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"{folder.folder / MANIFEST} is damaged, is not that of a run, or is of a newer release"
            ) from None

    def prepare(self, dataset: Dataset) -> None:
        for name, saved in self._inputs.items():
            if saved and name in dataset.columns and mark(dataset.columns[name]) != saved:
                raise ValueError(
                    f"{self.name} was saved from other inputs than {dataset.columns[name].source}, or from "
                    "another order of them; give the data of that run, or its labels alone"
                )

    def columns(self, dataset: Dataset) -> list[Column]:
        names = getattr(dataset.columns.get("objects"), "names", None)
        if names is not None and list(names) != self._output["names"]:
            raise ValueError(f"{self.name} was saved with other classes than those of {dataset.source}")
        return [self._column]

    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        known = "as in the run that saved them"
        axis = "1" if self._output["has_class_axis"] else "none"
        read_as = {"class axis": (axis, known), "scores": (self._output["scores"], known)}
        return Output(**self._output, sample=sample[0], read_as=read_as)

    def predict(self, inputs: list[Array], frames: Frames = ()) -> Predictions:
        return Predictions(inputs)

    def sha256(self) -> None:
        return None
