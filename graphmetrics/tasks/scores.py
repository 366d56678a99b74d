"""Scores that are on neither usual scale: a quantized model's codes, and percentages."""

from typing import Any

import numpy as np

from graphmetrics.data.columns import Array

CODES_REMEDY = "give their scale and zero point with --dequantize SCALE,ZERO_POINT, such as 1/255,0"


def are_decisions(sample: Array) -> bool:
    """Masks and multi-hot rows, of 0 and 1 or of 0 and 255, need no scale."""
    return bool(((sample == 0) | (sample == 1)).all() or ((sample == 0) | (sample == 255)).all())


def are_codes(sample: Array, *, task: str | None, scores: str | None) -> bool:
    """Whether integer scores stand for other numbers. Wide ones are as they are, if the user says what."""
    if sample.dtype.kind not in "iu" or (are_decisions(sample) and task != "regression"):
        return False
    return sample.dtype.itemsize == 1 or not (
        task == "regression" or (scores == "logits" and sample.dtype.itemsize > 2)
    )


def are_magnified(sample: Array) -> bool:
    """Whether these may be percentages, or codes saved as floats."""
    return bool(sample.min() >= 0 and sample.max() > 1.5)


def require_no_embedding(sample: Array, source: Any) -> None:
    """Refuses long rows of both signs and of length 1, which no classifier's scores are."""
    if sample.ndim == 2 and sample.shape[1] >= 16 and sample.dtype.kind == "f" and sample.min() < 0:
        slack = max(1e-5, np.finfo(sample.dtype).eps)
        if (abs(np.linalg.norm(sample.astype(float), axis=1) - 1) < slack).all():
            raise ValueError(
                f"{source} gives vectors of length 1, as embeddings are; choose with --task embedding, "
                "or --task multiclass if they are scores of classes"
            )


def require_usual_scale(sample: Array, source: Any, *, probabilities: bool, has_class_axis: bool) -> None:
    """`probabilities` says that an option or a header calls them so. Classes are on axis 1."""
    if are_decisions(sample):
        return
    # Logits that crowd up to 0 go past it too. Far below 0, both readings decide alike.
    if sample.ndim == 1 and sample.max() <= 0 and np.count_nonzero(sample > np.log(0.5)) >= 10:
        raise ValueError(
            f"the scores of {source} come up to 0 and never pass it, so they may be logits or the logarithms "
            "of probabilities; pass --scores logits, or else give their exponentials"
        )
    largest = sample.max(1) if has_class_axis else sample
    in_percent = has_class_axis and sample.min() >= 0 and np.allclose(sample.sum(1, float), 100, atol=2)
    if in_percent or (probabilities and sample.min() >= 0 and np.mean(largest > 1.5) >= 0.1):
        raise ValueError(
            f"{source} reaches {sample.max():g}, so it holds no probabilities from 0 to 1; pass "
            "--dequantize 0.01,0 for percent, --dequantize 1/255,0 for 8-bit codes, or --scores logits"
        )


def are_indices(task: str | None, scores: str | None) -> bool:
    """Whether such predictions are class indices, and so have no axis of classes."""
    return scores == "labels" and task != "multilabel"
