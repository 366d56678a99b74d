"""The base of classification metrics: task inference and per-class results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from graphmetrics.metrics.metric import Metric, log
from graphmetrics.options import one_of, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.averaging import Averaging
from graphmetrics.statistics.reading import Reading, Task
from graphmetrics.statistics.statistic import LinkedStatistic

_TASKS = ("binary", "multiclass", "multilabel")


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierMetric(Metric):
    """The task is `task`, else it follows from `num_classes`, `num_labels`, `classes` or a model, in turn.

    Args:
        task: "binary", "multiclass" or "multilabel".
        num_classes, num_labels: How many there are, in a multiclass or a multilabel task.
        ignore_index: A label whose samples are left out.
        validate_args: Accepted for torchmetrics' sake. Every batch is checked, whatever its value.
    """

    task: str | None = None
    num_classes: int | None = None
    num_labels: int | None = None
    ignore_index: int | None = None
    validate_args: bool = True

    tasks: ClassVar[tuple[str, ...]] = _TASKS
    value_range = 0.0, 1.0

    def _statistic_for(self, reading: Reading) -> LinkedStatistic:
        raise NotImplementedError

    def _check_options(self) -> None:
        """Checks that do not depend on the task. An override calls its parent's."""
        if self.ignore_index is not None:
            whole_number("ignore_index", self.ignore_index, -(2**63))
        for name in ("num_classes", "num_labels"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)

    def _configure(self) -> LinkedStatistic | None:
        self._check_options()
        task, count = self._task_and_count(self.options())
        if task is None or count is None:
            return None
        if (task == "binary") != (count == 1):
            remedy = "use task='multiclass' or 'multilabel'" if count > 1 else "use task='binary'"
            raise ValueError(f"a {task} task cannot have a class count of {count}; {remedy}")
        if task not in self.tasks:
            raise ValueError(f"{type(self).__name__} has no {task} form, only {' and '.join(self.tasks)}")
        if self.classes and len(self.classes) not in (count, max(count, 2)):
            raise ValueError(f"classes has {len(self.classes)} names, but the class count is {count}")
        if self.task is None:
            self._announce(task, count)
        self.task = task
        self.num_classes, self.num_labels = (count if task == kind else None for kind in _TASKS[1:])
        scores = cast(Any, self.scores)
        return self._statistic_for(
            Reading(cast(Task, task), count, self.class_axis or 1, scores, ignore_index=self.ignore_index)
        )

    @staticmethod
    def _task_and_count(options: dict[str, Any]) -> tuple[str | None, int | None]:
        task, count = options["task"], options["num_classes"] or options["num_labels"]
        if task is not None:
            one_of("task", task, *_TASKS)
        if count is None and (task == "binary" or options["classes"]):
            count = 1 if task == "binary" else len(options["classes"])
        if task is None and count is not None:
            by_labels = options["num_classes"] is None and options["num_labels"] is not None
            task = "multilabel" if by_labels else "binary" if count == 1 else "multiclass"
        return task, count

    def _announce(self, task: str, count: int) -> None:
        log.warning(
            "%s inferred the task %r for a class count of %d. Pass task= to say so yourself.",
            *(type(self).__name__, task, count),
        )

    def _from_model(self, count: int | None, names: Sequence[str] | None, task: str | None) -> dict[str, Any]:
        own_task, own_count = self._task_and_count(self.given)
        if own_count is None and count is None:
            raise ValueError(
                f"the model's output does not show its class count. Give {self.name} num_classes"
            )
        if None not in (own_count, count) and own_count != count:
            raise ValueError(
                f"{self.name} has a class count of {own_count}, but the model's output has {count}. "
                "Correct the count or the class names, or leave them out"
            )
        count = cast(int, own_count or count)
        task = own_task or task or ("binary" if count == 1 else "multiclass")
        if self.task is None:
            self._announce(task, count)
        return {"task": task, "num_classes": count, "classes": self.given["classes"] or names}

    @property
    def name(self) -> str:
        return (self.task or "").capitalize() + type(self).__name__

    @property
    def class_names(self) -> list[str]:
        """Distinct: a name that stands twice, as ImageNet's "crane" does, gains its index."""
        names = list(self.classes or map(str, range(self.statistic.count)))
        seen = Counter(names)
        return [f"{name}_{index}" if seen[name] > 1 else name for index, name in enumerate(names)]

    def _averaging(self, reading: Reading, average: str | None, **options: Any) -> Averaging:
        assert reading.count is not None
        exclusive = reading.task == "multiclass"
        ignored = (self.ignore_index,) if exclusive and self.ignore_index is not None else ()
        left_out = (*ignored, *options.pop("left_out", ()))
        return Averaging(reading.count, average or "none", exclusive, left_out, **options)

    def _present(self, results: Arrays) -> Any:
        """`value` alone, or with `average="none"` the mean and each class's value by name."""
        if "mean" not in results:
            return results["value"][()]
        keys = (f"{self.name}_{name}" for name in self.class_names)
        return results["mean"][()], dict(zip(keys, results["value"], strict=True))

    @property
    def _by_class(self) -> bool:
        return getattr(self, "average", None) == "none" and self.task != "binary"

    def _averaged(self, averages: dict[str, Any], average: str | None) -> dict[str, Any]:
        if average in (None, "none") and self.task != "binary":
            return {"value": averages["each"], "mean": averages["mean"]}
        return {"value": averages["mean"]}
