"""What a report says, as tables and sentences that every format renders.

Nothing here knows a task: a report declares its figures, their directions and its lists of samples.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphmetrics.data.preprocessing import describe_preprocessing
from graphmetrics.reports import cells
from graphmetrics.reports.cells import Cell, Json

_LOW_SUPPORT = "* Low support: few samples, so read the interval rather than the figure."
# Rows of fewer samples than this reach the extremes by chance, and only this many of them are the worst.
_FEW = 5


class Section(NamedTuple):
    kind: str
    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    lines: Sequence[str] = ()
    worst: Sequence[tuple[int, float]] = ()  # of classes or slices: each one's row and support, worst first
    total: int = 0  # of samples: how many there are, named or not

    def numeric(self) -> list[bool]:
        return [any(cell.value is not None for cell in column) for column in zip(*self.rows, strict=True)]

    def flush_right(self) -> list[bool]:
        """Which columns hold numbers with no interval after them."""
        noted = (any(cell.note for cell in column) for column in zip(*self.rows, strict=True))
        return [numeric and not notes for numeric, notes in zip(self.numeric(), noted, strict=True)]

    def shortened(self, most_rows: int | None, most_samples: int | None) -> "Section":
        """Keeps the worst rows of a long table, and says what is left out."""
        rows, named = self.rows[:most_samples], len(self.rows)
        if len(rows) < self.total:
            more = f"The first {len(rows):,} of {self.total:,}"
            others = "them all" if named == self.total else f"{named:,}"
            more += f"; the JSON report names {others}." if len(rows) < named else "."
        elif most_rows is not None and len(self.worst) > most_rows:
            thin = [at for at, support in self.worst if support < _FEW]
            passed_over = set(thin[_FEW:])
            rows = [self.rows[at] for at, _ in self.worst if at not in passed_over][:most_rows]
            more = f"The worst {len(rows)} of {named:,}"
            if passed_over:
                more += f", with at most {_FEW} of the {len(thin):,} that have a support under {_FEW}"
            more += "; the JSON report has them all."
        else:
            return self
        return self._replace(rows=rows, lines=[*self.lines, more])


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
    tasks = ", ".join(dict.fromkeys(head["task"] for head in heads(report) if head["task"]))
    return f"{samples}{sources}{tasks and '; '}{tasks}"


def verdict(report: Json) -> str | None:
    gates = report["gates"]
    failed = sum(not gate["passed"] for gate in gates)
    count = f"{len(gates)} gate{'s' * (len(gates) > 1)}"
    return None if not gates else f"FAILED: {failed} of {count}" if failed else f"PASSED: {count}"


def worst_first(head: Json, rows: Sequence[Json], name: str = "") -> list[Json]:
    """By the figure `name` or its change; by default, the classes' leading one. Undefined values go last."""
    name = name or head["class_figures"][0]
    sign = -1 if head["figures"][name]["higher_is_better"] is False else 1

    def gain(row: Json) -> float:
        value: float = row[name]["change"] if isinstance(row[name], dict) else row[name]
        return math.inf if math.isnan(value) else sign * value

    return sorted(rows, key=gain)


def _figures(head: Json, title: str, values: Json, intervals: Json, lines: Sequence[str]) -> Section:
    rows = [
        [Cell(name), cells.estimate(head["figures"][name], value, intervals.get(name))]
        for name, value in values.items()
    ]
    return Section(
        "metrics", title, ("metric", "value [95% interval]" if intervals else "value"), rows, lines
    )


def _breakdown(
    head: Json, title: str, labels: tuple[str, str], parts: Sequence[Json], names: Sequence[str]
) -> Section:
    """A row for each class or slice, whose figures are values or, in a comparison, entries of a change.

    The leading figure stands beside the name, where the narrowest screen shows both.
    """
    header = [labels[0]]
    table = [[Cell((part["name"] or "(empty)") + " *" * part["low_support"]) for part in parts]]

    def add(heading: str, column: list[Cell]) -> None:
        header.append(heading)
        table.append(column)

    for at, name in enumerate(name for name in names if name in parts[0]):
        figure, values = head["figures"][name], [part[name] for part in parts]
        if isinstance(values[0], dict):
            add(f"{name} change", [cells.change(figure, each, 3, minor=at > 0) for each in values])
            for heading, role in (("was", "baseline"), ("now", "candidate")) if at == 0 else ():
                add(heading, [cells.estimate(figure, each[role], None, 3) for each in values])
        else:
            add(name, [cells.estimate(figure, each[name], each["intervals"].get(name), 3) for each in parts])
    add(labels[1], [cells.count(part["support"]) for part in parts])
    lines = [_LOW_SUPPORT] * any(part["low_support"] for part in parts)
    worst = [(at, part["support"]) for at, part in enumerate(parts)]
    return Section("breakdown", title, header, list(zip(*table, strict=True)), lines, worst)


