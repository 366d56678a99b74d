import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch

import graphmetrics as gm
from graphmetrics.modules import Statistic

RNG = np.random.default_rng(0)
PREDS, TARGET = RNG.normal(size=(200, 10)).astype("f4"), np.arange(200) % 10


def margins(preds, target, weight=None):
    own = preds[np.arange(len(target)), target]
    rival = np.where(np.eye(10, dtype=bool)[target], -np.inf, preds).max(1)
    weight = np.ones(len(target)) if weight is None else weight
    return np.bincount(target, (own - rival) * weight) / np.bincount(target, weight)


@pytest.fixture(scope="module")
def margin(root, tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "margin.onnx"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["recipe", str(path)])
        runpy.run_path(str(root / "export" / "custom_metric.py"), run_name="__main__")
    return path


def test_the_recipe_works_like_any_metric_without_torch(margin, tmp_path):
    np.savez(tmp_path / "data.npz", preds=PREDS, target=TARGET)
    script = f"""
import sys
sys.modules["torch"] = sys.modules["onnx"] = None
import numpy as np, graphmetrics as gm
preds, target = np.load("data.npz").values()
first, second = (gm.MetricCollection([gm.load({str(margin)!r}), gm.Accuracy(num_classes=10)]) for _ in "ab")
first.update(preds[:1], target[:1])
second.update(preds[1:].astype("f8"), target[1:].astype("u1"))
first.merge(second)
first.save("state")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    values = gm.load(tmp_path / "state").compute()
    np.testing.assert_allclose(values["MeanMargin"], margins(PREDS, TARGET))
    assert values["MulticlassAccuracy"] == (PREDS.argmax(1) == TARGET).mean()


def test_weights_and_bad_batches(margin):
    metric, weight = gm.load(margin), RNG.random(200)
    metric.update(PREDS, TARGET, weight)
    for message, *batch in (
        ("from 0 to 9, but got -1", PREDS, TARGET - 1),
        ("got NaN", PREDS * np.nan, TARGET),
        ("shape", PREDS[:, :5], TARGET),
        ("sample_weight", PREDS, TARGET, -weight),
    ):
        with pytest.raises(ValueError, match=message):
            metric.update(*batch)
    np.testing.assert_allclose(metric.compute(), margins(PREDS, TARGET, weight))


def test_it_goes_into_a_training_loop(margin):
    first, second = (gm.to_torchmetrics(gm.load(margin)) for _ in "ab")
    np.testing.assert_allclose(first(PREDS[:50], TARGET[:50]), margins(PREDS[:50], TARGET[:50]))
    first.persistent(True)
    second.load_state_dict(first.clone().state_dict())
    second.update(PREDS[50:], TARGET[50:])
    np.testing.assert_allclose(second.compute(), margins(PREDS, TARGET))


def test_the_file_follows_the_contract_with_no_racy_scatter(margin):
    model = onnx.load(margin)
    onnx.checker.check_model(model, full_check=True)
    assert "ScatterND" not in {node.op_type for node in model.graph.node}
    session, preds, target = ort.InferenceSession(margin), PREDS.copy(), TARGET.copy()
    preds[0, 3], target[1] = np.nan, -1
    state = [np.zeros(10), np.zeros(10), np.zeros(1, "i8")]
    for rows in (slice(2), slice(2, None)):
        feeds = zip(
            (port.name for port in session.get_inputs()), [preds[rows], target[rows], *state], strict=True
        )
        *state, value = session.run(None, dict(feeds))
    assert state[2] == 2
    np.testing.assert_allclose(value, margins(PREDS[2:], TARGET[2:]))


class Pairs(Statistic):
    def empty(self):
        return {"counts": torch.zeros(3, 3, dtype=torch.int64)}

    def update(self, state, preds, target):
        return {
            "counts": state["counts"].index_put((target, preds), torch.ones_like(target), accumulate=True)
        }

    def summary(self, state):
        return state["counts"]


def test_an_accumulating_index_put_loses_nothing_and_wraps_nothing(tmp_path):
    metric = gm.export_statistic(Pairs(), tmp_path / "pairs.onnx", preds=[0, 1, 2, 2], target=[0, 2, 1, 1])
    metric.update(np.ones(2_000_000, int), np.full(2_000_000, 2))
    for message, *batch in (("out of range", [0], [-1]), ("got 0.5", [0.5], [0]), ("weight", [0], [0], [2])):
        with pytest.raises(ValueError, match=message):
            metric.update(*batch)
    assert metric.compute().tolist() == [[0, 0, 0], [0, 0, 0], [0, 2_000_000, 0]]


class Peak(Statistic):
    def empty(self):
        return {"peak": torch.zeros((), dtype=torch.float64)}

    def update(self, state, preds, target):
        return {"peak": torch.maximum(state["peak"], (preds - target).abs().max().double())}

    def summary(self, state):
        return state["peak"]


class MergedPeak(Peak):
    def merge(self, first, second):
        return {"peak": torch.maximum(first["peak"], second["peak"])}


class MeanOfMeans(Peak):
    def update(self, state, preds, target):
        return {"peak": state["peak"] + preds.mean().double()}


class Branching(Peak):
    def update(self, state, preds, target):
        return {"peak": state["peak"] + (1 if preds.sum() > 0 else 2)}


class Narrow(Peak):
    def empty(self):
        return {"peak": torch.zeros(())}


def test_a_merge_of_its_own(tmp_path):
    gm.export_statistic(MergedPeak(), tmp_path / "peak.onnx", preds=PREDS, target=PREDS / 2)
    first, second = gm.load(tmp_path / "peak.onnx"), gm.load(tmp_path / "peak.onnx")
    first.update(PREDS, PREDS * 0)
    second.update(PREDS / 2, PREDS * 0)
    first.merge(second)
    assert first.compute() == np.abs(PREDS).max()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Peak, "merge does not"),
        (MeanOfMeans, "batched"),
        (Branching, "cannot be exported"),
        (Narrow, "float64"),
    ],
)
def test_the_exporter_refuses(kind, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gm.export_statistic(kind(), tmp_path / "bad.onnx", preds=PREDS, target=PREDS / 2)
    assert not list(tmp_path.iterdir())
