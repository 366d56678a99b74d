"""A metric, and the verbs that it shares with a collection. To those, a metric is a collection of one."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from math import inf, prod
from typing import Any, ClassVar, TypeVar

from numpy.typing import DTypeLike

from graphmetrics.accumulator.arrays import as_tensor, keyed_ports
from graphmetrics.accumulator.base import Accumulator
from graphmetrics.accumulator.groups import StateGroup, StateHolder
from graphmetrics.accumulator.locks import FORKING, REGROUPING, WRITTEN
from graphmetrics.accumulator.updater import empty_state, held_in, merged
from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics import contract
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.provenance import Provenance, joined
from graphmetrics.options import one_of, plain, whole_number, with_inherited
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.files import write_atomically
from graphmetrics.runtime.session import Device
from graphmetrics.runtime.steps import run_graph
from graphmetrics.runtime.stored import describe, seal
from graphmetrics.statistics.inputs import Dims
from graphmetrics.statistics.programs import Held
from graphmetrics.statistics.rows import GatheredRows
from graphmetrics.statistics.statistic import INVALID, LinkedStatistic, Scale, State

STATE_LIMIT = 2**32  # bytes

log = logging.getLogger("graphmetrics")

_Metric = TypeVar("_Metric", bound="Metric")
_DEVICE_OPTIONS = ("provider", "provider_options", "threads")


@lru_cache(maxsize=256)
def _summary_graphs(*configuration: Any) -> dict[object, bytes]:
    """Those linked so far, for a class, a statistic and options."""
    return {}


class Measure(StateGroup):
    """A metric or a collection."""

    @property
    def members(self) -> Mapping[str, Metric]:
        """The metrics, by the names of their values."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """What a state file or an exported graph records of this object, in JSON's types."""
        raise NotImplementedError

    def update(self, preds: Any, target: Any, sample_weight: Any = None) -> None:
        """Counts one batch of arrays, lists or tensors. A bad one raises `ValueError` and changes nothing.

        After an interrupt, the state holds all of the batch or none of it.
        """
        self._update(preds, target, sample_weight, None)

    def _update(self, preds: Any, target: Any, weight: Any, rows: GatheredRows | None) -> None:
        """`update`, which also fills `rows`; see `graphmetrics.metrics.rows`."""
        if (accumulator := self._accumulator) is not None and not FORKING:
            with accumulator.lock:
                if not accumulator.retired:
                    return accumulator.update(preds, target, weight, rows)
        waiting = any(metric.waits_for_shape for metric in self.members.values())
        if waiting or not keyed_ports(metric.statistic for metric in self.members.values()):
            preds, target = as_tensor("preds", preds), as_tensor("target", target)
            if waiting and not preds.size and not target.size:
                return None
        with REGROUPING:
            self._write(
                lambda key, metric: metric.size_in(preds.shape),
                lambda accumulator: accumulator.update(preds, target, weight, rows),
            )

    def reset(self) -> None:
        """Forgets all samples."""
        with REGROUPING:
            for metric in self.members.values():
                metric.restore(None)

    def merge(self, other: Measure) -> None:
        """Adds the samples that `other` has seen, in place. Refuses another configuration."""
        if not isinstance(other, type(self)) or not isinstance(self, type(other)):
            raise ValueError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        mine, theirs = self.members, other.members
        if mine.keys() != theirs.keys():
            raise ValueError(
                f"cannot merge {list(theirs)} into {list(mine)}: they are configured differently"
            )

        def add(accumulator: Accumulator) -> None:
            for key, metric in mine.items():
                metric.require_same(theirs[key], key)
            adding = {key: metric.snapshot() for key, metric in theirs.items() if not metric.waits_for_shape}
            for key in adding:
                mine[key].known_provenance = joined([mine[key].provenance(), theirs[key].provenance()])
            states = {key: metric.view() for key, metric in mine.items()}
            states |= {key: merged(mine[key].statistic, states[key], adding[key]) for key in adding}
            accumulator.retired = True
            self._gather([states[key] for key in mine], metrics=list(mine.values()))

        with REGROUPING:
            self._write(lambda key, metric: theirs[key].size, add)

    def provenance(self) -> Provenance:
        """The streams and the models that the samples came from."""
        return joined(metric.provenance() for metric in self.members.values())

    def to_bytes(self) -> bytes:
        """The contents of a state file, for `graphmetrics.from_bytes`."""
        with REGROUPING:
            state, metadata = self.state(), describe(self.config()) | self.provenance().metadata()
        return seal(state, metadata)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the configuration and the state to one safetensors file, for `graphmetrics.load`."""
        write_atomically(path, self.to_bytes())

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        shape: Sequence[int | str | None] | None = None,
        dtype: DTypeLike | None = None,
        target_dtype: DTypeLike | None = None,
        weighted: bool = False,
        values: bool = True,
        profile: str | None = None,
        batch_size: int | None = None,
        capacity: int | None = None,
    ) -> None:
        """Writes an ONNX graph that needs no Python. Its state starts from zeros, whatever has been counted.

        Args:
            shape: That of `preds`; a name or None is a free size. By default `[batch, C]`, or `[batch]`
                where there is no class axis.
            dtype: That of `preds`: by default float32, or int64 for token ids.
            target_dtype: By default int64, or float32 for regression.
            weighted: Adds the input `weight`, float32 `[batch]`.
            values: With False the summary is left out, and the outputs are the next state alone.
            profile: "npu" is the static int32 form for accelerators. It has no weights and no values.
            batch_size: Fixes the size of axis 0.
            capacity: For detection, how many detections the state has room for.
        """
        model = contract.graph(
            self,
            shape=shape,
            dtype=dtype,
            target_dtype=target_dtype,
            weighted=weighted,
            values=values,
            profile=profile,
            batch_size=batch_size,
            capacity=capacity,
        )
        write_atomically(path, model)

    def adopt(
        self,
        *,
        count: int | None = None,
        names: Sequence[str] | None = None,
        class_axis: int = 1,
        scores: str = "auto",
        task: str | None = None,
    ) -> None:
        """Shows the metrics a model's output, to fill in the options that the user left open.

        Raises `ValueError`, and changes nothing, if a class count does not fit.
        """
        with REGROUPING:
            metrics = list(self.members.values())
            fitted = [metric._fitted(count, names, class_axis, scores, task) for metric in metrics]
            for metric, model in zip(metrics, fitted, strict=True):
                metric.become(model)

    def _write(self, size: Callable[[str, Metric], int | None], write: Callable[[Accumulator], None]) -> None:
        """Calls `write` with this object's own accumulator, locked. Needs `REGROUPING`.

        Members that wait for a `size` get it first, and lose it again if `write` fails and counts nothing.
        """
        WRITTEN.update(self.members.values())
        waiting = [(key, m, m.resized(None)) for key, m in self.members.items() if m.waits_for_shape]
        try:
            for key, metric, _ in waiting:
                metric.become(metric.resized(size(key, metric)))
            accumulator = self._own()
            with accumulator.lock:
                write(accumulator)
        except BaseException:
            for _, metric, unsized in waiting:
                if not metric.has_samples:
                    metric.become(unsized)
            raise


@dataclass(kw_only=True, eq=False, repr=False)
class Metric(Measure, StateHolder):
    """`update` counts a batch, and `compute` gives the value. Options are read once, by the constructor.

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

    def __init_subclass__(cls) -> None:
        cls.__doc__ = with_inherited(cls.__doc__, cls.__mro__[1].__doc__)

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
        self.home = None
        self.known_provenance = Provenance()
        self._summaries: dict[object, bytes] = {}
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

    def _configure(self) -> LinkedStatistic | None:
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
    def row_statistic(self) -> LinkedStatistic | None:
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

    def compute_within(self, stream: Metric) -> Any:
        """`compute`, for samples that `stream` has counted too. Its scores tell probabilities from logits."""
        scale = stream._read(lambda: stream.statistic.scale_of(stream.view()))
        return self._present(self._read(lambda: self._summarized(self.view(), "", scale)))

    def figure(self, name: str) -> Figure | None:
        """What the value means, under that name. None for curves and counts, which rank nothing."""
        if self.higher_is_better is None:
            return None
        return Figure(name, self.higher_is_better, self.value_range, "class" if self._by_class else None)

    def figures(self, key: str) -> list[Figure]:
        """All that it declares as the member `key` of a collection."""
        return [figure] if (figure := self.figure(key)) else []

    @property
    def invalid(self) -> int:
        """How many bad samples an exported graph dropped, in the states that were loaded or merged here."""
        return self._read(lambda: int(self.view()[INVALID][0]))

    def _results(self, only: str = "") -> Arrays:
        """Runs the summary, for one of its results or for all whose names do not start with `_`."""
        return self._read(lambda: self._summarized(self.view(), only))

    def _summarized(self, state: Arrays, only: str, scale: Scale | None = None) -> Arrays:
        key = held_in(self.statistic, state).weighted, scale or self.statistic.scale_of(state), only
        graph = self.linked(key, lambda: self._summary_graph(*key))
        feeds = {f"state.{name}": array for name, array in state.items()}
        results = run_graph(graph, feeds, seldom=sum(a.size for a in state.values()) > 2**17)
        if dropped := int(state[INVALID][0]):
            log.warning("%s leaves out %d bad samples that an exported graph dropped", self.name, dropped)
        return results

    def linked(self, key: object, link: Callable[[], bytes]) -> bytes:
        """A summary graph, which is linked once for all metrics of this configuration."""
        if key not in self._summaries:
            kind: Any = type(self)
            shared = _summary_graphs(kind, self.statistic, repr(self.options()))
            self._summaries[key] = shared[key] = shared.get(key) or link()
        return self._summaries[key]

    def _summary_graph(self, weighted: bool, scale: Scale, only: str) -> bytes:
        graph = Graph()
        state = Held(self.statistic, weighted).declare(graph, "state.", working=False)
        results = self.summarize(graph, self.statistic.decided(graph, state, scale))
        return graph.serialize({n: v for n, v in results.items() if (n == only if only else n[0] != "_")})

    # Configuration.

    @property
    def statistic(self) -> LinkedStatistic:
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
        harmless = {
            "class_axis",
            "box_format",
            "validate_args",
            "backend",
            other._size_option if other.waits_for_shape else None,
        }
        if not self.statistic.scale_matters:
            harmless.add("scores")
        for name, value in mine.items():
            if name not in harmless and theirs.get(name) != value:
                raise ValueError(
                    f"cannot merge {key}: its {name} is {value!r:.80} here and {theirs.get(name)!r:.80} "
                    "there. Only metrics of the same configuration merge"
                )

    def _fitted(
        self, count: int | None, names: Sequence[str] | None, class_axis: int, scores: str, task: str | None
    ) -> Metric:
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
        option: dict[str, Any] = {self._size_option: size}
        return replace(self, **option)

    def blank(self: _Metric) -> _Metric:
        """A metric of the same options with no samples, on the CPU."""
        return replace(self, provider=None, provider_options=None)

    def restore(self, state: Arrays | None) -> None:
        super().restore(state)
        if state is None:
            self.known_provenance = self.known_provenance.without_samples()

    def provenance(self) -> Provenance:
        # An id is drawn only once there are samples, so that each copy of an empty metric draws its own.
        with REGROUPING:
            if not self.known_provenance.streams and self.has_samples:
                self.known_provenance = self.known_provenance.identified()
            return self.known_provenance

    def __getstate__(self) -> tuple[Any, ...]:
        with REGROUPING:
            return self.options(), self.given, self.snapshot() if self.home else None, self.provenance()

    def __setstate__(self, stored: tuple[Any, ...]) -> None:
        # A pickle of an earlier release has no provenance, and lacks the tensor `ranges`.
        options, given, state, provenance, *_ = *stored, Provenance()
        self.__init__(**options)  # type: ignore[misc]
        self.given, self.known_provenance = given, provenance
        self.restore(state and empty_state(self.statistic) | {n: a.copy() for n, a in state.items()})

    def __repr__(self) -> str:
        changed = (
            f"{f.name}={getattr(self, f.name)!r:.60}"
            for f in fields(self)
            if getattr(self, f.name) != f.default
        )
        return f"{type(self).__name__}({', '.join(changed)})"
