"""The examples in torchmetrics' docstrings, read from the installed package and run beside our metrics.

Whole results are compared. Each difference that docs/differences.md lists has a function here, which undoes
that difference and nothing else. What is left must be equal, and every such function must be needed.
"""

import copy
import doctest
import inspect
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import torchmetrics as tm
from torchmetrics import audio, classification, regression, segmentation
from torchmetrics.functional import audio as audio_functions
from torchmetrics.functional import classification as classification_functions
from torchmetrics.functional import regression as regression_functions
from torchmetrics.functional import segmentation as segmentation_functions

import graphmetrics as gm

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def plain(name):
    return name.replace("_", "").lower()


def documented(kind, *modules):
    """What those modules offer under the name of one of our metrics."""
    ours = {plain(task + name) for name in gm.METRICS for task in ("", "binary", "multiclass", "multilabel")}
    return {n: x for module in modules for n, x in vars(module).items() if kind(x) and plain(n) in ours}


CLASSES = documented(inspect.isclass, audio, classification, regression, segmentation)
FUNCTIONS = documented(
    inspect.isfunction,
    audio_functions,
    classification_functions,
    regression_functions,
    segmentation_functions,
)
SOURCES = {name: source for name, source in (CLASSES | FUNCTIONS).items() if ">>>" in (source.__doc__ or "")}


@dataclass
class Example:
    """One call in a docstring. `metric` is theirs, before it has seen a batch."""

    metric: tm.Metric
    preds: torch.Tensor
    target: torch.Tensor
    result: object
    by_image: bool = False

    @property
    def name(self):
        return re.sub("Binary|Multiclass|Multilabel", "", type(self.metric).__name__)

    def truths(self):
        """`[N, C]`: which samples are positives of each class."""
        if type(self.metric).__name__.startswith("Multiclass"):
            return np.eye(self.metric.num_classes)[self.target.numpy()]
        return self.target.numpy().reshape(len(self.target), -1)


def computed(metric, *batch, **changes):
    metric = copy.deepcopy(metric)
    vars(metric).update(changes)
    metric.update(*batch)
    return metric.compute()


def of_function(function, *arguments, **keywords):
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    preds, target = (bound.arguments.pop(name) for name in [*bound.arguments][:2])
    (kind,) = (each for name, each in CLASSES.items() if plain(name) == plain(function.__name__))
    known = inspect.signature(kind.__new__).parameters | inspect.signature(kind.__init__).parameters
    options = {name: value for name, value in bound.arguments.items() if name in known or value is not None}
    if kind is regression.PearsonCorrCoef:
        options["num_outputs"] = preds[0].numel()
    masks = function.__module__.startswith(segmentation_functions.__name__)
    by_image = masks and options.get("aggregation_level") != "global"
    result = function(*arguments, **keywords)
    # Pooled masks come back as a batch of one.
    return Example(kind(**options), preds, target, result[0] if masks and not by_image else result, by_image)


def examples_of(source):
    """Runs the docstring, and watches the metrics and functions that it puts in its namespace."""
    found, batches, watched = [], {}, []

    def watch_function(function):
        def call(*arguments, **keywords):
            found.append(of_function(function, *arguments, **keywords))
            return function(*arguments, **keywords)

        return call

    def watch_metric(metric):
        new, update = copy.deepcopy(metric), metric.update
        watched.append(metric)
        # Calling a metric may update it twice with the batch.
        metric.update = lambda *batch: batches.update({id(metric): (new, batch)}) or update(*batch)

    namespace = {"torch": torch} | vars(inspect.getmodule(source))
    torch.manual_seed(0)
    for statement in doctest.DocTestParser().get_examples(source.__doc__):
        for name, value in namespace.items():
            if name in FUNCTIONS and value is FUNCTIONS[name]:
                namespace[name] = watch_function(value)
            elif isinstance(value, tm.Metric) and not any(value is each for each in watched):
                watch_metric(value)
        exec(statement.source, namespace)
        found += [Example(new, *batch, computed(new, *batch)) for new, batch in batches.values()]
        batches.clear()
    return found


def ours_for(example, **changes):
    def result(preds, target):
        metric = gm.from_torchmetrics(example.metric)
        metric = type(metric)(**metric.options() | changes)
        metric.update(preds, target)
        value = metric.compute()
        return list(value[1].values()) if isinstance(value, tuple) and isinstance(value[1], dict) else value

    if example.by_image:  # those functions give a row for each image
        return [result(p[None], t[None]) for p, t in zip(example.preds, example.target, strict=True)]
    return result(example.preds, example.target)


def arrays(result):
    """A list of float64 arrays, or for curves of different lengths a list of lists of them."""

    def array(values):
        return np.array(values.tolist() if hasattr(values, "tolist") else values, "f8")

    if not isinstance(result, tuple):
        return [array(result)]
    # They squeeze a curve's only threshold to a number.
    return [
        [array(row).ravel() for row in part] if isinstance(part, list) else array(part) for part in result
    ]


def rows(part):
    """Each class's curve, as views."""
    return part if isinstance(part, list) else np.atleast_2d(part)


def same(ours, theirs):
    if isinstance(ours, list) or isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)


