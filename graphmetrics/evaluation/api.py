"""`evaluate`, `compare` and `merge`. Their options are the command line's, spelt with underscores."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from graphmetrics.data.sources import is_path
from graphmetrics.evaluation import checkpoint, gates, suites
from graphmetrics.evaluation.config import gather, make_settings, of_side
from graphmetrics.evaluation.job import Job
from graphmetrics.evaluation.ledger import Part, require_disjoint
from graphmetrics.evaluation.options import File, about_sides, options_of
from graphmetrics.evaluation.progress import Run, sole_writer
from graphmetrics.evaluation.report import Report, offers, report_on
from graphmetrics.evaluation.request import Request
from graphmetrics.options import SIDES
from graphmetrics.runtime.session import Device

Function = TypeVar("Function", bound=Callable[..., Any])
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def takes_options_of(command: str) -> Callable[[Function], Function]:
    """Spells `**options` out, in the signature and in the docstring."""

    def decorate(function: Any) -> Any:
        signature, options = inspect.signature(function), options_of(command).values()
        *parameters, _ = signature.parameters.values()
        for each in options:
            kind = each.type | None if each.default is None and each.type is not Any else each.type
            parameters.append(inspect.Parameter(each.name, _KEYWORD, default=each.default, annotation=kind))
        function.__signature__ = signature.replace(parameters=parameters)
        rows = "\n".join(f"    {each.name}: {each.description}" for each in options if not each.side)
        parts = inspect.getdoc(function), about_sides(command, str), f"Args:\n{rows}"
        function.__doc__ = "\n\n".join(filter(None, parts))
        return function

    return decorate


@takes_options_of("eval")
def evaluate(model: Any, data: Any = None, **options: Any) -> Report:
    """Scores a model, or saved predictions, on a data set, and returns a `Report`.

    For example, `gm.evaluate("model.onnx", "data.npz").metrics["accuracy"]`. `model` is one of these:

    - an .onnx file, a Luxonis NN Archive, an `InferenceSession`, or a function from a batch to its outputs
    - saved predictions: "FILE", "FILE:NAME", an array, or a folder of another runtime's outputs
    - None, where `data` holds the predictions

    `data` is a path, an (inputs, labels) pair of arrays, a mapping of arrays, or an iterable of
    (inputs, target), whose items are batches or single samples.

    Metric objects given as `metrics` learn their task from the model, and are updated with the run's samples.
    Bad input raises ValueError; a failed gate only makes `report.passed` false.
    """
    return _run("eval", (model,), data, options)


@takes_options_of("compare")
def compare(baseline: Any, candidate: Any, data: Any = None, **options: Any) -> Report:
    """Runs two models, or one on two providers, on the same samples, and reports what changed.

    For example, `gm.compare("model.onnx", "model.int8.onnx", "data.npz", max_drop="accuracy=0.01").passed`.

    Each model takes the forms that `evaluate` takes. Without labels, it reports how far the two agree.
    """
    return _run("compare", (baseline, candidate), data, options)


def _device(given: Mapping[str, Any], side: str) -> Device:
    """A side inherits the shared provider's options only along with that provider."""
    own = of_side(given, side)
    provider = own.get("provider", given["provider"])
    inherited = given.get("provider_options", {}) if provider == given["provider"] else {}
    return Device(provider, {**inherited, **own.get("provider_options", {})} or None, given.get("threads"))


def _metrics_device(given: Mapping[str, Any], model: Device) -> Device:
    provider, options = given.get("metrics_provider"), given.get("metrics_provider_options")
    return Device(provider or model.provider, options, model.threads) if provider or options else model


def request_for(models: tuple[Any, ...], data: Any, given: Mapping[str, Any]) -> Request:
    devices = tuple(_device(given, side) for side in SIDES[: len(models)])
    return Request(
        models=models,
        data=data,
        settings=make_settings(given, len(models)),
        devices=devices,
        metrics_devices=tuple(_metrics_device(given, device) for device in devices),
        shard=_parse_shard(given.get("shard", "1/1")),
        keeps_state=given.get("state") is not None,
    )


def _run(command: str, models: tuple[Any, ...], data: Any, options: Mapping[str, Any]) -> Report:
    given = gather(command, options)
    state, checkpoint_every = given.get("state"), given.get("checkpoint_every")
    scheduler, progress = given.get("scheduler"), given.get("progress")
    resume, seed, min_support = given["resume"], given["seed"], given["min_support"]
    checks = gates_of(given, compares=len(models) == 2)
    request = request_for(models, data, given)
    if len(request.settings.heads) > 1 and suites.as_objects(options.get("metrics")):
        raise ValueError("metric objects can serve one output only; list metrics by name under each output")
    if scheduler is not None and not all(each is None or is_path(each) for each in (*models, data)):
        raise ValueError("a cluster's workers read the model and the data themselves, so both must be files")
    if len(models) == 1 and request.settings.no_labels:
        from graphmetrics.evaluation.profiles import make_reference

        return make_reference(request, given)
    job = Job(request)
    path = None if state is None else Path(state)
    with sole_writer(path), ExitStack() as stack:
        if command == "eval" and "save_predictions" in given:
            from graphmetrics.evaluation.tensors import saving_predictions

            stack.enter_context(saving_predictions(job, given["save_predictions"], given))
        run = Run(job, path, resume=resume, every=checkpoint_every)
        for gate in checks:  # a misspelt gate should not cost a whole run
            gate.targets(offers(run.ledger))
        ledger = run.finish(scheduler, progress)
    report = report_on(ledger, checks, seed=seed, min_support=min_support, picture=job.picture)
    if len(models) == 1 and len(ledger.books) == 1:
        suites.hand_back(options.get("metrics"), ledger.books[0].suites[0])
    return report


@takes_options_of("report")
def merge(*states: File, **options: Any) -> Report:
    """One report from the state files of runs, or from those that metrics and device hosts save.

    Raises ValueError for states of different setups, and for any that would count a sample twice.
    """
    given = gather("report", options)
    min_support, seed, distinct = given["min_support"], given["seed"], given["distinct"]
    if not states:
        raise ValueError("expected one state file or more")
    paths = [Path(state) for state in states]
    total = checkpoint.read(paths[0])
    checks = gates_of(given, compares=total is not None and total.books[0].task.compares)
    if total is None:
        from graphmetrics.evaluation.metric_states import read_metrics

        total, stated = read_metrics(paths)
        return report_on(total, checks, seed=None, min_support=min_support, stated=stated)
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


def gates_of(given: Mapping[str, Any], *, compares: bool) -> list[gates.Gate]:
    require, max_drop, max_class_drop = map(given.get, ("require", "max_drop", "max_class_drop"))
    drops = gates.parse("max-drop", max_drop) + gates.parse("max-class-drop", max_class_drop)
    if drops and not compares:
        raise ValueError(f"{drops[0].text} needs a baseline to drop from; use compare, or --require")
    return gates.parse("require", require) + drops


def _parse_shard(shard: str | tuple[int, int]) -> tuple[int, int]:
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"expected a shard as i/n, with i from 1 to n, such as 2/4; got {text!r}")
    return int(found[1]), int(found[2])
