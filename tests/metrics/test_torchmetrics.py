"""`from_torchmetrics` gives torchmetrics' numbers, wherever docs/differences.md does not say otherwise."""

import numpy as np
import pytest
import torch
import torchmetrics as tm
from table import TASK_OPTIONS, C, Row, flat
from torchmetrics import audio, classification, segmentation

import graphmetrics as gm

RATIOS = "Accuracy Precision Recall F1Score Specificity NegativePredictiveValue HammingDistance StatScores"
AVERAGES = [{"average": each} for each in ("micro", "macro", "weighted")]
OPTIONS = {
    **{name: [*AVERAGES, {"average": "none", "ignore_index": -1}] for name in RATIOS.split()},
    "FBetaScore": [{"beta": 0.5, "threshold": 0.3}],
    "JaccardIndex": [{}, *AVERAGES],
    "ConfusionMatrix": [{}, {"normalize": "true"}],
    "MatthewsCorrCoef": [{}],
    "CohenKappa": [{}, {"weights": "quadratic"}],
    "CalibrationError": [{"n_bins": 3, "norm": "l2"}],
    "ExactMatch": [{"ignore_index": -1}],
    "AUROC": [{}, {"thresholds": 50, "average": "weighted"}],
    "AveragePrecision": [{}, {"thresholds": [0.0, 0.1, 0.5, 0.6], "average": "none"}],
    "EER": [{}],
    "PrecisionRecallCurve": [{}, {"thresholds": 9}],
    "RecallAtFixedPrecision": [{"min_precision": 0.41, "thresholds": 17}],
    "PrecisionAtFixedRecall": [{"min_recall": 0.41}],
    "SensitivityAtSpecificity": [{"min_specificity": 0.41}],
    "SpecificityAtSensitivity": [{"min_sensitivity": 0.41}],
}
CASES = [(n, task, o) for n, listed in OPTIONS.items() for task in gm.METRICS[n].tasks for o in listed]
CASES += [
    (name, "multiclass", {"top_k": 2, "average": "macro"}) for name in ("Accuracy", "Precision", "F1Score")
]


def both(theirs, *batch):
    ours = gm.from_torchmetrics(theirs)
    for each in (theirs, ours):
        each.update(*map(torch.tensor, batch))
    result = ours.compute()
    per_class = isinstance(result, tuple) and isinstance(result[1], dict)
    return result[1] if per_class else result, theirs.compute()


def lowered(thresholds, preds, target, task):
    """Their thresholds, moved down over any positives that lie before the next negative."""
    scores = preds.astype("f4").reshape(len(preds), -1)
    truths = (np.eye(C)[target] if task == "multiclass" else target).reshape(scores.shape)
    negative = np.where((truths == 0) & (scores < thresholds), scores, -np.inf).max(0)
    return np.where(scores > negative, scores, np.inf).min(0)


@pytest.mark.parametrize(("name", "task", "options"), CASES, ids=str)
def test_classification(name, task, options):
    theirs = getattr(classification, name)(task=task, **TASK_OPTIONS[task], **options)
    preds, target = Row(name, task, None).batch(1, logits="top_k" in options)
    if "ignore_index" in options and name != "ExactMatch":
        target.flat[::7] = -1
    ours, expected = both(theirs, preds, target)
    if name == "SpecificityAtSensitivity":
        expected = expected[0], lowered(expected[1].numpy(), preds, target, task)
    binned = "thresholds" not in options and ("At" in name or "Curve" in name)
    np.testing.assert_allclose(flat(ours), flat(expected), rtol=1e-5, atol=2e-3 if binned else 1e-6)


@pytest.mark.parametrize(
    "theirs",
    [
        tm.MeanAbsoluteError(num_outputs=C),
        tm.MeanSquaredError(squared=False),
        tm.R2Score(adjusted=3),
        tm.PearsonCorrCoef(num_outputs=C),
        tm.CosineSimilarity(),
        audio.SignalNoiseRatio(zero_mean=True),
    ],
    ids=repr,
)
def test_regression(theirs):
    np.testing.assert_allclose(
        *map(flat, both(theirs, *Row("", None, None, data="real").batch(0))), rtol=1e-5
    )


@pytest.mark.parametrize("input_format", ["index", "one-hot"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (segmentation.MeanIoU, {}),
        (segmentation.MeanIoU, {"per_class": True}),
        (segmentation.MeanIoU, {"include_background": False}),
        (segmentation.DiceScore, {"aggregation_level": "global"}),
        *((segmentation.DiceScore, {"average": each}) for each in ("micro", "macro", "weighted", "none")),
    ],
)
def test_segmentation(kind, options, input_format):
    rng = np.random.default_rng(0)
    masks = (
        rng.integers(0, C, (2, 30, C, 2)) if input_format == "index" else rng.integers(0, 2, (2, 30, C, 2, 2))
    )
    ours, expected = both(kind(num_classes=C, input_format=input_format, **options), *masks)
    np.testing.assert_allclose(flat(ours), flat(expected), rtol=1e-5)


def test_one_hot_masks_tell_their_class_count():
    masks = np.random.default_rng(0).integers(0, 2, (2, 5, C, 2, 2))
    ours, expected = both(segmentation.MeanIoU(), *masks)
    assert ours == pytest.approx(float(expected))
    counted, merged = (gm.from_torchmetrics(segmentation.MeanIoU()) for _ in range(2))
    counted.update(*masks)
    merged.merge(counted)
    assert merged.compute() == ours


def test_the_classes_of_one_task_default_to_macro():
    assert gm.from_torchmetrics(classification.MulticlassAccuracy(C)).average == "macro"
    assert gm.from_torchmetrics(classification.MultilabelF1Score(C)).average == "macro"
    dispatched = gm.from_torchmetrics(tm.Accuracy(task="multiclass", num_classes=C))
    assert dispatched.average == gm.Accuracy().average == "micro"


def test_a_collection_keeps_its_keys():
    theirs = tm.MetricCollection([tm.Accuracy(task="binary"), tm.AUROC(task="binary")], prefix="val_")
    ours, expected = both(theirs, [0.1, 0.6, 0.7], [0, 0, 1])
    assert ours == pytest.approx({key: float(value) for key, value in expected.items()})


class Renamed(classification.BinaryAccuracy):
    pass


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (tm.Accuracy(task="binary", multidim_average="samplewise"), "multidim_average"),
        (tm.CosineSimilarity(reduction="none"), "reduction"),
        (classification.MulticlassROC(num_classes=3, average="macro"), "average"),
        (classification.MulticlassEER(num_classes=3, average="macro"), "average"),
        (tm.HingeLoss(task="binary"), "BinaryHingeLoss"),
        (Renamed(), "Renamed"),
    ],
    ids=repr,
)
def test_what_cannot_be_honoured_is_named(theirs, message):
    with pytest.raises(ValueError, match=message):
        gm.from_torchmetrics(theirs)
