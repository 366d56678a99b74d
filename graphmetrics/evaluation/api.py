"""`evaluate`, `compare` and `merge`. Their options are the command line's, spelt with underscores."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphmetrics.data.sources import is_path
from graphmetrics.evaluation import checkpoint, gates, suites
from graphmetrics.evaluation.config import KEYS, make_settings
from graphmetrics.evaluation.job import Job, Request
from graphmetrics.evaluation.ledger import Part, require_disjoint
from graphmetrics.evaluation.progress import Progress, Watcher, sole_writer
from graphmetrics.evaluation.report import Report, offers, report_on
from graphmetrics.options import suggestion
from graphmetrics.runtime.session import Device

File = str | os.PathLike[str]
Gates = str | Sequence[str] | Mapping[str, float | str] | None


def evaluate(model: Any, data: Any = None, **options: Any) -> Report:
    """Scores a model, or saved predictions, on a data set.

    `model` is an .onnx file or an NN Archive; or saved predictions, as "FILE", "FILE:NAME" or an array; or
    None where `data` holds the predictions. `data` is a path, an (inputs, labels) pair of arrays, a mapping
    of arrays, or an iterable of (inputs, target), whose items are batches or single samples.

    docs/data.md lists the options for data and preprocessing, and docs/comparing.md those for gates and long
    runs. Metric objects given as `metrics` learn their task from the model, and are updated with the run's
    samples. Bad input raises ValueError; a failed gate only makes `report.passed` false.
    """
    return _run((model,), data, **options)


def compare(baseline: Any, candidate: Any, data: Any = None, **options: Any) -> Report:
    """Runs two models, or one on two providers, on the same samples, and reports what changed.

    Takes what `evaluate` takes, and `candidate_provider`, `candidate_provider_options`, `max_drop` and
    `max_class_drop`. Without labels, it reports how far the two agree.
    """
    return _run((baseline, candidate), data, **options)


def _run(
    models: tuple[Any, ...],
    data: Any,
    *,
    config: File | None = None,
    provider: str = "cpu",
    provider_options: Mapping[str, str] | None = None,
    candidate_provider: str | None = None,
    candidate_provider_options: Mapping[str, str] | None = None,
    metrics_provider: str | None = None,
    metrics_provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    require: Gates = None,
    max_drop: Gates = None,
    max_class_drop: Gates = None,
    min_support: int = 1,
    seed: int = 0,
    state: File | None = None,
    resume: bool = False,
    checkpoint_every: float | None = None,
    shard: str | tuple[int, int] | None = None,
    scheduler: str | None = None,
    progress: Watcher | None = None,
    **options: Any,
) -> Report:
    for name in options.keys() - set(KEYS):
        raise ValueError(
            f"unknown option {name!r}. {suggestion(name, [*KEYS, *(_run.__kwdefaults__ or ())])}"
        )
    if len(models) == 1 and (candidate_provider or candidate_provider_options):
        raise ValueError("a candidate's provider needs a candidate; use compare")
    checks = _gates(require, max_drop, max_class_drop, compares=len(models) == 2)
    first = Device(provider, provider_options, threads)
    inherited = provider_options if candidate_provider in (None, provider) else None
    second = Device(
        candidate_provider or provider, {**(inherited or {}), **(candidate_provider_options or {})}, threads
    )
    devices = (first, second)[: len(models)]
    request = Request(
        models=models,
        data=data,
        settings=make_settings(None if config is None else Path(config), options),
        devices=devices,
        metrics_devices=tuple(
            device
            if metrics_provider is None and not metrics_provider_options
            else Device(metrics_provider or device.provider, metrics_provider_options, threads)
            for device in devices
        ),
        shard=_parse_shard(shard),
        keeps_state=state is not None,
    )
    if len(request.settings.heads) > 1 and suites.as_objects(options.get("metrics")):
        raise ValueError("metric objects can serve one output only; list metrics by name under each output")
    if scheduler is not None and not all(each is None or is_path(each) for each in (*models, data)):
        raise ValueError("a cluster's workers read the model and the data themselves, so both must be files")
    job = Job(request)
    path = None if state is None else Path(state)
    with sole_writer(path):
        run = Progress(job, path, resume=resume, every=checkpoint_every)
        for gate in checks:  # a misspelt gate should not cost a whole run
            gate.targets(offers(run.ledger))
        ledger = run.finish(scheduler, progress)
    report = report_on(ledger, checks, seed=seed, min_support=min_support, picture=job.picture)
    if len(models) == 1 and len(ledger.books) == 1:
        suites.hand_back(options.get("metrics"), ledger.books[0].suites[0])
    return report


def merge(
    *states: File,
    require: Gates = None,
    max_drop: Gates = None,
    max_class_drop: Gates = None,
    min_support: int = 1,
    seed: int = 0,
    distinct: bool = False,
) -> Report:
    """One report from the state files of runs, or from those that metrics and device hosts save.

    Raises ValueError for states of different setups, and for any that would count a sample twice.
    `distinct` says that runs on different files hold different samples, even where their inputs are equal.
    """
    if not states:
        raise ValueError("expected one state file or more")
    paths = [Path(state) for state in states]
    total = checkpoint.read(paths[0])
    checks = _gates(
        require, max_drop, max_class_drop, compares=total is not None and total.books[0].plan.compares
    )
    if total is None:
        from graphmetrics.evaluation.metric_states import report_on_metrics

        return report_on_metrics(paths, checks, min_support)
    parts: list[tuple[object, Part]] = [(paths[0], part) for part in total.parts]
    for path in paths[1:]:
        if (ledger := checkpoint.read(path)) is None:
            raise ValueError(f"{paths[0]} is the state of a run and {path} is not; report on them apart")
        total.require_same_setup(ledger, (paths[0], path))
        parts += [(path, part) for part in ledger.parts]
        total.merge(ledger)
    require_disjoint(parts, distinct=distinct)
    if not total.samples:
        raise ValueError(f"{', '.join(map(str, paths))}: no sample was counted")
    return report_on(total, checks, seed=seed, min_support=min_support)


def _gates(require: Gates, max_drop: Gates, max_class_drop: Gates, *, compares: bool) -> list[gates.Gate]:
    drops = gates.parse("max-drop", max_drop) + gates.parse("max-class-drop", max_class_drop)
    if drops and not compares:
        raise ValueError(f"{drops[0].text} needs a baseline to drop from; use compare, or --require")
    return gates.parse("require", require) + drops


def _parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int]:
    text = "1/1" if shard is None else shard if isinstance(shard, str) else "/".join(map(str, shard))
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"expected a shard as i/n, with i from 1 to n, such as 2/4; got {text!r}")
    return int(found[1]), int(found[2])
