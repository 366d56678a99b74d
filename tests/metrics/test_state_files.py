import gzip
import json
import os

import numpy as np
import pytest
from safetensors.numpy import save

import graphmetrics as gm
from graphmetrics.runtime.stored import describe


@pytest.fixture
def metric():
    metric = gm.F1Score(classes=["cat", "dög"], average="none")
    metric.update([0, 1, 1], [0, 1, 0])
    return metric


def test_the_golden_state_file_holds_every_kind_of_statistic(root, tmp_path):
    folder = root / "tests" / "golden"
    expected = json.loads((folder / "state-format-1.json").read_text())
    (tmp_path / "state").write_bytes(gzip.decompress((folder / "state-format-1.safetensors.gz").read_bytes()))
    suite = gm.load(tmp_path / "state")
    assert suite.compute() == pytest.approx(expected, rel=1e-12)
    suite.merge(gm.load(tmp_path / "state"))
    assert suite.compute() == pytest.approx(expected, rel=1e-12)


def test_a_cut_file_is_named_wherever_it_is_cut(metric, tmp_path):
    whole, path = metric.to_bytes(), tmp_path / "board3.safetensors"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"board3.safetensors: .*cut short"):
            gm.load(path)


def test_foreign_newer_and_damaged_files(metric, tmp_path):
    state, metadata = metric.state(), describe(metric.config())
    for message, data in {
        "another program's": save({"weight": np.ones(3)}),
        "neither a state file nor": b"label,score\n1,0.5\n",
        "format 2, newer": save(state, metadata | {"graphmetrics.format": "2"}),
        "configuration is damaged": save(state, metadata | {"graphmetrics.config": "[]"}),
        "lacks the tensor '0.labelled'": save(state | {"0.labelled": np.zeros(3)}, metadata),
        "negative count": save(state | {"0.labelled": -state["0.labelled"]}, metadata),
        "does not explain": save(state | {"0.extra": np.zeros(1)}, metadata),
    }.items():
        (tmp_path / "odd").write_bytes(data)
        with pytest.raises(ValueError, match=f"odd: .*{message}"):
            gm.load(tmp_path / "odd")


def test_a_failed_save_leaves_the_earlier_file(metric, tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    metric.save(tmp_path / "state")
    expected = metric.compute()
    metric.reset()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        metric.save(tmp_path / "state")
    assert gm.load(tmp_path / "state").compute() == expected
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_samples_that_a_device_dropped_are_reported(metric, caplog):
    loaded = gm.from_bytes(save(metric.state() | {"0.invalid": np.array([3])}, describe(metric.config())))
    metric.merge(loaded)
    metric.compute()
    assert metric.invalid == 3
    assert "3 bad samples" in caplog.text
