"""`--fix`: searches on some samples, writes the model, and judges it on the others."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.examination import Examination, name_of
from graphmetrics.diagnosis.formats import QDQ
from graphmetrics.diagnosis.network import data_file
from graphmetrics.diagnosis.rewriting import added_bytes, completed, rewritten
from graphmetrics.diagnosis.samples import Sampler
from graphmetrics.diagnosis.simulation import FLOAT, Plan
from graphmetrics.evaluation.report import Report
from graphmetrics.tasks.rows import Json

Judge = Callable[[Sampler, Array], Report]  # compares on those rows, under the gates

_MARGIN = 0.75  # the search aims this far inside a limit, since other samples will judge it
_LEAST = 0.001  # of a harmless damage: below it, no gate is worth more changes
_FEW_LABELS = 32
_TIMED_CALLS = 15


def require_free(path: Path, job: Sampler) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir() or not path.resolve().parent.is_dir():
        raise ValueError(
            f"cannot write --fix {path}: expected a name that ends in .onnx, in a folder that exists"
        )
    inputs = [file for each in job.runners for file in (Path(each.name), *each.model.external_files)]
    for written in (each for each in (path, data_file(path)) if each.exists()):
        if taken := next((each for each in inputs if written.samefile(each)), None):
            raise ValueError(
                f"--fix {path} would write over {taken}, an input of this run; choose another name"
            )


def repair(examined: Examination, path: Path, remedies: Sequence[str], judge: Judge, *, needed: bool) -> Json:
    """The report's entry `fix`. A model that needs no repair gets no changes."""
    job, search = examined.job, examined.search
    share, enough = _expectations(judge, examined) if needed else (np.inf, 0)
    total = np.nan_to_num(search.total({}), posinf=job.harmless) + 1e-30
    if examined.format != QDQ:
        plan = search.repair(max(_MARGIN * share * total, job.harmless / 2), ["float"])
        return _changes(plan, examined) | {"path": None, "comparison": None}
    # A figure mostly falls faster than damage grows, so the first try is less thorough than `share`.
    target = _MARGIN * share ** (2 / 3 if job.tasks[0].labelled else 1) * total
    with tempfile.TemporaryDirectory(prefix=".graphmetrics-", dir=path.resolve().parent) as folder:
        trial, tried = Path(folder, path.name), None
        for attempt in count(1):
            plan = completed(search.repair(target, remedies), examined.quantizers, examined.network)
            if tried != (tried := {each: id(change) for each, change in plan.items()}):
                network = rewritten(examined.candidate, examined.quantizers, plan)
                external = network.is_huge or bool(job.runners[1].model.external_files)
                files = network.save(trial, external=external)
                repaired = Sampler(replace(job.request, models=(job.request.models[0], trial)))
                if not needed or _is_safe(judge, repaired, examined.rows, enough):
                    break
            if target < _LEAST * min(total, job.harmless):
                break
            target = min(target, search.total(plan)) * _MARGIN ** max(1, attempt - 2)
        repaired.runners[1].name, held_out = str(path), np.setdiff1d(job.rows, examined.rows)
        comparison = judge(repaired, held_out if len(held_out) else job.rows)
        found = _changes(plan, examined) | _costs(examined, repaired)
        for file in files:
            file.replace(path.with_name(file.name))
    return found | {"path": str(path), "held_out": len(held_out), "comparison": dict(comparison)}


def _drops(report: Report) -> list[Json]:
    return [each for each in report.gates if not each["gate"].startswith("--require")]


def _expectations(judge: Judge, examined: Examination) -> tuple[float, float]:
    """The share of the damage that the gates allow, if drops grow in step with it.

    With it, the damage that will do where the search has too few labels for a figure to tell.
    """
    try:
        report = judge(examined.job, examined.rows)
    except ValueError:  # the candidate gives NaN
        return 1, 0
    share = min([1.0, *(each["limit"] / each["value"] for each in _drops(report) if each["value"] > 0)])
    few = examined.job.tasks[0].labelled and len(examined.rows) < _FEW_LABELS and share < 1
    return max(share, 0.01), share * report.damage * (few and _drops(report) == report.gates)


def _is_safe(judge: Judge, job: Sampler, rows: Array, enough: float) -> bool:
    try:
        report = judge(job, rows)
    except ValueError:  # it still gives NaN
        return False
    inside = report.passed and all(each["value"] <= _MARGIN * each["limit"] for each in _drops(report))
    return bool(inside or report.damage < enough)


def _changes(plan: Plan, examined: Examination) -> Json:
    changed = {
        name_of(one): {"kind": one.kind, "remedy": change.remedy, "bytes": added_bytes(one, change)}
        for each, change in plan.items()
        for one in each.members
    }
    in_float = completed(dict.fromkeys(plan, FLOAT), examined.quantizers, examined.network)
    nodes = [node for each in in_float for one in each.members for node in one.nodes]
    return {
        "changed": [{"tensor": name, **entry} for name, entry in changed.items()],
        "nodes_to_exclude": list(dict.fromkeys(node.name for node in nodes if node.name)),
        "unnamed_nodes": len({node.output[0] for node in nodes if not node.name}),
    }


def _costs(examined: Examination, repaired: Sampler) -> Json:
    """The two models take turns, so that they meet the same load."""
    both, block = {"candidate": examined.job.runners[1], "repaired": repaired.runners[1]}, examined.blocks[0]
    times: Json = {role: [] for role in both}
    for role in [*both] * _TIMED_CALLS:
        times[role] += both[role].predict(block.inputs[1], block.frames[1]).nanoseconds
    files = {role: (each.model.path, *each.model.external_files) for role, each in both.items()}
    return {
        "bytes": {role: sum(file.stat().st_size for file in files[role]) for role in both},
        "latency_ms": {role: float(f"{np.median(times[role]) / 1e6:.3g}") for role in both},
    }
