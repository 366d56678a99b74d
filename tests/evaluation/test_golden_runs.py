"""Run states of each format open, merge with new ones and resume. Format 1 was written at commit 79dac11.

`golden/runs-1` holds their inputs and, in `reports.json.gz`, each one's command, the report of the saved
state, and that of the whole run. All but "unfinished" are shard 1/2. `golden/runs-2` has the same of
format 2, for those inputs. `golden/language-runs` has inputs of its own.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from toys import cli, cli_json, refusal

GOLDEN = Path(__file__).parent.parent / "golden"
RUNS, RUNS_2, LANGUAGE = (
    json.loads(gzip.decompress((GOLDEN / folder / "reports.json.gz").read_bytes()))
    for folder in ("runs-1", "runs-2", "language-runs")
)


def flat(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, entry in entries for key, leaf in flat(entry, (*path, name)).items()}


def assert_holds(report, golden, within=1e-9):
    found = flat(report)
    for path, value in flat(golden).items():
        # Intervals are random draws, and numpy does not promise the same draws in every release.
        drawn = "interval" in path or "intervals" in path
        assert found[path] == pytest.approx(value, abs=0.1 if drawn else within), path


def opened(name):
    shutil.copytree(GOLDEN / "runs-1", ".", dirs_exist_ok=True)
    Path("old").write_bytes(gzip.decompress(Path(f"{name}.state.gz").read_bytes()))
    assert_holds(cli_json("report", "old"), RUNS[name]["saved"])
    return RUNS[name]["command"].split()


def test_a_comparison_still_gives_its_report():
    found = cli_json("report", GOLDEN / "run-1.safetensors", "--max-class-drop", "recall=0.05", code=1)
    assert_holds(found, json.loads((GOLDEN / "report-1.json").read_text()))


@pytest.mark.parametrize("name", [name for name in RUNS if name != "unfinished"])
def test_an_old_shard_merges_with_a_new_one(name):
    command = *opened(name), "--shard", "2/2", "--state", "new"
    cli(*command)
    if name == "large-masks":  # which were scored at the output's size
        assert "--score-at output" in refusal("report", "old", "new")
        cli(*command, "--score-at", "output")
    for states in (("old", "new"), ("new", "old")):
        merged = cli_json("report", *states)
        assert_holds(merged, RUNS[name]["whole"])
        assert merged["data"]["complete"]


def test_an_unfinished_run_resumes():
    resumed = cli_json(*opened("unfinished"), "--state", "old", "--resume")
    assert_holds(resumed, RUNS["unfinished"]["whole"])


@pytest.mark.parametrize("name", RUNS_2)
def test_a_shard_of_format_2_opens_and_merges(name):
    shutil.copytree(GOLDEN / "runs-1", ".", dirs_exist_ok=True)
    Path("old").write_bytes(gzip.decompress((GOLDEN / "runs-2" / f"{name}.state.gz").read_bytes()))
    assert_holds(cli_json("report", "old"), RUNS_2[name]["saved"])
    cli(*RUNS_2[name]["command"].split(), "--shard", "2/2", "--state", "new")
    assert_holds(cli_json("report", "old", "new"), RUNS_2[name]["whole"])


@pytest.mark.parametrize("name", LANGUAGE)
def test_a_shard_of_a_model_of_tokens_opens_and_merges(name):
    shutil.copytree(GOLDEN / "language-runs", ".", dirs_exist_ok=True)
    Path("old").write_bytes(gzip.decompress(Path(f"{name}.state.gz").read_bytes()))
    assert_holds(cli_json("report", "old"), LANGUAGE[name]["saved"])
    cli(*LANGUAGE[name]["command"].split(), "--shard", "2/2", "--state", "new")
    # The new shard's float32 logits may round otherwise on another processor.
    assert_holds(cli_json("report", "old", "new"), LANGUAGE[name]["whole"], within=1e-3)


def test_a_report_says_what_a_state_of_format_1_lacks():
    cli(*opened("regression"), "--shard", "2/2", "--state", "new")
    merged = cli_json("report", "old", "new")
    assert not merged["intervals"]
    assert any("kept only totals" in warning for warning in merged["warnings"])
