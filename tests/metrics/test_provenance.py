"""A report counts no sample twice, blends no models, and says how the scores were read."""

import copy
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save

import graphmetrics as gm
from graphmetrics.evaluation import merge
from graphmetrics.metrics import contract
from graphmetrics.metrics.provenance import MOST_STREAMS
from graphmetrics.runtime.stored import describe

BATCH = [0.1, 0.7, 0.9], [0, 0, 1]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["metric", "collection"])
def make(request):
    if request.param == "metric":
        return lambda: gm.Accuracy(task="binary")
    return lambda: gm.MetricCollection([gm.Accuracy(task="binary"), gm.LogLoss(task="binary")])


def fed(metric, batch=BATCH):
    metric.update(*batch)
    return metric


def report(**metrics):
    for name, metric in metrics.items():
        metric.save(name)
    return merge(*metrics)


def merged_into(total, *parts):
    for part in parts:
        total.merge(part)
    return total


COPIES = {
    "loaded": lambda metric: gm.from_bytes(metric.to_bytes()),
    "pickled": lambda metric: pickle.loads(pickle.dumps(metric)),
    "copied": copy.deepcopy,
}


def test_two_saves_of_one_running_metric(make):
    metric = fed(make())
    metric.save("early")
    fed(metric).save("late")
    with pytest.raises(ValueError, match="early and late share samples"):
        merge("early", "late")
    assert merged_into(gm.load("early"), gm.load("late")).state()["0.ranges"][0] == 9


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_shares_the_samples_that_it_took_along(make, how):
    metric = fed(make())
    later = fed(COPIES[how](metric))
    with pytest.raises(ValueError, match="share samples"):
        report(first=fed(metric), second=later)


@pytest.mark.parametrize("how", COPIES)
def test_devices_with_equal_totals_merge_though_they_began_as_one_template(make, how):
    template = fed(make())
    template.save("before the reset")
    template.reset()
    template.update([], [])
    devices = {name: fed(COPIES[how](template)) for name in "ab"}
    assert report(**devices, template=fed(template))["samples"] == 9
    assert merge("before the reset", "template")["samples"] == 6


def test_a_total_and_its_part(make):
    parts = [fed(make()) for _ in range(3)]
    total = merged_into(make(), *parts[:2])
    assert report(total=total, other=parts[2])["samples"] == 9
    for part in parts[:2]:
        with pytest.raises(ValueError, match="share samples"):
            report(total=total, part=part)


def test_a_member_and_its_collection_know_their_samples():
    suite = fed(gm.MetricCollection([gm.Accuracy(task="binary")]))
    with pytest.raises(ValueError, match="share samples"):
        report(member=suite["BinaryAccuracy"], later=gm.from_bytes(fed(suite).to_bytes())["BinaryAccuracy"])


def test_the_ids_are_bounded_and_still_tell_two_totals():
    metric = fed(gm.Accuracy(task="binary"))
    ids = [f"{n:016x}" for n in np.random.default_rng(0).integers(0, 2**63, 2 * MOST_STREAMS)]
    first, second = (
        gm.from_bytes(
            save(metric.state(), describe(metric.config()) | {"graphmetrics.streams": ",".join(half)})
        )
        for half in (ids[::2], ids[1::2])
    )
    assert len(merged_into(second, first).provenance().streams) == MOST_STREAMS
    with pytest.raises(ValueError, match="share samples"):
        report(part=first, total=second)


def test_files_without_ids_are_one_stream_if_they_are_equal(make):
    states = {"a": fed(make()), "same": fed(make()), "more": fed(fed(make())), "empty": make()}
    for name, metric in states.items():
        Path(name).write_bytes(save(metric.state(), describe(metric.config())))
    fed(make()).save("new")
    fed(gm.load("a")).save("continued")
    assert merge("a", "more", "new", "empty", "empty")["samples"] == 12
    for other in ("same", "continued"):
        with pytest.raises(ValueError, match="share samples"):
            merge("a", other)


def test_states_of_different_models(make):
    def of_model(sha256):
        graph = onnx.load_from_string(contract.graph(make()))
        graph.metadata_props.add(key="graphmetrics.model", value=sha256)
        metric = fed(gm.from_bytes(graph.SerializeToString()))
        metric.reset()
        return gm.from_bytes(fed(metric).to_bytes())

    one = report(plain=fed(make()), a=of_model("a" * 64), b=of_model("a" * 64))
    assert (one["samples"], one["model"]["sha256"]) == (9, "a" * 64)
    with pytest.raises(ValueError, match=r"old \(a+\) and new \(b+\) are states of different models"):
        report(plain=fed(make()), old=of_model("a" * 64), new=of_model("b" * 64))
    with pytest.raises(ValueError, match="different models"):
        report(blend=merged_into(of_model("a" * 64), of_model("b" * 64)), a=of_model("a" * 64))


OPTIONS = "the state's options"


@pytest.mark.parametrize(
    ("metric", "batch", "expected"),
    [
        (
            gm.MetricCollection([gm.F1Score(task="binary", threshold=0.25), gm.AUROC(task="binary")]),
            BATCH,
            {
                "task": ("binary", OPTIONS),
                "scores": ("probabilities", "all 3 scores lie in [0, 1]"),
                "threshold": ("0.25", OPTIONS),
            },
        ),
        (
            gm.Accuracy(task="multiclass", num_classes=2, scores="logits", class_axis=-1),
            ([[1, 3]], [1]),
            {"task": ("multiclass", OPTIONS), "class axis": ("-1", OPTIONS), "scores": ("logits", OPTIONS)},
        ),
        (
            gm.AUROC(task="binary"),
            ([0.1, 0.2, 0.8, 1.02], [0, 0, 1, 1]),
            {"task": ("binary", OPTIONS), "scores": ("a ranking", "1 of 4 scores lies outside [0, 1]")},
        ),
        (gm.MeanAbsoluteError(), BATCH, {"task": ("regression", OPTIONS)}),
    ],
)
def test_a_report_says_how_the_input_was_read(metric, batch, expected):
    read_as = report(state=fed(metric, batch))["read_as"]
    unneeded = dict.fromkeys(("class axis", "scores", "threshold"), ("none", "these metrics need none"))
    held = {
        "pairing": ("row by row", "each batch held both"),
        "size scored at": ("the target's", "each batch held both"),
    }
    assert {each["what"]: (each["value"], each["evidence"]) for each in read_as} == unneeded | held | expected


def test_a_report_asks_where_the_merged_scores_fit_both_readings():
    stray = fed(gm.Accuracy(task="binary"), ([-3], [0]))
    with pytest.raises(ValueError, match='scores="probabilities"'):
        report(many=fed(fed(gm.Accuracy(task="binary"))), stray=stray)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_shares_the_samples_that_it_took_along(make):
    running, empty = fed(make()), make()
    empty.update([], [])
    if not (child := os.fork()):
        try:
            fed(running).save("child")
            fed(empty).save("fresh child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    running.save("parent")
    fed(empty).save("fresh parent")
    with pytest.raises(ValueError, match="share samples"):
        merge("parent", "child")
    assert merge("fresh parent", "fresh child")["samples"] == 6
