"""Perplexity and KL divergence where the table's rows do not reach: sequences and whole vocabularies."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
import torchmetrics as tm
from scipy import special, stats

import graphmetrics as gm
from graphmetrics.eager import EagerMetric
from graphmetrics.metrics import contract


def fed(metric, *batch):
    metric.update(*batch)
    return metric.compute()


def sequences(shape):
    """Two models' logits, far from 0 as GPT-2's are, and tokens of which some are ignored."""
    random = np.random.default_rng(0)
    logits = (4 * random.normal(size=shape) - 90).astype("f4")
    tokens = np.where(random.random(shape[:-1]) < 0.2, -100, random.integers(shape[-1], size=shape[:-1]))
    return logits, logits + random.normal(0, 0.5, shape).astype("f4"), tokens


def perplexity(logits, tokens):
    return np.exp(-special.log_softmax(logits.astype("f8"), -1)[tokens >= 0, tokens[tokens >= 0]].mean())


def divergence(p, q):
    return stats.entropy(*(special.softmax(each.astype("f8"), -1) for each in (p, q)), axis=-1).mean()


@pytest.mark.parametrize("shape", [(3, 7, 11), (2, 9, 50_257), (40, 2000)])
def test_any_vocabulary_gives_the_float64_value(shape):
    p, q, tokens = sequences(shape)
    shares = [special.softmax(each, -1) for each in (p, q)]
    wanted = pytest.approx(perplexity(p, tokens), 1e-6)
    assert fed(gm.Perplexity(ignore_index=-100), p, tokens) == wanted
    assert fed(gm.Perplexity(ignore_index=-100, class_axis=1), np.moveaxis(p, -1, 1), tokens) == wanted
    assert fed(gm.Perplexity(ignore_index=-100, scores="probabilities"), shares[0], tokens) == wanted
    wanted = pytest.approx(divergence(p, q), 1e-6)
    assert fed(gm.KLDivergence(log_prob=True), p, q) == wanted
    assert fed(gm.KLDivergence(), *shares) == wanted
    assert fed(gm.KLDivergence(log_prob=True), p, p) == 0


def test_a_whole_vocabulary_exported_and_eager():
    p, q, tokens = sequences((2, 5, 3000))
    cases = [(gm.Perplexity(ignore_index=-100), tokens, perplexity(p, tokens))]
    for metric, target, wanted in [*cases, (gm.KLDivergence(log_prob=True), q, divergence(p, q))]:
        eager = EagerMetric(metric)
        state = {f"state.0.{name}": each.numpy() for name, each in eager.empty().items()}
        session = ort.InferenceSession(contract.graph(metric, shape=(None, None, 3000)))
        (value,) = session.run([metric.name], state | {"preds": p, "target": target})
        assert value == pytest.approx(wanted, 1e-6)
        value = eager.summary(eager(eager.empty(), torch.tensor(p), torch.tensor(target)))
        assert value.item() == pytest.approx(wanted, 1e-6)


@pytest.mark.parametrize("size", [5, 2000])
def test_tokens_that_a_model_rules_out(size):
    p, q, _ = sequences((4, size))
    p[:, 2:] = q[:, 3:] = -np.inf
    assert fed(gm.KLDivergence(log_prob=True), p, q) == pytest.approx(divergence(p, q), 1e-6)
    shares = [special.softmax(each, 1) for each in (p, q)]
    assert fed(gm.KLDivergence(), *shares) == pytest.approx(divergence(p, q), 1e-5)
    assert fed(gm.KLDivergence(), *shares[::-1]) == np.inf
    assert fed(gm.Perplexity(), p, [0, 1, 0, 1]) == pytest.approx(perplexity(p, np.arange(4) % 2), 1e-6)
    assert fed(gm.Perplexity(), p, [0, 1, 0, 2]) == np.inf


def test_they_are_torchmetrics():
    p, q, tokens = map(torch.tensor, sequences((3, 7, 11)))
    for theirs, *batch in (
        (tm.text.Perplexity(ignore_index=-100), p, tokens),
        (tm.KLDivergence(reduction="sum"), p[0].softmax(1) * 3, q[0].softmax(1)),
        (tm.KLDivergence(log_prob=True), p[0].log_softmax(1), q[0].log_softmax(1)),
    ):
        assert fed(gm.from_torchmetrics(theirs), *batch) == pytest.approx(theirs(*batch).item(), 1e-5)
    with pytest.raises(ValueError, match="reduction cannot be 'none'"):
        gm.from_torchmetrics(tm.KLDivergence(reduction="none"))


def test_perplexity_in_a_collection():
    p, _, tokens = sequences((3, 7, 11))
    accuracy = gm.Accuracy(num_classes=11, class_axis=-1, ignore_index=-100)
    found = fed(gm.MetricCollection({"a": accuracy, "p": gm.Perplexity(ignore_index=-100)}), p, tokens)
    wanted = {"a": np.mean((p.argmax(2) == tokens)[tokens >= 0]), "p": perplexity(p, tokens)}
    assert found == pytest.approx(wanted)


@pytest.mark.parametrize("repeats", [1, 5000])
@pytest.mark.parametrize(
    ("metric", "preds", "target", "message"),
    [
        (gm.KLDivergence(), [[-1.0, 2]], [[1, 1]], "preds must be probabilities, but got -1"),
        (gm.KLDivergence(), [[1, 2]], [[0, 0]], "target has a row of zeros"),
        (gm.Perplexity(scores="probabilities"), [[0.0, 0]], [1], "preds has a row of zeros"),
        (gm.Perplexity(), [[0.25, 0.75]], [1], 'Set scores="probabilities"'),
        (gm.Perplexity(), [[[0.25, 0.75]] * 3], [[1] * 3], 'Set scores="probabilities"'),
        (gm.Perplexity(), [[[1.0, 2]]], [[2]], "target holds 2"),
        (gm.Perplexity(), [[[1.0, 2]]], [[-100]], "ignore_index=-100"),
        (gm.Perplexity(), [[1, 0]], [[1, 0]], "a target without that axis"),
    ],
)
def test_what_is_no_distribution_is_refused(metric, preds, target, message, repeats):
    with pytest.raises(ValueError, match=message):
        metric.update(preds * repeats, target * repeats)
    assert not metric.has_samples
