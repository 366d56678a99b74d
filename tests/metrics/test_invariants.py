"""The rules of docs/metrics.md, over every metric and task."""

import copy
import pickle

import numpy as np
import onnxruntime as ort
import pytest
import torch
from table import DISTINCT, C, flat

import graphmetrics as gm
from graphmetrics.eager import EagerMetric
from graphmetrics.metrics import contract

pytestmark = pytest.mark.parametrize("row", DISTINCT, ids=str)


def fed(metric, *batch):
    metric.update(*batch)
    return metric


def assert_same(first, second, rtol=1e-12):
    first, second = (flat(x.compute() if isinstance(x, gm.Metric) else x) for x in (first, second))
    np.testing.assert_allclose(first, second, rtol=rtol, atol=rtol / 100)


def weights(size):
    return np.random.default_rng(size).integers(1, 30, size) / 8


def test_batching_order_merging_and_storing_change_nothing(row, tmp_path):
    for seed, weight in enumerate([None, weights(120)]):
        preds, target = row.batch(seed, logits=row.takes_logits and weight is None)
        batch = [preds, target] if weight is None else [preds, target, weight]
        rng = np.random.default_rng(seed)
        parts = np.split(rng.permutation(120), [1, 2, 2, *sorted(rng.integers(3, 120, 5))])
        streamed, merged = row.make(), row.make()
        for part in parts:
            streamed.update(*(each[part] for each in batch))
            merged.merge(fed(row.make(), *(each[part] for each in batch)))
        streamed.save(tmp_path / "state")
        whole = fed(row.make(), *batch)
        for other in (streamed, merged, gm.load(tmp_path / "state"), pickle.loads(pickle.dumps(merged))):
            assert_same(other, whole)


