"""Conditions that a report must meet. A gate on an undefined value does not pass."""

import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphmetrics.metrics.figures import Figure
from graphmetrics.options import suggestion
from graphmetrics.tasks.rows import Json

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FIGURE = r"\s*(?P<metric>[^\[<>=]+?)\s*(?:\[(?P<name>.+)\])?\s*"
_NUMBER = r"\s*(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(?P<percent>%)?\s*"
_EXAMPLES = {
    "require": "'accuracy>=0.98' or 'recall[cat]>=0.9' (in quotes, or the shell takes the >)",
    "max-drop": "accuracy=0.01, or accuracy=1% for a share of the baseline",
    "max-class-drop": "recall=0.05, or recall=5% for a share of the baseline",
}
_EVERY = "*"
# 0.99 - 0.98 is a little over 0.01 in binary floating point.
_DIGITS = 12


@dataclass(frozen=True)
class Offer:
    """What one output's report will hold, known before the run."""

    output: str
    metrics: Mapping[str, Figure]
    of_classes: Mapping[str, Figure]
    of_candidate: Mapping[str, Figure]  # with no baseline to drop from
    classes: Sequence[str]


@dataclass(frozen=True)
class Gate:
    kind: str
    text: str
    metric: str
    name: str | None  # a class, or "*" for each one
    comparison: str
    limit: float
    relative: bool

    def targets(self, offers: Sequence[Offer]) -> list[tuple[Offer, Figure]]:
        """The gate's outputs: the one in OUTPUT.METRIC, or else all that have the metric."""

        def figures(offer: Offer) -> list[Figure]:
            if self.name is not None:
                return list(offer.of_classes.values())
            return [*offer.metrics.values(), *(offer.of_candidate.values() if self.kind == "require" else ())]

        known = [
            (o, metric, key)
            for o in offers
            for metric in figures(o)
            for key in (metric.name, f"{o.output}.{metric.name}")
        ]
        found = [(offer, metric) for offer, metric, key in known if key == self.metric]
        found = found or [
            (offer, metric) for offer, metric, key in known if key.lower() == self.metric.lower()
        ]
        if not found:
            keys = dict.fromkeys(key for _, metric, key in known if key == metric.name or "." in self.metric)
            mean = f"{self.metric}_macro"
            remedy = f"Did you mean {mean!r}?" if mean in keys else suggestion(self.metric, keys)
            what = "figure" if self.name is None else "per-class figure"
            raise ValueError(f"{self.text}: this run has no {what} {self.metric!r}. {remedy}")
        having = [(offer, metric) for offer, metric in found if self.name in (None, _EVERY, *offer.classes)]
        if not having:
            raise ValueError(
                f"{self.text}: there is no class {self.name!r}. {suggestion(self.name, found[0][0].classes)}"
            )
        for _, figure in having:
            self._require_can_fail(figure)
        return having

    def _require_can_fail(self, figure: Figure) -> None:
        (low, high), limit = figure.range, self.limit
        if self.kind == "require":
            idle = limit < low if self.comparison.startswith(">") else limit > high
        else:
            idle = limit >= high - low and not self.relative
        if idle:
            hint = f"; write {limit / 100:g} for {limit:g} in 100" * (limit >= 1)
            hint += f", or {limit:g}% for a share of the baseline" * bool(hint and self.kind != "require")
            raise ValueError(
                f"{self.text} could never fail, as the figure lies between {low:g} and {high:g}{hint}"
            )


