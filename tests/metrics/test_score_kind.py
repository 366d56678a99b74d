"""What `scores="auto"` takes a stream for: probabilities, logits, or neither."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from safetensors.numpy import save
from scipy import special
from sklearn import metrics as sk

import graphmetrics as gm
from graphmetrics.eager import EagerMetric
from graphmetrics.metrics import contract
from graphmetrics.runtime.stored import describe
from graphmetrics.statistics.score_kind import kind_of

N = 20_000
BOTH_READINGS = r'probabilities or logits: .* of .*scores="probabilities".*scores="logits"'


def normal(mean, spread, size=N):
    return np.random.default_rng(0).normal(mean, spread, size)


def with_strays(*values):
    return np.append(special.expit(normal(0, 2, 100_000)), values)


def resized(mode, logits, factor=4):
    """Sigmoid maps after a resize that overshoots."""
    from PIL import Image

    maps = Image.fromarray(special.expit(logits).astype("f4"))
    return np.array(maps.resize([factor * size for size in maps.size], Image.Resampling[mode])).ravel()


def blobs(sharpness, level=0):
    rows, columns = np.mgrid[:40, :40]
    return sharpness * (np.sin(rows / 2) * np.cos(columns / 3) - level)


STREAMS = {
    "probabilities": {
        "uniform": np.random.default_rng(0).random(N),
        "saturated": special.expit(normal(0, 40)),
        "rounded past both ends": np.resize([-6e-8, -1.2e-7, 1 + 1.2e-7], N),
        "quantized past 1": np.minimum(special.expit(normal(0, 9)) * 1.004, 1.004),
        "a few slightly negative": with_strays(-0.004, -0.01, 1.01),
    },
    "logits": {
        **{f"0 +- {spread}": normal(0, spread) for spread in (0.05, 0.2, 0.35, 0.43, 0.5, 1, 30)},
        **{
            f"{mean} +- {spread}": normal(mean, spread)
            for mean, spread in [(1, 1), (0.5, 1), (-6, 1), (4, 2)]
        },
        "an untrained net with a prior": normal(-4.6, 0.01),
        "heavy tails": np.random.default_rng(0).standard_cauchy(N),
        "one batch of 32": normal(0, 0.2, 32),
        "four": [-2, 0.3, 0.9, 3],
        "one": [-0.3],
        "infinite": [-np.inf, np.inf] * 4,
    },
    None: {
        **{f"one {value}": with_strays(value) for value in (1.02, -0.02, -3, 255, np.inf)},
        "a twentieth are -1": with_strays(*[-1] * 5000),
        "one of five": [0.1, 0.2, 0.9, 0.8, -3],
        "one of four, just over": [0.1, 0.2, 0.9, 1.02],
        **{
            f"{mode} {name}": resized(mode, logits)
            for mode in ("BICUBIC", "LANCZOS")
            for name, logits in {
                "blobs": blobs(30),
                "small blobs": blobs(60, 0.8),
                "noise": normal(0, 20, (40, 40)),
                "sparse noise": normal(-15, 10, (40, 40)),
                "faint noise": normal(-7, 2.5, (40, 40)),
            }.items()
        },
        "percentages": special.expit(normal(0, 2)) * 100,
        "seven percentages": [3, 12, 35, 60, 77, 91, 98],
        "8-bit codes": np.round(special.expit(normal(0, 6)) * 255),
        "0 +- 0.001": normal(0, 0.001),
    },
}
EVERY_STREAM = [
    pytest.param(kind, np.float32(scores), id=name)
    for kind, streams in STREAMS.items()
    for name, scores in streams.items()
]


def labels_for(scores):
    ranks = np.argsort(np.argsort(scores)) / len(scores)
    return (ranks + np.random.default_rng(1).normal(0, 0.2, len(scores)) > 0.5).astype(np.int64)


def fed(metric, *batch):
    metric.update(*batch)
    return metric


def exported(metric, *batches):
    """The last value of the metric's graph, and its state."""
    session = ort.InferenceSession(contract.graph(metric))
    state = {f"state.{name}": np.zeros_like(array) for name, array in metric.state().items()}
    for preds, target in batches:
        *tensors, value = session.run(None, {"preds": preds, "target": target} | state)
        state = dict(zip(state, tensors, strict=True))
    return value, {name.removeprefix("state."): array for name, array in state.items()}


