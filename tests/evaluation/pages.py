"""A report of each kind, with what makes a page hard to lay out: long names, tiny errors, absent classes."""

import tempfile
from pathlib import Path

import detectors
import numpy as np
import toys

import graphmetrics as gm
from graphmetrics import demo

LONG = [
    f"photographs/of the/northern {kind} warbler, adult in breeding plumage" for kind in ("red", "tan", "ash")
]
HOSTILE = [
    "</script><img src=x onerror=document.title='run'>",
    "a|b **c** [d](e) `f` www.g.invalid",
    "\x1b[2J\u202e\x00&猫",
]
FILE = "<b>&amp;[x](y).png"


def hostile():
    """The candidate breaks the last class."""
    for at in range(3):
        toys.save_image(f"data/{at}/{FILE}", toys.paint(np.full((8, 8), at)))
    models = toys.colours(names=HOSTILE), toys.colours("<i>.onnx", names=HOSTILE, mix=np.eye(3)[[0, 1, 1]])
    return gm.compare(*models, "data", scale=0.5, max_class_drop="recall=0.05", require="accuracy>0.5")


def binary():
    scores, labels = toys.noisy_scores(600, 2)
    chances = 1 / (1 + np.exp(scores[:, 0] - scores[:, 1]))
    return gm.evaluate(None, {"preds": chances, "y": labels}, task="binary", require="accuracy>=0.5")


def multiclass():
    """The last class has no samples."""
    scores, labels = toys.noisy_scores(900, 4)
    data = {"preds": scores, "y": labels, "site": np.array(["north", "south", "east"])[np.arange(900) % 3]}
    data = {name: values[labels < 3] for name, values in data.items()}
    return gm.evaluate(None, data, classes=[*LONG, "dodo"], slices="site", require="recall[*]>=0.9")


def multilabel():
    random = np.random.default_rng(0)
    labels = (random.random((300, 12)) < 0.5).astype(int)
    scores = (labels * 4 - 2 + random.normal(size=labels.shape)).astype("f")
    return gm.evaluate(None, {"preds": scores, "y": labels}, task="multilabel", scores="logits")


def masks():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=(60, 8, 8)).repeat(8, 1).repeat(8, 2)
    seen = np.where(random.random(labels.shape) < 0.1, 0, labels)
    data = {"x": toys.paint(seen).transpose(0, 3, 1, 2).astype("f"), "y": labels}
    return gm.evaluate(toys.segmenter(size="64, 64"), data)


def regression():
    """The candidate's errors are about 8e-6, twice the baseline's."""
    true, *noise = np.random.default_rng(0).normal(size=(3, 3000, 1)).astype("f")
    true /= 10_000
    return gm.compare(true + 5e-6 * noise[0], true + 1e-5 * noise[1], true, task="regression")


def regression_alone():
    """Values near 1,000, whose axes need long labels."""
    true, noise = np.random.default_rng(0).normal(size=(2, 400, 1))
    site = np.array(["north", "south"])[np.arange(400) % 2]
    true = 1000 + true / 100
    data = {"preds": true + noise * np.where(site == "south", 4e-3, 1e-3)[:, None], "y": true, "site": site}
    return gm.evaluate(None, data, task="regression", slices="site")


def many_scores():
    return toys.noisy_scores(5000, 1000, signal=4)


def many_classes():
    scores, labels = many_scores()
    names = [f"a long name of class {at}" for at in range(1000)]
    return gm.compare(scores, scores.round(), labels, classes=names, max_class_drop="recall=0.5")


def compare():
    files = (demo.FOLDER / name for name in ("model.onnx", "model.int8.onnx", "data.npz"))
    return gm.compare(*files, max_class_drop="recall=0.03", max_drop="accuracy=0.05")


def equal_models():
    scores, labels = toys.noisy_scores(300)
    return gm.compare(scores, scores, labels)


def detection():
    folder = tempfile.TemporaryDirectory()
    root, shifts = Path(folder.name), {"float.onnx": 0.0, "moved.onnx": 7.0}
    models = [detectors.write_detector(root / name, shift=shift) for name, shift in shifts.items()]
    report = gm.compare(*models, detectors.write_yolo(root), letterbox=True)
    report.folder = folder  # the page reads the pictures later
    return report


KINDS = {
    make.__name__: make
    for make in (
        binary,
        multiclass,
        multilabel,
        masks,
        regression,
        regression_alone,
        many_classes,
        compare,
        equal_models,
        detection,
    )
}
