"""What a run is asked for, and the opening of its models and its data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data import streams
from graphmetrics.data.columns import Files
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.headers import settle_header
from graphmetrics.data.sources import is_array, is_path, open_dataset, other_files, split_reference
from graphmetrics.evaluation.runner import Runner
from graphmetrics.evaluation.suites import asked_of
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.registry import own_data, shown_by, task_named
from graphmetrics.tasks.source import Source


@dataclass(frozen=True)
class Request:
    """All that is needed to open a job, here or on a cluster's worker."""

    models: tuple[Any, ...]
    data: Any
    settings: Settings
    devices: tuple[Device, ...]
    metrics_devices: tuple[Device, ...]
    shard: tuple[int, int] = (1, 1)
    keeps_state: bool = False


def open_inputs(request: Request) -> tuple[Settings, list[Source], Dataset, Iterator[Dataset]]:
    """The settings with the task that the inputs show, the sources, and the data in one piece or more."""
    models, data, settings = request.models, request.data, _with(request.settings, asked_of)
    if data is None and len(models) == 2 and all(map(is_array, models)):
        data = {"x": models[0]}  # only to number the samples
    elif data is None:
        if not is_path(models[0]) or (file := split_reference(models[0])) is None:
            raise ValueError("no data set was given; only saved predictions that hold their labels need none")
        data = file[0]
    elif isinstance(data, list) and (is_array(models[0]) or isinstance(models[0], list)):
        data = np.asarray(data)  # the labels of predictions in memory
    task, dataset = own_data(data, models, settings) or (None, _open_table(data, models, settings))
    runners = [
        Runner(Path(model), device, side) if _is_model(model, dataset) else None
        for model, device, side in zip(models, request.devices, settings.sides, strict=True)
    ]
    others: list[Source | None] = [None] * len(models)
    for at in (at for at, model in enumerate(models) if _is_foreign(model)):
        from graphmetrics.evaluation.runtimes import open_other

        like = next((Path(m) for m in models if is_path(m) and _is_model(m, dataset)), None)
        known = task or settings.heads[0].task
        others[at], data = open_other(models[at], like, data, dataset, settings.sides[at], known)
    for name, at in product(("like", "dtype", "shape"), range(len(models) * (not any(others)))):
        if getattr(settings.sides[at], name) is not None:
            raise ValueError(f"--{name} is for a folder of outputs, and none is given; remove it")
    runners = [
        other if isinstance(other, Runner) else own for own, other in zip(runners, others, strict=True)
    ]
    task = task or settings.heads[0].task or next((each.task for each in others if each and each.task), None)
    task = task or shown_by([each for each in runners if each], dataset, settings)
    settings = replace(settings, stated_task=settings.heads[0].task is not None)
    settings = _with(settings, lambda head: {"task": head.task or (None if settings.stated_task else task)})
    holds_labels = request.data is None and not settings.no_labels
    binding = task_named(task).binding
    for runner in filter(None, runners):
        runner.stated_steps = binding.stated_preprocessing(runner.model)
        runner.follow(task_named(task).feeding(runner.model))
    sources = [
        other
        or runner
        or binding.open_saved(model, side, beside_model=any(runners), holds_labels=holds_labels)
        for model, side, runner, other in zip(models, settings.sides, runners, others, strict=True)
    ]
    alone = [source.stands_alone for source in sources]
    if dataset is not None:
        lone = next(iter(dataset.columns.values())) if len(dataset.columns) == 1 else None
        lone = None if task_named(task).LABELS_ITSELF else lone
        if all(alone) and request.data is not None and lone is not None and not isinstance(lone, Files):
            dataset.columns = {"y": lone}
        return settings, sources, dataset, iter(())
    if any(alone):
        raise ValueError("saved predictions need their labels as an array or a file, not as an iterable")
    pieces = streams.pieces(data, sources[0].feeders)
    if (dataset := next(pieces, None)) is None:
        raise ValueError("the data set is empty: the iterable gave no samples")
    return settings, sources, dataset, pieces


def _with(settings: Settings, options: Callable[[HeadOptions], dict[str, Any]]) -> Settings:
    heads = tuple(replace(head, **options(head)) for head in settings.heads)
    return replace(settings, heads=heads, sides=tuple(_with(side, options) for side in settings.sides))


def _open_table(data: Any, models: tuple[Any, ...], settings: Settings) -> Dataset | None:
    labels = settings.labels
    dataset = open_dataset(data, labels=labels, labelled=not settings.no_labels, split=settings.split)
    return dataset and settle_header(dataset, settings.header, other_files([*models, *labels], dataset))


def _is_foreign(model: Any) -> bool:
    """A folder of outputs, a function or a session."""
    return Path(model).is_dir() if is_path(model) else callable(model) or hasattr(model, "get_inputs")


def _is_model(model: Any, dataset: Dataset | None) -> bool:
    if model is None or _is_foreign(model) or is_array(model) or isinstance(model, list):
        return False
    if not is_path(model):
        raise ValueError(f"expected a model, a function or saved predictions, got {type(model).__name__}")
    is_column = dataset is not None and model in dataset.columns and not Path(model).exists()
    return not (is_column or split_reference(model))