@pytest.mark.parametrize(("kind", "scores"), EVERY_STREAM)
def test_a_stream_is_read_alike_on_every_route(kind, scores):
    labels = labels_for(scores)
    parts = [p for p in np.array_split(np.random.default_rng(2).permutation(len(scores)), 5) if p.size]
    whole, streamed, merged = (gm.Accuracy(task="binary") for _ in range(3))
    whole.update(scores, labels)
    for part in parts:
        streamed.update(scores[part], labels[part])
        merged.merge(gm.from_bytes(fed(gm.Accuracy(task="binary"), scores[part], labels[part]).to_bytes()))
    value, state = exported(whole, *((scores[part], labels[part]) for part in parts))
    eager = EagerMetric(whole)
    in_torch = eager(eager.empty(), torch.tensor(scores), torch.tensor(labels))

    wide = scores.astype("f8")
    ranges = [
        len(wide),
        *map(np.sum, (wide < -(2**-20), wide < -0.01, wide > 1 + 2**-20, abs(wide - 0.5) > 1)),
    ]
    for each in (whole.state(), streamed.state(), merged.state(), state, {"0.ranges": in_torch["ranges"]}):
        assert each["0.ranges"].tolist() == ranges
    assert kind_of(state["0.ranges"], bool(state["0.saw_logits"][0]), 1)[0] == kind
    expected = np.mean((scores > (0 if kind == "logits" else 0.5)) == labels) if kind else np.nan
    np.testing.assert_array_equal([value, eager.summary(in_torch)], expected)
    for metric in (whole, streamed, merged):
        if kind:
            assert metric.compute() == expected
        else:
            with pytest.raises(ValueError, match=BOTH_READINGS):
                metric.compute()


@pytest.mark.parametrize(
    "make",
    [
        lambda **scores: gm.JaccardIndex(task="binary", **scores),
        lambda **scores: gm.ConfusionMatrix(task="multilabel", num_labels=4, **scores),
        lambda **scores: gm.CalibrationError(task="binary", **scores),
        lambda **scores: gm.AUROC(task="binary", thresholds=20, **scores),
        lambda **scores: gm.AUROC(task="multiclass", num_classes=4, **scores),
        lambda **scores: gm.LogLoss(task="multiclass", num_classes=4, **scores),
    ],
)
@pytest.mark.parametrize("stray", [1.02, -3, 255])
def test_one_stray_decides_no_metric(make, stray):
    preds = special.softmax(normal(0, 2, (50_000, 4)), 1)
    preds[-1, 0] = stray
    target = preds.argmax(1) if make().task == "multiclass" else preds > 0.4
    with pytest.raises(ValueError, match="1 of 200,000 scores lies outside"):
        fed(make(threads=2), preds, target).compute()
    assert np.isfinite(fed(make(scores="probabilities"), preds, target).compute()).all()


@pytest.mark.parametrize(
    "logits",
    [
        normal(0, 0.2, (500, 10)),
        normal(10, 2, (500, 10)),
        special.log_softmax(normal(0, 3, (500, 10)), 1),
        np.maximum(normal(-3, 1, (500, 10)) + 9 * np.eye(10)[np.arange(500) % 10], 0),
    ],
    ids=["untrained", "positive", "log-softmax", "ReLU"],
)
def test_multiclass_logits(logits):
    labels = np.arange(500) % 10
    expected = sk.log_loss(labels, special.softmax(logits, 1))
    assert fed(gm.LogLoss(task="multiclass", num_classes=10), logits, labels).compute() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("shape", [(7, 3), (5000, 10), (300, 1000), (2, 5, 30, 40)], ids=str)
@pytest.mark.parametrize(
    "scaled", [lambda p: p * 100, lambda p: np.uint8(np.round(p * 255))], ids=["%", "codes"]
)
def test_multiclass_percentages_and_codes_are_no_logits(shape, scaled):
    preds = scaled(special.softmax(normal(0, 6, shape), 1))
    with pytest.raises(ValueError, match="none is negative"):
        fed(gm.CalibrationError(task="multiclass", num_classes=shape[1]), preds, preds.argmax(1)).compute()
    assert fed(gm.Accuracy(task="multiclass", num_classes=shape[1]), preds, preds.argmax(1)).compute() == 1


@pytest.mark.parametrize("size", [12, 30_000])
@pytest.mark.parametrize("task", [{"task": "binary"}, {"task": "multiclass", "num_classes": 2}], ids=str)
def test_samples_that_do_not_count_are_no_evidence(task, size):
    preds, labels = np.resize([0.2, 0.8], (size, 2) if "num_classes" in task else size), np.ones(size, int)
    absent = np.arange(size) % 3 > 0
    preds[absent] = -100
    expected = fed(gm.BrierScore(**task), preds[~absent], labels[~absent])
    for metric in (
        fed(gm.BrierScore(**task), preds, labels, 1 - absent),
        fed(gm.BrierScore(**task, ignore_index=9), preds, np.where(absent, 9, labels)),
    ):
        assert metric.compute() == pytest.approx(expected.compute())
        assert metric.state()["0.ranges"].tolist() == [preds[~absent].size, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "scores",
    [
        *(normal(mean, spread) for mean, spread in [(0, 1e-3), (0, 1e-5), (1, 1e-3), (0, 0.01), (100, 1)]),
        *(STREAMS[None][name] for name in ("one 1.02", "one 255", "one -3", "percentages", "BICUBIC noise")),
    ],
)
def test_a_ranking_needs_no_reading(scores):
    scores = np.float32(scores)
    labels = labels_for(scores)
    for make, oracle, tolerance in [
        (gm.AUROC, sk.roc_auc_score, 1e-4),
        (gm.AveragePrecision, sk.average_precision_score, 2e-3),
    ]:
        metric = fed(make(task="binary"), scores, labels)
        assert metric.compute() == pytest.approx(oracle(labels, scores), abs=tolerance)
        assert exported(metric, (scores, labels))[0] == pytest.approx(metric.compute(), rel=1e-12)


