"""Each metric's `update` and `compute` beside its peer's, on a small and a large batch, one thread."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import torch
import torchmetrics as tm
from sklearn import metrics as sk
from torchmetrics import audio, classification, segmentation

import graphmetrics as gm
from benchmarks.timing import duration, heading, race, row

CLASSES = 10
SIZES = 32, 100_000
OPTIONS = {
    "FBetaScore": {"beta": 2.0},
    "PrecisionAtFixedRecall": {"min_recall": 0.5},
    "RecallAtFixedPrecision": {"min_precision": 0.2},
    "SensitivityAtSpecificity": {"min_specificity": 0.5},
    "SpecificityAtSensitivity": {"min_sensitivity": 0.5},
}


class Peer(NamedTuple):
    """Another library's metric under our verbs, holding one batch."""

    name: str
    update: Callable
    compute: Callable | None


def of_torchmetrics(theirs, preds, target):
    update = partial(theirs.update, torch.from_numpy(preds), torch.from_numpy(target))
    update()
    held = theirs.clone()

    def compute():
        held._computed = None  # its cache
        return held.compute()

    return Peer(
        "torchmetrics, keeping samples" if _keeps_samples(theirs) else "torchmetrics", update, compute
    )


def of_keras(theirs, preds, target):
    update = partial(theirs.update_state, torch.from_numpy(target), torch.from_numpy(preds))
    update()
    return Peer("Keras", update, theirs.result)


def of_function(function, preds, target):
    return Peer("scikit-learn", partial(function, target, preds), None)


