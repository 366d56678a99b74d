"""Where predictions come from: a model, or a file that holds them already."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphmetrics.data.archive import Archive
from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.preprocessing import Feeder, Frame
from graphmetrics.model import Model, Port
from graphmetrics.tasks.options import HeadOptions

Frames = Sequence[Frame | None]  # what a model saw of each sample


@dataclass(frozen=True)
class Output:
    """One stream of predictions. Classes are on axis 1; a lone score and an index have no such axis."""

    name: str
    sample: Array  # the first predictions
    count: int | None  # 1 for a lone score; None for indices of an unknown number of classes
    task: str
    scores: str  # "logits", "probabilities", "labels" or "auto"
    has_class_axis: bool
    read_as: ReadAs
    names: Sequence[str] | None = None
    raw_axis: int | None = None  # where the classes lay before they were moved
    dequantized: bool = False  # by the user's scale
    named_probabilities: bool = False  # by a header

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first sample's prediction."""
        return self.sample.shape[1:]

    @property
    def positions(self) -> tuple[int, ...]:
        """The shape of one sample's class indices: () for classification, (H, W) for masks."""
        return self.shape[self.has_class_axis :]


class Decoder(NamedTuple):
    """Makes a row of predictions for each sample, from what some of a model's outputs gave in each call."""

    outputs: Sequence[str]
    decode: Callable[[Sequence[Sequence[Any]], Frames], Array]
    smooth: Callable[[Sequence[Sequence[Any]], Frames], Array] | None = (
        None  # for `Task.damage`, if it differs
    )


class Feeding(NamedTuple):
    """What a model takes from the data, and how all the inputs of one call follow from that."""

    needed: tuple[Port, ...]
    make: Callable[[dict[str, Array]], dict[str, Array]]
    optional: tuple[Port, ...] = ()  # taken where the data has them
    is_target: bool = False  # what it takes may be named as the labels too

    @classmethod
    def beside(cls, model: Model, made: Mapping[str, Callable[[Array], Array]]) -> "Feeding":
        """Those inputs are made from the one that is left, and not taken from the data."""
        left = tuple(port for port in model.inputs if port.name not in made)
        return cls(left, lambda feed: feed | {name: each(feed[left[0].name]) for name, each in made.items()})


@dataclass
class Predictions:
    values: list[Array]  # one for each output that was opened
    nanoseconds: list[int] = field(default_factory=list)  # of each call of the model


class Source(ABC):
    name: str
    read_as: ReadAs
    archive: Archive | None = None
    model: Model | None = None
    decoders: list[Decoder]  # of a model: one for each of `Predictions.values`
    feeders: Sequence[Feeder] = ()
    frames: Frames = ()  # of all samples, where they were saved with the predictions
    task: str | None = None  # where it was saved with them too
    provider: str | None = None
    batch_size: int | None = None
    stands_alone = False  # it brings its predictions along, and takes nothing from the data
    dequantizes = False  # it turns codes into a model's own values, whatever the task
    mixes_samples = False  # a sample's output depends on the others in its batch
    reduces_labels = False  # its preprocessing file says that the masks' class 0 is void
    weight = 0  # stands for the time that a sample takes, in the units of an input's size

    @abstractmethod
    def columns(self, dataset: Dataset) -> list[Column]:
        """What `predict` takes from a data set."""

    def prepare(self, dataset: Dataset) -> None:  # noqa: B027
        """Shows the source its data, before any of it is read."""

    @abstractmethod
    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        """Adds an output to those that `predict` gives. The others are the first inputs and a few labels."""

    def outputs_for(self, sample: list[Array]) -> dict[str, Any]:
        """All of a model's outputs in one call, which takes as many of the rows as the model can."""
        raise NotImplementedError

    @abstractmethod
    def predict(self, inputs: list[Array], frames: Frames = ()) -> Predictions: ...

    @abstractmethod
    def sha256(self) -> str | None: ...

    def identity(self) -> dict[str, Any]:
        """What must be equal for two runs to be added up."""
        return {"provider": self.provider, "preprocessing": [feeder.describe() for feeder in self.feeders]}
