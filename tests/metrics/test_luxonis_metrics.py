"""luxonis-train's metric names and parameters in a configuration.

Its `MIoU` and `DiceCoefficient` hand the top class of each pixel to torchmetrics, which is the oracle here.
"""

import itertools
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from torchmetrics import segmentation

import graphmetrics as gm

pytestmark = pytest.mark.filterwarnings("ignore:DiceScore metric currently")

THEIRS = {"MIoU": segmentation.MeanIoU, "DiceCoefficient": segmentation.DiceScore}
DEFAULTS = {"MIoU": {}, "DiceCoefficient": {"average": "micro"}}
OWN = [
    *(("MIoU", options) for options in ({}, {"per_class": True})),
    ("DiceCoefficient", {}),
    *(("DiceCoefficient", {"average": each}) for each in ("micro", "macro", "weighted", "none", None)),
]
SHARED = [
    {},
    *(
        {"include_background": background, "input_format": form}
        for background, form in itertools.product([True, False], ["index", "one-hot"])
    ),
]
# The class count, and how many of the classes occur.
CLASSES = {"all occur": (4, 4), "one in no image": (4, 3), "one beside the background": (2, 2)}


def images(count, occurring):
    """Logits and labels. An image is as high as there are classes, which must not pass for the class axis."""
    random = np.random.default_rng(0)
    logits, labels = random.normal(0, 3, (9, count, count, 5)), random.integers(0, occurring, (9, count, 5))
    logits[:, occurring:] = -50
    logits[0, 0], labels[0] = 50, 0  # only background
    labels[1] = 0  # only false positives
    logits[2, 0] = 50  # only misses
    logits[3, 1], labels[3, labels[3] == 1] = -50, 0  # without one class
    return logits.astype("f4"), labels


def one_hot(indices, count):
    return np.moveaxis(np.eye(count, dtype="f4")[indices], -1, 1)


def oracle(name, count, options, predicted, labels):
    options = DEFAULTS[name] | {"input_format": "index"} | options
    metric, masks = THEIRS[name](num_classes=count, **options), [predicted, labels]
    if options["input_format"] == "one-hot":
        masks = [one_hot(each, count).astype(bool) for each in masks]
    metric.update(*map(torch.tensor, masks))
    return metric.compute().numpy()


def configured(name, **params):
    return gm.from_config([{"name": name, "params": params}])


@pytest.mark.parametrize("classes", CLASSES)
@pytest.mark.parametrize("shared", SHARED, ids=str)
@pytest.mark.parametrize(("name", "own"), OWN, ids=str)
def test_the_numbers_are_luxonis_trains(name, own, shared, classes):
    count, occurring = CLASSES[classes]
    logits, labels = images(count, occurring)
    wanted = oracle(name, count, own | shared, logits.argmax(1), labels)
    suite = configured(name, num_classes=count, **own, **shared)
    suite.update(logits[:4], one_hot(labels[:4], count))
    suite.update(logits[4:], labels[4:])
    value = suite.compute()[name]
    if own.get("per_class") or own.get("average", "micro") in ("none", None):
        mean, each = value
        value = [
            each[f"{name}_{index}"] for index in range(not shared.get("include_background", True), count)
        ]
        if name == "MIoU":
            assert mean == pytest.approx(wanted.mean(), abs=1e-6)
    np.testing.assert_allclose(value, wanted, rtol=1e-6)


def test_a_class_in_no_image_is_pointed_out(caplog):
    suite = configured("MIoU", classes=["road", "car", "bus", "tram"], per_class=True)
    assert np.isnan(suite.compute()["MIoU"][0])
    suite.update(*images(4, 3))
    assert suite.compute()["MIoU"][1]["MIoU_tram"] == -1
    assert "as luxonis-train does: tram." in caplog.text


@pytest.mark.parametrize("name", THEIRS)
def test_a_single_channel_is_thresholded(name):
    """The top class of one channel is always 0, so luxonis-train gives 1 whatever the model does."""
    logits, labels = images(2, 2)
    logits = logits[:, 1:]
    assert oracle(name, 1, {}, logits.argmax(1), labels[:, None].argmax(1)) == 1
    suite = configured(name, num_classes=1)
    suite.update(logits, labels[:, None])
    wanted = oracle(name, 2, {"include_background": False}, (logits[:, 0] > 0).astype(int), labels)
    assert suite.compute()[name] == pytest.approx(wanted)


def test_they_are_stored_merged_and_exported(tmp_path):
    entries = [{"name": "MIoU", "params": {"per_class": True, "input_format": "index"}}, "DiceCoefficient"]
    whole, first, second = (gm.from_config(entries, task="multiclass", num_classes=4) for _ in range(3))
    logits, labels = images(4, 3)
    whole.update(logits, labels)
    first.update(logits[:5], labels[:5])
    second.update(logits[5:], labels[5:])
    first.save(tmp_path / "state")
    merged = gm.load(tmp_path / "state")
    merged.merge(pickle.loads(pickle.dumps(second)))
    wanted = whole.compute()
    assert merged.compute()["MIoU"][1] == pytest.approx(wanted["MIoU"][1])
    assert merged.compute()["DiceCoefficient"] == pytest.approx(wanted["DiceCoefficient"])
    whole.export(tmp_path / "graph.onnx", shape=(None, 4, 4, 5))
    session = onnxruntime.InferenceSession(tmp_path / "graph.onnx")
    zeros = {
        port.name: np.zeros(port.shape, "f8" if "double" in port.type else "i8")
        for port in session.get_inputs()
        if port.name.startswith("state.")
    }
    results = session.run(None, zeros | {"preds": logits, "target": labels})
    assert any(r.tolist() == pytest.approx(list(wanted["MIoU"][1].values())) for r in results if r.ndim == 1)


@pytest.mark.parametrize(
    ("name", "params", "options"),
    [
        ("MIoU", {"per_class_metrics": True}, {"per_class": True, "average": "none"}),
        ("MIoU", {"per_class_metrics": False, "per_class": True}, {"per_class": False}),
        ("MIoU", {"per_class_metrics": None, "per_class": True}, {"per_class": True}),
        ("DiceCoefficient", {"per_class_metrics": True}, {"average": "micro"}),
        ("F1Score", {"per_class_metrics": True}, {"average": "micro"}),
        ("F1Score", {"torchmetrics_task": "multilabel"}, {"task": "multilabel"}),
        ("F1Score", {"torchmetrics_task": "multilabel", "task": "multilabel"}, {"task": "multilabel"}),
        ("F1Score", {"torchmetrics_task": None}, {"task": "multiclass"}),
        ("MaxError", {"torchmetrics_task": "binary", "per_class_metrics": True}, {}),
    ],
    ids=str,
)
def test_the_parameters_of_predefined_models(name, params, options):
    suite = gm.from_config([{"name": name, "params": params}], task="multiclass", num_classes=3)
    assert options.items() <= suite[name].options().items()


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("F1Score", {"torchmetrics_task": "binary", "task": "multiclass"}, "Keep one"),
        ("F1Score", {"torchmetrics_task": "multiclas"}, "Did you mean 'multiclass'"),
        ("MIoU", {"input_format": "onehot"}, "Did you mean 'one-hot'"),
        ("MIoU", {"per_class_metrics": "yes"}, "per_class cannot be 'yes'"),
        ("DiceCoeficient", {}, "Did you mean 'DiceCoefficient'"),
    ],
    ids=str,
)
def test_bad_parameters_are_refused(name, params, message):
    with pytest.raises(ValueError, match=message):
        configured(name, **params)
