"""Task inference, options, and the shapes that `update` takes."""

import numpy as np
import pytest

import graphmetrics as gm


@pytest.mark.parametrize(
    ("options", "task", "inferred"),
    [
        ({"task": "multilabel", "num_classes": 3}, "multilabel", False),
        ({"task": "multiclass", "num_labels": 3}, "multiclass", False),
        ({"task": "binary"}, "binary", False),
        ({"num_classes": 1}, "binary", True),
        ({"num_classes": 2, "num_labels": 5}, "multiclass", True),
        ({"num_labels": 2, "classes": ["a", "b"]}, "multilabel", True),
        ({"classes": ["a", "b"]}, "multiclass", True),
        ({"classes": ["a"]}, "binary", True),
    ],
)
def test_inference_is_logged_once(options, task, inferred, caplog):
    metric = gm.Accuracy(**options)
    gm.from_bytes(metric.to_bytes()).compute()
    assert metric.task == task
    assert [record.levelname for record in caplog.records] == ["WARNING"] * inferred


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (gm.Accuracy, {"task": "multicalss"}, "Did you mean 'multiclass'"),
        (gm.Accuracy, {"task": "binary", "num_classes": 2}, "class count of 2"),
        (gm.Accuracy, {"task": "multiclass", "num_classes": 1}, "class count of 1"),
        (gm.Accuracy, {"num_labels": 1}, "class count of 1"),
        (gm.Accuracy, {"num_classes": 0}, "num_classes"),
        (gm.Accuracy, {"num_classes": 3, "classes": ["a", "b"]}, "2 names"),
        (gm.Accuracy, {"classes": "abc"}, "list of names"),
        (gm.Accuracy, {"num_classes": 3, "top_k": 4}, "top_k"),
        (gm.Accuracy, {"num_labels": 3, "top_k": 2}, "top_k"),
        (gm.Accuracy, {"num_labels": 3, "threshold": [0.1, 0.2]}, "2 values"),
        (gm.Accuracy, {"threshold": 1.5}, "from 0 to 1"),
        (gm.Accuracy, {"average": "mean"}, "average"),
        (gm.Accuracy, {"multidim_average": "samplewise"}, "multidim_average"),
        (gm.Accuracy, {"threads": 0}, "threads"),
        (gm.MeanIoU, {"include_background": "no"}, "include_background"),
        (gm.CohenKappa, {"num_labels": 3}, "no multilabel form"),
        (gm.ConfusionMatrix, {"num_classes": 50_000}, "limit of 4 GiB"),
        (gm.F1Score, {"num_classes": 10**12}, "class count"),
        (gm.ThresholdCounts, {"thresholds": 10**10}, "1,000,000"),
    ],
)
def test_the_constructor_refuses(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options)


def test_an_open_task_waits_for_a_model():
    metric = gm.F1Score(average="none")
    with pytest.raises(ValueError, match="num_classes"):
        metric.update([0], [0])
    metric.adopt(count=2, names=["cat", "dog"], class_axis=-1, scores="logits")
    metric.update([[[2, 1], [0, 1]]], [[0, 1]])
    assert metric.compute() == (1, {"MulticlassF1Score_cat": 1, "MulticlassF1Score_dog": 1})
    with pytest.raises(ValueError, match="Reset it first"):
        metric.adopt(count=3)
    with pytest.raises(ValueError, match="count of 2, but the model's output has 3"):
        gm.F1Score(num_classes=2).adopt(count=3)


def test_a_second_model_replaces_what_the_first_filled_in():
    metric = gm.Accuracy(task="binary")
    metric.adopt(count=1, scores="probabilities")
    metric.adopt(count=1, scores="logits")
    metric.update([0.3], [1])
    assert metric.compute() == 1
    with pytest.raises(ValueError, match="Reset it first"):
        metric.adopt(count=1, scores="probabilities")


def test_results_are_float64_and_repeated_names_stay_apart():
    metric = gm.Recall(classes=["crane", "dog", "crane"], average=None)
    metric.update([0, 1, 1], [0, 1, 2])
    mean, each = metric.compute()
    assert each == {"MulticlassRecall_crane_0": 1, "MulticlassRecall_dog": 1, "MulticlassRecall_crane_2": 0}
    assert {type(value) for value in (mean, *each.values())} == {np.float64}
    assert type(gm.Recall(task="binary", average="none").compute()) is np.float64


@pytest.mark.parametrize(("given", "expected"), [(0, 0.25), (1, 0.75), (np.nan, 0.5)])
def test_zero_division(given, expected):
    metric = gm.Precision(num_classes=3, average="macro", zero_division=given)
    metric.update([0, 0], [0, 1])
    assert gm.from_bytes(metric.to_bytes()).compute() == expected


def test_a_threshold_for_each_label_and_float64_scores():
    metric = gm.Recall(num_labels=4, threshold=[0.5, 0.7, 0.3, 1], average="none")
    metric.update([[0.5 + 1e-12, 0.7, float(np.float32(0.3)), 1.005]], [[1, 1, 1, 1]])
    assert list(metric.compute()[1].values()) == [1, 0, 0, 0]


def matrix(preds, target, weight=None, **options):
    metric = gm.ConfusionMatrix(**options)
    metric.update(preds, target, weight)
    return metric.compute()


