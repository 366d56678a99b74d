"""What a task hands to a run for each sample, and what it gets back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphmetrics.data.columns import Array
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.metric import Metric

Json = dict[str, Any]
Arrays = Mapping[str, Array]
# The block of the candidate's rows, with the baseline's predictions as the labels.
AGREEMENT = "agreement"


class Ranking(NamedTuple):
    """Samples to list. Those of a size above 0 count, and the largest are kept."""

    sizes: Array | None  # None draws an even sample
    describe: Callable[[int], Json]  # by position in the batch
    classes: Callable[[Array], Array] | None = (
        None  # of some of the samples; a few of each class are kept too
    )


@dataclass
class Rows:
    """Of one batch. A run adds all of it up, so no row may depend on another sample."""

    blocks: dict[str, Array] = field(default_factory=dict)  # [B, ...], under "<side>.<block>" or `AGREEMENT`
    totals: dict[str, Array] = field(default_factory=dict)  # of the whole batch
    lists: dict[str, Ranking] = field(default_factory=dict)
    keys: Array | None = None  # int64 [B]: what the samples are called in the records that metrics keep


class Estimator(NamedTuple):
    """Figures from `[R, ...]` sums of a block's rows, as `[R]` or, class by class, `[R, classes]`."""

    block: str
    figures: Callable[[Array], Arrays]
    counts: bool = False  # the rows are [classes, 4]: tp, fp, fn and tn
    over_classes: bool = False  # the figures are means over the classes
    left_out: int | None = None  # the class that has no figures of its own
    shares: bool = False  # the rows are counts of samples: wrong and right


class Resampled(NamedTuple):
    """Figures in [0, 1] for each of R sets of weights, and how many things each is a share of."""

    whole: Arrays  # [R]
    by_class: Arrays  # [R, classes]
    support: Array  # [classes]


class Resampler(NamedTuple):
    """For a metric that keeps records, which no sum of rows can stand for.

    `figures` takes the metric, the `[n]` keys of some samples, each one's group, and `[R, groups]` weights.
    Their first row is ones, and its figures are exact.
    """

    block: str  # the metric's key
    figures: Callable[[Metric, Array, Array, Array], Resampled]


Estimators = Sequence[Estimator | Resampler]


class Totals(NamedTuple):
    """All that a run has added up for one output."""

    reading: tuple[str, ...]  # what each model's scores turned out to be
    sums: Arrays  # of the blocks and the totals
    suites: Sequence[MetricCollection | None]
    marks: frozenset[str]  # those of its targets

    def count(self, name: str) -> int:
        return int(self.sums[name].sum()) if name in self.sums else 0
