"""The stored files of error rates open, and go on counting. The run's state is shard 1/2 of `COMMAND`."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import jiwer
import numpy as np
import onnxruntime
import pytest
from test_golden_runs import GOLDEN, assert_holds
from toys import cli, cli_json

import graphmetrics as gm

COMMAND = "compare heard.csv:float heard.csv:int8 --task ctc --slice site"


@pytest.fixture(autouse=True)
def _files(tmp_path):
    shutil.copytree(GOLDEN / "transcripts-1", tmp_path, dirs_exist_ok=True)
    for file in tmp_path.glob("*.gz"):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))


def test_a_saved_state():
    rates = gm.load("state.safetensors")
    assert rates.compute() == pytest.approx({"cer": 3 / 19, "wer": 1 / 6})
    rates.update("b", "a")
    assert rates.compute() == pytest.approx({"cer": 4 / 20, "wer": 2 / 7})


def test_an_exported_graph():
    session = onnxruntime.InferenceSession("graph.onnx")
    batch = {"preds": np.array([[1, 2, 3], [4, -1, -1]]), "target": np.array([[1, 3], [5, 6]])}
    zeros = {
        x.name: np.zeros(x.shape, "f8" if "double" in x.type else "i8") for x in session.get_inputs()[2:]
    }
    assert session.run(["cer", "wer"], batch | zeros) == [3 / 4, 3 / 4]
    rates = gm.load("graph.onnx")
    rates.update(**batch)
    assert rates.compute() == {"cer": 3 / 4, "wer": 3 / 4}


def test_a_comparison_gives_its_report_and_merges():
    assert_holds(cli_json("report", "run"), json.loads(Path("report.json").read_text()))
    cli(*COMMAND.split(), "--shard", "2/2", "--state", "new")
    merged = cli_json("report", "run", "new")
    _, *rows = csv.reader(Path("heard.csv").read_text("utf-8").splitlines())
    said, *heard, _ = map(list, zip(*rows, strict=True))
    for side, texts in zip(("baseline", "candidate"), heard, strict=True):
        found = [merged[side]["metrics"][key] for key in ("cer", "wer")]
        assert found == pytest.approx([jiwer.cer(said, texts), jiwer.wer(said, texts)])