def _evaluation(head: Json) -> Iterator[Section]:
    lines = []
    if head.get("counted"):
        lines.append(f"{head['correct']:,.0f} of {head['counted']:,.0f} {head['unit']} right.")
    yield _figures(head, "Metrics", head["metrics"], head["intervals"], lines)
    if classes := head["classes"]:
        classes = [row | {"at": at} for at, row in enumerate(classes)]
        table = _breakdown(head, "Classes", ("class", "support"), classes, head["class_figures"])
        yield table._replace(worst=[(row["at"], row["support"]) for row in worst_first(head, classes)])


def _comparison(head: Json) -> Iterator[Section]:
    rows = []
    for entry in head["changes"]:
        figure = head["figures"][entry["metric"]]
        both = [cells.estimate(figure, entry[role]) for role in ("baseline", "candidate")]
        rows.append([Cell(entry["metric"]), cells.change(figure, entry), *both])
    if rows:
        header = ("metric", "change [95% interval]", "baseline", "candidate")
        yield Section("metrics", "Metrics, worst change first", header, rows, _paired(head))
    if classes := head["class_changes"]:
        title = f"Classes, worst change in {head['class_figures'][0]} first"
        yield _breakdown(head, title, ("class", "support"), classes, head["class_figures"])
    alike = head["similarity"]
    values = {name: value for name, value in alike.items() if name in head["figures"]}
    changed = alike.get("changed")
    lines = (
        [] if changed is None else [f"The prediction changed on {changed:,} sample{'s' * (changed != 1)}."]
    )
    if values:
        yield _figures(head, "Agreement with the baseline", values, alike["intervals"], lines)
    if not head["class_changes"] and (classes := alike.get("classes")):
        names = [name for name in values if name in classes[0]]
        classes = worst_first(head, classes, names[0])
        labels = "baseline's class", "support"
        yield _breakdown(head, "Agreement by class, worst first", labels, classes, names)


def _paired(head: Json) -> list[str]:
    if objects := head.get("objects"):
        return [
            "At scores from {from:g}, the candidate lost {lost:,} objects and gained {gained:,}.".format(
                **objects
            )
        ]
    if (chance := head.get("mcnemar_p")) is None:
        return []
    reading = "more than chance explains" if chance < 0.05 else "within what chance explains"
    p = f"= {chance:.2g}" if chance >= 1e-6 else "< 1e-6"
    lines = [f"{head['broken']:,} broken, {head['fixed']:,} fixed; McNemar p {p}, {reading}."]
    if head["unit"] != "samples":
        lines.append(
            f"A sample is broken if it has more wrong {head['unit']} than before, and fixed if fewer."
        )
    return lines


def _mistakes(head: Json) -> Iterator[Section]:
    found = {role: side["mistakes"] for role, side in sides(head).items() if side.get("mistakes")}
    if found:
        rows = [
            [Cell(kind.replace("_", " ")), *(cells.count(each["counts"][kind]) for each in found.values())]
            for kind in next(iter(found.values()))["counts"]
        ]
        least = " and ".join(dict.fromkeys(f"{each['threshold']:g}" for each in found.values()))
        header = "kind", *(found if len(found) > 1 else ["count"])
        yield Section("metrics", f"Mistakes at scores from {least}", header, rows)


def _devices(head: Json) -> Iterator[Section]:
    if devices := head.get("devices"):
        ranked = sorted(devices, key=lambda each: (each["drifted"], each["distance"]), reverse=True)
        ranked = [head["fleet"]] * (len(devices) > 1) + ranked
        rows = [
            [
                Cell(each["name"]),
                Cell(f"{each['distance']:.3f}", each["distance"], tone="bad" * each["drifted"]),
                Cell("yes" if each["drifted"] else "no" if each["judged"] else "not judged"),
                Cell(each["in"]),
                cells.count(each["samples"]),
                Cell(", ".join("{name} {was:.1%} to {now:.1%}".format(**c) for c in each["moved"][:3])),
            ]
            for each in ranked
        ]
        header = "device", "distance", "drifted", "most in", "samples", "classes that moved"
        yield Section(
            "breakdown", "Devices, worst first", header, rows, worst=[(at, _FEW) for at in range(len(rows))]
        )


