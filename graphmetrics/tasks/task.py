"""How one output is scored. Runs, gates and reports know a task by this interface alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.metrics.rows import RowCounter, blocks, from_rows
from graphmetrics.model import Model
from graphmetrics.options import SIDES
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import AGREEMENT, Arrays, Estimator, Estimators, Json, Ranking, Rows, Totals
from graphmetrics.tasks.source import Feeding

Suite = MetricCollection | None
UNRECORDED = "the state of an earlier release does not record why"


@dataclass(frozen=True)
class Task:
    """State files store it, so every field is plain JSON.

    A subclass needs only `default_metrics`. As it stands, outputs and labels are real values, and the first
    metric says which samples are the worst.
    """

    name: str
    output: str
    scores: list[str]  # what each model gives, as far as that is known at the start
    dense: bool  # a sample has many positions, as a mask has
    labelled: bool
    labelling: Json  # the options by which the data's labels were read
    classes: list[str] = field(default_factory=list)
    positions: str = field(default="pixels", compare=False)  # what to call them

    binding: ClassVar[type[Binding]] = Binding
    LOSS: ClassVar[str | None] = None  # words a sum of `loss`, if the task has one
    DAMAGE: ClassVar[str] = "the squared error of the output, over its variance"
    LEADING_CLASS_FIGURE: ClassVar[str | None] = None  # by which classes are ranked
    MINOR: ClassVar[tuple[str, ...]] = ()  # the figures that a table of slices has no room for
    LABELS_ITSELF: ClassVar[bool] = False  # the labels follow from the inputs

    @classmethod
    def evidence(cls, model: Model, output: str | None) -> str | None:
        """What in the file alone shows that an output, which would pass for classes, is of this task."""
        return None

    @classmethod
    def feeding(cls, model: Model) -> Feeding | None:
        """How the model is fed, where that is not a column for each of its inputs."""
        return None

    @property
    def compares(self) -> bool:
        return len(self.scores) == 2

    @property
    def roles(self) -> tuple[str, ...]:
        return SIDES if self.compares else ("predicted",)

    @property
    def count(self) -> int:
        """How many classes a metric tells apart; 0 for none."""
        return len(self.classes)

    @property
    def unit(self) -> str:
        """What the figures count."""
        return self.positions if self.dense else "samples"

    def of_side(self, what: str, side: int) -> str:
        return f"{what}, {SIDES[side]}" if self.compares else what

    # Its metrics.

    def default_metrics(self, side: int, device: Device) -> dict[str, Any]:
        """Entries as a configuration lists them, by key. The report leaves out keys that start with "_"."""
        raise NotImplementedError

    @classmethod
    def graph_metrics(cls, name: str | None, count: int | None) -> dict[str, Any]:
        """The same for an exported graph, of an output with `count` classes."""
        raise ValueError(f"the task {name} has no default metrics for a graph; name some with --metric")

    def closeness(self) -> dict[str, Any]:
        """The metrics of the candidate's raw output against the baseline's, where both are on one scale."""
        if "labels" in self.scores or set(self.scores) == {"logits", "probabilities"}:
            return {}
        mean_cosine = {"name": "CosineSimilarity", "params": {"reduction": "mean"}}
        return {"snr_db": "SignalNoiseRatio", "cosine_similarity": mean_cosine, "max_error": "MaxError"}

    def metric_options(self) -> Json:
        """For every metric that takes them, and does not set them."""
        return {}

    def fit(self, metrics: Measure, side: int) -> None:
        """Tells the metrics what the output is."""

    def fed(self, key: str, metric: Metric) -> Metric:
        """One that takes what `ports` gives: this empty metric, or another like it."""
        return metric

    def profiled(self, preds: Array) -> Any:
        """What a `ScoreProfile` takes of one model's predictions."""
        return preds

    # A row for each sample.

    def counter(self, side: int, suite: Suite) -> RowCounter | None:
        return None if suite is None else RowCounter(suite, None)

    def ports(self, side: int, suite: Suite, preds: Array, target: Target) -> Iterator[tuple[Any, Any]]:
        """The metrics' inputs, whole or as strips of each sample."""
        return target.strips(preds, indices=self.scores[side] == "labels", whole=needs_whole_samples(suite))

    def by_kind(self, side: int, strips: Sequence[Arrays]) -> dict[str, Arrays]:
        """One model's results for a batch, under each kind that its scores may still be."""
        return {self.scores[side]: summed(strips)}

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        """From each model's results."""
        names = self.blocks(suite)
        rows = Rows(blocks_of(found, names))
        if suite is not None and (key := next(iter(suite.members))) in names:
            figure, block = suite[key].figure(key), names[key]
            values = [from_rows(suite[key], each[block])[0] for each in found]
            assert figure is not None
            sign = -1 if figure.higher_is_better else 1
            best = figure.range[figure.higher_is_better]
            sizes = sign * (values[-1] - (values[0] if self.compares else best))

            def describe(row: int) -> Json:
                own = {"error" if sign > 0 else key: significant(values[-1][row])}
                own |= {"worse_by": significant(sizes[row])} if self.compares else {}
                return self.describe([each[target.rows][row] for each in preds], target, row) | own

            rows.lists["worst"] = Ranking(sizes, describe)
        return rows

    def describe(self, preds: Sequence[Array], target: Target, row: int) -> Json:
        """What a list shows of one sample: its label and each model's prediction, where those are short."""
        values = {"label": None if target.labels is None else target.labels[row]}
        values |= zip(self.roles, preds, strict=True)
        return {
            key: significant(each.item()) if each.size == 1 else ", ".join(f"{x:.6g}" for x in each.flat)
            for key, each in values.items()
            if each is not None and each.size <= 8
        }

    def alike(self, found: Sequence[Arrays], preds: Sequence[Array], target: Target) -> list[Any]:
        """The two outputs, as `closeness` takes them."""
        return [each[target.rows].reshape(len(each[target.rows]), -1) for each in preds]

    def require_compatible(self, marks: frozenset[str]) -> None:
        """Refuses targets whose marks say that their rows mean different things."""
        if {"scored at labels", "scored at output"} <= marks:
            raise ValueError(
                "some masks would be scored at their own size and others at the output's, "
                "as the first release did; give every run --score-at output, or none"
            )

    def loss(self, preds: Array, target: Target) -> float:
        """Of one sample, by which to try other preprocessing."""
        raise NotImplementedError

    def least_blind_loss(self, examples: Sequence[tuple[Array, Target]]) -> float:
        """That of the best model that gives one answer throughout, which a broken one may be."""
        raise NotImplementedError

    def damage(self, baseline: Array, candidate: Array) -> Array:
        """How far some samples' predictions are from the baseline's, as two sums."""
        from graphmetrics.tasks.damage import relative_error

        return relative_error(baseline, candidate)

    @property
    def harmless(self) -> float:
        """The ratio of those sums that a sound 8-bit model stays under."""
        return 0.01

    # Figures from summed rows.

    @property
    def headline(self) -> str | None:
        """The figure, at best 1, that a repair aims for."""
        return None

    def blocks(self, suite: Suite) -> dict[str, str]:
        """The block of each of the suite's members that has rows."""
        return blocks(suite, None)

    def figures(self, suite: Suite) -> list[Figure]:
        members = suite.members.items() if suite else ()
        return [figure for key, each in members if key[:1] != "_" and (figure := each.figure(key))]

    def estimators(self, suite: Suite) -> Estimators:
        return [
            Estimator(self.blocks(suite)[key], partial(figure_of, key, suite[key], 0))
            for key in self._with_rows(suite)
            if suite is not None
        ]

    def _with_rows(self, suite: Suite) -> list[str]:
        return [key for key in self.blocks(suite) if suite and key[:1] != "_" and suite[key].figure(key)]

    def class_estimators(self, suite: Suite) -> Estimators:
        return []

    def agreement(self) -> Estimators | None:
        """Of the two models' decisions, as a whole and by class."""
        return None

    def agreement_figures(self) -> list[Figure]:
        """Those of `agreement` and of `extremes`."""
        return [Figure(AGREEMENT, True, (0, 1), "class")] * bool(self.agreement())

    def extremes(self, totals: Totals, figures: Json, examples: Callable[[str], list[Json]]) -> Json:
        """Figures of two models that no sum holds, from those of `agreement` and the listed samples."""
        return {}

    @property
    def lists(self) -> tuple[str, ...]:
        """The kinds of samples that the report lists."""
        return ("worst",) * self.labelled

    # The rest of the report.

    @property
    def positive(self) -> int | None:
        """The class whose own figures are the headline."""
        return None

    def require_settled(self, totals: Totals, models: Sequence[str], *, complete: bool) -> None:
        """Refuses what only a whole run shows to be open."""

    def kind(self, totals: Totals, side: int) -> str | None:
        """What a model's scores turned out to be."""
        return self.scores[side]

    def counts(self, totals: Totals, side: int) -> Json:
        return dict.fromkeys(("correct", "counted", "ties", "ignored"), 0)

    def differences(self, totals: Totals) -> Json:
        """Further entries of a comparison's report."""
        return {}

    def class_rows(self, totals: Totals, block: str, enough: int) -> dict[int, Json]:
        """The classes to list, by index: each one's name, its support, and whether that is low."""
        return {}

    def suspicions(self, totals: Totals, sides: Sequence[Json]) -> list[list[str]]:
        """For each model, the signs that the run measured a mistake in its set-up."""
        return [[] for _ in sides]

    def charts(self, totals: Totals, examples: Callable[[str], list[Json]], samples: int) -> Any:
        """See `graphmetrics.tasks.charts`."""
        return []

    def read_as(self, totals: Totals, known: ReadAs) -> ReadAs:
        """`known` is what the binding knew at the start; a state of format 1 has none of it."""
        found: ReadAs = {"task": (self.name, UNRECORDED)}
        axes = {what: known[what] for what in known if what.startswith("class axis")}
        found |= axes or {"class axis": ("not recorded", UNRECORDED)}
        scores = [self._scores_read_as(totals, known, side) for side in range(len(self.scores))]
        alike = len(set(scores)) == 1
        found |= {"scores" if alike else self.of_side("scores", at): each for at, each in enumerate(scores)}
        found["threshold"] = self._threshold_read_as()
        if not any(what.startswith("pairing") for what in known):
            found["pairing"] = "row by row", "each sample holds its own label" if known else UNRECORDED
        found |= {what: known[what] for what in known if not what.startswith("scores")}
        return found | {"size scored at": self._size_read_as(totals.marks, recorded=bool(known))}

    def _scores_read_as(self, totals: Totals, known: ReadAs, side: int) -> tuple[str, str]:
        return known.get(self.of_side("scores", side), (self.scores[side], UNRECORDED))

    def _threshold_read_as(self) -> tuple[str, str]:
        return "none", "there is nothing to decide"

    def _size_read_as(self, marks: frozenset[str], *, recorded: bool) -> tuple[str, str]:
        if not self.dense:
            return "none", "the predictions have no positions"
        if "scored at labels" in marks:
            return "the labels'", "the output has another size, and was resized to them"
        if "scored at output" in marks:
            return "the output's", "given, and the masks were resized to it" if recorded else UNRECORDED
        return "the output's", "the labels have that size too" if self.labelled else "there are no labels"


def needs_whole_samples(suite: Suite) -> bool:
    return suite is not None and not all(metric.statistic.pointwise for metric in suite.members.values())


def summed(strips: Sequence[Arrays]) -> dict[str, Array]:
    """What every strip holds."""
    names = [name for name in strips[0] if all(name in each for each in strips)]
    return {name: sum((each[name] for each in strips[1:]), strips[0][name]) for name in names}


def blocks_of(found: Sequence[Arrays], names: Mapping[str, str]) -> dict[str, Array]:
    """Of those that every model has: class indices, for one, have no top five."""
    shared = [name for name in names.values() if all(name in each for each in found)]
    return {f"{side}.{name}": each[name] for side, each in enumerate(found) for name in shared}


def significant(value: Any) -> float:
    """Sums of floats agree to this many digits in any order, so further ones would differ between reruns."""
    return float(f"{value:.12g}")


def figure_of(key: str, metric: Metric, result: int, rows: Array) -> Arrays:
    values = from_rows(metric, rows)[result]
    return {key: values} if values is not None else {}