def test_pieces_and_threads_change_nothing(row):
    preds, target = row.batch(0, size=9000, logits=row.takes_logits)
    for weight in (None, weights(9000)):
        expected = fed(row.make(), preds[:100], target[:100], weight if weight is None else weight[:100])
        for part in np.split(np.arange(100, 9000), 20):
            expected.update(preds[part], target[part], weight if weight is None else weight[part])
        assert_same(fed(row.make(), preds, target, weight), expected)
        repeats, total = -(-800_000 // preds.size), row.make()
        for _ in range(repeats):
            total.merge(expected)
        large = [
            each if each is None else np.concatenate([each] * repeats) for each in (preds, target, weight)
        ]
        assert_same(fed(row.make(threads=3), *large), total)


def test_a_weight_is_a_repeat_and_a_copy_is_its_own(row):
    preds, target = row.batch(1)
    metric = fed(row.make(), preds, target)
    before, duplicate = flat(metric.compute()), copy.deepcopy(metric)
    duplicate.update(preds[:50], target[:50], 2)
    np.testing.assert_array_equal(flat(metric.compute()), before)
    assert_same(duplicate, fed(fed(metric, preds[:50], target[:50]), preds[:50], target[:50]))


def test_dtype_and_memory_layout_change_nothing(row):
    preds, target = row.batch(2)
    expected = fed(row.make(), preds, target)
    labels = ["f8", "f2"] if target.dtype.kind == "f" else ["u1", "f4"]
    for same in (
        (preds.astype("f2"), target.astype(labels[0])),
        (np.asfortranarray(preds, ">f8"), np.repeat(target, 2, 0).astype(labels[1])[::2]),
        (torch.tensor(preds, requires_grad=True).bfloat16(), torch.tensor(target)),
        (preds.tolist(), target.astype(object)),
    ):
        if row.data != "real" or not torch.is_tensor(same[0]):
            assert_same(fed(row.make(), *same), expected)


def test_channels_last_changes_nothing(row):
    preds, target = row.batch(3)
    if preds.ndim > 1 and row.data not in ("masks", "tokens") and row.metric != "ExactMatch":
        expected = fed(row.make(), preds, target)
        images = [each.reshape(4, 5, 6, *each.shape[1:]) for each in (preds, target)]
        assert_same(fed(row.make(class_axis=-1), *images), expected)
        for axis in (1, 2):
            moved = [np.moveaxis(each, -1, axis) if each.ndim == 4 else each for each in images]
            assert_same(fed(row.make(class_axis=axis), *moved), expected)


def test_an_ignored_sample_is_an_absent_one(row):
    if row.task:
        preds, target = row.batch(4)
        marked, wild = target.copy(), preds.copy()
        marked[::3], wild[::3] = -100, np.inf
        kept = np.arange(120) % 3 > 0
        assert_same(
            fed(row.make(ignore_index=-100), wild, marked), fed(row.make(), preds[kept], target[kept])
        )


def test_before_the_first_sample_and_after_a_reset(row):
    preds, target = row.batch(5)
    metric = fed(row.make(), preds, target)
    metric.compute()
    metric.reset()
    metric.update(preds[:0], target[:0])
    metric.update([], [])
    np.testing.assert_array_equal(flat(metric.compute()), flat(row.make().compute()))
    if row.metric in ("ROC", "PrecisionRecallCurve"):
        assert np.isnan(flat(metric.compute()[1])).all()
    elif (
        row.metric in ("StatScores", "ThresholdCounts", "ConfusionMatrix") and "normalize" not in row.options
    ):
        assert not flat(metric.compute()[:4]).any()
    else:
        assert np.isnan(flat(metric.compute())).all()


def spoilt(array, value):
    array = array.astype("f8")
    array.flat[array.size // 2] = value
    return array


def test_a_bad_batch_raises_and_changes_nothing(row):
    preds, target = row.batch(6)
    metric = fed(row.make(), preds, target)
    before = metric.state()
    wider = preds * 7 if row.takes_logits else preds
    batches = [
        ("NaN", spoilt(wider, np.nan), target, None),
        ("NaN", wider, spoilt(target, np.nan), None),
        ("shape", wider, target[:-1], None),
        ("shape", wider, target[:1], None),
        ("sample_weight holds -1", wider, target, spoilt(np.ones(120), -1)),
        ("sample_weight holds inf", wider, target, spoilt(np.ones(120), np.inf)),
        ("sample_weight holds NaN", wider, target, spoilt(np.ones(120), np.nan)),
        ("sample_weight has shape", wider, target, np.ones(7)),
        ("NaN", spoilt(wider, np.nan), target, np.ones(120)),
        ("real numbers", wider, target.astype(str), None),
    ]
    if row.task:
        batches += [(f"target holds {v},", wider, spoilt(target, v), None) for v in (0.5, -1, C, 2**32)]
    for message, *batch in batches:
        with pytest.raises(ValueError, match=message):
            metric.update(*batch)
        for name, array in metric.state().items():
            np.testing.assert_array_equal(array, before[name], strict=True)


def test_eager_torch_and_the_exported_graph_agree_and_drop_bad_samples(row):
    preds, target = row.batch(7, logits=row.takes_logits)
    weight = weights(120).astype("f4")
    clean = fed(row.make(), preds[2:], target[2:], weight[2:])
    preds[0], weight[1] = np.nan, -1

    graph = contract.graph(row.make(), shape=(None, *preds.shape[1:]), dtype=preds.dtype, weighted=True)
    session = ort.InferenceSession(graph)
    eager = EagerMetric(row.make())
    state, halves = {f"state.0.{n}": x.numpy() for n, x in eager.empty(weighted=True).items()}, []
    for part in (slice(50), slice(50, None)):
        batch = {"preds": preds[part], "target": target[part], "weight": weight[part]}
        *tensors, value = session.run(None, batch | state)
        state = dict(zip(state, tensors, strict=True))
        halves.append(eager(eager.empty(weighted=True), *map(torch.tensor, batch.values())))
    merged = eager.merge(*halves)

    assert state["state.0.invalid"] == merged["invalid"].numpy() >= 2
    assert_same(value, eager.summary(merged).numpy(), 1e-10)
    assert_same(value, clean._results()["value"], 1e-10)
