"""`diagnose`. Its options are the command line's, spelt with underscores."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis import findings
from graphmetrics.diagnosis.divergence import parting
from graphmetrics.diagnosis.examination import Examination
from graphmetrics.diagnosis.remedies import OVERFLOWS
from graphmetrics.diagnosis.repair import repair, require_free
from graphmetrics.diagnosis.samples import Sampler, better_preprocessing
from graphmetrics.evaluation import gates
from graphmetrics.evaluation.api import gates_of, request_for, takes_options_of
from graphmetrics.evaluation.config import gather
from graphmetrics.evaluation.report import Report, offers
from graphmetrics.evaluation.summary import FORMAT
from graphmetrics.tasks.rows import Json

_DROP = 0.02  # of the headline figure, by default
_DAMAGE_LEFT = 0.015  # without labels, the share of the candidate's


class _Judge:
    """Compares under the user's gates; or else under one on the headline figures, or on the damage."""

    def __init__(self, job: Sampler, given: Mapping[str, Any]) -> None:
        self._given, self._steps, offered = given, count(1), offers(job.new_ledger())
        self.limit: float | None = None  # of the damage, which the first comparison sets
        self.own = gates_of(given, compares=True)
        usual = [
            f"{task.output}." * (len(offered) > 1) + f"{task.headline}={_DROP}"
            for task in job.tasks
            if task.labelled and task.headline
        ]
        self._gates = self.own or gates.parse("max-drop", usual)
        for gate in self._gates:  # a misspelt gate should not cost a whole run
            gate.targets(offered)

    def tick(self) -> None:
        if show := self._given.get("progress"):
            show(next(self._steps), None)

    def __call__(self, job: Sampler, rows: Array) -> Report:
        options = {key: self._given[key] for key in ("seed", "min_support")}
        report = job.report(rows, self._gates, self.tick, **options)
        share = float(f"{_DAMAGE_LEFT * np.nan_to_num(report.damage, posinf=0):.2g}")
        self.limit = self.limit or max(share, job.harmless)
        return report if self._gates else _with_limit(report, "damage", report.damage, self.limit)


@takes_options_of("diagnose")
def diagnose(baseline: Any, candidate: Any, data: Any, **options: Any) -> Report:
    """Ranks the candidate's quantized tensors by the harm that each does; `fix` writes a repaired model.

    The models are ONNX files, the candidate made from the baseline. `data` takes the forms that `compare`
    takes, but for an iterable, and needs no labels. The report is that of `compare`, with `layers` and `fix`.
    """
    given = gather("diagnose", options)
    job = Sampler(request_for((baseline, candidate), data, given | {"shard": "1/1", "state": None}))
    for head in job.heads:
        head.require_shown()
    if path := given.get("fix") and Path(given["fix"]):
        require_free(path, job)
    judge = _Judge(job, given)
    job.check_labels()
    job.check_preprocessing()
    examined = Examination(job, judge.tick)
    quantized, said = bool(examined.quantizers), []
    try:
        report = judge(job, job.rows)
    except ValueError as error:
        if not job.broken and np.isfinite(examined.real_damage):
            raise
        examined.add([job.broken] if job.broken else [])
        report = _with_limit(Report(_unscored(job, error)), "damage", np.inf, job.harmless)
        judge.limit = job.harmless
    layers = examined.layers() if quantized else parting(examined)
    # onnxruntime's CPU provider computes float16 in float32, which hides what a device would do.
    if report.passed and layers and layers[0]["cause"] == OVERFLOWS:
        report = _with_limit(report, "damage in float16", examined.search.total({}), job.harmless)
    if (name := job.tasks[0].headline or "") in report.baseline.get("metrics", ()):
        said += better_preprocessing(job, name, report.baseline["metrics"][name])
    said.append(findings.culprit(layers, report.gates, quantized=quantized))
    entries: Json = {
        "findings": said,
        "headline": job.tasks[0].headline,
        "needs_repair": not report.passed,
        "quantization": examined.format,
        "unmatched": examined.unmatched,
        "ranked_on": examined.samples,
        "damage_is": job.tasks[0].DAMAGE if quantized else "the relative error that a node adds",
        "layers": layers,
        "warnings": [*(findings.doubts(examined) if quantized else ()), *report.warnings],
    }
    if path and quantized:
        entries["fix"] = fix = repair(examined, path, given["remedies"], judge, needed=not report.passed)
        entries |= {key: (fix["comparison"] or report)[key] for key in ("gates", "passed")}
        said.append(findings.outcome(fix, examined.format))
    elif path:
        nodes = [each["node"] for each in layers if each["cause"]]
        entries["fix"] = {"changed": [], "nodes_to_exclude": nodes, "path": None, "comparison": None}
        said.append("No model is written, since there is no quantizer to change.")
    elif not judge.own:
        entries |= {"gates": [], "passed": True}
    return report.with_entries(entries)


def _with_limit(report: Report, name: str, value: float, limit: float) -> Report:
    gate: Json = {
        "gate": f"{name}<={limit:g}",
        "output": None,
        "metric": name,
        "value": value,
        "limit": limit,
    }
    gate |= {"passed": value <= limit, "failed_classes": [], "detail": f"{name} is {value:.3g}"}
    return report.with_entries({"gates": [*report.gates, gate], "passed": report.passed and gate["passed"]})


def _unscored(job: Sampler, error: ValueError) -> Json:
    """In the place of a comparison, for a candidate whose outputs are not numbers."""
    ledger = job.new_ledger()
    both = zip(("baseline", "candidate"), ledger.setup["models"], ledger.models, strict=True)
    return {role: {"model": setup | model | {"latency_ms": None}} for role, setup, model in both} | {
        "format": FORMAT,
        "samples": job.size,
        "outputs": {},
        "damage": np.inf,
        "data": {"sources": [job.dataset.source], "complete": False},
        "versions": ledger.versions,
        "warnings": [f"The candidate could not be scored: {error}"],
        "gates": [],
        "passed": True,
    }