def pairs(size, rng):
    """Each metric's label, ours, its peer, and the batch."""
    logits, target = rng.normal(size=(size, CLASSES)).astype("f4"), np.arange(size) % CLASSES
    logits[np.arange(size), target] += 2
    softmax = torch.from_numpy(logits).softmax(1).numpy()
    binary = softmax[:, 0].copy(), (target == 0).astype(np.int64)
    real = logits, logits + rng.normal(size=logits.shape).astype("f4")
    masks = rng.integers(0, CLASSES, (2, 2, 4, size // 8))
    task = {"task": "multiclass", "num_classes": CLASSES}
    others = {
        "LogLoss": (
            gm.LogLoss(**task),
            of_keras,
            keras.metrics.SparseCategoricalCrossentropy(),
            softmax,
            target,
        ),
        "BrierScore": (gm.BrierScore(**task), of_function, sk.brier_score_loss, softmax, target),
        "MaxError": (gm.MaxError(), of_function, sk.max_error, *(each.reshape(-1) for each in real)),
        "AUC": (gm.AUC(), of_keras, keras.metrics.AUC(), *binary),
        "ThresholdCounts": (gm.ThresholdCounts(epsilon=True), of_keras, keras.metrics.AUC(), *binary),
        "BestF1Threshold": (gm.BestF1Threshold(task="binary"), of_function, _best_f1, *binary),
    }
    for name, kind in sorted(gm.METRICS.items()):
        if kind is gm.MeanAveragePrecision:  # it has a benchmark of its own
            continue
        if hasattr(kind, "of_transcripts"):  # so have these
            continue
        if name in others:
            ours, wrap, theirs, *batch = others[name]
            yield name, ours, wrap(theirs, *batch), batch
            continue
        if hasattr(segmentation, name):
            pooled = {"aggregation_level": "global"} if name == "DiceScore" else {}
            made, batch = {name: getattr(segmentation, name)(CLASSES, input_format="index", **pooled)}, masks
        elif hasattr(classification, name):
            make = partial(
                getattr(classification, name), **task, validate_args=False, **OPTIONS.get(name, {})
            )
            made, batch = {name: make()}, (logits, target)
            if hasattr(kind, "thresholds"):
                made[f"{name}, 200 thresholds"] = make(thresholds=200)
                made = made if name in ("AUROC", "AveragePrecision") else dict([made.popitem()])
        elif name == "Perplexity":
            made, batch = {name: tm.text.Perplexity()}, (logits[:, None], target[:, None])
        elif name == "KLDivergence":
            made, batch = {name: tm.KLDivergence()}, (softmax, np.roll(softmax, 1, 0))
        else:
            outputs = {"num_outputs": CLASSES} if name == "PearsonCorrCoef" else {}
            made, batch = {name: getattr(audio if name == "SignalNoiseRatio" else tm, name)(**outputs)}, real
        for label, theirs in made.items():
            yield label, gm.from_torchmetrics(theirs), of_torchmetrics(theirs, *batch), batch


def _best_f1(target, preds):
    precision, recall, _ = sk.precision_recall_curve(target, preds)
    return np.nanmax(2 * precision * recall / (precision + recall))


def main(seed=0, only=""):
    torch.set_num_threads(1)
    for size in SIZES:
        columns = "metric", "peer", "update", "peer's", "lead", "compute", "peer's", "lead"
        heading(f"every metric, {size:,} samples", *columns)
        for label, made, peer, batch in pairs(size, np.random.default_rng(seed)):
            if only not in label:
                continue
            ours = type(made)(**made.options() | {"threads": 1})
            ours.update(*batch)
            _require_agreement(label, ours.compute(), (peer.compute or peer.update)())
            calls = {
                "update": partial(ours.update, *batch),
                "compute": ours.compute,
                "peer update": peer.update,
            }
            times = race(
                calls | ({"peer compute": peer.compute} if peer.compute else {}), seconds=0.05, rounds=3
            )
            cells = []
            for verb in ("update", "compute"):
                theirs = times.get(f"peer {verb}")
                cells += [
                    duration(times[verb]),
                    duration(theirs),
                    f"{theirs / times[verb]:.1f}x" if theirs else "",
                ]
            row(label, peer.name, *cells)
    whole_passes(np.random.default_rng(seed), only)


def whole_passes(rng, only):
    """Our sums are float64 whatever the input, and the peers' have its dtype."""
    columns = "metric", "graphmetrics", "peer", "lead", "given float64", "peer", "lead"
    heading(f"update and compute, {SIZES[-1]:,} x {CLASSES}", *columns)
    preds = rng.normal(size=(SIZES[-1], CLASSES))
    real = preds, preds + rng.normal(size=preds.shape)
    labelled = torch.from_numpy(preds).softmax(1).numpy(), rng.integers(0, CLASSES, len(preds))
    peers = tm.MeanAbsoluteError(), tm.MeanSquaredError(), tm.R2Score(), tm.PearsonCorrCoef(CLASSES)
    made = {
        type(theirs).__name__: (gm.from_torchmetrics(theirs), theirs, real)
        for theirs in (*peers, tm.CosineSimilarity(), audio.SignalNoiseRatio())
    }
    for scores in "auto", "probabilities":
        ours = gm.LogLoss(task="multiclass", num_classes=CLASSES, scores=scores)
        made[f"LogLoss, scores={scores}"] = ours, None, labelled
    for label, (ours, theirs, given) in made.items():
        if only not in label:
            continue
        ours, cells = type(ours)(**ours.options() | {"threads": 1}), []
        for dtype in "float32", "float64":
            batch = [each.astype(dtype) if each.dtype.kind == "f" else each for each in given]
            tensors = list(map(torch.from_numpy, batch))
            if theirs is None:
                peer = keras.metrics.SparseCategoricalCrossentropy(dtype=dtype)
                peer_pass = partial(_pass, peer.update_state, peer.result, *tensors[::-1])
            else:
                peer = theirs.clone().set_dtype(tensors[0].dtype)
                peer_pass = partial(_pass, partial(_update_alone, peer), peer.compute, *tensors)
            ours.reset()
            calls = {"ours": partial(_pass, ours.update, ours.compute, *batch), "peer": peer_pass}
            _require_agreement(label, *(call() for call in calls.values()))
            times = race(calls)
            cells += [*map(duration, times.values()), f"{times['peer'] / times['ours']:.1f}x"]
        row(label, *cells)


def _update_alone(theirs, *batch):
    """A peer that only stores its batches would compute over ever more of them."""
    if _keeps_samples(theirs):
        theirs.reset()
    theirs.update(*batch)


def _keeps_samples(theirs):
    return any(isinstance(each, list) for each in theirs.metric_state.values())


def _pass(update, compute, *batch):
    update(*batch)
    return compute()


def _require_agreement(label, ours, theirs):
    if label == "ThresholdCounts":
        ours = -np.trapezoid(ours.tp / ours.tp[0], ours.fp / ours.fp[0])
    elif label.startswith("ROC"):
        ours, theirs = ours[1][:, 1:], theirs[1]
    elif label.startswith("EER"):
        ours = list(ours[1].values())
    elif isinstance(ours, tuple):
        ours, theirs = ours[0], theirs[0] if isinstance(theirs, tuple) else theirs
    if not np.allclose(ours, np.asarray(theirs), rtol=1e-4, atol=2e-3, equal_nan=True):
        raise SystemExit(f"the results for {label} differ: {ours} and {theirs}")