def described(sample: Json) -> dict[str, Cell]:
    """What a sample's entry says beyond who it is."""
    shown = (key for key in sample if key not in ("name", "index", "boxes"))
    return {key.replace("_", " "): cells.of_sample(sample[key]) for key in shown}


def samples(head: Json) -> Iterator[Section]:
    for kind, total in head["sample_lists"].items():
        if listed := head[f"{kind}_samples"]:
            entries = [described(sample) for sample in listed]
            keys = list(dict.fromkeys(key for entry in entries for key in entry))
            rows = [
                [Cell(sample["name"]), *(entry.get(key, Cell("")) for key in keys)]
                for sample, entry in zip(listed, entries, strict=True)
            ]
            yield Section("samples", f"{kind.capitalize()} samples", ("sample", *keys), rows, total=total)


def _slices(head: Json) -> Iterator[Section]:
    for column, slices in head["slices"].items():
        parts = [
            {**each, **each["metrics"], **each.get("changes", {})}
            | {"name": each["value"], "support": each["samples"]}
            for each in slices
        ]
        names = [name for name in head["slice_figures"] if name in parts[0]]
        parts = worst_first(head, parts, names[0]) if names else parts
        yield _breakdown(head, f"By {column}, worst first", (column, "samples"), parts, names)


def findings(head: Json) -> list[Section]:
    """One output's sections."""
    figures = _comparison(head) if "baseline" in head else _evaluation(head)
    read = [
        [Cell(each["what"]), Cell(each["value"], note=f"({each['evidence']})")] for each in head["read_as"]
    ]
    return [
        *_devices(head),
        *figures,
        *_mistakes(head),
        *_slices(head),
        *samples(head),
        *[Section("facts", "Read as", rows=read)] * bool(read),
    ]


def diagnosis(report: Json, *, whole: bool) -> list[Section]:
    if "layers" not in report:
        return []
    from graphmetrics.reports.diagnosis import parts

    return [Section(**fields) for fields in parts(report, whole=whole)]


def all_findings(report: Json, *, whole: bool = False) -> Iterator[Section]:
    """A diagnosis leaves the rest of its comparison to the page and the JSON."""
    yield from (own := diagnosis(report, whole=whole))
    for head in () if own and not whole else heads(report):
        prefix = f"{head['output']}: " if "outputs" in report else ""
        yield from (section._replace(title=prefix + section.title) for section in findings(head))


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
            bounds = {name: head.get(f"{name}_error_bound") for name in head["metrics"]}
            for name in (name for name in bounds if bounds[name] is not None):
                own[f"{prefix}{name} binning error"] = f"at most {bounds[name]:.2g}"
        for key, text in own.items():
            found.setdefault(key, {})[role] = text or ""
    flat: dict[str, str] = {}
    for key, texts in found.items():
        alike = len(set(texts.values())) == 1
        flat |= {key if alike else f"{key}, {role}": text for role, text in texts.items() if text}
    return flat | {"versions": ", ".join(f"{name} {version}" for name, version in report["versions"].items())}


def run(report: Json) -> Section:
    return Section("facts", "Run", rows=[[Cell(key), Cell(text)] for key, text in facts(report).items()])


def warnings(report: Json) -> list[Section]:
    return [Section("warnings", "Warnings", lines=report["warnings"])] if report["warnings"] else []


def gate_name(report: Json, gate: Json) -> str:
    return f"{gate['gate']} ({gate['output']})" if "outputs" in report else str(gate["gate"])


def _failed_classes(names: Sequence[str], most: int | None) -> str:
    """A gate's detail names the worst class, which says all where it is the only one."""
    shown = names[:most]
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return f"({'; '.join(shown)}{more})" if len(names) > 1 else ""


def gates(report: Json, most_classes: int | None) -> list[Section]:
    rows = [
        [
            Cell("pass", tone="good") if gate["passed"] else Cell("FAIL", tone="bad"),
            Cell(gate_name(report, gate)),
            Cell(gate["detail"], note=_failed_classes(gate["failed_classes"], most_classes)),
        ]
        for gate in report["gates"]
        if not (gate["passed"] and "devices" in report)  # those have a table of their own
    ]
    return [Section("gates", "Gates", rows=rows)] if rows else []
