"""What people type without reading closely."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import toys
from toys import cli, cli_json, refusal

import graphmetrics as gm


@pytest.fixture
def run():
    return toys.colours(), toys.class_folders({"ant": 2, "cat": 3})


@pytest.mark.parametrize(
    "typed", ["--mean 0.5 -1 1/4", "--mean=0.5 -1 .25", "--mean 0.5, -1, 0.25", "--mean [0.5, -1, 0.25]"]
)
def test_numbers_between_spaces(run, typed):
    Path(run[1]).rename("2024")
    report = cli_json("eval", run[0], "--resize", 9, 10, *typed.split(), "2024", "--std", 1, 2, 3)
    (steps,) = report["model"]["preprocessing"]
    assert (steps["mean"], steps["std"], steps["resize"]) == ([0.5, -1, 0.25], [1, 2, 3], "9x10")


def test_no_slip_destroys_a_file(run):
    toys.colours("other.onnx")
    np.savez("data.npz", x=[0])
    for shard in (1, 2):
        cli("eval", *run, "--shard", f"{shard}/2", "--state", f"{shard}.state")
    Path("names.json").write_text('["ant", "bee", "cat"]')
    Path("run.yaml").write_text("classes: names.json")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for line in (
        "report --json 1.state 2.state",
        "eval --html other.onnx model.onnx data",
        "eval model.onnx data --config run.yaml --json names.json",
        "attach model.onnx data.npz",
        "attach model.onnx -o other.onnx",
        "export data.npz --num-classes 3",
    ):
        assert "write over" in refusal(*line.split())
    assert before == {path: path.read_bytes() for path in Path().glob("*.*")}


@pytest.mark.parametrize(
    ("flag", "name", "text"),
    [
        ("--json", "labels.json", '{"format": 1, "annotations": []}'),
        ("--junit", "0011.xml", '<?xml version="1.0"?><annotation/>'),
        ("--markdown", "README.md", "# Scored with graphmetrics 0.1"),
        ("--html", "index.html", "<!doctype html><p>Mine"),
    ],
)
def test_a_report_replaces_only_a_report_or_an_empty_file(run, flag, name, text):
    Path(name).write_text(text)
    assert "write over" in refusal("eval", *run, flag, name)
    with pytest.raises(ValueError, match="write over"):
        gm.evaluate(*run[:2]).save(name)
    refusal("eval", *run, "--state", name)
    assert Path(name).read_text() == text
    Path(name).write_text("")
    for _ in range(2):
        cli("eval", *run, flag, name)


def test_a_command_replaces_what_it_wrote(run):
    for _ in range(2):
        cli("eval", *run, "--json", "a", "--html", "b", "--junit", "c", "--markdown", "d")
        cli("attach", run[0], "-o", "attached.onnx")
        cli("export", "--num-classes", 3)
        cli("export", "--num-classes", 3, "-o", "mine.onnx")
    assert {path.stem for path in Path().glob("*.onnx")} == {"model", "attached", "metrics", "mine"}
    assert "already holds metrics" in refusal("attach", "attached.onnx")
    assert "-o out.onnx" in refusal("attach", run[0], "--output", "out.onnx")


def test_a_gate_that_cannot_fail_is_refused(run):
    assert "0.02 for 2 in 100" in refusal("compare", run[0], *run, "--max-drop", "accuracy=2")


def test_a_reader_that_leaves_changes_no_verdict(run):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["eval", *run, "--require", "accuracy<1", "--json", "-", "--junit", "gates.xml"]
    done = subprocess.run([*toys.COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr, Path("gates.xml").exists()) == (1, b"", True)


@pytest.mark.parametrize(("flags", "shown"), [([], b"\\u732b"), (["--junit", "-"], "猫".encode())])
def test_names_that_the_terminal_cannot_show(run, flags, shown):
    command = [*toys.COMMAND, "eval", *run, "--classes", "ant,猫,cat", *flags]
    assert shown in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})


@pytest.mark.parametrize("line", ["attach model.onnx", "export --task binary", "export --shape N,1,H,W"])
def test_default_metrics_of_a_binary_task_are_named_as_in_reports(line):
    toys.brightness()
    cli(*line.split(), "-o", "out.onnx")
    assert list(gm.load("out.onnx").members) == ["accuracy", "f1", "iou"]
