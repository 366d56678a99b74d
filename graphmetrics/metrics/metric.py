"""A metric: options, a statistic, and values read from its state."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf, prod
from typing import Any, ClassVar, TypeVar

import numpy as np

from graphmetrics.counting.accumulator import Home
from graphmetrics.counting.tally import empty_state, held_in
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.locks import REGROUPING
from graphmetrics.metrics.measure import Measure
from graphmetrics.metrics.provenance import Provenance
from graphmetrics.options import one_of, plain, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import Device, shared_session
from graphmetrics.statistics.programs import Held
from graphmetrics.statistics.reading import Dims
from graphmetrics.statistics.statistic import INVALID, Scale, State, Statistic

STATE_LIMIT = 2**32  # bytes

log = logging.getLogger("graphmetrics")

_Metric = TypeVar("_Metric", bound="Metric")
_DEVICE_OPTIONS = ("provider", "provider_options", "threads")


@dataclass(kw_only=True, eq=False, repr=False)
class Metric(Measure):
    """Options are read once, by the constructor.

    Args:
        classes: Names for the per-class results.
        scores: What `preds` are: "probabilities", "logits", "labels", or "auto" to judge by the whole stream.
        class_axis: The axis of `preds` that holds the classes; 1 unless a model's output says otherwise.
        provider, provider_options: The onnxruntime execution provider that runs the update.
        threads: The most threads to spread a large batch over; by default, all cores.
    """

    classes: Sequence[str] | None = None
    scores: str = "auto"
    class_axis: int | None = None
    provider: str | None = None
    provider_options: Mapping[str, Any] | None = None
    threads: int | None = None

    higher_is_better: ClassVar[bool | None] = True
    value_range: ClassVar[tuple[float, float]] = -inf, inf

    def __post_init__(self) -> None:
        for option in fields(self):
            value = plain(getattr(self, option.name))
            if option.type in (bool, "bool"):
                one_of(option.name, value, True, False)
            setattr(self, option.name, value)
        self.given = self.options()
        one_of("scores", self.scores, "auto", "probabilities", "logits", "labels")
        if self.class_axis is not None:
            whole_number("class_axis", self.class_axis, -8, 8)
            if self.class_axis == 0:
                raise ValueError("class_axis cannot be 0, which is the batch. Transpose the input")
        if self.classes is not None:
            if not isinstance(self.classes, list) or not self.classes:
                raise ValueError(f"classes must be a list of names, not {self.classes!r}")
            self.classes = [str(name) for name in self.classes]
        self.device = Device(self.provider, self.provider_options, self.threads)
        self.home: tuple[Home, int] | None = None
        self.known_provenance = Provenance()
        self._summaries: dict[tuple[bool, Scale, str], bytes] = {}
        self._statistic = self._configure()
        if self._statistic is not None:
            size = 8 * sum(prod(slot.shape) for slot in self._statistic.slots().values())
            if size > STATE_LIMIT:
                raise ValueError(
                    f"the state of this {type(self).__name__} would take {size / 2**30:,.1f} GiB, past the "
                    f"limit of {STATE_LIMIT >> 30} GiB. Check the class count. Use fewer thresholds, or a "
                    "metric of per-class counts such as F1Score"
                )

    # What a subclass supplies.

    def _configure(self) -> Statistic | None:
        """Checks the options and picks the statistic; None while the task is open."""
        raise NotImplementedError

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        """The summary's results. The one named "value" is what an exported graph gives."""
        raise NotImplementedError

    @property
    def _by_class(self) -> bool:
        """Whether `compute` gives a value for each class or output."""
        return False

    @property
    def row_statistic(self) -> Statistic | None:
        """The statistic whose summed rows `summarize` can read; see `graphmetrics.metrics.rows`."""
        return self.statistic if self.statistic.row_widths else None

    def _present(self, results: Arrays) -> Any:
        return results["value"][()]

    def _from_model(self, count: int | None, names: Sequence[str] | None, task: str | None) -> dict[str, Any]:
        """The options that a model's output fills in."""
        return {}

    @property
    def _size_option(self) -> str | None:
        """The option that the first batch fills in, if it is None."""
        return None

    # Results.

    @property
    def name(self) -> str:
        return type(self).__name__

    def compute(self) -> Any:
        """The value for all samples so far; NaN before the first.

        Raises `ValueError` if `scores` is "auto", and the scores fit both probabilities and logits.
        """
        return self._present(self._results())

    def figure(self, name: str) -> Figure | None:
        """What the value means, under that name. None for curves and counts, which rank nothing."""
        if self.higher_is_better is None:
            return None
        return Figure(name, self.higher_is_better, self.value_range, "class" if self._by_class else None)

    @property
    def invalid(self) -> int:
        """How many bad samples an exported graph dropped, in the states that were loaded or merged here."""
        return self._read(lambda: int(self.view()[INVALID][0]))

    def _results(self, only: str = "") -> Arrays:
        """Runs the summary, for one of its results or for all whose names do not start with `_`."""
        return self._read(lambda: self._summarized(self.view(), only))

    def _summarized(self, state: Arrays, only: str) -> Arrays:
        key = held_in(self.statistic, state).weighted, self.statistic.scale_of(state), only
        if key not in self._summaries:
            self._summaries[key] = self._summary_graph(*key)
        session = shared_session(self._summaries[key], seldom=sum(a.size for a in state.values()) > 2**20)
        results = session.run(None, {f"state.{name}": array for name, array in state.items()})
        if dropped := int(state[INVALID][0]):
            log.warning("%s leaves out %d bad samples that an exported graph dropped", self.name, dropped)
        return {port.name: result for port, result in zip(session.get_outputs(), results, strict=True)}

    def _summary_graph(self, weighted: bool, scale: Scale, only: str) -> bytes:
        graph = Graph()
        state = Held(self.statistic, weighted).declare(graph, "state.", working=False)
        results = self.summarize(graph, self.statistic.decided(graph, state, scale))
        return graph.serialize({n: v for n, v in results.items() if (n == only if only else n[0] != "_")})

    # Configuration.

    @property
    def statistic(self) -> Statistic:
        if self._statistic is None:
            raise ValueError(
                f"{type(self).__name__} does not know its task and class count. Give it num_classes, "
                "num_labels, classes or task='binary', or pass it to attach or evaluate with a model"
            )
        return self._statistic

    @property
    def members(self) -> Mapping[str, Metric]:
        return {self.name: self}

    def options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self)}

    def config(self) -> dict[str, Any]:
        options = {name: value for name, value in self.options().items() if name not in _DEVICE_OPTIONS}
        return {
            "metric": type(self).__name__,
            "options": {n: "nan" if v != v else v for n, v in options.items()},
        }

    def require_same(self, other: Metric, key: str) -> None:
        """Refuses a metric whose state or values mean something else."""
        mine, theirs = ({"metric": type(m).__name__, **m.config()["options"]} for m in (self, other))
        harmless = {"class_axis", "validate_args", other._size_option if other.waits_for_shape else None}
        if not self.statistic.scale_matters:
            harmless.add("scores")
        for name, value in mine.items():
            if name not in harmless and theirs.get(name) != value:
                raise ValueError(
                    f"cannot merge {key}: its {name} is {value!r:.80} here and {theirs.get(name)!r:.80} "
                    "there. Only metrics of the same configuration merge"
                )

    def fitted(
        self: _Metric,
        *,
        count: int | None,
        names: Sequence[str] | None,
        class_axis: int,
        scores: str,
        task: str | None,
    ) -> _Metric:
        """A new metric with this one's given options, and the model's where those are open."""
        options = self.given | self._from_model(count, names, task)
        if options["class_axis"] is None and class_axis != 1:
            options["class_axis"] = class_axis
        counted = self.has_samples
        if options["scores"] == "auto":
            options["scores"] = self.scores if counted else scores
        fitted = type(self)(**options)
        rescaled = counted and self.statistic.scale_matters and "auto" not in (scores, self.scores)
        if counted and (
            fitted.statistic.slots() != self.statistic.slots()
            or (rescaled and self.given["scores"] == "auto" and scores != self.scores)
        ):
            raise ValueError(
                f"{self.name} holds samples of a model with another kind of output. Reset it first"
            )
        return fitted

    def become(self, other: Metric) -> None:
        """Takes another metric's options, and keeps this one's samples where the states are alike."""
        alike = other._statistic and self.has_samples and other.statistic.slots() == self.statistic.slots()
        state = self.move_out()
        provenance = self.known_provenance if alike else Provenance()
        self.__dict__.update(other.__dict__, given=self.given, known_provenance=provenance)
        self.restore(state if alike else None)

    @property
    def size(self) -> int | None:
        return getattr(self, self._size_option) if self._size_option else None

    @property
    def waits_for_shape(self) -> bool:
        return self._size_option is not None and self.size is None

    def size_in(self, shape: Dims) -> int:
        axis = self.class_axis or 1
        return shape[axis] if -len(shape) < axis < len(shape) else 1

    def resized(self: _Metric, size: int | None) -> _Metric:
        assert self._size_option is not None
        options: dict[str, Any] = self.options() | {self._size_option: size}
        return type(self)(**options)

    # State. `view`, `move_out` and `restore` need `REGROUPING`.

    def view(self) -> Arrays:
        """The live state, to be read under its accumulator's lock."""
        return self.home[0].state(self.home[1]) if self.home else empty_state(self.statistic)

    def snapshot(self) -> Arrays:
        return self._read(lambda: {name: array.copy() for name, array in self.view().items()})

    def move_out(self) -> Arrays | None:
        """A copy of the state, after which nothing more is counted into the old one."""
        self._retire()
        return self.snapshot() if self.home else None

    def restore(self, state: Arrays | None) -> None:
        self._retire()
        self.home = None
        if state is None:
            self.known_provenance = self.known_provenance.without_samples()
        else:
            self._gather([state], metrics=[self])

    def provenance(self) -> Provenance:
        # An id is drawn only once there are samples, so that each copy of an empty metric draws its own.
        with REGROUPING:
            if not self.known_provenance.streams and self.has_samples:
                self.known_provenance = self.known_provenance.identified()
            return self.known_provenance

    def _retire(self) -> None:
        if self.home:
            with self.home[0].lock:
                self.home[0].retired = True

    @property
    def has_samples(self) -> bool:
        return self.home is not None and self._read(lambda: any(map(np.any, self.view().values())))

    def __getstate__(self) -> tuple[Any, ...]:
        with REGROUPING:
            return self.options(), self.given, self.snapshot() if self.home else None, self.provenance()

    def __setstate__(self, stored: tuple[Any, ...]) -> None:
        # A pickle of an earlier release has no provenance, and lacks the tensor `ranges`.
        options, given, state, provenance, *_ = *stored, Provenance()
        self.__init__(**options)  # type: ignore[misc]
        self.given, self.known_provenance = given, provenance
        with REGROUPING:
            self.restore(state and empty_state(self.statistic) | {n: a.copy() for n, a in state.items()})

    def __repr__(self) -> str:
        changed = (
            f"{f.name}={getattr(self, f.name)!r:.60}"
            for f in fields(self)
            if getattr(self, f.name) != f.default
        )
        return f"{type(self).__name__}({', '.join(changed)})"
