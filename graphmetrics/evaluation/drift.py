"""How far the predictions of deployed models have moved from a reference's. It says nothing of accuracy."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation import checkpoint
from graphmetrics.evaluation.api import takes_options_of
from graphmetrics.evaluation.config import gather
from graphmetrics.evaluation.metric_states import load_each
from graphmetrics.evaluation.options import File
from graphmetrics.evaluation.profiles import profile_report
from graphmetrics.evaluation.report import Report
from graphmetrics.metrics.metric import Measure
from graphmetrics.metrics.profile import ScoreProfile
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.steps import run_step
from graphmetrics.statistics.profile import VALUE_EDGES
from graphmetrics.tasks.rows import Json

CHANCE = 0.01  # of any false alarm in one call, whatever the number of devices
FEWEST = 30  # samples, below which the test's approximation fails

_GROUPS = 10  # that the cells of an ordered histogram are joined into
_MOVED, _MOST_MOVED = 3, 10  # the standard deviations at which a class has moved, and how many are named


@takes_options_of("drift")
def drift(reference: File, *states: File, **options: Any) -> Report:
    """Compares each device's `ScoreProfile`, and their sum, with the reference's. Each is a state file.

    A device has drifted if its distance is over `max_drift`, and is more than chance explains.
    """
    limit = gather("drift", options)["max_drift"]
    if limit > 1:
        raise ValueError(f"a distance is at most 1, so --max-drift {limit:g} passes everything; 10% is 0.1")
    if not states:
        raise ValueError("expected the state of one device or more, after the reference")
    if checkpoint.read(Path(reference)) is not None:
        raise ValueError(f"{reference} is the state of a run with labels; make it with eval --no-labels")
    ((path, measure),) = load_each([Path(reference)])
    own, warnings = _profile_in(path, measure), list[str]()
    kind, models = own.kind, own.provenance().models
    if (before := own.histograms(kind))["finite"][1] < FEWEST:
        raise ValueError(
            f"{path} holds {before['finite'][1]} finite samples; a reference needs {FEWEST} at least"
        )
    counts, unknown = [], [] if models else [path]
    for other, measure in load_each([*map(Path, states)]):
        profile, theirs = _profile_in(other, measure), measure.provenance().models
        if theirs and models and theirs != models:
            raise ValueError(
                f"{path} and {other} are states of different models ({min(models)[:12]} and "
                f"{min(theirs)[:12]}); make the reference with the model file that was given to attach"
            )
        _require_alike(own, profile, f"{path} and {other}")
        counts.append(profile.histograms(kind))
        unknown += [] if theirs else [other]
    now = {name: np.stack([each[name] for each in counts]) for name in before}
    now = {name: np.concatenate([each, each.sum(0, keepdims=True)]) for name, each in now.items()}
    *devices, fleet = rows = _judged(own, before, now, [*map(str, states), "the fleet"], limit)
    if not fleet["judged"]:
        raise ValueError(
            f"the devices' states hold {fleet['samples']} samples in all, {fleet['nan']} of them NaN or "
            f"infinite; nothing is judged on under {FEWEST}"
        )

    def warn(found: Sequence[object], text: str) -> None:
        if found:
            warnings.append(f"{found[0]}{f' and {len(found) - 1:,} more' * (len(found) > 1)}: {text}.")

    warn([each["name"] for each in devices if each["nan"]], "some outputs were NaN or infinite")
    warn(
        [each["name"] for each in devices if not each["judged"]],
        f"under {FEWEST} samples, too few to judge",
    )
    warn(unknown * bool(len(unknown) <= len(states)), "the state does not say which model it is of")
    gates = [
        {
            "gate": each["name"],
            "passed": not each["drifted"],
            "detail": _detail(each, limit),
            "failed_classes": [],
        }
        for each in (rows if len(devices) > 1 else devices)
    ]
    content = {"devices": devices, "fleet": fleet, "max_drift": limit, "gates": gates, "warnings": warnings}
    content |= {"metrics": {"distance": fleet["distance"]}, "passed": all(gate["passed"] for gate in gates)}
    model = {"name": f"Drift from {path}", "sha256": min(models, default=None)}
    total = {name: each[-1] for name, each in now.items()}
    return profile_report(own, {"reference": before, "fleet": total}, model, [*map(str, states)], content)


def _profile_in(path: Path, measure: Measure) -> ScoreProfile:
    found = [each for each in measure.members.values() if isinstance(each, ScoreProfile)]
    if len(found) != 1 or path.suffix == ".onnx":
        raise ValueError(
            f"{path} is not the state of one ScoreProfile; make the reference with eval --no-labels --state, "
            "and give the devices a model from attach --no-labels"
        )
    return found[0]


def _require_alike(own: ScoreProfile, other: ScoreProfile, both: str) -> None:
    pairs = {name: (getattr(own, name), getattr(other, name)) for name in ("task", "num_classes")}
    pairs["threshold"] = own.counted.threshold, other.counted.threshold
    scores = other.counted.inputs.scores
    if own.kind != scores and (scores != "auto" or own.kind == "labels"):
        pairs["scores"] = own.kind, scores
    if own.classes and other.classes and own.classes != other.classes:
        pairs["classes"] = own.class_names, other.class_names
    for name, (first, second) in pairs.items():
        if first != second:
            raise ValueError(
                f"{both} differ in their {name}, {first!r:.80} and {second!r:.80}; give eval --no-labels the "
                "options that attach was given"
            )


def _run(step: str, *values: Array) -> list[Array]:
    return [*run_step(step, *(each.astype(float) for each in values), seldom=True).values()]


def _measures(profile: ScoreProfile, counts: Arrays) -> Iterator[tuple[str, Array, Array]]:
    """Each histogram's name, its rows, and how many independent draws a row is worth; the reference first.

    The pixels or the objects of a frame go together, so they count for no more than their frames.
    """
    frames = objects = counts["finite"][:, 1:]
    if "objects" in counts:
        (objects,) = _run(
            "IndependentObjects", counts["objects"], np.arange(counts["objects"].shape[1]), frames
        )
    yield "nan", counts["finite"], counts["finite"].sum(1, keepdims=True)
    if "classes" in counts:
        yield "classes", counts["classes"], objects
    ordered: Arrays = {name: counts[name] for name in ("confidence", "objects") if name in counts}
    if "values" in counts:
        parts = np.split(counts["values"], counts["values"].shape[1] // (len(VALUE_EDGES) + 1), 1)
        ordered = {"values" + f" of output {at}" * (len(parts) > 1): each for at, each in enumerate(parts)}
    for name, rows in ordered.items():
        # By the reference's tenths. A cell that holds the end of one is a group, and so is each empty end.
        ends = np.cumsum([0, *rows[0]])
        tenths = ends * _GROUPS // max(ends[-1], 1) + (ends > 0)
        starts = np.unique(tenths[:-1] + tenths[1:], return_index=True)[1]
        of_objects = name == "confidence" and profile.scores_objects
        yield name, np.add.reduceat(rows, starts, 1), objects if of_objects else frames


def _judged(profile: ScoreProfile, before: Arrays, now: Arrays, names: list[str], limit: float) -> list[Json]:
    counts = {name: np.concatenate([before[name][None], now[name]]) for name in before}
    found = {
        name: _run("CompareShares", rows[:1], sizes[:1], rows[1:], sizes[1:])
        for name, rows, sizes in _measures(profile, counts)
    }
    distances, surprises = (np.concatenate([each[at] for each in found.values()], 1) for at in (0, 1))
    tests = len(found) * (len(names) if len(names) > 2 else 1)
    judged = now["finite"].sum(1) >= FEWEST
    real = (surprises > NormalDist().inv_cdf(1 - CHANCE / tests)) & judged[:, None]
    shares = _run("Shares", counts["classes"])[0] if "classes" in found else None
    rows, classes, measures = [], profile.class_names, [*found]
    for row, name in enumerate(names):
        # What is beyond chance comes first, so that the verdict and the distance are of one histogram.
        over = real[row] & (distances[row] > limit)
        worst, moved = int(np.argmax(distances[row] + over)), []
        if shares is not None and real[row, 1]:
            cells = np.flatnonzero(abs(found["classes"][2][row]) > _MOVED)
            for at in sorted(cells, key=lambda at: -abs(shares[row + 1, at] - shares[0, at]))[:_MOST_MOVED]:
                moved.append(
                    {"name": classes[at], "was": float(shares[0, at]), "now": float(shares[row + 1, at])}
                )
        rows.append(
            {"name": name, "samples": int(now["finite"][row].sum()), "nan": int(now["finite"][row, 0])}
            | {"distance": float(distances[row, worst]), "drifted": bool(over.any()), "in": measures[worst]}
            | {"judged": bool(judged[row]), "beyond_chance": bool(real[row, worst]), "moved": moved}
            | {"distances": dict(zip(measures, distances[row].tolist(), strict=True))}
        )
    return rows


def _detail(row: Json, limit: float) -> str:
    if not row["judged"]:
        return f"{row['samples']} samples are too few to judge"
    found = f"distance {row['distance']:.3f} in {row['in']}"
    if row["drifted"]:
        return f"{found}, over the limit of {limit:g} and beyond chance"
    return (
        f"{found}, within {'what chance explains' if row['distance'] > limit else f'the limit of {limit:g}'}"
    )
