"""What a diagnosis adds to a report: the fields of its sections, and its charts."""

import math
from collections.abc import Iterator

from graphmetrics.reports import cells
from graphmetrics.reports.cells import Cell, Json

_SHOWN = 10
_DECADES = 6


def _number(value: float, form: str) -> Cell:
    return Cell("n/a" if math.isnan(value) else f"{value:{form}}", value)


def _layers(report: Json, most: int | None) -> Json:
    layers = report["layers"]
    rows = [
        [
            Cell(
                each["tensor"],
                note=f"(and {len(more)} on its scale)" if (more := each["shared_with"]) else "",
            ),
            Cell(each["kind"]),
            Cell(f"{'' if each['measured'] else '~'}{each['damage']:.3g}", each["damage"]),
            _number(each["snr_db"], ".1f"),
            _number(each["clipped"], ".1%"),
            Cell(each["cause"]),
        ]
        for each in layers[:most]
    ]
    lines = [
        f"{f'The worst {len(rows)} of ' * (len(rows) < len(layers))}{len(layers):,} tensors, on "
        f"{report['ranked_on']:,} samples; {report['unmatched']:,} could not be matched with the baseline's.",
        f"Damage is {report['damage_is']}. The whole candidate's is {report['damage']:.3g}.",
    ]
    lines += ["~ An even share of the damage of a set."] * any(not each["measured"] for each in layers[:most])
    header = "tensor", "kind", "damage", "SNR, dB", "clipped", "cause"
    return {
        "kind": "breakdown",
        "title": "Tensors, worst first",
        "header": header,
        "rows": rows,
        "lines": lines,
    }


def _repair(fix: Json) -> Json:
    rows = [
        [*(Cell(each[key]) for key in ("tensor", "kind", "remedy")), _number(each["bytes"], "+,")]
        for each in fix["changed"]
    ]
    lines = [f"nodes_to_exclude = {fix['nodes_to_exclude']}"]
    if fix.get("unnamed_nodes"):
        lines.append(f"The list lacks {fix['unnamed_nodes']} nodes that have no name in the baseline.")
    if fix["path"]:
        lines.insert(
            0,
            "Size {:,} to {:,} bytes; latency {:g} to {:g} ms a call.".format(
                *fix["bytes"].values(), *fix["latency_ms"].values()
            ),
        )
    header = ("tensor", "kind", "remedy", "bytes") if rows else ()
    return {
        "kind": "metrics",
        "title": "Changes" if fix["path"] else "To leave in float",
        "header": header,
        "rows": rows,
        "lines": lines,
    }


def _figures(report: Json, headline: str | None, title: str, role: str) -> Json:
    """The figures of a comparison that say how far it is from the baseline."""
    rows = [[Cell("damage"), Cell(""), _number(0, "g"), _number(report["damage"], ".3g")]]
    for head in report["outputs"].values() if "outputs" in report else [report]:
        changes = {entry["metric"]: entry for entry in head["changes"]}
        leading = dict.fromkeys([headline or "", *head["slice_figures"]])
        for name in [name for name in leading if name in changes][:2]:
            figure, entry = head["figures"][name], changes[name]
            both = [cells.estimate(figure, entry[side]) for side in ("baseline", "candidate")]
            rows.append(
                [
                    Cell(f"{head['output']}." * ("outputs" in report) + name),
                    cells.change(figure, entry),
                    *both,
                ]
            )
    header = "metric", "change [95% interval]", "baseline", role
    return {"kind": "metrics", "title": title, "header": header, "rows": rows[1:] + rows[:1]}


def parts(report: Json, *, whole: bool) -> Iterator[Json]:
    yield {"kind": "findings", "title": "Diagnosis", "lines": report["findings"]}
    yield _figures(report, report["headline"], "The candidate", "candidate")
    yield _layers(report, None if whole else _SHOWN)
    if (fix := report.get("fix")) and (fix["changed"] or fix["nodes_to_exclude"]):
        yield _repair(fix)
    if fix and (verdict := fix["comparison"]):
        samples = f"{verdict['samples']:,} {'held-out' if fix['held_out'] else 'searched'} samples"
        yield _figures(verdict, report["headline"], f"The repaired model, on {samples}", "repaired")


def charts(report: Json) -> list[Json]:
    """As `graphmetrics.tasks.charts` describes them. What is infinite is drawn at the edge."""
    layers = [each for each in report["layers"] if each["position"] is not None]
    across = {"label": "place in the network", "range": [0, max([1, *(each["position"] for each in layers)])]}
    top = math.ceil(math.log10(max([1e-9, *(e["damage"] for e in layers if math.isfinite(e["damage"]))])))

    def chart(title: str, label: str, values: list[float], low: float, high: float) -> Json:
        series: Json = {}
        for each, value in zip(layers, values, strict=True):
            point = [each["position"], round(min(max(low, value), high), 2), each["tensor"]]
            series.setdefault(each["kind"], []).append(point)
        up = {"label": label, "range": [low, high]}
        return {"title": title, "x": across, "y": up, "marks": "points", "series": series}

    damages = [math.log10(max(1e-30, each["damage"])) for each in layers]
    return [
        chart("Damage along the network", "log10 of damage", damages, top - _DECADES, top),
        chart("SNR along the network", "SNR, dB", [each["snr_db"] for each in layers], 0, 80),
    ]
