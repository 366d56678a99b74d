"""Signs that a run measured a mistake in its set-up, and not the model."""

import math
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation import suites
from graphmetrics.evaluation.ledger import Book
from graphmetrics.metrics.samples import FN, TP
from graphmetrics.reports.sections import describe_preprocessing

# Shares of the way from chance to perfect: a score below the first is suspect, and so is one below the
# second if its interval reaches down to chance.
_NEAR_CHANCE, _UNSURE = 0.1, 0.4


def require_one_reading(book: Book, models: list[str], *, complete: bool) -> None:
    """What only a whole run shows to be open. Only all the data shows that a class is missing."""
    plan, tally = book.plan, book.tally
    for side, model in enumerate(models):
        if book.weighs_scores(side) and (plan.task != "multiclass" or suites.needs_kind(book.suites[side])):
            kind, evidence = book.kind(side)
            if kind is None:
                raise ValueError(
                    f"the scores of {model} may be probabilities or logits: {evidence}. Choose with "
                    "--scores probabilities, which clips them, or --scores logits, which also suits raw "
                    "scores for AUROC; for percent, pass --dequantize 0.01,0"
                )
    void = plan.labelling["ignore_index"]
    if complete and tally and plan.dense and void is not None and void >= len(plan.classes):
        support = tally.whole.counts[0][..., [TP, FN]].sum((0, 2))
        if tally.totals.get("ignored") and support[0] and not support[1:].any() and plan.task != "multilabel":
            raise ValueError(
                f"with --ignore-index {void} the masks hold one class alone, which a blind model gets right. "
                f"If {void} is a class, leave that option out or name it with --label-map '{void}=1'; "
                f"if it is void, pass --label-map '{void}=ignore' instead"
            )


def suspicions(report: dict[str, Any], predicted: Array) -> list[str]:
    """`predicted` counts each class's predictions."""
    classes = report["classes"]
    if not classes:
        return []
    if not report["counted"]:
        return ["No label counted: every one is ignored, so the figures are undefined."]
    if (symptom := _symptom(report, predicted)) is None:
        return []
    used = " | ".join(map(describe_preprocessing, report["model"]["preprocessing"]))
    if not used:
        return [
            f"{symptom} Check that predictions and labels are in the same order, and so are their classes."
        ]
    return [f"{symptom} Check the order of the classes, and the preprocessing, which was: {used}."]


def _symptom(report: dict[str, Any], predicted: Array) -> str | None:
    classes = report["classes"]
    recalls = [row["recall"] for row in classes if row["support"] and not math.isnan(row["recall"])]
    if report["task"] == "multilabel":
        if recalls and not predicted.any():
            return "The model predicts no label for any sample."
        area = report["metrics"].get("auroc", math.nan)
        return (
            f"The model scores at or near chance: AUROC is {area:.3f}."
            if area < 0.5 + _NEAR_CHANCE / 2
            else None
        )
    if len(recalls) > 1 and np.count_nonzero(predicted) == 1:
        return f"The model predicts one class, {classes[predicted.argmax()]['name']!r}, for everything."
    chance = 1 / (len(recalls) if len(recalls) > 1 else len(classes))
    recall = float(np.mean(recalls)) if recalls else math.nan
    gain = (recall - chance) / (1 - chance)
    if gain < _NEAR_CHANCE or (gain < _UNSURE and report["intervals"]["recall_macro"][0] <= chance):
        return f"The model scores at or near chance: mean recall {recall:.3f}, guessing {chance:.3f}."
    return None
