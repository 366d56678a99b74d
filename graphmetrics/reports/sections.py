"""What a report says, as tables and sentences that every format renders."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphmetrics.data.preprocessing import describe_preprocessing

Json = dict[str, Any]

RATIOS = ("precision", "recall", "f1", "iou")
_LOW_SUPPORT = "* Low support: few samples, so read the interval rather than the figure."


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what it sorts by; None for text
    note: str = ""  # its interval
    tone: str = ""  # "good", "bad" or none
    minor: bool = False  # the note may go where width is short


@dataclass
class Section:
    kind: str
    title: str
    header: Sequence[str] = ()
    rows: list[list[Cell]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    worst: Sequence[int] | None = None  # the rows from worst to best, if that is not their order

    def noted(self) -> list[bool]:
        """Which columns have intervals."""
        return [any(cell.note for cell in column) for column in zip(*self.rows, strict=True)]

    def shortened(self, most: int | None) -> "Section":
        """Keeps the worst rows of a long table."""
        if most is None or len(self.rows) <= most or self.kind in ("metrics", "run", "gates", "read"):
            return self
        rows = [self.rows[at] for at in (self.worst or range(len(self.rows)))[:most]]

        more = f"The worst {most} of {len(self.rows):,}; the JSON report has them all."
        if self.kind == "samples":
            more = f"The JSON report names {len(self.rows):,}."
        return Section(self.kind, self.title, self.header, rows, [*self.lines, more])


def heads(report: Json) -> list[Json]:
    return list(report["outputs"].values()) if "outputs" in report else [report]


def sides(report: Json) -> dict[str, Json]:
    return {role: report[role] for role in ("baseline", "candidate") if role in report} or {"model": report}


def title(report: Json) -> str:
    models = [side["model"] for side in sides(report).values()]
    if len({model["name"] for model in models}) < len({model["provider"] for model in models}):
        return " against ".join(f"{model['name']} on {model['provider']}" for model in reversed(models))
    return " against ".join(model["name"] for model in reversed(models))


def subtitle(report: Json) -> str:
    sources = ", ".join(report["data"]["sources"][:3]) + (
        ", ..." if len(report["data"]["sources"]) > 3 else ""
    )
    samples = "" if report["samples"] is None else f"{report['samples']:,.0f} samples of "
    return f"{samples}{sources}; {', '.join(dict.fromkeys(str(head['task']) for head in heads(report)))}"


def verdict(report: Json) -> str | None:
    gates = report["gates"]
    failed = sum(not gate["passed"] for gate in gates)
    count = f"{len(gates)} gate{'s' * (len(gates) > 1)}"
    return None if not gates else f"FAILED: {failed} of {count}" if failed else f"PASSED: {count}"


def number(value: float, digits: int = 4, sign: str = "") -> str:
    if math.isnan(value):
        return "n/a"
    plain = abs(value) < 1e6 and (value == 0 or abs(value) >= 1e-6)
    return f"{value:{sign if value else ''}.{digits}{'f' if plain else 'g'}}"


def _figure(value: float, interval: Sequence[float] | None = None, digits: int = 4) -> Cell:
    known = interval is not None and not math.isnan(value + interval[0])
    return Cell(number(value, digits), value, "[{:.3f}, {:.3f}]".format(*interval or ()) if known else "")


def _change(entry: Json, digits: int = 4, *, minor: bool = False) -> Cell:
    """Coloured only where the interval leaves out zero."""
    change, (low, high) = entry["change"], entry.get("interval") or (math.nan, math.nan)
    note = "" if math.isnan(change + low) else f"[{low:+.3f}, {high:+.3f}]"
    return Cell(
        number(change, digits, "+"), change, note, "bad" if high < 0 else "good" if low > 0 else "", minor
    )


def _count(value: float) -> Cell:
    return Cell(f"{value:,.0f}" if value == round(value) else f"{value:,.2f}", value)


def _named(row: Json, key: str = "name") -> Cell:
    return Cell((row[key] or "(empty)") + " *" * row["low_support"])


def _legend(rows: Sequence[Json]) -> list[str]:
    return [_LOW_SUPPORT] * any(row["low_support"] for row in rows)


def _ascending(values: Sequence[float]) -> list[int]:
    return sorted(range(len(values)), key=lambda at: math.inf if math.isnan(values[at]) else values[at])


def _units(head: Json) -> str:
    return {"multilabel": "label decisions"}.get(head["task"], "pixels" if head["dense"] else "samples")


def _evaluation(head: Json) -> Iterator[Section]:
    rows = [
        [Cell(name), _figure(value, head["intervals"].get(name))] for name, value in head["metrics"].items()
    ]
    counted = (
        [f"{head['correct']:,.0f} of {head['counted']:,.0f} {_units(head)} right."] if head["counted"] else []
    )
    value = "value [95% interval]" if head["intervals"] else "value"
    yield Section("metrics", "Metrics", ("metric", value), rows, counted)
    if classes := head["classes"]:
        columns = [key for key, value in classes[0].items() if key != "support" and isinstance(value, float)]
        rows = [
            [
                _named(row),
                _count(row["support"]),
                *(_figure(row[k], row["intervals"].get(k), 3) for k in columns),
            ]
            for row in classes
        ]
        worst = _ascending([row["f1"] for row in classes])
        yield Section("classes", "Classes", ("class", "support", *columns), rows, _legend(classes), worst)


def _comparison(head: Json) -> Iterator[Section]:
    if head["changes"]:
        rows = [
            [Cell(entry["metric"]), _figure(entry["baseline"]), _figure(entry["candidate"]), _change(entry)]
            for entry in head["changes"]
        ]
        header: Sequence[str] = ("metric", "baseline", "candidate", "change [95% interval]")
        yield Section("metrics", "Metrics, worst change first", header, rows, _paired(head))
    if classes := head["class_changes"]:
        others = [key for key in RATIOS if key != "recall"]
        rows = [
            [
                _named(row),
                _count(row["support"]),
                *(_figure(row["recall"][role], digits=3) for role in ("baseline", "candidate")),
                _change(row["recall"], 3),
                *(_change(row[key], 3, minor=True) for key in others),
            ]
            for row in classes
        ]
        header = ("class", "support", "recall was", "now", "change", *others)
        lines = ["The last three columns are changes too.", *_legend(classes)]
        yield Section("classes", "Classes, worst change in recall first", header, rows, lines)
    alike = head["similarity"]
    figures = {name: value for name, value in alike.items() if isinstance(value, float)}
    rows = [[Cell(name), _figure(value, alike["intervals"].get(name))] for name, value in figures.items()]
    lines = [f"The prediction changed on {alike['changed']:,} samples."] if alike["classes"] else []
    yield Section("metrics", "Agreement with the baseline", ("figure", "value [95% interval]"), rows, lines)
    if not head["class_changes"] and (classes := alike["classes"]):
        rows = [
            [_named(row), _count(row["support"]), _figure(row["agreement"], row["intervals"]["agreement"], 3)]
            for row in (classes[at] for at in _ascending([row["agreement"] for row in classes]))
        ]
        header = ("baseline's class", "support", "agreement")
        yield Section("classes", "Agreement by class, worst first", header, rows, _legend(classes))


def _paired(head: Json) -> list[str]:
    if head["broken"] is None:
        return []
    chance = head["mcnemar_p"]
    reading = "more than chance explains" if chance < 0.05 else "within what chance explains"
    p = f"= {chance:.2g}" if chance >= 1e-6 else "< 1e-6"
    lines = [f"{head['broken']:,} broken, {head['fixed']:,} fixed; McNemar p {p}, {reading}."]
    if _units(head) != "samples":
        lines.append(
            f"A sample is broken if it has more wrong {_units(head)} than before, and fixed if fewer."
        )
    return lines


def examples(head: Json) -> dict[str, list[Json]]:
    """The named samples of a report, under their titles."""
    lists = {kind: head.get(f"{kind}_samples") for kind in ("broken", "fixed", "changed", "wrong")}
    totals = {kind: head.get(kind) or head.get("similarity", {}).get(kind) for kind in lists}
    return {
        f"{totals[kind]:,} {kind} sample{'s' * (totals[kind] > 1)}": each
        for kind, each in lists.items()
        if each
    }


def _samples(head: Json) -> Iterator[Section]:
    for name, samples in examples(head).items():
        keys = [key for key in samples[0] if key not in ("name", "index")]
        rows = [
            [Cell(sample["name"]), *(Cell(v) if isinstance(v := sample[k], str) else _count(v) for k in keys)]
            for sample in samples
        ]
        yield Section("samples", name, ("sample", *(key.replace("_", " ") for key in keys)), rows)


def _slices(head: Json) -> Iterator[Section]:
    for column, parts in head["slices"].items():
        names = [
            name
            for name in ("accuracy", "recall_macro", "f1_macro", "agreement")
            if name in parts[0]["metrics"]
        ]
        header, rows = (
            [column, "samples"],
            [[_named(part, "value"), _count(part["samples"])] for part in parts],
        )
        for name in names:
            changes = name in parts[0].get("changes", {})
            header += [name, "change"] if changes else [name]
            for row, part in zip(rows, parts, strict=True):
                row.append(_figure(part["metrics"][name], None if changes else part["intervals"][name], 3))
                row += [_change(part["changes"][name], 3, minor=name != names[0])] if changes else []
        first = [row[3 if "change" in header else 2].value or 0.0 for row in rows]
        yield Section("slices", f"By {column}", header, rows, _legend(parts), _ascending(first))


def findings(report: Json) -> Iterator[Section]:
    for head in heads(report):
        figures = _comparison(head) if "baseline" in head else _evaluation(head)
        read = [[Cell(each["what"]), Cell(each["value"]), Cell(each["evidence"])] for each in head["read_as"]]
        how = Section("read", "Read as", ("what", "read as", "evidence"), read)
        for section in (*figures, *_slices(head), *_samples(head), how):
            if "outputs" in report:
                section.title = f"{head['output']}: {section.title}"
            yield section


def facts(report: Json) -> dict[str, str]:
    """How the figures were made. A fact that differs between two models is given for each."""
    found: dict[str, dict[str, str]] = {}
    for role, side in sides(report).items():
        model = side["model"]
        latency = ", ".join(f"{name} {value:g} ms" for name, value in (model["latency_ms"] or {}).items())
        own = {
            "file": model["name"],
            "sha256": model["sha256"],
            "model ran on": model["provider"],
            "metrics ran on": model["metrics_provider"],
            "latency": latency and f"{latency} a call, at batch {model['batch_size']}",
            "preprocessing": " | ".join(map(describe_preprocessing, model["preprocessing"])),
        }
        for head in (sides(head)[role] for head in heads(report)):
            prefix = f"{head['output']}: " if "outputs" in report else ""
            counts = {key: head[key] for key in ("ties", "ignored", "invalid") if head.get(key) is not None}
            own |= {f"{prefix}{key}": f"{count:,.0f}" for key, count in counts.items()}
            if (bound := head.get("auroc_error_bound")) is not None:
                own[f"{prefix}auroc binning error"] = f"at most {bound:.2g}"
        for key, text in own.items():
            found.setdefault(key, {})[role] = text or ""
    flat: dict[str, str] = {}
    for key, texts in found.items():
        alike = len(set(texts.values())) == 1
        flat |= {key if alike else f"{key}, {role}": text for role, text in texts.items() if text}
    return flat | {"versions": ", ".join(f"{name} {version}" for name, version in report["versions"].items())}


def run(report: Json) -> Section:
    return Section("run", "Run", rows=[[Cell(key), Cell(text)] for key, text in facts(report).items()])


def warnings(report: Json) -> list[Section]:
    return [Section("warnings", "Warnings", lines=report["warnings"])] if report["warnings"] else []


def gate_name(report: Json, gate: Json) -> str:
    return f"{gate['gate']} ({gate['output']})" if "outputs" in report else str(gate["gate"])


def gates(report: Json) -> list[Section]:
    rows = [
        [
            Cell("pass", tone="good") if gate["passed"] else Cell("FAIL", tone="bad"),
            Cell(gate_name(report, gate)),
            Cell(gate["detail"]),
        ]
        for gate in report["gates"]
    ]
    return [Section("gates", "Gates", rows=rows)] if rows else []
