"""Perplexity and KL divergence over GPT-2's vocabulary, and distilgpt2 against its dynamic int8 form."""

import json
import pydoc_data.topics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
import torchmetrics as tm
from onnxruntime.quantization import QuantType, quantize_dynamic
from scipy import special

import graphmetrics as gm
from benchmarks.jobs import OURS, measured
from benchmarks.timing import duration, heading, race, row

POSITIONS, VOCABULARY, SEQUENCES = 512, 50_257, 12
FOLDER = Path(__file__).parent.parent / ".cache" / "distilgpt2"
EXPORT = f"optimum-cli export onnx -m distilbert/distilgpt2 --task text-generation-with-past {FOLDER}"

# Gives `logits(session, ids)`; as a program, it only runs the models on every sequence.
BARE = """
import sys, numpy as np, onnxruntime as ort

def logits(session, ids):
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    for port in session.get_inputs():
        if port.name not in feed:
            feed[port.name] = np.zeros((1, port.shape[1], 0, port.shape[3]), "f4")
    return session.run(["logits"], feed)[0][0]

if __name__ == "__main__":
    sessions = [ort.InferenceSession(path) for path in sys.argv[1:3]]
    for ids in np.load(sys.argv[3])["input_ids"]:
        for session in sessions:
            logits(session, ids[None])
"""


def updates(rng, only):
    columns = "metric", "graphmetrics", "torchmetrics", "lead"
    heading(f"update on {POSITIONS} x {VOCABULARY:,} float32 scores, one thread", *columns)
    logits = torch.from_numpy(3 * rng.standard_normal((POSITIONS, VOCABULARY), "f4"))
    other = logits + torch.from_numpy(rng.standard_normal(logits.shape, "f4")) / 4
    target = torch.from_numpy(rng.integers(VOCABULARY, size=(1, POSITIONS)))
    padded = target.where(torch.arange(POSITIONS) < 500, -100)
    cases = {
        "Perplexity": (tm.text.Perplexity(), logits[None], target),
        "Perplexity, ignore_index": (tm.text.Perplexity(ignore_index=-100), logits[None], padded),
        "KLDivergence": (tm.KLDivergence(), logits.softmax(1), other.softmax(1)),
        "KLDivergence, log_prob": (tm.KLDivergence(True), logits.log_softmax(1), other.log_softmax(1)),
    }
    for label, (theirs, *batch) in cases.items():
        if only in label:
            made = gm.from_torchmetrics(theirs)
            ours = type(made)(**made.options() | {"threads": 1})
            calls = {"ours": partial(ours.update, *batch), "peer": partial(theirs.update, *batch)}
            times = race(calls, seconds=1, rounds=7)
            if not np.isclose(ours.compute(), theirs.compute(), rtol=1e-3):
                raise SystemExit(f"the results for {label} differ: {ours.compute()} and {theirs.compute()}")
            row(label, *map(duration, times.values()), f"{times['peer'] / times['ours']:.1f}x")


def text():
    """The words of Python's own manual that are one token each."""
    vocabulary = json.loads((FOLDER / "vocab.json").read_text(encoding="utf-8"))
    words = (f"\u0120{word}" for word in " ".join(pydoc_data.topics.topics.values()).split())
    ids = [vocabulary[word] for word in words if word in vocabulary]
    return np.reshape(ids[: SEQUENCES * POSITIONS], (SEQUENCES, POSITIONS))


def reference(models, sequences):
    """In float64, position by position."""
    bare, sessions, found = {"__name__": "bare"}, list(map(ort.InferenceSession, models)), []
    exec(BARE, bare)
    for ids in sequences:
        p, q = (special.log_softmax(bare["logits"](s, ids[None])[:-1].astype("f8"), 1) for s in sessions)
        at = np.arange(len(p)), ids[1:]
        found.append([-p[at], -q[at], (np.exp(p) * (p - q)).sum(1), p.argmax(1) == q.argmax(1)])
    before, after, kl, same = np.concatenate(found, 1)
    return {
        "perplexity, baseline": np.exp(before.mean()),
        "perplexity, candidate": np.exp(after.mean()),
        "perplexity_ratio": np.exp(np.mean(after - before)),
        "kl_divergence": kl.mean(),
        "kl_divergence_p99": np.quantile(kl, 0.99),
        "kl_divergence_p99_9": np.quantile(kl, 0.999),
        "kl_divergence_max": kl.max(),
        "agreement": same.mean(),
    }


def real_model():
    models = FOLDER / "model.onnx", FOLDER / "int8.onnx"
    if not models[0].exists():
        print(f"\nFor distilgpt2, install optimum-onnx in an environment of its own, and run: {EXPORT}")
        return
    if not models[1].exists():
        quantize_dynamic(*models, weight_type=QuantType.QInt8)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "text.npz"), input_ids=text())
        *ours, printed = measured(OURS, "compare", *models, data, "--json", "-")
        *bare, _ = measured(BARE, *models, data)
    title = f"distilgpt2 against dynamic int8, {SEQUENCES} x {POSITIONS} tokens"
    heading(title, "compare", "the two models run bare", "JSON")
    row(*("{:.1f} s, {:.0f} MiB".format(*each) for each in (ours, bare)), f"{len(printed) / 1000:.0f} kB")
    report = json.loads(printed)
    figures = {f"perplexity, {role}": report[role]["metrics"]["perplexity"] for role in gm.options.SIDES}
    figures |= report["similarity"]
    heading("its figures", "figure", "compare", "float64 numpy", "relative difference")
    for name, wanted in reference(models, text()).items():
        row(name, f"{figures[name]:.7g}", f"{wanted:.7g}", f"{abs(figures[name] / wanted - 1):.0e}")


def main(seed=0, only=""):
    torch.set_num_threads(1)
    updates(np.random.default_rng(seed), only)
    if only in "distilgpt2":
        real_model()
