"""Signs that a run measured a mistake in its set-up, and not the model."""

import math
from collections.abc import Sequence

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.preprocessing import describe_preprocessing
from graphmetrics.metrics.rows import FN, FP, TP
from graphmetrics.tasks.rows import Json

# Shares of the way from chance to perfect: a score below the first is suspect, and so is one below the
# second if its interval reaches down to chance.
_NEAR_CHANCE, _UNSURE = 0.1, 0.4
_INVERTED = "The scores look inverted"


def require_several_classes(counts: Array, void: int | None) -> None:
    """Only all the data shows that a class is missing."""
    support = counts[:, TP] + counts[:, FN]
    if support[0] and not support[1:].any():
        raise ValueError(
            f"with --ignore-index {void} the masks hold one class alone, which a blind model gets right. "
            f"If {void} is a class, leave that option out or name it with --label-map '{void}=1'; "
            f"if it is void, pass --label-map '{void}=ignore' instead"
        )


def require_decisions(agreement: Array, task: str, model: str) -> None:
    """A regressor that is read as a classifier gives one class throughout, and so agrees with anything."""
    support = agreement[:, TP] + agreement[:, FN]
    if support.max() == support.sum() > 1:
        raise ValueError(
            f"read as logits, the outputs of {model} give every sample the same class, so they may be a "
            f"regressor's values; choose with --task regression or --task {task}"
        )


def of_models(
    reports: Sequence[Json], counts: Sequence[Array], classes: Sequence[str], *, exclusive: bool
) -> list[list[str]]:
    """A warning for each model that shows a symptom."""
    if not reports[0]["counted"]:
        return [["No label counted: every one is ignored, so the figures are undefined."] for _ in reports]
    symptoms = [_symptom(*each, classes, exclusive) for each in zip(reports, counts, strict=True)]
    used = [" | ".join(map(describe_preprocessing, each["model"]["preprocessing"])) for each in reports]

    def advice(side: int, symptom: str) -> str:
        if symptom.startswith(_INVERTED):
            return "Check which class the scores stand for, and the order of the classes."
        if side == 1 and symptoms[0] is None:
            cause = "The baseline is fine on the same data, so suspect the candidate itself"
            if used[0] == used[1]:
                return f"{cause}: its conversion or its quantization."
            return f"{cause}{f', or its own preprocessing, which was: {used[1]}' if used[1] else ''}."
        if not used[side]:
            return "Check that predictions and labels are in the same order, and so are their classes."
        return f"Check the order of the classes, and the preprocessing, which was: {used[side]}."

    return [[f"{each} {advice(side, each)}"] if each else [] for side, each in enumerate(symptoms)]


def _symptom(report: Json, counts: Array, classes: Sequence[str], exclusive: bool) -> str | None:
    support, predicted = counts[:, TP] + counts[:, FN], counts[:, TP] + counts[:, FP]
    recalls = [row["recall"] for row in report["classes"] if row["support"] and not math.isnan(row["recall"])]
    area, recall = report["metrics"].get("auroc", math.nan), float(np.mean(recalls)) if recalls else math.nan
    if area < 0.5 - _UNSURE / 2 and report["counted"] >= 30:
        return f"{_INVERTED}: AUROC is {area:.3f}."
    if len(classes) == len(recalls) == 2 and exclusive and recall < 0.5 - _UNSURE / 2 and support.min() >= 10:
        return f"{_INVERTED}: mean recall {recall:.3f}, guessing 0.500."
    if not exclusive:
        if recalls and not predicted.any():
            return "The model predicts no label for any sample."
        near = area < 0.5 + _NEAR_CHANCE / 2
        return f"The model scores at or near chance: AUROC is {area:.3f}." if near else None
    if len(recalls) > 1 and np.count_nonzero(predicted) == 1:
        return f"The model predicts one class, {classes[int(predicted.argmax())]!r}, for everything."
    # Of a long tail of classes, such as a vocabulary, even a good model recalls few.
    commonest, accuracy = support.max() / support.sum(), report["correct"] / report["counted"]
    if support.sum() > 1000 and accuracy - commonest > _NEAR_CHANCE * (1 - commonest):
        return None
    chance = 1 / (len(recalls) if len(recalls) > 1 else len(classes))
    gain, low = (recall - chance) / (1 - chance), report["intervals"].get("recall_macro", [1])[0]
    if gain < _NEAR_CHANCE or (gain < _UNSURE and low <= chance):
        return f"The model scores at or near chance: mean recall {recall:.3f}, guessing {chance:.3f}."
    return None