def test_every_form_of_a_mask_counts_alike():
    rng = np.random.default_rng(0)
    scores, target = rng.integers(-128, 128, (2, 3, 4, 5)).astype("i1"), rng.integers(0, 3, (2, 4, 5))
    indices, one_hot, weight = scores.argmax(1), np.moveaxis(np.eye(3)[target], -1, 1), rng.random((2, 4, 5))
    expected = np.bincount((3 * target + indices).ravel(), weight.ravel(), 9).reshape(3, 3)
    for preds in (scores, indices, indices[:, None], indices.astype("f4")):
        for labels in (target, target[:, None], one_hot, one_hot.astype(bool), one_hot * 0.7 + 0.1):
            shaped = weight[:, None] if labels.ndim == 4 else weight
            np.testing.assert_allclose(matrix(preds, labels, shaped, num_classes=3), expected)
    last = np.moveaxis(scores, 1, -1), np.moveaxis(one_hot, 1, -1)
    np.testing.assert_allclose(matrix(*last, weight, num_classes=3, class_axis=3), expected)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("options", [{"num_classes": 3}, {"num_labels": 3}, {"task": "binary"}], ids=str)
def test_a_large_image_is_cut_into_strips(options, axis):
    rng = np.random.default_rng(0)
    preds = np.moveaxis(rng.random((2, 3, 90, 1600), "f4"), 1, axis)
    target = (
        rng.integers(0, 3, (2, 1, 90, 1600)) if "num_classes" in options else rng.integers(0, 2, preds.shape)
    )
    for weight in (None, np.array([1, 2]), rng.integers(0, 9, target.shape)):
        small = gm.ConfusionMatrix(class_axis=axis, **options)
        for rows in np.split(np.arange(90), 30):
            batch = preds, target, weight
            small.update(*(x.take(rows, x.shape.index(90)) if np.ndim(x) == 4 else x for x in batch))
        np.testing.assert_array_equal(
            matrix(preds, target, weight, class_axis=axis, **options), small.compute()
        )


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("classes", [3, 100])
def test_a_bad_end_of_a_large_batch_undoes_its_start(classes, threads):
    metric, labels = gm.ConfusionMatrix(num_classes=classes, threads=threads), np.ones(3_000_000, int)
    metric.update([0], [0])
    for position in (-1, -70_000, -300_000):
        labels[position] = -1
        with pytest.raises(ValueError, match="target holds -1"):
            metric.update(np.ones_like(labels), labels)
        labels[position] = 1
    assert metric.compute().sum() == 1


def test_one_hot_rows():
    scores = [[1, 0, 0], [0, 1, 0]]
    assert matrix(scores, [[0, 0, 0], [0.2, 0.3, 0.5]], num_classes=3).tolist() == [
        [0] * 3,
        [0] * 3,
        [0, 1, 0],
    ]
    assert matrix(scores, scores, num_classes=3, ignore_index=0).sum() == 1
    for row in ([1, 1, 0], [2, 0, 0], [0, -1, 1], [1.0, 0, 1], [np.nan, 0, 0]):
        with pytest.raises(ValueError, match="one-hot"):
            matrix(scores, [[1, 0, 0], row], num_classes=3)
    assert matrix([[2, 0, 1]], [[2, 0, 1]], num_classes=3, scores="labels").tolist() == np.eye(3).tolist()


def test_labels_in_a_column_are_not_broadcast():
    assert matrix(np.full(4, 0.9), np.ones((4, 1)), task="binary").sum() == 4
    assert matrix(np.ones((4, 3, 1, 1)), np.ones((4, 1)), num_classes=3).sum() == 4


@pytest.mark.parametrize(
    ("kind", "preds", "target", "message"),
    [
        (gm.Accuracy, np.ones((2, 4)), [0, 1], r"\[2, 4\].*3 scores on axis 1"),
        (gm.Accuracy, [0.2, 0.9], [0, 1], "read as labels and hold 0.2"),
        (gm.Accuracy, [0, 3], [0, 1], "from 0 to 2"),
        (gm.Accuracy, [[0, 1], [1]], [0, 1], "rectangular"),
        (gm.Accuracy, [], [0], "shape"),
        (gm.Accuracy, [0, 1], np.ma.array([0, 1], mask=[0, 1]), "masked"),
        (gm.AUROC, [0, 1], [0, 1], "got class indices"),
    ],
)
def test_update_refuses(kind, preds, target, message):
    with pytest.raises(ValueError, match=message):
        kind(num_classes=3).update(preds, target)


def test_counts_are_int64_until_a_weight_is_given_or_merged():
    plain, weighted = gm.ConfusionMatrix(num_classes=2), gm.ConfusionMatrix(num_classes=2)
    plain.update([1], [1])
    weighted.update([1], [1], 0.5)
    assert plain.compute().dtype == np.int64
    plain.merge(weighted)
    plain.update([1], [1])
    assert (plain.compute().dtype, plain.compute()[1, 1]) == (np.float64, 2.5)


@pytest.mark.parametrize("classes", [2, 128, 1000, 1009])
def test_the_top_class_of_a_large_batch_is_the_first_of_its_ties(classes):
    rng = np.random.default_rng(classes)
    scores = rng.integers(-3, 3, (20_000 // classes, classes)).astype("f4")
    scores[0], scores[1, -1], scores[2, :-1] = -np.inf, np.inf, -9
    counts = matrix(scores, scores.argmax(1), num_classes=classes)
    assert counts.trace() == counts.sum() == len(scores)


def test_fifty_thousand_classes_take_little_state():
    metric = gm.F1Score(num_classes=50_000, average="macro")
    metric.update(np.eye(1, 50_000, 49_999, "f4"), [49_999])
    assert metric.compute() == 1
    assert sum(array.nbytes for array in metric.state().values()) < 2e6