# Each takes the example, our arrays and theirs, and changes those in place.


def extra_point(example, ours, theirs):
    if example.name == "ROC" and example.metric.thresholds is not None:
        assert np.all(ours[2][..., 0] == np.inf)
        ours[:] = [part[..., 1:] for part in ours]


def first_threshold(example, ours, theirs):
    if example.name == "ROC" and example.metric.thresholds is None:
        for row in rows(theirs[2]):
            row[0] = np.inf if row[0] == 1 else row[0]


def no_positives(example, ours, theirs):
    if not hasattr(example.metric, "thresholds"):
        return
    for empty in np.flatnonzero(example.truths().sum(0) == 0):
        if example.name in ("ROC", "PrecisionRecallCurve"):
            theirs[1][empty][:] = np.nan
        elif theirs[0].ndim:
            for part in theirs:
                part[empty] = np.nan
        else:
            each = computed(example.metric, example.preds, example.target, average="none").numpy()
            theirs[0] = each[example.truths().any(0)].mean()


def nothing_found(example, ours, theirs):
    if example.name == "SensitivityAtSpecificity":
        theirs[1][theirs[0] == 0] = np.nan


def equal_specificity(example, ours, theirs):
    """Where our threshold accepts the same negatives as theirs, and more positives."""
    if example.name == "SpecificityAtSensitivity":
        truths = example.truths()
        scores = example.preds.numpy().reshape(truths.shape)
        gained = (scores >= ours[1]) & (scores < theirs[1].astype("f4"))
        better = gained.any(0) & ~(gained & (truths == 0)).any(0)
        theirs[1] = np.where(better.reshape(ours[1].shape), ours[1], theirs[1])


def bucket_edges(example, ours, theirs):
    """Our threshold is the edge of the bucket that holds theirs."""
    if len(theirs) > 1 and example.metric.thresholds is None:
        for edges, scores in zip(rows(ours[-1]), rows(theirs[-1]), strict=True):
            close = (edges <= scores) & (edges > scores - 1e-3)
            scores[close] = edges[close]


def absent_class(example, ours, theirs):
    if example.name == "MeanIoU":
        theirs[0][theirs[0] == -1] = np.nan


def background(example, ours, theirs):
    if not getattr(example.metric, "include_background", True) and ours[0].shape != theirs[0].shape:
        assert np.isnan(ours[0][..., 0]).all()
        ours[0] = ours[0][..., 1:]


# By the first column of the table in docs/differences.md.
DIFFERENCES = {
    "curves at fixed thresholds": extra_point,
    "the first threshold of `ROC`": first_threshold,
    "a class with no positives, in a curve or a figure read from one": no_positives,
    "an operating point that finds no positive": nothing_found,
    "thresholds of equal specificity in `SpecificityAtSensitivity`": equal_specificity,
    "`thresholds=None`": bucket_edges,
    "a class in neither labels nor predictions": absent_class,
    "`include_background=False`": background,
}
# What the page says is refused, our message, and any option with which the example then agrees.
REFUSALS = {
    '`multidim_average="samplewise"`': ("multidim_average='samplewise' is not supported", None),
    '`CosineSimilarity(reduction="none")`': ("CosineSimilarity: reduction cannot be 'none'", None),
    '`EER(average="macro")`': ("EER's average='macro'", None),
    "A 1-D input to `SignalNoiseRatio`": (r"One vector is \[1, D\]", None),
    "Class indices whose axis 1 has `num_classes` entries": ("both class indices", {"scores": "labels"}),
}


def reasons(example):
    """The listed reasons for which the example differs. Fails if they do not explain all of it."""
    needed = set()
    try:
        result = ours_for(example)
    except ValueError as error:
        needed = {name for name, (message, _) in REFUSALS.items() if re.search(message, str(error))}
        if not needed:
            raise
        if (changes := REFUSALS[min(needed)][1]) is None:
            return needed
        result = ours_for(example, **changes)

    def agrees(without=None):
        ours, theirs = arrays(result), arrays(example.result)
        for name, undo in DIFFERENCES.items():
            if name != without:
                undo(example, ours, theirs)
        return same(ours, theirs)

    assert agrees(), f"{example.metric!r} gives {example.result}, and ours {result}"
    return needed | {name for name in DIFFERENCES if not agrees(without=name)}


@cache
def reasons_in(name):
    return [reasons(example) for example in examples_of(SOURCES[name])]


@pytest.mark.parametrize("name", SOURCES)
def test_the_examples_agree_but_for_listed_reasons(name):
    assert reasons_in(name), "the docstring has examples, but none was seen to call its metric"


def test_every_reason_is_listed_and_still_needed():
    page = (Path(__file__).parents[2] / "docs/differences.md").read_text()
    section = page[page.index("## torchmetrics") : page.index("## Keras")]
    assert [name for name in DIFFERENCES if f"\n| {name} |" not in section] == []
    assert [name for name in REFUSALS if name not in section.partition("are refused")[2]] == []
    found = [each for name in SOURCES for each in reasons_in(name)]
    assert len(found) > 500
    assert set().union(*found) == {*DIFFERENCES, *REFUSALS}