@pytest.mark.parametrize("strays", [[1.02], [-3, 255], [1.2] * 1000, [1.2] * 1001], ids=len)
def test_strays_leave_confident_probabilities_their_resolution(strays):
    labels = np.arange(200_000) % 2
    scores = np.float32(special.expit(normal(0, 9, 200_000) + 12 * labels - 6))
    scores[: len(strays)] = strays
    whole = fed(gm.AveragePrecision(task="binary", threads=2), scores, labels)
    for order in (1, -1):
        streamed, merged = gm.AveragePrecision(task="binary"), gm.AveragePrecision(task="binary")
        for part in np.split(np.arange(200_000), [1, 600, 90_000])[::order]:
            streamed.update(scores[part], labels[part])
            merged.merge(fed(gm.AveragePrecision(task="binary"), scores[part], labels[part]))
        assert streamed.compute() == merged.compute() == whole.compute()
    assert exported(whole, (scores, labels))[0] == pytest.approx(whole.compute(), rel=1e-12)
    assert abs(whole.compute() - sk.average_precision_score(labels, scores)) <= whole.error_bound()
    if len(strays) <= 1000:
        assert (
            whole.compute()
            == fed(gm.AveragePrecision(task="binary", scores="probabilities"), scores, labels).compute()
        )


def test_a_ranking_keeps_the_samples_of_a_state_without_ranges():
    scores = with_strays(1.02)
    labels = labels_for(scores)
    new, old = (fed(gm.AUROC(task="binary"), scores, target) for target in (labels, 1 - labels))
    state = {n: x * (not n.startswith("0.probabilities.")) for n, x in old.state().items() if n != "0.ranges"}
    new.merge(gm.from_bytes(save(state, describe(old.config()))))
    assert new.compute() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("scores", "shown"),
    [
        (normal(1, 2), special.expit),
        (normal(5, 0.5), special.expit),
        (with_strays(1.02), float),
        (with_strays(255), float),
        (normal(0.0005, 0.001), float),
    ],
)
def test_thresholds_pass_through_a_sigmoid_only_for_logits(scores, shown):
    edge = np.median(scores)
    metric = fed(gm.BestF1Threshold(task="binary"), scores, scores > edge)
    assert metric.compute() == pytest.approx((1, shown(edge)), rel=2e-3)
    assert exported(metric, (np.float32(scores), np.int64(scores > edge)))[0] == pytest.approx(
        metric.compute(), 1e-3
    )


@pytest.mark.parametrize(("scores", "accuracy"), [([0.3, 0.9], 0.5), ([0.3, 0.9, 0.8, 0.7, 1.02], 1)])
def test_a_state_without_ranges_is_read_by_its_flag(scores, accuracy):
    metric = fed(gm.Accuracy(task="binary"), scores, [1] * len(scores))
    state = {name: array for name, array in metric.state().items() if name != "0.ranges"}
    loaded = gm.from_bytes(save(state, describe(metric.config())))
    assert loaded.compute() == accuracy
    loaded.merge(fed(gm.Accuracy(task="binary"), [0.3, 0.9], [1, 1]))
    assert loaded.compute() == accuracy


@pytest.mark.parametrize(
    ("ranges", "flag", "expected"),
    [
        ([4096, 0, 0, 0, 0], False, ("probabilities", "all 4,096 scores lie in [0, 1]")),
        ([100_000, 0, 0, 1, 0], True, (None, "1 of 100,000 scores lies outside [0, 1]")),
        ([100, 50, 0, 0, 0], False, (None, "50 of 100 scores lie outside [0, 1], by 0.01 at most")),
        ([100, 0, 0, 98, 97], True, (None, "98 of 100 scores lie outside [0, 1], and none is negative")),
        ([100, 50, 49, 30, 60], True, ("logits", "80 of 100 scores lie outside [0, 1]")),
    ],
)
def test_the_evidence_in_words(ranges, flag, expected):
    assert kind_of(np.array(ranges), flag, 1) == expected


@pytest.mark.parametrize("spread", [0.5, 2, 8, 30])
def test_binary_log_probabilities_are_not_taken_for_logits(spread):
    logits = np.random.default_rng(0).normal(0, spread, 200).astype("f4")
    accuracy = gm.Accuracy(task="binary")
    accuracy.update(-np.logaddexp(0, -logits), logits > 0)
    with pytest.raises(ValueError, match="logarithms of probabilities"):
        accuracy.compute()


@pytest.mark.parametrize(("mean", "spread"), [(-6, 1), (-3, 1), (-1, 0.5), (-0.1, 0.02), (0, 0.03)])
def test_logits_that_never_reach_1_are_still_logits(mean, spread):
    logits = np.minimum(np.random.default_rng(0).normal(mean, spread, 2000), 0.9)
    accuracy = gm.Accuracy(task="binary")
    accuracy.update(logits, logits > 0)
    assert accuracy.compute() == 1
