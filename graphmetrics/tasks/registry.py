"""The tasks by name."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphmetrics.data.dataset import Dataset
from graphmetrics.model import Model
from graphmetrics.tasks.classification.task import Classification
from graphmetrics.tasks.ctc.task import Transcription
from graphmetrics.tasks.detection.task import Detection
from graphmetrics.tasks.embedding import Embedding
from graphmetrics.tasks.language.task import Language
from graphmetrics.tasks.options import Settings
from graphmetrics.tasks.regression import Regression
from graphmetrics.tasks.source import Source
from graphmetrics.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "binary": Classification,
    "multiclass": Classification,
    "multilabel": Classification,
    "regression": Regression,
    "language": Language,
    "embedding": Embedding,
    "detection": Detection,
    "ctc": Transcription,
}


def task_names() -> tuple[str, ...]:
    return tuple(TASKS)


def task_named(name: str | None) -> type[Task]:
    """With no name, the output and its labels tell which kind of classification it is."""
    if name is not None and name not in TASKS:
        raise ValueError(f"there is no task {name!r} in this release; upgrade graphmetrics")
    return Classification if name is None else TASKS[name]


def own_data(data: Any, models: Sequence[Any], settings: Settings) -> tuple[str, Dataset] | None:
    """The task that reads this data in its own way, and the data set."""
    for name, kind in TASKS.items():
        if settings.heads[0].task in (None, name) and (
            dataset := kind.binding.own_data(data, models, settings)
        ):
            return name, dataset
    return None


def shown_by(models: Sequence[Source], dataset: Dataset | None, settings: Settings) -> str | None:
    return next((name for name in TASKS if TASKS[name].binding.is_shown_by(models, dataset, settings)), None)


def evident_task(model: Model, output: str | None) -> tuple[str, str] | None:
    """With its evidence, where there is no data to ask."""
    return next(((name, why) for name, kind in TASKS.items() if (why := kind.evidence(model, output))), None)


def as_entries(metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A task's metrics by key, for `from_config`."""
    return [
        {"alias": key, **({"name": each} if isinstance(each, str) else each)} for key, each in metrics.items()
    ]


def graph_metrics(task: str | None, count: int | None) -> list[dict[str, Any]]:
    """Those that an exported graph gets by default, named as in the reports of `eval`."""
    return as_entries(task_named(task).graph_metrics(task, count))
