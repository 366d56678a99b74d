"""Where predictions come from: a model, or a file that holds them already."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from graphmetrics.data.archive import Archive
from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.preprocessing import Feeder
from graphmetrics.evaluation.config import HeadOptions


@dataclass(frozen=True)
class Output:
    """One stream of predictions. Classes are on axis 1; a lone score and an index have no such axis."""

    name: str
    shape: tuple[int, ...]  # of the first sample's prediction, without the batch axis
    count: int | None  # 1 for a lone score; None for indices of an unknown number of classes
    task: str
    scores: str  # "logits", "probabilities", "labels" or "auto"
    has_class_axis: bool
    names: Sequence[str] | None = None

    @property
    def positions(self) -> tuple[int, ...]:
        """The shape of one sample's class indices: () for classification, (H, W) for masks."""
        return self.shape[self.has_class_axis :]


@dataclass
class Predictions:
    values: list[Array]  # one for each output that was opened
    nanoseconds: list[int] = field(default_factory=list)  # of each call of the model


class Source(ABC):
    name: str
    archive: Archive | None = None
    feeders: Sequence[Feeder] = ()
    provider: str | None = None
    batch_size: int | None = None
    weight = 0  # stands for the time that a sample takes, in the units of an input's size

    @abstractmethod
    def columns(self, dataset: Dataset) -> list[Column]:
        """What `predict` takes from a data set."""

    @abstractmethod
    def open_output(self, options: HeadOptions, sample: list[Array]) -> Output:
        """Adds an output to those that `predict` gives. `sample` is the first sample's inputs."""

    @abstractmethod
    def predict(self, inputs: list[Array]) -> Predictions: ...

    @abstractmethod
    def sha256(self) -> str | None: ...

    def run_singly(self) -> None:  # noqa: B027
        """From now on, takes one sample a call where there is a choice."""

    def identity(self) -> dict[str, Any]:
        """What must be equal for two runs to be added up."""
        return {"provider": self.provider, "preprocessing": [feeder.describe() for feeder in self.feeders]}