def parse(kind: str, given: str | Sequence[str] | Mapping[str, Any] | None) -> list[Gate]:
    if isinstance(given, Mapping):
        given = [f"{metric}{'>=' if kind == 'require' else '='}{limit}" for metric, limit in given.items()]
    gates = []
    for text in [given] if isinstance(given, str) else given or ():
        found = re.fullmatch(
            _FIGURE + (r"(?P<sign>[<>]=?)" if kind == "require" else r"(?P<sign>=)") + _NUMBER, text
        )
        if found is None:
            raise ValueError(f"cannot read --{kind} {text!r}; expected the form {_EXAMPLES[kind]}")
        gates.append(
            Gate(
                kind=kind,
                text=f"--{kind} {text.strip()}",
                metric=found["metric"],
                name=found["name"] or (_EVERY if kind == "max-class-drop" else None),
                comparison=found["sign"] if kind == "require" else "<=",
                limit=float(found["limit"]) / (100 if found["percent"] else 1),
                relative=bool(found["percent"]) and kind != "require",
            )
        )
    return gates


def judge(
    gates: Sequence[Gate], offers: Sequence[Offer], reports: Mapping[str, Json], min_support: int
) -> list[Json]:
    """A verdict for each gate and output. `reports` are by output."""
    verdicts = []
    for gate in gates:
        for offer, figure in gate.targets(offers):
            metric, values = figure.name, list(_values(gate, figure, reports[offer.output], min_support))
            passes = _COMPARISONS[gate.comparison]
            sign = 1 if gate.comparison.startswith(">") else -1
            values.sort(key=lambda entry: (not math.isnan(entry[1]), sign * entry[1]))
            failed = [
                name
                for name, value in values
                if not passes(round(value, _DIGITS), round(gate.limit, _DIGITS))
            ]
            worst, value = values[0] if values else (None, math.nan)
            verdicts.append(
                {
                    "gate": gate.text,
                    "output": offer.output,
                    "metric": metric,
                    "value": value,
                    "limit": gate.limit,
                    "passed": bool(values) and not failed,
                    "failed_classes": [name for name in failed if name is not None],
                    "detail": _explain(gate, metric, worst, value, len(failed), len(values), min_support),
                }
            )
    return verdicts


def _values(gate: Gate, figure: Figure, report: Json, min_support: int) -> Iterator[tuple[Any, float]]:
    """What the gate compares with its limit, for each class that it covers or, under None, for the whole."""

    def measure(before: float, after: float) -> float:
        if gate.kind == "require":
            return after
        drop = before - after if figure.higher_is_better else after - before
        return (
            drop / abs(before)
            if gate.relative and before
            else drop * math.inf
            if gate.relative and drop
            else drop
        )

    metric = figure.name
    baseline, candidate = report.get("baseline", report), report.get("candidate", report)
    if gate.name is None:
        latency = {
            f"latency_{key}_ms": value for key, value in (candidate["model"]["latency_ms"] or {}).items()
        }
        figures = report.get("similarity", {}) | latency | candidate["metrics"]
        yield None, measure(baseline["metrics"].get(metric, math.nan), figures.get(metric, math.nan))
        return
    if metric in report.get("similarity", ()):
        pairs = [(row, row) for row in report["similarity"]["classes"]]
    else:
        pairs = list(zip(baseline["classes"], candidate["classes"], strict=True))
    for before, after in pairs:
        if after["name"] == gate.name or (gate.name == _EVERY and after["support"] >= min_support):
            yield after["name"], measure(before.get(metric, math.nan), after.get(metric, math.nan))


def _explain(
    gate: Gate, metric: str, worst: str | None, value: float, failed: int, of: int, min_support: int
) -> str:
    if not of:
        return f"no class has a support of {min_support} or more"
    subject = metric if worst is None else f"{metric} of {worst}"
    if math.isnan(value):
        text = f"{subject} is undefined"
    elif gate.kind == "require":
        text = f"{subject} is {value:.6g}"
    else:
        amount = f"{abs(value):.3%} of the baseline" if gate.relative else f"{abs(value):.4g}"
        text = (
            f"{subject} is {'worse' if value > 0 else 'better'} by {amount}"
            if value
            else f"{subject} is unchanged"
        )
    return f"{text}; {failed} of {of} classes fail" if gate.name == _EVERY else text
