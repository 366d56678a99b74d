"""Every format states how the figures were made, and keeps users' names as text."""

import hashlib
import html
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import toys
from markdown_it import MarkdownIt
from toys import cli, cli_json

import graphmetrics as gm

HOSTILE = [
    "</script><img src=x onerror=document.title='run'>",
    "a|b **c** [d](e) `f` www.g.invalid",
    "\x1b[2J\u202e\x00&猫",
]
FILE = "<b>&amp;[x](y).png"


@pytest.fixture
def hostile():
    """The candidate breaks the last class."""
    for at in range(3):
        toys.save_image(f"data/{at}/{FILE}", toys.paint(np.full((8, 8), at)))
    models = toys.colours(names=HOSTILE), toys.colours("<i>.onnx", names=HOSTILE, mix=np.eye(3)[[0, 1, 1]])
    return gm.compare(*models, "data", scale=0.5, max_class_drop="recall=0.05", require="accuracy>0.5")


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
    assert pickle.loads(pickle.dumps(hostile)).to_dict() == hostile.to_dict()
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
    labels = np.arange(100).repeat(2)
    np.savez("data.npz", preds=np.where(labels == 77, 0, labels), y=labels)
    rows = re.findall(r"^  (\d+) \*", cli("eval", "data.npz").stdout, re.MULTILINE)
    assert (len(rows), rows[:2]) == (30, ["77", "0"])
    assert len(re.findall(r"^  \d+ \*", cli("eval", "data.npz", "--all-rows").stdout, re.MULTILINE)) == 100
    assert len(cli_json("eval", "data.npz")["classes"]) == 100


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


def in_browser(report, script):
    """What `script` returns after the page has run, under the page's own content security policy."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH; .ci/setup.d/browser.sh installs it")
    probe = f"""<script nonce="test">const all = (query) => [...document.querySelectorAll(query)];
        onload = () => document.body.replaceChildren(JSON.stringify((() => {{ {script} }})()));</script>"""
    page = (
        report.render("html")
        .replace("script-src ", "script-src 'nonce-test' ")
        .replace("</body>", f"{probe}</body>")
    )
    Path("page.html").write_text(page, encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={Path('profile').resolve()}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags, "--window-size=1280,900", "--dump-dom", Path("page.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_the_page_sorts_draws_and_loads_nothing(hostile):
    found = in_browser(
        hostile,
        """const names = () => all(".classes tbody tr").map((row) => row.cells[0].textContent);
        const first = names(), change = all(".classes th")[4];
        change.click(); change.click();
        return {first, sorted: names(), title: document.title, curves: all(".curve").length,
            cells: all(".map g").map((cell) => cell.lastChild.textContent),
            pictures: all("img").map((image) => image.naturalWidth),
            captions: all("figcaption b").map((b) => b.textContent),
            loaded: performance.getEntriesByType("resource").length};""",
    )
    assert found["first"][0].endswith("&猫 *")
    assert found["sorted"][-1] == found["first"][0]
    assert f"{HOSTILE[0]} *" in found["sorted"]
    assert found["title"] == "<i>.onnx against model.onnx"
    assert (found["curves"], sorted(found["cells"])) == (6, ["+1", "-1"])
    assert (found["pictures"], found["captions"], found["loaded"]) == ([8], [f"2/{FILE}"], 0)


@pytest.mark.slow
def test_the_page_stays_readable_at_1000_classes():
    scores, labels = toys.noisy_scores(5000, 1000, signal=4)
    report = gm.compare(
        scores, scores.round(), labels, classes=[f"a long name of class {at}" for at in range(1000)]
    )
    found = in_browser(
        report,
        """const shown = () => all(".classes tbody tr").filter((row) => !row.hidden).length;
        const page = document.documentElement, rows = shown(), height = page.scrollHeight;
        const filter = all(".filter")[0];
        filter.value = "class 99"; filter.oninput();
        return {rows, height, filtered: shown(), overflow: page.scrollWidth - page.clientWidth,
            labels: all(".map svg > text").length, choices: all(".curves option").length};""",
    )
    assert found.pop("height") < 3500
    assert found == {"rows": 1000, "filtered": 11, "overflow": 0, "labels": 48, "choices": 1000}
    assert Path("page.html").stat().st_size < 5_000_000
