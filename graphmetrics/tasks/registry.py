"""The tasks by name."""

from collections.abc import Mapping
from typing import Any

from graphmetrics.tasks.classification.task import Classification
from graphmetrics.tasks.regression import Regression
from graphmetrics.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "binary": Classification,
    "multiclass": Classification,
    "multilabel": Classification,
    "regression": Regression,
}


def task_names() -> tuple[str, ...]:
    return tuple(TASKS)


def task_named(name: str | None) -> type[Task]:
    """With no name, the output and its labels tell which kind of classification it is."""
    if name is not None and name not in TASKS:
        raise ValueError(f"there is no task {name!r} in this release; upgrade graphmetrics")
    return Classification if name is None else TASKS[name]


def as_entries(metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A task's metrics by key, for `from_config`."""
    return [
        {"alias": key, **({"name": each} if isinstance(each, str) else each)} for key, each in metrics.items()
    ]


def graph_metrics(task: str | None, count: int | None) -> list[dict[str, Any]]:
    """Those that an exported graph gets by default, named as in the reports of `eval`."""
    return as_entries(task_named(task).graph_metrics(task, count))
