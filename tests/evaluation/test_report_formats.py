"""Every format states how the figures were made, and keeps users' names as text."""

import hashlib
import html
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import click
import numpy as np
import pages
import pytest
import toys
from markdown_it import MarkdownIt
from pages import FILE, HOSTILE, LONG
from toys import cli, cli_json

import graphmetrics as gm
from graphmetrics.reports import cells, junit, markdown, terminal
from graphmetrics.reports.escaping import abbreviated
from graphmetrics.reports.html import Extras, render


@pytest.fixture
def hostile():
    return pages.hostile()


@pytest.mark.parametrize("format", ["terminal", "json", "markdown", "junit", "html"])
def test_each_format_says_how_the_figures_were_made(hostile, format):
    text = hostile.render(format)
    sha256 = hashlib.sha256(Path("model.onnx").read_bytes()).hexdigest()
    for fact in (
        sha256,
        "CPUExecutionProvider",
        "onnxruntime",
        gm.__version__,
        "scale",
        "p99",
        "ties",
        "ignored",
    ):
        assert fact in text
    assert not set(text) & set("\x00\u202e")
    assert "\x1b[2J" not in text


def test_json_keeps_names_exactly_and_a_report_can_be_pickled(hostile):
    hostile.save("out.json")
    assert [row["name"] for row in json.loads(Path("out.json").read_text())["baseline"]["classes"]] == HOSTILE
    copy = pickle.loads(pickle.dumps(hostile))
    assert copy.to_dict() == hostile.to_dict()
    assert "Broken samples" in copy.render("html")
    with pytest.raises(ValueError, match=r"\.html"):
        hostile.save("out.pdf")


def test_markdown_renders_names_as_text(hostile):
    page = MarkdownIt("commonmark").enable("table").render(hostile.render("markdown"))
    assert not re.search(r"<(img|a|b|i|code|script)\b", page)
    for name in (*HOSTILE[:2], f"2/{FILE}"):
        assert name in [
            html.unescape(cell).removesuffix(" *") for cell in re.findall(r"<td>(.*?)</td>", page)
        ]


def test_junit_has_a_case_for_each_gate(hostile):
    suite = ElementTree.fromstring(hostile.render("junit").encode())[0]
    cases = {case.get("name"): case.find("failure") is not None for case in suite.iter("testcase")}
    assert cases == {"run": False, "--require accuracy>0.5": False, "--max-class-drop recall=0.05": True}
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")


def test_long_tables_show_their_worst_rows():
    labels = np.arange(100).repeat(5)
    np.savez("data.npz", preds=np.where(labels == 77, 0, labels), y=labels)
    rows = re.findall(r"^  (\d+) \*", cli("eval", "data.npz").stdout, re.MULTILINE)
    assert (len(rows), rows[:2]) == (30, ["77", "0"])
    assert len(re.findall(r"^  \d+ \*", cli("eval", "data.npz", "--all-rows").stdout, re.MULTILINE)) == 100
    assert len(cli_json("eval", "data.npz")["classes"]) == 100


def shown(report, **options):
    return click.unstyle(report.render("terminal", **options))


def test_classes_of_one_sample_do_not_crowd_out_the_others():
    labels = np.concatenate([np.arange(60), np.arange(60, 63).repeat(40)])
    after = np.where((labels < 60) | (np.arange(180) % 4 == 0), 63, labels)
    text = shown(gm.compare(labels, after, labels, classes=[f"c{at}" for at in range(64)]))
    rows = re.findall(r"^  c(\d+) ", text, re.MULTILINE)
    assert [int(name) >= 60 for name in rows] == [False] * 5 + [True] * 3
    assert "The worst 8 of 64, with at most 5 of the 61 that have a support under 5" in text


def test_a_cut_list_of_samples_says_how_many_there_are():
    labels = np.arange(300) % 3
    report = gm.evaluate(None, {"preds": (labels + 1) % 3, "y": labels})
    assert "The first 5 of 300; the JSON report names 100." in shown(report)
    assert "The first 100 of 300." in shown(report, all_rows=True)
    assert "The first 100 of 300." in report.render("html")


def test_a_failed_gate_names_its_classes_or_counts_the_rest():
    labels = np.arange(24).repeat(2)
    names = [f"c{at:02}" for at in range(24)]
    after = np.where(labels < 12, 23, labels)
    report = gm.compare(labels, after, labels, classes=names, max_class_drop="recall=0.1")
    assert f"({'; '.join(names[:10])} and 2 more)" in shown(report)
    for text in (shown(report, all_rows=True), report.render("markdown"), report.render("html")):
        assert f"({'; '.join(names[:12])})" in text


def test_slices_are_shown_worst_first_by_the_figures_direction():
    def order(report):
        return re.findall(r"^  (east|north|south) ", shown(report), re.MULTILINE)

    assert order(pages.multiclass()) == ["south", "north", "east"]
    assert order(pages.regression_alone()) == ["south", "north"]
    site, true = np.array(["east", "north", "south"]).repeat(40), np.arange(120.0)[:, None]
    before, after = true + np.repeat([9, 1, 1], 40)[:, None], true + np.repeat([8, 2, 5], 40)[:, None]
    report = gm.compare(before, after, {"y": true, "site": site}, task="regression", slices="site")
    assert order(report) == ["south", "north", "east"]


@pytest.mark.parametrize("format", ["terminal", "markdown", "junit", "html"])
def test_a_regression_shows_small_errors_and_its_worst_samples(format):
    text = pages.regression().render(format)
    assert "Worst samples" in text
    assert "8.10e-06" in text
    assert re.search(r"\[\+3\.\d\de-06, \+4\.\d\de-06\]", text)


