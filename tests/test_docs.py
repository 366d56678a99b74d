"""The examples in the README and the docs run, and their links and lists hold."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphmetrics as gm
from graphmetrics import demo

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "models/README.md",
    ROOT / "runtime/README.md",
]
BLOCK = re.compile(r"(<!-- not run -->\n)?```(python|console)\n(.*?)```", re.DOTALL)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"


def examples(page):
    return [(language, text) for skipped, language, text in BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for name in demo.FILES:
        shutil.copy(demo.FOLDER / name, tmp_path)
    for language, text in examples(page):
        if language == "console":
            for command in re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE):
                run(shlex.split(command), tmp_path)
    script = "\n".join(text for language, text in examples(page) if language == "python")
    if "import torch" in script:  # which takes a new process seconds
        monkeypatch.chdir(tmp_path)
        exec(compile(script, page.name, "exec"), {"__name__": "__main__"})
    elif script:
        run([sys.executable, "-c", script], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_metric_has_its_formula():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert gm.METRICS.keys() <= set(listed)
