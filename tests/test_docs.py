"""The examples in the README and the docs run, and their links and lists hold."""

import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import examples
import pytest

import graphmetrics as gm
from graphmetrics import demo

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md"))]
PAGES += ["models/README.md", "runtime/README.md"]
SLOW = "docs/tutorial.md", "docs/providers.md", "docs/detectors.md", "runtime/README.md"
# Commands that install the package have a test of their own, which this comment names.
BLOCK = re.compile(r"(?:<!-- run by (\S+) -->\n)?```(python|console|yaml)\n(.*?)```", re.DOTALL)
SHELL = """
import subprocess
def _shell(command, code):
    assert subprocess.run(command, shell=True).returncode == code, command
"""


def script(page):
    """All of a page's examples in their order, as one program."""
    lines = []
    for elsewhere, language, text in BLOCK.findall((ROOT / page).read_text()):
        if elsewhere:
            assert (ROOT / elsewhere).exists()
        elif language == "python":  # the tutorial's blocks each stand alone
            lines.append(f"exec({text!r}, {{}})" if page == "docs/tutorial.md" else text)
        elif language == "yaml":
            lines.append(f"with open({text.split()[1]!r}, 'w') as _file: _file.write({text!r})")
        else:
            for command in re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE):
                code = re.search(r"# exits with (\d)", command)
                lines.append(f"_shell({command!r}, {code[1] if code else 0})")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW)) for page in PAGES if script(page)]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in demo.FILES if page != "docs/tutorial.md" else ():
        shutil.copy(demo.FOLDER / name, tmp_path)
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    variables |= {name: str(each) for name, each in (examples.NEEDS.get(page, dict)() or {}).items()}
    command = [sys.executable, "-c", SHELL + script(page)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    page = ROOT / page
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_the_reference_is_fresh():
    for path, text in runpy.run_path(f"{ROOT}/docs/build_reference.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make reference`"


@pytest.mark.parametrize("name", [name for name in gm.__all__ if name != "METRICS"])
def test_help_explains_every_option(name):
    public = getattr(gm, name)
    words = set(re.findall(r"\w+", inspect.getdoc(public)))
    keywords = [
        each for each in inspect.signature(public).parameters.values() if each.kind is each.KEYWORD_ONLY
    ]
    options = (re.sub("^(baseline|candidate)_", "", each.name) for each in keywords)
    assert [each for each in options if each not in words] == []


def test_every_metric_has_its_formula():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert gm.METRICS.keys() <= set(listed)


def test_the_readme_lists_every_page_and_counts_the_metrics():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []
    assert f"{len(gm.METRICS)} metrics" in readme
