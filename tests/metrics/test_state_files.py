import contextlib
import gzip
import json
import os
import re
import zlib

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


def test_the_golden_state_file_with_a_checksum_ids_and_ranges(root):
    whole = (root / "tests" / "golden" / "state-format-1-sealed.safetensors").read_bytes()
    suite = gm.from_bytes(whole)
    assert suite.compute()["accuracy"] == 0.75
    assert suite.state()["0.ranges"].tolist() == [4, 1, 1, 1, 2]
    assert suite.provenance() == ({"99ae0aef414bd7af", "e8a42166d8ee9ea6"}, {"5eed" * 16})
    with pytest.raises(ValueError, match="checksum"):
        gm.from_bytes(whole[:-1] + b"\1")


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


@pytest.mark.parametrize("weight", [None, 0.5])
def test_a_flipped_bit_or_a_zeroed_tail_is_refused_or_harmless(weight):
    metric = gm.Accuracy(task="binary", threshold=0.25)
    metric.update([0.1, 0.7, 0.9], [0, 0, 1], weight)
    whole = metric.to_bytes()
    flipped = (
        whole[:at] + bytes([byte ^ 1 << bit]) + whole[at + 1 :]
        for at, byte in enumerate(whole)
        for bit in range(8)
    )
    for damaged in (*flipped, *(whole[:at].ljust(len(whole), b"\0") for at in range(len(whole)))):
        with contextlib.suppress(ValueError):
            loaded = gm.from_bytes(damaged)
            assert loaded.config() == metric.config()
            np.testing.assert_equal(loaded.state(), metric.state())
    with pytest.raises(ValueError, match="damaged"):
        gm.from_bytes(whole[:-1] + b"\1")


def test_the_checksum_is_that_of_the_file_with_zeros_for_its_digits(metric):
    whole = metric.to_bytes()
    digits = re.search(rb'"graphmetrics.crc32":"(\w{8})"', whole)[1]
    assert int(digits, 16) == zlib.crc32(whole.replace(b'"%b"' % digits, b'"00000000"'))
