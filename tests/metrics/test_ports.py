"""A statistic with named, padded ports needs nothing but its own class."""

from dataclasses import dataclass

import numpy as np
import pytest

import graphmetrics as gm
from graphmetrics.accumulator import cpu
from graphmetrics.metrics import contract
from graphmetrics.runtime.session import CPU, open_session
from graphmetrics.statistics.inputs import InputPort, Inputs
from graphmetrics.statistics.statistic import LinkedStatistic, Slot

PORTS = (
    InputPort("preds.scores", "float32", ("found",), range=(0, 1)),
    InputPort("preds.labels", "int32", ("found",), padding=-1, classes=3),
    InputPort("target.worth", "float32", (1,), padding=1, optional=True),
)


@dataclass(frozen=True)
class ScoresByClass(LinkedStatistic):
    def scale_slots(self):
        return {"total": Slot((3,), "reals", scattered=True)}

    def scale_update(self, batch, state, *, logits):
        graph, values = batch.graph, batch.values
        keep = graph.step("Both", batch.present("preds.labels"), graph.reshape(batch.keep, -1, 1))
        worth = graph.step("Multiply", values["preds.scores"], values["target.worth"])
        amounts = graph.step("Multiply", graph.cast(worth, float), graph.reshape(batch.weight(float), -1, 1))
        classes = graph.step("Clip", values["preds.labels"], np.int32(0), np.int32(2))
        flat = (graph.reshape(each, -1) for each in (classes, graph.step("Blank", amounts, keep)))
        return {"total": graph.step("SegmentSum", state["total"], *flat)}


class TotalScore(gm.Metric):
    def _configure(self):
        return ScoresByClass(Inputs(ports=PORTS))

    def summarize(self, graph, state):
        return {"value": state["total"]}


LISTED = (
    [{"scores": [0.5, 0.25], "labels": [0, 2]}, {"scores": [], "labels": []}, {"scores": [1], "labels": [2]}],
    [{"worth": [2]}, {}, {}],
)
BATCHED = (
    {"scores": [[0.5, 0.25], [0.75, 0.75], [1, 0.75]], "labels": [[0, 2], [-1, -1], [2, -1]]},
    {"worth": [[2], [1], [1]]},
)


@pytest.mark.parametrize("piece", [2**16, 1])
def test_lists_and_padded_tensors_update_and_merge(piece, monkeypatch):
    monkeypatch.setattr(cpu, "PIECE", piece)
    listed, batched = TotalScore(), TotalScore()
    listed.update(*LISTED)
    listed.update([], [])
    listed.update([{"scores": [], "labels": []}], [{}])
    batched.update(*BATCHED)
    assert listed.compute().tolist() == batched.compute().tolist() == [1, 0, 1.5]
    listed.merge(batched)
    assert listed.compute().tolist() == [2, 0, 3]


def test_weights_and_collections():
    both = gm.MetricCollection({"a": TotalScore(), "b": TotalScore()})
    both.update(*LISTED, sample_weight=[1, 5, 3])
    assert both.compute()["b"].tolist() == [1, 0, 3.5]


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (
            [{"scores": [0.5], "labels": [3]}],
            [{}],
            "preds.labels must be whole numbers from 0 to 2, but got 3",
        ),
        ([{"scores": [0.5], "labels": [0.5]}], [{}], "but got 0.5"),
        ([{"scores": [np.nan], "labels": [0]}], [{}], "preds.scores must be from 0 to 1, but got NaN"),
        ([{"scores": [0.5, 1], "labels": [0]}], [{}], r"preds.labels of shape \[1, 1\] do not fit"),
        ([{"scores": [0.5], "labels": [0]}], [{}, {}], r"target.worth of shape \[2, 1\] do not fit"),
        ([{"scores": [0.5]}], [{}], "preds must be a dict with the key 'labels'"),
        (np.ones((1, 2)), [{}], "preds must be a dict with the key 'scores'"),
    ],
)
def test_a_bad_batch_is_refused(preds, target, message):
    metric = TotalScore()
    with pytest.raises(ValueError, match=message):
        metric.update(preds, target)
    assert not metric.has_samples


def test_the_exported_graph_takes_each_port_and_drops_bad_samples():
    session = open_session(contract.graph(TotalScore()), CPU)
    shapes = {port.name: port.shape for port in session.get_inputs()}
    assert [shapes[port.name] for port in PORTS] == [["batch", "found"], ["batch", "found"], ["batch", 1]]
    given = *BATCHED[0].values(), BATCHED[1]["worth"]
    feeds = {port.name: np.array(each, port.dtype) for port, each in zip(PORTS, given, strict=True)}
    feeds |= {"state.0.total": np.zeros(3), "state.0.invalid": np.zeros(1, np.int64)}
    assert session.run(["TotalScore"], feeds)[0].tolist() == [1, 0, 1.5]
    feeds["preds.labels"][2, 1] = 7
    value, invalid = session.run(["TotalScore", "next_state.0.invalid"], feeds)
    assert (value.tolist(), invalid.tolist()) == ([1, 0, 0.5], [1])
