"""A run without labels, which leaves a `ScoreProfile`, and the report on one profile or two."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphmetrics.evaluation.job import Job, try_preprocessing
from graphmetrics.evaluation.ledger import software_versions
from graphmetrics.evaluation.report import Report
from graphmetrics.evaluation.request import Request
from graphmetrics.metrics.profile import ScoreProfile, require_task
from graphmetrics.metrics.provenance import Provenance
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.files import is_replaceable, write_atomically
from graphmetrics.runtime.stored import describe, seal, unpack
from graphmetrics.tasks.charts import profile_charts
from graphmetrics.tasks.rows import Json

_SOURCE = "graphmetrics.reference"  # the data that it was made from
_OF_RUNS = "metrics", "slices", "require", "resume", "shard", "scheduler", "save_predictions"


def make_reference(request: Request, given: Mapping[str, Any]) -> Report:
    for name in (name for name in _OF_RUNS if given.get(name)):
        raise ValueError(
            f"{name} does not apply to eval --no-labels, which only counts predictions; remove it"
        )
    job, state = Job(request), given.get("state")
    if len(job.heads) > 1:
        raise ValueError("a profile is of one output; choose it with --output")
    (head,), (task,), (source,) = job.heads, job.tasks, job.sources
    if not (head.options.task or source.task):
        require_task(head.output.name, task.name, head.output.scores)
        head.require_shown()
    if state is not None and not is_replaceable(
        Path(state), lambda: unpack(Path(state).read_bytes())[1].get(_SOURCE) == job.dataset.source
    ):
        raise ValueError(
            f"{state} exists and is no reference from {job.dataset.source}, so it is not written over; name "
            "another file"
        )
    if job.size is not None:
        try_preprocessing(request)
    threshold = head.options.threshold
    profile = ScoreProfile(task=task.name, threshold=0.5 if threshold is None else threshold)
    count = task.count or head.output.count
    scores = "auto" if task.scores[0] == "confidences" else task.scores[0]
    profile.adopt(count=count or None, names=(head.names and task.classes) or None, scores=scores)
    for done, (preds,) in job.uncounted():
        profile.update(task.profiled(preds))
        if given.get("progress"):
            given["progress"](done, job.size)
    sha256 = source.sha256() if source.model else None
    if state is not None:
        provenance = Provenance(models=frozenset(filter(None, [sha256]))).identified()
        metadata = describe(profile.config()) | provenance.metadata() | {_SOURCE: job.dataset.source}
        write_atomically(state, seal(profile.state(), metadata))
    counts, identity = profile.histograms(profile.kind), source.identity()
    model = {"name": source.name, "sha256": sha256} | {
        key: identity[key] for key in ("provider", "preprocessing")
    }
    known = head.read_as() | job.dataset.read_as
    if task.scores[0] == "auto" and "confidence" in counts:
        known["scores"] = (
            profile.kind,
            f"{'some lie outside' if profile.kind == 'logits' else 'all lie in'} [0, 1]",
        )
    read_as = [{"what": what, "value": value, "evidence": why} for what, (value, why) in known.items()]
    bad = int(counts["finite"][0])
    warnings = [f"{bad:,} samples gave NaN or an infinity."] * (bad > 0) + job.dataset.notes
    content = {"read_as": read_as, "warnings": warnings, "nan": bad}
    return profile_report(profile, {"model": counts}, model, [job.dataset.source], content)


def profile_report(
    profile: ScoreProfile, counts: Mapping[str, Arrays], model: Json, sources: list[str], content: Json
) -> Report:
    """`counts` has the histograms of one role, or of the reference and then the fleet."""
    first, last = next(iter(counts.values())), [*counts.values()][-1]
    classes = []
    if "classes" in last:
        was, now = ((each["classes"] / max(each["classes"].sum(), 1)).tolist() for each in (first, last))
        for at, name in enumerate(profile.class_names):
            change = {
                "baseline": was[at],
                "candidate": now[at],
                "change": now[at] - was[at],
                "interval": None,
            }
            row = {"name": name, "support": int(last["classes"][at]), "low_support": False, "intervals": {}}
            classes.append(row | {"share": now[at] if first is last else change})
    samples, share = int(last["finite"].sum()), {"higher_is_better": None, "range": [0, 1], "axis": None}
    unknown: Json = dict.fromkeys(("provider", "metrics_provider", "latency_ms", "batch_size")) | {
        "preprocessing": []
    }
    usual = {
        **{
            "format": 1,
            "model": unknown | model,
            "task": profile.task,
            "output": "profile",
            "samples": samples,
        },
        **{"classes": classes, "class_figures": ["share"], "intervals": {}, "slices": {}, "sample_lists": {}},
        **{"figures": dict.fromkeys(("share", "distance", "nan_share"), share), "read_as": [], "gates": []},
        **{"data": {"sources": sources}, "versions": software_versions(), "passed": True},
    }
    metrics = content.get("metrics", {}) | {"nan_share": int(last["finite"][0]) / max(samples, 1)}
    return Report(usual | content | {"metrics": metrics}, charts=lambda _: profile_charts(counts))
