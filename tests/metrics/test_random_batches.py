"""Each size and layout takes its own route through the steps. All of them must equal direct counting."""

import numpy as np
import onnxruntime as ort
import pytest
import torch

import graphmetrics as gm
from graphmetrics.eager import EagerMetric
from graphmetrics.metrics import contract

EDGES = np.float32([0, 0.25, 0.5, 0.75, 1])


class Draw:
    """A batch with its classes last, and the options that go with it."""

    def __init__(self, seed, scale=1):
        self.rng = rng = np.random.default_rng(seed)
        self.task = ["binary", "multiclass", "multiclass", "multilabel"][seed % 4]
        self.count = 1 if self.task == "binary" else int(rng.choice([2, 3, 31, 33, 70, 131, 256]))
        inner = [(), (), (1,), (7,), (5, 9), (1, 1), (40, 53)][rng.integers(7)]
        size = scale * rng.choice([1, 300, 9000, 40_000]) // self.count // np.prod(inner, dtype=int) + 1
        self.positions = (int(size), *inner)
        self.axis = int(rng.choice([1, -1, len(self.positions)]))
        self.scores = (rng.integers(0, 9, (*self.positions, self.count)) / 8).astype(
            rng.choice(["f2", "f4", "f8"])
        )
        shape = self.positions if self.task == "multiclass" else self.scores.shape
        self.labels = rng.integers(0, max(self.count, 2) if self.task == "multiclass" else 2, shape)
        self.ignore_index = [None, None, -1, 1000, 0][rng.integers(5)]
        if self.ignore_index is not None:
            self.labels[rng.random(shape) < 0.2] = self.ignore_index
        self.labels = self.labels.astype(rng.choice(["i2", "i4", "i8", "f4"]))
        self.weight = rng.integers(0, 5, size).astype("f4") if rng.random() < 0.4 else None
        self.top_k = int(rng.integers(1, min(self.count, 4) + 1)) if self.task == "multiclass" else 1

    def suite(self):
        count = {} if self.task == "binary" else {"num_classes": self.count, "class_axis": self.axis}
        options = {"task": self.task, "ignore_index": self.ignore_index, **count}
        return gm.MetricCollection(
            {
                "outcomes": gm.StatScores(**options, average="none", top_k=self.top_k),
                "matrix": gm.ConfusionMatrix(**options),
                "curve": gm.ROC(**options, thresholds=EDGES),
            }
        )

    def batch(self):
        def placed(values):
            if self.task == "binary":
                return values[..., 0]
            return np.moveaxis(values, -1, self.axis) if values.ndim > len(self.positions) else values

        return {"preds": placed(self.scores), "target": placed(self.labels)}

    def expected(self):
        scores, labels = self.scores.reshape(-1, self.count), self.labels.reshape(np.prod(self.positions), -1)
        weight = np.repeat(1 if self.weight is None else self.weight, len(scores) // np.size(self.weight))
        weight = weight.astype("f8")[:, None] * (labels != self.ignore_index)
        if self.task == "multiclass":
            classes, order = np.arange(self.count), np.argsort(-scores, 1, kind="stable")
            hit = (order[:, : self.top_k] == labels).any(1, keepdims=True)
            truth, chosen = labels == classes, np.where(hit, labels, order[:, :1]) == classes
            matrix = (truth * weight).T @ (order[:, :1] == classes)
        else:
            truth, chosen = labels == 1, scores > 0.5
        tn, fp, fn, tp = ((weight * (truth == t) * (chosen == c)).sum(0) for t in (0, 1) for c in (0, 1))
        return {
            "outcomes": np.stack([tp, fp, tn, fn, tp + fn], 1),
            "matrix": matrix if self.task == "multiclass" else np.stack([tn, fp, fn, tp], 1),
            "reached": np.stack([(weight * truth * (scores >= edge)).sum(0) for edge in EDGES], 1),
        }


def assert_counts(values, expected):
    for key in ("outcomes", "matrix"):
        np.testing.assert_array_equal(values[key].reshape(-1), expected[key].reshape(-1))


@pytest.mark.parametrize("seed", range(120))
def test_in_python(seed):
    draw = Draw(seed, scale=1 if seed % 3 else 16)
    suite, expected = draw.suite(), draw.expected()
    suite.update(*draw.batch().values(), draw.weight)
    values = suite.compute()
    assert_counts(values, expected)
    with np.errstate(invalid="ignore"):
        recall = expected["reached"] / expected["reached"][:, :1]
    np.testing.assert_allclose(values["curve"][1].reshape(draw.count, -1)[:, :0:-1], recall, rtol=1e-12)


@pytest.mark.parametrize("seed", range(120, 180))
def test_exported(seed):
    draw = Draw(seed)
    batch = draw.batch() | ({} if draw.weight is None else {"weight": draw.weight})
    free = [size if draw.rng.random() < 0.5 else None for size in batch["preds"].shape]
    options = {"dtype": draw.scores.dtype, "target_dtype": draw.labels.dtype, "weighted": "weight" in batch}
    session = ort.InferenceSession(contract.graph(draw.suite(), shape=free, **options))
    state = {
        port.name: np.zeros(port.shape, "i8" if "int" in port.type else "f8")
        for port in session.get_inputs()[len(batch) :]
    }
    *_, outcomes, matrix, _ = session.run(None, batch | state)
    assert_counts({"outcomes": outcomes, "matrix": matrix}, draw.expected())


@pytest.mark.parametrize("seed", range(180, 280))
def test_in_eager_torch(seed):
    draw, values = Draw(seed), {}
    batch = [torch.tensor(each.copy()) for each in (*draw.batch().values(), draw.weight) if each is not None]
    for key, metric in draw.suite().members.items():
        module = EagerMetric(metric)
        values[key] = module.summary(module(module.empty(weighted=len(batch) == 3), *batch)).numpy()
    assert_counts(values, draw.expected())