def test_columns_of_changes_are_headed_so():
    header = re.search(r"^  class .*", shown(pages.equal_models()), re.MULTILINE)[0]
    changes = ["precision change", "f1 change", "iou change"]
    assert re.split(r"  +", header.strip()) == ["class", "recall change", "was", "now", *changes, "support"]


SHARE = {"higher_is_better": True, "range": [0, 1], "axis": None}
ERROR = {"higher_is_better": False, "range": [0, None], "axis": None}


@pytest.mark.parametrize(
    ("figure", "value", "interval", "text"),
    [
        (SHARE, 0.5, [4e-5, 0.9], "0.5000 [0.000, 0.900]"),
        (SHARE, 8e-6, [6.1e-6, 9.5e-6], "8e-06 [6.1e-06, 9.5e-06]"),
        (SHARE, 0.3 - 0.1 - 0.2, None, "0.0000"),
        (ERROR, 8e-6, [7.5e-6, 0.5], "8.00e-06 [7.50e-06, 0.500]"),
        (ERROR, 0.00123, [0.0011, 0.014], "0.00123 [0.00110, 0.0140]"),
        (ERROR, 12345678.0, [0, np.inf], "1.23457e+07 [0.000, inf]"),
        (ERROR, np.nan, [0, 1], "n/a"),
    ],
)
def test_a_small_value_does_not_read_as_zero(figure, value, interval, text):
    cell = cells.estimate(figure, value, interval)
    assert f"{cell.text} {cell.note}".strip() == text


@pytest.mark.parametrize(
    ("higher_is_better", "interval", "tone"),
    [
        (True, [1, 3], "good"),
        (True, [-3, -1], "bad"),
        (False, [1, 3], "bad"),
        (False, [-3, -1], "good"),
        (False, [-1, 3], ""),
        (False, None, ""),
        (None, [1, 3], ""),
    ],
)
def test_a_change_is_coloured_by_its_direction(higher_is_better, interval, tone):
    entry = {"change": np.mean(interval or 1), "interval": interval}
    assert cells.change(ERROR | {"higher_is_better": higher_is_better}, entry).tone == tone


@pytest.mark.parametrize("most", [21, 40])
def test_abbreviated_names_stay_distinct(most):
    assert max(map(len, abbreviated(LONG, most))) <= most
    twice = [f"{'x' * 50}{a}{'y' * 50}{b}{'z' * 50}" for a in "12" for b in "12"]
    for names in (LONG, twice, [*LONG, abbreviated(LONG, most)[0]], ["a" * 50, "a" * 51, "a"]):
        assert len(set(abbreviated(names, most))) == len(names)


def test_wide_characters_keep_the_columns_in_line():
    labels = np.arange(2).repeat(30)
    text = shown(gm.evaluate(None, {"preds": labels, "y": labels}, classes=["猫猫", "wolf"]))
    gaps = re.search(r"^  猫猫( +)1\.000.*\n  wolf( +)1\.000", text, re.MULTILINE)
    assert gaps[1] == gaps[2]


def test_a_task_with_figures_of_its_own_and_no_classes_renders_in_every_format():
    entry = {"baseline": 2e-6, "candidate": 8e-6, "change": 6e-6, "interval": [5e-6, 7e-6]}
    base = pages.equal_models()
    side = {"model": base["baseline"]["model"], "metrics": {"wobble": 8e-6}, "classes": []}
    part = {"value": "a|b", "samples": 40, "low_support": False, "metrics": side["metrics"], "intervals": {}}
    common = {key: base[key] for key in ("samples", "data", "versions", "warnings", "gates", "passed")} | {
        "task": "spinning",
        "output": "top",
        "figures": {"wobble": ERROR},
        "unit": "samples",
        "class_figures": [],
        "slice_figures": ["wobble"],
        "sample_lists": {"dizzy": 2},
        "dizzy_samples": [{"index": 0, "name": "a", "turns": 1234}, {"index": 1, "name": "b", "tilt": 8e-6}],
        "read_as": [{"what": "task", "value": "spinning", "evidence": "it <b>spins</b>"}],
    }
    alone = common | side | {"intervals": {"wobble": [7e-6, 9e-6]}, "slices": {"floor": [part]}}
    both = common | {"baseline": side, "candidate": side, "changes": [{"metric": "wobble", **entry}]}
    both |= {
        "class_changes": [],
        "similarity": {},
        "slices": {"floor": [part | {"changes": {"wobble": entry}}]},
    }
    extras = Extras(lambda output: [], lambda output: [], lambda index: None)
    for report, interval in ((alone, "[7.00e-06, 9.00e-06]"), (both, "[+5.00e-06, +7.00e-06]")):
        texts = [form.render(report) for form in (terminal, markdown, junit)] + [render(report, extras)]
        for text in texts:
            for fact in ("wobble", "8.00e-06", interval, "By floor", "Dizzy samples", "1,234", "8e-06"):
                assert fact in text
        assert not any("<b>spins" in text for text in texts[1:])
    assert "**+6.00e-06**" in markdown.render(both)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_stays_off_stdout():
    np.savez("data.npz", preds=np.eye(3, dtype="f"), y=np.arange(3))
    ours, theirs = os.openpty()
    done = subprocess.run(
        [*toys.COMMAND, "eval", "data.npz", "--json", "-"], stdout=subprocess.PIPE, stderr=theirs, check=True
    )
    os.close(theirs)
    assert b"3/3" in os.read(ours, 10_000)
    os.close(ours)
    assert json.loads(done.stdout)["samples"] == 3
