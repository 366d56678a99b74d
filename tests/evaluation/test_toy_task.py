"""A task that the package has never heard of gets all that a run offers."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
import toys
from toys import cli, cli_json, counts_of, refusal

import graphmetrics as gm
from graphmetrics.tasks.registry import TASKS
from graphmetrics.tasks.task import Task


class Bearing(Task):
    """Compass bearings, where 359 degrees is 2 away from 1."""

    def default_metrics(self, side, device):
        return {"degrees_off": "MeanAbsoluteError", "furthest": "MaxError"}

    def ports(self, side, suite, preds, target):
        for bearings, labels in super().ports(side, suite, preds, target):
            yield labels + (bearings - labels + 180) % 360 - 180, labels


@pytest.fixture(autouse=True)
def off(monkeypatch):
    """Writes the data and two models, and gives how far the first is off on each sample."""
    monkeypatch.setitem(TASKS, "bearing", Bearing)
    random = np.random.default_rng(0)
    labels, site = random.uniform(0, 360, 600), random.choice(["sea", "land"], 600)
    errors = random.normal(size=600) * np.where(site == "sea", 20, 2)
    toys.arrays(x=((labels + errors) % 360).astype("f")[:, None], y=labels, site=site)
    for name, turn in (("a.onnx", 0), ("b.onnx", 5)):
        toys.model("(float[N, 1] x) => (float[N, 1] y) { y = Add(x, turn) }", name, turn=np.array(turn, "f"))
    return {"all": abs(errors), "sea": abs(errors[site == "sea"]), "turned": abs(errors + 5)}


RUN = "data.npz", "--task", "bearing", "--slice", "site"


def test_eval_has_its_figures_with_intervals_slices_and_worst_samples(off):
    report = cli_json("eval", "a.onnx", *RUN)
    assert report["task"] == "bearing"
    assert report["metrics"] == pytest.approx(
        {"degrees_off": off["all"].mean(), "furthest": off["all"].max()}, 1e-5
    )
    low, high = report["intervals"]["degrees_off"]
    assert high - low == pytest.approx(3.92 * off["all"].std() / 600**0.5, rel=0.2)
    assert report["slices"]["site"][1]["metrics"]["degrees_off"] == pytest.approx(off["sea"].mean(), 1e-5)
    assert [each["index"] for each in report["worst_samples"][:5]] == np.argsort(-off["all"])[:5].tolist()


def test_compare_knows_which_way_is_worse(off):
    report = cli_json("compare", "a.onnx", "b.onnx", *RUN, "--max-drop", "degrees_off=0.5", code=1)
    (change,) = (each for each in report["changes"] if each["metric"] == "degrees_off")
    assert change["change"] == pytest.approx(off["turned"].mean() - off["all"].mean(), 1e-4)
    assert 0 < change["interval"][0] < change["change"] < change["interval"][1]
    assert report["slices"]["site"][0]["changes"]["degrees_off"]["change"] > 2
    cli("compare", "b.onnx", "a.onnx", *RUN, "--max-drop", "degrees_off=0.5", "--require", "degrees_off<10")
    assert "degrees_off" in refusal("eval", "a.onnx", *RUN, "--require", "degrees_of<1")


def test_it_resumes_and_its_shards_merge():
    def interrupt(done, total):
        raise KeyboardInterrupt

    big = {name: np.tile(each, (5, 1)[: each.ndim]) for name, each in np.load("data.npz").items()}
    toys.arrays(**big)
    whole = counts_of(cli_json("compare", "a.onnx", "b.onnx", *RUN))
    with pytest.raises(KeyboardInterrupt):
        gm.compare(
            "a.onnx", "b.onnx", "data.npz", task="bearing", slices="site", state="s", progress=interrupt
        )
    assert 0 < cli_json("report", "s")["samples"] < 3000
    assert counts_of(cli_json("compare", "a.onnx", "b.onnx", *RUN, "--state", "s", "--resume")) == whole
    for shard in "12":
        cli("compare", "a.onnx", "b.onnx", *RUN, "--shard", f"{shard}/2", "--state", shard)
    assert counts_of(cli_json("report", "2", "1")) == whole


@pytest.mark.parametrize("command", [("eval", "a.onnx"), ("compare", "a.onnx", "b.onnx")])
def test_every_report_shows_it(command):
    files = "--json", "r.json", "--markdown", "r.md", "--html", "r.html", "--junit", "r.xml"
    terminal = cli(*command, *RUN, "--require", "degrees_off<1", *files, code=1).stdout
    for text in (terminal, Path("r.md").read_text().replace("\\", ""), Path("r.html").read_text()):
        assert all(word in text for word in ("bearing", "degrees_off", "furthest", "sea"))
    assert not json.loads(Path("r.json").read_text())["passed"]
    assert "degrees_off" in ET.parse("r.xml").find(".//failure").get("message")
